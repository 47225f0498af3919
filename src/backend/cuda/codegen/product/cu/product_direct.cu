// A GEMM without tiles: one thread for each vector of results. For a K too short, or matrices too
// narrow, to fill a tile.

KERNEL(Arguments) {
    const Arguments *arguments = &given;
    idx outer = ((idx)blockIdx.x * THREADS + threadIdx.x) * WIDTH;
    await_earlier_kernels();
    if (outer >= args.count) return;
    const idx n = take_digit(outer, args.columns), middle = take_digit(outer, args.middle);
    const idx batch = HAS_BATCH_INSIDE ? middle : outer, m = HAS_BATCH_INSIDE ? outer : middle;
    Results sums = {{0}};
    ROLLED for (idx k = 0; k < args.k; k += 4) {
        Stored a[4], b[4][WIDTH];
        EACH(i, 4) {
            idx address;
            a[i] = 0;
            if (a_address(arguments, batch, m, k + i, &address) & (k + i < args.k)) a[i] = a_BUFFER[address];
            EACH(j, WIDTH) {
                b[i][j] = 0;
                if (b_address(arguments, batch, n + j, k + i, &address) & (k + i < args.k)) b[i][j] = b_BUFFER[address];
            }
        }
        EACH(i, 4) EACH(j, WIDTH) sums.at[j] += WIDEN(a[i]) * WIDEN(b[i][j]);
    }
    const idx position = position_of(arguments, batch, m, n);
    finish(arguments, &position, &sums);
}
