/* A device's plans and templates, shared by all threads and bounded in bytes. */
#ifndef KILN_RUNTIME_PLAN_CACHE_H
#define KILN_RUNTIME_PLAN_CACHE_H

#include "base/threads.h"
#include "runtime/plan_entries.h"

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
