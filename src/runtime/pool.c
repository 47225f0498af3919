/* The caching allocator for device memory. Freed buffers wait by size class on the shelf of the
 * queue that took them, so that threads neither contend nor wait for each other's GPU work. No lock
 * is held while the device allocates or frees, but under a memory limit. */
#include "runtime/pool.h"

#include "base/memory.h"
#include "base/settings.h"
#include "base/system.h"
#include "runtime/deferred_check.h"
#include "runtime/memory_block.h"
#include "runtime/queue_order.h"

/* A shelf holds at most twice the most that it had in use, and this much more. */
#define SPARE_BYTES ((uint64_t)16 << 20)

/* Threads that summed each other's counters for smaller buffers would slow each other down. */
#define LEAST_NOTED_BYTES (256 << 10)

/* The most for derived forms that do not replace their values, such as packed copies of weights. */
#define MAX_DERIVED_BYTES ((uint64_t)64 << 20)

/* A buffer this large is rounded up to its class only once an unused one has proved too small. */
#define LARGE_BYTES ((size_t)4 << 20)

/* Where sizes change, a buffer this large stands in for those of down to half its size. */
#define FLEXIBLE_BYTES ((size_t)16 << 10)

/* A buffer this large is rather taken from another shelf than allocated. On a GPU that is a wait.
 */
#define BORROWED_HOST_BYTES ((size_t)4 << 20)
#define BORROWED_GPU_BYTES ((size_t)256 << 20)

/* A buffer goes back to the system after one to two periods of so many takes in which none needed
 * it; and all of a shelf's, after so long without a take. */
#define TAKES_PER_PERIOD 16384
#define ABANDONED_SECONDS 10.0

void kn_pool_init(kn_pool *pool, const kn_backend *backend, void *device, const char *name,
                  uint64_t max_bytes) {
    *pool = (kn_pool){.backend = backend, .device = device, .name = name, .max_bytes = max_bytes};
    pool->limit_lock = pool->first_shelf.lock = (kn_mutex)KN_FORK_SAFE_MUTEX_INIT;
    atomic_init(&pool->shelves[0], &pool->first_shelf);
}

/* A queue that can get no shelf shares the first. */
static kn_shelf *own_shelf(kn_pool *pool) {
    _Atomic(kn_shelf *) *place = &pool->shelves[kn_own_queue()];
    kn_shelf *known = atomic_load_explicit(place, memory_order_acquire);
    if (known) return known;
    kn_shelf *made = kn_alloc_quietly(1, sizeof *made + KN_APART_BYTES);
    if (!made) return &pool->first_shelf;
    made->lock = (kn_mutex)KN_FORK_SAFE_MUTEX_INIT;
    if (atomic_compare_exchange_strong(place, &known, made)) return made;
    kn_free(made);
    return known;
}

#define EACH_SHELF(shelf, pool)                                                                    \
    for (int queue = 0; queue < KN_QUEUE_COUNT; queue++)                                           \
        for (kn_shelf * (shelf) = (pool)->shelves[queue]; shelf; (shelf) = NULL)

static void free_discarded(const kn_pool *pool, kn_buffer *discarded) {
    for (kn_buffer *next; discarded; discarded = next) {
        next = discarded->older;
        if (discarded->memory) pool->backend->release(pool->device, discarded->memory);
        kn_free(discarded);
    }
}

static void empty_and_unlock(const kn_pool *pool, kn_shelf *shelf) {
    kn_buffer *discarded = NULL;
    kn_shelf_shrink_to(shelf, 0, &discarded);
    shelf->most_bytes = shelf->live_bytes;
    kn_mutex_unlock(&shelf->lock);
    free_discarded(pool, discarded);
}

void kn_pool_trim(kn_pool *pool) {
    EACH_SHELF(shelf, pool) {
        kn_mutex_lock(&shelf->lock);
        empty_and_unlock(pool, shelf);
    }
}

void kn_pool_trim_unless_busy(kn_pool *pool) {
    EACH_SHELF(shelf, pool) {
        if (kn_mutex_try_lock(&shelf->lock)) empty_and_unlock(pool, shelf);
    }
}

static void empty_abandoned_shelves(kn_pool *pool) {
    const double now = kn_seconds();
    EACH_SHELF(shelf, pool) {
        if (!kn_mutex_try_lock(&shelf->lock)) continue;
        if (shelf->seen_clock != shelf->clock) shelf->seen_since = now;
        shelf->seen_clock = shelf->clock;
        if (now - shelf->seen_since > ABANDONED_SECONDS)
            empty_and_unlock(pool, shelf);
        else
            kn_mutex_unlock(&shelf->lock);
    }
}

static void recycle(kn_buffer *buffer) {
    kn_shelf *shelf = buffer->shelf;
    kn_deferred_check_release(buffer->deferred_check);
    kn_buffer_drop_derived(buffer);
    if (buffer->is_derived_copy) buffer->pool->derived_bytes -= buffer->counted_bytes;
    kn_mutex_lock(&shelf->lock);
    kn_shelf_put_back(shelf, buffer);
    kn_mutex_unlock(&shelf->lock);
}

static kn_buffer *borrow(kn_pool *pool, const kn_shelf *own, const kn_wanted_buffer *wanted) {
    if (wanted->least < (pool->backend->is_host ? BORROWED_HOST_BYTES : BORROWED_GPU_BYTES))
        return NULL;
    kn_buffer *found = NULL;
    EACH_SHELF(shelf, pool) {
        if (found || shelf == own || !kn_mutex_try_lock(&shelf->lock)) continue;
        found = kn_shelf_give_away(shelf, wanted);
        kn_mutex_unlock(&shelf->lock);
    }
    return found;
}

static kn_buffer *allocate(kn_pool *pool, size_t bytes) {
    kn_buffer *buffer = kn_alloc(1, sizeof *buffer);
    if (!buffer || !bytes) return buffer;
    buffer->bytes = bytes;
    if (pool->backend->allocate(pool->device, bytes, &buffer->memory) == KN_OK) return buffer;
    kn_pool_trim(pool);
    if (pool->backend->allocate(pool->device, bytes, &buffer->memory) == KN_OK) return buffer;
    kn_free(buffer);
    return NULL;
}

static uint64_t sum_of_live(kn_pool *pool) {
    uint64_t bytes = 0;
    EACH_SHELF(shelf, pool) bytes += shelf->live_bytes;
    const uint64_t discarded = pool->discarded_bytes;
    return bytes - KN_MIN(bytes, discarded);
}

static void note_peak(kn_pool *pool) {
    const uint64_t live = sum_of_live(pool);
    uint64_t peak = pool->peak_bytes;
    while (live > peak && !atomic_compare_exchange_weak(&pool->peak_bytes, &peak, live)) continue;
}

static void shrink_below_limit(kn_pool *pool, uint64_t limit) {
    uint64_t reserved = 0;
    EACH_SHELF(shelf, pool) reserved += shelf->reserved_bytes;
    EACH_SHELF(shelf, pool) {
        kn_buffer *discarded = NULL;
        kn_mutex_lock(&shelf->lock);
        const uint64_t others = reserved - KN_MIN(reserved, shelf->reserved_bytes);
        if (reserved > limit) kn_shelf_shrink_to(shelf, limit - KN_MIN(limit, others), &discarded);
        reserved = others + shelf->reserved_bytes;
        kn_mutex_unlock(&shelf->lock);
        free_discarded(pool, discarded);
    }
}

/* Called with the shelf's lock, which it lets go of meanwhile. */
static kn_buffer *add_buffer(kn_pool *pool, kn_shelf *shelf, const kn_wanted_buffer *wanted,
                             size_t limit) {
    kn_buffer *discarded = NULL;
    const size_t bytes =
        kn_shelf_discard_outgrown(shelf, wanted, &discarded) ? wanted->rounded : wanted->least;
    const uint64_t spare = pool->backend->is_host ? kn_memory_budget() / 16 : SPARE_BYTES;
    const uint64_t bound =
        2 * KN_MAX(shelf->most_bytes, shelf->live_bytes + bytes) + KN_MIN(spare, SPARE_BYTES);
    kn_shelf_shrink_to(shelf, bound - bytes, &discarded);
    kn_mutex_unlock(&shelf->lock);
    free_discarded(pool, discarded);
    kn_buffer *buffer = borrow(pool, shelf, wanted);
    const bool is_new = !buffer;
    if (is_new && limit) shrink_below_limit(pool, limit - bytes);
    if (is_new) buffer = allocate(pool, bytes);
    kn_mutex_lock(&shelf->lock);
    if (!buffer) return NULL;
    shelf->allocations += is_new && bytes;
    if (is_new) buffer->size_class = wanted->size_class;
    kn_shelf_adopt(shelf, buffer);
    return buffer;
}

static kn_status size_up(kn_pool *pool, size_t bytes, bool is_scratch, size_t limit,
                         kn_wanted_buffer *wanted) {
    wanted->size_class = wanted->last_class = kn_shelf_size_class(bytes, &wanted->rounded);
    const uint64_t live = limit ? sum_of_live(pool) : 0;
    const uint64_t room = !limit ? UINT64_MAX : limit - KN_MIN(live, limit);
    /* Rounding up must not refuse what fits. */
    if (wanted->rounded > KN_MIN(pool->max_bytes, room))
        wanted->rounded = kn_round_up(bytes, KN_ALIGNMENT);
    if (wanted->rounded > pool->max_bytes) {
        return kn_fail(KN_ERROR_MEMORY, "%s cannot hold a buffer of %zu bytes; its largest is %llu",
                       pool->name, bytes, (unsigned long long)pool->max_bytes);
    }
    if (wanted->rounded > room) {
        return kn_fail(KN_ERROR_MEMORY,
                       "out of memory on %s: %zu bytes more are needed, %llu are in use, and "
                       "KILN_MEMORY_LIMIT is %zu",
                       pool->name, bytes, (unsigned long long)live, limit);
    }
    wanted->least = bytes < LARGE_BYTES ? wanted->rounded : kn_round_up(bytes, KN_ALIGNMENT);
    wanted->is_tight = limit || kn_has_own_allocator();
    if (wanted->is_tight) return KN_OK;
    if (is_scratch)
        wanted->size_class = wanted->last_class = KN_SCRATCH_CLASS;
    else if (bytes >= FLEXIBLE_BYTES)
        wanted->last_class =
            KN_MIN(wanted->size_class + KN_CLASSES_PER_DOUBLING, KN_SCRATCH_CLASS - 1);
    return KN_OK;
}

static kn_buffer *take_room(const kn_buffer *source, uint64_t bytes, bool replaces);

static kn_buffer *take_wanted(kn_pool *pool, const kn_wanted_buffer *wanted, size_t limit) {
    kn_shelf *shelf = own_shelf(pool);
    kn_buffer *discarded = NULL;
    kn_mutex_lock(&shelf->lock);
    const bool ends_period = ++shelf->clock % TAKES_PER_PERIOD == 0;
    if (ends_period) kn_shelf_discard_stale(shelf, TAKES_PER_PERIOD, &discarded);
    kn_buffer *buffer = kn_shelf_take(shelf, wanted);
    if (!buffer) buffer = add_buffer(pool, shelf, wanted, limit);
    if (buffer) {
        *buffer = (kn_buffer){.references = 1,
                              .memory = buffer->memory,
                              .bytes = buffer->bytes,
                              .pool = pool,
                              .writer = buffer->writer,
                              .users = buffer->users,
                              .recycle = recycle,
                              .discarded_bytes = &pool->discarded_bytes,
                              .take_room = take_room,
                              .shelf = shelf,
                              .size_class = buffer->size_class,
                              .counted_bytes = KN_MIN(buffer->bytes, wanted->rounded),
                              .filled_at = buffer->filled_at};
        if (kn_shelf_count_live(shelf, buffer) || buffer->counted_bytes >= LEAST_NOTED_BYTES)
            note_peak(pool);
    }
    kn_mutex_unlock(&shelf->lock);
    free_discarded(pool, discarded);
    if (ends_period) empty_abandoned_shelves(pool);
    return buffer;
}

static kn_buffer *take(kn_pool *pool, size_t bytes, bool is_scratch) {
    const size_t limit = kn_memory_limit();
    kn_wanted_buffer wanted = {0};
    if (limit) kn_mutex_lock(&pool->limit_lock);
    kn_buffer *buffer =
        size_up(pool, KN_MIN(bytes, (size_t)PTRDIFF_MAX + 1), is_scratch, limit, &wanted) == KN_OK
            ? take_wanted(pool, &wanted, limit)
            : NULL;
    if (limit) kn_mutex_unlock(&pool->limit_lock);
    if (!buffer || kn_order_write(buffer) == KN_OK) return buffer;
    kn_buffer_release(buffer);
    return NULL;
}

/* Nothing takes a copy's memory back, so under a limit it leaves most of the room to the work. A
 * replaced value can come back at any time, so under a limit none is. */
static kn_buffer *take_room(const kn_buffer *source, uint64_t bytes, bool replaces) {
    kn_pool *pool = source->pool;
    const uint64_t limit = kn_memory_limit();
    const bool fits = replaces ? !limit && !kn_has_own_allocator() && kn_can_discard_pages()
                               : pool->derived_bytes + bytes <= MAX_DERIVED_BYTES &&
                                     (!limit || sum_of_live(pool) + bytes <= limit / 4);
    kn_buffer *buffer = fits ? take(pool, (size_t)bytes, false) : NULL;
    if (!buffer || replaces) return buffer;
    buffer->is_derived_copy = true;
    pool->derived_bytes += buffer->counted_bytes;
    return buffer;
}

kn_buffer *kn_pool_take(kn_pool *pool, size_t bytes) {
    return take(pool, bytes, false);
}

kn_buffer *kn_pool_take_scratch(kn_pool *pool, size_t bytes) {
    return take(pool, bytes, true);
}

void kn_pool_get_stats(kn_pool *pool, kn_device_stats *stats) {
    EACH_SHELF(shelf, pool) {
        kn_mutex_lock(&shelf->lock);
        stats->allocations += shelf->allocations;
        stats->live_bytes += shelf->live_bytes;
        stats->reserved_bytes += shelf->reserved_bytes;
        kn_mutex_unlock(&shelf->lock);
    }
    const uint64_t discarded = pool->discarded_bytes;
    stats->live_bytes -= KN_MIN(stats->live_bytes, discarded);
    stats->reserved_bytes -= KN_MIN(stats->reserved_bytes, discarded);
    note_peak(pool);
    stats->peak_bytes = KN_MAX(pool->peak_bytes, stats->live_bytes);
}

void kn_pool_reset_peak(kn_pool *pool) {
    pool->peak_bytes = sum_of_live(pool);
    EACH_SHELF(shelf, pool) {
        kn_mutex_lock(&shelf->lock);
        shelf->peak_bytes = shelf->live_bytes;
        kn_mutex_unlock(&shelf->lock);
    }
}
