// Scatter without atomics, so that runs repeat: each element of the destination has one owner,
// which applies its sources in their order.

#define source_position(j) ((outer * args.sources + (j)) * args.inner + inner)
#define destination_at(row) DESTINATION[(outer * args.extent + (row)) * args.inner + inner]

#if IS_BY_WARP
// A warp owns a segment of rows, in 32 columns if they all have the same indices and else in one.
// It searches all indices together for those in its segment.
#define SEARCHED 8
#define FETCHED 4

KERNEL(Arguments) {
    const Arguments *arguments = &given;
    const u32 lane = threadIdx.x % 32;
    idx outer = (idx)blockIdx.x * (THREADS / 32) + threadIdx.x / 32;
    await_earlier_kernels();
    if (outer >= args.owners) return;
    const idx strip = take_digit(outer, args.strips);
    const idx first_row = take_digit(outer, args.segments) * args.segment_extent;
    const idx column = SHARES_INDICES ? strip * 32 + lane : strip, inner = LESSER(column, args.inner - 1);
    const bool is_writer = SHARES_INDICES ? column < args.inner : lane == 0;

    // The element that was changed last stays in a register.
    idx open_row = args.extent;
    Value open = 0;
    ROLLED for (idx first = 0; first < args.sources; first += 32 * SEARCHED) {
        idx rows[SEARCHED];
        EACH(i, SEARCHED) rows[i] = index_at(arguments, source_position(LESSER(first + 32 * i + lane, args.sources - 1)));
        EACH(i, SEARCHED) {
            const bool is_ours = first + 32 * i + lane < args.sources && rows[i] - first_row < args.segment_extent;
            for (u32 found = __ballot_sync(WHOLE_WARP, is_ours); found;) {
                Value values[FETCHED];
                u32 ahead = found;
                EACH(e, FETCHED) {
                    if (ahead) values[e] = source_at(arguments, source_position(first + 32 * i + __ffs(ahead) - 1));
                    ahead &= ahead - 1;
                }
                EACH(e, FETCHED) if (found) {
                    const idx row = __shfl_sync(WHOLE_WARP, rows[i], __ffs(found) - 1);
                    found &= found - 1;
                    if (is_writer && row != open_row) {
                        if (open_row < args.extent) destination_at(open_row) = STORED(open);
                        open = LOADED(destination_at(row));
                        open_row = row;
                    }
                    open = combine(open, values[e]);
                }
            }
        }
    }
    if (open_row < args.extent) destination_at(open_row) = STORED(open);
}
#elif IS_DISTINCT
// A thread takes one source, which no other shares an element with.
KERNEL(Arguments) {
    const Arguments *arguments = &given;
    const idx position = (idx)blockIdx.x * THREADS + threadIdx.x;
    await_earlier_kernels();
    if (position >= args.owners) return;
    idx outer = position;
    const idx inner = take_digit(outer, args.strips);
    outer = divide(outer, args.rows);
    destination_at(index_at(arguments, position)) = STORED(source_at(arguments, position));
}
#else
// A thread owns one column.
KERNEL(Arguments) {
    const Arguments *arguments = &given;
    idx outer = (idx)blockIdx.x * THREADS + threadIdx.x;
    await_earlier_kernels();
    if (outer >= args.owners) return;
    const idx inner = take_digit(outer, args.strips);
    ROLLED for (idx j = 0; j < args.sources; j++) {
        const idx row = index_at(arguments, source_position(j));
        destination_at(row) = STORED(combine(LOADED(destination_at(row)), source_at(arguments, source_position(j))));
    }
}
#endif
