/* How cells, which threads share, enter one context's graph. */
#ifndef KILN_TENSOR_BINDING_H
#define KILN_TENSOR_BINDING_H

#include "tensor/context.h"

/* A new reference to the cell behind a kept handle or a variable; NULL for any other handle. */
kn_cell *kn_cell_of(kn_tensor handle);

kn_binding *kn_find_binding(const kn_context *context, const kn_cell *cell);

/* Makes `node` what the cell stands for, taking a reference to both. */
bool kn_bind(kn_context *context, kn_cell *cell, kn_node *node, kn_binding_kind kind, int64_t note);
void kn_drop_bindings(kn_context *context, kn_binding_kind kind);
void kn_drop_unread(kn_context *context);

/* The node that the cell stands for, borrowed; NULL with the error set. */
kn_node *kn_node_of_cell(kn_context *context, kn_cell *cell, const char *op);

/* A leaf with the cell's shape, type and device, and no value. */
kn_node *kn_leaf_like(kn_context *context, const kn_cell *cell);

/* Gives every variable leaf its value, all from one instant. With `for_commit`, the staged
 * variables become busy too, and `old_values`, which has a leaf for each, gets their values. */
void kn_read_variables(kn_context *context, bool for_commit);

/* Hands the values of kept tensors that are stored by now to their cells. */
void kn_publish_kept(const kn_context *context);

#endif
