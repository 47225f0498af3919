/* What each elementwise function means, in terms of real.h. Operands have one type. */
#ifndef KILN_TESTS_RANDOM_FORMULAS_H
#define KILN_TESTS_RANDOM_FORMULAS_H

#include "random/real.h"

real real_fmod(real a, real b);
real real_maximum(real a, real b);
real real_minimum(real a, real b);
real real_abs(real x);
real real_sign(real x);
real real_square(real x);
real real_reciprocal(real x);
real real_rsqrt(real x);
real real_floor(real x);
real real_ceil(real x);
real real_round(real x);

real real_not_equal(real a, real b);
real real_less_equal(real a, real b);
real real_greater(real a, real b);
real real_greater_equal(real a, real b);
real real_isnan(real x);
real real_logical_not(real x);
real real_logical_and(real a, real b);
real real_logical_or(real a, real b);

real real_bitwise_and(real a, real b);
real real_bitwise_or(real a, real b);
real real_bitwise_xor(real a, real b);
real real_shift_left(real a, real b);
real real_shift_right(real a, real b);

real real_relu(real x);
real real_leaky_relu(real x, real slope);
real real_log_sigmoid(real x);
real real_silu(real x);
real real_gelu(real x);
real real_gelu_tanh(real x);

#endif
