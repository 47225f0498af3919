/* Holding the process's locks across a fork, so that the child can go on using Kiln. */
#include "base/threads.h"

static kn_once handlers_once = KN_ONCE_INIT;
static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static kn_mutex *listed;
static unsigned generation;

static void unlock_before(const kn_mutex *end) {
    for (kn_mutex *mutex = listed; mutex != end; mutex = mutex->next_listed)
        pthread_mutex_unlock(&mutex->native);
    pthread_mutex_unlock(&list_lock);
}

/* The locks have no one order, so it waits for each only while it holds no other. */
static void lock_all(void) {
    for (;;) {
        pthread_mutex_lock(&list_lock);
        kn_mutex *busy = listed;
        while (busy && pthread_mutex_trylock(&busy->native) == 0) busy = busy->next_listed;
        if (!busy) return;
        unlock_before(busy);
        pthread_mutex_lock(&busy->native);
        pthread_mutex_unlock(&busy->native);
    }
}

static void unlock_all(void) {
    unlock_before(NULL);
}

static void start_child(void) {
    generation++;
    unlock_all();
}

static void add_handlers(void) {
    pthread_atfork(lock_all, unlock_all, start_child);
}

void kn_list_fork_safe_mutex(kn_mutex *mutex) {
    kn_call_once(&handlers_once, add_handlers);
    pthread_mutex_lock(&list_lock);
    if (mutex->awaits_listing) {
        mutex->next_listed = listed;
        listed = mutex;
        mutex->awaits_listing = false;
    }
    pthread_mutex_unlock(&list_lock);
}

bool kn_at_fork(void (*prepare)(void), void (*parent)(void), void (*child)(void)) {
    kn_call_once(&handlers_once, add_handlers);
    return pthread_atfork(prepare, parent, child) == 0;
}

unsigned kn_fork_generation(void) {
    kn_call_once(&handlers_once, add_handlers);
    return generation;
}
