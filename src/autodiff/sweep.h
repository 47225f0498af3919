/* Reverse-mode differentiation over the step's tape. */
#ifndef KILN_AUTODIFF_SWEEP_H
#define KILN_AUTODIFF_SWEEP_H

#include "tensor/context.h"

/* What gradients are wanted for. */
typedef struct kn_targets {
    bool all_trainable;
    const kn_cell *cell;
    kn_node *const *nodes;
    int node_count;
} kn_targets;

/* The variable or kept tensor that the node stands for in the open step, or NULL. */
const kn_cell *kn_cell_in_step(const kn_node *node);

bool kn_is_target(const kn_targets *targets, const kn_node *node);

/* Whether the running sweep has listed the node: it is a target, or depends on one. */
bool kn_is_swept(const kn_context *context, kn_node *node);

/* Gives the gradient the source's shape and type, and adds it to the source's terms, if it is
 * swept. `user` is the node whose rule gave it, or NULL. */
kn_status kn_pass_gradient(kn_context *context, kn_node *source, kn_tensor gradient,
                           const kn_node *user);

/* The rule of a KN_LOOP_END, which has the terms of all the loop's results. */
kn_status kn_differentiate_loop(kn_context *context, int index, kn_node *end);

/* Appends to the context's `sweep` list the targets and what depends on them, from `first_taped`
 * on, and passes each seed back from its output. Afterwards the targets have their terms. An absent
 * seed is skipped. */
kn_status kn_sweep(kn_context *context, size_t first_taped, const kn_targets *targets,
                   const kn_tensor *outputs, const kn_tensor *seeds, int count);

#endif
