/* Parses the "weight_map" of a Hugging Face index, such as model.safetensors.index.json, and groups
 * its tensors by the file that holds them. */
#include "weights/shards.h"

#include "base/error.h"
#include "base/hash.h"
#include "io/sibling_files.h"
#include "weights/formats/safetensors.h"

#include <jansson.h>
#include <string.h>

#define MAX_INDEX_BYTES (16 << 20)

const char *const kn_weight_names[KN_WEIGHT_NAME_COUNT] = {
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
    "pytorch_model.bin.index.json"};

/* `positions` maps a shard's path to its place in the index. */
static kn_status add_tensor(kn_shard_index *index, kn_string_map *positions, const char *path,
                            const char *name) {
    int64_t position = kn_string_map_get(positions, path, strlen(path));
    if (position < 0) {
        position = (int64_t)index->shards.count;
        if (!KN_PUSH(index->shards, (kn_weight_shard){.path = path}) ||
            !kn_string_map_put(positions, path, strlen(path), position))
            return KN_ERROR_MEMORY;
    }
    return KN_PUSH(index->shards.items[position].tensor_names, name) ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status group_by_shard(kn_shard_index *index, kn_string_map *positions) {
    json_t *map = json_object_get(index->document, "weight_map");
    if (!json_is_object(map))
        return kn_fail(KN_ERROR_FORMAT, "it is JSON, but no index: it has no \"weight_map\"");
    const char *name;
    json_t *value;
    json_object_foreach(map, name, value) {
        const char *shard = json_string_value(value);
        if (!shard || !kn_stays_inside(shard)) {
            return kn_fail(KN_ERROR_FORMAT, "the index puts \"%s\" outside its folder",
                           KN_PRINTABLE(name));
        }
        KN_TRY(add_tensor(index, positions, shard, name));
    }
    return KN_OK;
}

static kn_status parse_index(const char *text, size_t size, kn_shard_index *index) {
    KN_TRY(kn_check_value_count(text, size));
    json_error_t error;
    index->document = json_loadb(text, size, JSON_REJECT_DUPLICATES, &error);
    if (!index->document)
        return kn_fail(KN_ERROR_FORMAT, "the index is damaged: %s", KN_PRINTABLE(error.text));
    kn_string_map positions = {0};
    const kn_status status = group_by_shard(index, &positions);
    kn_string_map_free(&positions);
    return status;
}

static kn_status read_index(kn_region *file, kn_shard_index *index) {
    if (file->size > MAX_INDEX_BYTES)
        return kn_fail(KN_ERROR_FORMAT, "an index may have at most %d bytes", MAX_INDEX_BYTES);
    char *text = (char *)kn_extent_copy((kn_extent){file, 0, file->size});
    const kn_status status = text ? parse_index(text, file->size, index) : kn_error_status();
    kn_free(text);
    return kn_region_outcome(file, status);
}

kn_status kn_read_shard_index(const char *path, kn_shard_index *index) {
    *index = (kn_shard_index){0};
    kn_region *file = kn_region_open(path);
    if (!file) return kn_error_status();
    const kn_status status = read_index(file, index);
    kn_region_release(file);
    if (status != KN_OK) kn_shard_index_free(index);
    return status;
}

void kn_shard_index_free(kn_shard_index *index) {
    for (size_t i = 0; i < index->shards.count; i++)
        kn_free(index->shards.items[i].tensor_names.items);
    kn_free(index->shards.items);
    json_decref(index->document);
    *index = (kn_shard_index){0};
}
