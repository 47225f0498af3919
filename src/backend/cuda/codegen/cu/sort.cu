// A stable argsort of each row, by unsigned keys. Rows are padded to `span` slots. The first pass
// sorts runs of at most TILE slots in shared memory; each later one merges pairs of runs, from one
// half of the workspace into the other. For top-k (SELECTS), each pass instead keeps the first `kept`
// of each tile, until one tile holds all that is left of a row.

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

// A bitonic network, in the form whose comparisons all point the same way. Of a run that is longer
// than `kept`, only so many are put in order.
DEVICE void sort_tile(const Arguments *arguments, Entry *entries) {
    for (u32 size = 2; size <= LESSER(args.span.size, TILE); size *= 2) {
        const u32 run = SELECTS ? LESSER(size, args.kept) : size, spread = size / run;
        if (spread > 1) {
            __syncthreads();
            for (u32 i = threadIdx.x; i < TILE / spread; i += THREADS) {
                const u32 within = i & (run - 1), start = (i - within) * spread;
                const Entry rival = entries[start + size / 2 + run - 1 - within];
                if (precedes(rival, entries[start + within])) entries[start + within] = rival;
            }
        }
        for (u32 distance = run / 2; distance > 0; distance /= 2) {
            __syncthreads();
            for (u32 pair = threadIdx.x; pair < TILE / 2 / spread; pair += THREADS) {
                const u32 packed = 2 * pair - (pair & (distance - 1)), within = packed & (run - 1);
                const u32 low = (packed - within) * spread + within;
                const u32 high = low ^ (2 * distance == size ? size - 1 : distance);
                const Entry a = entries[low], b = entries[high];
                if (precedes(b, a)) entries[low] = b, entries[high] = a;
            }
        }
    }
    __syncthreads();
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

DEVICE void sort_runs(const Arguments *arguments, idx first_slot) {
    __shared__ Entry entries[TILE];
    idx left = args.extent, first_row = first_slot;
    for (u32 pass = 0; pass < args.pass; pass++) left = (left + TILE - 1) / TILE * args.kept;
    if (take_digit(first_row, args.span) >= left) return;
    for (u32 i = threadIdx.x; i < TILE; i += THREADS) {
        idx row = first_slot + i;
        const idx at = take_digit(row, args.span);
        if (args.pass == 0)
            entries[i] = entry_at(arguments, row, at);
        else if (at < left)
            entries[i] = saved_by(args.pass - 1)[row * (args.span.size / TILE) * args.kept + at];
        else
            entries[i] = entry_at(arguments, row, args.extent);
    }
    sort_tile(arguments, entries);
    for (u32 i = threadIdx.x; i < TILE; i += THREADS) put(arguments, first_slot + i, entries[i]);
}

// An entry's new place is its own plus the number that precede it in the other run. A thread's
// searches advance together, so that their loads overlap.
DEVICE void merge_entries(const Arguments *arguments, idx first_slot) {
    enum { ENTRIES = TILE / THREADS };
    idx row = first_slot;
    const idx at = take_digit(row, args.span), run = (idx)TILE << (args.pass - 1);
    const Entry *entries = saved_by(args.pass - 1) + (first_slot - at);
    const idx other = LESSER((at ^ run) & ~(run - 1), args.span.size), others = LESSER(run, args.span.size - other);
    Entry own[ENTRIES];
    idx before[ENTRIES];
    EACH(i, ENTRIES) own[i] = entries[at + i * THREADS + threadIdx.x], before[i] = 0;
    ROLLED for (idx step = others ? run : 0; step > 0; step /= 2) {
        Entry probes[ENTRIES];
        EACH(i, ENTRIES) probes[i] = entries[other + LESSER(before[i] + step, others) - 1];
        EACH(i, ENTRIES) if (before[i] + step <= others && precedes(probes[i], own[i])) before[i] += step;
    }
    EACH(i, ENTRIES) put(arguments, first_slot + i * THREADS + threadIdx.x - (at & run) + before[i], own[i]);
}

KERNEL(Arguments) {
    const idx first_slot = (idx)blockIdx.x * TILE;
    await_earlier_kernels();
    if (SELECTS || given.pass == 0)
        sort_runs(&given, first_slot);
    else
        merge_entries(&given, first_slot);
}
