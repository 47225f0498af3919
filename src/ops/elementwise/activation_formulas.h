/* The table of activations. A row has the formulas for the value and for the gradient, both in the
 * compute type (f32 for half precision). */
#ifndef KILN_OPS_ELEMENTWISE_ACTIVATION_FORMULAS_H
#define KILN_OPS_ELEMENTWISE_ACTIVATION_FORMULAS_H

#include "ops/support.h"

typedef struct kn_point {
    kn_tensor x, y, g;    /* input; for the gradient also the output and its gradient */
    double first, second; /* settings, such as a slope, limits or an axis */
} kn_point;

typedef enum kn_activation {
    KN_RELU,
    KN_LEAKY_RELU,
    KN_SOFTPLUS,
    KN_SCALED_SOFTPLUS,
    KN_LOG_SIGMOID,
    KN_SILU,
    KN_GELU,
    KN_GELU_TANH,
    KN_HARDTANH,
    KN_HARDSIGMOID,
    KN_HARDSWISH,
    KN_ELU,
    KN_SELU,
    KN_MISH,
    KN_SOFTSIGN,
    KN_HARDSHRINK,
    KN_SOFTSHRINK,
    KN_TANHSHRINK,
    KN_THRESHOLD,
    KN_SOFTMAX,
    KN_LOG_SOFTMAX,
    KN_ACTIVATION_COUNT
} kn_activation;

typedef struct kn_activation_formula {
    kn_tensor (*value)(const kn_point *at);
    kn_tensor (*gradient)(const kn_point *at);
    bool has_axis; /* the first setting is an axis; else it is elementwise */
} kn_activation_formula;

extern const kn_activation_formula kn_activation_formulas[KN_ACTIVATION_COUNT];

#endif
