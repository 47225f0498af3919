/* Lists the composite ops (attention, sort, pooling and so on) that the CPU claims: it runs them
 * with kernels of their own instead of their decompositions. */
#include "backend/cpu/kernel.h"

static const kn_cpu_claimant *claimant_of(kn_claim_kind kind) {
    switch (kind) {
    case KN_CLAIM_ATTENTION: return &kn_cpu_attention;
    case KN_CLAIM_ATTENTION_GRADIENT: return &kn_cpu_attention_gradient;
    case KN_CLAIM_CUSTOM: return &kn_cpu_custom;
    case KN_CLAIM_GROUPED_MATMUL:
    case KN_CLAIM_GROUPED_OUTER_PRODUCT: return &kn_cpu_grouped_product;
    case KN_CLAIM_SORT: return &kn_cpu_sort;
    case KN_CLAIM_SCAN: return &kn_cpu_scan;
    case KN_CLAIM_RESAMPLE:
    case KN_CLAIM_SUM_POOL:
    case KN_CLAIM_MAX_POOL:
    case KN_CLAIM_POOL_GRADIENT: return &kn_cpu_taps;
    default: return NULL;
    }
}

bool kn_cpu_claims(void *device, const kn_claim *claim) {
    (void)device;
    const kn_cpu_claimant *claimant = claimant_of(claim->kind);
    return claimant && claimant->accepts(claim);
}

kn_status kn_plan_claim(kn_cpu_kernel *plan) {
    return claimant_of(plan->kernel->claim->kind)->plan(plan);
}
