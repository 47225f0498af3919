/* Compiles and launches the kernels that plan.c chooses, as the routine of KN_CLAIM_ATTENTION and
 * of its gradient. */
#include "backend/cuda/attention/attention.h"

#include "backend/cuda/attention/plan.h"
#include "backend/cuda/warp/load.h"
#include "base/memory.h"

typedef struct attention {
    kn_cuda_routine routine;
    const kn_claim *claim;
    int count;
    kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    CUfunction functions[KN_ATTENTION_MAX_KERNELS];
} attention;

static kn_status launch(kn_cuda_routine *routine, const kn_cuda_call *call) {
    const attention *self = (attention *)routine;
    const kn_claim *claim = self->claim;
    uint64_t addresses[KN_MAX_CLAIM_TENSORS] = {0};
    kn_find_claim_buffers(claim, call, addresses);
    attention_arguments arguments =
        kn_attention_arguments(claim, addresses, call->parameters, call->workspace);
    for (int i = 0; i < self->count; i++) {
        const kn_attention_kernel *kernel = &self->kernels[i];
        KN_TRY(kn_cu_check(kn_cu.cuLaunchKernel(self->functions[i],
                                                (unsigned)kn_attention_blocks(kernel, claim), 1, 1,
                                                32 * (unsigned)kernel->tiling.warps, 1, 1,
                                                (unsigned)kn_attention_shared_bytes(kernel),
                                                call->stream, (void *[]){&arguments}, NULL),
                           "launch attention"));
    }
    return KN_OK;
}

static void free_attention(kn_cuda_routine *routine) {
    kn_free(routine);
}

static kn_status compile(kn_cuda *cuda, const kn_kernel *kernel, attention *self) {
    kn_text texts[KN_ATTENTION_MAX_KERNELS] = {0};
    for (int i = 0; i < self->count; i++) kn_attention_source(&self->kernels[i], &texts[i]);
    return kn_load_warp_kernels(cuda, kernel, texts, self->count, self->functions);
}

bool kn_cuda_claims_attention(const kn_cuda *cuda, const kn_claim *claim) {
    kn_attention_kernel kernels[KN_ATTENTION_MAX_KERNELS];
    return kn_attention_plan(claim, &cuda->target, false, kernels) > 0;
}

kn_status kn_cuda_attention_routine(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                                    kn_cuda_routine **routine) {
    attention *self = kn_alloc(1, sizeof *self);
    if (!self) return KN_ERROR_MEMORY;
    self->claim = kernel->claim;
    self->count = kn_attention_plan(self->claim, &cuda->target, allows_tf32, self->kernels);
    const kn_status status = self->count
                                 ? compile(cuda, kernel, self)
                                 : kn_fail(KN_ERROR_UNSUPPORTED, "no routine runs this claim");
    if (status != KN_OK) {
        kn_free(self);
        return status;
    }
    self->routine = (kn_cuda_routine){.name = kn_kernel_kind_name(kernel),
                                      .workspace_bytes = kn_attention_workspace_bytes(self->claim),
                                      .launch = launch,
                                      .free = free_attention};
    *routine = &self->routine;
    return KN_OK;
}
