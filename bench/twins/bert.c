/* BERT, fine-tuned to classify padded sequences, with dropout. A step's size is the padded length.
 */
#include "families.h"
#include "parts.h"

enum { POSITIONS = 512, LABELS = 2 };

typedef struct bert_layer {
    kn_module *attention, *norm1, *mlp, *norm2;
} bert_layer;

typedef struct bert {
    kn_module *token, *position, *norm, *pooler, *head;
    bert_layer layers[MAX_LAYERS];
    int64_t layer_count;
    double dropout;
} bert;

static kn_module *bert_new(const twin_sizes *sizes) {
    const kn_shape width = KN_SHAPE(sizes->width);
    kn_module *model = kn_module_new(KN_ROOT, "bert", "Bert");
    bert net = {.layer_count = sizes->layers, .dropout = sizes->dropout};
    net.token = small_embedding_new(model, "token", sizes->classes, sizes->width);
    net.position = small_embedding_new(model, "position", POSITIONS, sizes->width);
    net.norm = kn_layer_norm_new(model, "norm", width, NULL);
    kn_module *layers = kn_module_new(model, "layers", "ModuleList");
    for (bert_layer *layer = net.layers; layer < net.layers + net.layer_count; layer++) {
        kn_module *module = kn_module_new(layers, NULL, "BertLayer");
        layer->attention = self_attention_new(module, "attention", sizes);
        layer->norm1 = kn_layer_norm_new(module, "norm1", width, NULL);
        layer->mlp = feed_forward_new(module, "mlp", sizes->width, sizes->hidden);
        layer->norm2 = kn_layer_norm_new(module, "norm2", width, NULL);
    }
    net.pooler = kn_linear_new(model, "pooler", sizes->width, sizes->width, NULL);
    net.head = kn_linear_new(model, "head", sizes->width, LABELS, NULL);
    kn_module_define(model, NULL, &net, sizeof net);
    return model;
}

static twin_batch bert_batch(feed *source, const twin_sizes *sizes, int64_t length) {
    twin_batch data = {.x = feed_integers(source, KN_SHAPE(sizes->batch, length), sizes->classes)};
    data.lengths = feed_lengths(source, sizes->batch, length / 2, length);
    data.y = feed_integers(source, KN_SHAPE(sizes->batch), LABELS);
    return data;
}

static kn_tensor bert_loss(const kn_module *model, const twin_batch *data) {
    const bert *net = kn_module_data(model);
    const int64_t length = kn_tensor_size(data->x, 1);
    const kn_tensor mask =
        kn_reshape(within_lengths(data->lengths, length), KN_SHAPE(-1, 1, 1, length));
    kn_tensor x = add_positions(kn_forward(net->token, data->x), net->position);
    x = kn_dropout(kn_forward(net->norm, x), net->dropout);
    for (const bert_layer *layer = net->layers; layer < net->layers + net->layer_count; layer++) {
        const kn_tensor attended = self_attention_forward(layer->attention, x, mask, false);
        x = kn_forward(layer->norm1, kn_add(x, kn_dropout(attended, net->dropout)));
        x = kn_forward(layer->norm2,
                       kn_add(x, kn_dropout(kn_forward(layer->mlp, x), net->dropout)));
    }
    const kn_tensor pooled = kn_tanh(kn_forward(net->pooler, kn_select(x, 1, 0)));
    return label_loss(kn_forward(net->head, kn_dropout(pooled, net->dropout)), data->y);
}

const twin_family bert_family = {"bert", bert_new, bert_batch, .loss = bert_loss};
