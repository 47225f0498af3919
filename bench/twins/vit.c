/* A vision transformer on patches of 16 by 16, which classifies by a token of its own. */
#include "families.h"
#include "parts.h"

enum { PATCH = 16 };

typedef struct vit {
    kn_module *patches, *position, *blocks, *norm, *head;
    kn_tensor class_token;
} vit;

static kn_tensor vit_forward(const void *data, kn_tensor images) {
    const vit *net = data;
    const kn_tensor patches =
        kn_transpose(kn_flatten(kn_forward(net->patches, images), 2, -1), 1, 2);
    const kn_tensor first = kn_expand(net->class_token, KN_SHAPE(kn_tensor_size(images, 0), 1, -1));
    const kn_tensor x = add_positions(kn_cat((kn_tensor[]){first, patches}, 2, 1), net->position);
    return kn_forward(net->head,
                      kn_forward(net->norm, kn_select(kn_forward(net->blocks, x), 1, 0)));
}

static kn_module *dense_mlp_new(kn_module *parent, const char *name, const twin_sizes *sizes) {
    return feed_forward_new(parent, name, sizes->width, sizes->hidden);
}

static kn_module *vit_new(const twin_sizes *sizes) {
    const int64_t side = sizes->most / PATCH;
    kn_module *model = kn_module_new(KN_ROOT, "vit", "Vit");
    vit net;
    net.class_token =
        kn_module_add_parameter(model, "class_token", kn_zeros(KN_SHAPE(1, 1, sizes->width), NULL));
    net.patches = kn_conv2d_new(model, "patches", 3, sizes->width, KN_SHAPE(PATCH),
                                &(kn_conv_layer_options){.stride = {PATCH, PATCH}});
    net.position = small_embedding_new(model, "position", side * side + 1, sizes->width);
    net.blocks = kn_sequential_new(model, "blocks");
    for (int64_t i = 0; i < sizes->layers; i++)
        add_pre_norm_block(net.blocks, sizes, false, dense_mlp_new);
    net.norm = kn_layer_norm_new(model, "norm", KN_SHAPE(sizes->width), NULL);
    net.head = kn_linear_new(model, "head", sizes->width, sizes->classes, NULL);
    kn_module_define(model, vit_forward, &net, sizeof net);
    return model;
}

const twin_family vit_family = {"vit", vit_new, labelled_images, .loss = classifier_loss};
