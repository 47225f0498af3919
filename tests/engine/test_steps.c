/* Variables change all together or not at all. */
#include "probe.h"

#include "base/memory.h"
#include "base/settings.h"

#include <string.h>

static double mean_of(kn_tensor x) {
    const kn_scope scope = kn_scope_open();
    const double mean = value_of(kn_mean_all(x));
    kn_scope_close(scope);
    return mean;
}

static void increment(kn_tensor variable) {
    assert_ok(kn_assign(variable, kn_add_scalar(variable, 1)));
}

static void a_shape_error_changes_no_variable(void **state) {
    (void)state;
    const kn_tensor w = variable_of(KN_SHAPE(4), 1, false);
    kn_step step = kn_step_begin();
    increment(w);
    kn_add(w, kn_ones(KN_SHAPE(3), NULL));
    assert_fails(kn_step_end(step), KN_ERROR_SHAPE, "[4] and [3] do not broadcast");
    step = kn_step_begin();
    increment(w);
    assert_ok(kn_step_cancel(step));
    assert_close(mean_of(w), 1, 0);
    step = kn_step_begin();
    increment(w);
    increment(w);
    assert_ok(kn_step_end(step));
    assert_close(mean_of(w), 3, 0);
    assert_fails(kn_step_end(step), KN_ERROR_HANDLE, "ended already");
    kn_release(w);
}

static void a_bad_index_changes_no_variable(void **state) {
    (void)state;
    const kn_tensor w = variable_of(KN_SHAPE(4), 1, false),
                    unrelated = variable_of(KN_SHAPE(4), 1, false);
    for (int64_t index = 4; index >= 3; index--) {
        const kn_step step = kn_step_begin();
        increment(unrelated);
        const kn_tensor picked = kn_index_select(w, 0, computed_index(index));
        assert_ok(kn_assign(w, kn_add(w, picked)));
        const kn_tensor kept = kn_keep(picked);
        /* A GPU reports it at the next sync. */
        kn_status status = kn_step_end(step);
        if (status == KN_OK) status = kn_sync();
        float value;
        if (index == 4)
            assert_fails(status, KN_ERROR_INDEX, "kn_index_select: index 4 is out of range");
        assert_int_equal(kn_read_f32(kept, &value, 1), index == 4 ? KN_ERROR_INDEX : KN_OK);
        assert_close(mean_of(w), index == 4 ? 1 : 2, 0);
        assert_close(mean_of(unrelated), index == 4 ? 1 : 2, 0);
        kn_release(kept);
    }
    kn_release(w);
    kn_release(unrelated);
}

static void running_out_of_memory_changes_no_variable(void **state) {
    (void)state;
    const kn_tensor w = variable_of(KN_SHAPE(4), 1, false);
    kn_set_memory_limit((size_t)16 << 20);
    for (int attempt = 0; attempt < 2; attempt++) {
        const kn_step step = kn_step_begin();
        increment(w);
        const kn_tensor kept = kn_keep(kn_ones(KN_SHAPE(attempt ? 8 : 8 << 20), NULL));
        const kn_status status = kn_step_end(step);
        if (!attempt) assert_fails(status, KN_ERROR_MEMORY, "KILN_MEMORY_LIMIT");
        assert_close(mean_of(w), 1 + attempt, 0);
        kn_release(kept);
    }
    kn_set_memory_limit(0);
    kn_release(w);
}

static void steps_do_not_nest(void **state) {
    (void)state;
    const kn_step outer = kn_step_begin(), inner = kn_step_begin();
    assert_fails(kn_step_end(inner), KN_ERROR_STATE, "do not nest");
    assert_fails(kn_step_end(outer), KN_ERROR_STATE, "do not nest");
    assert_ok(kn_step_end(kn_step_begin()));
}

static void an_update_never_changes_a_value_that_is_held(void **state) {
    (void)state;
    const kn_tensor w = variable_of(KN_SHAPE(4), 1, false);
    const kn_scope scope = kn_scope_open();
    const kn_tensor pending = kn_mul_scalar(w, 10);
    kn_tensor snapshot = KN_ABSENT;
    for (int i = 0; i < 3; i++) {
        const kn_step step = kn_step_begin();
        increment(w);
        assert_ok(kn_step_end(step));
        if (i == 0) snapshot = kn_keep(w);
    }
    assert_close(mean_of(pending), 10, 0);
    assert_close(mean_of(snapshot), 2, 0);
    assert_close(mean_of(w), 4, 0);
    kn_scope_close(scope);
    kn_release(snapshot);
    kn_release(w);
}

static void updates_that_read_other_indices_stay_right(void **state) {
    (void)state;
    enum { SIZE = 5000 };
    const kn_scope scope = kn_scope_open();
    const kn_tensor_options f32 = {.dtype = KN_F32};
    const kn_tensor a = kn_variable_new(kn_arange(0, SIZE, 1, &f32), NULL),
                    b = variable_of(KN_SHAPE(SIZE), -1, false);
    kn_scope_close(scope);
    const kn_step step = kn_step_begin();
    const kn_tensor old_a = kn_neg(a), old_b = kn_neg(b);
    assert_ok(kn_assign(a, kn_add(kn_flip(a, KN_AXES(0)), old_b)));
    assert_ok(kn_assign(b, old_a));
    assert_ok(kn_step_end(step));
    static float first[SIZE], second[SIZE];
    assert_ok(kn_read_f32(a, first, SIZE));
    assert_ok(kn_read_f32(b, second, SIZE));
    for (int i = 0; i < SIZE; i++)
        assert_true(first[i] == (float)(SIZE - i) && second[i] == (float)-i);
    kn_release(a);
    kn_release(b);
}

static void a_value_from_a_bad_index_never_reaches_a_variable(void **state) {
    (void)state;
    const kn_tensor w = variable_of(KN_SHAPE(4), 7, false);
    kn_step step = kn_step_begin();
    const kn_tensor carried = kn_keep(kn_index_select(w, 0, computed_index(9)));
    kn_step_end(step);
    step = kn_step_begin();
    kn_assign(w, kn_add(w, carried));
    assert_fails(kn_step_end(step), KN_ERROR_INDEX, "index 9");
    const kn_tensor copy = kn_variable_new(carried, NULL);
    assert_fails(kn_tensor_status(copy), KN_ERROR_INDEX, "index 9");
    assert_close(mean_of(w), 7, 0);
    kn_release(copy);
    kn_release(carried);
    kn_release(w);
}

static void a_failed_update_keeps_the_accumulated_gradients(void **state) {
    (void)state;
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    kn_step step = kn_step_begin();
    const kn_tensor w = kn_module_add_parameter(model, "w", kn_full(KN_SHAPE(2), 7, NULL));
    kn_optimizer *sgd = kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 1});
    kn_optimizer_accumulate(sgd, kn_backward(kn_sum_all(w)));
    assert_ok(kn_step_end(step));
    step = kn_step_begin();
    kn_optimizer_step(sgd, kn_backward(kn_index_select(w, 0, computed_index(2))));
    assert_fails(kn_step_end(step), KN_ERROR_INDEX, "index 2");
    assert_ok(kn_optimizer_step(sgd, (kn_gradients){0}));
    assert_close(mean_of(w), 6, 0);
    kn_optimizer_free(sgd);
    kn_module_free(model);
}

static void an_optimizer_survives_running_out_of_memory(void **state) {
    (void)state;
    kn_module *model = small_network();
    assert_ok(kn_module_set_trainable(model, false));
    kn_optimizer *adam = kn_adam_new(model, NULL);
    assert_ok(kn_module_set_trainable(model, true));
    kn_set_memory_limit(counters().live_bytes + 1024);
    assert_fails(train_small_network(model, adam), KN_ERROR_MEMORY, "KILN_MEMORY_LIMIT");
    kn_set_memory_limit(0);
    assert_ok(train_small_network(model, adam));
    kn_optimizer_free(adam);
    kn_module_free(model);
}

static void an_old_value_of_a_variable_is_a_constant(void **state) {
    (void)state;
    const kn_tensor w = variable_of(KN_SHAPE(2), 7, true);
    const kn_scope scope = kn_scope_open();
    const kn_tensor old = kn_cast(w, KN_F32);
    increment(w);
    const kn_step step = kn_step_begin();
    assert_close(mean_of(kn_gradient(kn_backward(kn_sum_all(kn_mul(old, w))), w)), 7, 0);
    assert_ok(kn_step_end(step));
    kn_scope_close(scope);
    kn_release(w);
}

static void an_op_that_changes_nothing_obeys_no_grad(void **state) {
    (void)state;
    const kn_tensor w = variable_of(KN_SHAPE(2), 7, true);
    const kn_step step = kn_step_begin();
    const kn_scope paused = kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    kn_tensor same[] = {kn_narrow(w, 0, 0, 2), kn_cast(w, KN_F32), kn_dropout(w, 0.5),
                        kn_flip(w, (kn_axes){0})};
    kn_scope_return_many(paused, same, 4);
    for (int i = 0; i < 4; i++) assert_close(mean_of(kn_grad(kn_mul(same[i], w), w)), 7, 0);
    assert_ok(kn_step_end(step));
    kn_release(w);
}

static kn_status build_and_train(void) {
    kn_module *model = small_network();
    kn_optimizer *adam = kn_adam_new(model, NULL);
    const kn_status status = adam ? train_small_network(model, adam) : kn_error_status();
    kn_optimizer_free(adam);
    kn_module_free(model);
    return status;
}

static void any_host_allocation_may_fail(void **state) {
    (void)state;
    if (strcmp(kn_device_name((kn_device){0}), "cpu") != 0)
        skip(); /* a GPU would compile each time */
    const uint64_t bytes = counters().live_bytes;
    int failures = 0;
    for (int64_t successes = 0;; successes += 1 + successes / 200) {
        assert_ok(kn_device_trim((kn_device){0}));
        kn_context *context = kn_context_new();
        kn_context_swap(context);
        const uint64_t before = kn_host_allocations();
        kn_fail_allocation_after(successes);
        const kn_status status = build_and_train();
        kn_fail_allocation_after(-1);
        const bool has_passed_all = kn_host_allocations() - before <= (uint64_t)successes;
        if (status != KN_OK) assert_fails(status, KN_ERROR_MEMORY, "memory");
        failures += status != KN_OK;
        kn_context_free(context);
        assert_int_equal(counters().live_bytes, bytes);
        if (has_passed_all) break;
    }
    assert_true(failures > 100);
}

static uint64_t bytes_taken_by(int64_t floats) {
    const uint64_t before = counters().live_bytes;
    const kn_scope scope = kn_scope_open();
    assert_ok(kn_eval(kn_full(KN_SHAPE(floats), 3, NULL)));
    const uint64_t taken = counters().live_bytes - before;
    assert_ok(kn_scope_close(scope));
    return taken;
}

static void a_large_buffer_is_exact_until_sizes_grow(void **state) {
    (void)state;
    const int64_t floats = (1 << 20) + 1024;
    assert_ok(kn_device_trim((kn_device){0}));
    assert_int_equal(bytes_taken_by(floats), 4 * floats);
    assert_int_equal(bytes_taken_by(floats + 1024), 5 << 20);
    const kn_device_stats grown = counters();
    /* The outgrown buffer has gone. A back end's small workspace may be pooled too. */
    assert_in_range(grown.reserved_bytes - grown.live_bytes, 5 << 20, 6 << 20);
    bytes_taken_by(floats + 2048);
    bytes_taken_by(floats);
    assert_int_equal(counters().allocations, grown.allocations);
}

static void turning_tuning_off_leaves_no_tuned_plan_in_use(void **state) {
    (void)state;
    const bool tunes = kn_autotune_enabled();
    const kn_tensor w = variable_of(KN_SHAPE(37), 1, false);
    mean_of(w);
    const uint64_t plans = counters().plans_built;
    kn_set_autotune(!tunes);
    mean_of(w);
    kn_set_autotune(tunes);
    mean_of(w);
    assert_int_equal(counters().plans_built, plans + 1);
    kn_release(w);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shape_error_changes_no_variable),
        cmocka_unit_test(a_bad_index_changes_no_variable),
        cmocka_unit_test(running_out_of_memory_changes_no_variable),
        cmocka_unit_test(steps_do_not_nest),
        cmocka_unit_test(an_update_never_changes_a_value_that_is_held),
        cmocka_unit_test(updates_that_read_other_indices_stay_right),
        cmocka_unit_test(a_value_from_a_bad_index_never_reaches_a_variable),
        cmocka_unit_test(a_failed_update_keeps_the_accumulated_gradients),
        cmocka_unit_test(an_optimizer_survives_running_out_of_memory),
        cmocka_unit_test(an_old_value_of_a_variable_is_a_constant),
        cmocka_unit_test(an_op_that_changes_nothing_obeys_no_grad),
        cmocka_unit_test(turning_tuning_off_leaves_no_tuned_plan_in_use),
        cmocka_unit_test(any_host_allocation_may_fail),
        cmocka_unit_test(a_large_buffer_is_exact_until_sizes_grow),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
