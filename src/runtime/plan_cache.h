/* A device's plans and templates, shared by all threads and bounded in bytes. */
#ifndef KILN_RUNTIME_PLAN_CACHE_H
#define KILN_RUNTIME_PLAN_CACHE_H

#include "base/threads.h"
#include "compile/template/template.h"

#define KN_PLAN_BUCKETS 256
#define KN_RECENT_PLANS 16

/* The first member of a cached plan and of a cached template. */
typedef struct kn_cache_entry {
    atomic_int references;
    bool is_template;
    atomic_bool is_used; /* since eviction last came by */
    atomic_bool is_evicted;
    struct kn_plan_family *family; /* all whose keys have the same structure; counted */
    struct kn_cache_entry *newer, *older;
    size_t bytes;
} kn_cache_entry;

typedef struct kn_cached_plan {
    kn_cache_entry entry;
    kn_plan plan;
    const kn_backend *backend;
    void *device, *executable;
    size_t workspace_bytes;
    struct kn_cached_plan *same_bucket;
    uint64_t hash;
    size_t number_count;
    uint64_t numbers[];
} kn_cached_plan;

typedef struct kn_plan_entries {
    kn_cached_plan *plans[KN_PLAN_BUCKETS];
    struct kn_plan_family *families[KN_PLAN_BUCKETS];
    kn_cache_entry *newest, *oldest;
    size_t count, bytes;
    /* Each queue's latest plans, by their hashes, with a reference. Threads that serve one model
     * find them here, and so share neither a lock nor a count. */
    _Atomic(kn_cached_plan *) recent[KN_QUEUE_COUNT][KN_RECENT_PLANS];
} kn_plan_entries;

typedef struct kn_plan_cache {
    kn_mutex lock;
    kn_plan_entries entries;
    uint64_t misses, instances; /* the second are those of the first that a template served */
} kn_plan_cache;

/* The plan for this key, made from `request` if it is missing. A reference to put back, or NULL. */
kn_cached_plan *kn_plan_cache_get(kn_plan_cache *cache, const kn_graph_key *key,
                                  kn_request *request, const kn_target *target,
                                  const kn_backend *backend, void *device);
void kn_plan_cache_put_back(kn_plan_cache *cache, kn_cached_plan *plan);
void kn_plan_cache_clear(kn_plan_cache *cache);
void kn_plan_cache_clear_unless_busy(kn_plan_cache *cache);

#endif
