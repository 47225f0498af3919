/* The GEMV micro-kernels: a few rows times a matrix, which is read once from memory. Rows go in
 * pairs, so that a second pair finds the matrix's lines in the cache. */
#ifndef KILN_BACKEND_CPU_MICRO_MATVEC_H
#define KILN_BACKEND_CPU_MICRO_MATVEC_H

#include "backend/cpu/micro/dots.h"

/* A core gets half as much again from memory when it reads so many long runs side by side as when
 * it reads one, or short ones. So each stream takes its own part of the matrix's lines. */
#define STREAMS 4

INLINE floats vector_at(const char *line, int64_t at, const kn_encoding encoding) {
    if (encoding == KN_AS_F32) return *(const floats *)((const float *)line + at);
    return (encoding == KN_AS_F16 ? load_f16 : load_bf16)((const uint16_t *)line + at);
}

INLINE float element_at(const char *line, int64_t at, const kn_encoding encoding) {
    if (encoding == KN_AS_F32) return ((const float *)line)[at];
    return (encoding == KN_AS_F16 ? kn_f16_to_f32 : kn_bf16_to_f32)(((const uint16_t *)line)[at]);
}

INLINE int16_t byte_at(const char *line, int64_t at, const bool is_signed) {
    const uint8_t byte = (uint8_t)line[at];
    return (int16_t)(is_signed ? (byte ^ 0x80) - 0x80 : byte);
}

INLINE const char *line_at(const kn_matvec_block *block, int64_t line, const kn_encoding encoding) {
    return block->matrix + kn_encoded_bytes(encoding, line * block->stride);
}

/* The columns first, first + step and so on. Each stream has two sums: a pair's, or one row's. */
INLINE void dot_lines(const kn_matvec_block *block, int64_t row, int64_t first, int64_t step,
                      const int rows, const kn_encoding encoding) {
    const int64_t depth = block->depth, width = rows == 1 ? 2 * LANES : LANES,
                  whole = depth - depth % width;
    const float *x = (const float *)block->x + row * block->x_stride;
    const char *lines[STREAMS];
    const float *second = rows == 1 ? x + LANES : x + block->x_stride;
    floats sums[STREAMS][2] = {0};
    UNROLLED for (int j = 0; j < STREAMS; j++) {
        lines[j] = line_at(block, KN_MIN(first + j * step, block->columns - 1), encoding);
    }
    for (int64_t p = 0; p < whole; p += width) {
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            const floats line[] = {vector_at(lines[j], p, encoding),
                                   vector_at(lines[j], p + width - LANES, encoding)};
            sums[j][0] = multiply_add(*(const floats *)(x + p), line[0], sums[j][0]);
            sums[j][1] = multiply_add(*(const floats *)(second + p), line[1], sums[j][1]);
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        float *y = block->y + (row + i) * block->y_stride;
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            if (rows == 1) sums[j][0] += sums[j][1];
            float total = sum_of_lanes(sums[j][i]);
            for (int64_t p = whole; p < depth; p++)
                total += x[i * block->x_stride + p] * element_at(lines[j], p, encoding);
            if (first + j * step < block->columns) y[first + j * step] = total;
        }
    }
}

INLINE void dot_bytes(const kn_matvec_block *block, int64_t row, int64_t first, int64_t step,
                      const int rows, const kn_encoding encoding) {
    const bool is_signed = encoding == KN_AS_I8;
    const int64_t depth = block->depth, width = 2 * (int64_t)LANES, whole = depth - depth % width;
    const int16_t *x = (const int16_t *)block->x + row * block->x_stride;
    const char *lines[STREAMS];
    int16_t zeros[STREAMS];
    words sums[STREAMS][2] = {0};
    UNROLLED for (int j = 0; j < STREAMS; j++) {
        const int64_t column = KN_MIN(first + j * step, block->columns - 1);
        lines[j] = line_at(block, column, encoding);
        zeros[j] = byte_at(block->zeros, column * block->zero_stride, is_signed);
    }
    for (int64_t p = 0; p < whole; p += width) {
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            const wide_i16s line = load_wide_bytes(lines[j] + p, is_signed) - zeros[j];
            UNROLLED for (int i = 0; i < rows; i++) {
                sums[j][i] += (words)multiply_wide_pairs(
                    *(const ints *)(x + i * block->x_stride + p), (ints)line);
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        uint32_t *y = (uint32_t *)block->y + (row + i) * block->y_stride;
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            uint32_t total = sum_of_words(sums[j][i]);
            for (int64_t p = whole; p < depth; p++) {
                total += (uint32_t)(x[i * block->x_stride + p] *
                                    (byte_at(lines[j], p, is_signed) - zeros[j]));
            }
            if (first + j * step < block->columns) y[first + j * step] = total;
        }
    }
}

#define BY_DOTS(name, dot, encoding)                                                               \
    static void name##_by_dots(const kn_matvec_block *block) {                                     \
        const int64_t part = kn_ceil_div(block->columns, STREAMS);                                 \
        for (int64_t first = 0; first < part; first++) {                                           \
            for (int64_t row = 0; row + 1 < block->rows; row += 2)                                 \
                dot(block, row, first, part, 2, encoding);                                         \
            if (block->rows % 2) dot(block, block->rows - 1, first, part, 1, encoding);            \
        }                                                                                          \
    }

BY_DOTS(f32, dot_lines, KN_AS_F32)
BY_DOTS(f16, dot_lines, KN_AS_F16)
BY_DOTS(bf16, dot_lines, KN_AS_BF16)
BY_DOTS(u8, dot_bytes, KN_AS_U8)
BY_DOTS(i8, dot_bytes, KN_AS_I8)

/* Adds the matrix's rows first, first + step and so on, each times its element of x. */
INLINE void add_lines(const kn_matvec_block *block, int64_t row, int64_t first, int64_t step,
                      const int rows, const int count, const kn_encoding encoding) {
    const int64_t columns = block->columns, whole = columns - columns % LANES;
    const float *x = (const float *)block->x;
    const char *lines[STREAMS];
    floats factors[2][STREAMS];
    float *y[2];
    UNROLLED for (int s = 0; s < count; s++) {
        lines[s] = line_at(block, first + s * step, encoding);
        UNROLLED for (int i = 0; i < rows; i++) {
            factors[i][s] = splat(x[(row + i) * block->x_stride + first + s * step]);
            y[i] = block->y + (row + i) * block->y_stride;
        }
    }
    for (int64_t j = 0; j < whole; j += LANES) {
        floats sums[2];
        UNROLLED for (int i = 0; i < rows; i++) {
            sums[i] = *(const floats *)(y[i] + j);
            UNROLLED for (int s = 0; s < count; s++) {
                sums[i] = multiply_add(factors[i][s], vector_at(lines[s], j, encoding), sums[i]);
            }
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            *(floats *)(y[i] + j) = sums[i];
        }
    }
    for (int64_t j = whole; j < columns; j++) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int s = 0; s < count; s++) y[i][j] +=
                factors[i][s][0] * element_at(lines[s], j, encoding);
        }
    }
}

INLINE void add_all_lines(const kn_matvec_block *block, const kn_encoding encoding) {
    const int64_t part = block->depth / STREAMS, rows = block->rows;
    for (int64_t row = 0; row < rows; row++) {
        memset(block->y + row * block->y_stride, 0, (size_t)block->columns * sizeof *block->y);
        for (int64_t last = STREAMS * part; last < block->depth; last++)
            add_lines(block, row, last, 0, 1, 1, encoding);
    }
    for (int64_t first = 0; first < part; first++) {
        for (int64_t row = 0; row + 1 < rows; row += 2)
            add_lines(block, row, first, part, 2, STREAMS, encoding);
        if (rows % 2) add_lines(block, rows - 1, first, part, 1, STREAMS, encoding);
    }
}

#define BY_ROWS(name, encoding)                                                                    \
    static void name##_by_rows(const kn_matvec_block *block) {                                     \
        add_all_lines(block, encoding);                                                            \
    }

BY_ROWS(f32, KN_AS_F32)
BY_ROWS(f16, KN_AS_F16)
BY_ROWS(bf16, KN_AS_BF16)

#endif
