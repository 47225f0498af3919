/* Llama with grouped attention and tied embeddings, trained whole or through LoRA on each linear
 * layer. */
#include "families.h"
#include "parts.h"

enum { HEADS_PER_GROUP = 4, LORA_RANK = 16, ROTARY_BASE = 500000 };

typedef struct llama_block {
    kn_module *norm1, *query, *key, *value, *out, *norm2, *gate, *up, *down;
    int64_t heads;
} llama_block;

static kn_tensor rotated(kn_tensor x) {
    return kn_rotary_embedding(x, KN_ABSENT, &(kn_rotary_options){.base = ROTARY_BASE});
}

static kn_tensor attend(const llama_block *block, kn_tensor x) {
    const int64_t groups = block->heads / HEADS_PER_GROUP;
    const kn_tensor query = rotated(split_heads(kn_forward(block->query, x), block->heads));
    const kn_tensor key = rotated(split_heads(kn_forward(block->key, x), groups));
    const kn_tensor value = split_heads(kn_forward(block->value, x), groups);
    const kn_tensor heads = kn_scaled_dot_product_attention(
        query, key, value, &(kn_attention_options){.is_causal = true});
    return kn_forward(block->out, join_heads(heads));
}

static kn_tensor block_forward(const void *data, kn_tensor x) {
    const llama_block *block = data;
    x = kn_add(x, attend(block, kn_forward(block->norm1, x)));
    const kn_tensor normed = kn_forward(block->norm2, x);
    const kn_tensor gate = kn_silu(kn_forward(block->gate, normed));
    return kn_add(x, kn_forward(block->down, kn_mul(gate, kn_forward(block->up, normed))));
}

static kn_module *norm_new(kn_module *parent, const char *name, int64_t width) {
    return kn_rms_norm_new(parent, name, KN_SHAPE(width),
                           &(kn_norm_layer_options){.epsilon = KN_SET(1e-5)});
}

static void add_block(kn_module *sequence, const twin_sizes *sizes) {
    const kn_linear_options no_bias = {.no_bias = true};
    const int64_t width = sizes->width;
    kn_module *module = kn_module_new(sequence, NULL, "LlamaBlock");
    llama_block block = {.heads = sizes->heads};
    block.norm1 = norm_new(module, "norm1", width);
    block.query = kn_linear_new(module, "query", width, width, &no_bias);
    block.key = kn_linear_new(module, "key", width, width / HEADS_PER_GROUP, &no_bias);
    block.value = kn_linear_new(module, "value", width, width / HEADS_PER_GROUP, &no_bias);
    block.out = kn_linear_new(module, "out", width, width, &no_bias);
    block.norm2 = norm_new(module, "norm2", width);
    block.gate = kn_linear_new(module, "gate", width, sizes->hidden, &no_bias);
    block.up = kn_linear_new(module, "up", width, sizes->hidden, &no_bias);
    block.down = kn_linear_new(module, "down", sizes->hidden, width, &no_bias);
    kn_module_define(module, block_forward, &block, sizeof block);
}

typedef struct llama {
    kn_module *token, *blocks, *norm;
} llama;

static kn_tensor llama_forward(const void *data, kn_tensor tokens) {
    const llama *net = data;
    const kn_tensor x = kn_forward(net->blocks, kn_forward(net->token, tokens));
    return kn_linear(kn_forward(net->norm, x), kn_module_variable(net->token, "weight"), KN_ABSENT);
}

static kn_module *llama_new(const twin_sizes *sizes) {
    kn_module *model = kn_module_new(KN_ROOT, "llama", "Llama");
    llama net;
    net.token = small_embedding_new(model, "token", sizes->classes, sizes->width);
    net.blocks = kn_sequential_new(model, "blocks");
    for (int64_t i = 0; i < sizes->layers; i++) add_block(net.blocks, sizes);
    net.norm = norm_new(model, "norm", sizes->width);
    kn_module_define(model, llama_forward, &net, sizeof net);
    return model;
}

static kn_module *adapted_llama_new(const twin_sizes *sizes) {
    kn_module *model = llama_new(sizes);
    if (kn_module_set_trainable(model, false) == KN_OK &&
        kn_lora_attach(model, LORA_RANK, NULL) == KN_OK)
        return model;
    kn_module_free(model);
    return NULL;
}

const twin_family llama_family = {"llama", llama_new, token_batch, .loss = classifier_loss};
const twin_family llama_lora_family = {"llama_lora", adapted_llama_new, token_batch,
                                       .loss = classifier_loss};
