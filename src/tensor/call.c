/* The path of every op: checked handles to nodes, a new node on the tape, and a handle to it in
 * the innermost scope. */
#include "tensor/call.h"

#include "tensor/submit.h"
#include "tensor/variable_use.h"
#include "tensor/watch.h"

#include <stdio.h>

/* Pending work is submitted past these, which no ordinary step reaches. */
#define MAX_PENDING_NODES (1U << 20)
#define MAX_PENDING_UPLOAD_BYTES ((size_t)1 << 30)

static const char no_scope[] =
    "an op was called outside any scope; call kn_scope_open or kn_step_begin first";

void kn_describe_place(const char *op, char *text, size_t capacity) {
    const kn_context *context = kn_current_context();
    const kn_frame *frame = kn_innermost_frame(context);
    const char *path = frame && frame->module_depth
                           ? context->frames.items[frame->module_depth - 1].module_path
                           : "";
    snprintf(text, capacity, "%s%s%s", frame && frame->op ? frame->op : op, *path ? " in " : "",
             path);
}

kn_status kn_report(const char *op, kn_status status, const char *format, ...) {
    char place[KN_MODULE_PATH_CAPACITY + 64];
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(status, format, arguments);
    va_end(arguments);
    kn_describe_place(op, place, sizeof place);
    return kn_fail(status, "%s: %s", place, kn_error_message());
}

/* Where no slot can be had, a failure is a handle with slot 0 and the status as its generation. */
static void report_slotless(const char *op, kn_tensor x) {
    const kn_status status = (kn_status)x.generation;
    if (status == KN_OK)
        kn_report(op, KN_ERROR_HANDLE, "a tensor that is needed is absent (a zeroed handle)");
    else if (x.generation > KN_ERROR_NAN)
        kn_report(op, KN_ERROR_HANDLE, "the tensor handle is invalid");
    else if (status == KN_ERROR_STATE)
        kn_fail(status, "%s", no_scope);
    else if (status != kn_error_status())
        kn_report(op, status, "the tensor comes from a call that failed");
}

static kn_node *shared_input(kn_context *context, const char *op, kn_tensor x,
                             const kn_slot_entry *entry) {
    const kn_variable_use *use = kn_use_of_handle(context, x, entry);
    if (use) return use->node;
    kn_cell *cell = kn_cell_of(x);
    if (!cell) kn_report(op, KN_ERROR_HANDLE, "the tensor handle is stale: it was released");
    return cell ? kn_node_of_cell(context, cell, op) : NULL;
}

kn_node *kn_lookup(const char *op, kn_tensor x) {
    kn_context *context = kn_current_context();
    const kn_slot_owner *owner = NULL;
    const kn_slot_entry *entry = kn_slot_find(x, &owner);
    kn_node *node = NULL;
    if (entry && owner == &context->slots) {
        node = atomic_load_explicit(&entry->target, memory_order_relaxed);
    } else if (entry && owner == &kn_shared_slots) {
        node = shared_input(context, op, x, entry);
    } else if (entry) {
        kn_report(
            op, KN_ERROR_HANDLE,
            "the tensor belongs to a scope of another thread or context; pass a kn_keep of it");
    } else if (x.slot == 0) {
        report_slotless(op, x);
    } else {
        kn_report(op, KN_ERROR_HANDLE,
                  "the tensor handle is stale: its scope or step has ended, or it was "
                  "released; use kn_scope_return or kn_keep to hold on to a tensor");
    }
    if (!node || node->primitive != KN_FAILED) return node;
    kn_error_raise(node->error);
    return NULL;
}

kn_node *kn_input(const char *op, kn_tensor x) {
    kn_node *node = kn_lookup(op, x);
    if (!node || node->primitive != KN_GRADIENTS) return node;
    kn_report(op, KN_ERROR_HANDLE, "the handle is a kn_gradients, not a tensor");
    return NULL;
}

static kn_ints *shape_for(kn_graph *graph, const kn_node_spec *spec) {
    if (spec->shape) return kn_ints_intern(&graph->ints, spec->shape->dims, spec->shape->rank);
    spec->sources[0]->shape->references++;
    return spec->sources[0]->shape;
}

static bool note_recomputable(kn_context *context, kn_node *node, uint32_t segment) {
    const int primitive = node->primitive;
    const bool is_computed = kn_node_source_count(node) || primitive == KN_LOOP;
    /* The copy of a loop may use no node of the original's body. */
    const bool is_shared = primitive == KN_CHECKED && !kn_node_loop_depth(node);
    if (!is_computed || is_shared || primitive == KN_TRANSFER) return true;
    const size_t place = context->recomputable.count;
    if (!KN_RESERVE(context->recomputable, place + 1) ||
        !kn_pointer_map_put(&context->recomputable_places, node, (int)place)) {
        return false;
    }
    return KN_PUSH(context->recomputable, (kn_recomputable){kn_node_retain(node), NULL, segment});
}

kn_node *kn_record(const kn_node_spec *spec) {
    kn_context *context = kn_current_context();
    kn_graph *graph = &context->graph;
    kn_ints *shape = shape_for(graph, spec);
    if (!shape) return NULL;
    kn_ints *attributes = spec->attribute_count ? kn_ints_intern(&graph->ints, spec->attributes,
                                                                 spec->attribute_count)
                                                : NULL;
    if (spec->attribute_count && !attributes) {
        shape->references--;
        return NULL;
    }
    const int device = spec->device ? spec->device : spec->sources[0]->device;
    kn_node *node = kn_node_new(graph, spec->primitive, spec->dtype, device, shape, attributes,
                                spec->sources, spec->source_count);
    if (!node) return NULL;
    for (int i = 0; i < kn_primitives[spec->primitive].words; i++) node->words[i] = spec->words[i];
    const kn_frame *frame = kn_innermost_frame(context);
    if (frame && ((frame->watches && !kn_note_origin(context, node)) ||
                  (frame->segment && !note_recomputable(context, node, frame->segment)))) {
        kn_node_release(graph, node);
        return NULL;
    }
    if (!frame || !frame->records || !spec->source_count || !kn_dtype_is_float(spec->dtype))
        return node;
    if (!kn_node_list_push(&context->tape, node)) {
        kn_node_release(graph, node);
        return NULL;
    }
    node->flags |= KN_NODE_TAPED;
    return kn_node_retain(node);
}

kn_node *kn_record_like(const kn_node *node, kn_node *const *sources, size_t source_count) {
    const kn_shape shape = kn_ints_shape(node->shape);
    kn_node_spec spec = {.primitive = node->primitive,
                         .dtype = node->dtype,
                         .device = node->device,
                         .shape = &shape,
                         .attributes = node->attributes ? node->attributes->items : NULL,
                         .attribute_count = node->attributes ? node->attributes->count : 0,
                         .sources = sources,
                         .source_count = source_count};
    for (int i = 0; i < kn_primitives[node->primitive].words; i++) spec.words[i] = node->words[i];
    kn_node *copy = kn_record(&spec);
    if (copy && copy->primitive == KN_COMPOSITE) copy->output_count = node->output_count;
    return copy;
}

static kn_tensor give_to_scope(kn_context *context, kn_node *node) {
    kn_tensor handle = {0};
    if (node && KN_RESERVE(context->handles, context->handles.count + 1))
        handle = kn_slot_take(&context->slots, node);
    if (handle.slot) {
        context->handles.items[context->handles.count++] = (kn_owned_handle){node, handle.slot};
        return handle;
    }
    kn_node_release(&context->graph, node);
    return (kn_tensor){0, kn_fail_step(context)};
}

kn_tensor kn_failed(void) {
    kn_context *context = kn_current_context();
    const kn_status status = kn_fail_step(context);
    if (!context->frames.count) return (kn_tensor){0, status == KN_OK ? KN_ERROR_ARGUMENT : status};
    kn_error *error = kn_error_capture();
    kn_node *node =
        kn_node_new(&context->graph, KN_FAILED, KN_DTYPE_DEFAULT, 0, NULL, NULL, NULL, 0);
    if (node)
        node->error = error;
    else
        kn_error_release(error);
    return give_to_scope(context, node);
}

static bool has_too_much_pending(const kn_context *context, const kn_node *node) {
    if (context->graph.births - context->births_at_submission < MAX_PENDING_NODES &&
        context->uploaded_bytes < MAX_PENDING_UPLOAD_BYTES) {
        return false;
    }
    /* A view would be copied, and a padded slice has no value of its own. */
    const bool is_computed = kn_node_is_elementwise(node) || kn_node_form(node) == KN_FORM_KERNEL;
    return !context->marks_in_use && !node->stored && is_computed && !kn_node_loop_depth(node);
}

kn_node *kn_detached(kn_node *node) {
    node->shape->references++;
    kn_context *context = kn_current_context();
    kn_node *detached =
        kn_without_origin(context, kn_node_new(&context->graph, KN_IDENTITY, node->dtype,
                                               node->device, node->shape, NULL, &node, 1));
    const uint32_t segment = kn_node_loop_depth(node) ? kn_innermost_frame(context)->segment : 0;
    if (!detached || !segment || note_recomputable(context, detached, segment)) return detached;
    kn_node_release(&context->graph, detached);
    return NULL;
}

/* An op that changes nothing gives its operand back, which under `no_grad` must not pass gradients.
 */
static bool is_passed_through_no_grad(const kn_context *context, const kn_node *node) {
    return node->references > 1 && context->step_depth && !kn_innermost_frame(context)->records &&
           !context->marks_in_use && kn_dtype_is_float(node->dtype);
}

/* Under an op's scope, since it falls in the middle of the user's forward pass. */
static kn_status submit_unasked(kn_context *context, kn_node *node) {
    const kn_scope scope = kn_enter_op("a submission");
    const kn_status status = kn_submit(context, &node, 1, KN_SUBMIT_WAITS);
    kn_scope_return(scope, KN_ABSENT);
    return status;
}

kn_tensor kn_adopt(kn_node *node) {
    if (!node) return kn_failed();
    kn_context *context = kn_current_context();
    if (!context->frames.count) {
        kn_node_release(&context->graph, node);
        if (context->lacks_scope)
            return (kn_tensor){0, kn_fail(KN_ERROR_MEMORY, "out of host memory")};
        return (kn_tensor){0, kn_fail(KN_ERROR_STATE, "%s", no_scope)};
    }
    if (is_passed_through_no_grad(context, node)) {
        kn_node *detached = kn_detached(node);
        kn_node_release(&context->graph, node);
        return give_to_scope(context, detached);
    }
    /* Inside an op a NaN may yet be masked, so only its result counts. */
    const kn_frame *frame = kn_innermost_frame(context);
    const bool is_watched = (frame->watches & KN_WATCH_NAN) && !frame->op;
    if ((is_watched &&
         kn_check_for_nan(context, node, kn_origin_of(&context->request, node)) != KN_OK) ||
        (has_too_much_pending(context, node) && submit_unasked(context, node) != KN_OK)) {
        kn_node_release(&context->graph, node);
        return kn_failed();
    }
    return give_to_scope(context, node);
}

kn_status kn_require_one_value(const char *op, const kn_node *node) {
    if (!kn_node_loop_depth(node)) return KN_OK;
    return kn_report(op, KN_ERROR_STATE,
                     "the tensor changes from step to step of a scan, whose body is only recorded; "
                     "make it an output of the scan");
}

bool kn_same_device(const char *op, const kn_node *a, const kn_node *b) {
    if (a->device == b->device) return true;
    kn_report(op, KN_ERROR_DEVICE, "the tensors are on %s and on %s; move one with kn_to",
              kn_device_name((kn_device){a->device}), kn_device_name((kn_device){b->device}));
    return false;
}
