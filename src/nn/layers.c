#include "base/shape.h"
#include "nn/module.h"
#include "tensor/call.h"

#include <kiln/core.h>

#include <math.h>
#include <stdio.h>

#define TYPE_CAPACITY 96

static kn_module *simple_layer(kn_module *parent, const char *name, const char *type,
                               kn_forward_function forward, const void *data, size_t size) {
    kn_module *module = kn_module_new(parent, name, type);
    kn_module_define(module, forward, data, size);
    return kn_module_finish(module);
}

/* Fails the parent for a bad argument, unless it has failed already. */
static KN_PRINTF(4, 5) kn_module *refuse(kn_module *parent, const char *name, const char *op,
                                         const char *format, ...) {
    kn_module *module = kn_module_new(parent, name, NULL);
    if (!module) return NULL;
    va_list arguments;
    va_start(arguments, format);
    kn_vfail(KN_ERROR_ARGUMENT, format, arguments);
    va_end(arguments);
    kn_fail(KN_ERROR_ARGUMENT, "%s for %s: %s", op, module->path, kn_error_message());
    kn_module_fail(module);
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
    if (!function) return refuse(parent, name, __func__, "the function is NULL");
    return simple_layer(parent, name, "Activation", activation_forward, &function, sizeof function);
}

static kn_tensor dropout_forward(const void *data, kn_tensor x) {
    return kn_dropout(x, *(const double *)data);
}

kn_module *kn_dropout_new(kn_module *parent, const char *name, double probability) {
    if (!(probability >= 0 && probability <= 1))
        return refuse(parent, name, __func__, "the probability is %g, but must be from 0 to 1",
                      probability);
    char type[TYPE_CAPACITY];
    snprintf(type, sizeof type, "Dropout(%g)", probability);
    return simple_layer(parent, name, type, dropout_forward, &probability, sizeof probability);
}

static kn_tensor flatten_forward(const void *data, kn_tensor x) {
    const int *axes = data;
    return kn_flatten(x, axes[0], axes[1]);
}

kn_module *kn_flatten_new(kn_module *parent, const char *name, int first, int last) {
    const int axes[] = {first, last};
    char type[TYPE_CAPACITY];
    snprintf(type, sizeof type, "Flatten(%d, %d)", first, last);
    return simple_layer(parent, name, type, flatten_forward, axes, sizeof axes);
}

static kn_tensor adaptive_average_forward(const void *data, kn_tensor x) {
    const int64_t *size = data;
    return kn_adaptive_avg_pool2d(x, size[0], size[1]);
}

kn_module *kn_adaptive_avg_pool2d_new(kn_module *parent, const char *name, int64_t height,
                                      int64_t width) {
    if (height < 1 || width < 1)
        return refuse(parent, name, __func__,
                      "the size is %lld by %lld, but must be at least 1 by 1", (long long)height,
                      (long long)width);
    const int64_t size[] = {height, width};
    char type[TYPE_CAPACITY];
    snprintf(type, sizeof type, "AdaptiveAvgPool2d(%lld, %lld)", (long long)height,
             (long long)width);
    return simple_layer(parent, name, type, adaptive_average_forward, size, sizeof size);
}

typedef struct weighted {
    kn_tensor weight, bias;
    kn_conv_options conv;
} weighted;

/* A layer with a weight of this shape and perhaps a bias, both uniform within 1 / sqrt(fan-in). */
static kn_module *weighted_layer(kn_module *module, kn_forward_function forward, weighted *layer,
                                 kn_shape shape, bool has_bias, const kn_tensor_options *place) {
    if (!module) return NULL;
    double fan_in = 1;
    for (int i = 1; i < shape.rank; i++) fan_in *= (double)shape.dims[i];
    const double bound = fan_in > 0 ? 1 / sqrt(fan_in) : 0;
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    layer->weight =
        kn_module_add_parameter(module, "weight", kn_random_uniform(shape, -bound, bound, place));
    if (has_bias)
        layer->bias = kn_module_add_parameter(
            module, "bias", kn_random_uniform(KN_SHAPE(shape.dims[0]), -bound, bound, place));
    kn_scope_close(scope);
    kn_module_define(module, forward, layer, sizeof *layer);
    return kn_module_finish(module);
}

static kn_tensor linear_forward(const void *data, kn_tensor x) {
    const weighted *layer = data;
    return kn_linear(x, layer->weight, layer->bias);
}

kn_module *kn_linear_new(kn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         const kn_linear_options *options) {
    const kn_linear_options chosen = options ? *options : (kn_linear_options){0};
    if (inputs < 0 || outputs < 0)
        return refuse(parent, name, __func__, "the sizes %lld and %lld must not be negative",
                      (long long)inputs, (long long)outputs);
    char type[TYPE_CAPACITY];
    snprintf(type, sizeof type, "Linear(%lld, %lld)", (long long)inputs, (long long)outputs);
    return weighted_layer(kn_module_new(parent, name, type), linear_forward, &(weighted){0},
                          KN_SHAPE(outputs, inputs), !chosen.no_bias,
                          &(kn_tensor_options){chosen.dtype, chosen.device});
}

static kn_tensor conv2d_forward(const void *data, kn_tensor x) {
    const weighted *layer = data;
    return kn_conv2d(x, layer->weight, layer->bias, &layer->conv);
}

kn_module *kn_conv2d_new(kn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         kn_shape kernel, const kn_conv_layer_options *options) {
    const kn_conv_layer_options chosen = options ? *options : (kn_conv_layer_options){0};
    weighted layer = {.conv.groups = chosen.groups ? chosen.groups : 1};
    const int64_t groups = layer.conv.groups;
    if (inputs < 1 || outputs < 1 || groups < 1 || inputs % groups || outputs % groups) {
        return refuse(
            parent, name, __func__,
            "the channels, %lld and %lld, must be positive multiples of the %lld group(s)",
            (long long)inputs, (long long)outputs, (long long)groups);
    }
    if (kernel.rank < 1 || kernel.rank > 2 || kn_shape_count(kernel) < 1) {
        return refuse(parent, name, __func__,
                      "the kernel is %s, but must have one or two positive sizes",
                      KN_SHAPE_TEXT(kernel));
    }
    for (int i = 0; i < 2; i++) {
        if (chosen.stride[i] < 0 || chosen.padding[i] < 0 || chosen.dilation[i] < 0)
            return refuse(parent, name, __func__,
                          "stride, padding and dilation must not be negative");
        layer.conv.stride[i] = chosen.stride[i];
        layer.conv.padding[i] = chosen.padding[i];
        layer.conv.dilation[i] = chosen.dilation[i];
    }
    const kn_shape shape =
        KN_SHAPE(outputs, inputs / groups, kernel.dims[0], kernel.dims[kernel.rank - 1]);
    char type[TYPE_CAPACITY];
    snprintf(type, sizeof type, "Conv2d(%lld, %lld)", (long long)inputs, (long long)outputs);
    return weighted_layer(kn_module_new(parent, name, type), conv2d_forward, &layer, shape,
                          !chosen.no_bias, &(kn_tensor_options){chosen.dtype, chosen.device});
}
