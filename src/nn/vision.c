/* Modules that change an image's resolution: Upsample, PixelShuffle and PixelUnshuffle. */
#include "nn/layers.h"
#include "ops/spatial/grid_sample.h"

#include <stdio.h>

static kn_tensor upsample_forward(const void *data, kn_tensor x) {
    return kn_interpolate(x, data);
}

kn_module *kn_upsample_new(kn_module *parent, const char *name,
                           const kn_interpolate_options *options) {
    kn_module *module = kn_module_new(parent, name, "Upsample");
    if (!module) return NULL;
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    if (kn_check_interpolation(__func__, options))
        kn_module_define(module, upsample_forward, options, sizeof *options);
    else
        kn_module_fail(module);
    kn_scope_close(scope);
    return kn_module_finish(module);
}

static kn_tensor shuffle_forward(const void *data, kn_tensor x) {
    return kn_pixel_shuffle(x, *(const int64_t *)data);
}

static kn_tensor unshuffle_forward(const void *data, kn_tensor x) {
    return kn_pixel_unshuffle(x, *(const int64_t *)data);
}

static kn_module *shuffle_layer(const char *op, kn_module *parent, const char *name,
                                const char *kind, kn_forward_function forward, int64_t factor) {
    if (factor < 1)
        return kn_module_refuse(parent, name, op, "the factor is %lld, but must be positive",
                                (long long)factor);
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "%s(%lld)", kind, (long long)factor);
    return kn_simple_layer(parent, name, type, forward, &factor, sizeof factor);
}

kn_module *kn_pixel_shuffle_new(kn_module *parent, const char *name, int64_t factor) {
    return shuffle_layer(__func__, parent, name, "PixelShuffle", shuffle_forward, factor);
}

kn_module *kn_pixel_unshuffle_new(kn_module *parent, const char *name, int64_t factor) {
    return shuffle_layer(__func__, parent, name, "PixelUnshuffle", unshuffle_forward, factor);
}
