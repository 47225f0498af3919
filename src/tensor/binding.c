#include "tensor/binding.h"

#include "tensor/call.h"
#include "tensor/former.h"

kn_cell *kn_cell_of(kn_tensor handle) {
    const kn_slot_owner *owner = NULL;
    if (!kn_slot_find(handle, &owner) || owner != &kn_shared_slots) return NULL;
    kn_cells_lock();
    const kn_slot_entry *entry = kn_slot_find(handle, &owner);
    kn_cell *cell = entry ? kn_cell_retain(entry->target) : NULL;
    kn_cells_unlock();
    return cell;
}

kn_binding *kn_find_binding(const kn_context *context, const kn_cell *cell) {
    const int index = kn_pointer_map_get(&context->binding_of_cell, cell);
    return index < 0 ? NULL : &context->bindings.items[index];
}

bool kn_bind(kn_context *context, kn_cell *cell, kn_node *node, kn_binding_kind kind,
             int64_t note) {
    kn_binding *binding = kn_find_binding(context, cell);
    if (!binding) {
        const size_t index = context->bindings.count;
        if (!KN_RESERVE(context->bindings, index + 1) ||
            !kn_pointer_map_put(&context->binding_of_cell, cell, (int)index)) {
            return false;
        }
        binding = &context->bindings.items[context->bindings.count++];
        *binding = (kn_binding){.cell = kn_cell_retain(cell)};
    }
    context->staged_count += kind == KN_BINDING_STAGED && binding->kind != KN_BINDING_STAGED;
    kn_node *previous = binding->node;
    *binding = (kn_binding){cell, kn_node_retain(node), kind, note};
    kn_node_release(&context->graph, previous);
    return true;
}

void kn_drop_bindings(kn_context *context, kn_binding_kind kind) {
    size_t count = 0;
    kn_pointer_map_clear(&context->binding_of_cell);
    for (size_t i = 0; i < context->bindings.count; i++) {
        const kn_binding binding = context->bindings.items[i];
        if (binding.kind == kind) {
            kn_node_release(&context->graph, binding.node);
            kn_cell_release(binding.cell);
            continue;
        }
        /* The map has held more than this, so it need not grow. */
        kn_pointer_map_put(&context->binding_of_cell, binding.cell, (int)count);
        context->bindings.items[count++] = binding;
    }
    context->bindings.count = count;
    if (kind == KN_BINDING_STAGED) context->staged_count = 0;
}

void kn_drop_unread(kn_context *context) {
    while (context->unread.count)
        kn_node_release(&context->graph, context->unread.items[--context->unread.count]);
}

kn_node *kn_leaf_like(kn_context *context, const kn_cell *cell) {
    kn_ints *shape = kn_ints_intern(&context->graph.ints, cell->shape.dims, cell->shape.rank);
    return shape ? kn_node_new(&context->graph, KN_LEAF, cell->dtype, cell->device, shape, NULL,
                               NULL, 0)
                 : NULL;
}

kn_node *kn_node_of_cell(kn_context *context, kn_cell *cell, const char *op) {
    const kn_binding *binding = kn_find_binding(context, cell);
    if (binding) return binding->node;
    kn_buffer *value = NULL;
    if (!cell->is_variable) {
        kn_cells_lock();
        value = kn_buffer_retain(cell->buffer);
        if (cell->error) kn_error_raise(cell->error);
        const bool is_pending = !value && !cell->error;
        kn_cells_unlock();
        if (is_pending) {
            kn_report(op, KN_ERROR_STATE,
                      "the tensor was kept in a step of another thread or context, which has not "
                      "ended; pass it on after kn_step_end or kn_eval");
        }
        if (!value) return NULL;
    }
    kn_node *leaf = kn_leaf_like(context, cell);
    if (!leaf) {
        kn_buffer_release(value);
        return NULL;
    }
    leaf->stored = value;
    leaf->cell = kn_cell_retain(cell);
    const bool is_listed = value || kn_node_list_push(&context->unread, leaf);
    if (!value && is_listed) kn_node_retain(leaf);
    const bool is_bound = is_listed && kn_bind(context, cell, leaf, KN_BINDING_READ, 0);
    kn_node_release(&context->graph, leaf);
    return is_bound ? leaf : NULL;
}

static bool any_is_busy(const kn_context *context, bool for_commit) {
    for (size_t i = 0; i < context->unread.count; i++) {
        if (context->unread.items[i]->cell->is_busy) return true;
    }
    for (size_t i = 0; for_commit && i < context->bindings.count; i++) {
        const kn_binding *binding = &context->bindings.items[i];
        if (binding->kind == KN_BINDING_STAGED && binding->cell->is_busy) return true;
    }
    return false;
}

void kn_read_variables(kn_context *context, bool for_commit) {
    const kn_frame *frame = kn_innermost_frame(context);
    const bool is_in_module = frame && frame->module_depth;
    if (context->unread.count || for_commit) {
        kn_cells_lock();
        while (any_is_busy(context, for_commit)) kn_cells_wait();
        if (is_in_module) kn_begin_request(context);
        for (size_t i = 0; i < context->unread.count; i++) {
            kn_node *leaf = context->unread.items[i];
            leaf->stored = kn_buffer_retain(kn_value_for_request(context, leaf->cell));
        }
        for (size_t i = 0, next = 0; for_commit && i < context->bindings.count; i++) {
            const kn_binding *binding = &context->bindings.items[i];
            if (binding->kind != KN_BINDING_STAGED) continue;
            binding->cell->is_busy = true;
            context->old_values.items[next++]->stored = kn_buffer_retain(binding->cell->buffer);
        }
        kn_cells_unlock();
    }
    /* Later ops make new leaves, so one submission never mixes an old instant with a new one. */
    kn_drop_unread(context);
    kn_drop_bindings(context, KN_BINDING_READ);
    if (!is_in_module) kn_end_request(context);
}

void kn_publish_kept(const kn_context *context) {
    for (size_t i = 0; i < context->bindings.count; i++) {
        const kn_binding *binding = &context->bindings.items[i];
        if (binding->kind != KN_BINDING_KEPT || !binding->node->stored) continue;
        kn_cells_lock();
        if (!binding->cell->buffer) binding->cell->buffer = kn_buffer_retain(binding->node->stored);
        kn_cells_unlock();
    }
}
