/* Convolutions. An input is floating-point, and [batch, channels, spatial axes...] or the same
 * without the batch. Weight and bias have its type; under autocast all three are narrowed. Strides,
 * paddings, dilations and groups are at most 2^24. */
#ifndef KILN_CONV_H
#define KILN_CONV_H

#include <kiln/shape.h>

KN_BEGIN_DECLS

/** Options of a convolution. Each array has one entry for each spatial axis, outermost first. One
 *  that is given for only the first of several is KN_ERROR_ARGUMENT: see KN_NO_PADDING. */
typedef struct kn_conv_options {
    int64_t stride[3];   /**< Default 1. */
    int64_t padding[3];  /**< On both sides. Default 0. */
    int64_t dilation[3]; /**< Default 1. */
    int64_t groups;      /**< Must divide both channel counts. Default 1. */
    bool same; /**< Pad so that the sizes stay, any odd element at the end. Needs stride 1 and no
                    `padding`. */
    kn_pad_mode padding_mode; /**< As in kn_pad. Default: zeros. */
} kn_conv_options;

/** x [n, in, length] with weight [out, in / groups, k] and bias [out], which may be absent.
 *  The length becomes (length + 2 * padding - dilation * (k - 1) - 1) / stride + 1. */
KN_API kn_tensor kn_conv1d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                           const kn_conv_options *options);

/** x [n, in, height, width] with weight [out, in / groups, kh, kw]; otherwise as kn_conv1d. */
KN_API kn_tensor kn_conv2d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                           const kn_conv_options *options);

/** x [n, in, depth, height, width] with a weight of rank 5; otherwise as kn_conv1d. */
KN_API kn_tensor kn_conv3d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                           const kn_conv_options *options);

/** Options of a transposed convolution: those of the convolution whose input gradient it is. */
typedef struct kn_conv_transpose_options {
    int64_t stride[3];         /**< Default 1. */
    int64_t padding[3];        /**< Taken off both sides of the result. Default 0. */
    int64_t dilation[3];       /**< Default 1. */
    int64_t groups;            /**< Must divide the input channels. Default 1. */
    int64_t output_padding[3]; /**< Added at the end; less than the stride or the dilation. */
} kn_conv_transpose_options;

/** x [n, in, length] with weight [in, out / groups, k] and bias [out], which may be absent. The
 *  length becomes (length - 1) * stride - 2 * padding + dilation * (k - 1) + output_padding + 1.
 *  Both lengths must be positive. */
KN_API kn_tensor kn_conv_transpose1d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                                     const kn_conv_transpose_options *options);

/** x [n, in, height, width] with a weight of rank 4; otherwise as kn_conv_transpose1d. */
KN_API kn_tensor kn_conv_transpose2d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                                     const kn_conv_transpose_options *options);

/** x [n, in, depth, height, width] with a weight of rank 5; otherwise as kn_conv_transpose1d. */
KN_API kn_tensor kn_conv_transpose3d(kn_tensor x, kn_tensor weight, kn_tensor bias,
                                     const kn_conv_transpose_options *options);

KN_END_DECLS

#endif
