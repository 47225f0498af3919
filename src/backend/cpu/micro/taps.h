/* The inner loops of resizing and pooling: each row of a result is a weighted sum or a maximum of a
 * few input rows, its taps. */
#ifndef KILN_BACKEND_CPU_MICRO_TAPS_H
#define KILN_BACKEND_CPU_MICRO_TAPS_H

#include "backend/cpu/micro/vector.h"

/* So many taps are kept in registers while their row is made. */
#define HELD_TAPS 4

/* Moves `i` along a row of `lanes` or more. A last piece that is not whole overlaps the one before.
 */
#define FOR_EACH_PIECE(width, lanes)                                                               \
    for (int64_t next = 0, i = 0; next < (width);                                                  \
         next += (lanes), i = KN_MIN(next, (width) - (lanes)))

#define FLOATS_IN(piece) ((int64_t)(sizeof(piece) / sizeof(float)))

static inline const kn_tap *taps_of(const kn_tap_table *table, int64_t row) {
    return table->taps + table->starts[row];
}

/* `held` is a constant, and at most `count`. */
#define DEFINE_BLEND(name, piece)                                                                  \
    INLINE void name(float *y, const float *x, const kn_tap *taps, int64_t count, int64_t width,   \
                     const int held) {                                                             \
        const float *rows[HELD_TAPS];                                                              \
        float weights[HELD_TAPS];                                                                  \
        UNROLLED for (int k = 0; k < held; k++) {                                                  \
            rows[k] = x + taps[k].offset;                                                          \
            weights[k] = taps[k].weight;                                                           \
        }                                                                                          \
        FOR_EACH_PIECE(width, FLOATS_IN(piece)) {                                                  \
            piece sum = weights[0] * *(const piece *)(rows[0] + i);                                \
            UNROLLED for (int k = 1; k < held; k++) sum +=                                         \
                weights[k] * *(const piece *)(rows[k] + i);                                        \
            for (int64_t k = held; k < count; k++)                                                 \
                sum += taps[k].weight * *(const piece *)(x + taps[k].offset + i);                  \
            *(piece *)(y + i) = sum;                                                               \
        }                                                                                          \
    }

DEFINE_BLEND(blend_vectors, floats)
DEFINE_BLEND(blend_short_vectors, short_floats)
DEFINE_BLEND(blend_elements, float)

static void blend_rows(float *y, const float *x, const kn_tap_table *table, kn_position_run rows) {
    const int64_t width = table->width;
    for (int64_t row = rows.start; row < rows.start + rows.count; row++, y += width) {
        const kn_tap *taps = taps_of(table, row);
        const int64_t count = taps_of(table, row + 1) - taps;
        if (count == 0)
            memset(y, 0, (size_t)width * sizeof *y);
        else if (width == 1)
            blend_elements(y, x, taps, count, 1, 1);
        else if (width < SHORT_LANES)
            blend_elements(y, x, taps, count, width, 1);
        else if (width < LANES)
            blend_short_vectors(y, x, taps, count, width, 1);
        else if (count == 1)
            blend_vectors(y, x, taps, 1, width, 1);
        else if (count == 2)
            blend_vectors(y, x, taps, 2, width, 2);
        else if (count == 3)
            blend_vectors(y, x, taps, 3, width, 3);
        else
            blend_vectors(y, x, taps, count, width, HELD_TAPS);
    }
}

/* Labels as a vector's lanes. */
#if LANES == 16
INLINE void store_labels(uint8_t *to, ints labels) {
    typedef uint8_t bytes VECTOR_OF(LANES);
    *(bytes *)to = __builtin_convertvector(labels, bytes);
}
#else
#define store_labels store_short_u8
#endif

/* `labels` may be NULL. A window of nothing but padding gets a label past its end. */
#define DEFINE_MAX(name, piece, mask, choose, store)                                               \
    INLINE void name(float *y, uint8_t *labels, const float *x, const kn_tap *first,               \
                     const kn_tap *end, int64_t width) {                                           \
        FOR_EACH_PIECE(width, FLOATS_IN(piece)) {                                                  \
            piece largest = (piece){0} - INFINITY;                                                 \
            if (first < end) largest = *(const piece *)(x + first->offset + i);                    \
            mask label = (mask){0} + (first < end ? first->label : UINT8_MAX);                     \
            for (const kn_tap *tap = first + 1; tap < end; tap++) {                                \
                const piece value = *(const piece *)(x + tap->offset + i);                         \
                const mask wins = (value > largest) | (value != value);                            \
                largest = (piece)choose(wins, (mask)value, (mask)largest);                         \
                label = choose(wins, (mask){0} + tap->label, label);                               \
            }                                                                                      \
            *(piece *)(y + i) = largest;                                                           \
            if (labels) store(labels + i, label);                                                  \
        }                                                                                          \
    }

DEFINE_MAX(max_vectors, floats, ints, pick_ints, store_labels)
DEFINE_MAX(max_short_vectors, short_floats, short_ints, pick_short, store_short_u8)

/* Without labels, NaNs can be gathered on the side, and the chain of maxima is short. */
INLINE void largest_vectors(float *y, const float *x, const kn_tap *first, const kn_tap *end,
                            int64_t width) {
    FOR_EACH_PIECE(width, LANES) {
        floats largest = splat(-INFINITY);
        ints nans = {0};
        for (const kn_tap *tap = first; tap < end; tap++) {
            const floats value = *(const floats *)(x + tap->offset + i);
            largest = at_least(largest, value);
            nans |= value != value;
        }
        *(floats *)(y + i) = pick(nans, splat(NAN), largest);
    }
}

static void max_rows(float *y, uint8_t *labels, const float *x, const kn_tap_table *table,
                     kn_position_run rows) {
    const int64_t width = table->width;
    for (int64_t i = 0; i < rows.count; i++, y += width) {
        const kn_tap *first = taps_of(table, rows.start + i),
                     *end = taps_of(table, rows.start + i + 1);
        if (width < LANES)
            max_short_vectors(y, labels ? labels + i * width : NULL, x, first, end, width);
        else if (labels)
            max_vectors(y, labels + i * width, x, first, end, width);
        else
            largest_vectors(y, x, first, end, width);
    }
}

/* Flipping the top bit orders unsigned bytes as signed ones. */
#define DEFINE_BYTE_MAX(name, lanes)                                                               \
    INLINE void name(int8_t *y, const int8_t *x, const kn_tap *first, const kn_tap *end,           \
                     int64_t width, int8_t flip) {                                                 \
        typedef int8_t piece VECTOR_OF(lanes);                                                     \
        FOR_EACH_PIECE(width, lanes) {                                                             \
            piece largest = (piece){0} + INT8_MIN;                                                 \
            for (const kn_tap *tap = first; tap < end; tap++) {                                    \
                const piece value = *(const piece *)(x + tap->offset + i) ^ flip;                  \
                const piece wins = value > largest;                                                \
                largest = (wins & value) | (~wins & largest);                                      \
            }                                                                                      \
            *(piece *)(y + i) = largest ^ flip;                                                    \
        }                                                                                          \
    }

DEFINE_BYTE_MAX(max_bytes, (int64_t)sizeof(ints))
DEFINE_BYTE_MAX(max_few_bytes, KN_MIN_BYTE_POOL_WIDTH)

static void max_byte_rows(int8_t *y, const int8_t *x, bool is_signed, const kn_tap_table *table,
                          kn_position_run rows) {
    const int64_t width = table->width;
    const int8_t flip = is_signed ? 0 : INT8_MIN;
    for (int64_t row = rows.start; row < rows.start + rows.count; row++, y += width) {
        if (width < (int64_t)sizeof(ints))
            max_few_bytes(y, x, taps_of(table, row), taps_of(table, row + 1), width, flip);
        else
            max_bytes(y, x, taps_of(table, row), taps_of(table, row + 1), width, flip);
    }
}

#define DEFINE_ROUTE(name, piece, mask, load)                                                      \
    INLINE void name(float *y, const float *x, const uint8_t *labels, const kn_tap *first,         \
                     const kn_tap *end, int64_t width) {                                           \
        FOR_EACH_PIECE(width, FLOATS_IN(piece)) {                                                  \
            piece sum = {0};                                                                       \
            for (const kn_tap *tap = first; tap < end; tap++) {                                    \
                const mask matches = load(labels + tap->offset + i) == tap->label;                 \
                sum += (piece)(matches & *(const mask *)(x + tap->offset + i));                    \
            }                                                                                      \
            *(piece *)(y + i) = sum;                                                               \
        }                                                                                          \
    }

DEFINE_ROUTE(route_vectors, floats, ints, load_u8)
DEFINE_ROUTE(route_short_vectors, short_floats, short_ints, load_short_u8)

static void route_rows(float *y, const float *x, const uint8_t *labels, const kn_tap_table *table,
                       kn_position_run rows) {
    const int64_t width = table->width;
    for (int64_t row = rows.start; row < rows.start + rows.count; row++, y += width) {
        if (width < LANES)
            route_short_vectors(y, x, labels, taps_of(table, row), taps_of(table, row + 1), width);
        else
            route_vectors(y, x, labels, taps_of(table, row), taps_of(table, row + 1), width);
    }
}

#endif
