/* Weight averaging, exponential (EMA) or uniform (SWA). An average's update fuses into the kernel
 * that updates its parameter. */
#include "base/optional.h"
#include "optim/optimizer.h"

static kn_status add_averages(kn_optimizer *optimizer) {
    const kn_tensor_options counter = {KN_I32, kn_tensor_device(optimizer->steps)};
    KN_TRY(kn_optimizer_add_state(optimizer, NULL, "averaged_updates",
                                  kn_zeros((kn_shape){0}, &counter), &optimizer->averaged_updates));
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        if (kn_is_trainable(optimizer->parameters.items[i].variable) ||
            optimizer->states[i].has_state)
            KN_TRY(kn_optimizer_ensure_state(optimizer, i));
    }
    return KN_OK;
}

kn_status kn_optimizer_enable_averaging(kn_optimizer *optimizer,
                                        const kn_averaging_options *options) {
    if (!optimizer) return kn_missing_optimizer();
    if (kn_optimizer_averages(optimizer))
        return kn_fail(KN_ERROR_STATE, "%s: it is on already", __func__);
    const kn_averaging_options chosen = options ? *options : (kn_averaging_options){0};
    if (!kn_check_option(__func__, "decay", kn_value_or(chosen.decay, 0), 1) ||
        !kn_check_option(__func__, "start", chosen.start, INFINITY))
        return KN_ERROR_ARGUMENT;
    optimizer->averaging = chosen;
    optimizer->is_in_use = true;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_status status = add_averages(optimizer);
    kn_scope_close(scope);
    return status;
}

/* The weight of the newest value, given how many values are in the average. */
static kn_tensor newest_share(const kn_averaging_options *options, kn_tensor count) {
    if (!kn_is_set(options->decay)) return kn_reciprocal(count);
    return kn_number_like(count, 1 - options->decay.value);
}

kn_status kn_update_averages(kn_optimizer *optimizer, kn_tensor is_made) {
    const kn_tensor updates = kn_add_scalar(optimizer->averaged_updates, 1);
    const kn_tensor count = kn_add_scalar(updates, -optimizer->averaging.start);
    kn_tensor share = KN_ABSENT, is_first = KN_ABSENT;
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const kn_tensor average = optimizer->states[i].average;
        if (kn_is_absent(average)) continue;
        const kn_dtype dtype = kn_tensor_dtype(average);
        const kn_device device = kn_tensor_device(average);
        if (kn_is_absent(share) || kn_tensor_dtype(share) != dtype ||
            kn_tensor_device(share).id != device.id) {
            const kn_tensor here = kn_cast(kn_to(count, device), dtype);
            share = newest_share(&optimizer->averaging, here);
            is_first = kn_less_equal_scalar(here, 1);
        }
        const kn_tensor newest = kn_cast(optimizer->parameters.items[i].variable, dtype);
        const kn_tensor moved = kn_add(average, kn_mul(kn_sub(newest, average), share));
        KN_TRY(kn_assign_if(is_made, average, kn_where(is_first, newest, moved)));
    }
    return kn_assign_if(is_made, optimizer->averaged_updates, updates);
}

static kn_status exchange(kn_optimizer *optimizer, bool use) {
    for (size_t i = 0; use && i < optimizer->parameters.count; i++) {
        kn_parameter_state *state = &optimizer->states[i];
        if (kn_is_absent(state->average)) continue;
        state->set_aside = kn_keep(optimizer->parameters.items[i].variable);
        KN_TRY(kn_tensor_status(state->set_aside));
    }
    const kn_step step = kn_step_begin();
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const kn_parameter_state *state = &optimizer->states[i];
        if (!kn_is_absent(state->set_aside))
            kn_assign(optimizer->parameters.items[i].variable,
                      use ? state->average : state->set_aside);
    }
    return kn_step_end(step);
}

kn_status kn_optimizer_use_averages(kn_optimizer *optimizer, bool use) {
    if (!optimizer) return kn_missing_optimizer();
    if (!kn_optimizer_averages(optimizer))
        return kn_fail(KN_ERROR_STATE, "%s: call kn_optimizer_enable_averaging first", __func__);
    if (kn_current_context()->step_depth)
        return kn_fail(KN_ERROR_STATE, "%s: it cannot run inside a step", __func__);
    if (use == optimizer->holds_averages) return KN_OK;
    const kn_status status = exchange(optimizer, use);
    if (status == KN_OK) optimizer->holds_averages = use;
    for (size_t i = 0; !optimizer->holds_averages && i < optimizer->parameters.count; i++) {
        kn_release(optimizer->states[i].set_aside);
        optimizer->states[i].set_aside = KN_ABSENT;
    }
    return status;
}
