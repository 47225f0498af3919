/* Autotuning: chooses among ways to compute one thing by timing them, and remembers the choice on
 * disk.
 *
 * Candidates round differently, so a run repeats bit for bit only if it repeats its choices. Hence
 * a choice is made before the first use and is never revised, and nothing is timed unless its
 * result can be stored. */
#ifndef KILN_BACKEND_TUNE_TUNE_H
#define KILN_BACKEND_TUNE_TUNE_H

#include <kiln/base.h>

/* The members of a family are variants of one method, with the likeliest at rank 0. */
typedef struct kn_candidate {
    int family, rank;
} kn_candidate;

#define KN_MAX_FAMILIES 8
#define KN_BY_RULE (-1) /* as a family: whatever the caller would choose without timing */

typedef struct kn_trial {
    double seconds;
    uint64_t fingerprint; /* a hash of the results, on which correct candidates agree */
} kn_trial;

typedef struct kn_tuning {
    /* Names the device, the libraries and a class of problems. A class is timed once, on the first
     * problem seen, so that a sweep over sizes stays cheap. */
    const char *key;
    uint64_t problem; /* tells the problems of a class apart */

    const kn_candidate *candidates; /* the first is trusted, and the others must match it */
    int count;
    /* False if the candidate does not exist or did not run. */
    bool (*run_trial)(void *context, kn_candidate candidate, kn_trial *trial);
    void *context;
    double budget_seconds; /* after which only the first of each family is tried */
    /* What a new size costs each run of a family other than the first, if it does not run often. */
    double planning_seconds;
} kn_tuning;

/* Once a process has tuned for this long, further classes are stored as KN_BY_RULE. */
#define KN_TUNING_SECONDS 60.0

/* So many records are kept in memory. One more drops them, and each is read again when needed. */
#define KN_REMEMBERED_CLASSES 4096

/* The winner; for another problem of its class, the best of the first family and of the first of
 * each other. Any thread may call it, and one tunes at a time; a class that is stored waits for
 * none. Never fails. */
kn_candidate kn_tune(const kn_tuning *tuning);

/* Whether kn_tune would run trials for this key. It never waits for a tuning. */
bool kn_needs_tuning(const char *key);

/* Rounds down to two significant bits, so that similar sizes share a key. */
int64_t kn_size_class(int64_t size);

#endif
