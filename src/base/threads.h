/* Threads and locks: POSIX's, those of Windows, or none. */
#ifndef KILN_BASE_THREADS_H
#define KILN_BASE_THREADS_H

#include <kiln/base.h>

#include <stdatomic.h>

/* A fork waits for each mutex that was made with KN_FORK_SAFE_MUTEX_INIT, so the child finds it
 * free and its data whole. Such a mutex is never freed, and is not held across code that may fork.
 */
// clang-format off
#if defined(KN_WITHOUT_THREADS) || defined(_WIN32)
typedef struct kn_mutex { void *state; } kn_mutex;
typedef struct kn_condition { void *state; } kn_condition;
#define KN_MUTEX_INIT {0}
#define KN_FORK_SAFE_MUTEX_INIT {0}
#define KN_CONDITION_INIT {0}
#else
#include <pthread.h>
#define KN_CAN_FORK
typedef struct kn_mutex {
    pthread_mutex_t native;
    atomic_bool awaits_listing;
    struct kn_mutex *next_listed;
} kn_mutex;
typedef pthread_cond_t kn_condition;
#define KN_MUTEX_INIT {PTHREAD_MUTEX_INITIALIZER, false, NULL}
#define KN_FORK_SAFE_MUTEX_INIT {PTHREAD_MUTEX_INITIALIZER, true, NULL}
#define KN_CONDITION_INIT PTHREAD_COND_INITIALIZER
#endif
// clang-format on

#ifdef KN_WITHOUT_THREADS
#define KN_THREAD_LOCAL
#else
#define KN_THREAD_LOCAL _Thread_local
#endif

/* Neither a mutex nor a condition needs to be destroyed. */
static inline void kn_mutex_init(kn_mutex *mutex) {
    *mutex = (kn_mutex)KN_MUTEX_INIT;
}

void kn_mutex_lock(kn_mutex *mutex);
void kn_mutex_unlock(kn_mutex *mutex);

/* False if any thread holds it, this one included. */
bool kn_mutex_try_lock(kn_mutex *mutex);

/* May return for no reason. */
void kn_condition_wait(kn_condition *condition, kn_mutex *mutex);
void kn_condition_wake_all(kn_condition *condition);

// clang-format off
#ifdef KN_CAN_FORK
/* The system's starts over in a child that was forked in the middle. */
typedef pthread_once_t kn_once;
#define KN_ONCE_INIT PTHREAD_ONCE_INIT
#else
typedef struct kn_once { atomic_bool is_done; kn_mutex lock; } kn_once;
#define KN_ONCE_INIT {false, KN_MUTEX_INIT}
#endif
// clang-format on

static inline void kn_call_once(kn_once *once, void (*function)(void)) {
#ifdef KN_CAN_FORK
    pthread_once(once, function);
#else
    if (atomic_load_explicit(&once->is_done, memory_order_acquire)) return;
    kn_mutex_lock(&once->lock);
    if (!once->is_done) function();
    once->is_done = true;
    kn_mutex_unlock(&once->lock);
#endif
}

#ifdef KN_CAN_FORK
/* As pthread_atfork; each may be NULL. `prepare` runs before the fork-safe mutexes are taken, and
 * the others after they are free again. */
bool kn_at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void));

/* Changes in the child of every later fork, which has none of the parent's other threads. */
unsigned kn_fork_generation(void);

void kn_list_fork_safe_mutex(kn_mutex *mutex);
#else
static inline bool kn_at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void)) {
    (void)prepare, (void)parent, (void)child;
    return true;
}
#endif

typedef struct kn_callback {
    void (*function)(void *argument);
    void *argument;
} kn_callback;

/* Calls it when this thread ends, unless the process ends with it. A thread has one such call, and
 * `callback` must last until then. */
void kn_at_thread_exit(kn_callback *callback);

/* The cores that this process may use, or under a launcher its share of them; at least 1. */
int kn_usable_cores(void);

/* The rest does not exist without threads. */

/* Calls it on a new, detached thread that takes no signals. `callback` must last. */
bool kn_thread_start(kn_callback *callback);

void kn_thread_yield(void);

/* Sleeps for the shortest time that frees the core. */
void kn_thread_nap(void);

#endif
