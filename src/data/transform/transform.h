/* What the built-in transforms share: a data set that differs from its source in one field. */
#ifndef KILN_DATA_TRANSFORM_TRANSFORM_H
#define KILN_DATA_TRANSFORM_TRANSFORM_H

#include "data/dataset.h"

/* One item's field, before and after. */
typedef struct kn_transform_call {
    const kn_field *from, *to;
    const void *input;
    void *output;
    kn_item_random *random;
    void *work;
} kn_transform_call;

typedef struct kn_transform {
    int field;
    kn_field result;
    void (*apply)(const void *settings, const kn_transform_call *call);
    void *settings; /* One block from kn_alloc, or NULL. */
    size_t work_bytes;
    bool keeps_values; /* It changes only their type. */
} kn_transform;

/* Starts a transform of the named field that keeps its type and shape. False on failure. */
bool kn_transform_begin(const char *caller, const kn_dataset *source, const char *field,
                        kn_transform *transform);

/* Takes over `source` and the settings. */
kn_dataset *kn_transform_finish(const char *caller, kn_dataset *source,
                                const kn_transform *transform);

#endif
