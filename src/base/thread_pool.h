/* The process's worker threads. */
#ifndef KILN_BASE_THREAD_POOL_H
#define KILN_BASE_THREAD_POOL_H

#include <kiln/base.h>

/* One thread's view of a job's tasks. */
typedef struct kn_worker {
    int index; /* below the job's `threads`, and unique in the job; the caller has 0 */
    int threads, share, shares_left;
    struct kn_task_share *shares; /* NULL if each thread has one task */
    struct kn_job_board *board;
    int64_t next, end; /* used when the caller works alone */
} kn_worker;

/* Takes tasks with kn_next_task until it gives false. */
typedef void kn_job(void *context, kn_worker *worker);

/* Runs `job` on the caller and on up to `threads` - 1 others, and returns when the tasks
 * 0 .. tasks - 1 are done. It cannot fail: when other callers have their part of the workers, or
 * threads cannot be started, fewer threads do the work. A call inside a job that has several
 * threads runs alone. */
void kn_parallel(int threads, int64_t tasks, kn_job *job, void *context);

/* Each thread starts on its own contiguous share, so that successive jobs find their data in the
 * same core's cache, and then helps with the others. */
bool kn_next_task(kn_worker *worker, int64_t *task);

/* Around a run of kernels, serial ones too: this thread then counts among those that share
 * kn_threads() cores, also between its jobs. Pairs nest, and kn_parallel has one of its own. */
void kn_begin_computing(void);
void kn_end_computing(void);

#endif
