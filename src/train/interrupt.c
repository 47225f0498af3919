#include "train/interrupt.h"

#include "base/memory.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>

static const int caught[] = {SIGINT, SIGTERM, SIGHUP};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static int watches, catching_watches;
static struct sigaction saved[KN_COUNT_OF(caught)], saved_size_limit;

static atomic_uint signal_count;
static atomic_int latest_signal;

/* A repeated signal changes nothing: `timeout` and process groups deliver one request twice. */
static void count_signal(int number) {
    atomic_store(&latest_signal, number);
    atomic_fetch_add(&signal_count, 1);
}

static void set_handler(int number, void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART};
    sigemptyset(&action.sa_mask);
    sigaction(number, &action, NULL);
}

kn_interrupt_watch kn_interrupt_begin(bool catches) {
    const kn_interrupt_watch watch = {catches, atomic_load(&signal_count)};
    pthread_mutex_lock(&lock);
    if (watches++ == 0) {
        sigaction(SIGXFSZ, NULL, &saved_size_limit);
        set_handler(SIGXFSZ, SIG_IGN);
    }
    if (catches && catching_watches++ == 0) {
        for (size_t i = 0; i < KN_COUNT_OF(caught); i++) {
            sigaction(caught[i], NULL, &saved[i]);
            const bool under_nohup = caught[i] == SIGHUP && saved[i].sa_handler == SIG_IGN;
            if (!under_nohup) set_handler(caught[i], count_signal);
        }
    }
    pthread_mutex_unlock(&lock);
    return watch;
}

void kn_interrupt_end(const kn_interrupt_watch *watch) {
    pthread_mutex_lock(&lock);
    if (watch->catches && --catching_watches == 0)
        for (size_t i = 0; i < KN_COUNT_OF(caught); i++) sigaction(caught[i], &saved[i], NULL);
    if (--watches == 0) sigaction(SIGXFSZ, &saved_size_limit, NULL);
    pthread_mutex_unlock(&lock);
}

const char *kn_interrupt_seen(const kn_interrupt_watch *watch) {
    if (!watch->catches || atomic_load(&signal_count) == watch->signals_before) return NULL;
    switch (atomic_load(&latest_signal)) {
    case SIGINT: return "SIGINT";
    case SIGTERM: return "SIGTERM";
    default: return "SIGHUP";
    }
}
