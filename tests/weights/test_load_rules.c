/* Rules, reports, and the memory that a load takes. */
#include "base/memory.h"
#include "weights/scratch.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define SELECT(weights, ...)                                                                       \
    kn_weights_select(weights, (kn_weight_rule[]){__VA_ARGS__},                                    \
                      sizeof((kn_weight_rule[]){__VA_ARGS__}) / sizeof(kn_weight_rule))

static void rules_apply_in_order_to_files_and_tensors(void **state) {
    (void)state;
    const kn_tensor matrix = kn_from_f32((float[]){0, 1, 2, 3, 4, 2049}, KN_SHAPE(2, 3), NULL);
    const kn_named_tensor tensors[] = {{"net.h.0.w.w", matrix},
                                       {"net.h.0.mask", matrix},
                                       {"net.steps", kn_arange(0, 2, 1, NULL)},
                                       {"adam.w", matrix}};
    kn_weights *sets[2] = {kn_weights_new()};
    assert_ok(kn_weights_add(sets[0], tensors, KN_COUNT_OF(tensors)));
    assert_ok(kn_weights_save(sets[0], "a", NULL));
    sets[1] = kn_weights_load("a", NULL);
    for (int i = 0; i < 2; i++) {
        kn_weights *chosen = SELECT(sets[i], {.match = "net.*", .rename = "*", .only = true},
                                    {.match = "*mask", .skip = true},
                                    {.match = "h.*.*.w", .rename = "blocks.*.*_weight"},
                                    {.transpose = true, .dtype = KN_F16});
        assert_int_equal(kn_weights_count(chosen), 2);
        assert_int_equal(kn_tensor_dtype(kn_weights_find(chosen, "steps")), KN_I64);
        kn_module *model = kn_module_new(KN_ROOT, "model", "Model");
        kn_module *block = kn_module_new(kn_module_new(model, "blocks", "List"), NULL, "Block");
        const kn_tensor weight =
            kn_module_add_parameter(block, "w_weight", kn_zeros(KN_SHAPE(3, 2), NULL));
        assert_ok(kn_weights_assign(chosen, &(kn_named_module){.module = model}, 1,
                                    &(kn_load_options){.allow_unexpected = true}));
        assert_values(weight, 0, 3, 1, 4, 2, 2048);
        kn_module_free(model);
        kn_weights_free(chosen);
        assert_null(SELECT(sets[i], {.rename = "same"}));
        assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "\"same\" is taken");
        assert_null(SELECT(sets[i], {.skip = true}, {.match = "a", .rename = "*"}));
        assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "rule 1 is wrong");
        kn_weights_free(sets[i]);
    }
}

static void quantized_matrices_are_not_cast_or_transposed(void **state) {
    (void)state;
    kn_weights *weights = kn_weights_load(FIXTURE("quantized_v1"), NULL);
    kn_weights *cast = SELECT(weights, {.dtype = KN_F16});
    assert_int_equal(kn_tensor_dtype(kn_weights_find(cast, "four.weight.scales")), KN_F32);
    assert_null(SELECT(weights, {.transpose = true}));
    assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "is quantized");
    kn_weights_free(cast);
    kn_weights_free(weights);
}

#define HEARD_CAPACITY 128

static void hear(void *heard, kn_mismatch kind, const char *name) {
    const size_t length = strlen(heard);
    snprintf((char *)heard + length, HEARD_CAPACITY - length, "%d:%s ", (int)kind, name);
}

static void every_mismatch_is_reported(void **state) {
    (void)state;
    kn_module *model = kn_module_new(KN_ROOT, "model", "Model");
    const kn_tensor fitting =
        kn_module_add_parameter(model, "plain", kn_ones(KN_SHAPE(2, 3), NULL));
    kn_module_add_parameter(model, "big", kn_ones(KN_SHAPE(6), NULL));
    kn_module_add_parameter(model, "new", kn_ones(KN_SHAPE(1), NULL));
    char heard[HEARD_CAPACITY] = "";
    kn_load_options options = {
        .allow_missing = true, .allow_unexpected = true, .report = hear, .user = heard};
    assert_fails(kn_module_load(model, FOREIGN("arrays.npz"), &options), KN_ERROR_SHAPE, "\"big\"");
    assert_string_equal(heard, "3:big 1:new 2:fortran 2:scalar ");
    assert_values(fitting, 1, 1, 1, 1, 1, 1);

    const kn_tensor pending = kn_neg(fitting);
    options.rules = &(kn_weight_rule){.match = "big", .skip = true};
    options.rule_count = 1;
    assert_ok(kn_module_load(model, FOREIGN("arrays.npz"), &options));
    assert_values(fitting, 0, 1, 2, 3, 4, 5);
    assert_values(pending, -1, -1, -1, -1, -1, -1);
    kn_module_free(model);
}

/* A sanitizer's own memory would count. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define IS_SANITIZED true
#else
#define IS_SANITIZED false
#endif

/* The most kilobytes that were resident since the last call; -1 where the system does not tell. */
static long take_peak(void) {
    long peak = -1;
    char line[128];
    FILE *file = fopen("/proc/self/status", "re");
    if (!file) return -1;
    while (fgets(line, sizeof line, file)) {
        if (strncmp(line, "VmHWM:", strlen("VmHWM:")) == 0)
            peak = strtol(line + strlen("VmHWM:"), NULL, 10);
    }
    fclose(file);
    file = fopen("/proc/self/clear_refs", "we");
    if (!file) return -1;
    fputs("5", file);
    return fclose(file) == 0 ? peak : -1;
}

static void a_load_takes_little_beyond_the_model(void **state) {
    (void)state;
    enum { SIDE = 3300, FILE_KILOBYTES = SIDE * SIDE * 4 / 1024 };
    if (IS_SANITIZED || take_peak() < 0) skip();
    kn_module *model = kn_module_new(KN_ROOT, "model", "Model");
    const kn_scope scope = kn_scope_open();
    const kn_tensor counts = kn_arange(0, SIDE * SIDE, 1, &(kn_tensor_options){.dtype = KN_F32});
    const kn_tensor weight =
        kn_module_add_parameter(model, "w", kn_reshape(counts, KN_SHAPE(SIDE, SIDE)));
    kn_scope_close(scope);
    const char *paths[] = {"a.npz", "a.safetensors"};
    for (size_t transposes = 0; transposes < KN_COUNT_OF(paths); transposes++) {
        assert_ok(kn_module_save(model, paths[transposes], NULL));
        const kn_load_options options = {.rules = &(kn_weight_rule){.transpose = true},
                                         .rule_count = transposes};
        assert_ok(kn_device_trim(kn_default_device()));
        take_peak();
        const long before = take_peak();
        assert_ok(kn_module_load(model, paths[transposes], &options));
        assert_in_range(take_peak(), 0, before + FILE_KILOBYTES / 5);
    }
    const kn_tensor expected =
        kn_transpose(kn_reshape(kn_arange(0, SIDE * SIDE, 1, NULL), KN_SHAPE(SIDE, SIDE)), 0, 1);
    assert_values(kn_all(kn_flatten(kn_equal(weight, expected), 0, -1), KN_AXES(0), NULL), 1);
    kn_module_free(model);
}

static void a_new_model_takes_about_its_file(void **state) {
    (void)state;
    enum { SIDE = 4096, FLOAT_KILOBYTES = SIDE * SIDE * 4 / 1024 };
    if (IS_SANITIZED || take_peak() < 0) skip();
    for (int is_quantized = 0; is_quantized < 2; is_quantized++) {
        kn_module *saved = kn_linear_new(KN_ROOT, "layer", SIDE, SIDE, NULL);
        if (is_quantized) assert_ok(kn_module_quantize(saved, KN_QUANTIZE_INT8, NULL));
        assert_ok(kn_module_save(saved, "a.safetensors", NULL));
        kn_module_free(saved);
        assert_ok(kn_device_trim(kn_default_device()));
        take_peak();
        const long before = take_peak();
        kn_module *loaded = kn_linear_new(KN_ROOT, "layer", SIDE, SIDE, NULL);
        assert_ok(kn_module_load(loaded, "a.safetensors", NULL));
        const long file_kilobytes = is_quantized ? FLOAT_KILOBYTES * 9 / 32 : FLOAT_KILOBYTES;
        assert_in_range(take_peak(), 0, before + file_kilobytes * 4 / 3);
        kn_module_free(loaded);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(rules_apply_in_order_to_files_and_tensors),
        scratch_test(quantized_matrices_are_not_cast_or_transposed),
        scratch_test(every_mismatch_is_reported),
        scratch_test(a_load_takes_little_beyond_the_model),
        scratch_test(a_new_model_takes_about_its_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
