/* Convolutions, plain and transposed, as functions and as layers, against PyTorch. */
#include "support/case_rows.h"
#include "support/values.h"

#define THREE(first)                                                                               \
    { c->ints[first], c->ints[(first) + 1], c->ints[(first) + 2] }
#define PADDINGS(first)                                                                            \
    { meant(c->ints[first]), meant(c->ints[(first) + 1]), meant(c->ints[(first) + 2]) }
#define BY_AXES(one, two, three) (c->ints[0] == 1 ? (one) : c->ints[0] == 2 ? (two) : (three))
#define GEOMETRY                                                                                   \
    .stride = THREE(2), .padding = PADDINGS(5), .dilation = THREE(8), .groups = c->ints[11]
#define LAYER .no_bias = kn_is_absent(c->x[2]), .dtype = kn_tensor_dtype(c->x[1])

static void call_layer(case_call *c, kn_module *layer) {
    c->count = kn_is_absent(c->x[2]) ? 2 : 3;
    c->y[0] = kn_forward(case_module(c, layer, 1), c->x[0]);
}

static void conv(case_call *c) {
    const kn_pad_mode mode = (kn_pad_mode)c->ints[13];
    if (!c->ints[1]) {
        const kn_conv_options options = {GEOMETRY, .same = c->ints[12], .padding_mode = mode};
        c->y[0] = BY_AXES(kn_conv1d, kn_conv2d, kn_conv3d)(c->x[0], c->x[1], c->x[2], &options);
        return;
    }
    const kn_shape weight = kn_tensor_shape(c->x[1]);
    const kn_conv_layer_options options = {GEOMETRY, .same = c->ints[12], .padding_mode = mode,
                                           LAYER};
    call_layer(c, BY_AXES(kn_conv1d_new, kn_conv2d_new, kn_conv3d_new)(
                      KN_ROOT, NULL, weight.dims[1] * options.groups, weight.dims[0],
                      kn_shape_of(weight.dims + 2, (size_t)c->ints[0]), &options));
}

static void conv_transpose(case_call *c) {
    if (!c->ints[1]) {
        const kn_conv_transpose_options options = {GEOMETRY, .output_padding = PADDINGS(12)};
        c->y[0] = BY_AXES(kn_conv_transpose1d, kn_conv_transpose2d,
                          kn_conv_transpose3d)(c->x[0], c->x[1], c->x[2], &options);
        return;
    }
    const kn_shape weight = kn_tensor_shape(c->x[1]);
    const kn_conv_transpose_layer_options options = {GEOMETRY, .output_padding = PADDINGS(12),
                                                     LAYER};
    call_layer(c,
               BY_AXES(kn_conv_transpose1d_new, kn_conv_transpose2d_new, kn_conv_transpose3d_new)(
                   KN_ROOT, NULL, weight.dims[0], weight.dims[1] * options.groups,
                   kn_shape_of(weight.dims + 2, (size_t)c->ints[0]), &options));
}

static void second_derivative(case_call *c) {
    const kn_conv_transpose_options options = {
        .stride = {2}, .padding = {1}, .output_padding = {1}};
    const kn_tensor y = kn_conv_transpose1d(c->x[0], c->x[1], KN_ABSENT, &options);
    c->y[0] = kn_grad(kn_sum_all(kn_square(y)), c->x[0]);
}

/* In 16 bits, the convolution is rounded before the bias is added. */
static const case_row rows[] = {
    {"conv", conv, NULL, 2},
    {"conv_transpose", conv_transpose, NULL, 2},
    {"second_derivative", second_derivative, NULL, 0},
};

CHECK_FAMILY_TEST("conv", rows)

/* PyTorch takes the fan-in from the weight's second axis, which here holds the outputs. */
static void test_a_transposed_layer_starts_as_pytorchs(void **state) {
    (void)state;
    kn_set_seed(1);
    kn_module *layer = kn_conv_transpose2d_new(KN_ROOT, NULL, 50, 4, KN_SHAPE(3), NULL);
    assert_holds(kn_max_all(kn_abs(kn_module_variable(layer, "weight"))), 2e-3, 1.0 / 6);
    kn_module_free(layer);
}

static void test_bad_arguments_are_named(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(1, 1, 4), NULL);
    const kn_tensor vast = kn_expand(VECTOR(1), KN_SHAPE(1, 1, (int64_t)1 << 50));
    assert_fails(kn_tensor_status(kn_conv_transpose1d(
                     vast, x, KN_ABSENT, &(kn_conv_transpose_options){.stride = {1 << 24}})),
                 KN_ERROR_SHAPE, "kn_conv_transpose1d");
    assert_fails(kn_tensor_status(kn_conv1d(x, vast, KN_ABSENT, &(kn_conv_options){.same = true})),
                 KN_ERROR_SHAPE, "same");
    assert_fails(kn_tensor_status(kn_conv1d(x, x, kn_cast(VECTOR(1), KN_F16), NULL)), KN_ERROR_TYPE,
                 "bias f16");
    assert_fails(kn_tensor_status(kn_conv1d(x, KN_ABSENT, KN_ABSENT, NULL)), KN_ERROR_HANDLE,
                 "kn_conv1d");

    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    assert_null(kn_conv_transpose1d_new(model, "up", 2, 2, KN_SHAPE(3),
                                        &(kn_conv_transpose_layer_options){.output_padding = {1}}));
    assert_fails(kn_module_status(model), KN_ERROR_ARGUMENT, "model.up");
    kn_module_free(model);
    assert_null(
        kn_conv2d_new(KN_ROOT, NULL, 2, 2, KN_SHAPE(3), &(kn_conv_layer_options){.dilation = {2}}));
    assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "dilation is given only for the first");
    assert_null(kn_conv3d_new(KN_ROOT, NULL, 2, 2, KN_SHAPE(3, 3), NULL));
    assert_null(
        kn_conv1d_new(KN_ROOT, NULL, 3, 2, KN_SHAPE(3), &(kn_conv_layer_options){.groups = 2}));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_cases_from_pytorch),
        scoped_test(test_a_transposed_layer_starts_as_pytorchs),
        scoped_test(test_bad_arguments_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
