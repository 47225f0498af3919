/* Counter-based random numbers from SplitMix64, and a shuffle that needs no table: a Feistel
 * network computes each element of the permutation on demand. */
#include "data/random.h"

#define GOLDEN_RATIO 0x9e3779b97f4a7c15U
#define FEISTEL_ROUNDS 8
/* Narrower halves give visibly uneven shuffles of a handful of items. */
#define MIN_HALF_BITS 3

/* The output function of SplitMix64. */
static uint64_t mix(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
    return x ^ (x >> 31);
}

uint64_t kn_derive_key(uint64_t key, uint64_t value) {
    return mix(mix(key + GOLDEN_RATIO) + value * GOLDEN_RATIO);
}

/* A Feistel network permutes a power of four; walking its cycle brings the result into range. */
int64_t kn_permuted_index(uint64_t key, int64_t position, int64_t count) {
    unsigned half_bits = MIN_HALF_BITS;
    while (half_bits < 32 && (uint64_t)count > (uint64_t)1 << (2 * half_bits)) half_bits++;
    const uint64_t mask = ((uint64_t)1 << half_bits) - 1;
    uint64_t index = (uint64_t)position;
    do {
        uint64_t left = index >> half_bits, right = index & mask;
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
            const uint64_t mixed = left ^ (mix(key + (round << 32 | right) * GOLDEN_RATIO) & mask);
            left = right;
            right = mixed;
        }
        index = left << half_bits | right;
    } while (index >= (uint64_t)count);
    return (int64_t)index;
}

static uint64_t next_bits(kn_item_random *random) {
    random->state += GOLDEN_RATIO;
    return mix(random->state);
}

double kn_item_uniform(kn_item_random *random) {
    return random ? (double)(next_bits(random) >> 11) * 0x1p-53 : 0;
}

int64_t kn_item_integer(kn_item_random *random, int64_t count) {
    if (!random || count < 1) return 0;
    const uint64_t range = (uint64_t)count;
    const uint64_t uneven = (0 - range) % range;
    uint64_t bits = next_bits(random);
    while (bits < uneven) bits = next_bits(random);
    return (int64_t)(bits % range);
}
