/* Updates that would train nothing, or lose their digits in 16-bit parameters. */
#include "support/default_device.h"
#include "support/values.h"

#include <kiln/lora.h>
#include <stdio.h>

static kn_module *single(double value, kn_dtype dtype) {
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    kn_module_add_parameter(model, "weight", kn_cast(VECTOR(value), dtype));
    return model;
}

static kn_tensor weight_of(const kn_module *model) {
    return kn_module_variable(model, "weight");
}

static void train(const kn_module *model, kn_optimizer *optimizer, double gradient, int updates,
                  kn_status (*apply)(kn_optimizer *, kn_gradients)) {
    for (int i = 0; i < updates; i++) {
        const kn_step step = kn_step_begin();
        apply(optimizer, kn_backward(kn_mul_scalar(weight_of(model), gradient)));
        assert_ok(kn_step_end(step));
    }
}

static void test_adam_keeps_its_moments_in_f32(void **state) {
    (void)state;
    kn_module *model = single(0.5, KN_F16);
    kn_optimizer *adam = kn_adam_new(model, NULL);
    train(model, adam, 1e-3, 1, kn_optimizer_step);
    train(model, adam, 0, 1, kn_optimizer_step);
    assert_holds(weight_of(model), 1e-4, 0.49833);
    kn_optimizer_free(adam);
    kn_module_free(model);
}

static void test_accumulated_gradients_add_up_in_f32(void **state) {
    (void)state;
    kn_module *model = single(0, KN_BF16);
    kn_optimizer *sgd = kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 1});
    train(model, sgd, 1, 511, kn_optimizer_accumulate);
    train(model, sgd, 1, 1, kn_optimizer_step);
    assert_holds(weight_of(model), 0, -512);
    kn_optimizer_free(sgd);
    kn_module_free(model);
}

static void test_updates_below_the_last_bit_add_up(void **state) {
    (void)state;
    kn_module *model = single(1.5, KN_BF16);
    kn_optimizer *sgd = kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0x1p-10});
    train(model, sgd, 1, 65, kn_optimizer_step);
    assert_holds(weight_of(model), 0, 1.4375);
    /* What is assigned or loaded replaces the master copy. */
    assert_ok(kn_assign(weight_of(model), VECTOR(0x1p-9)));
    train(model, sgd, 1, 1, kn_optimizer_step);
    assert_holds(weight_of(model), 0, 0x1p-10);
    kn_optimizer_free(sgd);
    kn_module_free(model);
}

static void test_a_rate_of_zero_is_refused(void **state) {
    (void)state;
    kn_module *model = single(1, KN_F32);
    assert_null(kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0}));
    assert_null(kn_adam_new(model, &(kn_adam_options){.learning_rate = 0}));
    assert_null(kn_adagrad_new(model, &(kn_adagrad_options){.learning_rate = 0}));
    assert_null(kn_rmsprop_new(model, &(kn_rmsprop_options){.learning_rate = 0}));
    assert_null(kn_adan_new(model, &(kn_adan_options){.learning_rate = 0}));
    kn_optimizer *groups[] = {kn_sgd_new(model, NULL),
                              kn_muon_new(model, &(kn_muon_options){.learning_rate = 0})};
    assert_null(kn_optimizer_join(groups, 2));
    assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "learning_rate is 0");
    kn_module_free(model);
}

static kn_tensor loss_of(const kn_module *model) {
    return kn_sum_all(kn_forward(model, VECTOR(1, 2)));
}

static kn_tensor detached_loss(void *model) {
    return kn_detach(loss_of(model));
}

static void assert_update_fails(kn_step step, kn_optimizer *optimizer, kn_tensor loss,
                                const char *words) {
    const kn_gradients gradients = kn_backward(loss);
    assert_fails(kn_optimizer_accumulate(optimizer, gradients), KN_ERROR_STATE, words);
    assert_fails(kn_optimizer_step(optimizer, gradients), KN_ERROR_STATE, words);
    assert_fails(kn_step_end(step), KN_ERROR_STATE, words);
}

static void test_an_update_that_reaches_no_parameter_names_the_cause(void **state) {
    (void)state;
    kn_module *model = kn_linear_new(KN_ROOT, "model", 2, 1, NULL),
              *other = kn_linear_new(KN_ROOT, "other", 2, 1, NULL);
    kn_optimizer *adam = kn_adam_new(model, NULL);
    const kn_tensor early = loss_of(model);
    assert_update_fails(kn_step_begin(), adam, early, "before kn_step_begin");
    kn_step step = kn_step_begin_with(&(kn_scope_options){.no_grad = true});
    assert_update_fails(step, adam, loss_of(model), "no_grad");
    step = kn_step_begin();
    assert_update_fails(step, adam, detached_loss(model), "detached");
    step = kn_step_begin();
    assert_update_fails(step, adam, loss_of(other), "another model's");
    kn_lbfgs *lbfgs = kn_lbfgs_new(other, NULL);
    assert_fails(kn_lbfgs_step(lbfgs, detached_loss, other, NULL), KN_ERROR_STATE, "detached");
    assert_ok(kn_lora_attach(model, 1, NULL));
    step = kn_step_begin();
    assert_update_fails(step, adam, loss_of(model), "LoRA");
    kn_lbfgs_free(lbfgs);
    kn_optimizer_free(adam);
    kn_module_free(model);
    kn_module_free(other);
}

static void test_a_layer_that_came_after_the_optimizer_needs_one(void **state) {
    (void)state;
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    kn_linear_new(model, "body", 2, 2, NULL);
    kn_optimizer *first = kn_adam_new(model, NULL);
    const kn_module *head = kn_linear_new(model, "head", 2, 1, NULL);
    kn_step step = kn_step_begin();
    assert_update_fails(step, first, loss_of(model), "after the optimizer was made");
    kn_optimizer *second = kn_adam_new(head, NULL);
    step = kn_step_begin();
    kn_optimizer_step(first, kn_backward(loss_of(model)));
    assert_ok(kn_step_end(step));
    kn_optimizer_free(first);
    kn_optimizer_free(second);
    kn_module_free(model);
}

static void test_names_are_found_in_a_large_module(void **state) {
    (void)state;
    enum { COUNT = 100 };
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    char name[32];
    for (int i = 0; i < COUNT; i++) {
        snprintf(name, sizeof name, "v%d", i);
        kn_module_add_buffer(model, name, VECTOR(i));
        kn_module_add_buffer(kn_module_new(model, NULL, NULL), "v", VECTOR(-i));
    }
    kn_module_free(kn_module_child(model, "3"));
    assert_null(kn_module_child(model, "3"));
    assert_non_null(kn_module_new(model, "3", NULL));
    for (int i = 4; i < COUNT; i++) {
        snprintf(name, sizeof name, "v%d", i);
        assert_holds(kn_module_variable(model, name), 0, i);
        snprintf(name, sizeof name, "%d.v", i);
        assert_holds(kn_module_variable(model, name), 0, -i);
    }
    assert_null(kn_module_new(model, "v50", NULL));
    assert_fails(kn_module_status(model), KN_ERROR_ARGUMENT, "already");
    kn_module_free(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_adam_keeps_its_moments_in_f32),
        scoped_test(test_accumulated_gradients_add_up_in_f32),
        scoped_test(test_updates_below_the_last_bit_add_up),
        scoped_test(test_a_rate_of_zero_is_refused),
        scoped_test(test_an_update_that_reaches_no_parameter_names_the_cause),
        scoped_test(test_a_layer_that_came_after_the_optimizer_needs_one),
        scoped_test(test_names_are_found_in_a_large_module),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
