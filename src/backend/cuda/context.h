/* The state of an open CUDA device, and how a thread makes its context current. Each queue of
 * kernel/queue.h has a stream of its own. */
#ifndef KILN_BACKEND_CUDA_CONTEXT_H
#define KILN_BACKEND_CUDA_CONTEXT_H

#include "backend/cuda/driver.h"
#include "backend/cuda/target.h"
#include "base/threads.h"
#include "kernel/backend.h"

/* Of every slot and every workspace. */
#define KN_CUDA_ALIGNMENT 256

/* What one queue has to itself. */
typedef struct kn_cuda_lane {
    kn_mutex lock; /* held while kernels are queued or recorded */
    CUstream stream;
    CUstream capture_stream; /* runs nothing: graphs are recorded on it */
    CUevent handover;        /* recorded on another lane's stream, for this one to wait for */
    CUevent early_end;       /* after the `early_calls` of the latest run that has any */
    CUstream early_stream;   /* copies their results */
    CUdeviceptr counters;    /* KN_CUDA_COUNTERS words that are 0 between kernels */
    struct kn_cuda_staging *staging;

    struct kn_cuda_graph *newest_graph, *oldest_graph;
    size_t graph_launches; /* in all of them */
    struct {
        uint64_t runs, direct_steps, graphs, replays, patches;
    } counts;
} kn_cuda_lane;

typedef struct kn_cuda {
    kn_cuda_target target;
    char identity[192]; /* the GPU and the versions of driver and compiler, for cache keys */
    int driver_version; /* 13000 for CUDA 13.0 */
    CUcontext context;
    bool owns_context; /* else it is the primary one, which the host shares */

    _Atomic(kn_cuda_lane *) lanes[KN_QUEUE_COUNT]; /* each is made at first need */

    bool overlaps_launches; /* programmatic dependent launch: see codegen/cu/prelude.cu */
    /* For tests: if not 0, every GEMM is a generated kernel, with the tiling `forced_tiling` -
     * 1. */
    int forced_tiling;

    struct kn_cuda_modules *modules;
    struct kn_cuda_libraries *libraries;
} kn_cuda;

/* Sets `context`, and leaves the thread's current one as it was. */
kn_status kn_cuda_open_context(kn_cuda *cuda, CUdevice gpu);

/* Makes the device's context current on this thread, and restores the one before. They nest. */
kn_status kn_cuda_enter(const kn_cuda *cuda);
void kn_cuda_leave(void);

/* The thread's lane, or NULL with the error set. The context is current, as for the next. */
kn_cuda_lane *kn_cuda_own_lane(kn_cuda *cuda);
void kn_cuda_wait_for_all_lanes(kn_cuda *cuda);

/* The back end's `follow_queues`. */
kn_status kn_cuda_follow_lanes(void *device, kn_queue_set others);

/* For cleaning up: a failure leaves the last error as it was. */
CUresult kn_cuda_enter_quietly(const kn_cuda *cuda);

#endif
