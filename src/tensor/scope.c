/* Scopes: a stack of frames that own handles, and carry no_grad, autocast, the training mode and
 * the running module's path. */
#include "runtime/host_time.h"
#include "tensor/call.h"
#include "tensor/variable_use.h"
#include "tensor/watch.h"

/* So that a scope of one context is not mistaken for one of another. */
#define SERIALS_AT_A_TIME 4096U
static _Atomic uint32_t next_serials;

static kn_frame *push_frame(kn_context *context, kn_scope *scope) {
    *scope = (kn_scope){0, KN_SCOPE_WITHOUT_MEMORY};
    if (!KN_RESERVE(context->frames, context->frames.count + 1)) {
        context->lacks_scope |= !context->frames.count;
        kn_fail_step(context);
        return NULL;
    }
    if (context->serials % SERIALS_AT_A_TIME == 0)
        context->serials = atomic_fetch_add(&next_serials, SERIALS_AT_A_TIME);
    const kn_frame *outer = kn_innermost_frame(context);
    kn_frame *frame = &context->frames.items[context->frames.count++];
    frame->serial = ++context->serials;
    frame->first_handle = context->handles.count;
    frame->module_depth = outer ? outer->module_depth : 0;
    frame->op = outer ? outer->op : NULL;
    frame->records = outer && outer->records;
    frame->is_step = frame->op_lacked_memory = false;
    frame->mode = outer ? outer->mode : KN_MODE_INHERIT;
    frame->autocast = outer ? outer->autocast : KN_DTYPE_DEFAULT;
    frame->segment = outer ? outer->segment : 0;
    frame->loop = outer ? outer->loop : NULL;
    frame->watches = outer ? outer->watches : kn_default_watches();
    *scope = (kn_scope){(uint32_t)context->frames.count, frame->serial};
    return frame;
}

kn_scope kn_scope_open(void) {
    return kn_scope_open_with(NULL);
}

void kn_apply_scope_options(kn_frame *frame, const kn_scope_options *options) {
    if (!frame || !options) return;
    if (options->no_grad) frame->records = false;
    if (options->recompute && frame->records && !frame->segment) frame->segment = frame->serial;
    if (options->mode != KN_MODE_INHERIT) frame->mode = options->mode;
    if (options->autocast != KN_DTYPE_DEFAULT)
        frame->autocast = options->autocast == KN_F32 ? KN_DTYPE_DEFAULT : options->autocast;
}

kn_scope kn_scope_open_with(const kn_scope_options *options) {
    kn_scope scope;
    kn_apply_scope_options(push_frame(kn_current_context(), &scope), options);
    return scope;
}

kn_dtype kn_autocast_dtype(void) {
    const kn_frame *frame = kn_innermost_frame(kn_current_context());
    return frame && frame->autocast ? frame->autocast : KN_F32;
}

kn_scope kn_enter_op(const char *op) {
    kn_scope scope;
    kn_frame *frame = push_frame(kn_current_context(), &scope);
    if (frame && !frame->op) frame->op = op;
    return scope;
}

kn_scope kn_enter_module(const char *path, kn_mode mode) {
    kn_scope scope;
    kn_frame *frame = push_frame(kn_current_context(), &scope);
    if (!frame) return scope;
    /* The end of a long path says the most. */
    const size_t size = strlen(path) + 1, kept = KN_MIN(size, sizeof frame->module_path);
    memcpy(frame->module_path, path + size - kept, kept);
    frame->module_depth = scope.depth;
    frame->op = NULL;
    if (mode != KN_MODE_INHERIT) frame->mode = mode;
    return scope;
}

void kn_drop_frames(kn_context *context, size_t depth) {
    if (depth < context->frames.count) {
        const size_t first = context->frames.items[depth].first_handle;
        while (context->handles.count > first) {
            const kn_owned_handle *handle = &context->handles.items[--context->handles.count];
            kn_slot_give(&context->slots, handle->slot);
            kn_node_release(&context->graph, handle->node);
        }
        context->frames.count = depth;
    }
    if (depth < context->snapshot_depth) kn_end_pass(context);
    if (depth < context->bad_size_depth) kn_forget_bad_size(context);
    /* With no scope left, only staged assigns and a step that is ending can still need leaves. */
    if (depth == 0 && !context->staged_count && !context->step_depth) {
        kn_drop_uses(context, KN_USE_READ);
        kn_drop_unread(context);
        kn_graph_shrink(&context->graph);
    }
}

static kn_status close_scope(kn_context *context, kn_scope scope, const char *op) {
    if (!scope.depth && scope.serial == KN_SCOPE_WITHOUT_MEMORY) {
        context->lacks_scope = false;
        return kn_fail(KN_ERROR_MEMORY, "out of host memory: a scope could not be opened");
    }
    if (!scope.depth || scope.depth > context->frames.count ||
        context->frames.items[scope.depth - 1].serial != scope.serial) {
        return kn_fail(KN_ERROR_HANDLE, "%s: the scope is closed already, or is another context's",
                       op);
    }
    /* A step that is being submitted has no frame any more. */
    for (size_t i = scope.depth - 1; i < context->frames.count; i++) {
        if (context->frames.items[i].is_step) kn_finish_step(context, false);
    }
    kn_drop_frames(context, scope.depth - 1);
    if (scope.depth == 1 && !context->is_planning) kn_enter_host_phase(KN_HOST_UNTIMED);
    return KN_OK;
}

kn_status kn_scope_close(kn_scope scope) {
    return close_scope(kn_current_context(), scope, __func__);
}

/* Between the two scopes a returned tensor waits as a node, or as the error that it carries. */
typedef struct in_transit {
    kn_node *node;
    kn_error *error;
} in_transit;

static void return_tensors(kn_scope scope, kn_tensor *tensors, in_transit *held, size_t count) {
    kn_context *context = kn_current_context();
    const size_t depth = context->frames.count;
    const bool is_spoilt = depth && context->frames.items[depth - 1].op_lacked_memory;
    for (size_t i = 0; i < count; i++) {
        held[i] = (in_transit){0};
        if (kn_is_absent(tensors[i])) continue;
        kn_node *node = kn_lookup("kn_scope_return", tensors[i]);
        if (is_spoilt && (node || kn_error_status() != KN_ERROR_MEMORY)) {
            kn_report("kn_scope_return", KN_ERROR_MEMORY, "out of memory");
            node = NULL;
        }
        if (node)
            held[i].node = kn_node_retain(node);
        else
            held[i].error = kn_error_capture();
    }
    /* The forward pass goes on with what is returned, so its snapshot stays open. */
    if (scope.depth > 1 && context->snapshot_depth >= scope.depth)
        context->snapshot_depth = scope.depth - 1;
    const bool is_closed = close_scope(context, scope, "kn_scope_return") == KN_OK;
    for (size_t i = 0; i < count; i++) {
        if (held[i].error) kn_error_raise(held[i].error);
        kn_error_release(held[i].error);
        if (is_closed && held[i].node) {
            tensors[i] = kn_adopt(held[i].node);
            continue;
        }
        kn_node_release(&context->graph, held[i].node);
        if (!is_closed || held[i].error) tensors[i] = kn_failed();
    }
}

kn_tensor kn_scope_return(kn_scope scope, kn_tensor x) {
    in_transit held;
    return_tensors(scope, &x, &held, 1);
    return x;
}

void kn_scope_return_many(kn_scope scope, kn_tensor *tensors, size_t count) {
    in_transit few[16];
    if (!tensors) count = 0;
    in_transit *held = count <= KN_COUNT_OF(few) ? few : kn_alloc(count, sizeof *held);
    return_tensors(scope, tensors, held, held ? count : 0);
    for (size_t i = 0; !held && i < count; i++) tensors[i] = kn_failed();
    if (held != few) kn_free(held);
}

bool kn_is_recording(void) {
    const kn_frame *frame = kn_innermost_frame(kn_current_context());
    return frame && frame->records;
}

bool kn_is_training(void) {
    const kn_frame *frame = kn_innermost_frame(kn_current_context());
    return frame &&
           (frame->mode == KN_MODE_INHERIT ? frame->records : frame->mode == KN_MODE_TRAIN);
}
