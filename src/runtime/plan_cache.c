/* Finds a plan by its key. On a miss it tries the templates of the key's family, and else compiles;
 * a family's second compile and later ones leave a template. Entries that were not used lately go
 * (second-chance eviction). The lock is held to link and unlink, never to compare, compile or free.
 */
#include "runtime/plan_cache.h"

#include "base/hash.h"
#include "base/settings.h"
#include "runtime/host_time.h"
#include "runtime/memory_block.h"

#define MAX_BYTES ((size_t)128 << 20)
#define MAX_ENTRIES 2048
#define SHARE_OF_BUDGET 4

/* So many stay whatever their size. */
#define LEAST_ENTRIES 4

/* One for each way in which a family's sizes change the compiler's choices. */
#define MAX_TEMPLATES 16

/* A back end's form of a program takes about as much again as the program. */
#define PREPARED_FACTOR 2

typedef struct cached_template {
    kn_cache_entry entry;
    kn_template *form;
} cached_template;

typedef struct kn_plan_family {
    atomic_int references;
    int entry_count; /* in the cache, which lists it while there are any */
    struct kn_plan_family *same_bucket;
    cached_template *templates[MAX_TEMPLATES]; /* the last that fitted comes first */
    int template_count;
    uint64_t hash;
    size_t word_count;
    uint64_t structure[];
} kn_plan_family;

static void release_family(kn_plan_family *family) {
    if (family && atomic_fetch_sub(&family->references, 1) == 1) kn_free(family);
}

static void release(kn_cache_entry *entry) {
    if (atomic_fetch_sub(&entry->references, 1) != 1) return;
    if (entry->is_template) {
        kn_template_free(((cached_template *)entry)->form);
    } else {
        kn_cached_plan *plan = (kn_cached_plan *)entry;
        if (plan->executable) plan->backend->discard(plan->device, plan->executable);
        kn_plan_free(&plan->plan);
    }
    release_family(entry->family);
    kn_free(entry);
}

/* Evicted entries wait in a list that runs through `older`. */
static void release_all(kn_cache_entry *evicted) {
    for (kn_cache_entry *next; evicted; evicted = next) {
        next = evicted->older;
        release(evicted);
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

static void touch(kn_cache_entry *entry) {
    if (!atomic_load_explicit(&entry->is_used, memory_order_relaxed))
        atomic_store_explicit(&entry->is_used, true, memory_order_relaxed);
}

static _Atomic(kn_cached_plan *) *recent_place(kn_plan_entries *all, int queue, uint64_t hash) {
    return &all->recent[queue][hash / KN_PLAN_BUCKETS % KN_RECENT_PLANS];
}

/* A plan that is evicted while it runs stays until its queue puts another in its place. */
void kn_plan_cache_put_back(kn_plan_cache *cache, kn_cached_plan *plan) {
    if (!plan->entry.is_evicted)
        plan = atomic_exchange(recent_place(&cache->entries, kn_own_queue(), plan->hash), plan);
    if (plan) release(&plan->entry);
}

static size_t bytes_of(const kn_plan_family *family) {
    return sizeof *family + family->word_count * sizeof(uint64_t);
}

/* False if the family no longer has it. */
static bool take_out_template(kn_plan_family *family, const cached_template *which) {
    int kept = 0;
    for (int i = 0; i < family->template_count; i++) {
        if (family->templates[i] != which) family->templates[kept++] = family->templates[i];
    }
    const bool was_there = kept < family->template_count;
    family->template_count = kept;
    return was_there;
}

static void put_template_first(kn_plan_family *family, cached_template *which) {
    for (int i = family->template_count++; i > 0; i--)
        family->templates[i] = family->templates[i - 1];
    family->templates[0] = which;
}

static void evict(kn_plan_entries *all, kn_cache_entry *entry, kn_cache_entry **evicted) {
    kn_plan_family *family = entry->family;
    if (entry->is_template) {
        take_out_template(family, (cached_template *)entry);
    } else {
        kn_cached_plan *plan = (kn_cached_plan *)entry;
        entry->is_evicted = true;
        for (int queue = 0; queue < KN_QUEUE_COUNT; queue++) {
            _Atomic(kn_cached_plan *) *place = recent_place(all, queue, plan->hash);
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

static void insert(kn_plan_entries *all, kn_cache_entry *entry, kn_cache_entry **evicted) {
    kn_plan_family *family = entry->family;
    if (family->entry_count++ == 0) {
        kn_plan_family **bucket = &all->families[family->hash % KN_PLAN_BUCKETS];
        family->same_bucket = *bucket;
        *bucket = family;
        all->bytes += bytes_of(family);
    }
    if (entry->is_template) {
        if (family->template_count == MAX_TEMPLATES)
            evict(all, &family->templates[MAX_TEMPLATES - 1]->entry, evicted);
        put_template_first(family, (cached_template *)entry);
    } else {
        kn_cached_plan *plan = (kn_cached_plan *)entry;
        plan->same_bucket = all->plans[plan->hash % KN_PLAN_BUCKETS];
        all->plans[plan->hash % KN_PLAN_BUCKETS] = plan;
    }
    atomic_fetch_add(&entry->references, 1);
    join_order(all, entry);
    all->count++;
    all->bytes += entry->bytes;
    const size_t most = KN_MIN(MAX_BYTES, kn_memory_budget() / SHARE_OF_BUDGET);
    int64_t chances = (int64_t)all->count;
    while (all->count > MAX_ENTRIES || (all->count > LEAST_ENTRIES && all->bytes > most)) {
        kn_cache_entry *oldest = all->oldest;
        if (oldest != entry && !(chances-- > 0 && atomic_exchange(&oldest->is_used, false))) {
            evict(all, oldest, evicted);
            continue;
        }
        leave_order(all, oldest);
        join_order(all, oldest);
    }
}

static bool has_structure(const kn_plan_family *family, const kn_graph_key *key) {
    return kn_words_equal(&key->structure, family->structure, family->word_count);
}

/* By the hash alone. A new reference, or NULL. */
static kn_cached_plan *find_plan(kn_plan_cache *cache, uint64_t hash) {
    kn_cached_plan *plan =
        atomic_exchange(recent_place(&cache->entries, kn_own_queue(), hash), NULL);
    if (plan && plan->hash == hash) return plan;
    if (plan) release(&plan->entry);
    kn_mutex_lock(&cache->lock);
    plan = cache->entries.plans[hash % KN_PLAN_BUCKETS];
    while (plan && plan->hash != hash) plan = plan->same_bucket;
    if (plan) atomic_fetch_add(&plan->entry.references, 1);
    kn_mutex_unlock(&cache->lock);
    return plan;
}

/* A family as it was at one instant, with a reference to it and to each template. */
typedef struct relatives {
    kn_plan_family *family;
    cached_template *templates[MAX_TEMPLATES];
    int count;
} relatives;

static void release_templates(relatives *found) {
    while (found->count) release(&found->templates[--found->count]->entry);
}

static relatives find_relatives(kn_plan_cache *cache, uint64_t hash, const kn_graph_key *key) {
    kn_mutex_lock(&cache->lock);
    cache->misses++;
    relatives found = {.family = cache->entries.families[hash % KN_PLAN_BUCKETS]};
    while (found.family && found.family->hash != hash) found.family = found.family->same_bucket;
    if (found.family) atomic_fetch_add(&found.family->references, 1);
    for (; found.family && found.count < found.family->template_count; found.count++) {
        found.templates[found.count] = found.family->templates[found.count];
        atomic_fetch_add(&found.templates[found.count]->entry.references, 1);
    }
    kn_mutex_unlock(&cache->lock);
    if (!found.family || has_structure(found.family, key)) return found;
    release_templates(&found);
    release_family(found.family);
    return (relatives){0};
}

static kn_plan_family *new_family(uint64_t hash, const kn_graph_key *key) {
    const size_t bytes = key->structure.count * sizeof(uint64_t);
    kn_plan_family *family = kn_alloc(1, sizeof *family + bytes);
    if (!family) return NULL;
    *family = (kn_plan_family){.references = 1, .hash = hash, .word_count = key->structure.count};
    memcpy(family->structure, key->structure.items, bytes);
    return family;
}

/* What making one plan works with. */
typedef struct plan_order {
    kn_plan_cache *cache;
    const kn_graph_key *key;
    kn_request *request;
    const kn_target *target;
    kn_cached_plan *plan;
} plan_order;

static kn_status try_templates(const plan_order *order, const relatives *found, bool *fits) {
    kn_plan *plan = &order->plan->plan;
    int tried = 0;
    for (*fits = false; tried < found->count && !*fits; tried++) {
        KN_TRY(kn_instantiate(found->templates[tried]->form, order->request, order->key,
                              order->target, plan, fits));
    }
    if (!*fits) return KN_OK;
    cached_template *used = found->templates[tried - 1];
    kn_mutex_lock(&order->cache->lock);
    order->cache->instances++;
    if (take_out_template(found->family, used)) {
        put_template_first(found->family, used);
        touch(&used->entry);
    }
    kn_mutex_unlock(&order->cache->lock);
    kn_log_line(KN_LOG_INFO, "new plan on %s from a template: %d kernels", order->target->name,
                plan->program.call_count);
    return KN_OK;
}

static void add(kn_plan_cache *cache, kn_cache_entry *entry) {
    kn_cache_entry *evicted = NULL;
    kn_mutex_lock(&cache->lock);
    insert(&cache->entries, entry, &evicted);
    kn_mutex_unlock(&cache->lock);
    release_all(evicted);
}

static kn_status compile_with_template(const plan_order *order, kn_plan_family *family) {
    cached_template *made = kn_alloc(1, sizeof *made);
    if (!made) return KN_ERROR_MEMORY;
    made->entry = (kn_cache_entry){.references = 1, .is_template = true, .family = family};
    atomic_fetch_add(&family->references, 1);
    const kn_status status =
        kn_compile_with_template(order->request, order->target, &order->plan->plan, &made->form);
    if (made->form) {
        made->entry.bytes = kn_template_bytes(made->form);
        add(order->cache, &made->entry);
    }
    release(&made->entry);
    return status;
}

static kn_status make_plan(const plan_order *order, uint64_t structure_hash) {
    kn_cached_plan *plan = order->plan;
    relatives found = find_relatives(order->cache, structure_hash, order->key);
    plan->entry.family = found.family ? found.family : new_family(structure_hash, order->key);
    if (!plan->entry.family) return KN_ERROR_MEMORY;
    bool fits;
    const kn_status status = try_templates(order, &found, &fits);
    release_templates(&found);
    KN_TRY(status);
    if (!found.family) KN_TRY(kn_compile(order->request, order->target, &plan->plan));
    if (found.family && !fits) KN_TRY(compile_with_template(order, found.family));
    plan->entry.bytes = sizeof *plan + plan->number_count * sizeof(uint64_t) +
                        PREPARED_FACTOR * kn_plan_bytes(&plan->plan);
    if (!plan->plan.program.call_count) return KN_OK;
    void *executable = NULL;
    KN_TRY(plan->backend->prepare(plan->device, &plan->plan.program, &executable,
                                  &plan->workspace_bytes));
    plan->executable = executable;
    return KN_OK;
}

kn_cached_plan *kn_plan_cache_get(kn_plan_cache *cache, const kn_graph_key *key,
                                  kn_request *request, const kn_target *target,
                                  const kn_backend *backend, void *device) {
    const size_t number_bytes = key->numbers.count * sizeof(uint64_t);
    const uint64_t structure_hash =
        kn_hash_bytes(key->structure.items, key->structure.count * sizeof(uint64_t));
    const uint64_t hash =
        kn_hash_word(structure_hash, kn_hash_bytes(key->numbers.items, number_bytes));
    kn_cached_plan *plan = find_plan(cache, hash);
    if (plan && kn_words_equal(&key->numbers, plan->numbers, plan->number_count) &&
        has_structure(plan->entry.family, key)) {
        touch(&plan->entry);
        return plan;
    }
    if (plan) release(&plan->entry);

    /* Two threads may both make it. The later one's is found from then on, and the other ages. */
    plan = kn_alloc(1, sizeof *plan + number_bytes);
    if (!plan) return NULL;
    *plan = (kn_cached_plan){.entry.references = 1,
                             .backend = backend,
                             .device = device,
                             .hash = hash,
                             .number_count = key->numbers.count};
    if (number_bytes) memcpy(plan->numbers, key->numbers.items, number_bytes);
    const kn_host_phase outer = kn_enter_host_phase(KN_HOST_COMPILING);
    const kn_status status =
        make_plan(&(plan_order){cache, key, request, target, plan}, structure_hash);
    if (status == KN_OK)
        add(cache, &plan->entry);
    else
        release(&plan->entry);
    kn_enter_host_phase(outer);
    return status == KN_OK ? plan : NULL;
}

static void clear_and_unlock(kn_plan_cache *cache) {
    kn_cache_entry *evicted = NULL;
    while (cache->entries.oldest) evict(&cache->entries, cache->entries.oldest, &evicted);
    kn_mutex_unlock(&cache->lock);
    release_all(evicted);
}

void kn_plan_cache_clear(kn_plan_cache *cache) {
    kn_mutex_lock(&cache->lock);
    clear_and_unlock(cache);
}

void kn_plan_cache_clear_unless_busy(kn_plan_cache *cache) {
    if (kn_mutex_try_lock(&cache->lock)) clear_and_unlock(cache);
}
