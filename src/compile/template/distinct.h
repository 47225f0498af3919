/* The values of a traced compile that differ only in their numbers, such as the slices of one
 * tensor. They must differ in an instance too, since a compile would merge equal ones. */
#ifndef KILN_COMPILE_TEMPLATE_DISTINCT_H
#define KILN_COMPILE_TEMPLATE_DISTINCT_H

#include "base/word_table.h"

/* A set is how many numbers a value has, and then each value's. A zeroed one is empty. */
typedef struct kn_distinct_sets {
    kn_word_table sets; /* of two values or more */

    /* While the trace is written. */
    kn_word_table kinds;
    KN_VECTOR(kn_words) of_kind;
} kn_distinct_sets;

/* `kind` describes all of the value but its numbers. Both are false when memory ran out. */
bool kn_distinct_sets_add(kn_distinct_sets *all, const uint64_t *kind, size_t kind_words,
                          const int64_t *symbols, int count);
bool kn_distinct_sets_finish(kn_distinct_sets *all);

/* Clears `*fits` if two values of a set are equal when the facts have these results. */
kn_status kn_distinct_sets_check(const kn_distinct_sets *all, const int64_t *results, bool *fits);

#endif
