#include "weights/shards.h"

#include "base/error.h"
#include "io/sibling_files.h"
#include "weights/formats/safetensors.h"

#define MAX_INDEX_BYTES (16 << 20)

const char *const kn_weight_names[KN_WEIGHT_NAME_COUNT] = {
    "model.safetensors", "model.safetensors.index.json", "pytorch_model.bin",
    "pytorch_model.bin.index.json"};

static kn_status group_by_shard(json_t *map, json_t *shards) {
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
        if (!json_object_get(shards, shard)) json_object_set_new(shards, shard, json_array());
        if (json_array_append_new(json_object_get(shards, shard), json_string(name)) != 0) {
            return kn_json_out_of_memory();
        }
    }
    return KN_OK;
}

static kn_status parse_index(const char *text, size_t size, json_t *shards) {
    KN_TRY(kn_check_value_count(text, size));
    json_error_t error;
    json_t *index = json_loadb(text, size, JSON_REJECT_DUPLICATES, &error);
    if (!index)
        return kn_fail(KN_ERROR_FORMAT, "the index is damaged: %s", KN_PRINTABLE(error.text));
    const kn_status status = group_by_shard(json_object_get(index, "weight_map"), shards);
    json_decref(index);
    return status;
}

static kn_status read_index(kn_region *file, json_t *shards) {
    if (file->size > MAX_INDEX_BYTES)
        return kn_fail(KN_ERROR_FORMAT, "an index may have at most %d bytes", MAX_INDEX_BYTES);
    char *text = (char *)kn_extent_copy((kn_extent){file, 0, file->size});
    const kn_status status = text ? parse_index(text, file->size, shards) : kn_error_status();
    kn_free(text);
    return kn_region_outcome(file, status);
}

json_t *kn_read_shard_index(const char *path) {
    kn_region *file = kn_region_open(path);
    if (!file) return NULL;
    json_t *shards = json_object();
    const kn_status status = shards ? read_index(file, shards) : kn_json_out_of_memory();
    kn_region_release(file);
    if (status == KN_OK) return shards;
    json_decref(shards);
    return NULL;
}
