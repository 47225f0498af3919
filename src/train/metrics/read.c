/* Reads the summaries of a metric's pending batches back to the host, and merges them into its
 * tally. */
#include "train/metrics/metric.h"

#include "base/error.h"

#include <kiln/scope.h>
#include <kiln/shape.h>

#include <math.h>
#include <string.h>

/* Each read of a GPU is a round trip, so small summaries travel together. A short group is padded,
 * since each other length would compile a kernel of its own. */
enum { GROUP = 16, MAX_GROUPED_VALUES = 4096 };

static size_t count_of(const kn_metric_batch *batch) {
    return kn_is_absent(batch->summary) ? 0 : (size_t)kn_shape_count(batch->shape);
}

kn_status kn_metric_merge_tally(kn_metric *metric, const kn_tally *incoming) {
    kn_tally *total = &metric->total;
    const kn_metric_merge how = metric->rules->merge;
    if (how == KN_MERGE_APPEND || !total->count) {
        if (!KN_RESERVE(*total, total->count + incoming->count)) return KN_ERROR_MEMORY;
        for (size_t i = 0; i < incoming->count; i++) {
            total->items[total->count++] = incoming->items[i];
        }
        return KN_OK;
    }
    for (size_t i = 0; i < incoming->count; i++) {
        const double value = incoming->items[i];
        if (how == KN_MERGE_ADD) total->items[i] += value;
        if (how == KN_MERGE_LATEST) total->items[i] = value;
        if (how == KN_MERGE_LARGEST) total->items[i] = fmax(total->items[i], value);
    }
    return KN_OK;
}

static kn_status count_batch(kn_metric *metric, const kn_metric_batch *batch,
                             const double *values) {
    kn_tally incoming = metric->incoming;
    const size_t width = kn_metric_width(metric, batch->layout);
    if (!KN_RESERVE(incoming, width)) return KN_ERROR_MEMORY;
    memset(incoming.items, 0, width * sizeof(double));
    incoming.count = metric->rules->merge == KN_MERGE_APPEND ? 0 : width;
    kn_status status = metric->rules->count(metric, batch, values, &incoming);
    if (status == KN_OK) status = kn_metric_merge_tally(metric, &incoming);
    metric->incoming = status == KN_OK ? metric->latest : incoming;
    if (status == KN_OK) {
        metric->latest = incoming;
        metric->layout = batch->layout;
        if (metric->observer.see)
            metric->observer.see(metric->observer.user, batch->label, incoming.items[0]);
    }
    return status;
}

static kn_status read_values(kn_metric *metric, kn_tensor tensor, size_t count) {
    if (!KN_RESERVE(metric->values, count + 1)) return KN_ERROR_MEMORY;
    return kn_is_absent(tensor) ? KN_OK : kn_read_f64(tensor, metric->values.items, count);
}

/* How many of these batches, from the first on, can be read as one tensor. */
static size_t group_length(const kn_metric_batch *batches, size_t available) {
    const kn_tensor first = batches[0].summary;
    if (!count_of(batches) || count_of(batches) > MAX_GROUPED_VALUES) return 1;
    const kn_device device = kn_tensor_device(first);
    if (strcmp(kn_device_name(device), "cpu") == 0) return 1;
    size_t length = 0;
    for (; length < KN_MIN(available, GROUP); length++) {
        const kn_tensor next = batches[length].summary;
        if (kn_tensor_status(next) != KN_OK || kn_tensor_device(next).id != device.id ||
            kn_tensor_dtype(next) != kn_tensor_dtype(first) ||
            !kn_shape_equal(batches[length].shape, batches[0].shape)) {
            break;
        }
    }
    return KN_MAX(length, 1);
}

static kn_status read_group(kn_metric *metric, const kn_metric_batch *batches, size_t length) {
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.no_grad = true});
    const int64_t count = (int64_t)count_of(batches);
    kn_tensor members[GROUP];
    for (size_t i = 0; i < GROUP; i++) {
        members[i] = kn_reshape(batches[i % length].summary, KN_SHAPE(count));
    }
    const kn_status status = read_values(metric, kn_cat(members, GROUP, 0), GROUP * (size_t)count);
    kn_scope_close(scope);
    return status;
}

static void note_failure(const kn_metric *metric, kn_status status, kn_error **first) {
    if (status == KN_OK || *first) return;
    kn_fail(status, "metric '%s': %s", metric->info.name, kn_error_message());
    *first = kn_error_capture();
}

static void take_group(kn_metric *metric, const kn_metric_batch *batches, size_t length,
                       kn_error **failure) {
    const size_t count = count_of(batches);
    const kn_status together = length > 1 ? read_group(metric, batches, length)
                                          : read_values(metric, batches->summary, count);
    note_failure(metric, together, failure);
    /* The failure may be one member's, or a GPU's deferred check of other work: read each again. */
    const bool is_read = together == KN_OK;
    for (size_t i = 0; i < length; i++) {
        kn_status status = is_read ? KN_OK : read_values(metric, batches[i].summary, count);
        if (status == KN_OK) {
            status =
                count_batch(metric, &batches[i], metric->values.items + (is_read ? i * count : 0));
        }
        note_failure(metric, status, failure);
        kn_release(batches[i].summary);
    }
}

kn_status kn_metric_read_unread(kn_metric *metric) {
    kn_error *failure = NULL;
    for (size_t done = 0; done < metric->unread_count;) {
        const size_t length = group_length(metric->unread + done, metric->unread_count - done);
        take_group(metric, metric->unread + done, length, &failure);
        done += length;
    }
    metric->unread_count = metric->unread_bytes = 0;
    const kn_status status = failure ? kn_error_raise(failure) : KN_OK;
    kn_error_release(failure);
    return status;
}
