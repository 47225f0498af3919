/* The functions of NVIDIA's driver and of NVRTC, its run-time compiler, as a table of pointers.
 * Nothing is linked, so one binary runs with or without a GPU. */
#ifndef KILN_BACKEND_CUDA_DRIVER_H
#define KILN_BACKEND_CUDA_DRIVER_H

#include "base/error.h"

#include <cuda.h>
#include <nvrtc.h>

#if CUDA_VERSION < 12000
#error "cuda.h is older than CUDA 12"
#endif

/* cuda.h turns each name into that of its current version, here and wherever it is called. */
/* clang-format off */
#define KN_CU_FUNCTIONS(X) \
    X(cuInit) X(cuDriverGetVersion) X(cuGetErrorString) X(cuDeviceGetCount) X(cuDeviceGet) \
    X(cuDeviceGetName) X(cuDeviceGetAttribute) X(cuDeviceTotalMem) X(cuDevicePrimaryCtxRetain) \
    X(cuCtxPushCurrent) X(cuCtxPopCurrent) X(cuMemAlloc) X(cuMemFree) X(cuMemHostAlloc) \
    X(cuMemsetD8Async) X(cuMemsetD32Async) X(cuMemcpyHtoDAsync) X(cuMemcpyDtoHAsync) \
    X(cuMemcpyDtoDAsync) X(cuStreamCreate) X(cuStreamDestroy) X(cuStreamSynchronize) \
    X(cuStreamWaitEvent) \
    X(cuStreamBeginCapture) X(cuStreamEndCapture) X(cuEventCreate) X(cuEventDestroy) \
    X(cuEventRecord) X(cuEventRecordWithFlags) X(cuEventSynchronize) X(cuModuleLoadData) \
    X(cuModuleGetFunction) X(cuFuncSetAttribute) X(cuLaunchKernel) X(cuLaunchKernelEx) \
    X(cuGraphInstantiateWithFlags) X(cuGraphLaunch) X(cuGraphExecKernelNodeSetParams) \
    X(cuGraphExecDestroy) X(cuGraphDestroy) X(cuCtxDestroy) X(cuThreadExchangeStreamCaptureMode)

#define KN_NVRTC_FUNCTIONS(X) \
    X(nvrtcVersion) X(nvrtcGetErrorString) X(nvrtcGetNumSupportedArchs) \
    X(nvrtcGetSupportedArchs) X(nvrtcCreateProgram) X(nvrtcDestroyProgram) \
    X(nvrtcCompileProgram) X(nvrtcGetProgramLogSize) X(nvrtcGetProgramLog) X(nvrtcGetCUBINSize) \
    X(nvrtcGetCUBIN) X(nvrtcGetPTXSize) X(nvrtcGetPTX)
/* clang-format on */

#define KN_CU_POINTER(name) __typeof__(name) *(name);

typedef struct kn_cu_functions {
    KN_CU_FUNCTIONS(KN_CU_POINTER)
    KN_NVRTC_FUNCTIONS(KN_CU_POINTER)
    /* The newest versions of these would need a newer driver, so each is taken by its old name. */
    CUresult (*create_context)(CUcontext *context, unsigned flags, CUdevice gpu);
    CUresult (*elapsed_milliseconds)(float *milliseconds, CUevent start, CUevent end);
    CUresult (*get_capture_info)(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                                 CUgraph *graph, const CUgraphNode **last_nodes, size_t *count);
    CUresult (*set_capture_dependencies)(CUstream stream, CUgraphNode *nodes, size_t count,
                                         unsigned flags);
    KN_CU_POINTER(cuTensorMapEncodeTiled) /* may be NULL */
} kn_cu_functions;

/* Call as kn_cu.cuMemAlloc(...). */
extern kn_cu_functions kn_cu;

/* Each is called once, before any other thread uses its functions. KN_ERROR_UNSUPPORTED says that
 * there is a GPU, which the software at hand cannot drive. */
kn_status kn_cuda_load_driver(void);
/* Takes the newest NVRTC of those that serve the most of these compute capabilities. */
kn_status kn_cuda_load_compiler(int driver_version, const int *capabilities, int count);

/* The newest architecture that NVRTC knows and such a GPU runs, or 0. */
int kn_cuda_architecture_for(int capability);

/* The newest major version of CUDA whose libraries this driver and this GPU can both run. */
int kn_cuda_newest_toolkit(int driver_version, int capability);

/* Opens one of NVIDIA's libraries, such as "libcudnn.so.9": from the folders in KILN_CUDA_PATH,
 * else where the system's loader finds it, else from a toolkit's usual place. NULL if it is
 * missing; the last error stays as it was either way. */
void *kn_cuda_open_library(const char *name);

/* KN_OK, or fails with "CUDA could not <action>: <the driver's reason>". */
kn_status kn_cu_check(CUresult result, const char *action);

#endif
