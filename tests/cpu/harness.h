/* Builds single kernels by hand, and runs them on each instruction set of this processor. */
#ifndef KILN_TESTS_CPU_HARNESS_H
#define KILN_TESTS_CPU_HARNESS_H

#include "backend/cpu/isa.h"
#include "base/dtype.h"
#include "support/check.h"

typedef struct test_kernel {
    kn_kernel kernel;
    kn_instruction instructions[32];
    kn_access accesses[16];
    kn_store stores[8];
    kn_kernel_buffer buffers[8];
    void *data[8];
    uint64_t parameters[4];
} test_kernel;

void begin_kernel(test_kernel *test, kn_kernel_kind kind, int64_t count);
void end_kernel(test_kernel *test);

/* Exactly `count` elements, so that a sanitizer sees any overrun. Floats start in [-1, 1), and
 * other types with random bits. */
int add_buffer(test_kernel *test, kn_dtype dtype, int64_t count);

kn_access dense_access(int64_t count);
int add_access(test_kernel *test, kn_access access);

/* Each returns the instruction's number. */
int add_instruction(test_kernel *test, kn_instruction instruction);
int add_load(test_kernel *test, int buffer, kn_access access);
int add_op(test_kernel *test, kn_op op, kn_dtype type, int a, int b);
int add_reduce(test_kernel *test, kn_op combine, int value);

void add_store(test_kernel *test, int value, int buffer, kn_access access);

/* Stores to a new dense buffer, and returns that. */
int add_result(test_kernel *test, int value, kn_dtype dtype, int64_t count);

/* Runs the kernel on each instruction set and calls `check` on the results. Also requires the same
 * bits from 1, 2, 3 and 7 threads, and that a run allocates nothing. */
void run_and_check(test_kernel *test, void (*check)(const test_kernel *test, const void *context),
                   const void *context);

double value_at(const test_kernel *test, int buffer, int64_t index);
int64_t address_of(const kn_access *access, int64_t position);

/* From low to high, both included; the same sequence in every run. */
int64_t random_between(int64_t low, int64_t high);

#define ONE_OF(...)                                                                                \
    ((const int64_t[]){__VA_ARGS__})[random_between(                                               \
        0, sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t) - 1)]

#endif
