/* The f32 GEMM micro-kernels of matmul and convolution, which keep a tile of accumulators in
 * registers. The left operand is read through tables of offsets, so a convolution needs no
 * im2col. */
#ifndef KILN_BACKEND_CPU_MICRO_MULTIPLY_H
#define KILN_BACKEND_CPU_MICRO_MULTIPLY_H

#include "backend/cpu/micro/vector.h"

#define LINE_FLOATS (KN_ALIGNMENT / 4)
#define PACK_AHEAD 6
#define DEPTH_AT_ONCE 4

INLINE void add_products(floats sums[][PANEL_VECTORS], const float *const *a, int64_t offset,
                         const float *b, const int rows, const int vectors,
                         const bool channelwise) {
    floats right[PANEL_VECTORS];
    UNROLLED for (int j = 0; j < vectors; j++) right[j] = ((const floats *)b)[j];
    UNROLLED for (int i = 0; i < rows; i++) {
        const floats left = channelwise ? *(const floats *)(a[i] + offset) : splat(a[i][offset]);
        UNROLLED for (int j = 0; j < vectors; j++) {
            sums[i][j] = accumulate(left, right[j], sums[i][j]);
        }
    }
}

/* `rows`, `vectors` and `channelwise` are constants, so that the sums stay in registers. */
INLINE void multiply_tile(const kn_product_block *block, int64_t row, int64_t vector,
                          const int rows, const int vectors, const bool channelwise) {
    const float *a[KN_MAX_STRIP];
    floats sums[KN_MAX_STRIP][PANEL_VECTORS];
    UNROLLED for (int i = 0; i < rows; i++) {
        a[i] = block->a + block->row_offsets[row + i] + (channelwise ? vector * LANES : 0);
        UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] = (floats){0};
    }
    const float *b = block->b + (size_t)vector / PANEL_VECTORS * block->b_panel_stride +
                     (size_t)vector % PANEL_VECTORS * LANES;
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
    for (; is_whole && end - offset >= DEPTH_AT_ONCE; offset += DEPTH_AT_ONCE) {
        UNROLLED for (int p = 0; p < DEPTH_AT_ONCE; p++, b += b_stride)
            add_products(sums, a, offset[p], b, rows, vectors, channelwise);
    }
    for (; offset < end; offset++, b += b_stride)
        add_products(sums, a, *offset, b, rows, vectors, channelwise);
    if (block->adds_to_c) {
        UNROLLED for (int i = 0; i < rows; i++) {
            UNROLLED for (int j = 0; j < vectors; j++) sums[i][j] +=
                ((floats *)(c + i * c_stride))[j];
        }
    }
    UNROLLED for (int i = 0; i < rows; i++) {
        UNROLLED for (int j = 0; j < vectors; j++)((floats *)(c + i * c_stride))[j] = sums[i][j];
    }
}

typedef void tile_function(const kn_product_block *block, int64_t row, int64_t vector);

#define TILE(rows, vectors)                                                                        \
    static void tile_##rows##_##vectors(const kn_product_block *block, int64_t row,                \
                                        int64_t vector) {                                          \
        multiply_tile(block, row, vector, rows, vectors, false);                                   \
    }
#define TILES(vectors) TILE(2, vectors) TILE(4, vectors) TILE(6, vectors)

TILES(1)
TILES(2)
TILE(8, 1)
#if PANEL_VECTORS == 4
TILES(3)
TILES(4)
TILE(8, 2)
#endif

/* By vectors, then by pairs of rows. */
static tile_function *const tiles[PANEL_VECTORS][KN_MAX_STRIP / 2] = {
    {tile_2_1, tile_4_1, tile_6_1, tile_8_1},
#if PANEL_VECTORS == 4
    {tile_2_2, tile_4_2, tile_6_2, tile_8_2},
    {tile_2_3, tile_4_3, tile_6_3},
    {tile_2_4, tile_4_4, tile_6_4},
#else
    {tile_2_2, tile_4_2, tile_6_2},
#endif
};

INLINE void look_ahead(kn_lookahead *ahead) {
    for (int64_t line = 0; line < ahead->lines_each && ahead->rows; line++) {
        for (int i = 0; i < ahead->count; i++)
            __builtin_prefetch(ahead->buffers[i] + ahead->row + ahead->done, 0, 2);
        ahead->done += KN_ALIGNMENT;
        if (ahead->done < ahead->row_bytes) continue;
        ahead->done = 0;
        ahead->row += ahead->row_stride;
        ahead->rows--;
    }
}

/* A strip of `a` stays in the L1 cache while the panels of `b` stream from L2. */
static void multiply(const kn_product_block *block) {
    for (int64_t row = 0, pairs; row < block->rows; row += 2 * pairs) {
        /* One pair alone has too few sums to keep busy, so 6 + 2 rows run as 4 + 4. */
        const int64_t left = (block->rows - row + 1) / 2, most = block->strip / 2;
        pairs = left == most + 1 ? most - 1 : KN_MIN(left, most);
        for (int64_t vector = 0; vector < block->vectors; vector += PANEL_VECTORS) {
            const int64_t vectors = KN_MIN(PANEL_VECTORS, block->vectors - vector);
            if (block->ahead) look_ahead(block->ahead);
            tiles[vectors - 1][pairs - 1](block, row, vector);
        }
    }
}

static void multiply_channelwise(const kn_product_block *block) {
    for (int64_t row = 0; row < block->rows; row += 5) {
        for (int64_t vector = 0; vector < block->vectors; vector++)
            multiply_tile(block, row, vector, 5, 1, true);
    }
}

#define DOT_COLUMNS 4

INLINE void dot_tile(const kn_product_block *block, int64_t row, int64_t column, const int rows) {
    const float *a[2], *b[DOT_COLUMNS];
    floats sums[2][DOT_COLUMNS] = {0};
    UNROLLED for (int i = 0; i < rows; i++) a[i] = block->a + block->row_offsets[row + i];
    UNROLLED for (int j = 0; j < DOT_COLUMNS; j++) {
        b[j] = block->b + KN_MIN(column + j, block->vectors - 1) * block->b_row_stride;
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
            float *c = block->c + (row + i) * block->c_row_stride + column + j;
            *c = block->adds_to_c ? *c + total : total;
        }
    }
}

static void multiply_by_dots(const kn_product_block *block) {
    for (int64_t column = 0; column < block->vectors; column += DOT_COLUMNS) {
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
