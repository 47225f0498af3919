/* Rounds the rows that multiply a quantized weight to 16-bit integers, with a scale for each group,
 * before the GEMM or GEMV runs. They lie at the end of the shared memory. */
#include "backend/cpu/product/contraction.h"

#define CYCLES_PER_GROUP 24.0

static int64_t group_count(const kn_kernel *kernel) {
    return kernel->matmul.m * kernel->matmul.k / KN_QUANTIZED_GROUP;
}

static uint64_t scale_bytes(const kn_kernel *kernel) {
    return kn_aligned_bytes(group_count(kernel), sizeof(float));
}

uint64_t kn_rounded_bytes(const kn_kernel *kernel) {
    return scale_bytes(kernel) +
           kn_aligned_bytes(group_count(kernel) * KN_QUANTIZED_GROUP, sizeof(int16_t));
}

float *kn_rounded_scales(const kn_cpu_launch *launch) {
    return (float *)(launch->shared + launch->plan->shared_bytes -
                     kn_rounded_bytes(launch->plan->kernel));
}

static int16_t *rounded_integers(const kn_cpu_launch *launch) {
    return (int16_t *)((char *)kn_rounded_scales(launch) + scale_bytes(launch->plan->kernel));
}

static void round_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_kernel *kernel = launch->plan->kernel;
    const int64_t task_groups = *(const int64_t *)launch->argument;
    const float *x = (const float *)launch->buffers[kernel->matmul.a.buffer];
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run groups = kn_piece(task, task_groups, group_count(kernel));
        const int64_t first = groups.start * KN_QUANTIZED_GROUP;
        launch->plan->isa->round_groups(rounded_integers(launch) + first,
                                        kn_rounded_scales(launch) + groups.start, x + first,
                                        groups.count, kernel->encoded.quantized_bits);
    }
}

const char *kn_round_rows(kn_cpu_launch *launch) {
    const int64_t groups = group_count(launch->plan->kernel);
    const double cycles = CYCLES_PER_GROUP * (double)groups;
    const int threads = kn_threads_for(cycles, launch->plan->threads);
    const int64_t task_groups = kn_task_size(groups, cycles, threads);
    launch->argument = &task_groups;
    kn_launch_job(launch, threads, kn_ceil_div(groups, task_groups), round_tasks);
    launch->argument = NULL;
    return (const char *)rounded_integers(launch);
}
