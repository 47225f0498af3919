/* Appending with printf's formats. A failure is sticky, so a caller checks once, at the end. */
#include "base/text.h"

#include "base/memory.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void kn_text_append(kn_text *text, const char *format, ...) {
    while (!text->failed) {
        const size_t room = text->capacity - text->length;
        va_list arguments;
        va_start(arguments, format);
        const int length =
            vsnprintf(room ? text->data + text->length : NULL, room, format, arguments);
        va_end(arguments);
        if (length >= 0 && (size_t)length < room) {
            text->length += (size_t)length;
            return;
        }
        text->failed = length < 0 ||
                       !kn_grow(&text->data, &text->capacity, text->length + (size_t)length + 1, 1);
    }
}

void kn_text_reserve(kn_text *text, size_t bytes) {
    if (text->failed || bytes < text->capacity - text->length) return;
    text->failed = !kn_grow(&text->data, &text->capacity, text->length + bytes + 1, 1);
    if (!text->failed) text->data[text->length] = '\0';
}

void kn_text_append_bytes(kn_text *text, const char *bytes, size_t count) {
    kn_text_reserve(text, count);
    if (text->failed) return;
    memcpy(text->data + text->length, bytes, count);
    text->length += count;
    text->data[text->length] = '\0';
}

const char *kn_text_string(const kn_text *text) {
    return text->data && !text->failed ? text->data : "";
}

void kn_text_free(kn_text *text) {
    kn_free(text->data);
    *text = (kn_text){0};
}

size_t kn_text_deliver(kn_text *text, char *out, size_t capacity) {
    const size_t length = text->failed ? 0 : text->length;
    if (out && capacity) snprintf(out, capacity, "%s", kn_text_string(text));
    kn_text_free(text);
    return length;
}

kn_status kn_text_print(kn_text *text) {
    kn_status status = text->failed ? KN_ERROR_MEMORY : KN_OK;
    if (status == KN_OK && puts(kn_text_string(text)) == EOF) {
        status = kn_fail(KN_ERROR_IO, "cannot write to stdout: %s", strerror(errno));
    }
    kn_text_free(text);
    return status;
}
