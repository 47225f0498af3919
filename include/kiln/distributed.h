/* Data-parallel training: one program, started several times by mpirun or srun.
 *
 * The learner needs nothing from here. A loop of your own adds three calls:
 *
 *     kn_loader_set_shard(loader, kn_rank(), kn_rank_count());
 *     kn_optimizer_distribute(adam, NULL);
 *     ...
 *     kn_optimizer_step(adam, kn_backward(kn_weigh_loss(loss, batch.size)));
 *
 * All functions but the first two are collective: every rank makes the same calls in the same
 * order, from one thread at a time. If one fails on a rank, it fails on all, with "rank N: " and
 * that cause. So does a step that holds one, and then no variable changes on any rank. Ranks that
 * make different calls, or pass different sizes, get KN_ERROR_STATE, as they do once one of them
 * has exited. Without Open MPI, a launched process gets KN_ERROR_UNSUPPORTED.
 *
 * A process that no launcher started is rank 0 of 1, and never loads MPI. */
#ifndef KILN_DISTRIBUTED_H
#define KILN_DISTRIBUTED_H

#include <kiln/metrics.h>
#include <kiln/optim.h>
#include <kiln/weights.h>

KN_BEGIN_DECLS

/** This process's number in the job, from 0. */
KN_API int kn_rank(void);

/** The processes in the job. */
KN_API int kn_rank_count(void);

/** Returns once every rank has called it. */
KN_API kn_status kn_barrier(void);

/** How the ranks' values are combined, element by element. */
typedef enum kn_rank_reduction {
    KN_RANKS_SUM = 0,
    KN_RANKS_MEAN = 1, /**< Of floating-point values only. */
    KN_RANKS_MAX = 2,  /**< A NaN wins, here and for the least. Ties share the gradient. */
    KN_RANKS_MIN = 3
} kn_rank_reduction;

/** Combines the ranks' `x`, in at least f32, and gives every rank the result in the type of `x`.
 *
 *  Like the next three, it submits `x` now, and needs the same shape and type on all ranks, with
 *  fewer than 2^31 elements. Its gradient is that of the sum of all ranks' losses, and is
 * collective too, so every rank's loss must depend on the result. */
KN_API kn_tensor kn_all_reduce(kn_tensor x, kn_rank_reduction reduction);

/** The `x` of rank `root`. */
KN_API kn_tensor kn_broadcast(kn_tensor x, int root);

/** The ranks' `x` [n, ...], joined in their order: [ranks * n, ...]. Single numbers give [ranks].
 */
KN_API kn_tensor kn_all_gather(kn_tensor x);

/** kn_all_reduce of `x` [ranks * n, ...], of which each rank gets its own [n, ...]. */
KN_API kn_tensor kn_reduce_scatter(kn_tensor x, kn_rank_reduction reduction);

/** Gives every variable of the tree the value that it has on rank `root`. Not inside a step. */
KN_API kn_status kn_module_broadcast(kn_module *module, int root);

/** Options of kn_optimizer_distribute. */
typedef struct kn_distribution_options {
    /** Gradients are sent once backward has made this many bytes of them. Default: 4 MiB on the
     *  CPU, 32 MiB on a GPU. */
    size_t bucket_bytes;
    /** Each parameter's moments live on one rank, which updates it and sends it to the others.
     *  kn_optimizer_state then holds only this rank's; see kn_optimizer_gather_state. */
    bool shard_state;
    /** Allow kn_backward and kn_grad after an update, in the same step. Default: the update frees
     *  what the step has recorded, which saves much memory, and they are KN_ERROR_STATE. */
    bool keep_recording;
} kn_distribution_options;

/** Gives all ranks the parameters and the optimizer's state of rank 0, so load those first. From
 *  then on kn_optimizer_step is collective, and uses the mean of the ranks' gradients, before any
 *  clipping; a gradient that a rank lacks counts as zero. kn_optimizer_accumulate sends nothing.
 *  Call it outside a step; call it again to change the options. */
KN_API kn_status kn_optimizer_distribute(kn_optimizer *optimizer,
                                         const kn_distribution_options *options);

/** Adds the whole state, sharded or not, to the `weights` of rank 0, as kn_weights_add_modules does
 *  for kn_optimizer_state under this name. Other ranks may pass NULL. Not inside a step. */
KN_API kn_status kn_optimizer_gather_state(kn_optimizer *optimizer, const char *name,
                                           kn_weights *weights);

/** Scales this rank's mean loss over `items` items, so that the mean of the ranks' results is the
 *  mean over all items. With 0 items it gives 0, which depends on nothing; `loss` may be absent. */
KN_API kn_tensor kn_weigh_loss(kn_tensor loss, int64_t items);

/** Moves what the other ranks have counted into the metric of rank 0, and gives every rank the
 *  value over all of it. Counting may go on afterwards. */
KN_API kn_status kn_metric_reduce(kn_metric *metric, double *value);

KN_END_DECLS

#endif
