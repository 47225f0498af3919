/* Finds a plan by its key. On a miss it tries the templates of the key's family, and else compiles;
 * a family's second compile and later ones leave a template. The lock is held to link and unlink,
 * never to compare, compile or free. */
#include "runtime/plan_cache.h"

#include "base/hash.h"
#include "base/settings.h"
#include "runtime/host_time.h"

/* A back end's form of a program takes about as much again as the program. */
#define PREPARED_FACTOR 2

static void touch(kn_cache_entry *entry) {
    if (!atomic_load_explicit(&entry->is_used, memory_order_relaxed))
        atomic_store_explicit(&entry->is_used, true, memory_order_relaxed);
}

/* A plan that is evicted while it runs stays until its queue puts another in its place. */
void kn_plan_cache_put_back(kn_plan_cache *cache, kn_cached_plan *plan) {
    if (!plan->entry.is_evicted)
        plan = atomic_exchange(kn_recent_plan_place(&cache->entries, kn_own_queue(), plan->hash),
                               plan);
    if (plan) kn_cache_entry_release(&plan->entry);
}

static bool has_structure(const kn_plan_family *family, const kn_graph_key *key) {
    return kn_words_equal(&key->structure, family->structure, family->word_count);
}

static size_t mention_bytes(const kn_graph_key *key) {
    return key->mentions.count * sizeof *key->mentions.items;
}

static bool has_key(const kn_cached_plan *plan, const kn_graph_key *key) {
    return kn_words_equal(&key->numbers, plan->numbers, plan->number_count) &&
           has_structure(plan->entry.family, key) &&
           memcmp(plan->numbers + plan->number_count, key->mentions.items, mention_bytes(key)) == 0;
}

/* By the hash alone. A new reference, or NULL. */
static kn_cached_plan *find_plan(kn_plan_cache *cache, uint64_t hash) {
    kn_cached_plan *plan =
        atomic_exchange(kn_recent_plan_place(&cache->entries, kn_own_queue(), hash), NULL);
    if (plan && plan->hash == hash) return plan;
    if (plan) kn_cache_entry_release(&plan->entry);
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
    kn_cached_template *templates[KN_MAX_TEMPLATES];
    int count;
} relatives;

static void release_templates(relatives *found) {
    while (found->count) kn_cache_entry_release(&found->templates[--found->count]->entry);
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
    kn_plan_family_release(found.family);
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
    kn_cached_template *used = found->templates[tried - 1];
    kn_mutex_lock(&order->cache->lock);
    order->cache->instances++;
    if (kn_promote_template(found->family, used)) touch(&used->entry);
    kn_mutex_unlock(&order->cache->lock);
    kn_log_line(KN_LOG_INFO, "new plan on %s from a template: %d kernels", order->target->name,
                plan->program.call_count);
    return KN_OK;
}

static void add(kn_plan_cache *cache, kn_cache_entry *entry, const kn_backend *backend) {
    kn_cache_entry *evicted = NULL;
    kn_mutex_lock(&cache->lock);
    kn_insert_entry(&cache->entries, entry, backend->is_host, &evicted);
    kn_mutex_unlock(&cache->lock);
    kn_release_evicted(evicted);
}

static kn_status compile_with_template(const plan_order *order, const relatives *found) {
    kn_plan_family *family = found->family;
    const kn_template *earlier[KN_MAX_TEMPLATES];
    for (int i = 0; i < found->count; i++) earlier[i] = found->templates[i]->form;
    kn_cached_template *made = kn_alloc(1, sizeof *made);
    if (!made) return KN_ERROR_MEMORY;
    made->entry = (kn_cache_entry){.references = 1, .is_template = true, .family = family};
    atomic_fetch_add(&family->references, 1);
    const kn_status status = kn_compile_with_template(
        order->request, order->target, earlier, found->count, &order->plan->plan, &made->form);
    if (made->form) {
        made->entry.bytes = kn_template_bytes(made->form);
        add(order->cache, &made->entry, order->plan->backend);
    }
    kn_cache_entry_release(&made->entry);
    return status;
}

static kn_status make_plan(const plan_order *order, uint64_t structure_hash) {
    kn_cached_plan *plan = order->plan;
    relatives found = find_relatives(order->cache, structure_hash, order->key);
    plan->entry.family = found.family ? found.family : new_family(structure_hash, order->key);
    if (!plan->entry.family) return KN_ERROR_MEMORY;
    bool fits;
    kn_status status = try_templates(order, &found, &fits);
    if (status == KN_OK && !fits) {
        status = found.family ? compile_with_template(order, &found)
                              : kn_compile(order->request, order->target, &plan->plan);
    }
    release_templates(&found);
    KN_TRY(status);
    plan->entry.is_instance = fits;
    plan->entry.bytes = sizeof *plan + plan->number_count * sizeof(uint64_t) +
                        mention_bytes(order->key) + PREPARED_FACTOR * kn_plan_bytes(&plan->plan);
    if (!plan->plan.program.call_count) return KN_OK;
    if (plan->backend->download_early) KN_TRY(kn_find_early_results(&plan->plan));
    void *executable = NULL;
    KN_TRY(plan->backend->prepare(plan->device, &plan->plan.program, &executable,
                                  &plan->workspace_bytes));
    plan->executable = executable;
    if (plan->backend->extra_bytes) plan->entry.bytes += plan->backend->extra_bytes(executable);
    return KN_OK;
}

kn_cached_plan *kn_plan_cache_get(kn_plan_cache *cache, const kn_graph_key *key,
                                  kn_request *request, const kn_target *target,
                                  const kn_backend *backend, void *device) {
    const size_t number_bytes = key->numbers.count * sizeof(uint64_t);
    const uint64_t structure_hash =
        kn_hash_bytes(key->structure.items, key->structure.count * sizeof(uint64_t));
    const uint64_t hash =
        kn_hash_word(kn_hash_word(structure_hash, kn_hash_bytes(key->numbers.items, number_bytes)),
                     kn_hash_bytes(key->mentions.items, mention_bytes(key) / 8 * 8));
    kn_cached_plan *plan = find_plan(cache, hash);
    if (plan && has_key(plan, key)) {
        touch(&plan->entry);
        return plan;
    }
    if (plan) kn_cache_entry_release(&plan->entry);

    /* Two threads may both make it. The later one's is found from then on, and the other ages. */
    plan = kn_alloc(1, sizeof *plan + number_bytes + mention_bytes(key));
    if (!plan) return NULL;
    *plan = (kn_cached_plan){.entry.references = 1,
                             .backend = backend,
                             .device = device,
                             .hash = hash,
                             .number_count = key->numbers.count};
    if (number_bytes) memcpy(plan->numbers, key->numbers.items, number_bytes);
    memcpy(plan->numbers + plan->number_count, key->mentions.items, mention_bytes(key));
    const kn_host_phase outer = kn_enter_host_phase(KN_HOST_COMPILING);
    const kn_status status =
        make_plan(&(plan_order){cache, key, request, target, plan}, structure_hash);
    if (status == KN_OK)
        add(cache, &plan->entry, backend);
    else
        kn_cache_entry_release(&plan->entry);
    kn_enter_host_phase(outer);
    return status == KN_OK ? plan : NULL;
}

static void clear_and_unlock(kn_plan_cache *cache) {
    kn_cache_entry *evicted = NULL;
    while (cache->entries.oldest) kn_evict_entry(&cache->entries, cache->entries.oldest, &evicted);
    kn_mutex_unlock(&cache->lock);
    kn_release_evicted(evicted);
}

void kn_plan_cache_clear(kn_plan_cache *cache) {
    kn_mutex_lock(&cache->lock);
    clear_and_unlock(cache);
}

void kn_plan_cache_clear_unless_busy(kn_plan_cache *cache) {
    if (kn_mutex_try_lock(&cache->lock)) clear_and_unlock(cache);
}
