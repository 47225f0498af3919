/* The choice between the thread pool and the calling thread alone, on made-up times. */
#include "backend/cpu/thread_tuner.h"
#include "support/check.h"

enum { RUNS = 10000 };

/* How many of RUNS were alone. Every third run is disturbed. */
static int runs_alone(kn_thread_tuner *tuner, double together, double alone) {
    int count = 0;
    for (int run = 0; run < RUNS; run++) {
        const double seconds = (tuner->works_alone ? alone : together) * (run % 3 ? 1 : 1.3);
        count += tuner->works_alone;
        kn_thread_tuner_record(tuner, kn_thread_tuner_is_trial(tuner) ? seconds : 0);
    }
    return count;
}

static void the_choice_follows_the_faster_way(void **state) {
    (void)state;
    kn_thread_tuner tuner = {0};
    assert_in_range(runs_alone(&tuner, 140e-6, 115e-6), RUNS * 9 / 10, RUNS - 1);
    assert_in_range(runs_alone(&tuner, 90e-6, 115e-6), 1, RUNS / 10);
    assert_in_range(runs_alone(&tuner, 140e-6, 115e-6), RUNS * 9 / 10, RUNS - 1);
}

static void trials_cost_little_where_threads_help(void **state) {
    (void)state;
    assert_in_range(runs_alone(&(kn_thread_tuner){0}, 100e-6, 800e-6), 1, RUNS / 500);
    assert_int_equal(runs_alone(&(kn_thread_tuner){0}, 5e-3, 1e-3), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_choice_follows_the_faster_way),
                                       cmocka_unit_test(trials_cost_little_where_threads_help)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
