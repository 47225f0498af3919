/* The GEMV micro-kernels: a few rows times a matrix, which is read once from memory. Rows go in
 * pairs, so that a second pair finds the matrix's lines in the cache. */
#ifndef KILN_BACKEND_CPU_MICRO_MATVEC_H
#define KILN_BACKEND_CPU_MICRO_MATVEC_H

#include "backend/cpu/micro/vector.h"

/* A core gets half as much again from memory when it reads so many long runs side by side as when
 * it reads one, or short ones. So each stream takes its own part of the matrix's lines. */
#define STREAMS 4

/* The columns first, first + step and so on. Each stream has two sums: a pair's, or one row's. */
INLINE void dot_lines(const kn_matvec_block *block, int64_t row, int64_t first, int64_t step,
                      const int rows) {
    const int64_t depth = block->depth, width = rows == 1 ? 2 * LANES : LANES,
                  whole = depth - depth % width;
    const float *x = block->x + row * block->x_stride, *lines[STREAMS];
    const float *second = rows == 1 ? x + LANES : x + block->x_stride;
    floats sums[STREAMS][2] = {0};
    UNROLLED for (int j = 0; j < STREAMS; j++) {
        lines[j] = block->matrix + KN_MIN(first + j * step, block->columns - 1) * block->stride;
    }
    for (int64_t p = 0; p < whole; p += width) {
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            const floats *line = (const floats *)(lines[j] + p);
            sums[j][0] = multiply_add(*(const floats *)(x + p), line[0], sums[j][0]);
            sums[j][1] = multiply_add(*(const floats *)(second + p), line[rows == 1], sums[j][1]);
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        float *y = block->y + (row + i) * block->y_stride;
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            if (rows == 1) sums[j][0] += sums[j][1];
            float total = sum_of_lanes(sums[j][i]);
            for (int64_t p = whole; p < depth; p++)
                total += x[i * block->x_stride + p] * lines[j][p];
            if (first + j * step < block->columns) y[first + j * step] = total;
        }
    }
}

static void matvec_by_dots(const kn_matvec_block *block) {
    const int64_t part = kn_ceil_div(block->columns, STREAMS);
    for (int64_t first = 0; first < part; first++) {
        for (int64_t row = 0; row + 1 < block->rows; row += 2)
            dot_lines(block, row, first, part, 2);
        if (block->rows % 2) dot_lines(block, block->rows - 1, first, part, 1);
    }
}

/* Adds the matrix's rows first, first + step and so on, each times its element of x. */
INLINE void add_lines(const kn_matvec_block *block, int64_t row, int64_t first, int64_t step,
                      const int rows, const int count) {
    const int64_t columns = block->columns, whole = columns - columns % LANES;
    const float *lines[STREAMS];
    floats factors[2][STREAMS];
    float *y[2];
    UNROLLED for (int s = 0; s < count; s++) {
        lines[s] = block->matrix + (first + s * step) * block->stride;
        UNROLLED for (int i = 0; i < rows; i++) {
            factors[i][s] = splat(block->x[(row + i) * block->x_stride + first + s * step]);
            y[i] = block->y + (row + i) * block->y_stride;
        }
    }
    for (int64_t j = 0; j < whole; j += LANES) {
        floats sums[2];
        UNROLLED for (int i = 0; i < rows; i++) {
            sums[i] = *(const floats *)(y[i] + j);
            UNROLLED for (int s = 0; s < count; s++) {
                sums[i] = multiply_add(factors[i][s], *(const floats *)(lines[s] + j), sums[i]);
            }
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            *(floats *)(y[i] + j) = sums[i];
        }
    }
    for (int64_t j = whole; j < columns; j++) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int s = 0; s < count; s++) y[i][j] += factors[i][s][0] * lines[s][j];
        }
    }
}

static void matvec_by_rows(const kn_matvec_block *block) {
    const int64_t part = block->depth / STREAMS, rows = block->rows;
    for (int64_t row = 0; row < rows; row++) {
        memset(block->y + row * block->y_stride, 0, (size_t)block->columns * sizeof *block->y);
        for (int64_t last = STREAMS * part; last < block->depth; last++)
            add_lines(block, row, last, 0, 1, 1);
    }
    for (int64_t first = 0; first < part; first++) {
        for (int64_t row = 0; row + 1 < rows; row += 2)
            add_lines(block, row, first, part, 2, STREAMS);
        if (rows % 2) add_lines(block, rows - 1, first, part, 1, STREAMS);
    }
}

#endif
