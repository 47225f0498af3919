/* Decoding and validating UTF-8. Overlong forms, surrogates and code points above U+10FFFF are
 * invalid. */
#ifndef KILN_IO_UTF8_H
#define KILN_IO_UTF8_H

#include <kiln/base.h>

/* The length in bytes of the first character of a zero-terminated text, or 0 if it is invalid. */
size_t kn_utf8_decode(const char *text, uint32_t *code_point);

bool kn_is_utf8(const char *text);

#endif
