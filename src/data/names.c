/* Storage and lookup for the names of classes, columns and files, and their quoting in messages. */
#include "data/names.h"

#include "base/error.h"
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

kn_status kn_dictionary_add(kn_dictionary *dictionary, const char *name, size_t *position) {
    kn_string_list *names = &dictionary->names;
    const int64_t known = kn_dictionary_find(dictionary, name);
    *position = known < 0 ? names->count : (size_t)known;
    if (known >= 0) return KN_OK;
    KN_TRY(kn_strings_add_copy(names, name));
    const char *copy = names->items[*position];
    if (kn_string_map_put(&dictionary->positions, copy, strlen(copy), (int64_t)*position))
        return KN_OK;
    kn_free(names->items[--names->count]);
    return KN_ERROR_MEMORY;
}

kn_status kn_dictionary_adopt(kn_dictionary *dictionary, char *name, size_t *position) {
    const kn_status status =
        name ? kn_dictionary_add(dictionary, name, position) : kn_error_status();
    kn_free(name);
    return status;
}

int64_t kn_dictionary_find(const kn_dictionary *dictionary, const char *name) {
    return kn_string_map_get(&dictionary->positions, name, strlen(name));
}

void kn_dictionary_free(kn_dictionary *dictionary) {
    kn_strings_free(&dictionary->names);
    kn_string_map_free(&dictionary->positions);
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
