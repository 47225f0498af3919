/* Which CUDA context Kiln works in, and how a thread enters it.
 *
 * While a stream is captured into a graph, synchronizing its context is an error in any thread and
 * any capture mode, and cuBLASLt and cuDNN get into a graph only by capture. So Kiln keeps out of
 * the primary context, which is the one that the host's cudaDeviceSynchronize waits for. */
#include "backend/cuda/context.h"
#include "base/launcher.h"

static KN_THREAD_LOCAL int depth;
static KN_THREAD_LOCAL CUstreamCaptureMode outer_mode;

/* NCCL switches to the primary context, and an exclusive GPU admits no second one. */
static bool needs_primary_context(CUdevice gpu) {
    int mode = CU_COMPUTEMODE_DEFAULT;
    kn_cu.cuDeviceGetAttribute(&mode, CU_DEVICE_ATTRIBUTE_COMPUTE_MODE, gpu);
    return mode != CU_COMPUTEMODE_DEFAULT || kn_place_of_process().is_launched;
}

kn_status kn_cuda_open_context(kn_cuda *cuda, CUdevice gpu) {
    cuda->owns_context = !needs_primary_context(gpu);
    if (!cuda->owns_context)
        return kn_cu_check(kn_cu.cuDevicePrimaryCtxRetain(&cuda->context, gpu), "open the GPU");
    KN_TRY(
        kn_cu_check(kn_cu.create_context(&cuda->context, CU_CTX_SCHED_AUTO, gpu), "open the GPU"));
    /* Creating it also made it current. */
    CUcontext created;
    return kn_cu_check(kn_cu.cuCtxPopCurrent(&created), "open the GPU");
}

CUresult kn_cuda_enter_quietly(const kn_cuda *cuda) {
    const CUresult result = kn_cu.cuCtxPushCurrent(cuda->context);
    if (result == CUDA_SUCCESS && depth++ == 0) {
        /* In any other mode, allocating or waiting would break a capture of the host's. */
        outer_mode = CU_STREAM_CAPTURE_MODE_RELAXED;
        kn_cu.cuThreadExchangeStreamCaptureMode(&outer_mode);
    }
    return result;
}

kn_status kn_cuda_enter(const kn_cuda *cuda) {
    return kn_cu_check(kn_cuda_enter_quietly(cuda), "use the GPU");
}

void kn_cuda_leave(void) {
    if (--depth == 0) kn_cu.cuThreadExchangeStreamCaptureMode(&outer_mode);
    CUcontext left;
    kn_cu.cuCtxPopCurrent(&left);
}
