/* int8 and int4 weights: their format, matmuls against the dequantized weight, and layers. */
#include "support/default_device.h"
#include "support/torch_cases.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static const kn_quantization formats[] = {KN_QUANTIZE_INT8, KN_QUANTIZE_INT4};

static void assert_same(kn_tensor actual, kn_tensor expected, double tolerance) {
    double *values = read_all(expected);
    check_holds(actual, values, (size_t)kn_tensor_count(expected), tolerance, __FILE__, __LINE__);
    free(values);
}

static kn_tensor noise(kn_shape shape) {
    const kn_tensor x = kn_random_uniform(shape, -1, 1, NULL);
    assert_ok(kn_eval(x));
    return x;
}

static kn_quantized stored(kn_tensor weight, kn_quantization format, int64_t block) {
    const kn_quantized packed =
        kn_quantize(weight, format, &(kn_quantize_options){.block_size = block});
    assert_ok(kn_eval_many((kn_tensor[]){packed.words, packed.scales}, 2));
    return packed;
}

static void words_and_scales_are_as_documented(void **state) {
    (void)state;
    const float rows[4][32] = {{-16, 2, -2, 3.1F, 16, 0, 0, 15, 5}, {4, 1}, {0}, {1, NAN}};
    const kn_tensor weight = kn_from_f32(rows[0], KN_SHAPE(4, 32), NULL);
    const kn_quantized four = stored(weight, KN_QUANTIZE_INT4, 0),
                       eight = stored(weight, KN_QUANTIZE_INT8, 0);
    assert_holds(four.scales, 0, 2, -0.5, 0, NAN);
    assert_holds(four.words, 0, 0x70072F18, 2, 0, 0, 0xE8, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0);
    assert_holds(eight.scales, 0, 0.125, -0.03125, 0, NAN);
    assert_holds(kn_narrow(eight.words, 1, 0, 2), 0, 0x19F01080, 0x7800007F, 0xE080, 0, 0, 0, 0, 0);
    assert_holds(kn_narrow(kn_dequantize(four), 1, 0, 3), 0, -16, 2, -2, 4, 1, 0, 0, 0, 0, NAN, NAN,
                 NAN);
}

static void an_element_is_within_a_step_in_any_layout(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_tensor weight = kn_transpose(noise(KN_SHAPE(192, 5)), 0, 1);
    for (int i = 0; i < 2; i++) {
        const kn_quantized packed = stored(weight, formats[i], 96);
        assert_int_equal(kn_tensor_size(packed.scales, 1), 2);
        const kn_tensor steps = kn_abs(kn_div(kn_sub(kn_dequantize(packed), weight),
                                              kn_repeat_interleave(packed.scales, 1, 96)));
        double *values = read_all(steps), total = 0;
        for (int j = 0; j < 5 * 192; j++) {
            assert_true(values[j] <= 1);
            total += values[j];
        }
        assert_true(total / (5 * 192) < 0.3);
        free(values);
    }
}

static void products_equal_those_of_the_dequantized_weight(void **state) {
    (void)state;
    const int64_t sizes[][4] = {{1, 21, 1088, 32}, {3, 2, 64, 64}, {17, 5, 192, 96},
                                {130, 3, 32, 32},  {0, 3, 32, 32}, {2, 0, 32, 32}};
    for (size_t i = 0; i < 2 * sizeof sizes / sizeof *sizes; i++) {
        const int64_t *size = sizes[i / 2];
        const kn_quantized packed =
            stored(noise(KN_SHAPE(size[1], size[2])), formats[i % 2], size[3]);
        const kn_tensor x = kn_flip(noise(KN_SHAPE(size[0], 1, size[2])), KN_AXES(2)),
                        bias = noise(KN_SHAPE(size[1]));
        const kn_tensor y = kn_quantized_linear(x, packed, bias);
        assert_true(kn_shape_equal(kn_tensor_shape(y), KN_SHAPE(size[0], 1, size[1])));
        assert_same(y, kn_linear(x, kn_dequantize(packed), bias), 1e-3);
    }
}

static void a_row_of_any_size_keeps_its_precision_and_nan_stays_in_its_row(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_quantized packed = stored(kn_ones(KN_SHAPE(1, 64), NULL), KN_QUANTIZE_INT4, 0);
    const float rows[5][64] = {
        {0}, {1e-25F, 3e-25F}, {-1e30F}, {[5] = NAN}, {[0] = 1e4F, [1] = -1e4F, [40] = 0.125F}};
    const kn_tensor y =
        kn_quantized_linear(kn_from_f32(rows[0], KN_SHAPE(5, 64), NULL), packed, KN_ABSENT);
    assert_holds(kn_div(kn_flatten(y, 0, 1), VECTOR(1, 1e-25, 1e30, 1, 1)), 1e-4, 0, 4, -1, NAN,
                 0.125);
}

static void a_thin_product_is_one_kernel_and_unpacks_nothing(void **state) {
    (void)state;
    if (fusion_is_off()) skip();
    const kn_tensor x = noise(KN_SHAPE(2, 256));
    const kn_quantized packed =
        stored(kn_transpose(noise(KN_SHAPE(256, 128)), 0, 1), KN_QUANTIZE_INT8, 0);
    const kn_device_stats before = default_device_stats();
    assert_ok(kn_device_reset_peak(kn_default_device()));
    assert_ok(kn_eval(kn_quantized_linear(x, packed, KN_ABSENT)));
    const kn_device_stats after = default_device_stats();
    assert_int_equal(after.kernels - before.kernels, 1);
    assert_true(after.peak_bytes - before.live_bytes < 16384);

    /* Above the binding size, the decomposition takes over. */
    assert_ok(kn_set_max_binding_bytes(16384));
    const kn_tensor cut = kn_quantized_linear(x, packed, KN_ABSENT);
    const kn_status status = kn_eval(cut);
    assert_ok(kn_set_max_binding_bytes(0));
    assert_ok(status);
    assert_same(cut, kn_quantized_linear(x, packed, KN_ABSENT), 1e-3);
}

static void the_input_and_the_scales_have_gradients(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_variable_options trainable = {.trainable = true};
    kn_quantized packed = stored(noise(KN_SHAPE(3, 32)), KN_QUANTIZE_INT4, 0);
    const kn_tensor x = kn_variable_new(noise(KN_SHAPE(32)), &trainable),
                    factors = VECTOR(1, -2, 3);
    packed.scales = kn_variable_new(packed.scales, &trainable);
    const kn_step step = kn_step_begin();
    const kn_tensor terms = kn_mul(kn_quantized_linear(x, packed, KN_ABSENT), factors),
                    sum = kn_sum_all(terms);
    assert_same(kn_grad(sum, x), kn_matmul(factors, kn_dequantize(packed)), 1e-5);
    assert_same(kn_mul(kn_grad(sum, packed.scales), packed.scales), terms, 3e-4);
    assert_ok(kn_step_end(step));
    kn_release(x);
    kn_release(packed.scales);
}

static void the_result_has_the_type_of_the_input_or_of_autocast(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_quantized packed = stored(noise(KN_SHAPE(2, 32)), KN_QUANTIZE_INT8, 0);
    const kn_tensor x = pattern_tensor(KN_F32, KN_SHAPE(32), 1), bias = VECTOR(1, 2),
                    exact = kn_quantized_linear(x, packed, bias);
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = KN_BF16});
    const kn_tensor narrow = kn_scope_return(scope, kn_quantized_linear(x, packed, bias));
    assert_int_equal(kn_tensor_dtype(narrow), KN_BF16);
    assert_same(narrow, exact, 2e-2);
    if (!default_device_takes(KN_F64)) return;
    const kn_tensor wide = kn_quantized_linear(kn_cast(x, KN_F64), packed, bias);
    assert_int_equal(kn_tensor_dtype(wide), KN_F64);
    assert_same(wide, exact, 3e-4);
}

static void misuse_is_refused(void **state) {
    (void)state;
    const kn_tensor weight = kn_ones(KN_SHAPE(2, 64), NULL), x = kn_ones(KN_SHAPE(64), NULL);
    const kn_quantization format = KN_QUANTIZE_INT8;
    assert_fails(kn_tensor_status(kn_quantize(x, format, NULL).words), KN_ERROR_SHAPE, "[64]");
    assert_fails(kn_tensor_status(kn_quantize(weight, 0, NULL).scales), KN_ERROR_ARGUMENT,
                 "0 is not");
    assert_fails(kn_tensor_status(
                     kn_quantize(weight, format, &(kn_quantize_options){.block_size = 16}).words),
                 KN_ERROR_ARGUMENT, "is 16");
    assert_fails(kn_tensor_status(kn_quantize(kn_cast(weight, KN_I32), format, NULL).words),
                 KN_ERROR_TYPE, "i32");
    assert_fails(kn_tensor_status(kn_dequantize((kn_quantized){0})), KN_ERROR_HANDLE,
                 "kn_dequantize");
    const kn_quantized packed = kn_quantize(weight, format, NULL);
    assert_fails(kn_tensor_status(kn_dequantize((kn_quantized){format, weight, packed.scales})),
                 KN_ERROR_TYPE, "f32 and f32");
    assert_fails(kn_tensor_status(kn_dequantize(
                     (kn_quantized){format, packed.words, kn_ones(KN_SHAPE(2, 4), NULL)})),
                 KN_ERROR_SHAPE, "[2, 16] and scales [2, 4]");
    assert_fails(kn_tensor_status(kn_quantized_linear(VECTOR(1), packed, KN_ABSENT)),
                 KN_ERROR_SHAPE, "[2, 64]");
    assert_fails(kn_tensor_status(kn_quantized_linear(x, packed, VECTOR(1))), KN_ERROR_SHAPE,
                 "bias");
    assert_fails(kn_tensor_status(kn_quantized_embedding(VECTOR(1), packed)), KN_ERROR_TYPE,
                 "kn_quantized_embedding");
    if (default_device_compiles()) return;
    float row[64];
    const kn_tensor index = kn_from_i64((int64_t[]){2}, KN_SHAPE(1), NULL);
    assert_fails(kn_read_f32(kn_quantized_embedding(index, packed), row, 64), KN_ERROR_INDEX, "2");
}

static bool has(const kn_module *module, const char *path) {
    return kn_tensor_status(kn_module_variable(module, path)) == KN_OK;
}

static kn_module *language_model(void) {
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_embedding_new(model, "table", 7, 32, NULL);
    kn_multihead_attention_new(model, "attention", 32, 2, NULL);
    kn_linear_new(model, "head", 32, 7, NULL);
    kn_linear_new(model, "odd", 7, 2, NULL);
    assert_ok(kn_module_tie(model, "head.weight", kn_module_variable(model, "table.weight")));
    return model;
}

static void layers_are_quantized_in_place_and_stay_tied(void **state) {
    (void)state;
    skip_if_kernels_compile();
    kn_set_seed(0);
    kn_module *model = language_model(), *attention = kn_module_child(model, "attention");
    const kn_tensor tokens = kn_from_i64((int64_t[]){6, 0, 3}, KN_SHAPE(3), NULL),
                    query = noise(KN_SHAPE(1, 32)), key = noise(KN_SHAPE(3, 32));
    const kn_tensor before[] = {kn_forward(model, tokens),
                                kn_multihead_attention_forward(attention, query, key, key, NULL)};
    assert_ok(kn_eval_many(before, 2));

    assert_fails(kn_module_quantize(kn_module_child(model, "head"), KN_QUANTIZE_INT8, NULL),
                 KN_ERROR_ARGUMENT, "model.head has no");
    assert_ok(
        kn_module_quantize(model, KN_QUANTIZE_INT8, &(kn_quantize_options){.exclude = "head.*"}));
    assert_true(has(model, "table.weight") && has(model, "attention.in_proj_weight.int8_v1") &&
                has(model, "attention.out_proj.weight.scales"));
    assert_ok(kn_module_quantize(model, KN_QUANTIZE_INT8, NULL));
    assert_true(!has(model, "table.weight") && has(model, "odd.weight"));
    assert_true(kn_same_variable(kn_module_variable(model, "table.weight.int8_v1"),
                                 kn_module_variable(model, "head.weight.int8_v1")));
    assert_same(kn_forward(model, tokens), before[0], 0.02);
    assert_same(kn_multihead_attention_forward(attention, query, key, key, NULL), before[1], 0.01);
    assert_fails(kn_module_quantize(model, KN_QUANTIZE_INT4, NULL), KN_ERROR_ARGUMENT,
                 "no floating-point");

    const kn_step step = kn_step_begin();
    assert_fails(kn_module_quantize(model, KN_QUANTIZE_INT8, NULL), KN_ERROR_STATE,
                 "inside a step");
    kn_step_cancel(step);
    kn_module_free(model);
}

static void an_adapter_trains_on_a_quantized_layer_and_merges(void **state) {
    (void)state;
    skip_if_kernels_compile();
    kn_set_seed(0);
    kn_module *layer = kn_linear_new(KN_ROOT, "layer", 32, 2, NULL);
    assert_ok(kn_module_quantize(layer, KN_QUANTIZE_INT8, NULL));
    assert_ok(kn_lora_attach(layer, 2, NULL));
    const kn_tensor x = noise(KN_SHAPE(32)), target = VECTOR(1, -1);
    kn_optimizer *sgd = kn_sgd_new(layer, &(kn_sgd_options){.learning_rate = 0.05});
    for (int i = 0; i < 60; i++) {
        const kn_step step = kn_step_begin();
        kn_optimizer_step(sgd, kn_backward(kn_mse_loss(kn_forward(layer, x), target, NULL)));
        assert_ok(kn_step_end(step));
    }
    assert_same(kn_forward(layer, x), target, 1e-3);
    assert_ok(kn_lora_merge(layer));
    assert_same(kn_forward(layer, x), target, 1e-3);
    kn_optimizer_free(sgd);
    kn_module_free(layer);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(words_and_scales_are_as_documented),
        scoped_test(an_element_is_within_a_step_in_any_layout),
        scoped_test(products_equal_those_of_the_dequantized_weight),
        scoped_test(a_row_of_any_size_keeps_its_precision_and_nan_stays_in_its_row),
        scoped_test(a_thin_product_is_one_kernel_and_unpacks_nothing),
        scoped_test(the_input_and_the_scales_have_gradients),
        scoped_test(the_result_has_the_type_of_the_input_or_of_autocast),
        scoped_test(misuse_is_refused),
        scoped_test(layers_are_quantized_in_place_and_stay_tied),
        scoped_test(an_adapter_trains_on_a_quantized_layer_and_merges),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
