/* SIMD reductions (sum, product, max, min) of f32 and i32. The order of each sum depends only on
 * the rows and columns of the kn_fold. */
#ifndef KILN_BACKEND_CPU_MICRO_FOLD_H
#define KILN_BACKEND_CPU_MICRO_FOLD_H

#include "backend/cpu/micro/vector.h"

INLINE short_floats combine_vectors(kn_op op, short_floats a, short_floats b) {
    if (op == KN_OP_ADD) return a + b;
    if (op == KN_OP_MUL) return a * b;
    const short_ints keeps_a = (op == KN_OP_MAX ? a > b : a < b) | (a != a);
    return (short_floats)pick_short(keeps_a, (short_ints)a, (short_ints)b);
}

INLINE float combine_floats(kn_op op, float a, float b) {
    if (op == KN_OP_ADD) return a + b;
    if (op == KN_OP_MUL) return a * b;
    const float best = op == KN_OP_MAX ? (a > b ? a : b) : (a < b ? a : b);
    return isnan(a) ? a : best;
}

/* Combines `count` vectors that lie `stride` floats apart. */
INLINE short_floats fold_vectors(kn_op op, const float *from, int64_t count, int64_t stride) {
    short_floats total = *(const short_floats *)from;
    int64_t i = 1;
    if (count >= 8) {
        short_floats totals[4];
        UNROLLED for (int j = 0; j < 4; j++) totals[j] = *(const short_floats *)(from + j * stride);
        for (i = 4; i + 4 <= count; i += 4) {
            UNROLLED for (int j = 0; j < 4; j++) {
                const short_floats next = *(const short_floats *)(from + (i + j) * stride);
                totals[j] = combine_vectors(op, totals[j], next);
            }
        }
        total = combine_vectors(op, combine_vectors(op, totals[0], totals[1]),
                                combine_vectors(op, totals[2], totals[3]));
    }
    for (; i < count; i++)
        total = combine_vectors(op, total, *(const short_floats *)(from + i * stride));
    return total;
}

INLINE float fold_floats(kn_op op, const float *from, int64_t count, int64_t stride) {
    float total = from[0];
    for (int64_t i = 1; i < count; i++) total = combine_floats(op, total, from[i * stride]);
    return total;
}

/* The largest or smallest of at least EXTREME_VECTORS vectors, or NaN. The order does not matter,
 * so the last vectors overlap others. */
#define EXTREME_VECTORS 4

INLINE short_floats extreme_lanes(kn_op op, const float *from, int64_t count) {
    const int64_t width = EXTREME_VECTORS * (int64_t)LANES;
    floats best[EXTREME_VECTORS], any_nan = {0};
    UNROLLED for (int j = 0; j < EXTREME_VECTORS; j++) best[j] = *(const floats *)from;
    for (int64_t next = 0; next < count; next += width) {
        const floats *x = (const floats *)(from + KN_MIN(next, count - width));
        ints is_nan = {0};
        UNROLLED for (int j = 0; j < EXTREME_VECTORS; j++) {
            best[j] = op == KN_OP_MAX ? at_least(best[j], x[j]) : at_most(best[j], x[j]);
            is_nan |= x[j] != x[j];
        }
        any_nan = pick(is_nan, splat(NAN), any_nan);
    }
    best[0] = pick(any_nan != any_nan, any_nan, best[0]);
    return fold_vectors(op, (const float *)best, width / SHORT_LANES, SHORT_LANES);
}

INLINE float fold_row(kn_op op, const float *from, int64_t count) {
    if (count < 2 * SHORT_LANES) return fold_floats(op, from, count, 1);
    const bool is_long_extreme =
        (op == KN_OP_MAX || op == KN_OP_MIN) && count >= 4 * EXTREME_VECTORS * LANES;
    const short_floats lanes = is_long_extreme
                                   ? extreme_lanes(op, from, count)
                                   : fold_vectors(op, from, count / SHORT_LANES, SHORT_LANES);
    float total = combine_floats(op, lanes[0], lanes[1]);
    UNROLLED for (int i = 2; i < SHORT_LANES; i += 2) {
        total = combine_floats(op, total, combine_floats(op, lanes[i], lanes[i + 1]));
    }
    for (int64_t i = count - count % SHORT_LANES; i < count; i++)
        total = combine_floats(op, total, from[i]);
    return total;
}

INLINE void fold_with(kn_op op, float *to, const float *from, kn_fold fold) {
    if (fold.columns == 1) {
        for (int64_t outer = 0; outer < fold.outers; outer++) {
            const float total = fold_row(op, from + outer * fold.rows, fold.rows);
            to[outer] = fold.is_first ? total : combine_floats(op, to[outer], total);
        }
        return;
    }
    for (int64_t outer = 0; outer < fold.outers; outer++) {
        int64_t column = 0;
        for (; column + SHORT_LANES <= fold.columns; column += SHORT_LANES) {
            short_floats *sum = (short_floats *)(to + column);
            const short_floats total = fold_vectors(op, from + column, fold.rows, fold.columns);
            *sum = fold.is_first ? total : combine_vectors(op, *sum, total);
        }
        for (; column < fold.columns; column++) {
            const float total = fold_floats(op, from + column, fold.rows, fold.columns);
            to[column] = fold.is_first ? total : combine_floats(op, to[column], total);
        }
        to += fold.columns;
        from += fold.rows * fold.columns;
    }
}

/* With a constant `count`, the compiler puts a vector across the sums. */
INLINE void sum_neighbours(float *restrict to, const float *restrict from, int64_t sums,
                           const int count) {
    for (int64_t i = 0; i < sums; i++) to[i] = fold_floats(KN_OP_ADD, from + i * count, count, 1);
}

static bool sum_few(float *to, const float *from, const kn_fold *fold) {
    if (fold->columns != 1 || !fold->is_first) return false;
    switch (fold->rows) {
    case 2: sum_neighbours(to, from, fold->outers, 2); return true;
    case 3: sum_neighbours(to, from, fold->outers, 3); return true;
    case 4: sum_neighbours(to, from, fold->outers, 4); return true;
    default: return false;
    }
}

static void fold_f32(void *to, const void *from, const kn_fold *fold, kn_op combine) {
    if (combine == KN_OP_ADD && sum_few(to, from, fold)) return;
    switch (combine) {
    case KN_OP_ADD: fold_with(KN_OP_ADD, to, from, *fold); break;
    case KN_OP_MUL: fold_with(KN_OP_MUL, to, from, *fold); break;
    case KN_OP_MAX: fold_with(KN_OP_MAX, to, from, *fold); break;
    default: fold_with(KN_OP_MIN, to, from, *fold); break;
    }
}

INLINE short_ints combine_ints(kn_op op, short_ints a, short_ints b) {
    if (op == KN_OP_ADD) return (short_ints)((short_words)a + (short_words)b);
    if (op == KN_OP_MUL) return (short_ints)((short_words)a * (short_words)b);
    const short_ints keeps_a = op == KN_OP_MAX ? a > b : a < b;
    return pick_short(keeps_a, a, b);
}

INLINE int32_t combine_int(kn_op op, int32_t a, int32_t b) {
    if (op == KN_OP_ADD) return (int32_t)((uint32_t)a + (uint32_t)b);
    if (op == KN_OP_MUL) return (int32_t)((uint32_t)a * (uint32_t)b);
    return op == KN_OP_MAX ? KN_MAX(a, b) : KN_MIN(a, b);
}

INLINE short_ints fold_int_vectors(kn_op op, const int32_t *from, int64_t count, int64_t stride) {
    short_ints total = *(const short_ints *)from;
    for (int64_t i = 1; i < count; i++)
        total = combine_ints(op, total, *(const short_ints *)(from + i * stride));
    return total;
}

INLINE int32_t fold_ints(kn_op op, const int32_t *from, int64_t count, int64_t stride) {
    int32_t total = from[0];
    int64_t done = 1;
    if (stride == 1 && count >= 2 * SHORT_LANES) {
        const short_ints lanes = fold_int_vectors(op, from, count / SHORT_LANES, SHORT_LANES);
        total = lanes[0];
        UNROLLED for (int i = 1; i < SHORT_LANES; i++) total = combine_int(op, total, lanes[i]);
        done = count - count % SHORT_LANES;
    }
    for (; done < count; done++) total = combine_int(op, total, from[done * stride]);
    return total;
}

INLINE void fold_ints_with(kn_op op, int32_t *to, const int32_t *from, kn_fold fold) {
    for (int64_t outer = 0; outer < fold.outers; outer++) {
        int64_t column = 0;
        for (; column + SHORT_LANES <= fold.columns; column += SHORT_LANES) {
            short_ints *sum = (short_ints *)(to + column);
            const short_ints total = fold_int_vectors(op, from + column, fold.rows, fold.columns);
            *sum = fold.is_first ? total : combine_ints(op, *sum, total);
        }
        for (; column < fold.columns; column++) {
            const int32_t total = fold_ints(op, from + column, fold.rows, fold.columns);
            to[column] = fold.is_first ? total : combine_int(op, to[column], total);
        }
        to += fold.columns;
        from += fold.rows * fold.columns;
    }
}

static void fold_i32(void *to, const void *from, const kn_fold *fold, kn_op combine) {
    switch (combine) {
    case KN_OP_ADD: fold_ints_with(KN_OP_ADD, to, from, *fold); break;
    case KN_OP_MUL: fold_ints_with(KN_OP_MUL, to, from, *fold); break;
    case KN_OP_MAX: fold_ints_with(KN_OP_MAX, to, from, *fold); break;
    default: fold_ints_with(KN_OP_MIN, to, from, *fold); break;
    }
}

#endif
