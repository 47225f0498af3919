/* Prepares a program (autotunes, generates and compiles its kernels), and runs it as a CUDA graph
 * if it can, else launch by launch. */
#include "backend/cuda/executable.h"

#include "backend/cuda/attention/attention.h"
#include "backend/cuda/codegen/write.h"
#include "backend/cuda/compile.h"
#include "backend/cuda/graph.h"
#include "backend/cuda/schedule.h"
#include "backend/cuda/tune/choose.h"
#include "backend/cuda/tune/timing.h"
#include "kernel/custom.h"

/* Fewer kernels are launched as quickly one by one as in a graph. */
#define LEAST_IN_GRAPH 3

typedef struct cuda_executable {
    const kn_program *program;
    kn_cuda_graphs graphs;
    kn_cuda_step steps[];
} cuda_executable;

static void free_executable(cuda_executable *ready) {
    kn_cuda_free_graphs(&ready->graphs);
    for (int i = 0; i < ready->program->kernel_count; i++) {
        kn_cuda_step *step = &ready->steps[i];
        if (step->routine) step->routine->free(step->routine);
        kn_cuda_free_step(step);
    }
    kn_free(ready);
}

static kn_status choose(kn_cuda *cuda, const kn_kernel *kernel, bool allows_tf32,
                        kn_cuda_choice *choice) {
    if (kn_is_product(kernel)) {
        if (!cuda->forced_tiling) return kn_cuda_choose_product(cuda, kernel, allows_tf32, choice);
        choice->tiling = cuda->forced_tiling - 1;
    }
    if (kernel->kind == KN_KERNEL_CLAIM && !kn_cuda_writes_claim(kernel->claim))
        return kn_cuda_attention_routine(cuda, kernel, allows_tf32, &choice->routine);
    return KN_OK;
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

static kn_status build(kn_cuda *cuda, cuda_executable *ready, size_t *workspace_bytes) {
    const kn_program *program = ready->program;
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
    *workspace_bytes = kn_cuda_share_workspace(program, ready->steps);
    kn_cuda_form_batches(program, ready->steps);
    return kn_cuda_compile_steps(cuda, ready->steps, program->kernel_count, false);
}

kn_status kn_cuda_prepare(void *device, const kn_program *program, void **result,
                          size_t *workspace_bytes) {
    KN_TRY(kn_cuda_enter(device));
    cuda_executable *ready =
        kn_alloc(1, sizeof *ready + (size_t)program->kernel_count * sizeof(kn_cuda_step));
    if (ready) ready->program = program;
    const kn_status status = ready ? build(device, ready, workspace_bytes) : KN_ERROR_MEMORY;
    if (status == KN_OK)
        *result = ready;
    else if (ready)
        free_executable(ready);
    kn_cuda_leave();
    return status;
}

void kn_cuda_discard(void *device, void *ready) {
    const kn_cuda *cuda = device;
    const bool has_entered = kn_cuda_enter_quietly(cuda) == CUDA_SUCCESS;
    /* A routine may own memory or code that queued work still needs. */
    kn_cu.cuStreamSynchronize(cuda->stream);
    free_executable(ready);
    if (has_entered) kn_cuda_leave();
}

static kn_status queue(kn_cuda *cuda, cuda_executable *ready, const kn_run *run) {
    const kn_program *program = ready->program;
    const kn_cuda_frame frame = {program->slots, run->regions, run->parameters,
                                 (uintptr_t)run->workspace, cuda->counters};
    const int count = run->end_kernel - run->first_kernel;
    if (run->kernel_seconds) {
        return kn_cuda_time_steps(cuda, ready->steps + run->first_kernel, count, &frame,
                                  run->kernel_seconds + run->first_kernel);
    }
    const bool is_whole = count == program->kernel_count;
    if (is_whole && count >= LEAST_IN_GRAPH &&
        kn_cuda_replay(cuda, &ready->graphs, program, ready->steps, &frame))
        return KN_OK;
    for (int i = run->first_kernel; i < run->end_kernel; i++) {
        const kn_cuda_step *step = &ready->steps[i];
        if (is_whole && step->follows) continue;
        KN_TRY(kn_cuda_queue_step(step, &frame, is_whole, cuda->stream, cuda->overlaps_launches));
        cuda->counts.direct_steps++;
    }
    return KN_OK;
}

kn_status kn_cuda_run(void *device, void *ready, const kn_run *run) {
    kn_cuda *cuda = device;
    KN_TRY(kn_cuda_enter(cuda));
    kn_mutex_lock(&cuda->lock);
    const kn_status status = queue(cuda, ready, run);
    kn_mutex_unlock(&cuda->lock);
    kn_cuda_leave();
    return status;
}
