/* Builds the layers, batches and losses that several families share. */
#include "parts.h"

kn_module *small_embedding_new(kn_module *parent, const char *name, int64_t count, int64_t width) {
    kn_module *embedding = kn_embedding_new(parent, name, count, width, NULL);
    kn_init_normal(kn_module_variable(embedding, "weight"), 0, 0.02);
    return embedding;
}

kn_tensor add_positions(kn_tensor x, const kn_module *positions) {
    return kn_add(x,
                  kn_narrow(kn_module_variable(positions, "weight"), 0, 0, kn_tensor_size(x, 1)));
}

kn_tensor within_lengths(kn_tensor lengths, int64_t length) {
    return kn_less(kn_arange(0, length, 1, NULL), kn_unsqueeze(lengths, 1));
}

kn_tensor split_heads(kn_tensor x, int64_t heads) {
    const kn_shape by_head = KN_SHAPE(kn_tensor_size(x, 0), kn_tensor_size(x, 1), heads, -1);
    return kn_transpose(kn_reshape(x, by_head), 1, 2);
}

kn_tensor join_heads(kn_tensor x) {
    return kn_flatten(kn_transpose(x, 1, 2), 2, -1);
}

typedef struct self_attention {
    kn_module *qkv, *out;
    int64_t heads;
    double dropout;
} self_attention;

kn_module *self_attention_new(kn_module *parent, const char *name, const twin_sizes *sizes) {
    kn_module *module = kn_module_new(parent, name, "SelfAttention");
    self_attention layer = {.heads = sizes->heads, .dropout = sizes->dropout};
    layer.qkv = kn_linear_new(module, "qkv", sizes->width, 3 * sizes->width, NULL);
    layer.out = kn_linear_new(module, "out", sizes->width, sizes->width, NULL);
    kn_module_define(module, NULL, &layer, sizeof layer);
    return module;
}

kn_tensor self_attention_forward(const kn_module *module, kn_tensor x, kn_tensor mask,
                                 bool is_causal) {
    const self_attention *layer = kn_module_data(module);
    const kn_scope scope = kn_module_enter(module);
    kn_tensor qkv[3] = {0};
    kn_chunk(kn_forward(layer->qkv, x), -1, qkv, 3);
    for (int i = 0; i < 3; i++) qkv[i] = split_heads(qkv[i], layer->heads);
    const kn_tensor heads = kn_scaled_dot_product_attention(
        qkv[0], qkv[1], qkv[2],
        &(kn_attention_options){.mask = mask, .is_causal = is_causal, .dropout = layer->dropout});
    return kn_scope_return(scope, kn_forward(layer->out, join_heads(heads)));
}

kn_module *feed_forward_new(kn_module *parent, const char *name, int64_t width, int64_t hidden) {
    kn_module *layers = kn_sequential_new(parent, name);
    kn_linear_new(layers, NULL, width, hidden, NULL);
    kn_activation_new(layers, NULL, kn_gelu);
    kn_linear_new(layers, NULL, hidden, width, NULL);
    return layers;
}

typedef struct pre_norm_block {
    kn_module *norm1, *attention, *norm2, *mlp;
    bool is_causal;
} pre_norm_block;

static kn_tensor pre_norm_block_forward(const void *data, kn_tensor x) {
    const pre_norm_block *block = data;
    x = kn_add(x, self_attention_forward(block->attention, kn_forward(block->norm1, x), KN_ABSENT,
                                         block->is_causal));
    return kn_add(x, kn_forward(block->mlp, kn_forward(block->norm2, x)));
}

void add_pre_norm_block(kn_module *sequence, const twin_sizes *sizes, bool is_causal,
                        kn_module *(*make_mlp)(kn_module *parent, const char *name,
                                               const twin_sizes *sizes)) {
    kn_module *module = kn_module_new(sequence, NULL, "PreNormBlock");
    pre_norm_block block = {.is_causal = is_causal};
    block.norm1 = kn_layer_norm_new(module, "norm1", KN_SHAPE(sizes->width), NULL);
    block.attention = self_attention_new(module, "attention", sizes);
    block.norm2 = kn_layer_norm_new(module, "norm2", KN_SHAPE(sizes->width), NULL);
    block.mlp = make_mlp(module, "mlp", sizes);
    kn_module_define(module, pre_norm_block_forward, &block, sizeof block);
}

twin_batch labelled_images(feed *source, const twin_sizes *sizes, int64_t size) {
    twin_batch data = {.x = feed_images(source, sizes->batch, size, size)};
    data.y = feed_integers(source, KN_SHAPE(sizes->batch), sizes->classes);
    return data;
}

twin_batch token_batch(feed *source, const twin_sizes *sizes, int64_t size) {
    twin_batch data = {.x = feed_integers(source, KN_SHAPE(sizes->batch, size), sizes->classes)};
    data.y = feed_integers(source, KN_SHAPE(sizes->batch, size), sizes->classes);
    return data;
}

kn_tensor label_loss(kn_tensor logits, kn_tensor labels) {
    return kn_cross_entropy(kn_flatten(logits, 0, -2), kn_flatten(labels, 0, -1), NULL);
}

kn_tensor classifier_loss(const kn_module *model, const twin_batch *data) {
    return label_loss(kn_forward(model, data->x), data->y);
}
