/* The learner: epochs, validation, metrics, a dashboard and checkpoints around your step function.
 *
 *     static kn_step_result classify(void *user, const kn_module *model, const kn_batch *batch) {
 *         kn_tensor logits = kn_forward(model, kn_batch_field(batch, "image"));
 *         kn_tensor labels = kn_batch_field(batch, "label");
 *         return (kn_step_result){
 *             .loss = kn_cross_entropy(logits, labels, NULL), .output = logits, .target = labels};
 *     }
 *
 *     kn_learner *learner = kn_learner_new(model, adam, classify, &options);
 *     kn_learner_add_metric(learner, kn_metric_new(KN_METRIC_ACCURACY, NULL));
 *     kn_status status = kn_learner_fit(learner, train, valid);
 *
 * Under mpirun or srun, fitting and evaluating are collective (see distributed.h): each rank takes
 * a shard of every batch, and rank 0 alone draws and writes.
 *
 * One thread at a time may use a learner, outside any step. Every function accepts the NULL of a
 * failed constructor, and kn_error_message() keeps the first cause. */
#ifndef KILN_LEARNER_H
#define KILN_LEARNER_H

#include <kiln/config.h>
#include <kiln/dashboard.h>
#include <kiln/distributed.h>
#include <kiln/loader.h>
#include <kiln/metrics.h>
#include <kiln/optim.h>
#include <kiln/schedule.h>

KN_BEGIN_DECLS

/** One training run. */
typedef struct kn_learner kn_learner;

/** What a step function makes of a batch. */
typedef struct kn_step_result {
    kn_tensor loss;   /**< The mean loss, or one for each item. Required. */
    kn_tensor output; /**< For the metrics that need it. */
    kn_tensor target; /**< For the metrics that need it. */
    int64_t items; /**< The batch's weight in a mean loss, such as its tokens. Default: its size. */
} kn_step_result;

/** Runs the model on a batch, inside a step that the learner opens. The learner does the backward
 *  pass and the update. In validation and testing kn_is_training() is false. To fail, give
 *  kn_tensor_fail(...) as the loss. */
typedef kn_step_result (*kn_step_function)(void *user, const kn_module *model,
                                           const kn_batch *batch);

/** When a callback is called. More may be added: ignore those that you do not know. */
typedef enum kn_learner_moment {
    KN_LEARNER_STARTED = 1,    /**< Before the first batch, and after a checkpoint was loaded. */
    KN_LEARNER_UPDATED = 2,    /**< After each update, before its checkpoint. */
    KN_LEARNER_EPOCH_ENDED = 3 /**< After an epoch's validation, before its checkpoint. */
} kn_learner_moment;

/** Where a run stands when a callback is called. */
typedef struct kn_learner_event {
    kn_learner_moment moment;
    int64_t epoch;        /**< The present one, from 1. */
    int64_t updates;      /**< Made so far, before a resume included. */
    double learning_rate; /**< The optimizer's. */
} kn_learner_event;

/** Called in a scope of its own, outside any step. KN_INTERRUPTED acts like Ctrl-C; any other
 *  failure, made with kn_fail, ends the run with it. */
typedef kn_status (*kn_learner_callback)(void *user, kn_learner *learner,
                                         const kn_learner_event *event);

/** Options of kn_learner_new. Texts and arrays are copied. */
typedef struct kn_learner_options {
    int64_t epochs; /**< Default 1. */
    /** Batches in one update, which follows their mean loss. An epoch's last update may have fewer.
     *  Default 1. */
    int64_t accumulate;
    /** Scales the rate that the optimizer has when the run starts. Default: the learner leaves the
     *  rate alone, and a callback may set it. */
    kn_schedule schedule;
    /** Also lowers that rate when the monitored metric stops improving from epoch to epoch. */
    const kn_plateau_options *plateau;
    kn_clip_options clip; /**< Default: as the optimizer has it. */
    /** Under mpirun or srun. Default: as the optimizer has it. The optimizer stays distributed. */
    kn_distribution_options distribution;

    /** The metric that picks the best epoch: on the validation data if there is any, else on the
     *  training data. Default "loss". */
    const char *monitor;
    double min_delta;  /**< What an epoch must gain on the best one to be better. */
    int64_t patience;  /**< Stop after so many epochs that were no better. Default: never. */
    bool restore_best; /**< End with the best epoch's weights, not the last. Needs `folder`. */

    /** The run folder, made with its parents. If it ends in "{n}", that stands for the next unused
     *  number, or with `resume` for the highest used one. Default: nothing is written. */
    const char *folder;
    /** Continue from the folder's newest whole checkpoint; start afresh if it has none. `epochs`
     *  may be raised; for other changes, see `allow_changes`. */
    bool resume;
    bool overwrite; /**< Delete a run that is in the folder. Default: refuse it, unless resuming. */
    /** Updates between checkpoints. Default: only after each epoch and when interrupted. */
    int64_t checkpoint_every;
    int64_t keep_checkpoints; /**< The newest so many stay, and the best. Default 2. */
    /** More modules for checkpoints to hold, such as a second optimizer's state. Borrowed. */
    kn_module *const *extra_state;
    size_t extra_state_count;
    /** With `config`, what config.json holds. A resume is refused if a stored field other than
     *  "epochs" has changed. Default: the learner's own numbers. */
    const kn_config_schema *schema;
    const void *config;

    kn_dashboard_options dashboard;
    /** Default: while the learner works, SIGINT, SIGTERM and SIGHUP interrupt it, unless the
     * program ignores them. The program's own handlers run too. */
    bool no_signal_handlers;
    kn_learner_callback callback;
    void *user; /**< Passed to the step function and the callback. */

    /** With `resume`: go on although the data, its batches, the optimizer, the schedule or a stored
     *  field differs from the checkpoint's, and use the new ones. Default: refuse, naming it. */
    bool allow_changes;
} kn_learner_options;

/** A learner, or NULL for a bad option. It borrows the model and the optimizer, and touches no file
 *  yet. The metrics "loss" and "learning_rate" are there from the start. */
KN_API kn_learner *kn_learner_new(kn_module *model, kn_optimizer *optimizer, kn_step_function step,
                                  const kn_learner_options *options);

/** A learner with no optimizer, for kn_learner_evaluate alone. */
KN_API kn_learner *kn_evaluator_new(kn_module *model, kn_step_function step,
                                    const kn_learner_options *options);

/** Frees the learner and its metrics, and unlocks the run folder. */
KN_API void kn_learner_free(kn_learner *learner);

/** Takes over `metric`, also on failure, and measures it on all data. Its name must be new. A
 *  failure here also fails kn_learner_fit and kn_learner_evaluate, so one check is enough. */
KN_API kn_status kn_learner_add_metric(kn_learner *learner, kn_metric *metric);

/** Trains, validating after each epoch, and writes model.safetensors with a checksum. Both loaders
 *  are moved to the run's position. A learner fits once.
 *
 *  The validation data's classes and columns are matched to the training data's, as by
 *  kn_dataset_match. A NULL `valid` means no validation; but if a kn_loader_new has failed and its
 *  NULL was not given to kn_loader_free, this fails with that cause.
 *
 *  If the optimizer keeps averages, validation uses them, and a run that is not interrupted ends
 *  with kn_optimizer_use_averages in force.
 *
 *  KN_INTERRUPTED: a signal, the stop key or a callback ended it, after a checkpoint.
 *  KN_ERROR_STATE: the folder is in use, holds another run or one with other settings, or holds
 *  another's file under a name that a run writes. Or the loss, the weights or the optimizer's state
 *  stopped being finite; the checkpoints and the model on the disk are those from before.
 *  KN_ERROR_IO: a file could not be written; earlier checkpoints are intact.
 *  On every return the terminal and the signal handlers are as the program left them. */
KN_API kn_status kn_learner_fit(kn_learner *learner, kn_loader *train, kn_loader *valid);

/** Measures the metrics on the first epoch of `test`, as KN_PHASE_TEST. After kn_learner_fit they
 *  also go to the run folder, and `test` is matched to the training data. */
KN_API kn_status kn_learner_evaluate(kn_learner *learner, kn_loader *test);

/** Ends the run as finished, after the present update. Any thread may call it. */
KN_API void kn_learner_stop(kn_learner *learner);

/** A metric's value over the latest whole pass of `phase`, to the ten digits that metrics.jsonl
 *  holds. KN_ERROR_STATE if there was no such pass, KN_ERROR_ARGUMENT for an unknown name. */
KN_API kn_status kn_learner_value(const kn_learner *learner, kn_phase phase, const char *name,
                                  double *value);

/** Shows a line on the dashboard and adds it to experiment.log; for callbacks. */
KN_API void kn_learner_note(kn_learner *learner, const char *format, ...) KN_PRINTF(2, 3);

/** The run folder that kn_learner_fit opened, or NULL. Valid while the learner lives. */
KN_API const char *kn_learner_folder(const kn_learner *learner);

/** The path of model.safetensors in that folder, or NULL. Valid while the learner lives. */
KN_API const char *kn_learner_model_path(const kn_learner *learner);

/** Writes a table of each metric's last and best value. Returns the length, like snprintf. */
KN_API size_t kn_learner_format_summary(const kn_learner *learner, char *text, size_t capacity);

/** Prints kn_learner_format_summary's text and a newline to stdout, on rank 0 alone. */
KN_API kn_status kn_learner_print_summary(const kn_learner *learner);

KN_END_DECLS

#endif
