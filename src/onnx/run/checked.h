/* Readers of attributes and inputs that also validate a range, a type or a shape. Like those of
 * operator.h, they mark the call as failed and return a harmless value. */
#ifndef KILN_ONNX_RUN_CHECKED_H
#define KILN_ONNX_RUN_CHECKED_H

#include "onnx/run/operator.h"

/* The most entries in a table that the host builds from sizes given by the model. */
#define KN_ONNX_MAX_TABLE ((int64_t)1 << 24)

/* `value` if it is in [low, high], and else `low`. */
int64_t kn_onnx_within(kn_onnx_call *call, const char *name, int64_t value, int64_t low,
                       int64_t high);

/* An attribute in [low, high]. With a fallback outside that, it is required. */
int64_t kn_onnx_bounded(kn_onnx_call *call, const char *name, int64_t fallback, int64_t low,
                        int64_t high);

static inline bool kn_onnx_flag(kn_onnx_call *call, const char *name, bool fallback) {
    return kn_onnx_bounded(call, name, fallback, 0, 1);
}

/* The sizes of an input whose rank is in [low, high]; on failure, `low` sizes of 0. */
kn_shape kn_onnx_ranked_shape(kn_onnx_call *call, int index, int low, int high);

kn_tensor kn_onnx_floating_input(kn_onnx_call *call, int index);

/* A required input of exactly these sizes. */
kn_tensor kn_onnx_shaped_input(kn_onnx_call *call, int index, kn_shape shape);

/* A required input of integers. */
kn_tensor kn_onnx_integer_input(kn_onnx_call *call, int index);

typedef struct kn_onnx_range {
    double low, high;
} kn_onnx_range;

/* The range of a type, infinities included; if `bits` is not 0, that of an integer of so many
 * bits. */
kn_onnx_range kn_onnx_range_of(kn_dtype dtype, int bits);

/* A shape of ones, except for `size` along `axis`. */
static inline kn_shape kn_onnx_along(int rank, int axis, int64_t size) {
    kn_shape shape = {rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    shape.dims[axis] = size;
    return shape;
}

/* The axes from `first` to the last. */
static inline kn_axes kn_onnx_axes_from(int first, int rank) {
    kn_axes axes = {0};
    for (int i = first; i < rank; i++) axes.items[axes.count++] = i;
    return axes;
}

#endif
