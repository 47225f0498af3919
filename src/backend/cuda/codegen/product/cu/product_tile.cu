// What the tiled GEMMs share: which ROWS by COLUMNS results a block computes, over which part of K,
// and how they get from its warps' registers, through shared memory, to the epilogue.
//
// The eight warps divide the tile between them, and any that are left over divide each DEPTH of K
// into slices. A warp's part is made of the 16 by 8 fragments of the tensor cores, whether or not it
// uses those. Of a fragment, a thread holds the rows `quad` and `quad` + 8, and two columns from
// 2 * `place`.

#define SLICES (THREADS / 32 / (WARP_ROWS * WARP_COLUMNS))
#define TALL (ROWS / WARP_ROWS / 16)
#define BROAD (COLUMNS / WARP_COLUMNS / 8)
#define RESULT_PITCH (COLUMNS + 4)
#define RESULT_PACKS (ROWS * COLUMNS / WIDTH / THREADS)
#define WARP_ROW (threadIdx.x / 32 % WARP_ROWS * (16 * TALL))
#define WARP_COLUMN (threadIdx.x / 32 / WARP_ROWS % WARP_COLUMNS * (8 * BROAD))
#define WARP_SLICE (threadIdx.x / 32 / (WARP_ROWS * WARP_COLUMNS))

typedef struct { idx batch, first_row, end_row, first_column, end_column, first_k, end_k; } Tile;

#ifdef GROUP_ENDS
DEVICE idx group_end(const Arguments *arguments, idx group, idx start, idx total) {
    return GREATER(start, clamp_index(GROUP_ENDS[group], total));
}
#endif

DEVICE Tile find_tile(const Arguments *arguments) {
    Tile tile;
    tile.batch = blockIdx.x;
    tile.first_column = take_digit(tile.batch, args.column_tiles) * COLUMNS;
    tile.first_row = take_digit(tile.batch, args.row_tiles) * ROWS;
    tile.first_k = blockIdx.y * args.split_k;
    tile.end_row = args.m;
    tile.end_column = args.n;
    tile.end_k = LESSER(tile.first_k + args.split_k, args.k);
#if GROUPS_ROWS
    // Each group starts a new tile. The grid has room for the worst case, and the rest is empty.
    idx start = 0;
    for (;; tile.batch++) {
        tile.end_row = group_end(arguments, tile.batch, start, args.m);
        if (start + tile.first_row < tile.end_row || tile.batch + 1 == args.groups) break;
        tile.first_row -= (tile.end_row - start + ROWS - 1) / ROWS * ROWS;
        start = tile.end_row;
    }
    tile.first_row += start;
#elif GROUPS_TERMS
    const idx start = tile.batch ? group_end(arguments, tile.batch - 1, 0, args.k) : 0;
    const idx end = group_end(arguments, tile.batch, start, args.k);
    const idx share = (end - start + gridDim.y - 1) / gridDim.y;
    tile.first_k = LESSER(start + blockIdx.y * share, end);
    tile.end_k = LESSER(tile.first_k + share, end);
#endif
    return tile;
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

// No thread may still read the operands in `shared`.
DEVICE void finish_tile(const Arguments *arguments, Tile tile, Sum *shared, const Sum *sums) {
    typedef PACK(Sum, 2) Pair;
    Sum *own = shared + (WARP_SLICE * ROWS + WARP_ROW + threadIdx.x % 32 / 4) * RESULT_PITCH + WARP_COLUMN + threadIdx.x % 4 * 2;
    EACH(i, TALL) EACH(j, BROAD) EACH(half, 2) {
        Pair pair;
        EACH(e, 2) pair.at[e] = sums[(i * BROAD + j) * 4 + 2 * half + e];
        AT(Pair, own + (16 * i + 8 * half) * RESULT_PITCH + 8 * j) = pair;
    }
    __syncthreads();
#if IS_SPLIT
    EACH(i, RESULT_PACKS) {
        const u32 at = (i * THREADS + threadIdx.x) * WIDTH;
        AT(Results, part_of(arguments, blockIdx.y, at)) = add_slices(shared, at);
    }
    if (!arrives_last(args.counters)) return;
#endif
#ifdef COLUMN_SUMS
    ColumnSums column_sums[COLUMN_SUMS];
    EACH(i, COLUMN_SUMS) EACH(j, WIDTH) column_sums[i].at[j] = 0;
#endif
    const idx n = tile.first_column + threadIdx.x * WIDTH % COLUMNS;
    ROLLED for (u32 first = threadIdx.x * WIDTH; first < ROWS * COLUMNS; first += FINISHED * THREADS * WIDTH) {
        idx positions[FINISHED];
        Results results[FINISHED];
        EACH(item, FINISHED) {
            const u32 at = first + item * THREADS * WIDTH;
            const idx m = tile.first_row + at / COLUMNS;
            positions[item] = m < tile.end_row && n < args.n ? position_of(arguments, tile.batch, m, n) : NOWHERE;
            if (!IS_SPLIT) results[item] = add_slices(shared, at);
        }
#if IS_SPLIT
        add_parts(arguments, results, first);
#endif
#ifdef COLUMN_SUMS
        finish(arguments, positions, results, column_sums);
    }
    save_column_sums(arguments, (f32 *)shared, column_sums, 1, COLUMNS / WIDTH, tile.first_row / ROWS, tile.first_column);
#else
        finish(arguments, positions, results);
    }
#endif
}
