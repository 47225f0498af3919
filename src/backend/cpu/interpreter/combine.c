/* Plain loops for scatters, and for reductions of the types that have no SIMD micro-kernel. */
#include "backend/cpu/interpreter/combine.h"

#define SCATTER(name, type)                                                                        \
    static inline void scatter_##name##_with(kn_op op, void *to, const int64_t *places,            \
                                             const void *values, int64_t count) {                  \
        typedef type element;                                                                      \
        for (int64_t i = 0; i < count; i++) {                                                      \
            element *place = (element *)to + places[i];                                            \
            *place = kn_combine_##name(op, *place, ((const element *)values)[i]);                  \
        }                                                                                          \
    }                                                                                              \
    static void scatter_##name(void *to, const int64_t *places, const void *values, int64_t count, \
                               kn_op combine) {                                                    \
        if (combine == KN_OP_ADD)                                                                  \
            scatter_##name##_with(KN_OP_ADD, to, places, values, count);                           \
        else if (combine == KN_OP_MAX)                                                             \
            scatter_##name##_with(KN_OP_MAX, to, places, values, count);                           \
        else                                                                                       \
            scatter_##name##_with(combine, to, places, values, count);                             \
    }

#define FOLD(name, type)                                                                           \
    static void fold_##name(void *to, const void *from, const kn_fold *shape, kn_op combine) {     \
        typedef type element;                                                                      \
        const kn_fold fold = *shape;                                                               \
        element *sum = to;                                                                         \
        for (int64_t outer = 0; outer < fold.outers; outer++) {                                    \
            const element *first = (const element *)from + outer * fold.rows * fold.columns;       \
            for (int64_t column = 0; column < fold.columns; column++, sum++) {                     \
                element total = first[column];                                                     \
                for (int64_t row = 1; row < fold.rows; row++)                                      \
                    total = kn_combine_##name(combine, total, first[row * fold.columns + column]); \
                *sum = fold.is_first ? total : kn_combine_##name(combine, *sum, total);            \
            }                                                                                      \
        }                                                                                          \
    }

SCATTER(i32, int32_t)
SCATTER(u32, uint32_t)
SCATTER(i64, int64_t)
SCATTER(u64, uint64_t)
SCATTER(f32, float)
SCATTER(f64, double)
SCATTER(half, uint16_t)
FOLD(half, uint16_t)
FOLD(u32, uint32_t)
FOLD(i64, int64_t)
FOLD(u64, uint64_t)
FOLD(f64, double)

kn_fold_function *kn_find_fold(const kn_isa *isa, kn_dtype type) {
    switch (type) {
    case KN_I32: return isa->fold_i32;
    case KN_U32: return fold_u32;
    case KN_I64: return fold_i64;
    case KN_U64: return fold_u64;
    case KN_F64: return fold_f64;
    case KN_F16:
    case KN_BF16: return fold_half;
    default: return isa->fold_f32;
    }
}

kn_scatter_function *kn_find_scatter(kn_dtype type) {
    switch (type) {
    case KN_I32: return scatter_i32;
    case KN_U32: return scatter_u32;
    case KN_I64: return scatter_i64;
    case KN_U64: return scatter_u64;
    case KN_F64: return scatter_f64;
    case KN_F16:
    case KN_BF16: return scatter_half;
    default: return scatter_f32;
    }
}
