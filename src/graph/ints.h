/* Interned lists of integers: the shapes and attributes of nodes. Equal lists of one table are
 * one pointer. A table belongs to one context and has no lock. */
#ifndef KILN_GRAPH_INTS_H
#define KILN_GRAPH_INTS_H

#include <kiln/base.h>

typedef struct kn_ints {
    struct kn_ints *next;
    uint64_t hash;
    uint32_t references; /* an unused list stays until the table is crowded */
    uint32_t mark;       /* its place in the key that is being written; see graph/key.h */
    int count;
    int64_t product; /* of a shape: its number of elements */
    int64_t items[];
} kn_ints;

typedef struct kn_ints_table {
    kn_ints **buckets;
    size_t bucket_count, count;
} kn_ints_table;

/* A new reference, or NULL. */
kn_ints *kn_ints_intern(kn_ints_table *table, const int64_t *items, int count);
void kn_ints_table_free(kn_ints_table *table);

static inline kn_shape kn_ints_shape(const kn_ints *ints) {
    kn_shape shape = {.rank = ints->count};
    for (int i = 0; i < ints->count; i++) shape.dims[i] = ints->items[i];
    return shape;
}

#endif
