/* The thread pool: each task runs once, idle workers sleep, callers share it, and it survives a
 * fork or a failure to start threads. */
#include "base/system.h"
#include "base/thread_pool.h"
#include "support/check.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MAX_TASKS 100

typedef struct tally {
    int threads;
    int runs[MAX_TASKS];
    atomic_int bad_indices;
    atomic_uint indices; /* a bit for each */
} tally;

static void count_tasks(void *context, kn_worker *worker) {
    tally *counts = context;
    const unsigned bit = 1U << worker->index;
    if (worker->index >= counts->threads || atomic_fetch_or(&counts->indices, bit) & bit)
        counts->bad_indices++;
    for (int64_t task; kn_next_task(worker, &task);) counts->runs[task]++;
}

static bool each_task_runs_once(int rounds) {
    for (int round = 0; round < rounds; round++) {
        const int tasks = round % (round % 2 ? MAX_TASKS : 9);
        tally counts = {.threads = 1 + round % 7};
        kn_parallel(counts.threads, tasks, count_tasks, &counts);
        for (int i = 0; i < MAX_TASKS; i++) {
            if (counts.runs[i] != (i < tasks) || counts.bad_indices) return false;
        }
    }
    return true;
}

static void tasks_run_once(void **state) {
    (void)state;
    assert_true(each_task_runs_once(3000));
}

static void wait_for_all(void *context, kn_worker *worker) {
    atomic_int *arrived = context;
    const double deadline = kn_seconds() + 10;
    ++*arrived;
    while (*arrived < worker->threads && kn_seconds() < deadline) sched_yield();
    for (int64_t task; kn_next_task(worker, &task);) {
    }
}

static bool all_threads_take_part(int threads) {
    atomic_int arrived = 0;
    kn_parallel(threads, threads, wait_for_all, &arrived);
    return arrived == threads;
}

static void idle_threads_sleep_and_wake(void **state) {
    (void)state;
    const struct timespec nap = {.tv_nsec = 100000000};
    assert_true(all_threads_take_part(5));
    nanosleep(&nap, NULL);
    const clock_t before = clock();
    nanosleep(&nap, NULL);
    assert_true(clock() - before < CLOCKS_PER_SEC / 50);
    assert_true(all_threads_take_part(5));
}

static void *call_pool(void *succeeded) {
    *(bool *)succeeded = each_task_runs_once(1000);
    return NULL;
}

static void several_callers_share_the_pool(void **state) {
    (void)state;
    pthread_t callers[4];
    bool succeeded[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&callers[i], NULL, call_pool, &succeeded[i]), 0);
    for (int i = 0; i < 4; i++) pthread_join(callers[i], NULL);
    for (int i = 0; i < 4; i++) assert_true(succeeded[i]);
}

static void nest(void *failures, kn_worker *worker) {
    for (int64_t task; kn_next_task(worker, &task);)
        *(atomic_int *)failures += !each_task_runs_once(20);
}

static void a_job_may_call_the_pool(void **state) {
    (void)state;
    atomic_int failures = 0;
    kn_parallel(4, 50, nest, &failures);
    assert_int_equal(failures, 0);
}

static void assert_in_child(bool (*check)(void)) {
#if defined(__SANITIZE_THREAD__)
    print_message("ThreadSanitizer cannot start threads after a fork\n");
    skip();
#elif defined(KILN_TESTS_EMULATED)
    print_message("qemu cannot start threads after a fork\n");
    skip();
#endif
    /* Until the callers of earlier tests no longer count. */
    while (!all_threads_take_part(3)) sched_yield();
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) _exit(check() ? 0 : 1);
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static bool has_own_threads(void) {
    return all_threads_take_part(3) && each_task_runs_once(200);
}

static void a_child_process_starts_its_own_threads(void **state) {
    (void)state;
    assert_in_child(has_own_threads);
}

#ifdef __GLIBC__
static bool works_without_threads(void) {
    pthread_attr_t impossible;
    pthread_attr_init(&impossible);
    pthread_attr_setstacksize(&impossible, SIZE_MAX / 4 & ~(size_t)0xFFFF);
    pthread_setattr_default_np(&impossible);
    return !all_threads_take_part(3) && each_task_runs_once(200);
}
#endif

static void the_caller_works_alone_when_no_thread_starts(void **state) {
    (void)state;
#ifdef __GLIBC__
    assert_in_child(works_without_threads);
#else
    print_message("only glibc can be made to refuse threads\n");
    skip();
#endif
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tasks_run_once),
        cmocka_unit_test(idle_threads_sleep_and_wake),
        cmocka_unit_test(several_callers_share_the_pool),
        cmocka_unit_test(a_job_may_call_the_pool),
        cmocka_unit_test(a_child_process_starts_its_own_threads),
        cmocka_unit_test(the_caller_works_alone_when_no_thread_starts)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
