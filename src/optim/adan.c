/* The Adan update rule (Xie et al., 2022): Adam with Nesterov momentum from gradient
 * differences. */
#include "optim/rule.h"

enum { BETA1 = 1, BETA2, BETA3, EPSILON, WEIGHT_DECAY, SETTING_COUNT };
static const char *const setting_names[SETTING_COUNT] = {[BETA1] = "beta1",
                                                         [BETA2] = "beta2",
                                                         [BETA3] = "beta3",
                                                         [EPSILON] = "epsilon",
                                                         [WEIGHT_DECAY] = "weight_decay"};
enum { MEAN, MEAN_CHANGE, SQUARE, LAST_GRADIENT, MOMENT_COUNT };

static kn_tensor corrected_mean(const kn_composite_call *call, kn_tensor *outputs, int moment,
                                kn_tensor value, double beta) {
    return kn_mul(kn_update_mean(call, outputs, moment, value, beta),
                  kn_update_own(call, kn_reciprocal(kn_bias_correction(call, beta))));
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const double *settings = call->settings;
    const kn_tensor rate = call->inputs[KN_UPDATE_RATE];
    const kn_tensor g = kn_update_input(call, KN_UPDATE_GRADIENT);
    const kn_tensor change =
        kn_where(kn_is_first_update(call), kn_number_like(g, 0),
                 kn_sub(g, kn_update_input(call, KN_UPDATE_MOMENTS + LAST_GRADIENT)));
    const kn_tensor ahead = kn_add(g, kn_mul_scalar(change, settings[BETA2]));
    const kn_tensor mean = corrected_mean(call, outputs, MEAN, g, settings[BETA1]);
    const kn_tensor mean_change =
        corrected_mean(call, outputs, MEAN_CHANGE, change, settings[BETA2]);
    const kn_tensor square =
        corrected_mean(call, outputs, SQUARE, kn_square(ahead), settings[BETA3]);
    outputs[1 + LAST_GRADIENT] = g;

    const kn_tensor direction = kn_div(kn_add(mean, kn_mul_scalar(mean_change, settings[BETA2])),
                                       kn_add_scalar(kn_sqrt(square), settings[EPSILON]));
    const kn_tensor moved =
        kn_sub(kn_update_input(call, KN_UPDATE_PARAMETER), kn_mul(direction, rate));
    outputs[0] = kn_div(moved, kn_add_scalar(kn_mul_scalar(rate, settings[WEIGHT_DECAY]), 1));
}

kn_optimizer *kn_adan_new(const kn_module *module, const kn_adan_options *options) {
    static const kn_composite composite = {
        .name = "Adan", .is_elementwise = true, .decompose = decompose};
    const kn_adan_options chosen = options ? *options : (kn_adan_options){0};
    const kn_update_rule rule = {
        .composite = &composite,
        .setting_names = setting_names,
        .moment_names = {"exp_avg", "exp_avg_diff", "exp_avg_sq", "last_grad"},
        .moment_count = MOMENT_COUNT,
        .setting_count = SETTING_COUNT,
        .settings = {[BETA1] = kn_value_or(chosen.beta1, 0.98),
                     [BETA2] = kn_value_or(chosen.beta2, 0.92),
                     [BETA3] = kn_value_or(chosen.beta3, 0.99),
                     [EPSILON] = kn_value_or(chosen.epsilon, 1e-8),
                     [WEIGHT_DECAY] = chosen.weight_decay},
        .learning_rate = options ? options->learning_rate : 1e-3};
    if (kn_module_status(module) != KN_OK ||
        !kn_check_option(__func__, "beta1", rule.settings[BETA1], 1) ||
        !kn_check_option(__func__, "beta2", rule.settings[BETA2], 1) ||
        !kn_check_option(__func__, "beta3", rule.settings[BETA3], 1) ||
        !kn_check_option(__func__, "epsilon", rule.settings[EPSILON], INFINITY) ||
        !kn_check_option(__func__, "weight_decay", chosen.weight_decay, INFINITY)) {
        return NULL;
    }
    return kn_optimizer_new(__func__, module, &chosen.parameters, &rule);
}
