/* The basic modules, such as Sequential, Linear and Dropout. */
#include "nn/layers.h"
#include "ops/support.h"
#include "tensor/call.h"
#include "tensor/variable_use.h"

#include <kiln/core.h>

#include <math.h>
#include <stdio.h>

kn_module *kn_simple_layer(kn_module *parent, const char *name, const char *type,
                           kn_forward_function forward, const void *data, size_t size) {
    kn_module *module = kn_module_new(parent, name, type);
    kn_module_define(module, forward, data, size);
    return kn_module_finish(module);
}

static kn_tensor sequential_forward(const void *data, kn_tensor x) {
    const kn_module *module = *(const kn_module *const *)data;
    for (size_t i = 0; i < module->children.count; i++)
        x = kn_forward(module->children.items[i], x);
    return x;
}

kn_module *kn_sequential_new(kn_module *parent, const char *name) {
    kn_module *module = kn_module_new(parent, name, "Sequential");
    kn_module_define(module, sequential_forward, &module, sizeof(kn_module *));
    return kn_module_finish(module);
}

typedef kn_tensor (*activation)(kn_tensor);

static kn_tensor activation_forward(const void *data, kn_tensor x) {
    return (*(const activation *)data)(x);
}

kn_module *kn_activation_new(kn_module *parent, const char *name,
                             kn_tensor (*function)(kn_tensor)) {
    if (!function) return kn_module_refuse(parent, name, __func__, "the function is NULL");
    return kn_simple_layer(parent, name, "Activation", activation_forward, &function,
                           sizeof function);
}

static kn_tensor dropout_forward(const void *data, kn_tensor x) {
    return kn_dropout(x, *(const double *)data);
}

kn_module *kn_dropout_new(kn_module *parent, const char *name, double probability) {
    if (!(probability >= 0 && probability <= 1))
        return kn_module_refuse(parent, name, __func__,
                                "the probability is %g, but must be from 0 to 1", probability);
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "Dropout(%g)", probability);
    return kn_simple_layer(parent, name, type, dropout_forward, &probability, sizeof probability);
}

static kn_tensor flatten_forward(const void *data, kn_tensor x) {
    const int *axes = data;
    return kn_flatten(x, axes[0], axes[1]);
}

kn_module *kn_flatten_new(kn_module *parent, const char *name, int first, int last) {
    const int axes[] = {first, last};
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "Flatten(%d, %d)", first, last);
    return kn_simple_layer(parent, name, type, flatten_forward, axes, sizeof axes);
}

kn_weight_and_bias kn_add_weight_and_bias(kn_module *module, kn_shape shape, int64_t bias_size,
                                          const kn_tensor_options *place) {
    kn_weight_and_bias added = {0};
    if (kn_module_status(module) != KN_OK) return added;
    double fan_in = 1;
    for (int i = 1; i < shape.rank; i++) fan_in *= (double)shape.dims[i];
    const double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    added.weight =
        kn_module_add_parameter(module, "weight", kn_random_uniform(shape, -bound, bound, place));
    if (bias_size >= 0)
        added.bias = kn_module_add_parameter(
            module, "bias", kn_random_uniform(KN_SHAPE(bias_size), -bound, bound, place));
    kn_scope_close(scope);
    return added;
}

kn_tensor kn_linear_forward(const void *data, kn_tensor x) {
    const kn_weight_and_bias *layer = data;
    const kn_quantized quantized = kn_quantized_in_pass(&layer->quantized);
    if (!kn_is_absent(quantized.words)) return kn_quantized_linear(x, quantized, layer->bias);
    if (!layer->is_widened) return kn_linear(x, layer->weight, layer->bias);
    x = kn_autocast_narrow(x);
    const kn_dtype dtype = kn_tensor_dtype(x), wide = kn_compute_dtype(dtype);
    if (!kn_dtype_is_float(dtype)) return kn_linear(x, layer->weight, layer->bias);
    const kn_tensor bias = kn_is_absent(layer->bias) ? KN_ABSENT : kn_cast(layer->bias, wide);
    return kn_cast(kn_linear(kn_cast(x, wide), kn_cast(layer->weight, wide), bias), dtype);
}

kn_module *kn_linear_new(kn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         const kn_linear_options *options) {
    const kn_linear_options chosen = options ? *options : (kn_linear_options){0};
    if (inputs < 0 || outputs < 0)
        return kn_module_refuse(parent, name, __func__,
                                "the sizes %lld and %lld must not be negative", (long long)inputs,
                                (long long)outputs);
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "Linear(%lld, %lld)", (long long)inputs, (long long)outputs);
    kn_module *module = kn_module_new(parent, name, type);
    if (!module) return NULL;
    const kn_weight_and_bias layer =
        kn_add_weight_and_bias(module, KN_SHAPE(outputs, inputs), chosen.no_bias ? -1 : outputs,
                               &(kn_tensor_options){chosen.dtype, chosen.device});
    kn_module_define(module, kn_linear_forward, &layer, sizeof layer);
    kn_module_allow_quantizing(module, offsetof(kn_weight_and_bias, quantized));
    return kn_module_finish(module);
}
