/* Run-time compilation: from CUDA C to loaded functions, through a cache in memory and one on
 * disk. */
#ifndef KILN_BACKEND_CUDA_COMPILE_H
#define KILN_BACKEND_CUDA_COMPILE_H

#include "backend/cuda/context.h"

/* Once, as the device opens. Sets its architecture. */
kn_status kn_cuda_open_compiler(kn_cuda *cuda, int capability);

uint64_t kn_cuda_kernels_loaded(kn_cuda *cuda);

/* Each source includes no header and defines one `extern "C" __global__` function, `kiln_kernel`.
 * Those that no cache holds are compiled in parallel. Functions live as long as the process.
 * The context is current; the device's lock need not be held. A call waits for another thread only
 * while that builds one of these sources, and fails with it; a later call tries again. */
kn_status kn_cuda_compile(kn_cuda *cuda, const char *const *sources, size_t count,
                          CUfunction *functions);

#endif
