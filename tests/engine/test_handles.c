/* Handles, scopes, contexts and the messages of their misuse. */
#include "probe.h"

#include "tensor/slots.h"

#include <string.h>

static kn_status read_one(kn_tensor x) {
    float value;
    return kn_read_f32(x, &value, 1);
}

static kn_tensor one(void) {
    return kn_ones(KN_SHAPE(1), NULL);
}

static void a_stale_handle_is_an_error_and_never_another_tensor(void **state) {
    (void)state;
    const kn_scope outer = kn_scope_open(), inner = kn_scope_open();
    const kn_tensor stale = one(), kept = kn_keep(stale);
    assert_ok(kn_scope_close(inner));
    const kn_tensor fresh = one();
    assert_int_equal(fresh.slot, stale.slot);
    assert_fails(read_one(kn_exp(stale)), KN_ERROR_HANDLE, "kn_exp: the tensor handle is stale");
    assert_close(value_of(kept), 1, 0);
    assert_ok(kn_release(kept));
    assert_fails(read_one(kept), KN_ERROR_HANDLE, "stale");
    assert_fails(kn_release(kept), KN_ERROR_HANDLE, "released already");
    assert_fails(kn_release(fresh), KN_ERROR_HANDLE, "belongs to a scope");
    assert_fails(read_one((kn_tensor){0xFFFFFFF0U, 77}), KN_ERROR_HANDLE, "stale");
    assert_fails(read_one(kn_exp(KN_ABSENT)), KN_ERROR_HANDLE, "absent");
    assert_fails(kn_scope_close(inner), KN_ERROR_HANDLE, "closed already");
    assert_ok(kn_scope_close(outer));
}

static void a_worn_out_slot_is_retired(void **state) {
    (void)state;
    kn_scope scope = kn_scope_open();
    const kn_tensor worn = one();
    const kn_slot_owner *owner;
    kn_slot_find(worn, &owner)->generation = UINT32_MAX;
    kn_scope_close(scope);
    scope = kn_scope_open();
    for (int i = 0; i < 2 * KN_CHUNK_SLOTS; i++) assert_int_not_equal(one().slot, worn.slot);
    kn_scope_close(scope);
}

static void an_op_outside_any_scope_says_so(void **state) {
    (void)state;
    assert_fails(read_one(kn_exp(one())), KN_ERROR_STATE, "outside any scope");
}

static void a_scope_returns_tensors_and_closes_inner_ones(void **state) {
    (void)state;
    const kn_scope outer = kn_scope_open(), scope = kn_scope_open();
    kn_tensor results[] = {kn_add_scalar(one(), 1), KN_ABSENT, kn_reshape(one(), KN_SHAPE(2))};
    const kn_scope forgotten = kn_scope_open();
    kn_scope_return_many(scope, results, 3);
    assert_close(value_of(results[0]), 2, 0);
    assert_true(kn_is_absent(results[1]));
    assert_fails(read_one(results[2]), KN_ERROR_SHAPE, "cannot become [2]");
    assert_fails(kn_scope_close(forgotten), KN_ERROR_HANDLE, "closed already");
    kn_scope_close(outer);
}

static void the_first_cause_names_op_shapes_and_module(void **state) {
    (void)state;
    kn_module *model = small_network();
    const kn_scope scope = kn_scope_open();
    const kn_tensor y = kn_forward(model, kn_ones(KN_SHAPE(3, 15), NULL));
    assert_fails(read_one(kn_squeeze(one(), 5)), KN_ERROR_ARGUMENT, "no axis 5");
    assert_fails(read_one(kn_mean_all(kn_exp(y))), KN_ERROR_SHAPE,
                 "kn_linear in model.hidden: an input of shape [3, 15] does not fit a weight of "
                 "shape [32, 16]");
    kn_scope_close(scope);

    assert_null(kn_dropout_new(model, "dropout", 2));
    assert_null(kn_linear_new(model, "later", 4, 4, NULL));
    assert_null(kn_adam_new(model, NULL));
    assert_fails(kn_module_status(model), KN_ERROR_ARGUMENT, "kn_dropout_new for model.dropout");
    kn_module_free(model);
}

static void a_context_has_its_own_scopes_errors_and_stream(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor scoped = one();
    kn_set_seed(5);
    kn_fail(KN_ERROR_IO, "the thread's own");
    kn_context *context = kn_context_new();
    assert_null(kn_context_swap(context));
    kn_set_seed(6);
    assert_fails(read_one(scoped), KN_ERROR_HANDLE, "another thread or context");
    assert_fails(kn_scope_close(scope), KN_ERROR_HANDLE, "another context's");
    kn_step_begin();
    const kn_tensor kept = kn_keep(kn_add_scalar(one(), 2));
    assert_ptr_equal(kn_context_swap(NULL), context);
    assert_string_equal(kn_error_message(), "the thread's own");
    assert_int_equal(kn_get_random_state().seed, 5);
    assert_fails(read_one(kept), KN_ERROR_STATE, "has not ended");
    kn_context_free(context);
    assert_close(value_of(kept), 3, 0);
    kn_release(kept);
    kn_scope_close(scope);
}

static void training_follows_recording_unless_told_otherwise(void **state) {
    (void)state;
    kn_module *dropout = kn_dropout_new(KN_ROOT, "dropout", 1);
    const kn_step step = kn_step_begin();
    assert_close(value_of(kn_forward(dropout, one())), 0, 0);
    const kn_scope paused = kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    assert_false(kn_is_recording());
    assert_close(value_of(kn_forward(dropout, one())), 1, 0);
    assert_ok(kn_module_set_mode(dropout, KN_MODE_TRAIN));
    assert_close(value_of(kn_forward(dropout, one())), 0, 0);
    kn_scope_close(paused);
    assert_ok(kn_step_end(step));
    kn_module_free(dropout);
}

static void tensors_and_modules_print_readably(void **state) {
    (void)state;
    char text[512];
    const kn_scope scope = kn_scope_open();
    kn_tensor_format(kn_from_f32((float[]){1, -2.5F, 30, 4}, KN_SHAPE(2, 2), NULL), text,
                     sizeof text);
    assert_memory_equal(text, "f32 [2, 2] on ", 14);
    assert_string_equal(strchr(text, '\n'), "\n[[ 1.0000, -2.5000],\n [30.0000,  4.0000]]");
    kn_tensor_format(kn_arange(0, 1000, 1, NULL), text, sizeof text);
    assert_string_equal(strchr(text, '\n'), "\n[  0,   1,   2, ..., 997, 998, 999]");
    kn_scope_close(scope);
    kn_module *model = small_network();
    const size_t length = kn_module_format(model, text, sizeof text);
    assert_int_equal(length, strlen(text));
    assert_non_null(
        strstr(text, "model: Sequential\n  hidden: Linear(16, 32)\n    weight: f32 [32, 16]\n"));
    assert_non_null(strstr(text, "\n676 parameters"));
    kn_module_free(model);
}

static void devices_are_found_by_name_and_never_mixed(void **state) {
    (void)state;
    kn_device cpu, wrong;
    assert_ok(kn_device_find("cpu", &cpu));
    assert_fails(kn_device_find("tpu", &wrong), KN_ERROR_DEVICE, "not a device");
    const kn_step step = kn_step_begin();
    const kn_tensor x = kn_full(KN_SHAPE(3), 2, &(kn_tensor_options){.device = cpu});
    const kn_tensor moved = kn_to(kn_square(x), kn_default_device());
    assert_close(value_of(kn_sum_all(kn_grad(kn_square(moved), x))), 3 * 4 * 8, 1e-6);
    if (kn_default_device().id != cpu.id)
        assert_fails(read_one(kn_add(x, moved)), KN_ERROR_DEVICE, "kn_to");
    assert_fails(read_one(kn_to(x, wrong)), KN_ERROR_DEVICE, "invalid");
    assert_int_equal(kn_step_end(step), KN_ERROR_DEVICE);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_stale_handle_is_an_error_and_never_another_tensor),
        cmocka_unit_test(a_worn_out_slot_is_retired),
        cmocka_unit_test(an_op_outside_any_scope_says_so),
        cmocka_unit_test(a_scope_returns_tensors_and_closes_inner_ones),
        cmocka_unit_test(the_first_cause_names_op_shapes_and_module),
        cmocka_unit_test(a_context_has_its_own_scopes_errors_and_stream),
        cmocka_unit_test(training_follows_recording_unless_told_otherwise),
        cmocka_unit_test(tensors_and_modules_print_readably),
        cmocka_unit_test(devices_are_found_by_name_and_never_mixed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
