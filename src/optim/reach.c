/* Refusing an update that would silently leave the model, or a new part of it, untrained. */
#include "optim/optimizer.h"
#include "tensor/variable_use.h"

/* The KN_GRADIENTS node, whose sources are pairs of a variable and its gradient; or NULL with the
 * error set. */
static const kn_node *pairs_of(const char *op, kn_gradients gradients) {
    return kn_lookup(op, (kn_tensor){gradients.slot, gradients.generation});
}

kn_status kn_check_reach(const char *op, const kn_member_list *parameters, kn_gradients gradients) {
    bool has_trainable = false;
    for (size_t i = 0; i < parameters->count; i++) {
        const kn_tensor variable = parameters->items[i].variable;
        if (!kn_is_trainable(variable)) continue;
        has_trainable = true;
        const kn_tensor gradient = kn_gradient(gradients, variable);
        if (!kn_is_absent(gradient)) return kn_tensor_status(gradient);
    }
    const kn_node *pairs = pairs_of(op, gradients);
    if (!pairs) return kn_error_status();
    const char *cause =
        !has_trainable ? "all of the optimizer's parameters are frozen; if adapters such as LoRA's "
                         "came later, make the optimizer after them"
        : pairs->listed_sources
            ? "the loss depends only on other variables; is the optimizer another model's?"
            : "the loss depends on no trainable variable in this step; did the forward pass run "
              "before kn_step_begin or under no_grad, or was the loss detached?";
    return kn_fail(KN_ERROR_STATE, "%s: no parameter has a gradient: %s", op, cause);
}

kn_status kn_check_no_latecomer(const char *op, const kn_optimizer *optimizer,
                                kn_gradients gradients) {
    if (!optimizer->whole_tree) return KN_OK;
    const kn_node *pairs = pairs_of(op, gradients);
    kn_cell *steps = pairs ? kn_cell_of(optimizer->steps) : NULL;
    if (!steps) return kn_error_status();
    const uint64_t made_at = steps->serial;
    kn_cell_release(steps);
    /* The newest variables come last. */
    for (uint32_t i = pairs->listed_sources; i > 0; i -= 2) {
        const kn_cell *cell = pairs->source_list[i - 2]->cell;
        if (cell->serial < made_at) break;
        if (cell->tree != optimizer->whole_tree || cell->has_optimizer) continue;
        return kn_fail(KN_ERROR_STATE,
                       "%s: a parameter of shape %s was added to the model after the optimizer was "
                       "made, so nothing would train it; make the optimizer after adding layers or "
                       "LoRA, or freeze that parameter",
                       op, KN_SHAPE_TEXT(cell->shape));
    }
    return KN_OK;
}
