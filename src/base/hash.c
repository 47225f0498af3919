/* The hash functions, and two open-addressed hash tables with linear probing. */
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

static uint64_t rotate_left(uint64_t word, int bits) {
    return word << bits | word >> (64 - bits);
}

static void sip_round(uint64_t v[4]) {
    v[0] += v[1];
    v[2] += v[3];
    v[1] = rotate_left(v[1], 13) ^ v[0];
    v[3] = rotate_left(v[3], 16) ^ v[2];
    v[0] = rotate_left(v[0], 32) + v[3];
    v[2] += v[1];
    v[1] = rotate_left(v[1], 17) ^ v[2];
    v[3] = rotate_left(v[3], 21) ^ v[0];
    v[2] = rotate_left(v[2], 32);
}

/* SipHash-1-3. Its secret is a heap address and a static one, which ASLR changes in each run.
 * kn_hash_text will not do: some texts collide in it whatever the seed. */
static uint64_t keyed_hash(const kn_string_map *map, const char *text, size_t length) {
    static const uint64_t initial[4] = {0x736f6d6570736575, 0x646f72616e646f6d, 0x6c7967656e657261,
                                        0x7465646279746573};
    const uint64_t secret[2] = {(uintptr_t)map->entries, (uintptr_t)initial};
    uint64_t v[4];
    for (int i = 0; i < 4; i++) v[i] = initial[i] ^ secret[i % 2];
    for (size_t at = 0; at <= length; at += 8) {
        uint64_t word = (uint64_t)length << 56;
        if (length - at >= 8) {
            memcpy(&word, text + at, 8);
        } else {
            for (size_t i = at; i < length; i++) word |= (uint64_t)(uint8_t)text[i] << 8 * (i - at);
        }
        v[3] ^= word;
        sip_round(v);
        v[0] ^= word;
    }
    v[2] ^= 0xff;
    for (int i = 0; i < 3; i++) sip_round(v);
    return v[0] ^ v[1] ^ v[2] ^ v[3];
}

static struct kn_string_entry *place_of_string(const kn_string_map *map, const char *key,
                                               size_t length) {
    for (size_t i = (size_t)keyed_hash(map, key, length);; i++) {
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
    kn_string_map larger = {NULL, KN_MAX(map->capacity * 2, 4), map->count};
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

void kn_string_map_remove(kn_string_map *map, const char *key, size_t length) {
    struct kn_string_entry *entry = map->count ? place_of_string(map, key, length) : NULL;
    if (!entry || !entry->key) return;
    entry->key = NULL;
    map->count--;
    /* A search stops at the gap, so the entries behind it are inserted again. */
    for (size_t i = (size_t)(entry - map->entries) + 1;; i++) {
        entry = &map->entries[i & (map->capacity - 1)];
        if (!entry->key) return;
        const struct kn_string_entry moved = *entry;
        entry->key = NULL;
        *place_of_string(map, moved.key, moved.length) = moved;
    }
}

void kn_string_map_free(kn_string_map *map) {
    kn_free(map->entries);
    *map = (kn_string_map){0};
}
