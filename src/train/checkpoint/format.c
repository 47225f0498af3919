/* Encodes and decodes the JSON in a checkpoint's metadata, and checks the format's version. */
#include "train/checkpoint/format.h"

#include "weights/weights.h"

#include <stdlib.h>
#include <string.h>

#define VERSION "1"

/* One list of keys serves packing, which takes values, and unpacking, which takes addresses. */
#define PROGRESS_FORMAT "{sI sI sI sI sI sI sI sI sI sf sf}"
#define PROGRESS_FIELDS(of)                                                                        \
    "epoch", of(epoch), "batch", of(batch), "updates", of(updates), "batches_per_epoch",           \
        of(batches), "items_per_epoch", of(items), "accumulate", of(accumulate), "random_seed",    \
        of(seed), "random_draws", of(draws), "stopped_with_epochs", of(stopped_with_epochs),       \
        "base_learning_rate", of(base_rate), "learning_rate", of(rate)

kn_text kn_metric_tensor_name(const kn_learner_metric *metric) {
    kn_text name = {0};
    kn_text_append(&name, KN_METRIC_TENSOR_PREFIX "%s", metric->info.name);
    return name;
}

kn_status kn_write_json_entry(kn_weights *snapshot, const char *key, json_t *value) {
    char *text = value ? json_dumps(value, 0) : NULL;
    json_decref(value);
    const kn_status status =
        text ? kn_weights_set_metadata(snapshot, key, text) : kn_json_out_of_memory();
    free(text);
    return status;
}

kn_status kn_read_json_entry(const kn_weights *checkpoint, const char *key, json_t **value) {
    const char *text = kn_weights_metadata(checkpoint, key);
    *value = text ? json_loads(text, 0, NULL) : NULL;
    return *value || !text ? KN_OK : kn_fail(KN_ERROR_FORMAT, "its %s is not JSON", key);
}

kn_status kn_read_progress(const kn_weights *checkpoint, kn_saved_progress *saved) {
    const char *version = kn_weights_metadata(checkpoint, KN_CHECKPOINT_KEY);
    if (!version) return kn_fail(KN_ERROR_FORMAT, "it is not a checkpoint");
    if (strcmp(version, VERSION) != 0)
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "it has format %s, and this version of Kiln reads format " VERSION, version);
    json_t *object;
    KN_TRY(kn_read_json_entry(checkpoint, "progress", &object));
#define ADDRESS(field) &saved->field
    const bool whole =
        object && json_unpack(object, PROGRESS_FORMAT, PROGRESS_FIELDS(ADDRESS)) == 0;
    json_decref(object);
    if (!whole || saved->epoch < 0 || saved->updates < 0 || saved->updates > INT64_MAX / 2 ||
        saved->accumulate < 1 || saved->batch < 0 || saved->batch > saved->batches ||
        !kn_weights_metadata(checkpoint, "config"))
        return kn_fail(KN_ERROR_FORMAT, "its metadata is incomplete");
    return KN_OK;
}

kn_status kn_write_progress(kn_weights *snapshot, const kn_saved_progress *progress) {
    KN_TRY(kn_weights_set_metadata(snapshot, KN_CHECKPOINT_KEY, VERSION));
#define VALUE(field) progress->field
    return kn_write_json_entry(snapshot, "progress",
                               json_pack(PROGRESS_FORMAT, PROGRESS_FIELDS(VALUE)));
}
