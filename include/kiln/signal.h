/* Fourier transforms and window functions.
 *
 * Complex numbers are pairs along a last axis of size 2, the real part first, as in PyTorch's
 * view_as_real. An `axis` argument does not count that one, so -1 is the axis before it.
 * Transforms take any length from 1 to 2^27 in O(n log n). Integers and bool become f32; f16 and
 * bf16 are computed in f32, and autocast and TF32 have no effect. */
#ifndef KILN_SIGNAL_H
#define KILN_SIGNAL_H

#include <kiln/create.h>
#include <kiln/shape.h>

KN_BEGIN_DECLS

/** Which direction of a transform of length n is scaled. */
typedef enum kn_fft_norm {
    KN_FFT_BACKWARD = 0, /**< The inverse, by 1 / n. */
    KN_FFT_FORWARD = 1,  /**< The transform, by 1 / n. */
    KN_FFT_ORTHO = 2     /**< Both, by 1 / sqrt(n). */
} kn_fft_norm;

/** Options of the Fourier transforms. */
typedef struct kn_fft_options {
    /** n, the length of the signal; the input is cut or padded with zeros to fit. Default: the size
     *  of `axis`, or for kn_irfft 2 * (size - 1). */
    int64_t length;
    kn_fft_norm norm; /**< Default KN_FFT_BACKWARD. */
} kn_fft_options;

/** The frequencies 0 to n / 2 of a real `x` along `axis`: [..., n] gives [..., n / 2 + 1, 2]. */
KN_API kn_tensor kn_rfft(kn_tensor x, int axis, const kn_fft_options *options);

/** The inverse of kn_rfft: [..., n / 2 + 1, 2] gives [..., n]. An odd n needs `length`. It ignores
 *  the imaginary parts at 0 and at exactly n / 2, which no real signal has. */
KN_API kn_tensor kn_irfft(kn_tensor x, int axis, const kn_fft_options *options);

/** The transform of a complex `x` along `axis`: [..., n, 2] gives [..., n, 2]. */
KN_API kn_tensor kn_fft(kn_tensor x, int axis, const kn_fft_options *options);

/** The inverse of kn_fft. */
KN_API kn_tensor kn_ifft(kn_tensor x, int axis, const kn_fft_options *options);

/** Options of kn_stft and kn_istft. Give both the same. */
typedef struct kn_stft_options {
    int64_t hop_length; /**< Samples from one frame to the next. Default fft_length / 4. */
    /** At most `fft_length` weights, which are centred in each frame. Default: all 1. */
    kn_tensor window;
    /** Frame t starts at t * hop_length. By default it is centred there, for which the signal gets
     *  fft_length / 2 more samples at each end. */
    bool no_center;
    kn_optional pad_mode; /**< The kn_pad_mode of those samples. Default KN_PAD_REFLECT. */
    bool normalized;      /**< Scale as KN_FFT_ORTHO does. */
    bool two_sided;       /**< All `fft_length` frequencies, and not just fft_length / 2 + 1. */
    /** The length that kn_istft cuts or pads its result to. Default: what the frames cover. */
    int64_t length;
} kn_stft_options;

/** The spectra of the frames of a real x [..., samples], as [..., frequencies, frames, 2]. With its
 *  padding, `x` must fill a frame. */
KN_API kn_tensor kn_stft(kn_tensor x, int64_t fft_length, const kn_stft_options *options);

/** The inverse of kn_stft: [..., frequencies, frames, 2] gives [..., samples]. The hop is at most
 *  the window's length. A sample that the squared windows cover by less than 1e-11 is
 *  KN_ERROR_ARGUMENT once the work runs. */
KN_API kn_tensor kn_istft(kn_tensor x, int64_t fft_length, const kn_stft_options *options);

/** Options of the windows. */
typedef struct kn_signal_window_options {
    /** End as it began, for filters. By default a window is periodic, for kn_stft: the symmetric
     *  one of length + 1 without its last weight. */
    bool symmetric;
    kn_dtype dtype;   /**< Floating-point. Default f32. */
    kn_device device; /**< Default: kn_default_device(). */
} kn_signal_window_options;

/** 0.5 - 0.5 cos(t), as [length], where t goes from 0 to 2 pi. A window of length 1 is [1]. */
KN_API kn_tensor kn_hann_window(int64_t length, const kn_signal_window_options *options);

/** 0.54 - 0.46 cos(t); otherwise as kn_hann_window. */
KN_API kn_tensor kn_hamming_window(int64_t length, const kn_signal_window_options *options);

/** 0.42 - 0.5 cos(t) + 0.08 cos(2 t); otherwise as kn_hann_window. */
KN_API kn_tensor kn_blackman_window(int64_t length, const kn_signal_window_options *options);

/** The triangle 1 - |t / pi - 1|; otherwise as kn_hann_window. */
KN_API kn_tensor kn_bartlett_window(int64_t length, const kn_signal_window_options *options);

KN_END_DECLS

#endif
