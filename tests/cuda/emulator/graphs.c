/* Streams, events and graphs. Of a graph's nodes that are ready, the latest runs first, so a
 * missing dependency gives a wrong result. */
#include "emulator.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#define EXPORTED __attribute__((visibility("default")))

struct CUevent_st {
    double milliseconds;
};

struct CUgraphNode_st {
    launch work;
    CUevent mark; /* in place of the launch */
    CUgraphNode earlier;
    bool has_run;
    size_t count;
    CUgraphNode awaited[];
};

struct CUgraph_st {
    CUgraphNode newest;
};

struct CUstream_st {
    CUcontext context;
    CUstreamCaptureMode mode;
    CUgraph recording;
    CUgraphNode *last;
    size_t last_count;
};

static void *zeroed(size_t bytes) {
    void *memory = calloc(bytes + 1, 1);
    if (!memory) fault("too little memory for a graph");
    return memory;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
// NOLINTBEGIN(misc-unused-parameters,readability-inconsistent-declaration-parameter-name)

/* The back end asks for these by their old names. */
#undef cuEventElapsedTime
#undef cuStreamUpdateCaptureDependencies
#undef cuStreamGetCaptureInfo_v2
EXPORTED CUresult elapsed(float *milliseconds, CUevent start,
                          CUevent end) __asm__("cuEventElapsedTime");
EXPORTED CUresult set_last(CUstream stream, CUgraphNode *nodes, size_t count,
                           unsigned flags) __asm__("cuStreamUpdateCaptureDependencies");
EXPORTED CUresult get_last(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id,
                           CUgraph *graph, const CUgraphNode **nodes,
                           size_t *count) __asm__("cuStreamGetCaptureInfo_v2");

CUresult elapsed(float *milliseconds, CUevent start, CUevent end) {
    *milliseconds = (float)(end->milliseconds - start->milliseconds);
    return CUDA_SUCCESS;
}

CUresult set_last(CUstream stream, CUgraphNode *nodes, size_t count, unsigned flags) {
    free((void *)stream->last);
    stream->last = (CUgraphNode *)zeroed(count * sizeof(CUgraphNode));
    for (size_t i = 0; i < count; i++) stream->last[i] = nodes[i];
    stream->last_count = count;
    return CUDA_SUCCESS;
}

CUresult get_last(CUstream stream, CUstreamCaptureStatus *status, cuuint64_t *id, CUgraph *graph,
                  const CUgraphNode **nodes, size_t *count) {
    *nodes = stream->last;
    *count = stream->last_count;
    return stream->recording ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_STATE;
}

static CUgraphNode add_node(CUstream stream) {
    CUgraphNode node = zeroed(sizeof *node + stream->last_count * sizeof(CUgraphNode));
    for (; node->count < stream->last_count; node->count++)
        node->awaited[node->count] = stream->last[node->count];
    node->earlier = stream->recording->newest;
    stream->recording->newest = node;
    set_last(stream, &node, 1, 0);
    return node;
}

CUresult cuStreamCreate(CUstream *stream, unsigned flags) {
    if (!current_context()) return CUDA_ERROR_INVALID_CONTEXT;
    *stream = zeroed(sizeof **stream);
    (*stream)->context = current_context();
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream stream) {
    free(stream);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode mode) {
    if (stream->recording) return CUDA_ERROR_ILLEGAL_STATE;
    stream->recording = zeroed(sizeof *stream->recording);
    stream->mode = mode;
    count_capture(stream->context, mode, 1);
    return set_last(stream, NULL, 0, 0);
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph *graph) {
    *graph = stream->recording;
    stream->recording = NULL;
    count_capture(stream->context, stream->mode, -1);
    return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *event, unsigned flags) {
    *event = zeroed(sizeof **event);
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent event) {
    free(event);
    return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream stream) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    event->milliseconds = 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
    return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent event, CUstream stream, unsigned flags) {
    if (!stream->recording) return cuEventRecord(event, stream);
    add_node(stream)->mark = event;
    return CUDA_SUCCESS;
}

static void describe(launch *work, CUfunction function, coordinates grid, unsigned threads,
                     void **arguments) {
    *work = (launch){.function = function, .grid = grid, .threads = threads};
    memcpy(work->argument, arguments[0], function->argument_bytes);
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads,
                        unsigned threads_y, unsigned threads_z, unsigned shared_bytes,
                        CUstream stream, void **arguments, void **extra) {
    launch now;
    describe(stream->recording ? &add_node(stream)->work : &now, function, (coordinates){x, y},
             threads, arguments);
    if (!stream->recording) run_launch(&now);
    return CUDA_SUCCESS;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *shape, CUfunction function, void **arguments,
                          void **extra) {
    return cuLaunchKernel(function, shape->gridDimX, shape->gridDimY, 1, shape->blockDimX, 1, 1, 0,
                          shape->hStream, arguments, extra);
}

/* A runnable graph is its description, which the back end keeps for as long. */
CUresult cuGraphInstantiateWithFlags(CUgraphExec *runnable, CUgraph graph,
                                     unsigned long long flags) {
    *runnable = (CUgraphExec)graph;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec runnable) {
    return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph) {
    for (CUgraphNode node; (node = graph->newest) != NULL; free(node))
        graph->newest = node->earlier;
    free(graph);
    return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec runnable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS *shape) {
    describe(&node->work, shape->func, (coordinates){shape->gridDimX, shape->gridDimY},
             shape->blockDimX, shape->kernelParams);
    return CUDA_SUCCESS;
}

static bool is_ready(CUgraphNode node) {
    for (size_t i = 0; i < node->count; i++)
        if (!node->awaited[i]->has_run) return false;
    return !node->has_run;
}

CUresult cuGraphLaunch(CUgraphExec runnable, CUstream stream) {
    CUgraphNode newest = ((CUgraph)runnable)->newest;
    for (CUgraphNode node = newest; node; node = node->earlier) node->has_run = false;
    for (CUgraphNode node = newest; node;) {
        if (!is_ready(node)) {
            node = node->earlier;
            continue;
        }
        if (node->mark)
            cuEventRecord(node->mark, stream);
        else
            run_launch(&node->work);
        node->has_run = true;
        node = newest;
    }
    return CUDA_SUCCESS;
}
// NOLINTEND(misc-unused-parameters,readability-inconsistent-declaration-parameter-name)
