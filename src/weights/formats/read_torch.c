/* Finds the pickle and the storages in the two containers of torch.save: a zip archive, and the
 * legacy sequence of pickles followed by raw storages. */
#include "base/error.h"
#include "weights/formats/torch.h"

#include <stdio.h>
#include <string.h>

/* A magic number, a version, and facts about the machine. */
#define LEGACY_LEADING_PICKLES 3
#define MAX_PICKLE_BYTES (64 << 20)
#define FIRST_GUESS_BYTES (64 << 10)

/* Replaces `pickle` with the one at the start of the extent. */
static kn_status read_pickle(kn_pickle *pickle, kn_extent extent) {
    kn_pickle_free(pickle);
    unsigned char *bytes = kn_extent_copy(extent);
    const kn_status status =
        bytes ? kn_pickle_parse(pickle, bytes, extent.size) : kn_error_status();
    pickle->owned = bytes;
    return status;
}

/* The key is borrowed until `finish`. */
static kn_status add_storage(kn_checkpoint *self, const char *key, size_t length,
                             kn_extent extent) {
    if (!kn_string_map_put(&self->storage_index, key, length, (int64_t)self->storages.count))
        return KN_ERROR_MEMORY;
    return KN_PUSH(self->storages, extent) ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status finish(kn_checkpoint *self, kn_status status) {
    if (status == KN_OK) status = kn_checkpoint_flatten(self);
    kn_pickle_free(&self->pickle);
    kn_string_map_free(&self->storage_index);
    kn_free(self->storages.items);
    return status;
}

static kn_status read_entries(kn_checkpoint *self, kn_archive *archive, size_t pickle) {
    if (archive->entries[pickle].size > MAX_PICKLE_BYTES)
        return kn_fail(KN_ERROR_FORMAT, "its pickle has more than %d bytes", MAX_PICKLE_BYTES);
    kn_extent extent;
    KN_TRY(kn_archive_extent(archive, pickle, &extent));
    KN_TRY(read_pickle(&self->pickle, extent));
    KN_TRY(kn_checkpoint_resolve(self));
    const char *folder = archive->entries[pickle].name;
    const size_t length = strlen(folder) - strlen("data.pkl");
    for (size_t i = 0; i < archive->count; i++) {
        const char *name = archive->entries[i].name;
        if (strncmp(name, folder, length) != 0) continue;
        name += length;
        if (strcmp(name, "byteorder") == 0) {
            KN_TRY(kn_archive_extent(archive, i, &extent));
            char order = 'l';
            extent.size = KN_MIN(extent.size, sizeof order);
            KN_TRY(kn_extent_read(extent, &order));
            self->is_swapped = order == 'b';
        } else if (strncmp(name, "data/", strlen("data/")) == 0) {
            KN_TRY(kn_archive_extent(archive, i, &extent));
            const char *key = name + strlen("data/");
            KN_TRY(add_storage(self, key, strlen(key), extent));
        }
    }
    return KN_OK;
}

kn_status kn_read_torch_archive(kn_reader *reader, kn_archive *archive, size_t pickle) {
    kn_checkpoint self = {.reader = reader};
    return finish(&self, read_entries(&self, archive, pickle));
}

/* Reads the pickle at the start of `rest`, and moves past it. Only a parse tells where it ends. */
static kn_status next_pickle(kn_pickle *pickle, kn_extent *rest) {
    const size_t most = KN_MIN(rest->size, MAX_PICKLE_BYTES);
    for (size_t guess = FIRST_GUESS_BYTES;; guess *= 4) {
        const kn_status status =
            read_pickle(pickle, (kn_extent){rest->region, rest->offset, KN_MIN(guess, most)});
        if (status == KN_OK) break;
        if (status != KN_ERROR_FORMAT || guess >= most) return status;
    }
    rest->offset += pickle->size;
    rest->size -= pickle->size;
    return KN_OK;
}

typedef struct key_text {
    char text[KN_MAX_STORAGE_KEY + 1];
} key_text;

static key_text text_of(const kn_pickle_value *key) {
    key_text result;
    snprintf(result.text, sizeof result.text, "%.*s", (int)key->count, key->text);
    return result;
}

/* A storage states its size in elements, whose width only the tensors' pickle tells. */
static kn_status list_widths(const kn_checkpoint *self, kn_string_map *widths) {
    for (size_t i = 0; i < self->pickle.values.count; i++) {
        const kn_pickle_value *value = &self->pickle.values.items[i];
        if (value->kind != KN_PICKLE_PERSISTENT) continue;
        kn_storage_id id;
        KN_TRY(kn_checkpoint_storage_id(self, value, &id));
        if (kn_storage_lookup(widths, id.key) >= 0) continue;
        if (!kn_string_map_put(widths, id.key->text, kn_storage_key_length(id.key),
                               (int64_t)id.width))
            return KN_ERROR_MEMORY;
    }
    return KN_OK;
}

static kn_status next_storage(kn_checkpoint *self, const kn_pickle_value *key,
                              const kn_string_map *widths, kn_extent *rest) {
    const int64_t found = kn_storage_lookup(widths, key);
    if (found < 0 || kn_storage_lookup(&self->storage_index, key) >= 0)
        return kn_fail(KN_ERROR_FORMAT, "it lists a storage twice, or one that no tensor has");
    const size_t width = (size_t)found;
    uint64_t count = 0;
    if (rest->size >= sizeof count)
        KN_TRY(kn_extent_read((kn_extent){rest->region, rest->offset, sizeof count}, &count));
    if (rest->size < sizeof count || count > (rest->size - sizeof count) / width) {
        return kn_fail(KN_ERROR_FORMAT, "the file is cut short in the storage \"%s\"",
                       KN_PRINTABLE(text_of(key).text));
    }
    const kn_extent storage = {rest->region, rest->offset + sizeof count, count * width};
    rest->offset = storage.offset + storage.size;
    rest->size -= sizeof count + storage.size;
    return add_storage(self, key->text, kn_storage_key_length(key), storage);
}

static kn_status read_legacy(kn_checkpoint *self, kn_pickle *keys, kn_string_map *widths) {
    kn_extent rest = {self->reader->file, 0, self->reader->file->size};
    for (int i = 0; i <= LEGACY_LEADING_PICKLES; i++) KN_TRY(next_pickle(&self->pickle, &rest));
    KN_TRY(kn_checkpoint_resolve(self));
    KN_TRY(list_widths(self, widths));
    KN_TRY(next_pickle(keys, &rest));
    for (kn_pickle_items items = kn_pickle_items_of(keys, keys->root); items.left;)
        KN_TRY(next_storage(self, kn_pickle_next(&items), widths, &rest));
    return KN_OK;
}

kn_status kn_read_legacy_torch(kn_reader *reader) {
    kn_checkpoint self = {.reader = reader};
    kn_pickle keys = {0};
    kn_string_map widths = {0};
    const kn_status status = finish(&self, read_legacy(&self, &keys, &widths));
    kn_string_map_free(&widths);
    kn_pickle_free(&keys);
    return status;
}
