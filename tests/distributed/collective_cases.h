/* The tests of the collectives, which test_ranks.c runs on every rank. */
#ifndef KILN_TESTS_DISTRIBUTED_COLLECTIVE_CASES_H
#define KILN_TESTS_DISTRIBUTED_COLLECTIVE_CASES_H

/* Runs the tests of the collective ops, and gives how many failed. */
int run_collective_cases(void);

#endif
