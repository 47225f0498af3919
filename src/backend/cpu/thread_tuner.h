/* Autotunes whether a short program runs on the calling thread alone. Between cores that share no
 * cache, handing over small kernels costs more than it saves. The system may move threads, so this
 * is timed again and again. Results do not depend on the choice. */
#ifndef KILN_BACKEND_CPU_THREAD_TUNER_H
#define KILN_BACKEND_CPU_THREAD_TUNER_H

#include <stdbool.h>

/* Starts as zeros. */
typedef struct kn_thread_tuner {
    int run; /* within the period */
    double best_together, best_alone;
    bool works_alone; /* in the next run */
} kn_thread_tuner;

/* Whether the next run is a trial, whose time counts. */
bool kn_thread_tuner_is_trial(const kn_thread_tuner *tuner);

/* Call it after each run. */
void kn_thread_tuner_record(kn_thread_tuner *tuner, double seconds);

#endif
