/* The inner loops of resizing and pooling: each row of a result is a weighted sum or a maximum of a
 * few input rows, its taps. */
#ifndef KILN_BACKEND_CPU_MICRO_TAPS_H
#define KILN_BACKEND_CPU_MICRO_TAPS_H

#include "backend/cpu/micro/vector.h"

/* A last piece that is not whole overlaps the one before it. */
#define DEFINE_BLEND(name, piece)                                                                  \
    INLINE void name(float *y, const float *x, const kn_tap *taps, int64_t count, int64_t width) { \
        const int64_t lanes = sizeof(piece) / sizeof(float);                                       \
        for (int64_t start = 0; start < width; start += lanes) {                                   \
            const int64_t i = KN_MIN(start, width - lanes);                                        \
            piece sum = taps[0].weight * *(const piece *)(x + taps[0].offset + i);                 \
            for (int64_t k = 1; k < count; k++)                                                    \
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
        const kn_tap *taps = table->taps + table->starts[row];
        const int64_t count = table->starts[row + 1] - table->starts[row];
        if (count == 0)
            memset(y, 0, (size_t)width * sizeof *y);
        else if (width == 1)
            blend_elements(y, x, taps, count, 1);
        else if (width >= LANES)
            blend_vectors(y, x, taps, count, width);
        else if (width >= SHORT_LANES)
            blend_short_vectors(y, x, taps, count, width);
        else
            blend_elements(y, x, taps, count, width);
    }
}

static void max_rows(float *y, uint8_t *labels, const float *x, const kn_tap_table *table,
                     kn_position_run rows) {
    const int64_t width = table->width;
    for (int64_t row = rows.start; row < rows.start + rows.count; row++) {
        const kn_tap *first = table->taps + table->starts[row];
        const kn_tap *end = table->taps + table->starts[row + 1];
        /* A window of nothing but padding gets a label past its end. */
        const int32_t first_label = first < end ? first->label : UINT8_MAX;
        for (int64_t start = 0; start < width; start += SHORT_LANES) {
            const int64_t i = KN_MIN(start, width - SHORT_LANES);
            short_floats largest = (short_floats){0} - INFINITY;
            short_ints label = (short_ints){0} + first_label;
            for (const kn_tap *tap = first; tap < end; tap++) {
                const short_floats value = *(const short_floats *)(x + tap->offset + i);
                const short_ints wins = (value > largest) | (value != value);
                largest = (short_floats)pick_short(wins, (short_ints)value, (short_ints)largest);
                label = pick_short(wins, (short_ints){0} + tap->label, label);
            }
            *(short_floats *)(y + i) = largest;
            store_short_u8(labels + i, label);
        }
        y += width;
        labels += width;
    }
}

static void route_rows(float *y, const float *x, const uint8_t *labels, const kn_tap_table *table,
                       kn_position_run rows) {
    const int64_t width = table->width;
    for (int64_t row = rows.start; row < rows.start + rows.count; row++, y += width) {
        const kn_tap *first = table->taps + table->starts[row];
        const kn_tap *end = table->taps + table->starts[row + 1];
        for (int64_t start = 0; start < width; start += SHORT_LANES) {
            const int64_t i = KN_MIN(start, width - SHORT_LANES);
            short_floats sum = {0};
            for (const kn_tap *tap = first; tap < end; tap++) {
                const short_ints matches = load_short_u8(labels + tap->offset + i) == tap->label;
                sum += (short_floats)(matches & *(const short_ints *)(x + tap->offset + i));
            }
            *(short_floats *)(y + i) = sum;
        }
    }
}

#endif
