/* A value that threads share: what a kept tensor or a variable refers to. */
#ifndef KILN_GRAPH_CELL_H
#define KILN_GRAPH_CELL_H

#include "base/error.h"
#include "kernel/buffer.h"

#include <kiln/tensor.h>

/* Shape, type, device, `tree` and the plain bools never change once another thread can see the
 * cell. The fields from `buffer` on are guarded by kn_cells_lock. */
typedef struct kn_cell {
    atomic_int references;
    char apart[KN_APART_BYTES / 2]; /* as in kn_buffer */
    atomic_bool is_trainable;
    bool is_variable;
    atomic_bool is_in_use; /* something has been computed from it */
    kn_dtype dtype;
    int device;
    kn_shape shape;
    uint64_t serial; /* orders cells the same way in every run */
    uint64_t tree;   /* of a module's variable: the root's number; else 0 */
    atomic_bool has_optimizer;
    bool is_optional; /* a file of weights need not have it */
    /* If not NULL: its value, from a weight that an earlier release saved in another shape; absent
     * for any other tensor. */
    kn_tensor (*upgrade)(kn_tensor saved);

    kn_buffer
        *buffer; /* NULL while the value is pending in the step that kept it, or if it failed */
    kn_buffer *made_from; /* the recipe whose value `buffer` is, until a commit begins; or NULL */
    kn_error *error;
    bool is_busy;        /* a commit is under way */
    bool is_overwritten; /* and it may be writing the buffer, so readers wait for it too */
    /* The queues that have read it since the last commit began, and that commit's queue. */
    _Atomic(kn_queue_set) readers;
    kn_queue_set committer;
    int spared_commits;   /* so many more go to a new buffer, since other threads read it */
    int64_t host_counter; /* a host number that commits together with the value */
    bool is_ahead;        /* an early assign has committed, and its host counter has not */
} kn_cell;

/* With one reference, or NULL. */
kn_cell *kn_cell_new(void);
kn_cell *kn_cell_retain(kn_cell *cell);
void kn_cell_release(kn_cell *cell);

/* One lock for all cells, so that several can be read or replaced at one instant. It is never held
 * while kernels run. */
void kn_cells_lock(void);
void kn_cells_unlock(void);

/* To read alone: threads that hold it this way do not contend, but exclude the others. */
void kn_cells_lock_shared(void);
void kn_cells_unlock_shared(void);

/* With the lock held either way: the variable's value, with a new reference. */
kn_buffer *kn_cell_read(kn_cell *cell);

/* A commit takes the lock this way, waits until none of its cells is busy, and makes each busy. The
 * same thread ends it, again with the lock held. Other threads read the old values meanwhile, until
 * it sets `is_overwritten`: on all of its cells or on none, or a pass could mix old and new. */
void kn_cells_lock_for_commit(void);
void kn_cell_begin_commit(kn_cell *cell);
void kn_cell_end_commit(kn_cell *cell);

/* With the lock held either way: whether another thread has read it lately, and would soon wait if
 * it were overwritten. */
bool kn_cell_has_other_readers(const kn_cell *cell);

/* With the lock held: wait until some commit ends; announce that one has. */
void kn_cells_wait(void);
void kn_cells_wake(void);

#endif
