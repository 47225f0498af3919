// A GEMM of a few rows by a large matrix, which memory bandwidth bounds. A block has eight teams of
// 32 lanes. A team takes one column, or one vector of columns if memory runs that way, and its
// lanes share the sum.

#define TEAMS 8
#define LANES 32
#define STEP (b_IS_DEEP ? b_WIDTH : 1)
#define OUTPUTS (b_WIDTH / STEP)
#define ITEMS (DEPTH / LANES / STEP)
#define AREA (ROWS * COLUMNS)
#define a_STEP (a_IS_DEEP && a_WIDTH == STEP ? STEP : 1)

typedef PACK(Stored, a_STEP) a_Stored;
typedef PACK(Stored, b_WIDTH) b_Stored;

DEVICE void add_terms(const Arguments *arguments, Sum *sums, const b_Stored *b, idx batch, idx first_k) {
    EACH(row, ROWS) EACH(part, STEP / a_STEP) {
        const idx k = first_k + part * a_STEP;
        a_Stored a;
        idx address;
        EACH(e, a_STEP) a.at[e] = 0;
        if (a_address(arguments, batch, row, k, &address) & (row < args.m) & (k < args.k))
            a = AT(a_Stored, a_BUFFER + address);
        EACH(e, a_STEP) EACH(j, OUTPUTS)
            sums[row * OUTPUTS + j] += WIDEN(a.at[e]) * WIDEN(b->at[part * a_STEP + e + j]);
    }
}

KERNEL(Arguments) {
    __shared__ Sum shared[LANES][AREA + 1];
    const Arguments *arguments = &given;
    const u32 lane = b_IS_DEEP ? threadIdx.x % LANES : threadIdx.x / TEAMS;
    const u32 team = b_IS_DEEP ? threadIdx.x / LANES : threadIdx.x % TEAMS;
    idx batch = blockIdx.x;
    const idx first_column = take_digit(batch, args.column_tiles) * COLUMNS, column = first_column + team * OUTPUTS;
    const idx start = blockIdx.y * args.split_k, end = LESSER(start + args.split_k, args.k);
    Sum sums[ROWS * OUTPUTS];
    EACH(i, ROWS * OUTPUTS) sums[i] = 0;
    await_earlier_kernels();
    ROLLED for (idx first_k = start + lane * STEP; first_k < end; first_k += DEPTH) {
        b_Stored packs[ITEMS];
        EACH(i, ITEMS) {
            const idx k = first_k + i * LANES * STEP;
            idx address;
            EACH(j, b_WIDTH) packs[i].at[j] = 0;
            if (b_address(arguments, batch, column, k, &address) & (column < args.n) & (k < args.k))
                packs[i] = AT(b_Stored, b_BUFFER + address);
        }
        EACH(i, ITEMS) add_terms(arguments, sums, &packs[i], batch, first_k + i * LANES * STEP);
    }
    EACH(row, ROWS) EACH(j, OUTPUTS) shared[lane][row * COLUMNS + team * OUTPUTS + j] = sums[row * OUTPUTS + j];
    __syncthreads();

    const idx m = threadIdx.x / COLUMNS, n = first_column + threadIdx.x % COLUMNS;
    const bool has_result = m < args.m && n < args.n;
    Results total;
    total.at[0] = 0;
    if (has_result) EACH(i, LANES) total.at[0] += shared[i][threadIdx.x];
#if IS_SPLIT
    if (has_result) AT(Results, part_of(arguments, blockIdx.y, threadIdx.x)) = total;
    if (!arrives_last(args.counters)) return;
    if (has_result) add_parts(arguments, &total, threadIdx.x);
#endif
    const idx position = position_of(arguments, batch, m, n);
    if (has_result) finish(arguments, &position, &total);
}
