/* Modules for activations that have a setting or parameters, and for Gaussian noise. */
#include "nn/layers.h"
#include "ops/support.h"

#include <math.h>
#include <stdio.h>

typedef struct with_number {
    kn_tensor (*function)(kn_tensor, double);
    double number;
} with_number;

static kn_tensor with_number_forward(const void *data, kn_tensor x) {
    const with_number *layer = data;
    return layer->function(x, layer->number);
}

static kn_module *with_number_new(kn_module *parent, const char *name, const char *kind,
                                  with_number layer) {
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "%s(%g)", kind, layer.number);
    return kn_simple_layer(parent, name, type, with_number_forward, &layer, sizeof layer);
}

kn_module *kn_activation_new_with(kn_module *parent, const char *name,
                                  kn_tensor (*function)(kn_tensor, double), double number) {
    if (!function) return kn_module_refuse(parent, name, __func__, "the function is NULL");
    return with_number_new(parent, name, "Activation", (with_number){function, number});
}

kn_module *kn_gaussian_noise_new(kn_module *parent, const char *name, double deviation) {
    if (!(deviation >= 0) || isinf(deviation)) {
        return kn_module_refuse(parent, name, __func__,
                                "the deviation is %g, but must be finite and not negative",
                                deviation);
    }
    return with_number_new(parent, name, "GaussianNoise",
                           (with_number){kn_gaussian_noise, deviation});
}

static kn_tensor prelu_forward(const void *data, kn_tensor x) {
    return kn_prelu(x, *(const kn_tensor *)data);
}

kn_module *kn_prelu_new(kn_module *parent, const char *name, const kn_prelu_options *options) {
    const kn_prelu_options chosen = options ? *options : (kn_prelu_options){0};
    const int64_t channels = chosen.channels ? chosen.channels : 1;
    if (channels < 0) {
        return kn_module_refuse(parent, name, __func__, "%lld is not a number of channels",
                                (long long)channels);
    }
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "PReLU(%lld)", (long long)channels);
    kn_module *module = kn_module_new(parent, name, type);
    if (!module) return NULL;
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    const kn_tensor weight =
        kn_module_add_parameter(module, "weight",
                                kn_full(KN_SHAPE(channels), kn_value_or(chosen.slope, 0.25),
                                        &(kn_tensor_options){chosen.dtype, chosen.device}));
    kn_scope_close(scope);
    kn_module_define(module, prelu_forward, &weight, sizeof weight);
    return kn_module_finish(module);
}

typedef struct swiglu {
    const kn_module *gate, *up;
} swiglu;

static kn_tensor swiglu_forward(const void *data, kn_tensor x) {
    const swiglu *layer = data;
    const kn_tensor gate = kn_silu(kn_forward(layer->gate, x));
    return kn_mul(gate, kn_forward(layer->up, x));
}

kn_module *kn_swiglu_new(kn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         const kn_linear_options *options) {
    kn_module *module = kn_module_new(parent, name, "SwiGLU");
    swiglu layer = {.gate = kn_linear_new(module, "gate_proj", inputs, outputs, options)};
    layer.up = kn_linear_new(module, "up_proj", inputs, outputs, options);
    kn_module_define(module, swiglu_forward, &layer, sizeof layer);
    return kn_module_finish(module);
}
