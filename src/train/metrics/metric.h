/* The interface that each kind of metric implements. A batch is reduced on the device to a small
 * tensor, its summary. That is read later, so that an update does not wait for a GPU, and becomes a
 * tally: a list of doubles. Tallies merge in the order of their batches, and the metric's value is
 * a function of a tally. */
#ifndef KILN_TRAIN_METRICS_METRIC_H
#define KILN_TRAIN_METRICS_METRIC_H

#include "base/memory.h"

#include <kiln/metrics.h>

#define KN_METRIC_MAX_UNREAD 64

typedef KN_VECTOR(double) kn_tally;

/* What must stay the same from batch to batch; zero for metrics that have no classes. */
typedef struct kn_metric_layout {
    int64_t classes;
    bool is_yes_no; /* Binary or multi-label, as against multi-class. */
} kn_metric_layout;

typedef struct kn_metric_batch {
    kn_tensor summary; /* Absent if `known` says it all. */
    kn_shape shape;    /* Of the summary. */
    kn_metric_layout layout;
    double known[2]; /* What the host knew at the update, such as the batch's weight. */
    int64_t label;   /* The observer's label at the update. */
} kn_metric_batch;

/* A callback that gets the first number of each batch's tally when that is read. */
typedef struct kn_metric_observer {
    void (*see)(void *user, int64_t label, double first);
    void *user;
    int64_t label;
} kn_metric_observer;

typedef enum kn_metric_merge {
    KN_MERGE_ADD,
    KN_MERGE_APPEND,
    KN_MERGE_LATEST,
    KN_MERGE_LARGEST
} kn_metric_merge;

typedef struct kn_metric_rules {
    /* Runs in a scope. `batch` arrives zeroed. */
    kn_status (*reduce)(kn_metric *metric, const kn_metric_input *input, kn_metric_batch *batch);
    /* Fills `tally` from the summary's values. It arrives as `width` zeros, or empty if tallies are
     * appended. */
    kn_status (*count)(const kn_metric *metric, const kn_metric_batch *batch, const double *values,
                       kn_tally *tally);
    /* The length of a tally, or of one row of it if tallies are appended. NULL: 2. */
    size_t (*width)(const kn_metric *metric, kn_metric_layout layout);
    kn_status (*finish)(const kn_metric *metric, const kn_tally *tally, double *value);
    kn_metric_merge merge;
    bool compares; /* It needs `output` and `target`, and an empty batch counts for nothing. */
} kn_metric_rules;

struct kn_metric {
    const kn_metric_rules *rules;
    kn_metric_kind kind; /* 0 for a user's own. */
    kn_metric_info info;
    kn_metric_options options; /* With every default filled in. */
    kn_custom_metric custom;
    kn_metric_observer observer;

    kn_metric_layout layout; /* Of the batches in `total`. */
    kn_tally total, latest;  /* Empty until a batch has counted. */
    double last_update;      /* On the monotonic clock. */

    kn_metric_batch unread[KN_METRIC_MAX_UNREAD];
    size_t unread_count, unread_bytes;
    kn_tally values, incoming; /* Scratch of the reads. */
    KN_VECTOR(unsigned char) state;
};

extern const kn_metric_rules kn_loss_rules, kn_learning_rate_rules, kn_throughput_rules,
    kn_memory_rules, kn_custom_rules, kn_match_rules, kn_top_k_rules, kn_class_count_rules,
    kn_perplexity_rules, kn_ranking_rules, kn_error_rate_rules, kn_psnr_rules, kn_ssim_rules;

size_t kn_metric_width(const kn_metric *metric, kn_metric_layout layout);

/* Merges a tally of the metric's layout into its total. */
kn_status kn_metric_merge_tally(kn_metric *metric, const kn_tally *incoming);

/* Reads and merges every unread batch. It returns the first failure, and merges the others. */
kn_status kn_metric_read_unread(kn_metric *metric);

/* A `count` rule for a summary that is a mean of `known[0]` things. */
kn_status kn_metric_weigh(const kn_metric *metric, const kn_metric_batch *batch,
                          const double *values, kn_tally *tally);

/* A `finish` rule: the first entry over the second. */
kn_status kn_metric_ratio(const kn_metric *metric, const kn_tally *tally, double *value);

/* `x` as f32, unless it is f64. */
kn_tensor kn_metric_widen(kn_tensor x);

/* KN_ERROR_SHAPE: what is `wanted`, and the shapes that came. */
kn_status kn_metric_refuse_shapes(const kn_metric_input *input, const char *wanted);

/* A classification batch in one form. */
typedef struct kn_labelled {
    kn_metric_layout layout;
    kn_tensor scores; /* [batch, classes, rest] */
    kn_tensor target; /* Yes or no: floating-point, of the same shape. Else i64 [batch, 1, rest]. */
} kn_labelled;

kn_status kn_labelled_from(const kn_metric_input *input, kn_labelled *batch);

/* KN_ERROR_INDEX for targets that are neither a class nor ignored. */
kn_status kn_metric_refuse_labels(const kn_metric *metric, kn_metric_layout layout);

#endif
