/* The inner loop of a scatter whose elements share their indices in rows. */
#ifndef KILN_BACKEND_CPU_MICRO_SCATTER_H
#define KILN_BACKEND_CPU_MICRO_SCATTER_H

#include "backend/cpu/micro/vector.h"

/* Enough rows on their way to hide a miss of the last cache. */
#define ROWS_AHEAD 12

INLINE void add_row(float *to, const float *from, int64_t width) {
    int64_t i = 0;
    for (; i + LANES <= width; i += LANES) *(floats *)(to + i) += *(const floats *)(from + i);
    if (LANES > SHORT_LANES && i + SHORT_LANES <= width) {
        *(short_floats *)(to + i) += *(const short_floats *)(from + i);
        i += SHORT_LANES;
    }
    UNROLLED for (int j = 0; j < SHORT_LANES - 1; j++) {
        if (i + j == width) break;
        to[i + j] += from[i + j];
    }
}

INLINE void prefetch_rows(const kn_scattered_rows *rows, int64_t i, int64_t size) {
    const size_t bytes = (size_t)(rows->width * size);
    kn_prefetch_row(rows->from + rows->offsets[i] * size, bytes);
    kn_prefetch_row(rows->to + rows->places[i] * rows->pitch * size, bytes);
}

INLINE void scatter_rows_with(const kn_scattered_rows rows, const bool adds_floats) {
    const int64_t size = adds_floats ? 4 : rows.size;
    for (int64_t i = 0; i < KN_MIN(ROWS_AHEAD, rows.count); i++) prefetch_rows(&rows, i, size);
    for (int64_t i = 0; i < rows.count; i++) {
        if (i + ROWS_AHEAD < rows.count) prefetch_rows(&rows, i + ROWS_AHEAD, size);
        void *to = rows.to + rows.places[i] * rows.pitch * size;
        const void *from = rows.from + rows.offsets[i] * size;
        if (adds_floats)
            add_row(to, from, rows.width);
        else if (rows.combine == KN_OP_SELECT)
            memcpy(to, from, (size_t)(rows.width * size));
        else
            rows.fold(to, from, &(kn_fold){1, 1, rows.width, false}, rows.combine);
    }
}

static void scatter_rows(const kn_scattered_rows *rows) {
    if (rows->fold)
        scatter_rows_with(*rows, false);
    else
        scatter_rows_with(*rows, true);
}

#endif
