/* The caching allocator for device memory: freed buffers wait by size class, trimmed from the
 * longest unused. */
#include "runtime/pool.h"

#include "base/memory.h"
#include "base/settings.h"
#include "runtime/deferred_check.h"
#include "runtime/memory_block.h"

/* The pool holds at most twice the most that was ever in use, and this much more. */
#define SPARE_BYTES ((uint64_t)16 << 20)

/* The most for derived forms of values, such as packed weights. */
#define MAX_DERIVED_BYTES ((uint64_t)256 << 20)

/* A buffer this large is rounded up to its class only once an unused one has proved too small. */
#define LARGE_BYTES ((size_t)4 << 20)

/* Four classes for each power of two, and class 0 for empty buffers. */
static int size_class(size_t bytes, size_t *rounded) {
    size_t step = KN_ALIGNMENT;
    int first = 0;
    for (; bytes > 8 * step; step *= 2) first += 4;
    *rounded = kn_round_up(bytes, step);
    return first + (int)(*rounded / step);
}

static void unlink_buffer(kn_pool *pool, int class_index, const kn_buffer *buffer) {
    *(buffer->newer ? &buffer->newer->older : &pool->newest[class_index]) = buffer->older;
    *(buffer->older ? &buffer->older->newer : &pool->oldest[class_index]) = buffer->newer;
}

/* Frees the longest unused buffers until at most `bytes` are reserved, or none is unused. */
static void shrink_to(kn_pool *pool, uint64_t bytes) {
    while (pool->reserved_bytes > bytes) {
        int chosen = -1;
        for (int i = 0; i < KN_SIZE_CLASSES; i++) {
            if (pool->oldest[i] &&
                (chosen < 0 || pool->oldest[i]->pooled_at < pool->oldest[chosen]->pooled_at)) {
                chosen = i;
            }
        }
        if (chosen < 0) return;
        kn_buffer *buffer = pool->oldest[chosen];
        unlink_buffer(pool, chosen, buffer);
        pool->reserved_bytes -= buffer->bytes;
        if (buffer->memory) pool->backend->release(pool->device, buffer->memory);
        kn_free(buffer);
    }
}

static void recycle(kn_buffer *buffer) {
    kn_pool *pool = buffer->pool;
    size_t rounded;
    const int class_index = size_class(buffer->bytes, &rounded);
    kn_deferred_check_release(buffer->deferred_check);
    kn_buffer_drop_derived(buffer);
    kn_mutex_lock(&pool->lock);
    if (buffer->is_derived) pool->derived_bytes -= buffer->bytes;
    pool->live_bytes -= buffer->bytes;
    buffer->pooled_at = pool->clock++;
    buffer->newer = NULL;
    buffer->older = pool->newest[class_index];
    *(buffer->older ? &buffer->older->newer : &pool->oldest[class_index]) = buffer;
    pool->newest[class_index] = buffer;
    kn_mutex_unlock(&pool->lock);
}

static kn_buffer *allocate(kn_pool *pool, size_t bytes, size_t limit) {
    const uint64_t spare = pool->backend->is_host ? kn_memory_budget() / 16 : SPARE_BYTES;
    uint64_t bound =
        2 * KN_MAX(pool->most_bytes, pool->live_bytes + bytes) + KN_MIN(spare, SPARE_BYTES);
    if (limit) bound = KN_MIN(bound, limit);
    shrink_to(pool, bound - bytes);
    kn_buffer *buffer = kn_alloc(1, sizeof *buffer);
    if (!buffer && pool->reserved_bytes > pool->live_bytes && kn_has_own_allocator()) {
        shrink_to(pool, 0);
        buffer = kn_alloc(1, sizeof *buffer);
    }
    if (!buffer || !bytes) return buffer;
    if (pool->backend->allocate(pool->device, bytes, &buffer->memory) != KN_OK) {
        shrink_to(pool, 0);
        if (pool->backend->allocate(pool->device, bytes, &buffer->memory) != KN_OK) {
            kn_free(buffer);
            return NULL;
        }
    }
    buffer->bytes = bytes;
    pool->reserved_bytes += bytes;
    pool->allocations++;
    return buffer;
}

static kn_buffer *best_fit(kn_buffer *newest, size_t least, size_t most) {
    kn_buffer *best = NULL;
    for (kn_buffer *buffer = newest; buffer; buffer = buffer->older) {
        if (buffer->bytes == least) return buffer;
        if (buffer->bytes > least && buffer->bytes <= (best ? best->bytes - 1 : most))
            best = buffer;
    }
    return best;
}

static kn_buffer *take(kn_pool *pool, size_t wanted) {
    size_t bytes;
    const int class_index = size_class(wanted, &bytes);
    const size_t limit = kn_memory_limit();
    const uint64_t room = !limit ? UINT64_MAX : limit - KN_MIN(pool->live_bytes, limit);
    /* Rounding up must not refuse what fits. */
    if (bytes > KN_MIN(pool->max_bytes, room)) bytes = kn_round_up(wanted, KN_ALIGNMENT);
    if (bytes > pool->max_bytes) {
        kn_fail(KN_ERROR_MEMORY, "%s cannot hold a buffer of %zu bytes; its largest is %llu",
                pool->name, wanted, (unsigned long long)pool->max_bytes);
        return NULL;
    }
    if (bytes > room) {
        kn_fail(KN_ERROR_MEMORY,
                "out of memory on %s: %zu bytes more are needed, %llu are in use, and "
                "KILN_MEMORY_LIMIT is %zu",
                pool->name, wanted, (unsigned long long)pool->live_bytes, limit);
        return NULL;
    }
    const size_t least = wanted < LARGE_BYTES ? bytes : kn_round_up(wanted, KN_ALIGNMENT);
    kn_buffer *buffer = best_fit(pool->newest[class_index], least, bytes);
    if (buffer)
        unlink_buffer(pool, class_index, buffer);
    else
        buffer = allocate(pool, pool->newest[class_index] ? bytes : least, limit);
    if (!buffer) return NULL;
    pool->live_bytes += buffer->bytes;
    pool->peak_bytes = KN_MAX(pool->peak_bytes, pool->live_bytes);
    pool->most_bytes = KN_MAX(pool->most_bytes, pool->live_bytes);
    return buffer;
}

static kn_buffer *take_room(const kn_buffer *source, uint64_t bytes);

static kn_buffer *renewed(kn_buffer *buffer, kn_pool *pool, bool is_derived) {
    if (!buffer) return NULL;
    *buffer = (kn_buffer){.references = 1,
                          .memory = buffer->memory,
                          .bytes = buffer->bytes,
                          .pool = pool,
                          .recycle = recycle,
                          .take_room = take_room,
                          .is_derived = is_derived};
    return buffer;
}

/* Nothing takes this memory back, so under a limit it leaves most of the room to the work. */
static kn_buffer *take_room(const kn_buffer *source, uint64_t bytes) {
    kn_pool *pool = source->pool;
    const uint64_t limit = kn_memory_limit();
    kn_mutex_lock(&pool->lock);
    const bool fits = pool->derived_bytes + bytes <= MAX_DERIVED_BYTES &&
                      (!limit || pool->live_bytes + bytes <= limit / 4);
    kn_buffer *buffer = fits ? take(pool, (size_t)bytes) : NULL;
    if (buffer) pool->derived_bytes += buffer->bytes;
    kn_mutex_unlock(&pool->lock);
    return renewed(buffer, pool, true);
}

kn_buffer *kn_pool_take(kn_pool *pool, size_t bytes) {
    kn_mutex_lock(&pool->lock);
    kn_buffer *buffer = take(pool, KN_MIN(bytes, (size_t)PTRDIFF_MAX + 1));
    kn_mutex_unlock(&pool->lock);
    return renewed(buffer, pool, false);
}

void kn_pool_trim(kn_pool *pool) {
    kn_mutex_lock(&pool->lock);
    shrink_to(pool, 0);
    pool->most_bytes = pool->live_bytes;
    kn_mutex_unlock(&pool->lock);
}

void kn_pool_trim_unless_busy(kn_pool *pool) {
    if (!kn_mutex_try_lock(&pool->lock)) return;
    shrink_to(pool, 0);
    kn_mutex_unlock(&pool->lock);
}
