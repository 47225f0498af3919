#include <kiln/schedule.h>

#include <math.h>

static const double default_gamma = 0.1;

static bool is_factor(double value) {
    return isfinite(value) && value >= 0;
}

/* What is wrong with the schedule, or NULL. */
static const char *fault_of(const kn_schedule *schedule) {
    if (schedule->warmup_updates < 0) return "warmup_updates must not be negative";
    switch (schedule->kind) {
    case KN_SCHEDULE_CONSTANT: return NULL;
    case KN_SCHEDULE_LINEAR:
    case KN_SCHEDULE_COSINE:
        if (!is_factor(schedule->final_factor)) return "final_factor must be 0 or more";
        if (schedule->total_updates > schedule->warmup_updates) return NULL;
        return "total_updates must be above warmup_updates";
    case KN_SCHEDULE_EXPONENTIAL:
        return is_factor(schedule->gamma) && schedule->gamma > 0 ? NULL : "gamma must be above 0";
    case KN_SCHEDULE_STEP:
        if (!is_factor(schedule->gamma)) return "gamma must be above 0";
        return schedule->step_size > 0 ? NULL : "step_size must be at least 1";
    case KN_SCHEDULE_CUSTOM: return schedule->function ? NULL : "function is NULL";
    }
    return "kind is not a kn_schedule_kind";
}

static double decay(const kn_schedule *schedule, int64_t t) {
    const int64_t length = schedule->total_updates - schedule->warmup_updates;
    if (t >= length) return schedule->final_factor;
    const double done = (double)t / (double)length;
    const double left =
        schedule->kind == KN_SCHEDULE_LINEAR ? 1 - done : (1 + cos(M_PI * done)) / 2;
    return schedule->final_factor + (1 - schedule->final_factor) * left;
}

static double curve(const kn_schedule *schedule, int64_t t) {
    switch (schedule->kind) {
    case KN_SCHEDULE_CONSTANT: break;
    case KN_SCHEDULE_LINEAR:
    case KN_SCHEDULE_COSINE: return decay(schedule, t);
    case KN_SCHEDULE_EXPONENTIAL: return pow(schedule->gamma, (double)t);
    case KN_SCHEDULE_STEP: {
        const int64_t drops = t / schedule->step_size;
        return pow(schedule->gamma > 0 ? schedule->gamma : default_gamma, (double)drops);
    }
    case KN_SCHEDULE_CUSTOM: return schedule->function(schedule->user, t);
    }
    return 1;
}

double kn_schedule_factor(const kn_schedule *schedule, int64_t updates) {
    if (!schedule) return 1;
    const char *fault = updates < 0 ? "the update count is negative" : fault_of(schedule);
    if (fault) {
        kn_fail(KN_ERROR_ARGUMENT, "schedule: %s", fault);
        return NAN;
    }
    if (updates < schedule->warmup_updates)
        return (double)(updates + 1) / (double)schedule->warmup_updates;
    const double factor = curve(schedule, updates - schedule->warmup_updates);
    if (is_factor(factor)) return factor;
    kn_fail(KN_ERROR_ARGUMENT, "schedule: the factor after %lld updates is %g", (long long)updates,
            factor);
    return NAN;
}
