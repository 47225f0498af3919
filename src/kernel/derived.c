/* Readers announce themselves and then look at `derived`; a thread that changes it then looks for
 * readers. So one of the two always sees the other. */
#include "kernel/derived.h"

#include "base/system.h"
#include "base/threads.h"

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;

/* The caller has one pin. */
static void restore(kn_buffer *buffer) {
    kn_buffer *derived = buffer->derived;
    if (!derived || !derived->restore) return;
    kn_mutex_lock(&lock);
    if (buffer->is_discarded) {
        derived->restore(derived, buffer);
        *buffer->discarded_bytes -= buffer->counted_bytes;
        buffer->is_discarded = false;
    }
    derived = atomic_exchange(&buffer->derived, NULL);
    const bool is_alone = buffer->pins == 1;
    if (is_alone)
        buffer->reads = 0;
    else
        buffer->derived = derived;
    kn_mutex_unlock(&lock);
    if (!is_alone || !derived) return;
    kn_discard_pages(derived->memory, derived->bytes);
    kn_buffer_release(derived);
}

void kn_buffer_pin_plain(kn_buffer *buffer) {
    kn_buffer_pin(buffer);
    restore(buffer);
}

void kn_buffer_keep_pinned_plain(kn_buffer *buffer) {
    if (!buffer->stays_plain) buffer->stays_plain = true;
    restore(buffer);
}

void kn_buffer_keep_plain(kn_buffer *buffer) {
    if (!buffer->take_room) return;
    if (!buffer->stays_plain) buffer->stays_plain = true;
    if (!buffer->derived) return;
    kn_buffer_pin_plain(buffer);
    kn_buffer_unpin(buffer);
}

kn_buffer *kn_buffer_set_derived(kn_buffer *buffer, kn_buffer *made) {
    kn_mutex_lock(&lock);
    kn_buffer *earlier = buffer->derived;
    if (!earlier) buffer->derived = made;
    kn_mutex_unlock(&lock);
    if (!earlier) return made;
    if (made->restore) kn_discard_pages(made->memory, made->bytes);
    kn_buffer_release(made);
    return earlier;
}

void kn_buffer_try_discarding(kn_buffer *buffer) {
    if (buffer->is_discarded || buffer->stays_plain || buffer->pins != 1) return;
    kn_mutex_lock(&lock);
    const kn_buffer *derived = buffer->derived;
    if (derived && derived->restore && !buffer->is_discarded && !buffer->stays_plain &&
        buffer->pins == 1) {
        buffer->is_discarded = true;
        *buffer->discarded_bytes += buffer->counted_bytes;
        kn_discard_pages(buffer->memory, derived->replaced_bytes);
    }
    kn_mutex_unlock(&lock);
}
