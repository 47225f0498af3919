/* Uses flock, and lists the held locks so that a forked child can close its copies of them. */
#include "train/run_folder/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/file.h>
#include <unistd.h>

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static kn_folder_lock *held;

static void lock_list(void) {
    pthread_mutex_lock(&list_lock);
}

static void unlock_list(void) {
    pthread_mutex_unlock(&list_lock);
}

/* A child's copy of a descriptor would keep the folder locked after the parent was killed. */
static void close_in_child(void) {
    for (; held; held = held->next) {
        close(held->descriptor);
        held->is_held = false;
    }
    unlock_list();
}

static void register_fork_handlers(void) {
    pthread_atfork(lock_list, unlock_list, close_in_child);
}

static bool try_to_lock(int descriptor) {
    return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno == ENOLCK || errno == ENOSYS ||
           errno == EOPNOTSUPP;
}

bool kn_folder_lock_take(kn_folder_lock *lock, const char *path) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);
    lock_list();
    lock->descriptor = open(path, O_WRONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    lock->is_held = lock->descriptor >= 0 && try_to_lock(lock->descriptor);
    const int reason = errno;
    if (lock->is_held) {
        lock->next = held;
        held = lock;
    } else if (lock->descriptor >= 0) {
        close(lock->descriptor);
    }
    unlock_list();
    errno = reason;
    return lock->is_held;
}

void kn_folder_lock_release(kn_folder_lock *lock) {
    if (!lock->is_held) return;
    lock_list();
    kn_folder_lock **link = &held;
    while (*link != lock) link = &(*link)->next;
    *link = lock->next;
    /* A child that was just forked may not have closed its copy yet. */
    flock(lock->descriptor, LOCK_UN);
    close(lock->descriptor);
    lock->is_held = false;
    unlock_list();
}
