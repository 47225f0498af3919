/* Quantized weights lie in memory as the kernels read them, and still save and load as variables.
 */
#include "base/memory.h"
#include "base/shape.h"
#include "onnx/fixture.h"

#include <stdio.h>
#include <stdlib.h>

#define SAVED KILN_BUILD_DIR "/onnx-quantized.safetensors"

typedef struct sample {
    kn_module *model;
    kn_weights *answers;
} sample;

static sample open_sample(const char *path) {
    const sample s = {kn_onnx_load(KN_ROOT, "model", path, NULL), answers_for(path)};
    assert_ok(kn_module_status(s.model));
    return s;
}

static void close_sample(sample s) {
    kn_weights_free(s.answers);
    kn_module_free(s.model);
}

static kn_tensor stored(sample s, const char *name) {
    return kn_to(kn_weights_find(s.answers, name), kn_default_device());
}

static kn_tensor output_of(sample s) {
    kn_named_tensor outputs[MAX_PORTS];
    assert_ok(run_on(s.model, s.answers, outputs));
    return outputs[0].tensor;
}

static void check_matches(kn_tensor x, kn_tensor expected) {
    double *numbers = read_all(expected);
    check_holds(x, numbers, (size_t)kn_tensor_count(expected), 1e-4, __FILE__, __LINE__);
    free(numbers);
}

static kn_status assign_only(sample s, const char *name, kn_tensor value) {
    kn_weights *weights = kn_weights_new();
    assert_ok(kn_weights_add(weights, &(kn_named_tensor){name, value}, 1));
    const kn_status status = kn_weights_assign(weights, &(kn_named_module){"", s.model}, 1,
                                               &(kn_load_options){.allow_missing = true});
    kn_weights_free(weights);
    return status;
}

static void weights_survive_a_save_and_a_load(void **state) {
    (void)state;
    const char *paths[] = {MODELS "qdq_matmul.onnx", MODELS "blocked_uint4_with_zero_points.onnx"};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        const sample s = open_sample(paths[i]);
        const kn_tensor expected = stored(s, "output.0"), w = kn_module_variable(s.model, "w");
        check_matches(output_of(s), expected);
        assert_ok(kn_module_save(s.model, SAVED, NULL));
        assert_ok(assign_only(s, "w", kn_zeros_like(w)));
        assert_holds(kn_greater_scalar(kn_max_all(kn_abs(kn_sub(output_of(s), expected))), 0.01), 0,
                     1);
        assert_ok(kn_module_load(s.model, SAVED, NULL));
        check_matches(output_of(s), expected);
        close_sample(s);
    }
    remove(SAVED);
}

/* The file's zero points are all 0, and so are left out of the product. */
static void new_zero_points_count(void **state) {
    (void)state;
    const sample s = open_sample(MODELS "qdq_matmul.onnx");
    const kn_tensor_options bytes = {.dtype = KN_I8};
    assert_ok(assign_only(s, "w", kn_full(KN_SHAPE(70, 66), 5, &bytes)));
    assert_holds(kn_greater_scalar(kn_max_all(output_of(s)), 0), 0, 1);
    assert_ok(assign_only(s, "wz", kn_full(KN_SHAPE(66), 5, &bytes)));
    assert_filled(output_of(s), (size_t)2 * 3 * 66, 0);
    close_sample(s);
}

static void check_widened(const char *path, kn_dtype dtype, double lowest) {
    const sample s = open_sample(path);
    assert_string_equal(KN_SHAPE_TEXT(kn_tensor_shape(kn_module_variable(s.model, "w"))),
                        "[35, 8]");
    const kn_tensor x = stored(s, "x");
    /* Ones in the first block reveal its scales. */
    const kn_tensor block =
        kn_less_scalar(kn_reshape(kn_arange(0, 64, 1, NULL), KN_SHAPE(64, 1)), 32);
    const kn_tensor ones = kn_expand(kn_cast(block, dtype), KN_SHAPE(64, 35));
    assert_ok(assign_only(s, "w", ones));
    const kn_tensor scales = kn_keep(kn_div(
        output_of(s), kn_sum(kn_narrow(x, 1, 0, 32), KN_AXES(1), &(kn_reduce_options){true})));
    const kn_tensor counted = kn_reshape(kn_arange(0, (int64_t)64 * 35, 1, NULL), KN_SHAPE(64, 35));
    const kn_tensor weight = kn_mul(kn_add_scalar(kn_remainder_scalar(counted, 16), lowest), block);
    assert_ok(assign_only(s, "w", kn_cast(weight, dtype)));
    check_matches(output_of(s), kn_mul(kn_matmul(x, kn_cast(weight, KN_F32)), scales));
    assert_fails(assign_only(s, "w", kn_narrow(ones, 0, 0, 32)), KN_ERROR_SHAPE, "misshapen");
    kn_release(scales);
    close_sample(s);
}

/* Kiln 0.1 saved int4 weights with a byte for each element. */
static void widened_weights_load_as_words(void **state) {
    (void)state;
    check_widened(MODELS "blocked_int4.onnx", KN_I8, -8);
    check_widened(MODELS "blocked_uint4.onnx", KN_U8, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(weights_survive_a_save_and_a_load),
        scoped_test(new_zero_points_count),
        scoped_test(widened_weights_load_as_words),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
