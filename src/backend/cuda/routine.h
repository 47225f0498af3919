/* A routine is what runs in place of a generated kernel: a call of cuBLASLt or cuDNN for a matmul
 * or a convolution, or Kiln's hand-written attention or recurrent layer. */
#ifndef KILN_BACKEND_CUDA_ROUTINE_H
#define KILN_BACKEND_CUDA_ROUTINE_H

#include "backend/cuda/context.h"

typedef struct kn_cuda_call {
    CUstream stream;
    const CUdeviceptr *buffers; /* one for each of the kernel's */
    const uint64_t *parameters; /* the kernel's */
    CUdeviceptr result;         /* of a GEMM: dense, in the order of the kernel's positions */
    CUdeviceptr workspace;      /* uninitialised, and nobody else's during the call */
    CUdeviceptr counters;       /* words that are 0, and that the call leaves so */
} kn_cuda_call;

/* The first member of its maker's own struct. The kernel outlives it. */
typedef struct kn_cuda_routine {
    const char *name;
    size_t workspace_bytes, counter_count;
    bool outlives_its_work; /* it owns memory or code that queued work may need */

    /* Of a matmul or a convolution: the instruction whose value it writes to `result`, which is
     * KN_OP_PRODUCT or a later one such as the sum with a bias, and the type that it writes. No
     * store may depend on the product except through that instruction. A generated elementwise
     * kernel runs the rest of the epilogue; if all that is left is to store the value, `result` is
     * the store's buffer. */
    int result_instruction;
    kn_dtype result_dtype;

    /* Queues the work on the call's stream, which may be recording a graph: so it neither waits nor
     * allocates. Other routines may run beside it on the GPU. The context is current. Several
     * threads may call it at once. */
    kn_status (*launch)(struct kn_cuda_routine *routine, const kn_cuda_call *call);
    void (*free)(struct kn_cuda_routine *routine);
} kn_cuda_routine;

/* How a matmul or a convolution is computed. */
typedef struct kn_cuda_choice {
    kn_cuda_routine *routine; /* NULL for a generated kernel, which has the whole epilogue inside */
    int tiling; /* of a generated kernel, below KN_CUDA_TILINGS; 0 is the best guess */
} kn_cuda_choice;

#define KN_CUDA_TILINGS 8

#endif
