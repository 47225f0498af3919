/* One iconv conversion, chosen by a byte-order mark or by the caller. */
#include "io/text_encoding.h"

#include "base/error.h"
#include "base/memory.h"

#include <iconv.h>
#include <string.h>

typedef struct byte_order_mark {
    const char *bytes;
    size_t size;
    const char *encoding; /* NULL for UTF-8. */
} byte_order_mark;

/* UTF-32LE's starts with that of UTF-16LE, so it comes first. */
static const byte_order_mark marks[] = {{"\xef\xbb\xbf", 3, NULL},
                                        {"\xff\xfe\0\0", 4, "UTF-32LE"},
                                        {"\0\0\xfe\xff", 4, "UTF-32BE"},
                                        {"\xff\xfe", 2, "UTF-16LE"},
                                        {"\xfe\xff", 2, "UTF-16BE"}};

static kn_status convert(const char *path, const char *encoding, char **text, size_t *size) {
    /* To iconv, an empty name is the locale's encoding. */
    iconv_t converter = iconv_open("UTF-8", *encoding ? encoding : "?");
    if ((intptr_t)converter == -1) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "%s: this system has no encoding \"%s\"; `iconv -l` lists the names", path,
                       encoding);
    }
    enum { MAX_GROWTH = 4 };
    char *converted = kn_alloc(*size + 1, MAX_GROWTH), *from = *text, *to = converted;
    size_t left = *size, room = *size * MAX_GROWTH;
    const bool valid = converted && iconv(converter, &from, &left, &to, &room) != (size_t)-1 &&
                       iconv(converter, NULL, NULL, &to, &room) != (size_t)-1;
    iconv_close(converter);
    if (!converted) return KN_ERROR_MEMORY;
    kn_free(*text);
    *text = converted;
    *size = (size_t)(to - converted);
    if (valid) return KN_OK;
    size_t line = 1;
    for (const char *at = converted; at < to; at++) line += *at == '\n';
    return kn_fail(KN_ERROR_FORMAT, "%s, line %zu: is not valid in the encoding %s", path, line,
                   encoding);
}

kn_status kn_convert_to_utf8(const char *path, const char *encoding, char **text, size_t *size) {
    for (const byte_order_mark *mark = marks; mark < marks + KN_COUNT_OF(marks); mark++) {
        if (*size < mark->size || memcmp(*text, mark->bytes, mark->size) != 0) continue;
        encoding = mark->encoding;
        *size -= mark->size;
        memmove(*text, *text + mark->size, *size + 1);
        break;
    }
    return encoding ? convert(path, encoding, text, size) : KN_OK;
}
