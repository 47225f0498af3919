/* The validating readers, with the error messages that all operators share. */
#include "onnx/run/checked.h"

#include <math.h>

int64_t kn_onnx_within(kn_onnx_call *call, const char *name, int64_t value, int64_t low,
                       int64_t high) {
    if (value >= low && value <= high) return value;
    kn_onnx_invalid(call, "%s is %lld, but must be from %lld to %lld", name, (long long)value,
                    (long long)low, (long long)high);
    return low;
}

int64_t kn_onnx_bounded(kn_onnx_call *call, const char *name, int64_t fallback, int64_t low,
                        int64_t high) {
    if (!kn_onnx_has(call, name) && (fallback < low || fallback > high))
        kn_onnx_invalid(call, "the attribute %s is missing", name);
    return kn_onnx_within(call, name, kn_onnx_int(call, name, fallback), low, high);
}

kn_shape kn_onnx_ranked_shape(kn_onnx_call *call, int index, int low, int high) {
    const kn_shape shape = kn_onnx_input_shape(call, index);
    if (shape.rank >= low && shape.rank <= high) return shape;
    kn_onnx_invalid(call, "input %d has shape %s, but needs at %s %d axes", index,
                    KN_SHAPE_TEXT(shape), shape.rank < low ? "least" : "most",
                    shape.rank < low ? low : high);
    return (kn_shape){.rank = low};
}

static kn_tensor typed_input(kn_onnx_call *call, int index, bool is_floating) {
    const kn_tensor x = kn_onnx_input(call, index);
    const kn_dtype dtype = kn_tensor_dtype(x);
    if (is_floating ? kn_dtype_is_float(dtype) : kn_dtype_is_integer(dtype)) return x;
    return kn_onnx_invalid(call, "input %d is %s, but must be %s", index, kn_dtype_name(dtype),
                           is_floating ? "floating-point" : "of integers");
}

kn_tensor kn_onnx_floating_input(kn_onnx_call *call, int index) {
    return typed_input(call, index, true);
}

kn_tensor kn_onnx_integer_input(kn_onnx_call *call, int index) {
    return typed_input(call, index, false);
}

kn_tensor kn_onnx_shaped_input(kn_onnx_call *call, int index, kn_shape shape) {
    const kn_shape found = kn_onnx_input_shape(call, index);
    if (kn_shape_equal(found, shape)) return kn_onnx_input(call, index);
    return kn_onnx_invalid(call, "input %d has shape %s, but must have %s", index,
                           KN_SHAPE_TEXT(found), KN_SHAPE_TEXT(shape));
}

kn_onnx_range kn_onnx_range_of(kn_dtype dtype, int bits) {
    if (dtype == KN_BOOL) return (kn_onnx_range){0, 1};
    if (!kn_dtype_is_integer(dtype)) return (kn_onnx_range){-INFINITY, INFINITY};
    const double count = ldexp(1, bits ? bits : 8 * (int)kn_dtype_size(dtype));
    const double low = kn_dtype_is_unsigned(dtype) ? 0 : -count / 2;
    return (kn_onnx_range){low, low + count - 1};
}
