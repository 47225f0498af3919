/* The WebGPU back end of a build that lacked wgpu-native's headers. */
#include "backend/webgpu/variant.h"

static kn_status refuse(void) {
    return kn_fail(KN_ERROR_DEVICE, "this build has no WebGPU: webgpu.h and wgpu.h were not found; "
                                    "configure with -DKILN_WGPU_DIR=<wgpu-native's folder>");
}

static kn_status enumerate(kn_adapter adapters[KN_MAX_ADAPTERS], int *count) {
    (void)adapters;
    *count = 0;
    return refuse();
}

kn_status kn_webgpu_open(int adapter, kn_webgpu_variant variant, void **device, kn_limits *limits) {
    (void)adapter, (void)variant, (void)device, (void)limits;
    return refuse();
}

uint64_t kn_webgpu_pipelines_built(void *device) {
    (void)device;
    return 0;
}

const kn_backend kn_webgpu_backend = {.name = "webgpu", .enumerate = enumerate};
