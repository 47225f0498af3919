// A stable argsort of each row, as a merge sort by unsigned keys. Rows are padded to `span` slots. The
// first pass sorts runs of at most TILE slots in shared memory; each later one merges pairs of runs,
// from one half of the workspace into the other. For top-k (SELECTS), each pass instead keeps the
// first `kept` of each tile, until one tile holds all that is left of a row.

#define OWN (TILE / THREADS) // entries of a thread
#define SHARED(i) shared[(i) + (i) / OWN] // the gaps avoid bank conflicts

typedef struct ALIGNED(2 * sizeof(Key)) { u32 position; Key key; } Entry;

DEVICE bool precedes(Entry a, Entry b) {
    if (sizeof(Key) == 4) return wide(a.position, a.key) < wide(b.position, b.key);
    return a.key < b.key || (a.key == b.key && a.position < b.position);
}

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

// The OWN entries from place `start` of the merger of two runs in shared memory. A binary search,
// the merge path, finds how many of those before come from the first run.
DEVICE void merge(const Entry *shared, Entry *own, u32 first, u32 first_count, u32 second, u32 second_count, u32 start) {
    u32 taken = start > second_count ? start - second_count : 0;
    for (u32 most = LESSER(start, first_count); taken < most;) {
        const u32 middle = (taken + most) / 2;
        if (precedes(SHARED(first + middle), SHARED(second + start - 1 - middle)))
            taken = middle + 1;
        else
            most = middle;
    }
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

// Sorts the runs of `span` among the first `used` entries. Of a run that is longer than `kept`, only
// so many are put in order.
DEVICE void sort_tile(const Arguments *arguments, Entry *shared, u32 used, u32 span) {
    const u32 place = threadIdx.x * OWN, kept = GREATER(args.kept, OWN);
    Entry own[OWN];
    __syncthreads();
    if (place < used) {
        EACH(i, OWN) own[i] = SHARED(place + i);
        // Odd-even transposition, which keeps within rows that are shorter than OWN.
        EACH(round, OWN) EACH(i, OWN - 1) if (i % 2 == round % 2) {
            const Entry a = own[i], b = own[i + 1];
            if ((i + 1 & span - 1) && precedes(b, a)) own[i] = b, own[i + 1] = a;
        }
    }
    share(shared, own, place < used);
    ROLLED for (u32 run = OWN; run < span; run *= 2) {
        const u32 start = place & (2 * run - 1), count = LESSER(run, kept);
        const bool is_wanted = start < kept && place < used;
        if (is_wanted) merge(shared, own, place - start, count, place - start + run, count, start);
        share(shared, own, is_wanted);
    }
}

DEVICE Entry first_of(Entry a, Entry b) {
    if (precedes(b, a)) return b;
    return a;
}

// Cuts the tile into at least `kept` groups, and gives the last of the groups' first entries. No
// entry after that can be among the first `kept`.
DEVICE Entry bound_of_selection(const Arguments *arguments, Entry *shared, const Entry *own) {
    const u32 groups = GREATER(args.kept, 32);
    Entry bound = own[0];
    EACH(i, OWN - 1) bound = first_of(bound, own[i + 1]);
    shared[threadIdx.x] = bound;
    __syncthreads();
    if (threadIdx.x < 32) {
        ROLLED for (u32 group = threadIdx.x; group < groups; group += 32) {
            Entry first = shared[group];
            for (u32 i = group + groups; i < THREADS; i += groups) first = first_of(first, shared[i]);
            if (group < 32 || precedes(bound, first)) bound = first;
        }
        EACH(level, 5) {
            Entry other;
            other.key = __shfl_xor_sync(WHOLE_WARP, bound.key, 1 << level);
            other.position = __shfl_xor_sync(WHOLE_WARP, bound.position, 1 << level);
            if (precedes(bound, other)) bound = other;
        }
        if (threadIdx.x == 0) shared[THREADS] = bound;
    }
    __syncthreads();
    return shared[THREADS];
}

// For a tile of one row: shares only the entries that may be kept, in any order, and gives the power
// of two that they are padded to.
DEVICE u32 share_candidates(const Arguments *arguments, Entry *shared, const Entry *own) {
    __shared__ u32 candidates;
    if (threadIdx.x == 0) candidates = 0;
    const Entry bound = bound_of_selection(arguments, shared, own);
    u32 count = 0, padded = OWN;
    EACH(i, OWN) count += !precedes(bound, own[i]);
    u32 place = count ? atomicAdd(&candidates, count) : 0;
    __syncthreads();
    EACH(i, OWN) if (!precedes(bound, own[i])) {
        SHARED(place) = own[i];
        place++;
    }
    while (padded < candidates) padded *= 2;
    for (place = candidates + threadIdx.x; place < padded; place += THREADS) SHARED(place) = entry_at(arguments, args.rows, ~0u);
    return padded;
}

DEVICE void put(const Arguments *arguments, idx slot, Entry entry) {
    idx row = slot;
    const idx at = take_digit(row, args.span);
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
    Entry own[OWN];
    EACH(i, OWN) {
        idx row = first_slot + i * THREADS + threadIdx.x;
        const idx at = take_digit(row, args.span);
        if (SELECTS && args.pass > 0 && at < left)
            own[i] = saved_by(args.pass - 1)[row * (args.span.size / TILE) * args.kept + at];
        else
            own[i] = entry_at(arguments, row, args.pass ? args.extent + at : at);
    }
    u32 used = TILE;
    if (SELECTS && args.span.size >= TILE && args.kept < THREADS)
        used = share_candidates(arguments, shared, own);
    else
        EACH(i, OWN) SHARED(i * THREADS + threadIdx.x) = own[i];
    sort_tile(arguments, shared, used, LESSER(args.span.size, used));
    return true;
}

// The merge path of two saved runs. Each probe waits for memory, so a warp makes 32 at a time.
DEVICE idx taken_from_first(const Entry *pair, idx first_count, idx second_count, idx count) {
    idx taken = count > second_count ? count - second_count : 0;
    for (idx most = LESSER(count, first_count); taken < most;) {
        const idx step = (most - taken + 31) / 32, probe = taken + threadIdx.x % 32 * step;
        const u32 passed = __popc(__ballot_sync(WHOLE_WARP, probe < most && precedes(pair[probe], pair[first_count + count - 1 - probe])));
        most = LESSER(most, taken + passed * step);
        if (passed) taken += (passed - 1) * step + 1;
    }
    return taken;
}

// Finds the pieces of two saved runs that merge into this tile.
DEVICE void merge_runs(const Arguments *arguments, Entry *shared, idx first_slot) {
    __shared__ idx ends[2];
    idx row = first_slot;
    const idx at = take_digit(row, args.span), run = (idx)TILE << (args.pass - 1), start = at & (2 * run - 1);
    const Entry *pair = saved_by(args.pass - 1) + (first_slot - start);
    const idx both = LESSER(2 * run, args.span.size - (at - start)), first_count = LESSER(run, both);
    if (threadIdx.x < 64) {
        const idx taken = taken_from_first(pair, first_count, both - first_count, start + threadIdx.x / 32 * TILE);
        if (threadIdx.x % 32 == 0) ends[threadIdx.x / 32] = taken;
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
    EACH(i, OWN) {
        const u32 place = i * THREADS + threadIdx.x;
        if (!SELECTS || (place & LESSER(given.span.size, TILE) - 1) < given.kept) put(&given, first_slot + place, SHARED(place));
    }
}
