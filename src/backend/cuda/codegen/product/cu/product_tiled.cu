// The GEMM for any type and alignment: tiles pass through registers, where they are widened, into
// shared memory.

DEVICE void multiply(Sum *sums, const Sum *a, const Sum *b, u32 row, u32 column, u32 first_k) {
    const u32 quad = threadIdx.x % 32 / 4, place = threadIdx.x % 4;
#if USES_TENSOR_CORES
    EACH(step, DEPTH / SLICES / 8) {
        const u32 k = first_k + 8 * step + place;
        f32 left[TALL][4], right[BROAD][2];
        EACH(i, TALL) EACH(e, 4) left[i][e] = a_AT(a, row + 16 * i + quad + e % 2 * 8, k + e / 2 * 4);
        EACH(j, BROAD) EACH(e, 2) right[j][e] = b_AT(b, column + 8 * j + quad, k + e * 4);
        EACH(i, TALL) EACH(j, BROAD) multiply_fragments(sums + (i * BROAD + j) * 4, left[i], right[j]);
    }
#else
    ROLLED for (u32 step = 0; step < DEPTH / SLICES; step += 4) EACH(d, 4) {
        const u32 k = first_k + step + d;
        Sum left[TALL][2], right[BROAD][2];
        EACH(i, TALL) EACH(e, 2) left[i][e] = a_AT(a, row + 16 * i + quad + 8 * e, k);
        EACH(j, BROAD) EACH(e, 2) right[j][e] = b_AT(b, column + 8 * j + 2 * place + e, k);
        EACH(i, TALL) EACH(j, BROAD) EACH(e, 4) sums[(i * BROAD + j) * 4 + e] += left[i][e / 2] * right[j][e % 2];
    }
#endif
}

KERNEL(Arguments) {
    __shared__ ALIGNED(16) Sum shared[GREATER(a_SIZE + b_SIZE, SLICES * ROWS * RESULT_PITCH)];
    const Arguments *arguments = &given;
    Sum sums[TALL * BROAD * 4];
    EACH(i, TALL * BROAD * 4) sums[i] = 0;
    await_earlier_kernels();
    const Tile tile = find_tile(arguments);
    if (GROUPS_ROWS && tile.first_row >= tile.end_row) return;

    // Software pipelining: each turn fetches one tile while it multiplies the one before.
    ROLLED for (idx k = tile.first_k;; k += DEPTH) {
        a_Stored a_packs[a_PACKS];
        b_Stored b_packs[b_PACKS];
        if (k < tile.end_k) {
            a_fetch(arguments, a_packs, tile, k);
            b_fetch(arguments, b_packs, tile, k);
        }
        if (k > tile.first_k) {
            multiply(sums, shared, shared + a_SIZE, WARP_ROW, WARP_COLUMN, WARP_SLICE * (DEPTH / SLICES));
            __syncthreads();
        }
        if (k >= tile.end_k) break;
        a_share(shared, a_packs);
        b_share(shared + a_SIZE, b_packs);
        __syncthreads();
    }
    finish_tile(arguments, tile, shared, sums);
}
