/* Running a request: find or build its plan, allocate, run, and store the results in its nodes. */
#ifndef KILN_RUNTIME_EXECUTE_H
#define KILN_RUNTIME_EXECUTE_H

#include "base/hash.h"
#include "runtime/deferred_check.h"
#include "runtime/device.h"

/* Reused from one submission to the next, so that a repeated one allocates nothing. */
typedef struct kn_execution {
    kn_graph_key key;
    kn_pointer_map input_of_buffer;
    KN_VECTOR(int) dying_holders; /* for each input: nodes that go away with this submission */
    KN_VECTOR(uint64_t) parameters;
    KN_VECTOR(kn_buffer *) buffers; /* for each region; the inputs' are borrowed from their nodes */
    KN_VECTOR(void *) memories;     /* of those buffers */

    /* The caller takes these references over. */
    KN_VECTOR(void *) committed;       /* a kn_buffer for each commit */
    kn_deferred_check *deferred_check; /* checks that nobody waited for */

    /* Asked just before the first kernel that overwrites a variable. If it refuses, the run ends
     * with KN_OK and `has_given_way`, and has stored nothing. */
    bool (*begin_overwriting)(void);
    bool has_given_way;

    /* Optional. It is asked once for each step: when nothing else can fail and no variable has
     * changed yet, or else with the step's failure. A commit needs its KN_OK. */
    kn_status (*before_commit)(kn_status status, bool commits);
} kn_execution;

/* Calls `before_commit`, if it is set, and clears it. */
kn_status kn_run_before_commit(kn_execution *execution, kn_status status, bool commits);

/* The request needs its nodes and commits, and facts with the root roles and with one use for each
 * reference that the caller will drop. With `waits`, a bad index fails this call on any device; its
 * node is poisoned. A failure stores nothing and overwrites nothing. */
kn_status kn_execute(kn_open_device *device, kn_request *request, kn_execution *execution,
                     bool waits);
void kn_execution_free(kn_execution *execution);

/* Finds liveness, inputs, checks and sole ownership, and writes the key and the graph's parameters.
 */
kn_status kn_analyse_request(kn_request *request, kn_execution *execution, const kn_target *target);

#endif
