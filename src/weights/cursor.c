/* A row-major tensor in a file is streamed a megabyte at a time. Any other is read whole first, and
 * handed out in pieces of the same size. */
#include "weights/cursor.h"

#include "base/error.h"

#define PIECE_BYTES ((size_t)1 << 20)

kn_status kn_cursor_open(kn_cursor *cursor, const kn_weights *weights, size_t index) {
    *cursor = (kn_cursor){.name = kn_weights_info(weights, index).name};
    KN_TRY(kn_weights_check(weights, index));
    const kn_weight_info info = kn_weights_info(weights, index);
    const kn_stored_tensor *source = kn_weights_source(weights, index);
    const size_t count = (size_t)kn_shape_count(info.shape);
    cursor->size = count * kn_dtype_size(info.dtype);
    if (source && kn_stored_tensor_is_row_major(source)) cursor->source = source;
    const size_t held = cursor->source ? KN_MIN(cursor->size, PIECE_BYTES) : cursor->size;
    cursor->bytes = kn_alloc_aligned(KN_MAX(held, 1));
    if (!cursor->bytes) return KN_ERROR_MEMORY;
    if (!source)
        return kn_read(kn_weights_at(weights, index).tensor, info.dtype, cursor->bytes, count);
    if (cursor->source) return KN_OK;
    return kn_about_tensor(info.name, kn_stored_tensor_read(source, info.dtype, cursor->bytes));
}

void kn_cursor_close(kn_cursor *cursor) {
    kn_free_aligned(cursor->bytes);
    *cursor = (kn_cursor){0};
}

kn_status kn_cursor_next(kn_cursor *cursor, const unsigned char **piece, size_t *size) {
    *size = KN_MIN(cursor->size - cursor->done, PIECE_BYTES);
    *piece = cursor->bytes + (cursor->source ? 0 : cursor->done);
    if (cursor->source) {
        kn_stored_tensor part = *cursor->source;
        const size_t width = kn_dtype_size(part.dtype);
        part.offset += cursor->done / width * kn_dtype_size(part.stored);
        part.shape = KN_SHAPE((int64_t)(*size / width));
        part.strides[0] = 1;
        KN_TRY(
            kn_about_tensor(cursor->name, kn_stored_tensor_read(&part, part.dtype, cursor->bytes)));
    }
    cursor->done += *size;
    return KN_OK;
}
