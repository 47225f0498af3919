/* A change of layout as a blocked transpose. A cell is the elements that stay side by side. A row
 * of cells is dense in the result, and a column in the source. Tiles of these are transposed into
 * the L1 cache, and converted from there. */
#include "tensor/row_major.h"

#include "base/dtype.h"
#include "base/memory.h"
#include "base/shuffle.h"
#include "base/thread_pool.h"

#include <kiln/settings.h>
#include <string.h>

#define TILE_BYTES 16384
#define TILE_COLUMN_BYTES 128

/* A larger cell is worth a copy of its own. */
#define MAX_TILED_CELL 64

#define MIN_THREAD_BYTES (256 << 10)

#define VECTOR_BYTES 16
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef uint8_t vector8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vector16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vector32 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint64_t vector64 __attribute__((vector_size(VECTOR_BYTES)));

/* Strides are in cells. */
typedef struct copied_axis {
    int64_t size, from_stride, to_stride;
    int64_t piece; /* a tile's extent */
} copied_axis;

typedef struct reordering {
    char *to, *to_end;
    const char *from, *from_end;
    kn_dtype to_dtype, from_dtype;
    int64_t cell, from_bytes, to_bytes; /* a cell's elements, and its bytes on each side */
    int rank, down;                     /* the last axis runs along a row, and `down` a column */
    copied_axis axes[KN_MAX_RANK];
} reordering;

#define PAIRS_1(i, side) (i), (i) + (side)
#define PAIRS_2(i, side) PAIRS_1(i, side), PAIRS_1((i) + 1, side)
#define PAIRS_4(i, side) PAIRS_2(i, side), PAIRS_2((i) + 2, side)
#define PAIRS_8(i, side) PAIRS_4(i, side), PAIRS_4((i) + 4, side)
#define INTERLEAVED(type, pairs, side)                                                             \
    (vector8)(half ? KN_SHUFFLE(type, (type)a, (type)b, pairs((side) / 2, side))                   \
                   : KN_SHUFFLE(type, (type)a, (type)b, pairs(0, side)))

/* Interleaves the cells of the first halves of two vectors, or with `half` 1 of the second. */
INLINE vector8 interleave(vector8 a, vector8 b, const int half, const int64_t size) {
    switch (size) {
    case 1: return INTERLEAVED(vector8, PAIRS_8, 16);
    case 2: return INTERLEAVED(vector16, PAIRS_4, 8);
    case 4: return INTERLEAVED(vector32, PAIRS_2, 4);
    default: return INTERLEAVED(vector64, PAIRS_1, 2);
    }
}

/* A square of a vector's cells each way, of which it stores `rows`. Strides are in bytes. */
INLINE void transpose_square(char *to, int64_t pitch, const char *from, int64_t stride,
                             int64_t rows, const int64_t size) {
    const int side = (int)(VECTOR_BYTES / size);
    vector8 now[VECTOR_BYTES], next[VECTOR_BYTES];
    UNROLLED for (int i = 0; i < side; i++) memcpy(&now[i], from + i * stride, VECTOR_BYTES);
    UNROLLED for (int round = 0; round < __builtin_ctz((unsigned)side); round++) {
        UNROLLED for (int i = 0; i < side / 2; i++) {
            next[2 * i] = interleave(now[i], now[i + side / 2], 0, size);
            next[2 * i + 1] = interleave(now[i], now[i + side / 2], 1, size);
        }
        UNROLLED for (int i = 0; i < side; i++) now[i] = next[i];
    }
    UNROLLED for (int i = 0; i < side; i++) {
        if (i < rows) memcpy(to + i * pitch, &now[i], VECTOR_BYTES);
    }
}

/* tile[row][column] = from[column][row], where `stride` is in bytes. */
typedef struct tile_copy {
    char *tile;
    const char *from, *end;
    int64_t rows, columns, stride;
} tile_copy;

INLINE void transpose_cells(tile_copy c, int64_t first_column, const int64_t size) {
    for (int64_t row = 0; row < c.rows; row++) {
        for (int64_t column = first_column; column < c.columns; column++)
            memcpy(c.tile + (row * c.columns + column) * size,
                   c.from + column * c.stride + row * size, (size_t)size);
    }
}

/* Rows shorter than a vector, as of an image with three channels: each store runs into the next
 * row, which is written later. So the tile has a vector to spare. */
INLINE void transpose_short_rows(tile_copy c, const int64_t size) {
    const int64_t side = VECTOR_BYTES / size, pitch = c.columns * size;
    char square[VECTOR_BYTES * VECTOR_BYTES] = {0};
    int64_t row = 0;
    for (; row + side <= c.rows; row += side) {
        for (int64_t i = 0; i < c.columns; i++)
            memcpy(square + i * VECTOR_BYTES, c.from + i * c.stride + row * size, VECTOR_BYTES);
        transpose_square(c.tile + row * pitch, pitch, square, VECTOR_BYTES, side, size);
    }
    c.tile += row * pitch;
    c.from += row * size;
    c.rows -= row;
    transpose_cells(c, 0, size);
}

/* A load may run past a column's end, though not past the tensor's. */
INLINE void transpose_vectors(tile_copy c, const int64_t size) {
    const int64_t side = VECTOR_BYTES / size, pitch = c.columns * size;
    if (c.columns < side) {
        transpose_short_rows(c, size);
        return;
    }
    const int64_t whole = c.rows / side * side, reach = kn_ceil_div(c.rows, side) * VECTOR_BYTES;
    int64_t done = 0;
    for (; done < c.columns; done += side) {
        const int64_t column = KN_MIN(done, c.columns - side);
        const char *from = c.from + column * c.stride;
        char *to = c.tile + column * size;
        if (c.end - from < (side - 1) * c.stride + reach) break;
        for (int64_t row = 0; row < whole; row += side)
            transpose_square(to + row * pitch, pitch, from + row * size, c.stride, side, size);
        if (whole < c.rows)
            transpose_square(to + whole * pitch, pitch, from + whole * size, c.stride,
                             c.rows - whole, size);
    }
    if (done < c.columns) transpose_cells(c, done, size);
}

static void transpose_tile(const tile_copy *copy, int64_t size) {
    switch (size) {
    case 1: transpose_vectors(*copy, 1); break;
    case 2: transpose_vectors(*copy, 2); break;
    case 4: transpose_vectors(*copy, 4); break;
    case 8: transpose_vectors(*copy, 8); break;
    default: transpose_cells(*copy, 0, size); break;
    }
}

static void convert_cells(const reordering *r, char *to, const char *from, int64_t count) {
    kn_convert(to, r->to_dtype, from, r->from_dtype, (size_t)(count * r->cell));
}

static void copy_tile(const reordering *r, char *to, const char *from, int64_t rows,
                      int64_t columns) {
    const int64_t pitch = r->axes[r->down].to_stride * r->to_bytes;
    const int64_t stride = r->axes[r->rank - 1].from_stride * r->from_bytes;
    if (r->from_bytes > MAX_TILED_CELL) {
        for (int64_t row = 0; row < rows; row++) {
            for (int64_t column = 0; column < columns; column++)
                convert_cells(r, to + row * pitch + column * r->to_bytes,
                              from + column * stride + row * r->from_bytes, 1);
        }
        return;
    }
    _Alignas(KN_ALIGNMENT) char tile[TILE_BYTES + VECTOR_BYTES];
    transpose_tile(&(tile_copy){tile, from, r->from_end, rows, columns, stride}, r->from_bytes);
    const int64_t row_bytes = columns * r->to_bytes;
    if (pitch == row_bytes) {
        convert_cells(r, to, tile, rows * columns);
        return;
    }
    for (int64_t row = 0; row < rows; row++, to += pitch) {
        /* The next tile's part of this row: there are too many rows for the hardware to follow. */
        const int64_t end = KN_MIN(2 * row_bytes, r->to_end - to);
        for (int64_t at = row_bytes; at < end; at += KN_ALIGNMENT)
            __builtin_prefetch(to + at, 1, 2);
        convert_cells(r, to, tile + row * columns * r->from_bytes, columns);
    }
}

static void copy_tiles(void *context, kn_worker *worker) {
    const reordering *r = context;
    for (int64_t task; kn_next_task(worker, &task);) {
        int64_t to = 0, from = 0, counts[KN_MAX_RANK] = {0};
        for (int i = r->rank - 1; i >= 0; i--) {
            const copied_axis *axis = &r->axes[i];
            const int64_t pieces = kn_ceil_div(axis->size, axis->piece);
            const int64_t start = task % pieces * axis->piece;
            task /= pieces;
            counts[i] = KN_MIN(axis->piece, axis->size - start);
            to += start * axis->to_stride;
            from += start * axis->from_stride;
        }
        copy_tile(r, r->to + to * r->to_bytes, r->from + from * r->from_bytes, counts[r->down],
                  counts[r->rank - 1]);
    }
}

/* Leaves out axes of size 1, merges those that stay together, and finds the cell. */
static void list_axes(reordering *r, const kn_shape *shape, kn_layout layout) {
    int64_t strides[KN_MAX_RANK] = {0};
    for (int64_t position = shape->rank - 1, stride = 1; position >= 0; position--) {
        const int axis = kn_layout_axis(layout, (int)position);
        strides[axis] = stride;
        stride *= shape->dims[axis];
    }
    for (int i = 0; i < shape->rank; i++) {
        int64_t size = shape->dims[i];
        if (size == 1) continue;
        if (r->rank && r->axes[r->rank - 1].from_stride == size * strides[i])
            size *= r->axes[--r->rank].size;
        r->axes[r->rank++] = (copied_axis){.size = size, .from_stride = strides[i], .piece = 1};
    }
    r->cell = r->rank && r->axes[r->rank - 1].from_stride == 1 ? r->axes[--r->rank].size : 1;
    for (int64_t i = r->rank - 1, stride = 1; i >= 0; stride *= r->axes[i--].size) {
        r->axes[i].from_stride /= r->cell;
        r->axes[i].to_stride = stride;
        if (r->axes[i].from_stride == 1) r->down = (int)i;
    }
}

/* Returns the number of tiles. */
static int64_t choose_tiles(reordering *r) {
    copied_axis *down = &r->axes[r->down], *across = &r->axes[r->rank - 1];
    const int64_t cells = KN_MAX(TILE_BYTES / r->from_bytes, 1);
    const int64_t least_rows = KN_MIN(kn_ceil_div(TILE_COLUMN_BYTES, r->from_bytes), down->size);
    across->piece = KN_MIN(cells / least_rows, across->size);
    if (across->piece < across->size && across->piece > VECTOR_BYTES)
        across->piece -= across->piece % VECTOR_BYTES;
    down->piece = cells / across->piece;
    int64_t tiles = 1;
    for (int i = 0; i < r->rank; i++) tiles *= kn_ceil_div(r->axes[i].size, r->axes[i].piece);
    return tiles;
}

void kn_copy_to_row_major(void *to, kn_dtype to_dtype, const void *from, kn_dtype from_dtype,
                          const kn_shape *shape, kn_layout layout) {
    reordering r = {.to = to, .from = from, .to_dtype = to_dtype, .from_dtype = from_dtype};
    list_axes(&r, shape, layout);
    if (!r.rank) {
        convert_cells(&r, to, from, 1);
        return;
    }
    r.from_bytes = r.cell * (int64_t)kn_dtype_size(from_dtype);
    r.to_bytes = r.cell * (int64_t)kn_dtype_size(to_dtype);
    const int64_t cells = r.axes[0].size * r.axes[0].to_stride, bytes = cells * r.from_bytes;
    r.from_end = r.from + bytes;
    r.to_end = r.to + cells * r.to_bytes;
    const int threads = (int)KN_MAX(1, KN_MIN(kn_threads(), bytes / MIN_THREAD_BYTES));
    kn_parallel(threads, choose_tiles(&r), copy_tiles, &r);
}
