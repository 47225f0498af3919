/* The grouped matmul and its weights' gradient in f32, as contractions whose batches are the
 * groups. The blocks are chosen for a group of the mean size, and each run reads the real sizes. */
#include "backend/cpu/product/contraction.h"
#include "base/error.h"

enum { LEFT, RIGHT, ENDS, RESULT };

static bool accepts(const kn_claim *claim) {
    return claim->tensors[LEFT].dtype == KN_F32 &&
           kn_claim_tensor_is_dense(&claim->tensors[ENDS]) &&
           kn_claim_tensor_is_dense(&claim->tensors[RESULT]);
}

static void run_grouped(kn_cpu_launch *launch) {
    kn_contraction c = *launch->plan->contraction;
    c.group_ends = (const int32_t *)kn_claim_data(launch, ENDS);
    for (int64_t i = 0; c.grouped_axis == KN_GROUPS_OF_ROWS && i < c.batches; i++)
        c.m = KN_MAX(i ? c.m : 0, kn_group_run(&c, i).count);
    kn_cpu_launch staging = *launch;
    staging.shared = kn_claim_data(launch, RESULT);
    staging.kept_panels = NULL;
    kn_contraction_multiply(&c, &staging, kn_claim_data(launch, LEFT),
                            kn_claim_data(launch, RIGHT));
}

static void describe_matmul(kn_contraction *c, const kn_claim_tensor *x, const kn_claim_tensor *w) {
    c->grouped_axis = KN_GROUPS_OF_ROWS;
    c->m = kn_ceil_div(x->dims[0], KN_MIN(c->batches, x->dims[0]));
    c->k = w->dims[1];
    c->n = w->dims[2];
    c->b_column_stride = w->strides[2];
    kn_access_append(&c->a_rows, x->dims[0], x->strides[0]);
    kn_access_append(&c->a_depth, c->k, x->strides[1]);
    kn_access_append(&c->b_batch, c->batches, w->strides[0]);
    kn_access_append(&c->b_depth, c->k, w->strides[1]);
    kn_access_append(&c->c_rows, x->dims[0], c->n);
}

static void describe_outer_product(kn_contraction *c, const kn_claim_tensor *a,
                                   const kn_claim_tensor *b) {
    c->grouped_axis = KN_GROUPS_OF_DEPTH;
    c->m = a->dims[1];
    /* Room for groups that are larger than the mean, so that few need a second, shallow pass. */
    c->k = KN_MIN(a->dims[0], 2 * kn_ceil_div(a->dims[0], c->batches));
    c->n = b->dims[1];
    c->b_column_stride = b->strides[1];
    kn_access_append(&c->a_rows, c->m, a->strides[1]);
    kn_access_append(&c->a_depth, a->dims[0], a->strides[0]);
    kn_access_append(&c->b_depth, b->dims[0], b->strides[0]);
    kn_access_append(&c->c_batch, c->batches, c->m * c->n);
    kn_access_append(&c->c_rows, c->m, c->n);
}

static kn_status plan_grouped(kn_cpu_kernel *plan) {
    const kn_claim *claim = plan->kernel->claim;
    kn_contraction *c = plan->contraction = kn_alloc(1, sizeof *c);
    if (!c) return KN_ERROR_MEMORY;
    kn_contraction_clear(c);
    c->batches = claim->tensors[ENDS].dims[0];
    (claim->kind == KN_CLAIM_GROUPED_MATMUL ? describe_matmul : describe_outer_product)(
        c, &claim->tensors[LEFT], &claim->tensors[RIGHT]);
    /* So the results are staged, unsplit; the place that they are staged in is the output. */
    c->is_partial = true;
    kn_contraction_plan(c, plan);
    plan->shared_bytes = 0;
    plan->run = run_grouped;
    return KN_OK;
}

const kn_cpu_claimant kn_cpu_grouped_product = {accepts, plan_grouped};
