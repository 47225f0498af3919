/* The network, with its LSTM both built in and written op by op, and the SI-SNR that scores it. */
#include "network.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#define EPSILON 1e-8

static const kn_reduce_options keep = {.keep_dims = true};

/* ---- The LSTM, op by op. It computes what kn_forward does, with the same weights. ---- */

static kn_tensor weight_of(const kn_module *lstm, const char *role, int layer) {
    char name[32];
    snprintf(name, sizeof name, "%s_l%d", role, layer);
    return kn_module_variable(lstm, name);
}

static kn_tensor lstm_layer_by_hand(const kn_module *lstm, int layer, kn_tensor x) {
    const kn_tensor w_ih = weight_of(lstm, "weight_ih", layer),
                    w_hh = weight_of(lstm, "weight_hh", layer),
                    b_ih = weight_of(lstm, "bias_ih", layer),
                    b_hh = weight_of(lstm, "bias_hh", layer);
    if (kn_tensor_status(x) != KN_OK) return x;
    const int64_t steps = kn_tensor_size(x, 1);
    kn_tensor *outputs = calloc((size_t)steps, sizeof *outputs);
    if (!outputs) return kn_tensor_fail(KN_ERROR_MEMORY, "out of memory");

    kn_tensor h = kn_zeros(KN_SHAPE(kn_tensor_size(x, 0), kn_tensor_size(w_hh, 1)), NULL), c = h;
    for (int64_t t = 0; t < steps; t++) {
        kn_tensor gates[4];
        kn_chunk(kn_add(kn_linear(kn_select(x, 1, t), w_ih, b_ih), kn_linear(h, w_hh, b_hh)), 1,
                 gates, 4);
        c = kn_add(kn_mul(kn_sigmoid(gates[1]), c),
                   kn_mul(kn_sigmoid(gates[0]), kn_tanh(gates[2])));
        outputs[t] = h = kn_mul(kn_sigmoid(gates[3]), kn_tanh(c));
    }
    const kn_tensor y = kn_stack(outputs, (size_t)steps, 1);
    free(outputs);
    return y;
}

/* ---- The network: a gated encoder, a causal LSTM that estimates masks, a linear decoder. ---- */

typedef struct tasnet {
    kn_module *value, *gate, *norm, *lstm, *mask, *decoder;
    tasnet_sizes sizes;
} tasnet;

static kn_tensor run_lstm(const tasnet *net, kn_tensor x) {
    if (!net->sizes.op_by_op) return kn_forward(net->lstm, x);
    for (int layer = 0; layer < net->sizes.layers; layer++)
        x = lstm_layer_by_hand(net->lstm, layer, x);
    return x;
}

static kn_tensor tasnet_forward(const void *data, kn_tensor mixtures) {
    const tasnet *net = data;
    const int64_t batch = kn_tensor_size(mixtures, 0);
    kn_tensor segments = kn_reshape(mixtures, KN_SHAPE(batch, -1, net->sizes.segment));
    const kn_tensor loudness =
        kn_add_scalar(kn_sqrt(kn_sum(kn_square(segments), KN_AXES(-1), &keep)), EPSILON);
    segments = kn_div(segments, loudness);
    const kn_tensor weights = kn_mul(kn_relu(kn_forward(net->value, segments)),
                                     kn_sigmoid(kn_forward(net->gate, segments)));

    kn_tensor masks = kn_forward(net->mask, run_lstm(net, kn_forward(net->norm, weights)));
    masks = kn_softmax(kn_reshape(masks, KN_SHAPE(batch, -1, SPEAKERS, net->sizes.basis)), 2);

    kn_tensor voices = kn_forward(net->decoder, kn_mul(masks, kn_unsqueeze(weights, 2)));
    voices = kn_mul(voices, kn_unsqueeze(loudness, 2));
    return kn_flatten(kn_transpose(voices, 1, 2), 2, 3);
}

kn_module *tasnet_new(const tasnet_sizes *sizes) {
    const kn_linear_options plain = {.no_bias = true};
    kn_module *model = kn_module_new(KN_ROOT, "model", "TasNet");
    tasnet net = {.sizes = *sizes};
    net.value = kn_linear_new(model, "value", sizes->segment, sizes->basis, &plain);
    net.gate = kn_linear_new(model, "gate", sizes->segment, sizes->basis, &plain);
    net.norm = kn_layer_norm_new(model, "norm", KN_SHAPE(sizes->basis), NULL);
    net.lstm = kn_lstm_new(model, "lstm", sizes->basis, sizes->hidden,
                           &(kn_recurrent_options){.layers = sizes->layers, .batch_first = true});
    net.mask = kn_linear_new(model, "mask", sizes->hidden, (int64_t)SPEAKERS * sizes->basis, NULL);
    net.decoder = kn_linear_new(model, "decoder", sizes->basis, sizes->segment, &plain);
    kn_module_define(model, tasnet_forward, &net, sizeof net);
    return model;
}

/* ---- The score. ---- */

static kn_tensor centred(kn_tensor x) {
    return kn_sub(x, kn_mean(x, KN_AXES(-1), &keep));
}

static kn_tensor energy(kn_tensor x) {
    return kn_add_scalar(kn_sum(kn_square(x), KN_AXES(-1), &keep), EPSILON);
}

/* The signal is the part of an estimate that lies along its voice, and the noise is the rest. */
static kn_tensor si_snr(kn_tensor estimates, kn_tensor voices) {
    const kn_tensor overlap = kn_sum(kn_mul(estimates, voices), KN_AXES(-1), &keep);
    const kn_tensor signal = kn_mul(voices, kn_div(overlap, energy(voices)));
    const kn_tensor ratio = kn_div(energy(signal), energy(kn_sub(estimates, signal)));
    return kn_mean(kn_mul_scalar(kn_log(ratio), 10 / log(10)), KN_AXES(1, 2), NULL);
}

kn_tensor best_si_snr(kn_tensor estimates, kn_tensor voices) {
    estimates = centred(estimates);
    voices = centred(voices);
    return kn_maximum(si_snr(estimates, voices), si_snr(estimates, kn_flip(voices, KN_AXES(1))));
}
