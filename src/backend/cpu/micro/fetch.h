/* The interpreter's gathers, and its loads of bool and u8. They have their own loops, since their
 * rows are too short to repay a call each. */
#ifndef KILN_BACKEND_CPU_MICRO_FETCH_H
#define KILN_BACKEND_CPU_MICRO_FETCH_H

#include "backend/cpu/micro/copy.h"

INLINE int64_t index_at(const void *indices, int64_t i, const bool is_long) {
    return is_long ? ((const int64_t *)indices)[i] : ((const int32_t *)indices)[i];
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

INLINE void prefetch_patch(const int32_t *from, const char *indices, kn_address_grid patch,
                           const kn_instruction *gather, const bool is_long) {
    const int64_t limit = gather->index_limit, stride = gather->index_stride;
    if (patch.columns < SHORT_LANES || patch.column_stride != 1 || patch.rows == 1 ||
        limit * stride < KN_MIN_PREFETCHED_TABLE_BYTES / 4)
        return;
    for (int64_t row = 0; row < patch.rows; row++) {
        const int64_t index =
            kn_clamp_index(index_at(indices, row * patch.columns, is_long), limit);
        kn_prefetch_row(
            (const char *)(from + (patch.address + row * patch.row_stride + index * stride)),
            4 * (size_t)patch.columns);
    }
}

INLINE void gather_patch(int32_t *to, const int32_t *from, const char *indices,
                         kn_address_grid patch, const kn_instruction *gather, const bool is_long) {
    const int64_t limit = gather->index_limit, stride = gather->index_stride;
    const kn_grid run = {.columns = patch.columns};
    prefetch_patch(from, indices, patch, gather, is_long);
    for (int64_t row = 0; row < patch.rows; row++) {
        const int32_t *first = from + (patch.address + row * patch.row_stride);
        if (run.columns >= SHORT_LANES && are_equal(indices, run.columns, is_long)) {
            first += kn_clamp_index(index_at(indices, 0, is_long), limit) * stride;
            FOR_EACH_COLUMN(run) {
                *(short_ints *)(to + column) =
                    patch.column_stride == 1
                        ? *(const short_ints *)(first + column)
                        : load_strided(first + column * patch.column_stride, patch.column_stride);
            }
        } else {
            for (int64_t i = 0; i < run.columns; i++)
                to[i] = first[i * patch.column_stride +
                              kn_clamp_index(index_at(indices, i, is_long), limit) * stride];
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
