/* One tensor to and from a .npy file, as numpy.load and numpy.save. NumPy has no bf16, so that is
 * saved as f32. */
#include "base/dtype.h"
#include "base/error.h"
#include "io/atomic_file.h"
#include "tensor/call.h"
#include "tensor/load/narrowing.h"
#include "weights/formats/reader.h"

#include <kiln/npy.h>

/* `*data` is to be freed with kn_free_aligned. */
static kn_status unpack(kn_region *file, kn_dtype dtype, kn_npy_header *header, void **data) {
    KN_TRY(kn_read_npy_header("the array", (kn_extent){file, 0, file->size}, header));
    if (header->data_bytes > file->size - header->data_offset)
        return kn_fail(KN_ERROR_FORMAT, "the file is cut short");
    *data = kn_alloc_aligned(KN_MAX(header->data_bytes, 1));
    if (!*data) return KN_ERROR_MEMORY;
    const kn_stored_tensor source =
        kn_npy_source(header, (kn_extent){file, header->data_offset, header->data_bytes});
    KN_TRY(kn_stored_tensor_read(&source, header->dtype, *data));
    if (!kn_dtype_is_valid(dtype)) return KN_OK;
    return kn_check_elements_fit(*data, header->dtype, (size_t)kn_shape_count(header->shape),
                                 dtype);
}

kn_tensor kn_npy_load(const char *path, const kn_tensor_options *options) {
    if (!path) return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "the path is NULL");
    kn_region *file = kn_region_open(path);
    kn_npy_header header = {0};
    void *data = NULL;
    const kn_dtype dtype = options ? options->dtype : KN_DTYPE_DEFAULT;
    const kn_status status =
        file ? kn_region_outcome(file, unpack(file, dtype, &header, &data)) : kn_error_status();
    kn_region_release(file);
    const kn_tensor x =
        status == KN_OK ? kn_from_data(data, header.dtype, header.shape, options)
                        : kn_tensor_fail(status, "cannot load %s: %s", path, kn_error_message());
    kn_free_aligned(data);
    return x;
}

kn_status kn_npy_save(kn_tensor x, const char *path) {
    KN_TRY(kn_tensor_status(x));
    if (!path) return kn_report(__func__, KN_ERROR_ARGUMENT, "the path is NULL");
    const kn_dtype dtype = kn_tensor_dtype(x) == KN_BF16 ? KN_F32 : kn_tensor_dtype(x);
    const kn_shape shape = kn_tensor_shape(x);
    const size_t count = (size_t)kn_shape_count(shape), bytes = count * kn_dtype_size(dtype);
    void *data = kn_alloc_aligned(KN_MAX(bytes, 1));
    kn_atomic_file file = {0};
    kn_status status = data ? kn_read(x, dtype, data, count) : KN_ERROR_MEMORY;
    if (status == KN_OK) status = kn_atomic_open(&file, path);
    const kn_npy_prefix prefix = kn_npy_format(dtype, &shape);
    if (status == KN_OK) status = kn_atomic_write(&file, prefix.bytes, prefix.size);
    if (status == KN_OK) status = kn_atomic_write(&file, data, bytes);
    if (status == KN_OK) status = kn_atomic_commit(&file);
    kn_atomic_discard(&file);
    kn_free_aligned(data);
    return status;
}
