/* Each thread's context: made at first use, freed when the thread ends, or swapped by the user. */
#include "tensor/context.h"

#include "tensor/variable_use.h"

KN_THREAD_LOCAL kn_context *kn_thread_context;
static KN_THREAD_LOCAL kn_context own_context;
static KN_THREAD_LOCAL kn_callback at_exit;

static void tear_down(void *argument) {
    kn_context *context = argument, *previous = kn_thread_context;
    kn_thread_context = context;
    if (context->step_depth) kn_finish_step(context, false);
    kn_drop_frames(context, 0);
    if (context->staged_count) kn_sync();
    kn_drop_frames(context, 0);
    while (context->deferred_checks.count)
        kn_deferred_check_release(context->deferred_checks.items[--context->deferred_checks.count]);
    void *const arrays[] = {context->handles.items,        context->frames.items,
                            context->tape.items,           context->uses.items,
                            context->unread.items,         context->request.nodes.items,
                            context->request.facts.items,  context->request.commits.items,
                            context->request.inputs.items, context->request.checks.items,
                            context->request.walk.items,   context->roots.items,
                            context->old_values.items,     context->deferred_checks.items,
                            context->sweep.items,          context->first_terms.items,
                            context->terms.items,          context->sorted_terms.items,
                            context->recomputable.items,   context->pieces.items,
                            context->operands.items};
    for (size_t i = 0; i < KN_COUNT_OF(arrays); i++) kn_free(arrays[i]);
    kn_pointer_map_free(&context->use_of_cell);
    kn_pointer_map_free(&context->recomputable_places);
    kn_pointer_map_free(&context->request.origins);
    kn_execution_free(&context->execution);
    kn_slot_owner_free(&context->slots);
    kn_graph_free(&context->graph);
    *context = (kn_context){0};
    kn_thread_context = previous == context ? NULL : previous;
}

kn_context *kn_enter_own_context(void) {
    at_exit = (kn_callback){tear_down, &own_context};
    kn_at_thread_exit(&at_exit);
    kn_thread_context = &own_context;
    return kn_thread_context;
}

kn_context *kn_context_new(void) {
    return kn_alloc(1, sizeof(kn_context));
}

kn_context *kn_context_swap(kn_context *context) {
    kn_context *previous = kn_thread_context == &own_context ? NULL : kn_thread_context;
    kn_thread_context = context;
    kn_error_redirect(context ? &context->error : NULL);
    return previous;
}

void kn_context_free(kn_context *context) {
    if (!context) return;
    if (context == kn_thread_context) kn_context_swap(NULL);
    tear_down(context);
    kn_free(context);
}
