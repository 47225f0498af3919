/* Optimizers. One updates the parameters that its module had when it was made, tied ones once,
 * and skips those that are frozen or have no gradient. A failed constructor returns NULL, which
 * every function accepts.
 *
 * Options must give a learning rate above 0, since C cannot tell 0 from a field that is left out.
 * For f16 and bf16 parameters, the state is f32 and holds a "master" copy of each. */
#ifndef KILN_OPTIM_H
#define KILN_OPTIM_H

#include <kiln/autodiff.h>
#include <kiln/module.h>

KN_BEGIN_DECLS

/** An update rule with its state. One thread at a time may step it. */
typedef struct kn_optimizer kn_optimizer;

/** Which of a module's parameters an optimizer takes: by default all, and at least one.
 *
 *  A pattern is matched against the whole of a path such as "encoder.0.bias". In it `*` stands for
 *  any text and `|` separates alternatives. A tied parameter goes by its first path. */
typedef struct kn_parameter_filter {
    const char *include; /**< Only those that match. */
    const char *exclude; /**< None that match. */
    int min_rank; /**< Only those with at least so many axes: 2 leaves out biases and norms. */
} kn_parameter_filter;

/** Options of kn_sgd_new. */
typedef struct kn_sgd_options {
    double learning_rate; /**< Required. With NULL options, 1e-3. */
    double momentum;
    double dampening;
    double weight_decay; /**< Added to the gradient, times the parameter. */
    bool nesterov;       /**< Needs momentum and no dampening. */
    kn_parameter_filter parameters;
} kn_sgd_options;

/** Stochastic gradient descent. */
KN_API kn_optimizer *kn_sgd_new(const kn_module *module, const kn_sgd_options *options);

/** Options of kn_adam_new and kn_adamw_new. */
typedef struct kn_adam_options {
    double learning_rate;     /**< Required. With NULL options, 1e-3. */
    kn_optional beta1;        /**< In [0, 1). Default 0.9. */
    kn_optional beta2;        /**< In [0, 1). Default 0.999. */
    kn_optional epsilon;      /**< Default 1e-8. */
    kn_optional weight_decay; /**< Default 0 for Adam and 0.01 for AdamW. */
    bool amsgrad;             /**< Divide by the largest second moment so far. */
    kn_parameter_filter parameters;
} kn_adam_options;

/** Adam; weight decay is added to the gradient. */
KN_API kn_optimizer *kn_adam_new(const kn_module *module, const kn_adam_options *options);

/** AdamW; weight decay shrinks the parameter directly. */
KN_API kn_optimizer *kn_adamw_new(const kn_module *module, const kn_adam_options *options);

/** Options of kn_sparse_adam_new. */
typedef struct kn_sparse_adam_options {
    double learning_rate; /**< Required. With NULL options, 1e-3. */
    kn_optional beta1;    /**< In [0, 1). Default 0.9. */
    kn_optional beta2;    /**< In [0, 1). Default 0.999. */
    kn_optional epsilon;  /**< Added before the correction for bias. Default 1e-8. */
    kn_parameter_filter parameters;
} kn_sparse_adam_options;

/** Lazy Adam, for large embeddings: a slice along a parameter's first axis whose gradient is all
 *  zeros keeps its value and its moments. */
KN_API kn_optimizer *kn_sparse_adam_new(const kn_module *module,
                                        const kn_sparse_adam_options *options);

/** Options of kn_adagrad_new. */
typedef struct kn_adagrad_options {
    double learning_rate; /**< Required. With NULL options, 1e-2. */
    double rate_decay;    /**< Update t, from 0, has the rate over 1 + t * rate_decay. */
    double weight_decay;  /**< Added to the gradient, times the parameter. */
    double initial_sum;   /**< Where the sum of squared gradients starts. */
    kn_optional epsilon;  /**< Default 1e-10. */
    kn_parameter_filter parameters;
} kn_adagrad_options;

/** AdaGrad. */
KN_API kn_optimizer *kn_adagrad_new(const kn_module *module, const kn_adagrad_options *options);

/** Options of kn_rmsprop_new. */
typedef struct kn_rmsprop_options {
    double learning_rate; /**< Required. With NULL options, 1e-2. */
    kn_optional alpha;    /**< The decay of the mean square, in [0, 1). Default 0.99. */
    kn_optional epsilon;  /**< Default 1e-8. */
    double weight_decay;  /**< Added to the gradient, times the parameter. */
    double momentum;
    bool centered; /**< Divide by the gradient's deviation, not its root mean square. */
    kn_parameter_filter parameters;
} kn_rmsprop_options;

/** RMSprop. */
KN_API kn_optimizer *kn_rmsprop_new(const kn_module *module, const kn_rmsprop_options *options);

/** Options of kn_adan_new. Each beta is in [0, 1), and is a decay as in Adam: one minus the
 * paper's.
 */
typedef struct kn_adan_options {
    double learning_rate; /**< Required. With NULL options, 1e-3. */
    kn_optional beta1;    /**< Of the gradient. Default 0.98. */
    kn_optional beta2;    /**< Of its change from the last update. Default 0.92. */
    kn_optional beta3;    /**< Of the squares. Default 0.99. */
    kn_optional epsilon;  /**< Default 1e-8. */
    double weight_decay;  /**< The updated parameter is divided by 1 + rate * weight_decay. */
    kn_parameter_filter parameters;
} kn_adan_options;

/** Adan (Xie et al., 2022), with its moments corrected for bias as Adam's are. */
KN_API kn_optimizer *kn_adan_new(const kn_module *module, const kn_adan_options *options);

/** Options of kn_muon_new. */
typedef struct kn_muon_options {
    double learning_rate;     /**< Required. With NULL options, 1e-3. */
    kn_optional momentum;     /**< In [0, 1). Default 0.95. */
    kn_optional weight_decay; /**< Shrinks the parameter directly. Default 0.1. */
    bool no_nesterov;
    /** Scale an update by 0.2 * sqrt(max(rows, columns)), so that AdamW's rates suit it. Default:
     *  by sqrt(max(1, rows / columns)). */
    bool match_adamw;
    int iterations;         /**< Of Newton-Schulz, below 100. Default 5. */
    double coefficients[3]; /**< Of its polynomial. Default 3.4445, -4.775 and 2.0315. */
    kn_optional epsilon;    /**< The least norm that is divided by. Default 1e-7. */
    kn_dtype dtype;         /**< Of the iterations. Default bf16. */
    kn_parameter_filter parameters;
} kn_muon_options;

/** Muon: momentum that is made nearly orthogonal. A parameter is a matrix whose rows are its first
 *  axis. One with fewer than two axes is KN_ERROR_SHAPE: filter those out, and give them to another
 *  optimizer with kn_optimizer_join. */
KN_API kn_optimizer *kn_muon_new(const kn_module *module, const kn_muon_options *options);

/** Parameter groups: one optimizer made of `count` new ones, of any rules and modules, which it
 *  takes over, also on failure. A parameter belongs to the first group that has it.
 *
 *  Its learning rate is the first group's, and setting it keeps the others in proportion. Set
 *  clipping, loss scaling and averaging on the result. Names in its state start with the group's
 *  position: "1.conv1.bias.exp_avg". A group that has been used or configured is KN_ERROR_STATE. */
KN_API kn_optimizer *kn_optimizer_join(kn_optimizer *const *groups, size_t count);

/** Frees the optimizer and its state. The module may be freed before or after. */
KN_API void kn_optimizer_free(kn_optimizer *optimizer);

/** Stages one update from `gradients` plus any accumulated ones; kn_step_end commits it. A zeroed
 *  `gradients` applies the accumulated ones alone. A failure here also fails the step.
 *
 *  It is KN_ERROR_STATE if `gradients` has none for the optimizer's trainable parameters, or has
 * one for a parameter that was added to its model later and is in no optimizer. */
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

/** Options of kn_optimizer_enable_loss_scaling. */
typedef struct kn_loss_scaling_options {
    double initial_scale;  /**< Default 65536. */
    double growth_factor;  /**< At least 1. Default 2. */
    double backoff_factor; /**< At most 1. Default 0.5. */
    int growth_interval;   /**< Good updates in a row after which the scale grows. Default 2000. */
} kn_loss_scaling_options;

/** Dynamic loss scaling, which keeps small f16 gradients from becoming 0. Differentiate
 *  kn_optimizer_scale_loss of the loss; a learner does. An update divides the gradients by the
 *  scale before it clips them. If one is infinite or NaN, it changes no parameter or moment and
 *  lowers the scale. The device decides that, so nothing is read. The state gets "loss_scale" and
 *  "good_updates". A second call is KN_ERROR_STATE. */
KN_API kn_status kn_optimizer_enable_loss_scaling(kn_optimizer *optimizer,
                                                  const kn_loss_scaling_options *options);

/** `loss` times the present scale, in at least f32; without loss scaling, `loss`. */
KN_API kn_tensor kn_optimizer_scale_loss(kn_optimizer *optimizer, kn_tensor loss);

/** Options of kn_optimizer_enable_averaging. */
typedef struct kn_averaging_options {
    /** In [0, 1): an exponential average, which keeps this share at each update. Default: all
     *  updates count equally. */
    kn_optional decay;
    int start; /**< Updates that are left out; until then the average follows the parameter. */
} kn_averaging_options;

/** Keeps an average, in at least f32, of each parameter's values after later updates. The state
 *  gets "averaged_updates", and entries such as "conv1.weight.average". A second call is
 *  KN_ERROR_STATE. */
KN_API kn_status kn_optimizer_enable_averaging(kn_optimizer *optimizer,
                                               const kn_averaging_options *options);

/** With true, gives the parameters their averages; with false, the values that they had before. An
 *  update in between is KN_ERROR_STATE, and so is this call inside a step or without averaging. */
KN_API kn_status kn_optimizer_use_averages(kn_optimizer *optimizer, bool use);

/** The state as a module of buffers, for saving and loading: "steps", which counts each
 *  parameter's updates, and for each parameter entries such as "conv1.weight.exp_avg". Accumulated
 *  gradients are not in it. The optimizer owns it. */
KN_API kn_module *kn_optimizer_state(kn_optimizer *optimizer);

/** Limited-memory BFGS, for a smooth loss on all the data. It evaluates the loss itself, several
 *  times for an update, and reads numbers from the device as it goes. */
typedef struct kn_lbfgs kn_lbfgs;

/** Options of kn_lbfgs_new. */
typedef struct kn_lbfgs_options {
    double learning_rate; /**< Default 1. */
    int max_iterations;   /**< In one kn_lbfgs_step. Default 20. */
    int max_evaluations;  /**< Likewise; a line search may make one more. Default 5/4 of those. */
    /** Past iterations that shape the direction, at most 1000. Each takes twice the parameters'
     *  memory. Default 100. */
    int history_size;
    kn_optional gradient_tolerance; /**< Stop when no gradient is larger. Default 1e-7. */
    kn_optional change_tolerance;   /**< Stop when loss or parameters move less. Default 1e-9. */
    bool strong_wolfe; /**< Search along each direction. Default: the step is the learning rate. */
    kn_parameter_filter parameters;
} kn_lbfgs_options;

/** L-BFGS for parameters that are on one device, or NULL. */
KN_API kn_lbfgs *kn_lbfgs_new(const kn_module *module, const kn_lbfgs_options *options);

/** Frees it and its state. The module may be freed before or after. */
KN_API void kn_lbfgs_free(kn_lbfgs *lbfgs);

/** Gives a loss of one element, inside a step that its caller opens and differentiates. */
typedef kn_tensor (*kn_loss_function)(void *user);

/** Iterates until a tolerance or a limit is reached. Call it outside any step. `loss`, unless NULL,
 *  gets the value before the first iteration. After a failure, the parameters and the state are
 *  those of the last whole iteration. */
KN_API kn_status kn_lbfgs_step(kn_lbfgs *lbfgs, kn_loss_function function, void *user,
                               double *loss);

/** The state as a module of buffers, for saving and loading. `lbfgs` owns it. */
KN_API kn_module *kn_lbfgs_state(kn_lbfgs *lbfgs);

KN_END_DECLS

#endif
