/* How callers that compute at the same time divide the pool's threads. A test hangs if a worker
 * that was promised does not come. */
#include "base/memory.h"
#include "base/thread_pool.h"
#include "support/check.h"

#include <kiln/settings.h>

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { THREADS = 8, MOST_CALLERS = 12 };

static void note_threads(void *threads, kn_worker *worker) {
    if (worker->index == 0) *(int *)threads = worker->threads;
    for (int64_t task; kn_next_task(worker, &task);) {
    }
}

static int threads_given(int wanted) {
    int threads = 0;
    kn_parallel(wanted, wanted, note_threads, &threads);
    return threads;
}

typedef struct meeting {
    pthread_barrier_t barrier;
    int callers;
    atomic_int callers_inside, promised, arrived;
} meeting;

typedef struct caller {
    meeting *all;
    int wanted, given;
} caller;

/* Nobody leaves before every thread of every job is inside, so none serves two. */
static void meet(void *context, kn_worker *worker) {
    caller *self = context;
    meeting *all = self->all;
    all->arrived++;
    if (worker->index == 0) {
        self->given = worker->threads;
        all->promised += worker->threads;
        all->callers_inside++;
    }
    while (all->callers_inside < all->callers || all->arrived < all->promised) sched_yield();
    for (int64_t task; kn_next_task(worker, &task);) {
    }
}

static void *call(void *context) {
    caller *self = context;
    kn_begin_computing();
    threads_given(self->wanted);
    pthread_barrier_wait(&self->all->barrier);
    kn_parallel(self->wanted, self->wanted, meet, self);
    kn_end_computing();
    return NULL;
}

static void wait_until_alone(void) {
    while (threads_given(THREADS) < THREADS) sched_yield();
}

/* This thread is the first, and wants all. Gives the threads at work. */
static int run_at_once(caller *callers, int count, int others_want) {
    meeting all = {.callers = count};
    assert_int_equal(pthread_barrier_init(&all.barrier, NULL, (unsigned)count), 0);
    wait_until_alone();
    pthread_t threads[MOST_CALLERS];
    for (int i = 1; i < count; i++) {
        callers[i] = (caller){&all, others_want, 0};
        assert_int_equal(pthread_create(&threads[i], NULL, call, &callers[i]), 0);
    }
    callers[0] = (caller){&all, THREADS, 0};
    call(callers);
    for (int i = 1; i < count; i++) pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&all.barrier);
    return all.arrived;
}

static void callers_get_equal_parts_and_no_thread_more(void **state) {
    (void)state;
    for (int count = 1; count <= MOST_CALLERS; count++) {
        caller callers[MOST_CALLERS];
        assert_int_equal(run_at_once(callers, count, THREADS), KN_MAX(count, THREADS));
        for (int i = 0; i < count; i++)
            assert_in_range(callers[i].given, THREADS / count, kn_ceil_div(THREADS, count));
    }
}

static void what_a_caller_cannot_use_goes_to_the_others(void **state) {
    (void)state;
    caller callers[3];
    assert_int_equal(run_at_once(callers, 3, 1), THREADS);
    assert_int_equal(callers[0].given, THREADS - 2);
    assert_int_equal(run_at_once(callers, 2, 2), THREADS);
    assert_int_equal(callers[0].given, THREADS - 2);
}

static void *pause_between_jobs(void *barrier) {
    kn_begin_computing();
    threads_given(THREADS);
    pthread_barrier_wait(barrier);
    pthread_barrier_wait(barrier);
    kn_end_computing();
    pthread_barrier_wait(barrier);
    return NULL;
}

static void a_caller_counts_between_its_jobs_and_not_once_idle(void **state) {
    (void)state;
    pthread_barrier_t barrier;
    assert_int_equal(pthread_barrier_init(&barrier, NULL, 2), 0);
    wait_until_alone();
    pthread_t other;
    assert_int_equal(pthread_create(&other, NULL, pause_between_jobs, &barrier), 0);
    pthread_barrier_wait(&barrier);
    int unfair = 0;
    for (int job = 0; job < 20000; job++) unfair += threads_given(THREADS) != THREADS / 2;
    pthread_barrier_wait(&barrier);
    wait_until_alone();
    pthread_barrier_wait(&barrier);
    pthread_join(other, NULL);
    pthread_barrier_destroy(&barrier);
    assert_int_equal(unfair, 0);
}

int main(void) {
    kn_set_threads(THREADS);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(callers_get_equal_parts_and_no_thread_more),
        cmocka_unit_test(what_a_caller_cannot_use_goes_to_the_others),
        cmocka_unit_test(a_caller_counts_between_its_jobs_and_not_once_idle)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
