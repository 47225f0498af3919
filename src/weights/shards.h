/* A model's folder, and the index that names the shards of its weights. */
#ifndef KILN_WEIGHTS_SHARDS_H
#define KILN_WEIGHTS_SHARDS_H

#include <jansson.h>
#include <kiln/base.h>

/* What a folder's weights may be called, the best first. */
#define KN_WEIGHT_NAME_COUNT 4
extern const char *const kn_weight_names[KN_WEIGHT_NAME_COUNT];
#define KN_NO_WEIGHTS_TEXT "no weights: neither model.safetensors, pytorch_model.bin nor an index"

/* An object whose keys are the shards' relative paths, each with an array of the names of its
 * tensors; NULL on failure. */
json_t *kn_read_shard_index(const char *path);

#endif
