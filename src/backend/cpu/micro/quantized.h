/* GEMV with a weight quantized to int8 or int4. Turning each weight into a float would cost more
 * than reading it from memory, so x is quantized to 16-bit integers instead, with a scale for each
 * group. That errs a hundredth as much as int8 weights do. */
#ifndef KILN_BACKEND_CPU_MICRO_QUANTIZED_H
#define KILN_BACKEND_CPU_MICRO_QUANTIZED_H

#include "backend/cpu/micro/matvec.h"
#include "backend/cpu/micro/recode.h"

#define GROUP_VECTORS (GROUP / (2 * SHORT_LANES))
#define QUANTIZED_ROWS 4

/* With so much work for each byte, the hardware prefetcher does not look far enough ahead. */
#define QUANTIZED_AHEAD 1024

/* Adding it leaves a small number's nearest integer in the low bits. */
#define ROUNDER 0x1.8p23F

/* For int4 a group is in planes, as KN_AS_I4 is recoded. */
static void round_groups(int16_t *to, float *scales, const float *x, int64_t groups, int bits) {
    for (int64_t group = 0; group < groups; group++, x += GROUP, to += GROUP) {
        int32_t fields[GROUP], most = 0; /* as integers, so that NaN is the largest */
        float largest;
        memcpy(fields, x, sizeof fields);
        for (int i = 0; i < GROUP; i++) most = KN_MAX(most, fields[i] & ~SIGN_BIT);
        memcpy(&largest, &most, sizeof largest);
        scales[group] = isfinite(largest) ? largest / INT16_MAX : NAN;
        const floats divisor = splat(largest > 0 ? largest : 1);
        UNROLLED for (int v = 0; v < GROUP / LANES; v++) {
            ((ints *)fields)[v] = (ints)(((const floats *)x)[v] / divisor * INT16_MAX + ROUNDER);
        }
        for (int i = 0; bits == 8 && i < GROUP; i++) to[i] = (int16_t)fields[i];
        for (int64_t i = 0; bits == 4 && i < PLANE; i++) {
            UNROLLED for (int t = 0; t < PLANES; t++) to[t * PLANE + i] =
                (int16_t)fields[PLANES * i + t];
        }
    }
}

/* The tile's columns lie far apart, as the streams of matvec.h do. */
INLINE void int8_tile(const kn_matvec_block *block, int64_t row, int64_t column, const int rows,
                      const int columns) {
    const int64_t depth = block->depth, groups = depth / GROUP,
                  block_groups = groups / block->blocks,
                  part = kn_ceil_div(block->columns, columns);
    const int16_t *x[QUANTIZED_ROWS];
    const float *x_scales[QUANTIZED_ROWS], *scales[STREAMS];
    const int8_t *bytes[STREAMS];
    short_floats sums[QUANTIZED_ROWS][STREAMS] = {0};
    UNROLLED for (int i = 0; i < rows; i++) {
        x[i] = (const int16_t *)block->x + KN_MIN(row + i, block->rows - 1) * depth;
        x_scales[i] = block->x_scales + KN_MIN(row + i, block->rows - 1) * groups;
    }
    UNROLLED for (int j = 0; j < columns; j++) {
        const int64_t line = KN_MIN(column + j * part, block->columns - 1);
        bytes[j] = (const int8_t *)block->matrix + line * groups * GROUP;
        scales[j] = block->scales + line * block->blocks;
    }
    for (int64_t group = 0, scale = -1, end = 0; group < groups; group++) {
        if (group == end) {
            scale++;
            end += block_groups;
        }
        UNROLLED for (int j = 0; j < columns; j++) {
            if (rows == 1) prefetch(bytes[j] + group * GROUP, QUANTIZED_AHEAD);
            UNROLLED for (int i = 0; i < rows; i++) {
                short_ints dots = {0};
                UNROLLED for (int64_t v = 0; v < GROUP_VECTORS; v++) {
                    dots += multiply_pairs(((const i16s *)(x[i] + group * GROUP))[v],
                                           load_i8(bytes[j] + group * GROUP + 2 * v * SHORT_LANES));
                }
                sums[i][j] = multiply_add_short(
                    __builtin_convertvector(dots, short_floats),
                    load_splat(x_scales[i] + group) * load_splat(scales[j] + scale), sums[i][j]);
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < columns; j++) {
            if (row + i >= block->rows || column + j * part >= block->columns) continue;
            block->y[(row + i) * block->y_stride + column + j * part] = sum_of_short(sums[i][j]);
        }
    }
}

static void i8_by_groups(const kn_matvec_block *block) {
    int64_t row = 0;
    for (; row + 2 < block->rows; row += QUANTIZED_ROWS) {
        for (int64_t column = 0; 2 * column < block->columns; column++)
            int8_tile(block, row, column, QUANTIZED_ROWS, 2);
    }
    for (; row < block->rows; row++) {
        for (int64_t column = 0; STREAMS * column < block->columns; column++)
            int8_tile(block, row, column, 1, STREAMS);
    }
}

/* A vector of int4 weights is a chunk of so many groups, each in four lanes. */
#define CHUNK_GROUPS (LANES / 4)

/* A row of x as the chunks meet it. The last chunk may overlap another, where x counts as 0. */
typedef struct chunk_of_x {
    wide_i16s planes[PLANES];
    floats scales;
} chunk_of_x;

INLINE int64_t first_group(int64_t chunk, int64_t groups) {
    return KN_MIN(chunk * CHUNK_GROUPS, groups - CHUNK_GROUPS);
}

static void cut_into_chunks(char *to, const int16_t *x, const float *scales, int64_t rows,
                            int64_t groups) {
    chunk_of_x *chunk = (chunk_of_x *)to;
    for (int64_t row = 0; row < rows; row++, x += groups * GROUP, scales += groups) {
        for (int64_t index = 0; index * CHUNK_GROUPS < groups; index++, chunk++) {
            const int64_t first = first_group(index, groups);
            chunk->scales = spread_fourfold(scales + first);
            UNROLLED for (int64_t g = 0; g < CHUNK_GROUPS; g++) {
                UNROLLED for (int64_t t = 0; t < PLANES; t++) {
                    int16_t *plane = (int16_t *)&chunk->planes[t] + g * PLANE;
                    if (first + g < index * CHUNK_GROUPS)
                        memset(plane, 0, PLANE * sizeof *plane);
                    else
                        memcpy(plane, x + (first + g) * GROUP + t * PLANE, PLANE * sizeof *plane);
                }
            }
        }
    }
}

/* One for each group. `room` has space for them. */
INLINE const float *group_scales(const kn_matvec_block *block, int64_t column, float *room) {
    const int64_t groups = block->depth / GROUP, each = groups / block->blocks;
    const float *scales = block->scales + column * block->blocks;
    if (each == 1) return scales;
    for (int64_t i = 0; i < block->blocks; i++) {
        for (int64_t g = 0; g < each; g += CHUNK_GROUPS) {
            UNROLLED for (int j = 0; j < CHUNK_GROUPS; j++) room[i * each + g + j] = scales[i];
        }
    }
    return room;
}

INLINE void int4_tile(const kn_matvec_block *block, int64_t row, int64_t column, int64_t part,
                      const int rows) {
    typedef uint16_t fields VECTOR_OF(4 * LANES);
    const int64_t groups = block->depth / GROUP, chunks = kn_ceil_div(groups, CHUNK_GROUPS);
    const chunk_of_x *x = (const chunk_of_x *)block->x + row * chunks;
    const char *bytes[STREAMS];
    const float *scales[STREAMS];
    floats sums[2][STREAMS] = {0};
    UNROLLED for (int j = 0; j < STREAMS; j++) {
        const int64_t line = KN_MIN(column + j * part, block->columns - 1);
        bytes[j] = line_at(block, line, KN_AS_I4);
        scales[j] = group_scales(block, line, block->room + j * (groups + CHUNK_GROUPS));
    }
    for (int64_t chunk = 0; chunk < chunks; chunk++, x++) {
        const int64_t first = first_group(chunk, groups);
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            const char *at = bytes[j] + first * (GROUP / 2);
            prefetch(at, QUANTIZED_AHEAD);
            const floats scale = spread_fourfold(scales[j] + first);
            ints dots[2] = {0};
            UNROLLED for (int t = 0; t < PLANES; t++) {
                const wide_i16s plane = (wide_i16s)(*(const fields *)at << (12 - 4 * t)) >> 12;
                UNROLLED for (int i = 0; i < rows; i++) dots[i] +=
                    multiply_wide_pairs((ints)x[i * chunks].planes[t], (ints)plane);
            }
            UNROLLED for (int i = 0; i < rows; i++) {
                sums[i][j] = multiply_add(__builtin_convertvector(dots[i], floats),
                                          x[i * chunks].scales * scale, sums[i][j]);
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < STREAMS; j++) {
            if (column + j * part < block->columns)
                block->y[(row + i) * block->y_stride + column + j * part] =
                    sum_of_vector(sums[i][j]);
        }
    }
}

/* Its x is in chunks. */
static void i4_by_groups(const kn_matvec_block *block) {
    const int64_t part = kn_ceil_div(block->columns, STREAMS);
    for (int64_t column = 0; column < part; column++) {
        for (int64_t row = 0; row + 1 < block->rows; row += 2)
            int4_tile(block, row, column, part, 2);
        if (block->rows % 2) int4_tile(block, block->rows - 1, column, part, 1);
    }
}

#endif
