/* Reduction and scatter loops for each number type. */
#ifndef KILN_BACKEND_CPU_COMBINE_H
#define KILN_BACKEND_CPU_COMBINE_H

#include "backend/cpu/isa.h"

/* For i in order, combines values[i] into to[places[i]]. KN_OP_SELECT overwrites. */
typedef void kn_scatter_function(void *to, const int64_t *places, const void *values, int64_t count,
                                 kn_op combine);

kn_fold_function *kn_find_fold(const kn_isa *isa, kn_dtype type);
kn_scatter_function *kn_find_scatter(kn_dtype type);

#endif
