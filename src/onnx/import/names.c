/* One string map for each scope, indexed by the scope's number. */
#include "onnx/import/names.h"

/* A missing protobuf field has a NULL pointer. */
static const char *key_of(kn_octets name) {
    return name.at ? (const char *)name.at : "";
}

int kn_onnx_names_find(const kn_onnx_names *names, int scope, kn_octets name) {
    if ((size_t)scope >= names->count) return 0;
    const int64_t number = kn_string_map_get(&names->items[scope], key_of(name), name.size);
    return number < 0 ? 0 : (int)number;
}

kn_status kn_onnx_names_set(kn_onnx_names *names, int scope, kn_octets name, int number) {
    while (names->count <= (size_t)scope) {
        if (!KN_PUSH(*names, (kn_string_map){0})) return KN_ERROR_MEMORY;
    }
    kn_string_map *map = &names->items[scope];
    return kn_string_map_put(map, key_of(name), name.size, number) ? KN_OK : KN_ERROR_MEMORY;
}

void kn_onnx_names_free(kn_onnx_names *names) {
    for (size_t i = 0; i < names->count; i++) kn_string_map_free(&names->items[i]);
    kn_free(names->items);
    *names = (kn_onnx_names){0};
}
