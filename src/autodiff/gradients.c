/* The public entry points of autodiff: kn_grad for one tensor, and kn_backward for all trainable
 * variables. */
#include "autodiff/recompute.h"
#include "autodiff/sweep.h"
#include "autodiff/terms.h"
#include "tensor/variable_use.h"

#include <stdlib.h>

static kn_node *differentiable(const char *op, kn_tensor x) {
    kn_node *node = kn_input(op, x);
    if (!node || !kn_check_floating(op, node)) return NULL;
    if (kn_current_context()->has_ended_recording) {
        kn_report(op, KN_ERROR_STATE,
                  "a distributed update has freed what this step recorded; take the gradients "
                  "before it, or set keep_recording");
        return NULL;
    }
    if (kn_current_context()->step_depth) return node;
    kn_report(op, KN_ERROR_STATE,
              "nothing is recorded outside a step; call kn_step_begin before the forward pass");
    return NULL;
}

/* Makes the result from the targets' terms. `x` is what was asked for. */
typedef kn_tensor collector(kn_context *context, const kn_targets *targets, kn_tensor x);

static kn_tensor differentiate(const char *op, kn_tensor y, const kn_targets *targets, kn_tensor x,
                               collector *collect) {
    kn_context *context = kn_current_context();
    if (context->marks_in_use)
        return KN_REFUSE(op, KN_ERROR_STATE, "a custom op's callbacks cannot take gradients");
    const kn_scope scope = kn_enter_op(op);
    if (!scope.depth) return kn_failed();
    /* Decompositions are differentiated through the tape. */
    kn_innermost_frame(context)->records = true;
    kn_innermost_frame(context)->autocast = KN_DTYPE_DEFAULT;
    kn_innermost_frame(context)->segment = 0;
    kn_forget_copies(context);
    context->marks_in_use++;
    context->sweep.count = context->first_terms.count = context->terms.count = 0;
    const kn_tensor seed = kn_ones_like(y);
    const kn_tensor result = kn_sweep(context, 0, targets, &y, &seed, 1) == KN_OK
                                 ? collect(context, targets, x)
                                 : kn_failed();
    context->sweep.count = 0;
    context->backward_origin = KN_NO_ORIGIN;
    context->marks_in_use--;
    return kn_scope_return(scope, result);
}

/* Absent if no gradient reached the target. */
static kn_tensor sum_of_target(kn_context *context, const kn_targets *targets) {
    kn_term_sum sum = {0};
    for (size_t i = 0; i < context->sweep.count; i++) {
        if (kn_is_target(targets, context->sweep.items[i]))
            kn_term_sum_add(&sum, kn_sum_target_terms(context, (int)i));
    }
    return kn_term_sum_total(&sum);
}

static kn_tensor collect_or_zeros(kn_context *context, const kn_targets *targets, kn_tensor x) {
    const kn_tensor sum = sum_of_target(context, targets);
    return kn_is_absent(sum) ? kn_zeros_like(x) : sum;
}

static kn_tensor collect_or_refuse(kn_context *context, const kn_targets *targets, kn_tensor x) {
    (void)x;
    const kn_tensor sum = sum_of_target(context, targets);
    if (!kn_is_absent(sum)) return sum;
    return KN_REFUSE("kn_grad", KN_ERROR_ARGUMENT,
                     "y does not depend on x in this step: it was computed before the step, under "
                     "no_grad or from kn_detach, or from another tensor; if that is meant, call "
                     "kn_grad_or_zeros");
}

static kn_tensor gradient_of(const char *op, kn_tensor y, kn_tensor x, collector *collect) {
    kn_node *node = differentiable(op, y) ? differentiable(op, x) : NULL;
    if (!node) return kn_failed();
    const kn_targets targets = {.cell = kn_cell_in_step(node), .nodes = &node, .node_count = 1};
    kn_node_retain(node);
    const kn_tensor gradient = differentiate(op, y, &targets, x, collect);
    kn_node_release(&kn_current_context()->graph, node);
    return gradient;
}

kn_tensor kn_grad(kn_tensor y, kn_tensor x) {
    return gradient_of(__func__, y, x, collect_or_refuse);
}

kn_tensor kn_grad_or_zeros(kn_tensor y, kn_tensor x) {
    return gradient_of(__func__, y, x, collect_or_zeros);
}

static int by_variable(const void *left, const void *right) {
    const kn_gradient_term *a = left, *b = right;
    const uint64_t first = a->user->cell->serial, second = b->user->cell->serial;
    return first != second ? (first > second) - (first < second)
                           : (a->next > b->next) - (a->next < b->next);
}

/* A KN_GRADIENTS node lists a leaf and a gradient for each variable, in the order of their serials.
 */
static kn_tensor collect_all(kn_context *context, const kn_targets *targets, kn_tensor loss) {
    const size_t first = context->terms.count;
    for (size_t i = 0; i < context->sweep.count; i++) {
        const kn_node *leaf = context->sweep.items[i];
        if (context->first_terms.items[i] < 0 || !kn_is_target(targets, leaf)) continue;
        const kn_tensor sum = kn_sum_target_terms(context, (int)i);
        if (!KN_PUSH(context->terms, (kn_gradient_term){sum, leaf, (int)i})) return kn_failed();
    }
    const size_t end = context->terms.count;
    kn_gradient_term *found = context->terms.items;
    if (end > first) qsort(found + first, end - first, sizeof *found, by_variable);
    kn_node_list *pairs = &context->operands;
    pairs->count = 0;
    kn_term_sum sum = {0};
    for (size_t i = first; i < end; i++) {
        kn_term_sum_add(&sum, found[i].value);
        /* A variable has several leaves if there was a submission between its uses. */
        if (i + 1 < end && found[i + 1].user->cell == found[i].user->cell) continue;
        kn_node *gradient = kn_input("kn_backward", kn_term_sum_total(&sum));
        sum = (kn_term_sum){0};
        if (!gradient || !kn_node_list_push(pairs, context->sweep.items[found[i].next]) ||
            !kn_node_list_push(pairs, gradient))
            return kn_failed();
    }
    const kn_node_spec spec = {.primitive = KN_GRADIENTS,
                               .device = kn_tensor_device(loss).id,
                               .shape = &(kn_shape){0},
                               .sources = pairs->items,
                               .source_count = pairs->count};
    return kn_emit(&spec);
}

kn_gradients kn_backward(kn_tensor loss) {
    const kn_node *node = differentiable(__func__, loss);
    kn_tensor result;
    if (!node) {
        result = kn_failed();
    } else if (node->shape->product != 1) {
        result = KN_REFUSE(__func__, KN_ERROR_SHAPE,
                           "the loss has shape %s, but must have one element; use kn_mean_all",
                           KN_NODE_SHAPE_TEXT(node));
    } else {
        result =
            differentiate(__func__, loss, &(kn_targets){.all_trainable = true}, loss, collect_all);
    }
    return (kn_gradients){result.slot, result.generation};
}

kn_tensor kn_gradient(kn_gradients gradients, kn_tensor variable) {
    const kn_node *list = kn_lookup(__func__, (kn_tensor){gradients.slot, gradients.generation});
    if (!list) return kn_failed();
    if (list->primitive != KN_GRADIENTS)
        return KN_REFUSE(__func__, KN_ERROR_HANDLE, "the handle is not from kn_backward");
    kn_cell *cell = kn_cell_of(variable);
    const bool is_variable = cell && cell->is_variable;
    const uint64_t serial = cell ? cell->serial : 0;
    kn_cell_release(cell);
    if (!is_variable) {
        if (kn_tensor_status(variable) != KN_OK) return kn_failed();
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "the tensor is not a variable; use kn_grad for other tensors");
    }
    for (size_t low = 0, high = list->listed_sources / 2; low < high;) {
        const size_t middle = (low + high) / 2;
        const uint64_t found = list->source_list[2 * middle]->cell->serial;
        if (found == serial) return kn_handle_for(list->source_list[2 * middle + 1]);
        if (found < serial)
            low = middle + 1;
        else
            high = middle;
    }
    return KN_ABSENT;
}
