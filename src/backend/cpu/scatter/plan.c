/* Chooses how threads share a scatter, and runs it by lanes. A lane is one line of the destination
 * along the indexed axis, so a task that owns whole lanes needs no sort. */
#include "backend/cpu/scatter/scatter.h"
#include "base/error.h"

/* Narrower pieces of a row would make threads share cache lines. */
#define MIN_TASK_COLUMNS 64

#define STAGED_ELEMENTS 2048

/* So much of the base is copied at once, and is still in cache when its sources come. */
#define COPIED_ELEMENTS 8192

#define CYCLES_PER_RUN 3.0
#define CYCLES_PER_MISS 10.0
#define CYCLES_PER_ELEMENT 0.4
#define CYCLES_TO_SORT 7.0
#define CYCLES_PER_ROUND 10000.0

typedef struct lane_scratch {
    int64_t places[KN_TILE], offsets[KN_TILE], staging[STAGED_ELEMENTS];
} lane_scratch;

static void scatter_runs(kn_scatter_work *work, kn_position_run runs, kn_position_run columns) {
    lane_scratch *scratch = (lane_scratch *)work->scratch;
    const bool is_staged = kn_is_staged(work->plan);
    const int64_t width = is_staged ? KN_MIN(columns.count, STAGED_ELEMENTS) : columns.count;
    const int64_t most = is_staged ? KN_MIN(STAGED_ELEMENTS / width, KN_TILE) : KN_TILE;
    for (int64_t done = 0; done < runs.count; done += most) {
        const kn_position_run some = {runs.start + done, KN_MIN(most, runs.count - done)};
        kn_find_places(work->launch, scratch->places, some);
        for (int64_t i = 0; i * width < columns.count; i++) {
            kn_position_run piece = kn_piece(i, width, columns.count);
            piece.start += columns.start;
            const char *values =
                kn_find_sources(work, scratch->offsets, (char *)scratch->staging, some, piece);
            kn_combine_batch(work, &(kn_scatter_batch){scratch->places, scratch->offsets, values,
                                                       some.count, piece});
        }
    }
}

/* `columns` are whole runs, unless a line is one run. */
static void scatter_lanes(kn_scatter_work *work, kn_position_run outers, kn_position_run columns) {
    const kn_scatter_shape *shape = &work->launch->plan->kernel->scatter;
    const int64_t inner = shape->inner, run = work->plan->run, across = inner / run;
    const kn_position_run rows = {outers.start * shape->extent, outers.count * shape->extent};
    const kn_position_run lines = {outers.start * shape->sources, outers.count * shape->sources};
    const kn_position_run whole = {0, run};
    if (columns.count == inner) {
        kn_copy_base(work, (kn_position_run){rows.start * inner, rows.count * inner});
        scatter_runs(work, (kn_position_run){lines.start * across, lines.count * across}, whole);
        return;
    }
    for (int64_t i = 0; shape->base_buffer != shape->destination_buffer && i < rows.count; i++)
        kn_copy_base(work,
                     (kn_position_run){(rows.start + i) * inner + columns.start, columns.count});
    if (across == 1) scatter_runs(work, lines, columns);
    for (int64_t i = 0; across > 1 && i < lines.count; i++) {
        const int64_t first = (lines.start + i) * across + columns.start / run;
        scatter_runs(work, (kn_position_run){first, columns.count / run}, whole);
    }
}

static int64_t task_outers(const kn_cpu_kernel *cpu) {
    return KN_MAX(1, cpu->task_size / cpu->kernel->scatter.inner);
}

static int64_t tasks_across(const kn_cpu_kernel *cpu) {
    return kn_ceil_div(cpu->kernel->scatter.inner, cpu->task_size);
}

static int64_t lane_task_count(const kn_cpu_kernel *cpu) {
    return kn_ceil_div(cpu->kernel->scatter.outer, task_outers(cpu)) * tasks_across(cpu);
}

static void lane_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *cpu = launch->plan;
    const kn_scatter_shape *shape = &cpu->kernel->scatter;
    const int64_t step = shape->base_buffer == shape->destination_buffer
                             ? shape->outer
                             : kn_ceil_div(COPIED_ELEMENTS, shape->extent * shape->inner);
    kn_scatter_work work;
    kn_scatter_begin(&work, launch, worker);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run outers =
            kn_piece(task / tasks_across(cpu), task_outers(cpu), shape->outer);
        const kn_position_run columns =
            kn_piece(task % tasks_across(cpu), cpu->task_size, shape->inner);
        for (int64_t done = 0; done < outers.count; done += step) {
            const kn_position_run some = {outers.start + done, KN_MIN(step, outers.count - done)};
            scatter_lanes(&work, some, columns);
        }
    }
}

static void run_by_lanes(kn_cpu_launch *launch) {
    kn_launch_job(launch, launch->plan->threads, lane_task_count(launch->plan), lane_tasks);
}

/* Alone, a thread has no use for the sort. */
static void run_partitioned(kn_cpu_launch *launch) {
    (launch->works_alone ? run_by_lanes : kn_run_partitioned_scatter)(launch);
}

/* In cycles: what any thread can do, and what only a destination's owner can. */
typedef struct scatter_cost {
    double finding, applying;
} scatter_cost;

static scatter_cost estimate_cost(const kn_cpu_kernel *cpu) {
    const kn_scatter_plan *plan = cpu->scatter;
    const kn_scatter_shape *shape = &cpu->kernel->scatter;
    const double runs = (double)plan->runs, elements = runs * (double)plan->run;
    const bool misses =
        shape->extent * shape->inner >= KN_MIN_PREFETCHED_TABLE_BYTES / (int64_t)plan->size;
    const int64_t copied = shape->base_buffer == shape->destination_buffer ? 0 : cpu->kernel->count;
    return (scatter_cost){elements * (cpu->program.cost + kn_is_staged(plan) * CYCLES_PER_ELEMENT),
                          (elements + (double)copied) * CYCLES_PER_ELEMENT +
                              runs * (CYCLES_PER_RUN + misses * CYCLES_PER_MISS)};
}

/* Pieces of a line are as wide as they can be, since each reads every index again. */
static int64_t lanes_in_task(const kn_cpu_kernel *cpu, double cycles, int threads) {
    const kn_scatter_shape *shape = &cpu->kernel->scatter;
    const int64_t pieces =
        kn_ceil_div(shape->outer > 1 ? 4 * (int64_t)threads : threads, shape->outer);
    if (pieces == 1 || kn_is_balanced(shape->outer, threads))
        return shape->inner * kn_task_size(shape->outer, cycles, threads);
    const int64_t run = cpu->scatter->run;
    const int64_t multiple =
        run == shape->inner ? MIN_TASK_COLUMNS : run * kn_ceil_div(MIN_TASK_COLUMNS, run);
    return KN_MIN(kn_ceil_div(kn_ceil_div(shape->inner, pieces), multiple) * multiple,
                  shape->inner);
}

/* The part of the work that the busiest thread does. */
static double largest_share(int64_t tasks, int threads) {
    return (double)kn_ceil_div(tasks, threads) / (double)tasks;
}

static double partitioned_cycles(const kn_scatter_plan *plan, scatter_cost cost, int threads) {
    const kn_partition *partition = &plan->partition;
    const int64_t rounds = kn_ceil_div(plan->runs, partition->chunks * partition->chunk_runs);
    return (cost.finding + (double)plan->runs * CYCLES_TO_SORT) / (double)partition->chunks +
           cost.applying * largest_share(partition->buckets, threads) +
           (double)rounds * CYCLES_PER_ROUND;
}

kn_status kn_plan_scatter(kn_cpu_kernel *cpu) {
    KN_TRY(kn_plan_sources(cpu));
    kn_scatter_plan *plan = cpu->scatter;
    const scatter_cost cost = estimate_cost(cpu);
    const double cycles = cost.finding + cost.applying;
    const int threads = kn_plan_threads(cpu, cycles);
    cpu->task_size = lanes_in_task(cpu, cycles, threads);
    cpu->run = run_by_lanes;
    size_t scratch_bytes = sizeof(lane_scratch);
    plan->partition = kn_choose_partition(cpu, threads);
    if (plan->partition.chunks && partitioned_cycles(plan, cost, threads) <
                                      cycles * largest_share(lane_task_count(cpu), threads)) {
        cpu->run = run_partitioned;
        cpu->task_size = cpu->kernel->scatter.outer * cpu->kernel->scatter.inner;
        cpu->shared_bytes = (uint64_t)plan->partition.chunks * plan->partition.chunk_bytes;
        scratch_bytes = KN_MAX(scratch_bytes, plan->partition.scratch_bytes);
    } else {
        cpu->threads = (int)KN_MIN(threads, lane_task_count(cpu));
    }
    cpu->scratch_bytes += scratch_bytes;
    return KN_OK;
}
