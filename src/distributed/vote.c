/* A vote is one max all-reduce of a few integers. This file also joins the MPI job at the first
 * vote, and leaves it when the process exits. */
#include "distributed/vote.h"

#include "base/launcher.h"
#include "tensor/context.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* The words of a vote, each reduced by its maximum. The terms agree if their maximum equals their
 * minimum, which the inverted copy gives. A rank is written as its distance from the end, so that
 * the lowest one wins and 0 means none. */
enum { TERMS, INVERTED_TERMS, FAILED_RANK, EXITING_RANK, VALUES };
enum { WORDS = VALUES + KN_SYNC_TOKEN_VALUES };

static kn_once place_once = KN_ONCE_INIT;
static kn_process_place place;

static bool has_tried_to_open, last_vote_failed;
static kn_error_slot ending; /* why there can be no more votes */
static pid_t member;         /* the process that joined the job, not a forked child */

static void find_place(void) {
    place = kn_place_of_process();
}

bool kn_is_launched(void) {
    kn_call_once(&place_once, find_place);
    return place.is_launched;
}

int kn_rank(void) {
    return kn_is_launched() ? place.rank : 0;
}

int kn_rank_count(void) {
    return kn_is_launched() ? place.ranks : 1;
}

static kn_error_slot last_error(kn_status status) {
    kn_error_slot error = {.status = status};
    if (status != KN_OK) snprintf(error.message, sizeof error.message, "%s", kn_error_message());
    return error;
}

static kn_status take_maxima(const int64_t own[WORDS], int64_t all[WORDS]) {
    return kn_mpi_run(&(kn_collective){KN_ALL_REDUCE, KN_TAKES_MAX, 0, KN_I64, WORDS, own, all});
}

/* After a failure of MPI itself, exiting without finalizing makes the launcher end the job. */
static void leave_job(void) {
    if (getpid() != member || !kn_mpi_is_usable()) return;
    fflush(NULL);
    int64_t all[WORDS];
    const int64_t own[WORDS] = {[EXITING_RANK] = place.ranks - place.rank};
    if (ending.status != KN_OK || take_maxima(own, all) == KN_OK) kn_mpi_close();
}

static kn_status join_job(void) {
    if (!has_tried_to_open) {
        has_tried_to_open = true;
        const kn_status status = kn_mpi_open();
        member = getpid();
        if (status == KN_OK)
            atexit(leave_job);
        else
            ending = last_error(kn_fail(status, "this process is rank %d of %d, but %s", place.rank,
                                        place.ranks, kn_error_message()));
    }
    if (ending.status != KN_OK) return kn_fail(ending.status, "%s", ending.message);
    return kn_mpi_is_usable() ? KN_OK : kn_fail(KN_ERROR_IO, "MPI has failed or been finalized");
}

static kn_status share_failure(int rank, kn_error_slot *error) {
    KN_TRY(kn_mpi_run(
        &(kn_collective){KN_BROADCAST, KN_ADDS, rank, KN_U8, sizeof *error, error, error}));
    return kn_fail(error->status, "rank %d: %s", rank, error->message);
}

static kn_status count_votes(kn_sync_token *token) {
    kn_error_slot error = last_error(token->status);
    KN_TRY(join_job());
    const int64_t terms =
        (int64_t)kn_hash_text(token->terms, token->purpose, strlen(token->purpose));
    int64_t own[WORDS] = {terms, ~terms, error.status != KN_OK ? place.ranks - place.rank : 0};
    int64_t all[WORDS];
    memcpy(own + VALUES, token->values, sizeof token->values);
    KN_TRY(take_maxima(own, all));
    memcpy(token->values, all + VALUES, sizeof token->values);
    if (all[EXITING_RANK]) {
        ending = last_error(kn_fail(KN_ERROR_STATE, "rank %d has exited, which ends the job",
                                    place.ranks - (int)all[EXITING_RANK]));
        return error.status != KN_OK ? kn_fail(error.status, "%s", error.message) : KN_ERROR_STATE;
    }
    if (all[FAILED_RANK]) return share_failure(place.ranks - (int)all[FAILED_RANK], &error);
    if (all[TERMS] == ~all[INVERTED_TERMS]) return KN_OK;
    return kn_fail(KN_ERROR_STATE,
                   "the ranks are out of step: rank %d is at %s, and another is elsewhere or has "
                   "other sizes or settings",
                   place.rank, token->purpose);
}

static kn_status hold_vote(kn_sync_token *token) {
    const kn_status status = count_votes(token);
    last_vote_failed = status != KN_OK;
    return status;
}

static kn_status vote_on_commit(kn_status status, bool commits) {
    return hold_vote(
        &(kn_sync_token){commits ? "kn_step_end" : "kn_step_cancel", .status = status});
}

/* The before_commit hook of a step that all ranks know has failed, and so needs no further vote. */
static kn_status skip_vote(kn_status status, bool commits) {
    (void)commits;
    return status;
}

kn_status kn_vote_with(kn_sync_token *token) {
    if (!kn_is_launched()) return token->status;
    kn_context *context = kn_current_context();
    if (!context->step_depth) return hold_vote(token);
    if (context->step_error) token->status = kn_error_raise(context->step_error);
    if (context->execution.before_commit == skip_vote) return token->status;
    const kn_status status = hold_vote(token);
    context->execution.before_commit = status == KN_OK ? vote_on_commit : skip_vote;
    if (status == KN_OK) return KN_OK;
    kn_error_release(context->step_error);
    context->step_error = NULL;
    return kn_fail_step(context);
}

kn_status kn_vote(const char *purpose, uint64_t terms, kn_status status) {
    return kn_vote_with(&(kn_sync_token){purpose, terms, .status = status});
}

bool kn_last_vote_failed(void) {
    return last_vote_failed;
}

kn_status kn_barrier(void) {
    return kn_vote(__func__, 0, KN_OK);
}

kn_status kn_share_bytes(void *bytes, size_t size) {
    return kn_mpi_run(&(kn_collective){KN_BROADCAST, KN_ADDS, 0, KN_U8, size, bytes, bytes});
}

kn_status kn_add_over_ranks(int64_t own, int64_t *sum) {
    return kn_mpi_run(&(kn_collective){KN_ALL_REDUCE, KN_ADDS, 0, KN_I64, 1, &own, sum});
}

kn_status kn_share_text(const char *purpose, const char *text, char **copy) {
    *copy = NULL;
    kn_sync_token length = {purpose, .values = {place.rank == 0 ? (int64_t)strlen(text) : 0}};
    KN_TRY(kn_vote_with(&length));
    const size_t size = (size_t)length.values[0] + 1;
    *copy = kn_alloc(size, 1);
    if (*copy && place.rank == 0) memcpy(*copy, text, size);
    KN_TRY(kn_vote(purpose, 0, *copy ? KN_OK : KN_ERROR_MEMORY));
    return kn_share_bytes(*copy, size);
}
