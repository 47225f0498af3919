/* GEMV with a weight quantized to int8 or int4. Turning each weight into a float would cost more
 * than reading it from memory, so x is quantized to 16-bit integers instead, with a scale for each
 * group. That errs a hundredth as much as int8 weights do. */
#ifndef KILN_BACKEND_CPU_MICRO_QUANTIZED_H
#define KILN_BACKEND_CPU_MICRO_QUANTIZED_H

#include "backend/cpu/micro/matvec.h"
#include "backend/cpu/micro/recode.h"

#define QUANTIZED_ROWS 4

/* With so much work for each byte, the hardware prefetcher does not look far enough ahead. */
#define QUANTIZED_AHEAD 1024

/* Adding it leaves a small number's nearest integer in the low bits. */
#define ROUNDER 0x1.8p23F

/* For int4 the even elements come first, to meet the low fields of the bytes. */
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
        for (int64_t i = 0; bits == 4 && i < GROUP / 2; i++) {
            to[i] = (int16_t)fields[2 * i];
            to[GROUP / 2 + i] = (int16_t)fields[2 * i + 1];
        }
    }
}

/* The tile's columns lie far apart, as the streams of matvec.h do. */
INLINE void quantized_tile(const kn_matvec_block *block, int64_t row, int64_t column,
                           const int rows, const int columns, const int bits) {
    const int64_t depth = block->depth, groups = depth / GROUP,
                  block_groups = groups / block->blocks,
                  part = kn_ceil_div(block->columns, columns), group_bytes = GROUP * bits / 8;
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
        bytes[j] = (const int8_t *)block->matrix + line * groups * group_bytes;
        scales[j] = block->scales + line * block->blocks;
    }
    for (int64_t group = 0, scale = -1, end = 0; group < groups; group++) {
        if (group == end) {
            scale++;
            end += block_groups;
        }
        UNROLLED for (int j = 0; j < columns; j++) {
            if (rows == 1) prefetch(bytes[j] + group * group_bytes, QUANTIZED_AHEAD);
            UNROLLED for (int i = 0; i < rows; i++) {
                short_ints dots = {0};
                UNROLLED for (int v = 0; v < GROUP_VECTORS; v++) {
                    dots += multiply_pairs(((const i16s *)(x[i] + group * GROUP))[v],
                                           unpack(bytes[j] + group * group_bytes, v, bits));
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

INLINE void multiply_quantized_of(const kn_matvec_block *block, const int bits) {
    int64_t row = 0;
    for (; row + 2 < block->rows; row += QUANTIZED_ROWS) {
        for (int64_t column = 0; 2 * column < block->columns; column++)
            quantized_tile(block, row, column, QUANTIZED_ROWS, 2, bits);
    }
    for (; row < block->rows; row++) {
        for (int64_t column = 0; STREAMS * column < block->columns; column++)
            quantized_tile(block, row, column, 1, STREAMS, bits);
    }
}

static void i8_by_groups(const kn_matvec_block *block) {
    multiply_quantized_of(block, 8);
}

static void i4_by_groups(const kn_matvec_block *block) {
    multiply_quantized_of(block, 4);
}

#endif
