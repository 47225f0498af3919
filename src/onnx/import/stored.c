/* Reads a TensorProto, from raw, typed or external data, after checking that its shape agrees with
 * the amount of data. */
#include "onnx/import/import.h"

/* The typed field (float_data, int32_data, ...) that is used in place of raw_data. Each number
 * holds one element, or one byte of 4-bit or 2-bit ones. */
static kn_wire_numbers typed_data(const kn_onnx_stored *stored) {
    switch (kn_onnx_element_of(stored->element).dtype) {
    case KN_F32: return (kn_wire_numbers){stored->message, KN_STORED_FLOATS, .width = 4};
    case KN_F64: return (kn_wire_numbers){stored->message, KN_STORED_DOUBLES, .width = 8};
    case KN_I64: return (kn_wire_numbers){stored->message, .number = KN_STORED_INT64S};
    case KN_U32:
    case KN_U64: return (kn_wire_numbers){stored->message, .number = KN_STORED_UINT64S};
    default: return (kn_wire_numbers){stored->message, .number = KN_STORED_INT32S};
    }
}

static kn_status check_stored(kn_onnx_import *import, kn_onnx_stored *stored) {
    const int64_t number = kn_wire_int(stored->message, KN_STORED_TYPE, 0);
    const kn_onnx_element element = kn_onnx_element_of(number);
    stored->element = number >= 0 && number <= INT8_MAX ? (int)number : 0;
    kn_wire_numbers dims = {stored->message, .number = KN_STORED_DIMS};
    for (uint64_t size; kn_wire_next_number(&dims, &size);) {
        if (stored->shape.rank == KN_MAX_RANK)
            return kn_fail(KN_ERROR_UNSUPPORTED, "it has more than %d axes", KN_MAX_RANK);
        stored->shape.dims[stored->shape.rank++] = (int64_t)size;
    }
    const int64_t count = kn_shape_count(stored->shape);
    if (count < 0)
        return kn_fail(KN_ERROR_FORMAT, "%s is not a shape", KN_SHAPE_TEXT(stored->shape));
    if (!element.dtype) return KN_OK; /* It is refused if it is used. */

    stored->bytes = (size_t)kn_ceil_div(count * element.bits, 8);
    if (kn_wire_int(stored->message, KN_STORED_LOCATION, 0))
        return kn_onnx_find_external(import, stored);
    const kn_octets raw = kn_wire_bytes(stored->message, KN_STORED_RAW);
    const size_t held =
        raw.size ? raw.size
                 : kn_wire_count_numbers(typed_data(stored)) * kn_dtype_size(element.dtype);
    if (held == stored->bytes) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s %s takes %zu bytes, and it holds %zu", element.name,
                   KN_SHAPE_TEXT(stored->shape), stored->bytes, held);
}

kn_status kn_onnx_check_stored(kn_onnx_import *import, kn_onnx_stored *stored) {
    const kn_status status = check_stored(import, stored);
    if (status == KN_OK) return KN_OK;
    return kn_fail(status, "tensor \"%s\": %s",
                   KN_PRINTABLE_BYTES(kn_wire_bytes(stored->message, KN_STORED_NAME)),
                   kn_error_message());
}

static kn_status read_typed(const kn_onnx_import *import, const kn_onnx_stored *stored, size_t size,
                            uint8_t *data) {
    kn_wire_numbers numbers = typed_data(stored);
    uint64_t bits = 0;
    for (size_t done = 0; done < stored->bytes && kn_wire_next_number(&numbers, &bits);) {
        kn_octets run = {.size = size};
        if (numbers.width && numbers.packed.at) {
            /* It is the first of a packed run, which lies in a hole: read that from the disk. */
            run = (kn_octets){numbers.packed.at - size, size + numbers.packed.size / size * size};
            numbers.packed.size = 0;
            KN_TRY(kn_onnx_read_part(import, run, data + done));
        } else {
            memcpy(data + done, &bits, size);
        }
        done += run.size;
    }
    return KN_OK;
}

/* Widens 4-bit or 2-bit elements to bytes. It works in place, and so from the end. */
static void widen(uint8_t *data, size_t count, kn_onnx_element element) {
    const unsigned bits = (unsigned)element.bits,
                   sign = element.dtype == KN_I8 ? 1U << (bits - 1) : 0;
    for (size_t i = count; i-- > 0;) {
        const unsigned narrow =
            ((unsigned)data[i * bits / 8] >> (i * bits % 8)) & ((1U << bits) - 1);
        data[i] = (uint8_t)((narrow ^ sign) - sign);
    }
}

kn_status kn_onnx_read_stored(const kn_onnx_import *import, const kn_onnx_stored *stored,
                              void *data) {
    const kn_onnx_element element = kn_onnx_element_of(stored->element);
    const kn_octets raw = kn_wire_bytes(stored->message, KN_STORED_RAW);
    if (stored->file)
        KN_TRY(kn_onnx_read_external(import, stored, data));
    else if (raw.size)
        KN_TRY(kn_onnx_read_part(import, raw, data));
    else
        KN_TRY(read_typed(import, stored, kn_dtype_size(element.dtype), data));
    if (element.bits < 8 && !stored->layout.word_bits)
        widen(data, (size_t)kn_shape_count(stored->shape), element);
    return KN_OK;
}
