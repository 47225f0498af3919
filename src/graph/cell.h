/* A value that threads share: what a kept tensor or a variable refers to. */
#ifndef KILN_GRAPH_CELL_H
#define KILN_GRAPH_CELL_H

#include "base/error.h"
#include "kernel/buffer.h"

/* Shape, type, device and `is_variable` never change. The fields from `buffer` on are guarded by
 * kn_cells_lock. */
typedef struct kn_cell {
    atomic_int references;
    atomic_bool is_trainable;
    bool is_variable;
    atomic_bool is_in_use; /* something has been computed from it */
    kn_dtype dtype;
    int device;
    kn_shape shape;
    uint64_t serial; /* orders cells the same way in every run */

    kn_buffer
        *buffer; /* NULL while the value is pending in the step that kept it, or if it failed */
    kn_error *error;
    bool is_busy; /* a commit is under way and may be overwriting the buffer */
    int64_t note; /* a host number that commits together with the value */
} kn_cell;

/* With one reference, or NULL. */
kn_cell *kn_cell_new(void);
kn_cell *kn_cell_retain(kn_cell *cell);
void kn_cell_release(kn_cell *cell);

/* One lock for all cells, so that several can be read or replaced at one instant. It is never held
 * while kernels run. */
void kn_cells_lock(void);
void kn_cells_unlock(void);

/* With the lock held: wait until some commit ends; announce that one has. */
void kn_cells_wait(void);
void kn_cells_wake(void);

#endif
