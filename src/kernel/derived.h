/* A buffer's derived form, such as a weight packed for GEMM, may replace its elements: their pages
 * then go back to the system, and are filled again if anything else reads them. So whoever reads a
 * host buffer that an earlier run may have seen must call one of the first three functions. */
#ifndef KILN_KERNEL_DERIVED_H
#define KILN_KERNEL_DERIVED_H

#include "kernel/buffer.h"

/* Its elements are in its memory from now on. */
void kn_buffer_keep_plain(kn_buffer *buffer);

/* The same until kn_buffer_unpin. */
void kn_buffer_pin_plain(kn_buffer *buffer);

/* For a back end that may read either form. Until kn_buffer_unpin, `derived` stays valid, and if it
 * is NULL or replaces nothing, the elements stay too. */
static inline void kn_buffer_pin(kn_buffer *buffer) {
    atomic_fetch_add(&buffer->pins, 1);
}

static inline void kn_buffer_unpin(kn_buffer *buffer) {
    atomic_fetch_sub(&buffer->pins, 1);
}

/* These need the caller's pin. The first takes `made` over, and returns the form that the buffer
 * then has: another thread's, if that came first. The second gives the elements' pages back if the
 * derived form can `restore` them and nothing else has them pinned. */
kn_buffer *kn_buffer_set_derived(kn_buffer *buffer, kn_buffer *made);
void kn_buffer_try_discarding(kn_buffer *buffer);
void kn_buffer_keep_pinned_plain(kn_buffer *buffer);

#endif
