/* Helpers for the constructors of built-in modules. */
#ifndef KILN_NN_LAYERS_H
#define KILN_NN_LAYERS_H

#include "nn/module.h"
#include <kiln/create.h>
#include <kiln/quantize.h>

/* Room for a layer's printed type with its settings, such as "Linear(4, 8)". */
#define KN_LAYER_TYPE_CAPACITY 96

/* A layer without variables, with a copy of `data`. */
kn_module *kn_simple_layer(kn_module *parent, const char *name, const char *type,
                           kn_forward_function forward, const void *data, size_t size);

typedef struct kn_weight_and_bias {
    kn_tensor weight, bias;
    kn_quantized quantized; /* if it has words, it replaces `weight` */
    bool is_widened;        /* a LoRA merge made `weight` f32; the result keeps the input's type */
} kn_weight_and_bias;

/* Adds "weight" and, unless `bias_size` is negative, "bias". Both start uniform within
 * 1 / sqrt(fan-in), as in PyTorch. */
kn_weight_and_bias kn_add_weight_and_bias(kn_module *module, kn_shape shape, int64_t bias_size,
                                          const kn_tensor_options *place);

/* The forward function of a linear layer, which also identifies one. Its data is a
 * kn_weight_and_bias. */
kn_tensor kn_linear_forward(const void *data, kn_tensor x);

#endif
