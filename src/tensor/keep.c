/* Owned handles: kept tensors and variables. */
#include "base/shape.h"
#include "tensor/call.h"
#include "tensor/initial_value.h"
#include "tensor/load/replace.h"
#include "tensor/submit.h"
#include "tensor/variable_use.h"

#include <kiln/variable.h>

/* A handle that takes the reference to `cell` over. */
static kn_tensor own(kn_cell *cell) {
    if (!cell) return (kn_tensor){0, KN_ERROR_MEMORY};
    kn_cells_lock();
    const kn_tensor handle = kn_slot_take(&kn_shared_slots, cell);
    kn_cells_unlock();
    if (handle.slot) return handle;
    kn_cell_release(cell);
    return (kn_tensor){0, KN_ERROR_MEMORY};
}

static kn_tensor own_failure(void) {
    kn_error *error = kn_error_capture();
    kn_fail_step(kn_current_context());
    kn_cell *cell = kn_cell_new();
    if (cell)
        cell->error = error;
    else
        kn_error_release(error);
    return own(cell);
}

static kn_cell *cell_for(const kn_node *node) {
    kn_cell *cell = kn_cell_new();
    if (!cell) return NULL;
    cell->shape = kn_ints_shape(node->shape);
    cell->dtype = node->dtype;
    cell->device = node->device;
    cell->buffer = kn_buffer_retain(node->stored);
    return cell;
}

static kn_tensor keep_node(kn_context *context, kn_node *node) {
    /* After a failed submission, each tensor gets its value if it can, and else its own cause. */
    if (!context->step_depth && !node->stored && kn_evaluate(context, &node, 1, true) != KN_OK)
        return own_failure();
    kn_cell *cell = cell_for(node);
    if (cell && context->step_depth && !kn_add_use(context, cell, node, KN_USE_KEPT, 0)) {
        kn_cell_release(cell);
        cell = NULL;
    }
    return cell ? own(cell) : own_failure();
}

kn_status kn_keep_many(const kn_tensor *tensors, size_t count, kn_tensor *kept) {
    if (count && (!tensors || !kept))
        return kn_report(__func__, KN_ERROR_ARGUMENT, "an array is NULL");
    kn_context *context = kn_current_context();
    if (context->is_planning) {
        kn_report("kn_keep", KN_ERROR_STATE,
                  "`forward` runs while a plan is built, so it cannot keep tensors");
        for (size_t i = 0; i < count; i++) kept[i] = own_failure();
        return kn_fail_step(context);
    }
    kn_node_list *nodes = &context->roots;
    const bool is_flushed = kn_flush_assigns(context) == KN_OK;
    bool reads_variables = false;
    nodes->count = 0;
    /* Until it has its own handle, a usable tensor is marked with this impossible one. */
    const kn_tensor waiting = {0, UINT32_MAX};
    for (size_t i = 0; i < count; i++) {
        const bool is_absent = kn_is_absent(tensors[i]);
        kn_node *node = is_absent || !is_flushed ? NULL : kn_input("kn_keep", tensors[i]);
        if (node && kn_require_one_value("kn_keep", node) == KN_OK &&
            kn_node_list_push(nodes, node)) {
            reads_variables |= kn_node_retain(node)->primitive == KN_LEAF && !node->stored;
            kept[i] = waiting;
        } else {
            kept[i] = is_absent ? kn_absent() : own_failure();
        }
    }
    kn_error *error = NULL;
    if (context->step_depth && reads_variables && kn_read_variables(context, false) != KN_OK)
        error = kn_error_capture();
    if (!context->step_depth && kn_evaluate(context, nodes->items, nodes->count, false) != KN_OK)
        error = kn_error_capture();
    for (size_t i = 0, next = 0; i < count; i++) {
        if (!kept[i].slot && kept[i].generation == waiting.generation)
            kept[i] = keep_node(context, nodes->items[next++]);
        if (!error && !kn_is_absent(kept[i]) && kn_tensor_status(kept[i]) != KN_OK)
            error = kn_error_capture();
    }
    while (nodes->count) kn_node_release(&context->graph, nodes->items[--nodes->count]);
    if (error) kn_error_raise(error);
    const kn_status status = error ? kn_fail_step(context) : KN_OK;
    kn_error_release(error);
    return status;
}

kn_tensor kn_keep(kn_tensor x) {
    kn_tensor kept;
    kn_keep_many(&x, 1, &kept);
    return kept;
}

kn_tensor kn_keep_buffer(kn_buffer *buffer, int device, kn_dtype dtype, const kn_shape *shape) {
    kn_cell *cell = buffer ? kn_cell_new() : NULL;
    if (!cell) {
        kn_buffer_release(buffer);
        return own_failure();
    }
    cell->shape = *shape;
    cell->dtype = dtype;
    cell->device = device;
    cell->buffer = buffer;
    return own(cell);
}

kn_status kn_release(kn_tensor x) {
    if (x.slot == 0) return KN_OK;
    const kn_slot_owner *owner = NULL;
    kn_cells_lock();
    const kn_slot_entry *entry = kn_slot_find(x, &owner);
    kn_cell *cell = entry && owner == &kn_shared_slots ? entry->target : NULL;
    if (cell) kn_slot_give(&kn_shared_slots, x.slot);
    kn_cells_unlock();
    kn_cell_release(cell);
    if (cell) return KN_OK;
    return kn_report(
        __func__, KN_ERROR_HANDLE, "%s",
        entry ? "the tensor belongs to a scope; only kept tensors and variables are released"
              : "the tensor handle is stale: it was released already");
}

static kn_cell *evaluated_cell(kn_node *node) {
    kn_context *context = kn_current_context();
    kn_node_retain(node);
    const bool is_valid = kn_evaluate(context, &node, 1, true) == KN_OK &&
                          kn_deferred_check_resolve(node->stored->deferred_check, false) == KN_OK;
    kn_cell *cell = is_valid ? cell_for(node) : NULL;
    kn_node_release(&context->graph, node);
    return cell;
}

static kn_cell *lazy_cell(const kn_node *node, kn_buffer *recipe) {
    kn_cell *cell = cell_for(node);
    if (cell)
        cell->buffer = recipe;
    else
        kn_buffer_release(recipe);
    return cell;
}

static kn_tensor new_variable(kn_tensor initial, bool is_trainable, bool may_be_lazy) {
    const char *op = "kn_variable_new";
    kn_node *node = kn_input(op, initial);
    if (!node) return own_failure();
    if (is_trainable && !kn_dtype_is_float(node->dtype)) {
        kn_report(op, KN_ERROR_TYPE, "a trainable variable needs a floating-point type, not %s",
                  kn_dtype_name(node->dtype));
        return own_failure();
    }
    kn_buffer *recipe = may_be_lazy ? kn_lazy_value(node) : NULL;
    kn_cell *cell = recipe ? lazy_cell(node, recipe) : evaluated_cell(node);
    if (!cell) return own_failure();
    kn_prepare_snapshots();
    cell->is_variable = true;
    atomic_store(&cell->is_trainable, is_trainable);
    return own(cell);
}

kn_tensor kn_variable_new(kn_tensor initial, const kn_variable_options *options) {
    return new_variable(initial, options && options->trainable, false);
}

kn_tensor kn_lazy_variable_new(kn_tensor initial, bool is_trainable) {
    return new_variable(initial, is_trainable, true);
}

kn_tensor kn_variable_share(kn_tensor variable) {
    kn_cell *cell = kn_cell_of(variable);
    if (cell) return own(cell);
    kn_report(__func__, KN_ERROR_HANDLE, "the handle is not a variable");
    return own_failure();
}

kn_status kn_variable_redirect(kn_tensor handle, kn_tensor variable) {
    kn_cell *from = kn_cell_of(handle), *to = kn_cell_of(variable);
    kn_status status = KN_OK;
    if (!from || !to || !to->is_variable) {
        status = kn_fail(KN_ERROR_HANDLE, "only a variable can be tied");
    } else if (!kn_shape_equal(from->shape, to->shape) || from->dtype != to->dtype ||
               from->device != to->device) {
        status = kn_fail(KN_ERROR_SHAPE, "%s %s on %s cannot be tied to %s %s on %s",
                         kn_dtype_name(from->dtype), KN_SHAPE_TEXT(from->shape),
                         kn_device_name((kn_device){from->device}), kn_dtype_name(to->dtype),
                         KN_SHAPE_TEXT(to->shape), kn_device_name((kn_device){to->device}));
    } else {
        const kn_slot_owner *owner;
        kn_cells_lock();
        kn_slot_entry *entry = kn_slot_find(handle, &owner);
        if (entry) to = atomic_exchange(&entry->target, to);
        kn_cells_unlock();
    }
    kn_cell_release(from);
    kn_cell_release(to);
    return status;
}
