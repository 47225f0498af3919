/* Gradients. They are made of ordinary ops, so they are lazy, they fuse, and they can be
 * differentiated again. These calls work inside a step and change nothing. */
#ifndef KILN_AUTODIFF_H
#define KILN_AUTODIFF_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** The gradients of one loss. Like a tensor, it belongs to a scope and may carry a failure. */
typedef struct kn_gradients {
    uint32_t slot;
    uint32_t generation;
} kn_gradients;

/** The gradients of `loss`, a floating-point tensor of one element, for every trainable variable
 *  that it depends on. */
KN_API kn_gradients kn_backward(kn_tensor loss);

/** The gradient for `variable`; absent if it is frozen or the loss does not depend on it. */
KN_API kn_tensor kn_gradient(kn_gradients gradients, kn_tensor variable);

/** The gradient of the sum of `y` for `x`, which may be any floating-point tensor or variable used
 *  in the step. It has the shape of `x`, and it is KN_ERROR_ARGUMENT if `y` does not depend on `x`.
 */
KN_API kn_tensor kn_grad(kn_tensor y, kn_tensor x);

/** kn_grad, but zeros if `y` does not depend on `x`. */
KN_API kn_tensor kn_grad_or_zeros(kn_tensor y, kn_tensor x);

/** The value of `x`, with no gradient flowing back through it. An op that changes nothing, such as
 *  a cast to the same type, may return `x` itself, except under `no_grad` in a step; this never
 * does. */
KN_API kn_tensor kn_detach(kn_tensor x);

KN_END_DECLS

#endif
