/* What the ops that cut, pad and index along an axis share. Those that can refuse set the error. */
#ifndef KILN_OPS_SHAPE_SLICING_H
#define KILN_OPS_SHAPE_SLICING_H

#include "ops/gradient.h"

/* Positions along an axis. */
typedef struct kn_span {
    int64_t start, length, step;
} kn_span;

/* Bounds an amount so that sums of a few cannot overflow; the shape check refuses long before. */
static inline int64_t kn_bounded(int64_t amount) {
    const int64_t far = (int64_t)1 << 60;
    return KN_MAX(-far, KN_MIN(amount, far));
}

/* `shape` with two sizes in place of one. */
static inline kn_shape kn_split_axis(kn_shape shape, int axis, int64_t outer, int64_t inner) {
    for (int i = shape.rank++; i > axis + 1; i--) shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = outer;
    shape.dims[axis + 1] = inner;
    return shape;
}

/* [all before the axis, first, second, all after it] */
static inline kn_shape kn_shape_around(const kn_shape *shape, int axis, int64_t first,
                                       int64_t second) {
    kn_shape around = {4, {1, first, second, 1}};
    for (int i = 0; i < shape->rank; i++)
        around.dims[i < axis ? 0 : 3] *= i == axis ? 1 : shape->dims[i];
    return around;
}

/* kn_input of a tensor that has the axis, which it counts from the start. */
kn_node *kn_input_with_axis(const char *op, kn_tensor x, int *axis);

/* The positions that kn_slice and kn_narrow take. */
bool kn_resolve_slice(const char *op, int64_t size, int64_t start, int64_t stop, int64_t step,
                      kn_span *run);
bool kn_resolve_narrow(const char *op, const kn_node *node, int axis, int64_t start, int64_t length,
                       kn_span *run);

/* A KN_SLICE or a KN_PADDED_SLICE. */
kn_tensor kn_sliced(int primitive, kn_node *node, int axis, int64_t start, int64_t length,
                    int64_t step);

/* For an op with several results. The first gives each result the last error; the second returns
 * the first error among them. */
kn_status kn_fail_all(kn_tensor *pieces, size_t count);
kn_status kn_status_of_all(const kn_tensor *pieces, size_t count);

/* Checks that `source`, which is to be written into `x`, has its type and device. */
bool kn_check_source(const char *op, kn_tensor x, kn_tensor source);

#endif
