/* A reference-counted block of device memory that holds one dense value. */
#ifndef KILN_KERNEL_BUFFER_H
#define KILN_KERNEL_BUFFER_H

#include "kernel/queue.h"

#include <stdatomic.h>

/* The order of a value's axes in memory. Nibble i, xor i, is the i-th outermost axis, so 0 is
 * row-major at any rank. */
typedef uint32_t kn_layout;

static inline int kn_layout_axis(kn_layout layout, int position) {
    return (int)((layout >> (4 * position)) & 15U) ^ position;
}

typedef struct kn_buffer {
    atomic_int references;
    char
        apart[KN_APART_BYTES / 2]; /* threads that serve a model count it, and only read the rest */
    void *memory;                  /* the back end's; NULL for an empty tensor */
    size_t bytes;
    kn_layout layout;
    bool is_borrowed; /* the user's memory: never written, in no pool, aligned only to its elements
                       */
    bool is_recipe;   /* see graph/recipe.h; only variables and snapshots hold one */
    /* Known for integers that came from the host, which spares index checks on the device. */
    bool has_range;
    int64_t lowest, highest;
    struct kn_deferred_check
        *deferred_check; /* index checks that the value depends on and nobody has read */
    struct kn_pool *pool;
    /* On a device with queues: the one that wrote it last, and all that have used it since. */
    int writer;
    _Atomic(kn_queue_set) users;
    bool is_early; /* the writer's `download_early` can read it */
    void (*recycle)(struct kn_buffer *buffer);
    /* Another form of the value, such as a weight packed for GEMM, which a back end sets once
     * and any reader may use; see derived.h. `reads` is the back end's too. Both are reset when the
     * buffer is written or recycled. */
    _Atomic(struct kn_buffer *) derived;
    atomic_uint reads, pins;
    atomic_bool is_discarded, stays_plain;
    _Atomic uint64_t *discarded_bytes; /* of all the pool's buffers */
    /* Memory for `derived`, or NULL if none can be spared. Borrowed memory has no such function. */
    struct kn_buffer *(*take_room)(const struct kn_buffer *buffer, uint64_t bytes, bool replaces);
    bool is_derived_copy;
    /* Of a derived form that replaces the source's first `replaced_bytes`: writes them back. */
    void (*restore)(const struct kn_buffer *derived, struct kn_buffer *source);
    size_t replaced_bytes;

    /* The pool's. */
    struct kn_shelf *shelf;
    int size_class;
    size_t counted_bytes;
    struct kn_buffer *newer, *older;
    uint64_t filled_at; /* when it was last taken for more than half of its size */
} kn_buffer;

static inline kn_buffer *kn_buffer_retain(kn_buffer *buffer) {
    if (buffer) atomic_fetch_add_explicit(&buffer->references, 1, memory_order_relaxed);
    return buffer;
}

static inline void kn_buffer_release(kn_buffer *buffer) {
    if (buffer && atomic_fetch_sub_explicit(&buffer->references, 1, memory_order_acq_rel) == 1) {
        buffer->recycle(buffer);
    }
}

/* For whoever alone holds the buffer. */
static inline void kn_buffer_drop_derived(kn_buffer *buffer) {
    kn_buffer_release(atomic_load_explicit(&buffer->derived, memory_order_relaxed));
    atomic_store_explicit(&buffer->derived, NULL, memory_order_relaxed);
    atomic_store_explicit(&buffer->reads, 0, memory_order_relaxed);
    if (!atomic_load_explicit(&buffer->is_discarded, memory_order_relaxed)) return;
    *buffer->discarded_bytes -= buffer->counted_bytes;
    buffer->is_discarded = false;
}

#endif
