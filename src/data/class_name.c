/* Reduces a class name to a canonical key, so that 1 and 1.0, or two Unicode forms of a word,
 * compare equal. utf8proc is loaded for the first name that is not ASCII. */
#include "data/class_name.h"

#include "base/error.h"
#include "data/first_use.h"
#include "data/formats/text_file.h"
#include "io/number_text.h"

#include <math.h>
#include <stdio.h>
#include <string.h>
#include <utf8proc.h>

#define DIGITS "0123456789"

#define UTF8PROC_FUNCTIONS(X) X(utf8proc_decompose) X(utf8proc_reencode)
KN_FIRST_USE_LIBRARY(unicode, UTF8PROC_FUNCTIONS, "utf8proc", "libutf8proc.so.3",
                     "libutf8proc.so.2", "libutf8proc.dylib")

bool kn_means_missing(const char *text) {
    static const char *const words[] = {"",    "na",   "n/a",  "#n/a", "<na>",
                                        "nan", "-nan", "null", "?",    NULL};
    return kn_is_one_of(text, words);
}

int kn_truth_of(const char *text) {
    if (kn_is_one_of(text, (const char *[]){"true", "yes", NULL})) return 1;
    return kn_is_one_of(text, (const char *[]){"false", "no", NULL}) ? 0 : -1;
}

bool kn_is_plain_number(const char *text, double *value) {
    if (text[strspn(text, DIGITS "+-.eE")]) return false;
    const char *end = kn_read_number(text, value);
    return end && !*end;
}

static bool is_ascii(const char *text) {
    while (*text && (unsigned char)*text < 0x80) text++;
    return !*text;
}

/* Bytes that are not UTF-8, as a folder's name may have, stay as they are. */
static char *normalized(const char *text, utf8proc_option_t form) {
    if (is_ascii(text)) return kn_copy_string(text);
    if (load_unicode(KN_EXCERPT(text)) != KN_OK) return NULL;
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)text;
    form |= UTF8PROC_NULLTERM | UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    const utf8proc_ssize_t count = unicode.utf8proc_decompose(bytes, 0, NULL, 0, form);
    if (count < 0) return kn_copy_string(text);
    utf8proc_int32_t *buffer = kn_alloc((size_t)count + 1, sizeof *buffer);
    if (!buffer) return NULL;
    unicode.utf8proc_decompose(bytes, 0, buffer, count, form);
    unicode.utf8proc_reencode(buffer, count, form);
    return (char *)buffer;
}

static char *in_lower_case(char *text) {
    for (char *at = text; at && *at; at++) *at = kn_lower_case(*at);
    return text;
}

/* Whole numbers go by their digits, of which a double may hold too few. */
static char *number_key(const char *text, double value) {
    if (value == 0) return kn_copy_string("0");
    const char *digits = text + strspn(text, "+-0");
    const size_t length = strspn(digits, DIGITS);
    const char *rest = digits + length;
    if (*rest == '.') rest += 1 + strspn(rest + 1, "0");
    const size_t size = length + KN_NUMBER_CAPACITY;
    char *key = kn_alloc(size, 1);
    if (!key) return NULL;
    if (!*rest) {
        snprintf(key, size, "%s%.*s", value < 0 ? "-" : "", (int)length, digits);
    } else if (value == trunc(value) && fabs(value) < 0x1p63) {
        snprintf(key, size, "%lld", (long long)value);
    } else {
        kn_write_number(value, false, key);
    }
    return key;
}

char *kn_class_key(const char *text) {
    double value;
    if (kn_is_plain_number(text, &value)) return number_key(text, value);
    if (kn_truth_of(text) >= 0) return in_lower_case(kn_copy_string(text));
    return normalized(text, 0);
}

char *kn_class_likeness(const char *text) {
    char *likeness = in_lower_case(normalized(text, UTF8PROC_COMPAT | UTF8PROC_CASEFOLD));
    if (!likeness) return NULL;
    const char *start = likeness + strspn(likeness, " \t\n");
    size_t length = strlen(start);
    while (length > 0 && strchr(" \t\n", start[length - 1])) length--;
    if (length > 1 && start[length - 1] == '.' && start[length - 2] != '.') length--;
    memmove(likeness, start, length);
    likeness[length] = '\0';
    return likeness;
}

kn_status kn_class_index_build(kn_class_index *index, kn_names classes) {
    *index = (kn_class_index){.positions = kn_alloc(2 * (size_t)classes.count, sizeof(int64_t))};
    if (!index->positions) return KN_ERROR_MEMORY;
    /* All names as written come first, so that no key hides one. */
    for (int64_t i = 0; i < 2 * classes.count; i++) {
        const char *name = classes.items[i % classes.count];
        const size_t known = index->spellings.names.count;
        size_t position = 0;
        KN_TRY(i < classes.count
                   ? kn_dictionary_add(&index->spellings, name, &position)
                   : kn_dictionary_adopt(&index->spellings, kn_class_key(name), &position));
        if (position == known) index->positions[position] = i % classes.count;
    }
    return KN_OK;
}

kn_status kn_class_index_find(const kn_class_index *index, const char *name, int64_t *position) {
    int64_t found = kn_dictionary_find(&index->spellings, name);
    *position = -1;
    if (found < 0) {
        char *key = kn_class_key(name);
        if (!key) return kn_error_status();
        found = kn_dictionary_find(&index->spellings, key);
        kn_free(key);
    }
    if (found >= 0) *position = index->positions[found];
    return KN_OK;
}

void kn_class_index_free(kn_class_index *index) {
    kn_dictionary_free(&index->spellings);
    kn_free(index->positions);
}
