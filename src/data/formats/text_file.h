/* Text files, whichever system saved them. */
#ifndef KILN_DATA_FORMATS_TEXT_FILE_H
#define KILN_DATA_FORMATS_TEXT_FILE_H

#include "io/input.h"

/* The text with "\n" as its line end and no zero byte, converted as by kn_convert_to_utf8. Free it
 * also after a failure. */
kn_status kn_read_text_file(const char *path, const char *encoding, kn_bytes *text);

/* Of a text that is UTF-8. */
bool kn_is_one_character(const char *text);

/* Of ASCII letters alone, in any locale; and so are the comparisons below. */
static inline char kn_lower_case(char letter) {
    return letter >= 'A' && letter <= 'Z' ? (char)(letter - 'A' + 'a') : letter;
}

/* Whether `text` starts with the first `length` bytes of `prefix`, which has as many. */
bool kn_starts_ignoring_case(const char *text, const char *prefix, size_t length);
bool kn_equal_ignoring_case(const char *a, const char *b);

/* The same against each word of a NULL-terminated list. */
bool kn_is_one_of(const char *text, const char *const *words);

/* The start of a text, on one line, for a message. Valid to the end of the statement. */
typedef struct kn_excerpt {
    char text[64];
} kn_excerpt;
kn_excerpt kn_excerpt_of(const char *text);
#define KN_EXCERPT(string) (kn_excerpt_of(string).text)

#endif
