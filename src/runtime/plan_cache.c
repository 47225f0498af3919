/* Finds a plan by its key, compiles it on a miss, and evicts the least recently used. */
#include "runtime/plan_cache.h"

#include "base/hash.h"
#include "runtime/host_time.h"
#include "runtime/memory_block.h"

/* A plan's size is about proportional to its key's. */
#define MAX_KEY_WORDS ((size_t)2 << 20)
#define BUDGET_PER_PLAN ((size_t)128 << 10)
#define LEAST_PLANS 8

void kn_cached_plan_release(kn_cached_plan *plan) {
    if (atomic_fetch_sub(&plan->references, 1) != 1) return;
    if (plan->executable) plan->backend->discard(plan->device, plan->executable);
    kn_plan_free(&plan->plan);
    kn_free(plan->key);
    kn_free(plan);
}

static kn_cached_plan *find(kn_plan_cache *cache, uint64_t hash, const kn_plan_key *key) {
    for (size_t i = 0; i < cache->count; i++) {
        if (cache->hashes[i] != hash) continue;
        kn_cached_plan *plan = cache->plans[i];
        if (plan->key_words != key->count ||
            memcmp(plan->key, key->items, key->count * sizeof(uint64_t)) != 0)
            continue;
        plan->last_use = cache->clock++;
        atomic_fetch_add(&plan->references, 1);
        return plan;
    }
    return NULL;
}

static void evict_least_recent(kn_plan_cache *cache) {
    size_t oldest = 0;
    for (size_t i = 1; i < cache->count; i++) {
        if (cache->plans[i]->last_use < cache->plans[oldest]->last_use) oldest = i;
    }
    cache->key_words -= cache->plans[oldest]->key_words;
    kn_cached_plan_release(cache->plans[oldest]);
    cache->count--;
    cache->plans[oldest] = cache->plans[cache->count];
    cache->hashes[oldest] = cache->hashes[cache->count];
}

static void insert(kn_plan_cache *cache, uint64_t hash, kn_cached_plan *plan) {
    const size_t affordable = KN_MAX(kn_memory_budget() / BUDGET_PER_PLAN, LEAST_PLANS);
    while (cache->count >= KN_MIN(affordable, KN_MAX_PLANS) ||
           (cache->count && cache->key_words + plan->key_words > MAX_KEY_WORDS)) {
        evict_least_recent(cache);
    }
    atomic_fetch_add(&plan->references, 1);
    plan->last_use = cache->clock++;
    cache->key_words += plan->key_words;
    cache->hashes[cache->count] = hash;
    cache->plans[cache->count++] = plan;
}

static kn_status build(kn_cached_plan *plan, const kn_plan_key *key, kn_request *request,
                       const kn_target *target) {
    plan->key = kn_alloc(key->count, sizeof(uint64_t));
    if (!plan->key) return KN_ERROR_MEMORY;
    plan->key_words = key->count;
    memcpy(plan->key, key->items, key->count * sizeof(uint64_t));
    KN_TRY(kn_compile(request, target, &plan->plan));
    if (!plan->plan.program.kernel_count) return KN_OK;
    void *executable = NULL;
    KN_TRY(plan->backend->prepare(plan->device, &plan->plan.program, &executable,
                                  &plan->workspace_bytes));
    plan->executable = executable;
    return KN_OK;
}

kn_cached_plan *kn_plan_cache_get(kn_plan_cache *cache, const kn_plan_key *key, kn_request *request,
                                  const kn_target *target, const kn_backend *backend,
                                  void *device) {
    const uint64_t hash = kn_hash_bytes(key->items, key->count * sizeof(uint64_t));
    kn_mutex_lock(&cache->lock);
    kn_cached_plan *plan = find(cache, hash, key);
    cache->misses += !plan;
    kn_mutex_unlock(&cache->lock);
    if (plan) return plan;

    /* Compiling holds no lock, so two threads may both do it; the first one's plan stays. */
    plan = kn_alloc(1, sizeof *plan);
    if (!plan) return NULL;
    *plan = (kn_cached_plan){.references = 1, .backend = backend, .device = device};
    const kn_host_phase outer = kn_enter_host_phase(KN_HOST_COMPILING);
    const kn_status status = build(plan, key, request, target);
    kn_enter_host_phase(outer);
    if (status != KN_OK) {
        kn_cached_plan_release(plan);
        return NULL;
    }
    kn_mutex_lock(&cache->lock);
    kn_cached_plan *rival = find(cache, hash, key);
    if (!rival) insert(cache, hash, plan);
    kn_mutex_unlock(&cache->lock);
    if (rival) kn_cached_plan_release(plan);
    return rival ? rival : plan;
}

void kn_plan_cache_clear(kn_plan_cache *cache) {
    kn_mutex_lock(&cache->lock);
    while (cache->count) evict_least_recent(cache);
    kn_mutex_unlock(&cache->lock);
}

void kn_plan_cache_clear_unless_busy(kn_plan_cache *cache) {
    if (!kn_mutex_try_lock(&cache->lock)) return;
    while (cache->count) evict_least_recent(cache);
    kn_mutex_unlock(&cache->lock);
}
