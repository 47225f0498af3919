/* Gets hand-written kernels ready to launch. The context is current. */
#ifndef KILN_BACKEND_CUDA_WARP_LOAD_H
#define KILN_BACKEND_CUDA_WARP_LOAD_H

#include "backend/cuda/routine.h"
#include "base/text.h"

#define KN_MOST_WARP_KERNELS 6

/* Compiles the sources of a claim's kernel, which it frees, and lets each have all the shared
 * memory that a block may. */
kn_status kn_load_warp_kernels(kn_cuda *cuda, const kn_kernel *kernel, kn_text *texts, int count,
                               CUfunction *functions);

/* That of each tensor's buffer, in the claim's order. */
void kn_find_claim_buffers(const kn_claim *claim, const kn_cuda_call *call,
                           uint64_t addresses[KN_MAX_CLAIM_TENSORS]);

#endif
