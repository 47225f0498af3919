/* The rules and helpers that several kinds of metric share, such as the weighted mean. */
#include "train/metrics/metric.h"

#include "base/error.h"
#include "base/shape.h"

#include <kiln/elementwise.h>

#include <math.h>

size_t kn_metric_width(const kn_metric *metric, kn_metric_layout layout) {
    return metric->rules->width ? metric->rules->width(metric, layout) : 2;
}

kn_tensor kn_metric_widen(kn_tensor x) {
    return kn_tensor_dtype(x) == KN_F64 ? x : kn_cast(x, KN_F32);
}

kn_status kn_metric_refuse_shapes(const kn_metric_input *input, const char *wanted) {
    const kn_shape output = kn_tensor_shape(input->output), target = kn_tensor_shape(input->target);
    return kn_fail(KN_ERROR_SHAPE, "needs %s, not output %s and target %s", wanted,
                   KN_SHAPE_TEXT(output), KN_SHAPE_TEXT(target));
}

kn_status kn_metric_weigh(const kn_metric *metric, const kn_metric_batch *batch,
                          const double *values, kn_tally *tally) {
    (void)metric;
    const double items = batch->known[0];
    /* The mean of an empty batch is NaN, which a weight of 0 would not remove. */
    tally->items[0] = items > 0 ? values[0] * items : 0;
    tally->items[1] = items;
    return KN_OK;
}

kn_status kn_metric_ratio(const kn_metric *metric, const kn_tally *tally, double *value) {
    (void)metric;
    *value = tally->items[1] != 0 ? tally->items[0] / tally->items[1] : NAN;
    return KN_OK;
}
