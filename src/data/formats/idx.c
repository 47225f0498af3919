/* IDX files, and the MNIST folder that holds four of them. */
#include <kiln/formats.h>

#include "base/dtype.h"
#include "base/error.h"
#include "base/memory.h"
#include "base/shape.h"
#include "data/dataset.h"
#include "io/byte_order.h"
#include "io/input.h"

#include <inttypes.h>

typedef struct idx_array {
    kn_dtype dtype;
    kn_shape shape;
    kn_bytes values;
} idx_array;

static kn_dtype dtype_of_code(unsigned char code) {
    switch (code) {
    case 0x08: return KN_U8;
    case 0x09: return KN_I8;
    case 0x0b: return KN_I16;
    case 0x0c: return KN_I32;
    case 0x0d: return KN_F32;
    case 0x0e: return KN_F64;
    default: return KN_DTYPE_DEFAULT;
    }
}

static kn_status parse(kn_input *input, idx_array *array) {
    unsigned char word[4];
    KN_TRY(kn_input_read_header(input, word, sizeof word, "an IDX file"));
    array->dtype = dtype_of_code(word[2]);
    array->shape.rank = word[3];
    if (word[0] || word[1] || !array->dtype || word[3] < 1 || word[3] > KN_MAX_RANK) {
        return kn_fail(KN_ERROR_FORMAT, "%s: not an IDX file: it starts with %02x %02x %02x %02x",
                       input->path, word[0], word[1], word[2], word[3]);
    }
    for (int axis = 0; axis < array->shape.rank; axis++) {
        KN_TRY(kn_input_read_header(input, word, sizeof word, "an IDX file"));
        array->shape.dims[axis] = (int64_t)word[0] << 24 | word[1] << 16 | word[2] << 8 | word[3];
    }
    const int64_t count = kn_shape_count(array->shape);
    const size_t element = kn_dtype_size(array->dtype);
    if (count < 0 || (uint64_t)count > SIZE_MAX / 2 / element) {
        return kn_fail(KN_ERROR_FORMAT, "%s: its header claims the impossible shape %s",
                       input->path, KN_SHAPE_TEXT(array->shape));
    }
    KN_TRY(kn_input_read_body(input, (size_t)count * element, &array->values));
    if (kn_host_is_little_endian()) kn_swap_bytes(array->values.data, array->values.size, element);
    return KN_OK;
}

static kn_status read_idx(const char *path, idx_array *array) {
    kn_input input;
    kn_status status = kn_input_open(&input, path);
    if (status == KN_OK) status = parse(&input, array);
    kn_input_close(&input);
    return status;
}

kn_dataset *kn_dataset_idx(const char *path, const char *field) {
    idx_array array = {0};
    if (read_idx(path, &array) != KN_OK) return NULL;
    const kn_field item = {.name = field,
                           .dtype = array.dtype,
                           .shape =
                               kn_shape_of(array.shape.dims + 1, (size_t)array.shape.rank - 1)};
    return kn_dataset_adopt(path, array.shape.dims[0], &item, 1, (void *[]){array.values.data});
}

static kn_status read_bytes_of_rank(const char *folder, const char *name, int rank,
                                    idx_array *array) {
    char *path = kn_find_data_file(folder, name);
    kn_status status = path ? read_idx(path, array) : kn_error_status();
    if (status == KN_OK && (array->dtype != KN_U8 || array->shape.rank != rank)) {
        status = kn_fail(KN_ERROR_FORMAT, "%s: holds %s %s, not u8 %s", path,
                         kn_dtype_name(array->dtype), KN_SHAPE_TEXT(array->shape),
                         rank == 1 ? "[labels]" : "[images, height, width]");
    }
    kn_free(path);
    return status;
}

static kn_status read_mnist(const char *folder, kn_data_part part, idx_array *images,
                            idx_array *labels) {
    static const char *const names[][2] = {{"train-images-idx3-ubyte", "train-labels-idx1-ubyte"},
                                           {"t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte"}};
    if (part != KN_DATA_TRAIN && part != KN_DATA_TEST) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_dataset_mnist: there is no part %d", (int)part);
    }
    KN_TRY(read_bytes_of_rank(folder, names[part][0], 3, images));
    KN_TRY(read_bytes_of_rank(folder, names[part][1], 1, labels));
    if (images->shape.dims[0] == labels->shape.dims[0]) return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "%s: %s has %" PRId64 " images, but %s has %" PRId64 " labels",
                   folder, names[part][0], images->shape.dims[0], names[part][1],
                   labels->shape.dims[0]);
}

kn_dataset *kn_dataset_mnist(const char *folder, kn_data_part part) {
    idx_array images = {0}, labels = {0};
    int64_t *wide_labels = NULL;
    if (read_mnist(folder, part, &images, &labels) == KN_OK) {
        wide_labels = kn_alloc(labels.values.size, sizeof *wide_labels);
    }
    if (wide_labels) kn_convert(wide_labels, KN_I64, labels.values.data, KN_U8, labels.values.size);
    kn_free(labels.values.data);
    if (!wide_labels) {
        kn_free(images.values.data);
        return NULL;
    }
    const int64_t *dims = images.shape.dims;
    const kn_field fields[] = {
        {.name = "image", .dtype = KN_U8, .shape = KN_SHAPE(1, dims[1], dims[2])},
        {.name = "label", .dtype = KN_I64}};
    return kn_dataset_adopt(folder, dims[0], fields, 2,
                            (void *[]){images.values.data, wide_labels});
}
