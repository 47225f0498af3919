/* What autotuning needs to know about a matmul or a convolution, on any device. */
#ifndef KILN_BACKEND_TUNE_PRODUCT_H
#define KILN_BACKEND_TUNE_PRODUCT_H

#include "backend/tune/tune.h"
#include "base/text.h"
#include "kernel/kernel.h"

/* The kernel's multiply-adds, counting those that fall on a convolution's padding. */
double kn_product_terms(const kn_kernel *kernel);

/* For a kn_tuning: appends the kind, the type and the class of each size to `key`, and returns the
 * `problem`. */
uint64_t kn_describe_product(const kn_kernel *kernel, kn_text *key);

/* A `share` of the elements holds either value, at random, and the rest holds 0. */
typedef struct kn_trial_input {
    double values[2], share;
} kn_trial_input;

/* For a buffer that a trial reads. Operands hold -1, 0 and 1, with so many zeros that every sum is
 * exact even in bf16. Correct candidates therefore agree in every bit, whatever their order of
 * summing and their roundings. */
kn_trial_input kn_trial_input_for(const kn_kernel *kernel, int buffer);

#endif
