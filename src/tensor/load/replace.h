/* Giving variables new values from outside the graph, as a load does. */
#ifndef KILN_TENSOR_LOAD_REPLACE_H
#define KILN_TENSOR_LOAD_REPLACE_H

#include "tensor/variable_use.h"

typedef struct kn_replacement {
    kn_tensor variable;
    /* With the variable's shape, type and device. If absent, `fill` writes the elements in
     * row-major order; it must not use tensors. */
    kn_tensor value;
    kn_status (*fill)(const void *user, kn_dtype dtype, void *elements);
    const void *user;
} kn_replacement;

/* A place outside memory for values that a failure would need back. */
typedef struct kn_undo_log {
    bool (*save)(struct kn_undo_log *log, const void *data, size_t size, uint64_t *place);
    kn_status (*restore)(struct kn_undo_log *log, void *data, size_t size, uint64_t place);
} kn_undo_log;

typedef struct kn_replace_options {
    /* With it, a large model that has computed nothing yet is filled where it lies on the host.
     * Other values are made beside the old ones, which requests go on using meanwhile. */
    kn_undo_log *undo;
    /* If layers change too: what they hold now, which the call takes over, and a function that
     * changes them at the instant of the commit, under kn_cells_lock. */
    kn_former_layers *former;
    void (*exchange)(void *user, kn_former_layers *former);
    void *user;
} kn_replace_options;

/* Replaces the values of different variables at one instant, or none; not inside a step. */
kn_status kn_replace_values(const kn_replacement *replacements, size_t count,
                            const kn_replace_options *options);

/* A kept handle that takes the reference to `buffer` over. For NULL it carries the last error. */
kn_tensor kn_keep_buffer(kn_buffer *buffer, int device, kn_dtype dtype, const kn_shape *shape);

#endif
