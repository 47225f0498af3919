/* Times kernels on the GPU with CUDA events, for the profiler and for autotuning. */
#ifndef KILN_BACKEND_CUDA_TUNE_TIMING_H
#define KILN_BACKEND_CUDA_TUNE_TIMING_H

#include "backend/cuda/schedule.h"

/* Runs the calls one after the other, unbatched, and waits. Needs the lane's lock. */
kn_status kn_cuda_time_calls(const kn_cuda_lane *lane, const kn_cuda_schedule *schedule,
                             const kn_run *run);

/* Runs the whole kernel, epilogue included, on the given buffers and with parameters of 0, and
 * waits. `seconds` is the time of one run among several that are replayed as a graph. The routine
 * stays the caller's. The context is current, and the lane's lock is not held. */
kn_status kn_cuda_time_choice(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                              kn_cuda_choice choice, const CUdeviceptr *buffers, double *seconds);

#endif
