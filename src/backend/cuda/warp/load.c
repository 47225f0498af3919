/* Compiles the hand-written kernels, and finds their buffers in a call. */
#include "backend/cuda/warp/load.h"

#include "backend/cuda/compile.h"
#include "backend/cuda/saved_source.h"

kn_status kn_load_warp_kernels(kn_cuda *cuda, const kn_kernel *kernel, kn_text *texts, int count,
                               CUfunction *functions) {
    const char *sources[KN_MOST_WARP_KERNELS] = {0};
    kn_status status = KN_OK;
    for (int i = 0; i < count; i++) {
        sources[i] = kn_text_string(&texts[i]);
        if (texts[i].failed) status = KN_ERROR_MEMORY;
        if (status == KN_OK) status = kn_cuda_save_source(kernel, sources[i]);
    }
    if (status == KN_OK) status = kn_cuda_compile(cuda, sources, (size_t)count, functions);
    for (int i = 0; i < count; i++) {
        kn_text_free(&texts[i]);
        if (status != KN_OK) continue;
        status = kn_cu_check(
            kn_cu.cuFuncSetAttribute(functions[i], CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                     cuda->target.max_shared_bytes),
            "give a kernel its shared memory");
    }
    return status;
}

void kn_find_claim_buffers(const kn_claim *claim, const kn_cuda_call *call,
                           uint64_t addresses[KN_MAX_CLAIM_TENSORS]) {
    for (int i = 0; i < claim->input_count + claim->output_count; i++)
        addresses[i] = call->buffers[claim->tensors[i].buffer];
}
