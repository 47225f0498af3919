/* Clipping, accumulation, freezing, tying, groups, averages and mixed precision, by hand. */
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>

/* Two numbers that start at 0, under SGD at rate 1: an update subtracts the gradient. */
typedef struct pair {
    kn_module *module;
    kn_optimizer *optimizer;
    kn_tensor a, b;
} pair;

static pair new_pair(bool is_tied) {
    pair p = {.module = kn_module_new(KN_ROOT, NULL, "Pair")};
    p.a = kn_module_add_parameter(p.module, "a", VECTOR(0));
    kn_module_add_parameter(p.module, "b", VECTOR(0));
    if (is_tied) assert_ok(kn_module_tie(p.module, "b", p.a));
    p.b = kn_module_variable(p.module, "b");
    p.optimizer = kn_sgd_new(p.module, &(kn_sgd_options){.learning_rate = 1});
    return p;
}

static void free_pair(pair p) {
    kn_module_free(p.module);
    kn_optimizer_free(p.optimizer);
}

/* A step whose gradients are 3 and 4. */
static kn_step begin_batch(pair p, kn_status (*use)(kn_optimizer *, kn_gradients)) {
    const kn_step step = kn_step_begin();
    assert_ok(use(p.optimizer, kn_backward(kn_add(kn_mul_scalar(p.a, 3), kn_mul_scalar(p.b, 4)))));
    return step;
}

static void test_the_norm_is_clipped_over_all_gradients(void **state) {
    (void)state;
    const pair p = new_pair(false);
    assert_ok(kn_optimizer_set_clipping(p.optimizer, &(kn_clip_options){.max_norm = 1}));
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    assert_holds(p.a, 1e-6, -0.6);
    assert_holds(p.b, 1e-6, -0.8);
    assert_ok(kn_optimizer_set_clipping(p.optimizer, NULL));
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    assert_holds(p.a, 1e-6, -3.6);
    free_pair(p);
}

static void test_the_last_accumulated_batch_counts(void **state) {
    (void)state;
    static const double after_batch[] = {0, -6, -6, -12, -12};
    const pair p = new_pair(false);
    for (int batch = 0; batch < 5; batch++) {
        assert_ok(
            kn_step_end(begin_batch(p, batch % 2 ? kn_optimizer_step : kn_optimizer_accumulate)));
        assert_holds(p.a, 0, after_batch[batch]);
    }
    const kn_step step = kn_step_begin();
    assert_ok(kn_optimizer_step(p.optimizer, (kn_gradients){0}));
    assert_ok(kn_step_end(step));
    assert_holds(p.a, 0, -15);
    assert_holds(kn_module_variable(kn_optimizer_state(p.optimizer), "steps"), 0, 3, 3);
    free_pair(p);
}

static void test_a_cancelled_step_neither_adds_to_the_sum_nor_spends_it(void **state) {
    (void)state;
    const pair p = new_pair(false);
    assert_ok(kn_step_cancel(begin_batch(p, kn_optimizer_accumulate)));
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_accumulate)));
    assert_ok(kn_step_cancel(begin_batch(p, kn_optimizer_step)));
    assert_holds(p.a, 0, 0);
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    assert_holds(p.a, 0, -6);
    assert_holds(kn_module_variable(kn_optimizer_state(p.optimizer), "steps"), 0, 1, 1);
    free_pair(p);
}

static void test_a_tied_parameter_is_updated_once(void **state) {
    (void)state;
    const pair p = new_pair(true);
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    assert_holds(p.a, 0, -7);
    assert_holds(p.b, 0, -7);
    free_pair(p);
}

static void test_a_frozen_parameter_stays(void **state) {
    (void)state;
    const pair p = new_pair(false);
    assert_ok(kn_set_trainable(p.a, false));
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    assert_holds(p.a, 0, 0);
    assert_holds(p.b, 0, -4);
    assert_ok(kn_set_trainable(p.a, true));
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    assert_holds(p.a, 0, -3);
    free_pair(p);
}

static void test_a_parameter_belongs_to_the_first_group_that_has_it(void **state) {
    (void)state;
    pair p = new_pair(false);
    const kn_sgd_options slow = {
        .learning_rate = 0.5, .momentum = 0.5, .parameters.exclude = "x|a*"};
    kn_optimizer *groups[] = {kn_sgd_new(p.module, &slow), p.optimizer};
    p.optimizer = kn_optimizer_join(groups, 2);
    assert_close(kn_optimizer_learning_rate(p.optimizer), 0.5, 0);
    assert_ok(kn_optimizer_set_learning_rate(p.optimizer, 0.25));
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    assert_holds(p.a, 0, -1.5);
    assert_holds(p.b, 0, -1);
    assert_holds(kn_module_variable(kn_optimizer_state(p.optimizer), "0.b.momentum_buffer"), 0, 4);

    p.optimizer = kn_optimizer_join((kn_optimizer *[]){p.optimizer, p.optimizer}, 2);
    assert_fails(kn_optimizer_set_clipping(p.optimizer, NULL), KN_ERROR_STATE, "join new");
    groups[0] = kn_adam_new(p.module, NULL);
    groups[1] = kn_muon_new(p.module, NULL);
    assert_null(kn_optimizer_join(groups, 2));
    assert_fails(kn_error_status(), KN_ERROR_SHAPE, "a has shape [1], but needs 2 axes");
    assert_null(kn_optimizer_join(NULL, 0));
    free_pair(p);
}

static void test_patterns_match_whole_paths(void **state) {
    (void)state;
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    kn_linear_new(model, "ab", 1, 1, NULL);
    kn_linear_new(model, "abab", 1, 1, NULL);
    const struct {
        kn_parameter_filter filter;
        int count;
    } rows[] = {{{"ab.*", NULL, 0}, 2},        {{"*ab.bias", NULL, 0}, 2},
                {{"*b*b*b*", NULL, 0}, 1},     {{"**", "*.bias", 0}, 2},
                {{"|ab.bias|*t", NULL, 0}, 3}, {{NULL, "abab*", 2}, 1},
                {{"ab|bias|", NULL, 0}, 0},    {{NULL, NULL, 3}, 0}};
    for (size_t i = 0; i < sizeof rows / sizeof *rows; i++) {
        kn_optimizer *sgd =
            kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 1, .parameters = rows[i].filter});
        const kn_tensor steps = kn_module_variable(kn_optimizer_state(sgd), "steps");
        if (rows[i].count)
            assert_int_equal(kn_tensor_count(steps), rows[i].count);
        else
            assert_fails(kn_tensor_status(steps), KN_ERROR_ARGUMENT, "pass the filter");
        kn_optimizer_free(sgd);
    }
    kn_module_free(model);
}

static void test_averages_come_and_go(void **state) {
    (void)state;
    const pair p = new_pair(false);
    assert_fails(kn_optimizer_use_averages(p.optimizer, true), KN_ERROR_STATE, "enable_averaging");
    assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    assert_ok(kn_optimizer_enable_averaging(p.optimizer, NULL));
    assert_fails(kn_optimizer_enable_averaging(p.optimizer, NULL), KN_ERROR_STATE, "already");
    for (int i = 0; i < 2; i++) assert_ok(kn_step_end(begin_batch(p, kn_optimizer_step)));
    for (int i = 0; i < 2; i++) assert_ok(kn_optimizer_use_averages(p.optimizer, true));
    assert_holds(p.a, 0, -7.5);
    assert_fails(kn_optimizer_step(p.optimizer, (kn_gradients){0}), KN_ERROR_STATE, "averages");
    assert_ok(kn_optimizer_use_averages(p.optimizer, false));
    assert_holds(p.a, 0, -9);
    free_pair(p);
}

/* The gradient of the weight is `slope`, and passes through a product in the narrow type. */
static kn_status narrow_step(const kn_module *layer, kn_optimizer *sgd, kn_dtype narrow,
                             double slope) {
    const kn_step step = kn_step_begin();
    kn_scope_open_with(&(kn_scope_options){.autocast = narrow});
    const kn_tensor y = kn_forward(layer, VECTOR(1));
    assert_int_equal(kn_tensor_dtype(y), narrow);
    const kn_tensor loss = kn_mul_scalar(kn_cast(y, KN_F32), slope);
    kn_optimizer_step(sgd, kn_backward(kn_optimizer_scale_loss(sgd, loss)));
    return kn_step_end(step);
}

static void test_mixed_precision_loses_no_update(void **state) {
    (void)state;
    kn_module *layer = kn_linear_new(KN_ROOT, "layer", 1, 1, &(kn_linear_options){.no_bias = true});
    const kn_tensor weight = kn_module_variable(layer, "weight");
    assert_ok(kn_assign(weight, VECTOR(1)));
    kn_optimizer *sgd = kn_sgd_new(layer, &(kn_sgd_options){.learning_rate = 1e-4});
    for (int i = 0; i < 10; i++) assert_ok(narrow_step(layer, sgd, KN_BF16, 1));
    assert_holds(weight, 1e-6, 0.999);

    assert_ok(kn_optimizer_enable_loss_scaling(sgd, NULL));
    assert_fails(kn_optimizer_step(sgd, (kn_gradients){0}), KN_ERROR_STATE, "scale_loss");
    const kn_tensor scale = kn_module_variable(kn_optimizer_state(sgd), "loss_scale");
    assert_ok(narrow_step(layer, sgd, KN_F16, 1)); /* 65536 is infinite in f16. */
    assert_holds(weight, 1e-6, 0.999);
    assert_holds(scale, 0, 32768);
    assert_holds(kn_module_variable(kn_optimizer_state(sgd), "steps"), 0, 10);

    assert_ok(kn_optimizer_set_learning_rate(sgd, 0x1p28));
    const uint64_t before = default_device_stats().submissions;
    assert_ok(narrow_step(layer, sgd, KN_F16, 0x1p-30)); /* Unscaled, that is 0 in f16. */
    assert_int_equal(default_device_stats().submissions - before, 1);
    assert_holds(weight, 1e-6, 0.749);
    assert_holds(scale, 0, 32768);
    kn_optimizer_free(sgd);
    kn_module_free(layer);
}

static void test_bad_options_are_refused(void **state) {
    (void)state;
    const pair p = new_pair(false);
    assert_null(kn_sgd_new(p.module, &(kn_sgd_options){.learning_rate = 1, .nesterov = true}));
    assert_null(kn_sgd_new(p.module, &(kn_sgd_options){.learning_rate = -1}));
    assert_null(kn_sgd_new(p.module, &(kn_sgd_options){.learning_rate = 1, .momentum = NAN}));
    assert_null(kn_adam_new(p.module, &(kn_adam_options){.learning_rate = 1, .beta1 = KN_SET(1)}));
    assert_null(
        kn_adamw_new(p.module, &(kn_adam_options){.learning_rate = 1, .epsilon = KN_SET(-1)}));
    assert_null(
        kn_adagrad_new(p.module, &(kn_adagrad_options){.learning_rate = 1, .initial_sum = -1}));
    assert_null(
        kn_rmsprop_new(p.module, &(kn_rmsprop_options){.learning_rate = 1, .alpha = KN_SET(1)}));
    assert_null(
        kn_adan_new(p.module, &(kn_adan_options){.learning_rate = 1, .beta3 = KN_SET(NAN)}));
    assert_null(kn_muon_new(p.module, &(kn_muon_options){.learning_rate = 1, .dtype = KN_I32}));
    assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "floating-point dtype");
    assert_fails(kn_optimizer_enable_loss_scaling(p.optimizer,
                                                  &(kn_loss_scaling_options){.backoff_factor = 2}),
                 KN_ERROR_ARGUMENT, "backoff_factor");
    assert_fails(
        kn_optimizer_enable_averaging(p.optimizer, &(kn_averaging_options){.decay = KN_SET(1)}),
        KN_ERROR_ARGUMENT, "decay");
    assert_fails(kn_optimizer_set_learning_rate(p.optimizer, NAN), KN_ERROR_ARGUMENT, "rate");
    assert_close(kn_optimizer_learning_rate(p.optimizer), 1, 0);
    free_pair(p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_the_norm_is_clipped_over_all_gradients),
        scoped_test(test_the_last_accumulated_batch_counts),
        scoped_test(test_a_cancelled_step_neither_adds_to_the_sum_nor_spends_it),
        scoped_test(test_a_tied_parameter_is_updated_once),
        scoped_test(test_a_frozen_parameter_stays),
        scoped_test(test_a_parameter_belongs_to_the_first_group_that_has_it),
        scoped_test(test_patterns_match_whole_paths),
        scoped_test(test_averages_come_and_go),
        scoped_test(test_mixed_precision_loses_no_update),
        scoped_test(test_bad_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
