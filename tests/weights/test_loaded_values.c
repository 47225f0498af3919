/* A load gives a file's values, at most rounded, or an error. */
#include "base/memory.h"
#include "weights/scratch.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

typedef struct narrowing {
    double value;
    kn_dtype from, to;
    double result; /* NAN if it is refused */
} narrowing;

static const narrowing cases[] = {
    {100000, KN_F32, KN_I8, NAN},
    {100000, KN_F32, KN_F16, NAN},
    {-65520, KN_F32, KN_F16, NAN},
    {1e300, KN_F64, KN_F32, NAN},
    {3.4e38, KN_F32, KN_BF16, NAN},
    {1e5, KN_BF16, KN_F16, NAN},
    {0.5, KN_F32, KN_I32, NAN},
    {NAN, KN_F32, KN_I64, NAN},
    {INFINITY, KN_F16, KN_U64, NAN},
    {-1, KN_I8, KN_U64, NAN},
    {200, KN_U8, KN_I8, NAN},
    {0x1p31, KN_I64, KN_I32, NAN},
    {0x1p63, KN_F64, KN_I64, NAN},
    {0x1p64, KN_F32, KN_U64, NAN},
    {2, KN_I32, KN_BOOL, NAN},
    {257, KN_I16, KN_BF16, NAN},
    {-128, KN_F32, KN_I8, -128},
    {65519, KN_F32, KN_F16, 65504},
    {1e-30, KN_F32, KN_F16, 0},
    {1, KN_F32, KN_BOOL, 1},
    {-0x1p63, KN_F64, KN_I64, -0x1p63},
    {-7, KN_I64, KN_F16, -7},
    {-INFINITY, KN_F32, KN_F16, -INFINITY},
};

enum { FROM_SAFETENSORS, FROM_TORCH, FROM_A_SET, FROM_A_TABLE, ROUTE_COUNT };

static kn_status load_by(int route, kn_module *model, kn_tensor x) {
    const kn_named_tensor items[] = {{"first", kn_ones(KN_SHAPE(1), NULL)}, {"x", x}};
    uint64_t bits;
    assert_ok(kn_read(x, kn_tensor_dtype(x), &bits, 1));
    static const float one = 1;
    static uint64_t stored[KN_COUNT_OF(cases)], used;
    if (route == FROM_A_TABLE) {
        stored[used] = bits;
        const kn_embedded_tensor table[] = {{"x", kn_tensor_dtype(x), {1, {1}}, &stored[used++]},
                                            {"first", KN_F32, {1, {1}}, &one}};
        return kn_module_load_embedded(model, &(kn_embedded_weights){table, 2});
    }
    kn_weights *weights = kn_weights_new();
    assert_ok(kn_weights_add(weights, items, 2));
    const char *path = route == FROM_TORCH ? "w.pt" : "w.safetensors";
    assert_ok(kn_weights_save(weights, path, NULL));
    const kn_status status =
        route == FROM_A_SET
            ? kn_weights_assign(weights, &(kn_named_module){.module = model}, 1, NULL)
            : kn_module_load(model, path, NULL);
    kn_weights_free(weights);
    return status;
}

static kn_tensor tensor_of(const narrowing *item) {
    return kn_from_data(&item->value, KN_F64, KN_SHAPE(1),
                        &(kn_tensor_options){.dtype = item->from});
}

static void a_variable_gets_the_value_or_keeps_its_own(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(cases) * ROUTE_COUNT; i++) {
        const narrowing *item = &cases[i / ROUTE_COUNT];
        kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
        const kn_tensor first = kn_module_add_buffer(model, "first", kn_zeros(KN_SHAPE(1), NULL));
        const kn_tensor x = kn_module_add_buffer(
            model, "x", kn_zeros(KN_SHAPE(1), &(kn_tensor_options){.dtype = item->to}));
        const kn_status status = load_by((int)(i % ROUTE_COUNT), model, tensor_of(item));
        const bool is_refused = isnan(item->result);
        assert_fails(status, is_refused ? KN_ERROR_TYPE : KN_OK, is_refused ? "\"x\": the " : "");
        assert_values(first, !is_refused);
        assert_values(x, is_refused ? 0 : item->result);
        kn_module_free(model);
    }
}

static void npy_files_and_rules_are_held_to_the_same(void **state) {
    (void)state;
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        assert_ok(kn_npy_save(tensor_of(&cases[i]), "x.npy"));
        const kn_tensor x = kn_npy_load("x.npy", &(kn_tensor_options){.dtype = cases[i].to});
        if (isnan(cases[i].result))
            assert_fails(kn_tensor_status(x), KN_ERROR_TYPE, "does not fit");
        else
            assert_values(x, cases[i].result);
    }
    const kn_weight_rule halve = {.dtype = KN_F16};
    assert_ok(kn_npy_save(kn_full(KN_SHAPE(1), 1e5, NULL), "x.npy"));
    kn_weights *file =
        kn_weights_load("x.npy", &(kn_load_options){.rules = &halve, .rule_count = 1});
    assert_fails(kn_weights_save(file, "y.pt", NULL), KN_ERROR_TYPE, "100000 does not fit f16");
    assert_fails(kn_tensor_status(kn_weights_at(file, 0).tensor), KN_ERROR_TYPE, "does not fit");
    kn_weights *loose = kn_weights_new();
    assert_ok(kn_weights_add(loose, &(kn_named_tensor){"x", kn_npy_load("x.npy", NULL)}, 1));
    assert_null(kn_weights_select(loose, &halve, 1));
    assert_int_equal(kn_error_status(), KN_ERROR_TYPE);
    assert_int_equal(count_files(), 1);
    kn_weights_free(file);
    kn_weights_free(loose);
}

static void an_infinity_is_not_quantized(void **state) {
    (void)state;
    kn_weights *weights = kn_weights_new();
    const kn_tensor mask = kn_triu(kn_full(KN_SHAPE(32, 32), -INFINITY, NULL), 1);
    assert_ok(kn_weights_add(weights, &(kn_named_tensor){"mask", mask}, 1));
    assert_null(kn_weights_quantize(weights, KN_QUANTIZE_INT8, NULL));
    assert_fails(kn_error_status(), KN_ERROR_TYPE, "\"mask\" holds");
    kn_weights_free(weights);
}

/* Each file has every byte in each type, and PyTorch's own widening as NAME.wide. */
static void floats_of_8_bits_are_widened(void **state) {
    (void)state;
    const char *paths[] = {FOREIGN("float8.pt"), FOREIGN("float8.safetensors")};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_weights *weights = kn_weights_load(paths[i], NULL);
        assert_int_equal(kn_weights_count(weights), 10);
        for (size_t j = 0; j < kn_weights_count(weights); j++) {
            const kn_named_tensor item = kn_weights_at(weights, j);
            if (strstr(item.name, ".wide")) continue;
            char name[64];
            snprintf(name, sizeof name, "%s.wide", item.name);
            double got[256], expected[256];
            assert_int_equal(kn_tensor_dtype(item.tensor), KN_BF16);
            assert_ok(kn_read_f64(item.tensor, got, 256));
            assert_ok(kn_read_f64(kn_weights_find(weights, name), expected, 256));
            for (int k = 0; k < 256; k++) assert_close(got[k], expected[k], 0);
        }
        kn_weights_free(weights);
    }
}

/* Each file has "w", and tensors that Kiln cannot hold. */
static void a_strange_tensor_blocks_only_itself(void **state) {
    (void)state;
    const char *paths[] = {FOREIGN("strange.safetensors"), FOREIGN("strange.pt"),
                           FOREIGN("strange_legacy.pt"), FOREIGN("strange.npz")};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
        const kn_tensor w = kn_module_add_buffer(model, "w", kn_zeros(KN_SHAPE(2), NULL));
        const kn_load_options lenient = {.allow_unexpected = true};
        assert_ok(kn_module_load(model, paths[i], &lenient));
        assert_values(w, 1, 2);
        kn_module_add_buffer(model, "complex", kn_zeros(KN_SHAPE(2), NULL));
        assert_fails(kn_module_load(model, paths[i], &lenient), KN_ERROR_UNSUPPORTED,
                     "\"complex\" has the type");
        kn_weights *all = kn_weights_load(paths[i], NULL);
        kn_weights *chosen = kn_weights_select(all, &(kn_weight_rule){"w", .only = true}, 1);
        assert_fails(kn_weights_save(all, "out", NULL), KN_ERROR_UNSUPPORTED, "skip that tensor");
        assert_fails(kn_tensor_status(kn_weights_find(all, "complex")), KN_ERROR_UNSUPPORTED,
                     "lacks");
        assert_ok(kn_weights_save(chosen, "out", NULL));
        kn_weights_free(all);
        kn_weights_free(chosen);
        kn_module_free(model);
    }
}

/* Parts of this are larger than a window, and the rows of the second lie far apart. */
static void large_transposed_tensors_are_read_in_parts(void **state) {
    (void)state;
    const int64_t rows[] = {701, 3}, columns[] = {1003, 400001};
    for (size_t i = 0; i < KN_COUNT_OF(rows); i++) {
        const kn_tensor x =
            kn_reshape(kn_arange(0, rows[i] * columns[i], 1, NULL), KN_SHAPE(rows[i], columns[i]));
        assert_ok(kn_npy_save(x, "x.npy"));
        kn_weights *weights = kn_weights_load(
            "x.npy",
            &(kn_load_options){.rules = &(kn_weight_rule){.transpose = true}, .rule_count = 1});
        assert_values(kn_all_all(kn_equal(kn_weights_at(weights, 0).tensor, kn_transpose(x, 0, 1))),
                      1);
        kn_weights_free(weights);
    }
}

static void a_pt_files_tensors_start_at_multiples_of_64(void **state) {
    (void)state;
    const char *texts[] = {"first tensor", "another", "the last of them"};
    kn_weights *weights = kn_weights_new();
    for (size_t i = 0; i < KN_COUNT_OF(texts); i++) {
        const kn_tensor bytes =
            kn_from_data(texts[i], KN_U8, KN_SHAPE((int64_t)strlen(texts[i])), NULL);
        assert_ok(kn_weights_add(weights, &(kn_named_tensor){(char[]){texts[i][0], 0}, bytes}, 1));
    }
    assert_ok(kn_weights_save(weights, "w.pt", NULL));
    const small_file file = read_small_file("w.pt");
    for (size_t i = 0; i < KN_COUNT_OF(texts); i++) {
        const char *found = memmem(file.bytes, file.size, texts[i], strlen(texts[i]));
        assert_true(found && (found - file.bytes) % 64 == 0);
    }
    kn_weights_free(weights);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scratch_test(a_variable_gets_the_value_or_keeps_its_own),
        scratch_test(npy_files_and_rules_are_held_to_the_same),
        scratch_test(an_infinity_is_not_quantized),
        scratch_test(floats_of_8_bits_are_widened),
        scratch_test(a_strange_tensor_blocks_only_itself),
        scratch_test(large_transposed_tensors_are_read_in_parts),
        scratch_test(a_pt_files_tensors_start_at_multiples_of_64),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
