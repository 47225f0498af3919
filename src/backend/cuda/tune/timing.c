/* Records the launches and the events between them as a CUDA graph, so that the host's launch
 * overhead is not in the times. */
#include "backend/cuda/tune/timing.h"

#include "backend/tune/product.h"

#include <math.h>
#include <string.h>

#define TRIAL_REPEATS 4
#define TRIALS 3
#define LONG_TRIAL_SECONDS 1e-3

typedef struct stopwatch {
    CUevent *marks;
    int mark_count;
    CUgraph description;
    CUgraphExec runnable;
} stopwatch;

static void free_stopwatch(stopwatch *watch) {
    if (watch->runnable) kn_cu.cuGraphExecDestroy(watch->runnable);
    if (watch->description) kn_cu.cuGraphDestroy(watch->description);
    for (int i = 0; i < watch->mark_count; i++) kn_cu.cuEventDestroy(watch->marks[i]);
    kn_free((void *)watch->marks);
}

static kn_status mark(stopwatch *watch, CUstream stream) {
    CUevent *event = &watch->marks[watch->mark_count];
    KN_TRY(kn_cu_check(kn_cu.cuEventCreate(event, CU_EVENT_DEFAULT), "create an event"));
    watch->mark_count++;
    return kn_cu_check(kn_cu.cuEventRecordWithFlags(*event, stream, CU_EVENT_RECORD_EXTERNAL),
                       "record an event");
}

/* Each step runs `repeats` times between two marks. */
static kn_status record(stopwatch *watch, const kn_cuda *cuda, const kn_cuda_step *steps, int count,
                        const kn_cuda_frame *frame, int repeats) {
    CUstream stream = cuda->capture_stream;
    watch->marks = (CUevent *)kn_alloc((size_t)count + 1, sizeof(CUevent));
    if (!watch->marks) return KN_ERROR_MEMORY;
    KN_TRY(kn_cu_check(kn_cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED),
                       "record a graph"));
    kn_status status = mark(watch, stream);
    for (int i = 0; i < count && status == KN_OK; i++) {
        for (int j = 0; j < repeats && status == KN_OK; j++)
            status = kn_cuda_queue_step(&steps[i], frame, false, stream,
                                        j > 0 && cuda->overlaps_launches);
        if (status == KN_OK) status = mark(watch, stream);
    }
    const CUresult result = kn_cu.cuStreamEndCapture(stream, &watch->description);
    KN_TRY(status);
    KN_TRY(kn_cu_check(result, "record a graph"));
    return kn_cu_check(kn_cu.cuGraphInstantiateWithFlags(&watch->runnable, watch->description, 0),
                       "build a graph");
}

static kn_status measure(const stopwatch *watch, const kn_cuda *cuda, double *seconds) {
    KN_TRY(kn_cu_check(kn_cu.cuGraphLaunch(watch->runnable, cuda->stream), "launch a graph"));
    KN_TRY(kn_cu_check(kn_cu.cuStreamSynchronize(cuda->stream), "finish its work"));
    for (int i = 0; i + 1 < watch->mark_count; i++) {
        float milliseconds = 0;
        kn_cu.elapsed_milliseconds(&milliseconds, watch->marks[i], watch->marks[i + 1]);
        seconds[i] = 1e-3 * milliseconds;
    }
    return KN_OK;
}

kn_status kn_cuda_time_steps(kn_cuda *cuda, const kn_cuda_step *steps, int count,
                             const kn_cuda_frame *frame, double *seconds) {
    stopwatch watch = {0};
    kn_status status = record(&watch, cuda, steps, count, frame, 1);
    if (status == KN_OK) status = measure(&watch, cuda, seconds);
    free_stopwatch(&watch);
    return status;
}

static kn_status run_trials(kn_cuda *cuda, const kn_cuda_step *step, const kn_cuda_frame *frame,
                            double *seconds) {
    stopwatch watch = {0};
    /* Once outside a graph, so that a library can load its code. */
    kn_status status = kn_cuda_queue_step(step, frame, false, cuda->stream, false);
    if (status == KN_OK) status = record(&watch, cuda, step, 1, frame, TRIAL_REPEATS);
    *seconds = INFINITY;
    for (int i = 0; i < TRIALS && status == KN_OK; i++) {
        double total = 0;
        status = measure(&watch, cuda, &total);
        *seconds = fmin(*seconds, total / TRIAL_REPEATS);
        if (total > LONG_TRIAL_SECONDS) break;
    }
    free_stopwatch(&watch);
    return status;
}

static kn_status time_step(kn_cuda *cuda, const kn_cuda_step *step, const CUdeviceptr *buffers,
                           double *seconds) {
    kn_slot slots[KN_MAX_BUFFERS];
    void *regions[KN_MAX_BUFFERS];
    for (int i = 0; i < step->kernel->buffer_count; i++) {
        slots[i] = (kn_slot){.region = i};
        memcpy((void *)&regions[i], &buffers[i], sizeof(void *));
    }
    uint64_t *zeros = kn_alloc((size_t)kn_parameters_of_product(step->kernel), sizeof *zeros);
    if (!zeros) return KN_ERROR_MEMORY;
    kn_cuda_frame frame = {slots, regions, zeros, 0, cuda->counters};
    kn_status status = kn_cu_check(kn_cu.cuMemAlloc(&frame.workspace, step->workspace_bytes + 1),
                                   "allocate memory");
    if (status == KN_OK) {
        kn_mutex_lock(&cuda->lock);
        status = run_trials(cuda, step, &frame, seconds);
        kn_mutex_unlock(&cuda->lock);
        kn_cu.cuStreamSynchronize(cuda->stream);
        kn_cu.cuMemFree(frame.workspace);
    }
    kn_free(zeros);
    return status;
}

kn_status kn_cuda_time_choice(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                              kn_cuda_choice choice, const CUdeviceptr *buffers, double *seconds) {
    kn_kernel_buffer renumbered[KN_MAX_BUFFERS];
    kn_kernel alone = *kernel;
    alone.buffers = renumbered;
    for (int i = 0; i < kernel->buffer_count; i++) {
        renumbered[i] = kernel->buffers[i];
        renumbered[i].slot = i;
    }
    kn_cuda_step step;
    kn_status status = kn_cuda_write_step(&step, cuda, &alone, allows_tf32, choice);
    if (status == KN_OK) status = kn_cuda_compile_steps(cuda, &step, 1, true);
    if (status == KN_OK) status = time_step(cuda, &step, buffers, seconds);
    kn_cuda_free_step(&step);
    return status;
}
