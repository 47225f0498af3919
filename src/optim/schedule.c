/* Learning-rate schedules, as pure functions from the number of updates to a factor on the rate. */
#include "base/optional.h"

#include <kiln/schedule.h>

#include <math.h>

#define MAX_DEPTH 16
#define DEFAULT_GAMMA 0.1
#define DEFAULT_RISE 0.3
#define CYCLE_START (1.0 / 25)
#define CYCLE_END_OVER_START 1e-4

static bool is_factor(double value) {
    return isfinite(value) && value >= 0;
}

static double initial_factor(const kn_schedule *schedule) {
    if (kn_is_set(schedule->initial_factor)) return schedule->initial_factor.value;
    return schedule->kind == KN_SCHEDULE_ONE_CYCLE ? CYCLE_START : 1;
}

/* The part, with `left` updates if it has no length of its own. */
static kn_schedule part_of(const kn_schedule *whole, size_t index, int64_t left) {
    kn_schedule part = whole->parts[index];
    if (part.total_updates == 0 && left > 0) part.total_updates = left;
    return part;
}

static int64_t length_after_warmup(const kn_schedule *schedule) {
    const int64_t total = schedule->total_updates;
    return total > schedule->warmup_updates ? total - schedule->warmup_updates : 0;
}

static const char *fault_of(const kn_schedule *schedule, int depth);

static const char *fault_of_parts(const kn_schedule *whole, int depth) {
    if (!whole->parts || !whole->part_count) return "parts must list at least one schedule";
    if (depth == MAX_DEPTH) return "parts nest more than 16 deep";
    int64_t left = length_after_warmup(whole);
    for (size_t i = 0; i < whole->part_count; i++) {
        const bool ends = whole->kind == KN_SCHEDULE_SEQUENCE && i + 1 < whole->part_count;
        if (ends && whole->parts[i].total_updates < 1)
            return "each part of a sequence but the last needs total_updates";
        const kn_schedule part = part_of(whole, i, left);
        const char *fault = fault_of(&part, depth + 1);
        if (fault) return fault;
        if (ends && left > 0) left -= part.total_updates;
    }
    return NULL;
}

static const char *fault_of_span(const kn_schedule *schedule) {
    if (!is_factor(schedule->final_factor)) return "final_factor must be 0 or more";
    return length_after_warmup(schedule) ? NULL : "total_updates must be above warmup_updates";
}

/* What is wrong with the schedule, or NULL. */
static const char *fault_of(const kn_schedule *schedule, int depth) {
    if (schedule->warmup_updates < 0) return "warmup_updates must not be negative";
    if (!is_factor(initial_factor(schedule))) return "initial_factor must be 0 or more";
    switch (schedule->kind) {
    case KN_SCHEDULE_CONSTANT: return NULL;
    case KN_SCHEDULE_LINEAR:
    case KN_SCHEDULE_COSINE: return fault_of_span(schedule);
    case KN_SCHEDULE_EXPONENTIAL:
        return is_factor(schedule->gamma) && schedule->gamma > 0 ? NULL : "gamma must be above 0";
    case KN_SCHEDULE_STEP:
        if (!is_factor(schedule->gamma)) return "gamma must be above 0";
        return schedule->step_size > 0 ? NULL : "step_size must be at least 1";
    case KN_SCHEDULE_CUSTOM: return schedule->function ? NULL : "function is NULL";
    case KN_SCHEDULE_NOAM:
        if (schedule->model_width < 0) return "model_width must not be negative";
        return schedule->warmup_updates ? NULL : "Noam needs warmup_updates";
    case KN_SCHEDULE_ONE_CYCLE:
        if (schedule->rise_fraction >= 0 && schedule->rise_fraction < 1)
            return fault_of_span(schedule);
        return "rise_fraction must be between 0 and 1";
    case KN_SCHEDULE_SEQUENCE:
    case KN_SCHEDULE_PRODUCT: return fault_of_parts(schedule, depth);
    }
    return "kind is not a kn_schedule_kind";
}

static double between(const kn_schedule *schedule, double from, double to, double done) {
    if (!(done < 1)) return to;
    const double left =
        schedule->kind == KN_SCHEDULE_LINEAR ? 1 - done : (1 + cos(M_PI * done)) / 2;
    return to + (from - to) * left;
}

static double one_cycle(const kn_schedule *schedule, double t) {
    const double length = (double)length_after_warmup(schedule), start = initial_factor(schedule);
    const double rise = schedule->rise_fraction > 0 ? schedule->rise_fraction : DEFAULT_RISE;
    const double peak = rise * length - 1;
    if (t <= peak) return between(schedule, start, 1, t < peak ? t / peak : 1);
    const double end =
        schedule->final_factor > 0 ? schedule->final_factor : start * CYCLE_END_OVER_START;
    return between(schedule, 1, end, (t - peak) / (length - 1 - peak));
}

static double factor_at(const kn_schedule *schedule, int64_t updates);

static double sequence(const kn_schedule *whole, int64_t t) {
    int64_t left = length_after_warmup(whole);
    size_t index = 0;
    for (; index + 1 < whole->part_count && t >= whole->parts[index].total_updates; index++) {
        t -= whole->parts[index].total_updates;
        left -= whole->parts[index].total_updates;
    }
    const kn_schedule part = part_of(whole, index, left);
    return factor_at(&part, t);
}

static double product(const kn_schedule *whole, int64_t t) {
    double factor = 1;
    for (size_t i = 0; i < whole->part_count; i++) {
        const kn_schedule part = part_of(whole, i, length_after_warmup(whole));
        factor *= factor_at(&part, t);
    }
    return factor;
}

static double curve(const kn_schedule *schedule, int64_t t) {
    switch (schedule->kind) {
    case KN_SCHEDULE_CONSTANT:
    case KN_SCHEDULE_NOAM: break;
    case KN_SCHEDULE_LINEAR:
    case KN_SCHEDULE_COSINE:
        return between(schedule, initial_factor(schedule), schedule->final_factor,
                       (double)t / (double)length_after_warmup(schedule));
    case KN_SCHEDULE_EXPONENTIAL: return pow(schedule->gamma, (double)t);
    case KN_SCHEDULE_STEP: {
        const int64_t drops = t / schedule->step_size;
        return pow(schedule->gamma > 0 ? schedule->gamma : DEFAULT_GAMMA, (double)drops);
    }
    case KN_SCHEDULE_CUSTOM: return schedule->function(schedule->user, t);
    case KN_SCHEDULE_ONE_CYCLE: return one_cycle(schedule, (double)t);
    case KN_SCHEDULE_SEQUENCE: return sequence(schedule, t);
    case KN_SCHEDULE_PRODUCT: return product(schedule, t);
    }
    return initial_factor(schedule);
}

static double factor_at(const kn_schedule *schedule, int64_t updates) {
    const double warmup = (double)schedule->warmup_updates, number = (double)updates + 1;
    if (schedule->kind == KN_SCHEDULE_NOAM) {
        const double factor = fmin(number / warmup, sqrt(warmup / number));
        return schedule->model_width ? factor / sqrt((double)schedule->model_width * warmup)
                                     : factor;
    }
    if (updates < schedule->warmup_updates) return number / warmup * curve(schedule, 0);
    return curve(schedule, updates - schedule->warmup_updates);
}

double kn_schedule_factor(const kn_schedule *schedule, int64_t updates) {
    if (!schedule) return 1;
    const char *fault = updates < 0 ? "the update count is negative" : fault_of(schedule, 0);
    if (fault) {
        kn_fail(KN_ERROR_ARGUMENT, "schedule: %s", fault);
        return NAN;
    }
    const double factor = factor_at(schedule, updates);
    if (is_factor(factor)) return factor;
    kn_fail(KN_ERROR_ARGUMENT, "schedule: the factor after %lld updates is %g", (long long)updates,
            factor);
    return NAN;
}
