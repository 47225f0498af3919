/* Runs the C function of a user's custom op, with its work items shared among the threads. */
#include "kernel/custom.h"

#include "backend/cpu/kernel.h"
#include "base/shape.h"

/* Nothing is known of the kernel, so this is a guess. */
#define CYCLES_PER_ELEMENT 4.0

static bool accepts(const kn_claim *claim) {
    const kn_custom_kernels *kernels = claim->definition;
    return kernels->options.cpu && kn_custom_fits(claim, false);
}

static void custom_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_custom_kernels *kernels = launch->plan->kernel->claim->definition;
    const kn_custom_work *whole = launch->argument;
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run items = kn_piece(task, launch->plan->task_size, whole->end);
        kn_custom_work work = *whole;
        work.first = items.start;
        work.end = items.start + items.count;
        kernels->options.cpu(&work);
    }
}

static void run_custom(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_claim *claim = plan->kernel->claim;
    kn_custom_type types[KN_MAX_CLAIM_TENSORS];
    const void *inputs[KN_MAX_CUSTOM_INPUTS];
    void *outputs[KN_MAX_CUSTOM_OUTPUTS];
    for (int i = 0; i < claim->input_count; i++) inputs[i] = kn_claim_data(launch, i);
    for (int i = 0; i < claim->output_count; i++)
        outputs[i] = kn_claim_data(launch, claim->input_count + i);
    kn_custom_work work = kn_custom_work_of(claim, types);
    work.inputs = inputs;
    work.outputs = outputs;
    launch->argument = &work;
    kn_launch_job(launch, plan->threads, kn_ceil_div(work.end, plan->task_size), custom_tasks);
    launch->argument = NULL;
}

static kn_status plan_custom(kn_cpu_kernel *plan) {
    kn_custom_type types[KN_MAX_CLAIM_TENSORS];
    const kn_custom_work work = kn_custom_work_of(plan->kernel->claim, types);
    double cycles = 0;
    for (size_t i = 0; i < work.input_count + work.output_count; i++)
        cycles += CYCLES_PER_ELEMENT * (double)kn_shape_count(types[i].shape);
    plan->task_size = kn_task_size(work.end, cycles, kn_plan_threads(plan, cycles));
    plan->run = run_custom;
    return KN_OK;
}

const kn_cpu_claimant kn_cpu_custom = {accepts, plan_custom};
