/* ConvNeXt. Its third stage has three times `layers` blocks, and each other stage `layers`. */
#include "families.h"
#include "parts.h"

enum { STAGES = 4, DEEP_STAGE = 2 };

static kn_tensor channels_last(kn_tensor x) {
    return kn_permute(x, KN_AXES(0, 2, 3, 1));
}

static kn_tensor channels_first(kn_tensor x) {
    return kn_permute(x, KN_AXES(0, 3, 1, 2));
}

static void add_channel_norm(kn_module *sequence, int64_t width) {
    kn_activation_new(sequence, NULL, channels_last);
    kn_layer_norm_new(sequence, NULL, KN_SHAPE(width), NULL);
    kn_activation_new(sequence, NULL, channels_first);
}

static void add_patch_conv(kn_module *sequence, int64_t inputs, int64_t outputs, int64_t side) {
    kn_conv2d_new(sequence, NULL, inputs, outputs, KN_SHAPE(side),
                  &(kn_conv_layer_options){.stride = {side, side}});
}

typedef struct convnext_block {
    kn_module *depthwise, *norm, *mlp;
    kn_tensor scale;
} convnext_block;

static kn_tensor block_forward(const void *data, kn_tensor x) {
    const convnext_block *block = data;
    const kn_tensor mixed = kn_forward(block->norm, channels_last(kn_forward(block->depthwise, x)));
    return kn_add(x, channels_first(kn_mul(kn_forward(block->mlp, mixed), block->scale)));
}

static void add_block(kn_module *sequence, int64_t width) {
    kn_module *module = kn_module_new(sequence, NULL, "ConvNextBlock");
    convnext_block block;
    block.depthwise = kn_conv2d_new(module, "depthwise", width, width, KN_SHAPE(7),
                                    &(kn_conv_layer_options){.padding = {3, 3}, .groups = width});
    block.norm = kn_layer_norm_new(module, "norm", KN_SHAPE(width), NULL);
    block.mlp = feed_forward_new(module, "mlp", width, 4 * width);
    /* The paper's 1e-6 would hide the block from the check of losses. */
    block.scale = kn_module_add_parameter(module, "scale", kn_full(KN_SHAPE(width), 0.5, NULL));
    kn_module_define(module, block_forward, &block, sizeof block);
}

static kn_module *convnext_new(const twin_sizes *sizes) {
    kn_module *model = kn_sequential_new(KN_ROOT, "convnext");
    kn_module *layers = kn_sequential_new(model, "layers");
    int64_t width = sizes->width;
    add_patch_conv(layers, 3, width, 4);
    add_channel_norm(layers, width);
    for (int stage = 0; stage < STAGES; stage++) {
        if (stage > 0) {
            add_channel_norm(layers, width);
            add_patch_conv(layers, width, 2 * width, 2);
            width *= 2;
        }
        const int64_t blocks = stage == DEEP_STAGE ? 3 * sizes->layers : sizes->layers;
        for (int64_t i = 0; i < blocks; i++) add_block(layers, width);
    }
    kn_adaptive_avg_pool2d_new(layers, NULL, 1, 1);
    kn_flatten_new(layers, NULL, 1, -1);
    kn_layer_norm_new(layers, NULL, KN_SHAPE(width), NULL);
    kn_linear_new(layers, NULL, width, sizes->classes, NULL);
    return model;
}

const twin_family convnext_family = {"convnext", convnext_new, labelled_images,
                                     .loss = classifier_loss};
