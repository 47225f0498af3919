/* What the tensor side of a loader, and the learner, need from the host side. */
#ifndef KILN_DATA_LOADER_H
#define KILN_DATA_LOADER_H

#include "data/sampler.h"

#include <kiln/loader.h>

kn_device kn_loader_device(const kn_loader *loader);

const kn_dataset *kn_loader_dataset(const kn_loader *loader);
const kn_sampler *kn_loader_sampler(const kn_loader *loader);
int64_t kn_loader_batch_size(const kn_loader *loader);

typedef struct kn_shard {
    int index, count;
} kn_shard;

kn_shard kn_loader_get_shard(const kn_loader *loader);

/* A hash of the sizes and the seed, which decide what is in each batch. */
uint64_t kn_loader_fingerprint(const kn_loader *loader);

#endif
