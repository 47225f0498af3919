/* A stand-in for NVIDIA's driver and NVRTC, so that the CUDA back end can be tested with no GPU.
 *
 * It compiles a kernel's text as C with tcc, and runs the threads of a block as coroutines. Work is
 * done when it is queued. It knows nothing of speed, nor of races within a kernel.
 *
 *   KILN_EMULATOR_CAPABILITY   the compute capability that it reports; default 90
 *   KILN_EMULATOR_DRIVER       the version of the driver; default that of the headers
 *   KILN_EMULATOR_NVRTC        the path of the real NVRTC, which must then accept each kernel too
 *
 * A copy of it named libnvrtc.so.N, unlike a link, is as particular as that version of NVRTC.
 */
#ifndef KILN_TESTS_CUDA_EMULATOR_EMULATOR_H
#define KILN_TESTS_CUDA_EMULATOR_EMULATOR_H

#include "machine.h"

#pragma GCC visibility push(default)
#include <cuda.h>
#include <nvrtc.h>
#pragma GCC visibility pop

#include <stdbool.h>

#define MOST_ARGUMENT_BYTES 4096

struct CUfunc_st {
    void (*run)(void);
    void (*set_argument)(const void *argument);
    size_t argument_bytes;
    bool meets; /* its threads wait for each other */
};

typedef struct launch {
    CUfunction function;
    coordinates grid;
    unsigned threads;
    _Alignas(16) char argument[MOST_ARGUMENT_BYTES];
} launch;

extern machine emulated;

void run_launch(const launch *work);
_Noreturn void fault(const char *what);
int emulated_capability(void);

CUcontext current_context(void);
void count_capture(CUcontext context, CUstreamCaptureMode mode, int change);
/* For a call that needs a context, and that a capture in the global mode forbids. */
CUresult check_unsafe_call(void);

#endif
