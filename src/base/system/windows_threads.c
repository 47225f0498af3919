/* Locks, conditions and threads on the Win32 API. */
#include "base/threads.h"

#include <windows.h>

_Static_assert(sizeof(kn_mutex) == sizeof(SRWLOCK) &&
                   sizeof(kn_condition) == sizeof(CONDITION_VARIABLE),
               "threads.h spells these out to keep windows.h out of the core");

static kn_once key_once = KN_ONCE_INIT;
static DWORD exit_key;

void kn_mutex_lock(kn_mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void kn_mutex_unlock(kn_mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)mutex);
}

bool kn_mutex_try_lock(kn_mutex *mutex) {
    return TryAcquireSRWLockExclusive((SRWLOCK *)mutex);
}

void kn_condition_wait(kn_condition *condition, kn_mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, INFINITE, 0);
}

void kn_condition_wake_all(kn_condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

static atomic_bool is_exiting;

static void note_exit(void) {
    is_exiting = true;
}

/* Windows also calls this when the process ends, after it has stopped the other threads with
 * whatever locks they held. */
static void WINAPI call(void *callback) {
    const kn_callback *self = callback;
    if (self && !is_exiting) self->function(self->argument);
}

static void create_exit_key(void) {
    exit_key = FlsAlloc(call);
    atexit(note_exit);
}

void kn_at_thread_exit(kn_callback *callback) {
    kn_call_once(&key_once, create_exit_key);
    if (exit_key != FLS_OUT_OF_INDEXES) FlsSetValue(exit_key, callback);
}

int kn_usable_cores(void) {
    DWORD_PTR allowed = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    return allowed ? __builtin_popcountll(allowed) : 1;
}

static DWORD WINAPI run_thread(void *callback) {
    call(callback);
    return 0;
}

bool kn_thread_start(kn_callback *callback) {
    HANDLE thread = CreateThread(NULL, 0, run_thread, callback, 0, NULL);
    if (thread) CloseHandle(thread);
    return thread != NULL;
}

void kn_thread_yield(void) {
    SwitchToThread();
}

/* Sleep(1) can last 15 ms. */
void kn_thread_nap(void) {
    Sleep(0);
}
