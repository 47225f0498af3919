/* Character and word error rates: the edit distance, computed on the host, over the length of the
 * targets. */
#include "train/metrics/metric.h"

#include "base/dtype.h"

#include <kiln/elementwise.h>
#include <kiln/reduce.h>
#include <kiln/shape.h>

#include <string.h>

/* A character or a word. */
typedef struct unit {
    const int64_t *tokens;
    size_t length;
} unit;

/* The summary's rows are an output's tokens, then its target's. */
static kn_status reduce_tokens(kn_metric *metric, const kn_metric_input *input,
                               kn_metric_batch *batch) {
    const kn_shape output = kn_tensor_shape(input->output), target = kn_tensor_shape(input->target);
    const bool has_scores = output.rank == 3 && output.dims[1] > 0;
    if (target.rank != 2 || (output.rank != 2 && !has_scores) || output.dims[0] != target.dims[0]) {
        return kn_metric_refuse_shapes(
            input,
            "target [batch, length] with output [batch, length] or [batch, classes, length]");
    }
    if (kn_dtype_is_float(kn_tensor_dtype(input->target)) ||
        (!has_scores && kn_dtype_is_float(kn_tensor_dtype(input->output)))) {
        return kn_fail(KN_ERROR_TYPE, "needs integer tokens");
    }
    const kn_tensor expected = kn_cast(input->target, KN_I64);
    kn_tensor said =
        has_scores ? kn_argmax(input->output, 1, NULL) : kn_cast(input->output, KN_I64);
    if (has_scores && output.dims[2] == target.dims[1]) {
        /* Scores cannot say "padding", so they end where their target does. */
        said =
            kn_where(kn_equal_scalar(expected, metric->options.ignore_index.value), expected, said);
    }
    const kn_tensor parts[] = {said, expected};
    batch->summary = kn_cat(parts, KN_COUNT_OF(parts), 1);
    batch->known[0] = (double)output.dims[output.rank - 1];
    return KN_OK;
}

/* Drops the padding and cuts the rest into units, whose number it returns. */
static size_t split(const kn_metric *metric, const double *values, size_t count, int64_t *tokens,
                    unit *units) {
    const bool by_words = metric->kind == KN_METRIC_WORD_ERROR_RATE;
    size_t unit_count = 0;
    bool is_inside_word = false;
    for (size_t i = 0; i < count; i++) {
        if (values[i] == metric->options.ignore_index.value) continue;
        if (by_words && values[i] == metric->options.separator.value) {
            is_inside_word = false;
            continue;
        }
        if (!is_inside_word) units[unit_count++] = (unit){tokens, 0};
        kn_convert(tokens++, KN_I64, &values[i], KN_F64, 1);
        units[unit_count - 1].length++;
        is_inside_word = by_words;
    }
    return unit_count;
}

static bool is_same(unit a, unit b) {
    return a.length == b.length && a.tokens[0] == b.tokens[0] &&
           (a.length == 1 || memcmp(a.tokens, b.tokens, a.length * sizeof *a.tokens) == 0);
}

/* Levenshtein's distance; `row` has room for `b_count + 1`. */
static size_t edit_distance(const unit *a, size_t a_count, const unit *b, size_t b_count,
                            size_t *row) {
    for (size_t j = 0; j <= b_count; j++) row[j] = j;
    for (size_t i = 0; i < a_count; i++) {
        size_t diagonal = row[0]++;
        for (size_t j = 0; j < b_count; j++) {
            const size_t replaced = diagonal + !is_same(a[i], b[j]);
            diagonal = row[j + 1];
            row[j + 1] = KN_MIN(replaced, KN_MIN(row[j], diagonal) + 1);
        }
    }
    return row[b_count];
}

static kn_status count_edits(const kn_metric *metric, const kn_metric_batch *batch,
                             const double *values, kn_tally *tally) {
    const size_t width = (size_t)batch->shape.dims[1], boundary = (size_t)batch->known[0];
    int64_t *tokens = kn_alloc(width, sizeof *tokens);
    unit *units = kn_alloc(width, sizeof *units);
    size_t *row = kn_alloc(width + 1, sizeof *row);
    const bool has_memory = tokens && units && row;
    for (int64_t item = 0; has_memory && item < batch->shape.dims[0]; item++, values += width) {
        const size_t said = split(metric, values, boundary, tokens, units);
        const size_t expected =
            split(metric, values + boundary, width - boundary, tokens + boundary, units + said);
        tally->items[0] += (double)edit_distance(units, said, units + said, expected, row);
        tally->items[1] += (double)expected;
    }
    kn_free(tokens);
    kn_free(units);
    kn_free(row);
    return has_memory ? KN_OK : KN_ERROR_MEMORY;
}

const kn_metric_rules kn_error_rate_rules = {
    .reduce = reduce_tokens, .count = count_edits, .finish = kn_metric_ratio, .compares = true};
