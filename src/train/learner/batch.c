/* Runs one batch as one step: the user's step function, the metrics, and in training the backward
 * pass and the optimizer. With gradient accumulation, each batch is weighted by its items. */
#include "distributed/optimizer.h"
#include "distributed/vote.h"
#include "optim/optimizer.h"
#include "tensor/call.h"
#include "train/learner/state.h"

#include <inttypes.h>

/* The first batch of the update that `batch` belongs to. */
static int64_t update_start(const kn_learner *learner, int64_t batch) {
    return batch - batch % learner->options.accumulate;
}

int64_t kn_learner_update_end(const kn_learner *learner, int64_t batch) {
    const int64_t start = update_start(learner, batch);
    return start + KN_MIN(learner->options.accumulate, learner->batches - start);
}

int64_t kn_learner_updates_left(const kn_learner *learner, int64_t batch) {
    const int64_t batches = learner->batches - batch;
    return batches > 0 ? (batches - 1) / learner->options.accumulate + 1 : 0;
}

int64_t kn_learner_run_length(const kn_learner *learner) {
    const int64_t per_epoch = KN_MAX(kn_learner_updates_left(learner, 0), 1);
    return KN_MIN(learner->options.epochs, INT64_MAX / per_epoch) * per_epoch;
}

kn_status kn_learner_scale_accumulated(const kn_learner *learner, double factor) {
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    kn_status status = KN_OK;
    for (size_t i = 0; status == KN_OK && i < learner->optimizer->parameters.count; i++) {
        const kn_tensor sum = learner->optimizer->states[i].accumulated;
        const int64_t gradients = kn_variable_counter(sum);
        if (gradients == 0) continue;
        status = factor == 0 ? kn_assign(sum, kn_zeros_like(sum))
                             : kn_assign_with_counter(sum, kn_mul_scalar(sum, factor), gradients);
    }
    kn_scope_close(scope);
    return status;
}

/* The batch's share of its update's size. Only the last batch of an epoch can be short. */
static double share_of_update(const kn_learner *learner, const kn_batch *batch) {
    const int64_t index = batch->position.batch;
    const int64_t start = update_start(learner, index), end = kn_learner_update_end(learner, index);
    if (end - start == 1) return 1;
    const bool is_last = index == learner->batches - 1;
    const int64_t full = is_last ? (learner->items - batch->whole_size) / index : batch->whole_size;
    return (double)batch->whole_size / (double)(KN_MIN(end * full, learner->items) - start * full);
}

/* A step function may count other items, such as tokens. Their total is known only at the update's
 * last batch, which therefore rescales the gradients accumulated so far. */
static kn_status weigh_batch(kn_learner *learner, const kn_batch *batch, int64_t items,
                             double *weight) {
    kn_accumulation *so_far = &learner->accumulation;
    const int64_t index = batch->position.batch;
    const double density = (double)items / (double)batch->whole_size;
    if (index == update_start(learner, index))
        *so_far = (kn_accumulation){.first_density = density};
    *weight = share_of_update(learner, batch) * (density / so_far->first_density);
    so_far->total_weight += *weight;
    so_far->is_uneven |= density != so_far->first_density;
    if (!so_far->is_uneven || index + 1 < kn_learner_update_end(learner, index)) return KN_OK;
    *weight /= so_far->total_weight;
    return kn_learner_scale_accumulated(learner, 1 / so_far->total_weight);
}

static kn_status learn(kn_learner *learner, const kn_batch *batch, kn_tensor loss, int64_t items) {
    if (items > 0 && kn_tensor_count(loss) != 1) loss = kn_mean_all(loss);
    if (kn_is_launched()) loss = kn_weigh_and_count(loss, &items);
    KN_TRY(kn_tensor_status(loss));
    double weight;
    KN_TRY(weigh_batch(learner, batch, items, &weight));
    if (weight != 1) loss = kn_mul_scalar(loss, weight);
    const kn_gradients gradients = kn_backward(kn_optimizer_scale_loss(learner->optimizer, loss));
    const int64_t index = batch->position.batch;
    if (index + 1 < kn_learner_update_end(learner, index))
        return kn_optimizer_accumulate(learner->optimizer, gradients);
    return kn_optimizer_step(learner->optimizer, gradients);
}

static kn_status record_batch(kn_learner *learner, kn_loader *loader, kn_phase phase) {
    const bool training = phase == KN_PHASE_TRAIN;
    /* Evaluation keeps autograd on, for a loss with a derivative. kn_step_end closes this scope. */
    if (!training) kn_scope_open_with(&(kn_scope_options){.mode = KN_MODE_EVAL});
    kn_batch batch;
    KN_TRY(kn_loader_next(loader, &batch));
    if (batch.size == 0) return training ? learn(learner, &batch, KN_ABSENT, 0) : KN_OK;
    const kn_step_result result = learner->step(learner->options.user, learner->model, &batch);
    if (kn_is_absent(result.loss))
        return kn_fail(KN_ERROR_ARGUMENT, "the step function gave no loss");
    KN_TRY(kn_tensor_status(result.loss));

    const kn_metric_input input = {
        .loss = result.loss,
        .output = result.output,
        .target = result.target,
        .items = result.items != 0 ? result.items : batch.size,
        .learning_rate = learner->optimizer ? kn_optimizer_learning_rate(learner->optimizer) : NAN,
    };
    for (size_t i = 0; i < learner->metrics.count; i++) {
        const kn_learner_metric *entry = &learner->metrics.items[i];
        kn_metric *metric = training ? entry->train : entry->held_out;
        if (metric) KN_TRY(kn_metric_update(metric, &input));
    }
    return training ? learn(learner, &batch, result.loss, input.items) : KN_OK;
}

/* Evaluation uses a step too, so that the model and all metrics make one submission. */
kn_status kn_learner_run_batch(kn_learner *learner, kn_loader *loader, kn_phase phase) {
    const kn_loader_position position = kn_loader_tell(loader);
    const kn_step step = kn_step_begin();
    kn_status status = record_batch(learner, loader, phase);
    if (status == KN_OK) {
        status = kn_step_end(step);
    } else {
        /* Other ranks that wait for this step must learn the cause. */
        kn_error *cause = kn_error_capture();
        kn_fail_step(kn_current_context());
        status = kn_step_cancel(step);
        if (!kn_is_launched() || !kn_last_vote_failed()) status = kn_error_raise(cause);
        kn_error_release(cause);
    }
    if (status == KN_OK)
        return kn_report_batch(learner, phase, position.batch + 1, kn_loader_batch_count(loader));
    return kn_fail(status, "%s batch %" PRId64 " of epoch %" PRId64 ": %s", kn_phase_name(phase),
                   position.batch + 1, position.epoch + 1, kn_error_message());
}
