/* Optimizers: several updates against PyTorch, clipping, accumulation, freezing and tying. */
#include "nn/parameters.h"
#include "support/values.h"

#include <math.h>
#include <string.h>

enum { BATCHES = 7 };

/* The numbers of a case; those of the optimizer itself follow. */
enum { MAX_VALUE, MAX_NORM, ACCUMULATE, RATE_DECAY, SKIPS, RATE, OWN };

static kn_optional unless_nan(double value) {
    return isnan(value) ? (kn_optional){0} : KN_SET(value);
}

static kn_optimizer *new_optimizer(const torch_case *item, const kn_module *model) {
    const double rate = item->numbers[RATE], *own = item->numbers + OWN;
    if (strcmp(item->name, "sgd") == 0)
        return kn_sgd_new(model, &(kn_sgd_options){.learning_rate = rate,
                                                   .momentum = own[0],
                                                   .dampening = own[1],
                                                   .weight_decay = own[2],
                                                   .nesterov = own[3] != 0});
    const kn_adam_options options = {.learning_rate = rate,
                                     .beta1 = unless_nan(own[0]),
                                     .beta2 = unless_nan(own[1]),
                                     .epsilon = unless_nan(own[2]),
                                     .weight_decay = unless_nan(own[3]),
                                     .amsgrad = own[4] != 0};
    return (strcmp(item->name, "adam") == 0 ? kn_adam_new : kn_adamw_new)(model, &options);
}

static kn_tensor batch_loss(const kn_module *model, int batch, bool skips) {
    const kn_tensor x = pattern_tensor(KN_F32, KN_SHAPE(4, 3), 10 + batch);
    kn_tensor hidden = kn_tanh(kn_forward(kn_module_child(model, "first"), x));
    if (!skips || batch % 2 == 1) hidden = kn_forward(kn_module_child(model, "middle"), hidden);
    return kn_mse_loss(kn_forward(kn_module_child(model, "last"), hidden),
                       pattern_tensor(KN_F32, KN_SHAPE(4, 2), 20 + batch), NULL);
}

static bool check_training(const torch_case *item) {
    const double *numbers = item->numbers;
    kn_module *model = kn_module_new(KN_ROOT, NULL, "Model");
    kn_linear_new(model, "first", 3, 2, NULL);
    kn_linear_new(model, "middle", 2, 2, &(kn_linear_options){.no_bias = true});
    kn_linear_new(model, "last", 2, 2, NULL);
    const parameter_list list = set_patterns(model);
    kn_optimizer *optimizer = new_optimizer(item, model);
    assert_ok(kn_optimizer_set_clipping(optimizer,
                                        &(kn_clip_options){numbers[MAX_VALUE], numbers[MAX_NORM]}));

    for (int batch = 0; batch < BATCHES; batch++) {
        const kn_step step = kn_step_begin();
        const kn_gradients gradients = kn_backward(batch_loss(model, batch, numbers[SKIPS] != 0));
        const bool updates = (batch + 1) % (int)numbers[ACCUMULATE] == 0 || batch + 1 == BATCHES;
        assert_ok((updates ? kn_optimizer_step : kn_optimizer_accumulate)(optimizer, gradients));
        assert_ok(kn_step_end(step));
        if (updates)
            assert_ok(kn_optimizer_set_learning_rate(
                optimizer, kn_optimizer_learning_rate(optimizer) * numbers[RATE_DECAY]));
    }

    assert_int_equal(list.count, item->output_count);
    bool matches = true;
    for (int i = 0; i < list.count; i++)
        matches &= matches_case(list.variables[i], &item->outputs[i], list.names[i]);
    kn_optimizer_free(optimizer);
    kn_module_free(model);
    return matches;
}

static void test_updates_agree_with_pytorch(void **state) {
    (void)state;
    check_torch_cases("nn/cases/optimizers.txt", check_training);
}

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

static void test_bad_options_are_refused(void **state) {
    (void)state;
    const pair p = new_pair(false);
    assert_null(kn_sgd_new(p.module, &(kn_sgd_options){.nesterov = true}));
    assert_null(kn_sgd_new(p.module, &(kn_sgd_options){.learning_rate = -1}));
    assert_null(kn_sgd_new(p.module, &(kn_sgd_options){.momentum = NAN}));
    assert_null(kn_adam_new(p.module, &(kn_adam_options){.beta1 = KN_SET(1)}));
    assert_null(kn_adamw_new(p.module, &(kn_adam_options){.epsilon = KN_SET(-1)}));
    assert_fails(kn_optimizer_set_learning_rate(p.optimizer, NAN), KN_ERROR_ARGUMENT, "rate");
    assert_close(kn_optimizer_learning_rate(p.optimizer), 1, 0);
    free_pair(p);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_updates_agree_with_pytorch),
        scoped_test(test_the_norm_is_clipped_over_all_gradients),
        scoped_test(test_the_last_accumulated_batch_counts),
        scoped_test(test_a_cancelled_step_neither_adds_to_the_sum_nor_spends_it),
        scoped_test(test_a_tied_parameter_is_updated_once),
        scoped_test(test_a_frozen_parameter_stays),
        scoped_test(test_bad_options_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
