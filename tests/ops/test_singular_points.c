/* Places where a plain formula meets 0 / 0 or 0 times infinity, though the answer is a number. */
#include "support/values.h"

#include <math.h>

static void test_gradients_at_the_origin_and_far_from_it(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor y = VECTOR(0, 0x1p-100, 0x1p100), x = VECTOR(0, 0x1p-100, 0x1p100);
    assert_holds(kn_mul(kn_grad(kn_atan2(y, x), y), VECTOR(1, 0x1p-100, 0x1p100)), 1e-6, 0, 0.5,
                 0.5);
    assert_holds(kn_grad(kn_hypot(y, x), x), 1e-6, 0, M_SQRT1_2, M_SQRT1_2);
    const kn_tensor narrow = kn_cast(VECTOR(256), KN_F16);
    assert_holds(kn_grad(kn_atan2(narrow, kn_detach(narrow)), narrow), 0, 1.0 / 512);
    assert_ok(kn_step_end(step));
}

static void test_a_zero_factor_wins_over_an_overflow(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor x = kn_arange_float(0, 80, 1, NULL);
    assert_filled(kn_cumprod(x, 0), 80, 0);
    assert_holds(kn_prod_all(x), 0, 0);
    assert_holds(kn_cumprod(VECTOR(1e30, -1e30, 0, 2), 0), 1e-6, 1e30, -INFINITY, 0, 0);
    assert_holds(kn_cumprod(VECTOR(2, 0, INFINITY, 1), 0), 0, 2, 0, NAN, NAN);
    /* Only the zero's own gradient overflows. */
    assert_filled(kn_narrow(kn_grad(kn_cumprod(x, 0), x), 0, 1, 79), 79, 0);
    assert_filled(kn_narrow(kn_grad(kn_prod_all(x), x), 0, 1, 79), 79, 0);
    const kn_tensor few = VECTOR(2, 0, 3);
    assert_holds(kn_grad(kn_cumprod(few, 0), few), 0, 1, 8, 0);
    assert_ok(kn_step_end(step));
}

static void test_a_masked_row_has_no_gradient(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor logits = kn_reshape(VECTOR(0, 0, -INFINITY, -INFINITY), KN_SHAPE(2, 2));
    const kn_tensor loss = kn_cross_entropy(logits, kn_cast(VECTOR(1, -100), KN_I32), NULL);
    assert_holds(loss, 1e-6, M_LN2);
    assert_holds(kn_grad(loss, logits), 1e-6, 0.5, -0.5, 0, 0);
    const kn_tensor totals = kn_logsumexp(logits, KN_AXES(1), NULL);
    assert_holds(totals, 1e-6, M_LN2, -INFINITY);
    assert_holds(kn_grad(totals, logits), 1e-6, 0.5, 0.5, 0, 0);
    const kn_tensor sums = kn_logaddexp(kn_select(logits, 1, 0), kn_select(logits, 1, 1));
    assert_holds(kn_grad(kn_select(sums, 0, 0), logits), 1e-6, 0.5, 0.5, 0, 0);
    assert_ok(kn_step_end(step));
}

static void test_a_masked_class_with_no_target_costs_nothing(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor logits = VECTOR(0, 0, -INFINITY), target = VECTOR(0.5, 0.5, 0);
    const kn_tensor loss = kn_cross_entropy(logits, target, NULL);
    assert_holds(loss, 1e-6, M_LN2);
    assert_holds(kn_grad(loss, logits), 1e-6, 0, 0, 0);
    const kn_tensor logarithms = kn_log_softmax(logits, 0);
    assert_holds(kn_kl_div(logarithms, target, NULL), 1e-6, 0);
    assert_holds(kn_kl_div(logarithms, logarithms, &(kn_kl_div_options){.log_target = true}), 1e-6,
                 0);
    const kn_tensor binary = kn_binary_cross_entropy_with_logits(logits, VECTOR(1, 0, 0), NULL);
    assert_holds(binary, 1e-6, 2 * M_LN2 / 3);
    assert_holds(kn_grad(binary, logits), 1e-6, -1.0 / 6, 1.0 / 6, 0);
    assert_ok(kn_step_end(step));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_gradients_at_the_origin_and_far_from_it),
        scoped_test(test_a_zero_factor_wins_over_an_overflow),
        scoped_test(test_a_masked_row_has_no_gradient),
        scoped_test(test_a_masked_class_with_no_target_costs_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
