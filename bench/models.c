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
