/* A plain portable implementation, so that checking a download needs no cryptography library. */
#include "hub/sha256.h"

#include "base/memory.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

/* The fractions of the cube roots of the first 64 primes. */
static const uint32_t round_constants[64] = {
    0x428a2f98, 0x71374491, 0xb5c0fbcf, 0xe9b5dba5, 0x3956c25b, 0x59f111f1, 0x923f82a4, 0xab1c5ed5,
    0xd807aa98, 0x12835b01, 0x243185be, 0x550c7dc3, 0x72be5d74, 0x80deb1fe, 0x9bdc06a7, 0xc19bf174,
    0xe49b69c1, 0xefbe4786, 0x0fc19dc6, 0x240ca1cc, 0x2de92c6f, 0x4a7484aa, 0x5cb0a9dc, 0x76f988da,
    0x983e5152, 0xa831c66d, 0xb00327c8, 0xbf597fc7, 0xc6e00bf3, 0xd5a79147, 0x06ca6351, 0x14292967,
    0x27b70a85, 0x2e1b2138, 0x4d2c6dfc, 0x53380d13, 0x650a7354, 0x766a0abb, 0x81c2c92e, 0x92722c85,
    0xa2bfe8a1, 0xa81a664b, 0xc24b8b70, 0xc76c51a3, 0xd192e819, 0xd6990624, 0xf40e3585, 0x106aa070,
    0x19a4c116, 0x1e376c08, 0x2748774c, 0x34b0bcb5, 0x391c0cb3, 0x4ed8aa4a, 0x5b9cca4f, 0x682e6ff3,
    0x748f82ee, 0x78a5636f, 0x84c87814, 0x8cc70208, 0x90befffa, 0xa4506ceb, 0xbef9a3f7, 0xc67178f2};

kn_sha256 kn_sha256_begin(void) {
    return (kn_sha256){.state = {0x6a09e667, 0xbb67ae85, 0x3c6ef372, 0xa54ff53a, 0x510e527f,
                                 0x9b05688c, 0x1f83d9ab, 0x5be0cd19}};
}

static uint32_t rotate(uint32_t x, unsigned bits) {
    return x >> bits | x << (32 - bits);
}

static void compress(kn_sha256 *hash) {
    uint32_t words[64];
    for (size_t i = 0; i < 16; i++) {
        const unsigned char *bytes = hash->block + 4 * i;
        words[i] = (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 |
                   bytes[3];
    }
    for (size_t i = 16; i < 64; i++) {
        const uint32_t x = words[i - 15], y = words[i - 2];
        words[i] = words[i - 16] + (rotate(x, 7) ^ rotate(x, 18) ^ x >> 3) + words[i - 7] +
                   (rotate(y, 17) ^ rotate(y, 19) ^ y >> 10);
    }
    uint32_t v[8];
    memcpy(v, hash->state, sizeof v);
    for (size_t i = 0; i < 64; i++) {
        const uint32_t choice = (v[4] & v[5]) ^ (~v[4] & v[6]);
        const uint32_t majority = (v[0] & v[1]) ^ (v[0] & v[2]) ^ (v[1] & v[2]);
        const uint32_t first = v[7] + (rotate(v[4], 6) ^ rotate(v[4], 11) ^ rotate(v[4], 25)) +
                               choice + round_constants[i] + words[i];
        const uint32_t second = (rotate(v[0], 2) ^ rotate(v[0], 13) ^ rotate(v[0], 22)) + majority;
        const uint32_t next[8] = {first + second, v[0], v[1], v[2], v[3] + first, v[4], v[5], v[6]};
        memcpy(v, next, sizeof v);
    }
    for (size_t i = 0; i < 8; i++) hash->state[i] += v[i];
}

void kn_sha256_add(kn_sha256 *hash, const void *data, size_t size) {
    for (size_t done = 0; done < size;) {
        const size_t filled = hash->length % sizeof hash->block;
        const size_t part = KN_MIN(size - done, sizeof hash->block - filled);
        memcpy(hash->block + filled, (const char *)data + done, part);
        hash->length += part;
        done += part;
        if (filled + part == sizeof hash->block) compress(hash);
    }
}

void kn_sha256_finish(kn_sha256 *hash, char digits[KN_SHA256_DIGITS + 1]) {
    unsigned char bit_count[8];
    for (size_t i = 0; i < 8; i++) bit_count[i] = (unsigned char)(hash->length * 8 >> (56 - 8 * i));
    kn_sha256_add(hash, "\x80", 1);
    while ((hash->length + sizeof bit_count) % sizeof hash->block) kn_sha256_add(hash, "", 1);
    kn_sha256_add(hash, bit_count, sizeof bit_count);
    for (size_t i = 0; i < 8; i++) snprintf(digits + 8 * i, 9, "%08" PRIx32, hash->state[i]);
}
