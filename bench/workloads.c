#include "workloads.h"

#include "models.h"

static kn_tensor normal(kn_shape shape) {
    return kn_random_normal(shape, 0, 1, NULL);
}

static batch labelled(kn_shape shape, int64_t items, int64_t classes) {
    const kn_tensor x = normal(shape);
    return (batch){x, kn_random_integers(KN_SHAPE(items), 0, classes, NULL)};
}

static batch mlp_batch(void) {
    return labelled(KN_SHAPE(32, 64), 32, 10);
}

static batch mnist_batch(void) {
    return labelled(KN_SHAPE(64, 1, 28, 28), 64, 10);
}

static batch cell_batch(void) {
    return labelled(KN_SHAPE(32, 16, 128), 16, 10);
}

static batch matmul_batch(void) {
    const kn_tensor x = normal(KN_SHAPE(1024, 1024));
    return (batch){x, normal(KN_SHAPE(1024, 1024))};
}

static batch gelu_batch(void) {
    return (batch){.x = normal(KN_SHAPE(1 << 24))};
}

static kn_tensor classify(const kn_module *model, batch data) {
    return kn_cross_entropy(kn_forward(model, data.x), data.y, NULL);
}

static kn_tensor multiply(const kn_module *model, batch data) {
    (void)model;
    return kn_matmul(data.x, data.y);
}

/* Op by op, as the peer has it, so that this times the fuser and not kn_gelu_tanh. */
static kn_tensor spelled_out_gelu(const kn_module *model, batch data) {
    (void)model;
    const kn_tensor x = data.x;
    const kn_tensor cubic = kn_mul(kn_mul(kn_mul_scalar(x, 0.044715), x), x);
    const kn_tensor gate = kn_tanh(kn_mul_scalar(kn_add(x, cubic), 0.7978845608));
    return kn_mul(kn_mul_scalar(x, 0.5), kn_add_scalar(gate, 1));
}

const workload workloads[] = {
    {"mlp", mlp_new, mlp_batch, classify, .trains = true},
    {"mnist", guide_cnn_new, mnist_batch, classify, .trains = true},
    {"cell", hand_written_cell_new, cell_batch, classify, .trains = true},
    {"matmul", NULL, matmul_batch, multiply, .trains = false},
    {"gelu", NULL, gelu_batch, spelled_out_gelu, .trains = false},
    {0},
};
