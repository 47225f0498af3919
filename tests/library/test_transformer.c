/* Position embeddings, multi-head attention and transformer layers against PyTorch. */
#include "support/case_rows.h"
#include "support/values.h"

#include <math.h>

static void sinusoidal(case_call *c) {
    c->y[0] = kn_sinusoidal_embedding(c->x[0], c->ints[0],
                                      &(kn_sinusoidal_options){.base = c->numbers[1]});
}

static void rotary(case_call *c) {
    const kn_rotary_options options = {
        .width = c->ints[0], .interleaved = c->ints[1], .base = c->numbers[2]};
    c->y[0] = kn_rotary_embedding(c->x[0], c->x[1], &options);
}

static void multihead(case_call *c) {
    const kn_multihead_attention_options options = {.key_width = c->ints[1],
                                                    .value_width = c->ints[2],
                                                    .batch_first = c->ints[3],
                                                    .no_bias = c->ints[4],
                                                    .groups = c->ints[6],
                                                    .is_rotary = c->ints[7]};
    const kn_attention_forward_options masks = {
        .blocked = c->x[3], .key_padding_mask = c->x[4], .bias = c->x[5], .is_causal = c->ints[5]};
    const int64_t width = kn_tensor_size(c->x[0], -1);
    const kn_module *layer =
        case_module(c, kn_multihead_attention_new(KN_ROOT, "m", width, c->ints[0], &options), 6);
    c->y[0] = kn_multihead_attention_forward(layer, c->x[0], c->x[1], c->x[2], &masks);
    if (!options.is_rotary)
        c->y[1] = kn_multihead_attention_weights(layer, c->x[0], c->x[1], c->x[2], &masks);
}

static void transformer(case_call *c) {
    const int64_t width = kn_tensor_size(c->x[0], -1), heads = c->ints[0];
    const int layers = (int)c->ints[1];
    const kn_transformer_options options = {.feedforward_width = c->ints[2],
                                            .dropout = KN_SET(0),
                                            .epsilon = KN_SET(c->numbers[3]),
                                            .batch_first = c->ints[4],
                                            .no_bias = c->ints[5],
                                            .norm_first = c->ints[7],
                                            .final_norm = c->ints[8],
                                            .activation = c->ints[9] ? kn_gelu : NULL};
    const kn_transformer_decoder_forward_options masks = {
        .target = {.key_padding_mask = c->x[2], .is_causal = c->ints[6]},
        .memory = {.key_padding_mask = c->x[3]}};
    if (kn_is_absent(c->x[1])) {
        kn_module *encoder =
            layers ? kn_transformer_encoder_new(KN_ROOT, "m", width, heads, layers, &options)
                   : kn_transformer_encoder_layer_new(KN_ROOT, "m", width, heads, &options);
        c->y[0] =
            kn_transformer_encoder_forward(case_module(c, encoder, 4), c->x[0], &masks.target);
        return;
    }
    kn_module *decoder =
        layers ? kn_transformer_decoder_new(KN_ROOT, "m", width, heads, layers, &options)
               : kn_transformer_decoder_layer_new(KN_ROOT, "m", width, heads, &options);
    c->y[0] = kn_transformer_decoder_forward(case_module(c, decoder, 4), c->x[0], c->x[1], &masks);
}

static const case_row rows[] = {
    {"sinusoidal", sinusoidal, NULL, 0},
    {"rotary", rotary, NULL, 0},
    /* Where large terms cancel, PyTorch's own f32 gradients are off by the usual tolerance. */
    {"multihead", multihead, NULL, 4},
    {"transformer", transformer, NULL, 4},
};

CHECK_FAMILY_TEST("transformer", rows)

static double largest(const kn_module *module, const char *path) {
    double value = NAN;
    assert_ok(kn_read_f64(kn_max_all(kn_abs(kn_module_variable(module, path))), &value, 1));
    return value;
}

static void test_names_and_initial_values_are_pytorchs(void **state) {
    (void)state;
    kn_module *model = kn_transformer_decoder_new(KN_ROOT, "m", 16, 2, 1,
                                                  &(kn_transformer_options){.final_norm = true});
    assert_int_equal(kn_module_parameter_count(model), 69904);
    assert_close(largest(model, "layers.0.self_attn.in_proj_weight"), sqrt(6.0 / 64), 0.01);
    assert_close(largest(model, "layers.0.multihead_attn.in_proj_bias"), 0, 0);
    assert_close(largest(model, "layers.0.multihead_attn.out_proj.bias"), 0, 0);
    assert_true(kn_is_trainable(kn_module_variable(model, "layers.0.self_attn.out_proj.bias")));
    assert_close(largest(model, "layers.0.norm3.weight"), 1, 0);
    assert_close(largest(model, "norm.weight"), 1, 0);
    kn_module_free(model);
}

/* With all of it dropped, neither block adds anything. */
static void test_dropout_acts_only_in_training(void **state) {
    (void)state;
    kn_module *layer = kn_transformer_encoder_layer_new(
        KN_ROOT, "m", 2, 1,
        &(kn_transformer_options){
            .feedforward_width = 2, .dropout = KN_SET(1), .norm_first = true});
    const kn_tensor x = kn_reshape(VECTOR(1, 3), KN_SHAPE(1, 2));
    assert_holds(kn_not_equal(kn_forward(layer, x), x), 0, 1, 1);
    assert_ok(kn_module_set_mode(layer, KN_MODE_TRAIN));
    assert_holds(kn_forward(layer, x), 0, 1, 3);
    kn_module_free(layer);
}

static void assert_refused(kn_tensor y, kn_status status, const char *words) {
    assert_fails(kn_tensor_status(y), status, words);
}

static void assert_not_made(const kn_module *module, const char *words) {
    assert_null(module);
    assert_fails(kn_module_status(module), KN_ERROR_ARGUMENT, words);
}

static void test_bad_sizes_are_refused(void **state) {
    (void)state;
    assert_not_made(kn_multihead_attention_new(KN_ROOT, "m", 4, 3, NULL), "3 head(s)");
    assert_not_made(kn_multihead_attention_new(KN_ROOT, "m", INT64_MAX, 1, NULL), "2^24");
    assert_not_made(kn_transformer_encoder_new(KN_ROOT, "m", 4, 2, 0, NULL), "0 layers");
    assert_not_made(kn_transformer_decoder_new(KN_ROOT, "m", 4, 0, 2, NULL), "0 head(s)");
    assert_not_made(kn_transformer_encoder_layer_new(KN_ROOT, "m", 6, 2,
                                                     &(kn_transformer_options){.is_rotary = true}),
                    "must be even");
    assert_not_made(kn_transformer_encoder_layer_new(
                        KN_ROOT, "m", 4, 2, &(kn_transformer_options){.dropout = KN_SET(2)}),
                    "dropout");
    assert_refused(kn_sinusoidal_embedding(VECTOR(1), -1, NULL), KN_ERROR_ARGUMENT, "is -1");
    assert_refused(kn_sinusoidal_embedding(VECTOR(1), 2, &(kn_sinusoidal_options){.base = NAN}),
                   KN_ERROR_ARGUMENT, "base");
    assert_refused(kn_rotary_embedding(VECTOR(1, 2), KN_ABSENT, NULL), KN_ERROR_SHAPE, "L, D]");
}

static void test_bad_calls_are_refused(void **state) {
    (void)state;
    kn_module *decoder = kn_transformer_decoder_layer_new(
        KN_ROOT, "m", 4, 2, &(kn_transformer_options){.feedforward_width = 2});
    const kn_module *layer = kn_module_child(decoder, "self_attn");
    const kn_tensor x = kn_zeros(KN_SHAPE(3, 2, 4), NULL), none = KN_ABSENT;
    assert_refused(kn_forward(decoder, x), KN_ERROR_STATE, "needs a memory");
    assert_refused(kn_transformer_decoder_forward(decoder, x, none, NULL), KN_ERROR_HANDLE, "");
    assert_refused(kn_transformer_encoder_forward(decoder, x, NULL), KN_ERROR_ARGUMENT,
                   "not a transformer encoder");
    assert_refused(kn_multihead_attention_forward(decoder, x, x, x, NULL), KN_ERROR_ARGUMENT,
                   "not a multi-head");
    assert_refused(kn_forward(layer, VECTOR(1, 2, 3, 4)), KN_ERROR_SHAPE, "[L, B, 4]");
    assert_refused(kn_multihead_attention_forward(layer, x, kn_narrow(x, 1, 0, 1), none, NULL),
                   KN_ERROR_SHAPE, "key [3, 1, 4]");
    kn_attention_forward_options masks = {.key_padding_mask = kn_zeros(KN_SHAPE(3, 2), NULL)};
    assert_refused(kn_multihead_attention_forward(layer, x, x, x, &masks), KN_ERROR_TYPE, "bool");
    masks.key_padding_mask = kn_cast(masks.key_padding_mask, KN_BOOL);
    assert_refused(kn_multihead_attention_forward(layer, x, x, x, &masks), KN_ERROR_SHAPE,
                   "must be [2, 3]");
    kn_module_free(decoder);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_cases_from_pytorch),
        scoped_test(test_names_and_initial_values_are_pytorchs),
        scoped_test(test_dropout_acts_only_in_training),
        scoped_test(test_bad_sizes_are_refused),
        scoped_test(test_bad_calls_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
