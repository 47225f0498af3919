/* GEMV: a few vectors times a matrix that is dense along either axis, as in decoding a token.
 * Memory bandwidth is the limit, so nothing is packed, and a task reads long runs. The sizes are
 * kept in a kn_contraction. */
#include "backend/cpu/product/contraction.h"
#include "base/error.h"

#define MIN_DEPTH 32
#define MIN_COLUMNS 32

/* Several vectors gain only if the matrix is large. */
#define MAX_ROWS 4
#define MIN_SHARED_ELEMENTS 65536

/* So many sums stay in the L1 cache. */
#define MAX_SUMS 4096
#define COLUMN_UNIT 16

/* Short rows are not cut: threads take ranges of them, and the partial sums are added. */
#define MAX_SPLITS 16
#define MIN_SPLIT_DEPTH 96
#define MIN_SPLIT_ELEMENTS 65536
#define MAX_PARTIAL_SUMS 65536

#define ELEMENTS_PER_CYCLE 4.0

static bool has_vector_last(const kn_matmul_shape *shape) {
    return shape->n == 1;
}

/* The same product with the vectors on the left. */
static kn_matmul_shape with_vector_first(const kn_matmul_shape *given) {
    kn_matmul_shape shape = *given;
    if (!has_vector_last(given)) return shape;
    shape.m = given->n;
    shape.n = given->m;
    shape.a =
        (kn_matrix){given->b.buffer, given->b.batch, given->b.column_stride, given->b.row_stride};
    shape.b =
        (kn_matrix){given->a.buffer, given->a.batch, given->a.column_stride, given->a.row_stride};
    return shape;
}

/* Batches that share their matrix are better taken as rows of one GEMM. */
bool kn_suits_matvec(const kn_kernel *kernel) {
    const kn_matmul_shape shape = with_vector_first(&kernel->matmul);
    const bool is_thin =
        shape.m == 1 || (shape.m <= MAX_ROWS && shape.n * shape.k >= MIN_SHARED_ELEMENTS);
    return kernel->product_dtype == KN_F32 && is_thin && shape.n >= MIN_COLUMNS &&
           shape.k >= MIN_DEPTH && shape.a.column_stride == 1 &&
           (shape.b.row_stride == 1 || shape.b.column_stride == 1) &&
           (shape.batches == 1 || !kn_is_same_in_every_batch(&shape.b));
}

static const float *in_batch(const kn_cpu_launch *launch, const char *data, const kn_access *access,
                             int64_t batch) {
    return (const float *)data +
           kn_access_address(access, kn_access_origin(access, launch->parameters), batch);
}

static void matvec_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_contraction *c = plan->contraction;
    const int64_t across = kn_ceil_div(c->n, c->column_block), row_stride = c->b_depth.stride[0];
    float *tile = (float *)(kn_scratch_of(launch, worker) + c->tile_at);
    kn_cpu_frame frame;
    if (!c->is_staged) kn_launch_frame(launch, worker, &frame);
    for (int64_t task; kn_next_task(worker, &task);) {
        const int64_t split = task / across % c->splits, batch = task / across / c->splits;
        const kn_position_run columns = kn_piece(task % across, c->column_block, c->n),
                              depth = kn_piece(split, c->split_depth, c->k);
        const int64_t first = batch * c->m * c->n + columns.start;
        const kn_matvec_block block = {
            .x = in_batch(launch, launch->left, &c->a_batch, batch) + depth.start,
            .matrix = in_batch(launch, launch->right, &c->b_batch, batch) +
                      (depth.start * row_stride + columns.start * c->b_column_stride),
            .y =
                c->is_staged ? (float *)launch->shared + split * plan->kernel->count + first : tile,
            .x_stride = c->a_rows.stride[0],
            .y_stride = c->is_staged ? c->n : c->column_block,
            .rows = c->m,
            .stride = c->uses_dots ? c->b_column_stride : row_stride,
            .columns = columns.count,
            .depth = depth.count};
        (c->uses_dots ? plan->isa->matvec_by_dots : plan->isa->matvec_by_rows)(&block);
        for (int64_t row = 0; row < c->m && !c->is_staged; row++)
            kn_frame_map(&frame, (kn_position_run){first + row * c->n, columns.count},
                         (char *)(tile + row * c->column_block));
    }
}

static void run_matvec(kn_cpu_launch *launch) {
    const kn_contraction *c = launch->plan->contraction;
    const kn_matmul_shape *shape = &launch->plan->kernel->matmul;
    launch->left = launch->buffers[has_vector_last(shape) ? shape->b.buffer : shape->a.buffer];
    launch->right = launch->buffers[has_vector_last(shape) ? shape->a.buffer : shape->b.buffer];
    kn_launch_job(launch, c->threads, c->batches * c->splits * kn_ceil_div(c->n, c->column_block),
                  matvec_tasks);
    kn_contraction_finish(c, launch);
}

/* The splits decide the order of a sum, so they do not depend on the threads. */
static void cut(kn_contraction *c) {
    const int64_t by_size = KN_MIN(c->k / MIN_SPLIT_DEPTH, c->k * c->n / MIN_SPLIT_ELEMENTS),
                  by_room = KN_MIN(MAX_SPLITS, MAX_PARTIAL_SUMS / (c->batches * c->m * c->n));
    c->split_depth = kn_ceil_div(c->k, c->uses_dots ? 1 : KN_MAX(1, KN_MIN(by_size, by_room)));
    c->splits = kn_ceil_div(c->k, c->split_depth);
    c->is_staged = c->splits > 1;
    const int64_t tasks = c->threads == 1 ? 1 : c->threads * (c->uses_dots ? 4 : 1);
    const int64_t across =
        KN_MAX(kn_ceil_div(c->m * c->n, MAX_SUMS), kn_ceil_div(tasks, c->batches * c->splits));
    c->column_block = kn_ceil_div(c->n, across * COLUMN_UNIT) * COLUMN_UNIT;
}

kn_status kn_plan_matvec(kn_cpu_kernel *plan) {
    const kn_matmul_shape shape = with_vector_first(&plan->kernel->matmul);
    KN_TRY(kn_plan_program(plan, KN_TILE));
    kn_contraction *c = plan->contraction = kn_alloc(1, sizeof *c);
    if (!c) return KN_ERROR_MEMORY;
    kn_contraction_clear(c);
    c->batches = shape.batches;
    c->m = shape.m;
    c->n = shape.n;
    c->k = shape.k;
    c->a_batch = shape.a.batch;
    c->b_batch = shape.b.batch;
    kn_access_append(&c->a_rows, c->m, shape.a.row_stride);
    kn_access_append(&c->b_depth, c->k, shape.b.row_stride);
    c->b_column_stride = shape.b.column_stride;
    c->uses_dots = shape.b.row_stride == 1;
    c->threads =
        kn_plan_threads(plan, (double)plan->kernel->count *
                                  ((double)c->k / ELEMENTS_PER_CYCLE + plan->program.cost));
    cut(c);
    c->tile_at = plan->scratch_bytes;
    plan->scratch_bytes +=
        kn_round_up((size_t)(c->m * c->column_block + KN_BLOCK) * sizeof(float), KN_ALIGNMENT);
    if (c->is_staged)
        plan->shared_bytes =
            kn_aligned_bytes(c->splits * plan->kernel->count + KN_BLOCK, sizeof(float));
    plan->run = run_matvec;
    return KN_OK;
}
