/* Packs attention's operands into tiles and multiplies them with the GEMM micro-kernel, for both
 * passes, and runs the forward pass with an online softmax. A task is one block of queries. */
#include "backend/cpu/claims/attention.h"

#include <string.h>

/* With fewer queries most lanes would idle, and wider rows leave the L1 cache. */
#define MIN_QUERIES 8
#define MAX_WIDTH 256

/* With fewer, a row's softmax and merge cost more than its products. */
#define MIN_KEYS_PER_QUERY 8

#define BLOCK_COLUMNS 64
#define PRODUCTS_PER_CYCLE 12.0

enum { Q = KN_ATTENTION_Q, K = KN_ATTENTION_K, V = KN_ATTENTION_V };

static bool fits(const kn_claim *claim) {
    const kn_claim_tensor *q = &claim->tensors[Q], *v = &claim->tensors[V];
    return q->dtype != KN_F64 && KN_MAX(q->dims[3], v->dims[3]) <= MAX_WIDTH;
}

/* Copying the operands into tiles pays only if there are at least as many scores. */
bool kn_attention_suits_tiles(const kn_claim *claim) {
    const kn_claim_tensor *q = &claim->tensors[Q], *v = &claim->tensors[V];
    const int64_t queries = q->dims[2], keys = v->dims[2], width = KN_MAX(q->dims[3], v->dims[3]);
    return fits(claim) && queries >= MIN_QUERIES && queries * keys >= width * (queries + keys);
}

static bool suits_decoding(const kn_claim *claim) {
    const int64_t queries = claim->tensors[Q].dims[2], keys = claim->tensors[V].dims[2];
    return fits(claim) && queries <= MIN_QUERIES && keys >= MIN_KEYS_PER_QUERY * queries &&
           !kn_claimed_attention_extras(claim).kept;
}

static void *reserve_bytes(kn_attention *work, size_t bytes) {
    char *start = work->scratch ? work->scratch + work->scratch_bytes : NULL;
    work->scratch_bytes += (bytes + KN_ALIGNMENT - 1) / KN_ALIGNMENT * KN_ALIGNMENT;
    return start;
}

float *kn_attention_reserve(kn_attention *work, int64_t rows, int64_t pitch) {
    return reserve_bytes(work, (size_t)((rows + KN_MAX_STRIP) * pitch) * sizeof(float));
}

int64_t *kn_attention_multiples(kn_attention *work, int64_t step, int64_t count) {
    count += KN_MAX_STRIP;
    int64_t *list = reserve_bytes(work, (size_t)count * sizeof *list);
    for (int64_t i = 0; list && i < count; i++) list[i] = i * step;
    return list;
}

kn_attention kn_attention_describe(const kn_cpu_kernel *plan, const kn_cpu_launch *launch,
                                   const kn_worker *worker) {
    const kn_claim *claim = plan->kernel->claim;
    const int64_t *q = claim->tensors[Q].dims, *v = claim->tensors[V].dims,
                  lanes = plan->isa->lanes;
    return (kn_attention){.plan = plan,
                          .launch = launch,
                          .scratch = launch ? kn_scratch_of(launch, worker) : NULL,
                          .tensors = claim->tensors,
                          .extras = kn_claimed_attention_extras(claim),
                          .band = kn_claimed_attention_band(claim),
                          .batch = q[0],
                          .heads = q[1],
                          .groups = v[1],
                          .queries = q[2],
                          .keys = v[2],
                          .width = q[3],
                          .value_width = v[3],
                          .query_blocks = kn_ceil_div(q[2], KN_TILE_QUERIES),
                          .pitch = kn_ceil_div(KN_MAX(q[3], v[3]), lanes) * lanes,
                          .packed_group = -1,
                          .tile.scale = (float)claim->settings[KN_ATTENTION_SCALE],
                          .tile.softcap = (float)claim->settings[KN_ATTENTION_SOFTCAP]};
}

kn_attention kn_attention_begin(const kn_cpu_kernel *plan, const kn_cpu_launch *launch,
                                const kn_worker *worker) {
    kn_attention work = kn_attention_describe(plan, launch, worker);
    work.ones = kn_attention_multiples(&work, 1, KN_MAX(work.pitch, KN_TILE_QUERIES));
    work.pitches = kn_attention_multiples(&work, work.pitch, KN_TILE_KEYS);
    work.tile_rows = kn_attention_multiples(&work, KN_TILE_QUERIES, KN_TILE_KEYS);
    work.key_rows = kn_attention_reserve(&work, work.keys, work.pitch);
    work.value_rows = kn_attention_reserve(&work, work.keys, work.pitch);
    work.query_columns = kn_attention_reserve(&work, work.width, KN_TILE_QUERIES);
    work.tile.scores = kn_attention_reserve(&work, KN_TILE_KEYS, KN_TILE_QUERIES);
    if (work.extras.bias)
        work.tile.bias = kn_attention_reserve(&work, KN_TILE_KEYS, KN_TILE_QUERIES);
    work.tile.largest = reserve_bytes(&work, KN_TILE_QUERIES * sizeof(float));
    work.tile.total = reserve_bytes(&work, KN_TILE_QUERIES * sizeof(float));
    return work;
}

double kn_attention_cycles(const kn_attention *work) {
    return (double)(work->batch * work->heads * work->queries) * (double)work->keys *
           (double)work->pitch / PRODUCTS_PER_CYCLE;
}

char *kn_attention_row(const kn_attention *work, int tensor, int64_t head, int64_t row) {
    const int64_t heads = work->tensors[tensor].dims[1], *stride = work->tensors[tensor].strides;
    return kn_claim_data(work->launch, tensor) +
           (head / heads * stride[0] + head % heads * stride[1] + row * stride[2]) *
               (int64_t)kn_dtype_size(work->tensors[tensor].dtype);
}

/* Into dense rows. */
static void widen_grid(const kn_isa *isa, float *to, const uint16_t *from, const kn_grid *grid,
                       kn_dtype dtype) {
    int64_t offsets[KN_TILE_QUERIES];
    for (int64_t i = 0; i < KN_MIN(KN_TILE_QUERIES, grid->rows); i++)
        offsets[i] = i * grid->from_row;
    for (int64_t row = 0; row < grid->rows; row += KN_TILE_QUERIES) {
        isa->recode[KN_AS_F32][dtype == KN_F16 ? KN_AS_F16 : KN_AS_BF16](
            &(kn_recoding){.to = (char *)(to + row * grid->to_row),
                           .from = (const char *)(from + row * grid->from_row),
                           .offsets = offsets,
                           .lines = KN_MIN(KN_TILE_QUERIES, grid->rows - row),
                           .count = grid->columns,
                           .step = grid->from_column,
                           .to_stride = grid->to_row * (int64_t)sizeof *to});
    }
}

/* Halves are converted along their rows, so a transpose goes through a block of floats. */
void kn_load_floats(const kn_isa *isa, float *to, const char *from, kn_dtype dtype, kn_grid grid) {
    if (dtype == KN_F32) {
        isa->copy_grid(to, from, &grid);
        return;
    }
    if (grid.to_column == 1) {
        widen_grid(isa, to, (const uint16_t *)from, &grid, dtype);
        return;
    }
    float block[KN_TILE_QUERIES * BLOCK_COLUMNS];
    for (int64_t done = 0; done < grid.columns; done += BLOCK_COLUMNS) {
        const int64_t columns = KN_MIN(BLOCK_COLUMNS, grid.columns - done);
        widen_grid(
            isa, block, (const uint16_t *)from + done * grid.from_column,
            &(kn_grid){grid.rows, columns, columns, 1, grid.from_row, grid.from_column, grid.size},
            dtype);
        isa->copy_grid(
            to + done * grid.to_column, block,
            &(kn_grid){grid.rows, columns, grid.to_row, grid.to_column, columns, 1, grid.size});
    }
}

static void store_floats(const kn_isa *isa, char *to, const float *from, kn_dtype dtype,
                         kn_grid grid) {
    if (dtype == KN_F32) {
        isa->copy_grid(to, from, &grid);
        return;
    }
    if (grid.from_column == 1) {
        isa->narrow_grid((uint16_t *)to, from, &grid, dtype);
        return;
    }
    float block[KN_TILE_QUERIES * BLOCK_COLUMNS];
    for (int64_t done = 0; done < grid.columns; done += BLOCK_COLUMNS) {
        const int64_t columns = KN_MIN(BLOCK_COLUMNS, grid.columns - done);
        isa->copy_grid(
            block, from + done * grid.from_column,
            &(kn_grid){grid.rows, columns, columns, 1, grid.from_row, grid.from_column, grid.size});
        isa->narrow_grid(
            (uint16_t *)to + done * grid.to_column, block,
            &(kn_grid){grid.rows, columns, grid.to_row, grid.to_column, columns, 1, grid.size},
            dtype);
    }
}

void kn_attention_copy(const kn_attention *work, kn_attention_move move, int tensor, int64_t head,
                       kn_position_run rows, float *packed) {
    const kn_claim_tensor *shape = &work->tensors[tensor];
    const bool is_transposed = move == KN_LOAD_COLUMNS || move == KN_STORE_COLUMNS;
    const int64_t columns = shape->rank == 4 ? shape->dims[3] : 1, *stride = &shape->strides[2];
    const int64_t down = is_transposed ? 1 : work->pitch,
                  across = is_transposed ? KN_TILE_QUERIES : 1;
    char *data = kn_attention_row(work, tensor, head, rows.start);
    if (move == KN_LOAD_ROWS || move == KN_LOAD_COLUMNS) {
        kn_load_floats(
            work->plan->isa, packed, data, shape->dtype,
            (kn_grid){rows.count, columns, down, across, stride[0], stride[1], sizeof(float)});
    } else {
        store_floats(
            work->plan->isa, data, packed, shape->dtype,
            (kn_grid){rows.count, columns, stride[0], stride[1], down, across, sizeof(float)});
    }
}

void kn_attention_enter_block(kn_attention *work, int64_t head, int64_t block) {
    const int64_t group = head / (work->heads / work->groups);
    if (group != work->packed_group) {
        const kn_position_run keys = {0, work->keys};
        kn_attention_copy(work, KN_LOAD_ROWS, K, group, keys, work->key_rows);
        kn_attention_copy(work, KN_LOAD_ROWS, V, group, keys, work->value_rows);
        work->packed_group = group;
    }
    work->head = head;
    work->block = kn_piece(block, KN_TILE_QUERIES, work->queries);
    work->tile.queries = (int)work->block.count;
    kn_attention_copy(work, KN_LOAD_COLUMNS, Q, head, work->block, work->query_columns);
    for (int i = 0; i < KN_TILE_QUERIES; i++) {
        work->tile.largest[i] = -INFINITY;
        work->tile.total[i] = 0;
    }
}

int64_t kn_attention_first_tile(const kn_attention *work) {
    return KN_MAX(work->block.start - work->band.before, 0) / KN_TILE_KEYS;
}

/* The micro-kernel writes pairs of rows, so only the very last key may end an odd number. */
kn_position_run kn_attention_tile_keys(const kn_attention *work, int64_t tile) {
    const int64_t seen = work->block.start + work->block.count + work->band.after;
    return kn_piece(tile, KN_TILE_KEYS, KN_MIN(seen + seen % 2, work->keys));
}

void kn_attention_score(kn_attention *work, kn_position_run keys) {
    kn_score_tile *tile = &work->tile;
    tile->keys = (int)keys.count;
    const int64_t diagonal = work->block.start - keys.start;
    tile->earliest = (int)KN_MAX(diagonal - work->band.before, -2 * (int64_t)KN_TILE_QUERIES);
    tile->latest = (int)KN_MIN(diagonal + work->band.after, KN_TILE_KEYS);
    kn_rows_by_columns(work, tile->scores, work->key_rows, keys, work->query_columns, work->width);
    if (!work->extras.bias) return;
    const kn_claim_tensor *bias = &work->tensors[work->extras.bias];
    const int64_t *stride = &bias->strides[2];
    const char *first = kn_attention_row(work, work->extras.bias, work->head, work->block.start) +
                        keys.start * stride[1] * (int64_t)kn_dtype_size(bias->dtype);
    kn_load_floats(work->plan->isa, tile->bias, first, bias->dtype,
                   (kn_grid){tile->queries, keys.count, 1, KN_TILE_QUERIES, stride[0], stride[1],
                             sizeof(float)});
}

void kn_attention_drop(const kn_attention *work, kn_position_run keys, float *tile) {
    if (!work->extras.kept) return;
    const int64_t *stride = &work->tensors[work->extras.kept].strides[2];
    const uint32_t *kept =
        (const uint32_t *)kn_attention_row(work, work->extras.kept, work->head, work->block.start);
    uint32_t words[KN_TILE_QUERIES] = {0};
    for (int64_t key = 0; key < keys.count; key += KN_KEYS_IN_WORD) {
        const int64_t word = (keys.start + key) / KN_KEYS_IN_WORD;
        for (int64_t i = 0; i < work->block.count; i++)
            words[i] = kept[i * stride[0] + word * stride[1]];
        work->plan->isa->drop_scores(tile + key * KN_TILE_QUERIES, words,
                                     (int)KN_MIN(keys.count - key, KN_KEYS_IN_WORD),
                                     (float)work->extras.kept_scale);
    }
}

void kn_attention_multiply(const kn_attention *work, kn_product_block *block, int64_t columns) {
    const kn_isa *isa = work->plan->isa;
    block->vectors = kn_ceil_div(columns, isa->lanes);
    block->b_panel_stride = (int64_t)isa->panel_vectors * isa->lanes;
    block->strip = kn_strip_rows(isa, block->vectors);
    isa->multiply(block);
}

static void multiply(const kn_attention *work, kn_product_block block, int64_t columns,
                     int64_t pitch) {
    block.b_row_stride = block.c_row_stride = pitch;
    kn_attention_multiply(work, &block, columns);
}

void kn_rows_by_columns(const kn_attention *work, float *tile, const float *rows,
                        kn_position_run keys, const float *columns, int64_t width) {
    multiply(work,
             (kn_product_block){.a = rows + keys.start * work->pitch,
                                .b = columns,
                                .c = tile,
                                .row_offsets = work->pitches,
                                .depth_offsets = work->ones,
                                .rows = keys.count,
                                .depth = width},
             work->block.count, KN_TILE_QUERIES);
}

void kn_add_to_columns(const kn_attention *work, float *columns, int64_t width, const float *rows,
                       kn_position_run keys, const float *tile) {
    multiply(work,
             (kn_product_block){.a = rows + keys.start * work->pitch,
                                .b = tile,
                                .c = columns,
                                .row_offsets = work->ones,
                                .depth_offsets = work->pitches,
                                .rows = width,
                                .depth = keys.count,
                                .adds_to_c = true},
             work->block.count, KN_TILE_QUERIES);
}

void kn_add_to_rows(const kn_attention *work, float *rows, kn_position_run keys, int64_t width,
                    const float *query_rows, const float *tile) {
    multiply(work,
             (kn_product_block){.a = tile,
                                .b = query_rows,
                                .c = rows + keys.start * work->pitch,
                                .row_offsets = work->tile_rows,
                                .depth_offsets = work->ones,
                                .rows = keys.count,
                                .depth = work->block.count,
                                .adds_to_c = true},
             width, work->pitch);
}

static void store_results(const kn_attention *work, float *sums) {
    const int y = work->plan->kernel->claim->input_count;
    float shares[KN_TILE_QUERIES] = {0}, lse[KN_TILE_QUERIES];
    for (int i = 0; i < work->tile.queries; i++) {
        const float total = work->tile.total[i];
        shares[i] = total == 0 ? 0 : 1 / total;
        lse[i] = kn_log_sum_exp(work->tile.largest[i], total);
    }
    for (int64_t row = 0; row < work->value_width; row++)
        for (int i = 0; i < KN_TILE_QUERIES; i++) sums[row * KN_TILE_QUERIES + i] *= shares[i];
    kn_attention_copy(work, KN_STORE_COLUMNS, y, work->head, work->block, sums);
    kn_attention_copy(work, KN_STORE_COLUMNS, y + 1, work->head, work->block, lse);
}

static float *reserve_sums(kn_attention *work) {
    return kn_attention_reserve(work, work->value_width, KN_TILE_QUERIES);
}

static void forward_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    kn_attention work = kn_attention_begin(launch->plan, launch, worker);
    float *sums = reserve_sums(&work);
    for (int64_t task; sums && kn_next_task(worker, &task);) {
        kn_attention_enter_block(&work, task / work.query_blocks, task % work.query_blocks);
        memset(sums, 0, (size_t)work.value_width * KN_TILE_QUERIES * sizeof *sums);
        const int64_t first = kn_attention_first_tile(&work);
        for (int64_t tile = first;; tile++) {
            const kn_position_run keys = kn_attention_tile_keys(&work, tile);
            if (keys.count <= 0) break;
            kn_attention_score(&work, keys);
            work.plan->isa->fold_scores(&work.tile, sums, tile > first ? work.value_width : 0);
            kn_attention_drop(&work, keys, work.tile.scores);
            kn_add_to_columns(&work, sums, work.value_width, work.value_rows, keys,
                              work.tile.scores);
        }
        store_results(&work, sums);
    }
}

static void run_forward(kn_cpu_launch *launch) {
    const kn_attention work = kn_attention_begin(launch->plan, NULL, NULL);
    kn_launch_job(launch, launch->plan->threads, work.batch * work.heads * work.query_blocks,
                  forward_tasks);
}

static bool accepts_forward(const kn_claim *claim) {
    return kn_attention_suits_tiles(claim) || suits_decoding(claim);
}

static kn_status plan_forward(kn_cpu_kernel *plan) {
    if (!kn_attention_suits_tiles(plan->kernel->claim)) return kn_plan_decoding(plan);
    kn_attention work = kn_attention_begin(plan, NULL, NULL);
    reserve_sums(&work);
    plan->scratch_bytes = work.scratch_bytes;
    kn_plan_threads(plan, 2 * kn_attention_cycles(&work));
    plan->run = run_forward;
    return KN_OK;
}

const kn_cpu_claimant kn_cpu_attention = {accepts_forward, plan_forward};
