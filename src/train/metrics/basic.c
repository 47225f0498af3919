/* The metrics that compare no output with a target (loss, learning rate, throughput and memory),
 * and the adapter for a user's custom metric. */
#include "train/metrics/metric.h"

#include "base/error.h"
#include "base/system.h"

#include <kiln/reduce.h>

#include <inttypes.h>

static kn_status items_of(const kn_metric_input *input, double *items) {
    *items = input->items ? (double)input->items : 1;
    const kn_tensor tensors[] = {input->target, input->output, input->loss};
    for (size_t i = 0; i < KN_COUNT_OF(tensors) && !input->items; i++) {
        if (kn_is_absent(tensors[i])) continue;
        KN_TRY(kn_tensor_status(tensors[i]));
        if (kn_tensor_rank(tensors[i]) == 0) continue;
        *items = (double)kn_tensor_size(tensors[i], 0);
        break;
    }
    return KN_OK;
}

static kn_status reduce_loss(kn_metric *metric, const kn_metric_input *input,
                             kn_metric_batch *batch) {
    (void)metric;
    if (kn_is_absent(input->loss)) return kn_fail(KN_ERROR_ARGUMENT, "needs `loss`");
    KN_TRY(kn_tensor_status(input->loss));
    KN_TRY(items_of(input, &batch->known[0]));
    const int64_t count = kn_tensor_count(input->loss);
    if (count == 0) batch->known[0] = 0;
    batch->summary = count == 1 ? input->loss : kn_mean_all(kn_metric_widen(input->loss));
    return KN_OK;
}

static kn_status count_known(const kn_metric *metric, const kn_metric_batch *batch,
                             const double *values, kn_tally *tally) {
    (void)metric;
    (void)values;
    tally->items[0] = batch->known[0];
    tally->items[1] = batch->known[1];
    return KN_OK;
}

static kn_status reduce_learning_rate(kn_metric *metric, const kn_metric_input *input,
                                      kn_metric_batch *batch) {
    (void)metric;
    batch->known[0] = input->learning_rate;
    batch->known[1] = 1;
    return KN_OK;
}

static kn_status reduce_throughput(kn_metric *metric, const kn_metric_input *input,
                                   kn_metric_batch *batch) {
    KN_TRY(items_of(input, &batch->known[0]));
    const double now = kn_seconds();
    batch->known[1] = now - metric->last_update;
    metric->last_update = now;
    return KN_OK;
}

static kn_status reduce_memory(kn_metric *metric, const kn_metric_input *input,
                               kn_metric_batch *batch) {
    (void)metric;
    const kn_tensor any = kn_is_absent(input->loss) ? input->output : input->loss;
    if (!kn_is_absent(any)) KN_TRY(kn_tensor_status(any));
    kn_device_stats stats;
    KN_TRY(kn_device_get_stats(kn_is_absent(any) ? kn_default_device() : kn_tensor_device(any),
                               &stats));
    batch->known[0] = (double)stats.reserved_bytes;
    batch->known[1] = 1 << 20;
    return KN_OK;
}

static kn_status reduce_custom(kn_metric *metric, const kn_metric_input *input,
                               kn_metric_batch *batch) {
    const kn_custom_metric *custom = &metric->custom;
    batch->summary = custom->reduce(custom->user, input);
    if (kn_is_absent(batch->summary)) return kn_fail(KN_ERROR_ARGUMENT, "`reduce` gave no tensor");
    KN_TRY(kn_tensor_status(batch->summary));
    const int64_t count = kn_tensor_count(batch->summary);
    if (custom->add || (size_t)count == custom->sum_count) return KN_OK;
    return kn_fail(KN_ERROR_SHAPE, "`reduce` gave %" PRId64 " values for %zu sums", count,
                   custom->sum_count);
}

static kn_status count_custom(const kn_metric *metric, const kn_metric_batch *batch,
                              const double *values, kn_tally *tally) {
    const kn_custom_metric *custom = &metric->custom;
    const size_t count = (size_t)kn_shape_count(batch->shape);
    if (custom->add) return custom->add(custom->user, values, count, tally->items);
    for (size_t i = 0; i < count; i++) tally->items[i] = values[i];
    return KN_OK;
}

static size_t custom_width(const kn_metric *metric, kn_metric_layout layout) {
    (void)layout;
    return metric->custom.sum_count;
}

static kn_status finish_custom(const kn_metric *metric, const kn_tally *tally, double *value) {
    if (!metric->custom.finish) return kn_metric_ratio(metric, tally, value);
    *value = metric->custom.finish(metric->custom.user, tally->items);
    return KN_OK;
}

const kn_metric_rules kn_loss_rules = {
    .reduce = reduce_loss, .count = kn_metric_weigh, .finish = kn_metric_ratio};
const kn_metric_rules kn_learning_rate_rules = {.reduce = reduce_learning_rate,
                                                .count = count_known,
                                                .finish = kn_metric_ratio,
                                                .merge = KN_MERGE_LATEST};
const kn_metric_rules kn_throughput_rules = {
    .reduce = reduce_throughput, .count = count_known, .finish = kn_metric_ratio};
const kn_metric_rules kn_memory_rules = {.reduce = reduce_memory,
                                         .count = count_known,
                                         .finish = kn_metric_ratio,
                                         .merge = KN_MERGE_LARGEST};
const kn_metric_rules kn_custom_rules = {
    .reduce = reduce_custom, .count = count_custom, .width = custom_width, .finish = finish_custom};
