/* Holds the history twice, as the text of metrics.jsonl and as parsed JSON, and keeps a running
 * checksum of the lines that checkpoints no longer hold. */
#include "train/learner/history.h"

#include "base/error.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#define LINE_DIGITS 10
#define RECENT_BYTES 2048
#define LINES_PER_EPOCH 2

static kn_status out_of_memory(void) {
    return kn_fail(KN_ERROR_MEMORY, "out of host memory for the metrics of a run");
}

bool kn_history_reserves(const char *name) {
    return strcmp(name, "epoch") == 0 || strcmp(name, "step") == 0 || strcmp(name, "phase") == 0;
}

void kn_history_free(kn_history *history) {
    kn_text_free(&history->text);
    json_decref(history->lines);
    *history = (kn_history){0};
}

static void age_lines(kn_history *history) {
    while (history->text.length - history->earlier.bytes > RECENT_BYTES &&
           kn_history_count(history) - history->earlier.lines > LINES_PER_EPOCH) {
        const char *line = history->text.data + history->earlier.bytes;
        const size_t length = strcspn(line, "\n") + 1;
        history->earlier.checksum =
            (uint32_t)crc32_z(history->earlier.checksum, (const unsigned char *)line, length);
        history->earlier.bytes += length;
        history->earlier.lines++;
    }
}

/* New lines come this way too, so a resumed run sees the same rounded values as an unbroken one. */
static kn_status parse_line(kn_history *history, const char *text, size_t length) {
    if (!history->lines) history->lines = json_array();
    if (!history->lines) return out_of_memory();
    json_error_t error;
    json_t *line = json_loadb(text, length, 0, &error);
    if (!json_is_string(json_object_get(line, "phase"))) {
        json_decref(line);
        return kn_fail(KN_ERROR_FORMAT, "a line of metrics cannot be read: %s",
                       line ? "it has no phase" : error.text);
    }
    if (json_array_append_new(history->lines, line) != 0) return out_of_memory();
    kn_text_append(&history->text, "%.*s\n", (int)length, text);
    if (history->text.failed) return out_of_memory();
    age_lines(history);
    return KN_OK;
}

kn_status kn_history_parse(kn_history *history, const char *text) {
    for (const char *end; (end = strchr(text, '\n')) != NULL; text = end + 1)
        KN_TRY(parse_line(history, text, (size_t)(end - text)));
    return KN_OK;
}

kn_status kn_history_add_line(kn_history *history, const json_t *line) {
    char *text = json_dumps(line, JSON_REAL_PRECISION(LINE_DIGITS));
    const kn_status status = text ? parse_line(history, text, strlen(text)) : out_of_memory();
    free(text);
    return status;
}

kn_status kn_history_add(kn_history *history, kn_pass pass, const kn_named_value *values,
                         size_t count) {
    json_t *line = json_pack("{sI sI ss}", "epoch", (json_int_t)pass.epoch, "step",
                             (json_int_t)pass.updates, "phase", kn_phase_name(pass.phase));
    if (!line) return out_of_memory();
    for (size_t i = 0; i < count; i++) {
        json_t *value = isfinite(values[i].value) ? json_real(values[i].value) : json_null();
        if (json_object_set_new(line, values[i].name, value) == 0) continue;
        json_decref(line);
        return kn_fail(KN_ERROR_ARGUMENT, "cannot record the metric \"%s\": is its name UTF-8?",
                       values[i].name);
    }
    const kn_status status = kn_history_add_line(history, line);
    json_decref(line);
    return status;
}

size_t kn_history_count(const kn_history *history) {
    return json_array_size(history->lines);
}

static kn_phase phase_of(const json_t *line) {
    const char *name = json_string_value(json_object_get(line, "phase"));
    if (strcmp(name, kn_phase_name(KN_PHASE_TRAIN)) == 0) return KN_PHASE_TRAIN;
    return strcmp(name, kn_phase_name(KN_PHASE_VALID)) == 0 ? KN_PHASE_VALID : KN_PHASE_TEST;
}

kn_result kn_history_at(const kn_history *history, size_t line, const char *name) {
    const json_t *object = json_array_get(history->lines, line);
    const json_t *value = json_object_get(object, name);
    return (kn_result){
        .found = value != NULL,
        .pass = {phase_of(object), json_integer_value(json_object_get(object, "epoch")),
                 json_integer_value(json_object_get(object, "step"))},
        .value = json_is_number(value) ? json_number_value(value) : NAN,
        .line = line,
    };
}

kn_result kn_history_last(const kn_history *history, kn_phase phase, const char *name) {
    for (size_t i = kn_history_count(history); i-- > 0;) {
        const kn_result result = kn_history_at(history, i, name);
        if (result.pass.phase == phase) return result;
    }
    return (kn_result){.value = NAN};
}

kn_result kn_history_best(const kn_history *history, size_t lines, kn_phase phase, const char *name,
                          kn_goal goal, double min_delta) {
    const double sign = goal == KN_GOAL_HIGHER ? 1 : -1;
    kn_result best = {.value = NAN};
    for (size_t i = 0; i < lines; i++) {
        const kn_result result = kn_history_at(history, i, name);
        if (result.pass.phase != phase || isnan(result.value)) continue;
        if (!best.found || sign * (result.value - best.value) > min_delta) best = result;
    }
    return best;
}
