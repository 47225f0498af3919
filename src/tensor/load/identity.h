/* Telling variables apart, and finding tied ones, in constant time for each. */
#ifndef KILN_TENSOR_LOAD_IDENTITY_H
#define KILN_TENSOR_LOAD_IDENTITY_H

#include <kiln/tensor.h>

/* Equal for all handles of one variable, while one of them lives; NULL for any other handle. */
const void *kn_variable_identity(kn_tensor variable);

/* Sets first[i] to the lowest index that holds the same variable as index i. */
kn_status kn_find_ties(const kn_tensor *variables, size_t count, size_t *first);

/* Whether a load may find no value for the variable. Mark it before another thread can see it. */
void kn_mark_optional(kn_tensor variable);
bool kn_is_optional(kn_tensor variable);

#endif
