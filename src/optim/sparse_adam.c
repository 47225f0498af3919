/* Lazy Adam, as torch.optim.SparseAdam: a row without a gradient keeps its value and its moments.
 */
#include "optim/rule.h"

enum { BETA1 = 1, BETA2, EPSILON, SETTING_COUNT };
static const char *const setting_names[SETTING_COUNT] = {
    [BETA1] = "beta1", [BETA2] = "beta2", [EPSILON] = "epsilon"};
enum { MEAN, SQUARE, MOMENT_COUNT };

/* Judged by the values, so that a gradient gives the same update as rows and as a whole. */
static kn_tensor rows_with_gradient(kn_tensor g) {
    const kn_tensor is_given = kn_not_equal_scalar(g, 0);
    kn_axes within_row = {0};
    for (int axis = 1; axis < kn_tensor_rank(g); axis++)
        within_row.items[within_row.count++] = axis;
    if (!within_row.count) return is_given;
    return kn_any(is_given, within_row, &(kn_reduce_options){.keep_dims = true});
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const double *settings = call->settings;
    const kn_tensor g = kn_update_input(call, KN_UPDATE_GRADIENT), moves = rows_with_gradient(g);
    const kn_tensor parameter = kn_update_input(call, KN_UPDATE_PARAMETER);
    const kn_tensor mean = kn_update_mean(call, outputs, MEAN, g, settings[BETA1]);
    const kn_tensor square = kn_update_mean(call, outputs, SQUARE, kn_square(g), settings[BETA2]);
    const kn_tensor correction =
        kn_update_own(call, kn_div(kn_sqrt(kn_bias_correction(call, settings[BETA2])),
                                   kn_bias_correction(call, settings[BETA1])));
    const kn_tensor direction =
        kn_mul(kn_div(mean, kn_add_scalar(kn_sqrt(square), settings[EPSILON])), correction);
    outputs[0] = kn_where(moves, kn_sub(parameter, kn_mul(direction, call->inputs[KN_UPDATE_RATE])),
                          parameter);
    for (int i = 0; i < MOMENT_COUNT; i++)
        outputs[1 + i] =
            kn_where(moves, outputs[1 + i], kn_update_input(call, KN_UPDATE_MOMENTS + i));
}

kn_optimizer *kn_sparse_adam_new(const kn_module *module, const kn_sparse_adam_options *options) {
    static const kn_composite composite = {.name = "SparseAdam", .decompose = decompose};
    const kn_sparse_adam_options chosen = options ? *options : (kn_sparse_adam_options){0};
    const kn_update_rule rule = {.composite = &composite,
                                 .setting_names = setting_names,
                                 .moment_names = {"exp_avg", "exp_avg_sq"},
                                 .moment_count = MOMENT_COUNT,
                                 .setting_count = SETTING_COUNT,
                                 .settings = {[BETA1] = kn_value_or(chosen.beta1, 0.9),
                                              [BETA2] = kn_value_or(chosen.beta2, 0.999),
                                              [EPSILON] = kn_value_or(chosen.epsilon, 1e-8)},
                                 .learning_rate = options ? options->learning_rate : 1e-3,
                                 .spares_idle_rows = true};
    if (kn_module_status(module) != KN_OK ||
        !kn_check_option(__func__, "beta1", rule.settings[BETA1], 1) ||
        !kn_check_option(__func__, "beta2", rule.settings[BETA2], 1) ||
        !kn_check_option(__func__, "epsilon", rule.settings[EPSILON], INFINITY)) {
        return NULL;
    }
    return kn_optimizer_new(__func__, module, &chosen.parameters, &rule);
}
