/* LoRA: training moves only the adapters, and merging keeps the model's result. */
#include "support/default_device.h"
#include "support/values.h"

#include <stdlib.h>

static void assert_same(kn_tensor actual, kn_tensor expected, double tolerance) {
    double *values = read_all(expected);
    check_holds(actual, values, (size_t)kn_tensor_count(expected), tolerance, __FILE__, __LINE__);
    free(values);
}

static kn_module *network(void) {
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_linear_new(model, "first", 3, 4, NULL);
    kn_activation_new(model, "tanh", kn_tanh);
    kn_linear_new(model, "last", 4, 2, &(kn_linear_options){.no_bias = true});
    return model;
}

static void training_moves_only_the_adapters_and_merging_keeps_the_result(void **state) {
    (void)state;
    skip_if_kernels_compile();
    kn_set_seed(0);
    kn_module *model = network();
    const kn_tensor x = VECTOR(1, -2, 0.5), target = VECTOR(1, -1);
    const kn_tensor original = kn_forward(model, x),
                    weight = kn_module_variable(model, "first.weight");
    const kn_tensor pretrained = kn_add_scalar(weight, 0);
    assert_ok(kn_eval_many((kn_tensor[]){original, pretrained}, 2));
    assert_ok(kn_module_set_trainable(kn_module_child(model, "last"), false));

    assert_ok(kn_lora_attach(model, 2, NULL));
    assert_int_equal(kn_module_parameter_count(model), 24 + 2 * (3 + 4) + 2 * (4 + 2));
    assert_same(kn_forward(model, x), original, 1e-6);
    kn_optimizer *sgd = kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0.1});
    for (int i = 0; i < 60; i++) {
        const kn_step step = kn_step_begin();
        kn_optimizer_step(sgd, kn_backward(kn_mse_loss(kn_forward(model, x), target, NULL)));
        assert_ok(kn_step_end(step));
    }
    assert_same(kn_forward(model, x), target, 1e-3);
    assert_same(weight, pretrained, 0);

    assert_ok(kn_lora_merge(model));
    assert_same(kn_forward(model, x), target, 1e-3);
    assert_int_equal(kn_module_parameter_count(model), 24);
    assert_true(kn_is_trainable(weight) &&
                kn_is_trainable(kn_module_variable(model, "first.bias")));
    assert_false(kn_is_trainable(kn_module_variable(model, "last.weight")));
    assert_ok(kn_lora_attach(model, 1, NULL));
    kn_optimizer_free(sgd);
    kn_module_free(model);
}

static void the_update_is_scaled_and_dropped_in_a_narrow_layer(void **state) {
    (void)state;
    kn_module *layer =
        kn_linear_new(KN_ROOT, "layer", 1, 1, &(kn_linear_options){true, .dtype = KN_BF16});
    assert_ok(kn_lora_attach(layer, 2, &(kn_lora_options){.alpha = KN_SET(8), .dropout = 1}));
    const kn_tensor weight = kn_module_variable(layer, "weight"),
                    down = kn_module_variable(layer, "lora_A.weight");
    assert_int_equal(kn_tensor_dtype(down), KN_F32);
    assert_ok(kn_init_constant(weight, 1));
    assert_ok(kn_init_constant(down, 3));
    assert_ok(kn_init_constant(kn_module_variable(layer, "lora_B.weight"), 0.5));
    const kn_tensor x = kn_cast(VECTOR(2), KN_BF16), y = kn_forward(layer, x);
    assert_int_equal(kn_tensor_dtype(y), KN_BF16);
    assert_holds(y, 0, 2 * (1 + 4 * 3));
    const kn_step step = kn_step_begin();
    assert_holds(kn_forward(layer, x), 0, 2);
    assert_ok(kn_step_end(step));
    assert_ok(kn_lora_merge(layer));
    assert_holds(weight, 0, 1 + 4 * 3);
    kn_module_free(layer);
}

/* Gives a layer an adapter whose update is far below the rounding of its weight. */
static void adapt_slightly(kn_module *layer) {
    assert_ok(kn_lora_attach(layer, 1, NULL));
    assert_ok(kn_init_constant(kn_module_variable(layer, "lora_A.weight"), 1));
    assert_ok(kn_init_constant(kn_module_variable(layer, "lora_B.weight"), 0x1p-12));
}

static void a_small_update_survives_in_a_narrow_layer(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_dtype types[] = {KN_BF16, KN_F16, KN_F32};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        kn_module *layer =
            kn_linear_new(KN_ROOT, "layer", 32, 1, &(kn_linear_options){.dtype = types[i]});
        assert_ok(kn_init_constant(kn_module_variable(layer, "weight"), 1));
        assert_ok(kn_init_constant(kn_module_variable(layer, "bias"), -32));
        const bool is_quantized = types[i] == KN_F32;
        if (is_quantized) assert_ok(kn_module_quantize(layer, KN_QUANTIZE_INT4, NULL));
        adapt_slightly(layer);
        assert_ok(kn_lora_merge(layer));
        const kn_tensor weight = kn_module_variable(layer, "weight");
        assert_same(weight, kn_full(KN_SHAPE(1, 32), 1 + 0x1p-12, NULL), 0);
        assert_int_equal(kn_is_trainable(weight), !is_quantized);
        const kn_tensor y =
            kn_forward(layer, kn_ones(KN_SHAPE(32), &(kn_tensor_options){.dtype = types[i]}));
        assert_int_equal(kn_tensor_dtype(y), types[i]);
        assert_holds(y, 0, 32 * 0x1p-12);
        assert_ok(kn_module_quantize(layer, KN_QUANTIZE_INT8, NULL));
        kn_module_free(layer);
    }
}

static void a_merge_leaves_a_tied_table_alone(void **state) {
    (void)state;
    skip_if_kernels_compile();
    for (int is_quantized = 0; is_quantized < 2; is_quantized++) {
        kn_module *model = kn_sequential_new(KN_ROOT, "model");
        const kn_module *table = kn_embedding_new(model, "table", 2, 32, NULL);
        kn_module *head = kn_linear_new(model, "head", 32, 2, NULL);
        assert_ok(kn_module_tie(model, "head.weight", kn_module_variable(model, "table.weight")));
        if (is_quantized) assert_ok(kn_module_quantize(model, KN_QUANTIZE_INT8, NULL));
        adapt_slightly(head);
        assert_ok(kn_init_constant(kn_module_variable(head, "lora_B.weight"), 1));
        const kn_tensor x = kn_arange(0, 2, 1, NULL), rows = kn_forward(table, x),
                        y = kn_forward(model, x);
        assert_ok(kn_eval_many((kn_tensor[]){rows, y}, 2));
        assert_ok(kn_lora_merge(head));
        assert_same(kn_forward(table, x), rows, 0);
        assert_same(kn_forward(model, x), y, 1e-3);
        kn_module_free(model);
    }
}

static void a_refused_call_changes_nothing(void **state) {
    (void)state;
    kn_module *model = network();
    assert_fails(kn_lora_attach(model, 0, NULL), KN_ERROR_ARGUMENT, "positive rank");
    assert_fails(kn_lora_attach(kn_module_child(model, "tanh"), 1, NULL), KN_ERROR_ARGUMENT,
                 "model.tanh has no linear layer");
    assert_fails(kn_lora_merge(model), KN_ERROR_ARGUMENT, "no adapter");
    assert_ok(kn_lora_attach(kn_module_child(model, "last"), 1, NULL));
    assert_fails(kn_lora_attach(model, 1, NULL), KN_ERROR_STATE, "already");
    const kn_step step = kn_step_begin();
    assert_fails(kn_lora_merge(model), KN_ERROR_STATE, "inside a step");
    kn_step_cancel(step);
    assert_int_equal(kn_module_parameter_count(model), 24 + 4 + 2);
    assert_true(kn_is_trainable(kn_module_variable(model, "first.weight")));
    assert_int_not_equal(kn_lora_merge(NULL), KN_OK);
    kn_module_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(training_moves_only_the_adapters_and_merging_keeps_the_result),
        scoped_test(the_update_is_scaled_and_dropped_in_a_narrow_layer),
        scoped_test(a_small_update_survives_in_a_narrow_layer),
        scoped_test(a_merge_leaves_a_tied_table_alone),
        scoped_test(a_refused_call_changes_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
