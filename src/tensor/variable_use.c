/* A context's table of the variables and kept tensors that its pending graph reads or assigns,
 * and the moment at which they get their values. */
#include "tensor/variable_use.h"

#include "tensor/call.h"
#include "tensor/initial_value.h"

kn_cell *kn_peek_at_cell(kn_tensor handle) {
    const kn_slot_owner *owner = NULL;
    const kn_slot_entry *entry = kn_slot_find(handle, &owner);
    return entry && owner == &kn_shared_slots ? entry->target : NULL;
}

kn_cell *kn_cell_of(kn_tensor handle) {
    const kn_slot_owner *owner = NULL;
    const kn_slot_entry *entry = kn_slot_find(handle, &owner);
    if (!entry || owner != &kn_shared_slots) return NULL;
    const kn_variable_use *use =
        kn_thread_context ? kn_use_of_handle(kn_thread_context, handle, entry) : NULL;
    if (use) return kn_cell_retain(use->cell);
    kn_cells_lock_shared();
    kn_cell *cell = kn_peek_at_cell(handle);
    if (cell) kn_cell_retain(cell);
    kn_cells_unlock_shared();
    return cell;
}

kn_variable_use *kn_find_use(const kn_context *context, const kn_cell *cell) {
    const int index = kn_pointer_map_get(&context->use_of_cell, cell);
    return index < 0 ? NULL : &context->uses.items[index];
}

const kn_variable_use *kn_use_of_handle(const kn_context *context, kn_tensor handle,
                                        const kn_slot_entry *entry) {
    /* A use holds its cell, so if the handle is still valid, the cell is the right one. */
    const kn_variable_use *use =
        kn_find_use(context, atomic_load_explicit(&entry->target, memory_order_acquire));
    const uint32_t generation = atomic_load_explicit(&entry->generation, memory_order_acquire);
    return generation == handle.generation ? use : NULL;
}

bool kn_add_use(kn_context *context, kn_cell *cell, kn_node *node, kn_use_kind kind,
                int64_t host_counter) {
    kn_variable_use *use = kn_find_use(context, cell);
    if (!use) {
        const size_t index = context->uses.count;
        if (!KN_RESERVE(context->uses, index + 1) ||
            !kn_pointer_map_put(&context->use_of_cell, cell, (int)index)) {
            return false;
        }
        use = &context->uses.items[context->uses.count++];
        *use = (kn_variable_use){.cell = cell, .kind = KN_USE_READ};
    }
    if (use->kind == KN_USE_READ && kind != KN_USE_READ) kn_cell_retain(cell);
    context->staged_count += kind == KN_USE_STAGED && use->kind != KN_USE_STAGED;
    kn_node *previous = use->node;
    *use = (kn_variable_use){cell, kn_node_retain(node), kind, KN_COMMITS_WITH_STEP, host_counter};
    kn_node_release(&context->graph, previous);
    return true;
}

void kn_drop_uses(kn_context *context, kn_use_kind kind) {
    size_t count = 0;
    kn_pointer_map_clear(&context->use_of_cell);
    for (size_t i = 0; i < context->uses.count; i++) {
        const kn_variable_use use = context->uses.items[i];
        if (use.kind == kind) {
            kn_node_release(&context->graph, use.node);
            if (kind != KN_USE_READ) kn_cell_release(use.cell);
            continue;
        }
        /* The map has held more than this, so it need not grow. */
        kn_pointer_map_put(&context->use_of_cell, use.cell, (int)count);
        context->uses.items[count++] = use;
    }
    context->uses.count = count;
    if (kind == KN_USE_STAGED) context->staged_count = 0;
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

kn_node *kn_unread_leaf(kn_context *context, kn_cell *cell) {
    kn_node *leaf = kn_leaf_like(context, cell);
    if (!leaf) {
        kn_cell_release(cell);
        return NULL;
    }
    leaf->cell = cell;
    if (kn_node_list_push(&context->unread, leaf)) return leaf;
    kn_node_release(&context->graph, leaf);
    return NULL;
}

/* A new reference, or NULL with the error set. */
static kn_node *kept_leaf(kn_context *context, kn_cell *cell, const char *op) {
    kn_cells_lock_shared();
    kn_buffer *value = kn_buffer_retain(cell->buffer);
    if (cell->error) kn_error_raise(cell->error);
    const bool is_pending = !value && !cell->error;
    kn_cells_unlock_shared();
    if (is_pending) {
        kn_report(op, KN_ERROR_STATE,
                  "the tensor was kept in a step of another thread or context, which has not "
                  "ended; pass it on after kn_step_end or kn_eval");
    }
    kn_node *leaf = value ? kn_leaf_like(context, cell) : NULL;
    if (!leaf) {
        kn_buffer_release(value);
        kn_cell_release(cell);
        return NULL;
    }
    leaf->stored = value;
    leaf->cell = cell;
    return leaf;
}

kn_node *kn_node_of_cell(kn_context *context, kn_cell *cell, const char *op) {
    const kn_variable_use *use = kn_find_use(context, cell);
    if (use) {
        kn_cell_release(cell);
        return use->node;
    }
    const bool is_variable = cell->is_variable;
    kn_node *leaf = is_variable ? kn_unread_leaf(context, cell) : kept_leaf(context, cell, op);
    const bool is_bound = leaf && kn_add_use(context, cell, leaf, KN_USE_READ, 0);
    if (!is_variable) kn_node_release(&context->graph, leaf);
    return is_bound ? leaf : NULL;
}

/* Not for a variable that the context updates, since that would undo the other commit. */
static kn_buffer *saved_value(const kn_context *context, const kn_cell *cell) {
    kn_buffer *saved = kn_snapshot_value(&context->snapshot, cell);
    const kn_variable_use *use = saved ? kn_find_use(context, cell) : NULL;
    return use && use->kind == KN_USE_STAGED ? NULL : saved;
}

static bool any_is_busy(const kn_context *context, bool for_commit) {
    for (size_t i = 0; i < context->unread.count; i++) {
        const kn_cell *cell = context->unread.items[i]->cell;
        if (cell->is_overwritten && !saved_value(context, cell)) return true;
    }
    for (size_t i = 0; for_commit && i < context->uses.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (kn_is_committing(context, use) && use->cell->is_busy) return true;
    }
    return false;
}

static bool is_in_pass(const kn_frame *frame) {
    return frame->module_depth || frame->op;
}

bool kn_is_mid_pass(const kn_context *context) {
    const kn_frame *frame = kn_innermost_frame(context);
    return context->step_depth || (frame && is_in_pass(frame));
}

static void begin_pass(kn_context *context) {
    if (context->snapshot.is_open) return;
    kn_snapshot_open(&context->snapshot);
    if (context->step_depth) return;
    context->snapshot_depth = 1;
    while (!is_in_pass(&context->frames.items[context->snapshot_depth - 1]))
        context->snapshot_depth++;
}

kn_quantized kn_quantized_in_pass(const kn_quantized *field) {
    kn_context *context = kn_current_context();
    kn_cells_lock_shared();
    if (kn_is_mid_pass(context)) begin_pass(context);
    const kn_quantized held = kn_snapshot_quantized(&context->snapshot, field);
    kn_cells_unlock_shared();
    return held;
}

void kn_end_pass(kn_context *context) {
    kn_snapshot_close(&context->snapshot);
    context->snapshot_depth = 0;
}

/* True if a value is a recipe, as for begin_commit. */
static bool take_values(kn_context *context) {
    bool has_recipe = false;
    for (size_t i = 0; i < context->unread.count; i++) {
        kn_node *leaf = context->unread.items[i];
        kn_buffer *saved = saved_value(context, leaf->cell);
        leaf->stored = saved ? kn_buffer_retain(saved) : kn_cell_read(leaf->cell);
        has_recipe |= leaf->stored->is_recipe;
    }
    return has_recipe;
}

static bool begin_commit(kn_context *context) {
    bool has_recipe = false;
    context->may_overwrite = true;
    const bool saves = kn_some_snapshot_holds_values();
    for (size_t i = 0, next = 0; i < context->uses.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (!kn_is_committing(context, use)) continue;
        if (saves) kn_save_value_for_snapshots(use->cell, &context->snapshot);
        kn_cell_begin_commit(use->cell);
        if (kn_cell_has_other_readers(use->cell)) context->may_overwrite = false;
        context->old_values.items[next++]->stored = kn_buffer_retain(use->cell->buffer);
        has_recipe |= use->cell->buffer->is_recipe;
    }
    return has_recipe;
}

bool kn_begin_overwriting(void) {
    kn_context *context = kn_current_context();
    const kn_variable_use *first = context->uses.items, *end = first + context->uses.count;
    kn_cells_lock();
    for (const kn_variable_use *use = first; use < end; use++) {
        if (kn_is_committing(context, use) && use->cell->readers) context->may_overwrite = false;
    }
    for (const kn_variable_use *use = first; context->may_overwrite && use < end; use++) {
        if (kn_is_committing(context, use)) use->cell->is_overwritten = true;
    }
    kn_cells_unlock();
    return context->may_overwrite;
}

/* Says whether it holds the lock shared. */
static bool lock_when_readable(const kn_context *context, bool for_commit) {
    if (!for_commit) {
        kn_cells_lock_shared();
        if (!any_is_busy(context, false)) return true;
        kn_cells_unlock_shared();
    }
    (for_commit ? kn_cells_lock_for_commit : kn_cells_lock)();
    while (any_is_busy(context, for_commit)) kn_cells_wait();
    return false;
}

kn_status kn_read_variables(kn_context *context, bool for_commit) {
    bool is_torn = false, has_recipe = false;
    if (context->unread.count || for_commit) {
        /* A step's last submission comes after its frame has gone. */
        const bool goes_on =
            kn_is_mid_pass(context) && context->frames.count >= context->step_depth;
        const bool is_shared = lock_when_readable(context, for_commit);
        if (goes_on && context->unread.count) {
            begin_pass(context);
            context->snapshot.holds_values = true;
        }
        has_recipe = take_values(context);
        if (for_commit) has_recipe |= begin_commit(context);
        is_torn = context->snapshot.lacks_memory;
        (is_shared ? kn_cells_unlock_shared : kn_cells_unlock)();
    }
    const kn_status status = has_recipe ? kn_make_initial_values(context) : KN_OK;
    /* Later ops make new leaves, so one submission never mixes an old instant with a new one. */
    kn_drop_unread(context);
    kn_drop_uses(context, KN_USE_READ);
    return is_torn ? kn_fail(KN_ERROR_MEMORY,
                             "out of host memory for the weights that this pass began with")
                   : status;
}

void kn_publish_kept(const kn_context *context) {
    for (size_t i = 0; i < context->uses.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (use->kind != KN_USE_KEPT || !use->node->stored) continue;
        kn_cells_lock();
        if (!use->cell->buffer) use->cell->buffer = kn_buffer_retain(use->node->stored);
        kn_cells_unlock();
    }
}
