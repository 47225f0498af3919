/* Matmul and the three convolutions, of each type of operand and with and without a bias, against
 * plain loops. */
#include "harness.h"

#include <math.h>
#include <stdlib.h>

typedef struct expectation {
    double *values;
    double tolerance;
    int result;
} expectation;

static void check_product(const test_kernel *test, const void *context) {
    const expectation *expected = context;
    for (int64_t i = 0; i < test->kernel.count; i++) {
        const double value = value_at(test, expected->result, i), wanted = expected->values[i];
        if (isfinite(wanted))
            assert_close(value, wanted, expected->tolerance);
        else
            assert_true(isnan(wanted) ? isnan(value) : value == wanted);
    }
}

/* Adds an epilogue, runs the kernel and frees everything. */
static void check_with_epilogue(test_kernel *test, double *products, int64_t columns, int64_t depth,
                                double looseness) {
    const kn_dtype dtype = kn_compute_dtype(test->kernel.product_dtype);
    const int64_t count = test->kernel.count;
    int sum = add_instruction(
        test, (kn_instruction){.op = KN_OP_PRODUCT, .type = dtype, .level = KN_LEVEL_FULL});
    if (random_between(0, 1)) {
        const int bias = add_buffer(test, dtype, columns);
        const kn_access periodic = {2,    KN_NO_PARAMETER, 0, {count / columns, columns}, {0, 1},
                                    false};
        sum = add_op(test, KN_OP_ADD, dtype, sum, add_load(test, bias, periodic));
        for (int64_t i = 0; i < count; i++) products[i] += value_at(test, bias, i % columns);
    }
    const double unit = dtype == KN_I32 ? 0 : dtype == KN_F32 ? 1e-6 : 1e-14;
    const double tolerance = unit * looseness * sqrt((double)depth);
    run_and_check(test, check_product,
                  &(expectation){products, tolerance, add_result(test, sum, dtype, count)});
    free(products);
    end_kernel(test);
}

typedef struct operand_types {
    kn_dtype a, b;
} operand_types;

static operand_types both(kn_dtype dtype) {
    return (operand_types){dtype, dtype};
}

static operand_types byte_types(void) {
    return (operand_types){(kn_dtype)ONE_OF(KN_U8, KN_U8, KN_I8),
                           (kn_dtype)ONE_OF(KN_I8, KN_I8, KN_U8)};
}

static operand_types narrow_types(int round) {
    if (round % 3 == 0) return byte_types();
    if (round % 3 == 1) return both(KN_BF16);
    return (operand_types){(kn_dtype)ONE_OF(KN_F32, KN_F32, KN_F16, KN_BF16),
                           (kn_dtype)ONE_OF(KN_F16, KN_F16, KN_BF16, KN_BF16, KN_F32)};
}

/* None, one or both of them, if the operands are integers. */
static void add_zero_points(test_kernel *test, operand_types types, int64_t columns) {
    kn_encoded_operands *encoded = &test->kernel.encoded;
    encoded->zero_count = kn_dtype_is_float(types.a) ? 0 : (int)random_between(0, 2);
    if (encoded->zero_count > 0) encoded->zeros[0] = add_buffer(test, types.a, 1);
    if (encoded->zero_count > 1) encoded->zeros[1] = add_buffer(test, types.b, ONE_OF(1, columns));
}

static double zero_point(const test_kernel *test, int side, int64_t column) {
    const int buffer = test->kernel.encoded.zeros[side];
    if (side >= test->kernel.encoded.zero_count) return 0;
    return value_at(test, buffer, column % test->buffers[buffer].count);
}

/* Row- or column-major, and now and then with gaps, reversed, or repeated along an axis. */
static kn_matrix random_matrix(test_kernel *test, kn_dtype dtype, int64_t batches, int64_t rows,
                               int64_t columns) {
    const int64_t step = ONE_OF(1, 1, 1, 1, 1, 2, -1, 0), gap = ONE_OF(0, 0, 0, 3);
    const bool is_transposed = random_between(0, 1);
    const int64_t line = (is_transposed ? rows : columns) * llabs(step) + gap;
    kn_matrix matrix = {.row_stride = is_transposed ? step : line,
                        .column_stride = is_transposed ? line : step,
                        .batch = dense_access(batches)};
    const int64_t down = (rows - 1) * matrix.row_stride,
                  across = (columns - 1) * matrix.column_stride;
    const int64_t size = llabs(down) + llabs(across) + 1;
    matrix.batch.offset = -KN_MIN(down, 0) - KN_MIN(across, 0);
    matrix.batch.stride[0] = ONE_OF(0, 1, 1) * size;
    matrix.buffer = add_buffer(test, dtype, size + (batches - 1) * matrix.batch.stride[0]);
    return matrix;
}

static void check_matmul(operand_types types, int64_t batches, int64_t m, int64_t n, int64_t k) {
    test_kernel test;
    begin_kernel(&test, KN_KERNEL_MATMUL, batches * m * n);
    test.kernel.product_dtype = types.a;
    const kn_matrix a = random_matrix(&test, types.a, batches, m, k),
                    b = random_matrix(&test, types.b, batches, k, n);
    add_zero_points(&test, types, n);
    test.kernel.matmul = (kn_matmul_shape){batches, m, n, k, a, b, false, KN_UNGROUPED, 0};
    double *products = calloc((size_t)test.kernel.count, sizeof *products);
    assert_non_null(products);
    for (int64_t i = 0; i < test.kernel.count; i++) {
        const int64_t left = address_of(&a.batch, i / (m * n)) + i / n % m * a.row_stride;
        const int64_t right = address_of(&b.batch, i / (m * n)) + i % n * b.column_stride;
        const double a_zero = zero_point(&test, 0, 0), b_zero = zero_point(&test, 1, i % n);
        for (int64_t p = 0; p < k; p++) {
            products[i] += (value_at(&test, a.buffer, left + p * a.column_stride) - a_zero) *
                           (value_at(&test, b.buffer, right + p * b.row_stride) - b_zero);
        }
    }
    check_with_epilogue(&test, products, n, k, 1);
}

static void small_matmuls_of_any_strides(void **state) {
    (void)state;
    for (int i = 0; i < 250; i++) {
        check_matmul(both(i % 8 ? KN_F32 : KN_F64), ONE_OF(1, 1, 2, 5), random_between(1, 20),
                     ONE_OF(1, 2, 7, 8, 10, 16, 17, 24, 32, 40, 48, 64, 70),
                     ONE_OF(1, 2, 5, 9, 33, 64, 77));
    }
}

static void matmuls_of_several_blocks(void **state) {
    (void)state;
    static const int64_t shapes[][3] = {{260, 40, 70}, {50, 288, 200}, {13, 272, 330},
                                        {3, 1100, 50}, {9, 16, 5000},  {600, 1, 400},
                                        {1, 300, 700}, {14, 80, 1024}, {14, 40, 1025}};
    for (size_t i = 0; i < 4 * KN_COUNT_OF(shapes); i++) {
        const int64_t *shape = shapes[i / 4];
        check_matmul(both(i % 4 ? KN_F32 : KN_F64), 1, shape[0], shape[1], shape[2]);
    }
}

/* Many tries, since only some layouts take the path that is made for these. */
static void thin_and_deep_matmuls(void **state) {
    (void)state;
    for (int i = 0; i < 60; i++) {
        const int64_t thin = random_between(1, 4), other = ONE_OF(1, 6, 37);
        const int64_t depth = i % 3 ? ONE_OF(64, 1001) : 2500;
        check_matmul(both(KN_F32), 1, i % 2 ? thin : other, i % 2 ? other : thin, depth);
    }
}

static void vectors_by_matrices(void **state) {
    (void)state;
    for (int i = 0; i < 80; i++) {
        const int64_t width = i % 10 < 8 ? ONE_OF(32, 37, 70, 701) : 4200,
                      depth = width > 701 ? 33 : ONE_OF(32, 47, 202);
        check_matmul(both(KN_F32), width > 701 ? 1 : ONE_OF(1, 1, 2), i % 2 ? 1 : width,
                     i % 2 ? width : 1, depth);
    }
    for (int i = 0; i < 24; i++)
        check_matmul(both(KN_F32), 1, 2 + i % 3, i < 18 ? 653 : 2080, i < 18 ? 203 : 32);
}

static void matmuls_of_narrow_operands(void **state) {
    (void)state;
    for (int i = 0; i < 300; i++) {
        check_matmul(narrow_types(i), ONE_OF(1, 1, 1, 3), ONE_OF(1, 1, 2, 5, 8, 16, 19, 33, 50),
                     ONE_OF(1, 7, 16, 17, 32, 40, 48, 64, 70),
                     ONE_OF(1, 3, 4, 18, 33, 64, 77, 132));
    }
    /* Several blocks of each axis, splits of the depth, and GEMVs of a few rows. */
    static const int64_t shapes[][3] = {
        {140, 40, 70}, {34, 150, 1400}, {9, 16, 9000}, {7, 1100, 90}, {600, 17, 36},
        {3, 330, 200}, {11, 330, 200},  {1, 4200, 33}, {300, 1, 70},  {6, 70, 4300}};
    for (size_t i = 0; i < 6 * KN_COUNT_OF(shapes); i++) {
        const int64_t *shape = shapes[i / 6];
        check_matmul(narrow_types((int)i), 1, shape[0], shape[1], shape[2]);
    }
}

static int64_t volume(const int64_t size[3]) {
    return size[0] * size[1] * size[2];
}

/* The input pixel under a tap of an output pixel; -1 in the padding. */
static int64_t pixel_under(const kn_conv_shape *conv, int64_t pixel, int64_t tap, int64_t *weight) {
    int64_t result = 0, scale = 1;
    *weight = conv->weight_offset;
    for (int axis = 2; axis >= 0; axis--) {
        const int64_t place = tap % conv->kernel_size[axis];
        const int64_t at = pixel % conv->output_size[axis] * conv->stride[axis] -
                           conv->padding[axis] + place * conv->dilation[axis];
        if (at < 0 || at >= conv->input_size[axis]) return -1;
        result += at * scale;
        *weight += place * conv->weight_stride[2 + axis];
        scale *= conv->input_size[axis];
        pixel /= conv->output_size[axis];
        tap /= conv->kernel_size[axis];
    }
    return result + pixel * scale;
}

static void plain_conv(const test_kernel *test, double *to) {
    const kn_conv_shape *conv = &test->kernel.conv;
    const int64_t taps = volume(conv->kernel_size), inputs = conv->input_channels / conv->groups;
    const int64_t outputs = conv->output_channels / conv->groups;
    for (int64_t i = 0; i < conv->batch * volume(conv->output_size) * taps; i++) {
        int64_t tap_weight;
        const int64_t under = pixel_under(conv, i / taps, i % taps, &tap_weight);
        for (int64_t out = 0; out < conv->output_channels && under >= 0; out++) {
            const int64_t y = i / taps * conv->output_channels + out;
            const int64_t first = under * conv->input_channels + out / outputs * inputs;
            const double x_zero = zero_point(test, 0, 0), w_zero = zero_point(test, 1, out);
            for (int64_t in = 0; in < inputs; in++) {
                const int64_t x = first + in;
                const int64_t w =
                    tap_weight + out * conv->weight_stride[0] + in * conv->weight_stride[1];
                if (conv->output < 0) {
                    to[y] += (value_at(test, conv->input, x) - x_zero) *
                             (value_at(test, conv->weight, w) - w_zero);
                } else if (conv->input < 0) {
                    to[x] += value_at(test, conv->output, y) * value_at(test, conv->weight, w);
                } else {
                    to[(out * taps + i % taps) * inputs + in] +=
                        value_at(test, conv->input, x) * value_at(test, conv->output, y);
                }
            }
        }
    }
}

/* `outlier`, unless it is 0, replaces one element of the first operand. */
static void check_conv_with(operand_types types, kn_conv_shape conv, float outlier) {
    const int64_t inputs = conv.input_channels / conv.groups, taps = volume(conv.kernel_size);
    const bool channels_last = random_between(0, 1);
    int64_t tap_stride = channels_last ? inputs : 1;
    conv.weight_offset = random_between(0, 2);
    conv.weight_stride[0] = inputs * taps;
    conv.weight_stride[1] = channels_last ? 1 : taps;
    for (int axis = 2; axis >= 0; axis--) {
        const int64_t reach = (conv.kernel_size[axis] - 1) * conv.dilation[axis];
        conv.output_size[axis] =
            (conv.input_size[axis] + 2 * conv.padding[axis] - reach - 1) / conv.stride[axis] + 1;
        conv.weight_stride[2 + axis] = tap_stride;
        tap_stride *= conv.kernel_size[axis];
    }
    const int64_t counts[3] = {conv.batch * volume(conv.output_size) * conv.output_channels,
                               conv.batch * volume(conv.input_size) * conv.input_channels,
                               conv.output_channels * taps * inputs};
    const int64_t columns[3] = {conv.output_channels, conv.input_channels, inputs};
    const int64_t depths[3] = {taps * inputs, taps * conv.output_channels, counts[0]};
    const bool may_use_winograd = taps == 9 && KN_MIN(inputs, conv.output_channels) >= 16;
    for (int computed = 0; computed < (kn_dtype_is_float(types.a) ? 3 : 1); computed++) {
        test_kernel test;
        begin_kernel(&test, (kn_kernel_kind)(KN_KERNEL_CONV_FORWARD + computed), counts[computed]);
        conv.output = computed == 0 ? -1 : add_buffer(&test, types.a, counts[0]);
        conv.input = computed == 1 ? -1 : add_buffer(&test, types.a, counts[1]);
        conv.weight =
            computed == 2 ? -1 : add_buffer(&test, types.b, counts[2] + conv.weight_offset);
        add_zero_points(&test, types, conv.output_channels);
        test.kernel.product_dtype = types.a;
        test.kernel.conv = conv;
        if (outlier != 0)
            ((float *)test.data[0])[random_between(0, test.buffers[0].count - 1)] = outlier;
        double *products = calloc((size_t)counts[computed], sizeof *products);
        assert_non_null(products);
        plain_conv(&test, products);
        check_with_epilogue(&test, products, columns[computed], depths[computed],
                            may_use_winograd ? 4 : 1);
    }
}

static void check_conv(operand_types types, kn_conv_shape conv) {
    check_conv_with(types, conv, 0);
}

static kn_conv_shape pointwise_conv(int64_t batch, int64_t groups, int64_t inputs,
                                    int64_t outputs) {
    kn_conv_shape conv = {.batch = batch,
                          .groups = groups,
                          .input_channels = groups * inputs,
                          .output_channels = groups * outputs};
    for (int axis = 0; axis < 3; axis++)
        conv.input_size[axis] = conv.kernel_size[axis] = conv.stride[axis] = conv.dilation[axis] =
            1;
    return conv;
}

static void convolutions_of_any_geometry(void **state) {
    (void)state;
    for (int i = 0; i < 240; i++) {
        const int64_t batch = random_between(1, 2), axes = ONE_OF(1, 1, 2, 2, 2, 3);
        const int64_t groups = ONE_OF(1, 1, 2, 3), inputs = ONE_OF(1, 2, 3, 8);
        kn_conv_shape conv = i % 5 ? pointwise_conv(batch, groups, inputs, ONE_OF(1, 2, 8, 17))
                                   : pointwise_conv(batch, ONE_OF(3, 16, 20, 48), 1, 1);
        for (int64_t axis = 3 - axes; axis < 3; axis++) {
            conv.kernel_size[axis] = random_between(1, 5 - axes);
            conv.stride[axis] = ONE_OF(1, 1, 2, 3, 4);
            conv.dilation[axis] = ONE_OF(1, 1, 2, 3);
            conv.padding[axis] = ONE_OF(0, 0, 1, 3);
            const int64_t window = (conv.kernel_size[axis] - 1) * conv.dilation[axis] + 1;
            conv.input_size[axis] = KN_MAX(1, window - 2 * conv.padding[axis]);
            conv.input_size[axis] += random_between(0, 12 / axes);
        }
        check_conv(i < 120 ? both(i % 7 ? KN_F32 : KN_F64)
                   : i % 3 ? byte_types()
                           : both(KN_BF16),
                   conv);
    }
}

static void convolutions_of_several_blocks(void **state) {
    (void)state;
    /* batch, groups, inputs and outputs of a group, size, stride, padding */
    static const int64_t shapes[][7] = {{4, 1, 1, 8, 28, 1, 0},
                                        {4, 1, 8, 16, 26, 1, 0},
                                        {1, 1, 40, 36, 9, 2, 1},
                                        {2, 32, 1, 1, 33, 1, 1},
                                        {1, 1, 260, 20, 4, 1, 1},
                                        /* One side has only a few channels. */
                                        {1, 1, 1, 32, 15, 2, 1},
                                        {2, 2, 2, 16, 7, 1, 1},
                                        {1, 1, 3, 16, 25, 1, 0},
                                        {1, 1, 16, 4, 7, 2, 1},
                                        {1, 1, 48, 7, 6, 1, 1},
                                        {1, 1, 272, 1, 5, 1, 1},
                                        {1, 1, 2, 928, 5, 2, 1}};
    for (size_t i = 0; i < KN_COUNT_OF(shapes); i++) {
        const int64_t *shape = shapes[i];
        kn_conv_shape conv = pointwise_conv(shape[0], shape[1], shape[2], shape[3]);
        for (int axis = 1; axis < 3; axis++) {
            conv.kernel_size[axis] = 3;
            conv.input_size[axis] = shape[4];
            conv.stride[axis] = shape[5];
            conv.padding[axis] = shape[6];
        }
        check_conv(both(KN_F32), conv);
        check_conv(byte_types(), conv);
        if (i % 2 == 0) check_conv(both(KN_BF16), conv);
    }
}

static kn_conv_shape three_by_three(const int64_t shape[7]) {
    kn_conv_shape conv = pointwise_conv(shape[0], 1, shape[1], shape[2]);
    for (int axis = 1; axis < 3; axis++) {
        conv.kernel_size[axis] = 3;
        conv.input_size[axis] = shape[2 + axis];
        conv.padding[axis] = shape[5];
        conv.dilation[axis] = shape[6];
    }
    return conv;
}

static void depthwise_convolutions(void **state) {
    (void)state;
    for (int i = 0; i < 60; i++) {
        kn_conv_shape conv = pointwise_conv(ONE_OF(1, 2), ONE_OF(4, 9, 16, 24, 35, 70), 1, 1);
        for (int axis = 2; axis >= (int)ONE_OF(0, 1, 1, 2); axis--) {
            conv.kernel_size[axis] = axis == 2 ? ONE_OF(1, 3, 3, 4, 5, 5, 7, 9) : ONE_OF(1, 2, 3);
            conv.stride[axis] = i % 2 ? 1 : ONE_OF(1, 2, 2, 3);
            conv.dilation[axis] = ONE_OF(1, 1, 1, 2);
            const int64_t window = (conv.kernel_size[axis] - 1) * conv.dilation[axis] + 1;
            conv.padding[axis] = ONE_OF(0, window / 2, window / 2, window + 9 * (axis / 2));
            conv.input_size[axis] =
                KN_MAX(1, window - 2 * conv.padding[axis]) + random_between(0, axis == 2 ? 40 : 4);
        }
        check_conv(both(KN_F32), conv);
    }
}

static void convolutions_that_are_mostly_border(void **state) {
    (void)state;
    /* batch, inputs, outputs, height, width, padding, dilation */
    static const int64_t shapes[][7] = {{2, 64, 64, 7, 6, 4, 4}, {1, 384, 20, 5, 5, 6, 6},
                                        {3, 33, 70, 2, 3, 1, 1}, {1, 64, 32, 12, 9, 12, 12},
                                        {1, 2, 3, 3, 3, 40, 39}, {1, 1024, 4, 3, 2, 2, 2}};
    for (size_t i = 0; i < 2 * KN_COUNT_OF(shapes); i++) {
        kn_conv_shape conv = three_by_three(shapes[i / 2]);
        conv.stride[2] = 1 + (int64_t)i % 2;
        check_conv(both(i == 2 ? KN_F64 : KN_F32), conv);
        check_conv(i % 4 == 1 ? both(KN_BF16) : byte_types(), conv);
    }
}

static void convolutions_by_winograd(void **state) {
    (void)state;
    /* batch, inputs, outputs, height, width, padding, dilation */
    static const int64_t shapes[][7] = {{1, 16, 16, 8, 8, 1, 1},  {2, 19, 37, 9, 13, 0, 1},
                                        {1, 70, 81, 7, 7, 1, 1},  {1, 24, 32, 15, 14, 2, 2},
                                        {1, 32, 17, 4, 10, 3, 1}, {5, 16, 16, 28, 27, 1, 1}};
    for (size_t i = 0; i < KN_COUNT_OF(shapes); i++)
        check_conv(both(KN_F32), three_by_three(shapes[i]));
}

static void winograd_spreads_no_nan_or_infinity(void **state) {
    (void)state;
    const kn_conv_shape conv = three_by_three((int64_t[]){1, 16, 20, 14, 14, 0, 1});
    check_conv_with(both(KN_F32), conv, NAN);
    check_conv_with(both(KN_F32), conv, INFINITY);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(small_matmuls_of_any_strides),
                                       cmocka_unit_test(matmuls_of_several_blocks),
                                       cmocka_unit_test(thin_and_deep_matmuls),
                                       cmocka_unit_test(vectors_by_matrices),
                                       cmocka_unit_test(matmuls_of_narrow_operands),
                                       cmocka_unit_test(convolutions_of_any_geometry),
                                       cmocka_unit_test(convolutions_of_several_blocks),
                                       cmocka_unit_test(depthwise_convolutions),
                                       cmocka_unit_test(convolutions_that_are_mostly_border),
                                       cmocka_unit_test(convolutions_by_winograd),
                                       cmocka_unit_test(winograd_spreads_no_nan_or_infinity)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
