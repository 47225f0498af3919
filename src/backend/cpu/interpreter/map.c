/* Runs elementwise kernels and row kernels (softmax, norms) on the interpreter. Their tiles are
 * independent, so threads simply share them out. */
#include "backend/cpu/kernel.h"
#include "base/error.h"

static void map_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    kn_cpu_frame frame;
    kn_launch_frame(launch, worker, &frame);
    for (int64_t task; kn_next_task(worker, &task);)
        kn_frame_map(&frame, kn_piece(task, plan->task_size, plan->kernel->count), NULL);
}

static void run_map(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    kn_launch_job(launch, plan->threads, kn_ceil_div(plan->kernel->count, plan->task_size),
                  map_tasks);
}

kn_status kn_plan_map(kn_cpu_kernel *plan) {
    KN_TRY(kn_plan_program(plan, KN_TILE));
    const double cycles = plan->program.cost * (double)plan->kernel->count;
    const int64_t grain = (int64_t)kn_round_up((size_t)plan->program.grain, KN_BLOCK);
    plan->task_size = grain * kn_task_size(kn_ceil_div(plan->kernel->count, grain), cycles,
                                           kn_plan_threads(plan, cycles));
    plan->run = run_map;
    return KN_OK;
}

static int64_t rows_in_tile(int64_t extent) {
    return KN_MAX(1, KN_TILE / extent);
}

static void row_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_reduction_shape shape = plan->kernel->reduction;
    const int64_t tile_rows = rows_in_tile(shape.extent);
    kn_cpu_frame frame;
    kn_launch_frame(launch, worker, &frame);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run rows = kn_piece(task, plan->task_size, shape.outer);
        for (int64_t done = 0; done < rows.count; done += tile_rows) {
            const int64_t first = rows.start + done, count = KN_MIN(tile_rows, rows.count - done);
            kn_set_span(&frame, KN_LEVEL_REDUCED, (kn_position_run){first, count});
            kn_set_span(&frame, KN_LEVEL_FULL,
                        (kn_position_run){first * shape.extent, count * shape.extent});
            frame.fold = (kn_fold){count, shape.extent, 1, true};
            kn_frame_run(&frame, KN_CPU_BODY);
        }
    }
}

static void run_row(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    kn_launch_job(launch, plan->threads,
                  kn_ceil_div(plan->kernel->reduction.outer, plan->task_size), row_tasks);
}

kn_status kn_plan_row(kn_cpu_kernel *plan) {
    const kn_reduction_shape shape = plan->kernel->reduction;
    const int64_t row_room = (int64_t)kn_round_up((size_t)shape.extent, KN_BLOCK);
    KN_TRY(kn_plan_program(plan, KN_MAX(KN_TILE, row_room)));
    const double cycles = plan->program.cost * (double)plan->kernel->count;
    const int64_t tile_rows = rows_in_tile(shape.extent);
    plan->task_size = tile_rows * kn_task_size(kn_ceil_div(shape.outer, tile_rows), cycles,
                                               kn_plan_threads(plan, cycles));
    plan->run = run_row;
    return KN_OK;
}
