/* The NaN detector. */
#include "probe.h"
#include "support/values.h"

#include <math.h>

static int detecting(void **state) {
    kn_set_nan_detection(true);
    return open_test_scope(state);
}

static int stop_detecting(void **state) {
    kn_set_nan_detection(false);
    return close_test_scope(state);
}

static void the_first_nan_names_its_op_and_module(void **state) {
    (void)state;
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_activation_new(model, "first", kn_tanh);
    kn_activation_new(model, "second", kn_log);
    kn_activation_new(model, "third", kn_exp);
    assert_holds(kn_forward(model, VECTOR(0, INFINITY)), 1e-6, 0, 1);
    assert_fails(kn_eval(kn_forward(model, VECTOR(1, -1))), KN_ERROR_NAN,
                 "kn_log in model.second: the first NaN");
    assert_fails(kn_eval(kn_softmax(VECTOR(-INFINITY, -INFINITY), 0)), KN_ERROR_NAN,
                 "kn_softmax: ");
    assert_fails(kn_eval(VECTOR(NAN)), KN_ERROR_NAN, "first NaN");
    kn_module_free(model);
}

static void a_nan_in_backward_fails_the_step_and_changes_nothing(void **state) {
    (void)state;
    const kn_tensor weight = variable_of(KN_SHAPE(2), 0, true);
    kn_step step = kn_step_begin();
    const kn_tensor loss = kn_sum_all(kn_mul(kn_sqrt(weight), VECTOR(0, 1)));
    assert_holds(loss, 0, 0);
    kn_assign(weight, kn_gradient(kn_backward(loss), weight));
    assert_fails(kn_step_end(step), KN_ERROR_NAN, "backward of kn_sqrt: the first NaN");
    assert_holds(weight, 0, 0, 0);

    step = kn_step_begin();
    kn_assign(weight, kn_gradient(kn_backward(kn_sum_all(kn_exp(weight))), weight));
    assert_ok(kn_step_end(step));
    assert_holds(weight, 0, 1, 1);
    kn_release(weight);
}

static void detecting_leaves_sound_training_alone(void **state) {
    (void)state;
    const double plain = train_three_steps();
    kn_set_nan_detection(true);
    const double watched = train_three_steps();
    kn_set_nan_detection(false);
    assert_close(watched, plain, 1e-5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(the_first_nan_names_its_op_and_module, detecting,
                                        stop_detecting),
        cmocka_unit_test_setup_teardown(a_nan_in_backward_fails_the_step_and_changes_nothing,
                                        detecting, stop_detecting),
        cmocka_unit_test(detecting_leaves_sound_training_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
