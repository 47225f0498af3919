/* Ends a run whose loss or weights are no longer finite. The learner observes each batch's loss
 * whenever the loss metric reads it anyway, so watching adds no wait for a GPU. */
#include "distributed/vote.h"
#include "optim/optimizer.h"
#include "train/learner/state.h"
#include "train/metrics/metric.h"

#include <inttypes.h>
#include <math.h>

/* Loss scaling skips a bad update, so a run fails only after an epoch's worth of them in a row,
 * clamped to these bounds. */
#define LEAST_SKIPPED_UPDATES 8
#define MOST_SKIPPED_UPDATES 32

/* A gradient that overflows even at this scale would at any. */
#define LEAST_LOSS_SCALE 0x1p-40

#define ADVICE "check the data, or lower the learning rate"

static void see_loss(void *user, int64_t update, double loss) {
    kn_loss_watch *watch = user;
    if (isfinite(loss) || watch->has_diverged) return;
    if (watch->first_bad == 0 || update > watch->last_bad + 1) {
        watch->first_bad = update;
        watch->is_nan = isnan(loss);
    }
    watch->last_bad = update;
    watch->has_diverged = watch->last_bad - watch->first_bad + 1 >= watch->limit;
}

static bool scales_loss(const kn_learner *learner) {
    return !kn_is_absent(learner->optimizer->loss_scale);
}

void kn_learner_watch_loss(kn_learner *learner, int64_t update) {
    const int64_t skipped = KN_MIN(
        KN_MAX(kn_learner_updates_left(learner, 0), LEAST_SKIPPED_UPDATES), MOST_SKIPPED_UPDATES);
    learner->losses.limit = scales_loss(learner) ? skipped : 1;
    learner->metrics.items[0].train->observer =
        (kn_metric_observer){see_loss, &learner->losses, update};
}

static kn_status check_loss_scale(const kn_learner *learner) {
    double scale = 1;
    if (scales_loss(learner)) KN_TRY(kn_read_f64(learner->optimizer->loss_scale, &scale, 1));
    if (scale >= LEAST_LOSS_SCALE) return KN_OK;
    return kn_fail(KN_ERROR_STATE,
                   "training diverged: by update %" PRId64
                   " the gradients are not finite at any loss scale; " ADVICE,
                   learner->position.updates);
}

static kn_status report_losses(kn_learner *learner) {
    const kn_loss_watch *watch = &learner->losses;
    if (!watch->has_diverged) return KN_OK;
    /* If the checkpoint writer finds non-finite weights, that is the earlier cause. */
    KN_TRY(kn_checkpoint_writer_wait(&learner->writer));
    return kn_fail(KN_ERROR_STATE,
                   "training diverged: the loss of update %" PRId64 " is %s%s; " ADVICE,
                   watch->first_bad, watch->is_nan ? "NaN" : "infinite",
                   watch->limit > 1 ? ", and loss scaling has skipped every update since" : "");
}

kn_status kn_learner_check_losses(kn_learner *learner) {
    KN_TRY(kn_metric_read_unread(learner->metrics.items[0].train));
    /* One rank's bad loss reaches the others an update later, so the earliest is the cause. */
    const kn_loss_watch *watch = &learner->losses;
    const int64_t earliness = watch->has_diverged ? INT64_MAX - watch->first_bad : 0;
    kn_sync_token earliest = {"the check of the losses", .values = {earliness}};
    KN_TRY(kn_vote_with(&earliest));
    if (earliest.values[0] == 0) return check_loss_scale(learner);
    return kn_vote(earliest.purpose, 0,
                   earliness == earliest.values[0] ? report_losses(learner) : KN_OK);
}

kn_status kn_learner_glance_at_losses(kn_learner *learner) {
    const bool is_on_cpu =
        strcmp(kn_device_name(kn_tensor_device(learner->optimizer->steps)), "cpu") == 0;
    if (is_on_cpu) KN_TRY(kn_metric_read_unread(learner->metrics.items[0].train));
    if (is_on_cpu || !kn_is_launched()) KN_TRY(report_losses(learner));
    const bool is_due = kn_is_launched() && learner->position.updates % KN_UPDATES_PER_WAIT == 0;
    return is_due ? kn_learner_check_losses(learner) : KN_OK;
}

kn_status kn_learner_note_not_finite(kn_learner *learner) {
    return kn_count_not_finite(&learner->not_finite, learner->state.items, learner->state.count);
}

kn_status kn_learner_check_weights(const kn_learner *learner, bool only_model) {
    kn_weights *weights = kn_weights_new();
    kn_status status = kn_weights_add_modules(weights, learner->state.items,
                                              only_model ? 1 : learner->state.count);
    if (status == KN_OK)
        status = kn_require_finite(weights, &learner->not_finite, learner->position.updates);
    kn_weights_free(weights);
    return status;
}
