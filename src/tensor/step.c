/* Steps: a scope that records a tape, and at its end commits all of its assigns or none. */
#include "runtime/host_time.h"
#include "tensor/call.h"
#include "tensor/submit.h"
#include "tensor/variable_use.h"

/* A GPU may run this many steps ahead of their index checks. */
#define MAX_UNREAD_CHECKS 32

kn_step kn_step_begin(void) {
    return kn_step_begin_with(NULL);
}

kn_step kn_step_begin_with(const kn_scope_options *options) {
    kn_context *context = kn_current_context();
    const bool is_nested = context->step_depth != 0;
    const kn_status flushed = kn_flush_assigns(context);
    const kn_scope scope = kn_scope_open();
    if (context->is_planning) {
        kn_report(__func__, KN_ERROR_STATE,
                  "`forward` runs while a plan is built, so it cannot begin a step");
        kn_fail_step(context);
    } else if (is_nested) {
        kn_report(__func__, KN_ERROR_STATE,
                  "a step is open already, and steps do not nest; end it with kn_step_end");
        kn_fail_step(context);
    } else if (scope.depth) {
        /* Leaves from before the step hold values; only the step's own stand for their variables.
         */
        const kn_status read = kn_read_variables(context, false);
        kn_end_pass(context);
        context->births_at_step = context->graph.births;
        context->step_depth = scope.depth;
        kn_frame *frame = kn_innermost_frame(context);
        frame->records = frame->is_step = true;
        kn_apply_scope_options(frame, options);
        if (flushed != KN_OK || read != KN_OK) kn_fail_step(context);
    }
    return (kn_step){scope.depth, scope.serial};
}

static void drop_tape(kn_context *context) {
    while (context->recomputable.count) {
        kn_node_release(&context->graph,
                        context->recomputable.items[--context->recomputable.count].node);
    }
    kn_pointer_map_clear(&context->recomputable_places);
    while (context->tape.count) {
        kn_node *node = context->tape.items[--context->tape.count];
        node->flags &= (uint8_t)~KN_NODE_TAPED;
        if (node->stored && node->references > 1) kn_node_cut(&context->graph, node);
        kn_node_release(&context->graph, node);
    }
}

void kn_end_recording(kn_context *context) {
    drop_tape(context);
    context->has_ended_recording = true;
}

/* For a step that did not come to commit anything. */
static void run_before_commit(kn_context *context, bool commits) {
    const kn_status own = context->step_error ? kn_error_raise(context->step_error) : KN_OK;
    if (kn_run_before_commit(&context->execution, own, commits) == KN_OK) return;
    kn_error_release(context->step_error);
    context->step_error = kn_error_capture();
}

/* Whether a kept tensor still has a handle, besides its use in this context. */
static bool is_wanted(const kn_variable_use *use) {
    return use->kind == KN_USE_KEPT && atomic_load(&use->cell->references) > 1;
}

static kn_status submit_step(kn_context *context) {
    kn_node_list *roots = &context->roots;
    roots->count = 0;
    for (size_t i = 0; i < context->uses.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (is_wanted(use) && !kn_node_list_push(roots, use->node)) return KN_ERROR_MEMORY;
    }
    return kn_submit(context, roots->items, roots->count, KN_SUBMIT_COMMITS);
}

/* After a failure, each kept tensor gets its value if it can, and else its own cause. */
static void rescue_kept(kn_context *context) {
    kn_drop_uses(context, KN_USE_STAGED);
    kn_read_variables(context, false);
    for (size_t i = 0; i < context->uses.count; i++) {
        const kn_variable_use use = context->uses.items[i];
        if (!is_wanted(&use) || kn_submit(context, &use.node, 1, KN_SUBMIT_WAITS) == KN_OK)
            continue;
        kn_error *error = kn_error_capture();
        kn_cells_lock();
        use.cell->error = error;
        kn_cells_unlock();
    }
}

kn_status kn_finish_step(kn_context *context, bool commits) {
    kn_drop_frames(context, context->step_depth - 1);
    drop_tape(context);
    if (commits && context->deferred_checks.count > MAX_UNREAD_CHECKS &&
        kn_settle_deferred_checks(context, MAX_UNREAD_CHECKS / 2) != KN_OK) {
        kn_fail_step(context);
    }
    if (commits && !context->step_error && submit_step(context) != KN_OK) kn_fail_step(context);
    if (context->execution.before_commit) run_before_commit(context, commits);
    context->has_ended_recording = false;
    kn_error *error = context->step_error;
    if (error || !commits) rescue_kept(context);
    kn_publish_kept(context);
    kn_drop_uses(context, KN_USE_KEPT);
    kn_end_pass(context);
    context->step_depth = 0;
    context->step_error = NULL;
    kn_drop_frames(context, context->frames.count);
    kn_enter_host_phase(KN_HOST_UNTIMED);
    const kn_status status = error ? kn_error_raise(error) : KN_OK;
    kn_error_release(error);
    return status;
}

static kn_status end_step(kn_step step, bool commits, const char *op) {
    kn_context *context = kn_current_context();
    if (!step.depth && step.serial == KN_SCOPE_WITHOUT_MEMORY) {
        if (!context->step_depth) kn_drop_uses(context, KN_USE_STAGED);
        context->lacks_scope = false;
        return kn_fail(KN_ERROR_MEMORY, "out of host memory: the step could not begin");
    }
    if (!step.depth || step.depth > context->frames.count ||
        context->frames.items[step.depth - 1].serial != step.serial) {
        return kn_fail(KN_ERROR_HANDLE, "%s: the step has ended already, or is another context's",
                       op);
    }
    if (step.depth == context->step_depth) return kn_finish_step(context, commits);
    kn_scope_close((kn_scope){step.depth, step.serial});
    if (context->step_error) return kn_error_raise(context->step_error);
    return kn_fail(KN_ERROR_HANDLE, "%s: this is a scope, not a step", op);
}

kn_status kn_step_end(kn_step step) {
    return end_step(step, true, __func__);
}

kn_status kn_step_cancel(kn_step step) {
    return end_step(step, false, __func__);
}
