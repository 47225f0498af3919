/* Describes a batched matmul as a contraction (the CPU's general GEMM), or hands it to matvec.c if
 * it has very few rows or columns. */
#include "backend/cpu/product/contraction.h"
#include "base/error.h"

static void run_matmul(kn_cpu_launch *launch) {
    const kn_kernel *kernel = launch->plan->kernel;
    const char *a = kernel->encoded.quantized_bits ? kn_round_rows(launch)
                                                   : launch->buffers[kernel->matmul.a.buffer];
    kn_contraction_run(launch->plan->contraction, launch, a, kernel->matmul.b.buffer);
    kn_contraction_finish(launch->plan->contraction, launch);
}

kn_status kn_plan_matmul(kn_cpu_kernel *plan) {
    if (kn_suits_matvec(plan)) return kn_plan_matvec(plan);
    const kn_matmul_shape *shape = &plan->kernel->matmul;
    KN_TRY(kn_plan_program(plan, KN_TILE));
    kn_contraction *c = plan->contraction = kn_alloc(1, sizeof *c);
    if (!c) return KN_ERROR_MEMORY;
    kn_contraction_clear(c);
    kn_set_encodings(c, plan->kernel, shape->a.buffer, shape->b.buffer);
    c->batches = shape->batches;
    c->m = shape->m;
    c->n = shape->n;
    c->k = shape->k;
    c->a_batch = shape->a.batch;
    c->b_batch = shape->b.batch;
    if (kn_is_same_in_every_batch(&shape->b) && c->a_batch.rank < KN_MAX_PARTS) {
        /* The batches are just more rows. */
        for (int i = 0; i < c->a_batch.rank; i++)
            kn_access_append(&c->a_rows, c->a_batch.size[i], c->a_batch.stride[i]);
        c->m *= c->batches;
        c->batches = 1;
    }
    kn_access_append(&c->a_rows, shape->m, shape->a.row_stride);
    kn_access_append(&c->a_depth, c->k, shape->a.column_stride);
    kn_access_append(&c->b_depth, c->k, shape->b.row_stride);
    c->b_column_stride = shape->b.column_stride;
    kn_access_append(&c->c_batch, c->batches, c->m * c->n);
    kn_access_append(&c->c_rows, c->m, c->n);
    kn_contraction_plan(c, plan);
    kn_plan_keeping(plan, c, shape->a.buffer, shape->b.buffer);
    if (plan->kernel->encoded.quantized_bits) plan->shared_bytes += kn_rounded_bytes(plan->kernel);
    plan->run = run_matmul;
    return KN_OK;
}
