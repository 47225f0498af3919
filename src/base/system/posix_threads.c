/* Locks, conditions and threads on pthreads. */
#include "base/threads.h"

#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

static kn_once key_once = KN_ONCE_INIT;
static pthread_key_t exit_key;
static bool has_exit_key;

#ifndef __EMSCRIPTEN__
/* Worker threads and thread-exit handlers outlive a dlclose, so the plug-in that holds their code
 * must stay mapped, however it was linked. For a program this fails, and is not needed. */
__attribute__((constructor)) static void stay_loaded(void) {
    Dl_info kiln;
    if (dladdr(&exit_key, &kiln) &&
        !dlopen(kiln.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE))
        dlerror();
}
#endif

static pthread_mutex_t *native_of(kn_mutex *mutex) {
    if (atomic_load_explicit(&mutex->awaits_listing, memory_order_acquire))
        kn_list_fork_safe_mutex(mutex);
    return &mutex->native;
}

void kn_mutex_lock(kn_mutex *mutex) {
    pthread_mutex_lock(native_of(mutex));
}

void kn_mutex_unlock(kn_mutex *mutex) {
    pthread_mutex_unlock(&mutex->native);
}

bool kn_mutex_try_lock(kn_mutex *mutex) {
    return pthread_mutex_trylock(native_of(mutex)) == 0;
}

void kn_condition_wait(kn_condition *condition, kn_mutex *mutex) {
    pthread_cond_wait(condition, &mutex->native);
}

void kn_condition_wake_all(kn_condition *condition) {
    pthread_cond_broadcast(condition);
}

static void call(void *callback) {
    const kn_callback *self = callback;
    self->function(self->argument);
}

static void create_exit_key(void) {
    has_exit_key = pthread_key_create(&exit_key, call) == 0;
}

void kn_at_thread_exit(kn_callback *callback) {
    kn_call_once(&key_once, create_exit_key);
    if (has_exit_key) pthread_setspecific(exit_key, callback);
}

static void *run_thread(void *callback) {
    call(callback);
    return NULL;
}

bool kn_thread_start(kn_callback *callback) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_t thread;
    const bool started = pthread_create(&thread, NULL, run_thread, callback) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) pthread_detach(thread);
    return started;
}

void kn_thread_yield(void) {
    sched_yield();
}

void kn_thread_nap(void) {
    nanosleep(&(struct timespec){.tv_nsec = 20000}, NULL);
}
