/* The WebGPU back end of a build that lacked wgpu-native's headers. */
#include "kernel/backend.h"

static kn_status enumerate(kn_adapter adapters[KN_MAX_ADAPTERS], int *count) {
    (void)adapters;
    *count = 0;
    return kn_fail(KN_ERROR_DEVICE, "this build has no WebGPU: webgpu.h and wgpu.h were not found; "
                                    "configure with -DKILN_WGPU_DIR=<wgpu-native's folder>");
}

const kn_backend kn_webgpu_backend = {.name = "webgpu", .enumerate = enumerate};
