// Scatter in shared memory, for a short axis. A block reads some whole lanes of the base, applies
// their sources in order, and writes them out. A lane belongs to one thread or to one warp.

typedef struct { idx outer, inner; } Lane;

#define position_in(lane, length, at) (((lane).outer * (length) + (at)) * args.columns.size + (lane).inner)

DEVICE Lane lane_numbered(const Arguments *arguments, idx number) {
    Lane lane;
    lane.outer = number;
    lane.inner = take_digit(lane.outer, args.columns);
    return lane;
}

// Neighbouring threads take neighbours in the destination. Along the last axis the whole tile is one
// run of it. Otherwise a thread keeps to one lane, of a power of two.
DEVICE void move_tile(const Arguments *arguments, Value *tile, idx first_lane, u32 lanes, bool reads) {
    const u32 lane = IS_INNERMOST ? 0 : threadIdx.x & (args.block_lanes - 1);
    const u32 step = IS_INNERMOST ? THREADS : THREADS / args.block_lanes;
    const u32 end = IS_INNERMOST ? lanes * args.extent : lane < lanes ? args.extent : 0;
    const idx start = position_in(lane_numbered(arguments, first_lane + lane), args.extent, 0);
#define element(at) (start + (at) * (IS_INNERMOST ? 1 : args.columns.size))
#define in_tile(at) tile[(at) + (IS_INNERMOST ? divide(at, args.rows) * (args.pitch - args.extent) : lane * args.pitch)]
#define EACH_MOVED EACH(i, MOVED) if (first + i * step < end)
    ROLLED for (u32 first = threadIdx.x * step / THREADS; first < end; first += MOVED * step) {
        if (reads) {
            Value values[MOVED];
            EACH_MOVED values[i] = base_at(arguments, element(first + i * step));
            EACH_MOVED in_tile(first + i * step) = values[i];
        } else {
            EACH_MOVED DESTINATION[element(first + i * step)] = STORED(in_tile(first + i * step));
        }
    }
}

DEVICE void fetch(const Arguments *arguments, Lane lane, idx first, u32 step, u32 *rows, Value *values) {
    EACH(i, FETCHED) {
        const idx position = position_in(lane, args.sources, LESSER(first + i * step, args.sources - 1));
        rows[i] = index_at(arguments, position);
        values[i] = source_at(arguments, position);
    }
}

#if IS_BY_WARP
// The warp applies 32 sources at once. One waits only for the earlier ones with the same row, its
// rivals, which a ballot for each bit of the rows finds.
DEVICE void apply_sources(const Arguments *arguments, Value *line, Lane lane) {
    const u32 place = threadIdx.x % 32;
    ROLLED for (idx first = 0; first < args.sources; first += 32 * FETCHED) {
        u32 rows[FETCHED], rivals[FETCHED];
        Value values[FETCHED];
        fetch(arguments, lane, first + place, 32, rows, values);
        EACH(i, FETCHED) rivals[i] = IS_DISTINCT ? 0 : (1u << place) - 1;
        ROLLED for (u32 bit = 1; !IS_DISTINCT && bit < args.extent; bit *= 2) EACH(i, FETCHED) {
            const u32 have_bit = __ballot_sync(WHOLE_WARP, (rows[i] & bit) != 0);
            rivals[i] &= rows[i] & bit ? have_bit : ~have_bit;
        }
        EACH(i, FETCHED) {
            bool waits = first + 32 * i + place < args.sources;
            for (u32 waiting; (waiting = __ballot_sync(WHOLE_WARP, waits));) {
                if (waits && !(rivals[i] & waiting)) {
                    line[rows[i]] = combine(line[rows[i]], values[i]);
                    waits = false;
                }
                __syncwarp();
            }
        }
    }
}
#else
DEVICE void apply_sources(const Arguments *arguments, Value *line, Lane lane) {
    ROLLED for (idx first = 0; first < args.sources; first += FETCHED) {
        u32 rows[FETCHED];
        Value values[FETCHED];
        fetch(arguments, lane, first, 1, rows, values);
        EACH(i, FETCHED) if (first + i < args.sources) line[rows[i]] = combine(line[rows[i]], values[i]);
    }
}
#endif

KERNEL(Arguments) {
    __shared__ Value tile[TILE];
    const Arguments *arguments = &given;
    const idx first_lane = (idx)blockIdx.x * args.block_lanes;
    const u32 lanes = LESSER(args.block_lanes, args.lanes - first_lane), team = IS_BY_WARP ? 32 : 1;
    await_earlier_kernels();
    move_tile(arguments, tile, first_lane, lanes, true);
    __syncthreads();
    ROLLED for (u32 lane = threadIdx.x / team; lane < lanes; lane += THREADS / team)
        apply_sources(arguments, tile + lane * args.pitch, lane_numbered(arguments, first_lane + lane));
    __syncthreads();
    move_tile(arguments, tile, first_lane, lanes, false);
}
