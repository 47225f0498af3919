/* The kernels that a step runs beside its main one, as descriptions for the generators. */
#ifndef KILN_BACKEND_CUDA_SIDE_KERNELS_H
#define KILN_BACKEND_CUDA_SIDE_KERNELS_H

#include "backend/cuda/routine.h"

/* It has the main kernel's buffers, and perhaps one more, which the step stages in its workspace.
 */
typedef struct kn_side_kernel {
    kn_kernel kernel; /* points into the arrays below; it may have no stores, and nothing to do */
    kn_instruction instructions[KN_MAX_INSTRUCTIONS];
    kn_access accesses[KN_MAX_INSTRUCTIONS + KN_MAX_STORES + 1];
    kn_store stores[KN_MAX_STORES];
    kn_kernel_buffer buffers[KN_MAX_BUFFERS + 1];
    size_t staged_bytes;
} kn_side_kernel;

/* The part of an epilogue that a routine leaves undone. Returns the buffer for the routine's
 * result. */
int kn_rest_of_epilogue(kn_side_kernel *rest, const kn_kernel *kernel,
                        const kn_cuda_routine *routine);

/* Adds up the parts of cu/column_sums.cu. */
void kn_total_of_column_sums(kn_side_kernel *total, const kn_kernel *kernel, int64_t parts);

/* Copies a scatter's base to its destination. */
void kn_copy_of_base(kn_side_kernel *copy, const kn_kernel *scatter);

#endif
