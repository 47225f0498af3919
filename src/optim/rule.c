/* The pieces that update rules are built from, such as weight decay, moving averages and bias
 * correction. */
#include "optim/rule.h"

bool kn_check_option(const char *op, const char *name, double value, double below) {
    if (value >= 0 && value < below) return true;
    kn_fail(KN_ERROR_ARGUMENT, "%s: %s is %g, but must be at least 0 and below %g", op, name, value,
            below);
    return false;
}

kn_status kn_missing_optimizer(void) {
    return kn_error_status() != KN_OK ? kn_error_status()
                                      : kn_fail(KN_ERROR_ARGUMENT, "the optimizer is NULL");
}

kn_tensor kn_update_input(const kn_composite_call *call, int input) {
    return kn_cast(call->inputs[input], kn_tensor_dtype(call->inputs[KN_UPDATE_PARAMETER]));
}

kn_tensor kn_update_own(const kn_composite_call *call, kn_tensor per_parameter) {
    return kn_select(per_parameter, 0, (int64_t)call->settings[KN_UPDATE_PLACE]);
}

kn_tensor kn_decayed_gradient(const kn_composite_call *call, double weight_decay) {
    const kn_tensor g = kn_update_input(call, KN_UPDATE_GRADIENT);
    if (weight_decay == 0) return g;
    return kn_add(g, kn_mul_scalar(kn_update_input(call, KN_UPDATE_PARAMETER), weight_decay));
}

kn_tensor kn_decayed_parameter(const kn_composite_call *call, double weight_decay) {
    const kn_tensor parameter = kn_update_input(call, KN_UPDATE_PARAMETER);
    if (weight_decay == 0) return parameter;
    return kn_mul(parameter,
                  kn_add_scalar(kn_mul_scalar(call->inputs[KN_UPDATE_RATE], -weight_decay), 1));
}

kn_tensor kn_update_mean(const kn_composite_call *call, kn_tensor *outputs, int index,
                         kn_tensor value, double decay) {
    const kn_tensor kept = kn_mul_scalar(kn_update_input(call, KN_UPDATE_MOMENTS + index), decay);
    const kn_tensor mean = kn_add(kept, kn_mul_scalar(value, 1 - decay));
    outputs[1 + index] = mean;
    return mean;
}

kn_tensor kn_bias_correction(const kn_composite_call *call, double decay) {
    const kn_tensor steps = kn_update_input(call, KN_UPDATE_STEPS);
    return decay == 0 ? kn_ones_like(steps) : kn_neg(kn_expm1(kn_mul_scalar(steps, log(decay))));
}

kn_tensor kn_is_first_update(const kn_composite_call *call) {
    return kn_equal_scalar(kn_update_own(call, call->inputs[KN_UPDATE_STEPS]), 1);
}
