/* Attention for a few queries and many keys, split over the keys as in Flash-Decoding. A task takes
 * one chunk of a group's keys and values, which it reads once for all the group's heads. A second
 * pass merges the chunks. The shape alone sets the chunks, and so the order of each sum. */
#include "backend/cpu/claims/attention.h"

#include <math.h>
#include <string.h>

#define CHUNK_KEYS 256
#define BLOCK_ROWS 32

/* Keys or values that must be converted or padded pass through the L1 cache, so many at a time. */
#define STAGED_KEYS 32

/* In floats, the widest vector. */
#define SLACK 16

#define CYCLES_PER_ELEMENT 0.2

enum { Q = KN_ATTENTION_Q, K = KN_ATTENTION_K, V = KN_ATTENTION_V };

/* A row is one query of one head. Those of a group are cut into blocks. */
typedef struct decoding {
    kn_attention attention;
    int64_t rows, blocks, chunks;
    float *queries, *staged, *scores, *bias, *sums;
    int64_t *ones, *score_rows;
} decoding;

/* The row stride of the scores and the bias. */
#define SCORE_PITCH (CHUNK_KEYS + SLACK)

static decoding begin(const kn_cpu_kernel *plan, const kn_cpu_launch *launch,
                      const kn_worker *worker) {
    decoding work = {.attention = kn_attention_describe(plan, launch, worker)};
    kn_attention *at = &work.attention;
    work.rows = at->heads / at->groups * at->queries;
    work.blocks = kn_ceil_div(work.rows, BLOCK_ROWS);
    work.chunks = kn_ceil_div(at->keys, CHUNK_KEYS);
    const int64_t rows = KN_MIN(work.rows, BLOCK_ROWS);
    work.queries = kn_attention_reserve(at, rows, at->pitch);
    work.staged = kn_attention_reserve(at, STAGED_KEYS, at->pitch);
    work.scores = kn_attention_reserve(at, rows, SCORE_PITCH);
    work.bias = kn_attention_reserve(at, rows, SCORE_PITCH);
    work.sums = kn_attention_reserve(at, rows, at->pitch);
    work.ones = kn_attention_multiples(at, 1, STAGED_KEYS);
    work.score_rows = kn_attention_multiples(at, SCORE_PITCH, rows);
    return work;
}

/* What one chunk gives one row: a weight is exp(score - largest). */
typedef struct partial_result {
    float largest, total;
    float sums[];
} partial_result;

static size_t partial_bytes(const decoding *work) {
    return sizeof(partial_result) + (size_t)work->attention.value_width * sizeof(float);
}

/* `row` is counted over the batch, here and below. */
static partial_result *partial_of(const decoding *work, int64_t row, int64_t chunk) {
    return (partial_result *)(work->attention.launch->shared +
                              (size_t)(row * work->chunks + chunk) * partial_bytes(work));
}

static const char *row_in(const kn_attention *at, int tensor, int64_t row) {
    return kn_attention_row(at, tensor, row / at->queries, row % at->queries);
}

/* Fills in a row's bias, with -inf for what it does not see, and widens `seen` to what it does. */
static void load_bias(const kn_attention *at, float *bias, int64_t row, kn_position_run keys,
                      int64_t seen[2]) {
    const int64_t query = row % at->queries - keys.start;
    int64_t first = KN_MAX(query - at->band.before, 0);
    int64_t end = KN_MIN(query + at->band.after + 1, keys.count);
    if (first >= end) first = end = 0;
    for (int64_t i = 0; i < first; i++) bias[i] = -INFINITY;
    for (int64_t i = end; i < keys.count + SLACK; i++) bias[i] = -INFINITY;
    if (at->extras.bias) {
        const kn_claim_tensor *tensor = &at->tensors[at->extras.bias];
        const int64_t step = tensor->strides[3], size = (int64_t)kn_dtype_size(tensor->dtype);
        kn_load_floats(at->plan->isa, bias + first,
                       row_in(at, at->extras.bias, row) + (keys.start + first) * step * size,
                       tensor->dtype, (kn_grid){1, end - first, 0, 1, 0, step, sizeof(float)});
    } else {
        memset(bias + first, 0, (size_t)(end - first) * sizeof *bias);
    }
    while (first < end && bias[end - 1] == -INFINITY) end--;
    while (first < end && bias[first] == -INFINITY) first++;
    if (first == end) return;
    seen[0] = KN_MIN(seen[0], first);
    seen[1] = KN_MAX(seen[1], end);
}

static void load_rows(const kn_attention *at, float *to, int tensor, int64_t head,
                      kn_position_run rows) {
    const int64_t width = at->tensors[tensor].dims[3];
    kn_attention_copy(at, KN_LOAD_ROWS, tensor, head, rows, to);
    for (int64_t i = 0; width % at->plan->isa->lanes && i < rows.count; i++)
        memset(to + i * at->pitch + width, 0, (size_t)(at->pitch - width) * sizeof *to);
}

/* Keys or values as f32 in whole vectors, and their stride. */
static const float *rows_of(const decoding *work, int index, int64_t group, kn_position_run keys,
                            int64_t *stride) {
    const kn_attention *at = &work->attention;
    const kn_claim_tensor *tensor = &at->tensors[index];
    const bool is_usable = tensor->dtype == KN_F32 && tensor->strides[3] == 1 &&
                           tensor->dims[3] % at->plan->isa->lanes == 0;
    *stride = is_usable ? tensor->strides[2] : at->pitch;
    if (is_usable) return (const float *)kn_attention_row(at, index, group, keys.start);
    load_rows(at, work->staged, index, group, keys);
    return work->staged;
}

static kn_position_run next_keys(kn_position_run keys, int64_t done) {
    return (kn_position_run){keys.start + done, KN_MIN(STAGED_KEYS, keys.count - done)};
}

static void score(const decoding *work, int64_t group, kn_position_run rows, kn_position_run keys) {
    const kn_attention *at = &work->attention;
    for (int64_t i = 0, row = rows.start; i < rows.count; i++, row++)
        load_rows(at, work->queries + i * at->pitch, Q, row / at->queries,
                  (kn_position_run){row % at->queries, 1});
    kn_key_block block = {.queries = work->queries,
                          .rows = rows.count,
                          .width = at->width,
                          .pitch = at->pitch,
                          .score_stride = SCORE_PITCH};
    for (int64_t done = 0; done < keys.count; done += STAGED_KEYS) {
        const kn_position_run some = next_keys(keys, done);
        block.keys = rows_of(work, K, group, some, &block.key_stride);
        block.key_count = some.count;
        block.scores = work->scores + done;
        at->plan->isa->score_keys(&block);
    }
}

static void sum_values(const decoding *work, int64_t group, int64_t rows, kn_position_run keys) {
    const kn_attention *at = &work->attention;
    kn_product_block block = {.c = work->sums,
                              .row_offsets = work->score_rows,
                              .depth_offsets = work->ones,
                              .c_row_stride = at->pitch,
                              .rows = rows};
    for (int64_t done = 0; done < keys.count; done += STAGED_KEYS) {
        const kn_position_run some = next_keys(keys, done);
        block.a = work->scores + done;
        block.b = rows_of(work, V, group, some, &block.b_row_stride);
        block.depth = some.count;
        block.adds_to_c = done > 0;
        kn_attention_multiply(at, &block, at->value_width);
    }
}

/* Skips the keys at either end that no row sees, as the unused part of a cache. */
static void attend(const decoding *work, int64_t group, kn_position_run rows, int64_t chunk) {
    const kn_attention *at = &work->attention;
    kn_position_run keys = kn_piece(chunk, CHUNK_KEYS, at->keys);
    int64_t seen[2] = {keys.count, 0};
    for (int64_t i = 0; i < rows.count; i++)
        load_bias(at, work->bias + i * SCORE_PITCH, rows.start + i, keys, seen);
    keys = (kn_position_run){keys.start + seen[0], KN_MAX(seen[1] - seen[0], 0)};
    score(work, group, rows, keys);
    for (int64_t i = 0; i < rows.count; i++) {
        kn_score_row row = {.scores = work->scores + i * SCORE_PITCH,
                            .bias = work->bias + i * SCORE_PITCH + seen[0],
                            .keys = keys.count,
                            .scale = at->tile.scale,
                            .softcap = at->tile.softcap};
        at->plan->isa->weigh_keys(&row);
        *partial_of(work, rows.start + i, chunk) = (partial_result){row.largest, row.total};
    }
    sum_values(work, group, rows.count, keys);
    for (int64_t i = 0; keys.count && i < rows.count; i++)
        memcpy(partial_of(work, rows.start + i, chunk)->sums, work->sums + i * at->pitch,
               (size_t)at->value_width * sizeof(float));
}

static void merge(const decoding *work, int64_t row) {
    const kn_attention *at = &work->attention;
    const int64_t width = at->value_width;
    float largest = -INFINITY, total = 0, *restrict sums = work->sums;
    for (int64_t chunk = 0; chunk < work->chunks; chunk++)
        largest = KN_MAX(largest, partial_of(work, row, chunk)->largest);
    memset(sums, 0, (size_t)width * sizeof *sums);
    for (int64_t chunk = 0; chunk < work->chunks; chunk++) {
        const partial_result *part = partial_of(work, row, chunk);
        if (part->total == 0) continue;
        const float decay = part->largest == largest ? 1 : expf(part->largest - largest);
        total += decay * part->total;
        for (int64_t i = 0; i < width; i++) sums[i] += decay * part->sums[i];
    }
    const float share = total == 0 ? 0 : 1 / total;
    float lse = kn_log_sum_exp(largest, total);
    for (int64_t i = 0; i < width; i++) sums[i] *= share;
    const int y = at->plan->kernel->claim->input_count;
    const kn_position_run query = {row % at->queries, 1};
    kn_attention_copy(at, KN_STORE_ROWS, y, row / at->queries, query, sums);
    kn_attention_copy(at, KN_STORE_ROWS, y + 1, row / at->queries, query, &lse);
}

static void chunk_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const decoding work = begin(launch->plan, launch, worker);
    for (int64_t task; kn_next_task(worker, &task);) {
        const int64_t chunk = task / work.blocks % work.chunks;
        const int64_t group = task / work.blocks / work.chunks;
        kn_position_run rows = kn_piece(task % work.blocks, BLOCK_ROWS, work.rows);
        rows.start += group * work.rows;
        attend(&work, group, rows, chunk);
        for (int64_t i = 0; work.chunks == 1 && i < rows.count; i++) merge(&work, rows.start + i);
    }
}

static void merge_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const decoding work = begin(launch->plan, launch, worker);
    for (int64_t row; kn_next_task(worker, &row);) merge(&work, row);
}

static void run_decoding(kn_cpu_launch *launch) {
    const decoding work = begin(launch->plan, NULL, NULL);
    const int64_t groups = work.attention.batch * work.attention.groups;
    kn_launch_job(launch, launch->plan->threads, groups * work.blocks * work.chunks, chunk_tasks);
    if (work.chunks > 1)
        kn_launch_job(launch, launch->plan->threads, groups * work.rows, merge_tasks);
}

kn_status kn_plan_decoding(kn_cpu_kernel *plan) {
    const decoding work = begin(plan, NULL, NULL);
    const kn_attention *at = &work.attention;
    const int64_t groups = at->batch * at->groups;
    const double elements = (double)(groups * at->keys) * (double)(at->width + at->value_width);
    plan->scratch_bytes = at->scratch_bytes;
    plan->shared_bytes = (uint64_t)(groups * work.rows * work.chunks) * partial_bytes(&work);
    kn_plan_threads(plan, elements * CYCLES_PER_ELEMENT + 2 * kn_attention_cycles(at));
    plan->run = run_decoding;
    return KN_OK;
}
