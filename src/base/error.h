/* The last error, and errors held for later. */
#ifndef KILN_BASE_ERROR_H
#define KILN_BASE_ERROR_H

#include <kiln/base.h>
#include <stdarg.h>

#define KN_MESSAGE_CAPACITY 1024

/* Returns from the calling function unless `call` gives KN_OK. */
#define KN_TRY(call)                                                                               \
    do {                                                                                           \
        const kn_status kn_tried = (call);                                                         \
        if (kn_tried != KN_OK) return kn_tried;                                                    \
    } while (0)

typedef struct kn_error_slot {
    kn_status status;
    char message[KN_MESSAGE_CAPACITY];
} kn_error_slot;

/* Sends this thread's errors to `slot`; NULL restores the thread's own. */
void kn_error_redirect(kn_error_slot *slot);

kn_status kn_vfail(kn_status status, const char *format, va_list arguments) KN_PRINTF(2, 0);

/* A reference-counted, immutable copy of an error, which may cross threads. */
typedef struct kn_error kn_error;

/* Copies the last error. Never NULL: without memory it gives a shared out-of-memory error. */
kn_error *kn_error_capture(void);
kn_error *kn_error_retain(kn_error *error);
void kn_error_release(kn_error *error);

/* Makes it the last error again, and returns its status. */
kn_status kn_error_raise(const kn_error *error);

#endif
