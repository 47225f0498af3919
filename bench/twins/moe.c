/* A language model whose tokens each go to 2 of 8 experts. None is dropped, so the routing decides
 * the experts' shapes anew at each step. */
#include "families.h"
#include "parts.h"

enum { EXPERTS = 8, CHOSEN = 2 };

typedef struct mixture {
    kn_module *router, *experts[EXPERTS];
} mixture;

static kn_tensor mixture_forward(const void *data, kn_tensor x) {
    const mixture *layer = data;
    const kn_tensor tokens = kn_flatten(x, 0, 1);
    const kn_indexed best = kn_topk(kn_forward(layer->router, tokens), -1, CHOSEN, NULL);
    const kn_tensor gates = kn_softmax(best.values, -1);
    kn_tensor sum = kn_zeros_like(tokens);
    for (int i = 0; i < EXPERTS; i++) {
        const kn_tensor places = kn_nonzero(kn_equal_scalar(best.indices, i));
        if (kn_tensor_size(places, 0) == 0) continue;
        const kn_tensor rows = kn_select(places, 1, 0);
        const kn_tensor result = kn_forward(layer->experts[i], kn_index_select(tokens, 0, rows));
        sum = kn_index_add(sum, 0, rows,
                           kn_mul(result, kn_unsqueeze(kn_gather_nd(gates, places), 1)));
    }
    return kn_reshape(sum, kn_tensor_shape(x));
}

static kn_module *mixture_new(kn_module *parent, const char *name, const twin_sizes *sizes) {
    kn_module *module = kn_module_new(parent, name, "Mixture");
    mixture layer;
    layer.router = kn_linear_new(module, "router", sizes->width, EXPERTS, NULL);
    kn_module *experts = kn_module_new(module, "experts", "ModuleList");
    for (int i = 0; i < EXPERTS; i++) {
        layer.experts[i] = feed_forward_new(experts, NULL, sizes->width, sizes->hidden);
    }
    kn_module_define(module, mixture_forward, &layer, sizeof layer);
    return module;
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
