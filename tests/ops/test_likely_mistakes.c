/* Calls that are valid C and hardly ever meant: each is refused, and its message says what to
 * write. */
#include "support/values.h"

#define assert_refused(x, status, words) assert_fails(kn_tensor_status(x), status, words)

static void assert_image_size(kn_tensor y, int64_t height, int64_t width) {
    assert_ok(kn_tensor_status(y));
    assert_true(kn_shape_equal(kn_tensor_shape(y), KN_SHAPE(1, 1, height, width)));
}

static void test_a_padding_for_only_the_first_axis(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(1, 1, 8, 8), NULL),
                    square = kn_ones(KN_SHAPE(1, 1, 3, 3), NULL);
    const kn_tensor upright = kn_ones(KN_SHAPE(1, 1, 3, 1), NULL), none = KN_ABSENT;
    const kn_tensor mistakes[] = {
        kn_conv2d(x, square, none, &(kn_conv_options){.padding = {1}}),
        kn_conv2d(x, kn_ones(KN_SHAPE(1, 1, 1, 1), NULL), none, &(kn_conv_options){.padding = {1}}),
        kn_conv_transpose2d(x, square, none, &(kn_conv_transpose_options){.padding = {1}}),
        kn_conv_transpose2d(x, square, none,
                            &(kn_conv_transpose_options){.stride = {2, 2}, .output_padding = {1}}),
        kn_max_pool2d(x, KN_SHAPE(3), &(kn_max_pool_options){.padding = {1}}),
        kn_avg_pool2d(x, KN_SHAPE(3), &(kn_avg_pool_options){.padding = {1}}),
        kn_unfold2d(x, KN_SHAPE(3), &(kn_fold_options){.padding = {1}})};
    for (size_t i = 0; i < sizeof mistakes / sizeof *mistakes; i++)
        assert_refused(mistakes[i], KN_ERROR_ARGUMENT, "write {1, 1} for all");
    assert_null(kn_conv3d_new(KN_ROOT, "conv", 1, 1, KN_SHAPE(3),
                              &(kn_conv_layer_options){.padding = {1}}));
    assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "KN_NO_PADDING");

    assert_image_size(kn_conv2d(x, square, none, &(kn_conv_options){.padding = {1, 1}}), 8, 8);
    assert_image_size(kn_conv2d(x, upright, none, &(kn_conv_options){.padding = {1, 0}}), 8, 8);
    assert_image_size(kn_conv2d(x, square, none, &(kn_conv_options){.padding = {1, KN_NO_PADDING}}),
                      8, 6);
    assert_image_size(
        kn_conv_transpose2d(x, upright, none,
                            &(kn_conv_transpose_options){.stride = {2, 1}, .output_padding = {1}}),
        18, 8);
}

static void test_a_gradient_for_an_unrelated_tensor(void **state) {
    (void)state;
    const kn_tensor x = VECTOR(1, 2), before = kn_square(x);
    kn_step step = kn_step_begin();
    assert_holds(kn_grad_or_zeros(before, x), 0, 0, 0);
    assert_holds(kn_grad(kn_floor(x), x), 0, 0, 0);
    assert_ok(kn_step_end(step));
    step = kn_step_begin();
    assert_refused(kn_grad(before, x), KN_ERROR_ARGUMENT, "does not depend on x");
    assert_refused(kn_grad(kn_square(kn_detach(x)), x), KN_ERROR_ARGUMENT, "kn_grad_or_zeros");
    assert_fails(kn_step_end(step), KN_ERROR_ARGUMENT, "does not depend on x");
}

static void test_the_size_of_a_missing_axis_is_not_inferred(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(2, 3), NULL);
    const kn_step step = kn_step_begin();
    kn_div_scalar(x, (double)kn_tensor_size(x, 2));
    assert_fails(kn_step_end(step), KN_ERROR_ARGUMENT, "has no axis 2");
    assert_refused(kn_reshape(x, KN_SHAPE(kn_tensor_size(x, 2), 2)), KN_ERROR_ARGUMENT,
                   "has no axis 2");
    assert_refused(kn_slice(x, 1, 0, kn_tensor_size(x, -3), 1), KN_ERROR_ARGUMENT,
                   "has no axis -3");
    const kn_scope scope = kn_scope_open();
    assert_int_equal(kn_tensor_size(x, 2), -1);
    kn_scope_close(scope);
    assert_ok(kn_tensor_status(kn_reshape(x, KN_SHAPE(-1, 2))));
}

static void test_messages_point_to_the_fix(void **state) {
    (void)state;
    const kn_tensor_options whole = {.dtype = KN_I32};
    const kn_tensor logits = kn_zeros(KN_SHAPE(2, 5, 8), NULL),
                    labels = kn_ones(KN_SHAPE(2, 5), &whole);
    assert_refused(kn_cross_entropy(logits, labels, NULL), KN_ERROR_SHAPE, "classes are axis 1");
    const kn_tensor list = kn_zeros(KN_SHAPE(2), &whole);
    assert_refused(kn_scatter_add(logits, 0, list, logits), KN_ERROR_SHAPE, "kn_index_add");

    kn_module *layer = kn_multihead_attention_new(
        KN_ROOT, "layer", 8, 1, &(kn_multihead_attention_options){.batch_first = true});
    assert_refused(
        kn_multihead_attention_forward(layer, logits, KN_ABSENT, KN_ABSENT,
                                       &(kn_attention_forward_options){.key_padding_mask = labels}),
        KN_ERROR_TYPE, "kn_equal_scalar(mask, 0)");
    kn_module_free(layer);

    const kn_tensor frames = kn_transpose(logits, 0, 1), many = kn_full(KN_SHAPE(2), 6, &whole);
    assert_fails(kn_read_f32(kn_ctc_loss(frames, labels, many, list, NULL), &(float){0}, 1),
                 KN_ERROR_INDEX, "input_lengths");
    assert_fails(kn_read_f32(kn_ctc_loss(frames, labels, list, many, NULL), &(float){0}, 1),
                 KN_ERROR_INDEX, "target_lengths");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_a_padding_for_only_the_first_axis),
        scoped_test(test_a_gradient_for_an_unrelated_tensor),
        scoped_test(test_the_size_of_a_missing_axis_is_not_inferred),
        scoped_test(test_messages_point_to_the_fix),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
