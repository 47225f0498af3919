/* Variables: tensors whose value can be replaced.
 *
 * A variable is an owned handle that any op on any thread accepts. Work reads it when that work is
 * submitted, and never sees half of a commit. A step, or a forward pass outside one, sees one
 * version of all variables even if it reads in the middle. */
#ifndef KILN_VARIABLE_H
#define KILN_VARIABLE_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** Options of kn_variable_new. */
typedef struct kn_variable_options {
    bool trainable; /**< kn_backward gives its gradient. Needs a floating-point type. */
} kn_variable_options;

/** A variable that starts with the value of `initial`, which is submitted now. Its shape, type and
 *  device never change. Free it with kn_release, also if it carries a failure. */
KN_API kn_tensor kn_variable_new(kn_tensor initial, const kn_variable_options *options);

/** Stages `value` as the variable's next value; it is broadcast and cast to fit. Later ops of this
 *  context see it at once, other threads after the commit: at kn_step_end, or outside a step at the
 *  next submission or kn_sync. Gradients do not flow through an assign. */
KN_API kn_status kn_assign(kn_tensor variable, kn_tensor value);

/** Whether the handle is a variable. */
KN_API bool kn_is_variable(kn_tensor x);

/** Whether both handles are one and the same variable, as tied weights are. */
KN_API bool kn_same_variable(kn_tensor a, kn_tensor b);

/** Whether `x` is a variable that kn_backward differentiates. */
KN_API bool kn_is_trainable(kn_tensor x);

/** Freezes or unfreezes a floating-point variable. */
KN_API kn_status kn_set_trainable(kn_tensor variable, bool trainable);

KN_END_DECLS

#endif
