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
typedef struct kn_packed_entry {
    const char *name;
    const void *bytes;
    size_t size;
    int64_t tensor;
} kn_packed_entry;

typedef struct kn_packer kn_packer;

/* Adds an entry, with copies of its name and bytes. A failure is kept for kn_packer_finish. */
void kn_packer_add(kn_packer *packer, kn_packed_entry entry);

/* NULL on failure, which the other two accept. */
kn_packer *kn_packer_new(kn_atomic_file *file, const kn_weights *weights);

/* Writes the archive, without compression, if `status` is KN_OK. Frees the packer. */
kn_status kn_packer_finish(kn_packer *packer, kn_status status);

#endif
