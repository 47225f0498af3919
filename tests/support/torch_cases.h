/* Cases with PyTorch's answers, as tests/support/torch_cases.py writes them. Each is one line:
 *
 *     NAME NUMBER... : TENSOR... => TENSOR...
 *
 * A tensor is "f32[2,3]" and its values, "f32[2,3]~7" for the values of pattern 7,
 * "f32[2,3]~7*0.5" for half of those, or "none". */
#ifndef KILN_TESTS_SUPPORT_TORCH_CASES_H
#define KILN_TESTS_SUPPORT_TORCH_CASES_H

#include <kiln/core.h>

enum { CASE_MAX_NUMBERS = 32, CASE_MAX_TENSORS = 64 };

typedef struct case_tensor {
    kn_dtype dtype; /* KN_DTYPE_DEFAULT for "none" */
    kn_shape shape;
    size_t count;
    double *values;
    int64_t *integers; /* the same, exact, for integer types */
} case_tensor;

typedef struct torch_case {
    const char *name;
    double numbers[CASE_MAX_NUMBERS];
    case_tensor inputs[CASE_MAX_TENSORS], outputs[CASE_MAX_TENSORS];
    int number_count, input_count, output_count;
} torch_case;

/* Runs `check`, inside a scope, on each case of a file (relative to tests/) whose types the default
 * device takes, and fails if it returns false for any. Without fusion, a device that compiles its
 * kernels runs a third of them, unless KILN_TEST_ALL=1 is set. */
void check_torch_cases(const char *file, bool (*check)(const torch_case *));

kn_tensor case_to_tensor(const case_tensor *source);

/* Small multiples of 1/32, never 0, that every floating-point type holds. */
kn_tensor pattern_tensor(kn_dtype dtype, kn_shape shape, int pattern);

/* Compares type, shape and values, and prints what differs under this label. Unless the answer is
 * zero, it is also false if zeros, the negated answer or 7/8 of the answer would have passed. */
bool matches_case(kn_tensor actual, const case_tensor *expected, const char *label);

/* The same, with so many times the tolerance of the type that is computed in: f32 or f64. */
bool matches_case_within(kn_tensor actual, const case_tensor *expected, const char *label,
                         double looseness);

#endif
