/* Resizing, grid sampling, deformable convolution, im2col and pixel shuffles against PyTorch. */
#include "support/case_rows.h"
#include "support/values.h"

#include <math.h>

#define PADDINGS(first)                                                                            \
    { meant(c->ints[first]), meant(c->ints[(first) + 1]) }
#define TWO(first)                                                                                 \
    { c->ints[first], c->ints[(first) + 1] }

static kn_tensor call_layer(case_call *c, kn_module *layer) {
    return kn_forward(case_module(c, layer, 1), c->x[0]);
}

static void interpolate(case_call *c) {
    const kn_interpolate_options options = {{c->ints[0], c->ints[1], c->ints[2]},
                                            {c->numbers[3], c->numbers[4], c->numbers[5]},
                                            (kn_interpolate_mode)c->ints[6],
                                            c->ints[7],
                                            c->ints[9]};
    c->y[0] = c->ints[8] ? call_layer(c, kn_upsample_new(KN_ROOT, NULL, &options))
                         : kn_interpolate(c->x[0], &options);
}

static void grid_sample(case_call *c) {
    const kn_grid_sample_options options = {(kn_grid_sample_mode)c->ints[0],
                                            (kn_grid_padding)c->ints[1], c->ints[2]};
    c->y[0] = kn_grid_sample(c->x[0], c->x[1], &options);
}

static void affine_grid(case_call *c) {
    c->y[0] = kn_affine_grid(c->x[0], kn_shape_of(c->ints + 1, c->int_count - 1),
                             &(kn_affine_grid_options){c->ints[0]});
}

static void deform_conv2d(case_call *c) {
    if (!c->ints[7]) {
        const kn_deform_conv_options options = {TWO(0), PADDINGS(2), TWO(4), c->ints[6], c->x[2]};
        c->y[0] = kn_deform_conv2d(c->x[0], c->x[1], c->x[3], c->x[4], &options);
        return;
    }
    const kn_shape w = kn_tensor_shape(c->x[3]);
    const kn_conv_layer_options options = {.stride = TWO(0),
                                           .padding = PADDINGS(2),
                                           .dilation = TWO(4),
                                           .groups = c->ints[6],
                                           .no_bias = kn_is_absent(c->x[4]),
                                           .dtype = kn_tensor_dtype(c->x[3])};
    kn_module *layer = kn_conv2d_new(KN_ROOT, NULL, w.dims[1] * options.groups, w.dims[0],
                                     KN_SHAPE(w.dims[2], w.dims[3]), &options);
    c->count -= options.no_bias;
    c->y[0] = kn_deform_conv2d_forward(case_module(c, layer, 3), c->x[0], c->x[1], c->x[2]);
}

static void unfold2d(case_call *c) {
    c->y[0] = kn_unfold2d(c->x[0], kn_shape_of(c->ints, 2),
                          &(kn_fold_options){TWO(2), PADDINGS(4), TWO(6)});
}

static void fold2d(case_call *c) {
    c->y[0] = kn_fold2d(c->x[0], c->ints[8], c->ints[9], kn_shape_of(c->ints, 2),
                        &(kn_fold_options){TWO(2), PADDINGS(4), TWO(6)});
}

static void pixel_shuffle(case_call *c) {
    c->y[0] = c->ints[1] ? call_layer(c, kn_pixel_shuffle_new(KN_ROOT, NULL, c->ints[0]))
                         : kn_pixel_shuffle(c->x[0], c->ints[0]);
}

static void pixel_unshuffle(case_call *c) {
    c->y[0] = c->ints[1] ? call_layer(c, kn_pixel_unshuffle_new(KN_ROOT, NULL, c->ints[0]))
                         : kn_pixel_unshuffle(c->x[0], c->ints[0]);
}

#define ROW(name, looseness)                                                                       \
    { #name, name, NULL, looseness }
static const case_row rows[] = {ROW(interpolate, 2),   ROW(grid_sample, 2),    ROW(affine_grid, 1),
                                ROW(deform_conv2d, 2), ROW(unfold2d, 1),       ROW(fold2d, 1),
                                ROW(pixel_shuffle, 1), ROW(pixel_unshuffle, 1)};

CHECK_FAMILY_TEST("vision", rows)

static void test_points_far_outside_give_zeros(void **state) {
    (void)state;
    const kn_tensor grid = kn_reshape(VECTOR(1e30, 0, 0, -1e30, 0, 0), KN_SHAPE(1, 1, 3, 2));
    const kn_tensor image = kn_reshape(VECTOR(NAN, 2, 2, 2, 2, 2, 2, 2, 2), KN_SHAPE(1, 1, 3, 3));
    assert_holds(kn_grid_sample(image, grid, NULL), 0, 0, 0, 2);
}

static void test_bad_arguments_are_named(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(1, 4, 2, 2), NULL);
    assert_fails(kn_tensor_status(kn_interpolate(x, NULL)), KN_ERROR_ARGUMENT, "size or a scale");
    assert_fails(kn_tensor_status(kn_interpolate(x, &(kn_interpolate_options){.scale = {NAN}})),
                 KN_ERROR_ARGUMENT, "positive");
    assert_fails(kn_tensor_status(kn_interpolate(x, &(kn_interpolate_options){.scale = {1e300}})),
                 KN_ERROR_SHAPE, "2^29");
    assert_fails(kn_tensor_status(kn_interpolate(x, &(kn_interpolate_options){.size = {1 << 29}})),
                 KN_ERROR_SHAPE, "kn_interpolate");
    assert_fails(kn_tensor_status(kn_deform_conv2d(x, x, x, KN_ABSENT, NULL)), KN_ERROR_SHAPE,
                 "[1, g * 8, 1, 1]");
    assert_fails(kn_tensor_status(kn_pixel_shuffle(x, INT64_MAX)), KN_ERROR_ARGUMENT, "factor");
    assert_null(kn_upsample_new(KN_ROOT, NULL, NULL));
    assert_null(kn_pixel_shuffle_new(KN_ROOT, NULL, 0));

    kn_module *linear = kn_linear_new(KN_ROOT, "head", 1, 1, NULL);
    assert_fails(kn_tensor_status(kn_deform_conv2d_forward(linear, x, x, KN_ABSENT)),
                 KN_ERROR_ARGUMENT, "head is a Linear");
    kn_module_free(linear);
    assert_int_not_equal(kn_tensor_status(kn_deform_conv2d_forward(NULL, x, x, KN_ABSENT)), KN_OK);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_cases_from_pytorch),
        scoped_test(test_points_far_outside_give_zeros),
        scoped_test(test_bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
