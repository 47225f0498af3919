/* Activations and dropout. All but kn_relu work in floating point. */
#ifndef KILN_ACTIVATION_H
#define KILN_ACTIVATION_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** max(x, 0); NaN stays NaN. */
KN_API kn_tensor kn_relu(kn_tensor x);

/** x where it is positive, else slope * x. */
KN_API kn_tensor kn_leaky_relu(kn_tensor x, double slope);

/** 1 / (1 + exp(-x)). */
KN_API kn_tensor kn_sigmoid(kn_tensor x);

/** log(sigmoid(x)) without overflow. */
KN_API kn_tensor kn_log_sigmoid(kn_tensor x);

/** log(1 + exp(x)) without overflow. */
KN_API kn_tensor kn_softplus(kn_tensor x);

/** x * sigmoid(x). */
KN_API kn_tensor kn_silu(kn_tensor x);

/** x times the standard normal distribution function of x. */
KN_API kn_tensor kn_gelu(kn_tensor x);

/** The tanh approximation of kn_gelu. */
KN_API kn_tensor kn_gelu_tanh(kn_tensor x);

/** exp(x), scaled to sum to 1 along `axis`. */
KN_API kn_tensor kn_softmax(kn_tensor x, int axis);

/** The logarithm of kn_softmax, without underflow. */
KN_API kn_tensor kn_log_softmax(kn_tensor x, int axis);

/** While kn_is_training(), zeroes each element with this probability and scales the others by
 *  1 / (1 - probability). Otherwise it returns the value of `x`. */
KN_API kn_tensor kn_dropout(kn_tensor x, double probability);

KN_END_DECLS

#endif
