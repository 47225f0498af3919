/* What a plan cache holds: plans and templates, in families, and their order of eviction. */
#ifndef KILN_RUNTIME_PLAN_ENTRIES_H
#define KILN_RUNTIME_PLAN_ENTRIES_H

#include "compile/template/template.h"

#include <stdatomic.h>

#define KN_PLAN_BUCKETS 256
#define KN_RECENT_PLANS 16

/* The first member of a cached plan and of a cached template. */
typedef struct kn_cache_entry {
    atomic_int references;
    bool is_template;
    bool is_instance;    /* a plan that a template can soon make again */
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
    uint64_t numbers[]; /* of its key; the mentions follow, as many for all of a family */
} kn_cached_plan;

typedef struct kn_cached_template {
    kn_cache_entry entry;
    kn_template *form;
} kn_cached_template;

typedef struct kn_plan_family {
    atomic_int references;
    int entry_count; /* in the cache, which lists it while there are any */
    struct kn_plan_family *same_bucket;
    kn_cached_template *templates[KN_MAX_TEMPLATES]; /* the last that fitted comes first */
    int template_count;
    uint64_t hash;
    size_t word_count;
    uint64_t structure[];
} kn_plan_family;

typedef struct kn_plan_entries {
    kn_cached_plan *plans[KN_PLAN_BUCKETS];
    struct kn_plan_family *families[KN_PLAN_BUCKETS];
    kn_cache_entry *newest, *oldest;
    size_t count, bytes;
    unsigned displacements; /* by instances */
    /* Each queue's latest plans, by their hashes, with a reference. Threads that serve one model
     * find them here, and so share neither a lock nor a count. */
    _Atomic(kn_cached_plan *) recent[KN_QUEUE_COUNT][KN_RECENT_PLANS];
} kn_plan_entries;

static inline _Atomic(kn_cached_plan *) *kn_recent_plan_place(kn_plan_entries *all, int queue,
                                                              uint64_t hash) {
    return &all->recent[queue][hash / KN_PLAN_BUCKETS % KN_RECENT_PLANS];
}

void kn_cache_entry_release(kn_cache_entry *entry);
void kn_plan_family_release(kn_plan_family *family);

/* These three need the cache's lock. What they evict waits in the list `evicted`, which runs
 * through `older`. The last makes a template the first to be tried; false if its family no longer
 * has it. */
void kn_insert_entry(kn_plan_entries *all, kn_cache_entry *entry, bool is_host,
                     kn_cache_entry **evicted);
void kn_evict_entry(kn_plan_entries *all, kn_cache_entry *entry, kn_cache_entry **evicted);
bool kn_promote_template(kn_plan_family *family, kn_cached_template *which);

/* Without the lock. */
void kn_release_evicted(kn_cache_entry *evicted);

#endif
