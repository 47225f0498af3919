/* How a recurrent layer is spread over a GPU, with its kernel's source and arguments. Nothing here
 * needs a GPU, so the tests can run it anywhere. */
#ifndef KILN_BACKEND_CUDA_RECURRENCE_PLAN_H
#define KILN_BACKEND_CUDA_RECURRENCE_PLAN_H

#include "backend/cuda/warp/source.h"

#include "backend/cuda/recurrence/cu/recurrence_arguments.cu"

/* cu/recurrence_team.cu explains the terms. */
typedef struct kn_recurrence_plan {
    /* All that the source depends on. */
    kn_recurrence kind;
    bool is_gradient;
    kn_warp_format format;
    int units, slices;

    int teams, turns, blocks, shared_bytes;
    size_t arrival_bytes, workspace_bytes;
} kn_recurrence_plan;

/* False for a claim that is declined, which does not depend on `allows_tf32`. */
bool kn_plan_recurrence(const kn_claim *claim, const kn_cuda_target *target, bool allows_tf32,
                        kn_recurrence_plan *plan);

void kn_recurrence_source(const kn_recurrence_plan *plan, kn_text *source);

/* `addresses` holds that of each tensor's buffer. The workspace must be zeroed before a launch. */
recurrence_arguments kn_recurrence_arguments(const kn_recurrence_plan *plan, const kn_claim *claim,
                                             const uint64_t *addresses, const uint64_t *parameters,
                                             uint64_t workspace);

#endif
