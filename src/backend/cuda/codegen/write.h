/* The entry to the CUDA code generator: from a kernel's description to its CUDA C. It needs no
 * GPU. */
#ifndef KILN_BACKEND_CUDA_CODEGEN_WRITE_H
#define KILN_BACKEND_CUDA_CODEGEN_WRITE_H

#include "backend/cuda/codegen/code.h"

/* Whether the claim runs as a generated kernel. */
bool kn_cuda_writes_claim(const kn_claim *claim);

/* Any kernel, but only those claims. Afterwards the code does not refer to the kernel. Free it even
 * if this fails. */
kn_status kn_cuda_write(kn_cuda_code *code, const kn_kernel *kernel, const kn_cuda_target *target,
                        kn_cuda_code_options options);

#define KN_CUDA_MOST_SEARCHED_SOURCES 256 /* of a scatter in which each owner reads every index */

/* If not, the scatter needs its base in the destination. */
bool kn_cuda_scatter_reads_base(const kn_kernel *scatter, const kn_cuda_target *target);

#endif
