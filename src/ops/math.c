/* Elementwise functions that are composed of the primitives. */
#include "ops/support.h"

#include <math.h>

#define COMPOSED(expression)                                                                       \
    const kn_scope scope = kn_enter_op(__func__);                                                  \
    return kn_scope_return(scope, (expression))

kn_tensor kn_square(kn_tensor x) {
    COMPOSED(kn_pow_scalar(x, 2));
}

kn_tensor kn_rsqrt(kn_tensor x) {
    const kn_dtype dtype = kn_floating_dtype(kn_tensor_dtype(x));
    COMPOSED(kn_cast(kn_reciprocal(kn_sqrt(kn_cast(x, kn_compute_dtype(dtype)))), dtype));
}

kn_tensor kn_ceil(kn_tensor x) {
    COMPOSED(kn_dtype_is_float(kn_tensor_dtype(x)) ? kn_neg(kn_floor(kn_neg(x))) : kn_floor(x));
}

kn_tensor kn_sign(kn_tensor x) {
    const kn_dtype dtype = kn_tensor_dtype(x);
    COMPOSED(kn_where(kn_less_scalar(x, 0), kn_number_like(x, -1),
                      kn_cast(kn_greater_scalar(x, 0), dtype)));
}

kn_tensor kn_isnan(kn_tensor x) {
    COMPOSED(kn_not_equal(x, x));
}

kn_tensor kn_logical_not(kn_tensor x) {
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor truth = kn_cast(x, KN_BOOL);
    return kn_scope_return(scope, kn_bitwise_xor(truth, kn_number_like(truth, 1)));
}

kn_tensor kn_logical_and(kn_tensor a, kn_tensor b) {
    COMPOSED(kn_bitwise_and(kn_cast(a, KN_BOOL), kn_cast(b, KN_BOOL)));
}

kn_tensor kn_logical_or(kn_tensor a, kn_tensor b) {
    COMPOSED(kn_bitwise_or(kn_cast(a, KN_BOOL), kn_cast(b, KN_BOOL)));
}

kn_tensor kn_clamp(kn_tensor x, double low, double high) {
    if (isnan(low) || isnan(high)) return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "a limit is NaN");
    const kn_scope scope = kn_enter_op(__func__);
    const kn_dtype dtype = kn_tensor_dtype(x);
    const bool is_whole = low == floor(low) && high == floor(high);
    kn_tensor y = kn_cast(x, !is_whole          ? kn_floating_dtype(dtype)
                             : dtype == KN_BOOL ? KN_I64
                                                : dtype);
    if (low > -INFINITY) y = kn_where(kn_less_scalar(y, low), kn_number_like(y, low), y);
    if (high < INFINITY) y = kn_where(kn_greater_scalar(y, high), kn_number_like(y, high), y);
    /* NaN is not within the limits, so it passes no gradient. */
    if (kn_is_recording() && kn_dtype_is_float(dtype)) y = kn_where(kn_isnan(y), kn_detach(y), y);
    return kn_scope_return(scope, y);
}
