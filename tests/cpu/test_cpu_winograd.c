/* Each result of a Winograd convolution is within the multiple that docs/internals/cpu.md states of
 * FLT_EPSILON times its own sum of |x| |w|, whatever lies beside its window. */
#include "harness.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#define STATED_MULTIPLE 2048
#define ORDINARY_MULTIPLE 32

enum { OUTPUT, INPUT, WEIGHT }; /* in the order of the kinds of kernel that compute them */

/* [count][height][width][channels]: images, or the weights of each output channel. */
typedef struct operand {
    float *data;
    int64_t count, height, width, channels;
} operand;

typedef struct place {
    int64_t item, y, x, channel;
} place;

/* Gives an element from a random one in [-1, 1). */
typedef float filling(float value, place at, float size);

typedef struct scene {
    filling *image, *other; /* of the operand that has patches, and of its partner */
    float size;
    double multiple;
} scene;

typedef struct expectation {
    double *values, *magnitudes;
    double multiple;
    int result;
} expectation;

static int64_t elements_of(const operand *x) {
    return x->count * x->height * x->width * x->channels;
}

static place place_of(const operand *x, int64_t index) {
    const int64_t pixel = index / x->channels;
    return (place){pixel / x->width / x->height, pixel / x->width % x->height, pixel % x->width,
                   index % x->channels};
}

/* The padding takes part as zeros. An input gradient has none: its border is the output's. */
static void sum_directly(const kn_conv_shape *conv, const operand *all, int computed,
                         const expectation *expected) {
    const operand *input = &all[INPUT];
    const int64_t inputs = conv->input_channels;
    for (int64_t i = 0; i < elements_of(&all[OUTPUT]) * KN_TAPS; i++) {
        const place out = place_of(&all[OUTPUT], i / KN_TAPS);
        const int64_t tap = i % KN_TAPS, y = out.y - conv->padding[1] + tap / 3 * conv->dilation[1],
                      x = out.x - conv->padding[2] + tap % 3 * conv->dilation[2];
        const bool is_inside = y >= 0 && y < input->height && x >= 0 && x < input->width;
        const int64_t pixel = (out.item * input->height + y) * input->width + x;
        for (int64_t in = 0; in < inputs && (is_inside || computed != INPUT); in++) {
            const int64_t at[] = {i / KN_TAPS, pixel * inputs + in,
                                  (out.channel * KN_TAPS + tap) * inputs + in};
            double term = 1;
            for (int k = 0; k < 3; k++) {
                if (k != computed) term *= k == INPUT && !is_inside ? 0 : all[k].data[at[k]];
            }
            expected->values[at[computed]] += term;
            expected->magnitudes[at[computed]] += fabs(term);
        }
    }
}

static void check_bound(const test_kernel *test, const void *context) {
    const expectation *expected = context;
    for (int64_t i = 0; i < test->kernel.count; i++) {
        const double value = value_at(test, expected->result, i), wanted = expected->values[i];
        const double unit = FLT_EPSILON * expected->magnitudes[i];
        if (isfinite(wanted) ? fabs(value - wanted) <= expected->multiple * unit
                             : is_close(value, wanted, 0))
            continue;
        fail_msg("kind %d, result %lld: %.9g is not within %g times %g of %.9g", test->kernel.kind,
                 (long long)i, value, expected->multiple, unit, wanted);
    }
}

static void fill(const operand *x, filling *function, float size) {
    for (int64_t i = 0; i < elements_of(x); i++)
        x->data[i] = function(x->data[i], place_of(x, i), size);
}

static void move_taps_last(kn_conv_shape *conv, const operand *weight) {
    const size_t bytes = (size_t)elements_of(weight) * sizeof(float);
    float *before = malloc(bytes);
    assert_non_null(before);
    memcpy(before, weight->data, bytes);
    for (int64_t i = 0; i < elements_of(weight); i++) {
        const place at = place_of(weight, i);
        weight->data[((at.item * weight->channels + at.channel) * 3 + at.y) * 3 + at.x] = before[i];
    }
    free(before);
    memcpy(conv->weight_stride + 1, (int64_t[]){KN_TAPS, KN_TAPS, 3, 1}, 4 * sizeof(int64_t));
}

/* batch, inputs, outputs, height, width, padding, dilation */
static void check_kernel(const int64_t *shape, int computed, const scene *chosen) {
    const int64_t inputs = shape[1], shrink = 2 * (shape[6] - shape[5]);
    operand all[] = {{NULL, shape[0], shape[3] - shrink, shape[4] - shrink, shape[2]},
                     {NULL, shape[0], shape[3], shape[4], inputs},
                     {NULL, shape[2], 3, 3, inputs}};
    const int64_t count = elements_of(&all[computed]);
    test_kernel test;
    begin_kernel(&test, (kn_kernel_kind)(KN_KERNEL_CONV_FORWARD + computed), count);
    int buffers[] = {-1, -1, -1};
    for (int k = 0; k < 3; k++) {
        if (k == computed) continue;
        buffers[k] = add_buffer(&test, KN_F32, elements_of(&all[k]));
        all[k].data = test.data[buffers[k]];
        const bool has_patches = k == (computed == INPUT ? OUTPUT : INPUT);
        fill(&all[k], has_patches ? chosen->image : chosen->other, chosen->size);
    }
    test.kernel.product_dtype = KN_F32;
    test.kernel.conv = (kn_conv_shape){
        .output = buffers[OUTPUT],
        .input = buffers[INPUT],
        .weight = buffers[WEIGHT],
        .batch = shape[0],
        .groups = 1,
        .input_channels = inputs,
        .output_channels = shape[2],
        .input_size = {1, shape[3], shape[4]},
        .output_size = {1, all[OUTPUT].height, all[OUTPUT].width},
        .kernel_size = {1, 3, 3},
        .stride = {1, 1, 1},
        .padding = {0, shape[5], shape[5]},
        .dilation = {1, shape[6], shape[6]},
        .weight_stride = {KN_TAPS * inputs, 1, KN_TAPS * inputs, 3 * inputs, inputs}};
    int product = add_instruction(
        &test, (kn_instruction){.op = KN_OP_PRODUCT, .type = KN_F32, .level = KN_LEVEL_FULL});
    /* An epilogue that changes nothing, since results take another way with one. */
    if (random_between(0, 1)) product = add_op(&test, KN_OP_MAX, KN_F32, product, product);
    const expectation expected = {calloc((size_t)count, sizeof(double)),
                                  calloc((size_t)count, sizeof(double)), chosen->multiple,
                                  add_result(&test, product, KN_F32, count)};
    assert_true(expected.values && expected.magnitudes);
    sum_directly(&test.kernel.conv, all, computed, &expected);
    if (computed != WEIGHT && random_between(0, 1)) move_taps_last(&test.kernel.conv, &all[WEIGHT]);
    run_and_check(&test, check_bound, &expected);
    free(expected.values);
    free(expected.magnitudes);
    end_kernel(&test);
}

static const int64_t shapes[][7] = {{2, 16, 16, 12, 12, 1, 1}, {2, 19, 37, 9, 13, 0, 1},
                                    {1, 70, 81, 7, 7, 1, 1},   {1, 24, 32, 15, 14, 2, 2},
                                    {1, 32, 17, 4, 10, 3, 1},  {5, 16, 16, 28, 27, 1, 1}};

static void check_shape(const int64_t *shape, scene chosen) {
    for (int computed = 0; computed < 3; computed++) check_kernel(shape, computed, &chosen);
}

static void check_shapes(filling *image, filling *other, float size, double multiple) {
    for (size_t i = 0; i < KN_COUNT_OF(shapes); i++)
        check_shape(shapes[i], (scene){image, other, size, multiple});
}

/* The worst size of an outlier is the one that just goes unnoticed. */
static void check_sizes(filling *image, filling *other) {
    for (int power = 3; power <= 16; power++)
        check_shape(shapes[power % 2], (scene){image, other, ldexpf(1, power), STATED_MULTIPLE});
    check_shapes(image, other, -1e9F, STATED_MULTIPLE);
}

#define FILLING(name, ...)                                                                         \
    static float name(float value, place at, float size) {                                         \
        (void)value, (void)at, (void)size;                                                         \
        return (__VA_ARGS__);                                                                      \
    }

static bool is_spot(place at) {
    return at.y % 7 == at.item % 4 && at.x % 7 == 2 + at.item % 2;
}

FILLING(noise, value)
FILLING(positive, fabsf(value))
FILLING(constant, 0.3F)
FILLING(rectified, fmaxf(value, 0))
FILLING(scaled, value *size)
FILLING(spots, is_spot(at) && at.channel == 1 ? size : value)
FILLING(deep_spots, is_spot(at) ? size *(1 + value / 4) : fabsf(value))
FILLING(bright_border, at.x == 0 || at.y == 0 ? size * (1 + value / 4) : fabsf(value))
FILLING(strokes, (at.x + at.y / 2) % 8 == 1 ? size * fabsf(value) : 0)
FILLING(sparse, random_between(0, 49) ? 0 : value)
FILLING(uneven_channels, at.channel % 5 ? value : is_spot(at) ? size * value : 0)
FILLING(graded_channels, ldexpf(value, (int)(at.channel * 7 % 41) - 20))
FILLING(identity, at.y == 1 && at.x == 1 && at.item == at.channel ? 1.0F : 0)
FILLING(sobel, (float)((at.x % 3 - 1) * (1 + at.y % 2)))
FILLING(causal, at.y % 3 * 3 + at.x % 3 < 4 ? value : 0)
FILLING(peaked, at.y % 3 == 1 && at.x % 3 == 1 ? value : value / size)
FILLING(some_peaked, at.item == 17 || at.channel == 17 ? peaked(value, at, size) : value)

static void ordinary_inputs_lose_few_digits(void **state) {
    (void)state;
    check_shapes(noise, noise, 1, ORDINARY_MULTIPLE);
    check_shapes(rectified, noise, 1, ORDINARY_MULTIPLE);
    check_shapes(positive, positive, 1, ORDINARY_MULTIPLE);
}

static void outliers_stay_in_their_windows(void **state) {
    (void)state;
    check_sizes(spots, noise);
    check_sizes(deep_spots, noise);
    check_sizes(deep_spots, positive);
    check_sizes(deep_spots, constant);
    check_sizes(bright_border, positive);
    check_sizes(bright_border, constant);
    check_sizes(noise, spots);
}

static void nan_and_infinity_stay_in_their_windows(void **state) {
    (void)state;
    check_shapes(spots, noise, NAN, STATED_MULTIPLE);
    check_shapes(spots, sparse, INFINITY, STATED_MULTIPLE);
    check_kernel(shapes[1], OUTPUT, &(scene){noise, spots, NAN, STATED_MULTIPLE});
    check_kernel(shapes[1], WEIGHT, &(scene){noise, spots, -INFINITY, STATED_MULTIPLE});
}

/* Their bound is 0. It also keeps a sum of terms that are not negative from becoming so. */
static void windows_of_zeros_give_zero(void **state) {
    (void)state;
    check_shapes(strokes, positive, 255, STATED_MULTIPLE);
    check_shapes(strokes, strokes, 1, STATED_MULTIPLE);
    check_shapes(sparse, noise, 1, STATED_MULTIPLE);
    check_shapes(rectified, sparse, 1, STATED_MULTIPLE);
}

static void channels_may_have_any_scales(void **state) {
    (void)state;
    check_sizes(uneven_channels, noise);
    check_shapes(graded_channels, graded_channels, 1, STATED_MULTIPLE);
}

/* Squares of these underflow or overflow, and the last overflows the transform too. */
static void images_may_have_any_scale(void **state) {
    (void)state;
    static const float sizes[] = {1e-25F, 1e-17F, 1e-12F, 1e12F, 1e25F};
    for (size_t i = 0; i < KN_COUNT_OF(sizes); i++)
        check_shape(shapes[0], (scene){strokes, noise, sizes[i], STATED_MULTIPLE});
    check_shape(shapes[0], (scene){strokes, scaled, 1e-13F, STATED_MULTIPLE});
    check_kernel(shapes[0], OUTPUT, &(scene){scaled, identity, 3e38F, STATED_MULTIPLE});
}

static void taps_may_be_zero_or_tiny(void **state) {
    (void)state;
    check_shapes(noise, identity, 1, STATED_MULTIPLE);
    check_shapes(strokes, sobel, 1, STATED_MULTIPLE);
    check_sizes(spots, causal);
    check_sizes(spots, peaked);
    check_shapes(deep_spots, some_peaked, 100, STATED_MULTIPLE);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(ordinary_inputs_lose_few_digits),
                                       cmocka_unit_test(outliers_stay_in_their_windows),
                                       cmocka_unit_test(nan_and_infinity_stay_in_their_windows),
                                       cmocka_unit_test(windows_of_zeros_give_zero),
                                       cmocka_unit_test(channels_may_have_any_scales),
                                       cmocka_unit_test(images_may_have_any_scale),
                                       cmocka_unit_test(taps_may_be_zero_or_tiny)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
