/* Runs reductions on the interpreter. A long reduced axis is cut into chunks, whose partial results
 * are combined pairwise. The cuts depend on the shape alone, so every sum has a fixed order at any
 * thread count. */
#include "backend/cpu/kernel.h"
#include "base/error.h"

#include <math.h>
#include <string.h>

/* The extent is cut into chunks when it has more tiles than LONG_EXTENT, for accuracy, or when
 * there are fewer than ENOUGH_BLOCKS blocks of results to share out. */
#define LONG_EXTENT 1024
#define ENOUGH_BLOCKS 32
#define MIN_CHUNK_TILES 16

/* The results [outers][columns], which are consecutive reduced positions. */
typedef struct result_block {
    kn_position_run outers, columns, positions;
} result_block;

static int64_t block_count(const kn_cpu_kernel *plan) {
    const kn_reduction_shape shape = plan->kernel->reduction;
    return kn_ceil_div(shape.outer, plan->reduce.task_outers) *
           kn_ceil_div(shape.inner, plan->reduce.columns);
}

static result_block block_at(const kn_cpu_kernel *plan, int64_t index) {
    const kn_reduction_shape shape = plan->kernel->reduction;
    const int64_t across = kn_ceil_div(shape.inner, plan->reduce.columns);
    const kn_position_run outers = kn_piece(index / across, plan->reduce.task_outers, shape.outer);
    const kn_position_run columns = kn_piece(index % across, plan->reduce.columns, shape.inner);
    return (result_block){
        outers,
        columns,
        {outers.start * shape.inner + columns.start, outers.count * columns.count}};
}

static void accumulate(const kn_cpu_kernel *plan, kn_cpu_frame *frame, result_block block,
                       kn_position_run rows) {
    const kn_reduction_shape shape = plan->kernel->reduction;
    const kn_reduce_plan *cut = &plan->reduce;
    kn_set_span(frame, KN_LEVEL_REDUCED, block.positions);
    for (int64_t outer = 0; outer < block.outers.count; outer += cut->outers) {
        frame->fold_offset = outer * block.columns.count;
        for (int64_t row = 0; row < rows.count; row += cut->rows) {
            const kn_fold fold = {KN_MIN(cut->outers, block.outers.count - outer),
                                  KN_MIN(cut->rows, rows.count - row), block.columns.count,
                                  row == 0};
            const int64_t line = (block.outers.start + outer) * shape.extent + rows.start + row;
            frame->fold = fold;
            kn_set_span(frame, KN_LEVEL_FULL,
                        (kn_position_run){line * shape.inner + block.columns.start,
                                          fold.outers * fold.rows * fold.columns});
            kn_frame_run(frame, KN_CPU_BODY);
        }
    }
}

/* The shared memory holds the partial results, as [reduction][chunk][reduced position]. */
static uint64_t partial_bytes(const kn_cpu_kernel *plan, const kn_cpu_step *fold) {
    const kn_reduction_shape shape = plan->kernel->reduction;
    return kn_aligned_bytes(plan->reduce.chunks * shape.outer * shape.inner, fold->size);
}

/* The fold after `step`, or the first for NULL; NULL after the last. */
static const kn_cpu_step *next_fold(const kn_vector_program *program, const kn_cpu_step *step) {
    const kn_cpu_step *end = program->steps + program->phase_start[KN_CPU_FINISH];
    for (step = step ? step + 1 : program->steps; step < end; step++) {
        if (step->run == kn_step_fold) return step;
    }
    return NULL;
}

static void save_partials(const kn_cpu_launch *launch, const kn_cpu_frame *frame,
                          result_block block, int64_t chunk) {
    const kn_cpu_kernel *plan = launch->plan;
    const int64_t results = plan->kernel->reduction.outer * plan->kernel->reduction.inner;
    char *partials = launch->shared;
    for (const kn_cpu_step *fold = NULL; (fold = next_fold(&plan->program, fold));) {
        memcpy(partials + (chunk * results + block.positions.start) * fold->size,
               frame->values[fold->result], (size_t)block.positions.count * fold->size);
        partials += partial_bytes(plan, fold);
    }
}

static void reduce_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_reduce_plan *cut = &plan->reduce;
    const int64_t blocks = block_count(plan);
    kn_cpu_frame frame;
    kn_launch_frame(launch, worker, &frame);
    for (int64_t task; kn_next_task(worker, &task);) {
        const result_block block = block_at(plan, task % blocks);
        const int64_t chunk = task / blocks;
        accumulate(plan, &frame, block,
                   kn_piece(chunk, cut->chunk_rows, plan->kernel->reduction.extent));
        if (cut->chunks == 1)
            kn_frame_run(&frame, KN_CPU_FINISH);
        else
            save_partials(launch, &frame, block, chunk);
    }
}

/* Combines neighbours, then neighbouring pairs and so on, into the first chunk's place. */
static void combine_chunks(const kn_cpu_step *fold, char *first, int64_t chunks,
                           int64_t chunk_bytes, int64_t count) {
    const kn_fold one_row = {1, 1, count, false};
    for (int64_t gap = 1; gap < chunks; gap *= 2) {
        for (int64_t chunk = 0; chunk + gap < chunks; chunk += 2 * gap) {
            fold->fold(first + chunk * chunk_bytes, first + (chunk + gap) * chunk_bytes, &one_row,
                       fold->instruction->combine);
        }
    }
}

static void finish_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    const int64_t results = plan->kernel->reduction.outer * plan->kernel->reduction.inner;
    kn_cpu_frame frame;
    kn_launch_frame(launch, worker, &frame);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run positions = kn_piece(task, KN_TILE, results);
        char *partials = launch->shared;
        for (const kn_cpu_step *fold = NULL; (fold = next_fold(&plan->program, fold));) {
            char *first = partials + positions.start * fold->size;
            combine_chunks(fold, first, plan->reduce.chunks, results * fold->size, positions.count);
            frame.moves[fold->result] = -1;
            frame.values[fold->result] =
                memcpy(frame.scratch + fold->home, first, (size_t)positions.count * fold->size);
            partials += partial_bytes(plan, fold);
        }
        kn_set_span(&frame, KN_LEVEL_REDUCED, positions);
        kn_frame_run(&frame, KN_CPU_FINISH);
    }
}

static void run_reduce(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    const int64_t results = plan->kernel->reduction.outer * plan->kernel->reduction.inner;
    kn_launch_job(launch, plan->threads, block_count(plan) * plan->reduce.chunks, reduce_tasks);
    if (plan->reduce.chunks > 1)
        kn_launch_job(launch, plan->threads, kn_ceil_div(results, KN_TILE), finish_tasks);
}

/* As many of `count` items of `size` positions as fit a tile; whole blocks if that is possible. */
static int64_t fit_in_tile(int64_t size, int64_t count) {
    const int64_t most = KN_MAX(1, KN_TILE / size);
    if (count <= most) return count;
    for (int64_t items = most; items > most / 2; items--) {
        if (items * size % KN_BLOCK == 0) return items;
    }
    return most;
}

static kn_reduce_plan cut_reduction(kn_reduction_shape shape) {
    kn_reduce_plan cut = {.columns = KN_MIN(shape.inner, KN_TILE), .chunk_rows = shape.extent};
    cut.rows = fit_in_tile(shape.inner, shape.extent);
    cut.outers = fit_in_tile(shape.extent * shape.inner, shape.outer);
    const int64_t tiles = kn_ceil_div(shape.extent, cut.rows);
    const int64_t blocks = shape.outer * kn_ceil_div(shape.inner, cut.columns);
    if (tiles > LONG_EXTENT || blocks < ENOUGH_BLOCKS)
        cut.chunk_rows = cut.rows * KN_MAX(MIN_CHUNK_TILES, (int64_t)sqrt((double)tiles));
    cut.chunks = kn_ceil_div(shape.extent, cut.chunk_rows);
    return cut;
}

kn_status kn_plan_reduce(kn_cpu_kernel *plan) {
    const kn_reduction_shape shape = plan->kernel->reduction;
    KN_TRY(kn_plan_program(plan, KN_TILE));
    const double cycles = plan->program.cost * (double)plan->kernel->count;
    kn_reduce_plan *cut = &plan->reduce;
    *cut = cut_reduction(shape);
    const int64_t wanted =
        kn_task_size(kn_ceil_div(shape.outer, cut->outers), cycles, kn_plan_threads(plan, cycles));
    cut->task_outers = cut->outers * KN_MIN(wanted, KN_TILE / (cut->outers * cut->columns));
    if (cut->chunks > 1) {
        for (const kn_cpu_step *fold = NULL; (fold = next_fold(&plan->program, fold));)
            plan->shared_bytes += partial_bytes(plan, fold);
    }
    plan->run = run_reduce;
    return KN_OK;
}
