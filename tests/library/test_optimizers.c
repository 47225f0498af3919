/* Several updates by each optimizer against PyTorch. A case takes many steps, so it is no row. */
#include "support/check.h"
#include "support/torch_cases.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { BATCHES = 7, OVERFLOWING_BATCH = 3 };
enum { FIRST, FIRST_BIAS, MIDDLE, LAST, LAST_BIAS, PARAMETERS };

/* The numbers of a case; those of the optimizer itself follow. */
enum { MAX_VALUE, MAX_NORM, ACCUMULATE, RATE_DECAY, SKIPS, SCALE, AVERAGE, START, RATE, OWN };
enum { MUON_IS_WIDE = OWN + 7 };

typedef struct network {
    kn_module *module;
    kn_tensor p[PARAMETERS];
    kn_dtype dtype;
    int evaluations;
} network;

static const char *const names[] = {"first", "first_bias", "middle", "last", "last_bias"};

static kn_optional optional(double value) {
    return isnan(value) ? (kn_optional){0} : KN_SET(value);
}

static double plain(double value) {
    return isnan(value) ? 0 : value;
}

static kn_optimizer *new_muon(const network *net, double rate, const double *own) {
    const double cubic = plain(own[6]);
    kn_optimizer *groups[] = {
        kn_muon_new(net->module, &(kn_muon_options){.learning_rate = rate,
                                                    .momentum = optional(own[0]),
                                                    .weight_decay = optional(own[1]),
                                                    .no_nesterov = own[2] == 0,
                                                    .match_adamw = own[3] == 1,
                                                    .iterations = (int)plain(own[4]),
                                                    .epsilon = optional(own[5]),
                                                    .coefficients = {1.5 * cubic, -0.5 * cubic},
                                                    .dtype = own[7] == 1 ? net->dtype : 0,
                                                    .parameters.min_rank = 2}),
        kn_adamw_new(net->module, &(kn_adam_options){.learning_rate = 0.02})};
    return kn_optimizer_join(groups, 2);
}

/* What Kiln takes with NULL options, for a case that leaves the rate to PyTorch. */
static double default_rate(const char *rule) {
    kn_module *model = kn_linear_new(KN_ROOT, "model", 1, 1, &(kn_linear_options){.no_bias = true});
    kn_optimizer *optimizer = strcmp(rule, "muon") == 0          ? kn_muon_new(model, NULL)
                              : strcmp(rule, "sgd") == 0         ? kn_sgd_new(model, NULL)
                              : strcmp(rule, "adagrad") == 0     ? kn_adagrad_new(model, NULL)
                              : strcmp(rule, "rmsprop") == 0     ? kn_rmsprop_new(model, NULL)
                              : strcmp(rule, "adan") == 0        ? kn_adan_new(model, NULL)
                              : strcmp(rule, "sparse_adam") == 0 ? kn_sparse_adam_new(model, NULL)
                                                                 : kn_adam_new(model, NULL);
    const double rate = kn_optimizer_learning_rate(optimizer);
    kn_optimizer_free(optimizer);
    kn_module_free(model);
    return rate;
}

static kn_optimizer *new_optimizer(const torch_case *item, const network *net) {
    const double *own = item->numbers + OWN;
    const double rate = isnan(item->numbers[RATE]) ? default_rate(item->name) : item->numbers[RATE];
    const kn_module *model = net->module;
    if (strcmp(item->name, "muon") == 0) return new_muon(net, rate, own);
    if (strcmp(item->name, "sgd") == 0)
        return kn_sgd_new(model, &(kn_sgd_options){.learning_rate = rate,
                                                   .momentum = plain(own[0]),
                                                   .dampening = plain(own[1]),
                                                   .weight_decay = plain(own[2]),
                                                   .nesterov = own[3] == 1});
    if (strcmp(item->name, "adagrad") == 0)
        return kn_adagrad_new(model, &(kn_adagrad_options){.learning_rate = rate,
                                                           .rate_decay = plain(own[0]),
                                                           .weight_decay = plain(own[1]),
                                                           .initial_sum = plain(own[2]),
                                                           .epsilon = optional(own[3])});
    if (strcmp(item->name, "sparse_adam") == 0)
        return kn_sparse_adam_new(model, &(kn_sparse_adam_options){.learning_rate = rate,
                                                                   .beta1 = optional(own[0]),
                                                                   .beta2 = optional(own[1]),
                                                                   .epsilon = optional(own[2])});
    if (strcmp(item->name, "rmsprop") == 0)
        return kn_rmsprop_new(model, &(kn_rmsprop_options){.learning_rate = rate,
                                                           .alpha = optional(own[0]),
                                                           .epsilon = optional(own[1]),
                                                           .weight_decay = plain(own[2]),
                                                           .momentum = plain(own[3]),
                                                           .centered = own[4] == 1});
    if (strcmp(item->name, "adan") == 0)
        return kn_adan_new(model, &(kn_adan_options){.learning_rate = rate,
                                                     .beta1 = optional(own[0]),
                                                     .beta2 = optional(own[1]),
                                                     .beta3 = optional(own[2]),
                                                     .epsilon = optional(own[3]),
                                                     .weight_decay = plain(own[4])});
    const kn_adam_options options = {.learning_rate = rate,
                                     .beta1 = optional(own[0]),
                                     .beta2 = optional(own[1]),
                                     .epsilon = optional(own[2]),
                                     .weight_decay = optional(own[3]),
                                     .amsgrad = own[4] == 1};
    return (strcmp(item->name, "adam") == 0 ? kn_adam_new : kn_adamw_new)(model, &options);
}

static kn_tensor batch_loss(const network *net, int batch, bool skips) {
    const kn_tensor *p = net->p;
    const kn_tensor x =
        pattern_tensor(net->dtype, KN_SHAPE(4, kn_tensor_size(p[FIRST], 1)), 10 + batch);
    kn_tensor hidden = kn_tanh(kn_linear(x, p[FIRST], p[FIRST_BIAS]));
    if (!skips || batch % 2 == 1) hidden = kn_linear(hidden, p[MIDDLE], KN_ABSENT);
    const kn_tensor y = kn_linear(hidden, p[LAST], p[LAST_BIAS]);
    return kn_mse_loss(y, pattern_tensor(net->dtype, kn_tensor_shape(y), 20 + batch), NULL);
}

/* Gives the loss scale, if there is one. */
static kn_tensor train(const torch_case *item, const network *net) {
    const double *numbers = item->numbers;
    const bool scales = numbers[SCALE] > 0, averages = !(numbers[AVERAGE] < 0);
    kn_optimizer *optimizer = new_optimizer(item, net);
    assert_ok(kn_optimizer_set_clipping(optimizer,
                                        &(kn_clip_options){numbers[MAX_VALUE], numbers[MAX_NORM]}));
    if (scales)
        assert_ok(kn_optimizer_enable_loss_scaling(
            optimizer, &(kn_loss_scaling_options){numbers[SCALE], 4, 0.25, 2}));
    if (averages)
        assert_ok(kn_optimizer_enable_averaging(
            optimizer, &(kn_averaging_options){optional(numbers[AVERAGE]), (int)numbers[START]}));
    for (int batch = 0; batch < BATCHES; batch++) {
        const kn_step step = kn_step_begin();
        const kn_tensor loss = kn_mul_scalar(batch_loss(net, batch, numbers[SKIPS] != 0),
                                             scales && batch == OVERFLOWING_BATCH ? INFINITY : 1);
        const kn_gradients gradients = kn_backward(kn_optimizer_scale_loss(optimizer, loss));
        const bool updates = (batch + 1) % (int)numbers[ACCUMULATE] == 0 || batch + 1 == BATCHES;
        assert_ok((updates ? kn_optimizer_step : kn_optimizer_accumulate)(optimizer, gradients));
        assert_ok(kn_step_end(step));
        if (updates)
            assert_ok(kn_optimizer_set_learning_rate(
                optimizer, kn_optimizer_learning_rate(optimizer) * numbers[RATE_DECAY]));
    }
    if (averages) assert_ok(kn_optimizer_use_averages(optimizer, true));
    const kn_module *state = kn_optimizer_state(optimizer);
    const kn_tensor scale = scales ? kn_detach(kn_module_variable(state, "loss_scale")) : KN_ABSENT;
    kn_optimizer_free(optimizer);
    return scale;
}

static kn_tensor counted_loss(void *user) {
    network *net = user;
    net->evaluations++;
    return batch_loss(net, 0, false);
}

/* Gives the losses of two steps, and the number of evaluations. */
static kn_tensor minimise(const torch_case *item, network *net) {
    const double *own = item->numbers + OWN;
    kn_lbfgs *lbfgs =
        kn_lbfgs_new(net->module, &(kn_lbfgs_options){.learning_rate = plain(item->numbers[RATE]),
                                                      .max_iterations = (int)plain(own[0]),
                                                      .max_evaluations = (int)plain(own[1]),
                                                      .history_size = (int)plain(own[2]),
                                                      .gradient_tolerance = optional(own[3]),
                                                      .change_tolerance = optional(own[4]),
                                                      .strong_wolfe = own[5] == 1});
    double summary[3];
    for (int i = 0; i < 2; i++) assert_ok(kn_lbfgs_step(lbfgs, counted_loss, net, &summary[i]));
    summary[2] = net->evaluations;
    kn_lbfgs_free(lbfgs);
    return kn_from_data(summary, KN_F64, KN_SHAPE(3), &(kn_tensor_options){.dtype = net->dtype});
}

static double looseness_of(const torch_case *item, kn_dtype dtype) {
    /* Muon's bf16 products round before the sums that follow them, where PyTorch's round after. */
    if (strcmp(item->name, "muon") == 0 && item->numbers[MUON_IS_WIDE] != 1) return 60;
    if (strcmp(item->name, "lbfgs") == 0) return dtype == KN_F64 ? 1e5 : 10;
    return dtype == KN_F64 ? 1e4 : 1;
}

static bool check_training(const torch_case *item) {
    network net = {.module = kn_module_new(KN_ROOT, NULL, "Model"), .dtype = item->inputs[0].dtype};
    for (int i = 0; i < PARAMETERS; i++)
        net.p[i] = kn_module_add_parameter(net.module, names[i], case_to_tensor(&item->inputs[i]));
    const kn_tensor extra = strcmp(item->name, "lbfgs") ? train(item, &net) : minimise(item, &net);
    assert_int_equal(item->output_count, PARAMETERS + !kn_is_absent(extra));
    bool matches = true;
    for (int i = 0; i < item->output_count; i++)
        matches &= matches_case_within(i < PARAMETERS ? net.p[i] : extra, &item->outputs[i],
                                       i < PARAMETERS ? names[i] : "the last result",
                                       looseness_of(item, net.dtype));
    kn_module_free(net.module);
    return matches;
}

static void updates_agree_with_pytorch(void **state) {
    (void)state;
    const char *folder = getenv("KILN_TEST_CASES");
    char path[2048];
    snprintf(path, sizeof path, "%s/optimizers.txt", folder ? folder : "library/cases");
    check_torch_cases(path, check_training);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(updates_agree_with_pytorch)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
