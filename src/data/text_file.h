/* Text files, whichever system saved them. */
#ifndef KILN_DATA_TEXT_FILE_H
#define KILN_DATA_TEXT_FILE_H

#include "data/input.h"

/* The text with "\n" as its line end, no byte-order mark and no zero byte; UTF-16 becomes UTF-8.
 * Free it also after a failure. */
kn_status kn_read_text_file(const char *path, kn_bytes *text);

/* Text that is not UTF-8 is taken as Windows-1252, in which spreadsheets often save. */
kn_status kn_ensure_utf8(const char *path, kn_bytes *text);

/* Equality but for the case of ASCII letters, in any locale. */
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
