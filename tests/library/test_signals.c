/* Fourier transforms and window functions against PyTorch. */
#include "support/case_rows.h"
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

#define FFT_ARGUMENTS                                                                              \
    c->x[0], (int)c->ints[0], &(kn_fft_options) {                                                  \
        c->ints[1], (kn_fft_norm)c->ints[2]                                                        \
    }
#define STFT_ARGUMENTS                                                                             \
    c->x[0], c->ints[0], &(kn_stft_options) {                                                      \
        c->ints[1], c->x[1], !c->ints[2], case_optional(c, 3), c->ints[4], !c->ints[5], c->ints[6] \
    }
#define WINDOW_OPTIONS                                                                             \
    (&(kn_signal_window_options){.symmetric = c->ints[1], .dtype = kn_tensor_dtype(c->x[0])})

CASE_CALL(rfft, kn_rfft(FFT_ARGUMENTS))
CASE_CALL(irfft, kn_irfft(FFT_ARGUMENTS))
CASE_CALL(fft, kn_fft(FFT_ARGUMENTS))
CASE_CALL(ifft, kn_ifft(FFT_ARGUMENTS))
CASE_CALL(stft, kn_stft(STFT_ARGUMENTS))
CASE_CALL(istft, kn_istft(STFT_ARGUMENTS))
CASE_CALL(hann_window, kn_hann_window(c->ints[0], WINDOW_OPTIONS))
CASE_CALL(hamming_window, kn_hamming_window(c->ints[0], WINDOW_OPTIONS))
CASE_CALL(blackman_window, kn_blackman_window(c->ints[0], WINDOW_OPTIONS))
CASE_CALL(bartlett_window, kn_bartlett_window(c->ints[0], WINDOW_OPTIONS))

/* The rounding of a transform is that of its largest value, which is up to n times the others. */
static const case_row rows[] = {
    CASE_ROW(rfft, 30),          CASE_ROW(irfft, 30),         CASE_ROW(fft, 30),
    CASE_ROW(ifft, 30),          CASE_ROW(stft, 4),           CASE_ROW(istft, 4),
    CASE_ROW(hann_window, 1),    CASE_ROW(hamming_window, 1), CASE_ROW(blackman_window, 1),
    CASE_ROW(bartlett_window, 1)};

CHECK_FAMILY_TEST("signals", rows)

/* The transform of an impulse at t is exp(-2 pi i k t / n), so it shows every phase error. */
static void test_a_long_prime_length_keeps_its_phases(void **state) {
    (void)state;
    skip_if_kernels_compile();
    enum { N = 46349, AT = 31337 }; /* N * N overflows an i32 */
    const kn_tensor impulse = kn_equal_scalar(kn_arange(0, N, 1, NULL), AT);
    double *spectrum = read_all(kn_rfft(impulse, 0, NULL));
    for (int64_t k = 0; k <= N / 2; k++) {
        const double angle = -2 * M_PI * (double)(k * AT % N) / N;
        assert_close(spectrum[2 * k], cos(angle), 3e-6);
        assert_close(spectrum[2 * k + 1], sin(angle), 3e-6);
    }
    free(spectrum);
}

static void test_no_signals_have_no_spectra(void **state) {
    (void)state;
    const kn_tensor spectra = kn_stft(kn_zeros(KN_SHAPE(0, 3, 16), NULL), 8, NULL);
    assert_true(kn_shape_equal(kn_tensor_shape(spectra), KN_SHAPE(0, 3, 5, 9, 2)));
    assert_true(kn_shape_equal(kn_tensor_shape(kn_istft(spectra, 8, NULL)), KN_SHAPE(0, 3, 16)));
}

static void test_refusals(void **state) {
    (void)state;
    const kn_tensor x = VECTOR(1, 2, 3, 4, 5);
    assert_fails(kn_tensor_status(kn_rfft(x, 0, &(kn_fft_options){.length = INT64_MAX})),
                 KN_ERROR_ARGUMENT, "kn_rfft: the length is");
    assert_fails(kn_tensor_status(kn_rfft(x, 0, &(kn_fft_options){.norm = (kn_fft_norm)3})),
                 KN_ERROR_ARGUMENT, "not a kn_fft_norm");
    assert_fails(kn_tensor_status(kn_irfft(KN_ABSENT, 0, NULL)), KN_ERROR_HANDLE, "kn_irfft");
    assert_fails(kn_tensor_status(kn_stft(x, 4, &(kn_stft_options){.pad_mode = KN_SET(9)})),
                 KN_ERROR_ARGUMENT, "not a kn_pad_mode");
    assert_fails(kn_tensor_status(kn_hann_window(-1, NULL)), KN_ERROR_SHAPE, "kn_hann_window");
    assert_fails(kn_tensor_status(kn_hann_window(4, &(kn_signal_window_options){.dtype = KN_I32})),
                 KN_ERROR_TYPE, "floating-point");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_cases_from_pytorch),
                                       scoped_test(test_a_long_prime_length_keeps_its_phases),
                                       scoped_test(test_no_signals_have_no_spectra),
                                       scoped_test(test_refusals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
