/* The KV cache: decoding equals the whole forward pass, needs no new plans or memory, and survives
 * failures. */
#include "base/memory.h"
#include "support/torch_cases.h"
#include "support/values.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum { BATCH = 2, WIDTH = 8, HEADS = 2, GROUPS = 1, LAYERS = 2, CAPACITY = 40 };

static bool is_on_cpu(void) {
    return strcmp(kn_device_name(kn_default_device()), "cpu") == 0;
}

static kn_module *small_gpt(int layers) {
    kn_set_seed(3);
    return kn_transformer_encoder_new(KN_ROOT, "gpt", WIDTH, HEADS, layers,
                                      &(kn_transformer_options){.feedforward_width = 4,
                                                                .norm_first = true,
                                                                .batch_first = true,
                                                                .groups = GROUPS,
                                                                .is_rotary = true});
}

static kn_kv_cache *small_cache(int layers, int64_t capacity) {
    return kn_kv_cache_new(layers, KN_SHAPE(BATCH, GROUPS, capacity, WIDTH / HEADS), NULL);
}

static void assert_same(kn_tensor actual, kn_tensor expected) {
    double *values = read_all(expected);
    check_holds(actual, values, (size_t)kn_tensor_count(expected), 1e-5, __FILE__, __LINE__);
    free(values);
}

static void test_cached_decoding_equals_the_whole_forward(void **state) {
    (void)state;
    enum { LENGTH = 6 };
    kn_module *model = small_gpt(LAYERS);
    kn_kv_cache *cache = small_cache(LAYERS, CAPACITY);
    const kn_tensor x = pattern_tensor(KN_F32, KN_SHAPE(BATCH, LENGTH, WIDTH), 1);
    const bool is_padding[BATCH][CAPACITY] = {{false}, {false, true}};
    const kn_tensor padding = kn_from_data(is_padding, KN_BOOL, KN_SHAPE(BATCH, CAPACITY), NULL);
    kn_attention_forward_options options = {.is_causal = true,
                                            .key_padding_mask = kn_narrow(padding, 1, 0, LENGTH)};
    const kn_tensor whole = kn_transformer_encoder_forward(model, x, &options);
    options.key_padding_mask = padding;
    options.cache = cache;

    /* What it held before a reset is forgotten, even NaN. */
    assert_ok(kn_eval(kn_transformer_encoder_forward(
        model, kn_full(KN_SHAPE(BATCH, 2, WIDTH), NAN, NULL), &options)));
    assert_ok(kn_kv_cache_reset(cache));
    for (int64_t start = 0, count = 0; start < LENGTH; start += count) {
        count = start % 4 == 0 ? 2 : 1;
        assert_int_equal(kn_kv_cache_length(cache, LAYERS - 1), start);
        assert_same(kn_transformer_encoder_forward(model, kn_narrow(x, 1, start, count), &options),
                    kn_narrow(whole, 1, start, count));
    }
    kn_kv_cache_free(cache);
    kn_module_free(model);
}

/* Keys of 0 weigh all values alike, so this gives the mean of those that the cache holds. */
static kn_tensor append(kn_kv_cache *cache, kn_tensor values) {
    const int64_t count = kn_tensor_count(values);
    return kn_cached_attention(cache, 0, kn_ones(KN_SHAPE(1, 1, 1, 2), NULL),
                               kn_zeros(KN_SHAPE(1, 1, count, 2), NULL),
                               kn_reshape(values, KN_SHAPE(1, 1, count, 1)), NULL);
}

static void test_a_failure_leaves_the_cache_as_it_was(void **state) {
    (void)state;
    kn_kv_cache *cache = kn_kv_cache_new(1, KN_SHAPE(1, 1, 3, 2),
                                         &(kn_kv_cache_options){.value_width = 1, .dtype = KN_F16});
    assert_int_equal(kn_kv_cache_capacity(cache), 3);
    assert_holds(append(cache, VECTOR(1, 3)), 1e-6, 2);
    assert_fails(kn_tensor_status(append(cache, VECTOR(9, 9))), KN_ERROR_INDEX,
                 "holds 2 of 3 tokens and has no room for 2 more");

    const kn_step step = kn_step_begin();
    append(cache, VECTOR(100));
    assert_int_equal(kn_kv_cache_length(cache, 0), 3);
    kn_add(VECTOR(1, 2), VECTOR(1, 2, 3));
    assert_fails(kn_step_end(step), KN_ERROR_SHAPE, "kn_add");
    assert_int_equal(kn_kv_cache_length(cache, 0), 2);
    assert_holds(append(cache, VECTOR(8)), 1e-6, 4);
    kn_kv_cache_free(cache);
}

static void test_misuse_is_refused(void **state) {
    (void)state;
    assert_null(kn_kv_cache_new(1, KN_SHAPE(2, 3), NULL));
    assert_fails(kn_kv_cache_reset(NULL), KN_ERROR_ARGUMENT, "not 1 and [2, 3]");
    assert_int_equal(kn_kv_cache_length(NULL, 0), -1);
    assert_null(kn_kv_cache_new(1, KN_SHAPE(1, 1, 1, 1), &(kn_kv_cache_options){.dtype = KN_I32}));
    assert_fails(kn_tensor_status(append(NULL, VECTOR(1))), KN_ERROR_TYPE, "floating-point");

    kn_module *model = small_gpt(2);
    kn_kv_cache *cache = small_cache(1, 4);
    assert_fails(kn_tensor_status(append(cache, VECTOR(1))), KN_ERROR_SHAPE, "[2, 1, 4, 4]");
    assert_fails(kn_tensor_status(kn_transformer_encoder_forward(
                     model, kn_zeros(KN_SHAPE(BATCH, 1, WIDTH), NULL),
                     &(kn_attention_forward_options){.cache = cache})),
                 KN_ERROR_INDEX, "has no layer 1");
    assert_int_equal(kn_kv_cache_length(cache, 0), 0);
    kn_kv_cache_free(cache);
    kn_module_free(model);
}

static kn_status generate(const kn_module *model, kn_kv_cache *cache, float *token) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor y = kn_transformer_encoder_forward(
        model, kn_from_f32(token, KN_SHAPE(BATCH, 1, WIDTH), NULL),
        &(kn_attention_forward_options){.is_causal = true, .cache = cache});
    const kn_status status = kn_read_f32(kn_tanh(y), token, (size_t)BATCH * WIDTH);
    kn_scope_close(scope);
    return status;
}

/* A software GPU takes too long for the thousand. */
static void test_generating_needs_no_new_plan_or_memory(void **state) {
    (void)state;
    const int tokens = is_on_cpu() ? 1000 : CAPACITY, warm_up = is_on_cpu() ? 516 : 4;
    kn_module *model = small_gpt(1);
    kn_kv_cache *cache = small_cache(1, tokens);
    float token[BATCH * WIDTH] = {1};
    kn_device_stats before, after;
    for (int i = 0; i < warm_up; i++) assert_ok(generate(model, cache, token));
    assert_ok(kn_device_get_stats(kn_default_device(), &before));
    for (int i = warm_up; i < tokens; i++) assert_ok(generate(model, cache, token));
    assert_ok(kn_device_get_stats(kn_default_device(), &after));
    assert_int_equal(kn_kv_cache_length(cache, 0), tokens);
    assert_true(isfinite(token[0]));
    assert_int_equal(after.plans_built, before.plans_built);
    assert_int_equal(after.updates_moved, before.updates_moved);
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.live_bytes, before.live_bytes);
    assert_true(after.reserved_bytes <= before.reserved_bytes);
    kn_kv_cache_free(cache);
    kn_module_free(model);
}

static void test_a_token_takes_no_memory_in_proportion_to_the_capacity(void **state) {
    (void)state;
    enum { LARGE = 1 << 16, FIRST = 63 };
    const kn_device device = kn_default_device();
    for (kn_dtype dtype = KN_BF16; dtype <= KN_F32; dtype++) {
        kn_kv_cache *cache = kn_kv_cache_new(
            1, KN_SHAPE(1, 1, LARGE, 2), &(kn_kv_cache_options){.value_width = 1, .dtype = dtype});
        kn_device_stats before, after;
        assert_ok(kn_device_reset_peak(device));
        assert_ok(kn_device_get_stats(device, &before));
        assert_holds(append(cache, kn_ones(KN_SHAPE(FIRST), NULL)), 1e-6, 1);
        assert_holds(append(cache, VECTOR(65)), 1e-6, 2);
        assert_holds(append(cache, VECTOR(67)), 1e-6, 3);
        assert_ok(kn_device_get_stats(device, &after));
        assert_true(after.peak_bytes < before.live_bytes + LARGE);
        kn_kv_cache_free(cache);
    }
}

static void test_masks_and_biases_have_the_size_of_the_capacity(void **state) {
    (void)state;
    enum { PLACES = 100 };
    kn_kv_cache *cache = kn_kv_cache_new(1, KN_SHAPE(1, 1, PLACES, 1), NULL);
    const kn_tensor places = kn_arange(0, PLACES, 1, &(kn_tensor_options){.dtype = KN_F32});
    const kn_tensor query = kn_zeros(KN_SHAPE(1, 1, 1, 1), NULL),
                    values = kn_reshape(VECTOR(100, 3, 6), KN_SHAPE(1, 1, 3, 1));
    kn_attention_options options = {.mask = kn_greater_scalar(places, 0),
                                    .bias = kn_mul_scalar(places, log(2))};
    assert_holds(kn_cached_attention(cache, 0, query, values, values, &options), 1e-5, 5);
    options.bias = kn_narrow(places, 0, 0, PLACES - 1);
    assert_fails(kn_tensor_status(kn_cached_attention(cache, 0, query, values, values, &options)),
                 KN_ERROR_SHAPE, "[99]");
    kn_kv_cache_free(cache);
}

typedef struct session {
    const kn_module *model;
    int tokens;
    float token[BATCH * WIDTH];
    kn_status status;
} session;

static void *serve(void *argument) {
    session *own = argument;
    kn_kv_cache *cache = small_cache(1, CAPACITY);
    own->status = cache ? KN_OK : kn_error_status();
    for (int i = 0; i < own->tokens && own->status == KN_OK; i++)
        own->status = generate(own->model, cache, own->token);
    kn_kv_cache_free(cache);
    return NULL;
}

static void test_threads_share_a_model_with_a_cache_each(void **state) {
    (void)state;
#ifdef KN_WITHOUT_THREADS
    print_message("This build has no threads.\n");
    skip();
#endif
    enum { THREADS = 3 };
    kn_module *model = small_gpt(1);
    session sessions[THREADS + 1];
    pthread_t threads[THREADS];
    for (int i = 0; i <= THREADS; i++) sessions[i] = (session){model, 8, {1}, KN_OK};
    serve(&sessions[THREADS]);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, serve, &sessions[i]), 0);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < THREADS; i++) {
        assert_ok(sessions[i].status);
        assert_memory_equal(sessions[i].token, sessions[THREADS].token, sizeof sessions[i].token);
    }
    kn_module_free(model);
}

static void test_any_host_allocation_may_fail(void **state) {
    (void)state;
    if (!is_on_cpu()) skip(); /* a GPU would compile each time */
    int failures = 0;
    for (int64_t successes = 0, made = 1; successes <= made; successes += 1 + successes / 100) {
        kn_context *context = kn_context_new();
        kn_context_swap(context);
        const uint64_t before = kn_host_allocations();
        kn_fail_allocation_after(successes);
        kn_module *model = small_gpt(1);
        session own = {model, 1, {1}, KN_OK};
        serve(&own);
        kn_fail_allocation_after(-1);
        made = (int64_t)(kn_host_allocations() - before);
        if (own.status != KN_OK) assert_fails(own.status, KN_ERROR_MEMORY, "memory");
        failures += own.status != KN_OK;
        kn_module_free(model);
        kn_context_free(context);
    }
    assert_true(failures > 100);
}

static void a_cache_that_a_failed_pass_left_uneven_is_refused(void **state) {
    (void)state;
    kn_module *gpt = small_gpt(2);
    kn_kv_cache *cache = small_cache(2, CAPACITY);
    const kn_attention_forward_options options = {.cache = cache};
    const kn_tensor x = kn_ones(KN_SHAPE(BATCH, BATCH, WIDTH), NULL);
    assert_ok(kn_tensor_status(
        kn_transformer_encoder_forward(kn_module_child(gpt, "layers.0"), x, &options)));
    assert_fails(kn_tensor_status(kn_transformer_encoder_forward(gpt, x, &options)), KN_ERROR_STATE,
                 "kn_kv_cache_reset");
    kn_kv_cache_free(cache);
    kn_module_free(gpt);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(a_cache_that_a_failed_pass_left_uneven_is_refused),
        scoped_test(test_cached_decoding_equals_the_whole_forward),
        scoped_test(test_a_failure_leaves_the_cache_as_it_was),
        scoped_test(test_misuse_is_refused),
        scoped_test(test_generating_needs_no_new_plan_or_memory),
        scoped_test(test_a_token_takes_no_memory_in_proportion_to_the_capacity),
        scoped_test(test_masks_and_biases_have_the_size_of_the_capacity),
        scoped_test(test_threads_share_a_model_with_a_cache_each),
        cmocka_unit_test(test_any_host_allocation_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
