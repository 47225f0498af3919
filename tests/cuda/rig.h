/* What the CUDA tests share: the device, real or emulated, and comparison with the CPU. */
#ifndef KILN_TESTS_CUDA_RIG_H
#define KILN_TESTS_CUDA_RIG_H

#include "backend/cuda/context.h"
#include "support/values.h"

/* The default device. After changing how it writes kernels, call forget_plans. */
kn_cuda *gpu(void);
kn_cuda_lane *own_lane(void);
void forget_plans(void);
bool is_emulated(void);

/* Whole numbers from `low` to `high`, the same on each device. Small ones add up exactly in any
 * order and type. */
kn_tensor whole_numbers(kn_shape shape, kn_dtype dtype, int low, int high);

#define MOST_RESULTS 6

/* Sets some results, on the default device. */
typedef void computation(const void *row, kn_tensor *results);

/* Runs it on both devices, and compares the results with is_close. */
void check_against_cpu(computation *compute, const void *row, double tolerance, size_t number);

#define CHECK_ROWS(compute, rows, tolerance)                                                       \
    for (size_t row = 0; row < sizeof(rows) / sizeof *(rows); row++)                               \
    check_against_cpu(compute, &(rows)[row], tolerance, row)

/* A test that leaves the device as it found it. */
#define gpu_test(test) cmocka_unit_test_setup_teardown(test, open_gpu_test, close_gpu_test)
int open_gpu_test(void **state);
int close_gpu_test(void **state);

#endif
