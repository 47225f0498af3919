/* Ends every 512 runs with a few timed ones, first on the thread pool and then on the caller alone,
 * and keeps the faster way for the next period. */
#include "backend/cpu/thread_tuner.h"

#include <math.h>

/* A period ends with trials on the thread pool ("together"), and then on the caller alone. */
enum {
    PERIOD = 512,
    TRIALS = 6,
    FIRST_ALONE = PERIOD - TRIALS,
    FIRST_TOGETHER = FIRST_ALONE - TRIALS
};

/* A longer program has enough work for the other threads. */
#define MAX_SECONDS 500e-6

/* Times alone, over the best time together. */
#define WINNING_RATIO 0.95
#define HOPELESS_RATIO 1.4

bool kn_thread_tuner_is_trial(const kn_thread_tuner *tuner) {
    return tuner->run >= FIRST_TOGETHER;
}

static void start_period(kn_thread_tuner *tuner, bool works_alone) {
    *tuner = (kn_thread_tuner){.works_alone = works_alone};
}

void kn_thread_tuner_record(kn_thread_tuner *tuner, double seconds) {
    const int run = tuner->run++;
    if (run + 1 == FIRST_TOGETHER) {
        tuner->works_alone = false;
        tuner->best_together = tuner->best_alone = INFINITY;
    } else if (run >= FIRST_ALONE) {
        tuner->best_alone = fmin(tuner->best_alone, seconds);
        if (run + 1 == PERIOD || tuner->best_alone > HOPELESS_RATIO * tuner->best_together)
            start_period(tuner, tuner->best_alone < WINNING_RATIO * tuner->best_together);
    } else if (run >= FIRST_TOGETHER) {
        tuner->best_together = fmin(tuner->best_together, seconds);
        tuner->works_alone = run + 1 == FIRST_ALONE;
        if (tuner->works_alone && tuner->best_together > MAX_SECONDS) start_period(tuner, false);
    }
}
