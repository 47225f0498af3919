/* Optimizers. One updates the parameters that its module had when it was made, tied ones once,
 * and skips those that are frozen or have no gradient. A failed constructor returns NULL, which
 * every function accepts. */
#ifndef KILN_OPTIM_H
#define KILN_OPTIM_H

#include <kiln/autodiff.h>
#include <kiln/module.h>

KN_BEGIN_DECLS

/** An update rule with its state. One thread at a time may step it. */
typedef struct kn_optimizer kn_optimizer;

/** Options of kn_sgd_new. */
typedef struct kn_sgd_options {
    double learning_rate; /**< Default 1e-3. */
    double momentum;
    double dampening;
    double weight_decay; /**< Added to the gradient, times the parameter. */
    bool nesterov;       /**< Needs momentum and no dampening. */
} kn_sgd_options;

/** Stochastic gradient descent. */
KN_API kn_optimizer *kn_sgd_new(const kn_module *module, const kn_sgd_options *options);

/** Options of kn_adam_new and kn_adamw_new. */
typedef struct kn_adam_options {
    double learning_rate;     /**< Default 1e-3. */
    kn_optional beta1;        /**< In [0, 1). Default 0.9. */
    kn_optional beta2;        /**< In [0, 1). Default 0.999. */
    kn_optional epsilon;      /**< Default 1e-8. */
    kn_optional weight_decay; /**< Default 0 for Adam and 0.01 for AdamW. */
    bool amsgrad;
} kn_adam_options;

/** Adam; weight decay is added to the gradient. */
KN_API kn_optimizer *kn_adam_new(const kn_module *module, const kn_adam_options *options);

/** AdamW; weight decay shrinks the parameter directly. */
KN_API kn_optimizer *kn_adamw_new(const kn_module *module, const kn_adam_options *options);

/** Frees the optimizer and its state. The module may be freed before or after. */
KN_API void kn_optimizer_free(kn_optimizer *optimizer);

/** Stages one update from `gradients` plus any accumulated ones; kn_step_end commits it. A zeroed
 *  `gradients` applies the accumulated ones alone. A failure here also fails the step. */
KN_API kn_status kn_optimizer_step(kn_optimizer *optimizer, kn_gradients gradients);

/** Adds `gradients` to a sum that the next kn_optimizer_step applies. For a mean, scale the loss.
 */
KN_API kn_status kn_optimizer_accumulate(kn_optimizer *optimizer, kn_gradients gradients);

/** The learning rate; NaN for NULL. */
KN_API double kn_optimizer_learning_rate(const kn_optimizer *optimizer);

/** Sets the learning rate, 0 or more, of later updates. It causes no recompilation. */
KN_API kn_status kn_optimizer_set_learning_rate(kn_optimizer *optimizer, double learning_rate);

/** Limits on the gradients of an update, after accumulation. 0 means none. */
typedef struct kn_clip_options {
    double max_value; /**< Clamp each element to this magnitude. Applied first. */
    double max_norm;  /**< Scale all gradients together so that their L2 norm is at most this. */
} kn_clip_options;

/** Sets the clipping of later updates; NULL turns it off. */
KN_API kn_status kn_optimizer_set_clipping(kn_optimizer *optimizer, const kn_clip_options *options);

/** The state as a module of buffers, for saving and loading: "steps", which counts each
 *  parameter's updates, and for each parameter entries such as "conv1.weight.exp_avg". Accumulated
 *  gradients are not in it. The optimizer owns it. */
KN_API kn_module *kn_optimizer_state(kn_optimizer *optimizer);

KN_END_DECLS

#endif
