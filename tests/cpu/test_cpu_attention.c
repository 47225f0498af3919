/* The fused attention kernels, against the decomposition in f64. */
#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RESULTS = 4 };

typedef enum bias_kind { NO_BIAS, FULL_BIAS, KEY_BIAS, EXTREME_ROWS, HIDDEN_ENDS } bias_kind;

typedef struct problem {
    int64_t batch, heads, groups, queries, keys, width, value_width;
    bool is_causal;
    bias_kind bias;
    int64_t window;
    double softcap;
} problem;

/* Stored with the heads inside the tokens, as a projection leaves them. bf16 holds each value. */
static kn_tensor noise(int64_t batch, int64_t heads, int64_t tokens, int64_t width) {
    const kn_tensor x = kn_random_normal(KN_SHAPE(batch, tokens, heads, width), 0, 1, NULL);
    const kn_tensor coarse = kn_div_scalar(kn_round(kn_mul_scalar(x, 32)), 32);
    assert_ok(kn_eval(coarse));
    return kn_transpose(coarse, 1, 2);
}

/* Row 1 sees nothing, row 2 only late keys, and row 3 has scores that rounding makes equal. */
static kn_tensor extreme_rows(const problem *p) {
    const kn_tensor row = kn_unsqueeze(kn_arange(0, p->queries, 1, NULL), 1),
                    is_early = kn_less_scalar(kn_arange(0, p->keys, 1, NULL), (double)p->keys - 2);
    const kn_tensor is_hidden =
        kn_logical_or(kn_equal_scalar(row, 1), kn_logical_and(kn_equal_scalar(row, 2), is_early));
    return kn_where(is_hidden, kn_full(KN_SCALAR_SHAPE, -INFINITY, NULL),
                    kn_mul_scalar(kn_equal_scalar(row, 3), -1e30));
}

/* As a cache that is padded on the left and half full. */
static kn_tensor hidden_ends(const problem *p) {
    const kn_tensor key = kn_arange(0, p->keys, 1, NULL);
    return kn_where(
        kn_logical_or(kn_less_scalar(key, 21), kn_greater_scalar(key, (double)p->keys / 2)),
        kn_full(KN_SCALAR_SHAPE, -INFINITY, NULL), noise(p->batch, 1, 1, p->keys));
}

static kn_tensor bias_of(const problem *p, kn_dtype dtype) {
    switch (p->bias) {
    case FULL_BIAS: return kn_cast(noise(1, p->heads, p->queries, p->keys), dtype);
    case KEY_BIAS: return noise(p->batch, 1, 1, p->keys);
    case EXTREME_ROWS: return extreme_rows(p);
    case HIDDEN_ENDS: return hidden_ends(p);
    default: return KN_ABSENT;
    }
}

/* y and the gradients of q, k and v, joined. */
static kn_tensor solve(const problem *p, kn_dtype dtype) {
    kn_set_seed(5);
    kn_tensor inputs[3];
    for (int i = 0; i < 3; i++) {
        inputs[i] = kn_variable_new(
            kn_cast(noise(p->batch, i ? p->groups : p->heads, i ? p->keys : p->queries,
                          i == 2 ? p->value_width : p->width),
                    dtype),
            &(kn_variable_options){.trainable = true});
    }
    const kn_tensor g = noise(p->batch, p->heads, p->queries, p->value_width);
    const kn_attention_options options = {.is_causal = p->is_causal,
                                          .bias = bias_of(p, dtype),
                                          .window = p->window,
                                          .softcap = p->softcap};
    const kn_step step = kn_step_begin();
    const kn_tensor y = kn_scaled_dot_product_attention(inputs[0], inputs[1], inputs[2], &options);
    const kn_gradients gradients = kn_backward(kn_sum_all(kn_mul(y, g)));
    kn_tensor results[RESULTS] = {kn_flatten(y, 0, -1)};
    for (int i = 0; i < 3; i++)
        results[i + 1] = kn_flatten(kn_gradient(gradients, inputs[i]), 0, -1);
    const kn_tensor kept = kn_keep(kn_cat(results, RESULTS, 0));
    assert_ok(kn_step_end(step));
    for (int i = 0; i < 3; i++) kn_release(inputs[i]);
    const kn_tensor joined = kn_cast(kn_add_scalar(kept, 0), KN_F64);
    kn_release(kept);
    return joined;
}

/* In 16 bits, y is rounded before its gradient is taken. */
static void check_problems(const problem *problems, size_t problem_count) {
    static const struct {
        kn_dtype dtype;
        double tolerance;
    } types[] = {{KN_F32, 1e-5}, {KN_F16, 4e-3}, {KN_BF16, 3e-2}};
    for (const problem *p = problems; p < problems + problem_count; p++) {
        double *expected = read_all(solve(p, KN_F64));
        for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
            assert_ok(kn_set_threads(1));
            const kn_tensor alone = solve(p, types[i].dtype);
            const size_t count = (size_t)kn_tensor_count(alone);
            check_holds(alone, expected, count, types[i].tolerance, __FILE__, __LINE__);
            double *same = read_all(alone);
            for (int threads = 2; threads < 8; threads = threads == 3 ? 7 : threads + 1) {
                assert_ok(kn_set_threads(threads));
                check_holds(solve(p, types[i].dtype), same, count, 0, __FILE__, __LINE__);
            }
            free(same);
        }
        free(expected);
    }
}

static void test_tiles_match_the_decomposition_at_any_thread_count(void **state) {
    (void)state;
    static const problem problems[] = {
        {2, 2, 2, 8, 2, 1, 1, false, NO_BIAS, 0, 0},
        {2, 4, 2, 33, 50, 5, 19, true, NO_BIAS, 0, 0},
        {1, 2, 1, 131, 201, 17, 8, true, KEY_BIAS, 0, 0},
        {1, 1, 1, 200, 97, 32, 33, true, FULL_BIAS, 0, 0},
        {2, 3, 3, 41, 99, 16, 3, false, FULL_BIAS, 0, 0},
        {1, 1, 1, 37, 195, 8, 8, false, EXTREME_ROWS, 0, 0},
        {1, 2, 1, 230, 230, 8, 8, true, NO_BIAS, 40, 0},
        {1, 1, 1, 250, 101, 5, 3, false, KEY_BIAS, 6, 1.5},
        {1, 1, 1, 41, 300, 4, 4, false, NO_BIAS, 70, 2},
        {1, 1, 1, 150, 180, 72, 80, false, HIDDEN_ENDS, 0, 0},
    };
    check_problems(problems, sizeof problems / sizeof *problems);
}

static void test_few_queries_match_the_decomposition_at_any_thread_count(void **state) {
    (void)state;
    static const problem problems[] = {
        {1, 1, 1, 1, 8, 1, 1, false, NO_BIAS, 0, 0},
        {1, 8, 2, 1, 700, 64, 64, false, NO_BIAS, 0, 0},
        {2, 9, 3, 1, 1030, 32, 48, false, HIDDEN_ENDS, 0, 0},
        {3, 2, 2, 1, 257, 16, 80, false, KEY_BIAS, 0, 2},
        {2, 4, 2, 1, 77, 5, 19, false, FULL_BIAS, 0, 0},
        {1, 7, 1, 5, 300, 40, 16, false, FULL_BIAS, 0, 0},
        {1, 1, 1, 5, 600, 8, 8, false, EXTREME_ROWS, 0, 0},
        {1, 2, 2, 7, 300, 16, 16, true, NO_BIAS, 3, 0},
        {1, 2, 1, 8, 65, 16, 3, false, KEY_BIAS, 2, 0},
    };
    check_problems(problems, sizeof problems / sizeof *problems);
}

static void test_the_scores_are_never_stored(void **state) {
    (void)state;
    enum { TOKENS = 1024 };
    static const kn_dtype types[] = {KN_F32, KN_F16, KN_BF16};
    assert_ok(kn_set_threads(1));
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        kn_device_stats before, after;
        assert_ok(kn_device_reset_peak(kn_default_device()));
        assert_ok(kn_device_get_stats(kn_default_device(), &before));
        assert_ok(kn_eval(
            solve(&(problem){1, 1, 1, TOKENS, TOKENS, 4, 4, true, NO_BIAS, 0, 0}, types[i])));
        assert_ok(kn_device_get_stats(kn_default_device(), &after));
        assert_in_range(after.peak_bytes - before.live_bytes, 1,
                        sizeof(float) * TOKENS * TOKENS / 4);
    }
}

int main(void) {
    kn_set_fusion(true);
    const struct CMUnitTest tests[] = {
        scoped_test(test_tiles_match_the_decomposition_at_any_thread_count),
        scoped_test(test_few_queries_match_the_decomposition_at_any_thread_count),
        scoped_test(test_the_scores_are_never_stored),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
