/* A recurrent layer, or its gradient, as one kernel that stays on the GPU for all steps. Any thread
 * may call this, with the context current. */
#ifndef KILN_BACKEND_CUDA_RECURRENCE_RECURRENCE_H
#define KILN_BACKEND_CUDA_RECURRENCE_RECURRENCE_H

#include "backend/cuda/routine.h"

bool kn_cuda_claims_recurrence(const kn_cuda *cuda, const kn_claim *claim);

/* For the kernel of such a claim. The caller frees the routine. */
kn_status kn_cuda_recurrence_routine(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                                     kn_cuda_routine **routine);

#endif
