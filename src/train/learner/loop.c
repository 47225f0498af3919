/* The loops behind kn_learner_fit and kn_learner_evaluate. A run pauses, checkpoints and resumes
 * only between two updates, where no accumulated gradient is outstanding. */
#include "base/optional.h"
#include "distributed/vote.h"
#include "optim/optimizer.h"
#include "train/checkpoint/format.h"

#include <kiln/scope.h>

#include <inttypes.h>
#include <math.h>

/* ---- Passes over the data ---- */

/* Seeks only if it must, since that drops the batches that workers have prefetched. */
static kn_status move_loader(kn_loader *loader, int64_t epoch, int64_t batch) {
    const kn_loader_position now = kn_loader_tell(loader);
    if (now.epoch == epoch && now.batch == batch) return KN_OK;
    return kn_loader_seek(loader, (kn_loader_position){epoch, batch});
}

static kn_status call_back(kn_learner *learner, kn_learner_moment moment) {
    if (!learner->options.callback) return KN_OK;
    const kn_learner_event event = {
        .moment = moment,
        .epoch = learner->position.epoch + (moment != KN_LEARNER_EPOCH_ENDED),
        .updates = learner->position.updates,
        .learning_rate = kn_optimizer_learning_rate(learner->optimizer),
    };
    const kn_scope scope = kn_scope_open();
    const kn_status status = learner->options.callback(learner->options.user, learner, &event);
    kn_scope_close(scope);
    if (status == KN_INTERRUPTED) learner->callback_interrupted = true;
    if (status == KN_OK || status == KN_INTERRUPTED) return KN_OK;
    return kn_error_status() == status ? status : kn_fail(status, "the learner's callback failed");
}

void kn_learner_follow_plateau(kn_learner *learner, size_t line) {
    for (size_t i = line; learner->options.plateau && i < kn_history_count(&learner->history);
         i++) {
        const kn_result result = kn_history_at(&learner->history, i, learner->options.monitor);
        if (result.pass.phase == learner->monitored_phase)
            learner->plateau_factor =
                kn_plateau_update(&learner->plateau_state, result.value, &learner->plateau);
    }
}

static kn_status follow_schedule(kn_learner *learner) {
    const kn_schedule *schedule = &learner->options.schedule;
    if (schedule->kind == KN_SCHEDULE_CONSTANT && schedule->warmup_updates == 0 &&
        !kn_is_set(schedule->initial_factor) && !learner->options.plateau)
        return KN_OK;
    const double factor =
        kn_schedule_factor(schedule, learner->position.updates) * learner->plateau_factor;
    if (isnan(factor)) return kn_error_status();
    return kn_optimizer_set_learning_rate(learner->optimizer, learner->base_rate * factor);
}

static kn_status make_update(kn_learner *learner, kn_loader *train) {
    kn_run_position *position = &learner->position;
    KN_TRY(follow_schedule(learner));
    KN_TRY(move_loader(train, position->epoch, position->batch));
    kn_learner_watch_loss(learner, position->updates + 1);
    const int64_t end = kn_learner_update_end(learner, position->batch);
    for (int64_t batch = position->batch; batch < end; batch++)
        KN_TRY(kn_learner_run_batch(learner, train, KN_PHASE_TRAIN));
    position->batch = end;
    position->updates++;
    learner->has_unsaved_progress = true;

    KN_TRY(kn_report_update(learner));
    KN_TRY(kn_learner_glance_at_losses(learner));
    if (position->updates == 1) KN_TRY(kn_learner_check_drift(learner));
    KN_TRY(call_back(learner, KN_LEARNER_UPDATED));
    KN_TRY(kn_learner_confer(learner, true));
    const int64_t every = learner->options.checkpoint_every;
    if (every > 0 && position->updates % every == 0) return kn_checkpoint_save(learner);
    return kn_checkpoint_writer_poll(&learner->writer);
}

/* A validation or test pass. It restores the random state, so that training does not depend on how
 * often, or how far, such a pass has run. */
static kn_status run_held_out(kn_learner *learner, kn_loader *loader, kn_phase phase,
                              bool *finished) {
    const int64_t batches = kn_loader_batch_count(loader);
    const kn_random_state random = kn_get_random_state();
    for (size_t i = 0; i < learner->metrics.count; i++)
        if (learner->metrics.items[i].held_out) kn_metric_reset(learner->metrics.items[i].held_out);
    kn_status status =
        move_loader(loader, phase == KN_PHASE_VALID ? learner->position.epoch : 0, 0);
    int64_t done = 0;
    for (; status == KN_OK && done < batches && !kn_learner_interruption(learner); done++) {
        status = kn_learner_run_batch(learner, loader, phase);
        if (status == KN_OK) status = kn_learner_confer(learner, false);
    }
    kn_set_random_state(random);
    KN_TRY(status);
    *finished = done == batches;
    return *finished ? kn_measure_pass(learner, phase, batches) : KN_OK;
}

static void reset_training_metrics(kn_learner *learner) {
    for (size_t i = 0; i < learner->metrics.count; i++)
        kn_metric_reset(learner->metrics.items[i].train);
}

static kn_status validate(kn_learner *learner, kn_loader *valid, bool *finished) {
    const bool averages = kn_optimizer_averages(learner->optimizer);
    if (averages) KN_TRY(kn_optimizer_use_averages(learner->optimizer, true));
    KN_TRY(run_held_out(learner, valid, KN_PHASE_VALID, finished));
    return averages ? kn_optimizer_use_averages(learner->optimizer, false) : KN_OK;
}

/* An epoch enters the history only with its validation: if that is interrupted, a resumed run
 * repeats just the validation. */
static kn_status end_epoch(kn_learner *learner, kn_loader *valid) {
    KN_TRY(kn_learner_check_losses(learner));
    KN_TRY(kn_learner_check_drift(learner));
    KN_TRY(kn_measure_pass(learner, KN_PHASE_TRAIN, learner->batches));
    KN_TRY(kn_learner_share_model(learner, true));
    bool finished = true;
    if (valid) KN_TRY(validate(learner, valid, &finished));
    if (!finished) return KN_OK;
    const size_t first_line = kn_history_count(&learner->history);
    KN_TRY(kn_record_pass(learner, KN_PHASE_TRAIN));
    if (valid) KN_TRY(kn_record_pass(learner, KN_PHASE_VALID));

    kn_learner_follow_plateau(learner, first_line);
    learner->position.epoch++;
    learner->position.batch = 0;
    KN_TRY(call_back(learner, KN_LEARNER_EPOCH_ENDED));
    KN_TRY(kn_learner_confer(learner, false));
    KN_TRY(kn_checkpoint_save(learner));
    reset_training_metrics(learner);
    return KN_OK;
}

static bool is_out_of_patience(const kn_learner *learner) {
    const int64_t patience = learner->options.patience;
    if (patience == 0 || learner->position.batch > 0) return false;
    return learner->position.epoch - kn_learner_best(learner).pass.epoch >= patience;
}

static kn_status run_epochs(kn_learner *learner, kn_loader *train, kn_loader *valid) {
    const kn_run_position *position = &learner->position;
    while (position->epoch < learner->options.epochs && !kn_learner_interruption(learner)) {
        if (position->batch == learner->batches) {
            KN_TRY(end_epoch(learner, valid));
        } else if (kn_learner_is_stopped(learner)) {
            kn_learner_note(learner, "Stopped after %" PRId64 " updates.", position->updates);
            learner->has_unsaved_progress = true;
            break;
        } else if (is_out_of_patience(learner)) {
            kn_learner_note(learner, "Stopped early: %s %s has not improved in %" PRId64 " epochs.",
                            kn_phase_name(learner->monitored_phase), learner->options.monitor,
                            learner->options.patience);
            break;
        } else {
            KN_TRY(make_update(learner, train));
        }
    }
    return KN_OK;
}

/* ---- The start and end of a run ---- */

static kn_status check_ready(const kn_learner *learner, const kn_loader *loader) {
    if (!learner) return kn_learner_given_null("the learner");
    if (learner->failure) return kn_error_raise(learner->failure);
    if (!loader) return kn_learner_given_null("the loader");
    if (learner->is_working) return kn_fail(KN_ERROR_STATE, "learner: it is running already");
    if (kn_is_recording()) return kn_fail(KN_ERROR_STATE, "learner: it cannot run inside a step");
    return KN_OK;
}

static kn_status choose_monitor(kn_learner *learner, bool has_validation) {
    const char *name = learner->options.monitor;
    const kn_learner_metric *metric = kn_learner_find_metric(learner, name);
    if (!metric)
        return kn_fail(KN_ERROR_ARGUMENT, "learner: there is no metric \"%s\" to monitor", name);
    if (metric->info.goal == KN_GOAL_NONE || metric->info.is_machine_dependent)
        return kn_fail(KN_ERROR_ARGUMENT, "learner: \"%s\" cannot tell which epoch is best", name);
    learner->monitored_phase = has_validation ? KN_PHASE_VALID : KN_PHASE_TRAIN;
    learner->monitored_goal = metric->info.goal;
    learner->plateau.maximize = metric->info.goal == KN_GOAL_HIGHER;
    learner->plateau_factor = 1;
    return KN_OK;
}

/* Everything that can be refused before a file is touched. */
static kn_status plan_run(kn_learner *learner, const kn_loader *train, const kn_loader *valid) {
    kn_learner_options *options = &learner->options;
    if (!learner->optimizer) return kn_fail(KN_ERROR_STATE, "learner: an evaluator cannot fit");
    if (learner->has_fitted)
        return kn_fail(KN_ERROR_STATE, "learner: it has fitted already; make a new one to go on");
    if (train == valid)
        return kn_fail(KN_ERROR_ARGUMENT, "learner: training and validation need a loader each");
    KN_TRY(choose_monitor(learner, valid != NULL));
    learner->batches = kn_loader_batch_count(train);
    learner->items = kn_loader_item_count(train);
    learner->base_rate = kn_optimizer_learning_rate(learner->optimizer);

    learner->schedule_spans_run |= options->schedule.total_updates == 0;
    if (learner->schedule_spans_run)
        options->schedule.total_updates = kn_learner_run_length(learner);
    if (isnan(kn_schedule_factor(&options->schedule, 0))) return kn_error_status();
    if (options->plateau && isnan(kn_plateau_update(&(kn_plateau){0}, 0, options->plateau)))
        return kn_error_status();
    /* An earlier run may have ended with the averaged weights swapped in. */
    if (kn_optimizer_averages(learner->optimizer))
        KN_TRY(kn_optimizer_use_averages(learner->optimizer, false));
    if (options->clip.max_value == 0 && options->clip.max_norm == 0) return KN_OK;
    return kn_optimizer_set_clipping(learner->optimizer, &options->clip);
}

static kn_status open_folder(kn_learner *learner) {
    const kn_learner_options *options = &learner->options;
    if (!options->folder || kn_rank() != 0) return KN_OK;
    kn_earlier_run earlier = options->resume ? KN_RESUME_RUN : KN_REFUSE_RUN;
    if (options->overwrite) earlier = KN_DELETE_RUN;
    learner->folder = kn_run_folder_open(options->folder, earlier, learner->config);
    if (!learner->folder) return kn_error_status();
    learner->model_path = kn_run_folder_file(learner->folder, KN_MODEL_FILE);
    return KN_OK;
}

/* Brings the folder's files to the point where the run starts, and drops what came after it. */
static kn_status start_files(kn_learner *learner) {
    if (!learner->folder) return KN_OK;
    bool resumed = false;
    if (learner->options.resume) KN_TRY(kn_checkpoint_resume(learner, &resumed));
    if (!resumed) KN_TRY(kn_describe_setup(learner, NULL));
    KN_TRY(kn_run_folder_begin(learner->folder, kn_text_string(&learner->history.text)));
    const kn_events_options events = {KN_SET(resumed ? (double)learner->position.updates : -1)};
    learner->events = kn_events_open(kn_run_folder_name(learner->folder), &events);
    if (!learner->events) return kn_error_status();

    kn_text line = {0};
    kn_text_append(&line, "Kiln %s on %s", kn_version(), kn_device_name(kn_default_device()));
    if (kn_is_launched()) kn_text_append(&line, ", %d ranks", kn_rank_count());
    kn_text_append(&line,
                   ": %" PRId64 " parameters, %" PRId64 " items in %" PRId64 " batches, settings ",
                   kn_module_parameter_count(learner->model), learner->items, learner->batches);
    for (const char *c = learner->config; *c; c++)
        if (*c != '\n') kn_text_append(&line, "%c", *c);
    kn_run_folder_log(learner->folder, kn_text_string(&line));
    kn_text_free(&line);
    return KN_OK;
}

static kn_status report_interruption(const kn_learner *learner, const char *cause) {
    if (!kn_learner_folder(learner)) return kn_fail(KN_INTERRUPTED, "interrupted by %s", cause);
    return kn_fail(KN_INTERRUPTED, "interrupted by %s after %" PRId64 " updates; %s can be resumed",
                   cause, learner->position.updates, kn_learner_folder(learner));
}

static kn_status finish_run(kn_learner *learner) {
    const bool finished = !kn_learner_interruption(learner);
    KN_TRY(kn_learner_check_losses(learner));
    if (learner->has_unsaved_progress) KN_TRY(kn_checkpoint_save(learner));
    KN_TRY(kn_checkpoint_writer_wait(&learner->writer));
    KN_TRY(kn_sync());
    const bool restores = finished && learner->options.restore_best;
    if (restores && learner->folder) KN_TRY(kn_checkpoint_restore_best(learner));
    if (finished && kn_optimizer_averages(learner->optimizer))
        KN_TRY(kn_optimizer_use_averages(learner->optimizer, true));
    KN_TRY(kn_learner_share_model(learner, !restores));
    /* With a folder, the last checkpoint has checked the rest. */
    if (finished && kn_rank() == 0)
        KN_TRY(kn_learner_check_weights(learner, learner->folder != NULL));
    if (finished && learner->folder)
        KN_TRY(kn_run_folder_save_model(learner->folder, learner->model));
    KN_TRY(kn_learner_confer(learner, false));
    /* Even a signal that came too late to stop this run must reach the caller, who may have more.
     */
    const char *cause = kn_learner_interruption(learner);
    return cause ? report_interruption(learner, cause) : KN_OK;
}

static kn_status open_dashboard(kn_learner *learner) {
    kn_dashboard_options options = learner->options.dashboard;
    if (kn_rank() != 0) options.mode = KN_DASHBOARD_OFF;
    learner->dashboard = kn_dashboard_open(&options);
    return learner->dashboard ? KN_OK : kn_error_status();
}

/* Fits a schedule without a length of its own to the run. If the batches changed at a resume, past
 * epochs had another length than those ahead. */
static void span_schedule(kn_learner *learner) {
    const kn_run_position *position = &learner->position;
    int64_t *total = &learner->options.schedule.total_updates;
    if (!learner->schedule_spans_run || *total > INT64_MAX / 2) return;
    const int64_t epochs_ahead = learner->options.epochs - position->epoch - 1;
    *total = position->updates + kn_learner_updates_left(learner, position->batch) +
             epochs_ahead * kn_learner_updates_left(learner, 0);
}

static kn_status train_and_finish(kn_learner *learner, kn_loader *train, kn_loader *valid) {
    KN_TRY(call_back(learner, KN_LEARNER_STARTED));
    KN_TRY(kn_learner_confer(learner, false));
    KN_TRY(run_epochs(learner, train, valid));
    return finish_run(learner);
}

static kn_status fit(kn_learner *learner, kn_loader *train, kn_loader *valid) {
    KN_TRY(kn_learner_meet(learner, train, valid));
    KN_TRY(kn_learner_take_optimizer(learner));
    KN_TRY(open_folder(learner));
    learner->has_fitted = true;
    kn_history_free(&learner->history); /* Drops the results of an earlier test. */
    KN_TRY(open_dashboard(learner));
    reset_training_metrics(learner);
    KN_TRY(kn_learner_note_freezing(learner));
    if (kn_rank() == 0) KN_TRY(kn_learner_note_not_finite(learner));
    /* A run that failed may have left half an update in the optimizer. */
    KN_TRY(kn_learner_scale_accumulated(learner, 0));
    KN_TRY(start_files(learner));
    KN_TRY(kn_learner_share_start(learner));
    span_schedule(learner);
    if (kn_is_launched())
        kn_dashboard_note(learner->dashboard, "Training on %d ranks.", kn_rank_count());
    kn_report_history(learner);
    const kn_status status = train_and_finish(learner, train, valid);
    learner->optimizer->learner_rates.start = KN_SET(learner->base_rate);
    learner->optimizer->learner_rates.end = KN_SET(kn_optimizer_learning_rate(learner->optimizer));
    return status;
}

static kn_status evaluate(kn_learner *learner, kn_loader *test) {
    KN_TRY(kn_learner_meet(learner, test, NULL));
    KN_TRY(open_dashboard(learner));
    bool finished;
    KN_TRY(run_held_out(learner, test, KN_PHASE_TEST, &finished));
    if (finished) KN_TRY(kn_record_pass(learner, KN_PHASE_TEST));
    const char *cause = kn_learner_interruption(learner);
    return cause ? kn_fail(KN_INTERRUPTED, "the test was interrupted by %s", cause) : KN_OK;
}

static void begin_work(kn_learner *learner) {
    learner->is_working = true;
    learner->callback_interrupted = false;
    learner->watch = kn_interrupt_begin(!learner->options.no_signal_handlers);
}

/* The single exit path: joins the writer, closes the dashboard, removes the signal handlers, and
 * keeps the first error. */
static kn_status end_work(kn_learner *learner, kn_status status) {
    status = kn_learner_part(learner, status);
    kn_error *cause = status == KN_OK ? NULL : kn_error_capture();
    if (cause) kn_run_folder_log(learner->folder, kn_error_message());
    if (kn_checkpoint_writer_wait(&learner->writer) != KN_OK)
        kn_run_folder_log(learner->folder, kn_error_message());
    kn_dashboard_close(learner->dashboard);
    learner->dashboard = NULL;
    kn_interrupt_end(&learner->watch);
    learner->is_working = false;
    const char *late_signal = kn_is_launched() ? NULL : kn_interrupt_seen(&learner->watch);
    if (!cause && late_signal) status = report_interruption(learner, late_signal);
    if (cause) status = kn_error_raise(cause);
    kn_error_release(cause);
    return status;
}

/* Replaces the loader by one whose classes and columns are the training data's, if they differ. */
static kn_status match_to_training(const kn_learner *learner, kn_loader **loader, const char *use) {
    if (!*loader || !learner->training_names) return KN_OK;
    *loader = kn_loader_match(*loader, learner->training_names);
    if (*loader) return KN_OK;
    return kn_fail(kn_error_status(), "learner: the %s data: %s", use, kn_error_message());
}

static kn_status take_data(kn_learner *learner, const kn_loader *train, kn_loader **valid) {
    if (!*valid && kn_loader_check_none_failed(train) != KN_OK) {
        return kn_fail(kn_error_status(),
                       "learner: the validation loader is NULL, and a loader could not be made: %s "
                       "(to train without it, give that NULL to kn_loader_free first)",
                       kn_error_message());
    }
    kn_data_names_free(learner->training_names);
    learner->training_names = kn_data_names_of(kn_loader_dataset(train));
    if (!learner->training_names) return KN_ERROR_MEMORY;
    return match_to_training(learner, valid, "validation");
}

kn_status kn_learner_fit(kn_learner *learner, kn_loader *train, kn_loader *valid) {
    KN_TRY(check_ready(learner, train));
    KN_TRY(plan_run(learner, train, valid));
    kn_loader *matched = valid;
    KN_TRY(take_data(learner, train, &matched));
    begin_work(learner);
    const kn_status status = end_work(learner, fit(learner, train, matched));
    if (matched != valid) kn_loader_free(matched);
    return status;
}

kn_status kn_learner_evaluate(kn_learner *learner, kn_loader *test) {
    KN_TRY(check_ready(learner, test));
    kn_loader *matched = test;
    KN_TRY(match_to_training(learner, &matched, "test"));
    begin_work(learner);
    const kn_status status = end_work(learner, evaluate(learner, matched));
    if (matched != test) kn_loader_free(matched);
    return status;
}
