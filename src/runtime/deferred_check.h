/* The outcome of index checks, which a GPU reports some time after the submission. */
#ifndef KILN_RUNTIME_DEFERRED_CHECK_H
#define KILN_RUNTIME_DEFERRED_CHECK_H

#include "base/error.h"
#include "graph/ints.h"
#include "kernel/buffer.h"

/* The attributes of a KN_CHECKED node: the number of valid indices, then text that says where. */
#define KN_CHECK_WORDS 24

/* In place of that number: the text says what is wrong, and ends in the flag's negative. */
#define KN_CHECK_OF_VALUES (-1)

/* Reads a check's flag, waiting for it, and fails with its message if an index was bad. */
kn_status kn_read_check(kn_buffer *flag, const int64_t *description);

/* A counted chain of checks that any thread may resolve. */
typedef struct kn_verdict kn_verdict;

/* Takes over the reference to `earlier`, which may be NULL. `flag` need not be computed yet. */
kn_verdict *kn_verdict_new(kn_buffer *flag, const kn_ints *description, kn_verdict *earlier);
kn_verdict *kn_verdict_retain(kn_verdict *verdict);
void kn_verdict_release(kn_verdict *verdict);

/* Waits, and gives the first failure. With `only_news`, one that was given before counts as none.
 */
kn_status kn_verdict_resolve(kn_verdict *verdict, bool only_news);

#endif
