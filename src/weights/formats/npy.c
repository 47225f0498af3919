/* Parses and writes the header, which is a Python dict literal, and converts Fortran-order or
 * byte-swapped data. */
#include "weights/formats/npy.h"

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "io/byte_order.h"

#include <stdio.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define MAX_TEXT_BYTES 65535
#define HEADER_ALIGNMENT 64

/* The header is a Python dictionary literal. */
typedef struct scanner {
    const char *at, *end;
} scanner;

static bool take(scanner *text, const char *token) {
    while (text->at < text->end && (*text->at == ' ' || *text->at == '\n')) text->at++;
    const size_t length = strlen(token);
    if ((size_t)(text->end - text->at) < length || memcmp(text->at, token, length) != 0)
        return false;
    text->at += length;
    return true;
}

static bool take_string(scanner *text, char *value, size_t capacity) {
    if (!take(text, "'") && !take(text, "\"")) return false;
    const char quote = text->at[-1];
    size_t length = 0;
    for (; text->at < text->end && *text->at != quote; text->at++) {
        if (length + 1 == capacity || *text->at < ' ' || *text->at > '~') return false;
        value[length++] = *text->at;
    }
    value[length] = '\0';
    return take(text, (const char[]){quote, '\0'});
}

/* Counts the axes beyond KN_MAX_RANK without storing them. */
static bool take_shape(scanner *text, kn_shape *shape) {
    if (!take(text, "(")) return false;
    for (shape->rank = 0; !take(text, ")"); shape->rank++) {
        const char *start = text->at;
        int64_t size = 0;
        for (; text->at < text->end && *text->at >= '0' && *text->at <= '9'; text->at++) {
            if (size > INT64_MAX / 10 - 1) return false;
            size = size * 10 + (*text->at - '0');
        }
        if (text->at == start) return false;
        if (shape->rank < KN_MAX_RANK) shape->dims[shape->rank] = size;
        take(text, "L"); /* Python 2 */
        take(text, ",");
    }
    return true;
}

static kn_status set_type(const char *origin, const char *description, kn_npy_header *header) {
    static const struct {
        const char *code;
        kn_dtype dtype;
    } types[] = {{"b1", KN_BOOL}, {"i1", KN_I8},  {"i2", KN_I16}, {"i4", KN_I32},
                 {"i8", KN_I64},  {"u1", KN_U8},  {"u2", KN_U16}, {"u4", KN_U32},
                 {"u8", KN_U64},  {"f2", KN_F16}, {"f4", KN_F32}, {"f8", KN_F64}};
    header->byte_swapped = description[0] == (kn_host_is_little_endian() ? '>' : '<');
    const char *code = description + strspn(description, "<>|=");
    for (size_t i = 0; i < KN_COUNT_OF(types); i++) {
        if (strcmp(code, types[i].code) != 0) continue;
        header->dtype = types[i].dtype;
        return KN_OK;
    }
    snprintf(header->obstacle, sizeof header->obstacle, "the type %s", description);
    return kn_fail(KN_ERROR_FORMAT, "%s: its NumPy type '%s' is no bool, integer or float", origin,
                   description);
}

static kn_status parse_dictionary(const char *origin, scanner text, kn_npy_header *header) {
    bool has_order = false, has_shape = false, valid = take(&text, "{");
    while (valid && !take(&text, "}")) {
        char key[16], description[32];
        valid = take_string(&text, key, sizeof key) && take(&text, ":");
        if (valid && strcmp(key, "descr") == 0) {
            if (take(&text, "[")) {
                snprintf(header->obstacle, sizeof header->obstacle, "records");
                return kn_fail(KN_ERROR_FORMAT,
                               "%s: holds records; save each of their fields as "
                               "an array",
                               origin);
            }
            valid = take_string(&text, description, sizeof description);
            if (valid) KN_TRY(set_type(origin, description, header));
        } else if (valid && strcmp(key, "fortran_order") == 0) {
            header->column_major = take(&text, "True");
            valid = has_order = header->column_major || take(&text, "False");
        } else {
            valid = has_shape =
                valid && strcmp(key, "shape") == 0 && take_shape(&text, &header->shape);
        }
        take(&text, ",");
    }
    if (valid && has_order && has_shape && header->dtype) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s: its .npy header is damaged", origin);
}

static size_t text_offset(const unsigned char *prefix) {
    return prefix[6] == 1 ? 10 : 12;
}

kn_status kn_npy_header_bytes(const char *origin, const void *prefix, size_t *bytes) {
    const unsigned char *start = prefix;
    if (memcmp(start, MAGIC, sizeof MAGIC - 1) != 0) {
        return kn_fail(KN_ERROR_FORMAT, "%s: not a .npy file%s", origin,
                       start[0] == 'P' && start[1] == 'K' ? "; unzip a .npz file first" : "");
    }
    if (start[6] < 1 || start[6] > 3) {
        return kn_fail(KN_ERROR_FORMAT, "%s: .npy version %d is unknown", origin, start[6]);
    }
    size_t length = 0;
    for (size_t i = text_offset(start); i-- > 8;) length = length << 8 | start[i];
    if (length < 2 || length > MAX_TEXT_BYTES) {
        return kn_fail(KN_ERROR_FORMAT, "%s: its .npy header claims %zu bytes", origin, length);
    }
    *bytes = text_offset(start) + length;
    return KN_OK;
}

kn_status kn_npy_parse_header(const char *origin, const void *file, size_t size,
                              kn_npy_header *header) {
    *header = (kn_npy_header){.data_offset = KN_NPY_PREFIX_BYTES};
    if (size >= KN_NPY_PREFIX_BYTES)
        KN_TRY(kn_npy_header_bytes(origin, file, &header->data_offset));
    if (size < header->data_offset) {
        return kn_fail(KN_ERROR_FORMAT, "%s: too short for the header of a .npy file", origin);
    }
    const char *start = file;
    KN_TRY(parse_dictionary(
        origin, (scanner){start + text_offset(file), start + header->data_offset}, header));
    if (header->shape.rank > KN_MAX_RANK) {
        snprintf(header->obstacle, sizeof header->obstacle, "%d axes", header->shape.rank);
        return kn_fail(KN_ERROR_FORMAT, "%s: has %d axes, and a tensor at most %d", origin,
                       header->shape.rank, KN_MAX_RANK);
    }
    const int64_t count = kn_shape_count(header->shape);
    const size_t element = kn_dtype_size(header->dtype);
    if (count < 0 || (uint64_t)count > SIZE_MAX / 2 / element) {
        return kn_fail(KN_ERROR_FORMAT, "%s: its header claims the impossible shape %s", origin,
                       KN_SHAPE_TEXT(header->shape));
    }
    header->data_bytes = (size_t)count * element;
    return KN_OK;
}

static void transpose(const kn_npy_header *header, const char *from, char *to) {
    const kn_shape *shape = &header->shape;
    const size_t element = kn_dtype_size(header->dtype);
    size_t strides[KN_MAX_RANK] = {element}, offset = 0;
    for (int axis = 1; axis < shape->rank; axis++) {
        strides[axis] = strides[axis - 1] * (size_t)shape->dims[axis - 1];
    }
    int64_t index[KN_MAX_RANK] = {0};
    for (size_t done = 0; done < header->data_bytes; done += element) {
        memcpy(to + done, from + offset, element);
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            offset += strides[axis];
            if (++index[axis] < shape->dims[axis]) break;
            offset -= strides[axis] * (size_t)index[axis];
            index[axis] = 0;
        }
    }
}

void kn_npy_unpack(const kn_npy_header *header, const void *data, void *to) {
    if (header->data_bytes == 0) return;
    if (header->column_major) {
        transpose(header, data, to);
    } else {
        memmove(to, data, header->data_bytes);
    }
    if (header->byte_swapped) kn_swap_bytes(to, header->data_bytes, kn_dtype_size(header->dtype));
    unsigned char *bools = to;
    for (size_t i = 0; header->dtype == KN_BOOL && i < header->data_bytes; i++) {
        bools[i] = bools[i] != 0;
    }
}

kn_npy_prefix kn_npy_format(kn_dtype dtype, const kn_shape *shape) {
    const int kind = dtype == KN_BOOL              ? 'b'
                     : kn_dtype_is_float(dtype)    ? 'f'
                     : kn_dtype_is_unsigned(dtype) ? 'u'
                                                   : 'i';
    const int order = kn_dtype_size(dtype) == 1 ? '|' : kn_host_is_little_endian() ? '<' : '>';
    kn_npy_prefix prefix = {.bytes = MAGIC "\x01"};
    const size_t start = text_offset((const unsigned char *)prefix.bytes);
    const kn_shape_text sizes = kn_describe_dims(shape->dims, shape->rank);
    const size_t end =
        start + (size_t)snprintf(prefix.bytes + start, sizeof prefix.bytes - start,
                                 "{'descr': '%c%c%zu', 'fortran_order': False, 'shape': (%.*s%s)}",
                                 order, kind, kn_dtype_size(dtype), (int)strlen(sizes.text) - 2,
                                 sizes.text + 1, shape->rank == 1 ? "," : "");
    prefix.size = kn_round_up(end + 1, HEADER_ALIGNMENT);
    memset(prefix.bytes + end, ' ', prefix.size - end);
    prefix.bytes[prefix.size - 1] = '\n';
    const unsigned char length[] = {(prefix.size - start) & 0xff, (prefix.size - start) >> 8};
    memcpy(prefix.bytes + start - sizeof length, length, sizeof length);
    return prefix;
}
