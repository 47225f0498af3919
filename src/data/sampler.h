/* Which item stands at each position of each epoch. A sampler never changes. */
#ifndef KILN_DATA_SAMPLER_H
#define KILN_DATA_SAMPLER_H

#include <kiln/loader.h>

#include "data/random.h"

typedef struct kn_sampler {
    int64_t length;  /* Of the data set. */
    int64_t samples; /* Positions in an epoch. */
    uint64_t seed;
    bool shuffle;
    double *cumulative; /* Running sums of the weights, or NULL. */
} kn_sampler;

/* Free either also after a failure. */
kn_status kn_sampler_init(kn_sampler *sampler, int64_t length, const kn_loader_options *options);
kn_status kn_sampler_copy(kn_sampler *copy, const kn_sampler *sampler);
void kn_sampler_free(kn_sampler *sampler);

/* The item's index; `random` becomes the stream for its transforms. */
int64_t kn_sampler_pick(const kn_sampler *sampler, int64_t epoch, int64_t position,
                        kn_item_random *random);

#endif
