/* A program that runs again is recorded as a CUDA graph, and from then on costs one launch.
 *
 * Before each replay, generated kernels whose arguments changed are patched. A routine (a library
 * call or attention) cannot be, so a graph serves only runs that give its routines the same
 * addresses, and a program keeps a few graphs. Runs whose routines never see the same addresses
 * twice are launched kernel by kernel. */
#ifndef KILN_BACKEND_CUDA_GRAPH_H
#define KILN_BACKEND_CUDA_GRAPH_H

#include "backend/cuda/step.h"

#define KN_CUDA_GRAPHS 8

/* A zeroed one is empty. The device's lock guards it. */
typedef struct kn_cuda_graphs {
    struct kn_cuda_graph *recorded[KN_CUDA_GRAPHS]; /* the last one used comes first */
    uint64_t seen[KN_CUDA_GRAPHS];                  /* hashes of the keys of the latest misses */
    size_t misses;
    KN_VECTOR(uint64_t) key;
    bool has_failed;
} kn_cuda_graphs;

/* Queues all of the program as a graph. False if it has none for this run, and queued nothing. */
bool kn_cuda_replay(kn_cuda *cuda, kn_cuda_graphs *graphs, const kn_program *program,
                    const kn_cuda_step *steps, const kn_cuda_frame *frame);
void kn_cuda_free_graphs(kn_cuda_graphs *graphs);

#endif
