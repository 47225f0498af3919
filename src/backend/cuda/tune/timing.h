/* Times kernels on the GPU, with events. routine.h declares the function for tuning. */
#ifndef KILN_BACKEND_CUDA_TUNE_TIMING_H
#define KILN_BACKEND_CUDA_TUNE_TIMING_H

#include "backend/cuda/step.h"

/* Runs the steps one after the other, unbatched, and waits. Needs the device's lock. */
kn_status kn_cuda_time_steps(kn_cuda *cuda, const kn_cuda_step *steps, int count,
                             const kn_cuda_frame *frame, double *seconds);

#endif
