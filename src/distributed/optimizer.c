/* Data-parallel optimizers: averaging gradients over the ranks, and optionally sharding the state
 * as ZeRO stage 1 does. A shard holds whole parameters, so any update rule works. */
#include "distributed/optimizer.h"

#include "base/text.h"
#include "distributed/exchange.h"
#include "ops/composed.h"
#include "optim/optimizer.h"

#define NO_OWNER (-1)

static const char step_op[] = "kn_optimizer_step";

static kn_status add_entry(kn_bucket_list *list, kn_tensor variable, kn_tensor value) {
    if (kn_is_absent(variable)) return KN_OK;
    return KN_PUSH(list->entries, (kn_bucket_entry){variable, value}) ? KN_OK : KN_ERROR_MEMORY;
}

static kn_tensor variable_of(const kn_optimizer *optimizer, size_t index) {
    return optimizer->parameters.items[index].variable;
}

/* Votes, and sets `increments[i]` to whether `is_marked` holds for parameter i on any rank. */
static kn_status mark_on_any_rank(kn_optimizer *optimizer, const char *op, uint64_t terms,
                                  bool (*is_marked)(const kn_parameter_state *), kn_status status) {
    const size_t count = optimizer->parameters.count;
    int32_t *own = status == KN_OK ? kn_alloc(count, sizeof *own) : NULL;
    for (size_t i = 0; own && i < count; i++) own[i] = is_marked(&optimizer->states[i]);
    status =
        kn_vote(op, kn_hash_word(terms, count), status == KN_OK && !own ? KN_ERROR_MEMORY : status);
    if (status == KN_OK)
        status = kn_mpi_run(&(kn_collective){KN_ALL_REDUCE, KN_TAKES_MAX, 0, KN_I32, count, own,
                                             optimizer->increments});
    kn_free(own);
    return status;
}

/* ---- An update ---- */

static bool has_gradient(const kn_parameter_state *state) {
    return !kn_is_absent(state->gradient);
}

/* Backward reaches the last parameters first, so they go first. */
static kn_status average_gradients(kn_optimizer *optimizer, kn_status status) {
    if (status == KN_OK && !kn_current_context()->step_depth)
        status = kn_fail(KN_ERROR_STATE, "%s: a distributed update needs an open step", step_op);
    KN_TRY(mark_on_any_rank(optimizer, step_op, 0, has_gradient, status));
    if (!optimizer->ranks.keeps_recording) kn_end_recording(kn_current_context());
    kn_bucket_list list = {
        .op = step_op, .kind = KN_ALL_REDUCE, .bucket_bytes = optimizer->ranks.bucket_bytes};
    for (size_t i = optimizer->parameters.count; status == KN_OK && i-- > 0;) {
        if (optimizer->increments[i])
            status = add_entry(&list, variable_of(optimizer, i), optimizer->states[i].gradient);
    }
    status = kn_send_buckets(&list, status);
    for (size_t i = 0, entry = list.entries.count; status == KN_OK && entry > 0; i++) {
        if (!optimizer->increments[i]) continue;
        const kn_tensor sum = list.entries.items[--entry].value;
        optimizer->states[i].gradient = kn_mul_scalar(sum, 1.0 / kn_rank_count());
    }
    kn_free(list.entries.items);
    return status;
}

/* All ranks compute their updates at once, rather than each when its turn to send comes. */
static kn_status compute_own_updates(const kn_optimizer *optimizer) {
    kn_tensor *own = kn_alloc(optimizer->parameters.count, sizeof *own);
    if (!own) return KN_ERROR_MEMORY;
    size_t count = 0;
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        if (!optimizer->states[i].is_elsewhere && has_gradient(&optimizer->states[i]))
            own[count++] = variable_of(optimizer, i);
    }
    const kn_status status = kn_eval_many(own, count);
    kn_free(own);
    return status;
}

static kn_status share_updates(kn_optimizer *optimizer) {
    kn_status status = compute_own_updates(optimizer);
    kn_bucket_list list = {.op = step_op, .bucket_bytes = optimizer->ranks.bucket_bytes};
    for (; status == KN_OK && list.root < kn_rank_count(); list.root++) {
        list.entries.count = 0;
        for (size_t i = 0; status == KN_OK && i < optimizer->parameters.count; i++) {
            const kn_parameter_state *state = &optimizer->states[i];
            if (state->owner == list.root && has_gradient(state))
                status = add_entry(&list, variable_of(optimizer, i), KN_ABSENT);
        }
        if (list.entries.count) status = kn_broadcast_variables(&list, status);
    }
    kn_free(list.entries.items);
    return status;
}

/* ---- Shards ---- */

/* Greedy balancing: the largest remaining parameter goes to the least loaded rank. A frozen one
 * counts for nothing, but needs an owner in case it is unfrozen. */
static kn_status choose_owners(kn_optimizer *optimizer) {
    const size_t count = optimizer->parameters.count;
    const int ranks = kn_rank_count();
    int64_t *sizes = kn_alloc(count + (size_t)ranks, sizeof *sizes);
    if (!sizes) return KN_ERROR_MEMORY;
    int64_t *loads = sizes + count;
    for (size_t i = 0; i < count; i++)
        sizes[i] = optimizer->states[i].has_state ? kn_tensor_count(variable_of(optimizer, i)) : 0;
    for (size_t turn = 0; turn < count; turn++) {
        size_t largest = 0;
        int owner = 0;
        for (size_t i = 1; i < count; i++) largest = sizes[i] > sizes[largest] ? i : largest;
        for (int rank = 1; rank < ranks; rank++) owner = loads[rank] < loads[owner] ? rank : owner;
        optimizer->states[largest].owner = owner;
        loads[owner] += sizes[largest];
        sizes[largest] = NO_OWNER;
    }
    kn_free(sizes);
    return KN_OK;
}

static void drop_other_shards(kn_optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        kn_parameter_state *state = &optimizer->states[i];
        state->is_elsewhere = state->owner != kn_rank();
        for (int j = 0; state->is_elsewhere && j < KN_MAX_MOMENTS; j++)
            kn_optimizer_drop_state(optimizer, &state->moments[j]);
    }
}

typedef struct moment_sink {
    kn_status (*take)(const struct moment_sink *sink, size_t index, int moment, kn_tensor value);
    kn_optimizer *optimizer;
    const char *name;
    kn_weights *weights;
} moment_sink;

static int moments_held(const kn_optimizer *optimizer, size_t index, int owner) {
    const kn_parameter_state *state = &optimizer->states[index];
    return state->has_state && state->owner == owner ? kn_moment_count(optimizer, index) : 0;
}

/* Inside a step. */
static kn_status send_shard(const moment_sink *sink, int owner) {
    const kn_optimizer *optimizer = sink->optimizer;
    kn_bucket_list list = {.op = "the gathering of shards", .kind = KN_BROADCAST, .root = owner};
    kn_status status = KN_OK;
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        for (int j = 0; status == KN_OK && j < moments_held(optimizer, i, owner); j++)
            status = add_entry(&list, kn_in_compute_type(variable_of(optimizer, i)),
                               optimizer->states[i].moments[j]);
    }
    status = kn_send_buckets(&list, status);
    for (size_t i = 0, next = 0; owner != kn_rank() && i < optimizer->parameters.count; i++) {
        for (int j = 0; status == KN_OK && j < moments_held(optimizer, i, owner); j++)
            status = sink->take(sink, i, j, list.entries.items[next++].value);
    }
    kn_free(list.entries.items);
    return status;
}

/* One shard at a time, so that a device never holds more than its own and one other. */
static kn_status send_shards(const moment_sink *sink, int first_owner) {
    for (int owner = first_owner; owner < kn_rank_count(); owner++) {
        const kn_step step = kn_step_begin();
        kn_scope_open_with(&(kn_scope_options){.no_grad = true});
        if (send_shard(sink, owner) != KN_OK) kn_fail_step(kn_current_context());
        KN_TRY(kn_step_end(step));
    }
    return KN_OK;
}

static kn_status assign_moment(const moment_sink *sink, size_t index, int moment, kn_tensor value) {
    kn_parameter_state *state = &sink->optimizer->states[index];
    state->is_elsewhere = false;
    KN_TRY(kn_optimizer_ensure_state(sink->optimizer, index));
    return kn_assign(state->moments[moment], value);
}

kn_status kn_optimizer_unshard(kn_optimizer *optimizer) {
    if (!optimizer->ranks.share_updates) return KN_OK;
    const kn_status status = send_shards(&(moment_sink){assign_moment, .optimizer = optimizer}, 0);
    if (status != KN_OK) {
        drop_other_shards(optimizer);
        return status;
    }
    for (size_t i = 0; i < optimizer->parameters.count; i++)
        optimizer->states[i].is_elsewhere = false;
    optimizer->ranks.share_updates = NULL;
    return KN_OK;
}

static kn_status store_moment(const moment_sink *sink, size_t index, int moment, kn_tensor value) {
    kn_device cpu;
    if (kn_rank() != 0) return KN_OK;
    KN_TRY(kn_device_find("cpu", &cpu));
    kn_text path = {0};
    kn_text_append(&path, "%s%s%s.%s", sink->name ? sink->name : "", sink->name ? "." : "",
                   sink->optimizer->parameters.items[index].name,
                   kn_moment_name(sink->optimizer, index, moment));
    const kn_named_tensor entry = {kn_text_string(&path), kn_to(value, cpu)};
    const kn_status status =
        path.failed ? KN_ERROR_MEMORY : kn_weights_add(sink->weights, &entry, 1);
    kn_text_free(&path);
    return status;
}

kn_status kn_gather_other_shards(kn_optimizer *optimizer, const char *name, kn_weights *weights) {
    if (!optimizer->ranks.share_updates) return KN_OK;
    return send_shards(&(moment_sink){store_moment, optimizer, name, weights}, 1);
}

kn_status kn_optimizer_gather_state(kn_optimizer *optimizer, const char *name,
                                    kn_weights *weights) {
    kn_status status = optimizer ? kn_require_no_step(__func__) : kn_missing_optimizer();
    if (status == KN_OK && kn_rank() == 0)
        status = kn_weights_add_modules(weights,
                                        &(kn_named_module){name, kn_optimizer_state(optimizer)}, 1);
    KN_TRY(kn_vote(__func__, 0, status));
    return optimizer ? kn_gather_other_shards(optimizer, name, weights) : status;
}

/* ---- The start ---- */

static bool has_state(const kn_parameter_state *state) {
    return state->has_state;
}

/* Not by kn_module_visit of the state: ranks may have created its entries in different orders. */
static kn_status list_variables(kn_optimizer *optimizer, kn_bucket_list *list) {
    const kn_tensor counters[] = {optimizer->steps, optimizer->good_updates,
                                  optimizer->averaged_updates, optimizer->loss_scale};
    for (size_t i = 0; i < KN_COUNT_OF(counters); i++)
        KN_TRY(add_entry(list, counters[i], KN_ABSENT));
    for (size_t i = 0; i < optimizer->parameters.count; i++) {
        const kn_parameter_state *state = &optimizer->states[i];
        if (optimizer->increments[i]) KN_TRY(kn_optimizer_ensure_state(optimizer, i));
        KN_TRY(add_entry(list, variable_of(optimizer, i), KN_ABSENT));
        KN_TRY(add_entry(list, state->average, KN_ABSENT));
        for (int j = 0; j < KN_MAX_MOMENTS; j++)
            KN_TRY(add_entry(list, state->moments[j], KN_ABSENT));
    }
    return KN_OK;
}

kn_status kn_optimizer_distribute(kn_optimizer *optimizer, const kn_distribution_options *options) {
    const kn_distribution_options chosen = options ? *options : (kn_distribution_options){0};
    kn_status status = optimizer ? kn_require_no_step(__func__) : kn_missing_optimizer();
    KN_TRY(kn_vote(__func__, chosen.shard_state, status));
    if (!optimizer || !kn_is_launched()) return status;
    optimizer->is_in_use = true;
    KN_TRY(kn_optimizer_unshard(optimizer));
    KN_TRY(mark_on_any_rank(optimizer, __func__, chosen.bucket_bytes, has_state, KN_OK));

    kn_bucket_list list = {.op = __func__};
    const kn_scope scope = kn_scope_open();
    status = list_variables(optimizer, &list);
    kn_scope_close(scope);
    if (status == KN_OK && chosen.shard_state) status = choose_owners(optimizer);
    KN_TRY(kn_commit_broadcast(&list, status));
    optimizer->ranks =
        (kn_optimizer_ranks){.average_gradients = average_gradients,
                             .share_updates = chosen.shard_state ? share_updates : NULL,
                             .bucket_bytes = chosen.bucket_bytes,
                             .keeps_recording = chosen.keep_recording};
    if (chosen.shard_state) drop_other_shards(optimizer);
    return KN_OK;
}
