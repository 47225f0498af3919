/* What the convolutions share with their layers, and with the deformable and integer ones. */
#ifndef KILN_OPS_SPATIAL_CONV_H
#define KILN_OPS_SPATIAL_CONV_H

#include "ops/support.h"

/* Each checks options, which may be NULL, for a weight of this shape, and writes the primitive's
 * attributes. */
bool kn_read_conv_options(const char *op, int axes, kn_shape weight, const kn_conv_options *options,
                          int64_t attributes[KN_CONV_ATTRIBUTE_COUNT]);
bool kn_read_conv_transpose_options(const char *op, int axes, kn_shape weight,
                                    const kn_conv_transpose_options *options,
                                    int64_t attributes[KN_CONV_ATTRIBUTE_COUNT]);

/* Checks the operands of a convolution with a batch axis, and gives the shape of its result. */
bool kn_check_conv(const char *op, int axes, kn_tensor x, kn_tensor weight, kn_tensor bias,
                   const int64_t *attributes, kn_shape *shape);

/* Its two parts that need only shapes: the ranks and channels, and then the sizes. */
bool kn_check_conv_channels(const char *op, int axes, const kn_shape *x, const kn_shape *weight,
                            int64_t groups, bool is_transposed);
bool kn_conv_result_shape(const char *op, const kn_shape *x, const kn_shape *weight,
                          const int64_t *attributes, kn_shape *shape);

/* Records one of the three primitives, of operands that are known to fit. */
kn_tensor kn_convolution(int primitive, kn_tensor a, kn_tensor b, const kn_shape *shape,
                         const int64_t *attributes);

/* `y` is [batch, channels, ...], and `bias` may be absent. */
kn_tensor kn_add_channel_bias(kn_tensor y, kn_tensor bias);

#endif
