/* Saves a checkpoint: takes a snapshot of the model, the optimizer, the metrics and the run's
 * position, and hands it to the background writer. */
#include "distributed/optimizer.h"
#include "distributed/vote.h"
#include "train/checkpoint/format.h"
#include "train/checkpoint/layouts.h"
#include "weights/weights.h"

#include <kiln/scope.h>

static kn_status add_progress(const kn_learner *learner, kn_weights *snapshot) {
    const kn_random_state random = kn_get_random_state();
    const kn_saved_progress now = {
        .epoch = learner->position.epoch,
        .batch = learner->position.batch,
        .updates = learner->position.updates,
        .batches = learner->batches,
        .items = learner->items,
        .accumulate = learner->options.accumulate,
        .seed = (json_int_t)random.seed,
        .draws = (json_int_t)random.draws,
        .stopped_with_epochs = kn_learner_is_stopped(learner) ? learner->options.epochs : 0,
        .base_rate = learner->base_rate,
        .rate = kn_optimizer_learning_rate(learner->optimizer),
    };
    return kn_write_progress(snapshot, &now);
}

static kn_status add_metric_state(const kn_learner_metric *metric, kn_weights *snapshot) {
    const void *bytes;
    size_t size;
    kn_tensor_options on_cpu = {0};
    KN_TRY(kn_metric_get_state(metric->train, &bytes, &size));
    KN_TRY(kn_device_find("cpu", &on_cpu.device));
    kn_text name = kn_metric_tensor_name(metric);
    const kn_scope scope = kn_scope_open();
    const kn_named_tensor state = {kn_text_string(&name),
                                   kn_from_data(bytes, KN_U8, KN_SHAPE((int64_t)size), &on_cpu)};
    const kn_status status =
        name.failed ? kn_json_out_of_memory() : kn_weights_add(snapshot, &state, 1);
    kn_scope_close(scope);
    kn_text_free(&name);
    return status;
}

static kn_status fill_snapshot(const kn_learner *learner, kn_weights *snapshot) {
    if (!snapshot) return KN_ERROR_MEMORY;
    for (size_t i = 0; learner->position.batch > 0 && i < learner->metrics.count; i++)
        KN_TRY(add_metric_state(&learner->metrics.items[i], snapshot));
    KN_TRY(kn_weights_add_modules(snapshot, learner->state.items, learner->state.count));
    KN_TRY(add_progress(learner, snapshot));
    KN_TRY(kn_save_layouts(snapshot, learner->state.items, learner->state.count));
    KN_TRY(kn_weights_set_metadata(snapshot, "config", learner->config));
    KN_TRY(kn_weights_set_metadata(snapshot, "setup", learner->setup));
    KN_TRY(kn_weights_set_metadata(snapshot, "freezing", learner->freezing));
    return kn_save_history(learner, snapshot);
}

/* Gathers the metrics' state on rank 0, so that any number of ranks can resume from the
 * checkpoint. */
static kn_status collect_metrics(const kn_learner *learner) {
    double value;
    for (size_t i = 0; learner->position.batch > 0 && i < learner->metrics.count; i++)
        KN_TRY(kn_metric_reduce(learner->metrics.items[i].train, &value));
    return KN_OK;
}

kn_status kn_checkpoint_save(kn_learner *learner) {
    if (!learner->options.folder) return KN_OK;
    KN_TRY(kn_learner_check_losses(learner));
    KN_TRY(kn_learner_note_freezing(learner));
    if (kn_is_launched()) KN_TRY(collect_metrics(learner));
    if (kn_rank() != 0) {
        learner->has_unsaved_progress = false;
        return kn_gather_other_shards(learner->optimizer, NULL, NULL);
    }
    /* Waiting first bounds the memory to one snapshot, however slow the disk. */
    KN_TRY(kn_checkpoint_writer_wait(&learner->writer));
    kn_weights *snapshot = kn_weights_new();
    kn_status status = fill_snapshot(learner, snapshot);
    if (status == KN_OK) status = kn_gather_other_shards(learner->optimizer, "optimizer", snapshot);
    if (status != KN_OK) {
        kn_weights_free(snapshot);
        return status;
    }
    learner->has_unsaved_progress = false;
    const kn_result best = kn_learner_best(learner);
    const bool syncs_metrics = learner->history.earlier.bytes > learner->synced_history;
    if (syncs_metrics) learner->synced_history = learner->history.text.length;
    const kn_checkpoint_job job = {
        .not_finite = &learner->not_finite,
        .syncs_metrics = syncs_metrics,
        .snapshot = snapshot,
        .folder = learner->folder,
        .updates = learner->position.updates,
        .keep = learner->options.keep_checkpoints,
        .best = best.found ? best.pass.updates : -1,
    };
    return kn_checkpoint_writer_start(&learner->writer, job);
}
