/* DLRM: 26 embedding tables of `classes` rows and 13 dense features, whose pairwise products
 * predict a click. It trains with Adagrad. */
#include "families.h"
#include "parts.h"

enum { TABLES = 26, FEATURES = 13, VECTORS = TABLES + 1, PAIRS = VECTORS * (VECTORS - 1) / 2 };

typedef struct dlrm {
    kn_module *tables[TABLES], *bottom, *top;
    kn_tensor pairs; /* the flat places below the diagonal of a square of VECTORS */
} dlrm;

static kn_module *mlp_of(kn_module *parent, const char *name, kn_shape widths) {
    kn_module *layers = kn_sequential_new(parent, name);
    for (int i = 1; i < widths.rank; i++) {
        if (i > 1) kn_activation_new(layers, NULL, kn_relu);
        kn_linear_new(layers, NULL, widths.dims[i - 1], widths.dims[i], NULL);
    }
    return layers;
}

static kn_tensor places_below_diagonal(void) {
    int64_t places[PAIRS], count = 0;
    for (int row = 0; row < VECTORS; row++) {
        for (int column = 0; column < row; column++) places[count++] = row * VECTORS + column;
    }
    return kn_from_i64(places, KN_SHAPE(PAIRS), NULL);
}

static kn_module *dlrm_new(const twin_sizes *sizes) {
    const int64_t width = sizes->width, hidden = sizes->hidden;
    kn_module *model = kn_module_new(KN_ROOT, "dlrm", "Dlrm");
    kn_module *tables = kn_module_new(model, "tables", "ModuleList");
    dlrm net;
    for (int i = 0; i < TABLES; i++)
        net.tables[i] = small_embedding_new(tables, NULL, sizes->classes, width);
    kn_module *dense = kn_module_new(model, "dense", "Interaction");
    net.bottom = mlp_of(dense, "bottom", KN_SHAPE(FEATURES, hidden, hidden / 2, width));
    net.top = mlp_of(dense, "top", KN_SHAPE(width + PAIRS, hidden, hidden / 2, 1));
    net.pairs = kn_module_add_buffer(dense, "pairs", places_below_diagonal());
    kn_module_define(model, NULL, &net, sizeof net);
    return model;
}

static twin_batch clicks(feed *source, const twin_sizes *sizes, int64_t size) {
    (void)size;
    twin_batch data = {.x = feed_floats(source, KN_SHAPE(sizes->batch, FEATURES))};
    data.extra = feed_integers(source, KN_SHAPE(TABLES, sizes->batch), sizes->classes);
    data.y = feed_integers(source, KN_SHAPE(sizes->batch, 1), 2);
    return data;
}

static kn_tensor dlrm_loss(const kn_module *model, const twin_batch *data) {
    const dlrm *net = kn_module_data(model);
    kn_tensor vectors[VECTORS] = {kn_relu(kn_forward(net->bottom, data->x))};
    for (int i = 0; i < TABLES; i++)
        vectors[i + 1] = kn_forward(net->tables[i], kn_select(data->extra, 0, i));
    const kn_tensor stacked = kn_stack(vectors, VECTORS, 1);
    const kn_tensor products = kn_flatten(kn_matmul(stacked, kn_transpose(stacked, 1, 2)), 1, 2);
    const kn_tensor features[] = {vectors[0], kn_index_select(products, 1, net->pairs)};
    const kn_tensor logits = kn_forward(net->top, kn_cat(features, 2, 1));
    return kn_binary_cross_entropy_with_logits(logits, kn_cast(data->y, KN_F32), NULL);
}

static kn_optimizer *adagrad_new(const kn_module *model) {
    return kn_adagrad_new(model, &(kn_adagrad_options){.learning_rate = 1e-3});
}

const twin_family dlrm_family = {"dlrm", dlrm_new, clicks, dlrm_loss, adagrad_new};
