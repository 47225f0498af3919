/* Random host arrays of any float type, and the GPU that the tests of this folder share. */
#ifndef KILN_TESTS_CUDA_LIBRARIES_ARRAYS_H
#define KILN_TESTS_CUDA_LIBRARIES_ARRAYS_H

#include "backend/cuda/routine.h"
#include "base/memory.h"
#include "support/check.h"

/* From low to high, both included; the same sequence in every run. */
int64_t random_between(int64_t low, int64_t high);

#define ONE_OF(...)                                                                                \
    ((const int64_t[]){__VA_ARGS__})[random_between(                                               \
        0, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t) - 1)]

/* Aligned as on a device, and filled with multiples of 1 / `steps` from -1 to 1. Free with free. */
void *random_array(kn_dtype dtype, int64_t count, int steps);

double element_of(const void *array, kn_dtype dtype, int64_t index);
void set_element(void *array, kn_dtype dtype, int64_t index, double value);

/* Skips the test if there is none. Its context stays current. */
kn_cuda *test_gpu(void);

/* Uploads the kernel's buffers, launches the routine, and downloads those that it writes. For a
 * product it downloads `result` instead. The workspace starts as NaN. */
void run_routine(kn_cuda_routine *routine, const kn_kernel *kernel, void *const *arrays,
                 const uint64_t *parameters, void *result);

#endif
