/* Decides from a kernel's estimated cycles how many threads it gets and how large their tasks are,
 * and runs those on the thread pool. */
#include "backend/cpu/kernel.h"

#include "base/error.h"

/* Less than this for each thread does not repay handing the work over. */
#define MIN_THREAD_CYCLES 6000.0

/* Tasks are small enough that a late thread delays the others little. */
#define MIN_DIVIDED_CYCLES 40000.0
#define TASKS_PER_THREAD 4
#define MAX_TASK_CYCLES 100000.0

kn_status kn_plan_program(kn_cpu_kernel *plan, int64_t tile) {
    KN_TRY(kn_vector_program_build(&plan->program, plan->kernel, plan->isa, tile));
    plan->scratch_bytes = plan->program.scratch_bytes;
    return KN_OK;
}

int kn_threads_for(double cycles, int most) {
    return (int)KN_MAX(1, KN_MIN(most, cycles / MIN_THREAD_CYCLES));
}

int kn_plan_threads(kn_cpu_kernel *plan, double cycles) {
    const int threads = kn_threads_for(cycles, plan->max_threads);
    plan->threads = KN_MAX(plan->threads, threads);
    return threads;
}

int64_t kn_task_size(int64_t count, double cycles, int threads) {
    if (threads == 1) return count;
    if (cycles < threads * MIN_DIVIDED_CYCLES) return kn_ceil_div(count, threads);
    const double tasks = KN_MAX(threads * TASKS_PER_THREAD, cycles / MAX_TASK_CYCLES);
    return kn_ceil_div(count, (int64_t)tasks);
}

static void run_work(void *context, kn_worker *worker) {
    const kn_cpu_launch *launch = context;
    if (worker->index == 0) { /* the caller is in that mode already */
        launch->work(launch, worker);
        return;
    }
    const uint64_t mode = kn_enter_kernel_float_mode();
    launch->work(launch, worker);
    kn_restore_float_mode(mode);
}

void kn_launch_job(kn_cpu_launch *launch, int threads, int64_t tasks,
                   void (*work)(const kn_cpu_launch *launch, kn_worker *worker)) {
    launch->work = work;
    kn_parallel(launch->works_alone ? 1 : threads, tasks, run_work, launch);
}
