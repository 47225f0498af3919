/* Pooling modules. Each checks its options when it is built, and calls ops/spatial/pool.c. */
#include "ops/spatial/pool.h"
#include "nn/layers.h"

#include <stdio.h>

typedef struct pool_layer {
    const char *op;
    int axes;
    kn_shape size; /* of the kernel, or of an adaptive pool's result */
    kn_max_pool_options max;
    kn_avg_pool_options average;
} pool_layer;

static kn_tensor max_forward(const void *data, kn_tensor x) {
    const pool_layer *layer = data;
    return kn_max_pool(layer->op, x, kn_max_pool_windows(layer->axes, layer->size, &layer->max),
                       false)
        .values;
}

static kn_tensor average_forward(const void *data, kn_tensor x) {
    const pool_layer *layer = data;
    return kn_avg_pool(layer->op, layer->axes, x, layer->size, &layer->average);
}

static kn_tensor adaptive_max_forward(const void *data, kn_tensor x) {
    const pool_layer *layer = data;
    return kn_adaptive_max_pool(layer->op, x, layer->size, false).values;
}

static kn_tensor adaptive_average_forward(const void *data, kn_tensor x) {
    const pool_layer *layer = data;
    return kn_adaptive_avg_pool(layer->op, x, layer->size);
}

/* An adaptive pool has no `windows`. */
static kn_module *new_pool(const char *op, kn_module *parent, const char *name, const char *kind,
                           kn_forward_function forward, const pool_layer *layer,
                           const kn_window_options *windows) {
    char type[KN_LAYER_TYPE_CAPACITY];
    const kn_shape_text sizes = kn_describe_dims(layer->size.dims, layer->size.rank);
    snprintf(type, sizeof type, "%sPool%dd(%.*s)", kind, layer->axes,
             (int)KN_MIN(strlen(sizes.text) - 2, 64), sizes.text + 1);
    kn_module *module = kn_module_new(parent, name, type);
    if (!module) return NULL;
    kn_windows resolved[3];
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    if (windows ? !kn_resolve_windows(op, windows, resolved)
                : !kn_check_pooled_size(op, &layer->size))
        kn_module_fail(module);
    kn_scope_close(scope);
    kn_module_define(module, forward, layer, sizeof *layer);
    return kn_module_finish(module);
}

static kn_module *max_pool_layer(const char *op, kn_module *parent, const char *name, int axes,
                                 kn_shape kernel, const kn_max_pool_options *options) {
    static const char *const ops[] = {"kn_max_pool1d", "kn_max_pool2d", "kn_max_pool3d"};
    pool_layer layer = {.op = ops[axes - 1], .axes = axes, .size = kernel};
    if (options) layer.max = *options;
    const kn_window_options windows = kn_max_pool_windows(axes, kernel, options);
    return new_pool(op, parent, name, "Max", max_forward, &layer, &windows);
}

static kn_module *avg_pool_layer(const char *op, kn_module *parent, const char *name, int axes,
                                 kn_shape kernel, const kn_avg_pool_options *options) {
    static const char *const ops[] = {"kn_avg_pool1d", "kn_avg_pool2d", "kn_avg_pool3d"};
    pool_layer layer = {.op = ops[axes - 1], .axes = axes, .size = kernel};
    if (options) layer.average = *options;
    const kn_window_options windows = kn_avg_pool_windows(axes, kernel, options);
    return new_pool(op, parent, name, "Avg", average_forward, &layer, &windows);
}

static kn_module *adaptive_layer(const char *op, kn_module *parent, const char *name, bool is_max,
                                 kn_shape size) {
    static const char *const ops[2][3] = {
        {"kn_adaptive_avg_pool1d", "kn_adaptive_avg_pool2d", "kn_adaptive_avg_pool3d"},
        {"kn_adaptive_max_pool1d", "kn_adaptive_max_pool2d", "kn_adaptive_max_pool3d"}};
    const pool_layer layer = {.op = ops[is_max][size.rank - 1], .axes = size.rank, .size = size};
    return new_pool(op, parent, name, is_max ? "AdaptiveMax" : "AdaptiveAvg",
                    is_max ? adaptive_max_forward : adaptive_average_forward, &layer, NULL);
}

kn_module *kn_max_pool1d_new(kn_module *parent, const char *name, kn_shape kernel,
                             const kn_max_pool_options *options) {
    return max_pool_layer(__func__, parent, name, 1, kernel, options);
}

kn_module *kn_max_pool2d_new(kn_module *parent, const char *name, kn_shape kernel,
                             const kn_max_pool_options *options) {
    return max_pool_layer(__func__, parent, name, 2, kernel, options);
}

kn_module *kn_max_pool3d_new(kn_module *parent, const char *name, kn_shape kernel,
                             const kn_max_pool_options *options) {
    return max_pool_layer(__func__, parent, name, 3, kernel, options);
}

kn_module *kn_avg_pool1d_new(kn_module *parent, const char *name, kn_shape kernel,
                             const kn_avg_pool_options *options) {
    return avg_pool_layer(__func__, parent, name, 1, kernel, options);
}

kn_module *kn_avg_pool2d_new(kn_module *parent, const char *name, kn_shape kernel,
                             const kn_avg_pool_options *options) {
    return avg_pool_layer(__func__, parent, name, 2, kernel, options);
}

kn_module *kn_avg_pool3d_new(kn_module *parent, const char *name, kn_shape kernel,
                             const kn_avg_pool_options *options) {
    return avg_pool_layer(__func__, parent, name, 3, kernel, options);
}

kn_module *kn_adaptive_avg_pool1d_new(kn_module *parent, const char *name, int64_t length) {
    return adaptive_layer(__func__, parent, name, false, KN_SHAPE(length));
}

kn_module *kn_adaptive_avg_pool2d_new(kn_module *parent, const char *name, int64_t height,
                                      int64_t width) {
    return adaptive_layer(__func__, parent, name, false, KN_SHAPE(height, width));
}

kn_module *kn_adaptive_avg_pool3d_new(kn_module *parent, const char *name, int64_t depth,
                                      int64_t height, int64_t width) {
    return adaptive_layer(__func__, parent, name, false, KN_SHAPE(depth, height, width));
}

kn_module *kn_adaptive_max_pool1d_new(kn_module *parent, const char *name, int64_t length) {
    return adaptive_layer(__func__, parent, name, true, KN_SHAPE(length));
}

kn_module *kn_adaptive_max_pool2d_new(kn_module *parent, const char *name, int64_t height,
                                      int64_t width) {
    return adaptive_layer(__func__, parent, name, true, KN_SHAPE(height, width));
}

kn_module *kn_adaptive_max_pool3d_new(kn_module *parent, const char *name, int64_t depth,
                                      int64_t height, int64_t width) {
    return adaptive_layer(__func__, parent, name, true, KN_SHAPE(depth, height, width));
}
