/* The table of the activations that an attribute can name, with their default parameters. */
#include "onnx/ops/nn/named_activation.h"

#include <strings.h>

static const kn_onnx_activation activations[] = {
    {"Tanh", KN_ONNX_TANH, 0, 0, 0},
    {"Sigmoid", KN_ONNX_SIGMOID, 0, 0, 0},
    {"Relu", KN_ONNX_RELU, 0, 0, 0},
    {"Softsign", KN_ONNX_SOFTSIGN, 0, 0, 0},
    {"Softplus", KN_ONNX_SOFTPLUS, 0, 0, 0},
    {"LeakyRelu", KN_ONNX_LEAKY_RELU, 1, 0.01, 0},
    {"ThresholdedRelu", KN_ONNX_THRESHOLDED_RELU, 1, 1, 0},
    {"Elu", KN_ONNX_ELU, 1, 1, 0},
    {"Affine", KN_ONNX_AFFINE, 2, 1, 0},
    {"ScaledTanh", KN_ONNX_SCALED_TANH, 2, 1, 1},
    {"HardSigmoid", KN_ONNX_HARD_SIGMOID, 2, 0.2, 0.5}};

const kn_onnx_activation *kn_onnx_find_activation(const char *name) {
    for (size_t i = 0; i < KN_COUNT_OF(activations); i++) {
        if (strcasecmp(name, activations[i].name) == 0) return &activations[i];
    }
    return NULL;
}

kn_tensor kn_onnx_activate(const kn_onnx_activation *f, kn_tensor x) {
    switch (f->kind) {
    case KN_ONNX_TANH: return kn_tanh(x);
    case KN_ONNX_SIGMOID: return kn_sigmoid(x);
    case KN_ONNX_RELU: return kn_relu(x);
    case KN_ONNX_SOFTSIGN: return kn_softsign(x);
    case KN_ONNX_SOFTPLUS: return kn_softplus(x);
    case KN_ONNX_LEAKY_RELU: return kn_leaky_relu(x, f->alpha);
    case KN_ONNX_THRESHOLDED_RELU: return kn_threshold(x, f->alpha, 0);
    case KN_ONNX_ELU: return kn_elu(x, f->alpha);
    case KN_ONNX_SCALED_TANH: return kn_mul_scalar(kn_tanh(kn_mul_scalar(x, f->beta)), f->alpha);
    case KN_ONNX_AFFINE: return kn_add_scalar(kn_mul_scalar(x, f->alpha), f->beta);
    default: return kn_clamp(kn_add_scalar(kn_mul_scalar(x, f->alpha), f->beta), 0, 1);
    }
}
