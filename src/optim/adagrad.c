/* The AdaGrad update rule, as torch.optim.Adagrad. */
#include "optim/rule.h"

enum { RATE_DECAY = 1, WEIGHT_DECAY, EPSILON, SETTING_COUNT };
static const char *const setting_names[SETTING_COUNT] = {
    [RATE_DECAY] = "rate_decay", [WEIGHT_DECAY] = "weight_decay", [EPSILON] = "epsilon"};

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const double *settings = call->settings;
    const kn_tensor g = kn_decayed_gradient(call, settings[WEIGHT_DECAY]);
    const kn_tensor sum = kn_add(kn_update_input(call, KN_UPDATE_MOMENTS), kn_square(g));
    kn_tensor rate = call->inputs[KN_UPDATE_RATE];
    if (settings[RATE_DECAY] != 0) {
        const kn_tensor earlier = kn_add_scalar(kn_update_input(call, KN_UPDATE_STEPS), -1);
        rate = kn_update_own(
            call, kn_div(rate, kn_add_scalar(kn_mul_scalar(earlier, settings[RATE_DECAY]), 1)));
    }
    const kn_tensor direction = kn_div(g, kn_add_scalar(kn_sqrt(sum), settings[EPSILON]));
    outputs[0] = kn_sub(kn_update_input(call, KN_UPDATE_PARAMETER), kn_mul(direction, rate));
    outputs[1] = sum;
}

kn_optimizer *kn_adagrad_new(const kn_module *module, const kn_adagrad_options *options) {
    static const kn_composite composite = {
        .name = "AdaGrad", .is_elementwise = true, .decompose = decompose};
    const kn_adagrad_options chosen = options ? *options : (kn_adagrad_options){0};
    const kn_update_rule rule = {.composite = &composite,
                                 .setting_names = setting_names,
                                 .moment_names = {"sum"},
                                 .moment_count = 1,
                                 .setting_count = SETTING_COUNT,
                                 .settings = {[RATE_DECAY] = chosen.rate_decay,
                                              [WEIGHT_DECAY] = chosen.weight_decay,
                                              [EPSILON] = kn_value_or(chosen.epsilon, 1e-10)},
                                 .learning_rate = options ? options->learning_rate : 1e-2,
                                 .initial_moment = chosen.initial_sum,
                                 .spares_idle_rows = chosen.weight_decay == 0};
    if (kn_module_status(module) != KN_OK ||
        !kn_check_option(__func__, "rate_decay", chosen.rate_decay, INFINITY) ||
        !kn_check_option(__func__, "weight_decay", chosen.weight_decay, INFINITY) ||
        !kn_check_option(__func__, "initial_sum", chosen.initial_sum, INFINITY) ||
        !kn_check_option(__func__, "epsilon", rule.settings[EPSILON], INFINITY)) {
        return NULL;
    }
    return kn_optimizer_new(__func__, module, &chosen.parameters, &rule);
}
