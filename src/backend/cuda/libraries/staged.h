/* What the cuBLASLt and cuDNN routines share: staging the operands that layout.h marks as
 * copied. */
#ifndef KILN_BACKEND_CUDA_LIBRARIES_STAGED_H
#define KILN_BACKEND_CUDA_LIBRARIES_STAGED_H

#include "backend/cuda/libraries/layout.h"
#include "backend/cuda/routine.h"
#include "base/text.h"

/* The first member of a library's routine. Its maker sets `layout`, `compute`, and the routine's
 * `name` and `free`, and `workspace_bytes` to the library's own need. */
typedef struct kn_staged {
    kn_cuda_routine routine;
    kn_product_layout layout;
    kn_status (*compute)(struct kn_staged *staged, CUstream stream,
                         void *const tensors[KN_OPERAND_COUNT], void *workspace);
    CUfunction copiers[KN_OPERAND_COUNT];
    size_t copy_offsets[KN_OPERAND_COUNT]; /* in the workspace */
} kn_staged;

/* Completes the routine and hands it over; on failure it is freed. */
kn_status kn_finish_staged(kn_cuda *cuda, kn_staged *staged, kn_cuda_routine **routine);

void kn_repack_source(kn_dtype dtype, int rank, kn_text *source);

/* The routine for the library's suggestion number `rank`, counted from its heuristic's best. Where
 * it has none, or is missing, `routine` stays NULL, which is no failure. */
kn_status kn_cublas_routine(kn_cuda *cuda, const kn_kernel *kernel, const kn_product_layout *layout,
                            bool allows_tf32, int rank, kn_cuda_routine **routine);
kn_status kn_cudnn_routine(kn_cuda *cuda, const kn_kernel *kernel, const kn_product_layout *layout,
                           bool allows_tf32, int rank, kn_cuda_routine **routine);

#define KN_LIBRARY_RANKS 8

#endif
