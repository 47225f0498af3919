/* The signal and exit handlers behind a rescue. They use only async-signal-safe calls, and re-raise
 * each fatal signal for the handler that was there before. */
#include "train/dashboard/rescue.h"

#include "base/memory.h"

#include <kiln/dashboard.h>

#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

/* How long a rescue waits for a frame, or for a terminal that takes no output. */
enum { PATIENCE_MILLISECONDS = 500 };

/* A fault is caught even if it has a handler, such as a crash reporter's, and passed on. */
static const struct {
    int number;
    bool is_fault;
} signals[] = {{SIGSEGV, true},  {SIGBUS, true},   {SIGFPE, true},     {SIGILL, true},
               {SIGABRT, true},  {SIGTRAP, false}, {SIGSYS, false},    {SIGINT, false},
               {SIGTERM, false}, {SIGHUP, false},  {SIGQUIT, false},   {SIGPIPE, false},
               {SIGALRM, false}, {SIGUSR1, false}, {SIGUSR2, false},   {SIGXCPU, false},
               {SIGXFSZ, false}, {SIGPROF, false}, {SIGVTALRM, false}, {SIGTSTP, false}};

static struct sigaction previous_actions[KN_COUNT_OF(signals)];
static char overflow_stack[1 << 16];
static _Atomic(const kn_rescue_plan *) armed_plan;
static atomic_bool is_writing, is_abandoned, is_rescuing, wants_suspend;
static atomic_int owner, wake_descriptor = -1;

static void wait_while(atomic_bool *condition) {
    for (int waited = 0; waited < PATIENCE_MILLISECONDS && atomic_load(condition); waited++) {
        poll(NULL, 0, 1);
    }
}

static void carry_out(const kn_rescue_plan *plan) {
    const pid_t foreground = tcgetpgrp(plan->descriptor);
    /* If a parent died first, the shell has the terminal and has set its modes. */
    if (foreground == getpgrp()) tcsetattr(plan->descriptor, TCSANOW, &plan->modes);
    struct pollfd output = {.fd = plan->descriptor, .events = POLLOUT};
    for (size_t done = 0; done < plan->length && poll(&output, 1, PATIENCE_MILLISECONDS) > 0;) {
        const ssize_t written = write(plan->descriptor, plan->sequence + done, plan->length - done);
        if (written <= 0) return;
        done += (size_t)written;
    }
}

void kn_dashboard_restore_terminal(void) {
    /* A forked child inherits the handlers, but not the screen. */
    if (atomic_load(&owner) != getpid()) return;
    const int saved_errno = errno;
    sigset_t all, mask;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &mask);
    atomic_store(&is_abandoned, true);
    if (atomic_exchange(&is_rescuing, true)) {
        wait_while(&is_rescuing);
    } else {
        wait_while(&is_writing);
        const kn_rescue_plan *plan = atomic_exchange(&armed_plan, NULL);
        if (plan) carry_out(plan);
        atomic_store(&is_rescuing, false);
    }
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    errno = saved_errno;
}

void kn_rescue_wake(void) {
    const int saved_errno = errno;
    /* A full pipe wakes its reader already. */
    if (write(atomic_load(&wake_descriptor), "", 1) < 0) errno = saved_errno;
}

static void on_signal(int number, siginfo_t *info, void *context) {
    (void)context;
    size_t index = 0;
    while (signals[index].number != number) index++;
    struct sigaction present;
    sigaction(number, NULL, &present);
    /* The program installed a handler later, which chained to this one and may want to go on. */
    const bool is_covered = !kn_rescue_is_handler(&present) && present.sa_handler != SIG_DFL;
    if (is_covered && !signals[index].is_fault) return;
    if (number == SIGTSTP && atomic_load(&owner) == getpid()) {
        atomic_store(&wants_suspend, true);
        kn_rescue_wake();
        return;
    }
    kn_dashboard_restore_terminal();
    sigaction(number, &previous_actions[index], NULL);
    /* A true fault happens again on return, with its address for the next handler. */
    const bool recurs = signals[index].is_fault && number != SIGABRT && info->si_code > 0;
    if (!recurs) raise(number);
}

bool kn_rescue_is_handler(const struct sigaction *action) {
    return action->sa_sigaction == on_signal;
}

static void catch_signal(int number) {
    struct sigaction action = {.sa_sigaction = on_signal,
                               .sa_flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK};
    sigfillset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

static void register_exit_handlers(void) {
    atexit(kn_dashboard_restore_terminal);
    at_quick_exit(kn_dashboard_restore_terminal);
}

void kn_rescue_install(int wake) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, register_exit_handlers);
    atomic_store(&wake_descriptor, wake);
    atomic_store(&is_abandoned, false);
    atomic_store(&owner, getpid());

    /* After a stack overflow, a handler needs another stack to run on. */
    stack_t stack;
    if (sigaltstack(NULL, &stack) == 0 && (stack.ss_flags & SS_DISABLE)) {
        sigaltstack(&(stack_t){.ss_sp = overflow_stack, .ss_size = sizeof overflow_stack}, NULL);
    }
    for (size_t i = 0; i < KN_COUNT_OF(signals); i++) {
        struct sigaction present;
        sigaction(signals[i].number, NULL, &present);
        /* Code that saved this handler may have reinstalled it since the last dashboard. */
        if (present.sa_sigaction == on_signal) continue;
        previous_actions[i] = present;
        if (present.sa_handler == SIG_DFL ||
            (signals[i].is_fault && present.sa_handler != SIG_IGN)) {
            catch_signal(signals[i].number);
        }
    }
}

void kn_rescue_uninstall(void) {
    for (size_t i = 0; i < KN_COUNT_OF(signals); i++) {
        struct sigaction present;
        sigaction(signals[i].number, NULL, &present);
        if (present.sa_sigaction == on_signal) {
            sigaction(signals[i].number, &previous_actions[i], NULL);
        }
    }
    stack_t stack;
    if (sigaltstack(NULL, &stack) == 0 && stack.ss_sp == overflow_stack) {
        sigaltstack(&(stack_t){.ss_flags = SS_DISABLE}, NULL);
    }
    atomic_store(&owner, 0);
    atomic_store(&wake_descriptor, -1);
    if (kn_rescue_take_suspend_request()) raise(SIGTSTP);
}

bool kn_rescue_begin_output(void) {
    atomic_store(&is_writing, true);
    if (!atomic_load(&is_abandoned)) return true;
    atomic_store(&is_writing, false);
    return false;
}

void kn_rescue_end_output(void) {
    atomic_store(&is_writing, false);
}

void kn_rescue_arm(const kn_rescue_plan *plan) {
    atomic_store(&armed_plan, plan);
}

bool kn_rescue_is_armed(void) {
    return atomic_load(&armed_plan) != NULL;
}

bool kn_rescue_take_suspend_request(void) {
    return atomic_exchange(&wants_suspend, false);
}

void kn_rescue_suspend(void) {
    sigset_t suspend, mask;
    sigemptyset(&suspend);
    sigaddset(&suspend, SIGTSTP);
    struct sigaction handler;
    sigaction(SIGTSTP, &(struct sigaction){.sa_handler = SIG_DFL}, &handler);
    pthread_sigmask(SIG_UNBLOCK, &suspend, &mask);
    raise(SIGTSTP);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    sigaction(SIGTSTP, &handler, NULL);
}
