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

/* Widening a matrix of 16-bit floats into panels costs about as much as so many rows. */
#define MAX_WIDENING_ROWS 12

/* So many sums stay in the L1 cache. */
#define MAX_SUMS 4096
#define COLUMN_UNIT 16

/* Short rows are not cut: threads take ranges of them, and the partial sums are added. */
#define MAX_SPLITS 16
#define MIN_SPLIT_DEPTH 96
#define MIN_SPLIT_ELEMENTS 65536
#define MAX_PARTIAL_SUMS 65536

#define ELEMENTS_PER_CYCLE 4.0

static bool has_vector_last(const kn_kernel *kernel) {
    return kernel->matmul.n == 1 && kn_dtype_is_float(kernel->product_dtype) &&
           !kernel->encoded.quantized_bits;
}

/* The same product with the vectors on the left. */
static kn_matmul_shape with_vector_first(const kn_kernel *kernel) {
    const kn_matmul_shape *given = &kernel->matmul;
    kn_matmul_shape shape = *given;
    if (!has_vector_last(kernel)) return shape;
    shape.m = given->n;
    shape.n = given->m;
    shape.a =
        (kn_matrix){given->b.buffer, given->b.batch, given->b.column_stride, given->b.row_stride};
    shape.b =
        (kn_matrix){given->a.buffer, given->a.batch, given->a.column_stride, given->a.row_stride};
    return shape;
}

/* NULL if there is none for the matrix's encoding and strides. */
static kn_matvec_function *micro_kernel(const kn_contraction *c, const kn_cpu_kernel *plan) {
    if (plan->kernel->encoded.quantized_bits) return plan->isa->matvec_by_groups[c->b_encoding];
    if (c->uses_dots) return plan->isa->matvec_by_dots[c->b_encoding];
    return c->b_column_stride == 1 ? plan->isa->matvec_by_rows[c->b_encoding] : NULL;
}

static void describe(kn_contraction *c, const kn_kernel *kernel) {
    const kn_matmul_shape shape = with_vector_first(kernel);
    kn_contraction_clear(c);
    kn_set_encodings(c, kernel, shape.a.buffer, shape.b.buffer);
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
    c->packs_a =
        c->b_encoding == KN_AS_I4 || (c->a_encoding != KN_AS_F32 && c->a_encoding != KN_AS_I16);
}

/* Batches that share their matrix are better taken as rows of one GEMM. */
bool kn_suits_matvec(const kn_cpu_kernel *plan) {
    const kn_matmul_shape shape = with_vector_first(plan->kernel);
    const int bits = plan->kernel->encoded.quantized_bits;
    if (bits) return shape.m <= MAX_ROWS && shape.k * bits >= 32 * (int64_t)plan->isa->lanes;
    const bool is_thin =
        shape.m == 1 || (shape.m <= MAX_WIDENING_ROWS && shape.n * shape.k >= MIN_SHARED_ELEMENTS);
    if (!is_thin || shape.n < MIN_COLUMNS || shape.k < MIN_DEPTH || shape.a.column_stride != 1 ||
        (shape.batches > 1 && kn_is_same_in_every_batch(&shape.b)))
        return false;
    kn_contraction c;
    describe(&c, plan->kernel);
    const kn_gemm_config *gemm = shape.m > MAX_ROWS ? kn_choose_gemm(&c, plan) : NULL;
    const bool would_widen = gemm && gemm->kind == KN_GEMM_F32 && c.b_encoding != KN_AS_F32;
    return (shape.m <= MAX_ROWS || would_widen) && micro_kernel(&c, plan);
}

static int64_t batch_address(const kn_cpu_launch *launch, const kn_access *access, int64_t batch) {
    return kn_access_address(access, kn_access_origin(access, launch->parameters), batch);
}

static bool has_bytes(const kn_contraction *c) {
    return c->a_encoding == KN_AS_U8 || c->a_encoding == KN_AS_I8;
}

/* Vectors of 16-bit floats become f32, and bytes i16 with their zero point taken off. Those
 * for an int4 matrix are rearranged. None takes more room than as f32, with a few vectors more. */
static void widen_vectors(const kn_cpu_launch *launch, char *to, int64_t batch) {
    const kn_contraction *c = launch->plan->contraction;
    if (c->b_encoding == KN_AS_I4) {
        launch->plan->isa->cut_into_chunks(to, (const int16_t *)launch->left,
                                           kn_rounded_scales(launch), c->m,
                                           c->k / KN_QUANTIZED_GROUP);
        return;
    }
    const kn_encoding wide = has_bytes(c) ? KN_AS_I16 : KN_AS_F32;
    int64_t offsets[MAX_WIDENING_ROWS];
    for (int64_t i = 0; i < c->m; i++)
        offsets[i] = batch_address(launch, &c->a_batch, batch) + i * c->a_rows.stride[0];
    launch->plan->isa->recode[wide][c->a_encoding](
        &(kn_recoding){to, launch->left, offsets, c->m, c->k, 1, kn_encoded_bytes(wide, c->k)});
    const int32_t zero = kn_zero_point(launch->plan->kernel, launch->buffers, 0, 0);
    int16_t *integers = (int16_t *)to;
    for (int64_t i = 0, count = zero ? c->m * c->k : 0; i < count; i++)
        integers[i] = (int16_t)(integers[i] - zero);
}

static void add_zeros_and_scales(const kn_cpu_launch *launch, kn_matvec_block *block,
                                 int64_t column) {
    static const char no_zero = 0;
    const kn_kernel *kernel = launch->plan->kernel;
    const kn_encoded_operands *encoded = &kernel->encoded;
    block->zeros = &no_zero;
    if (encoded->zero_count == 2) {
        block->zero_stride = kernel->buffers[encoded->zeros[1]].count > 1;
        block->zeros = launch->buffers[encoded->zeros[1]] + column * block->zero_stride;
    }
    if (!encoded->quantized_bits) return;
    block->blocks = kernel->buffers[encoded->scales].count / kernel->matmul.n;
    block->scales = (const float *)launch->buffers[encoded->scales] + column * block->blocks;
    block->x_scales = kn_rounded_scales(launch);
}

static void matvec_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_contraction *c = plan->contraction;
    const int64_t across = kn_ceil_div(c->n, c->column_block), row_stride = c->b_depth.stride[0];
    float *tile = (float *)(kn_scratch_of(launch, worker) + c->tile_at);
    char *widened = kn_scratch_of(launch, worker) + c->a_at;
    kn_cpu_frame frame;
    if (!c->is_staged) kn_launch_frame(launch, worker, &frame);
    for (int64_t task, widened_batch = -1; kn_next_task(worker, &task);) {
        const int64_t split = task / across % c->splits, batch = task / across / c->splits;
        const kn_position_run columns = kn_piece(task % across, c->column_block, c->n),
                              depth = kn_piece(split, c->split_depth, c->k);
        const int64_t first = batch * c->m * c->n + columns.start;
        if (c->packs_a && widened_batch != batch) widen_vectors(launch, widened, batch);
        widened_batch = batch;
        const int64_t in_matrix = batch_address(launch, &c->b_batch, batch) +
                                  depth.start * row_stride + columns.start * c->b_column_stride;
        const char *x =
            c->packs_a ? widened
                       : launch->left + kn_encoded_bytes(c->a_encoding,
                                                         batch_address(launch, &c->a_batch, batch));
        kn_matvec_block block = {
            .x = x + depth.start * (int64_t)sizeof(float), /* only floats are split */
            .matrix = launch->right + kn_encoded_bytes(c->b_encoding, in_matrix),
            .y =
                c->is_staged ? (float *)launch->shared + split * plan->kernel->count + first : tile,
            .x_stride = c->packs_a ? c->k : c->a_rows.stride[0],
            .y_stride = c->is_staged ? c->n : c->column_block,
            .rows = c->m,
            .stride = c->uses_dots ? c->b_column_stride : row_stride,
            .columns = columns.count,
            .depth = depth.count,
            .room = (float *)(kn_scratch_of(launch, worker) + c->extras_at)};
        add_zeros_and_scales(launch, &block, columns.start);
        micro_kernel(c, plan)(&block);
        for (int64_t row = 0; row < c->m && !c->is_staged; row++)
            kn_frame_map(&frame, (kn_position_run){first + row * c->n, columns.count},
                         (char *)(tile + row * c->column_block));
    }
}

static void run_matvec(kn_cpu_launch *launch) {
    const kn_contraction *c = launch->plan->contraction;
    const kn_kernel *kernel = launch->plan->kernel;
    const int sides[] = {kernel->matmul.a.buffer, kernel->matmul.b.buffer};
    launch->left = kernel->encoded.quantized_bits ? kn_round_rows(launch)
                                                  : launch->buffers[sides[has_vector_last(kernel)]];
    launch->right = launch->buffers[sides[!has_vector_last(kernel)]];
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
    KN_TRY(kn_plan_program(plan, KN_TILE));
    kn_contraction *c = plan->contraction = kn_alloc(1, sizeof *c);
    if (!c) return KN_ERROR_MEMORY;
    describe(c, plan->kernel);
    c->threads =
        kn_plan_threads(plan, (double)plan->kernel->count *
                                  ((double)c->k / ELEMENTS_PER_CYCLE + plan->program.cost));
    cut(c);
    c->tile_at = plan->scratch_bytes;
    plan->scratch_bytes +=
        kn_round_up((size_t)(c->m * c->column_block + KN_BLOCK) * sizeof(float), KN_ALIGNMENT);
    c->a_at = plan->scratch_bytes;
    const int64_t lanes = plan->isa->lanes;
    if (c->packs_a)
        plan->scratch_bytes += (size_t)kn_aligned_bytes(c->m * (c->k + 5 * lanes), sizeof(float));
    c->extras_at = plan->scratch_bytes;
    if (c->b_encoding == KN_AS_I4)
        plan->scratch_bytes +=
            (size_t)kn_aligned_bytes(4 * c->k / KN_QUANTIZED_GROUP + lanes, sizeof(float));
    if (c->is_staged)
        plan->shared_bytes =
            kn_aligned_bytes(c->splits * plan->kernel->count + KN_BLOCK, sizeof(float));
    if (plan->kernel->encoded.quantized_bits) plan->shared_bytes += kn_rounded_bytes(plan->kernel);
    plan->run = run_matvec;
    return KN_OK;
}
