/* The same program at other sizes. */
#ifndef KILN_TESTS_RANDOM_RESIZE_H
#define KILN_TESTS_RANDOM_RESIZE_H

#include "random/program.h"

/* Two extents of a program's new tensors, and what each becomes. */
typedef struct resizing {
    int64_t from[2], to[2];
} resizing;

enum { RESIZINGS = 8 };

/* They make the two extents equal, unequal, 1 and 0. False if the program has none above 1. */
bool choose_resizings(const program *p, uint64_t seed, resizing list[RESIZINGS]);

/* An op that is invalid or too large at the new sizes is removed, with all that needs it. */
void resize_program(const program *p, resizing change, program *result);

#endif
