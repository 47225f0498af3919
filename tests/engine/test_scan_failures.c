/* What kn_scan refuses, and that a bad index, a NaN or a lack of memory in it changes nothing. */
#include "scan_rig.h"
#include "support/default_device.h"
#include "support/values.h"

#include "base/memory.h"

#include <stdio.h>

typedef struct action {
    kn_tensor (*on_state)(kn_tensor);
    kn_tensor (*on_item)(kn_tensor);
} action;

static kn_tensor same(kn_tensor x) {
    return x;
}

static void acting_step(void *user, kn_tensor *states, const kn_tensor *items, kn_tensor *outputs) {
    const action *given = user;
    states[0] = given->on_state(states[0]);
    outputs[0] = given->on_item(items[0]);
}

/* The call, the state and the output all give the failure. */
static void assert_refused(action given, kn_tensor sequence, kn_scan_options options,
                           kn_status expected, const char *words) {
    kn_tensor last = VECTOR(1, 2), stack = kn_absent();
    assert_fails(kn_scan(acting_step, &given, &(kn_scan_tensors){&last, 1, &sequence, 1, &stack, 1},
                         &options),
                 expected, words);
    assert_fails(kn_tensor_status(last), expected, words);
    assert_fails(kn_tensor_status(stack), expected, words);
}

static void assert_body_refused(action given, kn_status expected, const char *words) {
    assert_refused(given, kn_ones(KN_SHAPE(3, 2), NULL), (kn_scan_options){0}, expected, words);
}

static void bad_arguments(void **state) {
    (void)state;
    action nothing = {same, same};
    kn_tensor x = VECTOR(1, 2);
    const kn_scan_tensors bad[] = {{.state_count = 1},
                                   {.sequence_count = 1},
                                   {.output_count = 1},
                                   {.sequences = &x, .sequence_count = 4097}};
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++)
        assert_fails(kn_scan(acting_step, &nothing, &bad[i], NULL), KN_ERROR_ARGUMENT, "4096");
    assert_fails(kn_scan(acting_step, &nothing, NULL, NULL), KN_ERROR_ARGUMENT, "`tensors`");
    assert_fails(kn_scan(NULL, NULL, &(kn_scan_tensors){0}, NULL), KN_ERROR_ARGUMENT, "`body`");

    assert_refused(nothing, x, (kn_scan_options){.steps = 3}, KN_ERROR_SHAPE,
                   "sequence 0 has shape [2], but there are 3 steps");
    assert_refused(nothing, x, (kn_scan_options){.axis = 1}, KN_ERROR_ARGUMENT, "no axis 1");
    assert_refused(nothing, kn_sum_all(x), (kn_scan_options){0}, KN_ERROR_SHAPE, "axes, not 0");
    assert_refused(nothing, kn_tensor_fail(KN_ERROR_TYPE, "an earlier failure"),
                   (kn_scan_options){0}, KN_ERROR_TYPE, "an earlier failure");
    const kn_tensor unequal[] = {x, VECTOR(1)};
    assert_fails(
        kn_scan(acting_step, &nothing, &(kn_scan_tensors){NULL, 0, unequal, 2, NULL, 0}, NULL),
        KN_ERROR_SHAPE, "sequence 1 has shape [1], but there are 2 steps");
    for (int i = 0; i < 2; i++) {
        assert_fails(kn_scan(acting_step, &nothing, &(kn_scan_tensors){0},
                             &(kn_scan_options){.steps = i ? INT32_MAX + INT64_C(1) : -1}),
                     KN_ERROR_ARGUMENT, "steps are not from 0 to 2147483647");
    }
}

static kn_tensor as_integers(kn_tensor x) {
    return kn_cast(x, KN_I32);
}

static kn_tensor nothing_at_all(kn_tensor x) {
    (void)x;
    return kn_absent();
}

static kn_tensor with_all_axes(kn_tensor x) {
    return kn_reshape(x, KN_SHAPE(1, 1, 1, 1, 1, 1, 1, 2));
}

static kn_tensor badly_reshaped(kn_tensor x) {
    return kn_reshape(x, KN_SHAPE(5));
}

static void bad_results(void **state) {
    (void)state;
    assert_body_refused((action){kn_sum_all, same}, KN_ERROR_SHAPE,
                        "state 0 is f32 [2], but the body makes it f32 []");
    assert_body_refused((action){as_integers, same}, KN_ERROR_TYPE, "the body makes it i32 [2]");
    assert_body_refused((action){nothing_at_all, same}, KN_ERROR_HANDLE, "kn_scan");
    assert_body_refused((action){same, nothing_at_all}, KN_ERROR_ARGUMENT, "did not set output 0");
    assert_body_refused((action){same, with_all_axes}, KN_ERROR_SHAPE, "axes, not 9");
    assert_body_refused((action){same, badly_reshaped}, KN_ERROR_SHAPE, "kn_reshape");
}

static kn_tensor unless_failed(kn_status status, kn_tensor x) {
    return status == KN_OK ? x : kn_tensor_fail(status, "%s", kn_error_message());
}

static kn_tensor after_reading(kn_tensor x) {
    float values[2];
    return unless_failed(kn_read_f32(x, values, 2), x);
}

static kn_tensor after_evaluating(kn_tensor x) {
    return unless_failed(kn_eval(kn_exp(x)), x);
}

static kn_tensor after_keeping(kn_tensor x) {
    const kn_tensor kept = kn_keep(x), result = unless_failed(kn_tensor_status(kept), x);
    kn_release(kept);
    return result;
}

static kn_tensor after_making_a_variable(kn_tensor x) {
    const kn_tensor variable = kn_variable_new(x, NULL);
    const kn_tensor result = unless_failed(kn_tensor_status(variable), x);
    kn_release(variable);
    return result;
}

static kn_tensor target;

static kn_tensor after_assigning(kn_tensor x) {
    return unless_failed(kn_assign(target, VECTOR(5, 5)), x);
}

static kn_tensor plus_a_read_constant(kn_tensor x) {
    return kn_add(x, after_reading(kn_neg(VECTOR(1, 2))));
}

static void what_varies_cannot_leave_the_body(void **state) {
    (void)state;
    kn_tensor (*const escapes[])(kn_tensor) = {after_reading, after_evaluating, after_keeping,
                                               after_making_a_variable, kn_nonzero};
    for (size_t i = 0; i < sizeof escapes / sizeof *escapes; i++) {
        assert_body_refused((action){escapes[i], same}, KN_ERROR_STATE, "from step to step");
        assert_body_refused((action){same, escapes[i]}, KN_ERROR_STATE, "from step to step");
    }
    target = variable_of(KN_SHAPE(2), 1, false);
    assert_body_refused((action){after_assigning, same}, KN_ERROR_STATE, "it cannot assign");
    assert_filled(target, 2, 1);
    kn_release(target);

    const kn_tensor sequence = VECTOR(0, 0, 0);
    kn_tensor last = VECTOR(0, 0), stack;
    assert_ok(kn_scan(acting_step, &(action){plus_a_read_constant, same},
                      &(kn_scan_tensors){&last, 1, &sequence, 1, &stack, 1}, NULL));
    assert_holds(last, 0, -3, -6);
}

static kn_tensor remembered(kn_tensor x) {
    return target = x;
}

static void the_handles_of_the_body_end_with_it(void **state) {
    (void)state;
    const kn_tensor sequence = VECTOR(0, 0, 0);
    kn_tensor last = VECTOR(0, 0), stack;
    assert_ok(kn_scan(acting_step, &(action){remembered, same},
                      &(kn_scan_tensors){&last, 1, &sequence, 1, &stack, 1}, NULL));
    assert_fails(kn_tensor_status(kn_neg(target)), KN_ERROR_HANDLE, "stale");
}

static kn_device cpu;

static kn_tensor through_the_cpu(kn_tensor x) {
    return kn_to(kn_to(x, cpu), kn_default_device());
}

static kn_tensor drawn_on_the_cpu(kn_tensor x) {
    return kn_random_uniform(kn_tensor_shape(x), 0, 1, &(kn_tensor_options){.device = cpu});
}

static void a_scan_stays_on_one_device(void **state) {
    (void)state;
    assert_ok(kn_device_find("cpu", &cpu));
    if (cpu.id == kn_default_device().id) {
        printf("This needs a default device other than the CPU.\n");
        skip();
    }
    assert_body_refused((action){through_the_cpu, same}, KN_ERROR_STATE, "from step to step");
    assert_body_refused((action){same, drawn_on_the_cpu}, KN_ERROR_DEVICE, "another device");
    assert_refused((action){same, same}, kn_to(VECTOR(1), cpu), (kn_scan_options){0},
                   KN_ERROR_DEVICE, "kn_to");
}

static void deeper_step(void *user, kn_tensor *states, const kn_tensor *items, kn_tensor *outputs) {
    (void)items, (void)outputs;
    int levels_left = *(const int *)user - 1;
    if (levels_left < 0) {
        states[0] = kn_add_scalar(states[0], 1);
        return;
    }
    kn_scan(deeper_step, &levels_left, &(kn_scan_tensors){.states = states, .state_count = 1},
            &(kn_scan_options){.steps = 2});
}

static void scans_nest_four_deep(void **state) {
    (void)state;
    kn_tensor count = VECTOR(0);
    deeper_step(&(int){4}, &count, NULL, NULL);
    assert_holds(count, 0, 16);
    deeper_step(&(int){5}, &count, NULL, NULL);
    assert_fails(kn_tensor_status(count), KN_ERROR_UNSUPPORTED, "at most 4 deep");
}

static void lookup_step(void *table, kn_tensor *states, const kn_tensor *items,
                        kn_tensor *outputs) {
    if (kn_tensor_rank(items[0]) > 1) {
        kn_scan(lookup_step, table, &(kn_scan_tensors){states, 1, items, 1, outputs, 1}, NULL);
        return;
    }
    const kn_tensor row = kn_index_select(*(const kn_tensor *)table, 0, items[0]);
    outputs[0] = states[0] = kn_mul(kn_dropout(kn_tanh(states[0]), 0.25), row);
}

typedef struct lookup_training {
    kn_tensor table;
    kn_shape index_shape; /* of four elements; with a third axis, one scan lies in another */
    bool recompute;
} lookup_training;

/* Only the gradient is asked for, so the checks must reach the update through the backward pass. */
static kn_status train_lookup(lookup_training *training, int64_t third_index) {
    kn_set_seed(1);
    const kn_step step = kn_step_begin();
    const kn_tensor table = training->table;
    const kn_tensor indices = kn_add_scalar(
        kn_from_i64((int64_t[]){1, 2, third_index + 1, 1}, training->index_shape, NULL), -1);
    kn_tensor last = kn_ones(KN_SHAPE(1, kn_tensor_size(table, 1)), NULL), stack;
    const kn_scope scope =
        kn_scope_open_with(&(kn_scope_options){.recompute = training->recompute});
    kn_scan(lookup_step, &training->table, &(kn_scan_tensors){&last, 1, &indices, 1, &stack, 1},
            NULL);
    const kn_tensor loss = kn_sum_all(kn_scope_return(scope, stack));
    kn_assign(table, kn_sub(table, kn_gradient(kn_backward(loss), table)));
    const kn_status status = kn_step_end(step);
    return status == KN_OK ? kn_sync() : status;
}

static void check_bad_index(kn_shape index_shape, int64_t width, bool recompute) {
    lookup_training training = {variable_of(KN_SHAPE(3, width), 1, true), index_shape, recompute};
    assert_fails(train_lookup(&training, 7), KN_ERROR_INDEX, "kn_index_select");
    assert_filled(training.table, 3 * (size_t)width, 1);
    assert_ok(train_lookup(&training, 2));
    assert_true(value_of(kn_min_all(training.table)) < 1);
    kn_release(training.table);
}

static void a_bad_index_changes_no_variable(void **state) {
    (void)state;
    check_bad_index(KN_SHAPE(4, 1), 8, false);
    check_bad_index(KN_SHAPE(2, 2, 1), 8, true);
    assert_ok(kn_set_max_binding_bytes(1024));
    check_bad_index(KN_SHAPE(4, 1), 80, false);
}

static void a_bad_index_fails_the_read(void **state) {
    (void)state;
    kn_tensor table = kn_ones(KN_SHAPE(3, 2), NULL), last = kn_ones(KN_SHAPE(1, 2), NULL), stack;
    const kn_tensor indices = kn_from_i64((int64_t[]){0, -4, 1}, KN_SHAPE(3, 1), NULL);
    kn_scan(lookup_step, &table, &(kn_scan_tensors){&last, 1, &indices, 1, &stack, 1}, NULL);
    float values[2];
    assert_fails(kn_read_f32(last, values, 2), KN_ERROR_INDEX, "-4");
}

static void a_nan_in_the_body_is_detected(void **state) {
    (void)state;
    kn_set_nan_detection(true);
    const kn_scope scope = kn_scope_open();
    assert_refused((action){same, kn_sqrt}, VECTOR(1, -1, 1), (kn_scan_options){0}, KN_ERROR_NAN,
                   "NaN");
    kn_scope_close(scope);
}

static kn_tensor over_itself(kn_tensor x) {
    return kn_div(x, x);
}

static void a_scan_without_steps_finds_no_nan(void **state) {
    (void)state;
    kn_set_nan_detection(true);
    const kn_scope scope = kn_scope_open();
    const kn_tensor sequence = kn_ones(KN_SHAPE(0), NULL);
    kn_tensor last = VECTOR(1), stack;
    const kn_status status = kn_scan(acting_step, &(action){same, over_itself},
                                     &(kn_scan_tensors){&last, 1, &sequence, 1, &stack, 1}, NULL);
    kn_scope_close(scope);
    assert_ok(status);
}

static kn_tensor gradient_for_the_first_state(kn_tensor x) {
    return kn_grad(kn_sin(x), target);
}

static void a_gradient_in_the_body_stays_in_its_step(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor sequence = VECTOR(0, 0, 0);
    kn_tensor last = target = VECTOR(1, 2), stack;
    assert_fails(kn_scan(acting_step, &(action){gradient_for_the_first_state, same},
                         &(kn_scan_tensors){&last, 1, &sequence, 1, &stack, 1}, NULL),
                 KN_ERROR_UNSUPPORTED, "earlier steps");
    assert_fails(kn_step_end(step), KN_ERROR_UNSUPPORTED, "earlier steps");
}

static void fail_each_allocation(kn_shape index_shape, int64_t width, bool recompute) {
    lookup_training training = {variable_of(KN_SHAPE(3, width), 1, true), index_shape, recompute};
    assert_ok(train_lookup(&training, 2));
    const kn_scope scope = kn_scope_open();
    const double trained = value_of(kn_sum_all(training.table));
    kn_scope_close(scope);
    const uint64_t live_bytes = counters().live_bytes;
    int failures = 0;
    for (bool has_passed_all = false; !has_passed_all; failures++) {
        kn_release(training.table);
        training.table = variable_of(KN_SHAPE(3, width), 1, true);
        assert_ok(kn_device_trim((kn_device){0}));
        /* A new context has no room left over from the last try. */
        kn_context *context = kn_context_new(), *previous = kn_context_swap(context);
        const uint64_t before = kn_host_allocations();
        kn_fail_allocation_after(failures);
        const kn_status status = train_lookup(&training, 2);
        kn_fail_allocation_after(-1);
        has_passed_all = kn_host_allocations() - before <= (uint64_t)failures;
        if (status != KN_OK) {
            assert_fails(status, KN_ERROR_MEMORY, "");
            assert_filled(training.table, 3 * (size_t)width, 1);
            assert_ok(train_lookup(&training, 2));
        }
        kn_scope_open();
        assert_close(value_of(kn_sum_all(training.table)), trained, 0);
        kn_context_swap(previous);
        kn_context_free(context);
        assert_int_equal(counters().live_bytes, live_bytes);
    }
    assert_true(failures > 50);
    kn_release(training.table);
}

static void any_allocation_may_fail(void **state) {
    (void)state;
    skip_if_kernels_compile();
    fail_each_allocation(KN_SHAPE(4, 1), 8, false);
    fail_each_allocation(KN_SHAPE(2, 2, 1), 8, true);
    assert_ok(kn_set_max_binding_bytes(1024));
    fail_each_allocation(KN_SHAPE(2, 2, 1), 80, false);
}

static int restore_settings(void **state) {
    (void)state;
    kn_set_nan_detection(false);
    return kn_set_max_binding_bytes(0) != KN_OK;
}

static int restore_settings_and_close_scope(void **state) {
    return restore_settings(state) | close_test_scope(state);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(bad_arguments),
        scoped_test(bad_results),
        scoped_test(what_varies_cannot_leave_the_body),
        scoped_test(the_handles_of_the_body_end_with_it),
        scoped_test(a_scan_stays_on_one_device),
        scoped_test(scans_nest_four_deep),
        cmocka_unit_test_setup_teardown(a_bad_index_changes_no_variable, open_test_scope,
                                        restore_settings_and_close_scope),
        scoped_test(a_bad_index_fails_the_read),
        cmocka_unit_test_teardown(a_nan_in_the_body_is_detected, restore_settings),
        cmocka_unit_test_teardown(a_scan_without_steps_finds_no_nan, restore_settings),
        cmocka_unit_test(a_gradient_in_the_body_stays_in_its_step),
        cmocka_unit_test_teardown(any_allocation_may_fail, restore_settings),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
