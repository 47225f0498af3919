/* Reads a text file as UTF-8 with one kind of line end, and compares and excerpts text without
 * depending on the locale. */
#include "data/formats/text_file.h"

#include "base/error.h"
#include "io/text_encoding.h"

#include <string.h>

static bool starts_with(const kn_bytes *text, const char *prefix) {
    return strncmp(text->data, prefix, strlen(prefix)) == 0;
}

kn_status kn_read_text_file(const char *path, const char *encoding, kn_bytes *text) {
    KN_TRY(kn_read_whole_file(path, text));
    if (starts_with(text, "PK\3\4") || starts_with(text, "\xd0\xcf\x11\xe0")) {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s: is a spreadsheet or an archive, not text; export or "
                       "unpack it first",
                       path);
    }
    KN_TRY(kn_convert_to_utf8(path, encoding, &text->data, &text->size));
    if (strcspn(text->data, "\r") == text->size) return KN_OK;
    size_t size = 0, line = 1;
    for (size_t i = 0; i < text->size; i++) {
        char byte = text->data[i];
        if (byte == '\0') {
            return kn_fail(KN_ERROR_FORMAT,
                           "%s, line %zu: holds a zero byte, which text does not, unless its "
                           "encoding is UTF-16 with no byte-order mark",
                           path, line);
        }
        if (byte == '\r' && text->data[i + 1] == '\n') continue;
        if (byte == '\r') byte = '\n';
        line += byte == '\n';
        text->data[size++] = byte;
    }
    text->data[size] = '\0';
    text->size = size;
    return KN_OK;
}

static bool is_continuation(char byte) {
    return ((unsigned char)byte & 0xc0) == 0x80;
}

bool kn_is_one_character(const char *text) {
    if (!*text++) return false;
    while (is_continuation(*text)) text++;
    return !*text;
}

bool kn_starts_ignoring_case(const char *text, const char *prefix, size_t length) {
    size_t i = 0;
    while (i < length && kn_lower_case(text[i]) == kn_lower_case(prefix[i])) i++;
    return i == length;
}

bool kn_equal_ignoring_case(const char *a, const char *b) {
    const size_t length = strlen(b);
    return kn_starts_ignoring_case(a, b, length) && !a[length];
}

bool kn_is_one_of(const char *text, const char *const *words) {
    while (*words && !kn_equal_ignoring_case(text, *words)) words++;
    return *words != NULL;
}

kn_excerpt kn_excerpt_of(const char *text) {
    kn_excerpt excerpt = {{0}};
    size_t length = strnlen(text, sizeof excerpt.text - sizeof "...");
    while (length > 0 && is_continuation(text[length])) length--;
    for (size_t i = 0; i < length; i++) {
        excerpt.text[i] = (unsigned char)text[i] < ' ' ? ' ' : text[i];
    }
    if (text[length]) memcpy(excerpt.text + length, "...", sizeof "...");
    return excerpt;
}
