/* First fit over the caller's block. Holes are listed by address, so that neighbours merge. */
#include "runtime/memory_block.h"

#include "base/error.h"
#include "base/memory.h"
#include "base/threads.h"

#include <kiln/allocator.h>

/* Every piece starts and ends on a multiple of this, and its first grain is its header. */
#define GRAIN 16
#define LEAST_BLOCK_BYTES 1024

typedef struct piece {
    size_t bytes;            /* with the header */
    struct piece *next_hole; /* of a hole */
} piece;

_Static_assert(sizeof(piece) <= GRAIN, "any gap can be listed as a hole");

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;
static char *block_start;
static size_t block_bytes = SIZE_MAX;
static piece *holes;
static kn_memory_block_stats counters;

static size_t gap_before(const void *address, size_t alignment) {
    return -(uintptr_t)address & (alignment - 1);
}

static char *end_of(piece *part) {
    return (char *)part + part->bytes;
}

/* Takes `bytes` from the hole at `link`, after `gap`. What is left on either side stays a hole. */
static piece *cut(piece **link, size_t gap, size_t bytes) {
    piece *hole = *link, *taken = (piece *)((char *)hole + gap), *later = hole->next_hole;
    const size_t rest = hole->bytes - gap - bytes;
    if (rest) {
        piece *tail = (piece *)((char *)taken + bytes);
        *tail = (piece){rest, later};
        later = tail;
    }
    if (gap)
        *hole = (piece){gap, later};
    else
        *link = later;
    taken->bytes = bytes;
    return taken;
}

static void *allocate(void *user, size_t wanted, size_t alignment) {
    (void)user;
    const size_t bytes = GRAIN + kn_round_up(wanted, GRAIN);
    piece *taken = NULL;
    kn_mutex_lock(&lock);
    counters.allocations++;
    for (piece **link = &holes; *link; link = &(*link)->next_hole) {
        const size_t gap = gap_before((char *)*link + GRAIN, alignment);
        if ((*link)->bytes < gap + bytes) continue;
        taken = cut(link, gap, bytes);
        counters.used_bytes += bytes;
        counters.peak_bytes = KN_MAX(counters.peak_bytes, (uint64_t)(end_of(taken) - block_start));
        break;
    }
    kn_mutex_unlock(&lock);
    return taken ? (char *)taken + GRAIN : NULL;
}

static void merge_with_next(piece *hole) {
    const piece *next = hole->next_hole;
    if (next && end_of(hole) == (const char *)next)
        *hole = (piece){hole->bytes + next->bytes, next->next_hole};
}

static void release(void *user, void *memory) {
    (void)user;
    piece *freed = (piece *)((char *)memory - GRAIN), *before = NULL, **link = &holes;
    kn_mutex_lock(&lock);
    counters.used_bytes -= freed->bytes;
    for (; *link && *link < freed; link = &before->next_hole) before = *link;
    freed->next_hole = *link;
    *link = freed;
    merge_with_next(freed);
    if (before) merge_with_next(before);
    kn_mutex_unlock(&lock);
}

kn_status kn_set_memory_block(void *block, size_t bytes) {
    if (!block) return kn_fail(KN_ERROR_ARGUMENT, "kn_set_memory_block: `block` is NULL");
    if (bytes < LEAST_BLOCK_BYTES || bytes > PTRDIFF_MAX) {
        return kn_fail(KN_ERROR_ARGUMENT, "kn_set_memory_block: %zu bytes are not from %d to %td",
                       bytes, LEAST_BLOCK_BYTES, (ptrdiff_t)PTRDIFF_MAX);
    }
    KN_TRY(kn_install_allocator(__func__, &(kn_allocator){allocate, release, NULL}));
    const size_t gap = gap_before(block, GRAIN);
    block_start = block;
    block_bytes = bytes;
    holes = (piece *)(block_start + gap);
    *holes = (piece){.bytes = (bytes - gap) / GRAIN * GRAIN};
    return KN_OK;
}

size_t kn_memory_budget(void) {
    return block_bytes;
}

kn_status kn_memory_block_get_stats(kn_memory_block_stats *stats) {
    if (!stats) return kn_fail(KN_ERROR_ARGUMENT, "kn_memory_block_get_stats: `stats` is NULL");
    if (!block_start) return kn_fail(KN_ERROR_STATE, "kn_memory_block_get_stats: no block is set");
    kn_mutex_lock(&lock);
    *stats = counters;
    kn_mutex_unlock(&lock);
    return KN_OK;
}
