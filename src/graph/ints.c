/* The hash table that interns shapes and attributes, so that recording an op seldom allocates. */
#include "graph/ints.h"

#include "base/hash.h"
#include "base/memory.h"

#define FIRST_BUCKET_COUNT 1024

static void insert(kn_ints_table *table, kn_ints *ints) {
    kn_ints **bucket = &table->buckets[ints->hash & (table->bucket_count - 1)];
    ints->next = *bucket;
    *bucket = ints;
    table->count++;
}

/* Drops the unused lists, and leaves the table at most half full. */
static bool make_room(kn_ints_table *table) {
    size_t used = 0;
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (const kn_ints *ints = table->buckets[i]; ints; ints = ints->next) {
            used += ints->references > 0;
        }
    }
    kn_ints_table fresh = {.bucket_count = FIRST_BUCKET_COUNT};
    while (fresh.bucket_count < 2 * used) fresh.bucket_count *= 2;
    fresh.buckets = kn_alloc(fresh.bucket_count, sizeof(kn_ints *));
    if (!fresh.buckets) return false;
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (kn_ints *ints = table->buckets[i], *next; ints; ints = next) {
            next = ints->next;
            if (ints->references)
                insert(&fresh, ints);
            else
                kn_free(ints);
        }
    }
    kn_free(table->buckets);
    *table = fresh;
    return true;
}

static bool holds(const kn_ints *ints, const int64_t *items, int count) {
    if (ints->count != count) return false;
    for (int i = 0; i < count; i++) {
        if (ints->items[i] != items[i]) return false;
    }
    return true;
}

kn_ints *kn_ints_intern(kn_ints_table *table, const int64_t *items, int count) {
    uint64_t hash = (uint64_t)count + 1;
    for (int i = 0; i < count; i++) hash = kn_hash_word(hash, (uint64_t)items[i]);
    if (!table->bucket_count && !make_room(table)) return NULL;
    kn_ints *ints = table->buckets[hash & (table->bucket_count - 1)];
    for (; ints; ints = ints->next) {
        if (ints->hash != hash || !holds(ints, items, count)) continue;
        ints->references++;
        return ints;
    }
    if (table->count >= table->bucket_count && !make_room(table)) return NULL;
    ints = kn_alloc(sizeof *ints + (size_t)count * sizeof *items, 1);
    if (!ints) return NULL;
    uint64_t product = 1;
    for (int i = 0; i < count; i++) {
        ints->items[i] = items[i];
        product *= (uint64_t)items[i];
    }
    ints->hash = hash;
    ints->references = 1;
    ints->count = count;
    ints->product = (int64_t)product;
    insert(table, ints);
    return ints;
}

void kn_ints_table_free(kn_ints_table *table) {
    for (size_t i = 0; i < table->bucket_count; i++) {
        for (kn_ints *ints = table->buckets[i], *next; ints; ints = next) {
            next = ints->next;
            kn_free(ints);
        }
    }
    kn_free(table->buckets);
    *table = (kn_ints_table){0};
}
