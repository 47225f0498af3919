/* The results of a run's finished passes: the lines of metrics.jsonl. The best epoch, early
 * stopping and the summary all follow from it. */
#ifndef KILN_TRAIN_LEARNER_HISTORY_H
#define KILN_TRAIN_LEARNER_HISTORY_H

#include "base/text.h"
#include "train/dashboard/state.h"

#include <kiln/dashboard.h>
#include <kiln/metrics.h>

/* A zeroed one is empty. */
typedef struct kn_history {
    kn_text text;
    struct json_t *lines;
    /* The lines before the recent ones. A checkpoint stores only their size and checksum. */
    struct {
        size_t lines, bytes;
        uint32_t checksum;
    } earlier;
} kn_history;

/* One pass over some data. */
typedef struct kn_pass {
    kn_phase phase;
    int64_t epoch; /* From 1. */
    int64_t updates;
} kn_pass;

typedef struct kn_named_value {
    const char *name;
    double value;
} kn_named_value;

/* A metric's value in one pass; NaN if it had no finite one. */
typedef struct kn_result {
    bool found;
    kn_pass pass;
    double value;
    size_t line;
} kn_result;

/* Whether the name is one of the keys that every line has, and so cannot be a metric's. */
bool kn_history_reserves(const char *name);

void kn_history_free(kn_history *history);
kn_status kn_history_add(kn_history *history, kn_pass pass, const kn_named_value *values,
                         size_t count);

kn_status kn_history_add_line(kn_history *history, const struct json_t *line);

/* Appends whole lines, as `text` of another history holds them. */
kn_status kn_history_parse(kn_history *history, const char *text);

size_t kn_history_count(const kn_history *history);

/* Not `found` if that line lacks the metric. */
kn_result kn_history_at(const kn_history *history, size_t line, const char *name);
kn_result kn_history_last(const kn_history *history, kn_phase phase, const char *name);

/* Among the first `lines`, the last pass that beat the best one before it by more than `min_delta`.
 */
kn_result kn_history_best(const kn_history *history, size_t lines, kn_phase phase, const char *name,
                          kn_goal goal, double min_delta);

#endif
