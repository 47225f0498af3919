/* The interpreter's steps for the i64 ops that index arithmetic needs. They are plain loops, which
 * compilers vectorize. */
#ifndef KILN_BACKEND_CPU_MICRO_LONGS_H
#define KILN_BACKEND_CPU_MICRO_LONGS_H

#include "backend/cpu/micro/elementwise.h"

#define ELEMENT(type, operand) (((const type *)at.from[operand])[i])
#define X ELEMENT(int64_t, 0)
#define Y ELEMENT(int64_t, 1)

#define LONG_STEP(name, type, operands, expression)                                                \
    static void name(const kn_cpu_step *step, kn_cpu_frame *frame) {                               \
        for (cursor at = cursor_begin(step, frame, operands); at.to < at.end;                      \
             cursor_next(&at, operands, sizeof(type))) {                                           \
            type results[KN_BLOCK];                                                                \
            for (int i = 0; i < KN_BLOCK; i++) results[i] = (type)(expression);                    \
            UNROLLED for (size_t i = 0; i < BLOCK_VECTORS * sizeof(type) / 4; i++) {               \
                ((ints *)at.to)[i] = ((const ints *)results)[i];                                   \
            }                                                                                      \
        }                                                                                          \
    }

INLINE int64_t pick_long(int64_t mask, int64_t yes, int64_t no) {
    return (mask & yes) | (~mask & no);
}

LONG_STEP(i64_add, int64_t, 2, (uint64_t)X + (uint64_t)Y)
LONG_STEP(i64_sub, int64_t, 2, (uint64_t)X - (uint64_t)Y)
LONG_STEP(i64_mul, int64_t, 2, ((uint64_t)X) * (uint64_t)Y)
LONG_STEP(i64_max, int64_t, 2, KN_MAX(X, Y))
LONG_STEP(i64_min, int64_t, 2, KN_MIN(X, Y))
LONG_STEP(i64_eq, int32_t, 2, X == Y ? -1 : 0)
LONG_STEP(i64_ne, int32_t, 2, X != Y ? -1 : 0)
LONG_STEP(i64_lt, int32_t, 2, X < Y ? -1 : 0)
LONG_STEP(i64_le, int32_t, 2, X <= Y ? -1 : 0)
LONG_STEP(long_select, int64_t, 3, pick_long(ELEMENT(int32_t, 0), Y, ELEMENT(int64_t, 2)))
LONG_STEP(i64_from_i32, int64_t, 1, ELEMENT(int32_t, 0))
LONG_STEP(i32_from_i64, uint32_t, 1, X)
LONG_STEP(f32_from_i64, float, 1, X)

INLINE int64_t truncated_long(float x) {
    return (int64_t)(fabsf(x) < 0x1p63F ? x : -0x1p63F);
}

LONG_STEP(i64_from_f32, int64_t, 1, truncated_long(ELEMENT(float, 0)))

#undef X
#undef Y

static kn_step_function *find_any_cast(kn_dtype to, kn_dtype from) {
    if (to == KN_I64 && from == KN_I32) return i64_from_i32;
    if (to == KN_I64 && from == KN_F32) return i64_from_f32;
    if (to == KN_F32 && from == KN_I64) return f32_from_i64;
    return to == KN_I32 && from == KN_I64 ? i32_from_i64 : find_cast(to, from);
}

#endif
