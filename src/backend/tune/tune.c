/* Times the candidates within a budget, and stores the winner in the disk cache. A choice is used
 * only once it has been read back, so that processes which share the cache agree; from then on it
 * is remembered. */
#include "backend/tune/tune.h"

#include "base/hash.h"
#include "base/memory.h"
#include "base/settings.h"
#include "base/system.h"
#include "base/system/disk_cache.h"
#include "base/threads.h"

#include <string.h>

#define MIN_GAIN 1.03 /* over an earlier candidate; less is noise */
#define HOPELESS 2.0  /* a family whose best is so much slower than the leader is dropped */

typedef struct record {
    kn_candidate winner, for_others; /* for this problem, and for the rest of its class */
    uint64_t problem;
} record;

/* Open addressing, at most half full. It allocates nothing, so it cannot fail. */
#define SLOT_COUNT (2 * (size_t)KN_REMEMBERED_CLASSES)

typedef struct known_class {
    uint64_t hash; /* of the cache's identity and the key; 0 if the slot is empty */
    record value;
} known_class;

static known_class slots[SLOT_COUNT];
static size_t remembered_count;
static kn_mutex slots_lock = KN_MUTEX_INIT;

static kn_mutex tuning_lock = KN_MUTEX_INIT;
static double seconds_spent;
static atomic_bool is_out_of_time;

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

static known_class *slot_for(uint64_t hash) {
    size_t at = (size_t)(hash % SLOT_COUNT);
    while (slots[at].hash && slots[at].hash != hash) at = (at + 1) % SLOT_COUNT;
    return &slots[at];
}

static bool recall(uint64_t hash, record *found) {
    kn_mutex_lock(&slots_lock);
    const known_class known = *slot_for(hash);
    kn_mutex_unlock(&slots_lock);
    *found = known.value;
    return known.hash != 0;
}

static void remember(uint64_t hash, record value) {
    kn_mutex_lock(&slots_lock);
    if (remembered_count == KN_REMEMBERED_CLASSES) {
        memset(slots, 0, sizeof slots);
        remembered_count = 0;
    }
    known_class *place = slot_for(hash);
    if (!place->hash) {
        *place = (known_class){hash, value};
        remembered_count++;
    }
    kn_mutex_unlock(&slots_lock);
}

/* A miss is not remembered: another process may store the record at any time. */
static bool find_record(const char *key, record *found) {
    const uint64_t text_hash = kn_hash_text(kn_disk_cache_identity(), key, strlen(key));
    const uint64_t hash = text_hash ? text_hash : 1;
    if (recall(hash, found)) return true;
    if (!read_record(key, found)) return false;
    remember(hash, *found);
    return true;
}

/* An old probe may be readable in a folder that no longer takes writes, so each one differs. */
static bool can_store(void) {
    static const char key[] = "tuning probe";
    static atomic_uint probes; /* two threads may read the same time */
    const record probe = {.problem = kn_hash_word((uint64_t)(kn_seconds() * 1e9) << 16, probes++)};
    record before = {0}, after = {0};
    read_record(key, &before);
    kn_disk_cache_write(key, &probe, sizeof probe);
    return read_record(key, &after) && after.problem != before.problem;
}

static record fastest(const kn_tuning *tuning) {
    const kn_candidate by_rule = {KN_BY_RULE, 0};
    kn_candidate winner = tuning->candidates[0];
    kn_trial best;
    if (!tuning->run_trial(tuning->context, winner, &best))
        return (record){by_rule, by_rule, tuning->problem};
    const double deadline = kn_seconds() + tuning->budget_seconds;
    double family_seconds[KN_MAX_FAMILIES] = {0}; /* 0 until a member has run */
    family_seconds[winner.family] = best.seconds;
    kn_candidate for_others = winner;
    double others_seconds = best.seconds;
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
        const bool is_first = *known == 0;
        if (is_first || trial.seconds < *known) *known = trial.seconds;
        /* A library ranks its suggestions anew for each size, and plans anew. */
        const bool is_own = candidate.family == tuning->candidates[0].family;
        const double seconds = trial.seconds + (is_own ? 0 : tuning->planning_seconds);
        if (is_right && (is_own || is_first) && seconds * MIN_GAIN < others_seconds) {
            for_others = candidate;
            others_seconds = seconds;
        }
        if (is_right && trial.seconds * MIN_GAIN < best.seconds) {
            winner = candidate;
            best = trial;
        }
    }
    kn_log_line(KN_LOG_INFO, "tuned %s: candidate %d.%d takes %.1f us", tuning->key, winner.family,
                winner.rank, best.seconds * 1e6);
    return (record){winner, for_others, tuning->problem};
}

/* What is returned has been read from the disk, so that the next process chooses the same. */
static bool tune_and_store(const kn_tuning *tuning, record *found) {
    if (find_record(tuning->key, found)) return true;
    if (!can_store()) return false;
    const double start = kn_seconds();
    record made = {{KN_BY_RULE, 0}, {KN_BY_RULE, 0}, tuning->problem};
    if (!is_out_of_time) made = fastest(tuning);
    seconds_spent += kn_seconds() - start;
    is_out_of_time = seconds_spent >= KN_TUNING_SECONDS;
    if (find_record(tuning->key, found)) return true; /* another process was quicker */
    kn_disk_cache_write(tuning->key, &made, sizeof made);
    return find_record(tuning->key, found);
}

bool kn_needs_tuning(const char *key) {
    record found;
    return kn_autotune_enabled() && !is_out_of_time && !find_record(key, &found) && can_store();
}

kn_candidate kn_tune(const kn_tuning *tuning) {
    const kn_candidate by_rule = {KN_BY_RULE, 0};
    if (!kn_autotune_enabled()) return by_rule;
    record found;
    if (!find_record(tuning->key, &found)) {
        kn_mutex_lock(&tuning_lock);
        const bool is_stored = tune_and_store(tuning, &found);
        kn_mutex_unlock(&tuning_lock);
        if (!is_stored) return by_rule;
    }
    const kn_candidate chosen = found.problem == tuning->problem ? found.winner : found.for_others;
    for (int i = 0; i < tuning->count; i++) {
        const kn_candidate known = tuning->candidates[i];
        if (known.family == chosen.family && known.rank == chosen.rank) return chosen;
    }
    return by_rule;
}
