/* The gradient rules (vector-Jacobian products) of the primitives, which the backward sweep calls.
 * They are written with ordinary ops, so they can be differentiated again. */
#ifndef KILN_OPS_GRADIENT_H
#define KILN_OPS_GRADIENT_H

#include "ops/support.h"

/* The gradient for source `index` of `node`, given the gradient `g` of its result. It may still
 * have the result's type, and axes along which the source was broadcast. */
typedef kn_tensor kn_gradient_rule(kn_node *node, int index, kn_tensor g);

kn_gradient_rule kn_elementwise_gradient, kn_view_gradient, kn_slice_gradient, kn_reduce_gradient,
    kn_index_gradient, kn_matmul_gradient, kn_conv_gradient, kn_transfer_gradient;

static inline kn_tensor kn_source_handle(const kn_node *node, int index) {
    return kn_handle_for(kn_node_sources(node)[index]);
}

#endif
