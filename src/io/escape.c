/* Escapes control characters and broken UTF-8 in names that come from files. */
#include "io/escape.h"

#include "base/memory.h"
#include "io/utf8.h"

#include <kiln/weights.h>
#include <stdio.h>
#include <string.h>

/* C0 and C1 controls, line separators, and the marks that reorder text. */
static bool is_control(uint32_t code) {
    return code < ' ' || (code >= 0x7f && code < 0xa0) || code == 0x61c || code == 0x200e ||
           code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* The bytes of the first character, or 0 if it is not UTF-8 or is a control. */
static size_t printable_bytes(const char *text) {
    uint32_t code;
    const size_t length = kn_utf8_decode(text, &code);
    return is_control(code) ? 0 : length;
}

size_t kn_escape_name(const char *name, char *text, size_t capacity) {
    size_t needed = 0;
    if (!text) capacity = 0;
    if (capacity) text[0] = '\0';
    for (const char *next = name ? name : ""; *next;) {
        char piece[sizeof "\\xff"] = "";
        const size_t bytes = printable_bytes(next);
        if (bytes) {
            memcpy(piece, next, bytes);
        } else {
            snprintf(piece, sizeof piece, "\\x%02x", (unsigned)(unsigned char)*next);
        }
        next += KN_MAX(bytes, 1);
        const size_t length = strlen(piece);
        if (needed + length < capacity) memcpy(text + needed, piece, length + 1);
        needed += length;
    }
    return needed;
}

kn_printable_text kn_printable(const char *text) {
    kn_printable_text result;
    const size_t capacity = sizeof result.text - strlen("...");
    if (kn_escape_name(text, result.text, capacity) >= capacity)
        memcpy(result.text + strlen(result.text), "...", sizeof "...");
    return result;
}
