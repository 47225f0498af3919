/* A device's buffers. Freed ones are reused, so a repeated step takes no new memory. */
#ifndef KILN_RUNTIME_POOL_H
#define KILN_RUNTIME_POOL_H

#include "kernel/backend.h"
#include "runtime/shelf.h"

#include <kiln/device.h>

typedef struct kn_pool {
    const kn_backend *backend;
    void *device;
    const char *name;
    uint64_t max_bytes;
    _Atomic(kn_shelf *) shelves[KN_QUEUE_COUNT]; /* each is made at first need */
    kn_shelf first_shelf;
    kn_mutex limit_lock; /* under a memory limit, held while a buffer is taken */
    _Atomic uint64_t derived_bytes, discarded_bytes, peak_bytes;
} kn_pool;

void kn_pool_init(kn_pool *pool, const kn_backend *backend, void *device, const char *name,
                  uint64_t max_bytes);

/* A row-major buffer with one reference, ready to be written by this thread; or NULL. `bytes` may
 * be 0. The second is for one run's use, so it may be much larger than asked. */
kn_buffer *kn_pool_take(kn_pool *pool, size_t bytes);
kn_buffer *kn_pool_take_scratch(kn_pool *pool, size_t bytes);

/* Sets the fields about memory. */
void kn_pool_get_stats(kn_pool *pool, kn_device_stats *stats);
void kn_pool_reset_peak(kn_pool *pool);
void kn_pool_trim(kn_pool *pool);
void kn_pool_trim_unless_busy(kn_pool *pool);

#endif
