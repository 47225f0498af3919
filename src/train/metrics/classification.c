/* Classification metrics that come down to sums: accuracy, top-k, Hamming score, perplexity,
 * precision, recall, F-beta and Dice. Each summary ends with the number of invalid targets, so the
 * host can refuse them when it reads it. */
#include "train/metrics/metric.h"

#include "base/dtype.h"
#include "base/error.h"

#include <kiln/create.h>
#include <kiln/elementwise.h>
#include <kiln/index.h>
#include <kiln/reduce.h>
#include <kiln/shape.h>

#include <inttypes.h>
#include <math.h>

static const kn_reduce_options keep_dims = {.keep_dims = true};

static kn_shape without_classes(kn_shape shape) {
    for (int axis = 2; axis < shape.rank; axis++) shape.dims[axis - 1] = shape.dims[axis];
    shape.rank--;
    return shape;
}

kn_status kn_labelled_from(const kn_metric_input *input, kn_labelled *batch) {
    const kn_shape output = kn_tensor_shape(input->output), target = kn_tensor_shape(input->target);
    const bool has_labels = output.rank >= 2 && kn_shape_equal(without_classes(output), target);
    if (output.rank < 1 || kn_shape_count(output) == 0 ||
        !(has_labels || kn_shape_equal(output, target))) {
        return kn_metric_refuse_shapes(
            input, "output [batch, classes, ...] with target [batch, ...] or of the same shape");
    }
    const int64_t items = output.dims[0], classes = output.rank > 1 ? output.dims[1] : 1;
    const bool is_yes_no = !has_labels || classes == 1;
    const kn_dtype score_type = kn_tensor_dtype(input->output);
    const kn_dtype target_type = kn_tensor_dtype(input->target);
    if (!kn_dtype_is_float(score_type)) {
        return kn_fail(KN_ERROR_TYPE, "needs floating-point scores as output, not %s",
                       kn_dtype_name(score_type));
    }
    if (!is_yes_no && kn_dtype_is_float(target_type)) {
        return kn_fail(KN_ERROR_TYPE, "needs integer labels, not %s", kn_dtype_name(target_type));
    }
    batch->layout = (kn_metric_layout){classes, is_yes_no};
    batch->scores = kn_reshape(kn_metric_widen(input->output), KN_SHAPE(items, classes, -1));
    batch->target = kn_reshape(kn_cast(input->target, is_yes_no ? KN_F32 : KN_I64),
                               KN_SHAPE(items, is_yes_no ? classes : 1, -1));
    return KN_OK;
}

kn_status kn_metric_refuse_labels(const kn_metric *metric, kn_metric_layout layout) {
    return kn_fail(KN_ERROR_INDEX,
                   "a target is neither a whole number from 0 to %" PRId64 " nor the ignored %.0f",
                   layout.is_yes_no ? 1 : layout.classes - 1, metric->options.ignore_index.value);
}

typedef struct judged {
    kn_labelled labelled;
    kn_tensor counts; /* Bool, like the target: where it is a class and not ignored. */
    kn_tensor bad;    /* How many targets are neither. */
} judged;

static kn_status judge(const kn_metric *metric, const kn_metric_input *input,
                       kn_metric_batch *batch, judged *result) {
    KN_TRY(kn_labelled_from(input, &result->labelled));
    batch->layout = result->labelled.layout;
    const kn_tensor target = result->labelled.target;
    const kn_tensor is_class =
        batch->layout.is_yes_no
            ? kn_logical_or(kn_equal_scalar(target, 0), kn_equal_scalar(target, 1))
            : kn_logical_and(kn_greater_equal_scalar(target, 0),
                             kn_less_scalar(target, (double)batch->layout.classes));
    const kn_tensor is_meant = kn_not_equal_scalar(target, metric->options.ignore_index.value);
    result->counts = kn_logical_and(is_meant, is_class);
    result->bad = kn_sum_all(kn_logical_and(is_meant, kn_logical_not(is_class)));
    return KN_OK;
}

/* The predictions, shaped like the target: yes or no, or the class with the highest score. */
static kn_tensor answers_of(const kn_metric *metric, const kn_labelled *batch) {
    if (!batch->layout.is_yes_no) return kn_argmax(batch->scores, 1, &keep_dims);
    const double threshold = metric->options.threshold.value;
    return kn_greater_scalar(batch->scores, metric->options.probabilities
                                                ? threshold
                                                : log(threshold) - log(1 - threshold));
}

static kn_tensor class_numbers(const kn_labelled *batch) {
    const kn_tensor_options place = {.device = kn_tensor_device(batch->scores)};
    return kn_reshape(kn_arange(0, batch->layout.classes, 1, &place), KN_SHAPE(1, -1, 1));
}

static kn_tensor share_of(kn_tensor is_right, kn_tensor counts, kn_tensor bad) {
    const kn_tensor sums[] = {kn_sum_all(kn_logical_and(is_right, counts)), kn_sum_all(counts),
                              bad};
    return kn_stack(sums, KN_COUNT_OF(sums), 0);
}

static kn_tensor any_label(kn_tensor holds) {
    return kn_greater_scalar(kn_sum(holds, KN_AXES(1), NULL), 0);
}

static kn_status reduce_matches(kn_metric *metric, const kn_metric_input *input,
                                kn_metric_batch *batch) {
    judged seen = {0};
    KN_TRY(judge(metric, input, batch, &seen));
    kn_tensor is_right = kn_equal(answers_of(metric, &seen.labelled), seen.labelled.target);
    kn_tensor counts = seen.counts;
    if (metric->kind == KN_METRIC_ACCURACY && batch->layout.is_yes_no) {
        is_right = kn_logical_not(any_label(kn_logical_and(counts, kn_logical_not(is_right))));
        counts = any_label(counts);
    }
    batch->summary = share_of(is_right, counts, seen.bad);
    return KN_OK;
}

static kn_status judge_classes(const kn_metric *metric, const kn_metric_input *input,
                               kn_metric_batch *batch, judged *result) {
    KN_TRY(judge(metric, input, batch, result));
    if (!batch->layout.is_yes_no) return KN_OK;
    return kn_metric_refuse_shapes(input, "output [batch, classes, ...] with labels [batch, ...]");
}

/* Each label's own entry of `scores`. A label that does not count reads class 0. */
static kn_tensor at_labels(kn_tensor scores, const judged *seen) {
    const kn_tensor labels = seen->labelled.target;
    return kn_gather(scores, 1, kn_where(seen->counts, labels, kn_zeros_like(labels)));
}

static kn_status reduce_top_k(kn_metric *metric, const kn_metric_input *input,
                              kn_metric_batch *batch) {
    judged seen = {0};
    KN_TRY(judge_classes(metric, input, batch, &seen));
    const kn_tensor scores = seen.labelled.scores, own = at_labels(scores, &seen);
    /* As in argmax, a tie goes to the earlier class and NaN is highest. */
    const kn_tensor is_earlier = kn_less(class_numbers(&seen.labelled), seen.labelled.target);
    const kn_tensor is_ahead =
        kn_logical_or(kn_logical_or(kn_greater(scores, own), kn_isnan(scores)),
                      kn_logical_and(kn_equal(scores, own), is_earlier));
    const kn_tensor is_within =
        kn_less_scalar(kn_sum(is_ahead, KN_AXES(1), &keep_dims),
                       (double)KN_MIN(metric->options.k, batch->layout.classes));
    batch->summary =
        share_of(kn_logical_and(is_within, kn_logical_not(kn_isnan(own))), seen.counts, seen.bad);
    return KN_OK;
}

static kn_status reduce_perplexity(kn_metric *metric, const kn_metric_input *input,
                                   kn_metric_batch *batch) {
    judged seen = {0};
    KN_TRY(judge_classes(metric, input, batch, &seen));
    const kn_tensor scores = seen.labelled.scores, own = at_labels(scores, &seen);
    const kn_tensor surprise = metric->options.probabilities
                                   ? kn_neg(kn_log(own))
                                   : kn_sub(kn_logsumexp(scores, KN_AXES(1), &keep_dims), own);
    const kn_tensor sums[] = {kn_sum_all(kn_where(seen.counts, surprise, kn_zeros_like(surprise))),
                              kn_sum_all(seen.counts), seen.bad};
    batch->summary = kn_stack(sums, KN_COUNT_OF(sums), 0);
    return KN_OK;
}

static kn_status finish_perplexity(const kn_metric *metric, const kn_tally *tally, double *value) {
    KN_TRY(kn_metric_ratio(metric, tally, value));
    *value = exp(*value);
    return KN_OK;
}

/* For each class: the true positives, the predictions and the targets. */
static kn_status reduce_class_counts(kn_metric *metric, const kn_metric_input *input,
                                     kn_metric_batch *batch) {
    judged seen = {0};
    KN_TRY(judge(metric, input, batch, &seen));
    kn_tensor is_answer = answers_of(metric, &seen.labelled), is_target = seen.labelled.target;
    if (!batch->layout.is_yes_no) {
        const kn_tensor classes = class_numbers(&seen.labelled);
        is_answer = kn_equal(is_answer, classes);
        is_target = kn_equal(is_target, classes);
    }
    is_answer = kn_logical_and(is_answer, seen.counts);
    is_target = kn_logical_and(is_target, seen.counts);
    const kn_axes others = KN_AXES(0, 2);
    const kn_tensor sums[] = {kn_sum(kn_logical_and(is_answer, is_target), others, NULL),
                              kn_sum(is_answer, others, NULL), kn_sum(is_target, others, NULL),
                              kn_reshape(seen.bad, KN_SHAPE(1))};
    batch->summary = kn_cat(sums, KN_COUNT_OF(sums), 0);
    return KN_OK;
}

static size_t class_count_width(const kn_metric *metric, kn_metric_layout layout) {
    (void)metric;
    return 3 * (size_t)layout.classes;
}

static kn_status count_checked(const kn_metric *metric, const kn_metric_batch *batch,
                               const double *values, kn_tally *tally) {
    if (values[tally->count] != 0) return kn_metric_refuse_labels(metric, batch->layout);
    for (size_t i = 0; i < tally->count; i++) tally->items[i] = values[i];
    return KN_OK;
}

typedef struct class_counts {
    double right, answered, targets;
} class_counts;

/* With nothing to divide by it is 0, as in scikit-learn. */
static double score_of(const kn_metric *metric, class_counts counts) {
    if (counts.right == 0) return 0;
    if (metric->kind == KN_METRIC_PRECISION) return counts.right / counts.answered;
    if (metric->kind == KN_METRIC_RECALL) return counts.right / counts.targets;
    const double beta = metric->kind == KN_METRIC_F_BETA ? metric->options.beta : 1;
    return (1 + beta * beta) * counts.right / (beta * beta * counts.targets + counts.answered);
}

static kn_status finish_class_counts(const kn_metric *metric, const kn_tally *tally,
                                     double *value) {
    const size_t classes = tally->count / 3;
    const bool is_dice = metric->kind == KN_METRIC_DICE;
    const bool scores_unseen = metric->layout.is_yes_no && !is_dice;
    const size_t first = is_dice && metric->options.skip_background && classes > 1;
    class_counts all = {0};
    double sum = 0, weighted_sum = 0, scored = 0;
    for (size_t i = first; i < classes; i++) {
        const class_counts one = {tally->items[i], tally->items[classes + i],
                                  tally->items[2 * classes + i]};
        if (one.answered + one.targets == 0 && !scores_unseen) continue;
        all = (class_counts){all.right + one.right, all.answered + one.answered,
                             all.targets + one.targets};
        sum += score_of(metric, one);
        weighted_sum += score_of(metric, one) * one.targets;
        scored++;
    }
    if (scored == 0) {
        *value = NAN;
    } else if (metric->options.average == KN_AVERAGE_MICRO) {
        *value = score_of(metric, all);
    } else if (metric->options.average == KN_AVERAGE_WEIGHTED && all.targets > 0) {
        *value = weighted_sum / all.targets;
    } else {
        *value = sum / scored;
    }
    return KN_OK;
}

const kn_metric_rules kn_match_rules = {
    .reduce = reduce_matches, .count = count_checked, .finish = kn_metric_ratio, .compares = true};
const kn_metric_rules kn_top_k_rules = {
    .reduce = reduce_top_k, .count = count_checked, .finish = kn_metric_ratio, .compares = true};
const kn_metric_rules kn_perplexity_rules = {.reduce = reduce_perplexity,
                                             .count = count_checked,
                                             .finish = finish_perplexity,
                                             .compares = true};
const kn_metric_rules kn_class_count_rules = {.reduce = reduce_class_counts,
                                              .count = count_checked,
                                              .width = class_count_width,
                                              .finish = finish_class_counts,
                                              .compares = true};
