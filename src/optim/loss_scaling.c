/* Dynamic loss scaling, as PyTorch's GradScaler. The scale and the count of good updates are
 * variables on the device, so skipping an update needs no read to the host. */
#include "optim/optimizer.h"

/* The scale and its reciprocal stay normal f32 numbers, so training can recover from many overflows
 * in a row. */
#define LEAST_SCALE 0x1p-100
#define MOST_SCALE 0x1p100

static kn_status check(const char *op, const kn_loss_scaling_options *options) {
    const char *fault = NULL;
    if (!(options->initial_scale >= LEAST_SCALE && options->initial_scale <= MOST_SCALE))
        fault = "initial_scale must be from 2^-100 to 2^100";
    if (!(options->growth_factor >= 1)) fault = "growth_factor must be at least 1";
    if (!(options->backoff_factor > 0 && options->backoff_factor <= 1))
        fault = "backoff_factor must be above 0 and at most 1";
    if (options->growth_interval < 0) fault = "growth_interval must not be negative";
    return fault ? kn_fail(KN_ERROR_ARGUMENT, "%s: %s", op, fault) : KN_OK;
}

kn_status kn_optimizer_enable_loss_scaling(kn_optimizer *optimizer,
                                           const kn_loss_scaling_options *options) {
    if (!optimizer) return kn_missing_optimizer();
    if (!kn_is_absent(optimizer->loss_scale))
        return kn_fail(KN_ERROR_STATE, "%s: it is on already", __func__);
    kn_loss_scaling_options chosen = options ? *options : (kn_loss_scaling_options){0};
    chosen.initial_scale = kn_nonzero_or(chosen.initial_scale, 65536);
    chosen.growth_factor = kn_nonzero_or(chosen.growth_factor, 2);
    chosen.backoff_factor = kn_nonzero_or(chosen.backoff_factor, 0.5);
    if (!chosen.growth_interval) chosen.growth_interval = 2000;
    KN_TRY(check(__func__, &chosen));
    optimizer->scaling = chosen;
    optimizer->is_in_use = true;

    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor zero =
        kn_zeros((kn_shape){0}, &(kn_tensor_options){KN_I32, kn_tensor_device(optimizer->steps)});
    kn_status status =
        kn_optimizer_add_state(optimizer, NULL, "good_updates", zero, &optimizer->good_updates);
    if (status == KN_OK)
        status = kn_optimizer_add_state(optimizer, NULL, "loss_scale",
                                        kn_full_like(kn_cast(zero, KN_F32), chosen.initial_scale),
                                        &optimizer->loss_scale);
    kn_scope_close(scope);
    return status;
}

static kn_tensor times(kn_tensor x, kn_tensor factor) {
    const kn_dtype wide = kn_compute_dtype(kn_tensor_dtype(x));
    return kn_mul(kn_cast(x, wide), kn_to(factor, kn_tensor_device(x)));
}

kn_tensor kn_optimizer_scale_loss(kn_optimizer *optimizer, kn_tensor loss) {
    if (!optimizer) kn_missing_optimizer();
    const kn_node *node = optimizer ? kn_input(__func__, loss) : NULL;
    if (!node || !kn_check_floating(__func__, node)) return kn_failed();
    if (kn_is_absent(optimizer->loss_scale)) return loss;
    optimizer->has_scaled_a_loss = true;
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, times(loss, optimizer->loss_scale));
}

kn_tensor kn_unscale_gradients(kn_optimizer *optimizer) {
    const kn_tensor scale = optimizer->loss_scale;
    if (kn_is_absent(scale)) return KN_ABSENT;
    const kn_tensor inverse = kn_reciprocal(scale);
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        kn_tensor *gradient = &optimizer->states[i].gradient;
        if (!kn_is_absent(*gradient)) *gradient = times(*gradient, inverse);
    }
    /* Clipping by the norm needs the same sum, so then the check costs no pass of its own. */
    const kn_tensor squares = kn_gradient_squares(optimizer);
    if (kn_is_absent(squares)) return KN_ABSENT;
    const kn_tensor is_good = kn_to(kn_less_scalar(squares, INFINITY), kn_tensor_device(scale));

    const kn_loss_scaling_options *options = &optimizer->scaling;
    const kn_tensor zero = kn_zeros_like(optimizer->good_updates);
    const kn_tensor run = kn_where(is_good, kn_add_scalar(optimizer->good_updates, 1), zero);
    const kn_tensor grows = kn_greater_equal_scalar(run, options->growth_interval);
    const kn_tensor next =
        kn_where(is_good, kn_where(grows, kn_mul_scalar(scale, options->growth_factor), scale),
                 kn_mul_scalar(scale, options->backoff_factor));
    if (kn_assign(optimizer->good_updates, kn_where(grows, zero, run)) != KN_OK ||
        kn_assign(scale, kn_clamp(next, LEAST_SCALE, MOST_SCALE)) != KN_OK)
        return kn_failed();
    return is_good;
}
