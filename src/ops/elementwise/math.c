/* Elementwise functions, such as rounding, remainders and clamp, that are a few calls of other ops
 * and need no gradient rule of their own. */
#include "ops/composed.h"

#include <math.h>

kn_tensor kn_square(kn_tensor x) {
    x = kn_autocast_wide(x);
    KN_COMPOSED(kn_pow_scalar(x, 2));
}

kn_tensor kn_rsqrt(kn_tensor x) {
    const kn_dtype dtype = kn_autocast_wide_dtype(kn_floating_dtype(kn_tensor_dtype(x)));
    KN_COMPOSED(kn_cast(kn_reciprocal(kn_sqrt(kn_cast(x, kn_compute_dtype(dtype)))), dtype));
}

kn_tensor kn_ceil(kn_tensor x) {
    KN_COMPOSED(kn_dtype_is_float(kn_tensor_dtype(x)) ? kn_neg(kn_floor(kn_neg(x))) : kn_floor(x));
}

kn_tensor kn_sign(kn_tensor x) {
    const kn_dtype dtype = kn_tensor_dtype(x);
    KN_COMPOSED(kn_where(kn_less_scalar(x, 0), kn_number_like(x, -1),
                         kn_cast(kn_greater_scalar(x, 0), dtype)));
}

kn_tensor kn_trunc(kn_tensor x) {
    KN_COMPOSED(kn_dtype_is_float(kn_tensor_dtype(x))
                    ? kn_where(kn_less_scalar(x, 0), kn_ceil(x), kn_floor(x))
                    : kn_floor(x));
}

kn_tensor kn_frac(kn_tensor x) {
    KN_COMPOSED(kn_sub(x, kn_trunc(x)));
}

/* Whether a division that rounds toward 0 has rounded up. */
static kn_tensor has_rounded_up(kn_tensor rest, kn_tensor divisor) {
    const kn_tensor signs_differ =
        kn_bitwise_xor(kn_less_scalar(rest, 0), kn_less_scalar(divisor, 0));
    return kn_bitwise_and(kn_not_equal_scalar(rest, 0), signs_differ);
}

typedef kn_tensor division(kn_tensor a, kn_tensor b);

/* Neither operand is rounded to the type of the result, which is that of `like`. */
static kn_tensor divided(division *divide, kn_tensor a, kn_tensor b, kn_tensor like) {
    const kn_tensor wide = kn_in_compute_type(like);
    return kn_cast_like(divide(kn_cast_like(a, wide), kn_cast_like(b, wide)), like);
}

static kn_tensor divided_by_number(division *divide, kn_tensor a, double b) {
    const kn_tensor like = kn_add_scalar(a, b);
    return divided(divide, a, kn_number_like(kn_in_compute_type(like), b), like);
}

static kn_tensor remainder_of(kn_tensor a, kn_tensor b) {
    const kn_tensor rest = kn_fmod(a, b);
    return kn_where(has_rounded_up(rest, b), kn_add(rest, b), rest);
}

kn_tensor kn_remainder(kn_tensor a, kn_tensor b) {
    KN_COMPOSED(divided(remainder_of, a, b, kn_fmod(a, b)));
}

kn_tensor kn_remainder_scalar(kn_tensor a, double b) {
    KN_COMPOSED(divided_by_number(remainder_of, a, b));
}

/* The floor of a rounded quotient can be one too high, so floats divide what fmod leaves. */
static kn_tensor floor_of_quotient(kn_tensor a, kn_tensor b) {
    const kn_tensor rest = kn_fmod(a, b);
    const kn_tensor excess = kn_cast_like(has_rounded_up(rest, b), rest);
    if (!kn_dtype_is_float(kn_tensor_dtype(rest))) return kn_sub(kn_trunc_divide(a, b), excess);
    const kn_tensor whole = kn_sub(kn_round(kn_div(kn_sub(a, rest), b)), excess);
    return kn_detach(kn_where(kn_equal_scalar(b, 0), kn_div(a, b), whole));
}

kn_tensor kn_floor_divide(kn_tensor a, kn_tensor b) {
    KN_COMPOSED(divided(floor_of_quotient, a, b, kn_fmod(a, b)));
}

kn_tensor kn_floor_divide_scalar(kn_tensor a, double b) {
    KN_COMPOSED(divided_by_number(floor_of_quotient, a, b));
}

kn_tensor kn_nan_to_num(kn_tensor x, const kn_nan_to_num_options *options) {
    const kn_nan_to_num_options chosen = options ? *options : (kn_nan_to_num_options){0};
    kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    if (!kn_dtype_is_float(node->dtype)) return kn_handle_for(node);
    const double largest = kn_largest_finite(node->dtype);
    const kn_scope scope = kn_enter_op(__func__);
    kn_tensor y = kn_masked_fill(x, kn_isnan(x), chosen.nan);
    y = kn_masked_fill(y, kn_equal_scalar(x, INFINITY),
                       kn_value_or(chosen.positive_infinity, largest));
    y = kn_masked_fill(y, kn_equal_scalar(x, -INFINITY),
                       kn_value_or(chosen.negative_infinity, -largest));
    return kn_scope_return(scope, y);
}

/* With one node for the limit, a back end can see that this is a maximum or minimum. Other types
 * may not hold the limit that they are compared with. */
static kn_tensor limited(kn_tensor x, double limit, bool is_low) {
    const kn_tensor number = kn_number_like(x, limit);
    const kn_tensor is_beyond = kn_tensor_dtype(x) == KN_F32
                                    ? (is_low ? kn_less : kn_greater)(x, number)
                                    : (is_low ? kn_less_scalar : kn_greater_scalar)(x, limit);
    return kn_where(is_beyond, number, x);
}

kn_tensor kn_clamp(kn_tensor x, double low, double high) {
    if (isnan(low) || isnan(high)) return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "a limit is NaN");
    const kn_scope scope = kn_enter_op(__func__);
    const kn_dtype dtype = kn_tensor_dtype(x);
    const bool is_whole = low == floor(low) && high == floor(high);
    kn_tensor y = kn_cast(x, !is_whole          ? kn_floating_dtype(dtype)
                             : dtype == KN_BOOL ? KN_I64
                                                : dtype);
    if (low > -INFINITY) y = limited(y, low, true);
    if (high < INFINITY) y = limited(y, high, false);
    /* NaN is not within the limits, so it passes no gradient. */
    if (kn_is_recording() && kn_dtype_is_float(dtype)) y = kn_where(kn_isnan(y), kn_detach(y), y);
    return kn_scope_return(scope, y);
}
