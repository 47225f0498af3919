/* The activations that an attribute names: in recurrent layers, FusedConv and FusedGemm. */
#ifndef KILN_ONNX_OPS_NN_NAMED_ACTIVATION_H
#define KILN_ONNX_OPS_NN_NAMED_ACTIVATION_H

#include "onnx/run/operator.h"

typedef enum kn_onnx_function_kind {
    KN_ONNX_TANH,
    KN_ONNX_SIGMOID,
    KN_ONNX_RELU,
    KN_ONNX_SOFTSIGN,
    KN_ONNX_SOFTPLUS,
    KN_ONNX_LEAKY_RELU,
    KN_ONNX_THRESHOLDED_RELU,
    KN_ONNX_ELU,
    KN_ONNX_AFFINE,
    KN_ONNX_SCALED_TANH,
    KN_ONNX_HARD_SIGMOID
} kn_onnx_function_kind;

typedef struct kn_onnx_activation {
    const char *name;
    kn_onnx_function_kind kind;
    int parameters; /* how many of the next two it takes */
    double alpha, beta;
} kn_onnx_activation;

/* With its default parameters; NULL for an unknown name. Case does not matter. */
const kn_onnx_activation *kn_onnx_find_activation(const char *name);

kn_tensor kn_onnx_activate(const kn_onnx_activation *f, kn_tensor x);

#endif
