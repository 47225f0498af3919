/* The writers of weight files. The caller commits the file, or discards it. */
#ifndef KILN_WEIGHTS_FORMATS_WRITER_H
#define KILN_WEIGHTS_FORMATS_WRITER_H

#include "io/atomic_file.h"
#include "weights/weights.h"

typedef kn_status kn_write_function(kn_atomic_file *file, const kn_weights *weights,
                                    const kn_save_options *options);

kn_write_function kn_write_torch, kn_write_npz, kn_write_npy, kn_write_c_source;

/* Writes a tensor in row-major order, and continues `crc` unless that is NULL. */
kn_status kn_write_values(kn_atomic_file *file, const kn_weights *weights, size_t index,
                          uint32_t *crc);

/* An entry of a zip archive: some bytes, and then the values of a tensor unless `tensor` is -1. */
typedef struct kn_zip_entry {
    const char *name;
    const void *bytes;
    size_t size;
    int64_t tensor;
} kn_zip_entry;

typedef struct kn_zip_writer kn_zip_writer;

/* Adds an entry, with copies of its name and bytes. A failure is kept for kn_zip_writer_finish. */
void kn_zip_writer_add(kn_zip_writer *writer, kn_zip_entry entry);

/* NULL on failure, which the other two accept. */
kn_zip_writer *kn_zip_writer_new(kn_atomic_file *file, const kn_weights *weights);

/* Writes the archive, without compression, if `status` is KN_OK. Frees the writer. */
kn_status kn_zip_writer_finish(kn_zip_writer *writer, kn_status status);

#endif
