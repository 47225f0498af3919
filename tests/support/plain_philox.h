/* Philox-4x32-10 written from its definition, sharing nothing with the library. */
#ifndef KILN_TESTS_SUPPORT_PLAIN_PHILOX_H
#define KILN_TESTS_SUPPORT_PLAIN_PHILOX_H

#include <kiln/create.h>

/* Replaces the counter in `block` by its four random words. */
void plain_philox(uint32_t block[4], uint64_t key);

/* The word behind `element` of the next draw from `state`. */
uint32_t plain_philox_word(kn_random_state state, uint64_t element);

#endif
