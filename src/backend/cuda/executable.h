/* The `prepare`, `run` and `discard` of the CUDA back end; kernel/backend.h describes them. */
#ifndef KILN_BACKEND_CUDA_EXECUTABLE_H
#define KILN_BACKEND_CUDA_EXECUTABLE_H

#include "backend/cuda/step.h"

kn_status kn_cuda_prepare(void *device, const kn_program *program, void **executable,
                          size_t *workspace_bytes);
void kn_cuda_discard(void *device, void *executable);
kn_status kn_cuda_run(void *device, void *executable, const kn_run *run);

#endif
