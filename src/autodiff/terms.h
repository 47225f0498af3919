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

/* The same after the sweep. A profile counts the sum for an op that gave a term. */
kn_tensor kn_sum_target_terms(kn_context *context, int index);

/* A sum of terms of one type, zeroed to start. A 16-bit sum would stop growing after a few hundred
 * terms, so it is rounded only once. Absent terms are skipped, and no term gives an absent sum. */
typedef struct kn_term_sum {
    kn_tensor earlier, last;
} kn_term_sum;

void kn_term_sum_add(kn_term_sum *sum, kn_tensor term);
kn_tensor kn_term_sum_total(const kn_term_sum *sum);

#endif
