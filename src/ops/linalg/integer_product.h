/* Matmul and convolution of 8-bit integers with zero points, as quantized models have them. */
#ifndef KILN_OPS_LINALG_INTEGER_PRODUCT_H
#define KILN_OPS_LINALG_INTEGER_PRODUCT_H

#include "ops/support.h"

/* The most terms of a sum. */
#define KN_MAX_INTEGER_TERMS 65793

/* Both give the exact i32 sums of (a - a_zero) (b - b_zero). An operand is i8 or u8, and its zero
 * point is absent or has its type. */

/* Shapes are as in kn_matmul. A zero point broadcasts to its operand, and does not vary along the
 * summed axis. It is fastest if `a` has one, and `b` one or one for each column. */
kn_tensor kn_integer_matmul(kn_tensor a, kn_tensor a_zero, kn_tensor b, kn_tensor b_zero);

/* As kn_conv1d, kn_conv2d or kn_conv3d, by the rank, with a batch axis and neither `same` nor a
 * padding mode. The padding counts as `x_zero`, which is one number. The weight has one, or one for
 * each output channel. */
kn_tensor kn_integer_conv(kn_tensor x, kn_tensor x_zero, kn_tensor weight, kn_tensor weight_zero,
                          const kn_conv_options *options);

#endif
