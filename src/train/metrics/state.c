/* Serializes a metric's state for checkpoints, as little-endian 64-bit words: a header, both
 * tallies, and a checksum. */
#include "train/metrics/metric.h"

#include "base/error.h"

#include <string.h>

enum { VERSION, KIND, CLASSES, IS_YES_NO, TOTAL_COUNT, LATEST_COUNT, HEADER_WORDS };
enum { FORMAT_VERSION = 1, WORD = 8 };

static void put_word(unsigned char *bytes, size_t index, uint64_t word) {
    for (size_t i = 0; i < WORD; i++) bytes[index * WORD + i] = (unsigned char)(word >> 8 * i);
}

static uint64_t get_word(const unsigned char *bytes, size_t index) {
    uint64_t word = 0;
    for (size_t i = 0; i < WORD; i++) word |= (uint64_t)bytes[index * WORD + i] << 8 * i;
    return word;
}

/* FNV-1a. */
static uint64_t checksum(const unsigned char *bytes, size_t words) {
    uint64_t hash = 0xcbf29ce484222325U;
    for (size_t i = 0; i < words * WORD; i++) hash = (hash ^ bytes[i]) * 0x100000001b3U;
    return hash;
}

static void put_tally(unsigned char *bytes, size_t index, const kn_tally *tally) {
    for (size_t i = 0; i < tally->count; i++) {
        uint64_t word;
        memcpy(&word, &tally->items[i], sizeof word);
        put_word(bytes, index + i, word);
    }
}

static void get_tally(const unsigned char *bytes, size_t index, size_t count, kn_tally *tally) {
    tally->count = count;
    for (size_t i = 0; i < count; i++) {
        const uint64_t word = get_word(bytes, index + i);
        memcpy(&tally->items[i], &word, sizeof word);
    }
}

kn_status kn_metric_get_state(kn_metric *metric, const void **bytes, size_t *size) {
    if (!metric || !bytes || !size) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_metric_get_state: an argument is NULL");
    }
    *bytes = NULL;
    *size = 0;
    KN_TRY(kn_metric_read_unread(metric));
    const size_t words = HEADER_WORDS + metric->total.count + metric->latest.count;
    if (!KN_RESERVE(metric->state, (words + 1) * WORD)) return KN_ERROR_MEMORY;
    unsigned char *state = metric->state.items;
    put_word(state, VERSION, FORMAT_VERSION);
    put_word(state, KIND, metric->kind);
    put_word(state, CLASSES, (uint64_t)metric->layout.classes);
    put_word(state, IS_YES_NO, metric->layout.is_yes_no);
    put_word(state, TOTAL_COUNT, metric->total.count);
    put_word(state, LATEST_COUNT, metric->latest.count);
    put_tally(state, HEADER_WORDS, &metric->total);
    put_tally(state, HEADER_WORDS + metric->total.count, &metric->latest);
    put_word(state, words, checksum(state, words));
    *bytes = state;
    *size = (words + 1) * WORD;
    return KN_OK;
}

static kn_metric_layout layout_of(const unsigned char *state) {
    return (kn_metric_layout){(int64_t)get_word(state, CLASSES), get_word(state, IS_YES_NO) != 0};
}

/* What is wrong with the state, or NULL. */
static const char *fault_of(const kn_metric *metric, const unsigned char *state, size_t size) {
    if (size % WORD || size / WORD <= HEADER_WORDS) return "is cut short";
    const size_t words = size / WORD - 1, stored = words - HEADER_WORDS;
    if (get_word(state, words) != checksum(state, words)) return "is damaged";
    if (get_word(state, VERSION) != FORMAT_VERSION) return "is of another version of Kiln";
    if (get_word(state, KIND) != metric->kind) return "is of another kind of metric";
    const uint64_t total = get_word(state, TOTAL_COUNT), latest = get_word(state, LATEST_COUNT);
    if (total > stored || latest != stored - total || latest > total ||
        get_word(state, CLASSES) > INT32_MAX) {
        return "is damaged";
    }
    if (!total) return NULL;
    const size_t width = kn_metric_width(metric, layout_of(state));
    const bool fits = metric->rules->merge == KN_MERGE_APPEND
                          ? width && total % width == 0 && latest % width == 0
                          : total == width && latest == width;
    return fits ? NULL : "has another number of sums";
}

kn_status kn_metric_set_state(kn_metric *metric, const void *bytes, size_t size) {
    if (!metric || !bytes) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_metric_set_state: an argument is NULL");
    }
    const char *fault = fault_of(metric, bytes, size);
    if (fault) {
        return kn_fail(KN_ERROR_FORMAT, "metric '%s': the state %s", metric->info.name, fault);
    }
    const size_t total = get_word(bytes, TOTAL_COUNT), latest = get_word(bytes, LATEST_COUNT);
    if (!KN_RESERVE(metric->total, total) || !KN_RESERVE(metric->latest, latest)) {
        return KN_ERROR_MEMORY;
    }
    kn_metric_reset(metric);
    metric->layout = layout_of(bytes);
    get_tally(bytes, HEADER_WORDS, total, &metric->total);
    get_tally(bytes, HEADER_WORDS + total, latest, &metric->latest);
    return KN_OK;
}
