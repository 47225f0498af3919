/* What constructors of layers share. */
#ifndef KILN_NN_LAYERS_H
#define KILN_NN_LAYERS_H

#include "nn/module.h"
#include <kiln/create.h>
#include <kiln/quantize.h>

/* Room for a layer's type with its settings. */
#define KN_LAYER_TYPE_CAPACITY 96

/* A layer without variables, with a copy of `data`. */
kn_module *kn_simple_layer(kn_module *parent, const char *name, const char *type,
                           kn_forward_function forward, const void *data, size_t size);

typedef struct kn_weight_and_bias {
    kn_tensor weight, bias;
    kn_quantized quantized; /* if it has words, `weight` is stale */
    bool is_widened;        /* `weight` has become f32, and the result still has the input's type */
} kn_weight_and_bias;

/* Adds "weight" and, unless `bias_size` is negative, "bias". Both are uniform within one over the
 * root of the weight's elements in a row. */
kn_weight_and_bias kn_add_weight_and_bias(kn_module *module, kn_shape shape, int64_t bias_size,
                                          const kn_tensor_options *place);

/* The forward function that marks a linear layer. Its data is a kn_weight_and_bias. */
kn_tensor kn_linear_forward(const void *data, kn_tensor x);

#endif
