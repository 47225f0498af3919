/* Assigning to variables. An assign is only staged here; it commits with its step, or at the
 * next submission. */
#include "base/shape.h"
#include "tensor/call.h"
#include "tensor/load/identity.h"
#include "tensor/variable_use.h"
#include "tensor/watch.h"

#include <kiln/variable.h>

/* A new reference, or NULL with the error set. */
static kn_cell *variable_cell(const char *op, kn_tensor x) {
    kn_cell *cell = kn_cell_of(x);
    if (cell && cell->is_variable) return cell;
    kn_cell_release(cell);
    if (kn_tensor_status(x) == KN_OK) {
        kn_report(op, KN_ERROR_ARGUMENT,
                  "the tensor is not a variable; make one with kn_variable_new");
    }
    return NULL;
}

/* Puts a node that is not on the tape on top of `source`, taking over the reference to that. */
static kn_node *wrap(kn_graph *graph, int primitive, const kn_cell *cell, const kn_shape *shape,
                     kn_node *source) {
    kn_ints *dims = source ? kn_ints_intern(&graph->ints, shape->dims, shape->rank) : NULL;
    kn_node *node =
        dims ? kn_node_new(graph, primitive, cell->dtype, cell->device, dims, NULL, &source, 1)
             : NULL;
    kn_node_release(graph, source);
    return kn_without_origin(kn_current_context(), node);
}

static kn_status stage(kn_context *context, kn_cell *cell, kn_tensor value, int64_t host_counter) {
    const char *op = "kn_assign";
    if (context->is_planning)
        return kn_report(op, KN_ERROR_STATE,
                         "`forward` runs while a plan is built, so it cannot assign");
    const kn_frame *frame = kn_innermost_frame(context);
    if (frame && frame->loop) {
        return kn_report(op, KN_ERROR_STATE,
                         "the body of a scan is recorded once for all steps, so it cannot assign; "
                         "make the value a state of the scan");
    }
    kn_node *node = kn_input(op, value);
    if (!node) return kn_error_status();
    if (!kn_same_device(op, &(kn_node){.device = (uint8_t)cell->device}, node))
        return KN_ERROR_DEVICE;
    const kn_shape shape = kn_ints_shape(node->shape);
    kn_shape joined;
    const bool fits = kn_shape_equal(shape, cell->shape);
    if (!fits && (!kn_broadcast_shapes(&shape, &cell->shape, &joined) ||
                  !kn_shape_equal(joined, cell->shape))) {
        return kn_report(op, KN_ERROR_SHAPE,
                         "a value of shape %s does not fit a variable of shape %s",
                         KN_SHAPE_TEXT(shape), KN_SHAPE_TEXT(cell->shape));
    }
    if (frame && (frame->watches & KN_WATCH_NAN))
        KN_TRY(kn_check_for_nan(context, node, kn_origin_of(&context->request, node)));
    kn_graph *graph = &context->graph;
    kn_node_retain(node);
    if (node->dtype != cell->dtype) node = wrap(graph, KN_OP_CAST, cell, &shape, node);
    if (!fits) node = wrap(graph, KN_EXPAND, cell, &cell->shape, node);
    node = wrap(graph, KN_STAGED, cell, &cell->shape, node);
    if (!node) return KN_ERROR_MEMORY;
    node->cell = kn_cell_retain(cell);
    const bool is_bound = kn_add_use(context, cell, node, KN_USE_STAGED, host_counter);
    kn_node_release(graph, node);
    return is_bound ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_assign_with_counter(kn_tensor variable, kn_tensor value, int64_t host_counter) {
    kn_context *context = kn_current_context();
    kn_cell *cell = variable_cell("kn_assign", variable);
    const bool is_staged = cell && stage(context, cell, value, host_counter) == KN_OK;
    kn_cell_release(cell);
    return is_staged ? KN_OK : kn_fail_step(context);
}

static bool is_staged(const kn_variable_use *use) {
    return use && use->kind == KN_USE_STAGED;
}

kn_status kn_assign_early(kn_tensor variable, kn_tensor value, int64_t host_counter) {
    const kn_context *context = kn_current_context();
    const kn_cell *cell = kn_variable_identity(variable);
    const kn_variable_use *before = kn_find_use(context, cell);
    const bool is_early = !is_staged(before) || before->time != KN_COMMITS_WITH_STEP;
    KN_TRY(kn_assign_with_counter(variable, value, host_counter));
    if (is_early) kn_find_use(context, cell)->time = KN_COMMITS_EARLY;
    return KN_OK;
}

bool kn_has_abandoned_assign(kn_tensor variable) {
    kn_cell *cell = kn_cell_of(variable);
    if (!cell) return false;
    kn_cells_lock_shared();
    const bool is_ahead = cell->is_ahead;
    kn_cells_unlock_shared();
    const bool is_abandoned = is_ahead && !is_staged(kn_find_use(kn_current_context(), cell));
    kn_cell_release(cell);
    return is_abandoned;
}

kn_status kn_stage_early_counters(kn_context *context) {
    for (size_t i = 0; i < context->uses.count; i++) {
        kn_variable_use *use = &context->uses.items[i];
        if (!kn_is_committing(context, use)) continue;
        kn_node *leaf = kn_unread_leaf(context, kn_cell_retain(use->cell));
        if (!leaf) return KN_ERROR_MEMORY;
        kn_node_release(&context->graph, use->node);
        use->node = kn_node_retain(leaf);
        use->time = KN_COMMITTED_EARLY;
    }
    return KN_OK;
}

kn_status kn_assign(kn_tensor variable, kn_tensor value) {
    return kn_assign_with_counter(variable, value, 0);
}

int64_t kn_variable_counter(kn_tensor variable) {
    kn_cell *cell = kn_cell_of(variable);
    if (!cell) return 0;
    const kn_variable_use *use = kn_find_use(kn_current_context(), cell);
    kn_cells_lock_shared();
    const int64_t host_counter = is_staged(use) ? use->host_counter : cell->host_counter;
    kn_cells_unlock_shared();
    kn_cell_release(cell);
    return host_counter;
}

bool kn_is_variable(kn_tensor x) {
    return kn_same_variable(x, x);
}

bool kn_same_variable(kn_tensor a, kn_tensor b) {
    kn_cell *first = kn_cell_of(a), *second = kn_cell_of(b);
    const bool is_same = first && first == second && first->is_variable;
    kn_cell_release(first);
    kn_cell_release(second);
    return is_same;
}

bool kn_is_trainable(kn_tensor x) {
    kn_cell *cell = kn_cell_of(x);
    const bool is_trainable = cell && atomic_load(&cell->is_trainable);
    kn_cell_release(cell);
    return is_trainable;
}

kn_status kn_set_trainable(kn_tensor variable, bool trainable) {
    kn_cell *cell = variable_cell(__func__, variable);
    if (!cell) return kn_error_status();
    const kn_dtype dtype = cell->dtype;
    const bool is_allowed = !trainable || kn_dtype_is_float(dtype);
    if (is_allowed) atomic_store(&cell->is_trainable, trainable);
    kn_cell_release(cell);
    return is_allowed ? KN_OK
                      : kn_report(__func__, KN_ERROR_TYPE,
                                  "a variable of type %s cannot be trained", kn_dtype_name(dtype));
}
