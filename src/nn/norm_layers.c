/* Normalisation modules: they own the weights and running statistics, and call ops/norm. */
#include "base/optional.h"
#include "nn/layers.h"
#include "ops/norm/standardize.h"

#include <stdio.h>

typedef struct norm_layer {
    kn_channel_norm norm;
    kn_shape shape; /* of the variables */
    int64_t groups;
    kn_tensor batches;
    bool is_cumulative;
} norm_layer;

typedef struct norm_spec {
    const char *op, *type;
    kn_forward_function forward;
    bool has_weight, has_bias, has_running_stats;
    kn_tensor_options place;
} norm_spec;

static void add_variables(kn_module *module, const norm_spec *spec, norm_layer *layer) {
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    const kn_tensor ones = kn_ones(layer->shape, &spec->place), zeros = kn_zeros_like(ones);
    kn_channel_norm *norm = &layer->norm;
    if (spec->has_weight) norm->weight = kn_module_add_parameter(module, "weight", ones);
    if (spec->has_bias) norm->bias = kn_module_add_parameter(module, "bias", zeros);
    if (spec->has_running_stats) {
        /* In half precision, small updates of a running average would round away. */
        const kn_dtype wide = kn_compute_dtype(kn_tensor_dtype(ones));
        norm->running_mean = kn_module_add_buffer(module, "running_mean", kn_cast(zeros, wide));
        norm->running_var = kn_module_add_buffer(module, "running_var", kn_cast(ones, wide));
        layer->batches = kn_module_add_buffer(
            module, "num_batches_tracked",
            kn_zeros((kn_shape){0}, &(kn_tensor_options){KN_I64, spec->place.device}));
    }
    kn_scope_close(scope);
}

static kn_module *build(kn_module *parent, const char *name, const norm_spec *spec,
                        norm_layer *layer) {
    const char *fault =
        kn_norm_options_fault(layer->norm.options.epsilon, layer->norm.options.momentum);
    if (fault) return kn_module_refuse(parent, name, spec->op, "%s", fault);
    if (layer->shape.rank < 1 || kn_shape_count(layer->shape) < 0) {
        return kn_module_refuse(parent, name, spec->op,
                                "%s must have one or more sizes, none of them negative",
                                KN_SHAPE_TEXT(layer->shape));
    }
    char type[KN_LAYER_TYPE_CAPACITY + sizeof(kn_shape_text)], groups[32] = "";
    if (layer->groups) snprintf(groups, sizeof groups, "%lld, ", (long long)layer->groups);
    snprintf(type, sizeof type, "%s(%s%s)", spec->type, groups, KN_SHAPE_TEXT(layer->shape));
    kn_module *module = kn_module_new(parent, name, type);
    if (module && (spec->has_weight || spec->has_running_stats)) add_variables(module, spec, layer);
    kn_module_define(module, spec->forward, layer, sizeof *layer);
    return kn_module_finish(module);
}

static kn_module *build_plain(kn_module *parent, const char *name, norm_spec spec, norm_layer layer,
                              const kn_norm_layer_options *options) {
    const kn_norm_layer_options chosen = options ? *options : (kn_norm_layer_options){0};
    spec.has_weight = !chosen.no_affine;
    spec.has_bias &= !chosen.no_affine && !chosen.no_bias;
    spec.place = (kn_tensor_options){chosen.dtype, chosen.device};
    layer.norm.options.epsilon = chosen.epsilon;
    return build(parent, name, &spec, &layer);
}

static kn_tensor layer_norm_forward(const void *data, kn_tensor x) {
    const norm_layer *layer = data;
    return kn_layer_norm(x, layer->shape, layer->norm.weight, layer->norm.bias,
                         &(kn_norm_options){layer->norm.options.epsilon});
}

kn_module *kn_layer_norm_new(kn_module *parent, const char *name, kn_shape shape,
                             const kn_norm_layer_options *options) {
    const norm_spec spec = {__func__, "LayerNorm", layer_norm_forward, .has_bias = true};
    return build_plain(parent, name, spec, (norm_layer){.shape = shape}, options);
}

static kn_tensor rms_norm_forward(const void *data, kn_tensor x) {
    const norm_layer *layer = data;
    return kn_rms_norm(x, layer->shape, layer->norm.weight,
                       &(kn_norm_options){layer->norm.options.epsilon});
}

kn_module *kn_rms_norm_new(kn_module *parent, const char *name, kn_shape shape,
                           const kn_norm_layer_options *options) {
    const norm_spec spec = {__func__, "RMSNorm", rms_norm_forward, .has_bias = false};
    return build_plain(parent, name, spec, (norm_layer){.shape = shape}, options);
}

static kn_tensor group_norm_forward(const void *data, kn_tensor x) {
    const norm_layer *layer = data;
    return kn_group_norm(x, layer->groups, layer->norm.weight, layer->norm.bias,
                         &(kn_norm_options){layer->norm.options.epsilon});
}

kn_module *kn_group_norm_new(kn_module *parent, const char *name, int64_t groups, int64_t channels,
                             const kn_norm_layer_options *options) {
    if (groups < 1 || channels % groups) {
        return kn_module_refuse(parent, name, __func__,
                                "%lld channels do not make %lld equal groups", (long long)channels,
                                (long long)groups);
    }
    const norm_spec spec = {__func__, "GroupNorm", group_norm_forward, .has_bias = true};
    return build_plain(parent, name, spec,
                       (norm_layer){.shape = KN_SHAPE(channels), .groups = groups}, options);
}

static kn_tensor channel_norm_forward(const void *data, kn_tensor x) {
    const norm_layer *layer = data;
    kn_channel_norm norm = layer->norm;
    if (norm.is_per_item || kn_is_absent(layer->batches) || !kn_is_training())
        return kn_apply_channel_norm(x, &norm);
    const kn_tensor batches = kn_add_scalar(layer->batches, 1);
    if (layer->is_cumulative) {
        norm.share =
            kn_reciprocal(kn_cast(batches, kn_compute_dtype(kn_tensor_dtype(norm.running_mean))));
    }
    const kn_tensor y = kn_apply_channel_norm(x, &norm);
    return kn_tensor_status(y) != KN_OK || kn_assign(layer->batches, batches) == KN_OK
               ? y
               : kn_failed();
}

kn_module *kn_batch_norm_new(kn_module *parent, const char *name, int64_t channels,
                             const kn_batch_norm_layer_options *options) {
    const kn_batch_norm_layer_options chosen =
        options ? *options : (kn_batch_norm_layer_options){0};
    if (chosen.cumulative && kn_is_set(chosen.momentum))
        return kn_module_refuse(parent, name, __func__, "a cumulative average has no momentum");
    const norm_spec spec = {.op = __func__,
                            .type = "BatchNorm",
                            .forward = channel_norm_forward,
                            .has_weight = !chosen.no_affine,
                            .has_bias = !chosen.no_affine,
                            .has_running_stats = !chosen.no_running_stats,
                            .place = {chosen.dtype, chosen.device}};
    return build(parent, name, &spec,
                 &(norm_layer){.norm.options = {chosen.epsilon, chosen.momentum},
                               .shape = KN_SHAPE(channels),
                               .is_cumulative = chosen.cumulative});
}

kn_module *kn_instance_norm_new(kn_module *parent, const char *name, int64_t channels,
                                const kn_instance_norm_layer_options *options) {
    const kn_instance_norm_layer_options chosen =
        options ? *options : (kn_instance_norm_layer_options){0};
    const norm_spec spec = {.op = __func__,
                            .type = "InstanceNorm",
                            .forward = channel_norm_forward,
                            .has_weight = chosen.affine,
                            .has_bias = chosen.affine,
                            .has_running_stats = chosen.running_stats,
                            .place = {chosen.dtype, chosen.device}};
    return build(
        parent, name, &spec,
        &(norm_layer){.norm = {.options = {chosen.epsilon, chosen.momentum}, .is_per_item = true},
                      .shape = KN_SHAPE(channels)});
}

typedef struct local_response {
    int64_t size;
    kn_local_response_options options;
} local_response;

static kn_tensor local_response_forward(const void *data, kn_tensor x) {
    const local_response *layer = data;
    return kn_local_response_norm(x, layer->size, &layer->options);
}

kn_module *kn_local_response_norm_new(kn_module *parent, const char *name, int64_t size,
                                      const kn_local_response_options *options) {
    if (size < 1) {
        return kn_module_refuse(parent, name, __func__, "the size is %lld, but must be at least 1",
                                (long long)size);
    }
    local_response layer = {.size = size};
    if (options) layer.options = *options;
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "LocalResponseNorm(%lld)", (long long)size);
    return kn_simple_layer(parent, name, type, local_response_forward, &layer, sizeof layer);
}
