/* Randomness that is a pure function of its key, so that no state is shared or saved. */
#ifndef KILN_DATA_RANDOM_H
#define KILN_DATA_RANDOM_H

#include <kiln/dataset.h>

struct kn_item_random {
    uint64_t state;
};

/* A key that is unrelated to `key` and to the key of any other `value`. */
uint64_t kn_derive_key(uint64_t key, uint64_t value);

/* Element `position` of a random permutation of 0 to count - 1. */
int64_t kn_permuted_index(uint64_t key, int64_t position, int64_t count);

#endif
