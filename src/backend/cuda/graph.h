/* A program that runs again is recorded as a CUDA graph, and from then on costs one launch.
 *
 * Before each replay, generated kernels whose arguments changed are patched. A routine (a library
 * call or attention) cannot be, so a graph serves only runs that give its routines the same
 * addresses, and a program keeps a few graphs. Runs whose routines never see the same addresses
 * twice are launched kernel by kernel, and so are those of a size that seldom comes: recording
 * costs as much as ten such runs. */
#ifndef KILN_BACKEND_CUDA_GRAPH_H
#define KILN_BACKEND_CUDA_GRAPH_H

#include "backend/cuda/schedule.h"

#define KN_CUDA_GRAPHS 8

/* One program's on one lane, whose lock guards them. A zeroed one is empty. */
typedef struct kn_cuda_graphs {
    struct kn_cuda_graph *recorded[KN_CUDA_GRAPHS]; /* the last one used comes first */
    uint64_t seen[KN_CUDA_GRAPHS];                  /* hashes of the keys of the latest misses */
    size_t misses;
    uint64_t runs, last_run; /* the second is the lane's number for it */
    KN_VECTOR(uint64_t) key;
    bool has_failed;
} kn_cuda_graphs;

/* Queues all of the program as a graph. False if it has none for this run, and queued nothing. */
bool kn_cuda_replay(const kn_cuda *cuda, kn_cuda_lane *lane, kn_cuda_graphs *graphs,
                    const kn_cuda_schedule *schedule, const kn_run *run);
void kn_cuda_free_graphs(kn_cuda_lane *lane, kn_cuda_graphs *graphs);

#endif
