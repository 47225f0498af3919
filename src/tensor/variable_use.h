/* How cells, which threads share, enter one context's graph. */
#ifndef KILN_TENSOR_VARIABLE_USE_H
#define KILN_TENSOR_VARIABLE_USE_H

#include "tensor/context.h"

/* A new reference to the cell behind a kept handle or a variable; NULL for any other handle. */
kn_cell *kn_cell_of(kn_tensor handle);

/* The same, borrowed, for one who holds the cells' lock. */
kn_cell *kn_peek_at_cell(kn_tensor handle);

kn_variable_use *kn_find_use(const kn_context *context, const kn_cell *cell);

/* The context's use of the cell behind a shared handle, or NULL. It takes no lock. */
const kn_variable_use *kn_use_of_handle(const kn_context *context, kn_tensor handle,
                                        const kn_slot_entry *entry);

/* Makes `node` what the cell stands for, taking a reference to both. */
bool kn_add_use(kn_context *context, kn_cell *cell, kn_node *node, kn_use_kind kind,
                int64_t host_counter);
void kn_drop_uses(kn_context *context, kn_use_kind kind);
void kn_drop_unread(kn_context *context);

/* The node that the cell stands for, borrowed; NULL with the error set. It takes over a reference
 * to the cell, as does kn_unread_leaf. */
kn_node *kn_node_of_cell(kn_context *context, kn_cell *cell, const char *op);

/* A leaf with the cell's shape, type and device, and no value. */
kn_node *kn_leaf_like(kn_context *context, const kn_cell *cell);

/* A leaf that gets the variable's value at the next submission, borrowed until then; or NULL. */
kn_node *kn_unread_leaf(kn_context *context, kn_cell *cell);

/* Whether the running commit includes this use. */
static inline bool kn_is_committing(const kn_context *context, const kn_variable_use *use) {
    return use->kind == KN_USE_STAGED && (!context->commits_early || use->time == KN_COMMITS_EARLY);
}

/* Gives every variable leaf its value, all from one instant. With `for_commit`, the committing
 * variables become busy too, and `old_values`, which has a leaf for each, gets their values. It
 * does all that even if it fails. */
kn_status kn_read_variables(kn_context *context, bool for_commit);

/* Makes readers wait for the current context's commit from now on. If one has come since it began,
 * it clears `may_overwrite` instead, and gives false. */
bool kn_begin_overwriting(void);

/* A submission inside a step, a module or an op is in the middle of a forward pass. The
 * variables' values at that instant then hold for the rest of the pass: until the step ends, its
 * scope closes without returning a tensor, or the user reads outside of those. */
bool kn_is_mid_pass(const kn_context *context);
void kn_end_pass(kn_context *context);

/* A layer's quantized weight as the running pass sees it. The words are absent if it has none. */
kn_quantized kn_quantized_in_pass(const kn_quantized *field);

/* Hands the values of kept tensors that are stored by now to their cells. */
void kn_publish_kept(const kn_context *context);

#endif
