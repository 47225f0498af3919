/* Runs a program through the library and the reference, side by side. */
#ifndef KILN_TESTS_RANDOM_RUNNER_H
#define KILN_TESTS_RANDOM_RUNNER_H

#include "random/program.h"

typedef struct verdict {
    uint64_t compared, sharp; /* elements read, and those among them with a tight bound */
    uint64_t repeats,
        repeats_planned; /* submissions after the first run; cache misses among them */
    int instruction;     /* where the first difference showed */
    char message[512];
} verdict;

typedef struct run_record {
    bool compiles_afresh;      /* given: the plan cache is emptied before each instruction */
    uint64_t plans, instances; /* built in the run; those from templates among them */
    uint64_t read_hashes[MAX_INSTRUCTIONS];
} run_record;

/* Whether one run agrees and gives back all its memory. */
bool check_run(const program *p, int run, run_record *record, verdict *result);

/* Whether every run agrees and gives back all its memory. Adds to the counts. */
bool check_program(const program *p, verdict *result);

/* Removes instructions from a failing program for as long as it fails at the same one. */
void shrink_program(program *p, verdict *result);

#endif
