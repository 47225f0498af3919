/* A language model whose tokens each go to 2 of 8 experts. None is dropped, so the routing decides
 * the experts' shares anew at each step. */
#include "families.h"
#include "parts.h"

enum { EXPERTS = 8, CHOSEN = 2 };

static kn_module *mixture_new(kn_module *parent, const char *name, const twin_sizes *sizes) {
    return kn_mixture_of_experts_new(parent, name, sizes->width, sizes->hidden, EXPERTS, CHOSEN,
                                     NULL);
}

typedef struct moe {
    kn_module *token, *position, *blocks, *norm, *head;
} moe;

static kn_tensor moe_forward(const void *data, kn_tensor tokens) {
    const moe *net = data;
    const kn_tensor x = add_positions(kn_forward(net->token, tokens), net->position);
    return kn_forward(net->head, kn_forward(net->norm, kn_forward(net->blocks, x)));
}

static kn_module *moe_new(const twin_sizes *sizes) {
    kn_module *model = kn_module_new(KN_ROOT, "moe", "Moe");
    moe net;
    /* Tokens of unit size keep the routing spread over the experts without a balancing loss. */
    net.token = kn_embedding_new(model, "token", sizes->classes, sizes->width, NULL);
    net.position = small_embedding_new(model, "position", sizes->most, sizes->width);
    net.blocks = kn_sequential_new(model, "blocks");
    for (int64_t i = 0; i < sizes->layers; i++)
        add_pre_norm_block(net.blocks, sizes, true, mixture_new);
    net.norm = kn_layer_norm_new(model, "norm", KN_SHAPE(sizes->width), NULL);
    net.head = kn_linear_new(model, "head", sizes->width, sizes->classes, NULL);
    kn_module_define(model, moe_forward, &net, sizeof net);
    return model;
}

const twin_family moe_family = {"moe", moe_new, token_batch, .loss = classifier_loss};
