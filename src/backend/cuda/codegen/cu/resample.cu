// The gradient of resizing along one axis. Its table says where each element of x goes. The first pass
// inverts that table, so that in the second each element of y adds up its own terms, in the table's order.

typedef struct { Value weight; u32 source; } Term;
typedef PACK(Value, WIDTH) Values;

#define TERMS ((Term *)args.workspace)
#define FIRST_TERMS ((u32 *)(TERMS + args.entries)) // for each target, and then the end

// A warp lists the terms of one target, behind those of all earlier ones.
DEVICE void list_terms(const Arguments *arguments, i32 target) {
    const u32 lane = threadIdx.x % 32;
    u32 next = 0;
    for (idx entry = lane; entry < args.entries; entry += 32) next += position_at(arguments, entry) < target;
    EACH(level, 5) next += __shfl_xor_sync(WHOLE_WARP, next, 1 << level);
    if (lane == 0) FIRST_TERMS[target] = next;
    for (idx entry = lane; entry - lane < args.entries; entry += 32) {
        const bool matches = entry < args.entries && position_at(arguments, entry) == target;
        const u32 found = __ballot_sync(WHOLE_WARP, matches);
        if (matches) {
            Term *term = TERMS + next + __popc(found & (1u << lane) - 1);
            term->weight = weight_at(arguments, entry);
            term->source = divide(entry, args.taps);
        }
        next += __popc(found);
    }
}

DEVICE void add_terms(const Arguments *arguments, idx p) {
    idx rest = divide(p, args.inner);
    const idx target = take_digit(rest, args.targets), line = line_address(arguments, p);
    const u32 end = FIRST_TERMS[target + 1];
    Values sums = {{0}};
    for (u32 i = FIRST_TERMS[target]; i < end; i++) {
        const Term term = TERMS[i];
        const Values x = AT(Values, X + (idx)(line + term.source * args.source_stride));
        EACH(j, WIDTH) sums.at[j] += term.weight * x.at[j];
    }
    AT(Values, Y + p) = sums;
}

KERNEL(Arguments) {
    const idx thread = (idx)blockIdx.x * THREADS + threadIdx.x, threads = (idx)gridDim.x * THREADS;
    await_earlier_kernels();
    if (given.pass == 0)
        for (idx target = thread / 32; target <= given.targets.size; target += threads / 32) list_terms(&given, target);
    else
        for (idx p = thread * WIDTH; p < given.count; p += threads * WIDTH) add_terms(&given, p);
}
