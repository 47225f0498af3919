/* The Adam and AdamW update rules, with AMSGrad as an option, as in torch.optim. */
#include "optim/rule.h"

enum { BETA1 = 1, BETA2, EPSILON, WEIGHT_DECAY, DECOUPLED, SETTING_COUNT };
static const char *const setting_names[SETTING_COUNT] = {[BETA1] = "beta1",
                                                         [BETA2] = "beta2",
                                                         [EPSILON] = "epsilon",
                                                         [WEIGHT_DECAY] = "weight_decay",
                                                         [DECOUPLED] = "decoupled weight decay"};
enum { MEAN, SQUARE, LARGEST_SQUARE };
enum { ADAM_MOMENT_COUNT = 2, AMSGRAD_MOMENT_COUNT = 3 };

/* Not a setting: checkpoints store the settings, and must keep matching. */
static bool is_amsgrad(const kn_composite_call *call) {
    return call->input_count == KN_UPDATE_MOMENTS + AMSGRAD_MOMENT_COUNT;
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const double *settings = call->settings;
    const bool is_decoupled = settings[DECOUPLED] != 0;
    const kn_tensor parameter =
        kn_decayed_parameter(call, is_decoupled ? settings[WEIGHT_DECAY] : 0);
    const kn_tensor g = kn_decayed_gradient(call, is_decoupled ? 0 : settings[WEIGHT_DECAY]);
    const kn_tensor mean = kn_update_mean(call, outputs, MEAN, g, settings[BETA1]);
    kn_tensor square = kn_update_mean(call, outputs, SQUARE, kn_square(g), settings[BETA2]);
    if (is_amsgrad(call)) {
        square = kn_maximum(square, kn_update_input(call, KN_UPDATE_MOMENTS + LARGEST_SQUARE));
        outputs[1 + LARGEST_SQUARE] = square;
    }
    const kn_tensor mean_scale =
        kn_update_own(call, kn_reciprocal(kn_bias_correction(call, settings[BETA1])));
    const kn_tensor root_scale =
        kn_update_own(call, kn_rsqrt(kn_bias_correction(call, settings[BETA2])));
    const kn_tensor denominator =
        kn_add_scalar(kn_mul(kn_sqrt(square), root_scale), settings[EPSILON]);
    const kn_tensor direction = kn_mul(kn_div(mean, denominator), mean_scale);
    outputs[0] = kn_sub(parameter, kn_mul(direction, call->inputs[KN_UPDATE_RATE]));
}

static kn_optimizer *adam_new(const char *op, const kn_module *module,
                              const kn_adam_options *options, bool is_decoupled) {
    static const kn_composite composite = {
        .name = "Adam", .is_elementwise = true, .decompose = decompose};
    const kn_adam_options chosen = options ? *options : (kn_adam_options){0};
    const kn_update_rule rule = {
        .composite = &composite,
        .setting_names = setting_names,
        .moment_names = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
        .moment_count = chosen.amsgrad ? AMSGRAD_MOMENT_COUNT : ADAM_MOMENT_COUNT,
        .setting_count = SETTING_COUNT,
        .settings = {[BETA1] = kn_value_or(chosen.beta1, 0.9),
                     [BETA2] = kn_value_or(chosen.beta2, 0.999),
                     [EPSILON] = kn_value_or(chosen.epsilon, 1e-8),
                     [WEIGHT_DECAY] = kn_value_or(chosen.weight_decay, is_decoupled ? 0.01 : 0),
                     [DECOUPLED] = is_decoupled},
        .learning_rate = options ? options->learning_rate : 1e-3};
    if (kn_module_status(module) != KN_OK ||
        !kn_check_option(op, "beta1", rule.settings[BETA1], 1) ||
        !kn_check_option(op, "beta2", rule.settings[BETA2], 1) ||
        !kn_check_option(op, "epsilon", rule.settings[EPSILON], INFINITY) ||
        !kn_check_option(op, "weight_decay", rule.settings[WEIGHT_DECAY], INFINITY)) {
        return NULL;
    }
    return kn_optimizer_new(op, module, &chosen.parameters, &rule);
}

kn_optimizer *kn_adam_new(const kn_module *module, const kn_adam_options *options) {
    return adam_new(__func__, module, options, false);
}

kn_optimizer *kn_adamw_new(const kn_module *module, const kn_adam_options *options) {
    return adam_new(__func__, module, options, true);
}
