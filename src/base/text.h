/* A growing string. */
#ifndef KILN_BASE_TEXT_H
#define KILN_BASE_TEXT_H

#include <kiln/base.h>

/* A zeroed one is empty. A failed append sets `failed` and later ones do nothing. */
typedef struct kn_text {
    char *data;
    size_t length, capacity;
    bool failed;
} kn_text;

void kn_text_append(kn_text *text, const char *format, ...) KN_PRINTF(2, 3);

/* Makes room for so many more bytes. printf is slow over what does not fit. */
void kn_text_reserve(kn_text *text, size_t bytes);

void kn_text_append_bytes(kn_text *text, const char *bytes, size_t count);

/* Never NULL. */
const char *kn_text_string(const kn_text *text);
void kn_text_free(kn_text *text);

/* Both free the text. The first copies it out like snprintf; the second prints it as a line. */
size_t kn_text_deliver(kn_text *text, char *out, size_t capacity);
kn_status kn_text_print(kn_text *text);

#endif
