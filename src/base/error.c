/* Each thread's last error, and the reference-counted copies that failed tensors carry. */
#include "base/error.h"

#include "base/memory.h"
#include "base/threads.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

struct kn_error {
    atomic_int references;
    kn_status status;
    const char *message;
};

static kn_error out_of_memory = {1, KN_ERROR_MEMORY, "out of host memory"};
static KN_THREAD_LOCAL kn_error_slot own_slot;
static KN_THREAD_LOCAL kn_error_slot *redirected;

static kn_error_slot *current_slot(void) {
    return redirected ? redirected : &own_slot;
}

void kn_error_redirect(kn_error_slot *slot) {
    redirected = slot;
}

const char *kn_error_message(void) {
    return current_slot()->message;
}

kn_status kn_error_status(void) {
    return current_slot()->status;
}

/* A name from a file must not be able to move a terminal's cursor, or to fake a line of a log. */
static void copy_as_one_line(char *line, const char *text) {
    const char *last = line + KN_MESSAGE_CAPACITY - 1;
    for (; *text && line < last; text++) {
        const unsigned char byte = (unsigned char)*text;
        if (byte >= ' ' && byte != 0x7f) {
            *line++ = *text;
        } else if (last - line >= 4) {
            line += snprintf(line, sizeof "\\x00", "\\x%02x", byte);
        }
    }
    *line = '\0';
}

kn_status kn_vfail(kn_status status, const char *format, va_list arguments) {
    /* An argument may point into the slot. */
    char message[KN_MESSAGE_CAPACITY] = "failed";
    if (format) vsnprintf(message, sizeof message, format, arguments);
    kn_error_slot *slot = current_slot();
    copy_as_one_line(slot->message, message);
    slot->status = status;
    return status;
}

kn_status kn_fail(kn_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(status, format, arguments);
    va_end(arguments);
    return status;
}

kn_error *kn_error_capture(void) {
    const kn_error_slot *slot = current_slot();
    const size_t size = strlen(slot->message) + 1;
    kn_error *error = kn_alloc(sizeof *error + size, 1);
    if (!error) return &out_of_memory;
    atomic_init(&error->references, 1);
    error->status = slot->status == KN_OK ? KN_ERROR_ARGUMENT : slot->status;
    error->message = memcpy(error + 1, slot->message, size);
    return error;
}

kn_error *kn_error_retain(kn_error *error) {
    if (error && error != &out_of_memory) atomic_fetch_add(&error->references, 1);
    return error;
}

void kn_error_release(kn_error *error) {
    if (!error || error == &out_of_memory) return;
    if (atomic_fetch_sub(&error->references, 1) == 1) kn_free(error);
}

kn_status kn_error_raise(const kn_error *error) {
    return kn_fail(error->status, "%s", error->message);
}
