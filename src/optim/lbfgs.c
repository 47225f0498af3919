/* Creates an L-BFGS optimizer and its state. The iterations are in lbfgs_step.c. */
#include "optim/lbfgs.h"

#include <stdio.h>

#define MOST_HISTORY 1000

static kn_status take_options(kn_lbfgs *lbfgs, const char *op, kn_lbfgs_options chosen) {
    chosen.learning_rate = kn_nonzero_or(chosen.learning_rate, 1);
    if (!chosen.max_iterations) chosen.max_iterations = 20;
    if (!chosen.max_evaluations)
        chosen.max_evaluations = (int)fmin(chosen.max_iterations * 1.25, INT32_MAX);
    if (!chosen.history_size) chosen.history_size = 100;
    chosen.gradient_tolerance = KN_SET(kn_value_or(chosen.gradient_tolerance, 1e-7));
    chosen.change_tolerance = KN_SET(kn_value_or(chosen.change_tolerance, 1e-9));
    lbfgs->options = chosen;
    const bool is_valid =
        kn_check_option(op, "learning_rate", chosen.learning_rate, INFINITY) &&
        kn_check_option(op, "max_evaluations", chosen.max_evaluations, INFINITY) &&
        kn_check_option(op, "history_size", chosen.history_size, MOST_HISTORY + 1) &&
        kn_check_option(op, "gradient_tolerance", chosen.gradient_tolerance.value, INFINITY) &&
        kn_check_option(op, "change_tolerance", chosen.change_tolerance.value, INFINITY);
    return is_valid ? KN_OK : KN_ERROR_ARGUMENT;
}

/* Gives the length of the vector. */
static kn_status choose_place(kn_lbfgs *lbfgs, const char *op, int64_t *length) {
    const kn_member_list *parameters = &lbfgs->parameters;
    lbfgs->place = (kn_tensor_options){KN_F32, kn_tensor_device(parameters->items[0].variable)};
    for (size_t i = 0; i < parameters->count; i++) {
        const kn_tensor variable = parameters->items[i].variable;
        if (kn_tensor_device(variable).id != lbfgs->place.device.id)
            return kn_fail(KN_ERROR_DEVICE, "%s: %s and %s are on different devices", op,
                           parameters->items[0].name, parameters->items[i].name);
        if (kn_tensor_dtype(variable) == KN_F64) lbfgs->place.dtype = KN_F64;
        *length += kn_tensor_count(variable);
    }
    return *length ? KN_OK : kn_fail(KN_ERROR_ARGUMENT, "%s: the parameters are all empty", op);
}

static kn_status make_state(kn_lbfgs *lbfgs, int64_t length) {
    const int size = lbfgs->options.history_size;
    kn_tensor_options on_cpu = {.dtype = KN_F64};
    KN_TRY(kn_device_find("cpu", &on_cpu.device));
    lbfgs->pairs = kn_alloc((size_t)size, sizeof *lbfgs->pairs);
    lbfgs->known = kn_alloc(KN_LBFGS_WEIGHTS + (size_t)size, sizeof *lbfgs->known);
    lbfgs->pieces = kn_alloc(lbfgs->parameters.count, sizeof *lbfgs->pieces);
    kn_module *state = lbfgs->state = kn_module_new(KN_ROOT, "optimizer", "LBFGS");
    if (!lbfgs->pairs || !lbfgs->known || !lbfgs->pieces || !state) return KN_ERROR_MEMORY;
    const kn_tensor zeros = kn_zeros(KN_SHAPE(length), &lbfgs->place);
    lbfgs->numbers = kn_module_add(state, "numbers",
                                   kn_zeros(KN_SHAPE(KN_LBFGS_WEIGHTS + size), &on_cpu), false);
    lbfgs->last_move = kn_module_add(state, "last_move", zeros, false);
    lbfgs->last_gradient = kn_module_add(state, "last_gradient", zeros, false);
    for (int i = 0; i < size; i++) {
        char name[32];
        snprintf(name, sizeof name, "%d.move", i);
        lbfgs->pairs[i].move = kn_module_add(state, name, zeros, false);
        snprintf(name, sizeof name, "%d.change", i);
        lbfgs->pairs[i].change = kn_module_add(state, name, zeros, false);
    }
    return kn_module_status(state);
}

static kn_status set_up(kn_lbfgs *lbfgs, const char *op, const kn_module *module,
                        const kn_lbfgs_options *options) {
    int64_t length = 0;
    if (!kn_check_option(op, "max_iterations", options->max_iterations, INFINITY))
        return KN_ERROR_ARGUMENT;
    KN_TRY(take_options(lbfgs, op, *options));
    KN_TRY(kn_choose_parameters(op, module, &options->parameters, &lbfgs->parameters));
    KN_TRY(choose_place(lbfgs, op, &length));
    return make_state(lbfgs, length);
}

kn_lbfgs *kn_lbfgs_new(const kn_module *module, const kn_lbfgs_options *options) {
    kn_lbfgs *lbfgs = kn_module_status(module) == KN_OK ? kn_alloc(1, sizeof *lbfgs) : NULL;
    if (!lbfgs) return NULL;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_status status =
        set_up(lbfgs, __func__, module, options ? options : &(kn_lbfgs_options){0});
    kn_scope_close(scope);
    if (status == KN_OK) return lbfgs;
    kn_lbfgs_free(lbfgs);
    return NULL;
}

void kn_lbfgs_free(kn_lbfgs *lbfgs) {
    if (!lbfgs) return;
    kn_release_parameters(&lbfgs->parameters);
    kn_module_free(lbfgs->state);
    kn_free(lbfgs->pairs);
    kn_free(lbfgs->known);
    kn_free(lbfgs->pieces);
    kn_free(lbfgs);
}

kn_module *kn_lbfgs_state(kn_lbfgs *lbfgs) {
    if (!lbfgs) kn_missing_optimizer();
    return lbfgs ? lbfgs->state : NULL;
}
