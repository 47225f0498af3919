/* Lists of names: the caller's, and ones that own their strings. */
#ifndef KILN_DATA_NAMES_H
#define KILN_DATA_NAMES_H

#include <kiln/formats.h>

#include "base/hash.h"
#include "base/memory.h"

/* A zeroed one is empty. */
typedef KN_VECTOR(char *) kn_string_list;

/* Takes over `string`, also on failure; NULL means that memory ran out. */
kn_status kn_strings_adopt(kn_string_list *list, char *string);
kn_status kn_strings_add_copy(kn_string_list *list, const char *string);
void kn_strings_sort(kn_string_list *list);
void kn_strings_free(kn_string_list *list);

static inline kn_names kn_names_of(const kn_string_list *list) {
    return (kn_names){(const char *const *)list->items, (int64_t)list->count};
}

/* Distinct strings, numbered in the order in which they came. A zeroed one is empty. */
typedef struct kn_dictionary {
    kn_string_list names;
    kn_string_map positions; /* Its keys are the strings of `names`. */
} kn_dictionary;

/* Both give the name's position, and add it if it is new. The second frees `name`, for which NULL
 * means that making it failed. */
kn_status kn_dictionary_add(kn_dictionary *dictionary, const char *name, size_t *position);
kn_status kn_dictionary_adopt(kn_dictionary *dictionary, char *name, size_t *position);

/* -1 if it is not there. */
int64_t kn_dictionary_find(const kn_dictionary *dictionary, const char *name);
void kn_dictionary_free(kn_dictionary *dictionary);

/* Fails if the list, the option called `option`, has a negative count or a NULL. */
kn_status kn_check_names(kn_names names, const char *option);

/* `b` may be unchecked. */
bool kn_names_equal(kn_names a, kn_names b);

/* The position of the first equal name, or -1. */
int64_t kn_names_find(kn_names names, const char *name);

/* The first few, quoted, for a message. Valid to the end of the statement. */
typedef struct kn_names_text {
    char text[400];
} kn_names_text;
kn_names_text kn_describe_names(kn_names names);
#define KN_NAMES_TEXT(names) (kn_describe_names(names).text)

#endif
