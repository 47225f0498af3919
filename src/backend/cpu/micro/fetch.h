/* The interpreter's gathers, and its loads of bool and u8. They have their own loops, since their
 * rows are too short to repay a call each. */
#ifndef KILN_BACKEND_CPU_MICRO_FETCH_H
#define KILN_BACKEND_CPU_MICRO_FETCH_H

#include "backend/cpu/micro/copy.h"

INLINE int64_t index_at(const void *indices, int64_t i, const bool is_long) {
    return is_long ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
}

INLINE void add_listed(int64_t *restrict addresses, const void *restrict indices, int64_t count,
                       int64_t limit, int64_t stride, const bool is_long) {
    for (int64_t i = 0; i < count; i++)
        addresses[i] += kn_clamp_index(index_at(indices, i, is_long), limit) * stride;
}

static void add_indices(int64_t *addresses, const kn_cpu_view *view, kn_position_run span,
                        int64_t limit, int64_t stride) {
    const kn_access *access = view->access;
    const bool is_dense = access->rank == 1 && access->stride[0] == 1 && !access->guarded;
    int64_t copied[KN_TILE];
    for (int64_t done = 0; done < span.count; done += KN_TILE, addresses += KN_TILE) {
        const kn_position_run tile = {span.start + done, KN_MIN(KN_TILE, span.count - done)};
        const void *indices = copied;
        if (is_dense)
            indices = view->data + (size_t)(view->origin + tile.start) * view->size;
        else
            read_view(copied, view, tile);
        if (view->size == 8 && stride == 1)
            add_listed(addresses, indices, tile.count, limit, 1, true);
        else if (view->size == 8)
            add_listed(addresses, indices, tile.count, limit, stride, true);
        else
            add_listed(addresses, indices, tile.count, limit, stride, false);
    }
}

/* Pieces of a constant size, of which the last may overlap the one before it. */
INLINE void copy_pieces(char *to, const char *from, int64_t bytes, const int64_t piece) {
    for (int64_t at = 0; at < bytes - piece; at += piece) memcpy(to + at, from + at, (size_t)piece);
    memcpy(to + bytes - piece, from + bytes - piece, (size_t)piece);
}

INLINE void copy_rows(char *to, const char *from, const int64_t *addresses, int64_t count,
                      int64_t bytes, int64_t size, const int64_t piece) {
    for (int64_t i = 0; i < count; i++)
        copy_pieces(to + i * bytes, from + addresses[i] * size, bytes, piece);
}

/* `row` is one row's copy. */
static void copy_listed_rows(char *to, const char *from, const int64_t *addresses, int64_t count,
                             const kn_grid *row) {
    const int64_t size = (int64_t)row->size, bytes = row->columns * size;
    if (row->from_column != 1 && size == 4 && row->columns < SHORT_LANES) {
        for (int64_t column = 0; column < row->columns; column++) {
            const int32_t *first = (const int32_t *)from + column * row->from_column;
            for (int64_t i = 0; i < count; i++)
                memcpy(to + i * bytes + 4 * column, first + addresses[i], 4);
        }
    } else if (row->from_column != 1 || bytes < 2) {
        for (int64_t i = 0; i < count; i++)
            copy_grid(to + i * bytes, from + addresses[i] * size, row);
    } else if (bytes >= 4 * LANES) {
        copy_rows(to, from, addresses, count, bytes, size, 4 * LANES);
    } else if (bytes >= 16) {
        copy_rows(to, from, addresses, count, bytes, size, 16);
    } else if (bytes >= 8) {
        copy_rows(to, from, addresses, count, bytes, size, 8);
    } else {
        copy_rows(to, from, addresses, count, bytes, size, 2);
    }
}

/* The span may begin and end inside a row. */
static void gather_rows(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_kernel *kernel = frame->program->kernel;
    const kn_instruction *gather = step->instruction,
                         *load = &kernel->instructions[gather->operands[0]];
    const int64_t run = step->period, stride = step->access->stride[step->access->rank - 1];
    const kn_access starts = kn_access_by_run(step->access, run);
    const kn_access by_row = kn_access_by_run(&kernel->accesses[load->access], run);
    const kn_cpu_view indices = {frame->buffers[load->buffer], &by_row,
                                 kn_access_origin(&by_row, frame->parameters),
                                 kernel->buffers[load->buffer].count, kn_register_size(load->type)};
    const bool misses = stride == 1 && kernel->buffers[step->buffer].count * step->size >=
                                           KN_MIN_PREFETCHED_TABLE_BYTES;
    const char *from = frame->buffers[step->buffer];
    char *to = frame->values[step->result];
    const kn_position_run span = frame->spans[step->level];
    int64_t addresses[KN_TILE];
    const int64_t origin = kn_access_origin(&starts, frame->parameters), size = step->size;
    for (int64_t done = 0; done < span.count; done += KN_TILE) {
        const int64_t count = KN_MIN(KN_TILE, span.count - done),
                      skipped = (span.start + done) % run;
        const kn_position_run rows = {(span.start + done) / run, kn_ceil_div(skipped + count, run)};
        list_addresses(addresses, &starts, origin, rows);
        add_indices(addresses, &indices, rows, gather->index_limit, gather->index_stride);
        addresses[0] += skipped * stride;
        for (int64_t i = 0; misses && i < rows.count; i++)
            kn_prefetch_row(from + addresses[i] * size, (size_t)((run - (i ? 0 : skipped)) * size));
        for (int64_t row = 0, left = count; left > 0;) {
            const int64_t columns = KN_MIN(row ? run : run - skipped, left);
            const int64_t whole = columns < run ? 1 : left / run;
            copy_listed_rows(to, from, addresses + row, whole,
                             &(kn_grid){1, columns, columns, 1, 0, stride, step->size});
            to += whole * columns * size;
            left -= whole * columns;
            row += whole;
        }
    }
}

/* Whether SHORT_LANES or more indices are all the same, as along an embedding's row. */
INLINE bool are_equal(const char *indices, int64_t count, const bool is_long) {
    const int64_t parts = is_long ? 2 : 1;
    if (index_at(indices, 0, is_long) != index_at(indices, count - 1, is_long)) return false;
    if (count == SHORT_LANES)
        return !memcmp(indices, indices + 4 * parts, (size_t)(4 * parts * (SHORT_LANES - 1)));
    const kn_grid row = {.columns = (count - 1) * parts};
    const int32_t *first = (const int32_t *)indices;
    short_ints differences = {0};
    FOR_EACH_COLUMN(row) {
        differences |=
            *(const short_ints *)(first + column) ^ *(const short_ints *)(first + column + parts);
    }
    int32_t any = 0;
    UNROLLED for (int i = 0; i < SHORT_LANES; i++) any |= differences[i];
    return !any;
}

/* The addresses come first, since vectors can clamp them. */
INLINE void gather_elements(int32_t *to, const int32_t *from, const char *indices, int64_t count,
                            int64_t step, int64_t limit, int64_t stride, const bool is_long) {
    int64_t i = 0;
    for (; i + KN_BLOCK <= count; i += KN_BLOCK) {
        int64_t addresses[KN_BLOCK];
        for (int j = 0; j < KN_BLOCK; j++)
            addresses[j] =
                (i + j) * step + kn_clamp_index(index_at(indices, i + j, is_long), limit) * stride;
        UNROLLED for (int j = 0; j < KN_BLOCK; j++) to[i + j] = from[addresses[j]];
    }
    for (; i < count; i++)
        to[i] = from[i * step + kn_clamp_index(index_at(indices, i, is_long), limit) * stride];
}

INLINE void gather_patch(int32_t *to, const int32_t *from, const char *indices,
                         kn_address_grid patch, const kn_instruction *gather, const bool is_long) {
    const int64_t limit = gather->index_limit, stride = gather->index_stride;
    const kn_grid run = {.columns = patch.columns};
    /* Short rows go column by column, so that the inner loop is long. */
    for (int64_t column = 0; patch.columns < SHORT_LANES && column < patch.columns; column++) {
        const int32_t *first = from + (patch.address + column * patch.column_stride);
        for (int64_t row = 0, i = column; row < patch.rows; row++, i += patch.columns)
            to[i] = first[row * patch.row_stride +
                          kn_clamp_index(index_at(indices, i, is_long), limit) * stride];
    }
    for (int64_t row = 0; patch.columns >= SHORT_LANES && row < patch.rows; row++) {
        const int32_t *first = from + (patch.address + row * patch.row_stride);
        if (are_equal(indices, run.columns, is_long)) {
            first += kn_clamp_index(index_at(indices, 0, is_long), limit) * stride;
            FOR_EACH_COLUMN(run) {
                *(short_ints *)(to + column) =
                    patch.column_stride == 1
                        ? *(const short_ints *)(first + column)
                        : load_strided(first + column * patch.column_stride, patch.column_stride);
            }
        } else if (patch.column_stride == 0 && stride == 1) {
            gather_elements(to, first, indices, run.columns, 0, limit, 1, is_long);
        } else {
            gather_elements(to, first, indices, run.columns, patch.column_stride, limit, stride,
                            is_long);
        }
        to += run.columns;
        indices += run.columns * (is_long ? 8 : 4);
    }
}

static void gather_words(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const int32_t *from = (const int32_t *)frame->buffers[step->buffer];
    const char *indices = frame->values[step->operands[0]];
    int32_t *to = (int32_t *)frame->values[step->result];
    kn_walk walk;
    kn_walk_begin(&walk, step->access, kn_access_origin(step->access, frame->parameters),
                  frame->spans[step->level]);
    int64_t done = 0;
    for (kn_address_grid patch; kn_walk_next(&walk, &patch); done += patch.rows * patch.columns) {
        if (step->operand_type == KN_I64)
            gather_patch(to + done, from, indices + 8 * done, patch, step->instruction, true);
        else
            gather_patch(to + done, from, indices + 4 * done, patch, step->instruction, false);
    }
}

INLINE int32_t widened_byte(uint8_t byte, bool is_bool) {
    return is_bool ? -(byte != 0) : byte;
}

INLINE void widen_row(int32_t *to, const uint8_t *from, kn_grid row, bool is_bool) {
    if (row.from_column == 0 && row.columns >= SHORT_LANES) {
        const short_ints value = (short_ints){0} + widened_byte(*from, is_bool);
        FOR_EACH_COLUMN(row) * (short_ints *)(to + column) = value;
    } else if (row.from_column == 1 && row.columns >= LANES) {
        for (int64_t next = 0; next < row.columns; next += LANES) {
            const int64_t column = KN_MIN(next, row.columns - LANES);
            const ints bytes = load_u8(from + column);
            *(ints *)(to + column) = is_bool ? (ints)(bytes != 0) : bytes;
        }
    } else {
        for (int64_t i = 0; i < row.columns; i++)
            to[i] = widened_byte(from[i * row.from_column], is_bool);
    }
}

static void load_bytes(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_kernel_buffer *buffer = &frame->program->kernel->buffers[step->buffer];
    const uint8_t *from = (const uint8_t *)frame->buffers[step->buffer];
    const bool is_bool = buffer->dtype == KN_BOOL;
    const kn_position_run span = frame->spans[step->level];
    int32_t *to = (int32_t *)frame->values[step->result];
    kn_walk walk;
    kn_walk_begin(&walk, step->access, kn_access_origin(step->access, frame->parameters), span);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);) {
        if (step->may_repeat && patch.columns == span.count && patch.column_stride == 0) {
            patch.columns = KN_BLOCK;
            frame->moves[step->result] = 0;
        }
        const bool is_safe = !step->access->guarded || is_inside(patch, buffer->count);
        const kn_grid run = {.columns = patch.columns, .from_column = patch.column_stride};
        for (int64_t row = 0; row < patch.rows; row++, to += patch.columns) {
            const int64_t first = patch.address + row * patch.row_stride;
            if (is_safe) widen_row(to, from + first, run, is_bool);
            for (int64_t i = 0; !is_safe && i < patch.columns; i++)
                to[i] = widened_byte(
                    from[kn_clamp_index(first + i * patch.column_stride, buffer->count)], is_bool);
        }
    }
}

#endif
