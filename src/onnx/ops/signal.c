/* ONNX's signal processing: DFT, STFT, window functions and the mel filter bank. */
#include "onnx/run/checked.h"

#include <math.h>

#define TURN 6.283185307179586

/* The rank of input 0, whose last axis holds a real number or a complex one. */
static int signal_rank(kn_onnx_call *call, int low, int high) {
    const kn_shape shape = kn_onnx_ranked_shape(call, 0, low, high);
    kn_onnx_within(call, "the signal's last size", shape.dims[shape.rank - 1], 1, 2);
    return shape.rank;
}

static kn_tensor transformed(kn_onnx_call *call, kn_tensor x, int axis, int64_t length,
                             bool is_inverse, bool is_one_sided) {
    const kn_fft_options options = {.length = length};
    const bool is_real = kn_tensor_size(x, -1) == 1;
    if (is_one_sided && !is_inverse) {
        if (is_real || kn_tensor_status(x) != KN_OK)
            return kn_rfft(kn_squeeze(x, -1), axis, &options);
        return kn_onnx_invalid(call, "a complex signal has no one-sided transform");
    }
    if (is_real) x = kn_pad(x, -1, 0, 1, NULL);
    if (is_one_sided) return kn_unsqueeze(kn_irfft(x, axis, &options), -1);
    return (is_inverse ? kn_ifft : kn_fft)(x, axis, &options);
}

static int64_t size_input(kn_onnx_call *call, const char *name, int index, int64_t low) {
    if (!kn_onnx_has_input(call, index)) kn_onnx_invalid(call, "the input %s is missing", name);
    return kn_onnx_within(call, name, kn_onnx_input_int(call, index, low), low, KN_ONNX_MAX_TABLE);
}

static kn_tensor dft(kn_onnx_call *call) {
    const int rank = signal_rank(call, 2, KN_MAX_RANK);
    const int axis = kn_onnx_axis(
        call, call->opset < 20 ? kn_onnx_int(call, "axis", 1) : kn_onnx_input_int(call, 2, -2),
        rank);
    if (axis == rank - 1) return kn_onnx_invalid(call, "the axis must not be the last");
    const int64_t length = kn_onnx_has_input(call, 1) ? size_input(call, "dft_length", 1, 1) : 0;
    return transformed(call, kn_onnx_floating_input(call, 0), axis, length,
                       kn_onnx_flag(call, "inverse", false), kn_onnx_flag(call, "onesided", false));
}

static kn_tensor stft(kn_onnx_call *call) {
    kn_tensor x = kn_onnx_floating_input(call, 0);
    /* PyTorch exports a real signal without its last axis. */
    if (kn_tensor_rank(x) == 2)
        x = kn_unsqueeze(x, 2);
    else
        signal_rank(call, 3, 3);
    const bool has_window = kn_onnx_has_input(call, 2);
    const int64_t length = has_window && !kn_onnx_has_input(call, 3)
                               ? kn_onnx_ranked_shape(call, 2, 1, 1).dims[0]
                               : size_input(call, "frame_length", 3, 1);
    kn_tensor frames = kn_unfold(x, 1, length, size_input(call, "frame_step", 1, 1));
    if (has_window) frames = kn_mul(frames, kn_onnx_shaped_input(call, 2, KN_SHAPE(length)));
    return transformed(call, kn_transpose(frames, 2, 3), 2, 0, false,
                       kn_onnx_flag(call, "onesided", true));
}

static kn_tensor from_table(kn_onnx_call *call, const double *values, kn_shape shape) {
    return kn_from_f64(values, shape,
                       KN_ONNX_PLACE(call, kn_onnx_dtype(call, "output_datatype", KN_F32)));
}

enum { HANN, HAMMING, BLACKMAN };

/* Computed here, since Kiln's own window functions differ from ONNX's in Hamming's constants and at
 * a length of 1. */
static kn_tensor window(kn_onnx_call *call) {
    static const double terms[][3] = {{0.5, 0.5, 0}, {25.0 / 46, 21.0 / 46, 0}, {0.42, 0.5, 0.08}};
    const double *a = terms[kn_onnx_row(call)->variant];
    const double chosen[] = {kn_onnx_float(call, "alpha", 0.54), kn_onnx_float(call, "beta", 0.46),
                             0};
    if (kn_onnx_row(call)->variant == HAMMING && call->opset >= 29) a = chosen;
    const int64_t size = size_input(call, "size", 0, 0);
    const int64_t period = size - !kn_onnx_flag(call, "periodic", true);
    double *values = kn_onnx_scratch(call, (size_t)size + 1, sizeof *values);
    if (!values) return kn_onnx_failed(call);
    for (int64_t i = 0; i < size; i++) {
        const double angle = TURN * (double)i / (double)period;
        values[i] = a[0] - a[1] * cos(angle) + a[2] * cos(2 * angle);
    }
    return from_table(call, values, KN_SHAPE(size));
}

static double mel_of(double hertz) {
    return 2595 * log10(1 + hertz / 700);
}

static kn_tensor mel_weight_matrix(kn_onnx_call *call) {
    const int64_t bands = size_input(call, "num_mel_bins", 0, 1);
    const int64_t length = size_input(call, "dft_length", 1, 1), bins = length / 2 + 1;
    const double rate = (double)size_input(call, "sample_rate", 2, 1);
    const double low = kn_onnx_input_float(call, 3, NAN), high = kn_onnx_input_float(call, 4, NAN);
    if (!(low >= 0 && low <= high && floor((double)(length + 1) * high / rate) <= (double)bins)) {
        return kn_onnx_invalid(call, "%g to %g Hz is not within half of the sample rate, %g", low,
                               high, rate);
    }
    kn_onnx_within(call, "the number of weights", bands * bins, 1, KN_ONNX_MAX_TABLE);
    double *values =
        call->error ? NULL : kn_onnx_scratch(call, (size_t)(bands * bins), sizeof *values);
    if (!values) return kn_onnx_failed(call);
    const double step = (mel_of(high) - mel_of(low)) / (double)(bands + 2);
    for (int64_t band = 0; band < bands; band++) {
        int64_t edges[3]; /* where the triangle starts, peaks and ends */
        for (int i = 0; i < 3; i++) {
            const double hertz =
                700 * (pow(10, (mel_of(low) + (double)(band + i) * step) / 2595) - 1);
            edges[i] = (int64_t)((double)(length + 1) * hertz / rate);
        }
        for (int64_t i = edges[0]; i <= KN_MIN(edges[2], bins - 1); i++) {
            const int64_t foot = edges[i < edges[1] ? 0 : 2];
            values[i * bands + band] =
                i == edges[1] ? 1 : fabs((double)(i - foot) / (double)(edges[1] - foot));
        }
    }
    return from_table(call, values, KN_SHAPE(bins, bands));
}

const kn_onnx_operator kn_onnx_signal_operators[] = {
    {"DFT", 17, .run = dft},
    {"STFT", 17, .run = stft, .settings = KN_INPUT(2)},
    {"HannWindow", 17, .run = window, .variant = HANN},
    {"HammingWindow", 17, .run = window, .variant = HAMMING},
    {"BlackmanWindow", 17, .run = window, .variant = BLACKMAN},
    {"MelWeightMatrix", 17, .run = mel_weight_matrix, .settings = KN_INPUT(3) | KN_INPUT(4)},
    {0}};
