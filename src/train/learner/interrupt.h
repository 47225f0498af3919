/* Turns the signals that ask a process to end into a flag that a training loop polls. */
#ifndef KILN_TRAIN_LEARNER_INTERRUPT_H
#define KILN_TRAIN_LEARNER_INTERRUPT_H

#include <kiln/base.h>

#include <sys/types.h>

/* Watches may overlap, on any threads; the last to end restores the process's handlers, unless
 * the program has replaced Kiln's meanwhile. */
typedef struct kn_interrupt_watch {
    bool catches;
    unsigned signals_before;
    pid_t process;
} kn_interrupt_watch;

/* If `catches`, handles SIGINT, SIGTERM and SIGHUP. It always handles SIGXFSZ, so that a file-size
 * limit fails the write and does not kill the process. The program's own handler still runs, and a
 * signal that the program ignores stays ignored. */
kn_interrupt_watch kn_interrupt_begin(bool catches);
void kn_interrupt_end(const kn_interrupt_watch *watch);

/* "SIGINT" or the like if one came since the watch began, else NULL. */
const char *kn_interrupt_seen(const kn_interrupt_watch *watch);

#endif
