/* Escapes control characters and broken UTF-8 in names that come from files. */
#include "io/escape.h"

#include "base/memory.h"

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
static size_t printable_bytes(const unsigned char *text) {
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    size_t length = 0;
    while (length < 5 && (text[0] << length & 0x80)) length++;
    if (length == 0) return !is_control(text[0]);
    if (length == 1 || length > 4) return 0;
    uint32_t code = text[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3fU);
    }
    const bool is_valid = code >= least[length] && code <= 0x10ffff && (code & ~0x7ffU) != 0xd800;
    return is_valid && !is_control(code) ? length : 0;
}

size_t kn_escape_name(const char *name, char *text, size_t capacity) {
    size_t needed = 0;
    if (!text) capacity = 0;
    if (capacity) text[0] = '\0';
    for (const char *next = name ? name : ""; *next;) {
        char piece[sizeof "\\xff"] = "";
        const size_t bytes = printable_bytes((const unsigned char *)next);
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
