// An inclusive scan, such as cumsum, along the last axis. The generated `fold` combines two values.

#if IS_BY_THREAD
// There are rows enough to give each thread one.
KERNEL(Arguments) {
    const Arguments *arguments = &given;
    const idx row = (idx)blockIdx.x * THREADS + threadIdx.x;
    await_earlier_kernels();
    if (row >= args.rows) return;
    Value total = IDENTITY;
    ROLLED for (idx first = 0; first < args.extent; first += ITEMS) {
        Value values[ITEMS];
        EACH(i, ITEMS) values[i] = *input_at(arguments, row, LESSER(first + i, args.extent - 1));
        EACH(i, ITEMS) if (first + i < args.extent) *output_at(arguments, row, first + i) = total = fold(total, values[i]);
    }
}
#else
// A block walks one chunk of a row. If there are several, a first pass saves the total of each.

// An exclusive scan across the block's threads. `total` gets the sum of all.
DEVICE Value scan_block(const Arguments *arguments, Value own, Value *total) {
    __shared__ Value of_warps[THREADS / 32];
    const u32 lane = threadIdx.x % 32;
    EACH(step, 5) {
        const Value other = __shfl_sync(WHOLE_WARP, own, (lane - (1u << step)) % 32);
        if (lane >= 1u << step) own = fold(other, own);
    }
    const Value in_warp = __shfl_sync(WHOLE_WARP, own, (lane - 1) % 32);
    __syncthreads();
    if (lane == 31) of_warps[threadIdx.x / 32] = own;
    __syncthreads();
    Value before = *total = IDENTITY;
    EACH(warp, THREADS / 32) {
        if (warp == threadIdx.x / 32) before = *total;
        *total = fold(*total, of_warps[warp]);
    }
    return lane ? fold(before, in_warp) : before;
}

KERNEL(Arguments) {
    const Arguments *arguments = &given;
    idx row = blockIdx.x;
    const idx chunk = take_digit(row, args.chunks), start = chunk * args.chunk_extent;
    const idx end = LESSER(start + args.chunk_extent, args.extent);
    Value *totals = (Value *)args.workspace + row * args.chunks.size, carried = IDENTITY;
    const bool only_totals = args.chunks.size > 1 && args.pass == 0;
    await_earlier_kernels();
    if (args.pass == 1) scan_block(arguments, threadIdx.x < chunk ? totals[threadIdx.x] : IDENTITY, &carried);
    ROLLED for (idx tile = start; tile < end; tile += THREADS * ITEMS) {
        const idx first = tile + threadIdx.x * ITEMS;
        Value values[ITEMS], total;
        EACH(i, ITEMS) values[i] = first + i < end ? *input_at(arguments, row, first + i) : IDENTITY;
        EACH(i, ITEMS - 1) values[i + 1] = fold(values[i], values[i + 1]);
        const Value before = fold(carried, scan_block(arguments, values[ITEMS - 1], &total));
        EACH(i, ITEMS) if (!only_totals && first + i < end) *output_at(arguments, row, first + i) = fold(before, values[i]);
        carried = fold(carried, total);
    }
    if (only_totals && threadIdx.x == 0) totals[chunk] = carried;
}
#endif
