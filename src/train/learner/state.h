/* The learner's internal state, and the functions that the files of learner/ and checkpoint/
 * share. */
#ifndef KILN_TRAIN_LEARNER_STATE_H
#define KILN_TRAIN_LEARNER_STATE_H

#include "data/loader.h"
#include "train/checkpoint/writer.h"
#include "train/learner/history.h"
#include "train/learner/interrupt.h"

#include <kiln/create.h>
#include <kiln/events.h>
#include <kiln/learner.h>

/* Updates between two reads of the latest loss, each of which waits for the device. */
#define KN_UPDATES_PER_WAIT 50

/* The optimizer's index in a learner's `state`. */
#define KN_OPTIMIZER_STATE 1

typedef struct kn_learner_metric {
    kn_metric_info info;
    kn_metric *train;
    kn_metric *held_out;           /* For validation and testing; NULL if it is training-only. */
    double latest[KN_PHASE_COUNT]; /* Of the last whole pass in this process, else NaN. */
} kn_learner_metric;

/* Where a run stands, between two updates. */
typedef struct kn_run_position {
    int64_t epoch; /* Epochs finished, with their validation. */
    int64_t batch; /* Batches of the next one that are trained on; all of them during validation. */
    int64_t updates;
} kn_run_position;

/* In distributed training: what the ranks last agreed on, and what to restore at the end. */
typedef struct kn_agreement {
    const char *interruption;
    bool is_stopped, values_are_due, has_own_seed;
    kn_loader *loaders[2];
    kn_shard shards[2];
} kn_agreement;

/* The latest updates in a row whose loss was not finite; `limit` of them end the run. */
typedef struct kn_loss_watch {
    int64_t first_bad, last_bad, limit;
    bool is_nan, has_diverged;
} kn_loss_watch;

/* Gradient accumulation over the batches of one update, which are weighted by their items (such as
 * tokens) rather than by their sizes. */
typedef struct kn_accumulation {
    double first_density; /* The first batch's items, over its size. */
    double total_weight;
    bool is_uneven; /* Not all have that density, so the weights do not add up to 1. */
} kn_accumulation;

struct kn_learner {
    kn_module *model;
    kn_optimizer *optimizer;
    kn_step_function step;
    kn_learner_options options; /* With defaults filled in, and its own strings. */
    char *config;               /* The text of config.json. */
    char *setup;                /* JSON: what a resumed run must have in common with this one. */
    char *freezing;             /* See freezing.c. */
    KN_VECTOR(kn_named_module) state;     /* What a checkpoint holds; the model comes first. */
    KN_VECTOR(kn_learner_metric) metrics; /* The loss comes first. */
    kn_error *failure;                    /* Of kn_learner_add_metric. */

    bool has_fitted;
    int64_t batches, items;        /* In an epoch of training. */
    kn_data_names *training_names; /* Its classes and columns; NULL before kn_learner_fit. */
    kn_phase monitored_phase;
    kn_goal monitored_goal;
    double base_rate;
    kn_plateau_options plateau; /* What `options.plateau` points at, if anything. */
    kn_plateau plateau_state;
    double plateau_factor;
    bool schedule_spans_run;
    kn_accumulation accumulation;
    kn_loss_watch losses;
    kn_not_finite_counts not_finite;
    kn_run_position position;
    kn_history history;
    atomic_bool stopped;

    kn_run_folder *folder; /* NULL without one, and on all ranks but 0. */
    char *shared_folder;   /* Its name, under a launcher. */
    kn_path model_path;
    kn_events *events;
    kn_checkpoint_writer writer;
    bool has_unsaved_progress;
    size_t synced_history; /* Bytes of metrics.jsonl that are fsynced. */

    /* During kn_learner_fit and kn_learner_evaluate. */
    bool is_working;
    bool callback_interrupted;
    kn_interrupt_watch watch;
    kn_dashboard *dashboard;
    kn_agreement agreed;
};

/* Reports a NULL argument. If it came from a failed constructor, that error is kept. */
kn_status kn_learner_given_null(const char *what);

const kn_learner_metric *kn_learner_find_metric(const kn_learner *learner, const char *name);

/* The batch after the last one of the update that `batch` belongs to. */
int64_t kn_learner_update_end(const kn_learner *learner, int64_t batch);

/* The updates of an epoch from `batch` on, and those of all epochs. */
int64_t kn_learner_updates_left(const kn_learner *learner, int64_t batch);
int64_t kn_learner_run_length(const kn_learner *learner);

/* Multiplies the gradients that the optimizer has accumulated; 0 drops them. */
kn_status kn_learner_scale_accumulated(const kn_learner *learner, double factor);

/* Takes the loader's next batch through the step function, the metrics and the optimizer. */
kn_status kn_learner_run_batch(kn_learner *learner, kn_loader *loader, kn_phase phase);

/* The best epoch so far, by the monitored metric. */
kn_result kn_learner_best(const kn_learner *learner);
kn_result kn_learner_best_among(const kn_learner *learner, size_t lines);

/* Feeds the history, from this line on, to reduce-on-plateau. */
void kn_learner_follow_plateau(kn_learner *learner, size_t line);

/* Says which update the next losses belong to. */
void kn_learner_watch_loss(kn_learner *learner, int64_t update);

/* Both fail if training has diverged, and are collective. The first waits for every loss; the
 * second, after each update, seldom waits for a GPU. */
kn_status kn_learner_check_losses(kn_learner *learner);
kn_status kn_learner_glance_at_losses(kn_learner *learner);

/* The first counts the values that are not finite now, and the second fails if there are more. */
kn_status kn_learner_note_not_finite(kn_learner *learner);
kn_status kn_learner_check_weights(const kn_learner *learner, bool only_model);

/* The first updates `freezing`, and the second repeats the changes in a saved copy of it. */
kn_status kn_learner_note_freezing(kn_learner *learner);
kn_status kn_learner_repeat_freezing(kn_learner *learner, const char *letters);

/* Says that a batch is done; when the dashboard wants them, reads the training metrics for it. */
kn_status kn_report_batch(kn_learner *learner, kn_phase phase, int64_t done, int64_t batches);

/* Sends the loss of the latest batch to the event file, every so many updates. */
kn_status kn_report_update(kn_learner *learner);

/* Reads the metrics of a whole pass into `latest`, and shows them. */
kn_status kn_measure_pass(kn_learner *learner, kn_phase phase, int64_t batches);

/* Adds those values to the history, metrics.jsonl, the event file and the log. */
kn_status kn_record_pass(kn_learner *learner, kn_phase phase);

/* Puts the history of a resumed run on the dashboard. */
void kn_report_history(kn_learner *learner);

/* Hands a snapshot to the background writer, once that has finished the one before. */
kn_status kn_checkpoint_save(kn_learner *learner);

/* Continues from the newest intact checkpoint, if there is one. */
kn_status kn_checkpoint_resume(kn_learner *learner, bool *resumed);

/* Gives the model the weights of the best epoch. */
kn_status kn_checkpoint_restore_best(kn_learner *learner);

/* What asks the run to pause, or NULL. Under a launcher, this and the next two change only in
 * kn_learner_confer, and so are the same on all ranks. */
const char *kn_learner_interruption(const kn_learner *learner);
bool kn_learner_is_stopped(const kn_learner *learner);
bool kn_learner_values_are_due(kn_learner *learner);

/* The rest do nothing without a launcher, and are collective with one. This one makes the ranks
 * agree on the three answers above. */
kn_status kn_learner_confer(kn_learner *learner, bool is_training);

/* Shards the loaders, of which the second may be NULL, and checks that all ranks have the same
 * options and data. */
kn_status kn_learner_meet(kn_learner *learner, kn_loader *first, kn_loader *second);

/* Unshards the optimizer's state, so that a checkpoint can be loaded into it. */
kn_status kn_learner_take_optimizer(kn_learner *learner);

/* Brings all ranks to where rank 0 starts or has resumed, each with a random stream of its own. */
kn_status kn_learner_share_start(kn_learner *learner);
kn_status kn_learner_share_model(kn_learner *learner, bool only_buffers);

/* Fails if a parameter differs between ranks. */
kn_status kn_learner_check_drift(const kn_learner *learner);

/* Undoes kn_learner_meet, and makes one rank's failure that of all. */
kn_status kn_learner_part(kn_learner *learner, kn_status status);

#endif
