/* SIMD fmod, atan2 and pow for f32. They work partly in f64, and leave rare arguments to libm. */
#ifndef KILN_BACKEND_CPU_MICRO_BINARY_FUNCTIONS_H
#define KILN_BACKEND_CPU_MICRO_BINARY_FUNCTIONS_H

#include "backend/cpu/micro/functions.h"

#include <float.h>

#define WIDE(x) __builtin_convertvector(x, doubles)
#define NARROW(x) __builtin_convertvector(x, floats)

INLINE floats unless_rare(ints is_usual, floats result, float (*exact)(float, float), floats x,
                          floats y) {
    if (all_set(is_usual)) return result;
    for (int i = 0; i < LANES; i++) {
        if (!is_usual[i]) result[i] = exact(x[i], y[i]);
    }
    return result;
}

/* Exact, since f64 holds the product of the divisor and a quotient below 2^24. */
static floats fmod_of(floats x, floats y) {
    const ints is_usual = (magnitude(x) < magnitude(y) * 0x1p24F) & (magnitude(y) < INFINITY);
    const doubles a = WIDE(pick(is_usual, magnitude(x), splat(0)));
    const doubles b = WIDE(pick(is_usual, magnitude(y), splat(1)));
    const floats rest = NARROW(a - WIDE(__builtin_convertvector(a / b, ints)) * b);
    return unless_rare(is_usual, with_sign_of(rest, x), fmodf, x, y);
}

/* The angle is the nearest multiple of pi / 4, plus or minus at most pi / 8. */
static floats atan2_of(floats y, floats x) {
    static const float series[] = {1.0F / 17, -1.0F / 15, 1.0F / 13, -1.0F / 11,
                                   1.0F / 9,  -1.0F / 7,  1.0F / 5,  -1.0F / 3};
    const floats across = magnitude(x), up = magnitude(y);
    const ints is_steep = up > across, is_left = x < 0;
    const floats longer = pick(is_steep, up, across), shorter = pick(is_steep, across, up);
    const floats turned = pick(shorter > longer * 0.41421356F, splat(1), splat(0));
    const floats r =
        NARROW((WIDE(shorter) - WIDE(turned * longer)) / (WIDE(longer) + WIDE(turned * shorter)));
    const floats square = r * r, rest = multiply_add(r * square, POLYNOMIAL(square, series), r);
    const floats in_quadrant = pick(is_steep, 2 - turned, turned);
    const floats eighths = pick(is_left, 4 - in_quadrant, in_quadrant);
    const floats angle =
        NARROW(WIDE(eighths) * M_PI_4 + WIDE(pick(is_steep ^ is_left, -rest, rest)));
    const ints is_usual = (longer > 0) & (across < INFINITY) & (up < INFINITY);
    return unless_rare(is_usual, with_sign_of(angle, y), atan2f, y, x);
}

/* exp(y log |x|) to about 1e-10, so a result that f32 holds comes out exact. */
static floats pow_of(floats x, floats y) {
    const uint32_t root_half = 0x3F3504F3;
    const floats a = magnitude(x);
    const ints exponent = (ints)((words)a - root_half) >> MANTISSA_BITS;
    const doubles m = WIDE((floats)((words)a - ((words)exponent << MANTISSA_BITS)));
    const doubles s = (m - 1) / (m + 1), square = s * s;
    doubles series = square * (2.0 / 13);
    UNROLLED for (int i = 11; i > 1; i -= 2) series = (series + 2.0 / i) * square;
    /* Through floats: GCC 12 at -O0 crashes on sixteen integers that become doubles. */
    const doubles octaves = WIDE(__builtin_convertvector(exponent, floats));
    const doubles z = WIDE(y) * (s * (series + 2) + octaves * M_LN2);

    const floats rough = NARROW(z);
    const ints is_moderate = (a >= FLT_MIN) & (a < INFINITY) & (magnitude(rough) < 87);
    const floats n = round_of(pick(is_moderate, rough * LOG2_E, splat(0)));
    const doubles r = z - WIDE(n) * M_LN2;
    doubles taylor = r * (1.0 / 9) + 1;
    UNROLLED for (int i = 8; i > 0; i--) taylor = taylor * (r * (1.0 / i)) + 1;
    const ints biased = __builtin_convertvector(n, ints) + EXPONENT_BIAS;
    const ints vanishes = (x == 0) & (y > 0);
    const floats size = pick(vanishes, a, NARROW(taylor) * (floats)(biased << MANTISSA_BITS));

    const ints is_whole = (round_of(y) == y) & (magnitude(y) < 0x1p23F);
    const ints is_odd = (__builtin_convertvector(pick(is_whole, y, splat(0)), ints) & 1) != 0;
    const ints is_usual = (is_moderate | vanishes) & ((x >= 0) | is_whole);
    return unless_rare(is_usual, pick(is_odd, with_sign_of(size, x), size), powf, x, y);
}

#endif
