/* One update: gather, unscale and clip the gradients, then apply each parameter's rule. */
#include "ops/composed.h"
#include "ops/index/indexing.h"
#include "optim/optimizer.h"

/* As in PyTorch's clip_grad_norm_. */
#define NORM_EPSILON 1e-6

/* The update of a row that was looked up costs as much as so many rows of a whole table, and its
 * further kernels as much as so many elements. */
#define ROWS_PER_LOOKUP 4
#define ROW_UPDATE_ELEMENTS_ON_HOST (1 << 14)
#define ROW_UPDATE_ELEMENTS_ON_GPU (1 << 20)

static bool is_given(kn_gradients gradients) {
    return gradients.slot || gradients.generation;
}

/* Sets each parameter's `gradient` to the new one plus the accumulated ones, in at least f32. */
static kn_status gather_gradients(kn_optimizer *optimizer, kn_gradients gradients) {
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const kn_tensor variable = optimizer->parameters.items[i].variable;
        kn_parameter_state *state = &optimizer->states[i];
        kn_tensor sum = is_given(gradients) ? kn_gradient(gradients, variable) : KN_ABSENT;
        if (!kn_is_absent(sum)) sum = kn_in_compute_type(sum);
        if (kn_variable_counter(state->accumulated) > 0) {
            sum =
                kn_is_absent(sum) ? kn_detach(state->accumulated) : kn_add(state->accumulated, sum);
        }
        if (!kn_is_absent(sum)) KN_TRY(kn_tensor_status(sum));
        state->gradient = kn_is_trainable(variable) ? sum : KN_ABSENT;
    }
    return KN_OK;
}

/* Up to so many lookups, updating only their rows is quicker than updating the table. */
static int64_t most_lookups(kn_tensor table) {
    const bool is_host = kn_device_by_id(kn_tensor_device(table).id)->backend->is_host;
    const int64_t count = kn_tensor_count(table);
    const int64_t saved =
        count - (is_host ? ROW_UPDATE_ELEMENTS_ON_HOST : ROW_UPDATE_ELEMENTS_ON_GPU);
    return saved > 0 ? saved / (count / kn_tensor_size(table, 0)) / ROWS_PER_LOOKUP : 0;
}

/* Absent rows for a gradient that stays whole: one with any term but lookups, such as what was
 * accumulated or averaged over ranks. */
static kn_row_gradient row_gradient_of(const kn_optimizer *optimizer,
                                       const kn_parameter_state *state) {
    if (kn_is_absent(state->gradient) || !optimizer->groups.items[state->group].spares_idle_rows ||
        kn_tensor_status(state->gradient) != KN_OK)
        return (kn_row_gradient){0};
    const int64_t most = most_lookups(state->gradient);
    return most ? kn_as_row_gradient(state->gradient, most) : (kn_row_gradient){0};
}

static kn_status keep_only_rows(kn_optimizer *optimizer) {
    kn_row_gradient **found = NULL;
    size_t count = 0;
    kn_status status = KN_OK;
    for (size_t i = 0; i < optimizer->parameters.count && status == KN_OK; i++) {
        kn_row_gradient *by_rows = &optimizer->states[i].by_rows;
        *by_rows = row_gradient_of(optimizer, &optimizer->states[i]);
        if (kn_is_absent(by_rows->rows)) continue;
        if (!found) found = kn_alloc(optimizer->parameters.count, sizeof(kn_row_gradient *));
        if (!found) return KN_ERROR_MEMORY;
        found[count++] = by_rows;
        status = kn_tensor_status(by_rows->rows);
    }
    if (status == KN_OK) status = kn_coalesce(found, count);
    kn_free((void *)found);
    for (size_t i = 0; i < optimizer->parameters.count && status == KN_OK; i++) {
        kn_parameter_state *state = &optimizer->states[i];
        if (!kn_is_absent(state->by_rows.rows)) state->gradient = state->by_rows.rows;
    }
    return status;
}

static void clip_gradients(kn_optimizer *optimizer) {
    const kn_clip_options *limits = &optimizer->clipping;
    for (size_t i = 0; limits->max_value > 0 && i < optimizer->parameters.count; i++) {
        kn_tensor *gradient = &optimizer->states[i].gradient;
        if (!kn_is_absent(*gradient))
            *gradient = kn_clamp(*gradient, -limits->max_value, limits->max_value);
    }
    const kn_tensor squares = limits->max_norm > 0 ? kn_gradient_squares(optimizer) : KN_ABSENT;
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

/* What an update reads and writes of a variable: the listed rows, or without a list the whole. */
static kn_tensor updated_part(kn_tensor variable, kn_tensor rows) {
    return kn_is_absent(rows) ? variable : kn_rows_at(variable, rows);
}

static kn_status assign_part(kn_tensor variable, kn_tensor rows, kn_tensor part) {
    if (kn_is_absent(rows)) return kn_assign(variable, part);
    const kn_tensor lanes = kn_lanes_of_list(rows, kn_tensor_shape(variable), 0);
    return kn_assign(variable, kn_scatter_unchecked(variable, 0, lanes, part));
}

/* Where the master copy does not round to the parameter, something else, such as a load, has
 * written the parameter, which then wins. */
static kn_tensor with_all_digits(kn_tensor parameter, kn_tensor master) {
    return kn_where(kn_equal(kn_cast_like(master, parameter), parameter), master,
                    kn_cast_like(parameter, master));
}

/* `old` and `next` list the parameter and then its moments. */
static kn_status apply_rule(kn_optimizer *optimizer, size_t index, kn_tensor steps,
                            const kn_tensor *old, kn_tensor *next) {
    const kn_parameter_state *state = &optimizer->states[index];
    kn_update_rule *rule = &optimizer->groups.items[state->group];
    const int master = 1 + rule->moment_count;
    const bool has_master = kn_moment_count(optimizer, index) == master;
    const kn_tensor value = has_master ? with_all_digits(old[0], old[master]) : old[0];
    const kn_node *node = kn_input("kn_optimizer_step", value);
    if (!node) return kn_error_status();
    const kn_tensor_options place = kn_options_like(node, node->dtype);
    const double proportion = rule->learning_rate / optimizer->groups.items[0].learning_rate;
    kn_tensor inputs[KN_UPDATE_MOMENTS + KN_MAX_MOMENTS] = {value, state->gradient};
    inputs[KN_UPDATE_RATE] = kn_full((kn_shape){0}, optimizer->learning_rate * proportion, &place);
    inputs[KN_UPDATE_STEPS] = kn_to(steps, place.device);
    memcpy(inputs + KN_UPDATE_MOMENTS, old + 1, KN_MAX_MOMENTS * sizeof *old);
    rule->settings[KN_UPDATE_PLACE] = (double)index;
    kn_apply_composite(&(kn_composite_use){.definition = rule->composite,
                                           .inputs = inputs,
                                           .input_count = KN_UPDATE_MOMENTS + rule->moment_count,
                                           .settings = rule->settings,
                                           .setting_count = rule->setting_count,
                                           .output_count = 1 + rule->moment_count},
                       next);
    if (has_master) {
        next[master] = next[0];
        next[0] = kn_cast_like(next[master], old[0]);
    }
    return KN_OK;
}

static kn_status update_parameter(kn_optimizer *optimizer, size_t index, kn_tensor steps,
                                  kn_tensor is_made) {
    const kn_parameter_state *state = &optimizer->states[index];
    const int count = 1 + kn_moment_count(optimizer, index);
    kn_tensor variables[1 + KN_MAX_MOMENTS] = {optimizer->parameters.items[index].variable};
    kn_tensor old[1 + KN_MAX_MOMENTS] = {{0}}, next[1 + KN_MAX_MOMENTS] = {{0}};
    memcpy(variables + 1, state->moments, sizeof state->moments);
    for (int i = 0; i < count; i++) old[i] = updated_part(variables[i], state->by_rows.indices);
    KN_TRY(apply_rule(optimizer, index, steps, old, next));
    /* All reads come before the first scatter, so that each can work in place. */
    for (int i = 0; i < count && !kn_is_absent(is_made); i++)
        next[i] = kn_where(kn_to(is_made, kn_tensor_device(variables[i])), next[i], old[i]);
    for (int i = 1; i <= count; i++)
        KN_TRY(assign_part(variables[i % count], state->by_rows.indices, next[i % count]));
    return KN_OK;
}

static kn_status update(kn_optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        if (!kn_is_absent(optimizer->states[i].gradient))
            KN_TRY(kn_optimizer_ensure_state(optimizer, i));
    }
    KN_TRY(keep_only_rows(optimizer));
    const kn_tensor is_made = kn_unscale_gradients(optimizer);
    if (!kn_is_absent(is_made)) KN_TRY(kn_tensor_status(is_made));
    clip_gradients(optimizer);
    const kn_tensor steps = next_steps(optimizer);
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const kn_parameter_state *state = &optimizer->states[i];
        if (!kn_is_absent(state->gradient) && !state->is_elsewhere)
            KN_TRY(update_parameter(optimizer, i, steps, is_made));
        if (kn_variable_counter(state->accumulated) > 0)
            KN_TRY(kn_assign(state->accumulated, kn_zeros_like(state->accumulated)));
    }
    if (optimizer->ranks.share_updates) KN_TRY(optimizer->ranks.share_updates(optimizer));
    if (kn_optimizer_averages(optimizer)) KN_TRY(kn_update_averages(optimizer, is_made));
    return kn_assign_if(is_made, optimizer->steps, steps);
}

static kn_status accumulate(kn_optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        kn_parameter_state *state = &optimizer->states[i];
        if (kn_is_absent(state->gradient)) continue;
        if (!kn_is_variable(state->accumulated)) {
            kn_release(state->accumulated);
            state->accumulated = kn_variable_new(kn_zeros_like(state->gradient), NULL);
        }
        KN_TRY(kn_assign_with_counter(state->accumulated, state->gradient,
                                      kn_variable_counter(state->accumulated) + 1));
    }
    return KN_OK;
}

static kn_status check_ready(const char *op, const kn_optimizer *optimizer) {
    if (optimizer->holds_averages)
        return kn_fail(KN_ERROR_STATE,
                       "%s: the parameters hold their averages; call kn_optimizer_use_averages "
                       "with false first",
                       op);
    if (kn_is_absent(optimizer->loss_scale) || optimizer->has_scaled_a_loss) return KN_OK;
    return kn_fail(KN_ERROR_STATE,
                   "%s: loss scaling is on, so the loss must go through kn_optimizer_scale_loss",
                   op);
}

static bool has_any_gradient(const kn_optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        if (!kn_is_absent(optimizer->states[i].gradient)) return true;
    }
    return false;
}

static kn_status check_gradients(const char *op, const kn_optimizer *optimizer,
                                 kn_gradients gradients) {
    if (!is_given(gradients)) return KN_OK;
    /* One rank's shard of a batch may give no gradient at all; `apply` checks all ranks
     * together. */
    if (!optimizer->ranks.average_gradients)
        KN_TRY(kn_check_reach(op, &optimizer->parameters, gradients));
    return kn_check_no_latecomer(op, optimizer, gradients);
}

static kn_status apply(const char *op, kn_optimizer *optimizer, kn_gradients gradients,
                       kn_status (*action)(kn_optimizer *)) {
    kn_context *context = kn_current_context();
    kn_status status = optimizer ? KN_ERROR_MEMORY : kn_missing_optimizer();
    const kn_scope scope = kn_enter_op(op);
    if (optimizer && scope.depth) {
        kn_innermost_frame(context)->records = false;
        optimizer->is_in_use = true;
        status = gather_gradients(optimizer, gradients);
        if (status == KN_OK) status = check_ready(op, optimizer);
        if (status == KN_OK) status = check_gradients(op, optimizer, gradients);
    }
    if (optimizer && action == update && optimizer->ranks.average_gradients) {
        status = optimizer->ranks.average_gradients(optimizer, status);
        if (status == KN_OK && is_given(gradients) && !has_any_gradient(optimizer))
            status = kn_check_reach(op, &optimizer->parameters, gradients);
    }
    if (optimizer && status == KN_OK) status = action(optimizer);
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
