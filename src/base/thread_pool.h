/* The process's worker threads. */
#ifndef KILN_BASE_THREAD_POOL_H
#define KILN_BASE_THREAD_POOL_H

#include <kiln/base.h>

/* One thread's view of a job's tasks. */
typedef struct kn_worker {
    int index; /* below the job's `threads`, and unique in the job; the caller has 0 */
    int threads, share, shares_left;
    bool has_task_each;
    int64_t next, end; /* used when the caller works alone */
} kn_worker;

/* Takes tasks with kn_next_task until it gives false. */
typedef void kn_job(void *context, kn_worker *worker);

/* Runs `job` on the caller and on up to `threads` - 1 others, and returns when the tasks
 * 0 .. tasks - 1 are done. It cannot fail: when the pool is busy with another caller, or threads
 * cannot be started, fewer threads do the work. */
void kn_parallel(int threads, int64_t tasks, kn_job *job, void *context);

/* Each thread starts on its own contiguous share, so that successive jobs find their data in the
 * same core's cache, and then helps with the others. */
bool kn_next_task(kn_worker *worker, int64_t *task);

#endif
