// Column sums that ride along in a row kernel or a GEMM's epilogue, such as a bias's gradient. Each
// block saves its own, as [sum][part][column], and a later launch adds the parts.

typedef PACK(f32, WIDTH) ColumnSums;

// Teams of `lanes` threads each have `items` packs of sums for the columns from `first_column`, with a
// thread's packs `lanes` apart. `shared` has room for one sum's packs of all threads.
DEVICE void save_column_sums(const Arguments *arguments, f32 *shared, const ColumnSums *sums, int items, u32 lanes, idx part, idx first_column) {
    EACH(sum, COLUMN_SUMS) {
        __syncthreads();
        EACH(item, items) AT(ColumnSums, shared + (item * THREADS + threadIdx.x) * WIDTH) = sums[sum * items + item];
        __syncthreads();
        const u32 run = lanes * WIDTH;
        for (u32 at = threadIdx.x; at < items * run && first_column + at < args.summed_columns; at += THREADS) {
            f32 total = 0;
            for (u32 own = at % run; own < THREADS * WIDTH; own += run) total += shared[at / run * (THREADS * WIDTH) + own];
            args.column_sums[(sum * args.column_parts + part) * args.summed_columns + first_column + at] = total;
        }
    }
}
