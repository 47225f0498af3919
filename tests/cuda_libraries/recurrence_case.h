/* A recurrent layer on random tensors, checked against its decomposition in f64 on the CPU. */
#ifndef KILN_TESTS_CUDA_LIBRARIES_RECURRENCE_CASE_H
#define KILN_TESTS_CUDA_LIBRARIES_RECURRENCE_CASE_H

#include "arrays.h"

typedef struct recurrence_case {
    kn_recurrence kind;
    kn_dtype dtype;
    bool allows_tf32;
    int directions, sequences, steps, width;
    bool has_padding;
} recurrence_case;

/* Runs the claim of `kernel`, whose buffer i is arrays[i]. */
typedef void recurrence_runner(const kn_kernel *kernel, bool allows_tf32, void *const *arrays);

/* The forward pass, and then the gradients from its results. */
void check_recurrence(recurrence_case test, recurrence_runner *run);

#endif
