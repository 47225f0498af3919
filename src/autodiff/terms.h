/* The terms of each node's gradient during a sweep, and their sum. A node is known by its
 * index in the context's `sweep` list. */
#ifndef KILN_AUTODIFF_TERMS_H
#define KILN_AUTODIFF_TERMS_H

#include "ops/gradient.h"

bool kn_add_term(kn_context *context, int index, kn_tensor value, const kn_node *user);

/* A plain slice passes its gradient on as it is, so that neighbours can be joined, not padded. */
static inline bool kn_is_plain_slice(const kn_node *user) {
    return user && user->primitive == KN_SLICE && kn_node_attribute(user, 1) == 1;
}

/* Absent if there are no terms. */
kn_tensor kn_sum_terms(kn_context *context, int index);

static inline kn_tensor kn_accumulate(kn_tensor sum, kn_tensor term) {
    return kn_is_absent(sum) ? term : kn_is_absent(term) ? sum : kn_add(sum, term);
}

#endif
