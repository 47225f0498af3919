/* AUROC and average precision. They sort all scores, so the tally keeps a row for each item: its
 * scores, then its targets. */
#include "train/metrics/metric.h"

#include "base/error.h"

#include <kiln/elementwise.h>
#include <kiln/shape.h>

#include <math.h>
#include <stdlib.h>

typedef struct ranked {
    double score;
    bool is_positive;
} ranked;

static size_t row_width(const kn_metric *metric, kn_metric_layout layout) {
    (void)metric;
    return (size_t)(layout.classes + (layout.is_yes_no ? layout.classes : 1));
}

static kn_status reduce_rows(kn_metric *metric, const kn_metric_input *input,
                             kn_metric_batch *batch) {
    (void)metric;
    kn_labelled labelled;
    KN_TRY(kn_labelled_from(input, &labelled));
    batch->layout = labelled.layout;
    const kn_tensor parts[] = {labelled.scores,
                               kn_cast(labelled.target, kn_tensor_dtype(labelled.scores))};
    batch->summary = kn_transpose(kn_cat(parts, KN_COUNT_OF(parts), 1), 1, 2);
    return KN_OK;
}

/* Logits of different items compare only after a softmax. Its logarithm, in double precision, keeps
 * confident answers apart that would all round to 1. */
static void log_softmax(double *scores, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++) best = scores[i] > scores[best] ? i : best;
    const double highest = scores[best];
    double others = 0;
    for (size_t i = 0; i < count; i++) others += i == best ? 0 : exp(scores[i] - highest);
    const double log_sum = log1p(others);
    for (size_t i = 0; i < count; i++) scores[i] = scores[i] - highest - log_sum;
}

static kn_status count_rows(const kn_metric *metric, const kn_metric_batch *batch,
                            const double *values, kn_tally *tally) {
    const kn_metric_layout layout = batch->layout;
    const size_t count = (size_t)kn_shape_count(batch->shape), classes = (size_t)layout.classes;
    const size_t width = row_width(metric, layout);
    const double limit = layout.is_yes_no ? 2 : (double)classes;
    if (!KN_RESERVE(*tally, count)) return KN_ERROR_MEMORY;
    for (; tally->count < count; tally->count += width) {
        double *row = tally->items + tally->count;
        for (size_t i = 0; i < width; i++) row[i] = values[tally->count + i];
        for (size_t i = classes; i < width; i++) {
            if (row[i] == metric->options.ignore_index.value) {
                row[i] = -1;
            } else if (!(row[i] >= 0 && row[i] < limit && row[i] == floor(row[i]))) {
                return kn_metric_refuse_labels(metric, layout);
            }
        }
        if (!layout.is_yes_no && !metric->options.probabilities) log_softmax(row, classes);
    }
    return KN_OK;
}

/* Appends the scores of class `column`, one-vs-rest, without ignored targets. Returns the new
 * count. */
static size_t collect(const kn_metric *metric, const kn_tally *tally, size_t column, ranked *items,
                      size_t count) {
    const kn_metric_layout layout = metric->layout;
    const size_t width = row_width(metric, layout);
    for (size_t start = 0; start < tally->count; start += width) {
        const double *row = tally->items + start;
        const double target = row[(size_t)layout.classes + (layout.is_yes_no ? column : 0)];
        if (target < 0) continue;
        items[count++] = (ranked){row[column], target == (layout.is_yes_no ? 1 : (double)column)};
    }
    return count;
}

static int by_falling_score(const void *left, const void *right) {
    const double a = ((const ranked *)left)->score, b = ((const ranked *)right)->score;
    return (a < b) - (a > b);
}

typedef struct area {
    double value;
    double positives; /* 0 if the value is undefined for want of positives or negatives. */
} area;

static area area_of(const kn_metric *metric, ranked *items, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (isnan(items[i].score)) return (area){NAN, 1};
    }
    qsort(items, count, sizeof *items, by_falling_score);
    double positives = 0, negatives = 0, pairs = 0, precisions = 0;
    for (size_t i = 0; i < count;) {
        double tied_positives = 0, tied_negatives = 0;
        for (const double score = items[i].score; i < count && items[i].score == score; i++) {
            tied_positives += items[i].is_positive;
            tied_negatives += !items[i].is_positive;
        }
        pairs += tied_negatives * (positives + tied_positives / 2);
        positives += tied_positives;
        negatives += tied_negatives;
        precisions += tied_positives * positives / (positives + negatives);
    }
    const bool is_auroc = metric->kind == KN_METRIC_AUROC;
    if (positives == 0 || (is_auroc && negatives == 0)) return (area){NAN, 0};
    return (area){is_auroc ? pairs / (positives * negatives) : precisions / positives, positives};
}

static kn_status finish_ranking(const kn_metric *metric, const kn_tally *tally, double *value) {
    const kn_average average = metric->options.average;
    const size_t classes = (size_t)metric->layout.classes;
    const size_t rows = tally->count / row_width(metric, metric->layout);
    const size_t together = average == KN_AVERAGE_MICRO ? classes : 1;
    ranked *items = kn_alloc(rows * together, sizeof *items);
    if (!items) return KN_ERROR_MEMORY;
    double sum = 0, weights = 0;
    for (size_t column = 0; column < classes;) {
        size_t count = 0;
        for (size_t i = 0; i < together; i++)
            count = collect(metric, tally, column++, items, count);
        const area found = area_of(metric, items, count);
        if (found.positives == 0) continue;
        const double weight = average == KN_AVERAGE_WEIGHTED ? found.positives : 1;
        sum += weight * found.value;
        weights += weight;
    }
    kn_free(items);
    *value = weights > 0 ? sum / weights : NAN;
    return KN_OK;
}

const kn_metric_rules kn_ranking_rules = {.reduce = reduce_rows,
                                          .count = count_rows,
                                          .width = row_width,
                                          .finish = finish_ranking,
                                          .merge = KN_MERGE_APPEND,
                                          .compares = true};
