/* What the convolutions share with their layers and with the deformable one. */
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

/* `y` is [batch, channels, ...], and `bias` may be absent. */
kn_tensor kn_add_channel_bias(kn_tensor y, kn_tensor bias);

#endif
