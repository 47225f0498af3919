/* A .npy file, which may be gzipped, as an in-memory data set whose items lie along its first axis.
 */
#include <kiln/formats.h>

#include "base/error.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "io/input.h"
#include "weights/formats/npy.h"

#include <string.h>

static kn_status read_header(kn_input *input, kn_npy_header *header) {
    char prefix[KN_NPY_PREFIX_BYTES];
    size_t size;
    KN_TRY(kn_input_read_header(input, prefix, sizeof prefix, "a .npy file"));
    KN_TRY(kn_npy_header_bytes(input->path, prefix, &size));
    char *text = kn_alloc(size, 1);
    if (!text) return KN_ERROR_MEMORY;
    memcpy(text, prefix, sizeof prefix);
    kn_status status =
        kn_input_read_header(input, text + sizeof prefix, size - sizeof prefix, "a .npy file");
    if (status == KN_OK) status = kn_npy_parse_header(input->path, text, size, header);
    kn_free(text);
    if (status != KN_OK || header->shape.rank > 0) return status;
    return kn_fail(KN_ERROR_FORMAT, "%s: holds one number, not an array of items", input->path);
}

kn_dataset *kn_dataset_npy(const char *path, const char *field) {
    kn_input input;
    kn_npy_header header = {0};
    kn_bytes body = {0};
    kn_status status = kn_input_open(&input, path);
    if (status == KN_OK) status = read_header(&input, &header);
    if (status == KN_OK) status = kn_input_read_body(&input, header.data_bytes, &body);
    kn_input_close(&input);
    if (status != KN_OK) return NULL;
    void *values = header.column_major ? kn_alloc(body.size, 1) : body.data;
    if (values) kn_npy_unpack(&header, body.data, values);
    if (values != body.data) kn_free(body.data);
    if (!values) return NULL;
    const kn_field item = {.name = field,
                           .dtype = header.dtype,
                           .shape =
                               kn_shape_of(header.shape.dims + 1, (size_t)header.shape.rank - 1)};
    return kn_dataset_adopt(path, header.shape.dims[0], &item, 1, &values);
}
