/* Hashing, and maps from pointers and from texts to indices. */
#ifndef KILN_BASE_HASH_H
#define KILN_BASE_HASH_H

#include <kiln/base.h>

static inline uint64_t kn_hash_word(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL;
    return hash ^ (hash >> 29);
}

/* `bytes` is a multiple of 8. */
uint64_t kn_hash_bytes(const void *data, size_t bytes);

/* Continues `hash` over any number of bytes, at any address. */
uint64_t kn_hash_text(uint64_t hash, const void *data, size_t bytes);

/* A zeroed one is empty. Clearing takes constant time and keeps the memory. */
typedef struct kn_pointer_map {
    struct kn_pointer_entry *entries;
    size_t capacity, count;
    uint32_t epoch;
} kn_pointer_map;

/* -1 if the key is missing. */
int kn_pointer_map_get(const kn_pointer_map *map, const void *key);
bool kn_pointer_map_put(kn_pointer_map *map, const void *key, int index);
void kn_pointer_map_clear(kn_pointer_map *map);
void kn_pointer_map_free(kn_pointer_map *map);

/* From texts to indices. It borrows its keys, which may come from an untrusted file: the hash is
 * keyed, so a file cannot make them collide. A zeroed one is empty. */
typedef struct kn_string_map {
    struct kn_string_entry *entries;
    size_t capacity, count;
} kn_string_map;

/* A key is any `length` bytes, zeros included, and is not NULL. -1 if it is missing. */
int64_t kn_string_map_get(const kn_string_map *map, const char *key, size_t length);
bool kn_string_map_put(kn_string_map *map, const char *key, size_t length, int64_t index);
void kn_string_map_remove(kn_string_map *map, const char *key, size_t length);
void kn_string_map_free(kn_string_map *map);

#endif
