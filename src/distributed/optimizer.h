/* What the learner needs for data-parallel training beyond the public API. All are collective. */
#ifndef KILN_DISTRIBUTED_OPTIMIZER_H
#define KILN_DISTRIBUTED_OPTIMIZER_H

#include <kiln/distributed.h>

/* If the state is sharded, gives every rank all of it again. */
kn_status kn_optimizer_unshard(kn_optimizer *optimizer);

/* Adds to the `weights` of rank 0 the moments that other ranks hold, as tensors on the CPU. */
kn_status kn_gather_other_shards(kn_optimizer *optimizer, const char *name, kn_weights *weights);

/* kn_weigh_loss, which also turns this rank's `items` into those of all ranks. */
kn_tensor kn_weigh_and_count(kn_tensor loss, int64_t *items);

#endif
