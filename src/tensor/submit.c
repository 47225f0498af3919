/* A submission: it reads the variables at one instant, gives each device a request for the
 * pending nodes, and commits the staged assigns. */
#include "tensor/submit.h"

#include "runtime/host_time.h"
#include "tensor/call.h"
#include "tensor/variable_use.h"

/* Outside steps, this many submissions may have unread index checks. */
#define MAX_UNREAD_CHECKS 256

static uint64_t bit_of(int device) {
    return (uint64_t)1 << device;
}

/* A composite that runs in the middle of a step also gives the outputs that only backward wants, or
 * it would have to run again for them. */
static bool add_saved_outputs(kn_context *context, kn_node_list *nodes) {
    size_t composites = 0;
    for (size_t i = 0; context->tape.count && i < nodes->count; i++) {
        const kn_node *node = nodes->items[i];
        composites += node->primitive == KN_COMPOSITE && node->output_count > 1 &&
                      (node->flags & KN_NODE_TAPED);
    }
    for (size_t i = context->tape.count; composites && i-- > 0;) {
        kn_node *node = context->tape.items[i];
        const bool is_listed = kn_node_index(nodes, node) >= 0;
        composites -= is_listed && node->primitive == KN_COMPOSITE && node->output_count > 1;
        if (node->primitive == KN_OUTPUT && !node->stored && !is_listed &&
            kn_node_index(nodes, node->first_source) >= 0 && !kn_node_enlist(nodes, node)) {
            return false;
        }
    }
    return true;
}

static kn_status build_request(kn_context *context, int device, kn_node *const *roots, size_t count,
                               bool commits) {
    kn_request *request = &context->request;
    kn_node_list *nodes = &request->nodes;
    request->graph = &context->graph;
    request->expand = kn_expand_composite;
    nodes->count = request->commits.count = 0;
    for (size_t i = 0; i < count; i++) {
        if (roots[i]->device == device && !roots[i]->stored)
            KN_TRY(kn_graph_walk(roots[i], nodes, &request->walk));
    }
    if (!add_saved_outputs(context, nodes)) return KN_ERROR_MEMORY;
    for (size_t i = 0; commits && i < context->uses.count; i++) {
        if (!kn_is_committing(context, &context->uses.items[i])) continue;
        kn_node *value = context->uses.items[i].node,
                *old = context->old_values.items[request->commits.count];
        KN_TRY(kn_graph_walk(value, nodes, &request->walk));
        if (!kn_node_enlist(nodes, old) ||
            !KN_PUSH(request->commits, (kn_request_commit){(int)value->mark, (int)old->mark,
                                                           context->may_overwrite})) {
            return KN_ERROR_MEMORY;
        }
    }
    if (!KN_RESERVE(request->facts, nodes->count + 1)) return KN_ERROR_MEMORY;
    kn_request_node *facts = request->facts.items;
    memset(facts, 0, nodes->count * sizeof *facts);
    for (size_t i = 0; i < count; i++) {
        const int index = kn_node_index(nodes, roots[i]);
        if (index >= 0) facts[index].roles = KN_ROLE_ROOT;
    }
    for (size_t i = 0; i < request->commits.count; i++) {
        facts[request->commits.items[i].value].uses++;
        facts[request->commits.items[i].old].uses++;
    }
    return KN_OK;
}

static kn_status submit_to(kn_context *context, int device, kn_node *const *roots, size_t count,
                           unsigned flags) {
    KN_TRY(build_request(context, device, roots, count, flags & KN_SUBMIT_COMMITS));
    if (!KN_RESERVE(context->deferred_checks, context->deferred_checks.count + 1))
        return KN_ERROR_MEMORY;
    context->used_devices |= bit_of(device);
    if (device) context->used_queues |= 1U << kn_own_queue();
    context->marks_in_use++;
    context->is_planning = true;
    context->execution.begin_overwriting = kn_begin_overwriting;
    const kn_status status = kn_execute(kn_device_by_id(device), &context->request,
                                        &context->execution, flags & KN_SUBMIT_WAITS);
    context->is_planning = false;
    context->marks_in_use--;
    /* A reader came. It is not made to wait: the step runs again, into new buffers. */
    if (status == KN_OK && context->execution.has_given_way)
        return submit_to(context, device, roots, count, flags);
    if (status == KN_OK && context->execution.deferred_check)
        context->deferred_checks.items[context->deferred_checks.count++] =
            context->execution.deferred_check;
    return status;
}

static kn_status submit_to_each(kn_context *context, uint64_t devices, kn_node *const *roots,
                                size_t count, unsigned flags) {
    for (int device = 1; devices >> device; device++) {
        if (devices & bit_of(device)) KN_TRY(submit_to(context, device, roots, count, flags));
    }
    return KN_OK;
}

/* Commits on several devices are computed in full first, so that a failure on one spares all. */
static kn_status compute_staged(kn_context *context) {
    for (size_t i = 0; i < context->uses.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (!kn_is_committing(context, use) || use->node->stored) continue;
        KN_TRY(submit_to(context, use->node->device, &use->node, 1, KN_SUBMIT_WAITS));
    }
    return kn_run_before_commit(&context->execution, KN_OK, true);
}

/* Replaces the values at one instant. `computed` is NULL if the staged nodes are stored themselves.
 */
static void end_commit(kn_context *context, bool has_run, bool has_passed, void *const *computed) {
    kn_cells_lock();
    const bool saves = kn_some_snapshot_holds_values();
    for (size_t i = 0, next = 0; i < context->uses.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (!kn_is_committing(context, use)) continue;
        /* Passes that began meanwhile have read the old value. */
        if (saves && !use->cell->is_overwritten)
            kn_save_value_for_snapshots(use->cell, &context->snapshot);
        kn_cell_end_commit(use->cell);
        if (!has_run) continue;
        /* The old value's leaf still holds it, so this does not enter the pool under the lock. */
        kn_buffer_release(use->cell->buffer);
        use->cell->buffer = computed ? computed[next++] : kn_buffer_retain(use->node->stored);
        if (!has_passed) continue;
        use->cell->is_ahead = context->commits_early;
        if (!context->commits_early) use->cell->host_counter = use->host_counter;
    }
    kn_cells_wake();
    kn_cells_unlock();
}

/* The device keeps the old values if an index check fails. A host counter is not on the device,
 * so the host must read the check now. */
static kn_status settle_for_counters(const kn_context *context) {
    for (size_t i = 0; context->execution.deferred_check && i < context->uses.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (kn_is_committing(context, use) && use->host_counter != use->cell->host_counter)
            return kn_deferred_check_resolve(context->execution.deferred_check, false);
    }
    return KN_OK;
}

static kn_status commit(kn_context *context, uint64_t root_devices, kn_node *const *roots,
                        size_t count, unsigned flags) {
    uint64_t devices = 0;
    for (size_t i = 0; i < context->uses.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (!kn_is_committing(context, use)) continue;
        kn_node *old = kn_leaf_like(context, use->cell);
        if (!old || !kn_node_list_push(&context->old_values, old)) {
            kn_node_release(&context->graph, old);
            return KN_ERROR_MEMORY;
        }
        devices |= bit_of(use->cell->device);
    }
    kn_status status = kn_read_variables(context, true);
    const bool is_one_plan = !(devices & (devices - 1));
    const uint64_t others = is_one_plan ? root_devices & ~devices : root_devices;
    if (status == KN_OK) status = submit_to_each(context, others, roots, count, KN_SUBMIT_WAITS);
    if (status == KN_OK) {
        status = is_one_plan ? submit_to_each(context, devices, roots, count, flags)
                             : compute_staged(context);
    }
    const bool has_run = status == KN_OK;
    if (has_run && is_one_plan) status = settle_for_counters(context);
    end_commit(context, has_run, status == KN_OK,
               is_one_plan ? context->execution.committed.items : NULL);
    return status;
}

static kn_status submit(kn_context *context, kn_node *const *roots, size_t count, unsigned flags) {
    context->births_at_submission = context->graph.births;
    context->uploaded_bytes = 0;
    uint64_t devices = 0;
    for (size_t i = 0; i < count; i++) {
        if (roots[i]->primitive == KN_FAILED) return kn_error_raise(roots[i]->error);
        KN_TRY(kn_require_one_value("kn_eval", roots[i]));
        if (!roots[i]->stored && roots[i]->primitive != KN_LEAF)
            devices |= bit_of(roots[i]->device);
    }
    for (size_t i = 0; (devices || context->staged_count) && i < context->unread.count; i++) {
        atomic_bool *is_in_use = &context->unread.items[i]->cell->is_in_use;
        if (!atomic_load(is_in_use)) atomic_store(is_in_use, true);
    }
    if (!(flags & KN_SUBMIT_COMMITS) || !context->staged_count) {
        KN_TRY(kn_read_variables(context, false));
        return submit_to_each(context, devices, roots, count, flags & KN_SUBMIT_WAITS);
    }
    const kn_status status = commit(context, devices, roots, count, flags);
    while (context->old_values.count)
        kn_node_release(&context->graph, context->old_values.items[--context->old_values.count]);
    if (context->commits_early && status == KN_OK) return kn_stage_early_counters(context);
    kn_drop_uses(context, KN_USE_STAGED);
    return status;
}

kn_status kn_submit(kn_context *context, kn_node *const *roots, size_t count, unsigned flags) {
    if (context->is_planning) {
        return kn_report(
            "a custom op", KN_ERROR_STATE,
            "`forward` runs while a plan is built, so it cannot read or submit tensors");
    }
    kn_enter_host_phase(KN_HOST_PLANNING);
    const kn_status status = submit(context, roots, count, flags);
    kn_enter_host_phase(KN_HOST_UNTIMED);
    /* A backward pass may be under way, and the submission has used its marks. */
    for (size_t i = 0; i < context->sweep.count; i++) context->sweep.items[i]->mark = (uint32_t)i;
    return status;
}

kn_status kn_flush_assigns(kn_context *context) {
    return context->staged_count && !context->step_depth
               ? kn_submit(context, NULL, 0, KN_SUBMIT_COMMITS)
               : KN_OK;
}

/* Not with a tape, which holds the old values, nor while other ranks wait to hear of a commit. */
static bool has_early_assigns(const kn_context *context) {
    if (!context->staged_count || context->tape.count || context->execution.before_commit ||
        context->is_planning)
        return false;
    for (size_t i = 0; i < context->uses.count; i++) {
        if (context->uses.items[i].time == KN_COMMITS_EARLY) return true;
    }
    return false;
}

kn_status kn_evaluate(kn_context *context, kn_node *const *roots, size_t count, bool waits) {
    KN_TRY(kn_flush_assigns(context));
    if (context->deferred_checks.count > MAX_UNREAD_CHECKS)
        KN_TRY(kn_settle_deferred_checks(context, MAX_UNREAD_CHECKS / 2));
    /* A step's commit is guarded only by the checks of its own plan, so earlier ones are read now.
     */
    unsigned flags = waits || context->step_depth ? KN_SUBMIT_WAITS : 0;
    const bool commits_early = has_early_assigns(context);
    if (commits_early) {
        flags |= KN_SUBMIT_COMMITS;
        context->commits_early = true;
    }
    const kn_status status = kn_submit(context, roots, count, flags);
    if (commits_early) context->commits_early = false;
    if (!kn_is_mid_pass(context)) kn_end_pass(context);
    if (status != KN_OK) return kn_fail_step(context);
    kn_publish_kept(context);
    return KN_OK;
}

kn_status kn_settle_deferred_checks(kn_context *context, size_t left) {
    void **deferred_checks = context->deferred_checks.items;
    kn_status status = KN_OK;
    size_t done = 0;
    for (; status == KN_OK && done + left < context->deferred_checks.count; done++) {
        status = kn_deferred_check_resolve(deferred_checks[done], true);
        kn_deferred_check_release(deferred_checks[done]);
    }
    context->deferred_checks.count -= done;
    if (done)
        memmove(deferred_checks, deferred_checks + done,
                context->deferred_checks.count * sizeof *deferred_checks);
    return status;
}

kn_status kn_eval_many(const kn_tensor *tensors, size_t count) {
    kn_context *context = kn_current_context();
    if (count && !tensors) return kn_report(__func__, KN_ERROR_ARGUMENT, "`tensors` is NULL");
    if (context->is_planning) return kn_submit(context, NULL, 0, 0);
    kn_node_list *roots = &context->roots;
    kn_status status = kn_flush_assigns(context);
    roots->count = 0;
    for (size_t i = 0; i < count && status == KN_OK; i++) {
        kn_node *node = kn_input("kn_eval", tensors[i]);
        if (node && kn_node_list_push(roots, node))
            kn_node_retain(node);
        else
            status = kn_error_status();
    }
    if (status == KN_OK) status = kn_evaluate(context, roots->items, roots->count, false);
    while (roots->count) kn_node_release(&context->graph, roots->items[--roots->count]);
    return status;
}

kn_status kn_eval(kn_tensor x) {
    return kn_eval_many(&x, 1);
}

kn_status kn_sync(void) {
    kn_context *context = kn_current_context();
    KN_TRY(kn_flush_assigns(context));
    if (context->snapshot.is_open && !kn_is_mid_pass(context)) {
        const kn_status status = kn_read_variables(context, false);
        kn_end_pass(context);
        KN_TRY(status);
    }
    const kn_queue_set others = context->used_queues & ~(1U << kn_own_queue());
    for (int id = 1; context->used_devices >> id; id++) {
        const kn_open_device *device =
            context->used_devices & bit_of(id) ? kn_device_by_id(id) : NULL;
        if (device && others && device->backend->follow_queues)
            KN_TRY(device->backend->follow_queues(device->handle, others));
        if (device) KN_TRY(device->backend->wait(device->handle));
    }
    context->used_queues = 0;
    return kn_settle_deferred_checks(context, 0);
}
