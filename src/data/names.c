#include "data/names.h"

#include "base/error.h"
#include "base/hash.h"
#include "data/formats/text_file.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

kn_status kn_strings_adopt(kn_string_list *list, char *string) {
    if (string && KN_PUSH(*list, string)) return KN_OK;
    kn_free(string);
    return KN_ERROR_MEMORY;
}

kn_status kn_strings_add_copy(kn_string_list *list, const char *string) {
    return kn_strings_adopt(list, kn_copy_string(string));
}

static int compare_strings(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void kn_strings_sort(kn_string_list *list) {
    if (list->count > 1) qsort(list->items, list->count, sizeof *list->items, compare_strings);
}

void kn_strings_free(kn_string_list *list) {
    for (size_t i = 0; i < list->count; i++) kn_free(list->items[i]);
    kn_free(list->items);
    *list = (kn_string_list){0};
}

/* The bucket that holds the name, or the empty one where it belongs. */
static size_t *bucket_of(const kn_dictionary *dictionary, const char *name) {
    for (size_t at = (size_t)kn_hash_word(kn_hash_text(0, name, strlen(name)), 0);; at++) {
        size_t *bucket = &dictionary->buckets[at & (dictionary->bucket_count - 1)];
        if (!*bucket || strcmp(dictionary->names.items[*bucket - 1], name) == 0) return bucket;
    }
}

static kn_status grow(kn_dictionary *dictionary) {
    const size_t count = KN_MAX(16, 2 * dictionary->bucket_count);
    size_t *buckets = kn_alloc(count, sizeof *buckets);
    if (!buckets) return KN_ERROR_MEMORY;
    kn_free(dictionary->buckets);
    dictionary->buckets = buckets;
    dictionary->bucket_count = count;
    for (size_t i = 0; i < dictionary->names.count; i++)
        *bucket_of(dictionary, dictionary->names.items[i]) = i + 1;
    return KN_OK;
}

kn_status kn_dictionary_add(kn_dictionary *dictionary, const char *name, size_t *position) {
    if (2 * dictionary->names.count >= dictionary->bucket_count) KN_TRY(grow(dictionary));
    size_t *bucket = bucket_of(dictionary, name);
    if (!*bucket) {
        KN_TRY(kn_strings_add_copy(&dictionary->names, name));
        *bucket = dictionary->names.count;
    }
    *position = *bucket - 1;
    return KN_OK;
}

kn_status kn_dictionary_adopt(kn_dictionary *dictionary, char *name, size_t *position) {
    const kn_status status =
        name ? kn_dictionary_add(dictionary, name, position) : kn_error_status();
    kn_free(name);
    return status;
}

int64_t kn_dictionary_find(const kn_dictionary *dictionary, const char *name) {
    return dictionary->buckets ? (int64_t)*bucket_of(dictionary, name) - 1 : -1;
}

void kn_dictionary_free(kn_dictionary *dictionary) {
    kn_strings_free(&dictionary->names);
    kn_free(dictionary->buckets);
    *dictionary = (kn_dictionary){0};
}

kn_status kn_check_names(kn_names names, const char *option) {
    bool valid = names.items ? names.count >= 0 : names.count == 0;
    for (int64_t i = 0; valid && i < names.count; i++) valid = names.items[i] != NULL;
    if (valid) return KN_OK;
    return kn_fail(KN_ERROR_ARGUMENT, "the option %s has a NULL name or a negative count", option);
}

bool kn_names_equal(kn_names a, kn_names b) {
    bool same = a.count == b.count;
    for (int64_t i = 0; same && i < a.count; i++)
        same = b.items && b.items[i] && strcmp(a.items[i], b.items[i]) == 0;
    return same;
}

int64_t kn_names_find(kn_names names, const char *name) {
    for (int64_t i = 0; i < names.count; i++) {
        if (strcmp(names.items[i], name) == 0) return i;
    }
    return -1;
}

kn_names_text kn_describe_names(kn_names names) {
    kn_names_text list = {"none"};
    size_t length = 0;
    for (int64_t i = 0; i < names.count; i++) {
        const size_t room = sizeof list.text - length;
        if (room < sizeof(kn_excerpt) + sizeof ", \"\" and more") {
            snprintf(list.text + length, room, " and more");
            break;
        }
        length += (size_t)snprintf(list.text + length, room, "%s\"%s\"", i ? ", " : "",
                                   KN_EXCERPT(names.items[i]));
    }
    return list;
}
