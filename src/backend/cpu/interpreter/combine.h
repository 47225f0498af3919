/* The ops that reductions, scans and scatters combine with (add, multiply, max, min), for each
 * number type, and the loops that apply them. */
#ifndef KILN_BACKEND_CPU_INTERPRETER_COMBINE_H
#define KILN_BACKEND_CPU_INTERPRETER_COMBINE_H

#include "backend/cpu/isa.h"

#include <math.h>

#define KN_NEVER(x) false

/* `wrapping` is the type that sums and products are made in. */
#define KN_DEFINE_COMBINE(name, type, wrapping, is_nan)                                            \
    static inline type kn_combine_##name(kn_op op, type a, type b) {                               \
        if (op == KN_OP_ADD) return (type)((wrapping)a + (wrapping)b);                             \
        if (op == KN_OP_MUL) return (type)((wrapping)a * (wrapping)b);                             \
        if (op == KN_OP_MAX) return is_nan(a) ? a : KN_MAX(a, b);                                  \
        if (op == KN_OP_MIN) return is_nan(a) ? a : KN_MIN(a, b);                                  \
        return b;                                                                                  \
    }

KN_DEFINE_COMBINE(i32, int32_t, uint32_t, KN_NEVER)
KN_DEFINE_COMBINE(u32, uint32_t, uint32_t, KN_NEVER)
KN_DEFINE_COMBINE(i64, int64_t, uint64_t, KN_NEVER)
KN_DEFINE_COMBINE(u64, uint64_t, uint64_t, KN_NEVER)
KN_DEFINE_COMBINE(f32, float, float, isnan)
KN_DEFINE_COMBINE(f64, double, double, isnan)
KN_DEFINE_COMBINE(half, uint16_t, uint32_t, KN_NEVER) /* only to overwrite */

/* For i in order, combines values[i] into to[places[i]]. KN_OP_SELECT overwrites. */
typedef void kn_scatter_function(void *to, const int64_t *places, const void *values, int64_t count,
                                 kn_op combine);

kn_fold_function *kn_find_fold(const kn_isa *isa, kn_dtype type);
kn_scatter_function *kn_find_scatter(kn_dtype type);

#endif
