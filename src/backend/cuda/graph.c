/* Decides when to record, and keeps the graphs: a program's under the addresses that its routines
 * see, and a lane's within a bound on their launches. */
#include "backend/cuda/graph.h"

#include "backend/cuda/graph_recording.h"
#include "base/hash.h"
#include "base/settings.h"

#include <string.h>

/* A program that does not run twice in a row must first run this often. */
#define LEAST_SCATTERED_RUNS 8

/* The driver keeps a few KiB for each. */
#define MOST_LAUNCHES 65536

/* A graph makes room for another only after so many of the lane's runs without it. */
#define STALE_RUNS 1024

typedef struct kn_cuda_graph {
    kn_cuda_recording recording;
    kn_cuda_graphs *owner;
    struct kn_cuda_graph *newer, *older;
    uint64_t last_run;
    size_t launches, key_count;
    uint64_t key[];
} graph;

static void leave_lane(kn_cuda_lane *lane, const graph *recorded) {
    *(recorded->newer ? &recorded->newer->older : &lane->newest_graph) = recorded->older;
    *(recorded->older ? &recorded->older->newer : &lane->oldest_graph) = recorded->newer;
    lane->graph_launches -= recorded->launches;
}

static void join_lane(kn_cuda_lane *lane, graph *recorded) {
    recorded->newer = NULL;
    recorded->older = lane->newest_graph;
    *(recorded->older ? &recorded->older->newer : &lane->oldest_graph) = recorded;
    lane->newest_graph = recorded;
    lane->graph_launches += recorded->launches;
    recorded->last_run = lane->counts.runs;
}

static void drop(kn_cuda_lane *lane, graph *recorded) {
    if (!recorded) return;
    for (int i = 0; i < KN_CUDA_GRAPHS; i++) {
        if (recorded->owner->recorded[i] == recorded) recorded->owner->recorded[i] = NULL;
    }
    leave_lane(lane, recorded);
    kn_cuda_free_recording(&recorded->recording);
    kn_free(recorded);
}

void kn_cuda_free_graphs(kn_cuda_lane *lane, kn_cuda_graphs *graphs) {
    for (int i = 0; i < KN_CUDA_GRAPHS; i++) drop(lane, graphs->recorded[i]);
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
    bool fits = true;
    for (int i = 0; i <= kernel->buffer_count; i++)
        fits = fits && KN_PUSH(graphs->key, frame->buffers[i]);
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

/* A loop's first trip decides the addresses of all. */
static bool write_key(kn_cuda_graphs *graphs, const kn_cuda_lane *lane,
                      const kn_cuda_schedule *schedule, const kn_run *run) {
    const kn_program *program = kn_walk_calls(schedule->program, run).program;
    graphs->key.count = 0;
    bool fits = KN_PUSH(graphs->key, 0);
    for (int call = 0; fits && call < program->call_count; call++) {
        const kn_cuda_step *step = kn_cuda_step_of(schedule, call);
        if (!step->routine) continue;
        kn_cuda_frame frame;
        kn_cuda_find_frame(schedule, call, run, lane, &frame);
        fits = add_to_key(graphs, step, &frame);
    }
    return fits;
}

static bool make_room(kn_cuda_lane *lane, size_t launches) {
    if (launches > MOST_LAUNCHES) return false;
    while (lane->graph_launches + launches > MOST_LAUNCHES) {
        if (lane->counts.runs - lane->oldest_graph->last_run < STALE_RUNS) return false;
        drop(lane, lane->oldest_graph);
    }
    return true;
}

static graph *record(const kn_cuda *cuda, kn_cuda_lane *lane, kn_cuda_graphs *graphs,
                     const kn_cuda_schedule *schedule, const kn_run *run) {
    const size_t launches = (size_t)kn_count_launches(schedule->program, 0, run->end_call);
    if (!make_room(lane, launches)) return NULL;
    const size_t key_bytes = graphs->key.count * sizeof(uint64_t);
    graph *made = kn_alloc(1, sizeof *made + key_bytes);
    if (!made || kn_cuda_record(&made->recording, cuda, lane, schedule, run) != KN_OK) {
        kn_log_line(KN_LOG_WARNING, "a plan runs without a CUDA graph: %s", kn_error_message());
        if (made) kn_cuda_free_recording(&made->recording);
        kn_free(made);
        graphs->has_failed = true;
        return NULL;
    }
    kn_log_line(KN_LOG_INFO, "recorded %zu kernels as a CUDA graph", launches);
    made->owner = graphs;
    made->launches = launches;
    made->key_count = graphs->key.count;
    memcpy(made->key, graphs->key.items, key_bytes);
    join_lane(lane, made);
    lane->counts.graphs++;
    return made;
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

static graph *find_graph(const kn_cuda *cuda, kn_cuda_lane *lane, kn_cuda_graphs *graphs,
                         const kn_cuda_schedule *schedule, const kn_run *run) {
    const bool is_frequent =
        ++graphs->runs >= LEAST_SCATTERED_RUNS || graphs->last_run + 1 == lane->counts.runs;
    graphs->last_run = lane->counts.runs;
    if (!write_key(graphs, lane, schedule, run)) return NULL;
    int place = 0;
    while (place < KN_CUDA_GRAPHS - 1 && !serves(graphs->recorded[place], graphs)) place++;
    graph *found = graphs->recorded[place];
    if (!serves(found, graphs)) {
        if (!was_seen(graphs) || !is_frequent) return NULL;
        drop(lane, found);
        found = record(cuda, lane, graphs, schedule, run);
        if (!found) return NULL;
    }
    leave_lane(lane, found);
    join_lane(lane, found);
    for (; place > 0; place--) graphs->recorded[place] = graphs->recorded[place - 1];
    return graphs->recorded[0] = found;
}

bool kn_cuda_replay(const kn_cuda *cuda, kn_cuda_lane *lane, kn_cuda_graphs *graphs,
                    const kn_cuda_schedule *schedule, const kn_run *run) {
    lane->counts.runs++;
    graph *found = graphs->has_failed ? NULL : find_graph(cuda, lane, graphs, schedule, run);
    const bool is_queued =
        found && kn_cuda_patch(&found->recording, lane, schedule, run) &&
        kn_cu.cuGraphLaunch(found->recording.runnable, lane->stream) == CUDA_SUCCESS;
    lane->counts.replays += is_queued;
    return is_queued;
}
