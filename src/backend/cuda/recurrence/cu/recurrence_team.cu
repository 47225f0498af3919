// How the blocks of a recurrent layer work together. All are resident for all steps.
//
// A block owns UNITS hidden units, and keeps their part of W_hh in shared memory. The blocks that
// own all units of a direction are a team, which runs some tiles of sequences. In each phase a
// block waits for its team, multiplies the rows that the team posted on the board by its weights,
// and posts its own columns of the next rows. A thread owns one unit of one sequence of a tile.
//
// Shared memory: the weights in the order of their fragments, each warp's partial sums, and two
// floats of state for each thread and tile.

#define IS_NARROW (FORMAT == FORMAT_F16 || FORMAT == FORMAT_BF16)
#define ELEMENT_BYTES (IS_NARROW ? 2 : 4)
#define THREADS (32 * WARPS)
#define LANE (THREAD & 31)
#define WARP (THREAD >> 5)
#define GATES (KIND == KIND_LSTM ? 4 : KIND == KIND_GRU ? 3 : 1)
#define PRODUCTS (IS_GRADIENT ? 1 : GATES) // of a unit
#define ROWS (PRODUCTS * UNITS)            // of a block's weights
#define HALVES (ROWS / 8) // of strips of 16 rows; the last strip may lack its second
#define STRIPS ((HALVES + 1) / 2)
#define ROW_BYTES (WARPS * SLICES * SLICE_BYTES) // of the weights and the board, padded with zeros
#define PARTIAL_PITCH (ROWS + 4)                 // so that banks do not conflict
#define PARTIALS_START (ROWS * ROW_BYTES)
#define STATES_START (PARTIALS_START + 4 * WARPS * TILE_SEQUENCES * PARTIAL_PITCH)

#define FOR(index, count) UNROLL for (int(index) = 0; (index) < (count); (index)++)

// A thread's place in the work.
typedef struct place {
    int direction, team, first_unit, members, tiles;
    int unit;
    int tile, sequence; // these and the rest change from tile to tile
    bool has_element;
    float2 *state;
} place;

DEVICE void enter_tile(place *at, const recurrence_arguments *a, int turn) {
    at->tile = at->team + turn * a->teams;
    at->sequence = at->tile * TILE_SEQUENCES + THREAD / UNITS;
    at->has_element =
        THREAD < TILE_SEQUENCES * UNITS && at->sequence < a->sequences && at->unit < a->width;
    at->state = (float2 *)(shared_memory + STATES_START) + turn * THREADS + THREAD;
}

DEVICE place place_of_thread(const recurrence_arguments *a) {
    place at = {0};
    at.members = (a->width + UNITS - 1) / UNITS;
    at.direction = BLOCK / at.members / a->teams;
    at.team = BLOCK / at.members % a->teams;
    at.first_unit = BLOCK % at.members * UNITS;
    at.unit = at.first_unit + THREAD % UNITS;
    at.tiles = (a->sequences + TILE_SEQUENCES - 1) / TILE_SEQUENCES;
    return at;
}

DEVICE char *element_at(sequence_tensor tensor, const place *at, int step, int column) {
    return tensor.data + at->direction * tensor.direction_stride +
           at->sequence * tensor.sequence_stride + step * tensor.step_stride +
           column * tensor.column_stride;
}

DEVICE float read_element(const char *address) {
    return IS_NARROW ? widen(*(const unsigned short *)address) : *(const float *)address;
}

DEVICE void write_element(char *address, float value) {
    if (IS_NARROW)
        *(unsigned short *)address = (unsigned short)narrow_pair(value, 0);
    else
        *(float *)address = value;
}

DEVICE void write_operand(char *address, float value) {
    write_element(address, __uint_as_float(round_to_tf32(__float_as_uint(value))));
}

DEVICE bool is_real(const recurrence_arguments *a, const place *at, int step) {
    return !a->has_padding || *element_at(a->is_real, at, step, 0);
}

DEVICE float sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

// Where a lane's 16 bytes of a row lie: half 0 holds the strip's first 8 rows, and half 1 the rest.
DEVICE int fragment_start(int slice, int strip, int half, int lane) {
    return ((slice * HALVES + 2 * strip + half) * 32 + lane) * 16;
}

DEVICE uint4 read_fragment(int slice, int strip, int half, int lane) {
    const uint4 zeros = {0, 0, 0, 0};
    if (2 * strip + half >= HALVES) return zeros;
    return *(const uint4 *)(shared_memory + fragment_start(slice, strip, half, lane));
}

// The gradient multiplies by the transposed weights.
DEVICE void load_weights(const recurrence_arguments *a, const place *at) {
    const int depth = ROW_BYTES / ELEMENT_BYTES;
    const char *weight = a->weight.data + at->direction * a->weight.direction_stride;
    for (int first = THREAD; first < ROWS * depth; first += 8 * THREADS) {
        float values[8];
        int places[8];
        FOR(i, 8) {
            const int n = first + i * THREADS < ROWS * depth ? first + i * THREADS : first;
            const int row = IS_GRADIENT ? n % ROWS : n / depth;
            const int k = IS_GRADIENT ? n / ROWS : n % depth, byte = k * ELEMENT_BYTES;
            const int unit = at->first_unit + row % UNITS;
            const int down = IS_GRADIENT ? k : row / UNITS * a->width + unit;
            const bool exists = unit < a->width && k < (IS_GRADIENT ? GATES : 1) * a->width;
            values[i] = !exists ? 0
                                : read_element(weight + down * a->weight.sequence_stride +
                                               (IS_GRADIENT ? unit : k) * a->weight.column_stride);
            places[i] = byte % 16 + fragment_start(byte / SLICE_BYTES, row / 16, row / 8 % 2,
                                                   row % 8 * 4 + byte / 16 % 4);
        }
        FOR(i, 8) write_operand(shared_memory + places[i], values[i]);
    }
}

// Phases use the two sides in turn: a block that posts on one has seen its team post on the other,
// which each did after it had read the first.
DEVICE char *board_row(const recurrence_arguments *a, const place *at, int phase, int row) {
    const int tile = ((phase & 1) * a->directions + at->direction) * at->tiles + at->tile;
    return a->board + ((int64_t)tile * TILE_SEQUENCES + row) * ROW_BYTES;
}

DEVICE void post(const recurrence_arguments *a, const place *at, int phase, int column,
                 float value) {
    write_operand(board_row(a, at, phase, THREAD / UNITS) + column * ELEMENT_BYTES, value);
}

DEVICE unsigned *arrivals_of(const recurrence_arguments *a, const place *at) {
    return (unsigned *)(a->arrivals + (at->direction * at->tiles + at->tile) * ARRIVAL_BYTES);
}

DEVICE void finish_posting(const recurrence_arguments *a, const place *at) {
    synchronize_block();
    if (THREAD == 0) count_arrival(arrivals_of(a, at));
}

DEVICE float add_products(float sum, uint4 x, const float y[4]) {
    sum = fmaf(__uint_as_float(x.y), y[1], fmaf(__uint_as_float(x.x), y[0], sum));
    return fmaf(__uint_as_float(x.w), y[3], fmaf(__uint_as_float(x.z), y[2], sum));
}

// Without tensor cores. Each pair of rows starts at another lane, so that banks do not conflict.
DEVICE void multiply_f32_slice(float sums[STRIPS][2][4], int slice, uint4 posted) {
    const unsigned words[] = {posted.x, posted.y, posted.z, posted.w};
    FOR(turn, 4) {
        const int holder = (turn + (LANE >> 3)) & 3;
        float columns[2][4];
        FOR(column, 2) FOR(i, 4) {
            columns[column][i] =
                from_lane(__uint_as_float(words[i]), 8 * (LANE & 3) + 4 * column + holder);
        }
        FOR(s, STRIPS) FOR(half, 2) {
            const uint4 row = read_fragment(slice, s, half, (LANE & ~3) + holder);
            FOR(column, 2) {
                float *sum = &sums[s][turn & 1][2 * half + column];
                *sum = add_products(*sum, row, columns[column]);
            }
        }
    }
}

// The order of a sum's terms is free, so both operands are read as they lie. Two sums keep more
// instructions in flight.
DEVICE void multiply_slice(float sums[STRIPS][2][4], int slice, uint4 posted) {
    if (FORMAT == FORMAT_F32) {
        multiply_f32_slice(sums, slice, posted);
        return;
    }
    FOR(s, STRIPS) {
        const uint4 top = read_fragment(slice, s, 0, LANE), low = read_fragment(slice, s, 1, LANE);
        const unsigned first[] = {top.x, low.x, top.y, low.y},
                       second[] = {top.z, low.z, top.w, low.w};
        multiply_fragments(sums[s][0], first, posted.x, posted.y);
        multiply_fragments(sums[s][1], second, posted.z, posted.w);
    }
}

// The thread's products of the weights with what the team posted in `phase`.
DEVICE void multiply_posted(const recurrence_arguments *a, const place *at, int phase,
                            float products[PRODUCTS]) {
    if (THREAD == 0) await_arrivals(arrivals_of(a, at), (unsigned)((phase + 1) * at->members));
    synchronize_block();
    const char *row = board_row(a, at, phase, LANE >> 2) + 16 * (LANE & 3);
    const bool has_row = at->tile * TILE_SEQUENCES + (LANE >> 2) < a->sequences;
    const uint4 zeros = {0, 0, 0, 0};
    uint4 posted[SLICES];
    FOR(i, SLICES) {
        posted[i] = has_row ? read_past_cache(row + (WARP * SLICES + i) * SLICE_BYTES) : zeros;
    }
    float sums[STRIPS][2][4];
    FOR(s, STRIPS) FOR(i, 4) sums[s][0][i] = sums[s][1][i] = 0;
    FOR(i, SLICES) multiply_slice(sums, WARP * SLICES + i, posted[i]);

    float *partials = (float *)(shared_memory + PARTIALS_START);
    FOR(s, STRIPS) FOR(i, 4) {
        if (2 * s + i / 2 >= HALVES) continue;
        const int sequence = WARP * TILE_SEQUENCES + 2 * (LANE & 3) + i % 2;
        partials[sequence * PARTIAL_PITCH + 16 * s + i / 2 * 8 + (LANE >> 2)] =
            sums[s][0][i] + sums[s][1][i];
    }
    synchronize_block();
    const float *own = partials + THREAD / UNITS % TILE_SEQUENCES * PARTIAL_PITCH + THREAD % UNITS;
    FOR(i, PRODUCTS) {
        products[i] = 0;
        FOR(warp, WARPS) products[i] += own[warp * TILE_SEQUENCES * PARTIAL_PITCH + i * UNITS];
    }
}
