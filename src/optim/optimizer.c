/* Creates an optimizer, its parameter groups and its state, for any rule. The update is in
 * update.c. */
#include "optim/optimizer.h"

#include "base/hash.h"
#include "base/text.h"
#include "ops/composed.h"
#include "tensor/load/identity.h"
#include "tensor/variable_use.h"

static const char average_name[] = "average";

kn_status kn_optimizer_add_state(kn_optimizer *optimizer, const char *prefix, const char *name,
                                 kn_tensor initial, kn_tensor *variable) {
    if (!kn_is_absent(*variable)) return KN_OK;
    kn_text path = {0};
    kn_text_append(&path, "%s%s%s", prefix ? prefix : "", prefix ? "." : "", name);
    const kn_tensor added =
        path.failed ? kn_failed() : kn_module_add(optimizer->state, path.data, initial, false);
    kn_text_free(&path);
    /* The state is whole without this entry, so the failure must not stick to it. */
    kn_error_release(optimizer->state->error);
    optimizer->state->error = NULL;
    KN_TRY(kn_tensor_status(added));
    *variable = added;
    return KN_OK;
}

void kn_optimizer_drop_state(kn_optimizer *optimizer, kn_tensor *variable) {
    if (!kn_is_absent(*variable)) kn_module_remove(optimizer->state, *variable);
    *variable = KN_ABSENT;
}

static const kn_update_rule *rule_of(const kn_optimizer *optimizer, size_t index) {
    return &optimizer->groups.items[optimizer->states[index].group];
}

int kn_moment_count(const kn_optimizer *optimizer, size_t index) {
    const kn_dtype dtype = kn_tensor_dtype(optimizer->parameters.items[index].variable);
    return rule_of(optimizer, index)->moment_count + kn_dtype_is_half(dtype);
}

const char *kn_moment_name(const kn_optimizer *optimizer, size_t index, int moment) {
    const kn_update_rule *rule = rule_of(optimizer, index);
    return moment < rule->moment_count ? rule->moment_names[moment] : "master";
}

kn_tensor kn_gradient_squares(const kn_optimizer *optimizer) {
    kn_tensor squares = KN_ABSENT;
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const kn_tensor g = optimizer->states[i].gradient;
        if (kn_is_absent(g)) continue;
        const kn_tensor own = kn_sum_all(kn_square(g));
        squares =
            kn_is_absent(squares) ? own : kn_add(squares, kn_to(own, kn_tensor_device(squares)));
    }
    return squares;
}

kn_status kn_assign_if(kn_tensor is_made, kn_tensor variable, kn_tensor value) {
    if (kn_is_absent(is_made)) return kn_assign(variable, value);
    return kn_assign(variable,
                     kn_where(kn_to(is_made, kn_tensor_device(variable)), value, variable));
}

static kn_status add_moments(kn_optimizer *optimizer, size_t index) {
    const kn_module_member *parameter = &optimizer->parameters.items[index];
    const kn_update_rule *rule = rule_of(optimizer, index);
    kn_tensor *moments = optimizer->states[index].moments;
    for (int i = 0, count = kn_moment_count(optimizer, index); i < count; i++) {
        if (!kn_is_absent(moments[i])) continue;
        const bool is_master = i == rule->moment_count;
        const kn_tensor initial = kn_full_like(kn_in_compute_type(parameter->variable),
                                               is_master ? 0 : rule->initial_moment);
        KN_TRY(kn_optimizer_add_state(optimizer, parameter->name,
                                      kn_moment_name(optimizer, index, i), initial, &moments[i]));
        if (is_master) kn_mark_optional(moments[i]);
    }
    return KN_OK;
}

kn_status kn_optimizer_ensure_state(kn_optimizer *optimizer, size_t index) {
    const kn_module_member *parameter = &optimizer->parameters.items[index];
    kn_parameter_state *state = &optimizer->states[index];
    state->has_state = true;
    if (!state->is_elsewhere) KN_TRY(add_moments(optimizer, index));
    if (!kn_optimizer_averages(optimizer) || !kn_is_absent(state->average)) return KN_OK;
    const kn_dtype wide = kn_compute_dtype(kn_tensor_dtype(parameter->variable));
    return kn_optimizer_add_state(optimizer, parameter->name, average_name,
                                  kn_cast(parameter->variable, wide), &state->average);
}

kn_status kn_optimizer_expect_state(kn_optimizer *optimizer,
                                    bool (*is_saved)(const void *user, const char *name),
                                    const void *user) {
    const kn_scope scope = kn_scope_open();
    kn_status status = KN_OK;
    for (size_t i = 0; i < optimizer->parameters.count && status == KN_OK; i++) {
        const bool goes_by_average =
            !rule_of(optimizer, i)->moment_count && kn_optimizer_averages(optimizer);
        kn_text name = {0};
        kn_text_append(&name, "%s.%s", optimizer->parameters.items[i].name,
                       goes_by_average ? average_name : kn_moment_name(optimizer, i, 0));
        if (name.failed)
            status = KN_ERROR_MEMORY;
        else if (is_saved(user, name.data))
            status = kn_optimizer_ensure_state(optimizer, i);
        kn_text_free(&name);
    }
    kn_scope_close(scope);
    return status;
}

/* Once the groups, the parameters and their `states` are there. */
static kn_status make_state(kn_optimizer *optimizer) {
    const kn_member_list *parameters = &optimizer->parameters;
    const kn_update_rule *first = &optimizer->groups.items[0];
    optimizer->learning_rate = first->learning_rate;
    optimizer->increments = kn_alloc(parameters->count, sizeof *optimizer->increments);
    optimizer->state = kn_module_new(
        KN_ROOT, "optimizer", optimizer->groups.count == 1 ? first->composite->name : "Groups");
    if (!optimizer->increments || !optimizer->state) return KN_ERROR_MEMORY;
    const kn_tensor_options counters = {KN_I32, kn_tensor_device(parameters->items[0].variable)};
    KN_TRY(kn_optimizer_add_state(optimizer, NULL, "steps",
                                  kn_zeros(KN_SHAPE((int64_t)parameters->count), &counters),
                                  &optimizer->steps));
    for (size_t i = 0; i < parameters->count; i++) {
        if (kn_is_trainable(parameters->items[i].variable))
            KN_TRY(kn_optimizer_ensure_state(optimizer, i));
    }
    return KN_OK;
}

static kn_optimizer *finish(const char *op, kn_optimizer *optimizer, kn_status status) {
    if (status == KN_OK) {
        const kn_scope scope = kn_enter_op(op);
        status = scope.depth ? make_state(optimizer) : KN_ERROR_MEMORY;
        kn_scope_close(scope);
    }
    if (status == KN_OK) return optimizer;
    kn_optimizer_free(optimizer);
    return NULL;
}

static kn_status take_parameters(kn_optimizer *optimizer, const char *op, const kn_module *module,
                                 const kn_parameter_filter *filter, const kn_update_rule *rule) {
    KN_TRY(kn_choose_parameters(op, module, filter, &optimizer->parameters));
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const kn_module_member *parameter = &optimizer->parameters.items[i];
        if (kn_tensor_rank(parameter->variable) >= rule->least_rank) continue;
        return kn_fail(KN_ERROR_SHAPE,
                       "%s: %s has shape %s, but needs %d axes; set .parameters.min_rank, and "
                       "join another optimizer for the rest",
                       op, parameter->name, KN_SHAPE_TEXT(kn_tensor_shape(parameter->variable)),
                       rule->least_rank);
    }
    optimizer->states = kn_alloc(optimizer->parameters.count, sizeof *optimizer->states);
    return optimizer->states && KN_PUSH(optimizer->groups, *rule) ? KN_OK : KN_ERROR_MEMORY;
}

kn_optimizer *kn_optimizer_new(const char *op, const kn_module *module,
                               const kn_parameter_filter *filter, const kn_update_rule *rule) {
    if (!kn_check_option(op, "learning_rate", rule->learning_rate, INFINITY)) return NULL;
    /* C cannot tell a rate of 0 from one that was left out, and either guess would be silent. */
    if (rule->learning_rate == 0) {
        kn_fail(KN_ERROR_ARGUMENT,
                "%s: learning_rate is 0 or left out; give a rate, such as 1e-3. To hold parameters "
                "still, freeze or exclude them; to start from 0, use a schedule or "
                "kn_optimizer_set_learning_rate",
                op);
        return NULL;
    }
    kn_optimizer *optimizer = kn_alloc(1, sizeof *optimizer);
    if (!optimizer) return NULL;
    const bool takes_all = !filter->include && !filter->exclude && filter->min_rank <= 0;
    if (takes_all && !module->parent) optimizer->whole_tree = module->tree;
    return finish(op, optimizer, take_parameters(optimizer, op, module, filter, rule));
}

/* Moves the part's parameters that are not `seen` into `whole`. */
static kn_status absorb(kn_optimizer *whole, kn_optimizer *part, size_t position,
                        kn_pointer_map *seen) {
    const size_t first_group = whole->groups.count;
    if (part->whole_tree) whole->whole_tree = part->whole_tree;
    for (size_t i = 0; i < part->groups.count; i++) {
        if (!KN_PUSH(whole->groups, part->groups.items[i])) return KN_ERROR_MEMORY;
    }
    for (size_t i = 0; i < part->parameters.count; i++) {
        kn_module_member *parameter = &part->parameters.items[i];
        kn_cell *cell = kn_cell_of(parameter->variable);
        const bool is_new = kn_pointer_map_get(seen, cell) < 0;
        const bool is_noted = is_new && kn_pointer_map_put(seen, cell, 0);
        kn_cell_release(cell);
        if (!is_new) continue;
        kn_text name = {0};
        kn_text_append(&name, "%zu.%s", position, parameter->name);
        if (!is_noted || name.failed ||
            !KN_PUSH(whole->parameters, (kn_module_member){name.data, parameter->variable, true})) {
            kn_text_free(&name);
            return KN_ERROR_MEMORY;
        }
        whole->states[whole->parameters.count - 1].group = first_group + part->states[i].group;
        parameter->variable = KN_ABSENT;
    }
    return KN_OK;
}

static bool is_listed_before(kn_optimizer *const *groups, size_t index) {
    for (size_t i = 0; i < index; i++) {
        if (groups[i] == groups[index]) return true;
    }
    return false;
}

static kn_status absorb_all(kn_optimizer *whole, kn_optimizer *const *groups, size_t count) {
    size_t most = 0;
    for (size_t i = 0; i < count; i++) {
        if (!groups[i]) return kn_missing_optimizer();
        if (groups[i]->is_in_use || is_listed_before(groups, i))
            return kn_fail(KN_ERROR_STATE,
                           "kn_optimizer_join: group %zu is listed twice, or has been used or "
                           "configured; join new optimizers",
                           i);
        most += groups[i]->parameters.count;
    }
    whole->states = kn_alloc(most, sizeof *whole->states);
    kn_pointer_map seen = {0};
    kn_status status = whole->states ? KN_OK : KN_ERROR_MEMORY;
    for (size_t i = 0; i < count && status == KN_OK; i++)
        status = absorb(whole, groups[i], i, &seen);
    kn_pointer_map_free(&seen);
    return status;
}

kn_optimizer *kn_optimizer_join(kn_optimizer *const *groups, size_t count) {
    if (!groups || !count) {
        kn_fail(KN_ERROR_ARGUMENT, "%s: there must be at least one group", __func__);
        return NULL;
    }
    kn_optimizer *whole = kn_alloc(1, sizeof *whole);
    const kn_status status = whole ? absorb_all(whole, groups, count) : KN_ERROR_MEMORY;
    for (size_t i = count; i--;) {
        if (!is_listed_before(groups, i)) kn_optimizer_free(groups[i]);
    }
    return finish(__func__, whole, status);
}

void kn_optimizer_free(kn_optimizer *optimizer) {
    if (!optimizer) return;
    for (size_t i = 0; optimizer->states && i < optimizer->parameters.count; i++) {
        kn_release(optimizer->states[i].accumulated);
        kn_release(optimizer->states[i].set_aside);
    }
    kn_release_parameters(&optimizer->parameters);
    kn_module_free(optimizer->state);
    kn_free(optimizer->groups.items);
    kn_free(optimizer->states);
    kn_free(optimizer->increments);
    kn_free(optimizer);
}

double kn_optimizer_learning_rate(const kn_optimizer *optimizer) {
    return optimizer ? optimizer->learning_rate : NAN;
}

kn_status kn_optimizer_set_learning_rate(kn_optimizer *optimizer, double learning_rate) {
    if (!optimizer) return kn_missing_optimizer();
    if (!kn_check_option(__func__, "the rate", learning_rate, INFINITY)) return KN_ERROR_ARGUMENT;
    optimizer->learning_rate = learning_rate;
    optimizer->is_in_use = true;
    return KN_OK;
}

kn_status kn_optimizer_set_clipping(kn_optimizer *optimizer, const kn_clip_options *options) {
    if (!optimizer) return kn_missing_optimizer();
    const kn_clip_options limits = options ? *options : (kn_clip_options){0};
    if (!kn_check_option(__func__, "max_value", limits.max_value, INFINITY) ||
        !kn_check_option(__func__, "max_norm", limits.max_norm, INFINITY)) {
        return KN_ERROR_ARGUMENT;
    }
    optimizer->clipping = limits;
    optimizer->is_in_use = true;
    return KN_OK;
}

kn_module *kn_optimizer_state(kn_optimizer *optimizer) {
    if (!optimizer) {
        kn_missing_optimizer();
        return NULL;
    }
    optimizer->is_in_use = true;
    return optimizer->state;
}
