/* A stopwatch for each thread, and the process's totals by phase. */
#include "runtime/host_time.h"

#include "base/system.h"
#include "base/threads.h"

#include <stdatomic.h>
#include <string.h>

static atomic_bool is_clock_on;

static kn_mutex lock = KN_FORK_SAFE_MUTEX_INIT;
static double seconds[KN_HOST_PHASE_COUNT];
static uint32_t epoch; /* a phase that began in an earlier one does not count */

static KN_THREAD_LOCAL struct {
    kn_host_phase phase;
    uint32_t epoch;
    double since;
} stopwatch;

kn_host_phase kn_enter_host_phase(kn_host_phase phase) {
    if (!atomic_load_explicit(&is_clock_on, memory_order_relaxed)) return KN_HOST_UNTIMED;
    const double now = kn_seconds();
    kn_mutex_lock(&lock);
    const kn_host_phase ended = stopwatch.epoch == epoch ? stopwatch.phase : KN_HOST_UNTIMED;
    if (ended != KN_HOST_UNTIMED) seconds[ended] += now - stopwatch.since;
    stopwatch.epoch = epoch;
    kn_mutex_unlock(&lock);
    stopwatch.phase = phase;
    stopwatch.since = now;
    return ended;
}

void kn_set_host_clock(bool is_on) {
    kn_mutex_lock(&lock);
    epoch++;
    is_clock_on = is_on;
    kn_mutex_unlock(&lock);
}

void kn_reset_host_clock(void) {
    kn_mutex_lock(&lock);
    epoch++;
    memset(seconds, 0, sizeof seconds);
    kn_mutex_unlock(&lock);
}

kn_host_profile kn_profile_read_host(void) {
    kn_mutex_lock(&lock);
    const kn_host_profile totals = {.recording = seconds[KN_HOST_RECORDING],
                                    .planning = seconds[KN_HOST_PLANNING],
                                    .compiling = seconds[KN_HOST_COMPILING],
                                    .waiting = seconds[KN_HOST_WAITING],
                                    .copying = seconds[KN_HOST_COPYING]};
    kn_mutex_unlock(&lock);
    return totals;
}
