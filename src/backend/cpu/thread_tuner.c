#include "backend/cpu/thread_tuner.h"

#include <math.h>

/* A period ends with trials together, and then alone. */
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

bool kn_staffing_is_trial(const kn_staffing *staffing) {
    return staffing->run >= FIRST_TOGETHER;
}

static void start_period(kn_staffing *staffing, bool works_alone) {
    *staffing = (kn_staffing){.works_alone = works_alone};
}

void kn_staffing_record(kn_staffing *staffing, double seconds) {
    const int run = staffing->run++;
    if (run + 1 == FIRST_TOGETHER) {
        staffing->works_alone = false;
        staffing->best_together = staffing->best_alone = INFINITY;
    } else if (run >= FIRST_ALONE) {
        staffing->best_alone = fmin(staffing->best_alone, seconds);
        if (run + 1 == PERIOD || staffing->best_alone > HOPELESS_RATIO * staffing->best_together)
            start_period(staffing, staffing->best_alone < WINNING_RATIO * staffing->best_together);
    } else if (run >= FIRST_TOGETHER) {
        staffing->best_together = fmin(staffing->best_together, seconds);
        staffing->works_alone = run + 1 == FIRST_ALONE;
        if (staffing->works_alone && staffing->best_together > MAX_SECONDS)
            start_period(staffing, false);
    }
}
