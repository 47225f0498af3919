/* Finding weights and optimizer state that training has turned into NaN or infinity. */
#ifndef KILN_TRAIN_LEARNER_FINITE_WEIGHTS_H
#define KILN_TRAIN_LEARNER_FINITE_WEIGHTS_H

#include "data/names.h"

#include <kiln/weights.h>

/* How many values of each tensor were not finite before any training, such as a mask's -inf. A
 * zeroed struct has none. */
typedef struct kn_not_finite_counts {
    kn_string_list names; /* Of the tensors that have any. */
    kn_string_map by_name;
} kn_not_finite_counts;

/* Replaces the counts by those of the modules' variables. */
kn_status kn_count_not_finite(kn_not_finite_counts *counts, const kn_named_module *modules,
                              size_t module_count);
void kn_not_finite_counts_free(kn_not_finite_counts *counts);

/* KN_ERROR_STATE, naming the tensor and the update, if one has more than `allowed`. It looks on the
 * host, and any thread may call it. */
kn_status kn_require_finite(const kn_weights *weights, const kn_not_finite_counts *allowed,
                            int64_t updates);

/* A tensor's elements in its own type, to be freed with kn_free_aligned; NULL on failure. */
void *kn_read_elements(kn_tensor tensor, size_t *bytes);

#endif
