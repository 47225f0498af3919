/* Reads NumPy files as weights: a .npy file holds one array, and a .npz file is a zip archive of
 * them. */
#include "base/error.h"
#include "base/shape.h"
#include "weights/formats/npy.h"
#include "weights/formats/reader.h"

#include <string.h>

#define SUFFIX ".npy"

kn_status kn_read_npy_header(const char *origin, kn_extent extent, kn_npy_header *header) {
    *header = (kn_npy_header){0};
    unsigned char prefix[KN_NPY_PREFIX_BYTES];
    if (extent.size >= sizeof prefix) {
        size_t size;
        KN_TRY(kn_extent_read((kn_extent){extent.region, extent.offset, sizeof prefix}, prefix));
        KN_TRY(kn_npy_header_bytes(origin, prefix, &size));
        extent.size = KN_MIN(extent.size, size);
    }
    unsigned char *bytes = kn_extent_copy(extent);
    const kn_status status =
        bytes ? kn_npy_parse_header(origin, bytes, extent.size, header) : kn_error_status();
    kn_free(bytes);
    return status;
}

kn_stored_tensor kn_npy_source(const kn_npy_header *header, kn_extent values) {
    kn_stored_tensor source = kn_stored_tensor_at(values, header->dtype, header->shape);
    source.is_swapped = header->byte_swapped;
    const int reversed = header->column_major && values.size ? header->shape.rank : 0;
    for (int64_t axis = 0, stride = 1; axis < reversed; stride *= header->shape.dims[axis++])
        source.strides[axis] = stride;
    return source;
}

static kn_status add_array(kn_reader *reader, const char *name, const char *origin,
                           kn_extent extent, bool is_alone) {
    kn_npy_header header;
    const kn_status status = kn_read_npy_header(origin, extent, &header);
    if (*header.obstacle && !is_alone) {
        const kn_stored_tensor unreadable =
            kn_unreadable_tensor(reader->file, (kn_shape){0}, "%s", header.obstacle);
        return kn_reader_add(reader, name, &unreadable);
    }
    KN_TRY(status);
    extent.offset += header.data_offset;
    extent.size -= header.data_offset;
    if (extent.size != header.data_bytes) {
        return kn_fail(KN_ERROR_FORMAT, "%s is %s: %s %s takes %zu bytes, and it holds %zu", origin,
                       extent.size < header.data_bytes ? "cut short" : "too long",
                       kn_dtype_name(header.dtype), KN_SHAPE_TEXT(header.shape), header.data_bytes,
                       extent.size);
    }
    const kn_stored_tensor source = kn_npy_source(&header, extent);
    return kn_reader_add(reader, name, &source);
}

kn_status kn_read_npy(kn_reader *reader) {
    return add_array(reader, KN_UNNAMED_TENSOR, "the array",
                     (kn_extent){reader->file, 0, reader->file->size}, true);
}

kn_status kn_read_npz(kn_reader *reader, kn_archive *archive) {
    for (size_t i = 0; i < archive->count; i++) {
        const char *entry = archive->entries[i].name;
        const size_t length = strlen(entry);
        if (length < strlen(SUFFIX) || strcmp(entry + length - strlen(SUFFIX), SUFFIX) != 0) {
            return kn_fail(
                KN_ERROR_FORMAT,
                "it is a zip archive, but neither PyTorch's nor NumPy's: it holds \"%s\"",
                KN_PRINTABLE(entry));
        }
        kn_extent extent;
        KN_TRY(kn_archive_extent(archive, i, &extent));
        char *name = kn_copy_string(entry);
        if (!name) return KN_ERROR_MEMORY;
        name[length - strlen(SUFFIX)] = '\0';
        const kn_status status =
            add_array(reader, name, KN_PRINTABLE(entry), extent, archive->count == 1);
        kn_free(name);
        KN_TRY(status);
    }
    return KN_OK;
}
