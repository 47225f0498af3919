// Assigns the threads of a reduction. A power of two of them, the lanes, share OUTPUTS neighbouring
// outputs. Along the last axis a thread reads WIDTH positions of one output at a time; along any
// other, one position of each.

#define OUTPUTS (IS_INNERMOST ? 1 : WIDTH)

typedef struct {
    u32 index, spacing; // among the lanes, which are `spacing` threads apart
    idx output, base;   // the first output, and its first position
    idx first, end, step;
    bool finishes;
} Lane;

__shared__ Exchanged exchanged[OUTPUTS * THREADS];

DEVICE Lane find_lane(const Arguments *arguments, u32 block) {
    const u32 lanes = 1u << LANE_BITS, teams = THREADS >> LANE_BITS;
    Lane lane;
    lane.spacing = IS_INNERMOST ? 1 : teams;
    lane.index = IS_INNERMOST ? threadIdx.x & (lanes - 1) : (threadIdx.x << LANE_BITS) / THREADS;
    const u32 team = IS_INNERMOST ? threadIdx.x >> LANE_BITS : threadIdx.x & (teams - 1);
    const idx output = ((idx)block * teams + team) * OUTPUTS;
    // Threads past the last output walk nothing, but take part in every exchange.
    const bool is_used = output < args.outputs;
    lane.output = is_used ? output : 0;
    lane.finishes = is_used && lane.index == 0;
    idx outer = lane.output;
    const idx inner = IS_INNERMOST ? 0 : take_digit(outer, args.inner);
    lane.base = outer * args.extent * args.inner.size + inner;
    const idx start = blockIdx.y * args.chunk_extent;
    lane.first = start + lane.index * (WIDTH / OUTPUTS);
    lane.end = is_used ? LESSER(start + args.chunk_extent, args.extent) : 0;
    lane.step = lanes * (WIDTH / OUTPUTS);
    return lane;
}

// A thread fetches ITEMS packs before it uses the first.
#define WALK for (idx r = lane.first; r < lane.end; r += ITEMS * lane.step)
#define EACH_ITEM EACH(item, ITEMS) if (r + item * lane.step < lane.end)
#define COLUMN_SUM(number) column_sums[(number) * ITEMS + item]
#define ITEM_POSITION (lane.base + (r + item * lane.step) * (IS_INNERMOST ? 1 : args.inner.size))
