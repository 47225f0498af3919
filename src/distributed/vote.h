/* How ranks stay in step. Before any data is sent, they vote: each puts a sync token into one small
 * all-reduce, which has the same size for every purpose. So a rank that has failed, has made
 * another call or is exiting still meets the others, and all get an error rather than a deadlock.
 * Whatever can fail comes before the vote, or is reported at the next one. */
#ifndef KILN_DISTRIBUTED_VOTE_H
#define KILN_DISTRIBUTED_VOTE_H

#include "base/hash.h"
#include "distributed/mpi.h"

#include <kiln/distributed.h>

#define KN_SYNC_TOKEN_VALUES 4

typedef struct kn_sync_token {
    const char *purpose; /* a name for messages */
    uint64_t terms;      /* a hash of whatever else must be the same on all ranks */
    kn_status status;    /* this rank's; the last error holds its message */
    int64_t values[KN_SYNC_TOKEN_VALUES]; /* each becomes the largest of all ranks' */
} kn_sync_token;

bool kn_is_launched(void);

/* Succeeds on all ranks or on none; without a launcher it gives `status`. Inside a step, a failed
 * vote fails the step and is its last; otherwise the step votes once more, before it commits. */
kn_status kn_vote_with(kn_sync_token *token);
kn_status kn_vote(const char *purpose, uint64_t terms, kn_status status);

/* Whether the latest vote failed, so that all ranks know of a failure already. */
bool kn_last_vote_failed(void);

/* These follow a vote that passed. The first gives every rank the `size` bytes of rank 0. */
kn_status kn_share_bytes(void *bytes, size_t size);
kn_status kn_add_over_ranks(int64_t own, int64_t *sum);

/* Gives every rank a copy of rank 0's text, to be freed with kn_free. It votes. */
kn_status kn_share_text(const char *purpose, const char *text, char **copy);

#endif
