/* A tensor as it lies in a file: with any strides, alignment and byte order. */
#ifndef KILN_WEIGHTS_STORED_TENSOR_H
#define KILN_WEIGHTS_STORED_TENSOR_H

#include "io/region.h"
#include "weights/formats/float8.h"

typedef struct kn_stored_tensor {
    kn_region *region;      /* a weight set holds a reference for each of its sources */
    size_t offset;          /* of the first element, in bytes */
    kn_dtype stored, dtype; /* in the file, and after a cast that was asked for */
    kn_shape shape;
    int64_t strides[KN_MAX_RANK]; /* in elements */
    bool is_swapped;
    const kn_float8 *float8; /* if set, what the stored bytes mean */
    char obstacle[48];       /* if `dtype` is 0, what Kiln lacks: "the type C64" */
} kn_stored_tensor;

/* A tensor that Kiln can name, but not read. */
KN_PRINTF(3, 4)
kn_stored_tensor kn_unreadable_tensor(kn_region *region, kn_shape shape, const char *format, ...);

/* A row-major source at the start of the extent. */
kn_stored_tensor kn_stored_tensor_at(kn_extent extent, kn_dtype dtype, kn_shape shape);

/* Whether the shape is valid and every element lies inside the first `size` bytes. */
bool kn_stored_tensor_fits(const kn_stored_tensor *source, size_t size);

bool kn_stored_tensor_is_row_major(const kn_stored_tensor *source);
bool kn_same_stored_tensor(const kn_stored_tensor *a, const kn_stored_tensor *b);

/* Writes the elements of a readable source in row-major order, holding little else. It fails if the
 * file has changed, or a value does not fit the type. */
kn_status kn_stored_tensor_read(const kn_stored_tensor *source, kn_dtype dtype, void *elements);

#endif
