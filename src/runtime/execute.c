/* One submission on one device. All memory is taken and all index checks are guarded before a
 * variable is overwritten, so a failure changes nothing. */
#include "runtime/execute.h"

#include "base/settings.h"
#include "base/shape.h"
#include "runtime/profile.h"
#include "runtime/queue_order.h"

static kn_buffer *region(const kn_execution *execution, int index) {
    return execution->buffers.items[index];
}

static void tally(atomic_uint_fast64_t *counter, uint64_t amount) {
    if (amount) atomic_fetch_add_explicit(counter, amount, memory_order_relaxed);
}

static kn_status blame_largest(const kn_request *request, const kn_plan *plan) {
    if (plan->largest_node < 0) return kn_error_status();
    const kn_node *node = request->nodes.items[plan->largest_node];
    const int origin = kn_origin_of(request, node);
    char op[64];
    kn_node_name(node, op, sizeof op);
    return kn_fail(kn_error_status(), "%s; the op that needs the most is %s, whose result is %s %s",
                   kn_error_message(), origin ? kn_origin_text(origin) : op,
                   kn_dtype_name(node->dtype),
                   kn_describe_dims(node->shape->items, node->shape->count).text);
}

static void mark_early(const kn_execution *execution, const kn_placement_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        if (list->items[i].is_early) region(execution, list->items[i].region)->is_early = true;
    }
}

/* All allocation comes first, so that nothing can fail once a variable is overwritten. */
static kn_status gather_regions(kn_open_device *device, const kn_request *request,
                                kn_execution *execution, const kn_cached_plan *cached) {
    const kn_plan *plan = &cached->plan;
    const size_t inputs = request->inputs.count, count = (size_t)plan->program.region_count;
    if (!KN_RESERVE(execution->buffers, count + 1) || !KN_RESERVE(execution->memories, count + 1) ||
        !KN_RESERVE(execution->committed, request->commits.count) ||
        !KN_RESERVE(execution->parameters, (size_t)plan->program.parameter_count)) {
        return KN_ERROR_MEMORY;
    }
    /* The back end's workspace follows the regions. */
    for (size_t i = 0; i <= count; i++) {
        kn_buffer *buffer = NULL;
        if (i < inputs) {
            buffer = request->nodes.items[request->inputs.items[i]]->stored;
        } else if (i < count || cached->workspace_bytes) {
            const size_t bytes =
                i < count ? plan->fresh_bytes.items[i - inputs] : cached->workspace_bytes;
            buffer = (i < (size_t)plan->first_scratch_region ? kn_pool_take : kn_pool_take_scratch)(
                &device->pool, bytes);
            if (!buffer) return blame_largest(request, plan);
        }
        execution->buffers.items[execution->buffers.count++] = buffer;
        execution->memories.items[i] = buffer ? buffer->memory : NULL;
    }
    mark_early(execution, &plan->results);
    mark_early(execution, &plan->checks);
    return kn_order_reads(execution->buffers.items, inputs);
}

static kn_status claim_old_values(const kn_request *request, kn_execution *execution,
                                  const kn_plan *plan) {
    bool is_claimed = false;
    for (size_t i = 0; i < plan->commits.count; i++) {
        const kn_placement *commit = &plan->commits.items[i];
        if (!commit->is_written || (size_t)commit->region >= request->inputs.count) continue;
        is_claimed = is_claimed || execution->begin_overwriting();
        execution->has_given_way = !is_claimed;
        if (!is_claimed) break;
        KN_TRY(kn_order_write(region(execution, commit->region)));
    }
    return KN_OK;
}

static kn_status run_kernels(kn_open_device *device, const kn_execution *execution,
                             const kn_cached_plan *cached, int first, int end) {
    if (first == end) return KN_OK;
    const kn_program *program = &cached->plan.program;
    const kn_run run = {.regions = execution->memories.items,
                        .parameters = execution->parameters.items,
                        .workspace = execution->memories.items[program->region_count],
                        .first_call = first,
                        .end_call = end,
                        .buffers = execution->buffers.items,
                        .input_count = program->region_count - (int)cached->plan.fresh_bytes.count};
    tally(&device->counts[kn_own_queue()].kernels,
          (uint64_t)kn_count_launches(program, first, end));
    if (cached->plan.origins) return kn_run_timed(device, cached, &run);
    return device->backend->run(device->handle, cached->executable, &run);
}

static kn_status read_checks(kn_request *request, const kn_execution *execution,
                             const kn_plan *plan) {
    for (size_t i = 0; i < request->checks.count; i++) {
        kn_node *node = request->nodes.items[request->checks.items[i]];
        const kn_status status =
            kn_read_check(region(execution, plan->checks.items[i].region), node->attributes->items);
        if (status == KN_OK) continue;
        kn_error *error = kn_error_capture();
        kn_node_poison(request->graph, node, error);
        kn_error_release(error);
        return status;
    }
    return KN_OK;
}

kn_status kn_run_before_commit(kn_execution *execution, kn_status status, bool commits) {
    kn_status (*before_commit)(kn_status, bool) = execution->before_commit;
    execution->before_commit = NULL;
    return before_commit ? before_commit(status, commits) : status;
}

static kn_status defer_checks(const kn_request *request, kn_execution *execution,
                              const kn_plan *plan) {
    for (size_t i = 0; i < request->checks.count; i++) {
        const kn_node *node = request->nodes.items[request->checks.items[i]];
        execution->deferred_check =
            kn_deferred_check_new(region(execution, plan->checks.items[i].region), node->attributes,
                                  execution->deferred_check);
        if (!execution->deferred_check) return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

/* The host stops before its first write to a variable. A GPU is given the plan in one piece. */
static kn_status run_plan(kn_open_device *device, kn_request *request, kn_execution *execution,
                          const kn_cached_plan *cached, bool waits) {
    const kn_plan *plan = &cached->plan;
    const int end = plan->program.call_count;
    const bool is_host = device->backend->is_host;
    const int middle = is_host ? plan->checked_calls : waits ? end : 0;
    if (is_host) KN_TRY(run_kernels(device, execution, cached, 0, middle));
    KN_TRY(claim_old_values(request, execution, plan));
    if (execution->has_given_way) return KN_OK;
    if (!is_host) KN_TRY(run_kernels(device, execution, cached, 0, middle));
    KN_TRY(is_host || waits ? read_checks(request, execution, plan)
                            : defer_checks(request, execution, plan));
    if (request->commits.count) KN_TRY(kn_run_before_commit(execution, KN_OK, true));
    return run_kernels(device, execution, cached, middle, end);
}

static kn_buffer *take_result(const kn_execution *execution, const kn_placement *placement) {
    kn_buffer *buffer = region(execution, placement->region);
    if (placement->is_written) {
        buffer->layout = placement->layout;
        buffer->has_range = false;
        kn_buffer_drop_derived(buffer);
    }
    return kn_buffer_retain(buffer);
}

static bool is_check_flag(const kn_request *request, const kn_plan *plan, int index) {
    for (size_t i = 0; i < request->checks.count; i++) {
        if (plan->checks.items[i].region == index) return true;
    }
    return false;
}

/* A variable that is only read would otherwise be reordered again at every run. */
static void adopt_relayouts(const kn_request *request, const kn_execution *execution,
                            const kn_plan *plan) {
    for (size_t i = 0; i < plan->relayouts.count; i++) {
        const kn_node *node = request->nodes.items[plan->relayouts.items[i].node];
        kn_cell *cell = kn_node_cell(node);
        if (!cell || !cell->is_variable || node->stored->deferred_check) continue;
        kn_cells_lock();
        if (cell->buffer == node->stored && !cell->is_busy) {
            /* The node still holds it, so this does not enter the pool under the lock. */
            kn_buffer_release(cell->buffer);
            cell->buffer = take_result(execution, &plan->relayouts.items[i]);
        }
        kn_cells_unlock();
    }
}

static void store_results(kn_open_device *device, kn_request *request, kn_execution *execution,
                          const kn_plan *plan) {
    uint64_t in_place = 0;
    for (size_t i = 0; i < request->commits.count; i++) {
        kn_buffer *buffer = take_result(execution, &plan->commits.items[i]);
        execution->committed.items[execution->committed.count++] = buffer;
        const kn_buffer *old = request->nodes.items[request->commits.items[i].old]->stored;
        in_place += buffer == old;
        /* A weight in training would be packed and restored at every step. */
        if (plan->commits.items[i].is_written && old && old->stays_plain)
            buffer->stays_plain = true;
    }
    kn_run_counts *counts = &device->counts[kn_own_queue()];
    tally(&counts->updates_in_place, in_place);
    tally(&counts->updates_moved, request->commits.count - in_place);

    kn_node **nodes = request->nodes.items;
    for (size_t i = 0; i < request->nodes.count; i++) nodes[i]->flags |= KN_NODE_PASSED;
    for (size_t i = 0; i < plan->results.count; i++) {
        const kn_placement *result = &plan->results.items[i];
        kn_buffer *buffer = take_result(execution, result);
        kn_node_retain(nodes[result->node])->stored = buffer;
        const bool is_fresh = result->region >= (int)request->inputs.count;
        if (is_fresh && !buffer->deferred_check && request->facts.items[result->node].is_checked &&
            !is_check_flag(request, plan, result->region)) {
            buffer->deferred_check = kn_deferred_check_retain(execution->deferred_check);
        }
    }
    /* Dropping a node's sources frees nodes, so it waits until every result is attached. */
    for (size_t i = 0; i < plan->results.count; i++) {
        kn_node *node = nodes[plan->results.items[i].node];
        if (!(node->flags & KN_NODE_TAPED)) kn_node_cut(request->graph, node);
        kn_node_release(request->graph, node);
    }
}

kn_status kn_execute(kn_open_device *device, kn_request *request, kn_execution *execution,
                     bool waits) {
    kn_target target = {.name = device->name,
                        .limits = device->limits,
                        .fuses = kn_fusion_enabled(),
                        .allows_tf32 = kn_tf32_allowed(),
                        .notes_origins = kn_times_kernels(),
                        .wants_weights_channels_last = !device->backend->is_host,
                        .guards_commits = !device->backend->is_host,
                        .claims = device->backend->claims,
                        .device = device->handle};
    const size_t bytes = kn_max_binding_bytes();
    if (bytes) target.limits.max_binding_bytes = KN_MIN(target.limits.max_binding_bytes, bytes);
    const int bindings = kn_max_bindings();
    if (bindings) target.limits.max_bindings = KN_MIN(target.limits.max_bindings, bindings);
    execution->committed.count = 0;
    execution->deferred_check = NULL;
    execution->has_given_way = false;
    KN_TRY(kn_analyse_request(request, execution, &target));
    /* A value that came from a bad index must not be used, least of all in a commit. */
    for (size_t i = 0; i < request->inputs.count; i++) {
        KN_TRY(kn_deferred_check_resolve(
            request->nodes.items[request->inputs.items[i]]->stored->deferred_check, false));
    }
    kn_cached_plan *cached = kn_plan_cache_get(&device->plans, &execution->key, request, &target,
                                               device->backend, device->handle);
    if (!cached) return kn_error_status();
    tally(&device->counts[kn_own_queue()].submissions, 1);

    kn_status status = gather_regions(device, request, execution, cached);
    if (status == KN_OK) status = run_plan(device, request, execution, cached, waits);
    if (status == KN_OK && !execution->has_given_way) {
        adopt_relayouts(request, execution, &cached->plan);
        store_results(device, request, execution, &cached->plan);
    } else {
        kn_deferred_check_release(execution->deferred_check);
        execution->deferred_check = NULL;
    }
    /* In reverse, so that the pool hands the same buffers out again next time. */
    while (execution->buffers.count > request->inputs.count)
        kn_buffer_release(execution->buffers.items[--execution->buffers.count]);
    execution->buffers.count = 0;
    kn_plan_cache_put_back(&device->plans, cached);
    return status;
}

void kn_execution_free(kn_execution *execution) {
    kn_graph_key_free(&execution->key);
    kn_pointer_map_free(&execution->input_of_buffer);
    kn_free(execution->dying_holders.items);
    kn_free(execution->parameters.items);
    kn_free(execution->buffers.items);
    kn_free(execution->memories.items);
    kn_free(execution->committed.items);
}
