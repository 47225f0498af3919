/* One run of a program as a CUDA graph: recording it, and patching it for a later run. */
#ifndef KILN_BACKEND_CUDA_GRAPH_RECORDING_H
#define KILN_BACKEND_CUDA_GRAPH_RECORDING_H

#include "backend/cuda/schedule.h"

/* A zeroed one is empty. */
typedef struct kn_cuda_recording {
    CUgraph description;
    CUgraphExec runnable;
    KN_VECTOR(void *) nodes;   /* a CUgraphNode for each generated kernel, in the order of launch */
    KN_VECTOR(uint32_t) words; /* the arguments that they have now */
} kn_cuda_recording;

/* Free the recording even if this fails. The lane's lock is held, as for the next. */
kn_status kn_cuda_record(kn_cuda_recording *recording, const kn_cuda *cuda,
                         const kn_cuda_lane *lane, const kn_cuda_schedule *schedule,
                         const kn_run *run);

/* Gives the generated kernels the arguments of this run. */
bool kn_cuda_patch(kn_cuda_recording *recording, kn_cuda_lane *lane,
                   const kn_cuda_schedule *schedule, const kn_run *run);
void kn_cuda_free_recording(kn_cuda_recording *recording);

#endif
