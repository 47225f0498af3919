/* Sending pending work to the devices. */
#ifndef KILN_TENSOR_SUBMIT_H
#define KILN_TENSOR_SUBMIT_H

#include "tensor/context.h"

enum kn_submit_flag {
    KN_SUBMIT_COMMITS = 1, /* the staged assigns go along; they are dropped if it fails */
    KN_SUBMIT_WAITS = 2    /* a bad index fails this call, even on a GPU */
};

/* Stores the values of `roots`, to which the caller holds references. */
kn_status kn_submit(kn_context *context, kn_node *const *roots, size_t count, unsigned flags);

/* Commits what was staged outside a step. */
kn_status kn_flush_assigns(kn_context *context);

/* A submission that the user asked for: it flushes first, and in a step its failure is the step's.
 */
kn_status kn_evaluate(kn_context *context, kn_node *const *roots, size_t count, bool waits);

/* Waits for the oldest unread index checks until at most `left` remain; gives the first failure. */
kn_status kn_settle_deferred_checks(kn_context *context, size_t left);

kn_status kn_expand_composite(const kn_node *composite, kn_expansion *expansion);

/* A composite's call with these inputs; `settings` has room for KN_MAX_COMPOSITE_SETTINGS. */
kn_composite_call kn_composite_call_of(const kn_node *composite, const kn_tensor *inputs,
                                       double *settings);

#endif
