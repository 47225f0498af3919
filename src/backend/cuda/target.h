/* The properties of a GPU that code generation depends on. It needs none of NVIDIA's headers, so
 * tests can describe any GPU. */
#ifndef KILN_BACKEND_CUDA_TARGET_H
#define KILN_BACKEND_CUDA_TARGET_H

#include <kiln/base.h>

/* Blocks that split a sum count their arrivals, so that the last one can finish it. */
#define KN_CUDA_COUNTERS (1 << 16)

#define KN_CUDA_OLDEST_ARCHITECTURE 70

typedef struct kn_cuda_target {
    int architecture; /* that kernels are compiled for: 90 for compute capability 9.0 */
    int multiprocessors;
    int64_t resident_threads; /* that the whole GPU holds at once */
    int64_t max_narrow_count; /* a kernel with more positions or elements has 64-bit addresses */
    int max_shared_bytes;     /* of a block that asks for more than the usual 48 KiB */
    /* With all blocks resident, so that they may wait for each other. */
    bool launches_cooperatively;
    bool has_wgmma; /* Hopper's asynchronous matrix instructions: kernels are compiled as sm_90a */
} kn_cuda_target;

#endif
