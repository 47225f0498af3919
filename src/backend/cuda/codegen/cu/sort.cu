// A stable argsort of each row, as a merge sort by unsigned keys. Rows are padded to `span` slots. The
// first pass sorts runs of at most TILE slots in shared memory; each later one merges pairs of runs,
// from one half of the workspace into the other. For top-k (SELECTS), each pass instead keeps the
// first `kept` of each tile, until one tile holds all that is left of a row.

#define OWN (TILE / THREADS) // entries of a thread
#define SHARED(i) shared[(i) + (i) / OWN] // the gaps avoid bank conflicts

typedef struct ALIGNED(2 * sizeof(Key)) { Key key; u32 position; } Entry;

DEVICE bool precedes(Entry a, Entry b) { return a.key < b.key || (a.key == b.key && a.position < b.position); }

// NaN is the largest, and the two zeros are equal.
DEVICE Key key_of(Value value) {
    const Key sign = (Key)1 << (8 * sizeof(Key) - 1);
#if IS_FLOAT
    const Key bits = value == 0 ? 0 : sizeof(Key) == 8 ? (Key)__double_as_longlong(value) : __float_as_uint(value);
    return value != value ? ~(Key)0 : bits & sign ? ~bits : bits | sign;
#else
    return (Key)value ^ (IS_SIGNED ? sign : 0);
#endif
}

#define saved_by(pass) ((Entry *)args.workspace + (pass) % 2 * args.saved)

DEVICE Entry entry_at(const Arguments *arguments, idx row, idx at) {
    Entry entry;
    entry.position = at;
    entry.key = ~(Key)0;
    if (row < args.rows && at < args.extent)
        entry.key = key_of(LOADED(*input_at(arguments, row, at))) ^ (args.descends ? ~(Key)0 : 0);
    return entry;
}

// Merge path: how many of the first `count` merged entries come from the first run. AT_ reads either.
#define TAKEN_FROM_FIRST(Index, taken, AT_, first, first_count, second, second_count, count) \
    Index taken = (count) > (second_count) ? (count) - (second_count) : 0; \
    for (Index most = LESSER(count, first_count); taken < most;) { \
        const Index middle = (taken + most) / 2; \
        if (precedes(AT_((first) + middle), AT_((second) + (count) - 1 - middle))) \
            taken = middle + 1; \
        else \
            most = middle; \
    }

// The OWN entries from place `start` of the merger of two runs in shared memory.
DEVICE void merge(const Entry *shared, Entry *own, u32 first, u32 first_count, u32 second, u32 second_count, u32 start) {
    TAKEN_FROM_FIRST(u32, taken, SHARED, first, first_count, second, second_count, start)
    u32 a = first + taken, b = second + start - taken;
    Entry next_a = SHARED(a), next_b = SHARED(b);
    EACH(i, OWN) {
        const bool takes_a = b >= second + second_count || (a < first + first_count && precedes(next_a, next_b));
        const u32 at = takes_a ? ++a : ++b;
        own[i] = next_b;
        if (takes_a) own[i] = next_a;
        const Entry next = SHARED(at);
        if (takes_a)
            next_a = next;
        else
            next_b = next;
    }
}

DEVICE void share(Entry *shared, const Entry *own, bool is_wanted) {
    __syncthreads();
    if (is_wanted) EACH(i, OWN) SHARED(threadIdx.x * OWN + i) = own[i];
    __syncthreads();
}

// Of a run that is longer than `kept`, only so many are put in order.
DEVICE void sort_tile(const Arguments *arguments, Entry *shared) {
    const u32 place = threadIdx.x * OWN, span = LESSER(args.span.size, TILE), kept = GREATER(args.kept, OWN);
    Entry own[OWN];
    __syncthreads();
    EACH(i, OWN) own[i] = SHARED(place + i);
    // Odd-even transposition, which keeps within rows that are shorter than OWN.
    EACH(round, OWN) EACH(i, OWN - 1) if (i % 2 == round % 2) {
        const Entry a = own[i], b = own[i + 1];
        if ((i + 1 & span - 1) && precedes(b, a)) own[i] = b, own[i + 1] = a;
    }
    share(shared, own, true);
    ROLLED for (u32 run = OWN; run < span; run *= 2) {
        const u32 start = place & (2 * run - 1), count = LESSER(run, kept);
        if (start < kept) merge(shared, own, place - start, count, place - start + run, count, start);
        share(shared, own, start < kept);
    }
}

DEVICE void put(const Arguments *arguments, idx slot, Entry entry) {
    idx row = slot;
    const idx at = take_digit(row, args.span);
    if (SELECTS && at % TILE >= args.kept) return;
    if (args.pass + 1 < args.passes)
        saved_by(args.pass)[SELECTS ? slot / TILE * args.kept + at % TILE : slot] = entry;
    else if (row < args.rows && at < args.extent)
        *output_at(arguments, row, at) = entry.position;
}

// False if the tile has nothing left to sort.
DEVICE bool sort_runs(const Arguments *arguments, Entry *shared, idx first_slot) {
    idx left = args.extent, first_row = first_slot;
    for (u32 pass = 0; pass < args.pass; pass++) left = (left + TILE - 1) / TILE * args.kept;
    if (take_digit(first_row, args.span) >= left) return false;
    EACH(i, OWN) {
        idx row = first_slot + i * THREADS + threadIdx.x;
        const idx at = take_digit(row, args.span);
        if (SELECTS && args.pass > 0 && at < left)
            SHARED(i * THREADS + threadIdx.x) = saved_by(args.pass - 1)[row * (args.span.size / TILE) * args.kept + at];
        else
            SHARED(i * THREADS + threadIdx.x) = entry_at(arguments, row, args.pass ? args.extent : at);
    }
    sort_tile(arguments, shared);
    return true;
}

// Finds the pieces of two saved runs that merge into this tile.
DEVICE void merge_runs(const Arguments *arguments, Entry *shared, idx first_slot) {
    __shared__ idx ends[2];
    idx row = first_slot;
    const idx at = take_digit(row, args.span), run = (idx)TILE << (args.pass - 1), start = at & (2 * run - 1);
    const Entry *pair = saved_by(args.pass - 1) + (first_slot - start);
    const idx both = LESSER(2 * run, args.span.size - (at - start)), first_count = LESSER(run, both);
    if (threadIdx.x < 2) {
#define SAVED(i) pair[i]
        TAKEN_FROM_FIRST(idx, taken, SAVED, 0, first_count, first_count, both - first_count, start + threadIdx.x * TILE)
        ends[threadIdx.x] = taken;
    }
    __syncthreads();
    const u32 from_first = ends[1] - ends[0];
    EACH(i, OWN) {
        const u32 place = i * THREADS + threadIdx.x;
        SHARED(place) = pair[place < from_first ? ends[0] + place : first_count + start - ends[0] + place - from_first];
    }
    __syncthreads();
    Entry own[OWN];
    merge(shared, own, 0, from_first, from_first, TILE - from_first, threadIdx.x * OWN);
    share(shared, own, true);
}

KERNEL(Arguments) {
    __shared__ Entry shared[TILE + THREADS + 1]; // a merge reads one past its run
    const idx first_slot = (idx)blockIdx.x * TILE;
    await_earlier_kernels();
    if (!SELECTS && given.pass > 0)
        merge_runs(&given, shared, first_slot);
    else if (!sort_runs(&given, shared, first_slot))
        return;
    EACH(i, OWN) put(&given, first_slot + i * THREADS + threadIdx.x, SHARED(i * THREADS + threadIdx.x));
}
