/* Philox-4x32-10, the counter-based random generator, in SIMD. Counters are listed first, so that
 * every memory layout fills whole vectors. */
#ifndef KILN_BACKEND_CPU_MICRO_RANDOM_H
#define KILN_BACKEND_CPU_MICRO_RANDOM_H

#include "backend/cpu/micro/copy.h"

#define PHILOX_ROUNDS 10
#define PHILOX_BATCH 256
#define LONG_LANES (LANES / 2)

typedef struct philox {
    longs keys[PHILOX_ROUNDS][2];
    longs stream[2];
    uint64_t counters[PHILOX_BATCH + LONG_LANES];
    int32_t words[4][PHILOX_BATCH];
} philox;

static void philox_begin(philox *state, uint64_t key, uint64_t stream) {
    for (uint32_t round = 0; round < PHILOX_ROUNDS; round++) {
        state->keys[round][0] = (longs){0} + ((uint32_t)key + round * 0x9E3779B9U);
        state->keys[round][1] = (longs){0} + ((uint32_t)(key >> 32) + round * 0xBB67AE85U);
    }
    state->stream[0] = (longs){0} + stream;
    state->stream[1] = (longs){0} + (stream >> 32);
}

/* Fills `words` for the first `count` counters. A word sits in the low half of a 64-bit lane, and
 * the high half is never looked at. */
static void philox_run(philox *state, int64_t count) {
    enum { CHAINS = 4 };
    for (int64_t first = 0; first < count; first += (int64_t)CHAINS * LONG_LANES) {
        longs x[CHAINS][4];
        UNROLLED for (int c = 0; c < CHAINS; c++) {
            x[c][0] = ((const longs *)&state->counters[first])[c];
            x[c][1] = x[c][0] >> 32;
            x[c][2] = state->stream[0];
            x[c][3] = state->stream[1];
        }
        UNROLLED for (int round = 0; round < PHILOX_ROUNDS; round++) {
            UNROLLED for (int c = 0; c < CHAINS; c++) {
                const longs left = multiply_halves(x[c][0], (longs){0} + 0xD2511F53U);
                const longs right = multiply_halves(x[c][2], (longs){0} + 0xCD9E8D57U);
                x[c][0] = (right >> 32) ^ (x[c][1] ^ state->keys[round][0]);
                x[c][1] = right;
                x[c][2] = (left >> 32) ^ (x[c][3] ^ state->keys[round][1]);
                x[c][3] = left;
            }
        }
        UNROLLED for (int c = 0; c < CHAINS; c += 2) {
            UNROLLED for (int word = 0; word < 4; word++) {
                ((ints *)&state->words[word][first])[c / 2] =
                    low_halves(x[c][word], x[c + 1][word]);
            }
        }
    }
}

/* Consecutive addresses: each counter gives four neighbours. */
static void random_run(philox *state, int32_t *to, uint64_t address, int64_t count) {
    int32_t in_order[4 * PHILOX_BATCH];
    while (count) {
        const int64_t skipped = (int64_t)(address % 4);
        const int64_t taken = KN_MIN(count, 4 * PHILOX_BATCH - skipped);
        const int64_t counters = kn_ceil_div(skipped + taken, 4);
        for (int64_t i = 0; i < counters; i++) state->counters[i] = address / 4 + (uint64_t)i;
        philox_run(state, counters);
        for (int64_t i = 0; i < counters; i++) {
            UNROLLED for (int word = 0; word < 4; word++) {
                in_order[4 * i + word] = state->words[word][i];
            }
        }
        memcpy(to, in_order + skipped, (size_t)taken * 4);
        to += taken;
        address += (uint64_t)taken;
        count -= taken;
    }
}

/* A vector may spill into the next row, so the columns that it spoils are written after it. */
INLINE void list_counters(philox *state, uint64_t address, int64_t rows, int64_t columns,
                          int64_t column_stride) {
    for (int64_t column = (columns - 1) / LONG_LANES * LONG_LANES; column >= 0;
         column -= LONG_LANES) {
        longs counters = {0};
        UNROLLED for (int i = 0; i < LONG_LANES; i++) {
            counters[i] = (address + (uint64_t)((column + i) * column_stride)) / 4;
        }
        for (int64_t row = 0; row < rows; row++, counters += 1)
            *(longs *)&state->counters[row * columns + column] = counters;
    }
}

/* Addresses that run down the columns, as in channels-last: a counter serves four rows. */
static void random_columns(philox *state, int32_t *to, kn_address_grid patch) {
    const int64_t columns = patch.columns;
    uint64_t address = (uint64_t)patch.address;
    for (int64_t rows_left = patch.rows; rows_left;) {
        const int64_t skipped = (int64_t)(address % 4);
        const int64_t rows = KN_MIN(rows_left, PHILOX_BATCH / columns * 4 - skipped);
        const int64_t groups = kn_ceil_div(skipped + rows, 4);
        list_counters(state, address, groups, columns, patch.column_stride);
        philox_run(state, groups * columns);
        for (int64_t row = 0; row < KN_MIN(rows, 4); row++) {
            const int64_t place = skipped + row;
            const kn_grid grid = {
                kn_ceil_div(rows - row, 4), columns, 4 * columns, 1, columns, 1, 4};
            copy_grid(to + row * columns, &state->words[place % 4][place / 4 * columns], &grid);
        }
        to += rows * columns;
        address += (uint64_t)rows;
        rows_left -= rows;
    }
}

/* Any addresses: one counter for each. */
static void random_scattered(philox *state, int32_t *to, const kn_access *access, int64_t origin,
                             kn_position_run span) {
    int64_t addresses[PHILOX_BATCH];
    for (int64_t done = 0; done < span.count; done += PHILOX_BATCH) {
        const int64_t count = KN_MIN(PHILOX_BATCH, span.count - done);
        list_addresses(addresses, access, origin, (kn_position_run){span.start + done, count});
        for (int64_t i = 0; i < count; i++) state->counters[i] = (uint64_t)addresses[i] / 4;
        philox_run(state, count);
        for (int64_t i = 0; i < count; i++) to[done + i] = state->words[addresses[i] & 3][i];
    }
}

static void step_random(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const kn_access *access = step->access;
    const int last = access->rank - 1;
    const bool by_runs = access->stride[last] == 1 && (last == 0 || access->size[last] >= 16);
    const bool by_columns = last > 0 && access->stride[last - 1] == 1 &&
                            access->stride[last] % 4 == 0 && access->size[last] <= PHILOX_BATCH;
    const int64_t origin = kn_access_origin(access, frame->parameters);
    const uint64_t *seed = frame->parameters + step->instruction->parameter;
    int32_t *to = (int32_t *)frame->values[step->result];
    philox state;
    philox_begin(&state, seed[0], seed[1]);
    if (!by_runs && !by_columns) {
        random_scattered(&state, to, access, origin, frame->spans[step->level]);
        return;
    }
    kn_walk walk;
    kn_walk_begin(&walk, access, origin, frame->spans[step->level]);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch); to += patch.rows * patch.columns) {
        if (by_columns) {
            random_columns(&state, to, patch);
            continue;
        }
        for (int64_t row = 0; row < patch.rows; row++) {
            random_run(&state, to + row * patch.columns,
                       (uint64_t)(patch.address + row * patch.row_stride), patch.columns);
        }
    }
}

#endif
