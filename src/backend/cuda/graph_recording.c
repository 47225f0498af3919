/* Records by stream capture, with the dependencies from schedule.c, so that independent kernels
 * become parallel branches. A loop is recorded trip by trip. */
#include "backend/cuda/graph_recording.h"

#include <string.h>

void kn_cuda_free_recording(kn_cuda_recording *recording) {
    if (recording->runnable) kn_cu.cuGraphExecDestroy(recording->runnable);
    if (recording->description) kn_cu.cuGraphDestroy(recording->description);
    kn_free((void *)recording->nodes.items);
    kn_free(recording->words.items);
}

typedef struct recorder {
    kn_cuda_recording *recording;
    CUstream stream;
    bool overlaps;
    kn_cuda_order order;
    KN_VECTOR(size_t) first_end; /* where each turn's last nodes begin in `ends`, and the end */
    KN_VECTOR(void *) ends, awaited;
} recorder;

static kn_status find_last_nodes(const recorder *state, const CUgraphNode **nodes, size_t *count) {
    CUstreamCaptureStatus status;
    return kn_cu_check(kn_cu.get_capture_info(state->stream, &status, NULL, NULL, nodes, count),
                       "record a graph");
}

static kn_status await_nodes(const recorder *state, void **nodes, size_t count) {
    return kn_cu_check(kn_cu.set_capture_dependencies(state->stream, (CUgraphNode *)nodes, count,
                                                      CU_STREAM_SET_CAPTURE_DEPENDENCIES),
                       "record a graph");
}

static kn_status await_turns(recorder *state, uint64_t earlier) {
    state->awaited.count = 0;
    for (; earlier; earlier &= earlier - 1) {
        const size_t *ends =
            &state->first_end.items[state->first_end.count - 2 - (size_t)__builtin_ctzll(earlier)];
        for (size_t i = ends[0]; i < ends[1]; i++)
            if (!KN_PUSH(state->awaited, state->ends.items[i])) return KN_ERROR_MEMORY;
    }
    return await_nodes(state, state->awaited.items, state->awaited.count);
}

static kn_status record_launch(recorder *state, const kn_cuda_launch *launch,
                               kn_cuda_arguments *arguments) {
    kn_cuda_recording *recording = state->recording;
    KN_TRY(kn_cuda_queue_launch(launch, arguments, state->stream, state->overlaps));
    const CUgraphNode *last;
    size_t count;
    KN_TRY(find_last_nodes(state, &last, &count));
    if (count != 1) return kn_fail(KN_ERROR_DEVICE, "a launch became %zu nodes", count);
    const size_t first = recording->words.count;
    if (!KN_RESERVE(recording->words, first + arguments->word_count) ||
        !KN_PUSH(recording->nodes, *last))
        return KN_ERROR_MEMORY;
    memcpy(recording->words.items + first, arguments->words,
           arguments->word_count * sizeof(uint32_t));
    recording->words.count += arguments->word_count;
    return KN_OK;
}

static kn_status record_turn(recorder *state, const kn_cuda_lane *lane,
                             const kn_cuda_schedule *schedule, const kn_run *run, int call) {
    const kn_cuda_step *step = kn_cuda_step_of(schedule, call);
    KN_TRY(await_turns(state, kn_cuda_add_turn(schedule, &state->order, call)));
    kn_cuda_frame frame;
    kn_cuda_find_frame(schedule, call, run, lane, &frame);
    if (step->routine) KN_TRY(kn_cuda_queue_routine(step, &frame, state->stream));
    for (int i = 0; i < step->launch_count; i++) {
        for (uint32_t pass = 0; pass < step->launches[i].code.passes; pass++) {
            kn_cuda_arguments arguments;
            kn_cuda_find_arguments(schedule, call, i, pass, run, lane, &frame, &arguments);
            KN_TRY(record_launch(state, &step->launches[i], &arguments));
        }
    }
    const CUgraphNode *last;
    size_t count;
    KN_TRY(find_last_nodes(state, &last, &count));
    for (size_t i = 0; i < count; i++)
        if (!KN_PUSH(state->ends, last[i])) return KN_ERROR_MEMORY;
    return KN_PUSH(state->first_end, state->ends.count) ? KN_OK : KN_ERROR_MEMORY;
}

/* A node that nothing in the graph waits for. All earlier turns come before the recent ones. */
static kn_status record_early_end(recorder *state, const kn_cuda_lane *lane, void **node) {
    KN_TRY(await_turns(state, UINT64_MAX >> (64 - state->order.count)));
    KN_TRY(kn_cu_check(
        kn_cu.cuEventRecordWithFlags(lane->early_end, state->stream, CU_EVENT_RECORD_EXTERNAL),
        "record a graph"));
    const CUgraphNode *last;
    size_t count;
    KN_TRY(find_last_nodes(state, &last, &count));
    if (count != 1) return kn_fail(KN_ERROR_DEVICE, "an event became %zu nodes", count);
    *node = *last;
    return KN_OK;
}

static kn_status record_turns(recorder *state, const kn_cuda_lane *lane,
                              const kn_cuda_schedule *schedule, const kn_run *run) {
    if (!KN_PUSH(state->first_end, 0)) return KN_ERROR_MEMORY;
    void *early_end = NULL;
    for (kn_call_cursor at = kn_walk_calls(schedule->program, run); kn_next_call(&at);) {
        const int call = kn_call_number(&at);
        if (call && call == schedule->program->early_calls && !early_end)
            KN_TRY(record_early_end(state, lane, &early_end));
        if (!schedule->turns[call].follows) KN_TRY(record_turn(state, lane, schedule, run, call));
    }
    if (early_end && !KN_PUSH(state->ends, early_end)) return KN_ERROR_MEMORY;
    /* A capture may end only once its stream has come after every branch. */
    return await_nodes(state, state->ends.items, state->ends.count);
}

kn_status kn_cuda_record(kn_cuda_recording *recording, const kn_cuda *cuda,
                         const kn_cuda_lane *lane, const kn_cuda_schedule *schedule,
                         const kn_run *run) {
    recorder state = {.recording = recording,
                      .stream = lane->capture_stream,
                      .overlaps = cuda->overlaps_launches};
    KN_TRY(kn_cu_check(kn_cu.cuStreamBeginCapture(state.stream, CU_STREAM_CAPTURE_MODE_RELAXED),
                       "record a graph"));
    const kn_status status = record_turns(&state, lane, schedule, run);
    const CUresult result = kn_cu.cuStreamEndCapture(state.stream, &recording->description);
    kn_free(state.first_end.items);
    kn_free((void *)state.ends.items);
    kn_free((void *)state.awaited.items);
    KN_TRY(status);
    KN_TRY(kn_cu_check(result, "record a graph"));
    return kn_cu_check(
        kn_cu.cuGraphInstantiateWithFlags(&recording->runnable, recording->description, 0),
        "build a graph");
}

static bool patch_node(const kn_cuda_recording *recording, size_t node, const kn_cuda_code *code,
                       kn_cuda_arguments *arguments) {
    void *pointers[] = {arguments->words};
    const CUDA_KERNEL_NODE_PARAMS shape = {.func = arguments->function,
                                           .gridDimX = arguments->blocks,
                                           .gridDimY = code->splits,
                                           .gridDimZ = 1,
                                           .blockDimX = code->threads,
                                           .blockDimY = 1,
                                           .blockDimZ = 1,
                                           .sharedMemBytes = code->shared_bytes,
                                           .kernelParams = pointers};
    return kn_cu.cuGraphExecKernelNodeSetParams(recording->runnable, recording->nodes.items[node],
                                                &shape) == CUDA_SUCCESS;
}

bool kn_cuda_patch(kn_cuda_recording *recording, kn_cuda_lane *lane,
                   const kn_cuda_schedule *schedule, const kn_run *run) {
    uint32_t *present = recording->words.items;
    size_t node = 0;
    for (kn_call_cursor at = kn_walk_calls(schedule->program, run); kn_next_call(&at);) {
        const int call = kn_call_number(&at);
        const kn_cuda_step *step = kn_cuda_step_of(schedule, call);
        if (schedule->turns[call].follows || !step->launch_count) continue;
        kn_cuda_frame frame;
        kn_cuda_find_frame(schedule, call, run, lane, &frame);
        for (int i = 0; i < step->launch_count; i++) {
            const kn_cuda_code *code = &step->launches[i].code;
            for (uint32_t pass = 0; pass < code->passes; pass++, node++) {
                kn_cuda_arguments arguments;
                kn_cuda_find_arguments(schedule, call, i, pass, run, lane, &frame, &arguments);
                const size_t bytes = arguments.word_count * sizeof *present;
                if (memcmp(present, arguments.words, bytes) != 0) {
                    if (!patch_node(recording, node, code, &arguments)) return false;
                    memcpy(present, arguments.words, bytes);
                    lane->counts.patches++;
                }
                present += arguments.word_count;
            }
        }
    }
    return true;
}
