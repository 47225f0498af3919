/* The bytes of a text file as UTF-8. */
#ifndef KILN_IO_TEXT_ENCODING_H
#define KILN_IO_TEXT_ENCODING_H

#include <kiln/base.h>

/* Converts `*text` from the encoding that its byte-order mark names, or else from `encoding`, and
 * drops the mark. With neither, the bytes stay. Before and after, `*text` is from kn_alloc and has
 * a zero byte behind its `*size` bytes. */
kn_status kn_convert_to_utf8(const char *path, const char *encoding, char **text, size_t *size);

#endif
