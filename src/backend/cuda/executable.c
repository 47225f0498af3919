/* Prepares a program (autotunes, generates and compiles its kernels), and runs it as a CUDA graph
 * if it can, else launch by launch. */
#include "backend/cuda/executable.h"

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/codegen/write.h"
#include "backend/cuda/compile.h"
#include "backend/cuda/graph.h"
#include "backend/cuda/recurrence/recurrence.h"
#include "backend/cuda/schedule.h"
#include "backend/cuda/tune/choose.h"
#include "backend/cuda/tune/timing.h"
#include "kernel/custom.h"

/* Fewer kernels are launched as quickly one by one as in a graph. */
#define LEAST_IN_GRAPH 3

typedef struct cuda_executable {
    kn_cuda_schedule schedule;
    kn_cuda_graphs *graphs[KN_QUEUE_COUNT]; /* for each lane, under its lock; made at first need */
} cuda_executable;

static void free_executable(kn_cuda *cuda, cuda_executable *ready) {
    for (int i = 0; i < KN_QUEUE_COUNT; i++) {
        if (!ready->graphs[i]) continue;
        kn_cuda_lane *lane = cuda->lanes[i];
        kn_mutex_lock(&lane->lock);
        kn_cuda_free_graphs(lane, ready->graphs[i]);
        kn_mutex_unlock(&lane->lock);
        kn_free(ready->graphs[i]);
    }
    bool has_waited = false;
    for (int i = 0; ready->schedule.steps && i < ready->schedule.program->kernel_count; i++) {
        kn_cuda_step *step = &ready->schedule.steps[i];
        if (step->routine && step->routine->outlives_its_work && !has_waited) {
            kn_cuda_wait_for_all_lanes(cuda);
            has_waited = true;
        }
        if (step->routine) step->routine->free(step->routine);
        kn_cuda_free_step(step);
    }
    kn_free(ready->schedule.steps);
    kn_free(ready->schedule.turns);
    kn_free(ready);
}

static kn_status choose(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                        kn_cuda_choice *choice) {
    if (kn_is_product(kernel)) {
        if (!cuda->forced_tiling) return kn_cuda_choose_product(cuda, kernel, allows_tf32, choice);
        choice->tiling = cuda->forced_tiling - 1;
    }
    if (kernel->kind != KN_KERNEL_CLAIM || kn_cuda_writes_claim(kernel->claim)) return KN_OK;
    if (kn_cuda_claims_recurrence(cuda, kernel->claim))
        return kn_cuda_recurrence_routine(cuda, kernel, allows_tf32, &choice->routine);
    return kn_cuda_attention_routine(cuda, kernel, allows_tf32, &choice->routine);
}

/* A user's kernel is compiled apart, so that its errors carry its name. */
static kn_status check_custom(kn_cuda *cuda, const kn_cuda_step *step) {
    const kn_kernel *kernel = step->kernel;
    if (kernel->kind != KN_KERNEL_CLAIM || kernel->claim->kind != KN_CLAIM_CUSTOM) return KN_OK;
    const kn_custom_kernels *custom = kernel->claim->definition;
    const char *source = step->launches[0].code.text.data;
    CUfunction function;
    const kn_status status = kn_cuda_compile(cuda, &source, 1, &function);
    return status == KN_OK ? KN_OK : kn_fail(status, "%s: %s", custom->name, kn_error_message());
}

static kn_status build(kn_cuda *cuda, const kn_program *program, kn_cuda_schedule *ready,
                       size_t *workspace_bytes) {
    *ready =
        (kn_cuda_schedule){program, kn_alloc((size_t)program->kernel_count, sizeof(kn_cuda_step)),
                           kn_alloc((size_t)program->call_count, sizeof(kn_cuda_turn))};
    if (!ready->steps || !ready->turns) return KN_ERROR_MEMORY;
    KN_TRY(kn_cuda_prepare_trials(cuda, program));
    for (int i = 0; i < program->kernel_count; i++) {
        kn_cuda_choice choice = {0};
        const kn_kernel *kernel = &program->kernels[i];
        const bool allows_tf32 = program->allows_tf32 &&
                                 !(kernel->kind == KN_KERNEL_MATMUL && kernel->matmul.refuses_tf32);
        KN_TRY(choose(cuda, kernel, allows_tf32, &choice));
        KN_TRY(kn_cuda_write_step(&ready->steps[i], cuda, kernel, allows_tf32, choice));
        KN_TRY(check_custom(cuda, &ready->steps[i]));
    }
    *workspace_bytes = kn_cuda_share_workspace(ready);
    KN_TRY(kn_cuda_form_batches(ready));
    return kn_cuda_compile_steps(cuda, ready->steps, program->kernel_count, false);
}

kn_status kn_cuda_prepare(void *device, const kn_program *program, void **result,
                          size_t *workspace_bytes) {
    KN_TRY(kn_cuda_enter(device));
    cuda_executable *ready = kn_alloc(1, sizeof *ready);
    const kn_status status =
        ready ? build(device, program, &ready->schedule, workspace_bytes) : KN_ERROR_MEMORY;
    if (status == KN_OK)
        *result = ready;
    else if (ready)
        free_executable(device, ready);
    kn_cuda_leave();
    return status;
}

void kn_cuda_discard(void *device, void *ready) {
    const bool has_entered = kn_cuda_enter_quietly(device) == CUDA_SUCCESS;
    free_executable(device, ready);
    if (has_entered) kn_cuda_leave();
}

static kn_status launch_one_by_one(const kn_cuda *cuda, kn_cuda_lane *lane,
                                   const kn_cuda_schedule *schedule, const kn_run *run,
                                   bool is_whole) {
    for (kn_call_cursor at = kn_walk_calls(schedule->program, run); kn_next_call(&at);) {
        const int call = kn_call_number(&at);
        const kn_cuda_step *step = kn_cuda_step_of(schedule, call);
        if (is_whole && schedule->turns[call].follows) continue;
        kn_cuda_frame frame;
        kn_cuda_find_frame(schedule, call, run, lane, &frame);
        lane->counts.direct_steps++;
        if (!is_whole || !schedule->turns[call].next_in_batch) {
            KN_TRY(kn_cuda_queue_step(step, &frame, lane->stream, cuda->overlaps_launches));
            continue;
        }
        kn_cuda_arguments arguments;
        kn_cuda_find_arguments(schedule, call, 0, 0, run, lane, &frame, &arguments);
        KN_TRY(kn_cuda_queue_launch(step->launches, &arguments, lane->stream,
                                    cuda->overlaps_launches));
    }
    return KN_OK;
}

static kn_status queue(const kn_cuda *cuda, kn_cuda_lane *lane, cuda_executable *ready,
                       const kn_run *run) {
    const kn_cuda_schedule *schedule = &ready->schedule;
    if (run->call_seconds) return kn_cuda_time_calls(lane, schedule, run);
    const bool is_whole = run->end_call - run->first_call == schedule->program->call_count;
    if (is_whole && kn_count_launches(schedule->program, 0, run->end_call) >= LEAST_IN_GRAPH) {
        kn_cuda_graphs **graphs = &ready->graphs[kn_own_queue()];
        if (!*graphs) *graphs = kn_alloc_quietly(1, sizeof **graphs);
        if (*graphs && kn_cuda_replay(cuda, lane, *graphs, schedule, run)) return KN_OK;
    }
    return launch_one_by_one(cuda, lane, schedule, run, is_whole);
}

kn_status kn_cuda_run(void *device, void *ready, const kn_run *run) {
    KN_TRY(kn_cuda_enter(device));
    kn_cuda_lane *lane = kn_cuda_own_lane(device);
    kn_status status = lane ? KN_OK : kn_error_status();
    if (lane) {
        kn_mutex_lock(&lane->lock);
        status = queue(device, lane, ready, run);
        kn_mutex_unlock(&lane->lock);
    }
    kn_cuda_leave();
    return status;
}
