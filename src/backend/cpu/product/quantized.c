/* Matmul of a few rows by an int8 or int4 weight (KN_CLAIM_QUANTIZED_PRODUCT), which is never
 * expanded to floats. A task reads a run of the weight's rows. */
#include "kernel/quantized.h"

#include "backend/cpu/kernel.h"

/* With more, it is faster to dequantize the whole weight once. */
#define MAX_ROWS 128

/* A task's weights stay in the L2 cache while the rows of x pass. */
#define TASK_BYTES 131072

#define PRODUCTS_PER_CYCLE 12.0

static bool accepts(const kn_claim *claim) {
    return kn_is_thin_quantized(claim, MAX_ROWS);
}

/* The shared memory holds the scales of x, then its integers. */
static size_t scale_bytes(const kn_quantized_shape *shape) {
    return kn_round_up((size_t)(shape->m * shape->k / KN_QUANTIZED_GROUP) * sizeof(float),
                       KN_ALIGNMENT);
}

static int16_t *rounded_x(const kn_cpu_launch *launch, const kn_quantized_shape *shape) {
    return (int16_t *)(launch->shared + scale_bytes(shape));
}

static void product_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_quantized_shape shape = kn_quantized_shape_of(plan->kernel->claim);
    const int8_t *bytes = (const int8_t *)kn_claim_data(launch, KN_QUANTIZED_WORDS);
    const float *scales = (const float *)kn_claim_data(launch, KN_QUANTIZED_SCALES);
    float *y = (float *)kn_claim_data(launch, KN_QUANTIZED_Y);
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run columns = kn_piece(task, plan->task_size, shape.n);
        plan->isa->multiply_quantized(
            &(kn_quantized_block){.x = rounded_x(launch, &shape),
                                  .x_scales = (const float *)launch->shared,
                                  .bytes = bytes + columns.start * (shape.k * shape.bits / 8),
                                  .scales = scales + columns.start * (shape.k / shape.block),
                                  .y = y + columns.start,
                                  .rows = shape.m,
                                  .columns = columns.count,
                                  .depth = shape.k,
                                  .block = shape.block,
                                  .blocks = shape.k / shape.block,
                                  .y_stride = shape.n,
                                  .bits = shape.bits});
    }
}

static void run_product(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_quantized_shape shape = kn_quantized_shape_of(plan->kernel->claim);
    plan->isa->round_groups(rounded_x(launch, &shape), (float *)launch->shared,
                            (const float *)kn_claim_data(launch, KN_QUANTIZED_X),
                            shape.m * shape.k / KN_QUANTIZED_GROUP, shape.bits);
    kn_launch_job(launch, plan->threads, kn_ceil_div(shape.n, plan->task_size), product_tasks);
}

static kn_status plan_product(kn_cpu_kernel *plan) {
    const kn_quantized_shape shape = kn_quantized_shape_of(plan->kernel->claim);
    const double cycles =
        (double)shape.n * (double)shape.k * (double)(1 + shape.m) / PRODUCTS_PER_CYCLE;
    int64_t columns = kn_task_size(shape.n, cycles, kn_plan_threads(plan, cycles));
    if (shape.m > 1) columns = KN_MIN(columns, kn_ceil_div(TASK_BYTES, shape.k));
    plan->task_size = (int64_t)kn_round_up((size_t)columns, KN_ALIGNMENT / sizeof(float));
    plan->shared_bytes = scale_bytes(&shape) + kn_aligned_bytes(shape.m * shape.k, sizeof(int16_t));
    plan->run = run_product;
    return KN_OK;
}

const kn_cpu_claimant kn_cpu_quantized_product = {accepts, plan_product};
