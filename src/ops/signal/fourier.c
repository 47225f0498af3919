/* A mixed-radix Cooley-Tukey FFT: the length is split into small factors, each of which is one
 * matmul with a small DFT matrix. A length with no small factor uses Bluestein's algorithm. */
#include "ops/signal/fourier.h"

#include "ops/reduce/reduce.h"

#include <math.h>

#define USUAL_RADIX 32
#define MAX_RADIX 64

/* cos(2 pi (steps / period + quarters / 4)), in the type of `like`, for i32 steps in [0, period)
 * and quarters from -1 to 1. The angle is folded in integers, so it is as exact for any period. */
static kn_tensor cosine(kn_tensor like, kn_tensor steps, int64_t period, kn_tensor quarters) {
    const double n = (double)period;
    const kn_tensor phase = kn_add(kn_mul_scalar(kn_sub_scalar(steps, n), 4),
                                   kn_mul_scalar(kn_add_scalar(quarters, 2), n));
    const kn_tensor beyond = kn_sub_scalar(kn_abs(phase), n);
    const kn_tensor folded = kn_minimum(beyond, kn_sub(kn_number_like(beyond, 2 * n), beyond));
    return kn_sin(kn_mul_scalar(kn_cast(folded, kn_tensor_dtype(like)), M_PI_2 / n));
}

/* Each element's index along an axis of `shape`. */
static kn_tensor places(kn_tensor like, kn_shape shape, int axis) {
    const int device = kn_tensor_device(like).id;
    return kn_expand(kn_positions(device, shape.rank, axis, shape.dims[axis]), shape);
}

/* The DFT matrix [n * 2, parts * n]: from (part, sample) to (frequency, part). */
static kn_tensor small_transform(kn_tensor like, int64_t n, int64_t parts, int sign) {
    const kn_shape shape = KN_SHAPE(n, 2, parts, n);
    const kn_tensor steps =
        kn_fmod_scalar(kn_mul(places(like, shape, 0), places(like, shape, 3)), (double)n);
    const kn_tensor quarters =
        kn_mul_scalar(kn_sub(places(like, shape, 2), places(like, shape, 1)), sign);
    return kn_reshape(cosine(like, steps, n, quarters), KN_SHAPE(2 * n, parts * n));
}

/* exp(sign 2 pi i steps / period), for steps [..., 2, n] that are the same for both parts. */
static kn_tensor unit_roots(kn_tensor like, kn_tensor steps, int64_t period, int sign) {
    const kn_shape shape = kn_tensor_shape(steps);
    if (shape.rank < 2) return steps;
    return cosine(like, steps, period, kn_mul_scalar(places(like, shape, shape.rank - 2), -sign));
}

/* The product of complex numbers whose parts are on axis -2. `x` may have just the real one. */
static kn_tensor complex_product(kn_tensor x, kn_tensor w) {
    if (kn_tensor_size(x, -2) == 1) return kn_mul(x, w);
    const kn_tensor swapped = kn_flip(w, KN_AXES(-2));
    const kn_tensor is_real =
        kn_equal_scalar(places(w, kn_tensor_shape(w), KN_MAX(kn_tensor_rank(w) - 2, 0)), 0);
    const kn_tensor turned = kn_where(is_real, kn_neg(swapped), swapped);
    return kn_add(kn_mul(kn_narrow(x, -2, 0, 1), w), kn_mul(kn_narrow(x, -2, 1, 1), turned));
}

/* k * k mod `modulus` for k below it, by as many bits of k at a time as cannot overflow. */
static kn_tensor squares_modulo(kn_tensor k, int64_t modulus) {
    int width = 1;
    while (modulus >> width) width++;
    const int chunk = 30 - width;
    kn_tensor rest = kn_zeros_like(k);
    for (int shift = (width - 1) / chunk * chunk; shift >= 0; shift -= chunk) {
        const kn_tensor digit = kn_bitwise_and(kn_shift_right(k, kn_number_like(k, shift)),
                                               kn_number_like(k, (1 << chunk) - 1));
        rest = kn_fmod_scalar(kn_add(kn_mul_scalar(rest, 1 << chunk), kn_mul(k, digit)),
                              (double)modulus);
    }
    return rest;
}

/* The least of 2^a, 3 * 2^a and 5 * 2^a that is at least `least`. */
static int64_t smooth_length(int64_t least) {
    int64_t best = INT64_MAX;
    for (int64_t odd = 1; odd <= 5; odd += 2) {
        int64_t length = odd;
        while (length < least) length *= 2;
        best = KN_MIN(best, length);
    }
    return best;
}

/* Bluestein: since 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution with a chirp. */
static kn_tensor by_convolution(kn_tensor x, int64_t n, int sign) {
    const int64_t length = smooth_length(2 * n - 1);
    const kn_tensor steps = squares_modulo(places(x, KN_SHAPE(1, 2, n), 2), 2 * n);
    const kn_tensor chirp = unit_roots(x, steps, 2 * n, sign);
    const kn_tensor opposite = unit_roots(x, steps, 2 * n, -sign);
    const kn_tensor halves[] = {kn_pad(opposite, -1, 0, length - (2 * n - 1), NULL),
                                kn_slice(opposite, -1, -1, 0, -1)};
    const kn_tensor filter = kn_div_scalar(kn_fourier(kn_cat(halves, 2, -1), -1), (double)length);
    const kn_tensor signal = kn_pad(complex_product(x, chirp), -1, 0, length - n, NULL);
    const kn_tensor convolved = kn_fourier(complex_product(kn_fourier(signal, -1), filter), 1);
    return complex_product(kn_narrow(convolved, -1, 0, n), chirp);
}

/* The factor to take out first, or 1 if there is no small one. */
static int64_t radix_of(int64_t n) {
    if (n <= USUAL_RADIX) return n;
    const int64_t wanted = KN_MIN(USUAL_RADIX, n / 16);
    for (int64_t radix = wanted; radix > 1; radix--) {
        if (n % radix == 0) return radix;
    }
    for (int64_t radix = wanted + 1; radix <= MAX_RADIX; radix++) {
        if (n % radix == 0) return radix;
    }
    return 1;
}

/* With sample t1 * rest + t2 and frequency k1 + radix * k2: a small DFT over t1, the twiddle
 * factors for k1 * t2, and the transforms over t2. */
static kn_tensor by_factors(kn_tensor x, const kn_shape *shape, int64_t radix, int sign) {
    const int64_t rows = shape->dims[0], parts = shape->dims[1], n = shape->dims[2];
    const int64_t rest = n / radix;
    const kn_tensor matrix = small_transform(x, radix, parts, sign);
    if (rest == 1) {
        const kn_tensor y = kn_exact_product(kn_flatten(x, 1, 2), matrix, false, true);
        return kn_transpose(kn_reshape(y, KN_SHAPE(rows, n, 2)), 1, 2);
    }
    const kn_shape grid = KN_SHAPE(radix, 2, rest);
    const kn_tensor turns = unit_roots(x, kn_mul(places(x, grid, 0), places(x, grid, 2)), n, sign);
    kn_tensor y = kn_exact_product(matrix, kn_reshape(x, KN_SHAPE(rows, -1, rest)), false, false);
    y = complex_product(kn_reshape(y, KN_SHAPE(rows, radix, 2, rest)), turns);
    y = kn_reshape(kn_fourier(kn_flatten(y, 0, 1), sign), KN_SHAPE(rows, radix, 2, rest));
    return kn_flatten(kn_permute(y, KN_AXES(0, 2, 3, 1)), 2, 3);
}

kn_tensor kn_fourier(kn_tensor x, int sign) {
    const kn_shape shape = kn_tensor_shape(x);
    if (shape.rank != 3) return x;
    const int64_t n = shape.dims[2], radix = radix_of(n);
    const kn_scope scope = kn_scope_open();
    return kn_scope_return(scope, radix == 1 && n > 1 ? by_convolution(x, n, sign)
                                                      : by_factors(x, &shape, radix, sign));
}
