#include "optim/optimizer.h"

#include "base/text.h"

#include <math.h>

#define DEFAULT_LEARNING_RATE 1e-3

/* As in PyTorch's clip_grad_norm_. */
#define NORM_EPSILON 1e-6

typedef struct parameter_state {
    kn_tensor moments[KN_MAX_MOMENTS];
    kn_tensor
        accumulated;    /* its note counts the gradients in it, so a failed step rolls that back */
    kn_tensor gradient; /* during an update */
} parameter_state;

struct kn_optimizer {
    kn_update_rule rule;
    kn_clip_options clipping;
    kn_member_list parameters; /* with handles of its own */
    parameter_state *states;
    int32_t *increments;
    kn_module *state;
    kn_tensor steps;
};

bool kn_check_option(const char *op, const char *name, double value, double below) {
    if (value >= 0 && value < below) return true;
    kn_fail(KN_ERROR_ARGUMENT, "%s: %s is %g, but must be at least 0 and below %g", op, name, value,
            below);
    return false;
}

kn_tensor kn_update_input(const kn_composite_call *call, int input) {
    return kn_cast(call->inputs[input],
                   kn_compute_dtype(kn_tensor_dtype(call->inputs[KN_UPDATE_PARAMETER])));
}

kn_tensor kn_update_own(const kn_composite_call *call, kn_tensor per_parameter) {
    return kn_select(per_parameter, 0, (int64_t)call->settings[KN_UPDATE_PLACE]);
}

kn_tensor kn_update_output(const kn_composite_call *call, kn_tensor value) {
    return kn_cast(value, kn_tensor_dtype(call->inputs[KN_UPDATE_PARAMETER]));
}

/* A parameter that is frozen from the start gets its moments only if it is ever updated. */
static kn_status ensure_moments(kn_optimizer *optimizer, size_t index) {
    const kn_module_member *parameter = &optimizer->parameters.items[index];
    for (int i = 0; i < optimizer->rule.moment_count; i++) {
        kn_tensor *moment = &optimizer->states[index].moments[i];
        if (!kn_is_absent(*moment)) continue;
        kn_text name = {0};
        kn_text_append(&name, "%s.%s", parameter->name, optimizer->rule.moment_names[i]);
        const kn_tensor added = name.failed
                                    ? kn_failed()
                                    : kn_module_add(optimizer->state, name.data,
                                                    kn_zeros_like(parameter->variable), false);
        kn_text_free(&name);
        /* The state is whole without this moment, so the failure must not stick to it. */
        kn_error_release(optimizer->state->error);
        optimizer->state->error = NULL;
        KN_TRY(kn_tensor_status(added));
        *moment = added;
    }
    return KN_OK;
}

static kn_status set_up(kn_optimizer *optimizer, const char *op, const kn_module *module) {
    kn_member_list *parameters = &optimizer->parameters;
    const kn_status listed = kn_module_distinct_parameters(module, parameters);
    for (size_t i = 0; i < parameters->count; i++)
        parameters->items[i].variable = kn_variable_share(parameters->items[i].variable);
    KN_TRY(listed);
    if (!parameters->count)
        return kn_fail(KN_ERROR_ARGUMENT, "%s: %s has no parameters", op, module->path);
    optimizer->states = kn_alloc(parameters->count, sizeof *optimizer->states);
    optimizer->increments = kn_alloc(parameters->count, sizeof *optimizer->increments);
    optimizer->state = kn_module_new(KN_ROOT, "optimizer", optimizer->rule.composite->name);
    if (!optimizer->states || !optimizer->increments || !optimizer->state) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < parameters->count; i++)
        KN_TRY(kn_tensor_status(parameters->items[i].variable));
    const kn_tensor_options counters = {KN_I32, kn_tensor_device(parameters->items[0].variable)};
    optimizer->steps =
        kn_module_add(optimizer->state, "steps",
                      kn_zeros(KN_SHAPE((int64_t)parameters->count), &counters), false);
    KN_TRY(kn_module_status(optimizer->state));
    for (size_t i = 0; i < parameters->count; i++) {
        if (kn_is_trainable(parameters->items[i].variable)) KN_TRY(ensure_moments(optimizer, i));
    }
    return KN_OK;
}

kn_optimizer *kn_optimizer_new(const char *op, const kn_module *module,
                               const kn_update_rule *rule) {
    if (kn_module_status(module) != KN_OK ||
        !kn_check_option(op, "learning_rate", rule->learning_rate, INFINITY))
        return NULL;
    kn_optimizer *optimizer = kn_alloc(1, sizeof *optimizer);
    if (!optimizer) return NULL;
    optimizer->rule = *rule;
    if (rule->learning_rate == 0) optimizer->rule.learning_rate = DEFAULT_LEARNING_RATE;
    const kn_scope scope = kn_enter_op(op);
    const kn_status status = scope.depth ? set_up(optimizer, op, module) : KN_ERROR_MEMORY;
    kn_scope_close(scope);
    if (status == KN_OK) return optimizer;
    kn_optimizer_free(optimizer);
    return NULL;
}

void kn_optimizer_free(kn_optimizer *optimizer) {
    if (!optimizer) return;
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        kn_release(optimizer->parameters.items[i].variable);
        if (optimizer->states) kn_release(optimizer->states[i].accumulated);
    }
    kn_member_list_free(&optimizer->parameters);
    kn_module_free(optimizer->state);
    kn_free(optimizer->states);
    kn_free(optimizer->increments);
    kn_free(optimizer);
}

/* NULL comes from a constructor that failed, whose message is still the last one. */
static kn_status missing(void) {
    return kn_error_status() != KN_OK ? kn_error_status()
                                      : kn_fail(KN_ERROR_ARGUMENT, "the optimizer is NULL");
}

/* Sets each parameter's `gradient` to the new one plus the accumulated ones. */
static kn_status gather_gradients(kn_optimizer *optimizer, kn_gradients gradients) {
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const kn_tensor variable = optimizer->parameters.items[i].variable;
        parameter_state *state = &optimizer->states[i];
        kn_tensor sum =
            gradients.slot || gradients.generation ? kn_gradient(gradients, variable) : KN_ABSENT;
        if (kn_variable_note(state->accumulated) > 0) {
            sum =
                kn_is_absent(sum) ? kn_detach(state->accumulated) : kn_add(state->accumulated, sum);
        }
        if (!kn_is_absent(sum)) KN_TRY(kn_tensor_status(sum));
        state->gradient = kn_is_trainable(variable) ? sum : KN_ABSENT;
    }
    return KN_OK;
}

static void clip_gradients(kn_optimizer *optimizer) {
    const kn_clip_options *limits = &optimizer->clipping;
    kn_tensor squares = KN_ABSENT;
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        kn_tensor *gradient = &optimizer->states[i].gradient;
        if (kn_is_absent(*gradient)) continue;
        if (limits->max_value > 0)
            *gradient = kn_clamp(*gradient, -limits->max_value, limits->max_value);
        if (limits->max_norm == 0) continue;
        const kn_tensor own =
            kn_sum_all(kn_square(kn_cast(*gradient, kn_compute_dtype(kn_tensor_dtype(*gradient)))));
        squares =
            kn_is_absent(squares) ? own : kn_add(squares, kn_to(own, kn_tensor_device(squares)));
    }
    if (kn_is_absent(squares)) return;
    const kn_tensor scale = kn_clamp(kn_div(kn_number_like(squares, limits->max_norm),
                                            kn_add_scalar(kn_sqrt(squares), NORM_EPSILON)),
                                     -INFINITY, 1);
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        kn_tensor *gradient = &optimizer->states[i].gradient;
        if (!kn_is_absent(*gradient))
            *gradient = kn_mul(*gradient, kn_to(scale, kn_tensor_device(*gradient)));
    }
}

static kn_tensor next_steps(kn_optimizer *optimizer) {
    const size_t count = optimizer->parameters.count;
    bool updates_all = true;
    for (size_t i = 0; i < count; i++) {
        optimizer->increments[i] = !kn_is_absent(optimizer->states[i].gradient);
        updates_all &= optimizer->increments[i] != 0;
    }
    if (updates_all) return kn_add_scalar(optimizer->steps, 1);
    const kn_tensor_options place = {KN_I32, kn_tensor_device(optimizer->steps)};
    return kn_add(optimizer->steps,
                  kn_from_data(optimizer->increments, KN_I32, KN_SHAPE((int64_t)count), &place));
}

static kn_status update_parameter(kn_optimizer *optimizer, size_t index, kn_tensor steps) {
    kn_update_rule *rule = &optimizer->rule;
    const parameter_state *state = &optimizer->states[index];
    const kn_tensor variable = optimizer->parameters.items[index].variable;
    const kn_node *node = kn_input("kn_optimizer_step", variable);
    if (!node) return kn_error_status();
    const kn_tensor_options place = kn_options_like(node, kn_compute_dtype(node->dtype));
    kn_tensor inputs[KN_UPDATE_MOMENTS + KN_MAX_MOMENTS] = {variable, state->gradient},
                                         outputs[1 + KN_MAX_MOMENTS];
    inputs[KN_UPDATE_RATE] = kn_full((kn_shape){0}, rule->learning_rate, &place);
    inputs[KN_UPDATE_STEPS] = kn_to(steps, place.device);
    memcpy(inputs + KN_UPDATE_MOMENTS, state->moments, sizeof state->moments);
    rule->settings[KN_UPDATE_PLACE] = (double)index;
    kn_apply_composite(&(kn_composite_use){.definition = rule->composite,
                                           .inputs = inputs,
                                           .input_count = KN_UPDATE_MOMENTS + rule->moment_count,
                                           .settings = rule->settings,
                                           .setting_count = rule->setting_count,
                                           .output_count = 1 + rule->moment_count},
                       outputs);
    for (int i = 0; i < rule->moment_count; i++)
        KN_TRY(kn_assign(state->moments[i], outputs[1 + i]));
    return kn_assign(variable, outputs[0]);
}

static kn_status update(kn_optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        if (!kn_is_absent(optimizer->states[i].gradient)) KN_TRY(ensure_moments(optimizer, i));
    }
    clip_gradients(optimizer);
    const kn_tensor steps = next_steps(optimizer);
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const parameter_state *state = &optimizer->states[i];
        if (!kn_is_absent(state->gradient)) KN_TRY(update_parameter(optimizer, i, steps));
        if (kn_variable_note(state->accumulated) > 0)
            KN_TRY(kn_assign(state->accumulated, kn_zeros_like(state->accumulated)));
    }
    return kn_assign(optimizer->steps, steps);
}

static kn_status accumulate(kn_optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        parameter_state *state = &optimizer->states[i];
        if (kn_is_absent(state->gradient)) continue;
        if (!kn_is_variable(state->accumulated)) {
            kn_release(state->accumulated);
            state->accumulated = kn_variable_new(kn_zeros_like(state->gradient), NULL);
        }
        KN_TRY(kn_assign_with_note(state->accumulated, state->gradient,
                                   kn_variable_note(state->accumulated) + 1));
    }
    return KN_OK;
}

static kn_status apply(const char *op, kn_optimizer *optimizer, kn_gradients gradients,
                       kn_status (*action)(kn_optimizer *)) {
    kn_context *context = kn_current_context();
    kn_status status = optimizer ? KN_ERROR_MEMORY : missing();
    const kn_scope scope = kn_enter_op(op);
    if (optimizer && scope.depth) {
        kn_innermost_frame(context)->records = false;
        status = gather_gradients(optimizer, gradients);
        if (status == KN_OK) status = action(optimizer);
    }
    if (status != KN_OK) kn_fail_step(context);
    kn_scope_close(scope);
    return status;
}

kn_status kn_optimizer_step(kn_optimizer *optimizer, kn_gradients gradients) {
    return apply(__func__, optimizer, gradients, update);
}

kn_status kn_optimizer_accumulate(kn_optimizer *optimizer, kn_gradients gradients) {
    return apply(__func__, optimizer, gradients, accumulate);
}

double kn_optimizer_learning_rate(const kn_optimizer *optimizer) {
    return optimizer ? optimizer->rule.learning_rate : NAN;
}

kn_status kn_optimizer_set_learning_rate(kn_optimizer *optimizer, double learning_rate) {
    if (!optimizer) return missing();
    if (!kn_check_option(__func__, "the rate", learning_rate, INFINITY)) return KN_ERROR_ARGUMENT;
    optimizer->rule.learning_rate = learning_rate;
    return KN_OK;
}

kn_status kn_optimizer_set_clipping(kn_optimizer *optimizer, const kn_clip_options *options) {
    if (!optimizer) return missing();
    const kn_clip_options limits = options ? *options : (kn_clip_options){0};
    if (!kn_check_option(__func__, "max_value", limits.max_value, INFINITY) ||
        !kn_check_option(__func__, "max_norm", limits.max_norm, INFINITY)) {
        return KN_ERROR_ARGUMENT;
    }
    optimizer->clipping = limits;
    return KN_OK;
}

kn_module *kn_optimizer_state(kn_optimizer *optimizer) {
    if (!optimizer) missing();
    return optimizer ? optimizer->state : NULL;
}
