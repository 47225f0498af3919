/* The short-time Fourier transform and its inverse, and window functions such as Hann's. */
#include "ops/linalg/matrix.h"
#include "ops/signal/fourier.h"

#include <math.h>

#define LEAST_COVER 1e-11

/* Fills in the hop. */
static bool check_frames(const char *op, kn_tensor x, int64_t fft_length, kn_stft_options *chosen) {
    if (!kn_input(op, x)) return false;
    if (!chosen->hop_length) chosen->hop_length = fft_length / 4;
    if (fft_length < 1 || fft_length > KN_MAX_FOURIER_LENGTH || chosen->hop_length < 1 ||
        chosen->length < 0) {
        kn_report(op, KN_ERROR_ARGUMENT,
                  "fft_length is %lld, hop_length %lld and length %lld; they must be from 1 to "
                  "2^27, at least 1, and not negative",
                  (long long)fft_length, (long long)chosen->hop_length, (long long)chosen->length);
        return false;
    }
    if (kn_is_absent(chosen->window)) return true;
    const kn_node *window = kn_input(op, chosen->window);
    if (!window) return false;
    if (window->shape->count == 1 && window->shape->product > 0 &&
        window->shape->product <= fft_length)
        return true;
    kn_report(op, KN_ERROR_SHAPE, "the window has shape %s, but must be a vector of 1 to %lld",
              KN_NODE_SHAPE_TEXT(window), (long long)fft_length);
    return false;
}

/* [fft_length], in the type of `like`. */
static kn_tensor frame_weights(kn_tensor window, kn_tensor like, int64_t fft_length) {
    if (kn_is_absent(window)) return kn_expand(kn_number_like(like, 1), KN_SHAPE(fft_length));
    const int64_t spare = fft_length - kn_tensor_count(window);
    return kn_pad(kn_cast(window, kn_tensor_dtype(like)), 0, spare / 2, spare - spare / 2, NULL);
}

static kn_fft_options fft_options(const kn_stft_options *chosen, int64_t fft_length) {
    return (kn_fft_options){fft_length, chosen->normalized ? KN_FFT_ORTHO : KN_FFT_BACKWARD};
}

kn_tensor kn_stft(kn_tensor x, int64_t fft_length, const kn_stft_options *options) {
    kn_stft_options chosen = options ? *options : (kn_stft_options){0};
    if (!check_frames(__func__, x, fft_length, &chosen)) return kn_failed();
    const double mode = kn_value_or(chosen.pad_mode, KN_PAD_REFLECT);
    if (!(mode >= KN_PAD_CONSTANT && mode <= KN_PAD_CIRCULAR) || mode != floor(mode))
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "%g is not a kn_pad_mode", mode);
    const kn_dtype dtype = kn_floating_dtype(kn_tensor_dtype(x));
    const kn_fft_options transform = fft_options(&chosen, fft_length);
    const kn_scope scope = kn_enter_op(__func__);
    x = kn_cast(x, kn_compute_dtype(dtype));
    if (!chosen.no_center) {
        x = kn_pad(x, -1, fft_length / 2, fft_length / 2,
                   &(kn_pad_options){.mode = (kn_pad_mode)mode});
    }
    x = kn_unfold(x, -1, fft_length, chosen.hop_length);
    x = kn_mul(x, frame_weights(chosen.window, x, fft_length));
    x = chosen.two_sided ? kn_fft(kn_pad(kn_unsqueeze(x, -1), -1, 0, 1, NULL), -1, &transform)
                         : kn_rfft(x, -1, &transform);
    return kn_scope_return(scope, kn_cast(kn_transpose(x, -2, -3), dtype));
}

/* Adds frames [rows, count, length] at steps of `hop`, into [rows, samples]. Each frame is cut into
 * hops. Row p of a table lists every frame's hop p, and reading the table with rows that are one
 * hop shorter moves row p on by p hops. */
static kn_tensor overlap_add(kn_tensor frames, int64_t hop) {
    const kn_shape shape = kn_tensor_shape(frames);
    if (shape.rank != 3) return frames;
    const int64_t rows = shape.dims[0], count = shape.dims[1], length = shape.dims[2];
    const int64_t pieces = kn_ceil_div(length, hop), covered = (count + pieces - 1) * hop;
    kn_tensor table = kn_reshape(kn_pad(frames, 2, 0, pieces * hop - length, NULL),
                                 KN_SHAPE(rows, count, pieces, hop));
    table = kn_flatten(kn_pad(kn_transpose(table, 1, 2), 2, 0, pieces, NULL), 1, 3);
    table = kn_reshape(kn_narrow(table, 1, 0, pieces * covered), KN_SHAPE(rows, pieces, covered));
    return kn_narrow(kn_sum(table, KN_AXES(1), NULL), 1, 0, length + (count - 1) * hop);
}

static bool check_spectra(const char *op, const kn_shape *shape, int64_t fft_length,
                          const kn_stft_options *chosen) {
    const int64_t frequencies = chosen->two_sided ? fft_length : fft_length / 2 + 1;
    const int64_t *last = shape->dims + KN_MAX(shape->rank - 3, 0);
    if (shape->rank < 3 || last[0] != frequencies || last[1] == 0 || last[2] != 2) {
        kn_report(op, KN_ERROR_SHAPE, "needs shape [..., %lld, frames, 2] with a frame, not %s",
                  (long long)frequencies, KN_SHAPE_TEXT(*shape));
        return false;
    }
    const int64_t width =
        kn_is_absent(chosen->window) ? fft_length : kn_tensor_count(chosen->window);
    if (chosen->hop_length <= width) return true;
    kn_report(op, KN_ERROR_ARGUMENT, "a hop of %lld leaves gaps between windows of %lld",
              (long long)chosen->hop_length, (long long)width);
    return false;
}

kn_tensor kn_istft(kn_tensor x, int64_t fft_length, const kn_stft_options *options) {
    kn_stft_options chosen = options ? *options : (kn_stft_options){0};
    kn_shape shape = kn_tensor_shape(x);
    if (!check_frames(__func__, x, fft_length, &chosen) ||
        !check_spectra(__func__, &shape, fft_length, &chosen))
        return kn_failed();
    const kn_dtype dtype = kn_floating_dtype(kn_tensor_dtype(x));
    const kn_fft_options transform = fft_options(&chosen, fft_length);
    const int64_t count = shape.dims[shape.rank - 2],
                  margin = chosen.no_center ? 0 : fft_length / 2;
    const kn_scope scope = kn_enter_op(__func__);
    x = kn_irfft(kn_transpose(kn_cast(x, kn_compute_dtype(dtype)), -2, -3), -1, &transform);
    x = kn_flatten(kn_unsqueeze(x, 0), 0, -3);
    const kn_tensor weights = frame_weights(chosen.window, x, fft_length);
    const kn_tensor squares = kn_expand(kn_square(weights), KN_SHAPE(1, count, fft_length));
    x = overlap_add(kn_mul(x, weights), chosen.hop_length);

    const int64_t available = kn_tensor_size(x, 1) - margin;
    const int64_t length = chosen.length ? chosen.length : available - margin;
    const int64_t kept = KN_MIN(length, available);
    const kn_tensor cover = kn_narrow(overlap_add(squares, chosen.hop_length), 1, margin, kept);
    const kn_tensor one = kn_failing_where(__func__, kn_number_like(x, 1),
                                           kn_less_scalar(kn_transpose(cover, 0, 1), LEAST_COVER),
                                           "the windows do not cover sample");
    x = kn_mul(kn_div(kn_narrow(x, 1, margin, kept), cover), one);
    shape.rank -= 2;
    shape.dims[shape.rank - 1] = length;
    return kn_scope_return(scope,
                           kn_cast(kn_reshape(kn_pad(x, 1, 0, length - kept, NULL), shape), dtype));
}

/* With s = sin(t / 2)^2, a sum of cosines is terms[0] + terms[1] s + terms[2] s^2, in which nothing
 * cancels at the ends. Without terms it is the triangle. */
static kn_tensor window(const char *op, const double *terms, int64_t length,
                        const kn_signal_window_options *options) {
    const kn_signal_window_options chosen = options ? *options : (kn_signal_window_options){0};
    const kn_shape shape = KN_SHAPE(length);
    kn_tensor_options place;
    if (!kn_resolve_options(op, &shape, &(kn_tensor_options){chosen.dtype, chosen.device}, KN_F32,
                            &place))
        return kn_failed();
    if (!kn_dtype_is_float(place.dtype)) {
        return KN_REFUSE(op, KN_ERROR_TYPE, "a window is floating-point, not %s",
                         kn_dtype_name(place.dtype));
    }
    if (length <= 1) return kn_ones(shape, &place);
    const double period = (double)(length - chosen.symmetric);
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor i = kn_positions(place.device.id, 1, 0, length);
    const kn_tensor from_end = kn_minimum(i, kn_sub(kn_number_like(i, period), i));
    kn_tensor y = kn_div_scalar(kn_cast(from_end, kn_compute_dtype(place.dtype)), period / 2);
    if (terms) {
        const kn_tensor s = kn_square(kn_sin(kn_mul_scalar(y, M_PI_2)));
        y = kn_add_scalar(kn_mul(s, kn_add_scalar(kn_mul_scalar(s, terms[2]), terms[1])), terms[0]);
    }
    return kn_scope_return(scope, kn_cast(y, place.dtype));
}

kn_tensor kn_hann_window(int64_t length, const kn_signal_window_options *options) {
    return window(__func__, (double[]){0, 1, 0}, length, options);
}

kn_tensor kn_hamming_window(int64_t length, const kn_signal_window_options *options) {
    return window(__func__, (double[]){0.08, 0.92, 0}, length, options);
}

kn_tensor kn_blackman_window(int64_t length, const kn_signal_window_options *options) {
    return window(__func__, (double[]){0, 0.36, 0.64}, length, options);
}

kn_tensor kn_bartlett_window(int64_t length, const kn_signal_window_options *options) {
    return window(__func__, NULL, length, options);
}
