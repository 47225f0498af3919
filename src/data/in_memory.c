/* Data sets that hold one host array for each field, like PyTorch's TensorDataset, and the caching
 * of any other data set in that form. */
#include "base/memory.h"
#include "data/dataset.h"

#include <string.h>

typedef struct columns {
    void *arrays[KN_MAX_FIELDS];
} columns;

static void free_arrays(void *const *arrays, int count) {
    for (int i = 0; i < count; i++) kn_free(arrays[i]);
}

static void free_columns(void *state) {
    free_arrays(((columns *)state)->arrays, KN_MAX_FIELDS);
    kn_free(state);
}

static kn_status read_columns(const kn_dataset *dataset, kn_item_request request) {
    const columns *state = dataset->state;
    for (int i = 0; i < dataset->field_count; i++) {
        const size_t bytes = dataset->field_bytes[i];
        if (bytes == 0) continue;
        memcpy(request.fields[i], (char *)state->arrays[i] + (size_t)request.index * bytes, bytes);
    }
    return KN_OK;
}

kn_dataset *kn_dataset_adopt(const char *caller, int64_t length, const kn_field *fields,
                             int field_count, void *const *arrays) {
    columns *state = kn_alloc(1, sizeof *state);
    if (!state) {
        free_arrays(arrays, field_count);
        return NULL;
    }
    for (int i = 0; i < field_count; i++) state->arrays[i] = arrays[i];
    return kn_dataset_new(&(kn_dataset_recipe){.caller = caller,
                                               .length = length,
                                               .fields = fields,
                                               .field_count = field_count,
                                               .read = read_columns,
                                               .state = state,
                                               .free_state = free_columns});
}

static kn_dataset *zeroed(const char *caller, int64_t length, const kn_field *fields, int count) {
    size_t bytes[KN_MAX_FIELDS];
    if (kn_check_fields(caller, fields, count, bytes) != KN_OK) return NULL;
    void *arrays[KN_MAX_FIELDS] = {0};
    for (int i = 0; i < count; i++) {
        arrays[i] = kn_alloc_items(KN_MAX(length, 0), bytes[i]);
        if (arrays[i]) continue;
        free_arrays(arrays, i);
        return NULL;
    }
    return kn_dataset_adopt(caller, length, fields, count, arrays);
}

kn_dataset *kn_dataset_from_memory(int64_t length, const kn_field *fields, int field_count,
                                   const void *const *arrays) {
    kn_dataset *dataset = zeroed(__func__, length, fields, field_count);
    for (int i = 0; dataset && i < field_count; i++) {
        const size_t bytes = (size_t)length * dataset->field_bytes[i];
        if (bytes == 0) continue;
        if (!arrays || !arrays[i]) {
            kn_fail(KN_ERROR_ARGUMENT, "%s: the array for field \"%s\" is NULL", __func__,
                    fields[i].name);
            return kn_dataset_abandon(dataset);
        }
        memcpy(((columns *)dataset->state)->arrays[i], arrays[i], bytes);
    }
    return dataset;
}

static kn_status read_all(const kn_dataset *source, const columns *into) {
    kn_status status = KN_OK;
    for (int64_t index = 0; status == KN_OK && index < source->length; index++) {
        void *fields[KN_MAX_FIELDS];
        for (int i = 0; i < source->field_count; i++) {
            fields[i] = (char *)into->arrays[i] + (size_t)index * source->field_bytes[i];
        }
        status = kn_dataset_read(source, index, 0, fields);
    }
    return status;
}

kn_dataset *kn_dataset_cache(kn_dataset *source) {
    if (!source) {
        kn_dataset_missing(__func__);
        return NULL;
    }
    kn_dataset *cache = zeroed(__func__, source->length, source->fields, source->field_count);
    if (cache) cache->origins.count = 0;
    if (cache && (kn_inherit_origins(&cache->origins, source, 0) != KN_OK ||
                  read_all(source, cache->state) != KN_OK)) {
        cache = kn_dataset_abandon(cache);
    }
    kn_dataset_free(source);
    return cache;
}
