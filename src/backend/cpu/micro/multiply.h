/* The GEMM micro-kernels of matmul and convolution, which keep a tile of accumulators in
 * registers. The left operand is read through tables of offsets, so a convolution needs no
 * im2col. */
#ifndef KILN_BACKEND_CPU_MICRO_MULTIPLY_H
#define KILN_BACKEND_CPU_MICRO_MULTIPLY_H

#include "backend/cpu/micro/dots.h"

#define LINE_FLOATS (KN_ALIGNMENT / 4)
#define PACK_AHEAD 6
#define DEPTH_AT_ONCE 4

/* For depthwise convolutions: a dot_kind whose left operand is a vector. */
#define CHANNELWISE ((dot_kind)-1)

typedef floats tile_sums[KN_MAX_STRIP][PANEL_VECTORS];

INLINE void add_products(tile_sums sums, const float *const *a, int64_t offset, const float *b,
                         const int rows, const int vectors, const dot_kind kind) {
    floats right[PANEL_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) right[j] = ((const floats *)b)[j];
    UNROLLED for (int i = 0; i < rows; i++) {
        const floats left = kind == CHANNELWISE ? *(const floats *)(a[i] + offset)
                            : kind == DOT_F32   ? splat(a[i][offset])
                                                : splat_word(a[i] + offset);
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = add_dots(left, right[j], sums[i][j], kind == CHANNELWISE ? DOT_F32 : kind);
        }
    }
}

INLINE const float *panel_of(const kn_product_block *block, int64_t vector) {
    return block->b + (size_t)vector / PANEL_VECTORS * block->b_panel_stride +
           (size_t)vector % PANEL_VECTORS * LANES;
}

/* `rows`, `vectors` and `kind` are constants, so that the sums stay in registers. */
INLINE void multiply_tile(const kn_product_block *block, int64_t row, int64_t vector,
                          const int rows, const int vectors, const dot_kind kind) {
    const bool channelwise = kind == CHANNELWISE;
    const float *a[KN_MAX_STRIP];
    tile_sums sums;
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = block->a + block->row_offsets[row + i] + (channelwise ? vector * LANES : 0);
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (floats){0};
    }
    const float *b = panel_of(block, vector);
    const int64_t b_stride = block->b_row_stride;
    const int64_t *offset = block->depth_offsets, *end = offset + block->depth;
    const int64_t c_stride = block->c_row_stride;
    float *c = block->c + row * c_stride + vector * LANES;
    if (!channelwise) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int j = 0; j < vectors * LANES; j += LINE_FLOATS)
                __builtin_prefetch(c + i * c_stride + j);
        }
    }
    /* Unrolling pays where two threads share a core, and only whole tiles are worth its size. */
    const bool is_whole = rows == 6 && vectors == PANEL_VECTORS;
    if (rows >= 4 && vectors == PANEL_VECTORS && block->next.step) {
        const uintptr_t step = (uintptr_t)block->next.step;
        for (uintptr_t fetch = kn_first_fetch(block, row, vector / PANEL_VECTORS);
             end - offset >= 2; offset += 2) {
            UNROLLED for (int p = 0; p < 2; p++, b += b_stride, fetch += step) {
                kn_fetch(fetch);
                add_products(sums, a, offset[p], b, rows, vectors, kind);
            }
        }
    }
    for (; is_whole && end - offset >= DEPTH_AT_ONCE; offset += DEPTH_AT_ONCE) {
        UNROLLED for (int p = 0; p < DEPTH_AT_ONCE; p++, b += b_stride)
            add_products(sums, a, offset[p], b, rows, vectors, kind);
    }
    for (; offset < end; offset++, b += b_stride)
        add_products(sums, a, *offset, b, rows, vectors, kind);
    const bool are_floats = channelwise || kind == DOT_F32 || kind == DOT_BF16;
    if (block->adds_to_c) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int j = 0; j < vectors; j++) {
                const floats before = ((floats *)(c + i * c_stride))[j];
                if (are_floats)
                    sums[i][j] += before;
                else
                    sums[i][j] = (floats)((words)sums[i][j] + (words)before);
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors; j++)((floats *)(c + i * c_stride))[j] = sums[i][j];
    }
}

/* The same for quantized operands, whose rows are dense. The registers hold one group's integer
 * sums, which are then scaled and added to `c`. */
INLINE void multiply_groups(const kn_product_block *block, int64_t row, int64_t vector,
                            const int rows, const int vectors, const dot_kind kind) {
    const int64_t first = block->depth_offsets[0], end = first + block->depth;
    const int64_t b_stride = block->b_row_stride, c_stride = block->c_row_stride;
    const float *a[KN_MAX_STRIP], *b = panel_of(block, vector);
    const floats *b_scales = (const floats *)block->b_scales + vector;
    float *c = block->c + row * c_stride + vector * LANES;
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = block->a + block->row_offsets[row + i];
        UNROLLED for (int j = 0; j < vectors; j++) {
            if (!block->adds_to_c) ((floats *)(c + i * c_stride))[j] = (floats){0};
        }
    }
    uintptr_t fetch = kn_first_fetch(block, row, vector / PANEL_VECTORS);
    const uintptr_t fetch_step = 2 * (uintptr_t)block->next.step;
    for (int64_t group = first; group < end; group += KN_GROUP_WORDS, b_scales += block->vectors) {
        tile_sums sums;
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (floats){0};
        }
        _Pragma("GCC unroll 1") for (int64_t p = group; p < group + KN_GROUP_WORDS; p += 2) {
            add_products(sums, a, p, b, rows, vectors, kind);
            add_products(sums, a, p + 1, b + b_stride, rows, vectors, kind);
            b += 2 * b_stride;
            kn_fetch(fetch);
            fetch += fetch_step;
        }
        UNROLLED for (int i = 0; i < rows; i++) {
            const floats a_scale =
                splat(block->a_scales[(size_t)(a[i] - block->a + group) / KN_GROUP_WORDS]);
            UNROLLED for (int j = 0; j < vectors; j++) {
                floats *total = (floats *)(c + i * c_stride) + j;
                *total = multiply_add(__builtin_convertvector((ints)sums[i][j], floats),
                                      a_scale * b_scales[j], *total);
            }
        }
    }
}

typedef void tile_function(const kn_product_block *block, int64_t row, int64_t vector);

/* By vectors, then by pairs of rows. */
typedef tile_function *const tile_table[PANEL_VECTORS][KN_MAX_STRIP / 2];

/* A strip of `a` stays in the L1 cache while the panels of `b` stream from L2. */
static void multiply_by_tiles(const kn_product_block *block, tile_table tiles) {
    for (int64_t row = 0, pairs; row < block->rows; row += 2 * pairs) {
        /* One pair alone has too few sums to keep busy, so 6 + 2 rows run as 4 + 4. */
        const int64_t left = (block->rows - row + 1) / 2, most = block->strip / 2;
        pairs = left == most + 1 ? most - 1 : KN_MIN(left, most);
        for (int64_t vector = 0; vector < block->vectors; vector += PANEL_VECTORS) {
            const int64_t vectors = KN_MIN(PANEL_VECTORS, block->vectors - vector);
            if (block->ahead) kn_look_ahead(block->ahead);
            tiles[vectors - 1][pairs - 1](block, row, vector);
        }
    }
}

// clang-format off
#define TILE(name, tile, kind, rows, vectors) \
    static void name##_##rows##_##vectors(const kn_product_block *block, int64_t row, \
                                          int64_t vector) { \
        tile(block, row, vector, rows, vectors, kind); \
    }
#define TILES(name, tile, kind, vectors) \
    TILE(name, tile, kind, 2, vectors) TILE(name, tile, kind, 4, vectors) \
    TILE(name, tile, kind, 6, vectors)
#define TILE_NAMES(name, vectors) name##_2_##vectors, name##_4_##vectors, name##_6_##vectors

#if PANEL_VECTORS == 4
#define WIDE_TILES(name, tile, kind) \
    TILE(name, tile, kind, 8, 2) TILES(name, tile, kind, 3) TILES(name, tile, kind, 4)
#define WIDE_NAMES(name) \
    {TILE_NAMES(name, 2), name##_8_2}, {TILE_NAMES(name, 3)}, {TILE_NAMES(name, 4)}
#else
#define WIDE_TILES(name, tile, kind)
#define WIDE_NAMES(name) {TILE_NAMES(name, 2)}
#endif

/* Defines name##_multiply, with `tile` built for each size. */
#define MULTIPLY(name, tile, kind) \
    TILES(name, tile, kind, 1) TILE(name, tile, kind, 8, 1) TILES(name, tile, kind, 2) \
    WIDE_TILES(name, tile, kind) \
    static void name##_multiply(const kn_product_block *block) { \
        static tile_table tiles = {{TILE_NAMES(name, 1), name##_8_1}, WIDE_NAMES(name)}; \
        multiply_by_tiles(block, tiles); \
    }
// clang-format on

MULTIPLY(f32, multiply_tile, DOT_F32)

static void multiply_channelwise(const kn_product_block *block) {
    for (int64_t row = 0; row < block->rows; row += 5) {
        for (int64_t vector = 0; vector < block->vectors; vector++)
            multiply_tile(block, row, vector, 5, 1, CHANNELWISE);
    }
}

#define DOT_COLUMNS 4

/* The columns lie far apart, as the streams of matvec.h do. */
INLINE void dot_tile(const kn_product_block *block, int64_t row, int64_t column, const int rows) {
    const int64_t part = kn_ceil_div(block->vectors, DOT_COLUMNS);
    const float *a[2], *b[DOT_COLUMNS];
    floats sums[2][DOT_COLUMNS] = {0};
    UNROLLED for (int i = 0; i < rows; i++) a[i] = block->a + block->row_offsets[row + i];
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
        b[j] = block->b + KN_MIN(column + j * part, block->vectors - 1) * block->b_row_stride;
    }
    const int64_t depth = block->depth, whole = depth - depth % LANES;
    for (int64_t p = 0; p < whole; p += LANES) {
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
            UNROLLED for (int i = 0; i < rows; i++) {
                sums[i][j] = multiply_add(*(const floats *)(a[i] + p), *(const floats *)(b[j] + p),
                                          sums[i][j]);
            }
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
            float total = sum_of_lanes(sums[i][j]);
            for (int64_t p = whole; p < depth; p++) total += a[i][p] * b[j][p];
            if (column + j * part >= block->vectors) continue;
            float *c = block->c + (row + i) * block->c_row_stride + column + j * part;
            *c = block->adds_to_c ? *c + total : total;
        }
    }
}

static void multiply_by_dots(const kn_product_block *block) {
    for (int64_t column = 0; DOT_COLUMNS * column < block->vectors; column++) {
        for (int64_t row = 0; row + 1 < block->rows; row += 2) dot_tile(block, row, column, 2);
        if (block->rows % 2) dot_tile(block, block->rows - 1, column, 1);
    }
}

#define NARROW_ROWS 4
#define NARROW_COLUMNS 3

INLINE void narrow_tile(const kn_product_block *block, int64_t row, int64_t column,
                        const int columns) {
    const float *a[NARROW_ROWS], *b = block->b + column * block->depth;
    floats sums[NARROW_ROWS][NARROW_COLUMNS] = {0};
    UNROLLED for (int i = 0; i < NARROW_ROWS; i++) a[i] = block->a + block->row_offsets[row + i];
    const int64_t depth = block->depth, *offsets = block->depth_offsets;
    for (int64_t p = 0; p < depth; p += LANES) {
        UNROLLED for (int i = 0; i < NARROW_ROWS; i++) {
            const floats left = *(const floats *)(a[i] + offsets[p]);
            UNROLLED for (int j = 0; j < columns; j++) {
                sums[i][j] = multiply_add(left, *(const floats *)(b + j * depth + p), sums[i][j]);
            }
        }
    }
    UNROLLED for (int i = 0; i < NARROW_ROWS; i++) {
        float *c = block->c + (row + i) * block->c_row_stride + column;
        UNROLLED for (int j = 0; j < columns; j++) {
            const float total = sum_of_lanes(sums[i][j]);
            c[j] = block->adds_to_c ? c[j] + total : total;
        }
    }
}

static void multiply_narrow(const kn_product_block *block) {
    for (int64_t row = 0; row < block->rows; row += NARROW_ROWS) {
        for (int64_t column = 0; column < block->vectors; column += NARROW_COLUMNS) {
            switch (block->vectors - column) {
            case 1: narrow_tile(block, row, column, 1); break;
            case 2: narrow_tile(block, row, column, 2); break;
            default: narrow_tile(block, row, column, NARROW_COLUMNS); break;
            }
        }
    }
}

INLINE void pack_strips_of(float *to, const kn_product_block *block, const int strip) {
    const int64_t depth = block->depth, *depth_offsets = block->depth_offsets;
    const int64_t *row_offsets = block->row_offsets;
    int64_t dense_rows = 1;
    while (dense_rows < block->rows && row_offsets[dense_rows] == row_offsets[0] + dense_rows)
        dense_rows++;
    dense_rows -= dense_rows % strip;
    const float *a = block->a + row_offsets[0];
    for (int64_t p = 0; p < depth && dense_rows; p++) {
        /* The stride is too long for the hardware prefetcher. */
        const float *later = a + depth_offsets[KN_MIN(p + PACK_AHEAD, depth - 1)];
        for (int64_t row = 0; row < dense_rows; row += LINE_FLOATS) __builtin_prefetch(later + row);
        __builtin_prefetch(later + dense_rows - 1);
        const float *from = a + depth_offsets[p];
        for (int64_t row = 0; row < dense_rows; row += strip)
            memcpy(to + row * depth + p * strip, from + row, (size_t)strip * sizeof *to);
    }
    to += dense_rows * depth;
    for (int64_t row = dense_rows; row < block->rows; row += strip) {
        for (int64_t p = 0; p < depth; p++, to += strip) {
            UNROLLED for (int i = 0; i < strip; i++) {
                to[i] = block->a[row_offsets[row + i] + depth_offsets[p]];
            }
        }
    }
}

static void pack_strips(float *to, const kn_product_block *block) {
    if (block->strip == KN_MAX_STRIP)
        pack_strips_of(to, block, KN_MAX_STRIP);
    else
        pack_strips_of(to, block, 6);
}

#endif
