// Combines the threads' accumulators for reduction $0, of type $T: by warp shuffles, then through
// shared memory, then across blocks. `sums` has one element for each of the thread's outputs.

DEVICE $T fold$0($T a, $T b) { return $1; }

DEVICE void start$0(const Arguments *arguments, $T *sums) { EACH(j, OUTPUTS) sums[j] = $2; }

// Leaves the total in every lane.
DEVICE void exchange$0(const Arguments *arguments, const Lane *lane, $T *sums) {
    const u32 span = lane->spacing << LANE_BITS;
    for (u32 distance = lane->spacing; distance < LESSER(span, 32); distance *= 2)
        EACH(j, OUTPUTS) sums[j] = fold$0(sums[j], __shfl_xor_sync(WHOLE_WARP, sums[j], distance));
    if (span <= 32 || LANE_BITS == 0) return;
    $T *all = ($T *)exchanged;
    const u32 spacing = GREATER(lane->spacing, 32);
    const u32 first = (threadIdx.x & ~(span - 1)) | (threadIdx.x & (spacing - 1));
    __syncthreads();
    EACH(j, OUTPUTS) all[j * THREADS + threadIdx.x] = sums[j];
    __syncthreads();
    EACH(j, OUTPUTS) sums[j] = all[j * THREADS + first];
    for (u32 other = spacing; other < span; other += spacing)
        EACH(j, OUTPUTS) sums[j] = fold$0(sums[j], all[j * THREADS + first + other]);
}

#if IS_SPLIT
typedef PACK($T, OUTPUTS) Part$0;

DEVICE $T *part$0(const Arguments *arguments, const Lane *lane, u32 chunk) {
    return ($T *)(args.workspace + args.parts$0) + chunk * args.outputs + lane->output;
}

DEVICE void save$0(const Arguments *arguments, const Lane *lane, const $T *sums) {
    Part$0 part;
    EACH(j, OUTPUTS) part.at[j] = sums[j];
    if (lane->finishes) AT(Part$0, part$0(arguments, lane, blockIdx.y)) = part;
}

DEVICE void collect$0(const Arguments *arguments, const Lane *lane, $T *sums) {
    const u32 lanes = 1u << LANE_BITS;
    start$0(arguments, sums);
    ROLLED for (u32 chunk = lane->index; chunk < gridDim.y; chunk += 4 * lanes) {
        Part$0 parts[4];
        EACH(i, 4) parts[i] = AT(Part$0, part$0(arguments, lane, LESSER(chunk + i * lanes, gridDim.y - 1)));
        EACH(i, 4) if (chunk + i * lanes < gridDim.y) EACH(j, OUTPUTS) sums[j] = fold$0(sums[j], parts[i].at[j]);
    }
    exchange$0(arguments, lane, sums);
}
#endif
