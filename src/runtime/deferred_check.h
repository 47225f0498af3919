/* Index checks that are read some time after their submission, so that a GPU is not waited for. */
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

/* A reference-counted chain of checks that any thread may resolve. */
typedef struct kn_deferred_check kn_deferred_check;

/* Takes over the reference to `earlier`, which may be NULL. `flag` need not be computed yet. */
kn_deferred_check *kn_deferred_check_new(kn_buffer *flag, const kn_ints *description,
                                         kn_deferred_check *earlier);
kn_deferred_check *kn_deferred_check_retain(kn_deferred_check *deferred_check);
void kn_deferred_check_release(kn_deferred_check *deferred_check);

/* Waits, and gives the first failure. With `only_news`, one that was given before counts as none.
 */
kn_status kn_deferred_check_resolve(kn_deferred_check *deferred_check, bool only_news);

#endif
