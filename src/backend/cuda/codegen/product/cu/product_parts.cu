// Split-K: where each block's partial results lie in the workspace, and how the last block adds
// them.

DEVICE Sum *part_of(const Arguments *arguments, u32 split, u32 at) {
    return (Sum *)args.workspace + (blockIdx.x * gridDim.y + split) * (ROWS * COLUMNS) + at;
}

// For the packs that the thread finishes together, from the one at `first`.
DEVICE void add_parts(const Arguments *arguments, Results *totals, u32 first) {
    enum { AT_ONCE = WIDTH == 1 ? 16 / FINISHED : (FINISHED == 1 ? 32 : 16) / GREATER(WIDTH, 4) };
    EACH(item, FINISHED) EACH(j, WIDTH) totals[item].at[j] = 0;
    ROLLED for (u32 split = 0; split < gridDim.y; split += AT_ONCE) {
        Results parts[AT_ONCE][FINISHED];
        EACH(i, AT_ONCE) if (split + i < gridDim.y) EACH(item, FINISHED)
            parts[i][item] = AT(Results, part_of(arguments, split + i, first + item * THREADS * WIDTH));
        EACH(i, AT_ONCE) if (split + i < gridDim.y) EACH(item, FINISHED) EACH(j, WIDTH)
            totals[item].at[j] += parts[i][item].at[j];
    }
}
