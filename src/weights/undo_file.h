/* A kn_undo_log in a temporary file. It holds the values that a load overwrites in place, so that a
 * failed load can put them back without a second copy in memory. */
#ifndef KILN_WEIGHTS_UNDO_FILE_H
#define KILN_WEIGHTS_UNDO_FILE_H

#include "tensor/load/replace.h"

#include <stdio.h>

typedef struct kn_undo_file {
    kn_undo_log log; /* first, so that a pointer to it is one to the file */
    FILE *stream;    /* NULL until it is needed */
    uint64_t size;
    bool is_full;
} kn_undo_file;

kn_undo_file kn_undo_file_new(void);
void kn_undo_file_close(const kn_undo_file *file);

#endif
