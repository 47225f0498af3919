/* The device and its memory. It is tiny, so that small tensors take the paths of large ones. */
#include "emulator.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MEMORY_BYTES ((size_t)1 << 30)
#define ALIGNMENT 256
#define MULTIPROCESSORS 4

static void *host(CUdeviceptr address) {
    void *pointer;
    memcpy((void *)&pointer, &address, sizeof pointer);
    return pointer;
}

static int setting(const char *name, int fallback) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : fallback;
}

int emulated_capability(void) {
    return setting("KILN_EMULATOR_CAPABILITY", 90);
}

/* For calls that have nothing to do, or only one value to give. */
#define ANSWER(name, parameters, ...)                                                              \
    CUresult name parameters {                                                                     \
        __VA_ARGS__;                                                                               \
        return CUDA_SUCCESS;                                                                       \
    }

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-inconsistent-declaration-parameter-name)
ANSWER(cuInit, (unsigned flags), )
ANSWER(cuDriverGetVersion, (int *version), *version = setting("KILN_EMULATOR_DRIVER", CUDA_VERSION))
ANSWER(cuGetErrorString, (CUresult error, const char **text), *text = "the emulator refused")
ANSWER(cuDeviceGetCount, (int *count), *count = getenv("KILN_EMULATOR_TWO_GPUS") ? 2 : 1)
ANSWER(cuDeviceGet, (CUdevice * device, int number), *device = number)
ANSWER(cuDeviceGetName, (char *name, int bytes, CUdevice device),
       snprintf(name, (size_t)bytes, "Emulator"))
ANSWER(cuDeviceTotalMem, (size_t * bytes, CUdevice device), *bytes = MEMORY_BYTES)
ANSWER(cuStreamSynchronize, (CUstream stream), )
ANSWER(cuStreamWaitEvent, (CUstream stream, CUevent event, unsigned flags), )
ANSWER(cuEventSynchronize, (CUevent event), )
ANSWER(cuFuncSetAttribute, (CUfunction function, CUfunction_attribute which, int value), )
ANSWER(cuMemFree, (CUdeviceptr address), free(host(address)))
ANSWER(cuMemHostAlloc, (void **memory, size_t bytes, unsigned flags), *memory = malloc(bytes))
ANSWER(cuMemsetD8Async, (CUdeviceptr to, unsigned char value, size_t count, CUstream stream),
       memset(host(to), value, count))
ANSWER(cuMemsetD32Async, (CUdeviceptr to, unsigned value, size_t count, CUstream stream),
       while (count--)((unsigned *)host(to))[count] = value)
ANSWER(cuMemcpyHtoDAsync, (CUdeviceptr to, const void *from, size_t bytes, CUstream stream),
       memcpy(host(to), from, bytes))
ANSWER(cuMemcpyDtoHAsync, (void *to, CUdeviceptr from, size_t bytes, CUstream stream),
       memcpy(to, host(from), bytes))
ANSWER(cuMemcpyDtoDAsync, (CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream),
       memcpy(host(to), host(from), bytes))

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute which, CUdevice device) {
    switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = emulated_capability() / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = emulated_capability() % 10; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = MULTIPROCESSORS; break;
    case CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR:
        *value = setting("KILN_EMULATOR_THREADS", 1024);
        break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = 48 << 10; break;
    default: return CUDA_ERROR_INVALID_VALUE;
    }
    return CUDA_SUCCESS;
}

/* Fresh memory holds NaNs. */
CUresult cuMemAlloc(CUdeviceptr *address, size_t bytes) {
    void *memory = NULL;
    const CUresult refusal = check_unsafe_call();
    if (refusal != CUDA_SUCCESS) return refusal;
    if (bytes > MEMORY_BYTES || posix_memalign(&memory, ALIGNMENT, bytes))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *address = (uintptr_t)memset(memory, 0xFF, bytes);
    return CUDA_SUCCESS;
}
// NOLINTEND(misc-unused-parameters,readability-inconsistent-declaration-parameter-name)
