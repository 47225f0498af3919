/* MobileNetV2. `width` is its stem's channels, 32 in the paper, and the others scale with it. */
#include "../models.h"
#include "families.h"
#include "parts.h"

enum { PAPER_WIDTH = 32, PAPER_LAST_WIDTH = 1280 };

static kn_tensor residual_forward(const void *data, kn_tensor x) {
    kn_module *const *body = data;
    return kn_add(x, kn_forward(*body, x));
}

static void add_block(kn_module *sequence, int64_t inputs, int64_t outputs, int64_t expansion,
                      int64_t stride) {
    const bool is_residual = stride == 1 && inputs == outputs;
    const int64_t hidden = expansion * inputs;
    kn_module *parent = is_residual ? kn_module_new(sequence, NULL, "Residual") : sequence;
    kn_module *body = kn_sequential_new(parent, is_residual ? "body" : NULL);
    if (expansion > 1) {
        add_conv_and_norm(body, inputs, hidden, 1, 1, 1);
        kn_activation_new(body, NULL, kn_relu6);
    }
    add_conv_and_norm(body, hidden, hidden, 3, stride, hidden);
    kn_activation_new(body, NULL, kn_relu6);
    add_conv_and_norm(body, hidden, outputs, 1, 1, 1);
    if (is_residual) kn_module_define(parent, residual_forward, &body, sizeof body);
}

static kn_module *mobilenet_new(const twin_sizes *sizes) {
    static const struct {
        int64_t expansion, channels, blocks, stride;
    } stages[] = {{1, 16, 1, 1}, {6, 24, 2, 2},  {6, 32, 3, 2}, {6, 64, 4, 2},
                  {6, 96, 3, 1}, {6, 160, 3, 2}, {6, 320, 1, 1}};
    kn_module *model = kn_sequential_new(KN_ROOT, "mobilenet");
    kn_module *layers = kn_sequential_new(model, "layers");
    int64_t inputs = sizes->width;
    add_conv_and_norm(layers, 3, inputs, 3, 2, 1);
    kn_activation_new(layers, NULL, kn_relu6);
    for (size_t stage = 0; stage < sizeof stages / sizeof *stages; stage++) {
        const int64_t outputs = stages[stage].channels * sizes->width / PAPER_WIDTH;
        for (int64_t i = 0; i < stages[stage].blocks; i++, inputs = outputs) {
            add_block(layers, inputs, outputs, stages[stage].expansion,
                      i ? 1 : stages[stage].stride);
        }
    }
    const int64_t last = PAPER_LAST_WIDTH * sizes->width / PAPER_WIDTH;
    add_conv_and_norm(layers, inputs, last, 1, 1, 1);
    kn_activation_new(layers, NULL, kn_relu6);
    kn_adaptive_avg_pool2d_new(layers, NULL, 1, 1);
    kn_flatten_new(layers, NULL, 1, -1);
    kn_linear_new(layers, NULL, last, sizes->classes, NULL);
    return model;
}

const twin_family mobilenet_family = {"mobilenet", mobilenet_new, labelled_images,
                                      .loss = classifier_loss};
