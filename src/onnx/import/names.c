#include "onnx/import/names.h"

#include "base/memory.h"

typedef struct kn_onnx_name {
    kn_octets name;
    int scope, number;
} kn_onnx_name;

static kn_onnx_name *place_of(const kn_onnx_names *names, int scope, kn_octets name) {
    const uint64_t mix = 0x9E3779B97F4A7C15U;
    uint64_t hash = (uint64_t)scope * mix;
    for (size_t i = 0; i < name.size; i++) hash = (hash ^ (hash >> 32) ^ name.at[i]) * mix;
    for (hash >>= 32;; hash++) {
        kn_onnx_name *entry = &names->entries[hash & (names->capacity - 1)];
        if (!entry->number || (entry->scope == scope && kn_octets_equal(entry->name, name)))
            return entry;
    }
}

int kn_onnx_names_find(const kn_onnx_names *names, int scope, kn_octets name) {
    return names->count ? place_of(names, scope, name)->number : 0;
}

kn_status kn_onnx_names_set(kn_onnx_names *names, int scope, kn_octets name, int number) {
    if (2 * names->count >= names->capacity) {
        kn_onnx_names grown = {.count = names->count, .capacity = KN_MAX(2 * names->capacity, 64)};
        grown.entries = kn_alloc(grown.capacity, sizeof *grown.entries);
        if (!grown.entries) return KN_ERROR_MEMORY;
        for (size_t i = 0; i < names->capacity; i++) {
            const kn_onnx_name *entry = &names->entries[i];
            if (entry->number) *place_of(&grown, entry->scope, entry->name) = *entry;
        }
        kn_free(names->entries);
        *names = grown;
    }
    kn_onnx_name *entry = place_of(names, scope, name);
    names->count += !entry->number;
    *entry = (kn_onnx_name){name, scope, number};
    return KN_OK;
}
