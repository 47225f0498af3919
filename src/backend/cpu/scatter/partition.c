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

/* So many runs of a round show which part of the destination it goes to. */
#define SAMPLES 16

/* Bucket i has 1 << shift places from first + (i << shift) on. The first and the last also have
 * all that lie beyond them. */
typedef struct bucket_range {
    int64_t first, count;
    int shift;
} bucket_range;

typedef struct scatter_round {
    kn_position_run runs;
    bucket_range buckets;
    bool copies_base; /* then the buckets cover the destination */
} scatter_round;

/* One chunk in the shared workspace. Its places, their offsets or single values, and its staged
 * sources follow. */
typedef struct sorted_chunk {
    const char *values;
    int32_t ends[MAX_BUCKETS]; /* of the buckets */
} sorted_chunk;

#define CHUNK_HEADER_BYTES kn_round_up(sizeof(sorted_chunk), KN_ALIGNMENT)

static bucket_range cut_into_buckets(const kn_scatter_plan *plan, kn_position_run places,
                                     int threads) {
    const int64_t most = KN_MIN(BUCKETS_PER_THREAD * (int64_t)threads, MAX_BUCKETS);
    int shift = 0;
    while ((plan->run * (int64_t)plan->size) << shift < MIN_BUCKET_BYTES ||
           most << shift < places.count)
        shift++;
    return (bucket_range){places.start, kn_ceil_div(places.count, INT64_C(1) << shift), shift};
}

static inline int64_t bucket_of(bucket_range buckets, int64_t place) {
    return KN_MIN(KN_MAX(place - buckets.first, 0) >> buckets.shift, buckets.count - 1);
}

static kn_position_run all_places(const kn_cpu_kernel *cpu) {
    return (kn_position_run){0, cpu->kernel->count / cpu->scatter->run};
}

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
                              const char *items, size_t size, int32_t *next, bucket_range buckets,
                              int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        const size_t at = (size_t)next[bucket_of(buckets, places[i])]++;
        to_places[at] = places[i];
        memcpy(to_items + at * size, items + (size_t)i * size, size);
    }
}

static void sort_chunk(kn_scatter_work *work, sorted_chunk *chunk, kn_position_run runs,
                       bucket_range buckets) {
    const kn_scatter_plan *plan = work->plan;
    int64_t *places = (int64_t *)work->scratch;
    int64_t *offsets = (int64_t *)(work->scratch + list_bytes(&plan->partition));
    kn_find_places(work->launch, places, runs);
    const char *values = kn_find_sources(work, offsets, part_of(work, chunk, STAGING), runs,
                                         (kn_position_run){0, plan->run});
    int32_t next[MAX_BUCKETS] = {0};
    for (int64_t i = 0; i < runs.count; i++) next[bucket_of(buckets, places[i])]++;
    for (int32_t bucket = 0, start = 0; bucket < buckets.count; bucket++) {
        const int32_t count = next[bucket];
        next[bucket] = start;
        start += count;
    }
    int64_t *sorted = part_of(work, chunk, PLACES);
    char *to = part_of(work, chunk, ITEMS);
    const char *items = plan->run > 1 ? (const char *)offsets : values;
    switch (plan->run > 1 ? sizeof *offsets : plan->size) {
    case 2: distribute(sorted, to, places, items, 2, next, buckets, runs.count); break;
    case 4: distribute(sorted, to, places, items, 4, next, buckets, runs.count); break;
    default: distribute(sorted, to, places, items, 8, next, buckets, runs.count); break;
    }
    chunk->values = values;
    memcpy(chunk->ends, next, (size_t)buckets.count * sizeof *next);
}

static void sort_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const scatter_round *round = launch->argument;
    kn_scatter_work work;
    kn_scatter_begin(&work, launch, worker);
    for (int64_t task; kn_next_task(worker, &task);) {
        kn_position_run runs = kn_piece(task, work.plan->partition.chunk_runs, round->runs.count);
        runs.start += round->runs.start;
        sort_chunk(&work, chunk_at(&work, task), runs, round->buckets);
    }
}

static kn_scatter_batch batch_of(const kn_scatter_work *work, int64_t number, int64_t bucket) {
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
    const scatter_round *round = launch->argument;
    kn_scatter_work work;
    kn_scatter_begin(&work, launch, worker);
    const kn_partition *partition = &work.plan->partition;
    const int64_t chunks = kn_ceil_div(round->runs.count, partition->chunk_runs);
    for (int64_t bucket; kn_next_task(worker, &bucket);) {
        /* The lists are in other cores' caches. */
        for (int64_t i = 0; i < chunks; i++) {
            const kn_scatter_batch batch = batch_of(&work, i, bucket);
            const size_t bytes = (size_t)batch.count * sizeof(int64_t);
            kn_prefetch_row((const char *)batch.places, bytes);
            kn_prefetch_row(work.plan->run > 1 ? (const char *)batch.offsets : batch.values, bytes);
        }
        if (round->copies_base)
            kn_copy_base(&work, kn_piece(bucket, work.plan->run << round->buckets.shift,
                                         launch->plan->kernel->count));
        for (int64_t i = 0; i < chunks; i++) {
            const kn_scatter_batch batch = batch_of(&work, i, bucket);
            if (batch.count) kn_combine_batch(&work, &batch);
        }
    }
}

/* Sorted indices, as a graph's often are, give each round only a small part of the destination. A
 * wrong guess costs time, and changes no result. */
static kn_position_run likely_places(const kn_cpu_launch *launch, kn_position_run runs) {
    const kn_position_run all = all_places(launch->plan);
    if (runs.count == launch->plan->scatter->runs) return all;
    int64_t lowest = all.count, highest = 0;
    for (int64_t i = 0, place; i < SAMPLES; i++) {
        kn_find_places(launch, &place,
                       (kn_position_run){runs.start + i * (runs.count - 1) / (SAMPLES - 1), 1});
        lowest = KN_MIN(lowest, place);
        highest = KN_MAX(highest, place);
    }
    return 2 * (highest - lowest) < all.count ? (kn_position_run){lowest, highest - lowest + 1}
                                              : all;
}

static void run_round(kn_cpu_launch *launch, const scatter_round *round) {
    const kn_cpu_kernel *cpu = launch->plan;
    const int64_t chunks = kn_ceil_div(round->runs.count, cpu->scatter->partition.chunk_runs);
    launch->argument = round;
    if (chunks) kn_launch_job(launch, cpu->threads, chunks, sort_tasks);
    kn_launch_job(launch, cpu->threads, round->buckets.count, bucket_tasks);
    launch->argument = NULL;
}

void kn_run_partitioned_scatter(kn_cpu_launch *launch) {
    const kn_cpu_kernel *cpu = launch->plan;
    const kn_scatter_plan *plan = cpu->scatter;
    const kn_position_run all = all_places(cpu);
    const int64_t round_runs = plan->partition.chunks * plan->partition.chunk_runs;
    for (int64_t i = 0; i * round_runs < plan->runs; i++) {
        const kn_position_run runs = kn_piece(i, round_runs, plan->runs);
        const kn_position_run places = likely_places(launch, runs);
        const bool covers_all = places.count == all.count;
        if (i == 0 && !covers_all)
            run_round(launch,
                      &(scatter_round){{0, 0}, cut_into_buckets(plan, all, cpu->threads), true});
        run_round(launch, &(scatter_round){runs, cut_into_buckets(plan, places, cpu->threads),
                                           i == 0 && covers_all});
    }
}

kn_partition kn_choose_partition(const kn_cpu_kernel *cpu, int threads) {
    const kn_scatter_plan *plan = cpu->scatter;
    const int64_t run_bytes = plan->run * (int64_t)plan->size;
    const int64_t most =
        kn_is_staged(plan) ? KN_MIN(MAX_CHUNK_RUNS, MAX_STAGED_BYTES / run_bytes) : MAX_CHUNK_RUNS;
    if (most == 0) return (kn_partition){0};
    const int64_t share =
        KN_MAX(kn_ceil_div(plan->runs, threads), KN_MIN(MIN_CHUNK_RUNS, plan->runs));
    kn_partition partition = {.chunk_runs = kn_even_piece(share, most, 1)};
    partition.chunks = KN_MIN(threads, kn_ceil_div(plan->runs, partition.chunk_runs));
    partition.buckets = cut_into_buckets(plan, all_places(cpu), threads).count;
    const size_t staged = kn_is_staged(plan) ? (size_t)(partition.chunk_runs * run_bytes) : 0;
    partition.scratch_bytes = 2 * list_bytes(&partition);
    partition.chunk_bytes =
        CHUNK_HEADER_BYTES + 2 * list_bytes(&partition) + kn_round_up(staged, KN_ALIGNMENT);
    return partition;
}
