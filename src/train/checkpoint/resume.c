/* Resumes from the newest checkpoint that is intact and finite, and restores the weights of the
 * best epoch at the end of a run. */
#include "base/settings.h"
#include "optim/optimizer.h"
#include "train/checkpoint/format.h"
#include "train/checkpoint/layouts.h"
#include "weights/weights.h"

#include <inttypes.h>
#include <string.h>

#define OPTIMIZER_PREFIX "optimizer."

static kn_weights *load_checkpoint(const char *path) {
    return kn_weights_load(path, &(kn_load_options){.require_checksum = true});
}

static bool holds_optimizer_entry(const void *checkpoint, const char *name) {
    kn_text path = {0};
    kn_text_append(&path, OPTIMIZER_PREFIX "%s", name);
    const bool is_held = !kn_is_absent(kn_weights_find(checkpoint, kn_text_string(&path)));
    kn_text_free(&path);
    return is_held;
}

static bool starts_with(const char *name, const char *prefix) {
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

/* Loads strictly: apart from the metrics' tensors, one that is left over means another model or
 * optimizer. */
static kn_status assign_state(const kn_learner *learner, const kn_weights *checkpoint,
                              bool with_optimizer) {
    kn_weights *variables = kn_weights_new();
    kn_named_module *modules = kn_alloc(learner->state.count, sizeof *modules);
    kn_status status = variables && modules ? KN_OK : KN_ERROR_MEMORY;
    for (size_t i = 0; status == KN_OK && i < kn_weights_count(checkpoint); i++) {
        const kn_named_tensor entry = kn_weights_at(checkpoint, i);
        if (!starts_with(entry.name, KN_METRIC_TENSOR_PREFIX) &&
            (with_optimizer || !starts_with(entry.name, OPTIMIZER_PREFIX)))
            status = kn_weights_add(variables, &entry, 1);
    }
    size_t count = 0;
    for (size_t i = 0; status == KN_OK && i < learner->state.count; i++)
        if (with_optimizer || i != KN_OPTIMIZER_STATE) modules[count++] = learner->state.items[i];
    if (status == KN_OK) status = kn_weights_assign(variables, modules, count, NULL);
    kn_free(modules);
    kn_weights_free(variables);
    return status;
}

static kn_status restore_variables(kn_learner *learner, const kn_weights *checkpoint,
                                   bool keeps_optimizer) {
    if (keeps_optimizer)
        KN_TRY(kn_optimizer_expect_state(learner->optimizer, holds_optimizer_entry, checkpoint));
    KN_TRY(assign_state(learner, checkpoint, !learner->options.allow_changes));
    if (keeps_optimizer && learner->options.allow_changes) {
        /* Other settings may add entries to the state, or drop them. */
        const kn_load_options lenient = {.allow_missing = true, .allow_unexpected = true};
        KN_TRY(
            kn_weights_assign(checkpoint, &learner->state.items[KN_OPTIMIZER_STATE], 1, &lenient));
    }
    KN_TRY(kn_restore_layouts(checkpoint, learner->state.items, learner->state.count));
    if (!keeps_optimizer) return KN_OK;
    return kn_learner_repeat_freezing(learner, kn_weights_metadata(checkpoint, "freezing"));
}

static kn_status restore_metric(kn_learner *learner, const kn_learner_metric *metric,
                                const kn_weights *checkpoint) {
    kn_text name = kn_metric_tensor_name(metric);
    const bool named = !name.failed;
    const kn_tensor state = kn_weights_find(checkpoint, kn_text_string(&name));
    kn_text_free(&name);
    if (!named) return kn_json_out_of_memory();
    if (kn_is_absent(state)) {
        kn_learner_note(learner, "The metric %s is new, and covers only the rest of this epoch.",
                        metric->info.name);
        return KN_OK;
    }
    const size_t size = (size_t)kn_tensor_count(state);
    uint8_t *bytes = kn_alloc(size, 1);
    kn_status status = bytes ? kn_read(state, KN_U8, bytes, size) : KN_ERROR_MEMORY;
    if (status == KN_OK) status = kn_metric_set_state(metric->train, bytes, size);
    kn_free(bytes);
    return status;
}

/* If the batches have changed, an epoch that was under way starts again. */
static int64_t batch_to_resume_at(const kn_learner *learner, const kn_saved_progress *saved,
                                  const kn_run_changes *changes) {
    if (!changes->batches) return saved->batch;
    return saved->batch == saved->batches ? learner->batches : 0;
}

static kn_status restore(kn_learner *learner, const kn_weights *checkpoint,
                         const kn_saved_progress *saved, const kn_run_changes *changes) {
    learner->position = (kn_run_position){saved->epoch, batch_to_resume_at(learner, saved, changes),
                                          saved->updates};
    for (size_t i = 0; learner->position.batch > 0 && i < learner->metrics.count; i++)
        KN_TRY(restore_metric(learner, &learner->metrics.items[i], checkpoint));
    KN_TRY(restore_variables(learner, checkpoint, !changes->optimizer));
    KN_TRY(kn_restore_history(learner, checkpoint, changes->monitor));
    const bool keeps_rate = !changes->rate && !changes->optimizer;
    KN_TRY(kn_optimizer_set_learning_rate(learner->optimizer,
                                          keeps_rate ? saved->rate : learner->base_rate));
    if (saved->stopped_with_epochs >= learner->options.epochs) kn_learner_stop(learner);
    kn_set_random_state((kn_random_state){(uint64_t)saved->seed, (uint64_t)saved->draws});
    /* Count again: the earlier count was of variables that a diverged run may have left. */
    return learner->not_finite.by_name.count ? kn_learner_note_not_finite(learner) : KN_OK;
}

static kn_status skip_damaged(kn_learner *learner, int64_t updates) {
    kn_log_line(KN_LOG_WARNING, "skipped a damaged checkpoint: %s", kn_error_message());
    kn_learner_note(learner, "Skipped a damaged checkpoint: %s", kn_error_message());
    return kn_run_folder_set_checkpoint_aside(learner->folder, updates);
}

static kn_status resume_if_finite(kn_learner *learner, const kn_weights *checkpoint,
                                  int64_t updates, bool *resumed) {
    kn_saved_progress saved = {0};
    kn_run_changes changes;
    KN_TRY(kn_read_progress(checkpoint, &saved));
    KN_TRY(kn_compare_with_checkpoint(learner, checkpoint, &saved, &changes));
    if (saved.epoch > learner->options.epochs - (saved.batch > 0))
        return kn_fail(KN_ERROR_STATE, "the run is past epoch %" PRId64 " already",
                       learner->options.epochs);
    /* Only Kiln 0.1, which stored no setup, wrote checkpoints without this check. */
    if (!kn_weights_metadata(checkpoint, "setup")) {
        const kn_status status = kn_require_finite(checkpoint, &learner->not_finite, saved.updates);
        if (status != KN_OK)
            return status == KN_ERROR_STATE ? skip_damaged(learner, updates) : status;
    }
    *resumed = true;
    return restore(learner, checkpoint, &saved, &changes);
}

/* Only damage falls back to an older checkpoint. An intact one that does not fit, or one that
 * cannot be read, ends the run: training on would overwrite work that is still good. */
static kn_status resume_from(kn_learner *learner, int64_t updates, bool *resumed) {
    const kn_path path = kn_run_folder_checkpoint(learner->folder, updates);
    kn_weights *checkpoint = load_checkpoint(path.text);
    if (!checkpoint && kn_error_status() == KN_ERROR_FORMAT) return skip_damaged(learner, updates);
    const kn_status status =
        checkpoint ? resume_if_finite(learner, checkpoint, updates, resumed) : kn_error_status();
    kn_weights_free(checkpoint);
    if (status != KN_OK)
        return kn_fail(status, "cannot resume from %s: %s", path.text, kn_error_message());
    if (*resumed) kn_learner_note(learner, "Resumed from %s.", path.text);
    return KN_OK;
}

kn_status kn_checkpoint_resume(kn_learner *learner, bool *resumed) {
    kn_checkpoint_list list = {0};
    kn_status status = kn_list_checkpoints(kn_run_folder_name(learner->folder), &list);
    for (size_t i = list.count; status == KN_OK && !*resumed && i-- > 0;)
        status = resume_from(learner, list.items[i], resumed);
    kn_free(list.items);
    if (status != KN_OK || *resumed) return status;

    bool had_model;
    KN_TRY(kn_run_folder_set_results_aside(learner->folder, &had_model));
    kn_learner_note(learner, "No checkpoint to resume from: starting afresh.%s",
                    had_model ? " The earlier results now end in .old." : "");
    return KN_OK;
}

kn_status kn_checkpoint_restore_best(kn_learner *learner) {
    const kn_result best = kn_learner_best(learner);
    if (!best.found) return KN_OK;
    if (best.pass.updates != learner->position.updates) {
        kn_weights *checkpoint =
            load_checkpoint(kn_run_folder_checkpoint(learner->folder, best.pass.updates).text);
        if (!checkpoint)
            return kn_fail(kn_error_status(),
                           "the best epoch is lost; resume without restore_best to end with the "
                           "last weights: %s",
                           kn_error_message());
        /* Weight averages are in the optimizer's state, which may have gained entries since. */
        const bool averages = kn_optimizer_averages(learner->optimizer);
        const kn_load_options options = {.allow_missing = averages, .allow_unexpected = true};
        const kn_status status =
            kn_weights_assign(checkpoint, learner->state.items, 1 + (size_t)averages, &options);
        kn_weights_free(checkpoint);
        KN_TRY(status);
    }
    kn_learner_note(learner, "The model has the weights of epoch %" PRId64 ", with %s %s %.5g.",
                    best.pass.epoch, kn_phase_name(best.pass.phase), learner->options.monitor,
                    best.value);
    return KN_OK;
}
