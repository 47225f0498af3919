/* Builds the benchmark models, from an MLP to ResNet-18 and GPT, with Kiln's public API. */
#include "models.h"

kn_module *mlp_new(void) {
    kn_module *model = kn_sequential_new(KN_ROOT, "mlp");
    kn_linear_new(model, NULL, 64, 128, NULL);
    kn_activation_new(model, NULL, kn_relu);
    kn_linear_new(model, NULL, 128, 128, NULL);
    kn_activation_new(model, NULL, kn_relu);
    kn_linear_new(model, NULL, 128, 10, NULL);
    return model;
}

typedef struct guide_cnn {
    kn_module *conv1, *conv2, *linear1, *linear2;
} guide_cnn;

static kn_tensor guide_cnn_forward(const void *data, kn_tensor x) {
    const guide_cnn *cnn = data;
    x = kn_dropout(kn_forward(cnn->conv1, x), 0.5);
    x = kn_relu(kn_dropout(kn_forward(cnn->conv2, x), 0.5));
    x = kn_flatten(kn_adaptive_avg_pool2d(x, 8, 8), 1, -1);
    x = kn_relu(kn_dropout(kn_forward(cnn->linear1, x), 0.5));
    return kn_forward(cnn->linear2, x);
}

kn_module *guide_cnn_new(void) {
    kn_module *model = kn_module_new(KN_ROOT, "cnn", "GuideCnn");
    guide_cnn cnn;
    cnn.conv1 = kn_conv2d_new(model, "conv1", 1, 8, KN_SHAPE(3), NULL);
    cnn.conv2 = kn_conv2d_new(model, "conv2", 8, 16, KN_SHAPE(3), NULL);
    cnn.linear1 = kn_linear_new(model, "linear1", 1024, 512, NULL);
    cnn.linear2 = kn_linear_new(model, "linear2", 512, 10, NULL);
    kn_module_define(model, guide_cnn_forward, &cnn, sizeof cnn);
    return model;
}

typedef struct hand_written_cell {
    kn_module *gates, *head;
} hand_written_cell;

static kn_tensor hand_written_cell_forward(const void *data, kn_tensor x) {
    enum { INPUT, FORGET, CANDIDATE, OUTPUT, GATE_COUNT };
    const hand_written_cell *cell = data;
    kn_tensor hidden = kn_zeros_like(kn_select(x, 0, 0));
    kn_tensor memory = hidden;
    for (int64_t step = 0; step < kn_tensor_size(x, 0); step++) {
        const kn_tensor joined = kn_cat((kn_tensor[]){kn_select(x, 0, step), hidden}, 2, 1);
        kn_tensor gates[GATE_COUNT];
        const kn_status status = kn_chunk(kn_forward(cell->gates, joined), 1, gates, GATE_COUNT);
        if (status != KN_OK) return kn_tensor_fail(status, "%s", kn_error_message());
        const kn_tensor kept = kn_mul(kn_sigmoid(gates[FORGET]), memory);
        memory = kn_add(kept, kn_mul(kn_sigmoid(gates[INPUT]), kn_tanh(gates[CANDIDATE])));
        hidden = kn_mul(kn_sigmoid(gates[OUTPUT]), kn_tanh(memory));
    }
    return kn_forward(cell->head, hidden);
}

kn_module *hand_written_cell_new(void) {
    const int64_t width = 128;
    kn_module *model = kn_module_new(KN_ROOT, "cell", "HandWrittenCell");
    hand_written_cell cell;
    cell.gates = kn_linear_new(model, "gates", 2 * width, 4 * width, NULL);
    cell.head = kn_linear_new(model, "head", width, 10, NULL);
    kn_module_define(model, hand_written_cell_forward, &cell, sizeof cell);
    return model;
}

enum { SPEAKERS = 2, BASIS = 500 };

typedef struct tasnet {
    kn_module *value, *gate, *norm, *lstm, *mask, *decoder;
} tasnet;

static kn_tensor tasnet_forward(const void *data, kn_tensor mixture) {
    const tasnet *net = data;
    const kn_tensor scale = kn_add_scalar(
        kn_vector_norm(mixture, KN_AXES(-1), &(kn_vector_norm_options){.keep_dims = true}), 1e-8);
    const kn_tensor weights = kn_mul(kn_relu(kn_forward(net->value, kn_div(mixture, scale))),
                                     kn_sigmoid(kn_forward(net->gate, kn_div(mixture, scale))));
    const kn_tensor masks = kn_reshape(
        kn_forward(net->mask, kn_forward(net->lstm, kn_forward(net->norm, weights))),
        KN_SHAPE(kn_tensor_size(mixture, 0), kn_tensor_size(mixture, 1), SPEAKERS, BASIS));
    const kn_tensor sources = kn_mul(kn_softmax(masks, -2), kn_unsqueeze(weights, -2));
    return kn_mul(kn_forward(net->decoder, sources), kn_unsqueeze(scale, -1));
}

kn_module *tasnet_new(void) {
    const int64_t segment = 40, hidden = 1000;
    const kn_linear_options no_bias = {.no_bias = true};
    kn_module *model = kn_module_new(KN_ROOT, "tasnet", "TasNet");
    tasnet net;
    net.value = kn_linear_new(model, "value", segment, BASIS, &no_bias);
    net.gate = kn_linear_new(model, "gate", segment, BASIS, &no_bias);
    net.norm = kn_layer_norm_new(model, "norm", KN_SHAPE(BASIS), NULL);
    net.lstm = kn_lstm_new(model, "lstm", BASIS, hidden,
                           &(kn_recurrent_options){.layers = 4, .batch_first = true});
    net.mask = kn_linear_new(model, "mask", hidden, (int64_t)SPEAKERS * BASIS, NULL);
    net.decoder = kn_linear_new(model, "decoder", BASIS, segment, &no_bias);
    kn_module_define(model, tasnet_forward, &net, sizeof net);
    return model;
}

void add_conv_and_norm(kn_module *sequence, int64_t inputs, int64_t outputs, int64_t kernel,
                       int64_t stride, int64_t groups) {
    const kn_conv_layer_options options = {.stride = {stride, stride},
                                           .padding = {kernel / 2, kernel / 2},
                                           .groups = groups,
                                           .no_bias = true};
    kn_conv2d_new(sequence, NULL, inputs, outputs, KN_SHAPE(kernel), &options);
    kn_batch_norm_new(sequence, NULL, outputs, NULL);
}

typedef struct residual {
    kn_module *body, *skip;
} residual;

static kn_tensor residual_forward(const void *data, kn_tensor x) {
    const residual *block = data;
    return kn_relu(kn_add(kn_forward(block->body, x), kn_forward(block->skip, x)));
}

static void add_residual(kn_module *sequence, int64_t inputs, int64_t outputs, int64_t stride) {
    kn_module *module = kn_module_new(sequence, NULL, "Residual");
    residual block;
    block.body = kn_sequential_new(module, "body");
    add_conv_and_norm(block.body, inputs, outputs, 3, stride, 1);
    kn_activation_new(block.body, NULL, kn_relu);
    add_conv_and_norm(block.body, outputs, outputs, 3, 1, 1);
    block.skip = kn_sequential_new(module, "skip");
    if (stride != 1) add_conv_and_norm(block.skip, inputs, outputs, 1, stride, 1);
    kn_module_define(module, residual_forward, &block, sizeof block);
}

kn_module *resnet18_new_with(int64_t width, int64_t classes) {
    kn_module *model = kn_sequential_new(KN_ROOT, "resnet18");
    add_conv_and_norm(model, 3, width, 7, 2, 1);
    kn_activation_new(model, NULL, kn_relu);
    kn_max_pool2d_new(model, NULL, KN_SHAPE(3),
                      &(kn_max_pool_options){.stride = {2, 2}, .padding = {1, 1}});
    for (int64_t inputs = width, outputs = width; outputs <= 8 * width;
         inputs = outputs, outputs *= 2) {
        add_residual(model, inputs, outputs, outputs / inputs);
        add_residual(model, outputs, outputs, 1);
    }
    kn_adaptive_avg_pool2d_new(model, NULL, 1, 1);
    kn_flatten_new(model, NULL, 1, -1);
    kn_linear_new(model, NULL, 8 * width, classes, NULL);
    return model;
}

kn_module *resnet18_new(void) {
    return resnet18_new_with(64, 1000);
}

typedef struct decoder {
    kn_module *norm1, *norm2, *qkv, *out, *up, *down;
    int64_t heads;
} decoder;

static kn_tensor decoder_forward(const void *data, kn_tensor x) {
    const decoder *layer = data;
    const kn_shape by_head =
        KN_SHAPE(kn_tensor_size(x, 0), kn_tensor_size(x, 1), 3, layer->heads, -1);
    const kn_tensor qkv =
        kn_permute(kn_reshape(kn_forward(layer->qkv, kn_forward(layer->norm1, x)), by_head),
                   KN_AXES(2, 0, 3, 1, 4));
    const kn_tensor heads = kn_scaled_dot_product_attention(
        kn_select(qkv, 0, 0), kn_select(qkv, 0, 1), kn_select(qkv, 0, 2),
        &(kn_attention_options){.is_causal = true});
    x = kn_add(x, kn_forward(layer->out, kn_flatten(kn_transpose(heads, 1, 2), 2, -1)));
    const kn_tensor hidden = kn_gelu_tanh(kn_forward(layer->up, kn_forward(layer->norm2, x)));
    return kn_add(x, kn_forward(layer->down, hidden));
}

static void add_decoder(kn_module *sequence, int64_t width, int64_t heads) {
    kn_module *module = kn_module_new(sequence, NULL, "Decoder");
    decoder layer = {.heads = heads};
    layer.norm1 = kn_layer_norm_new(module, "norm1", KN_SHAPE(width), NULL);
    layer.norm2 = kn_layer_norm_new(module, "norm2", KN_SHAPE(width), NULL);
    layer.qkv = kn_linear_new(module, "qkv", width, 3 * width, NULL);
    layer.out = kn_linear_new(module, "out", width, width, NULL);
    layer.up = kn_linear_new(module, "up", width, 4 * width, NULL);
    layer.down = kn_linear_new(module, "down", 4 * width, width, NULL);
    kn_module_define(module, decoder_forward, &layer, sizeof layer);
}

typedef struct gpt {
    kn_module *token, *position, *layers, *norm;
} gpt;

static kn_tensor gpt_forward(const void *data, kn_tensor tokens) {
    const gpt *net = data;
    const kn_tensor x =
        kn_add(kn_forward(net->token, tokens), kn_module_variable(net->position, "weight"));
    return kn_linear(kn_forward(net->norm, kn_forward(net->layers, x)),
                     kn_module_variable(net->token, "weight"), KN_ABSENT);
}

kn_module *gpt_new(gpt_sizes sizes) {
    kn_module *model = kn_module_new(KN_ROOT, "gpt", "Gpt");
    gpt net;
    net.token = kn_embedding_new(model, "token", sizes.vocabulary, sizes.width, NULL);
    net.position = kn_embedding_new(model, "position", sizes.length, sizes.width, NULL);
    const kn_scope scope = kn_scope_open();
    kn_assign(kn_module_variable(net.token, "weight"),
              kn_random_normal(KN_SHAPE(sizes.vocabulary, sizes.width), 0, 0.02, NULL));
    kn_scope_close(scope);
    net.layers = kn_sequential_new(model, "layers");
    for (int64_t i = 0; i < sizes.layers; i++) add_decoder(net.layers, sizes.width, sizes.heads);
    net.norm = kn_layer_norm_new(model, "norm", KN_SHAPE(sizes.width), NULL);
    kn_module_define(model, gpt_forward, &net, sizeof net);
    return model;
}
