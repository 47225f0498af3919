/* Device memory, and copies to and from it. A `memory` is the device address itself. */
#ifndef KILN_BACKEND_CUDA_MEMORY_H
#define KILN_BACKEND_CUDA_MEMORY_H

#include "backend/cuda/context.h"

kn_status kn_cuda_open_staging(kn_cuda_lane *lane);

kn_status kn_cuda_allocate(void *device, size_t bytes, void **memory);
void kn_cuda_release(void *device, void *memory);
kn_status kn_cuda_upload(void *device, void *memory, kn_dtype dtype, const void *data,
                         size_t count);
kn_status kn_cuda_download(void *device, void *memory, kn_dtype dtype, void *data, size_t count);
kn_status kn_cuda_download_early(void *device, void *memory, kn_dtype dtype, void *data,
                                 size_t count);
kn_status kn_cuda_wait(void *device);

#endif
