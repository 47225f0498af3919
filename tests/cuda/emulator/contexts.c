/* Contexts, and the calls that CUDA forbids while a stream is being captured. */
#include "emulator.h"

#include <stdatomic.h>

#define MOST_CONTEXTS 8
#define MOST_NESTED 16

struct CUctx_st {
    atomic_int captures;
};

static struct CUctx_st primary, created[MOST_CONTEXTS];
static atomic_int created_count, global_captures;

static _Thread_local CUcontext stack[MOST_NESTED];
static _Thread_local int depth;
static _Thread_local CUstreamCaptureMode thread_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;

CUcontext current_context(void) {
    return depth > 0 ? stack[depth - 1] : NULL;
}

void count_capture(CUcontext context, CUstreamCaptureMode mode, int change) {
    context->captures += change;
    if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL) global_captures += change;
}

CUresult check_unsafe_call(void) {
    if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
    return global_captures > 0 && thread_mode == CU_STREAM_CAPTURE_MODE_GLOBAL
               ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED
               : CUDA_SUCCESS;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-inconsistent-declaration-parameter-name)

/* The back end asks for it by its old name. */
__attribute__((visibility("default"))) CUresult
create_context(CUcontext *context, unsigned flags, CUdevice device) __asm__("cuCtxCreate_v2");

CUresult create_context(CUcontext *context, unsigned flags, CUdevice device) {
    const int number = created_count++;
    if (number >= MOST_CONTEXTS) return CUDA_ERROR_OUT_OF_MEMORY;
    *context = &created[number];
    return cuCtxPushCurrent(*context);
}

CUresult cuCtxDestroy(CUcontext context) {
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    *context = &primary;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent(CUcontext context) {
    if (depth == MOST_NESTED) fault("contexts that are pushed and never popped");
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *context) {
    if (depth == 0) fault("a pop with no context");
    *context = stack[--depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    *context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
    if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
    return current_context()->captures > 0 ? CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED : CUDA_SUCCESS;
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode *mode) {
    const CUstreamCaptureMode before = thread_mode;
    thread_mode = *mode;
    *mode = before;
    return CUDA_SUCCESS;
}
// NOLINTEND(misc-unused-parameters,readability-inconsistent-declaration-parameter-name)
