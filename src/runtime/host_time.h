/* What the host's time goes to while a profile is taken. Each thread is in one phase at a time. */
#ifndef KILN_RUNTIME_HOST_TIME_H
#define KILN_RUNTIME_HOST_TIME_H

#include <kiln/debug.h>

/* The fields of kn_host_profile say what each covers. */
typedef enum kn_host_phase {
    KN_HOST_UNTIMED,
    KN_HOST_RECORDING,
    KN_HOST_PLANNING,
    KN_HOST_COMPILING,
    KN_HOST_WAITING,
    KN_HOST_COPYING,
    KN_HOST_PHASE_COUNT
} kn_host_phase;

/* Ends this thread's phase and begins another. Returns the one that ended, to go back to. While
 * the clock is off it does nothing. */
kn_host_phase kn_enter_host_phase(kn_host_phase phase);

/* Both abandon the phases that threads are in. */
void kn_set_host_clock(bool is_on);
void kn_reset_host_clock(void);

#endif
