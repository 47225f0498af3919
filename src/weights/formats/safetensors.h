/* The safetensors format: a 64-bit length, a JSON header of that length, and then the tensors'
 * bytes with no gaps. All numbers are little-endian. */
#ifndef KILN_WEIGHTS_FORMATS_SAFETENSORS_H
#define KILN_WEIGHTS_FORMATS_SAFETENSORS_H

#include "weights/weights.h"

#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Weight files are read and written in the host's byte order, which must be little-endian."
#endif

#define KN_FORMAT_KEY "format"

/* The format's own limit. */
#define KN_MAX_HEADER_BYTES 100000000

/* One tensor of a file. The offsets count from the end of the header. */
typedef struct kn_safetensors_entry {
    const char *name;
    kn_dtype dtype;
    kn_shape shape;
    uint64_t begin, end;
    const char *foreign_type; /* the file's name for a type that is not Kiln's */
    const kn_float8 *float8;  /* then `dtype` is u8; for any other such type it is 0 */
    size_t excess_rank;       /* the number of axes, if `shape` cannot hold them */
} kn_safetensors_entry;

typedef struct kn_safetensors_header {
    kn_safetensors_entry *tensors; /* in the order of their bytes */
    size_t count;
    json_t *metadata; /* an object of strings, or NULL */
    json_t *parsed;   /* after a parse, holds the names */
} kn_safetensors_header;

/* Refuses JSON that would take much memory to parse. */
kn_status kn_check_value_count(const char *text, size_t length);

/* Accepts only a header whose tensors fill `data_bytes` exactly. Free it, also on failure. */
kn_status kn_safetensors_parse(const char *text, size_t length, uint64_t data_bytes,
                               kn_safetensors_header *header);

/* The bytes before the data, a multiple of 8, to be freed with kn_free; NULL on failure. */
char *kn_safetensors_format(const kn_safetensors_header *header, size_t *size);

void kn_safetensors_header_free(kn_safetensors_header *header);

/* A file's checksum is the sum of one CRC-32 for each tensor and each other metadata entry, so it
 * survives a tool that writes the same content in another order. */
uint32_t kn_checksum_start(const kn_safetensors_entry *tensor); /* to be continued over its bytes */
uint32_t kn_checksum_metadata(json_t *metadata);

/* Always of the same length. */
typedef struct kn_checksum_text {
    char text[sizeof "crc32:00000000"];
} kn_checksum_text;

kn_checksum_text kn_describe_checksum(uint32_t checksum);

#endif
