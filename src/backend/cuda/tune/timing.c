/* Records the launches and the events between them as a CUDA graph, so that the host's launch
 * overhead is not in the times. */
#include "backend/cuda/tune/timing.h"

#include <math.h>
#include <string.h>

#define TRIAL_REPEATS 4
#define TRIALS 3
#define LONG_TRIAL_SECONDS 1e-3

typedef struct stopwatch {
    KN_VECTOR(void *) marks; /* each a CUevent */
    CUgraph description;
    CUgraphExec runnable;
} stopwatch;

static void free_stopwatch(stopwatch *watch) {
    if (watch->runnable) kn_cu.cuGraphExecDestroy(watch->runnable);
    if (watch->description) kn_cu.cuGraphDestroy(watch->description);
    for (size_t i = 0; i < watch->marks.count; i++) kn_cu.cuEventDestroy(watch->marks.items[i]);
    kn_free((void *)watch->marks.items);
}

static kn_status mark(stopwatch *watch, const kn_cuda_lane *lane) {
    CUevent event;
    if (!KN_RESERVE(watch->marks, watch->marks.count + 1)) return KN_ERROR_MEMORY;
    KN_TRY(kn_cu_check(kn_cu.cuEventCreate(&event, CU_EVENT_DEFAULT), "create an event"));
    watch->marks.items[watch->marks.count++] = event;
    return kn_cu_check(
        kn_cu.cuEventRecordWithFlags(event, lane->capture_stream, CU_EVENT_RECORD_EXTERNAL),
        "record an event");
}

static kn_status begin_recording(const kn_cuda_lane *lane) {
    return kn_cu_check(
        kn_cu.cuStreamBeginCapture(lane->capture_stream, CU_STREAM_CAPTURE_MODE_RELAXED),
        "record a graph");
}

/* `status` is that of what was recorded. */
static kn_status end_recording(stopwatch *watch, const kn_cuda_lane *lane, kn_status status) {
    const CUresult result = kn_cu.cuStreamEndCapture(lane->capture_stream, &watch->description);
    KN_TRY(status);
    KN_TRY(kn_cu_check(result, "record a graph"));
    return kn_cu_check(kn_cu.cuGraphInstantiateWithFlags(&watch->runnable, watch->description, 0),
                       "build a graph");
}

static kn_status run_recorded(const stopwatch *watch, const kn_cuda_lane *lane) {
    KN_TRY(kn_cu_check(kn_cu.cuGraphLaunch(watch->runnable, lane->stream), "launch a graph"));
    return kn_cu_check(kn_cu.cuStreamSynchronize(lane->stream), "finish its work");
}

static double seconds_after(const stopwatch *watch, size_t first_mark) {
    float milliseconds = 0;
    kn_cu.elapsed_milliseconds(&milliseconds, watch->marks.items[first_mark],
                               watch->marks.items[first_mark + 1]);
    return 1e-3 * milliseconds;
}

static kn_status record_calls(stopwatch *watch, const kn_cuda_lane *lane,
                              const kn_cuda_schedule *schedule, const kn_run *run) {
    KN_TRY(mark(watch, lane));
    for (kn_call_cursor at = kn_walk_calls(schedule->program, run); kn_next_call(&at);) {
        kn_cuda_frame frame;
        kn_cuda_find_frame(schedule, kn_call_number(&at), run, lane, &frame);
        KN_TRY(kn_cuda_queue_step(&schedule->steps[at.call->kernel], &frame, lane->capture_stream,
                                  false));
        KN_TRY(mark(watch, lane));
    }
    return KN_OK;
}

kn_status kn_cuda_time_calls(const kn_cuda_lane *lane, const kn_cuda_schedule *schedule,
                             const kn_run *run) {
    stopwatch watch = {0};
    KN_TRY(begin_recording(lane));
    kn_status status = end_recording(&watch, lane, record_calls(&watch, lane, schedule, run));
    if (status == KN_OK) status = run_recorded(&watch, lane);
    size_t timed = 0;
    for (kn_call_cursor at = kn_walk_calls(schedule->program, run);
         status == KN_OK && kn_next_call(&at);)
        run->call_seconds[kn_call_number(&at)] += seconds_after(&watch, timed++);
    free_stopwatch(&watch);
    return status;
}

static kn_status record_repeats(stopwatch *watch, const kn_cuda *cuda, const kn_cuda_lane *lane,
                                const kn_cuda_step *step, const kn_cuda_frame *frame) {
    KN_TRY(mark(watch, lane));
    for (int i = 0; i < TRIAL_REPEATS; i++)
        KN_TRY(kn_cuda_queue_step(step, frame, lane->capture_stream,
                                  i > 0 && cuda->overlaps_launches));
    return mark(watch, lane);
}

static kn_status run_trials(const kn_cuda *cuda, const kn_cuda_lane *lane, const kn_cuda_step *step,
                            const kn_cuda_frame *frame, double *seconds) {
    stopwatch watch = {0};
    /* Once outside a graph, so that a library can load its code. */
    KN_TRY(kn_cuda_queue_step(step, frame, lane->stream, false));
    KN_TRY(begin_recording(lane));
    kn_status status = end_recording(&watch, lane, record_repeats(&watch, cuda, lane, step, frame));
    *seconds = INFINITY;
    for (int i = 0; i < TRIALS && status == KN_OK; i++) {
        status = run_recorded(&watch, lane);
        const double total = seconds_after(&watch, 0);
        *seconds = fmin(*seconds, total / TRIAL_REPEATS);
        if (total > LONG_TRIAL_SECONDS) break;
    }
    free_stopwatch(&watch);
    return status;
}

static kn_status time_step(kn_cuda *cuda, const kn_cuda_step *step, const CUdeviceptr *buffers,
                           double *seconds) {
    kn_cuda_lane *lane = kn_cuda_own_lane(cuda);
    if (!lane) return kn_error_status();
    kn_cuda_frame frame = {0};
    memcpy(frame.buffers, buffers, (size_t)step->kernel->buffer_count * sizeof *buffers);
    CUdeviceptr workspace;
    KN_TRY(kn_cu_check(kn_cu.cuMemAlloc(&workspace, step->workspace_bytes + 1), "allocate memory"));
    kn_cuda_set_workspace(step, workspace, lane->counters, &frame);
    kn_mutex_lock(&lane->lock);
    const kn_status status = run_trials(cuda, lane, step, &frame, seconds);
    kn_mutex_unlock(&lane->lock);
    kn_cu.cuStreamSynchronize(lane->stream);
    kn_cu.cuMemFree(workspace);
    return status;
}

kn_status kn_cuda_time_choice(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                              kn_cuda_choice choice, const CUdeviceptr *buffers, double *seconds) {
    kn_cuda_step step;
    kn_status status = kn_cuda_write_step(&step, cuda, kernel, allows_tf32, choice);
    if (status == KN_OK) status = kn_cuda_compile_steps(cuda, &step, 1, true);
    if (status == KN_OK) status = time_step(cuda, &step, buffers, seconds);
    kn_cuda_free_step(&step);
    return status;
}
