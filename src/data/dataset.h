/* The inside of a data set, which is like PyTorch's map-style Dataset: a length, typed fields, and
 * a function that reads one item into host buffers, perhaps from other data sets, its sources. */
#ifndef KILN_DATA_DATASET_H
#define KILN_DATA_DATASET_H

#include "base/memory.h"

#include <kiln/dataset.h>
#include <stdatomic.h>

/* The largest array, in bytes, that a field, a batch or a file may claim. Sums of such sizes
 * cannot overflow. */
#define KN_MAX_DATA_BYTES ((size_t)(SIZE_MAX > UINT32_MAX ? (uint64_t)1 << 46 : (uint64_t)1 << 26))

/* One read. The index is in range, and `scratch` is aligned for any type. */
typedef struct kn_item_request {
    int64_t index;
    kn_item_random *random;
    void *const *fields;
    unsigned char *scratch;
} kn_item_request;

typedef kn_status (*kn_dataset_reader)(const kn_dataset *dataset, kn_item_request request);

/* A field with class or column names, as a file gave it. A transform or kn_dataset_map uses them by
 * position, so once one has (`is_reworked`), kn_dataset_match may not reorder them. */
typedef struct kn_origin {
    uint64_t names; /* A hash. */
    bool is_reworked;
    char field[32]; /* The start of its name. */
} kn_origin;

typedef KN_VECTOR(kn_origin) kn_origins;

/* The arguments of kn_dataset_new. */
typedef struct kn_dataset_recipe {
    const char *caller; /* For messages. */
    int64_t length;
    const kn_field *fields;
    int field_count;
    kn_dataset_reader read;
    void *state;
    void (*free_state)(void *state);
    kn_dataset *const *sources;
    int source_count;
    size_t scratch_bytes; /* For `read` itself; the sources' scratch follows it. */
    /* A bit for each field of the first source whose values or columns `read` interprets. */
    uint32_t reworked_fields;
    bool renames; /* Its names replace those of its sources. */
} kn_dataset_recipe;

struct kn_dataset {
    atomic_int references;
    int depth;
    int64_t length;
    int field_count;
    kn_field fields[KN_MAX_FIELDS];
    size_t field_bytes[KN_MAX_FIELDS];
    void *field_text[KN_MAX_FIELDS]; /* Holds each field's strings. */
    kn_dataset_reader read;
    void *state;
    void (*free_state)(void *state);
    size_t own_scratch_bytes, scratch_bytes;
    kn_origins origins;
    int source_count;
    kn_dataset *sources[];
};

/* Takes over the recipe's state and sources, also on failure. */
kn_dataset *kn_dataset_new(const kn_dataset_recipe *recipe);

/* An in-memory data set that takes over `arrays`, which came from kn_alloc, also on failure. */
kn_dataset *kn_dataset_adopt(const char *caller, int64_t length, const kn_field *fields,
                             int field_count, void *const *arrays);

/* Adds those of `from` that `to` lacks. `reworked` has a bit for each field of `from`. */
kn_status kn_inherit_origins(kn_origins *to, const kn_dataset *from, uint32_t reworked);

/* The error for a NULL data set: that of the constructor that failed, if there is one. */
kn_status kn_dataset_missing(const char *caller);

/* Frees `source` and returns NULL, for a constructor that has set its error. */
kn_dataset *kn_dataset_abandon(kn_dataset *source);

/* Fails unless the fields are well formed, and gives the bytes of each. */
kn_status kn_check_fields(const char *caller, const kn_field *fields, int count, size_t *bytes);

/* The index of the field, or -1 with an error that lists the names. */
int kn_find_field(const kn_field *fields, int count, const char *name);

/* Zeroed memory for `count` items of `item_bytes`, or NULL. */
void *kn_alloc_items(int64_t count, size_t item_bytes);

/* Puts the item's index before the last error's message. */
kn_status kn_blame_item(kn_status status, int64_t index);

/* Passes a request that `dataset` got on to one of its sources. */
static inline kn_status kn_read_source(const kn_dataset *dataset, int source,
                                       kn_item_request request) {
    const kn_dataset *inner = dataset->sources[source];
    request.scratch += dataset->own_scratch_bytes;
    return inner->read(inner, request);
}

#endif
