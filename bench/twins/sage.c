/* GraphSAGE with mean aggregation, classifying the nodes of a new graph at each step. A step's size
 * is its count of nodes. */
#include "families.h"
#include "parts.h"

#include <math.h>

enum { FEATURES = 128, EDGES_PER_NODE = 10 };

typedef struct sage_layer {
    kn_module *own, *neighbours;
} sage_layer;

typedef struct sage {
    sage_layer layers[MAX_LAYERS];
    int64_t layer_count;
} sage;

static kn_module *sage_new(const twin_sizes *sizes) {
    kn_module *model = kn_module_new(KN_ROOT, "sage", "GraphSage");
    kn_module *layers = kn_module_new(model, "layers", "ModuleList");
    sage net = {.layer_count = sizes->layers};
    for (int64_t i = 0; i < net.layer_count; i++) {
        const int64_t inputs = i == 0 ? FEATURES : sizes->width;
        const int64_t outputs = i == net.layer_count - 1 ? sizes->classes : sizes->width;
        kn_module *module = kn_module_new(layers, NULL, "SageLayer");
        net.layers[i].own = kn_linear_new(module, "own", inputs, outputs, NULL);
        net.layers[i].neighbours = kn_linear_new(module, "neighbours", inputs, outputs,
                                                 &(kn_linear_options){.no_bias = true});
    }
    kn_module_define(model, NULL, &net, sizeof net);
    return model;
}

static twin_batch graph_batch(feed *source, const twin_sizes *sizes, int64_t nodes) {
    twin_batch data = {.x = feed_floats(source, KN_SHAPE(nodes, FEATURES))};
    const kn_tensor ends =
        feed_integers(source, KN_SHAPE(2, EDGES_PER_NODE * nodes), FEED_ANY_INTEGER);
    data.extra = kn_remainder_scalar(ends, (double)nodes);
    data.y = feed_integers(source, KN_SHAPE(nodes), sizes->classes);
    return data;
}

static kn_tensor sage_loss(const kn_module *model, const twin_batch *data) {
    const sage *net = kn_module_data(model);
    const kn_tensor from = kn_select(data->extra, 0, 0), to = kn_select(data->extra, 0, 1);
    const kn_tensor counts = kn_index_add(kn_zeros(KN_SHAPE(kn_tensor_size(data->x, 0)), NULL), 0,
                                          to, kn_ones(kn_tensor_shape(to), NULL));
    const kn_tensor degrees = kn_unsqueeze(kn_clamp(counts, 1, INFINITY), 1);
    kn_tensor x = data->x;
    for (int64_t i = 0; i < net->layer_count; i++) {
        if (i > 0) x = kn_relu(x);
        const kn_tensor sums = kn_index_add(kn_zeros_like(x), 0, to, kn_index_select(x, 0, from));
        x = kn_add(kn_forward(net->layers[i].own, x),
                   kn_forward(net->layers[i].neighbours, kn_div(sums, degrees)));
    }
    return label_loss(x, data->y);
}

const twin_family sage_family = {"sage", sage_new, graph_batch, .loss = sage_loss};
