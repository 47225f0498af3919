/* The discrete Fourier transform, in ordinary ops. */
#ifndef KILN_OPS_SIGNAL_FOURIER_H
#define KILN_OPS_SIGNAL_FOURIER_H

#include "ops/support.h"

/* The phases of Bluestein's convolution, in quarter turns, must fit an i32. */
#define KN_MAX_FOURIER_LENGTH ((int64_t)1 << 27)

/* The unscaled transform [rows, 2, n] of x [rows, parts, n], which is f32 or f64 and not empty.
 * The parts are the real one and perhaps the imaginary one. `sign` is that of the exponent. */
kn_tensor kn_fourier(kn_tensor x, int sign);

#endif
