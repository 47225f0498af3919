/* The public FFTs: they handle lengths, axes, real signals and scaling, and call fourier.c. */
#include "ops/signal/fourier.h"

#include "ops/reduce/reduce.h"

#include <math.h>

typedef struct transform {
    bool takes_real, gives_real, is_inverse;
} transform;

/* The frequencies above n / 2 are the conjugates of those below, so in a real signal they double
 * them. `x` is [rows, 2, n / 2 + 1]. */
static kn_tensor doubled(kn_tensor x, int64_t n) {
    const kn_tensor frequency = kn_expand(kn_positions_along(x, 2), kn_tensor_shape(x));
    const kn_tensor has_no_mirror = kn_bitwise_or(
        kn_equal_scalar(frequency, 0), kn_equal_scalar(kn_mul_scalar(frequency, 2), (double)n));
    const kn_tensor is_real =
        kn_equal_scalar(kn_expand(kn_positions_along(x, 1), kn_tensor_shape(x)), 0);
    return kn_where(has_no_mirror, kn_where(is_real, x, kn_number_like(x, 0)), kn_add(x, x));
}

static kn_tensor fitted(kn_tensor x, int64_t length) {
    return kn_pad(x, -1, 0, length - kn_tensor_size(x, -1), NULL);
}

/* From [rows, parts, any length] to [rows, parts, the result's]. */
static kn_tensor transformed(transform kind, kn_tensor x, int64_t n) {
    if (kind.gives_real) x = doubled(fitted(x, n / 2 + 1), n);
    x = fitted(x, n);
    x = kn_tensor_count(x) ? kn_fourier(x, kind.is_inverse ? 1 : -1)
                           : kn_expand(x, KN_SHAPE(-1, 2, n));
    if (kind.gives_real) return kn_narrow(x, 1, 0, 1);
    return kind.takes_real ? fitted(x, n / 2 + 1) : x;
}

static double scale_of(kn_fft_norm norm, bool is_inverse, int64_t n) {
    if (norm == KN_FFT_ORTHO) return 1 / sqrt((double)n);
    return (norm == KN_FFT_BACKWARD) == is_inverse ? 1 / (double)n : 1;
}

static bool check_options(const char *op, int64_t n, kn_fft_norm norm) {
    if (n < 1 || n > KN_MAX_FOURIER_LENGTH) {
        kn_report(op, KN_ERROR_ARGUMENT, "the length is %lld, but must be from 1 to 2^27",
                  (long long)n);
        return false;
    }
    if ((unsigned)norm <= KN_FFT_ORTHO) return true;
    kn_report(op, KN_ERROR_ARGUMENT, "%d is not a kn_fft_norm", (int)norm);
    return false;
}

static kn_tensor fft(const char *op, transform kind, kn_tensor x, int axis,
                     const kn_fft_options *options) {
    const kn_fft_options chosen = options ? *options : (kn_fft_options){0};
    kn_shape shape = kn_tensor_shape(x);
    if (!kn_input(op, x)) return kn_failed();
    const int rank = shape.rank - !kind.takes_real;
    if (rank < 1 || rank == KN_MAX_RANK || (!kind.takes_real && shape.dims[rank] != 2)) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "needs 1 to %d axes%s, not shape %s", KN_MAX_RANK - 1,
                         kind.takes_real ? "" : " and then one of size 2", KN_SHAPE_TEXT(shape));
    }
    if (!kn_check_axis(op, rank, axis, &axis)) return kn_failed();
    const int64_t size = shape.dims[axis];
    const int64_t n = chosen.length ? chosen.length : kind.gives_real ? 2 * (size - 1) : size;
    if (!check_options(op, n, chosen.norm)) return kn_failed();

    const kn_dtype dtype = kn_floating_dtype(kn_tensor_dtype(x));
    const kn_scope scope = kn_enter_op(op);
    x = kn_cast(x, kn_compute_dtype(dtype));
    x = kn_movedim(kind.takes_real ? kn_unsqueeze(x, -1) : x, axis, -1);
    shape = kn_tensor_shape(x);
    x = transformed(kind, rank == 1 ? kn_unsqueeze(x, 0) : kn_flatten(x, 0, -3), n);
    const double scale = scale_of(chosen.norm, kind.is_inverse, n);
    if (scale != 1) x = kn_mul_scalar(x, scale);
    shape.dims[rank - 1] = kn_tensor_size(x, 1);
    shape.dims[rank] = kn_tensor_size(x, 2);
    x = kn_movedim(kn_reshape(kn_cast(x, dtype), shape), -1, axis);
    return kn_scope_return(scope, kind.gives_real ? kn_squeeze(x, -1) : x);
}

kn_tensor kn_rfft(kn_tensor x, int axis, const kn_fft_options *options) {
    return fft(__func__, (transform){.takes_real = true}, x, axis, options);
}

kn_tensor kn_irfft(kn_tensor x, int axis, const kn_fft_options *options) {
    return fft(__func__, (transform){.gives_real = true, .is_inverse = true}, x, axis, options);
}

kn_tensor kn_fft(kn_tensor x, int axis, const kn_fft_options *options) {
    return fft(__func__, (transform){0}, x, axis, options);
}

kn_tensor kn_ifft(kn_tensor x, int axis, const kn_fft_options *options) {
    return fft(__func__, (transform){.is_inverse = true}, x, axis, options);
}
