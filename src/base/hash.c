#include "base/hash.h"

#include "base/memory.h"

#include <string.h>

struct kn_pointer_entry {
    const void *key;
    int index;
    uint32_t epoch; /* in use if it is the map's */
};

uint64_t kn_hash_bytes(const void *data, size_t bytes) {
    /* Two lanes, since each word waits for a multiplication. */
    uint64_t lanes[2] = {bytes, 1};
    for (size_t i = 0; i < bytes / 8; i++) {
        uint64_t word;
        memcpy(&word, (const char *)data + 8 * i, 8);
        const uint64_t mixed = kn_hash_word(lanes[0], word);
        lanes[0] = lanes[1];
        lanes[1] = mixed;
    }
    return kn_hash_word(kn_hash_word(0, lanes[0]), lanes[1]);
}

static struct kn_pointer_entry *place_of(const kn_pointer_map *map, const void *key) {
    for (size_t i = (size_t)(kn_hash_word(0, (uintptr_t)key) >> 8);; i++) {
        struct kn_pointer_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (entry->epoch != map->epoch || entry->key == key) return entry;
    }
}

int kn_pointer_map_get(const kn_pointer_map *map, const void *key) {
    if (!map->count) return -1;
    const struct kn_pointer_entry *entry = place_of(map, key);
    return entry->epoch == map->epoch ? entry->index : -1;
}

static bool grow(kn_pointer_map *map) {
    kn_pointer_map larger = {NULL, KN_MAX(map->capacity * 2, 32), map->count, 1};
    larger.entries = kn_alloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct kn_pointer_entry *old = &map->entries[i];
        if (old->epoch != map->epoch) continue;
        *place_of(&larger, old->key) = (struct kn_pointer_entry){old->key, old->index, 1};
    }
    kn_free(map->entries);
    *map = larger;
    return true;
}

bool kn_pointer_map_put(kn_pointer_map *map, const void *key, int index) {
    if (2 * (map->count + 1) > map->capacity && !grow(map)) return false;
    struct kn_pointer_entry *entry = place_of(map, key);
    map->count += entry->epoch != map->epoch;
    *entry = (struct kn_pointer_entry){key, index, map->epoch};
    return true;
}

void kn_pointer_map_clear(kn_pointer_map *map) {
    if (!map->count) return;
    map->count = 0;
    if (++map->epoch == 0) kn_pointer_map_free(map);
}

void kn_pointer_map_free(kn_pointer_map *map) {
    kn_free(map->entries);
    *map = (kn_pointer_map){0};
}

uint64_t kn_hash_text(uint64_t hash, const void *data, size_t bytes) {
    for (size_t at = 0; at < bytes; at += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, (const char *)data + at, KN_MIN(sizeof word, bytes - at));
        hash = kn_hash_word(hash, word);
    }
    return kn_hash_word(hash, bytes);
}

struct kn_string_entry {
    const char *key; /* NULL if it is unused */
    size_t length;
    int64_t index;
};

static struct kn_string_entry *place_of_string(const kn_string_map *map, const char *key,
                                               size_t length) {
    for (size_t i = (size_t)(kn_hash_text(0, key, length) >> 8);; i++) {
        struct kn_string_entry *entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key || (entry->length == length && memcmp(entry->key, key, length) == 0))
            return entry;
    }
}

int64_t kn_string_map_get(const kn_string_map *map, const char *key, size_t length) {
    if (!map->count) return -1;
    const struct kn_string_entry *entry = place_of_string(map, key, length);
    return entry->key ? entry->index : -1;
}

static bool grow_string_map(kn_string_map *map) {
    kn_string_map larger = {NULL, KN_MAX(map->capacity * 2, 16), map->count};
    larger.entries = kn_alloc(larger.capacity, sizeof *larger.entries);
    if (!larger.entries) return false;
    for (size_t i = 0; i < map->capacity; i++) {
        const struct kn_string_entry *old = &map->entries[i];
        if (old->key) *place_of_string(&larger, old->key, old->length) = *old;
    }
    kn_free(map->entries);
    *map = larger;
    return true;
}

bool kn_string_map_put(kn_string_map *map, const char *key, size_t length, int64_t index) {
    if (2 * (map->count + 1) > map->capacity && !grow_string_map(map)) return false;
    struct kn_string_entry *entry = place_of_string(map, key, length);
    map->count += !entry->key;
    *entry = (struct kn_string_entry){key, length, index};
    return true;
}

void kn_string_map_free(kn_string_map *map) {
    kn_free(map->entries);
    *map = (kn_string_map){0};
}
