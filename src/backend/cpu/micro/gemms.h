/* The GEMM configurations of one instruction set, the fastest of each kind first. */
#ifndef KILN_BACKEND_CPU_MICRO_GEMMS_H
#define KILN_BACKEND_CPU_MICRO_GEMMS_H

#include "backend/cpu/micro/multiply.h"

#define GEMM(name, gemm_kind, needs, left, right, vectors_a_cycle)                                 \
    static const kn_gemm_config name##_gemm = {.kind = (gemm_kind),                                \
                                               .features = (needs),                                \
                                               .a = (left),                                        \
                                               .b = (right),                                       \
                                               .multiply = name##_multiply,                        \
                                               .panel_vectors = PANEL_VECTORS,                     \
                                               .speed = (vectors_a_cycle)};

GEMM(f32, KN_GEMM_F32, 0, KN_AS_F32, KN_AS_F32, 2)
MULTIPLY(pairs, multiply_tile, DOT_PAIRS)
GEMM(pairs, KN_GEMM_INT8, 0, KN_AS_I16, KN_AS_I16, 1.5)
MULTIPLY(groups, multiply_groups, DOT_PAIRS)
GEMM(groups, KN_GEMM_QUANTIZED, 0, KN_AS_I16, KN_AS_I16, 1.3)

#ifdef HAS_X86_DOTS
MULTIPLY(bytes, multiply_tile, DOT_BYTES)
GEMM(bytes, KN_GEMM_INT8, KN_HAS_BYTE_DOTS, KN_AS_U8, KN_AS_I8, 2)
MULTIPLY(fast_groups, multiply_groups, DOT_FAST_PAIRS)
GEMM(fast_groups, KN_GEMM_QUANTIZED, KN_HAS_BYTE_DOTS, KN_AS_I16, KN_AS_I16, 1.7)
#if LANES == 16
MULTIPLY(bf16, multiply_tile, DOT_BF16)
GEMM(bf16, KN_GEMM_BF16, KN_HAS_BF16_DOTS, KN_AS_BF16, KN_AS_BF16, 2)
#define OPTIONAL_GEMMS &kn_amx_bf16, &kn_amx_int8, &bf16_gemm, &bytes_gemm, &fast_groups_gemm,
#else
#define OPTIONAL_GEMMS &bytes_gemm, &fast_groups_gemm,
#endif

#elif defined(HAS_ARM_DOTS)
MULTIPLY(bytes, multiply_tile, DOT_BYTES)
GEMM(bytes, KN_GEMM_INT8, KN_HAS_BYTE_DOTS, KN_AS_I8, KN_AS_I8, 2)

/* i8mm multiplies two rows by two columns over two words, so a sum's register is a 2 by 2 block. */
INLINE void multiply_squares(const kn_product_block *block, int64_t row, int64_t vector,
                             const int rows, const int vectors, const dot_kind unused) {
    (void)unused;
    int32x4_t sums[KN_MAX_STRIP / 2][2 * PANEL_VECTORS] = {0};
    const float *b = panel_of(block, vector);
    for (int64_t p = 0; p < block->depth; p += 2, b += 2 * block->b_row_stride) {
        int32x4_t left[KN_MAX_STRIP / 2];
        UNROLLED for (int i = 0; i < rows; i += 2) {
            left[i / 2] = vcombine_s32(
                vld1_s32((const void *)(block->a + block->row_offsets[row + i] + p)),
                vld1_s32((const void *)(block->a + block->row_offsets[row + i + 1] + p)));
        }
        UNROLLED for (int j = 0; j < 2 * vectors; j++) {
            const int32x4_t right = vzipq_s32(((const ints *)b)[j / 2],
                                              ((const ints *)(b + block->b_row_stride))[j / 2])
                                        .val[j % 2];
            UNROLLED for (int i = 0; i < rows / 2; i++) {
                __asm__(ARM_DOTS "usmmla %0.4s, %1.16b, %2.16b"
                        : "+w"(sums[i][j])
                        : "w"(left[i]), "w"(right));
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        words *c = (words *)(block->c + (row + i) * block->c_row_stride) + vector;
        UNROLLED for (int j = 0; j < vectors; j++) {
            const int64x2_t front = (int64x2_t)sums[i / 2][2 * j],
                            back = (int64x2_t)sums[i / 2][2 * j + 1];
            const words line = (words)(i % 2 ? vzip2q_s64(front, back) : vzip1q_s64(front, back));
            if (block->adds_to_c)
                c[j] += line;
            else
                c[j] = line;
        }
    }
}

MULTIPLY(squares, multiply_squares, DOT_BYTES)
static const kn_gemm_config squares_gemm = {.kind = KN_GEMM_INT8,
                                            .features = KN_HAS_MATRIX_UNIT,
                                            .a = KN_AS_U8,
                                            .b = KN_AS_I8,
                                            .multiply = squares_multiply,
                                            .panel_vectors = PANEL_VECTORS,
                                            .speed = 3,
                                            .depth_unit = 2};
#define OPTIONAL_GEMMS &squares_gemm, &bytes_gemm,

#else
#define OPTIONAL_GEMMS
#endif

static const kn_gemm_config *const gemms[] = {OPTIONAL_GEMMS & f32_gemm, &pairs_gemm, &groups_gemm,
                                              NULL};

#endif
