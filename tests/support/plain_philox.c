/* The ten rounds of Philox, and the counter and key that Kiln documents for an element of a
 * draw. */
#include "support/plain_philox.h"

void plain_philox(uint32_t block[4], uint64_t key) {
    for (uint32_t round = 0; round < 10; round++) {
        const uint64_t first = UINT64_C(0xD2511F53) * block[0];
        const uint64_t second = UINT64_C(0xCD9E8D57) * block[2];
        block[0] = (uint32_t)(second >> 32) ^ block[1] ^ ((uint32_t)key + round * 0x9E3779B9U);
        block[2] =
            (uint32_t)(first >> 32) ^ block[3] ^ ((uint32_t)(key >> 32) + round * 0xBB67AE85U);
        block[1] = (uint32_t)second;
        block[3] = (uint32_t)first;
    }
}

uint32_t plain_philox_word(kn_random_state state, uint64_t element) {
    const uint64_t group = element / 4;
    uint32_t block[4] = {(uint32_t)group, (uint32_t)(group >> 32), (uint32_t)state.draws,
                         (uint32_t)(state.draws >> 32)};
    plain_philox(block, state.seed);
    return block[element % 4];
}
