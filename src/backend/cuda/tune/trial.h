/* One trial of autotuning: times a candidate for a matmul or a convolution on scratch buffers, and
 * hashes its results so that a wrong one is rejected. */
#ifndef KILN_BACKEND_CUDA_TUNE_TRIAL_H
#define KILN_BACKEND_CUDA_TUNE_TRIAL_H

#include "backend/cuda/routine.h"
#include "backend/tune/product.h"

/* Set the first three and zero the rest. The first trial allocates the buffers. */
typedef struct kn_trial_rig {
    kn_cuda *cuda;
    const kn_kernel *kernel;
    bool allows_tf32;
    CUstream stream;
    CUfunction helper;
    CUdeviceptr memory, buffers[KN_MAX_BUFFERS];
} kn_trial_rig;

kn_status kn_run_trial(kn_trial_rig *rig, kn_cuda_choice choice, kn_trial *trial);
void kn_free_trial_rig(kn_trial_rig *rig);

#endif
