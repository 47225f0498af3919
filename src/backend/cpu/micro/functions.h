/* SIMD exp, log, tanh, erf, sin and their kin for f32, by range reduction and polynomials. Each is
 * within 3 ulp. */
#ifndef KILN_BACKEND_CPU_MICRO_FUNCTIONS_H
#define KILN_BACKEND_CPU_MICRO_FUNCTIONS_H

#include "backend/cpu/micro/vector.h"

/* ln 2 in two parts. The first has few bits, so that its product with an exponent is exact. */
#define LN2_HIGH 0x1.62e4p-1F
#define LN2_LOW 0x1.7f7d1cp-20F
#define LOG2_E 0x1.715476p+0F
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127

INLINE floats magnitude(floats x) {
    return (floats)((ints)x & ~SIGN_BIT);
}

/* `x` is not negative. */
INLINE floats with_sign_of(floats x, floats sign) {
    return (floats)((ints)x | ((ints)sign & SIGN_BIT));
}

/* The highest power's coefficient comes first. */
INLINE floats horner(floats x, const float *coefficients, int count) {
    floats sum = splat(coefficients[0]);
    UNROLLED for (int i = 1; i < count; i++) sum = multiply_add(sum, x, splat(coefficients[i]));
    return sum;
}

#define POLYNOMIAL(x, coefficients) horner(x, coefficients, (int)KN_COUNT_OF(coefficients))

/* e^x = 2^n * (1 + the result). The low bits of `biased` are n + EXPONENT_BIAS. */
INLINE floats exp_parts(floats x, words *biased) {
    static const float taylor[] = {1.0F / 5040, 1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F};
    const floats rounder = splat(0x1.8p23F + EXPONENT_BIAS);
    const floats shifted = multiply_add(x, splat(LOG2_E), rounder), n = shifted - rounder;
    const floats r = multiply_add(n, splat(-LN2_LOW), multiply_add(n, splat(-LN2_HIGH), x));
    *biased = (words)shifted;
    return multiply_add(r * r, POLYNOMIAL(r, taylor), r);
}

/* For x from -88, where the result is 0, to 88. */
INLINE floats moderate_exp(floats x) {
    words biased;
    const floats rest = exp_parts(x, &biased), scale = (floats)(biased << MANTISSA_BITS);
    return multiply_add(rest, scale, scale);
}

INLINE floats moderate_expm1(floats x) {
    words biased;
    const floats rest = exp_parts(x, &biased), scale = (floats)(biased << MANTISSA_BITS);
    return multiply_add(rest, scale, scale - 1);
}

INLINE floats exp_of(floats x) {
    words biased;
    const floats rest = exp_parts(at_least(at_most(x, splat(89)), splat(-104)), &biased);
    /* 2^n may be out of range when the result is not, so it is applied in two halves. */
    const words both = biased + EXPONENT_BIAS, half = both >> 1;
    return (rest + 1) * (floats)(half << MANTISSA_BITS) * (floats)((both - half) << MANTISSA_BITS);
}

INLINE floats expm1_of(floats x) {
    const floats small = moderate_expm1(at_least(at_most(x, splat(20)), splat(-20)));
    return pick(x > 20, exp_of(x), with_sign_of(magnitude(small), x));
}

INLINE floats tanh_of(floats x) {
    const floats a = at_most(magnitude(x), splat(10)), grown = moderate_expm1(a + a);
    return with_sign_of(grown / (grown + 2), x);
}

INLINE floats sigmoid_of(floats x) {
    const floats small = moderate_exp(at_least((floats)((ints)x | SIGN_BIT), splat(-88)));
    return pick(x < 0, small, splat(1)) / (small + 1);
}

/* log(x) + correction. With x = 2^n * (1 + f) and s = f / (2 + f), log(1 + f) = 2 atanh(s). */
INLINE floats corrected_log(floats x, floats correction) {
    static const float atanh_series[] = {2.0F / 9, 2.0F / 7, 2.0F / 5, 2.0F / 3};
    const uint32_t root_half = 0x3F3504F3;
    const ints exponent = (ints)((words)x - root_half) >> MANTISSA_BITS;
    const floats f = (floats)((words)x - ((words)exponent << MANTISSA_BITS)) - 1;
    const floats n = __builtin_convertvector(exponent, floats), s = f / (f + 2), square = s * s;
    const floats low = multiply_add(s, multiply_add(square, POLYNOMIAL(square, atanh_series), -f),
                                    multiply_add(n, splat(LN2_LOW), correction));
    const floats finite = multiply_add(n, splat(LN2_HIGH), f + low);
    const floats special = pick(x == 0, splat(-INFINITY), pick(x < 0, splat(NAN), x));
    return pick((x > 0) & (x < INFINITY), finite, special);
}

INLINE floats log_of(floats x) {
    return corrected_log(x, splat(0));
}

INLINE floats log1p_of(floats x) {
    const floats sum = x + 1;
    return pick(sum == 1, x, corrected_log(sum, (x - (sum - 1)) / sum));
}

INLINE floats erf_of(floats x) {
    /* Least-squares fits at Chebyshev nodes: erf(a) / a - 1 in a^2 for a up to 1, and
     * log(erfc(a)) in a - 1 for a up to 4, weighted by erfc(a). */
    static const float near[] = {7.88249711e-05F, -0.000801885499F, 0.00518931194F, -0.0268543288F,
                                 0.112835975F,    -0.376126269F,    0.128379166F};
    static const float far[] = {0.000153278281F, -0.00170857261F, 0.0097411331F, -0.0414192244F,
                                -0.84313674F,    -2.63896543F,    -1.84960553F};
    const floats a = at_most(magnitude(x), splat(4));
    const floats small = multiply_add(a, POLYNOMIAL(a * a, near), a);
    const floats large = 1 - moderate_exp(POLYNOMIAL(a - 1, far));
    return with_sign_of(pick(a > 1, large, small), x);
}

/* sin(x + quarters * pi / 2) for |x| up to TRIG_LIMIT. The reduction is in f64, which keeps the
 * result accurate near its zeros. */
#define TRIG_LIMIT 1e6F
INLINE floats shifted_sin(floats x, uint32_t quarters) {
    static const float sin_series[] = {1.0F / 362880, -1.0F / 5040, 1.0F / 120, -1.0F / 6};
    static const float cos_series[] = {-1.0F / 3628800, 1.0F / 40320, -1.0F / 720,
                                       1.0F / 24,       -0.5F,        1};
    const double two_over_pi = 0x1.45f306dc9c883p-1, rounder = 0x1.8p52;
    const double half_pi_high = 0x1.921fb544p+0, half_pi_low = 0x1.0b4611a626331p-34;
    const doubles wide = __builtin_convertvector(x, doubles);
    const doubles n = (wide * two_over_pi + rounder) - rounder;
    const floats r = __builtin_convertvector(wide - n * half_pi_high - n * half_pi_low, floats);
    const words turn = (words) __builtin_convertvector(n, ints) + quarters;
    const floats square = r * r, sine = multiply_add(r * square, POLYNOMIAL(square, sin_series), r);
    const floats result = pick((turn & 1) == 0, sine, POLYNOMIAL(square, cos_series));
    return (floats)((words)result ^ (turn & 2) << 30);
}

static floats sin_or_cos(floats x, bool is_cos) {
    const ints is_moderate = magnitude(x) <= TRIG_LIMIT;
    floats result = shifted_sin(pick(is_moderate, x, splat(0)), is_cos);
    if (!is_cos) result = pick(x == 0, x, result);
    if (all_set(is_moderate)) return result;
    for (int i = 0; i < LANES; i++) {
        if (!is_moderate[i]) result[i] = is_cos ? cosf(x[i]) : sinf(x[i]);
    }
    return result;
}

INLINE floats round_of(floats x) {
#if LANES == 16
    return _mm512_roundscale_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif LANES == 8
    return _mm256_round_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
#elif defined(NEON)
    return (floats)vrndnq_f32((float32x4_t)x);
#else
    const floats a = magnitude(x);
    return pick(a < 0x1p23F, with_sign_of((a + 0x1p23F) - 0x1p23F, x), x);
#endif
}

INLINE floats floor_of(floats x) {
    const floats nearest = round_of(x);
    return pick(nearest > x, nearest - 1, nearest);
}

#endif
