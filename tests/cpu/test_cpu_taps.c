/* The resizing and max-pooling kernels and their gradients on each instruction set, against plain
 * loops. */
#include "cpu/harness.h"

#include <math.h>
#include <stdlib.h>

enum { X, POSITIONS, WEIGHTS, Y };

static kn_claim_tensor add_table(test_kernel *test, kn_dtype dtype, int64_t rows, int64_t taps) {
    return (kn_claim_tensor){.buffer = add_buffer(test, dtype, rows * taps),
                             .offset_parameter = KN_NO_PARAMETER,
                             .dtype = dtype,
                             .rank = 2,
                             .dims = {rows, taps},
                             .strides = {taps, taps > 1}};
}

static kn_claim_tensor add_lines(test_kernel *test, kn_dtype dtype, int64_t outer, int64_t length,
                                 int64_t width) {
    return (kn_claim_tensor){.buffer = add_buffer(test, dtype, outer * length * width),
                             .offset_parameter = KN_NO_PARAMETER,
                             .dtype = dtype,
                             .rank = 3,
                             .dims = {outer, length, width},
                             .strides = {outer > 1 ? length * width : 0, width, width > 1}};
}

static void check_sums(const test_kernel *test, const void *context) {
    const kn_claim *claim = context;
    const int64_t *x = claim->tensors[X].dims, *y = claim->tensors[Y].dims;
    const int64_t taps = claim->tensors[POSITIONS].dims[1], count = test->buffers[Y].count;
    const int32_t *positions = test->data[POSITIONS];
    const bool is_transposed = claim->settings[1] != 0;
    double *sums = calloc((size_t)count, sizeof *sums);
    for (int64_t line = 0; line < x[0] * x[2]; line++) {
        const int64_t outer = line / x[2], column = line % x[2];
        for (int64_t i = 0; i < test->buffers[POSITIONS].count; i++) {
            const int64_t from = is_transposed ? i / taps : positions[i];
            const int64_t to = is_transposed ? positions[i] : i / taps;
            sums[(outer * y[1] + to) * y[2] + column] +=
                value_at(test, WEIGHTS, i) *
                value_at(test, X, (outer * x[1] + from) * x[2] + column);
        }
    }
    for (int64_t i = 0; i < count; i++) assert_close(value_at(test, Y, i), sums[i], 1e-4);
    free(sums);
}

static void resampling_and_its_transpose_match_on_every_instruction_set(void **state) {
    (void)state;
    static const int64_t widths[] = {1, 3, 4, 7, 8, 13, 16, 24, 70, 531};
    for (int round = 0; round < 120; round++) {
        const bool is_transposed = round / 10 % 2;
        const int64_t width = widths[round % 10], outer = ONE_OF(1, 2, 9, width < 8 ? 150 : 3),
                      taps = ONE_OF(1, 2, 3, 4, 5), from = random_between(2, 60),
                      to = random_between(2, 60), rows = is_transposed ? from : to;
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_CLAIM, outer * to * width);
        kn_claim claim = {KN_CLAIM_RESAMPLE, 3, 1, 3, .settings = {1, is_transposed, (double)to}};
        claim.tensors[X] = add_lines(&test, KN_F32, outer, from, width);
        claim.tensors[POSITIONS] = add_table(&test, KN_I32, rows, taps);
        claim.tensors[WEIGHTS] = add_table(&test, KN_F32, rows, taps);
        claim.tensors[Y] = add_lines(&test, KN_F32, outer, to, width);
        int32_t *positions = test.data[POSITIONS];
        for (int64_t i = 0; i < rows * taps; i++)
            positions[i] = (int32_t)random_between(0, (is_transposed ? to : from) - 1);
        test.buffers[Y].is_written = true;
        test.kernel.claim = &claim;
        run_and_check(&test, check_sums, &claim);
        end_kernel(&test);
    }
}

enum { AXIS, SIZE, COUNT, KERNEL, STRIDE, PADDING, DILATION };

static int64_t window_start(const kn_claim *claim, int64_t window) {
    return window * (int64_t)claim->settings[STRIDE] - (int64_t)claim->settings[PADDING];
}

static void check_maxima(const test_kernel *test, const void *context) {
    const kn_claim *claim = context;
    const int64_t *x = claim->tensors[0].dims, count = (int64_t)claim->settings[COUNT];
    const int64_t step = (int64_t)claim->settings[DILATION];
    for (int64_t i = 0; i < test->buffers[1].count; i++) {
        const int64_t start = window_start(claim, i / x[2] % count);
        double largest = -INFINITY;
        int64_t offset = -1;
        for (int64_t k = 0; k < (int64_t)claim->settings[KERNEL]; k++) {
            const int64_t at = start + k * step;
            if (at < 0 || at >= x[1]) continue;
            const double value =
                value_at(test, 0, (i / x[2] / count * x[1] + at) * x[2] + i % x[2]);
            if (offset >= 0 && value <= largest) continue;
            if (isnan(largest) && !isnan(value)) continue;
            largest = value;
            offset = k * step;
        }
        assert_close(value_at(test, 1, i), largest, 0);
        if (claim->output_count == 2) assert_int_equal(((const uint8_t *)test->data[2])[i], offset);
    }
}

static void check_routes(const test_kernel *test, const void *context) {
    const kn_claim *claim = context;
    const int64_t *g = claim->tensors[0].dims, size = (int64_t)claim->settings[SIZE];
    double *sums = calloc((size_t)test->buffers[2].count, sizeof *sums);
    for (int64_t i = 0; i < test->buffers[0].count; i++) {
        const int64_t at =
            window_start(claim, i / g[2] % g[1]) + ((const uint8_t *)test->data[1])[i];
        if (at >= 0 && at < size)
            sums[(i / g[2] / g[1] * size + at) * g[2] + i % g[2]] += value_at(test, 0, i);
    }
    for (int64_t i = 0; i < test->buffers[2].count; i++)
        assert_close(value_at(test, 2, i), sums[i], 1e-6);
    free(sums);
}

static const float often_equal[] = {-INFINITY, -INFINITY, -1, -1, 1, 1, 2, NAN};

static kn_claim draw_pool(kn_claim_kind kind, int inputs, int outputs) {
    const int64_t kernel = random_between(1, 5), stride = random_between(1, 4),
                  padding = random_between(0, kernel / 2), step = ONE_OF(1, 1, 2, 40),
                  reach = (kernel - 1) * step, size = reach + random_between(5, 50),
                  count = (size + 2 * padding - reach - 1) / stride + 1;
    return (kn_claim){kind, inputs, outputs, 7,
                      .settings = {1, (double)size, (double)count, (double)kernel, (double)stride,
                                   (double)padding, (double)step}};
}

static void max_pools_without_offsets_match_in_floats_and_bytes(void **state) {
    (void)state;
    static const kn_dtype types[] = {KN_F32, KN_F32, KN_U8, KN_I8};
    for (int round = 0; round < 120; round++) {
        const kn_dtype dtype = types[round % 4];
        const int64_t width = round % 4 ? ONE_OF(16, 17, 40, 64, 300) : ONE_OF(1, 3, 7, 8, 9);
        const int64_t outer = width < 8 ? ONE_OF(8, 16, 150) : ONE_OF(1, 2, 9);
        kn_claim claim = draw_pool(KN_CLAIM_MAX_POOL, 1, 1);
        const int64_t count = (int64_t)claim.settings[COUNT];
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_CLAIM, outer * count * width);
        claim.tensors[0] = add_lines(&test, dtype, outer, (int64_t)claim.settings[SIZE], width);
        claim.tensors[1] = add_lines(&test, dtype, outer, count, width);
        for (int64_t i = 0; dtype == KN_F32 && i < test.buffers[0].count; i++)
            ((float *)test.data[0])[i] = often_equal[random_between(0, 7)];
        test.buffers[1].is_written = true;
        test.kernel.claim = &claim;
        run_and_check(&test, check_maxima, &claim);
        end_kernel(&test);
    }
}

static void max_pools_and_their_gradients_match_on_every_instruction_set(void **state) {
    (void)state;
    for (int round = 0; round < 60; round++) {
        const bool is_gradient = round % 2;
        kn_claim claim = draw_pool(is_gradient ? KN_CLAIM_POOL_GRADIENT : KN_CLAIM_MAX_POOL,
                                   1 + is_gradient, 2 - is_gradient);
        const int64_t width = ONE_OF(8, 9, 16, 27, 300), outer = ONE_OF(1, 2, 9),
                      size = (int64_t)claim.settings[SIZE], count = (int64_t)claim.settings[COUNT],
                      kernel = (int64_t)claim.settings[KERNEL],
                      step = (int64_t)claim.settings[DILATION];
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_CLAIM, outer * count * width);
        claim.tensors[0] = add_lines(&test, KN_F32, outer, is_gradient ? count : size, width);
        claim.tensors[1] = add_lines(&test, is_gradient ? KN_U8 : KN_F32, outer, count, width);
        claim.tensors[2] = add_lines(&test, is_gradient ? KN_F32 : KN_U8, outer,
                                     is_gradient ? size : count, width);
        for (int64_t i = 0; i < test.buffers[0].count; i++) {
            if (is_gradient)
                ((uint8_t *)test.data[1])[i] = (uint8_t)(random_between(0, kernel - 1) * step);
            else
                ((float *)test.data[0])[i] = often_equal[random_between(0, 7)];
        }
        test.buffers[1].is_written = !is_gradient;
        test.buffers[2].is_written = true;
        test.kernel.claim = &claim;
        run_and_check(&test, is_gradient ? check_routes : check_maxima, &claim);
        end_kernel(&test);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resampling_and_its_transpose_match_on_every_instruction_set),
        cmocka_unit_test(max_pools_without_offsets_match_in_floats_and_bytes),
        cmocka_unit_test(max_pools_and_their_gradients_match_on_every_instruction_set)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
