/* Convolution and pooling. Tensors are [batch, channels, spatial axes...] and floating-point. */
#ifndef KILN_CONV_H
#define KILN_CONV_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** Options of a convolution. Each array has one entry for each spatial axis, outermost first. */
typedef struct kn_conv_options {
    int64_t stride[3];   /**< Default 1. */
    int64_t padding[3];  /**< Zeros on both sides. Default 0. */
    int64_t dilation[3]; /**< Default 1. */
    int64_t groups;      /**< Must divide both channel counts. Default 1. */
} kn_conv_options;

/** x [n, in, length] with weight [out, in / groups, k] and bias [out], which may be absent. */
KN_API kn_tensor kn_conv1d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                           const kn_conv_options *options);

/** x [n, in, height, width] with weight [out, in / groups, kh, kw]; otherwise as kn_conv1d. */
KN_API kn_tensor kn_conv2d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                           const kn_conv_options *options);

/** x [n, in, depth, height, width] with a weight of rank 5; otherwise as kn_conv1d. */
KN_API kn_tensor kn_conv3d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                           const kn_conv_options *options);

/** Averages the last two axes of a rank 3 or 4 tensor down, or up, to `height` by `width`. */
KN_API kn_tensor kn_adaptive_avg_pool2d(kn_tensor x, int64_t height, int64_t width);

KN_END_DECLS

#endif
