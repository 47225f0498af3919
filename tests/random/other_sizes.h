/* Runs a program again at other sizes, where its plans are instances of templates. */
#ifndef KILN_TESTS_RANDOM_OTHER_SIZES_H
#define KILN_TESTS_RANDOM_OTHER_SIZES_H

#include "random/runner.h"

typedef struct size_verdict {
    verdict runs;
    uint64_t ops, removed_ops; /* of the resized programs */
    uint64_t plans, instances; /* the plans that they built, and those from templates among them */
    program *failed;           /* NULL, or the resized program that failed; free it */
} size_verdict;

/* Whether each size agrees with the reference, and each read has the bits that it has when every
 * plan is compiled afresh. Adds to the counts. */
bool check_other_sizes(const program *p, uint64_t seed, size_verdict *result);

#endif
