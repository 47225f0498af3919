/* Reduces a metric over all ranks: an all-gather moves every rank's tally to rank 0, which merges
 * them and broadcasts the value. */
#include "distributed/vote.h"
#include "train/metrics/metric.h"

#include <math.h>

/* A rank's row: these numbers, then its tally, padded to the longest. */
enum { COUNT, CLASSES, IS_YES_NO, HEADER };

static kn_status absorb(kn_metric *metric, double *row, int rank) {
    const kn_tally tally = {row + HEADER, (size_t)row[COUNT], 0};
    const kn_metric_layout layout = {(int64_t)row[CLASSES], row[IS_YES_NO] != 0};
    if (!tally.count) return KN_OK;
    const bool is_first = !metric->total.count;
    if (!is_first &&
        (layout.classes != metric->layout.classes || layout.is_yes_no != metric->layout.is_yes_no ||
         (metric->rules->merge != KN_MERGE_APPEND && tally.count != metric->total.count)))
        return kn_fail(KN_ERROR_SHAPE, "metric '%s': rank %d has other classes than rank 0",
                       metric->info.name, rank);
    /* The ranks ran at the same time, so their seconds do not add up. */
    if (!is_first && metric->rules == &kn_throughput_rules) tally.items[1] = 0;
    metric->layout = layout;
    if (is_first) {
        if (!KN_RESERVE(metric->latest, tally.count)) return KN_ERROR_MEMORY;
        metric->latest.count = tally.count;
        for (size_t i = 0; i < tally.count; i++) metric->latest.items[i] = tally.items[i];
    }
    return kn_metric_merge_tally(metric, &tally);
}

static size_t count_to_send(const kn_metric *metric) {
    return kn_rank() == 0 ? 0 : metric->total.count;
}

/* `rows` has one for each rank, then this rank's own. */
static kn_status move_to_first_rank(kn_metric *metric, double *rows, size_t width) {
    const int ranks = kn_rank_count();
    double *own = rows + (size_t)ranks * width;
    const size_t count = count_to_send(metric);
    own[COUNT] = (double)count;
    own[CLASSES] = (double)metric->layout.classes;
    own[IS_YES_NO] = metric->layout.is_yes_no;
    for (size_t i = 0; i < count; i++) own[HEADER + i] = metric->total.items[i];
    KN_TRY(kn_mpi_run(&(kn_collective){KN_ALL_GATHER, KN_ADDS, 0, KN_F64, width, own, rows}));
    if (kn_rank() != 0) kn_metric_reset(metric);
    for (int rank = 1; kn_rank() == 0 && rank < ranks; rank++)
        KN_TRY(absorb(metric, rows + (size_t)rank * width, rank));
    return KN_OK;
}

kn_status kn_metric_reduce(kn_metric *metric, double *value) {
    if (!kn_is_launched()) return kn_metric_value(metric, value);
    if (value) *value = NAN;
    if (!metric || !value)
        return kn_vote(__func__, 0,
                       kn_fail(KN_ERROR_ARGUMENT, "%s: an argument is NULL", __func__));
    kn_sync_token longest = {__func__, metric->kind, .status = kn_metric_read_unread(metric)};
    longest.values[0] = (int64_t)count_to_send(metric);
    KN_TRY(kn_vote_with(&longest));

    const size_t width = HEADER + (size_t)longest.values[0];
    double *rows = kn_alloc(((size_t)kn_rank_count() + 1) * width, sizeof *rows);
    kn_status status = kn_vote(__func__, 0, rows ? KN_OK : KN_ERROR_MEMORY);
    if (status != KN_OK || !rows) {
        kn_free(rows);
        return status;
    }
    status = move_to_first_rank(metric, rows, width);
    kn_free(rows);
    if (status == KN_OK && kn_rank() == 0) status = kn_metric_value(metric, value);
    KN_TRY(kn_vote(__func__, 0, status));
    return kn_share_bytes(value, sizeof *value);
}
