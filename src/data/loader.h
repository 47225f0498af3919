/* What batch.c and the learner need from a loader beyond its public functions. */
#ifndef KILN_DATA_LOADER_H
#define KILN_DATA_LOADER_H

#include "data/match.h"
#include "data/sampler.h"

#include <kiln/loader.h>

kn_device kn_loader_device(const kn_loader *loader);

const kn_dataset *kn_loader_dataset(const kn_loader *loader);
const kn_sampler *kn_loader_sampler(const kn_loader *loader);
int64_t kn_loader_batch_size(const kn_loader *loader);

/* Fails, once, with the cause of a loader that this thread or the maker of `made` could not make
 * and has not freed: a NULL may then be that one. */
kn_status kn_loader_check_none_failed(const kn_loader *made);

/* `loader` itself if its names agree with `training`, else a new one like it whose items do. NULL
 * on failure. */
kn_loader *kn_loader_match(kn_loader *loader, const kn_data_names *training);

typedef struct kn_shard {
    int index, count;
} kn_shard;

kn_shard kn_loader_get_shard(const kn_loader *loader);

/* A hash of the sizes and the seed, which decide what is in each batch. */
uint64_t kn_loader_fingerprint(const kn_loader *loader);

#endif
