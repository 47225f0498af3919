/* Fused attention and its gradients, against the CPU. */
#include "against_cpu.h"

#include "support/default_device.h"

#include <kiln/attention.h>

#define FUSED 4 /* kernels: the forward pass, and one for each kn_grad */

typedef struct attention {
    gpu_kind gpu;
    kn_dtype dtype;
    int64_t batch, groups, group_heads, queries, keys, width, value_width;
    bool has_mask, has_bias;
    kn_attention_options options;
} attention;

/* With the heads inside the lines, as a projection leaves them. */
static kn_tensor heads_of(const attention *row, int64_t heads, int64_t lines, int64_t width) {
    const kn_tensor x = drawn_numbers(KN_SHAPE(row->batch, lines, heads, width), row->dtype, -8, 8);
    return kn_transpose(kn_div_scalar(x, 4), 1, 2);
}

static void attend(const void *given, kn_tensor *results) {
    const attention *row = given;
    const int64_t heads = row->groups * row->group_heads;
    const kn_tensor q = heads_of(row, heads, row->queries, row->width);
    const kn_tensor k = heads_of(row, row->groups, row->keys, row->width);
    const kn_tensor v = heads_of(row, row->groups, row->keys, row->value_width);
    kn_attention_options options = row->options;
    if (row->has_mask) { /* a quarter of the queries see nothing */
        const kn_tensor keys = drawn_numbers(KN_SHAPE(row->batch, 1, 1, row->keys), KN_BOOL, 0, 2);
        options.mask =
            kn_logical_and(keys, drawn_numbers(KN_SHAPE(row->queries, 1), KN_BOOL, 0, 3));
    }
    if (row->has_bias)
        options.bias = drawn_numbers(KN_SHAPE(heads, row->queries, row->keys), KN_F32, -3, 3);
    results[0] = kn_scaled_dot_product_attention(q, k, v, &options);
    const kn_tensor weighted =
        kn_mul(results[0], heads_of(row, heads, row->queries, row->value_width));
    results[1] = kn_grad(weighted, q);
    results[2] = kn_grad(weighted, k);
    results[3] = kn_grad(weighted, v);
}

static uint64_t fused_kernels_of(const attention *row) {
    return check_against_cpu(row->gpu, attend, row, row->dtype == KN_F32 ? 5e-5 : 5e-2,
                             "attention");
}

static void each_option_is_fused(void **state) {
    (void)state;
    static const attention rows[] = {
        {GPU_PLAIN, KN_F32, 2, 2, 1, 70, 131, 20, 9, .options = {.is_causal = false}},
        {GPU_PLAIN, KN_F32, 2, 2, 2, 150, 150, 16, 16, .options = {.is_causal = true}},
        {GPU_PLAIN, KN_F32, 2, 2, 1, 200, 100, 8, 8, .options = {.window = 30}},
        {GPU_PLAIN, KN_F32, 2, 1, 3, 33, 70, 70, 130, .has_mask = true, .has_bias = true,
         .options = {.is_causal = true, .window = 20, .softcap = 3, .dropout = 0.3}},
        {GPU_SAVING, KN_F32, 5, 1, 2, 70, 100, 8, 8, .options = {.window = 9}}, /* three rounds */
        {GPU_DISCRETE, KN_F16, 2, 2, 1, 65, 80, 40, 24, .has_mask = true}};
    for (size_t i = 0; i < KN_COUNT_OF(rows); i++)
        assert_int_equal(fused_kernels_of(&rows[i]), FUSED);
}

static void any_sizes_match(void **state) {
    (void)state;
    uint32_t seed = (uint32_t)number_from_environment("KILN_TEST_SEED", 1);
    for (int i = 0; i < (int)number_from_environment("KILN_TEST_COUNT", 5); i++) {
        attention row = {i % 3 ? GPU_SAVING : GPU_PLAIN, KN_F32, .batch = 2, .groups = 2};
        row.group_heads = draw(&seed, 1, 2);
        row.queries = draw(&seed, 16, 140);
        row.keys = draw(&seed, 16, 140);
        row.width = draw(&seed, 2, 64);
        row.value_width = draw(&seed, 2, 64);
        row.options.is_causal = draw(&seed, 0, 1);
        row.options.window = i % 2 * draw(&seed, 1, 100);
        assert_int_equal(fused_kernels_of(&row), FUSED);
    }
}

static void thousands_of_keys_match(void **state) {
    (void)state;
    const attention row = {GPU_PLAIN, KN_F32, 1, 1, 1, 16, 4200, 8, 8, .has_mask = false};
    assert_int_equal(fused_kernels_of(&row), FUSED);
}

static void a_few_queries_or_too_few_bindings_decompose(void **state) {
    (void)state;
    const attention decoding = {GPU_PLAIN, KN_F32, 1, 1, 1, 1, 40, 8, 8, .has_mask = false},
                    cramped = {GPU_CRAMPED, KN_F32, 1, 1, 1, 16, 16, 2, 2, .has_mask = false};
    assert_int_equal(fused_kernels_of(&decoding), 0);
    assert_int_equal(fused_kernels_of(&cramped), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_option_is_fused),
        cmocka_unit_test(any_sizes_match),
        cmocka_unit_test(thousands_of_keys_match),
        cmocka_unit_test(a_few_queries_or_too_few_bindings_decompose),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
