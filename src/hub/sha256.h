/* SHA-256, as FIPS 180-4 defines it. */
#ifndef KILN_HUB_SHA256_H
#define KILN_HUB_SHA256_H

#include <kiln/base.h>

#define KN_SHA256_DIGITS 64

typedef struct kn_sha256 {
    uint32_t state[8];
    uint64_t length;
    unsigned char block[64];
} kn_sha256;

kn_sha256 kn_sha256_begin(void);
void kn_sha256_add(kn_sha256 *hash, const void *data, size_t size);

/* Writes lower-case hex digits and a zero byte. */
void kn_sha256_finish(kn_sha256 *hash, char digits[KN_SHA256_DIGITS + 1]);

#endif
