/* Ranks a GEMM's tile sizes and split-K factors with a rough cost model of one multiprocessor, in
 * microseconds. The model only has to put them in order. */
#include "backend/cuda/codegen/product/tiling.h"

#include "base/memory.h"

#include <math.h>

#define FETCH_TIME 0.6
#define SPLIT_TIME 2.0
#define WORDS_PER_TIME 12e3
#define PLAIN_TERMS_PER_TIME 100e3
#define TENSOR_TERMS_PER_TIME 400e3
#define PIPELINED_SPEEDUP 8 /* in the work of a turn */
#define RING_ALIGNMENT 1024
#define DIRECT_TERMS_PER_TIME 8e3
#define BLOCKS_AT_ONCE 2
#define MOST_SPLITS 64
#define SKINNY_TEAMS 8
#define SKINNY_LANES 32
#define MOST_SKINNY_ROWS 8
#define LEAST_SKINNY_TERMS 128

/* Only the first two fit into shared memory with f64. */
static const kn_cuda_tiling tilings[] = {
    {16, 16, 128, 1, 1, 1, 0}, {32, 32, 64, 1, 2, 1, 0},  {64, 16, 64, 2, 1, 1, 0},
    {64, 64, 32, 2, 2, 1, 0},  {128, 64, 32, 4, 2, 1, 0},
};

static const kn_cuda_tiling pipelined_tilings[] = {{128, 128, 64, 4, 2, 1, 3},
                                                   {128, 64, 64, 4, 2, 1, 3}};

int64_t kn_cuda_row_tiles(const kn_cuda_product *product, int rows) {
    const int64_t m = product->gemm.m;
    return KN_MIN(kn_ceil_div(m, rows) + KN_MAX(product->row_groups - 1, 0), m);
}

int kn_cuda_ring_bytes(kn_cuda_tiling tiling) {
    return tiling.stages * (tiling.rows + tiling.columns) * tiling.depth * 2 + RING_ALIGNMENT;
}

typedef struct estimate {
    kn_cuda_tiling tiling;
    double time;
} estimate;

static double tiled_time(const kn_cuda_product *product, const kn_cuda_target *target,
                         kn_cuda_tiling tiling, int64_t blocks) {
    const double area = tiling.rows * tiling.columns;
    const double terms = product->uses_tensor_cores ? TENSOR_TERMS_PER_TIME : PLAIN_TERMS_PER_TIME;
    const double work = tiling.depth *
                        ((tiling.rows + tiling.columns) / WORDS_PER_TIME + area / terms) /
                        (tiling.stages ? PIPELINED_SPEEDUP : 1);
    const double fetch = FETCH_TIME / (tiling.stages ? tiling.stages - 1 : 1);
    const double load = (double)kn_ceil_div(blocks * tiling.splits, target->multiprocessors);
    const double turn = fmax(ceil(load / BLOCKS_AT_ONCE) * (fetch + work), load * work);
    const double turns = (double)kn_ceil_div(product->gemm.k, tiling.depth * tiling.splits);
    const double parts =
        tiling.splits > 1 ? SPLIT_TIME + (double)tiling.splits * area / WORDS_PER_TIME : 0;
    return turns * turn + load * area / WORDS_PER_TIME + parts;
}

static estimate best_split(const kn_cuda_product *product, const kn_cuda_target *target,
                           kn_cuda_tiling tiling) {
    const int64_t blocks = product->gemm.batches * kn_cuda_row_tiles(product, tiling.rows) *
                           kn_ceil_div(product->gemm.n, tiling.columns);
    const int64_t turns = kn_ceil_div(product->gemm.k, tiling.depth);
    const int64_t room = (int64_t)2 * BLOCKS_AT_ONCE * target->multiprocessors / blocks;
    estimate best = {tiling, tiled_time(product, target, tiling, blocks)};
    for (tiling.splits = 2; tiling.splits <= KN_MIN(KN_MIN(turns, room), MOST_SPLITS);
         tiling.splits++) {
        const double time = tiled_time(product, target, tiling, blocks);
        if (time < best.time) best = (estimate){tiling, time};
    }
    return best;
}

static estimate direct(const kn_cuda_product *product, const kn_cuda_target *target) {
    const double results = (double)(product->gemm.batches * product->gemm.m * product->gemm.n);
    const double turns = (double)kn_ceil_div(product->gemm.k, 4);
    const double work = results * turns * 4 / DIRECT_TERMS_PER_TIME / target->multiprocessors;
    return (estimate){{.splits = 1}, fmax(turns * FETCH_TIME / 2, work)};
}

/* For a few rows, as in decoding a token. Where it applies, nothing else comes near. */
static estimate skinny(const kn_cuda_product *product, const kn_cuda_target *target) {
    kn_cuda_tiling tiling = {.rows = 1, .columns = SKINNY_TEAMS * product->streamed_columns};
    while (tiling.rows < product->gemm.m) tiling.rows *= 2;
    tiling.depth = SKINNY_LANES * product->streamed_terms * (tiling.rows > 2 ? 4 : 8);
    const int64_t blocks = product->gemm.batches * kn_ceil_div(product->gemm.n, tiling.columns);
    const int64_t turns = kn_ceil_div(product->gemm.k, tiling.depth);
    const int64_t room = (int64_t)2 * BLOCKS_AT_ONCE * target->multiprocessors / blocks;
    tiling.splits = turns > 2 ? KN_MAX(KN_MIN(KN_MIN(turns, room), MOST_SPLITS), 1) : 1;
    return (estimate){tiling, 0};
}

static void insert(estimate *sorted, int *count, estimate next) {
    int at = (*count)++;
    for (; at > 0 && sorted[at - 1].time > next.time; at--) sorted[at] = sorted[at - 1];
    sorted[at] = next;
}

static bool can_pipeline(const kn_cuda_product *product) {
    return product->uses_tensor_cores && product->element_bytes == 2 &&
           KN_MIN(product->a.width, product->b.width) == KN_CUDA_WIDEST_PACK;
}

kn_cuda_tiling kn_cuda_choose_tiling(const kn_cuda_product *product, const kn_cuda_target *target,
                                     int rank) {
    estimate sorted[2 + KN_COUNT_OF(tilings) + KN_COUNT_OF(pipelined_tilings)];
    int count = 0;
    const bool is_f64 = product->element_bytes == sizeof(double);
    if (product->streamed_terms && product->gemm.m <= MOST_SKINNY_ROWS &&
        product->gemm.k >= LEAST_SKINNY_TERMS && !is_f64 && !product->needs_tiles)
        sorted[count++] = skinny(product, target);
    if (!product->needs_tiles) sorted[count++] = direct(product, target);
    for (size_t i = 0; i < (is_f64 ? 2 : KN_COUNT_OF(tilings)); i++) {
        kn_cuda_tiling tiling = tilings[i];
        if (is_f64)
            tiling.depth /= 2;
        else if (i == 0 && product->gemm.k > tiling.depth &&
                 (product->a.is_deep || product->b.is_deep))
            tiling.depth *= 2;
        insert(sorted, &count, best_split(product, target, tiling));
    }
    for (size_t i = 0; can_pipeline(product) && i < KN_COUNT_OF(pipelined_tilings); i++) {
        kn_cuda_tiling tiling = pipelined_tilings[i];
        if (target->has_wgmma) {
            tiling.warp_rows *= tiling.warp_columns;
            tiling.warp_columns = 1;
        }
        if (kn_cuda_ring_bytes(tiling) + RING_ALIGNMENT <= target->max_shared_bytes)
            insert(sorted, &count, best_split(product, target, tiling));
    }
    return sorted[KN_MIN(rank, count - 1)].tiling;
}
