/* Runs a workload's first step, warm-up and timed rounds, with a device sync after each round. */
#include "measure.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#define ROUNDS 5

typedef struct job {
    const workload *work;
    kn_module *model;
    kn_optimizer *optimizer;
    batch data;
    kn_status status; /* the first failure; later rounds do nothing */
} job;

static double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

static kn_status prepare(job *run) {
    const kn_scope scope = kn_scope_open();
    const batch data = run->work->make_batch();
    run->data = (batch){kn_keep(data.x), kn_keep(data.y)};
    kn_scope_close(scope);
    if (run->work->make_model) run->model = run->work->make_model();
    if (run->work->trains) {
        run->optimizer = kn_adam_new(run->model, &(kn_adam_options){.learning_rate = 1e-4});
        if (kn_optimizer_distribute(run->optimizer, NULL) != KN_OK) return kn_error_status();
    }
    return kn_sync();
}

static kn_tensor compute(const job *run) {
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = run->work->autocast});
    return kn_scope_return(scope, run->work->compute(run->model, run->data));
}

static kn_status run_step(const job *run) {
    if (run->work->trains) {
        const kn_step step = kn_step_begin();
        kn_optimizer_step(run->optimizer, kn_backward(compute(run)));
        return kn_step_end(step);
    }
    const kn_scope scope = kn_scope_open();
    const kn_status status = kn_eval(compute(run));
    kn_scope_close(scope);
    return status;
}

/* Milliseconds a step, over `count` steps and one sync. */
static double time_steps(job *run, int64_t count) {
    const double start = now_ms();
    for (int64_t i = 0; i < count && run->status == KN_OK; i++) run->status = run_step(run);
    if (run->status == KN_OK) run->status = kn_sync();
    return (now_ms() - start) / (double)count;
}

static uint64_t kernels_so_far(void) {
    kn_device_stats stats = {0};
    kn_device_get_stats(kn_default_device(), &stats);
    return stats.kernels;
}

static int compare_times(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

/* All ranks must take the same number of steps. */
static double slowest_of_ranks(job *run, double milliseconds) {
    kn_tensor_options on_cpu = {0};
    if (kn_rank_count() == 1 || run->status != KN_OK) return milliseconds;
    kn_device_find("cpu", &on_cpu.device);
    const kn_scope scope = kn_scope_open();
    const kn_tensor own = kn_from_f64(&milliseconds, KN_SHAPE(1), &on_cpu);
    run->status = kn_read_f64(kn_all_reduce(own, KN_RANKS_MAX), &milliseconds, 1);
    kn_scope_close(scope);
    return milliseconds;
}

static void time_rounds(job *run, double seconds, measurement *result) {
    result->first_ms = time_steps(run, 1);
    const int rounds = seconds > 0 ? ROUNDS : 1;
    if (seconds > 0) time_steps(run, 2); /* a GPU records its graphs in these */
    const double estimate_ms = seconds > 0 ? slowest_of_ranks(run, time_steps(run, 2)) : 1;
    if (run->status != KN_OK) return;

    const int64_t count = (int64_t)fmax(1, 1e3 * seconds / ROUNDS / estimate_ms);
    const uint64_t kernels_before = kernels_so_far();
    double times[ROUNDS];
    for (int i = 0; i < rounds; i++) times[i] = time_steps(run, count);
    qsort(times, (size_t)rounds, sizeof *times, compare_times);
    result->step_ms = slowest_of_ranks(run, times[rounds / 2]);
    result->kernels = (double)(kernels_so_far() - kernels_before) / (double)(rounds * count);
}

kn_status measure(const workload *work, double seconds, measurement *result) {
    job run = {.work = work};
    *result = (measurement){0};
    kn_set_seed((uint64_t)kn_rank());
    kn_set_tf32(!work->forbids_tf32); /* as the peer does */
    kn_device_reset_peak(kn_default_device());
    run.status = prepare(&run);
    if (run.model) result->parameters = kn_module_parameter_count(run.model);
    if (run.status == KN_OK) time_rounds(&run, seconds, result);
    kn_device_stats stats;
    if (run.status == KN_OK) run.status = kn_device_get_stats(kn_default_device(), &stats);
    if (run.status == KN_OK) result->device_mib = (double)stats.peak_bytes / (1 << 20);
    kn_optimizer_free(run.optimizer);
    kn_module_free(run.model);
    kn_release(run.data.x);
    kn_release(run.data.y);
    return run.status;
}
