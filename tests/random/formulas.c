/* The reference's elementwise functions, written so that error bounds and derivatives follow. */
#include "random/formulas.h"

#include <math.h>

static bool are_exact(real a, real b) {
    return error_of(a) == 0 && error_of(b) == 0;
}

real real_fmod(real a, real b) {
    if (is_float(dtype_of(a)))
        return real_sub(a, real_mul(real_staircase(trunc, real_div(a, b)), b));
    if (!are_exact(a, b)) return real_unknown(dtype_of(a));
    return real_like(a, value_of(b) == 0 ? 0 : fmod(value_of(a), value_of(b)));
}

/* `first_wins` says where `a` is chosen. A tie shares the gradient. */
static real extreme(real a, real b, real first_wins, double value) {
    const kn_dtype dtype = dtype_of(a);
    if (!is_float(dtype)) return real_select(first_wins, a, b);
    const bool is_tie = are_exact(a, b) && value_of(a) == value_of(b);
    const double share = is_tie ? 0.5 : value_of(first_wins), doubt = error_of(first_wins);
    const real first = real_mul(a, real_within(dtype, share, doubt));
    const real second = real_mul(b, real_within(dtype, 1 - share, doubt));
    const double error = doubt > 0 ? fmax(error_of(a), error_of(b)) : error_of(share > 0 ? a : b);
    return real_carried(dtype, value, error, real_add(first, second));
}

real real_maximum(real a, real b) {
    return extreme(a, b, real_less(b, a), fmax(value_of(a), value_of(b)));
}

real real_minimum(real a, real b) {
    return extreme(a, b, real_less(a, b), fmin(value_of(a), value_of(b)));
}

static double sign(double x) {
    return (x > 0) - (x < 0);
}

real real_sign(real x) {
    return real_staircase(sign, x);
}

real real_abs(real x) {
    const real product = real_mul(x, real_sign(x));
    if (!is_float(dtype_of(x))) return product;
    return real_carried(dtype_of(x), fabs(value_of(x)), error_of(x), product);
}

real real_square(real x) {
    return real_mul(x, x);
}

real real_reciprocal(real x) {
    return real_div(real_like(x, 1), x);
}

real real_rsqrt(real x) {
    return real_reciprocal(real_function(RULE_SQRT, x));
}

real real_floor(real x) {
    return real_staircase(floor, x);
}

real real_ceil(real x) {
    return real_staircase(ceil, x);
}

real real_round(real x) {
    return real_staircase(nearbyint, x);
}

real real_not_equal(real a, real b) {
    return real_not(real_equal(a, b));
}

real real_greater(real a, real b) {
    return real_less(b, a);
}

/* No NaN has a bound, so these two are the opposites of the strict comparisons. */
real real_less_equal(real a, real b) {
    return real_not(real_greater(a, b));
}

real real_greater_equal(real a, real b) {
    return real_not(real_less(a, b));
}

real real_isnan(real x) {
    return isinf(error_of(x)) ? real_unknown(KN_BOOL) : real_number(KN_BOOL, 0);
}

real real_logical_not(real x) {
    return real_not(real_convert(x, KN_BOOL));
}

real real_logical_and(real a, real b) {
    const real first = real_convert(a, KN_BOOL);
    return real_mul(first, real_convert(b, KN_BOOL));
}

real real_logical_or(real a, real b) {
    const real first = real_convert(a, KN_BOOL);
    return real_add(first, real_convert(b, KN_BOOL));
}

static real from_bits_if_exact(real a, real b, uint64_t bits) {
    return are_exact(a, b) ? real_from_bits(dtype_of(a), bits) : real_unknown(dtype_of(a));
}

real real_bitwise_and(real a, real b) {
    return from_bits_if_exact(a, b, bits_of(a) & bits_of(b));
}

real real_bitwise_or(real a, real b) {
    return from_bits_if_exact(a, b, bits_of(a) | bits_of(b));
}

real real_bitwise_xor(real a, real b) {
    return from_bits_if_exact(a, b, bits_of(a) ^ bits_of(b));
}

static bool shifts_all_out(real count) {
    return bits_of(count) >= 8 * kn_dtype_size(dtype_of(count));
}

real real_shift_left(real a, real b) {
    return from_bits_if_exact(a, b, shifts_all_out(b) ? 0 : bits_of(a) << bits_of(b));
}

real real_shift_right(real a, real b) {
    const double shifted = floor(ldexp(value_of(a), shifts_all_out(b) ? -64 : -(int)bits_of(b)));
    return from_bits_if_exact(a, b, (uint64_t)(int64_t)shifted);
}

real real_relu(real x) {
    const real zero = real_like(x, 0);
    return real_select(real_less(zero, x), x, zero);
}

real real_leaky_relu(real x, real slope) {
    const real is_positive = real_less(real_like(x, 0), x);
    return real_select(is_positive, x, real_mul(x, slope));
}

real real_log_sigmoid(real x) {
    return real_neg(real_function(RULE_SOFTPLUS, real_neg(x)));
}

real real_silu(real x) {
    return real_mul(x, real_function(RULE_SIGMOID, x));
}

real real_gelu(real x) {
    const real step = real_function(RULE_ERF, real_scale(x, M_SQRT1_2));
    return real_mul(x, real_scale(real_shift(step, 1), 0.5));
}

real real_gelu_tanh(real x) {
    const real cubic = real_add(x, real_scale(real_mul(x, real_square(x)), 0.044715));
    const real step = real_function(RULE_TANH, real_scale(cubic, sqrt(2 / M_PI)));
    return real_mul(x, real_scale(real_shift(step, 1), 0.5));
}
