/* The public calls that create, update and read a metric, and the table of built-in kinds. */
#include "train/metrics/metric.h"

#include "base/error.h"
#include "base/optional.h"
#include "base/shape.h"
#include "base/system.h"
#include "io/number_text.h"

#include <kiln/scope.h>

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define MAX_UNREAD_BYTES ((size_t)16 << 20)

static const struct {
    const kn_metric_rules *rules;
    kn_metric_info info;
} kinds[] = {
    [KN_METRIC_LOSS] = {&kn_loss_rules, {"loss", KN_GOAL_LOWER, false}},
    [KN_METRIC_ACCURACY] = {&kn_match_rules, {"accuracy", KN_GOAL_HIGHER, false}},
    [KN_METRIC_TOP_K] = {&kn_top_k_rules, {NULL, KN_GOAL_HIGHER, false}},
    [KN_METRIC_PRECISION] = {&kn_class_count_rules, {"precision", KN_GOAL_HIGHER, false}},
    [KN_METRIC_RECALL] = {&kn_class_count_rules, {"recall", KN_GOAL_HIGHER, false}},
    [KN_METRIC_F_BETA] = {&kn_class_count_rules, {NULL, KN_GOAL_HIGHER, false}},
    [KN_METRIC_HAMMING] = {&kn_match_rules, {"hamming_score", KN_GOAL_HIGHER, false}},
    [KN_METRIC_AUROC] = {&kn_ranking_rules, {"auroc", KN_GOAL_HIGHER, false}},
    [KN_METRIC_AVERAGE_PRECISION] = {&kn_ranking_rules,
                                     {"average_precision", KN_GOAL_HIGHER, false}},
    [KN_METRIC_PERPLEXITY] = {&kn_perplexity_rules, {"perplexity", KN_GOAL_LOWER, false}},
    [KN_METRIC_CHARACTER_ERROR_RATE] = {&kn_error_rate_rules, {"cer", KN_GOAL_LOWER, false}},
    [KN_METRIC_WORD_ERROR_RATE] = {&kn_error_rate_rules, {"wer", KN_GOAL_LOWER, false}},
    [KN_METRIC_DICE] = {&kn_class_count_rules, {"dice", KN_GOAL_HIGHER, false}},
    [KN_METRIC_PSNR] = {&kn_psnr_rules, {"psnr", KN_GOAL_HIGHER, false}},
    [KN_METRIC_SSIM] = {&kn_ssim_rules, {"ssim", KN_GOAL_HIGHER, false}},
    [KN_METRIC_LEARNING_RATE] = {&kn_learning_rate_rules, {"learning_rate", KN_GOAL_NONE, false}},
    [KN_METRIC_THROUGHPUT] = {&kn_throughput_rules, {"items_per_second", KN_GOAL_HIGHER, true}},
    [KN_METRIC_MEMORY] = {&kn_memory_rules, {"memory_mib", KN_GOAL_LOWER, true}},
};

/* A new metric with the definition in `model`, and its own copy of the name. */
static kn_metric *make_like(const kn_metric *model) {
    if (!model->info.name || !*model->info.name) {
        kn_fail(KN_ERROR_ARGUMENT, "a metric needs a name");
        return NULL;
    }
    kn_metric *metric = kn_alloc(1, sizeof *metric);
    if (!metric) return NULL;
    metric->rules = model->rules;
    metric->kind = model->kind;
    metric->options = model->options;
    metric->custom = model->custom;
    metric->info = model->info;
    metric->info.name = kn_copy_string(model->info.name);
    metric->last_update = kn_seconds();
    if (metric->info.name) return metric;
    kn_free(metric);
    return NULL;
}

static bool is_whole(double value) {
    return fabs(value) <= 0x1p53 && value == floor(value);
}

/* Fills in the defaults; returns what is wrong, or NULL. */
static const char *complete_options(kn_metric_options *options) {
    if (!kn_is_set(options->threshold)) options->threshold = KN_SET(0.5);
    if (!kn_is_set(options->ignore_index)) options->ignore_index = KN_SET(-100);
    if (!kn_is_set(options->separator)) options->separator = KN_SET(' ');
    if (options->k == 0) options->k = 5;
    if (options->beta == 0) options->beta = 1;
    if (options->data_range == 0) options->data_range = 1;

    if ((unsigned)options->average > KN_AVERAGE_WEIGHTED) return "`average` is no kn_average";
    if (!(options->threshold.value >= 0 && options->threshold.value <= 1)) {
        return "`threshold` must be from 0 to 1";
    }
    if (!is_whole(options->ignore_index.value)) return "`ignore_index` must be a whole number";
    if (!is_whole(options->separator.value)) return "`separator` must be a whole number";
    if (options->k < 0) return "`k` must be positive";
    if (!(options->beta > 0 && isfinite(options->beta))) return "`beta` must be positive";
    if (!(options->data_range > 0 && isfinite(options->data_range))) {
        return "`data_range` must be positive";
    }
    return NULL;
}

kn_metric *kn_metric_new(kn_metric_kind kind, const kn_metric_options *options) {
    if (kind < KN_METRIC_LOSS || (size_t)kind >= KN_COUNT_OF(kinds)) {
        kn_fail(KN_ERROR_ARGUMENT, "kn_metric_new: %d is no kn_metric_kind", (int)kind);
        return NULL;
    }
    kn_metric model = {.rules = kinds[kind].rules, .kind = kind, .info = kinds[kind].info};
    if (options) model.options = *options;
    const char *fault = complete_options(&model.options);
    if (fault) {
        kn_fail(KN_ERROR_ARGUMENT, "kn_metric_new: %s", fault);
        return NULL;
    }
    char name[16 + KN_NUMBER_CAPACITY] = "f";
    if (kind == KN_METRIC_F_BETA) kn_write_number(model.options.beta, false, name + 1);
    if (kind == KN_METRIC_TOP_K) {
        snprintf(name, sizeof name, "top_%" PRId64 "_accuracy", model.options.k);
    }
    if (!model.info.name) model.info.name = name;
    if (model.options.name) model.info.name = model.options.name;
    model.options.name = NULL;
    return make_like(&model);
}

kn_metric *kn_metric_new_custom(const kn_custom_metric *custom) {
    const char *fault = NULL;
    if (!custom || !custom->reduce) {
        fault = "`reduce` is required";
    } else if (custom->sum_count == 1 && !custom->finish) {
        fault = "one sum needs a `finish`, since the default divides the first by the second";
    } else if ((unsigned)custom->info.goal > KN_GOAL_HIGHER) {
        fault = "`goal` is no kn_goal";
    }
    if (fault) {
        kn_fail(KN_ERROR_ARGUMENT, "kn_metric_new_custom: %s", fault);
        return NULL;
    }
    kn_metric model = {.rules = &kn_custom_rules, .info = custom->info, .custom = *custom};
    if (!custom->sum_count) model.custom.sum_count = 2;
    model.custom.info.name = NULL;
    return make_like(&model);
}

kn_metric *kn_metric_clone(const kn_metric *metric) {
    if (metric) return make_like(metric);
    kn_fail(KN_ERROR_ARGUMENT, "kn_metric_clone: the metric is NULL");
    return NULL;
}

void kn_metric_reset(kn_metric *metric) {
    if (!metric) return;
    for (size_t i = 0; i < metric->unread_count; i++) kn_release(metric->unread[i].summary);
    metric->unread_count = metric->unread_bytes = 0;
    metric->total.count = metric->latest.count = 0;
    metric->layout = (kn_metric_layout){0};
    metric->last_update = kn_seconds();
}

void kn_metric_free(kn_metric *metric) {
    if (!metric) return;
    kn_metric_reset(metric);
    kn_free(metric->total.items);
    kn_free(metric->latest.items);
    kn_free(metric->values.items);
    kn_free(metric->incoming.items);
    kn_free(metric->state.items);
    kn_free((char *)metric->info.name);
    kn_free(metric);
}

kn_metric_info kn_metric_get_info(const kn_metric *metric) {
    return metric ? metric->info : (kn_metric_info){.name = ""};
}

static kn_status check_input(const kn_metric *metric, const kn_metric_input *input) {
    if (input->items < 0) return kn_fail(KN_ERROR_ARGUMENT, "`items` is negative");
    if (!metric->rules->compares) return KN_OK;
    if (kn_is_absent(input->output) || kn_is_absent(input->target)) {
        return kn_fail(KN_ERROR_ARGUMENT, "needs both `output` and `target`");
    }
    KN_TRY(kn_tensor_status(input->output));
    return kn_tensor_status(input->target);
}

static kn_status check_layout(const kn_metric *metric, kn_metric_layout layout) {
    if (!metric->total.count && !metric->unread_count) return KN_OK;
    const kn_metric_layout before = metric->total.count ? metric->layout : metric->unread[0].layout;
    if (before.classes == layout.classes && before.is_yes_no == layout.is_yes_no) return KN_OK;
    return kn_fail(KN_ERROR_SHAPE, "this batch has %" PRId64 " %s, and earlier ones %" PRId64 " %s",
                   layout.classes, layout.is_yes_no ? "yes-or-no labels" : "classes",
                   before.classes, before.is_yes_no ? "yes-or-no labels" : "classes");
}

static kn_status keep_summary(kn_metric *metric, kn_metric_batch *batch) {
    if (kn_is_absent(batch->summary)) return KN_OK;
    KN_TRY(kn_tensor_status(batch->summary));
    batch->shape = kn_tensor_shape(batch->summary);
    batch->summary = kn_keep(batch->summary);
    const kn_status status = kn_tensor_status(batch->summary);
    if (status != KN_OK) {
        kn_error *cause = kn_error_capture();
        kn_release(batch->summary);
        kn_error_raise(cause);
        kn_error_release(cause);
        return status;
    }
    metric->unread_bytes +=
        (size_t)kn_shape_count(batch->shape) * kn_dtype_size(kn_tensor_dtype(batch->summary));
    return KN_OK;
}

static kn_status take_batch(kn_metric *metric, const kn_metric_input *input) {
    KN_TRY(check_input(metric, input));
    if (metric->rules->compares && !kn_tensor_count(input->output) &&
        !kn_tensor_count(input->target)) {
        return KN_OK;
    }
    kn_metric_batch batch = {.label = metric->observer.label};
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    kn_status status = metric->rules->reduce(metric, input, &batch);
    if (status == KN_OK) status = check_layout(metric, batch.layout);
    if (status == KN_OK) status = keep_summary(metric, &batch);
    if (status == KN_OK) metric->unread[metric->unread_count++] = batch;
    kn_scope_close(scope);
    return status;
}

kn_status kn_metric_update(kn_metric *metric, const kn_metric_input *input) {
    if (!metric || !input) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_metric_update: the %s is NULL",
                       metric ? "input" : "metric");
    }
    /* Read before taking this batch, whose step may not have been submitted. */
    kn_error *earlier = NULL;
    if (metric->unread_count == KN_METRIC_MAX_UNREAD || metric->unread_bytes >= MAX_UNREAD_BYTES) {
        if (kn_metric_read_unread(metric) != KN_OK) earlier = kn_error_capture();
    }
    kn_status status = take_batch(metric, input);
    if (status != KN_OK) kn_fail(status, "metric '%s': %s", metric->info.name, kn_error_message());
    if (earlier) status = kn_error_raise(earlier);
    kn_error_release(earlier);
    return status;
}

static kn_status finish(kn_metric *metric, bool only_latest, double *value) {
    if (value) *value = NAN;
    if (!metric || !value) {
        return kn_fail(KN_ERROR_ARGUMENT, "reading a metric: the %s is NULL",
                       metric ? "result" : "metric");
    }
    KN_TRY(kn_metric_read_unread(metric));
    const kn_tally *tally = only_latest ? &metric->latest : &metric->total;
    return tally->count ? metric->rules->finish(metric, tally, value) : KN_OK;
}

kn_status kn_metric_value(kn_metric *metric, double *value) {
    return finish(metric, false, value);
}

kn_status kn_metric_latest(kn_metric *metric, double *value) {
    return finish(metric, true, value);
}
