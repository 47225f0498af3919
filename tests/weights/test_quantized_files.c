/* Saving and loading quantized weights, between quantized and floating-point models. */
#include "base/memory.h"
#include "weights/scratch.h"

#include <string.h>

static bool has(const kn_module *module, const char *path) {
    return kn_tensor_status(kn_module_variable(module, path)) == KN_OK;
}

static void assert_same_bits(kn_tensor a, kn_tensor b) {
    assert_values(kn_all_all(kn_equal(a, b)), 1);
}

/* "mixer" is a matrix that no layer owns. */
static kn_module *network(uint64_t seed) {
    kn_set_seed(seed);
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_module_add_parameter(model, "mixer", kn_random_uniform(KN_SHAPE(2, 32), -1, 1, NULL));
    kn_embedding_new(model, "table", 3, 64, NULL);
    kn_linear_new(model, "hidden", 64, 64, NULL);
    kn_linear_new(model, "head", 64, 3, NULL);
    kn_module_tie(model, "head.weight", kn_module_variable(model, "table.weight"));
    return model;
}

static kn_tensor run(const kn_module *model) {
    const kn_tensor y = kn_forward(model, kn_arange(0, 3, 1, NULL));
    assert_ok(kn_eval(y));
    return y;
}

static kn_status assign(const kn_weights *weights, const kn_module *model) {
    return kn_weights_assign(weights, &(kn_named_module){"net", model}, 1, NULL);
}

static kn_weights *weights_of(const kn_module *model) {
    kn_weights *weights = kn_weights_new();
    assert_ok(kn_weights_add_modules(weights, &(kn_named_module){"net", model}, 1));
    return weights;
}

/* The fixture must never change: it stands for the files that users have. */
static void a_file_of_version_1_is_read(void **state) {
    (void)state;
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    const kn_module *eight =
        kn_linear_new(model, "eight", 64, 2, &(kn_linear_options){.no_bias = true});
    const kn_module *four = kn_embedding_new(model, "four", 2, 64, NULL);
    assert_ok(kn_module_load(model, FIXTURE("quantized_v1"), NULL));
    const kn_tensor counts = kn_reshape(kn_arange(0, 128, 1, NULL), KN_SHAPE(2, 64));
    const kn_tensor scales = kn_add_scalar(kn_floor_divide_scalar(counts, 32), 1);
    assert_same_bits(kn_transpose(kn_forward(eight, kn_eye(64, 64, NULL)), 0, 1),
                     kn_mul(kn_sub_scalar(kn_mul_scalar(counts, 2), 128), scales));
    assert_same_bits(kn_forward(four, kn_arange(0, 2, 1, NULL)),
                     kn_mul(kn_sub_scalar(kn_remainder_scalar(counts, 15), 8), scales));
    kn_module_free(model);
}

static void a_fresh_model_takes_the_form_of_the_file(void **state) {
    (void)state;
    kn_module *saved = network(1), *fresh = network(2);
    assert_ok(kn_module_quantize(saved, KN_QUANTIZE_INT4,
                                 &(kn_quantize_options){.block_size = 64, .include = "hidden.*"}));
    assert_ok(kn_module_quantize(saved, KN_QUANTIZE_INT8, NULL));
    assert_ok(kn_module_save(saved, "file", NULL));
    assert_ok(kn_module_load(fresh, "file", NULL));
    const kn_tensor words = kn_module_variable(fresh, "table.weight.int8_v1");
    assert_true(kn_same_variable(words, kn_module_variable(fresh, "head.weight.int8_v1")));
    assert_true(has(fresh, "hidden.weight.int4_v1"));
    assert_same_bits(run(fresh), run(saved));

    /* A second load is an ordinary commit. */
    assert_ok(kn_module_load(fresh, "file", NULL));
    assert_true(kn_is_variable(words));
    kn_module_free(saved);
    kn_module_free(fresh);
}

static void a_quantized_set_and_a_quantized_model_agree(void **state) {
    (void)state;
    kn_module *source = network(1), *loaded = network(2);
    kn_weights *floats = weights_of(source);
    assert_ok(kn_weights_set_metadata(floats, "author", "me"));
    kn_weights *quantized = kn_weights_quantize(floats, KN_QUANTIZE_INT4, NULL);
    assert_string_equal(kn_weights_metadata(quantized, "author"), "me");
    assert_true(kn_is_absent(kn_weights_find(quantized, "net.mixer")));

    assert_ok(kn_module_quantize(source, KN_QUANTIZE_INT4, NULL));
    assert_ok(kn_module_quantize(loaded, KN_QUANTIZE_INT8, NULL));
    assert_ok(assign(quantized, loaded));
    assert_same_bits(run(loaded), run(source));
    assert_same_bits(
        kn_module_variable(loaded, "mixer"),
        kn_dequantize(kn_quantize(kn_module_variable(source, "mixer"), KN_QUANTIZE_INT4, NULL)));

    assert_ok(
        kn_assign(kn_module_variable(loaded, "hidden.weight.scales"), kn_zeros(KN_SHAPE(1), NULL)));
    assert_ok(assign(floats, loaded));
    assert_true(has(loaded, "hidden.weight.int4_v1"));
    assert_same_bits(run(loaded), run(source));
    assert_null(kn_weights_quantize(floats, 0, NULL));
    kn_weights_free(floats);
    kn_weights_free(quantized);
    kn_module_free(source);
    kn_module_free(loaded);
}

/* Assigns the quantized set of one network, and these tensors, to another. */
static void assert_refused(kn_named_tensor words, kn_named_tensor scales, kn_status status,
                           const char *text) {
    kn_module *source = network(1), *model = network(2);
    const kn_tensor before = run(model), weight = kn_module_variable(model, "head.weight");
    kn_linear_new(model, "extra", 32, 1, &(kn_linear_options){.no_bias = true});
    assert_ok(kn_module_quantize(source, KN_QUANTIZE_INT8, NULL));
    kn_weights *weights = weights_of(source);
    assert_ok(kn_weights_add(weights, (kn_named_tensor[]){words, scales}, 2));
    assert_fails(assign(weights, model), status, text);
    kn_module_free(kn_module_child(model, "extra"));
    assert_true(kn_is_trainable(weight) && !has(model, "head.weight.scales"));
    assert_same_bits(run(model), before);
    kn_weights_free(weights);
    kn_module_free(source);
    kn_module_free(model);
}

static void a_failed_load_leaves_the_layers_as_they_were(void **state) {
    (void)state;
    const kn_tensor words = kn_zeros(KN_SHAPE(1, 8), &(kn_tensor_options){.dtype = KN_I32});
    const kn_named_tensor scales = {"net.extra.weight.scales", kn_ones(KN_SHAPE(1, 1), NULL)};
    assert_refused((kn_named_tensor){"net.extra.weight.int8_v2", words}, scales,
                   KN_ERROR_UNSUPPORTED, "int8_v2");
    assert_refused((kn_named_tensor){"net.extra.weight.int4_v1", words}, scales, KN_ERROR_SHAPE,
                   "is [1, 64]");
    assert_refused((kn_named_tensor){"net.extra.weight.int8_v1", scales.tensor}, scales,
                   KN_ERROR_FORMAT, "must be i32");
    assert_refused((kn_named_tensor){"net.extra.weight.int8_v1", words},
                   (kn_named_tensor){"other", words}, KN_ERROR_FORMAT, "missing");
}

static void any_host_allocation_may_fail(void **state) {
    (void)state;
    kn_module *source = network(1);
    assert_ok(kn_module_quantize(source, KN_QUANTIZE_INT8, NULL));
    kn_weights *weights = weights_of(source);
    for (int loads = 0; loads < 2; loads++) {
        kn_module *model = network(1);
        int64_t successes = 0;
        for (;; successes += 1 + successes / 50) {
            kn_fail_allocation_after(successes);
            const kn_status status =
                loads ? assign(weights, model) : kn_module_quantize(model, KN_QUANTIZE_INT8, NULL);
            kn_fail_allocation_after(-1);
            if (status == KN_OK) break;
            assert_fails(status, KN_ERROR_MEMORY, "memory");
            assert_true(has(model, "table.weight") && has(model, "hidden.weight"));
        }
        assert_true(successes > 10);
        assert_same_bits(run(model), run(source));
        kn_module_free(model);
    }
    kn_weights_free(weights);
    kn_module_free(source);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_file_of_version_1_is_read),
        scratch_test(a_fresh_model_takes_the_form_of_the_file),
        scratch_test(a_quantized_set_and_a_quantized_model_agree),
        scratch_test(a_failed_load_leaves_the_layers_as_they_were),
        scratch_test(any_host_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
