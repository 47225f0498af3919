/* Scaled dot-product attention against PyTorch, and its dropout. */
#include "support/case_rows.h"
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

static void attention(case_call *c) {
    const kn_attention_options options = {
        .mask = c->x[3], .bias = c->x[4], .is_causal = c->ints[0], .scale = case_optional(c, 1)};
    c->y[0] = kn_scaled_dot_product_attention(c->x[0], c->x[1], c->x[2], &options);
}

static void query_gradient(case_call *c) {
    attention(c);
    c->y[0] = kn_grad(kn_sum_all(kn_square(c->y[0])), c->x[0]);
}

static void weights(case_call *c) {
    c->y[0] =
        kn_attention_weights(c->x[0], c->x[1], &(kn_attention_options){.is_causal = c->ints[0]});
}

static const case_row rows[] = {
    {"weights", weights, NULL, 0},
    {"attention", attention, NULL, 0},
    {"narrow_attention", attention, NULL, 2},
    /* For a query with one key, large terms cancel where PyTorch has an exact 0. */
    {"query_gradient", query_gradient, NULL, 20},
};

CHECK_FAMILY_TEST("attention", rows)

/* With equal scores and values of 1, the result is the share of the weights that were kept. */
static void test_dropout_drops_weights_only_in_training(void **state) {
    (void)state;
    enum { QUERIES = 400 };
    const kn_tensor q = kn_zeros(KN_SHAPE(QUERIES, 1), NULL), kv = kn_ones(KN_SHAPE(2, 1), NULL);
    const kn_attention_options options = {.dropout = 0.5};
    assert_filled(kn_scaled_dot_product_attention(q, kv, kv, &options), QUERIES, 1);

    kn_set_seed(1);
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.mode = KN_MODE_TRAIN});
    double *y = read_all(kn_scaled_dot_product_attention(q, kv, kv, &options));
    kn_scope_close(scope);
    int counts[3] = {0};
    for (int i = 0; i < QUERIES; i++)
        for (int kept = 0; kept < 3; kept++) counts[kept] += fabs(y[i] - kept) < 1e-5;
    free(y);
    assert_int_equal(counts[0] + counts[1] + counts[2], QUERIES);
    assert_in_range(counts[0], 60, 140);
    assert_in_range(counts[2], 60, 140);
    assert_fails(kn_tensor_status(kn_scaled_dot_product_attention(
                     q, kv, kv, &(kn_attention_options){.dropout = NAN})),
                 KN_ERROR_ARGUMENT, "dropout");
}

static void assert_tensors_close(kn_tensor actual, kn_tensor expected, double tolerance) {
    assert_holds(kn_max_all(kn_abs(kn_sub(actual, expected))), tolerance, 0);
}

static kn_tensor drop_with_seed(const kn_tensor *qkv, const kn_attention_options *options) {
    kn_set_seed(7);
    return kn_scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], options);
}

/* With the identity for values, the result shows which weights a seed drops. */
static void check_dropout(int64_t queries, int64_t keys, bool trains_bias) {
    const kn_shape shapes[] = {KN_SHAPE(2, 3, queries, 8), KN_SHAPE(2, 3, keys, 8),
                               KN_SHAPE(2, 3, keys, 5), KN_SHAPE(2, 1, 1, keys)};
    const kn_step step = kn_step_begin();
    kn_tensor x[4];
    const int trained = 3 + trains_bias;
    for (int i = 0; i < 4; i++) {
        x[i] = kn_sin(pattern_tensor(KN_F32, shapes[i], i + 1));
        if (i < trained) x[i] = kn_variable_new(x[i], &(kn_variable_options){.trainable = true});
    }
    const kn_attention_options options = {.bias = x[3], .dropout = 0.25};
    const kn_tensor identity = kn_expand(kn_eye(keys, keys, NULL), KN_SHAPE(2, 3, keys, keys));
    const kn_tensor is_kept =
        kn_greater_scalar(drop_with_seed((kn_tensor[]){x[0], x[1], identity}, &options), 0);
    double share = NAN;
    assert_ok(kn_read_f64(kn_mean_all(kn_cast(is_kept, KN_F32)), &share, 1));
    assert_close(share, 0.75, 2 / sqrt((double)(6 * queries * keys)));
    const kn_tensor weights =
        kn_attention_weights(x[0], x[1], &(kn_attention_options){.bias = x[3]});
    const kn_tensor plain =
        kn_matmul(kn_div_scalar(kn_mul(weights, kn_cast(is_kept, KN_F32)), 0.75), x[2]);
    const kn_tensor y = drop_with_seed(x, &options);
    assert_tensors_close(y, plain, 1e-4);
    for (int i = 0; i < trained; i++)
        assert_tensors_close(kn_grad(kn_sum_all(kn_sin(y)), x[i]),
                             kn_grad(kn_sum_all(kn_sin(plain)), x[i]), 1e-4);
    assert_ok(kn_step_end(step));
    for (int i = 0; i < trained; i++) assert_ok(kn_release(x[i]));
}

static void test_dropout_and_its_gradients_use_one_mask(void **state) {
    (void)state;
    check_dropout(3, 40, false);
    check_dropout(70, 201, false);
    check_dropout(33, 64, true);
}

static void check_window_and_softcap(int64_t queries, int64_t keys, kn_attention_options options) {
    const kn_shape shapes[] = {KN_SHAPE(2, queries, 4), KN_SHAPE(2, keys, 4), KN_SHAPE(2, keys, 3)};
    const kn_step step = kn_step_begin();
    kn_tensor x[3];
    for (int i = 0; i < 3; i++)
        x[i] = kn_variable_new(kn_sin(pattern_tensor(KN_F32, shapes[i], i + 1)),
                               &(kn_variable_options){.trainable = true});
    options.bias = kn_sin(pattern_tensor(KN_F32, KN_SHAPE(keys), 4));
    kn_tensor scores = kn_div_scalar(kn_matmul(x[0], kn_transpose(x[1], 1, 2)), 2);
    if (options.softcap > 0)
        scores = kn_mul_scalar(kn_tanh(kn_div_scalar(scores, options.softcap)), options.softcap);
    const int64_t reach = options.window ? options.window - 1 : queries + keys;
    const kn_tensor band = kn_triu(
        kn_tril(kn_ones(KN_SHAPE(queries, keys), NULL), options.is_causal ? 0 : reach), -reach);
    const kn_tensor plain =
        kn_matmul(kn_softmax(kn_add(kn_add(scores, options.bias), kn_log(band)), -1), x[2]);
    const kn_tensor y = kn_scaled_dot_product_attention(x[0], x[1], x[2], &options);
    assert_tensors_close(y, plain, 1e-4);
    for (int i = 0; i < 3; i++)
        assert_tensors_close(kn_grad(kn_sum_all(kn_sin(y)), x[i]),
                             kn_grad(kn_sum_all(kn_sin(plain)), x[i]), 1e-4);
    assert_ok(kn_step_end(step));
    for (int i = 0; i < 3; i++) assert_ok(kn_release(x[i]));
}

static void test_a_window_and_a_softcap_follow_their_formulas(void **state) {
    (void)state;
    check_window_and_softcap(40, 40, (kn_attention_options){.is_causal = true, .window = 7});
    check_window_and_softcap(20, 50, (kn_attention_options){.window = 3, .softcap = 0.5});
    check_window_and_softcap(3, 5, (kn_attention_options){.softcap = 2});
    const kn_tensor x = kn_ones(KN_SHAPE(2, 2), NULL);
    assert_filled(
        kn_scaled_dot_product_attention(x, x, x, &(kn_attention_options){.window = INT64_MAX}), 4,
        1);
    assert_fails(
        kn_tensor_status(kn_attention_weights(x, x, &(kn_attention_options){.window = -1})),
        KN_ERROR_ARGUMENT, "window");
    assert_fails(
        kn_tensor_status(kn_attention_weights(x, x, &(kn_attention_options){.softcap = NAN})),
        KN_ERROR_ARGUMENT, "softcap");
}

static void test_a_layer_keeps_its_window_with_a_cache(void **state) {
    (void)state;
    kn_module *layer = kn_transformer_encoder_layer_new(
        KN_ROOT, "layer", 4, 1,
        &(kn_transformer_options){.feedforward_width = 4, .window = 2, .softcap = 0.1});
    kn_kv_cache *cache = kn_kv_cache_new(1, KN_SHAPE(1, 1, 8, 4), NULL);
    const kn_tensor x = kn_sin(pattern_tensor(KN_F32, KN_SHAPE(5, 4), 1));
    const kn_attention_forward_options causal = {.is_causal = true},
                                       cached = {.is_causal = true, .cache = cache};
    const kn_tensor whole = kn_transformer_encoder_forward(layer, x, &causal);
    const kn_tensor last_two =
        kn_transformer_encoder_forward(layer, kn_narrow(x, 0, 3, 2), &causal);
    assert_tensors_close(kn_narrow(last_two, 0, 1, 1), kn_narrow(whole, 0, 4, 1), 1e-4);
    for (int start = 0, count = 3; start < 5; start += count--)
        assert_tensors_close(
            kn_transformer_encoder_forward(layer, kn_narrow(x, 0, start, count), &cached),
            kn_narrow(whole, 0, start, count), 1e-4);
    kn_kv_cache_free(cache);
    kn_module_free(layer);
}

/* The gradient for a projection [tokens, 104], of which q, k and v are slices with two heads. */
static kn_tensor differentiate_slices(kn_tensor projection, kn_dtype dtype, int64_t start) {
    const kn_tensor whole = kn_cast(projection, dtype);
    kn_tensor x[3];
    for (int64_t i = 0; i < 3; i++)
        x[i] = kn_transpose(
            kn_reshape(kn_narrow(whole, 1, start + 32 * i, 32), KN_SHAPE(-1, 2, 16)), 0, 1);
    const kn_tensor y = kn_scaled_dot_product_attention(x[0], x[1], x[2],
                                                        &(kn_attention_options){.is_causal = true});
    return kn_grad(kn_sum_all(kn_sin(kn_cast(y, KN_F32))), projection);
}

/* A GPU replays the steps as a graph, until the slices start where its fastest kernels cannot. */
static void test_16_bit_slices_at_any_offset_agree_with_f32(void **state) {
    (void)state;
    if (!default_device_takes(KN_BF16)) skip();
    const kn_tensor projection =
        kn_variable_new(kn_sin(pattern_tensor(KN_F32, KN_SHAPE(20, 104), 1)),
                        &(kn_variable_options){.trainable = true});
    for (int round = 0; round < 5; round++) {
        const kn_step step = kn_step_begin();
        const int64_t start = round < 4 ? 8 : 3;
        assert_tensors_close(differentiate_slices(projection, KN_BF16, start),
                             differentiate_slices(projection, KN_F32, start), 0.06);
        assert_ok(kn_step_end(step));
    }
    assert_ok(kn_release(projection));
}

/* A lone key has all the weight, whatever its bias. Rounding errors would add up over the queries.
 */
static void test_the_bias_of_a_lone_key_has_no_gradient(void **state) {
    (void)state;
    const kn_tensor bias =
        kn_variable_new(kn_ones(KN_SHAPE(1, 1), NULL), &(kn_variable_options){.trainable = true});
    const kn_tensor q = kn_sin(pattern_tensor(KN_F32, KN_SHAPE(500, 40), 1));
    const kn_tensor kv = kn_sin(pattern_tensor(KN_F32, KN_SHAPE(1, 40), 2));
    const kn_step step = kn_step_begin();
    const kn_tensor y =
        kn_scaled_dot_product_attention(q, kv, kv, &(kn_attention_options){.bias = bias});
    double gradient = NAN;
    assert_ok(kn_read_f64(kn_gradient(kn_backward(kn_sum_all(kn_mul(y, q))), bias), &gradient, 1));
    assert_ok(kn_step_end(step));
    assert_ok(kn_release(bias));
    assert_close(gradient, 0, 1e-7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_cases_from_pytorch),
        scoped_test(test_dropout_drops_weights_only_in_training),
        scoped_test(test_dropout_and_its_gradients_use_one_mask),
        scoped_test(test_a_window_and_a_softcap_follow_their_formulas),
        scoped_test(test_a_layer_keeps_its_window_with_a_cache),
        scoped_test(test_16_bit_slices_at_any_offset_agree_with_f32),
        scoped_test(test_the_bias_of_a_lone_key_has_no_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
