// The entry of a reduce or row kernel. For column sums, a block takes many blocks' rows in turn.

KERNEL(Arguments) {
#ifdef COLUMN_SUMS
    const Arguments *arguments = &given;
    __shared__ ALIGNED(16) f32 shared[ITEMS * THREADS * WIDTH];
    ColumnSums sums[COLUMN_SUMS * ITEMS];
    EACH(i, COLUMN_SUMS * ITEMS) EACH(j, WIDTH) sums[i].at[j] = 0;
    ROLLED for (u32 block = blockIdx.x; block < given.row_blocks; block += gridDim.x) run_block(&given, block, sums);
    save_column_sums(&given, shared, sums, ITEMS, 1u << LANE_BITS, blockIdx.x, 0);
#else
    run_block(&given, blockIdx.x);
#endif
}
