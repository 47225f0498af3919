/* A recipe never changes, and gives the same bits each time. So each thread that meets one makes
 * the value for itself, with no lock, and the first to finish leaves it in the variable. */
#include "tensor/initial_value.h"

#include "base/settings.h"
#include "graph/recipe.h"
#include "runtime/memory_block.h"
#include "tensor/call.h"
#include "tensor/submit.h"
#include "tensor/variable_use.h"

#define MIN_LAZY_BYTES 65536

kn_buffer *kn_lazy_value(const kn_node *node) {
    const kn_open_device *device = kn_device_by_id(node->device);
    const uint64_t count = (uint64_t)node->shape->product,
                   size = device->limits.storage_bytes[node->dtype];
    /* What could never be made fails at once, in the call that asked for it. */
    uint64_t most = KN_MIN(device->pool.max_bytes, kn_memory_budget());
    if (kn_memory_limit()) most = KN_MIN(most, kn_memory_limit());
    const bool is_lazy = size && count >= MIN_LAZY_BYTES / size && count <= most / size &&
                         !kn_current_context()->is_planning;
    return is_lazy ? kn_recipe_of(node) : NULL;
}

bool kn_assign_lazily(kn_tensor variable, kn_tensor value) {
    kn_context *context = kn_current_context();
    kn_cell *cell = kn_cell_of(variable);
    const bool may_be_lazy = cell && !context->step_depth && !kn_find_use(context, cell) &&
                             kn_tensor_status(value) == KN_OK;
    const kn_node *node = may_be_lazy ? kn_input("kn_assign", value) : NULL;
    kn_buffer *recipe = node && node->dtype == cell->dtype && node->device == cell->device &&
                                kn_shape_equal(kn_ints_shape(node->shape), cell->shape)
                            ? kn_lazy_value(node)
                            : NULL;
    bool is_assigned = false;
    if (recipe) {
        kn_cells_lock();
        kn_buffer *old = cell->buffer;
        is_assigned = old->is_recipe && !cell->is_busy;
        if (is_assigned) {
            kn_save_value_for_snapshots(cell, &context->snapshot);
            cell->buffer = recipe;
            recipe = old;
        }
        kn_cells_unlock();
    }
    kn_buffer_release(recipe);
    kn_cell_release(cell);
    return is_assigned;
}

/* In a context of its own, since the caller's is in the middle of a submission. */
static kn_buffer *make_value(const kn_buffer *recipe) {
    kn_context *caller = kn_thread_context, *own = kn_context_new();
    if (!own) return NULL;
    kn_thread_context = own;
    kn_node *node = kn_record_recipe(&own->graph, recipe);
    const bool is_made = node && kn_evaluate(own, &node, 1, false) == KN_OK;
    kn_buffer *value = is_made ? kn_buffer_retain(node->stored) : NULL;
    kn_node_release(&own->graph, node);
    kn_thread_context = caller;
    kn_context_free(own);
    return value;
}

/* A new reference to what the variable holds if that was made from this recipe. Else `made`, which
 * may be NULL, and which the variable takes if it still holds the recipe. */
static kn_buffer *settle(kn_cell *cell, kn_buffer *recipe, kn_buffer *made, bool is_own_commit) {
    kn_buffer *dropped = NULL;
    kn_cells_lock();
    if (cell->made_from == recipe) {
        dropped = made;
        made = kn_cell_read(cell);
    } else if (made && cell->buffer == recipe && (!cell->is_busy || is_own_commit)) {
        cell->buffer = kn_buffer_retain(made);
        if (cell->is_busy)
            dropped = recipe;
        else
            cell->made_from = recipe;
    }
    kn_cells_unlock();
    kn_buffer_release(dropped);
    return made;
}

/* Those that have the recipe get the value, or else the error. */
static void replace_recipe(kn_context *context, const kn_node_list *leaves, kn_buffer *recipe,
                           kn_buffer *value, kn_error *error) {
    for (size_t i = 0; i < leaves->count; i++) {
        kn_node *leaf = leaves->items[i];
        if (leaf->stored != recipe) continue;
        if (value) {
            leaf->stored = kn_buffer_retain(value);
            kn_buffer_release(recipe);
        } else {
            kn_node_poison(&context->graph, leaf, error);
        }
    }
}

static kn_status make_for(kn_context *context, kn_cell *cell, kn_buffer *recipe) {
    const kn_variable_use *use = kn_find_use(context, cell);
    const bool is_own_commit = context->old_values.count && use && kn_is_committing(context, use);
    kn_buffer_retain(recipe);
    kn_buffer *value = settle(cell, recipe, NULL, is_own_commit);
    if (!value) value = settle(cell, recipe, make_value(recipe), is_own_commit);
    kn_error *error = value ? NULL : kn_error_capture();
    replace_recipe(context, &context->unread, recipe, value, error);
    replace_recipe(context, &context->old_values, recipe, value, error);
    kn_error_release(error);
    kn_buffer_release(value);
    kn_buffer_release(recipe);
    return value ? KN_OK : kn_error_status();
}

/* The list holds it, and so may the variable's use. */
static bool is_needed(const kn_context *context, const kn_node *leaf) {
    const kn_variable_use *use = kn_find_use(context, leaf->cell);
    return leaf->references > 1U + (use && use->node == leaf && use->kind == KN_USE_READ);
}

kn_status kn_make_initial_values(kn_context *context) {
    kn_status status = KN_OK;
    for (size_t i = 0; i < context->unread.count; i++) {
        const kn_node *leaf = context->unread.items[i];
        if (!leaf->stored || !leaf->stored->is_recipe || !is_needed(context, leaf)) continue;
        if (make_for(context, leaf->cell, leaf->stored) != KN_OK) status = kn_error_status();
    }
    for (size_t i = 0, next = 0; next < context->old_values.count; i++) {
        const kn_variable_use *use = &context->uses.items[i];
        if (!kn_is_committing(context, use)) continue;
        kn_buffer *old = context->old_values.items[next++]->stored;
        if (old && old->is_recipe && make_for(context, use->cell, old) != KN_OK)
            status = kn_error_status();
    }
    return status;
}
