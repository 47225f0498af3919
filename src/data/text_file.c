#include "data/text_file.h"

#include "base/error.h"
#include "base/memory.h"

#include <iconv.h>
#include <string.h>

/* Replaces the text by its UTF-8 form, which takes at most `growth` times the bytes. */
static kn_status convert(const char *path, kn_bytes *text, const char *encoding, size_t growth) {
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1) {
        return kn_fail(KN_ERROR_UNSUPPORTED, "%s: this system cannot read %s; save it as UTF-8",
                       path, encoding);
    }
    char *converted = kn_alloc(text->size + 1, growth), *from = text->data, *to = converted;
    size_t left = text->size, room = text->size * growth;
    const bool valid = converted && iconv(converter, &from, &left, &to, &room) != (size_t)-1;
    iconv_close(converter);
    if (!converted) return KN_ERROR_MEMORY;
    if (!valid) {
        kn_free(converted);
        return kn_fail(KN_ERROR_FORMAT, "%s: byte %zu is not valid %s; save the file as UTF-8",
                       path, text->size - left, encoding);
    }
    kn_free(text->data);
    *text = (kn_bytes){converted, (size_t)(to - converted)};
    return KN_OK;
}

static bool starts_with(const kn_bytes *text, const char *prefix) {
    return strncmp(text->data, prefix, strlen(prefix)) == 0;
}

kn_status kn_read_text_file(const char *path, kn_bytes *text) {
    KN_TRY(kn_read_whole_file(path, text));
    if (starts_with(text, "PK\3\4") || starts_with(text, "\xd0\xcf\x11\xe0")) {
        return kn_fail(KN_ERROR_FORMAT,
                       "%s: is a spreadsheet or an archive, not text; export or "
                       "unpack it first",
                       path);
    }
    if (starts_with(text, "\xff\xfe")) KN_TRY(convert(path, text, "UTF-16LE", 2));
    if (starts_with(text, "\xfe\xff")) KN_TRY(convert(path, text, "UTF-16BE", 2));
    size_t size = 0, line = 1;
    for (size_t i = starts_with(text, "\xef\xbb\xbf") ? 3 : 0; i < text->size; i++) {
        char byte = text->data[i];
        if (byte == '\0') {
            return kn_fail(KN_ERROR_FORMAT, "%s, line %zu: holds a zero byte, which text does not",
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

static bool looks_like_utf8(const char *text) {
    while (*text) {
        const unsigned char lead = (unsigned char)*text++;
        if (lead < 0x80) continue;
        if (lead < 0xc2 || lead > 0xf4) return false;
        for (int more = 1 + (lead >= 0xe0) + (lead >= 0xf0); more > 0; more--) {
            if (!is_continuation(*text++)) return false;
        }
    }
    return true;
}

kn_status kn_ensure_utf8(const char *path, kn_bytes *text) {
    return looks_like_utf8(text->data) ? KN_OK : convert(path, text, "WINDOWS-1252", 3);
}

static int lower(char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter - 'A' + 'a' : letter;
}

bool kn_equal_ignoring_case(const char *a, const char *b) {
    for (; *a && lower(*a) == lower(*b); a++) b++;
    return !*a && !*b;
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
