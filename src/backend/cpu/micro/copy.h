/* Copies between strided tensors and the interpreter's dense registers, with SIMD paths for
 * broadcasts and transposes. */
#ifndef KILN_BACKEND_CPU_MICRO_COPY_H
#define KILN_BACKEND_CPU_MICRO_COPY_H

#include "backend/cpu/micro/vector.h"

/* A longer row repays calling memcpy. */
#define MAX_INLINED_COPY 96

INLINE kn_grid with_axes_swapped(kn_grid grid) {
    return (kn_grid){grid.columns,     grid.rows,     grid.to_column, grid.to_row,
                     grid.from_column, grid.from_row, grid.size};
}

INLINE void copy_elements(char *to, const char *from, kn_grid grid, int64_t size) {
    if (grid.columns < SHORT_LANES && grid.rows > grid.columns && grid.columns * size < 32)
        grid = with_axes_swapped(grid);
    for (int64_t row = 0; row < grid.rows; row++) {
        char *to_row = to + row * grid.to_row * size;
        const char *from_row = from + row * grid.from_row * size;
        if (grid.to_column == 1 && grid.from_column == 1 && grid.columns * size >= 16) {
            memcpy(to_row, from_row, (size_t)(grid.columns * size));
            continue;
        }
        if (size == 1 && grid.to_column == 1 && grid.from_column == 0 && grid.columns >= 16) {
            memset(to_row, *from_row, (size_t)grid.columns);
            continue;
        }
        for (int64_t column = 0; column < grid.columns; column++) {
            memcpy(to_row + column * grid.to_column * size,
                   from_row + column * grid.from_column * size, (size_t)size);
        }
    }
}

/* Moves `column` along a row of SHORT_LANES or more. The last vector may overlap another. */
#define FOR_EACH_COLUMN(grid)                                                                      \
    for (int64_t next = 0, column = 0; next < (grid).columns;                                      \
         next += SHORT_LANES, column = KN_MIN(next, (grid).columns - SHORT_LANES))

INLINE void transpose_words(int32_t *to, const int32_t *from, kn_grid grid) {
    FOR_EACH_COLUMN(grid) {
        for (int64_t next_row = 0; next_row < grid.rows; next_row += 4) {
            const int64_t row = KN_MIN(next_row, grid.rows - 4);
            transpose_four(to + row * grid.to_row + column, grid.to_row,
                           from + column * grid.from_column + row, grid.from_column);
        }
    }
}

/* The destination's rows are dense, and hold a vector or more. */
INLINE void copy_words(int32_t *to, const int32_t *from, kn_grid grid) {
    if (grid.from_column == 1 && grid.columns <= 2 * SHORT_LANES) {
        const int64_t last = grid.columns - SHORT_LANES;
        for (int64_t row = 0; row < grid.rows; row++) {
            int32_t *to_row = to + row * grid.to_row;
            const int32_t *from_row = from + row * grid.from_row;
            *(short_ints *)to_row = *(const short_ints *)from_row;
            *(short_ints *)(to_row + last) = *(const short_ints *)(from_row + last);
        }
    } else if (grid.from_column == 1 && grid.columns <= MAX_INLINED_COPY) {
        for (int64_t row = 0; row < grid.rows; row++) {
            int32_t *to_row = to + row * grid.to_row;
            const int32_t *from_row = from + row * grid.from_row;
            const int64_t last = grid.columns - LANES;
            for (int64_t column = 0; column < last; column += LANES)
                *(ints *)(to_row + column) = *(const ints *)(from_row + column);
            *(ints *)(to_row + last) = *(const ints *)(from_row + last);
        }
    } else if (grid.from_column == 1) {
        copy_elements((char *)to, (const char *)from, grid, 4);
    } else if (grid.from_column == 0) {
        for (int64_t row = 0; row < grid.rows; row++) {
            const short_ints value = (short_ints){0} + from[row * grid.from_row];
            FOR_EACH_COLUMN(grid) {
                *(short_ints *)(to + row * grid.to_row + column) = value;
            }
        }
    } else if (grid.from_row == 1 && grid.rows >= 4) {
        transpose_words(to, from, grid);
    } else if (grid.from_row == 0) {
        FOR_EACH_COLUMN(grid) {
            const short_ints value =
                load_strided(from + column * grid.from_column, grid.from_column);
            for (int64_t row = 0; row < grid.rows; row++)
                *(short_ints *)(to + row * grid.to_row + column) = value;
        }
    } else {
        for (int64_t row = 0; row < grid.rows; row++) {
            FOR_EACH_COLUMN(grid) {
                *(short_ints *)(to + row * grid.to_row + column) = load_strided(
                    from + row * grid.from_row + column * grid.from_column, grid.from_column);
            }
        }
    }
}

/* With a constant `times`, the compiler makes shuffles of this. */
INLINE void repeat_words(int32_t *restrict to, const int32_t *restrict from, int64_t count,
                         const int times) {
    for (int64_t i = 0; i < count; i++) {
        UNROLLED for (int j = 0; j < times; j++) to[i * times + j] = from[i];
    }
}

/* Dense lines become a few columns, as in a channel shuffle or an image made channels-last. With a
 * constant count of them, compilers make vector shuffles of this. */
INLINE void weave_lines(int32_t *restrict to, const int32_t *restrict from, kn_grid grid,
                        const int columns) {
    for (int64_t row = 0; row < grid.rows; row++) {
        UNROLLED for (int j = 0; j < columns; j++) to[row * columns + j] =
            from[j * grid.from_column + row];
    }
}

static void copy_grid(void *to, const void *from, const kn_grid *shape) {
    kn_grid grid = *shape;
    if (grid.to_row == 1 && grid.rows > 1 && (grid.to_column != 1 || grid.columns == 1)) {
        grid = with_axes_swapped(grid);
    }
    if (grid.size == 4 && grid.to_column == 1 && grid.columns >= SHORT_LANES) {
        copy_words(to, from, grid);
        return;
    }
    /* Nearest upsampling along the innermost axis. */
    if (grid.size == 4 && grid.from_column == 0 && grid.from_row == 1 && grid.to_column == 1 &&
        grid.to_row == grid.columns) {
        switch (grid.columns) {
        case 2: repeat_words(to, from, grid.rows, 2); return;
        case 4: repeat_words(to, from, grid.rows, 4); return;
        default: break;
        }
    }
    if (grid.size == 4 && grid.to_column == 1 && grid.to_row == grid.columns &&
        grid.from_row == 1) {
        switch (grid.columns) {
        case 2: weave_lines(to, from, grid, 2); return;
        case 3: weave_lines(to, from, grid, 3); return;
        case 4: weave_lines(to, from, grid, 4); return;
        default: break;
        }
    }
    switch (grid.size) {
    case 1: copy_elements(to, from, grid, 1); break;
    case 2: copy_elements(to, from, grid, 2); break;
    case 4: copy_elements(to, from, grid, 4); break;
    default: copy_elements(to, from, grid, 8); break;
    }
}

/* A row's last vector runs into the next row's place, but never past what has been read. */
static void close_gaps(float *tile, int64_t rows, int64_t columns, int64_t stride) {
    for (int64_t row = 1; row < rows; row++) {
        for (int64_t column = 0; column < columns; column += LANES) {
            const ints moved = *(const ints *)(tile + row * stride + column);
            *(ints *)(tile + row * columns + column) = moved;
        }
    }
}

INLINE bool is_inside(kn_address_grid patch, int64_t count) {
    const int64_t down = (patch.rows - 1) * patch.row_stride;
    const int64_t across = (patch.columns - 1) * patch.column_stride;
    return patch.address + KN_MIN(down, 0) + KN_MIN(across, 0) >= 0 &&
           patch.address + KN_MAX(down, 0) + KN_MAX(across, 0) < count;
}

static void read_clamped(char *to, const kn_cpu_view *view, kn_address_grid patch) {
    for (int64_t row = 0; row < patch.rows; row++) {
        for (int64_t column = 0; column < patch.columns; column++, to += view->size) {
            const int64_t address =
                patch.address + row * patch.row_stride + column * patch.column_stride;
            memcpy(to, view->data + (size_t)kn_clamp_index(address, view->count) * view->size,
                   view->size);
        }
    }
}

static void read_view(void *to, const kn_cpu_view *view, kn_position_run span) {
    const int64_t size = (int64_t)view->size;
    char *next_to = to;
    kn_walk walk;
    kn_walk_begin(&walk, view->access, view->origin, span);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);
         next_to += patch.rows * patch.columns * size) {
        const kn_grid grid = {patch.rows,       patch.columns,       patch.columns, 1,
                              patch.row_stride, patch.column_stride, view->size};
        if (view->access->guarded && !is_inside(patch, view->count)) {
            read_clamped(next_to, view, patch);
        } else if (size == 4 && patch.columns >= SHORT_LANES) {
            copy_words((int32_t *)next_to, (const int32_t *)view->data + patch.address, grid);
        } else {
            const kn_grid copy = grid; /* so that `grid` can stay in registers */
            copy_grid(next_to, view->data + patch.address * size, &copy);
        }
    }
}

static void write_view(const kn_cpu_view *view, kn_position_run span, const void *from) {
    const int64_t size = (int64_t)view->size;
    const char *next = from;
    kn_walk walk;
    kn_walk_begin(&walk, view->access, view->origin, span);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);
         next += patch.rows * patch.columns * size) {
        const kn_grid grid = {patch.rows,          patch.columns, patch.row_stride,
                              patch.column_stride, patch.columns, 1,
                              view->size};
        copy_grid(view->data + patch.address * size, next, &grid);
    }
}

static void list_addresses(int64_t *to, const kn_access *access, int64_t origin,
                           kn_position_run span) {
    kn_walk walk;
    kn_walk_begin(&walk, access, origin, span);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);) {
        /* Short rows go column by column, so that the inner loop is long. */
        const bool is_short = patch.columns < SHORT_LANES;
        for (int64_t column = 0; is_short && column < patch.columns; column++) {
            for (int64_t row = 0; row < patch.rows; row++)
                to[row * patch.columns + column] =
                    patch.address + column * patch.column_stride + row * patch.row_stride;
        }
        for (int64_t row = 0; !is_short && row < patch.rows; row++) {
            for (int64_t column = 0; column < patch.columns; column++)
                to[row * patch.columns + column] =
                    patch.address + row * patch.row_stride + column * patch.column_stride;
        }
        to += patch.rows * patch.columns;
    }
}

#endif
