// The tiled GEMM. A block computes ROWS by COLUMNS results over its part of K. Its eight warps
// divide the tile between them, and any that are left over divide each DEPTH of K into slices. A
// warp's part is made of the 16 by 8 fragments of the tensor cores, whether or not it uses those.

#define SLICES (THREADS / 32 / (WARP_ROWS * WARP_COLUMNS))
#define TALL (ROWS / WARP_ROWS / 16)
#define BROAD (COLUMNS / WARP_COLUMNS / 8)
#define RESULT_PITCH (COLUMNS + 4)
#define RESULT_PACKS (ROWS * COLUMNS / WIDTH / THREADS)

// Of a fragment, a thread holds the rows `quad` and `quad` + 8, and two columns from 2 * `place`.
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

DEVICE Results add_slices(const Sum *shared, u32 at) {
    const Sum *first = shared + at / COLUMNS * RESULT_PITCH + at % COLUMNS;
    Results total = AT(Results, first);
    EACH(slice, SLICES - 1) {
        const Results more = AT(Results, first + (slice + 1) * ROWS * RESULT_PITCH);
        EACH(j, WIDTH) total.at[j] += more.at[j];
    }
    return total;
}

KERNEL(Arguments) {
    __shared__ ALIGNED(16) Sum shared[GREATER(a_SIZE + b_SIZE, SLICES * ROWS * RESULT_PITCH)];
    const Arguments *arguments = &given;
    idx batch = blockIdx.x;
    const idx first_column = take_digit(batch, args.column_tiles) * COLUMNS;
    const idx first_row = take_digit(batch, args.row_tiles) * ROWS;
    const u32 warp = threadIdx.x / 32, slice = warp / (WARP_ROWS * WARP_COLUMNS);
    const u32 row = warp % WARP_ROWS * (16 * TALL), column = warp / WARP_ROWS % WARP_COLUMNS * (8 * BROAD);
    const idx start = blockIdx.y * args.split_k, end = LESSER(start + args.split_k, args.k);
    Sum sums[TALL * BROAD * 4];
    EACH(i, TALL * BROAD * 4) sums[i] = 0;
    await_earlier_kernels();

    // Software pipelining: each turn fetches one tile while it multiplies the one before.
    ROLLED for (idx k = start;; k += DEPTH) {
        a_Stored a_packs[a_PACKS];
        b_Stored b_packs[b_PACKS];
        if (k < end) {
            a_fetch(arguments, a_packs, batch, first_row, k);
            b_fetch(arguments, b_packs, batch, first_column, k);
        }
        if (k > start) {
            multiply(sums, shared, shared + a_SIZE, row, column, slice * (DEPTH / SLICES));
            __syncthreads();
        }
        if (k >= end) break;
        a_share(shared, a_packs);
        b_share(shared + a_SIZE, b_packs);
        __syncthreads();
    }

    Sum *own = shared + (slice * ROWS + row + threadIdx.x % 32 / 4) * RESULT_PITCH + column + threadIdx.x % 4 * 2;
    EACH(i, TALL) EACH(j, BROAD) EACH(e, 4)
        own[(16 * i + e / 2 * 8) * RESULT_PITCH + 8 * j + e % 2] = sums[(i * BROAD + j) * 4 + e];
    __syncthreads();
#if IS_SPLIT
    EACH(i, RESULT_PACKS) {
        const u32 at = (i * THREADS + threadIdx.x) * WIDTH;
        AT(Results, part_of(arguments, blockIdx.y, at)) = add_slices(shared, at);
    }
    if (!arrives_last(args.counters)) return;
#endif
    ROLLED for (u32 first = threadIdx.x * WIDTH; first < ROWS * COLUMNS; first += FINISHED * THREADS * WIDTH) {
        idx positions[FINISHED];
        Results results[FINISHED];
        EACH(item, FINISHED) {
            const u32 at = first + item * THREADS * WIDTH;
            const idx m = first_row + at / COLUMNS, n = first_column + at % COLUMNS;
            positions[item] = m < args.m && n < args.n ? batch * args.batch_step + m * args.row_step + n : NOWHERE;
            if (!IS_SPLIT) results[item] = add_slices(shared, at);
        }
#if IS_SPLIT
        add_parts(arguments, results, first);
#endif
        finish(arguments, positions, results);
    }
}
