/* Batches of a data set, shuffled and read ahead by worker threads.
 *
 *     for (int64_t i = 0; i < kn_loader_batch_count(loader); i++) {
 *         kn_step step = kn_step_begin();
 *         kn_batch batch;
 *         kn_loader_next(loader, &batch);
 *         kn_tensor images = kn_batch_field(&batch, "image");
 *         ...
 *         if (kn_step_end(step) != KN_OK) ...
 *     }
 *
 * The item at each position, and its random transforms, depend only on the seed, the epoch and the
 * position: not on the workers, the batch size or what was read before. */
#ifndef KILN_LOADER_H
#define KILN_LOADER_H

#include <kiln/dataset.h>
#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** An endless sequence of epochs. One thread at a time may use a loader. */
typedef struct kn_loader kn_loader;

/** How a loader orders and reads the items. */
typedef struct kn_loader_options {
    bool shuffle;   /**< A new order in each epoch. Default: the data set's order. */
    bool drop_last; /**< Leave out a last batch that is not full. */
    uint64_t seed;  /**< Of the order and of random transforms. */
    /** Threads that read ahead into host memory, with asynchronous signals blocked; at most 256.
     *  Default: none, the calling thread reads. */
    int workers;
    int prefetch; /**< Batches that workers may read ahead; at most 1024. Default: 2 a worker. */
    /** One weight for each item, finite and not negative; copied. Items are then drawn with
     *  replacement, in proportion to their weights. */
    const double *weights;
    int64_t samples;  /**< With `weights`: the draws in an epoch. Default: the data set's length. */
    kn_device device; /**< Of the tensors. Default: kn_default_device() at each batch. */
} kn_loader_options;

/** A place in a loader's sequence. Both count from 0. */
typedef struct kn_loader_position {
    int64_t epoch;
    int64_t batch;
} kn_loader_position;

/** Items stacked along a new first axis. The pointers are valid until the loader is next read,
 *  moved or freed. */
typedef struct kn_batch {
    int64_t size;       /**< The items in it; 0 after a failure, and in a shard that got none. */
    int64_t whole_size; /**< The items in all shards of it; without shards, `size`. */
    kn_loader_position position;
    int field_count;
    const kn_field *fields;            /**< The fields of one item. */
    const int64_t *indices;            /**< [size]: where each item is in the data set. */
    const void *arrays[KN_MAX_FIELDS]; /**< Each field in host memory, [size, ...]. */
    kn_tensor tensors[KN_MAX_FIELDS];  /**< Each field as a tensor, [size, ...]. */
} kn_batch;

/** A loader at epoch 0, batch 0, or NULL on failure, as when an epoch would have no batch.
 *  It holds a reference of its own to `dataset`; the caller still frees theirs. */
KN_API kn_loader *kn_loader_new(kn_dataset *dataset, int64_t batch_size,
                                const kn_loader_options *options);

/** Stops the workers, after the item that each is reading, and frees the loader. Given the NULL of
 * a failed kn_loader_new, it marks that failure as dealt with; see kn_learner_fit. */
KN_API void kn_loader_free(kn_loader *loader);

/** The batches in an epoch; -1 for NULL. */
KN_API int64_t kn_loader_batch_count(const kn_loader *loader);

/** The items in an epoch, without those that `drop_last` leaves out; -1 for NULL. */
KN_API int64_t kn_loader_item_count(const kn_loader *loader);

/** The position of the batch that comes next; both -1 for NULL. */
KN_API kn_loader_position kn_loader_tell(const kn_loader *loader);

/** Makes this batch the next. A batch equal to kn_loader_batch_count is the start of the following
 *  epoch; one beyond that, or a negative number, is KN_ERROR_INDEX. */
KN_API kn_status kn_loader_seek(kn_loader *loader, kn_loader_position position);

/** Cuts every later batch into `count` consecutive shards, and reads only shard `index`. Their
 * sizes differ by at most one, the larger ones first, so a shard of a short batch can be empty.
 * Batch size, counts and positions remain those of whole batches. 0 and 1 undo it. */
KN_API kn_status kn_loader_set_shard(kn_loader *loader, int index, int count);

/** Gives the next batch, with tensors that belong to the innermost scope. After an epoch's last
 *  batch comes the first of the next epoch.
 *
 *  If an item cannot be read, this returns its error at that batch, whichever thread met it, and
 *  the tensors carry the failure. The loader stays there: call again to retry, or seek past it. */
KN_API kn_status kn_loader_next(kn_loader *loader, kn_batch *batch);

/** kn_loader_next with host arrays alone; the tensors are absent. Needs no scope. */
KN_API kn_status kn_loader_next_host(kn_loader *loader, kn_batch *batch);

/** The tensor of the field with this name, or a failed handle that lists the names. */
KN_API kn_tensor kn_batch_field(const kn_batch *batch, const char *name);

KN_END_DECLS

#endif
