/* Metrics: numbers that accumulate over batches.
 *
 * An update reduces its batch on the device and keeps the small result without waiting for it.
 * Results are read later, many at once, and added up in order in double precision, so a value does
 * not depend on when it was read. One thread at a time may use a metric.
 *
 * Classification takes `output` [batch, classes, ...] with integer labels [batch, ...], as
 * kn_cross_entropy does. If `target` instead has the shape of `output`, or `output` is [batch, 1]
 * and `target` [batch], each element is a yes or a no: binary, or multi-label along axis 1. */
#ifndef KILN_METRICS_H
#define KILN_METRICS_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** What one batch gives. A metric reads only the fields that it needs. */
typedef struct kn_metric_input {
    kn_tensor loss;   /**< The batch's mean loss, or one loss for each item. */
    kn_tensor output; /**< What the model gave. */
    kn_tensor target;
    int64_t
        items; /**< The batch's weight. Default: axis 0 of `target`, `output` or `loss`; or 1. */
    double learning_rate;
} kn_metric_input;

/** The built-in metrics, each with its default name. */
typedef enum kn_metric_kind {
    KN_METRIC_LOSS = 1,      /**< "loss": the mean of `loss`, weighted by `items`. */
    KN_METRIC_ACCURACY = 2,  /**< "accuracy", from 0 to 1. Multi-label: all of an item's labels. */
    KN_METRIC_TOP_K = 3,     /**< "top_5_accuracy": the label is among the k highest outputs. */
    KN_METRIC_PRECISION = 4, /**< "precision" */
    KN_METRIC_RECALL = 5,    /**< "recall" */
    KN_METRIC_F_BETA = 6,    /**< "f1", "f2", "f0.5" */
    KN_METRIC_HAMMING = 7,   /**< "hamming_score": the share of labels that are right. */
    KN_METRIC_AUROC = 8,     /**< "auroc": exact, so it holds every score until a reset. */
    KN_METRIC_AVERAGE_PRECISION = 9,     /**< "average_precision": held as for AUROC. */
    KN_METRIC_PERPLEXITY = 10,           /**< "perplexity": exp of the mean cross-entropy. */
    KN_METRIC_CHARACTER_ERROR_RATE = 11, /**< "cer": of integer tokens [batch, length], padded with
                                              `ignore_index`. `output` may have another length, or
                                              be scores [batch, classes, length]. */
    KN_METRIC_WORD_ERROR_RATE = 12,      /**< "wer": as "cer", of words between `separator`s. */
    KN_METRIC_DICE = 13,                 /**< "dice": over all pixels seen. */
    KN_METRIC_PSNR = 14,          /**< "psnr": in decibels, of the mean squared error so far. */
    KN_METRIC_SSIM = 15,          /**< "ssim": of [batch, channels, height, width], 11 by 11 up. */
    KN_METRIC_LEARNING_RATE = 16, /**< "learning_rate": the latest. */
    KN_METRIC_THROUGHPUT = 17,    /**< "items_per_second", by the clock, from the latest reset. */
    KN_METRIC_MEMORY = 18         /**< "memory_mib": the most that the device held at an update. */
} kn_metric_kind;

/** How the scores of several classes become one. */
typedef enum kn_average {
    KN_AVERAGE_MACRO = 0,   /**< The mean over the classes that occur. */
    KN_AVERAGE_MICRO = 1,   /**< Of all classes' counts together. */
    KN_AVERAGE_WEIGHTED = 2 /**< The mean, weighted by how often each class is the target. */
} kn_average;

/** Options of the built-in metrics. Each ignores those that do not concern it. */
typedef struct kn_metric_options {
    const char *name; /**< Copied. Default: the kind's. */
    kn_average average;
    bool probabilities;       /**< `output` holds probabilities. Default: logits. */
    kn_optional threshold;    /**< The probability above which the answer is yes. Default 0.5. */
    kn_optional ignore_index; /**< A label or token that counts for nothing. Default -100. */
    int64_t k;                /**< Of top-k. Default 5. */
    double beta;              /**< Of F-beta. Default 1. */
    double data_range;        /**< Of PSNR and SSIM: white minus black. Default 1. */
    kn_optional separator;    /**< The token between words. Default 32, a space. */
    bool skip_background;     /**< Dice leaves out class 0. */
} kn_metric_options;

/** Which way is better. */
typedef enum kn_goal { KN_GOAL_NONE = 0, KN_GOAL_LOWER = 1, KN_GOAL_HIGHER = 2 } kn_goal;

/** What a metric is. */
typedef struct kn_metric_info {
    const char *name; /**< Lives as long as the metric. */
    kn_goal goal;
    bool is_machine_dependent; /**< It depends on the clock or machine, so no rerun repeats it. */
} kn_metric_info;

/** A metric of your own: `sum_count` doubles that start at zero and that each batch adds to. */
typedef struct kn_custom_metric {
    kn_metric_info info; /**< The name is required, and copied. */
    size_t sum_count;    /**< Default 2. */
    /** Reduces a batch to a small tensor, in a scope of its own without gradients. Required. */
    kn_tensor (*reduce)(void *user, const kn_metric_input *input);
    /** Later, turns its values into the batch's `sums`, which arrive zeroed. Default: a copy. */
    kn_status (*add)(void *user, const double *values, size_t count, double *sums);
    /** The value of the sums. Default: sums[0] / sums[1]. */
    double (*finish)(void *user, const double *sums);
    void *user; /**< Borrowed, and shared with clones. */
} kn_custom_metric;

/** A metric and what it has accumulated. Every function accepts NULL, as a failure. */
typedef struct kn_metric kn_metric;

/** A built-in metric; NULL for a bad option. */
KN_API kn_metric *kn_metric_new(kn_metric_kind kind, const kn_metric_options *options);

/** A metric of your own; NULL on failure. */
KN_API kn_metric *kn_metric_new_custom(const kn_custom_metric *custom);

/** A metric with the same definition that has seen nothing; NULL on failure. */
KN_API kn_metric *kn_metric_clone(const kn_metric *metric);

/** Frees the metric and releases the tensors that it keeps. */
KN_API void kn_metric_free(kn_metric *metric);

/** Its name, its goal, and whether a rerun repeats it. The name of NULL is "". */
KN_API kn_metric_info kn_metric_get_info(const kn_metric *metric);

/** Adds a batch, inside a step or outside; it needs no scope. It waits for the device only when 64
 *  batches or 16 MiB are unread. Wrong shapes are an error now. A label that is no class, or a
 *  failure of the work behind the batch, is reported once by whichever call reads it, and that
 *  batch counts for nothing, unless the failure is a bad index that a GPU reports late. */
KN_API kn_status kn_metric_update(kn_metric *metric, const kn_metric_input *input);

/** The value over all batches since the last reset; NaN if there is none or it is undefined. It
 *  waits for unread batches. */
KN_API kn_status kn_metric_value(kn_metric *metric, double *value);

/** As kn_metric_value, of the latest batch alone. */
KN_API kn_status kn_metric_latest(kn_metric *metric, double *value);

/** Forgets every batch. */
KN_API void kn_metric_reset(kn_metric *metric);

/** Reads the unread batches and gives the accumulated state as bytes, which are the same on every
 *  machine. They belong to the metric, and are valid until its next call. */
KN_API kn_status kn_metric_get_state(kn_metric *metric, const void **bytes, size_t *size);

/** Continues exactly from such a state. Bytes that are damaged, or of another kind of metric, are
 *  KN_ERROR_FORMAT and change nothing. */
KN_API kn_status kn_metric_set_state(kn_metric *metric, const void *bytes, size_t size);

KN_END_DECLS

#endif
