/* Convolution modules, plain and transposed, in one to three dimensions. The maths and the checks
 * of the options are in ops/spatial/conv.c. */
#include "ops/spatial/conv.h"
#include "nn/layers.h"

#include <stdio.h>

typedef struct conv_layer {
    int axes;
    bool is_transposed;
    kn_weight_and_bias parameters;
    kn_conv_options plain;
    kn_conv_transpose_options transposed;
} conv_layer;

/* The rest of what a constructor is given. */
typedef struct conv_sizes {
    int64_t inputs, outputs;
    kn_shape kernel;
    bool no_bias;
    kn_tensor_options place;
} conv_sizes;

static kn_tensor conv_forward(const void *data, kn_tensor x) {
    static kn_tensor (*const plain[])(kn_tensor, kn_tensor, kn_tensor,
                                      const kn_conv_options *) = {kn_conv1d, kn_conv2d, kn_conv3d};
    static kn_tensor (*const transposed[])(kn_tensor, kn_tensor, kn_tensor,
                                           const kn_conv_transpose_options *) = {
        kn_conv_transpose1d, kn_conv_transpose2d, kn_conv_transpose3d};
    const conv_layer *layer = data;
    const kn_weight_and_bias *p = &layer->parameters;
    return layer->is_transposed
               ? transposed[layer->axes - 1](x, p->weight, p->bias, &layer->transposed)
               : plain[layer->axes - 1](x, p->weight, p->bias, &layer->plain);
}

static bool weight_shape(const char *op, const conv_layer *layer, const conv_sizes *sizes,
                         kn_shape *shape) {
    const kn_shape *kernel = &sizes->kernel;
    if ((kernel->rank != 1 && kernel->rank != layer->axes) || kn_shape_count(*kernel) < 1) {
        kn_report(op, KN_ERROR_ARGUMENT,
                  "the kernel is %s, but needs a positive size for each of %d axes, or one for all",
                  KN_SHAPE_TEXT(*kernel), layer->axes);
        return false;
    }
    *shape = (kn_shape){.rank = 2 + layer->axes};
    for (int i = 0; i < layer->axes; i++)
        shape->dims[2 + i] = kernel->dims[kernel->rank == 1 ? 0 : i];
    int64_t attributes[KN_CONV_ATTRIBUTE_COUNT];
    if (layer->is_transposed
            ? !kn_read_conv_transpose_options(op, layer->axes, *shape, &layer->transposed,
                                              attributes)
            : !kn_read_conv_options(op, layer->axes, *shape, &layer->plain, attributes))
        return false;
    const int64_t inputs = sizes->inputs, outputs = sizes->outputs;
    const int64_t groups = attributes[KN_CONV_GROUPS];
    if (inputs < 1 || outputs < 1 || inputs % groups || outputs % groups) {
        kn_report(op, KN_ERROR_ARGUMENT,
                  "the channels, %lld and %lld, must be positive multiples of the %lld group(s)",
                  (long long)inputs, (long long)outputs, (long long)groups);
        return false;
    }
    shape->dims[0] = layer->is_transposed ? inputs : outputs;
    shape->dims[1] = (layer->is_transposed ? outputs : inputs) / groups;
    return true;
}

static kn_module *new_conv(const char *op, kn_module *parent, const char *name, conv_layer *layer,
                           const conv_sizes *sizes) {
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "Conv%s%dd(%lld, %lld)", layer->is_transposed ? "Transpose" : "",
             layer->axes, (long long)sizes->inputs, (long long)sizes->outputs);
    kn_module *module = kn_module_new(parent, name, type);
    if (!module) return NULL;
    kn_shape shape;
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    const bool is_valid = weight_shape(op, layer, sizes, &shape);
    if (!is_valid) kn_module_fail(module);
    kn_scope_close(scope);
    if (is_valid) {
        layer->parameters = kn_add_weight_and_bias(
            module, shape, sizes->no_bias ? -1 : sizes->outputs, &sizes->place);
    }
    kn_module_define(module, conv_forward, layer, sizeof *layer);
    return kn_module_finish(module);
}

#define THREE(array)                                                                               \
    { (array)[0], (array)[1], (array)[2] }

static kn_module *plain_layer(const char *op, int axes, kn_module *parent, const char *name,
                              conv_sizes sizes, const kn_conv_layer_options *options) {
    const kn_conv_layer_options o = options ? *options : (kn_conv_layer_options){0};
    conv_layer layer = {.axes = axes,
                        .plain = {THREE(o.stride), THREE(o.padding), THREE(o.dilation), o.groups,
                                  o.same, o.padding_mode}};
    sizes.no_bias = o.no_bias;
    sizes.place = (kn_tensor_options){o.dtype, o.device};
    return new_conv(op, parent, name, &layer, &sizes);
}

static kn_module *transposed_layer(const char *op, int axes, kn_module *parent, const char *name,
                                   conv_sizes sizes,
                                   const kn_conv_transpose_layer_options *options) {
    const kn_conv_transpose_layer_options o =
        options ? *options : (kn_conv_transpose_layer_options){0};
    conv_layer layer = {.axes = axes,
                        .is_transposed = true,
                        .transposed = {THREE(o.stride), THREE(o.padding), THREE(o.dilation),
                                       o.groups, THREE(o.output_padding)}};
    sizes.no_bias = o.no_bias;
    sizes.place = (kn_tensor_options){o.dtype, o.device};
    return new_conv(op, parent, name, &layer, &sizes);
}

kn_module *kn_conv1d_new(kn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         kn_shape kernel, const kn_conv_layer_options *options) {
    return plain_layer(__func__, 1, parent, name,
                       (conv_sizes){.inputs = inputs, .outputs = outputs, .kernel = kernel},
                       options);
}

kn_module *kn_conv2d_new(kn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         kn_shape kernel, const kn_conv_layer_options *options) {
    return plain_layer(__func__, 2, parent, name,
                       (conv_sizes){.inputs = inputs, .outputs = outputs, .kernel = kernel},
                       options);
}

kn_module *kn_conv3d_new(kn_module *parent, const char *name, int64_t inputs, int64_t outputs,
                         kn_shape kernel, const kn_conv_layer_options *options) {
    return plain_layer(__func__, 3, parent, name,
                       (conv_sizes){.inputs = inputs, .outputs = outputs, .kernel = kernel},
                       options);
}

kn_module *kn_conv_transpose1d_new(kn_module *parent, const char *name, int64_t inputs,
                                   int64_t outputs, kn_shape kernel,
                                   const kn_conv_transpose_layer_options *options) {
    return transposed_layer(__func__, 1, parent, name,
                            (conv_sizes){.inputs = inputs, .outputs = outputs, .kernel = kernel},
                            options);
}

kn_module *kn_conv_transpose2d_new(kn_module *parent, const char *name, int64_t inputs,
                                   int64_t outputs, kn_shape kernel,
                                   const kn_conv_transpose_layer_options *options) {
    return transposed_layer(__func__, 2, parent, name,
                            (conv_sizes){.inputs = inputs, .outputs = outputs, .kernel = kernel},
                            options);
}

kn_module *kn_conv_transpose3d_new(kn_module *parent, const char *name, int64_t inputs,
                                   int64_t outputs, kn_shape kernel,
                                   const kn_conv_transpose_layer_options *options) {
    return transposed_layer(__func__, 3, parent, name,
                            (conv_sizes){.inputs = inputs, .outputs = outputs, .kernel = kernel},
                            options);
}

kn_tensor kn_deform_conv2d_forward(const kn_module *conv, kn_tensor x, kn_tensor offset,
                                   kn_tensor mask) {
    if (kn_module_status(conv) != KN_OK) return kn_failed();
    const conv_layer *layer = conv->forward == conv_forward ? conv->data : NULL;
    if (!layer || layer->axes != 2 || layer->is_transposed || layer->plain.same ||
        layer->plain.padding_mode) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT,
                         "%s is a %s, but must be a Conv2d without `same` or a padding mode",
                         conv->path, conv->type);
    }
    const kn_conv_options *o = &layer->plain;
    const kn_deform_conv_options options = {THREE(o->stride), THREE(o->padding), THREE(o->dilation),
                                            o->groups, mask};
    const kn_scope scope = kn_module_enter(conv);
    return kn_scope_return(scope, kn_deform_conv2d(x, offset, layer->parameters.weight,
                                                   layer->parameters.bias, &options));
}
