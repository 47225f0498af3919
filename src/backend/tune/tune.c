/* Times the candidates within a budget, and stores the winner in the disk cache. A choice is used
 * only once it has been read back, so that processes which share the cache agree. */
#include "backend/tune/tune.h"

#include "base/memory.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/system/disk_cache.h"
#include "base/threads.h"

#include <string.h>

#define MIN_GAIN 1.03 /* over an earlier candidate; less is noise */
#define HOPELESS 2.0  /* a family whose best is so much slower than the leader is dropped */

typedef struct record {
    kn_candidate winner;
    uint64_t problem;
} record;

static kn_mutex lock = KN_MUTEX_INIT;
static double seconds_spent;

int64_t kn_size_class(int64_t size) {
    int shift = 0;
    while (size >> shift > 3) shift++;
    return size >> shift << shift;
}

static bool read_record(const char *key, record *found) {
    size_t bytes = 0;
    void *value = kn_disk_cache_read(key, &bytes);
    const bool is_whole = value && bytes == sizeof *found;
    if (is_whole) memcpy(found, value, sizeof *found);
    kn_free(value);
    return is_whole;
}

/* An old probe may be readable in a folder that no longer takes writes, so each one differs. */
static bool can_store(void) {
    static const char key[] = "tuning probe";
    const record probe = {.problem = (uint64_t)(kn_seconds() * 1e9)};
    record before = {0}, after = {0};
    read_record(key, &before);
    kn_disk_cache_write(key, &probe, sizeof probe);
    return read_record(key, &after) && after.problem != before.problem;
}

static kn_candidate fastest(const kn_tuning *tuning) {
    kn_candidate winner = tuning->candidates[0];
    kn_trial best;
    if (!tuning->run_trial(tuning->context, winner, &best)) return (kn_candidate){KN_BY_RULE, 0};
    const double deadline = kn_seconds() + tuning->budget_seconds;
    double family_seconds[KN_MAX_FAMILIES] = {0}; /* 0 until a member has run */
    family_seconds[winner.family] = best.seconds;
    for (int i = 1; i < tuning->count; i++) {
        const kn_candidate candidate = tuning->candidates[i];
        double *known = &family_seconds[candidate.family];
        if (*known > 0 && (*known > HOPELESS * best.seconds || kn_seconds() >= deadline)) continue;
        kn_trial trial;
        if (!tuning->run_trial(tuning->context, candidate, &trial)) continue;
        const bool is_right = trial.fingerprint == best.fingerprint;
        kn_log_line(KN_LOG_DEBUG, "  candidate %d.%d takes %.1f us%s", candidate.family,
                    candidate.rank, trial.seconds * 1e6,
                    is_right ? "" : ", but its numbers are off");
        if (*known == 0 || trial.seconds < *known) *known = trial.seconds;
        if (is_right && trial.seconds * MIN_GAIN < best.seconds) {
            winner = candidate;
            best = trial;
        }
    }
    kn_log_line(KN_LOG_INFO, "tuned %s: candidate %d.%d takes %.1f us", tuning->key, winner.family,
                winner.rank, best.seconds * 1e6);
    return winner;
}

/* What is returned has been read from the disk, so that the next process chooses the same. */
static bool tune_and_store(const kn_tuning *tuning, record *found) {
    if (read_record(tuning->key, found)) return true;
    if (!can_store()) return false;
    const double start = kn_seconds();
    record made = {{KN_BY_RULE, 0}, tuning->problem};
    if (seconds_spent < KN_TUNING_SECONDS) made.winner = fastest(tuning);
    seconds_spent += kn_seconds() - start;
    if (read_record(tuning->key, found)) return true; /* another process was quicker */
    kn_disk_cache_write(tuning->key, &made, sizeof made);
    return read_record(tuning->key, found);
}

bool kn_needs_tuning(const char *key) {
    record found;
    if (!kn_autotune_enabled() || read_record(key, &found)) return false;
    kn_mutex_lock(&lock);
    const bool would = seconds_spent < KN_TUNING_SECONDS && can_store();
    kn_mutex_unlock(&lock);
    return would;
}

kn_candidate kn_tune(const kn_tuning *tuning) {
    const kn_candidate by_rule = {KN_BY_RULE, 0};
    if (!kn_autotune_enabled()) return by_rule;
    record found;
    if (!read_record(tuning->key, &found)) {
        kn_mutex_lock(&lock);
        const bool is_stored = tune_and_store(tuning, &found);
        kn_mutex_unlock(&lock);
        if (!is_stored) return by_rule;
    }
    for (int i = 0; i < tuning->count; i++) {
        const kn_candidate known = tuning->candidates[i];
        if (known.family != found.winner.family || known.rank != found.winner.rank) continue;
        return (kn_candidate){known.family, found.problem == tuning->problem ? known.rank : 0};
    }
    return by_rule;
}
