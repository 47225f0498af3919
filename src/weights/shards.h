/* A model's folder, and the index that names the shards of its weights. */
#ifndef KILN_WEIGHTS_SHARDS_H
#define KILN_WEIGHTS_SHARDS_H

#include "base/memory.h"

/* What a folder's weights may be called, the best first. */
#define KN_WEIGHT_NAME_COUNT 4
extern const char *const kn_weight_names[KN_WEIGHT_NAME_COUNT];
#define KN_NO_WEIGHTS_TEXT "no weights: neither model.safetensors, pytorch_model.bin nor an index"

typedef struct kn_weight_shard {
    const char *path; /* relative to the index, and inside its folder */
    KN_VECTOR(const char *) tensor_names;
} kn_weight_shard;

typedef struct kn_shard_index {
    KN_VECTOR(kn_weight_shard) shards; /* in the order in which the index first names them */
    struct json_t *document;           /* owns the paths and the names */
} kn_shard_index;

/* After a failure there is nothing to free. */
kn_status kn_read_shard_index(const char *path, kn_shard_index *index);
void kn_shard_index_free(kn_shard_index *index);

#endif
