/* The GEMM micro-kernels on Intel's AMX. Its eight registers each hold 16 rows of 16 words: here
 * 0 to 3 are a block of 32 by 32 sums, 4 and 5 the rows of `a`, and 6 and 7 the columns of `b`. */
#include "backend/cpu/gemm.h"

#ifdef KN_HAS_X86_DOTS

#include "base/system.h"

#define SIDE INT64_C(16)
#define INLINE static inline __attribute__((always_inline))

#define TILE_LOAD(tile, from, words)                                                               \
    __asm__ volatile("tileloadd (%0,%1,4), %%tmm" #tile : : "r"(from), "r"(words) : "memory")
/* The hint keeps `b`, which streams by, from pushing `a` out of the L1 cache. */
#define TILE_STREAM(tile, from, words)                                                             \
    __asm__ volatile("tileloaddt1 (%0,%1,4), %%tmm" #tile : : "r"(from), "r"(words) : "memory")
#define TILE_STORE(tile, to, words)                                                                \
    __asm__ volatile("tilestored %%tmm" #tile ", (%0,%1,4)" : : "r"(to), "r"(words) : "memory")
#define TILE_CLEAR(tile) __asm__ volatile("tilezero %%tmm" #tile : :)
#define TILE_DOT(name, sums, a, b)                                                                 \
    __asm__ volatile(#name " %%tmm" #b ", %%tmm" #a ", %%tmm" #sums : :)

#define TILE_BEGIN(tile, from)                                                                     \
    do {                                                                                           \
        if (block->adds_to_c)                                                                      \
            TILE_LOAD(tile, from, c_stride);                                                       \
        else                                                                                       \
            TILE_CLEAR(tile);                                                                      \
    } while (0)

#define TILE_MULTIPLY(sums, a, b)                                                                  \
    do {                                                                                           \
        if (is_bf16)                                                                               \
            TILE_DOT(tdpbf16ps, sums, a, b);                                                       \
        else                                                                                       \
            TILE_DOT(tdpbusd, sums, a, b);                                                         \
    } while (0)

INLINE void multiply_tiles(const kn_product_block *block, int64_t row, int64_t vector,
                           const bool is_tall, const bool is_wide, const bool is_bf16) {
    const int64_t a_stride = block->row_offsets[1] - block->row_offsets[0];
    const int64_t b_stride = block->b_row_stride, c_stride = block->c_row_stride;
    const float *a = block->a + block->row_offsets[row], *end = a + block->depth;
    const float *b = block->b + vector / 2 * block->b_panel_stride;
    float *top = block->c + row * c_stride + vector * SIDE;
    TILE_BEGIN(0, top);
    if (is_wide) TILE_BEGIN(1, top + SIDE);
    if (is_tall) TILE_BEGIN(2, top + SIDE * c_stride);
    if (is_tall && is_wide) TILE_BEGIN(3, top + SIDE * c_stride + SIDE);
    uintptr_t fetch = kn_first_fetch(block, row, vector / 2);
    for (; a < end; a += SIDE, b += SIDE * b_stride) {
        const uintptr_t fetched = fetch + (uintptr_t)(SIDE * block->next.step);
        for (uintptr_t line = fetch; line < fetched; line += KN_ALIGNMENT) kn_fetch(line);
        fetch = fetched;
        TILE_STREAM(6, b, b_stride);
        TILE_LOAD(4, a, a_stride);
        TILE_MULTIPLY(0, 4, 6);
        if (is_tall) TILE_LOAD(5, a + SIDE * a_stride, a_stride);
        if (is_tall) TILE_MULTIPLY(2, 5, 6);
        if (is_wide) TILE_STREAM(7, b + SIDE, b_stride);
        if (is_wide) TILE_MULTIPLY(1, 4, 7);
        if (is_tall && is_wide) TILE_MULTIPLY(3, 5, 7);
    }
    TILE_STORE(0, top, c_stride);
    if (is_tall) TILE_STORE(2, top + SIDE * c_stride, c_stride);
    if (is_wide) TILE_STORE(1, top + SIDE, c_stride);
    if (is_tall && is_wide) TILE_STORE(3, top + SIDE * c_stride + SIDE, c_stride);
}

INLINE void multiply(const kn_product_block *block, const bool is_bf16) {
    for (int64_t row = 0; row < block->rows; row += 2 * SIDE) {
        for (int64_t vector = 0; vector < block->vectors; vector += 2) {
            if (block->ahead) kn_look_ahead(block->ahead);
            multiply_tiles(block, row, vector, block->rows - row > SIDE,
                           block->vectors - vector > 1, is_bf16);
        }
    }
}

static void multiply_bf16(const kn_product_block *block) {
    multiply(block, true);
}

static void multiply_int8(const kn_product_block *block) {
    multiply(block, false);
}

static void configure(void) {
    static const _Alignas(64) struct {
        uint8_t palette, start_row, reserved[14];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } shapes = {.palette = 1,
                .row_bytes = {64, 64, 64, 64, 64, 64, 64, 64},
                .rows = {16, 16, 16, 16, 16, 16, 16, 16}};
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

/* Else each context switch would save 8 KiB of registers. */
static void release(void) {
    __asm__ volatile("tilerelease");
}

#define AMX                                                                                        \
    .features = KN_HAS_MATRIX_UNIT, .panel_vectors = 2, .speed = 8, .depth_unit = SIDE,            \
    .strip = 2 * SIDE, .deepest_block = 512, .block_words = 262144, .enable = kn_enable_amx,       \
    .begin = configure, .end = release

const kn_gemm_config kn_amx_bf16 = {
    .kind = KN_GEMM_BF16, .a = KN_AS_BF16, .b = KN_AS_BF16, .multiply = multiply_bf16, AMX};
const kn_gemm_config kn_amx_int8 = {
    .kind = KN_GEMM_INT8, .a = KN_AS_U8, .b = KN_AS_I8, .multiply = multiply_int8, AMX};

#endif
