/* A scatter with too few lanes for its threads, as one pass of a radix sort. Threads first sort
 * chunks of the sources into buckets, which are ranges of the destination. Then each bucket's owner
 * applies its part of every chunk, in order. Rounds of this keep the workspace in cache. */
#include "backend/cpu/scatter/scatter.h"

#include <string.h>

#define MIN_CHUNK_RUNS 128
#define MAX_CHUNK_RUNS 8192
#define MAX_STAGED_BYTES (256 << 10)

/* Several for each thread even out indices that cluster; more would each hold too little. */
#define BUCKETS_PER_THREAD 6
#define MAX_BUCKETS 512

/* Or threads would take cache lines from each other, prefetched ones included. */
#define MIN_BUCKET_BYTES 256

/* One chunk in the shared workspace. Its places, their offsets or single values, and its staged
 * sources follow. */
typedef struct sorted_chunk {
    const char *values;
    int32_t ends[MAX_BUCKETS]; /* of the buckets */
} sorted_chunk;

#define CHUNK_HEADER_BYTES kn_round_up(sizeof(sorted_chunk), KN_ALIGNMENT)

static size_t list_bytes(const kn_partition *partition) {
    return kn_round_up((size_t)partition->chunk_runs * sizeof(int64_t), KN_ALIGNMENT);
}

static sorted_chunk *chunk_at(const kn_scatter_work *work, int64_t number) {
    return (sorted_chunk *)(work->launch->shared +
                            (size_t)number * work->plan->partition.chunk_bytes);
}

enum { PLACES, ITEMS, STAGING };

static void *part_of(const kn_scatter_work *work, sorted_chunk *chunk, int part) {
    return (char *)chunk + CHUNK_HEADER_BYTES + (size_t)part * list_bytes(&work->plan->partition);
}

/* `next` is where each bucket starts, and then where it ends. */
static inline void distribute(int64_t *to_places, char *to_items, const int64_t *places,
                              const char *items, size_t size, int32_t *next, int shift,
                              int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const size_t at = (size_t)next[places[i] >> shift]++;
        to_places[at] = places[i];
        memcpy(to_items + at * size, items + (size_t)i * size, size);
    }
}

static void sort_chunk(kn_scatter_work *work, sorted_chunk *chunk, kn_position_run runs) {
    const kn_scatter_plan *plan = work->plan;
    const kn_partition partition = plan->partition;
    int64_t *places = (int64_t *)work->scratch;
    int64_t *offsets = (int64_t *)(work->scratch + list_bytes(&partition));
    kn_find_places(work, places, runs);
    const char *values = kn_find_sources(work, offsets, part_of(work, chunk, STAGING), runs,
                                         (kn_position_run){0, plan->run});
    int32_t next[MAX_BUCKETS] = {0};
    for (int64_t i = 0; i < runs.count; i++) next[places[i] >> partition.shift]++;
    for (int32_t bucket = 0, start = 0; bucket < partition.buckets; bucket++) {
        const int32_t count = next[bucket];
        next[bucket] = start;
        start += count;
    }
    int64_t *sorted = part_of(work, chunk, PLACES);
    char *to = part_of(work, chunk, ITEMS);
    const char *items = plan->run > 1 ? (const char *)offsets : values;
    switch (plan->run > 1 ? sizeof *offsets : plan->size) {
    case 2: distribute(sorted, to, places, items, 2, next, partition.shift, runs.count); break;
    case 4: distribute(sorted, to, places, items, 4, next, partition.shift, runs.count); break;
    default: distribute(sorted, to, places, items, 8, next, partition.shift, runs.count); break;
    }
    chunk->values = values;
    memcpy(chunk->ends, next, (size_t)partition.buckets * sizeof *next);
}

static void sort_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_position_run *round = launch->argument;
    kn_scatter_work work;
    kn_scatter_begin(&work, launch, worker);
    for (int64_t task; kn_next_task(worker, &task);) {
        kn_position_run runs = kn_piece(task, work.plan->partition.chunk_runs, round->count);
        runs.start += round->start;
        sort_chunk(&work, chunk_at(&work, task), runs);
    }
}

static kn_scatter_batch bucket_of(const kn_scatter_work *work, int64_t number, int64_t bucket) {
    const kn_scatter_plan *plan = work->plan;
    sorted_chunk *chunk = chunk_at(work, number);
    const int32_t start = bucket ? chunk->ends[bucket - 1] : 0;
    const char *items = part_of(work, chunk, ITEMS);
    return (kn_scatter_batch){.places = (const int64_t *)part_of(work, chunk, PLACES) + start,
                              .offsets = (const int64_t *)items + start,
                              .values = plan->run > 1 ? chunk->values
                                                      : items + (size_t)start * plan->size,
                              .count = chunk->ends[bucket] - start,
                              .columns = {0, plan->run}};
}

static void bucket_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_position_run *round = launch->argument;
    kn_scatter_work work;
    kn_scatter_begin(&work, launch, worker);
    const kn_partition *partition = &work.plan->partition;
    const int64_t chunks = kn_ceil_div(round->count, partition->chunk_runs);
    for (int64_t bucket; kn_next_task(worker, &bucket);) {
        /* The lists are in other cores' caches. */
        for (int64_t i = 0; i < chunks; i++) {
            const kn_scatter_batch batch = bucket_of(&work, i, bucket);
            const size_t bytes = (size_t)batch.count * sizeof(int64_t);
            kn_prefetch_row((const char *)batch.places, bytes);
            kn_prefetch_row(work.plan->run > 1 ? (const char *)batch.offsets : batch.values, bytes);
        }
        if (round->start == 0)
            kn_copy_base(&work, kn_piece(bucket, work.plan->run << partition->shift,
                                         launch->plan->kernel->count));
        for (int64_t i = 0; i < chunks; i++) {
            const kn_scatter_batch batch = bucket_of(&work, i, bucket);
            if (batch.count) kn_combine_batch(&work, &batch);
        }
    }
}

void kn_run_partitioned_scatter(kn_cpu_launch *launch) {
    const kn_cpu_kernel *cpu = launch->plan;
    const kn_partition *partition = &cpu->scatter->partition;
    const int64_t round_runs = partition->chunks * partition->chunk_runs;
    for (int64_t i = 0; i * round_runs < cpu->scatter->runs; i++) {
        const kn_position_run round = kn_piece(i, round_runs, cpu->scatter->runs);
        launch->argument = &round;
        kn_launch_job(launch, cpu->threads, kn_ceil_div(round.count, partition->chunk_runs),
                      sort_tasks);
        kn_launch_job(launch, cpu->threads, partition->buckets, bucket_tasks);
        launch->argument = NULL;
    }
}

kn_partition kn_choose_partition(const kn_cpu_kernel *cpu, int threads) {
    const kn_scatter_plan *plan = cpu->scatter;
    const int64_t places = cpu->kernel->count / plan->run;
    const int64_t run_bytes = plan->run * (int64_t)plan->size;
    const int64_t most =
        kn_is_staged(plan) ? KN_MIN(MAX_CHUNK_RUNS, MAX_STAGED_BYTES / run_bytes) : MAX_CHUNK_RUNS;
    if (most == 0) return (kn_partition){0};
    const int64_t share =
        KN_MAX(kn_ceil_div(plan->runs, threads), KN_MIN(MIN_CHUNK_RUNS, plan->runs));
    kn_partition partition = {.chunk_runs = kn_even_piece(share, most, 1)};
    partition.chunks = KN_MIN(threads, kn_ceil_div(plan->runs, partition.chunk_runs));
    const int64_t buckets = KN_MIN(BUCKETS_PER_THREAD * (int64_t)threads, MAX_BUCKETS);
    while (run_bytes << partition.shift < MIN_BUCKET_BYTES || buckets << partition.shift < places)
        partition.shift++;
    partition.buckets = kn_ceil_div(places, INT64_C(1) << partition.shift);
    const size_t staged = kn_is_staged(plan) ? (size_t)(partition.chunk_runs * run_bytes) : 0;
    partition.scratch_bytes = 2 * list_bytes(&partition);
    partition.chunk_bytes =
        CHUNK_HEADER_BYTES + 2 * list_bytes(&partition) + kn_round_up(staged, KN_ALIGNMENT);
    return partition;
}
