/* Integer matmuls and convolutions against plain loops, and 16-bit weights beside f32 inputs. */
#include "base/settings.h"
#include "ops/linalg/integer_product.h"
#include "runtime/device.h"
#include "support/check.h"

#include <stdlib.h>

typedef struct integers {
    kn_tensor tensor;
    int32_t *at;
} integers;

static integers random_bytes(kn_shape shape, kn_dtype dtype) {
    const int64_t low = dtype == KN_U8 ? 0 : -128;
    const size_t count = (size_t)kn_shape_count(shape);
    const integers made = {kn_cast(kn_random_integers(shape, low, low + 256, NULL), dtype),
                           malloc(count * sizeof(int32_t))};
    assert_non_null(made.at);
    assert_ok(kn_read(made.tensor, KN_I32, made.at, count));
    return made;
}

/* `count` zero points, or for 0 none. */
static integers zero_points(int64_t count, kn_shape shape, kn_dtype dtype) {
    return count ? random_bytes(shape, dtype) : (integers){KN_ABSENT, NULL};
}

static int32_t centred(integers x, int64_t at, integers zero, int64_t line) {
    return x.at[at] - (zero.at ? zero.at[line % kn_tensor_count(zero.tensor)] : 0);
}

static int32_t *read_sums(kn_tensor y, kn_shape shape) {
    assert_ok(kn_tensor_status(y));
    assert_int_equal(kn_tensor_dtype(y), KN_I32);
    assert_true(kn_shape_equal(kn_tensor_shape(y), shape));
    int32_t *sums = malloc((size_t)kn_shape_count(shape) * sizeof *sums);
    assert_ok(kn_read(y, KN_I32, sums, (size_t)kn_shape_count(shape)));
    return sums;
}

static kn_dtype byte_type(int round, int bit) {
    return round >> bit & 1 ? KN_I8 : KN_U8;
}

static void matmuls_are_exact_with_any_zero_points(void **state) {
    (void)state;
    for (int round = 0; round < 18; round++) {
        const int64_t batches = 2, m = 1 + round * 7 % 23, n = 3 + round * 11 % 40,
                      k = 2 + round * 97 % 700;
        const int64_t a_zeros = (int64_t[]){0, 1, m}[round % 3],
                      b_zeros = (int64_t[]){0, 1, n}[round / 3 % 3];
        const bool has_one_matrix = round % 2;
        const kn_scope scope = kn_scope_open();
        const integers a = random_bytes(KN_SHAPE(batches, m, k), byte_type(round, 1)),
                       b = random_bytes(has_one_matrix ? KN_SHAPE(k, n) : KN_SHAPE(batches, k, n),
                                        byte_type(round, 2)),
                       a_zero = zero_points(a_zeros, KN_SHAPE(a_zeros, 1), byte_type(round, 1)),
                       b_zero = zero_points(b_zeros, KN_SHAPE(b_zeros), byte_type(round, 2));
        int32_t *sums =
            read_sums(kn_integer_matmul(a.tensor, a_zero.tensor, b.tensor, b_zero.tensor),
                      KN_SHAPE(batches, m, n));
        for (int64_t i = 0; i < batches * m * n; i++) {
            const int64_t row = i / n, matrix = has_one_matrix ? 0 : row / m;
            int32_t sum = 0;
            for (int64_t p = 0; p < k; p++)
                sum += centred(a, row * k + p, a_zero, row) *
                       centred(b, (matrix * k + p) * n + i % n, b_zero, i % n);
            assert_int_equal(sums[i], sum);
        }
        kn_scope_close(scope);
        free(sums), free(a.at), free(b.at), free(a_zero.at), free(b_zero.at);
    }
}

/* Calls with the same ranks and other settings share a template. */
static void convolutions_are_exact_and_pad_with_the_zero_point(void **state) {
    (void)state;
    /* groups, inputs and outputs of a group, size, stride, padding, dilation */
    static const int64_t cases[][7] = {{1, 20, 18, 9, 1, 1, 1}, {1, 20, 18, 9, 2, 1, 1},
                                       {1, 20, 18, 9, 3, 2, 2}, {1, 20, 18, 11, 3, 2, 3},
                                       {2, 3, 5, 6, 1, 0, 1},   {19, 1, 1, 7, 2, 1, 1},
                                       {1, 64, 17, 5, 1, 4, 4}};
    for (int round = 0; round < 2 * (int)KN_COUNT_OF(cases); round++) {
        const int64_t *is = cases[round % KN_COUNT_OF(cases)];
        const int64_t groups = is[0], inputs = is[1], outputs = groups * is[2], size = is[3],
                      stride = is[4], padding = is[5], dilation = is[6];
        const int64_t side = (size + 2 * padding - 2 * dilation - 1) / stride + 1;
        const int late = round >= (int)KN_COUNT_OF(cases);
        const kn_scope scope = kn_scope_open();
        const integers x = random_bytes(KN_SHAPE(1, groups * inputs, size, size),
                                        byte_type(late, 0)),
                       w = random_bytes(KN_SHAPE(outputs, inputs, 3, 3), byte_type(!late, 0)),
                       x_zero = zero_points(1, KN_SHAPE(1), byte_type(late, 0)),
                       w_zero = zero_points(late, KN_SHAPE(outputs), byte_type(!late, 0));
        const kn_conv_options options = {.stride = {stride, stride},
                                         .padding = {padding, padding},
                                         .dilation = {dilation, dilation},
                                         .groups = groups};
        int32_t *sums =
            read_sums(kn_integer_conv(x.tensor, x_zero.tensor, w.tensor, w_zero.tensor, &options),
                      KN_SHAPE(1, outputs, side, side));
        for (int64_t i = 0; i < outputs * side * side; i++) {
            const int64_t out = i / side / side;
            int32_t sum = 0;
            for (int64_t p = 0; p < inputs * 9; p++) {
                const int64_t channel = out / is[2] * inputs + p / 9,
                              row = i / side % side * stride - padding + p / 3 % 3 * dilation,
                              column = i % side * stride - padding + p % 3 * dilation;
                if (row < 0 || row >= size || column < 0 || column >= size) continue;
                sum += centred(x, (channel * size + row) * size + column, x_zero, 0) *
                       centred(w, out * inputs * 9 + p, w_zero, out);
            }
            assert_int_equal(sums[i], sum);
        }
        kn_scope_close(scope);
        free(sums), free(x.at), free(w.at), free(x_zero.at), free(w_zero.at);
    }
}

static void operands_that_do_not_fit_are_refused(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor_options bytes = {.dtype = KN_U8};
    const kn_tensor a = kn_ones(KN_SHAPE(2, 3), &bytes), b = kn_ones(KN_SHAPE(3, 4), &bytes),
                    deep = kn_ones(KN_SHAPE(KN_MAX_INTEGER_TERMS + 1), &bytes),
                    image = kn_ones(KN_SHAPE(1, 3, 5), &bytes);
    const kn_tensor none = KN_ABSENT, three = kn_ones(KN_SHAPE(3), &bytes);
    assert_fails(kn_tensor_status(kn_integer_matmul(a, none, a, none)), KN_ERROR_SHAPE,
                 "cannot be multiplied");
    assert_fails(kn_tensor_status(kn_integer_matmul(kn_cast(a, KN_I32), none, b, none)),
                 KN_ERROR_TYPE, "not i8 or u8");
    assert_fails(kn_tensor_status(kn_integer_matmul(a, kn_cast(three, KN_I8), b, none)),
                 KN_ERROR_TYPE, "zero point");
    assert_fails(kn_tensor_status(kn_integer_matmul(a, three, b, none)), KN_ERROR_SHAPE,
                 "does not broadcast");
    assert_fails(kn_tensor_status(kn_integer_matmul(deep, none, deep, none)), KN_ERROR_UNSUPPORTED,
                 "65794 terms");
    assert_fails(kn_tensor_status(kn_integer_conv(image, three, image, none, NULL)), KN_ERROR_SHAPE,
                 "one zero point");
    assert_fails(kn_tensor_status(kn_integer_conv(image, none, b, none, NULL)), KN_ERROR_SHAPE,
                 "does not fit");
    kn_scope_close(scope);
}

static bool reads_weights_as_stored(void) {
    return kn_device_by_id(kn_default_device().id)->limits.has_encoded_operands &&
           kn_fusion_enabled();
}

static void a_16_bit_weight_meets_f32_rows_with_no_wide_copy(void **state) {
    (void)state;
    enum { OUTPUTS = 1200, INPUTS = 520 };
    for (int round = 0; round < 6; round++) {
        const kn_scope scope = kn_scope_open();
        const kn_tensor weight = kn_random_normal(
                            KN_SHAPE(OUTPUTS, INPUTS), 0, 1,
                            &(kn_tensor_options){.dtype = round % 2 ? KN_F16 : KN_BF16}),
                        x = kn_random_normal(KN_SHAPE(1 + round / 2 * 9, INPUTS), 0, 1, NULL);
        const kn_tensor wide = kn_cast(weight, KN_F32);
        assert_ok(kn_eval_many((kn_tensor[]){weight, x, wide}, 3));
        kn_device_stats before, after;
        assert_ok(kn_device_reset_peak(kn_default_device()));
        assert_ok(kn_device_get_stats(kn_default_device(), &before));
        const kn_scope inner = kn_scope_open();
        const kn_tensor y = kn_scope_return(
            inner, round < 3 ? kn_linear(x, kn_cast(weight, KN_F32), KN_ABSENT)
                             : kn_matmul(x, kn_transpose(kn_cast(weight, KN_F32), 0, 1)));
        assert_ok(kn_eval(y));
        assert_ok(kn_device_get_stats(kn_default_device(), &after));
        double error = 1;
        assert_ok(
            kn_read_f64(kn_max_all(kn_abs(kn_sub(y, kn_linear(x, wide, KN_ABSENT)))), &error, 1));
        assert_true(error < 1e-3);
        if (reads_weights_as_stored())
            assert_true(after.peak_bytes - before.live_bytes < 2 * OUTPUTS * INPUTS);
        kn_scope_close(scope);
    }
}

int main(void) {
    if (kn_set_threads(2) != KN_OK) return 1;
    kn_set_tf32(false);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmuls_are_exact_with_any_zero_points),
        cmocka_unit_test(convolutions_are_exact_and_pad_with_the_zero_point),
        cmocka_unit_test(operands_that_do_not_fit_are_refused),
        cmocka_unit_test(a_16_bit_weight_meets_f32_rows_with_no_wide_copy)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
