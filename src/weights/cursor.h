/* Iterates over a tensor's row-major bytes in pieces, so that saving or comparing weights need not
 * hold a whole tensor in memory. */
#ifndef KILN_WEIGHTS_CURSOR_H
#define KILN_WEIGHTS_CURSOR_H

#include "weights/weights.h"

typedef struct kn_cursor {
    const kn_stored_tensor *source; /* set if the pieces are read from it one by one */
    unsigned char *bytes;           /* one piece, or else the whole tensor */
    size_t size, done;
    const char *name;
} kn_cursor;

/* Close it also after a failure. */
kn_status kn_cursor_open(kn_cursor *cursor, const kn_weights *weights, size_t index);
void kn_cursor_close(kn_cursor *cursor);

/* Points at the next piece and gives its size, which is 0 at the end. Tensors of equal size are cut
 * alike, between elements. */
kn_status kn_cursor_next(kn_cursor *cursor, const unsigned char **piece, size_t *size);

#endif
