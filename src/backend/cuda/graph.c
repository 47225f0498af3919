/* Records by stream capture, with the dependencies from schedule.c so that independent kernels
 * become parallel branches. The graphs are cached under the addresses that routines see. */
#include "backend/cuda/graph.h"

#include "backend/cuda/schedule.h"
#include "base/hash.h"
#include "base/settings.h"

#include <string.h>

/* A generated kernel in a graph. */
typedef struct node {
    CUgraphNode handle;
    int step, launch;
    uint32_t pass;
    size_t first_word; /* of the arguments that it has now */
} node;

typedef struct kn_cuda_graph {
    CUgraph description;
    CUgraphExec runnable;
    KN_VECTOR(node) nodes;
    KN_VECTOR(uint32_t) words;
    size_t key_count;
    uint64_t key[];
} graph;

static void free_graph(graph *recorded) {
    if (!recorded) return;
    if (recorded->runnable) kn_cu.cuGraphExecDestroy(recorded->runnable);
    if (recorded->description) kn_cu.cuGraphDestroy(recorded->description);
    kn_free(recorded->nodes.items);
    kn_free(recorded->words.items);
    kn_free(recorded);
}

void kn_cuda_free_graphs(kn_cuda_graphs *graphs) {
    for (int i = 0; i < KN_CUDA_GRAPHS; i++) free_graph(graphs->recorded[i]);
    kn_free(graphs->key.items);
}

static bool add_parameter(kn_cuda_graphs *graphs, const kn_cuda_frame *frame, int parameter) {
    return parameter == KN_NO_PARAMETER || KN_PUSH(graphs->key, frame->parameters[parameter]);
}

/* Adds the addresses and parameters that the step's routine may read, which a graph cannot
 * patch. */
static bool add_to_key(kn_cuda_graphs *graphs, const kn_cuda_step *step,
                       const kn_cuda_frame *frame) {
    const kn_kernel *kernel = step->kernel;
    CUdeviceptr buffers[KN_MAX_BUFFERS + 1];
    kn_cuda_find_buffers(step, frame, buffers);
    bool fits = true;
    for (int i = 0; i <= kernel->buffer_count; i++) fits = fits && KN_PUSH(graphs->key, buffers[i]);
    if (kernel->kind == KN_KERNEL_CLAIM) {
        for (int i = 0; i < kernel->claim->input_count; i++)
            fits = fits && add_parameter(graphs, frame, kernel->claim->tensors[i].offset_parameter);
        return fits;
    }
    if (kernel->kind == KN_KERNEL_MATMUL) {
        fits = fits && add_parameter(graphs, frame, kernel->matmul.a.batch.offset_parameter) &&
               add_parameter(graphs, frame, kernel->matmul.b.batch.offset_parameter);
    }
    bool is_taken[KN_MAX_INSTRUCTIONS] = {0};
    is_taken[step->routine->result_instruction] = true;
    for (int i = step->routine->result_instruction; i >= 0; i--) {
        const kn_instruction *instruction = &kernel->instructions[i];
        if (!is_taken[i]) continue;
        for (int j = 0; j < kn_op_operand_count(instruction->op); j++)
            is_taken[instruction->operands[j]] = true;
        if (instruction->op == KN_OP_PARAMETER)
            fits = fits && add_parameter(graphs, frame, instruction->parameter);
        if (instruction->op == KN_OP_LOAD)
            fits = fits && add_parameter(graphs, frame,
                                         kernel->accesses[instruction->access].offset_parameter);
    }
    return fits;
}

typedef struct recorder {
    kn_cuda *cuda;
    const kn_cuda_step *steps;
    const kn_cuda_frame *frame;
    graph *recorded;
    kn_cuda_order order;
    size_t *first_end; /* each step's last nodes, in `ends` */
    KN_VECTOR(CUgraphNode) ends, awaited;
} recorder;

static kn_status find_last_nodes(const recorder *state, const CUgraphNode **nodes, size_t *count) {
    CUstreamCaptureStatus status;
    return kn_cu_check(
        kn_cu.get_capture_info(state->cuda->capture_stream, &status, NULL, NULL, nodes, count),
        "record a graph");
}

static bool push_node(void *items, size_t *count, size_t *capacity, CUgraphNode handle) {
    if (*count == *capacity && !kn_grow(items, capacity, *count + 1, sizeof(CUgraphNode)))
        return false;
    (*(CUgraphNode **)items)[(*count)++] = handle;
    return true;
}

#define PUSH_NODE(list, handle)                                                                    \
    push_node((void *)&(list).items, &(list).count, &(list).capacity, handle)

static kn_status await_steps(recorder *state, int step) {
    const kn_cuda_order *order = &state->order;
    state->awaited.count = 0;
    for (size_t i = order->first[step]; i < order->first[step + 1]; i++) {
        const size_t *ends = &state->first_end[order->steps.items[i]];
        for (size_t j = ends[0]; j < ends[1]; j++)
            if (!PUSH_NODE(state->awaited, state->ends.items[j])) return KN_ERROR_MEMORY;
    }
    return kn_cu_check(kn_cu.set_capture_dependencies(state->cuda->capture_stream,
                                                      state->awaited.items, state->awaited.count,
                                                      CU_STREAM_SET_CAPTURE_DEPENDENCIES),
                       "record a graph");
}

static kn_status record_launch(recorder *state, int step, int launch, uint32_t pass) {
    graph *recorded = state->recorded;
    kn_cuda_arguments arguments;
    kn_cuda_fill_arguments(&state->steps[step], launch, pass, state->frame, true, &arguments);
    KN_TRY(kn_cuda_queue_launch(&state->steps[step].launches[launch], &arguments,
                                state->cuda->capture_stream, state->cuda->overlaps_launches));
    const CUgraphNode *last;
    size_t count;
    KN_TRY(find_last_nodes(state, &last, &count));
    if (count != 1) return kn_fail(KN_ERROR_DEVICE, "a launch became %zu nodes", count);
    const size_t first = recorded->words.count;
    if (!KN_RESERVE(recorded->words, first + arguments.word_count) ||
        !KN_PUSH(recorded->nodes, (node){*last, step, launch, pass, first})) {
        return KN_ERROR_MEMORY;
    }
    memcpy(recorded->words.items + first, arguments.words, arguments.word_count * sizeof(uint32_t));
    recorded->words.count += arguments.word_count;
    return KN_OK;
}

static kn_status record_step(recorder *state, int number) {
    const kn_cuda_step *step = &state->steps[number];
    KN_TRY(await_steps(state, number));
    if (step->routine)
        KN_TRY(kn_cuda_queue_routine(step, state->frame, state->cuda->capture_stream));
    for (int i = 0; i < step->launch_count; i++) {
        for (uint32_t pass = 0; pass < step->launches[i].code.passes; pass++)
            KN_TRY(record_launch(state, number, i, pass));
    }
    const CUgraphNode *last;
    size_t count;
    KN_TRY(find_last_nodes(state, &last, &count));
    for (size_t i = 0; i < count; i++)
        if (!PUSH_NODE(state->ends, last[i])) return KN_ERROR_MEMORY;
    return KN_OK;
}

/* A capture may end only once its stream has come after every branch. */
static kn_status join_branches(recorder *state) {
    return kn_cu_check(kn_cu.set_capture_dependencies(state->cuda->capture_stream,
                                                      state->ends.items, state->ends.count,
                                                      CU_STREAM_SET_CAPTURE_DEPENDENCIES),
                       "record a graph");
}

static kn_status capture(recorder *state, const kn_program *program) {
    graph *recorded = state->recorded;
    CUstream stream = state->cuda->capture_stream;
    KN_TRY(kn_cuda_find_order(program, state->steps, &state->order));
    KN_TRY(kn_cu_check(kn_cu.cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED),
                       "record a graph"));
    kn_status status = KN_OK;
    for (int i = 0; i < program->kernel_count && status == KN_OK; i++) {
        if (!state->steps[i].follows) status = record_step(state, i);
        state->first_end[i + 1] = state->ends.count;
    }
    if (status == KN_OK) status = join_branches(state);
    const CUresult result = kn_cu.cuStreamEndCapture(stream, &recorded->description);
    KN_TRY(status);
    KN_TRY(kn_cu_check(result, "record a graph"));
    return kn_cu_check(
        kn_cu.cuGraphInstantiateWithFlags(&recorded->runnable, recorded->description, 0),
        "build a graph");
}

static graph *record(kn_cuda *cuda, const kn_cuda_graphs *graphs, const kn_program *program,
                     const kn_cuda_step *steps, const kn_cuda_frame *frame) {
    const size_t key_bytes = graphs->key.count * sizeof(uint64_t);
    recorder state = {.cuda = cuda,
                      .steps = steps,
                      .frame = frame,
                      .recorded = kn_alloc(1, sizeof(graph) + key_bytes),
                      .first_end = kn_alloc((size_t)program->kernel_count + 1, sizeof(size_t))};
    if (state.recorded && state.first_end && capture(&state, program) == KN_OK) {
        state.recorded->key_count = graphs->key.count;
        memcpy(state.recorded->key, graphs->key.items, key_bytes);
        kn_log_line(KN_LOG_INFO, "recorded %d kernels as a CUDA graph", program->kernel_count);
    } else {
        kn_log_line(KN_LOG_WARNING, "a plan runs without a CUDA graph: %s", kn_error_message());
        free_graph(state.recorded);
        state.recorded = NULL;
    }
    kn_cuda_free_order(&state.order);
    kn_free(state.first_end);
    kn_free((void *)state.ends.items);
    kn_free((void *)state.awaited.items);
    return state.recorded;
}

static bool patch(kn_cuda *cuda, graph *recorded, const kn_cuda_step *steps,
                  const kn_cuda_frame *frame) {
    for (size_t i = 0; i < recorded->nodes.count; i++) {
        const node *kernel = &recorded->nodes.items[i];
        const kn_cuda_launch *launch = &steps[kernel->step].launches[kernel->launch];
        kn_cuda_arguments arguments;
        kn_cuda_fill_arguments(&steps[kernel->step], kernel->launch, kernel->pass, frame, true,
                               &arguments);
        uint32_t *present = recorded->words.items + kernel->first_word;
        const size_t bytes = arguments.word_count * sizeof *present;
        if (memcmp(present, arguments.words, bytes) == 0) continue;
        void *pointers[] = {arguments.words};
        const CUDA_KERNEL_NODE_PARAMS shape = {.func = launch->function,
                                               .gridDimX = arguments.blocks,
                                               .gridDimY = launch->code.splits,
                                               .gridDimZ = 1,
                                               .blockDimX = launch->code.threads,
                                               .blockDimY = 1,
                                               .blockDimZ = 1,

                                               .kernelParams = pointers};
        if (kn_cu.cuGraphExecKernelNodeSetParams(recorded->runnable, kernel->handle, &shape) !=
            CUDA_SUCCESS)
            return false;
        memcpy(present, arguments.words, bytes);
        cuda->counts.patches++;
    }
    return true;
}

static bool was_seen(kn_cuda_graphs *graphs) {
    const uint64_t hash = kn_hash_bytes(graphs->key.items, graphs->key.count * sizeof(uint64_t));
    for (size_t i = 0; i < KN_MIN(graphs->misses, KN_CUDA_GRAPHS); i++)
        if (graphs->seen[i] == hash) return true;
    graphs->seen[graphs->misses++ % KN_CUDA_GRAPHS] = hash;
    return false;
}

static bool serves(const graph *recorded, const kn_cuda_graphs *graphs) {
    return recorded &&
           memcmp(recorded->key, graphs->key.items, recorded->key_count * sizeof(uint64_t)) == 0;
}

static graph *find_graph(kn_cuda *cuda, kn_cuda_graphs *graphs, const kn_program *program,
                         const kn_cuda_step *steps, const kn_cuda_frame *frame) {
    graphs->key.count = 0;
    if (!KN_PUSH(graphs->key, 0)) return NULL;
    for (int i = 0; i < program->kernel_count; i++)
        if (steps[i].routine && !add_to_key(graphs, &steps[i], frame)) return NULL;
    int place = 0;
    while (place < KN_CUDA_GRAPHS - 1 && !serves(graphs->recorded[place], graphs)) place++;
    graph *found = graphs->recorded[place];
    if (!serves(found, graphs)) {
        if (!was_seen(graphs)) return NULL;
        found = record(cuda, graphs, program, steps, frame);
        graphs->has_failed = !found;
        if (!found) return NULL;
        free_graph(graphs->recorded[place]);
        cuda->counts.graphs++;
    }
    for (; place > 0; place--) graphs->recorded[place] = graphs->recorded[place - 1];
    return graphs->recorded[0] = found;
}

bool kn_cuda_replay(kn_cuda *cuda, kn_cuda_graphs *graphs, const kn_program *program,
                    const kn_cuda_step *steps, const kn_cuda_frame *frame) {
    graph *found = graphs->has_failed ? NULL : find_graph(cuda, graphs, program, steps, frame);
    const bool is_queued = found && patch(cuda, found, steps, frame) &&
                           kn_cu.cuGraphLaunch(found->runnable, cuda->stream) == CUDA_SUCCESS;
    cuda->counts.replays += is_queued;
    return is_queued;
}
