/* Times steps in rounds or in cycles, with a device sync after each. */
#include "timing.h"

#include <math.h>
#include <stdlib.h>
#include <time.h>

#define ROUNDS 5

double now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

double time_steps(stepper *run, int64_t count) {
    const double start = now_ms();
    for (int64_t i = 0; i < count && run->status == KN_OK; i++) run->status = run->step(run->user);
    if (run->status == KN_OK) run->status = kn_sync();
    return (now_ms() - start) / (double)count;
}

kn_device_stats device_stats(void) {
    kn_device_stats stats = {0};
    kn_device_get_stats(kn_default_device(), &stats);
    return stats;
}

static int compare_times(const void *left, const void *right) {
    const double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median_of(double *times, size_t count) {
    qsort(times, count, sizeof *times, compare_times);
    return times[count / 2];
}

/* All ranks must take the same number of steps. */
static double slowest_of_ranks(stepper *run, double milliseconds) {
    kn_tensor_options on_cpu = {0};
    if (kn_rank_count() == 1 || run->status != KN_OK) return milliseconds;
    kn_device_find("cpu", &on_cpu.device);
    const kn_scope scope = kn_scope_open();
    const kn_tensor own = kn_from_f64(&milliseconds, KN_SHAPE(1), &on_cpu);
    run->status = kn_read_f64(kn_all_reduce(own, KN_RANKS_MAX), &milliseconds, 1);
    kn_scope_close(scope);
    return milliseconds;
}

static void count_work(kn_device_stats before, int64_t steps, measurement *result) {
    const kn_device_stats after = device_stats();
    result->kernels = (double)(after.kernels - before.kernels) / (double)steps;
    result->plans = (double)(after.plans_built - before.plans_built) / (double)steps;
    result->device_mib = (double)after.peak_bytes / (1 << 20);
}

void time_rounds(stepper *run, double seconds, measurement *result) {
    const int rounds = seconds > 0 ? ROUNDS : 1;
    if (seconds > 0) time_steps(run, 2); /* a GPU records its graphs in these */
    const double estimate_ms = seconds > 0 ? slowest_of_ranks(run, time_steps(run, 2)) : 1;
    if (run->status != KN_OK) return;

    const int64_t count = (int64_t)fmax(1, 1e3 * seconds / ROUNDS / estimate_ms);
    const kn_device_stats before = device_stats();
    double times[ROUNDS];
    for (int i = 0; i < rounds; i++) times[i] = time_steps(run, count);
    result->step_ms = slowest_of_ranks(run, median_of(times, (size_t)rounds));
    count_work(before, rounds * count, result);
}

void time_cycles(stepper *run, int64_t cycles, int64_t length, measurement *result) {
    const kn_device_stats before = device_stats();
    double sum_ms = 0;
    for (int64_t i = 0; i < cycles; i++) {
        result->last_cycle_ms = time_steps(run, length);
        sum_ms += result->last_cycle_ms;
    }
    result->step_ms = sum_ms / (double)cycles;
    count_work(before, cycles * length, result);
}
