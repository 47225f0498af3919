/* Chooses what computes each matmul and convolution: one of Kiln's generated kernels, cuBLASLt or
 * cuDNN. */
#ifndef KILN_BACKEND_CUDA_TUNE_CHOOSE_H
#define KILN_BACKEND_CUDA_TUNE_CHOOSE_H

#include "backend/cuda/routine.h"
#include "backend/tune/tune.h"

/* Any thread may call these two, with the context current and without the lane's lock. */

/* Before a program's matmuls and convolutions are tuned: compiles in one batch what their trials
 * will run, and says whether there are any. */
kn_status kn_cuda_prepare_trials(kn_cuda *cuda, const kn_program *program, bool *tunes);

/* For each matmul or convolution of a program that is being prepared. `choice` starts zeroed. The
 * caller frees the routine. */
kn_status kn_cuda_choose_product(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                                 kn_cuda_choice *choice);

/* The tuning cache holds these numbers. */
enum {
    KN_FAMILY_OWN,     /* generated kernels; the rank is the tiling */
    KN_FAMILY_PADDED,  /* as the next, on copies with aligned rows */
    KN_FAMILY_LIBRARY, /* with a matmul's bias and residual */
    KN_FAMILY_BARE,    /* with neither */
    KN_FAMILY_COUNT
};

/* `exists` is false if the candidate does not apply, or its library has no such rank. */
kn_status kn_make_candidate(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                            kn_candidate candidate, kn_cuda_choice *choice, bool *exists);

/* Whether a kernel is worth loading a library and timing candidates. It depends on the kernel
 * alone, never on what the process did before. */
bool kn_product_is_large(const kn_kernel *kernel, bool has_tensor_cores);

#endif
