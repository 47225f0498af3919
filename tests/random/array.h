/* The reference's tensors: dense, row-major lists of numbers on the tape. */
#ifndef KILN_TESTS_RANDOM_ARRAY_H
#define KILN_TESTS_RANDOM_ARRAY_H

#include "random/real.h"

typedef struct array {
    kn_dtype dtype;
    kn_shape shape;
    int64_t count;
    real *items;
} array;

/* The items are not set. They live until arrays_free. */
array array_new(kn_dtype dtype, kn_shape shape);
array array_filled(kn_shape shape, real value);
void arrays_free(void);

int64_t count_of(kn_shape shape);
int positive_axis(int64_t axis, int rank);
kn_shape without_axis(kn_shape shape, int axis);
kn_shape with_axis(kn_shape shape, int axis, int64_t size);

/* Between a row-major position and its coordinates. An axis of size 1 takes any coordinate. */
void coordinates_of(kn_shape shape, int64_t position, int64_t *at);
int64_t position_of(kn_shape shape, const int64_t *at);

/* False if the shapes do not broadcast. */
bool broadcast_shapes(kn_shape a, kn_shape b, kn_shape *result);

array array_reshape(array x, kn_shape shape);
array array_broadcast(array x, kn_shape shape);
array array_convert(array x, kn_dtype dtype);

/* Axis i of the result is axis order[i] of `x`. */
array array_permute(array x, const int *order);

/* PyTorch's promotion of two types; KN_DTYPE_DEFAULT where it has none. */
kn_dtype promote_dtypes(kn_dtype a, kn_dtype b);

/* The same for two operands: one of rank 0 counts only if it is of a higher kind. */
kn_dtype promote_operands(array a, array b);

/* f32 for integers and bool. */
kn_dtype floating(kn_dtype dtype);

/* Entries `begin` up to `end` of the tape. */
typedef struct tape_range {
    real begin, end;
} tape_range;

/* The gradient of the sum of `y` for `x` through the given ranges, which ascend and lie after `x`.
 * Numbers in them that `y` does not use still pass a zero back, as they do in a tensor library. */
array array_gradient(array y, array x, const tape_range *ranges, int range_count);

#endif
