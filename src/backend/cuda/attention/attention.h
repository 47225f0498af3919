/* Kiln's own fused attention for CUDA, forward and backward, in the manner of FlashAttention.
 * Any thread may call these, with the context current and without the device's lock. */
#ifndef KILN_BACKEND_CUDA_ATTENTION_ATTENTION_H
#define KILN_BACKEND_CUDA_ATTENTION_ATTENTION_H

#include "backend/cuda/routine.h"

/* Whether the claim is attention or its gradient, with types and sizes that these kernels run. */
bool kn_cuda_claims_attention(const kn_cuda *cuda, const kn_claim *claim);

/* For the kernel of such a claim. The caller frees the routine. */
kn_status kn_cuda_attention_routine(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                                    kn_cuda_routine **routine);

#endif
