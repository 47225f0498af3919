/* Writes checkpoints on a background thread, one at a time, so that training does not wait for the
 * disk. */
#ifndef KILN_TRAIN_CHECKPOINT_WRITER_H
#define KILN_TRAIN_CHECKPOINT_WRITER_H

#include "base/error.h"
#include "train/learner/finite_weights.h"
#include "train/run_folder/run_folder.h"

#include <kiln/weights.h>

#include <pthread.h>
#include <stdatomic.h>

typedef struct kn_checkpoint_job {
    kn_weights *snapshot; /* Holds references, so later updates cannot overwrite its tensors. */
    const kn_run_folder *folder;
    int64_t updates;
    const kn_not_finite_counts *not_finite;
    bool syncs_metrics; /* The snapshot refers to lines of metrics.jsonl that need an fsync. */
    int64_t keep, best; /* As in kn_run_folder_prune. */
} kn_checkpoint_job;

/* A zeroed one is idle. The thread touches only `job`, `failure` and `done`. */
typedef struct kn_checkpoint_writer {
    bool running;
    pthread_t thread;
    atomic_bool done;
    kn_checkpoint_job job;
    kn_error *failure;
} kn_checkpoint_writer;

/* Takes ownership of the snapshot. The writer must be idle. */
kn_status kn_checkpoint_writer_start(kn_checkpoint_writer *writer, kn_checkpoint_job job);

/* Waits for the job, and reports its failure once. */
kn_status kn_checkpoint_writer_wait(kn_checkpoint_writer *writer);

/* kn_checkpoint_writer_wait if that would not block. */
kn_status kn_checkpoint_writer_poll(kn_checkpoint_writer *writer);

#endif
