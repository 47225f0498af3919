/* The entries of a checkpoint, as saving and resuming share them. The format is described in
 * docs/topics/training.md#the-checkpoint-format. */
#ifndef KILN_TRAIN_CHECKPOINT_FORMAT_H
#define KILN_TRAIN_CHECKPOINT_FORMAT_H

#include "train/learner/state.h"

#include <jansson.h>

#define KN_METRIC_TENSOR_PREFIX "metric."

/* The numbers of the "progress" entry. */
typedef struct kn_saved_progress {
    json_int_t epoch, batch, updates;
    json_int_t batches, items, accumulate;
    json_int_t seed, draws;
    json_int_t stopped_with_epochs; /* The `epochs` option when kn_learner_stop ended it, else 0. */
    double base_rate, rate;
} kn_saved_progress;

/* These also write and check the format's version. */
kn_status kn_write_progress(kn_weights *snapshot, const kn_saved_progress *progress);
kn_status kn_read_progress(const kn_weights *checkpoint, kn_saved_progress *saved);

/* Gives NULL if there is no such entry. */
kn_status kn_read_json_entry(const kn_weights *checkpoint, const char *key, json_t **value);

/* Takes ownership of `value`, which is NULL if memory ran out. */
kn_status kn_write_json_entry(kn_weights *snapshot, const char *key, json_t *value);

kn_text kn_metric_tensor_name(const kn_learner_metric *metric);

/* The history, and the state of reduce-on-plateau. With `replays`, or if the checkpoint lacks that
 * state, it is recomputed from the history. */
kn_status kn_save_history(const kn_learner *learner, kn_weights *snapshot);
kn_status kn_restore_history(kn_learner *learner, const kn_weights *checkpoint, bool replays);

/* The sections of the "setup" entry. */
#define KN_SETUP_BATCHES "batches"
#define KN_SETUP_DATA "data"
#define KN_SETUP_OPTIMIZER "optimizer"
#define KN_SETUP_UPDATE "update"
#define KN_SETUP_SCHEDULE "schedule"
#define KN_SETUP_MONITOR "monitor"

/* Sets the learner's `setup`. Its data checksums cover the same items as those of `saved`, if
 * any. */
kn_status kn_describe_setup(kn_learner *learner, const json_t *saved);

/* Which parts of a checkpoint do not carry over, under `allow_changes`. */
typedef struct kn_run_changes {
    bool batches;   /* The position within the epoch. */
    bool optimizer; /* The optimizer's state. */
    bool rate;
    bool monitor; /* The state of reduce-on-plateau. */
} kn_run_changes;

/* Calls kn_describe_setup. Without `allow_changes`, a difference is KN_ERROR_STATE. */
kn_status kn_compare_with_checkpoint(kn_learner *learner, const kn_weights *checkpoint,
                                     const kn_saved_progress *progress, kn_run_changes *changes);

#endif
