/* Normalisation, as functions and as layers.
 *
 * Inputs are floating-point, and a result has the shape and type of its input, but see
 * kn_scope_options.autocast. Statistics of f16 and bf16 are taken, and layers keep them, in f32. A
 * weight or bias may be absent, and may have any floating-point type. A shape that does not fit is
 * KN_ERROR_SHAPE. */
#ifndef KILN_NORM_H
#define KILN_NORM_H

#include <kiln/module.h>

KN_BEGIN_DECLS

/** Options of kn_layer_norm, kn_rms_norm and kn_group_norm. */
typedef struct kn_norm_options {
    kn_optional epsilon; /**< Added under the square root; not negative. Default 1e-5. */
} kn_norm_options;

/** (x - mean) / sqrt(variance + epsilon) * weight + bias, over the last axes of `x`. Those axes,
 *  the weight and the bias have the sizes of `shape`. */
KN_API kn_tensor kn_layer_norm(kn_tensor x, kn_shape shape, kn_tensor weight, kn_tensor bias,
                               const kn_norm_options *options);

/** x / sqrt(mean(x * x) + epsilon) * weight, with shapes as in kn_layer_norm. Here epsilon
 *  defaults to 2^-23, or for f64 to 2^-52. */
KN_API kn_tensor kn_rms_norm(kn_tensor x, kn_shape shape, kn_tensor weight,
                             const kn_norm_options *options);

/** Normalises each of `groups` equal runs of channels in each item of x [batch, channels, ...].
 *  The weight and the bias are [channels]. */
KN_API kn_tensor kn_group_norm(kn_tensor x, int64_t groups, kn_tensor weight, kn_tensor bias,
                               const kn_norm_options *options);

/** Options of kn_batch_norm and kn_instance_norm. */
typedef struct kn_batch_norm_options {
    kn_optional epsilon;  /**< As in kn_norm_options. */
    kn_optional momentum; /**< A batch's share in the running statistics, in [0, 1]. Default 0.1. */
} kn_batch_norm_options;

/** Normalises each channel of x [batch, channels, ...]; the other tensors are [channels].
 *
 *  While kn_is_training(), it uses the batch's statistics and assigns the running ones, which must
 *  then be variables; the running variance is the unbiased one. Otherwise it uses the running
 *  statistics, which get no gradient. If both are absent, it always uses the batch's. One value
 *  for each channel is too few for that, and an empty batch assigns nothing. */
KN_API kn_tensor kn_batch_norm(kn_tensor x, kn_tensor running_mean, kn_tensor running_var,
                               kn_tensor weight, kn_tensor bias,
                               const kn_batch_norm_options *options);

/** Like kn_batch_norm, but each item has its own statistics, whose means over the batch go into
 *  the running ones. `x` has at least three axes. */
KN_API kn_tensor kn_instance_norm(kn_tensor x, kn_tensor running_mean, kn_tensor running_var,
                                  kn_tensor weight, kn_tensor bias,
                                  const kn_batch_norm_options *options);

/** Options of kn_local_response_norm. */
typedef struct kn_local_response_options {
    kn_optional alpha; /**< Default 1e-4. */
    kn_optional beta;  /**< Default 0.75. */
    kn_optional k;     /**< Default 1. */
} kn_local_response_options;

/** x / (k + alpha / size * s)^beta for x [batch, channels, length, ...], where s sums the squares
 *  of `size` neighbouring channels, of which size / 2 come before the element's own. */
KN_API kn_tensor kn_local_response_norm(kn_tensor x, int64_t size,
                                        const kn_local_response_options *options);

/** Options of kn_layer_norm_new, kn_rms_norm_new and kn_group_norm_new. */
typedef struct kn_norm_layer_options {
    kn_optional epsilon; /**< As for the function. */
    bool no_affine;      /**< No "weight", which starts at 1, and no "bias", which starts at 0. */
    bool no_bias;
    kn_dtype dtype;   /**< Default f32. */
    kn_device device; /**< Default: kn_default_device(). */
} kn_norm_layer_options;

/** Calls kn_layer_norm with "weight" and "bias" of this shape. */
KN_API kn_module *kn_layer_norm_new(kn_module *parent, const char *name, kn_shape shape,
                                    const kn_norm_layer_options *options);

/** Calls kn_rms_norm with a "weight" of this shape. */
KN_API kn_module *kn_rms_norm_new(kn_module *parent, const char *name, kn_shape shape,
                                  const kn_norm_layer_options *options);

/** Calls kn_group_norm with "weight" and "bias" [channels]. `groups` must divide `channels`. */
KN_API kn_module *kn_group_norm_new(kn_module *parent, const char *name, int64_t groups,
                                    int64_t channels, const kn_norm_layer_options *options);

/** Options of kn_batch_norm_new. */
typedef struct kn_batch_norm_layer_options {
    kn_optional epsilon;   /**< As in kn_batch_norm_options. */
    kn_optional momentum;  /**< As in kn_batch_norm_options. */
    bool cumulative;       /**< Give all batches so far an equal share, in place of a momentum. */
    bool no_affine;        /**< No weight and no bias. */
    bool no_running_stats; /**< No buffers: always use the batch's statistics. */
    kn_dtype dtype;        /**< Default f32. */
    kn_device device;      /**< Default: kn_default_device(). */
} kn_batch_norm_layer_options;

/** Calls kn_batch_norm, for inputs of any rank from 2. It has the parameters "weight" and "bias",
 *  and the buffers "running_mean", "running_var" and the i64 "num_batches_tracked". */
KN_API kn_module *kn_batch_norm_new(kn_module *parent, const char *name, int64_t channels,
                                    const kn_batch_norm_layer_options *options);

/** Options of kn_instance_norm_new. */
typedef struct kn_instance_norm_layer_options {
    kn_optional epsilon;  /**< As in kn_batch_norm_options. */
    kn_optional momentum; /**< As in kn_batch_norm_options. */
    bool affine;          /**< Have the parameters of kn_batch_norm_new. */
    bool running_stats;   /**< Have its buffers. As in PyTorch, the count of batches stays 0. */
    kn_dtype dtype;       /**< Default f32. */
    kn_device device;     /**< Default: kn_default_device(). */
} kn_instance_norm_layer_options;

/** Calls kn_instance_norm. By default it has no variables. */
KN_API kn_module *kn_instance_norm_new(kn_module *parent, const char *name, int64_t channels,
                                       const kn_instance_norm_layer_options *options);

/** Calls kn_local_response_norm. */
KN_API kn_module *kn_local_response_norm_new(kn_module *parent, const char *name, int64_t size,
                                             const kn_local_response_options *options);

KN_END_DECLS

#endif
