/* Downsamples curves so that their memory stays fixed, estimates the time left, and formats numbers
 * for display. */
#include "train/dashboard/state.h"

#include "base/memory.h"
#include "io/number_text.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static void halve(kn_curve *curve) {
    curve->count /= 2;
    for (size_t i = 0; i < curve->count; i++) {
        curve->points[i].x = curve->points[2 * i].x / 2 + curve->points[2 * i + 1].x / 2;
        curve->points[i].y = curve->points[2 * i].y / 2 + curve->points[2 * i + 1].y / 2;
    }
    curve->halvings++;
    curve->in_last *= 2;
}

static void add_point(kn_curve *curve, double x, double y) {
    if (!curve->count || curve->in_last == UINT64_C(1) << curve->halvings) {
        if (curve->count == KN_CURVE_POINTS) halve(curve);
        curve->count++;
        curve->in_last = 0;
    }
    const size_t last = curve->count - 1;
    const double weight = 1 / (double)++curve->in_last;
    curve->points[last].x = curve->points[last].x * (1 - weight) + x * weight;
    curve->points[last].y = curve->points[last].y * (1 - weight) + y * weight;
}

static kn_series *find_series(kn_dashboard_state *state, const char *name) {
    for (size_t i = 0; i < state->series_count; i++) {
        if (strcmp(state->series[i]->name, name) == 0) return state->series[i];
    }
    if (state->series_count == KN_MAX_SERIES) {
        kn_fail(KN_ERROR_ARGUMENT, "a dashboard shows %d metrics at most, so not '%s'",
                KN_MAX_SERIES, name);
        return NULL;
    }
    kn_series *series = kn_alloc(1, sizeof *series);
    if (series) series->name = kn_copy_string(name);
    if (!series || !series->name) {
        kn_free(series);
        return NULL;
    }
    return state->series[state->series_count++] = series;
}

kn_status kn_dashboard_state_record(kn_dashboard_state *state, const char *name, kn_phase phase,
                                    double x, double value) {
    kn_series *series = find_series(state, name);
    if (!series) return kn_error_status();
    kn_curve *curve = &series->curves[phase];
    curve->value = value;
    curve->has_value = true;
    if (isfinite(x) && isfinite(value)) add_point(curve, x, value);
    return KN_OK;
}

static void add_to_pace(kn_pace *pace, double seconds, double batches) {
    const double memory = 60, settled = 8, outlier = 50; /* Seconds, batches, and a factor. */
    if (pace->batches >= settled) {
        /* A pause, such as Ctrl-Z makes, says nothing about the rest of the run. */
        seconds = fmin(seconds, fmax(1, outlier * batches * pace->seconds / pace->batches));
    }
    const double kept = pace->seconds > memory && pace->batches > 2 * settled ? 0.5 : 1;
    pace->seconds = pace->seconds * kept + seconds;
    pace->batches = pace->batches * kept + batches;
}

void kn_dashboard_state_advance(kn_dashboard_state *state, const kn_progress *progress,
                                double now) {
    const kn_progress *before = &state->progress;
    const bool continues = before->phase == progress->phase && before->epoch == progress->epoch;
    const double batches = (double)progress->batch - (continues ? (double)before->batch : 0);
    kn_pace *pace = &state->paces[progress->phase];
    if (state->has_progress && batches > 0) add_to_pace(pace, now - state->progressed, batches);
    pace->pass_batches = progress->batches;
    state->progress = *progress;
    state->progressed = now;
    state->has_progress = true;
}

void kn_dashboard_state_free(kn_dashboard_state *state) {
    for (size_t i = 0; i < state->series_count; i++) {
        kn_free(state->series[i]->name);
        kn_free(state->series[i]);
    }
}

static double pass_seconds(const kn_pace *pace) {
    return pace->batches > 0 ? pace->seconds / pace->batches * (double)pace->pass_batches : 0;
}

static double share_of_pass(const kn_progress *progress) {
    return fmin(1, fmax(0, (double)progress->batch / (double)progress->batches));
}

double kn_dashboard_seconds_left(const kn_dashboard_state *state) {
    const kn_progress *progress = &state->progress;
    const kn_pace *pace = &state->paces[progress->phase];
    if (progress->batches <= 0 || pace->batches == 0) return NAN;
    const double rest_of_pass = (1 - share_of_pass(progress)) * pass_seconds(pace);
    if (progress->phase == KN_PHASE_TEST) return rest_of_pass;
    if (progress->epochs <= 0) return NAN;
    const double validation = pass_seconds(&state->paces[KN_PHASE_VALID]);
    const double epoch = pass_seconds(&state->paces[KN_PHASE_TRAIN]) + validation;
    return rest_of_pass + (progress->phase == KN_PHASE_TRAIN ? validation : 0) +
           fmax(0, (double)progress->epochs - (double)progress->epoch) * epoch;
}

double kn_dashboard_share_done(const kn_dashboard_state *state) {
    const kn_progress *progress = &state->progress;
    if (progress->epochs <= 0) return NAN;
    double of_epoch = 1;
    if (progress->phase == KN_PHASE_TRAIN) {
        of_epoch = progress->batches > 0 ? share_of_pass(progress) : 0;
    }
    return fmin(1, fmax(0, ((double)progress->epoch - 1 + of_epoch) / (double)progress->epochs));
}

const char *kn_phase_name(kn_phase phase) {
    static const char *const names[KN_PHASE_COUNT] = {"train", "valid", "test"};
    return names[phase];
}

kn_word kn_word_of_value(double value) {
    kn_word word = {"nan"};
    if (isnan(value)) return word;
    const double size = fabs(value);
    const locale_t previous = kn_enter_c_locale();
    if (size >= 1e7 || (size < 1e-3 && size > 0)) {
        snprintf(word.text, sizeof word.text, "%.2e", value);
    } else {
        snprintf(word.text, sizeof word.text, "%.*f", size < 10 ? 4 : size < 1000 ? 2 : 0, value);
    }
    kn_leave_c_locale(previous);
    return word;
}

kn_word kn_word_of_duration(double seconds) {
    kn_word word = {"-:--"};
    if (!(seconds >= 0 && seconds < 1e9)) return word;
    const long whole = lround(seconds), minutes = whole / 60;
    if (minutes < 60) {
        snprintf(word.text, sizeof word.text, "%ld:%02ld", minutes, whole % 60);
    } else {
        snprintf(word.text, sizeof word.text, "%ld:%02ld:%02ld", minutes / 60, minutes % 60,
                 whole % 60);
    }
    return word;
}

kn_word kn_word_of_count(int64_t count, int64_t total) {
    kn_word word;
    if (total > 0) {
        snprintf(word.text, sizeof word.text, "%" PRId64 "/%" PRId64, count, total);
    } else {
        snprintf(word.text, sizeof word.text, "%" PRId64, count);
    }
    return word;
}

void kn_make_printable(char *text) {
    for (unsigned char *byte = (unsigned char *)text; *byte; byte++) {
        if (*byte < ' ' || *byte == 0x7f) *byte = ' ';
        /* The C1 control characters, in UTF-8. */
        if (byte[0] == 0xc2 && byte[1] >= 0x80 && byte[1] < 0xa0) byte[0] = byte[1] = ' ';
    }
}
