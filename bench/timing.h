/* Clocks, and the two ways to time a step: the median of rounds, and the mean over whole cycles. */
#ifndef KILN_BENCH_TIMING_H
#define KILN_BENCH_TIMING_H

#include <kiln/kiln.h>

typedef struct stepper {
    kn_status (*step)(void *user);
    void *user;
    kn_status status; /* the first failure; later steps do nothing */
} stepper;

typedef struct measurement {
    double step_ms;
    double first_ms;      /* the first step alone, planning and compiling included */
    double last_cycle_ms; /* a step of the last cycle; 0 if rounds were timed */
    double kernels;       /* in one step */
    double plans;         /* built in one timed step */
    double device_mib;    /* the most tensor memory in use at once */
    int64_t parameters;
} measurement;

double now_ms(void);

/* Sorts `times`. */
double median_of(double *times, size_t count);

/* Milliseconds a step, over `count` steps and one sync. */
double time_steps(stepper *run, int64_t count);

/* The median of five rounds, which take about `seconds` together; 0 times one step. */
void time_rounds(stepper *run, double seconds, measurement *result);

/* The mean over `cycles` runs of `length` steps. */
void time_cycles(stepper *run, int64_t cycles, int64_t length, measurement *result);

/* The counters of the default device. */
kn_device_stats device_stats(void);

#endif
