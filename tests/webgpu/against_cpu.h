/* Runs ops on a variant of the WebGPU device and on the CPU, and compares the results. */
#ifndef KILN_TESTS_WEBGPU_AGAINST_CPU_H
#define KILN_TESTS_WEBGPU_AGAINST_CPU_H

#include "rig.h"
#include "support/values.h"

#define MOST_RESULTS 6

/* Sets some results, on the default device and inside a step. */
typedef void computation(const void *row, kn_tensor *results);

/* Whole numbers from `low` to `high`, the same on each device. */
kn_tensor drawn_numbers(kn_shape shape, kn_dtype dtype, int low, int high);

/* Compares with is_close. Gives how many kernels ran on the GPU whose descriptions hold `words`. */
uint64_t check_against_cpu(gpu_kind gpu, computation *compute, const void *row, double tolerance,
                           const char *words);

#endif
