/* The gradient of attention. A task is a whole group of heads. With too few groups for the threads,
 * it is instead one block's query gradient, or one tile's key and value gradients: that computes
 * the weights twice, but takes each sum in the same order. */
#include "backend/cpu/claims/attention.h"

#include <math.h>
#include <string.h>

/* Beyond this, the saved log-sum-exp has lost the sum to rounding, so the statistics are
 * recomputed. */
#define MAX_PRECISE_LSE 1024

/* The matmuls in a task of each kind. */
enum { WHOLE_PRODUCTS = 5, SPLIT_PRODUCTS = 7 };
enum { Y = KN_ATTENTION_V + 1, LSE, Y_GRADIENT };

typedef struct gradient_work {
    kn_attention attention;
    float *query_rows, *g_rows, *g_columns, *y_columns, *score_gradients;
    float *query_sums, *key_sums, *value_sums;
    float means[KN_TILE_QUERIES]; /* of the weights' gradients, under the weights */
} gradient_work;

static gradient_work begin(const kn_cpu_kernel *plan, const kn_cpu_launch *launch,
                           const kn_worker *worker) {
    gradient_work work = {.attention = kn_attention_begin(plan, launch, worker)};
    kn_attention *at = &work.attention;
    work.query_rows = kn_attention_reserve(at, KN_TILE_QUERIES, at->pitch);
    work.g_rows = kn_attention_reserve(at, KN_TILE_QUERIES, at->pitch);
    work.g_columns = kn_attention_reserve(at, at->value_width, KN_TILE_QUERIES);
    work.y_columns = kn_attention_reserve(at, at->value_width, KN_TILE_QUERIES);
    work.score_gradients = kn_attention_reserve(at, KN_TILE_KEYS, KN_TILE_QUERIES);
    work.query_sums = kn_attention_reserve(at, at->width, KN_TILE_QUERIES);
    work.key_sums = kn_attention_reserve(at, at->keys, at->pitch);
    work.value_sums = kn_attention_reserve(at, at->keys, at->pitch);
    return work;
}

static void find_statistics(kn_attention *at) {
    float lse[KN_TILE_QUERIES] = {0};
    kn_attention_copy(at, KN_LOAD_COLUMNS, LSE, at->head, at->block, lse);
    bool is_precise = true;
    for (int i = 0; i < at->tile.queries; i++)
        is_precise &= !isfinite(lse[i]) || fabsf(lse[i]) <= MAX_PRECISE_LSE;
    for (int64_t tile = kn_attention_first_tile(at);
         !is_precise && kn_attention_tile_keys(at, tile).count > 0; tile++) {
        kn_attention_score(at, kn_attention_tile_keys(at, tile));
        at->plan->isa->fold_scores(&at->tile, NULL, 0);
    }
    for (int i = 0; i < at->tile.queries; i++) {
        if (!is_precise && isfinite(lse[i])) continue;
        at->tile.largest[i] = lse[i];
        at->tile.total[i] = 1;
    }
}

static void enter_block(gradient_work *work, int64_t head, int64_t block) {
    kn_attention *at = &work->attention;
    kn_attention_enter_block(at, head, block);
    kn_attention_copy(at, KN_LOAD_ROWS, KN_ATTENTION_Q, head, at->block, work->query_rows);
    kn_attention_copy(at, KN_LOAD_ROWS, Y_GRADIENT, head, at->block, work->g_rows);
    kn_attention_copy(at, KN_LOAD_COLUMNS, Y_GRADIENT, head, at->block, work->g_columns);
    kn_attention_copy(at, KN_LOAD_COLUMNS, Y, head, at->block, work->y_columns);
    float means[KN_TILE_QUERIES] = {0};
    for (int64_t start = 0; start < at->value_width * KN_TILE_QUERIES; start += KN_TILE_QUERIES) {
        for (int i = 0; i < KN_TILE_QUERIES; i++)
            means[i] += work->g_columns[start + i] * work->y_columns[start + i];
    }
    memcpy(work->means, means, sizeof means);
    find_statistics(at);
}

static int first_output(const kn_attention *at) {
    return at->plan->kernel->claim->input_count;
}

static int64_t tile_count(const kn_attention *at) {
    return kn_ceil_div(at->keys, KN_TILE_KEYS);
}

/* The query's gradient needs all tiles. */
static void visit_block(gradient_work *work, kn_position_run tiles, bool for_query, bool for_keys) {
    kn_attention *at = &work->attention;
    memset(work->query_sums, 0, (size_t)at->width * KN_TILE_QUERIES * sizeof(float));
    for (int64_t tile = KN_MAX(tiles.start, kn_attention_first_tile(at));
         tile < tiles.start + tiles.count; tile++) {
        const kn_position_run keys = kn_attention_tile_keys(at, tile);
        if (keys.count <= 0) break;
        float *gradients = work->score_gradients;
        kn_attention_score(at, keys);
        kn_rows_by_columns(at, gradients, at->value_rows, keys, work->g_columns, at->value_width);
        kn_attention_drop(at, keys, gradients);
        at->plan->isa->differentiate_scores(&at->tile, gradients, work->means);
        if (for_query)
            kn_add_to_columns(at, work->query_sums, at->width, at->key_rows, keys, gradients);
        if (!for_keys) continue;
        kn_add_to_rows(at, work->key_sums, keys, at->width, work->query_rows, gradients);
        kn_attention_drop(at, keys, at->tile.scores);
        kn_add_to_rows(at, work->value_sums, keys, at->value_width, work->g_rows, at->tile.scores);
    }
    if (for_query)
        kn_attention_copy(at, KN_STORE_COLUMNS, first_output(at), at->head, at->block,
                          work->query_sums);
}

static void visit_group(gradient_work *work, int64_t group, kn_position_run tiles,
                        bool for_queries) {
    const kn_attention *at = &work->attention;
    const int64_t heads = at->heads / at->groups, first = tiles.start * KN_TILE_KEYS;
    const kn_position_run keys = {first, KN_MIN(tiles.count * KN_TILE_KEYS, at->keys - first)};
    float *sums[] = {work->key_sums + first * at->pitch, work->value_sums + first * at->pitch};
    for (int i = 0; i < 2; i++)
        memset(sums[i], 0, (size_t)(keys.count * at->pitch) * sizeof(float));
    for (int64_t head = group * heads; head < (group + 1) * heads; head++) {
        for (int64_t block = 0; block < at->query_blocks; block++) {
            enter_block(work, head, block);
            visit_block(work, tiles, for_queries, true);
        }
    }
    for (int i = 0; i < 2; i++)
        kn_attention_copy(at, KN_STORE_ROWS, first_output(at) + 1 + i, group, keys, sums[i]);
}

static void group_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    gradient_work work = begin(launch->plan, launch, worker);
    for (int64_t task; kn_next_task(worker, &task);)
        visit_group(&work, task, (kn_position_run){0, tile_count(&work.attention)}, true);
}

static void tile_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    gradient_work work = begin(launch->plan, launch, worker);
    const int64_t tiles = tile_count(&work.attention);
    for (int64_t task; kn_next_task(worker, &task);)
        visit_group(&work, task / tiles, (kn_position_run){task % tiles, 1}, false);
}

static void block_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    gradient_work work = begin(launch->plan, launch, worker);
    const int64_t blocks = work.attention.query_blocks;
    for (int64_t task; kn_next_task(worker, &task);) {
        enter_block(&work, task / blocks, task % blocks);
        visit_block(&work, (kn_position_run){0, tile_count(&work.attention)}, true, false);
    }
}

static void run_gradient(kn_cpu_launch *launch) {
    const kn_attention at = kn_attention_begin(launch->plan, NULL, NULL);
    const int threads = launch->plan->threads;
    const int64_t groups = at.batch * at.groups, tiles = tile_count(&at);
    if (WHOLE_PRODUCTS * kn_ceil_div(groups, threads) * tiles <=
        SPLIT_PRODUCTS * kn_ceil_div(groups * tiles, threads)) {
        kn_launch_job(launch, threads, groups, group_tasks);
        return;
    }
    kn_launch_job(launch, threads, groups * tiles, tile_tasks);
    kn_launch_job(launch, threads, at.batch * at.heads * at.query_blocks, block_tasks);
}

static kn_status plan_gradient(kn_cpu_kernel *plan) {
    const gradient_work work = begin(plan, NULL, NULL);
    plan->scratch_bytes = work.attention.scratch_bytes;
    kn_plan_threads(plan, WHOLE_PRODUCTS * kn_attention_cycles(&work.attention));
    plan->run = run_gradient;
    return KN_OK;
}

const kn_cpu_claimant kn_cpu_attention_gradient = {kn_attention_suits_tiles, plan_gradient};
