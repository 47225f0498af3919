/* A decoder of its own, because utf8proc is loaded on first use and may be missing. */
#include "io/utf8.h"

size_t kn_utf8_decode(const char *text, uint32_t *code_point) {
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    const unsigned char *bytes = (const unsigned char *)text;
    *code_point = bytes[0];
    if (bytes[0] < 0x80) return 1;
    if (bytes[0] < 0xc2 || bytes[0] > 0xf4) return 0;
    const size_t length = 2U + (bytes[0] >= 0xe0) + (bytes[0] >= 0xf0);
    uint32_t code = bytes[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (bytes[i] & 0x3fU);
    }
    *code_point = code;
    const bool is_surrogate = code >= 0xd800 && code < 0xe000;
    return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

bool kn_is_utf8(const char *text) {
    for (uint32_t code_point; *text;) {
        const size_t length = kn_utf8_decode(text, &code_point);
        if (!length) return false;
        text += length;
    }
    return true;
}
