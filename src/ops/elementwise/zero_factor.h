/* Multiplication in which a factor of 0 wins over an infinity, where IEEE arithmetic gives NaN. */
#ifndef KILN_OPS_ELEMENTWISE_ZERO_FACTOR_H
#define KILN_OPS_ELEMENTWISE_ZERO_FACTOR_H

#include <kiln/tensor.h>

/* a * b for floats of one type, where 0 times infinity is 0, also in its derivatives. */
kn_tensor kn_mul_zero_wins(kn_tensor a, kn_tensor b);

/* The sign of each finite element other than 0, and else the element. No product of these
 * overflows, in whatever order it is taken. It passes no gradient. */
kn_tensor kn_unit_factors(kn_tensor x);

/* `product`, unless the same product of the unit factors is 0, infinite or NaN: then that. The
 * gradient goes to `product` either way. */
kn_tensor kn_mend_product(kn_tensor product, kn_tensor unit_product);

#endif
