/* Mixed precision: the casts that ops make under kn_scope_options.autocast. The lists of ops are
 * those of PyTorch's CUDA autocast. It is off in decompositions and gradient rules. */
#ifndef KILN_OPS_AUTOCAST_H
#define KILN_OPS_AUTOCAST_H

#include <kiln/tensor.h>

/* For matmuls, convolutions and attention: a floating-point operand other than f64, cast to the
 * half-precision type. Without autocast, and if it is absent or failed, `x` itself. */
kn_tensor kn_autocast_narrow(kn_tensor x);

/* For ops that overflow or lose digits in 16 bits: f32 in place of f16 and bf16. An op that is
 * composed of others chooses their types itself, so call these before kn_enter_op. */
kn_dtype kn_autocast_wide_dtype(kn_dtype dtype);
kn_tensor kn_autocast_wide(kn_tensor x);

/* For writes into `x`: a floating-point `source` in the type of `x`. */
kn_tensor kn_autocast_like(kn_tensor source, kn_tensor x);

#endif
