/* NumPy's .npy format, parsed from memory. `origin` names the file in messages. */
#ifndef KILN_WEIGHTS_FORMATS_NPY_H
#define KILN_WEIGHTS_FORMATS_NPY_H

#include <kiln/base.h>

/* Enough of a file's start to tell the size of its header. */
#define KN_NPY_PREFIX_BYTES 12

typedef struct kn_npy_header {
    kn_dtype dtype;
    kn_shape shape;
    bool byte_swapped; /* Not in this machine's order. */
    bool column_major;
    char obstacle[48];              /* If the parse failed for a valid array, what Kiln lacks. */
    size_t data_offset, data_bytes; /* The caller checks that the file holds them. */
} kn_npy_header;

/* Counts from the start of the file, so it is at least KN_NPY_PREFIX_BYTES; at most about 64 KiB.
 */
kn_status kn_npy_header_bytes(const char *origin, const void *prefix, size_t *bytes);

/* `file` holds at least the header. */
kn_status kn_npy_parse_header(const char *origin, const void *file, size_t size,
                              kn_npy_header *header);

/* Copies the data to row-major order and this machine's byte order, with every bool 0 or 1.
 * `to` may be `data` unless the file is column-major. */
void kn_npy_unpack(const kn_npy_header *header, const void *data, void *to);

/* What precedes the values of a row-major array. The type is not bf16. */
typedef struct kn_npy_prefix {
    size_t size;
    char bytes[320];
} kn_npy_prefix;

kn_npy_prefix kn_npy_format(kn_dtype dtype, const kn_shape *shape);

#endif
