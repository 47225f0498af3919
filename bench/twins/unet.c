/* A U-Net that labels each pixel, with `layers` halvings. A step's size is the height of
 * images of 4 by 3. Odd sides are padded on the way up. */
#include "../models.h"
#include "families.h"
#include "parts.h"

typedef struct unet_level {
    kn_module *down, *grow, *up;
} unet_level;

typedef struct unet {
    unet_level levels[MAX_LAYERS];
    int64_t level_count;
    kn_module *bottom, *head;
} unet;

static kn_tensor pad_like(kn_tensor x, kn_tensor like) {
    for (int axis = 2; axis < 4; axis++) {
        x = kn_pad(x, axis, 0, kn_tensor_size(like, axis) - kn_tensor_size(x, axis), NULL);
    }
    return x;
}

static kn_tensor unet_forward(const void *data, kn_tensor x) {
    const unet *net = data;
    kn_tensor skips[MAX_LAYERS] = {0};
    for (int64_t i = 0; i < net->level_count; i++) {
        skips[i] = kn_forward(net->levels[i].down, x);
        x = kn_max_pool2d(skips[i], KN_SHAPE(2), NULL);
    }
    x = kn_forward(net->bottom, x);
    for (int64_t i = net->level_count - 1; i >= 0; i--) {
        x = pad_like(kn_forward(net->levels[i].grow, x), skips[i]);
        x = kn_forward(net->levels[i].up, kn_cat((kn_tensor[]){skips[i], x}, 2, 1));
    }
    return kn_forward(net->head, x);
}

static kn_module *double_conv_new(kn_module *parent, const char *name, int64_t inputs,
                                  int64_t outputs) {
    kn_module *layers = kn_sequential_new(parent, name);
    for (int i = 0; i < 2; i++) {
        add_conv_and_norm(layers, i ? outputs : inputs, outputs, 3, 1, 1);
        kn_activation_new(layers, NULL, kn_relu);
    }
    return layers;
}

static kn_module *unet_new(const twin_sizes *sizes) {
    kn_module *model = kn_module_new(KN_ROOT, "unet", "UNet");
    kn_module *levels = kn_module_new(model, "levels", "ModuleList");
    unet net = {.level_count = sizes->layers};
    int64_t width = sizes->width;
    for (int64_t i = 0; i < net.level_count; i++, width *= 2) {
        kn_module *module = kn_module_new(levels, NULL, "Level");
        net.levels[i].down = double_conv_new(module, "down", i ? width / 2 : 3, width);
        net.levels[i].grow =
            kn_conv_transpose2d_new(module, "grow", 2 * width, width, KN_SHAPE(2),
                                    &(kn_conv_transpose_layer_options){.stride = {2, 2}});
        net.levels[i].up = double_conv_new(module, "up", 2 * width, width);
    }
    net.bottom = double_conv_new(model, "bottom", width / 2, width);
    net.head = kn_conv2d_new(model, "head", sizes->width, sizes->classes, KN_SHAPE(1), NULL);
    kn_module_define(model, unet_forward, &net, sizeof net);
    return model;
}

static twin_batch labelled_pixels(feed *source, const twin_sizes *sizes, int64_t height) {
    const int64_t width = 4 * height / 3;
    twin_batch data = {.x = feed_images(source, sizes->batch, height, width)};
    data.y = feed_integers(source, KN_SHAPE(sizes->batch, height, width), sizes->classes);
    return data;
}

static kn_tensor pixel_loss(const kn_module *model, const twin_batch *data) {
    return kn_cross_entropy(kn_forward(model, data->x), data->y, NULL);
}

const twin_family unet_family = {"unet", unet_new, labelled_pixels, .loss = pixel_loss};
