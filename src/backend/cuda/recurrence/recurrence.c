/* Compiles and launches the kernel that plan.c chooses. The launch is cooperative, so that no block
 * waits for one that has no place on the GPU. */
#include "backend/cuda/recurrence/recurrence.h"

#include "backend/cuda/recurrence/plan.h"
#include "backend/cuda/warp/load.h"
#include "base/memory.h"

typedef struct recurrence_routine {
    kn_cuda_routine routine;
    const kn_claim *claim;
    kn_recurrence_plan plan;
    CUfunction function;
} recurrence_routine;

static kn_status launch(kn_cuda_routine *routine, const kn_cuda_call *call) {
    const recurrence_routine *self = (recurrence_routine *)routine;
    uint64_t addresses[KN_MAX_CLAIM_TENSORS] = {0};
    kn_find_claim_buffers(self->claim, call, addresses);
    recurrence_arguments arguments = kn_recurrence_arguments(&self->plan, self->claim, addresses,
                                                             call->parameters, call->workspace);
    CUlaunchAttribute together = {.id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    const CUlaunchConfig shape = {(unsigned)self->plan.blocks,
                                  1,
                                  1,
                                  32 * RECURRENCE_WARPS,
                                  1,
                                  1,
                                  (unsigned)self->plan.shared_bytes,
                                  call->stream,
                                  &together,
                                  1};
    KN_TRY(kn_cu_check(kn_cu.cuMemsetD32Async(call->workspace, 0,
                                              routine->workspace_bytes / sizeof(uint32_t),
                                              call->stream),
                       "clear a recurrent layer's workspace"));
    return kn_cu_check(kn_cu.cuLaunchKernelEx(&shape, self->function, (void *[]){&arguments}, NULL),
                       "launch a recurrent layer");
}

static void free_recurrence(kn_cuda_routine *routine) {
    kn_free(routine);
}

bool kn_cuda_claims_recurrence(const kn_cuda *cuda, const kn_claim *claim) {
    kn_recurrence_plan plan;
    return kn_plan_recurrence(claim, &cuda->target, false, &plan);
}

kn_status kn_cuda_recurrence_routine(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                                     kn_cuda_routine **routine) {
    recurrence_routine made = {.claim = kernel->claim};
    if (!kn_plan_recurrence(made.claim, &cuda->target, allows_tf32, &made.plan))
        return kn_fail(KN_ERROR_UNSUPPORTED, "no routine runs this claim");
    kn_text source = {0};
    kn_recurrence_source(&made.plan, &source);
    KN_TRY(kn_load_warp_kernels(cuda, kernel, &source, 1, &made.function));
    made.routine = (kn_cuda_routine){.name = kn_kernel_kind_name(kernel),
                                     .workspace_bytes = made.plan.workspace_bytes,
                                     .launch = launch,
                                     .free = free_recurrence};
    *routine = kn_alloc_copy(&made, 1, sizeof made);
    return *routine ? KN_OK : KN_ERROR_MEMORY;
}
