/* Logical and bitwise ops, and predicates such as isnan and isclose, composed of the primitives. */
#include "ops/composed.h"

#include <math.h>

kn_tensor kn_isnan(kn_tensor x) {
    KN_COMPOSED(kn_not_equal(x, x));
}

kn_tensor kn_logical_not(kn_tensor x) {
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor truth = kn_cast(x, KN_BOOL);
    return kn_scope_return(scope, kn_bitwise_xor(truth, kn_number_like(truth, 1)));
}

kn_tensor kn_logical_and(kn_tensor a, kn_tensor b) {
    KN_COMPOSED(kn_bitwise_and(kn_cast(a, KN_BOOL), kn_cast(b, KN_BOOL)));
}

kn_tensor kn_logical_or(kn_tensor a, kn_tensor b) {
    KN_COMPOSED(kn_bitwise_or(kn_cast(a, KN_BOOL), kn_cast(b, KN_BOOL)));
}

kn_tensor kn_logical_xor(kn_tensor a, kn_tensor b) {
    KN_COMPOSED(kn_bitwise_xor(kn_cast(a, KN_BOOL), kn_cast(b, KN_BOOL)));
}

kn_tensor kn_isinf(kn_tensor x) {
    KN_COMPOSED(kn_equal_scalar(kn_abs(x), INFINITY));
}

kn_tensor kn_isfinite(kn_tensor x) {
    KN_COMPOSED(kn_less_scalar(kn_abs(x), INFINITY));
}

kn_tensor kn_isclose(kn_tensor a, kn_tensor b, const kn_isclose_options *options) {
    const kn_isclose_options chosen = options ? *options : (kn_isclose_options){0};
    const double relative = kn_value_or(chosen.relative, 1e-5);
    const double absolute = kn_value_or(chosen.absolute, 1e-8);
    if (!(relative >= 0 && absolute >= 0)) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "the tolerances are %g and %g, but must be 0 or more", relative, absolute);
    }
    const kn_scope scope = kn_enter_op(__func__);
    kn_tensor is_same = kn_equal(a, b);
    if (chosen.equal_nan)
        is_same = kn_bitwise_or(is_same, kn_bitwise_and(kn_isnan(a), kn_isnan(b)));
    b = kn_cast(b, kn_floating_dtype(kn_tensor_dtype(b)));
    const kn_tensor error = kn_abs(kn_sub(a, b));
    const kn_tensor allowed = kn_add_scalar(kn_abs(kn_mul_scalar(b, relative)), absolute);
    const kn_tensor is_near = kn_bitwise_and(kn_isfinite(error), kn_less_equal(error, allowed));
    return kn_scope_return(scope, kn_bitwise_or(is_same, is_near));
}

/* An integer scalar for `a`. kn_number_like takes a double, which would round a large one. */
static kn_tensor integer_for(kn_tensor a, int64_t number) {
    const kn_node *node = kn_input(__func__, a);
    if (!node) return kn_failed();
    const kn_dtype dtype = kn_dtype_is_integer(node->dtype) ? node->dtype : KN_I64;
    const bool is_long = kn_dtype_size(dtype) == sizeof number;
    return kn_emit(&(kn_node_spec){
        .primitive = KN_SCALAR,
        .dtype = dtype,
        .device = node->device,
        .shape = &(kn_shape){0},
        .words = {is_long ? (uint64_t)number : kn_scalar_bits((uint32_t)number, dtype)}});
}

kn_tensor kn_bitwise_not(kn_tensor x) {
    KN_COMPOSED(kn_tensor_dtype(x) == KN_BOOL ? kn_logical_not(x) : kn_bitwise_xor_scalar(x, -1));
}

#define WITH_INTEGER(name)                                                                         \
    kn_tensor kn_##name##_scalar(kn_tensor a, int64_t b) {                                         \
        KN_COMPOSED(kn_##name(a, integer_for(a, b)));                                              \
    }

WITH_INTEGER(bitwise_and)
WITH_INTEGER(bitwise_or)
WITH_INTEGER(bitwise_xor)
WITH_INTEGER(shift_left)
WITH_INTEGER(shift_right)
