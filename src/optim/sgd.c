/* The SGD update rule, with momentum and Nesterov as options, as torch.optim.SGD. */
#include "optim/rule.h"

enum { MOMENTUM = 1, DAMPENING, WEIGHT_DECAY, NESTEROV, SETTING_COUNT };
static const char *const setting_names[SETTING_COUNT] = {[MOMENTUM] = "momentum",
                                                         [DAMPENING] = "dampening",
                                                         [WEIGHT_DECAY] = "weight_decay",
                                                         [NESTEROV] = "nesterov"};

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const double *settings = call->settings;
    const kn_tensor parameter = kn_update_input(call, KN_UPDATE_PARAMETER);
    kn_tensor g = kn_decayed_gradient(call, settings[WEIGHT_DECAY]);
    if (settings[MOMENTUM] != 0) {
        kn_tensor push = g;
        /* The first update is not dampened. */
        if (settings[DAMPENING] != 0)
            push = kn_where(kn_is_first_update(call), g, kn_mul_scalar(g, 1 - settings[DAMPENING]));
        const kn_tensor velocity = kn_add(
            kn_mul_scalar(kn_update_input(call, KN_UPDATE_MOMENTS), settings[MOMENTUM]), push);
        outputs[1] = velocity;
        g = settings[NESTEROV] != 0 ? kn_add(g, kn_mul_scalar(velocity, settings[MOMENTUM]))
                                    : velocity;
    }
    outputs[0] = kn_sub(parameter, kn_mul(g, call->inputs[KN_UPDATE_RATE]));
}

kn_optimizer *kn_sgd_new(const kn_module *module, const kn_sgd_options *options) {
    static const kn_composite composite = {
        .name = "SGD", .is_elementwise = true, .decompose = decompose};
    const kn_sgd_options chosen = options ? *options : (kn_sgd_options){0};
    if (kn_module_status(module) != KN_OK ||
        !kn_check_option(__func__, "momentum", chosen.momentum, INFINITY) ||
        !kn_check_option(__func__, "dampening", chosen.dampening, INFINITY) ||
        !kn_check_option(__func__, "weight_decay", chosen.weight_decay, INFINITY)) {
        return NULL;
    }
    if (chosen.nesterov && (chosen.momentum == 0 || chosen.dampening != 0)) {
        kn_fail(KN_ERROR_ARGUMENT, "kn_sgd_new: nesterov needs momentum and no dampening");
        return NULL;
    }
    const kn_update_rule rule = {.composite = &composite,
                                 .setting_names = setting_names,
                                 .moment_names = {"momentum_buffer"},
                                 .moment_count = chosen.momentum != 0,
                                 .setting_count = SETTING_COUNT,
                                 .settings = {[MOMENTUM] = chosen.momentum,
                                              [DAMPENING] = chosen.dampening,
                                              [WEIGHT_DECAY] = chosen.weight_decay,
                                              [NESTEROV] = chosen.nesterov},
                                 .learning_rate = options ? options->learning_rate : 1e-3,
                                 .spares_idle_rows =
                                     chosen.momentum == 0 && chosen.weight_decay == 0};
    return kn_optimizer_new(__func__, module, &chosen.parameters, &rule);
}
