/* The learner's signal handler. It is installed in front of the program's own, and chains to it. */
#include "train/learner/interrupt.h"

#include "base/memory.h"
#include "train/dashboard/rescue.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

typedef struct taken_signal {
    const char *name; /* NULL if it interrupts nothing. */
    int number;
    atomic_int watches;
    atomic_bool is_passing_on;
    atomic_bool is_spent; /* `previous` is one-shot (SA_RESETHAND), and has run. */
    /* `covered` is what `previous` was, before the program put a handler in front of Kiln's. */
    struct sigaction previous, covered;
} taken_signal;

static taken_signal taken[] = {{.name = "SIGINT", .number = SIGINT},
                               {.name = "SIGTERM", .number = SIGTERM},
                               {.name = "SIGHUP", .number = SIGHUP},
                               {.number = SIGXFSZ}};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int watching_process;
static atomic_uint signal_count;
static _Atomic(const char *) latest_signal;

static void on_signal(int number, siginfo_t *info, void *context);

static bool is_installed(const taken_signal *entry) {
    struct sigaction present;
    return sigaction(entry->number, NULL, &present) == 0 && present.sa_sigaction == on_signal;
}

/* The dashboard's handler only stands in for the default action. */
static bool is_programs_handler(const struct sigaction *action) {
    return action->sa_handler != SIG_DFL && action->sa_handler != SIG_IGN &&
           !kn_rescue_is_handler(action);
}

static void give_back(taken_signal *entry) {
    static const struct sigaction default_action = {.sa_handler = SIG_DFL};
    if (!is_installed(entry)) return;
    sigaction(entry->number, atomic_load(&entry->is_spent) ? &default_action : &entry->previous,
              NULL);
}

static void call_handler(const struct sigaction *action, int number, siginfo_t *info,
                         void *context) {
    if (!is_programs_handler(action)) return;
    if (action->sa_flags & SA_SIGINFO)
        action->sa_sigaction(number, info, context);
    else
        action->sa_handler(number);
}

static void pass_on(taken_signal *entry, siginfo_t *info, void *context) {
    /* The program's handler may chain to the one that it replaced, which can be this one. */
    if (atomic_exchange(&entry->is_passing_on, true)) {
        call_handler(&entry->covered, entry->number, info, context);
        return;
    }
    const bool runs_once = entry->previous.sa_flags & SA_RESETHAND;
    if (!runs_once || !atomic_exchange(&entry->is_spent, true))
        call_handler(&entry->previous, entry->number, info, context);
    atomic_store(&entry->is_passing_on, false);
}

/* A repeated signal changes nothing: `timeout` and process groups deliver one request twice. */
static void on_signal(int number, siginfo_t *info, void *context) {
    const int saved_errno = errno;
    taken_signal *entry = taken;
    while (entry->number != number) entry++;
    const bool is_watched =
        atomic_load(&entry->watches) > 0 && atomic_load(&watching_process) == getpid();
    if (is_watched && entry->name) {
        atomic_store(&latest_signal, entry->name);
        atomic_fetch_add(&signal_count, 1);
    }
    if (!is_watched && !is_programs_handler(&entry->previous) && is_installed(entry)) {
        /* The program saved this handler during a run, and has put it back since. */
        give_back(entry);
        raise(number);
    } else {
        pass_on(entry, info, context);
    }
    errno = saved_errno;
}

static void take(taken_signal *entry) {
    struct sigaction present;
    sigaction(entry->number, NULL, &present);
    const bool is_first = atomic_fetch_add(&entry->watches, 1) == 0;
    if (is_first) atomic_store(&entry->is_passing_on, false);
    if (present.sa_handler == SIG_IGN || present.sa_sigaction == on_signal) return;
    if (present.sa_handler != entry->previous.sa_handler) entry->covered = entry->previous;
    entry->previous = present;
    atomic_store(&entry->is_spent, false);

    /* A program may rely on its handler's mask and stack, or on system calls failing with EINTR. */
    struct sigaction action = {.sa_sigaction = on_signal, .sa_mask = present.sa_mask};
    const int kept_flags = present.sa_flags & (SA_RESTART | SA_ONSTACK);
    action.sa_flags = SA_SIGINFO | (is_programs_handler(&present) ? kept_flags : SA_RESTART);
    sigaction(entry->number, &action, NULL);
}

static void before_fork(void) {
    pthread_mutex_lock(&lock);
}

static void after_fork(void) {
    pthread_mutex_unlock(&lock);
}

/* No learner runs in the child, so a signal that was only counted would be lost. */
static void after_fork_in_child(void) {
    for (size_t i = 0; i < KN_COUNT_OF(taken); i++)
        if (atomic_exchange(&taken[i].watches, 0) > 0) give_back(&taken[i]);
    after_fork();
}

static void register_fork_handlers(void) {
    pthread_atfork(before_fork, after_fork, after_fork_in_child);
}

kn_interrupt_watch kn_interrupt_begin(bool catches) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_fork_handlers);
    const kn_interrupt_watch watch = {catches, atomic_load(&signal_count), getpid()};
    pthread_mutex_lock(&lock);
    atomic_store(&watching_process, watch.process);
    for (size_t i = 0; i < KN_COUNT_OF(taken); i++)
        if (catches || !taken[i].name) take(&taken[i]);
    pthread_mutex_unlock(&lock);
    return watch;
}

void kn_interrupt_end(const kn_interrupt_watch *watch) {
    if (watch->process != getpid()) return;
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < KN_COUNT_OF(taken); i++)
        if ((watch->catches || !taken[i].name) && atomic_fetch_sub(&taken[i].watches, 1) == 1)
            give_back(&taken[i]);
    pthread_mutex_unlock(&lock);
}

const char *kn_interrupt_seen(const kn_interrupt_watch *watch) {
    if (!watch->catches || atomic_load(&signal_count) == watch->signals_before) return NULL;
    return atomic_load(&latest_signal);
}
