/* The RMSprop update rule, as torch.optim.RMSprop. */
#include "optim/rule.h"

enum { ALPHA = 1, EPSILON, WEIGHT_DECAY, MOMENTUM, CENTERED, SETTING_COUNT };
static const char *const setting_names[SETTING_COUNT] = {[ALPHA] = "alpha",
                                                         [EPSILON] = "epsilon",
                                                         [WEIGHT_DECAY] = "weight_decay",
                                                         [MOMENTUM] = "momentum",
                                                         [CENTERED] = "centered"};

/* The moments are the mean square, then the mean if centred, then the velocity with momentum. */
static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const double *settings = call->settings;
    const kn_tensor g = kn_decayed_gradient(call, settings[WEIGHT_DECAY]);
    int moment = 0;
    kn_tensor spread = kn_update_mean(call, outputs, moment++, kn_square(g), settings[ALPHA]);
    if (settings[CENTERED] != 0) {
        const kn_tensor mean = kn_update_mean(call, outputs, moment++, g, settings[ALPHA]);
        /* With a steady gradient, rounding can take the difference below 0. */
        spread = kn_clamp(kn_sub(spread, kn_square(mean)), 0, INFINITY);
    }
    kn_tensor direction = kn_div(g, kn_add_scalar(kn_sqrt(spread), settings[EPSILON]));
    if (settings[MOMENTUM] != 0) {
        const kn_tensor velocity = kn_update_input(call, KN_UPDATE_MOMENTS + moment);
        direction = kn_add(kn_mul_scalar(velocity, settings[MOMENTUM]), direction);
        outputs[1 + moment] = direction;
    }
    outputs[0] = kn_sub(kn_update_input(call, KN_UPDATE_PARAMETER),
                        kn_mul(direction, call->inputs[KN_UPDATE_RATE]));
}

kn_optimizer *kn_rmsprop_new(const kn_module *module, const kn_rmsprop_options *options) {
    static const kn_composite composite = {
        .name = "RMSprop", .is_elementwise = true, .decompose = decompose};
    const kn_rmsprop_options chosen = options ? *options : (kn_rmsprop_options){0};
    kn_update_rule rule = {.composite = &composite,
                           .setting_names = setting_names,
                           .moment_names = {"square_avg"},
                           .moment_count = 1,
                           .setting_count = SETTING_COUNT,
                           .settings = {[ALPHA] = kn_value_or(chosen.alpha, 0.99),
                                        [EPSILON] = kn_value_or(chosen.epsilon, 1e-8),
                                        [WEIGHT_DECAY] = chosen.weight_decay,
                                        [MOMENTUM] = chosen.momentum,
                                        [CENTERED] = chosen.centered},
                           .learning_rate = options ? options->learning_rate : 1e-2};
    if (chosen.centered) rule.moment_names[rule.moment_count++] = "grad_avg";
    if (chosen.momentum != 0) rule.moment_names[rule.moment_count++] = "momentum_buffer";
    if (kn_module_status(module) != KN_OK ||
        !kn_check_option(__func__, "alpha", rule.settings[ALPHA], 1) ||
        !kn_check_option(__func__, "epsilon", rule.settings[EPSILON], INFINITY) ||
        !kn_check_option(__func__, "weight_decay", chosen.weight_decay, INFINITY) ||
        !kn_check_option(__func__, "momentum", chosen.momentum, INFINITY)) {
        return NULL;
    }
    return kn_optimizer_new(__func__, module, &chosen.parameters, &rule);
}
