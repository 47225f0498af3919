/* Stubs for the GPU back ends that a build leaves out. Each lists no device, and says why.
 * CMake defines KN_WITHOUT_CUDA and KN_WITHOUT_WEBGPU, and KN_WITHOUT_GPU if that was asked for. */
#include "backend/webgpu/variant.h"
#include "kernel/backend.h"
#include "kernel/collective.h"

#ifdef KN_WITHOUT_GPU
#define NO_CUDA "this build has no GPU back ends"
#define NO_WEBGPU NO_CUDA
#else
#define NO_CUDA                                                                                    \
    "this build has no CUDA: NVIDIA's headers were not found; "                                    \
    "run scripts/fetch_cuda.sh and configure again"
#define NO_WEBGPU                                                                                  \
    "this build has no WebGPU: webgpu.h and wgpu.h were not found; "                               \
    "configure with -DKILN_WGPU_DIR=<wgpu-native's folder>"
#endif

#ifdef KN_WITHOUT_CUDA

static kn_status enumerate_cuda(kn_adapter adapters[KN_MAX_ADAPTERS], int *count) {
    (void)adapters;
    *count = 0;
    return kn_fail(KN_ERROR_DEVICE, NO_CUDA);
}

const kn_backend kn_cuda_backend = {.name = "cuda", .enumerate = enumerate_cuda};
const kn_collective_library *const kn_nccl = NULL;

#endif

#ifdef KN_WITHOUT_WEBGPU

static kn_status enumerate_webgpu(kn_adapter adapters[KN_MAX_ADAPTERS], int *count) {
    (void)adapters;
    *count = 0;
    return kn_fail(KN_ERROR_DEVICE, NO_WEBGPU);
}

/* The tests of tests/webgpu link these two in every build. */
kn_status kn_webgpu_open(int adapter, kn_webgpu_variant variant, void **device, kn_limits *limits) {
    (void)adapter, (void)variant, (void)device, (void)limits;
    return kn_fail(KN_ERROR_DEVICE, NO_WEBGPU);
}

uint64_t kn_webgpu_pipelines_built(void *device) {
    (void)device;
    return 0;
}

const kn_backend kn_webgpu_backend = {.name = "webgpu", .enumerate = enumerate_webgpu};

#endif
