/* Stands in for the threads and for their pool. */
#include "base/thread_pool.h"
#include "base/threads.h"

void kn_mutex_lock(kn_mutex *mutex) {
    mutex->state = mutex;
}

void kn_mutex_unlock(kn_mutex *mutex) {
    mutex->state = NULL;
}

bool kn_mutex_try_lock(kn_mutex *mutex) {
    if (mutex->state) return false;
    kn_mutex_lock(mutex);
    return true;
}

void kn_condition_wait(kn_condition *condition, kn_mutex *mutex) {
    (void)condition, (void)mutex;
}

void kn_condition_wake_all(kn_condition *condition) {
    (void)condition;
}

void kn_at_thread_exit(kn_callback *callback) {
    (void)callback;
}

int kn_usable_cores(void) {
    return 1;
}

void kn_parallel(int threads, int64_t tasks, kn_job *job, void *context) {
    (void)threads;
    job(context, &(kn_worker){.threads = 1, .end = tasks});
}

bool kn_next_task(kn_worker *worker, int64_t *task) {
    *task = worker->next++;
    return *task < worker->end;
}

void kn_begin_computing(void) {}

void kn_end_computing(void) {}
