/* A `forward` that breaks its rules gets an error, and its step changes nothing. */
#include "probe.h"
#include "support/values.h"

typedef void formula(const kn_custom_call *call, kn_tensor *outputs);

static kn_tensor counter, outsider;
static const kn_custom_op *latest;

static kn_tensor apply_new(formula *forward, kn_tensor x) {
    latest = kn_custom_op_register("rogue", &(kn_custom_op_options){.forward = forward});
    return kn_custom_apply(latest, &x, 1, NULL, 0);
}

static void assert_step_fails(formula *forward, kn_status status, const char *words) {
    const kn_tensor weight = variable_of(KN_SHAPE(2), 1, false);
    counter = variable_of(KN_SHAPE(2), 5, false);
    const kn_step step = kn_step_begin();
    outsider = kn_full(KN_SHAPE(2), 3, NULL);
    assert_ok(kn_assign(weight, kn_add_scalar(apply_new(forward, weight), 1)));
    assert_fails(kn_step_end(step), status, words);
    assert_holds(weight, 0, 1, 1);
    assert_holds(counter, 0, 5, 5);
    kn_release(weight);
    kn_release(counter);
}

static void reads(const kn_custom_call *call, kn_tensor *outputs) {
    float seen[2];
    kn_read_f32(call->inputs[0], seen, 2);
    outputs[0] = call->inputs[0];
}

static void a_failure_that_no_output_carries_still_spares_the_variables(void **state) {
    (void)state;
    assert_step_fails(reads, KN_ERROR_STATE, "cannot read");
}

static void assigns(const kn_custom_call *call, kn_tensor *outputs) {
    kn_assign(counter, call->inputs[0]);
    outputs[0] = call->inputs[0];
}

static void keeps(const kn_custom_call *call, kn_tensor *outputs) {
    kn_release(kn_keep(call->inputs[0]));
    outputs[0] = call->inputs[0];
}

static void steps(const kn_custom_call *call, kn_tensor *outputs) {
    assert_int_not_equal(kn_step_end(kn_step_begin()), KN_OK);
    outputs[0] = call->inputs[0];
}

static void it_cannot_assign_keep_or_step(void **state) {
    (void)state;
    assert_step_fails(assigns, KN_ERROR_STATE, "while a plan is built");
    assert_step_fails(keeps, KN_ERROR_STATE, "while a plan is built");
    /* Here the plan is that of a commit outside any step. */
    const kn_tensor weight = variable_of(KN_SHAPE(2), 1, false);
    assert_ok(kn_assign(weight, kn_add_scalar(apply_new(steps, weight), 1)));
    assert_holds(weight, 0, 2, 2);
    kn_release(weight);
}

static void borrows(const kn_custom_call *call, kn_tensor *outputs) {
    outputs[0] = kn_mul(call->inputs[0], outsider);
}

static void gives_outsider(const kn_custom_call *call, kn_tensor *outputs) {
    (void)call;
    outputs[0] = outsider;
}

/* The plan's key would not know of it, so the next call would get this one's value. */
static void it_cannot_use_a_tensor_that_is_not_an_input(void **state) {
    (void)state;
    outsider = kn_full(KN_SHAPE(2), 3, NULL);
    assert_fails(kn_eval(apply_new(borrows, VECTOR(1, 2))), KN_ERROR_UNSUPPORTED, "its own inputs");
    assert_fails(kn_eval(apply_new(gives_outsider, outsider)), KN_ERROR_UNSUPPORTED,
                 "its own inputs");
}

static void recurses(const kn_custom_call *call, kn_tensor *outputs) {
    outputs[0] = kn_custom_apply(latest, call->inputs, 1, NULL, 0);
}

static void endless_recursion_is_an_error(void **state) {
    (void)state;
    assert_step_fails(recurses, KN_ERROR_UNSUPPORTED, "nested");
    const kn_step step = kn_step_begin();
    const kn_tensor x = VECTOR(1, 2);
    kn_grad(apply_new(recurses, x), x);
    assert_fails(kn_step_end(step), KN_ERROR_UNSUPPORTED, "nested");
}

static void picks(const kn_custom_call *call, kn_tensor *outputs) {
    outputs[0] = kn_index_select(call->inputs[0], 0, call->inputs[1]);
}

static void a_bad_index_in_it_is_reported(void **state) {
    (void)state;
    const kn_custom_op *op =
        kn_custom_op_register("picks", &(kn_custom_op_options){.forward = picks});
    kn_tensor inputs[] = {VECTOR(3, 4), kn_cast(VECTOR(1, 0), KN_I32)};
    assert_holds(kn_custom_apply(op, inputs, 2, NULL, 0), 0, 4, 3);
    inputs[1] = kn_cast(VECTOR(1, 2), KN_I32);
    assert_fails(kn_read_f32(kn_custom_apply(op, inputs, 2, NULL, 0), (float[2]){0}, 2),
                 KN_ERROR_INDEX, "picks: index 2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(a_failure_that_no_output_carries_still_spares_the_variables),
        scoped_test(it_cannot_use_a_tensor_that_is_not_an_input),
        scoped_test(it_cannot_assign_keep_or_step),
        scoped_test(a_bad_index_in_it_is_reported),
        scoped_test(endless_recursion_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
