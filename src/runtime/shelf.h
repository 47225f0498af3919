/* One queue's part of a pool: its unused buffers, and its counters. A shelf never allocates or
 * frees. Its functions need its lock; they move what is to be freed to the list `discarded`, which
 * runs through `older`, so that the caller can do that without the lock. */
#ifndef KILN_RUNTIME_SHELF_H
#define KILN_RUNTIME_SHELF_H

#include "base/threads.h"
#include "kernel/buffer.h"

#define KN_CLASSES_PER_DOUBLING 4

/* After the classes by size comes one for scratch of any size. */
#define KN_SCRATCH_CLASS 232

typedef struct kn_shelf {
    kn_mutex lock;
    kn_buffer *newest[KN_SCRATCH_CLASS + 1], *oldest[KN_SCRATCH_CLASS + 1];
    uint64_t clock, allocations;
    uint64_t peak_bytes, most_bytes; /* of live memory: since the user's reset, and lately */
    _Atomic uint64_t live_bytes, reserved_bytes;
    /* The clock as other queues last saw it, and since when. */
    uint64_t seen_clock;
    double seen_since;
} kn_shelf;

/* What one take looks for. */
typedef struct kn_wanted_buffer {
    size_t least, rounded;
    int size_class, last_class; /* a larger buffer of up to the last will do */
    bool is_tight;              /* memory is limited, so nothing is wasted */
} kn_wanted_buffer;

/* Class 0 is for empty buffers. */
int kn_shelf_size_class(size_t bytes, size_t *rounded);

/* The unused buffer that fits best, or NULL. After the second, it is no longer this shelf's. */
kn_buffer *kn_shelf_take(kn_shelf *shelf, const kn_wanted_buffer *wanted);
kn_buffer *kn_shelf_give_away(kn_shelf *shelf, const kn_wanted_buffer *wanted);

/* Counts a buffer that is new, or was another shelf's, as reserved. */
void kn_shelf_adopt(kn_shelf *shelf, kn_buffer *buffer);

/* The start and the end of a buffer's use. The first says whether the shelf is at a new peak. */
bool kn_shelf_count_live(kn_shelf *shelf, const kn_buffer *buffer);
void kn_shelf_put_back(kn_shelf *shelf, kn_buffer *buffer);

/* Discards the longest unused buffers until at most `bytes` are reserved, or none is unused. */
void kn_shelf_shrink_to(kn_shelf *shelf, uint64_t bytes, kn_buffer **discarded);

/* Discards those that none of the last `most_takes` takes has needed. */
void kn_shelf_discard_stale(kn_shelf *shelf, uint64_t most_takes, kn_buffer **discarded);

/* A new buffer makes an unused one that is a little smaller needless, since it can stand in. Says
 * whether there was one. */
bool kn_shelf_discard_outgrown(kn_shelf *shelf, const kn_wanted_buffer *wanted,
                               kn_buffer **discarded);

#endif
