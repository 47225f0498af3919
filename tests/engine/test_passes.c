/* A forward pass that takes several submissions sees one version of the weights. A second context
 * stands for the other thread, so that its commit falls exactly in the middle. */
#include "engine/probe.h"
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>

static kn_tensor first, second;

static void make_weights(void) {
    first = variable_of(KN_SHAPE(2), 1, false);
    second = variable_of(KN_SHAPE(2), 1, false);
}

static void free_weights(void) {
    kn_release(first);
    kn_release(second);
}

static void commit_elsewhere(double value) {
    kn_context *other = kn_context_new(), *own = kn_context_swap(other);
    const kn_step step = kn_step_begin();
    kn_assign(first, kn_full_like(first, value));
    kn_assign(second, kn_add_scalar(kn_mul_scalar(second, 0), value));
    assert_ok(kn_step_end(step));
    kn_context_swap(own);
    kn_context_free(other);
}

static kn_tensor selected(void) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor h = kn_mul_scalar(first, 10);
    return kn_scope_return(scope, kn_masked_select(h, kn_greater_scalar(h, 0)));
}

static void test_a_selection_does_not_split_the_pass(void **state) {
    (void)state;
    make_weights();
    const kn_tensor h = selected();
    commit_elsewhere(2);
    assert_holds(kn_add(h, second), 0, 11, 11);
    /* The read has ended that pass. */
    assert_holds(kn_add(selected(), second), 0, 22, 22);
    const kn_scope scope = kn_scope_open();
    selected();
    kn_scope_close(scope);
    commit_elsewhere(3);
    assert_holds(second, 0, 3, 3);
    free_weights();
}

static kn_tensor branching(const void *data, kn_tensor x) {
    (void)data;
    const kn_scope scope = kn_scope_open();
    const double level = value_of(kn_max_all(first));
    kn_scope_close(scope);
    commit_elsewhere(level + 1);
    return kn_add_scalar(kn_mul(x, second), 10 * level);
}

static void test_a_read_in_a_module_or_a_step_does_not_either(void **state) {
    (void)state;
    make_weights();
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    kn_module_define(model, branching, NULL, 0);
    assert_holds(kn_forward(model, VECTOR(1)), 0, 11, 11);
    const kn_step step = kn_step_begin();
    const kn_tensor kept = kn_keep(branching(NULL, VECTOR(1)));
    assert_ok(kn_step_end(step));
    assert_holds(kept, 0, 22, 22);
    assert_holds(second, 0, 3, 3);
    kn_release(kept);
    kn_module_free(model);
    free_weights();
}

static void test_a_pass_sees_its_own_commit(void **state) {
    (void)state;
    make_weights();
    selected();
    commit_elsewhere(2);
    assert_ok(kn_assign(second, VECTOR(5)));
    const kn_tensor h = selected();
    assert_holds(kn_add(h, second), 0, 15, 15);
    free_weights();
}

static void test_an_update_does_not_undo_a_commit_in_its_step(void **state) {
    (void)state;
    make_weights();
    const kn_step step = kn_step_begin();
    assert_holds(first, 0, 1, 1);
    commit_elsewhere(5);
    kn_assign(first, kn_add_scalar(first, 1));
    assert_ok(kn_step_end(step));
    assert_holds(first, 0, 6, 6);
    free_weights();
}

static kn_tensor attend(kn_kv_cache *cache, double value) {
    const kn_tensor zero = kn_zeros(KN_SHAPE(1, 1, 1, 1), NULL);
    return kn_cached_attention(cache, 0, zero, zero, kn_full_like(zero, value), NULL);
}

static kn_step inference_step(void) {
    return kn_step_begin_with(&(kn_scope_options){.no_grad = true});
}

static void test_a_read_in_an_inference_step_does_not_copy_the_cache(void **state) {
    (void)state;
    enum { CAPACITY = 1 << 18 };
    kn_kv_cache *cache = kn_kv_cache_new(1, KN_SHAPE(1, 1, CAPACITY, 1), NULL);
    for (int token = 0; token < 6; token += 2) {
        assert_ok(kn_device_reset_peak(kn_default_device()));
        const uint64_t before = counters().live_bytes;
        const kn_step step = inference_step();
        assert_false(kn_is_training());
        assert_holds(attend(cache, 2 * token), 1e-6, token);
        assert_holds(attend(cache, 2 * token + 2), 1e-6, token + 1);
        assert_ok(kn_step_end(step));
        assert_int_equal(kn_kv_cache_length(cache, 0), token + 2);
        if (token && !fusion_is_off()) assert_true(counters().peak_bytes - before < CAPACITY);
    }
    kn_kv_cache_free(cache);
}

static void test_a_cancelled_step_leaves_no_token_behind(void **state) {
    (void)state;
    kn_kv_cache *cache = kn_kv_cache_new(1, KN_SHAPE(1, 1, 8, 1), NULL);
    assert_holds(attend(cache, 4), 1e-6, 4);
    for (int resets = 0; resets < 2; resets++) {
        const kn_step step = inference_step();
        if (resets) kn_kv_cache_reset(cache);
        for (int i = 0; i < 3; i++) assert_holds(attend(cache, NAN), 0, NAN);
        assert_ok(kn_step_cancel(step));
        assert_int_equal(kn_kv_cache_length(cache, 0), 1 + resets);
        assert_holds(attend(cache, 4), 1e-6, 4);
    }
    kn_kv_cache_free(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_a_selection_does_not_split_the_pass),
        scoped_test(test_a_read_in_a_module_or_a_step_does_not_either),
        scoped_test(test_a_pass_sees_its_own_commit),
        scoped_test(test_an_update_does_not_undo_a_commit_in_its_step),
        scoped_test(test_a_read_in_an_inference_step_does_not_copy_the_cache),
        scoped_test(test_a_cancelled_step_leaves_no_token_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
