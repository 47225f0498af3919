/* Keeps the plan cache within its bounds: entries that were not used lately go (second-chance
 * eviction). */
#include "runtime/plan_entries.h"

#include "runtime/memory_block.h"

/* A GPU's plans take longer to prepare, and the host has no tensors of theirs to hold. */
#define MAX_HOST_BYTES ((size_t)128 << 20)
#define MAX_GPU_BYTES ((size_t)256 << 20)
#define MAX_ENTRIES 2048
#define SHARE_OF_BUDGET 4

/* So many stay whatever their size. */
#define LEAST_ENTRIES 4

/* In a full cache, only one of so many new instances is not the next to go. Otherwise a cycle of
 * sizes that is just too long would lose each plan before its next use. */
#define INSTANCES_FOR_ONE_KEPT 4

void kn_plan_family_release(kn_plan_family *family) {
    if (family && atomic_fetch_sub(&family->references, 1) == 1) kn_free(family);
}

void kn_cache_entry_release(kn_cache_entry *entry) {
    if (atomic_fetch_sub(&entry->references, 1) != 1) return;
    if (entry->is_template) {
        kn_template_free(((kn_cached_template *)entry)->form);
    } else {
        kn_cached_plan *plan = (kn_cached_plan *)entry;
        if (plan->executable) plan->backend->discard(plan->device, plan->executable);
        kn_plan_free(&plan->plan);
    }
    kn_plan_family_release(entry->family);
    kn_free(entry);
}

void kn_release_evicted(kn_cache_entry *evicted) {
    for (kn_cache_entry *next; evicted; evicted = next) {
        next = evicted->older;
        kn_cache_entry_release(evicted);
    }
}

static void leave_order(kn_plan_entries *all, const kn_cache_entry *entry) {
    *(entry->newer ? &entry->newer->older : &all->newest) = entry->older;
    *(entry->older ? &entry->older->newer : &all->oldest) = entry->newer;
}

static void join_order(kn_plan_entries *all, kn_cache_entry *entry) {
    entry->newer = NULL;
    entry->older = all->newest;
    *(all->newest ? &all->newest->newer : &all->oldest) = entry;
    all->newest = entry;
}

static void make_oldest(kn_plan_entries *all, kn_cache_entry *entry) {
    leave_order(all, entry);
    entry->older = NULL;
    entry->newer = all->oldest;
    *(all->oldest ? &all->oldest->older : &all->newest) = entry;
    all->oldest = entry;
}

static size_t bytes_of(const kn_plan_family *family) {
    return sizeof *family + family->word_count * sizeof(uint64_t);
}

/* False if the family no longer has it. */
static bool take_out_template(kn_plan_family *family, const kn_cached_template *which) {
    int kept = 0;
    for (int i = 0; i < family->template_count; i++) {
        if (family->templates[i] != which) family->templates[kept++] = family->templates[i];
    }
    const bool was_there = kept < family->template_count;
    family->template_count = kept;
    return was_there;
}

static void put_template_first(kn_plan_family *family, kn_cached_template *which) {
    for (int i = family->template_count++; i > 0; i--)
        family->templates[i] = family->templates[i - 1];
    family->templates[0] = which;
}

void kn_evict_entry(kn_plan_entries *all, kn_cache_entry *entry, kn_cache_entry **evicted) {
    kn_plan_family *family = entry->family;
    if (entry->is_template) {
        take_out_template(family, (kn_cached_template *)entry);
    } else {
        kn_cached_plan *plan = (kn_cached_plan *)entry;
        entry->is_evicted = true;
        for (int queue = 0; queue < KN_QUEUE_COUNT; queue++) {
            _Atomic(kn_cached_plan *) *place = kn_recent_plan_place(all, queue, plan->hash);
            if (*place == plan &&
                atomic_compare_exchange_strong(place, &(kn_cached_plan *){plan}, NULL))
                atomic_fetch_sub(&entry->references, 1);
        }
        kn_cached_plan **link = &all->plans[plan->hash % KN_PLAN_BUCKETS];
        while (*link != plan) link = &(*link)->same_bucket;
        *link = plan->same_bucket;
    }
    if (--family->entry_count == 0) {
        kn_plan_family **link = &all->families[family->hash % KN_PLAN_BUCKETS];
        while (*link != family) link = &(*link)->same_bucket;
        *link = family->same_bucket;
        all->bytes -= bytes_of(family);
    }
    leave_order(all, entry);
    all->count--;
    all->bytes -= entry->bytes;
    entry->older = *evicted;
    *evicted = entry;
}

void kn_insert_entry(kn_plan_entries *all, kn_cache_entry *entry, bool is_host,
                     kn_cache_entry **evicted) {
    kn_plan_family *family = entry->family;
    if (family->entry_count++ == 0) {
        kn_plan_family **bucket = &all->families[family->hash % KN_PLAN_BUCKETS];
        family->same_bucket = *bucket;
        *bucket = family;
        all->bytes += bytes_of(family);
    }
    if (entry->is_template) {
        if (family->template_count == KN_MAX_TEMPLATES)
            kn_evict_entry(all, &family->templates[KN_MAX_TEMPLATES - 1]->entry, evicted);
        put_template_first(family, (kn_cached_template *)entry);
    } else {
        kn_cached_plan *plan = (kn_cached_plan *)entry;
        plan->same_bucket = all->plans[plan->hash % KN_PLAN_BUCKETS];
        all->plans[plan->hash % KN_PLAN_BUCKETS] = plan;
    }
    atomic_fetch_add(&entry->references, 1);
    join_order(all, entry);
    all->count++;
    all->bytes += entry->bytes;
    const size_t most =
        KN_MIN(is_host ? MAX_HOST_BYTES : MAX_GPU_BYTES, kn_memory_budget() / SHARE_OF_BUDGET);
    const size_t count = all->count;
    int64_t chances = (int64_t)count;
    while (all->count > MAX_ENTRIES || (all->count > LEAST_ENTRIES && all->bytes > most)) {
        kn_cache_entry *oldest = all->oldest;
        if (oldest != entry && !(chances-- > 0 && atomic_exchange(&oldest->is_used, false))) {
            kn_evict_entry(all, oldest, evicted);
            continue;
        }
        leave_order(all, oldest);
        join_order(all, oldest);
    }
    if (entry->is_instance && all->count < count && ++all->displacements % INSTANCES_FOR_ONE_KEPT)
        make_oldest(all, entry);
}

bool kn_promote_template(kn_plan_family *family, kn_cached_template *which) {
    if (!take_out_template(family, which)) return false;
    put_template_first(family, which);
    return true;
}
