// The GEMM for f16 and bf16 on tensor cores. Tiles of both operands are copied asynchronously into a
// ring of STAGES buffers in shared memory. On Hopper each group of four warps multiplies 64 rows
// straight from there (wgmma); on other GPUs each warp loads its fragments (ldmatrix, mma.sync). Blocks
// share a multiprocessor where they fit, so one's epilogue runs beside another's products.

#define a_BYTES (ROWS * ROW_BYTES)
#define STAGE_BYTES ((ROWS + COLUMNS) * ROW_BYTES)

#if USES_WGMMA
// Of 16 terms of the sum, from line 0 on. Both strides are in units of 16 bytes: between panels of an
// operand that is not deep, and between groups of 8 rows.
DEVICE u64 descriptor_of(u32 tile, bool is_deep, int step) {
    const u64 swizzles_128_bytes = (u64)1 << 62;
    const u32 start = tile + step * (is_deep ? 32 : 16 * ROW_BYTES);
    return swizzles_128_bytes | (u64)(8 * ROW_BYTES / 16) << 32 | (is_deep ? 1 : PANEL_BYTES / 16) << 16 | (start & 0x3FFFF) / 16;
}

DEVICE void start_multiplying(Sum *sums, u32 stage) {
    begin_group_products(sums);
    EACH(step, DEPTH / 16) {
        add_group_product(sums, descriptor_of(stage + threadIdx.x / 128 * PANEL_BYTES, a_IS_DEEP, step),
                          descriptor_of(stage + a_BYTES, b_IS_DEEP, step));
    }
    commit_group_products();
}
#else
// The four 8 by 8 matrices of 16 lines by 16 terms. With `terms_first` the second matrix follows the
// first along the sum, and else the third does.
DEVICE void load_fragments(u32 *words, u32 tile, bool is_deep, bool terms_first, u32 line, u32 k) {
    const u32 row = threadIdx.x % 8, odd = threadIdx.x & 8, late = threadIdx.x % 32 / 16 * 8;
    line += terms_first ? late : odd;
    k += terms_first ? odd : late;
    if (is_deep)
        load_matrices(words, tile + swizzled(true, line + row, k));
    else
        load_transposed_matrices(words, tile + swizzled(false, line, k + row));
}

DEVICE void start_multiplying(Sum *sums, u32 stage) {
    EACH(step, DEPTH / 16) {
        u32 left[TALL][4], right[BROAD / 2][4];
        EACH(i, TALL) load_fragments(left[i], stage, a_IS_DEEP, false, WARP_ROW + 16 * i, 16 * step);
        EACH(j, BROAD / 2) load_fragments(right[j], stage + a_BYTES, b_IS_DEEP, true, WARP_COLUMN + 16 * j, 16 * step);
        EACH(i, TALL) EACH(j, BROAD) multiply_halves(sums + (i * BROAD + j) * 4, left[i], right[j / 2] + j % 2 * 2);
    }
}

#define await_group_products(sums)
#define show_copies_to_group_products()
#endif

DEVICE void start_stage(const Arguments *arguments, Tile tile, u32 stage, idx k) {
    if (k < tile.end_k) {
        a_start_copies(arguments, tile, stage, k);
        b_start_copies(arguments, tile, stage + a_BYTES, k);
    }
    commit_copies();
}

KERNEL(Arguments) {
    const Arguments *arguments = &given;
    const u32 padding = (0 - shared_address(shared_memory)) % (8 * ROW_BYTES);
    const u32 ring = shared_address(shared_memory) + padding;
    Sum sums[TALL * BROAD * 4];
    EACH(i, TALL * BROAD * 4) sums[i] = 0;
    await_earlier_kernels();
    const Tile tile = find_tile(arguments);
    if (GROUPS_ROWS && tile.first_row >= tile.end_row) return;
    EACH(i, STAGES - 1) start_stage(arguments, tile, ring + i * STAGE_BYTES, tile.first_k + i * DEPTH);
    u32 stage = ring, spent = ring + (STAGES - 1) * STAGE_BYTES;
    ROLLED for (idx k = tile.first_k; k < tile.end_k; k += DEPTH) {
        await_copies_but(STAGES - 2);
        show_copies_to_group_products();
        __syncthreads();
        if (USES_WGMMA) start_multiplying(sums, stage);
        start_stage(arguments, tile, spent, k + (STAGES - 1) * DEPTH);
        if (!USES_WGMMA) start_multiplying(sums, stage);
        await_group_products(sums);
        spent = stage;
        stage = stage == ring + (STAGES - 1) * STAGE_BYTES ? ring : stage + STAGE_BYTES;
    }
    __syncthreads();
    finish_tile(arguments, tile, (Sum *)(shared_memory + padding), sums);
}
