/* Constructors of RNN, LSTM and GRU layers and cells, with PyTorch's parameter names and shapes. */
#include "nn/recurrent.h"

#include <math.h>
#include <stdio.h>

#define MAX_WIDTH ((int64_t)1 << 24)
#define MAX_LAYERS 4096
#define TEXT_CAPACITY 128

static const char *const kind_names[] = {[KN_RECURRENCE_TANH] = "RNN",
                                         [KN_RECURRENCE_RELU] = "RNN",
                                         [KN_RECURRENCE_LSTM] = "LSTM",
                                         [KN_RECURRENCE_GRU] = "GRU"};

static kn_status check(const char *op, const kn_recurrent_module *net, bool wants_relu) {
    if (KN_MIN(net->inputs, net->hidden) < 1 || KN_MAX(net->inputs, net->hidden) > MAX_WIDTH)
        return kn_report(op, KN_ERROR_ARGUMENT, "the sizes %lld and %lld must be from 1 to 2^24",
                         (long long)net->inputs, (long long)net->hidden);
    if (net->layers < 1 || net->layers > MAX_LAYERS)
        return kn_report(op, KN_ERROR_ARGUMENT, "there are %d layers, but must be from 1 to %d",
                         net->layers, MAX_LAYERS);
    if (!(net->dropout >= 0 && net->dropout <= 1))
        return kn_report(op, KN_ERROR_ARGUMENT, "the dropout is %g, but must be from 0 to 1",
                         net->dropout);
    if (wants_relu && net->kind != KN_RECURRENCE_RELU)
        return kn_report(op, KN_ERROR_ARGUMENT, "only an RNN can have ReLU");
    return KN_OK;
}

static void add_parameters(kn_module *module, const kn_recurrent_module *net, int layer,
                           const char *suffix, const kn_tensor_options *place) {
    const int64_t rows = kn_gate_count(net->kind) * net->hidden;
    const int64_t inputs = layer ? net->directions * net->hidden : net->inputs;
    const struct {
        const char *name;
        kn_shape shape;
    } roles[KN_RECURRENT_ROLE_COUNT] = {
        [KN_WEIGHT_IH] = {"weight_ih", KN_SHAPE(rows, inputs)},
        [KN_WEIGHT_HH] = {"weight_hh", KN_SHAPE(rows, net->hidden)},
        [KN_BIAS_IH] = {"bias_ih", KN_SHAPE(rows)},
        [KN_BIAS_HH] = {"bias_hh", KN_SHAPE(rows)},
    };
    const double bound = 1 / sqrt((double)net->hidden);
    for (kn_recurrent_role role = 0; role < KN_RECURRENT_ROLE_COUNT; role++) {
        if (!kn_has_role(net, role)) continue;
        char name[TEXT_CAPACITY];
        snprintf(name, sizeof name, "%s%s", roles[role].name, suffix);
        const kn_scope scope = kn_scope_open();
        kn_module_add_parameter(module, name,
                                kn_random_uniform(roles[role].shape, -bound, bound, place));
        kn_scope_close(scope);
    }
}

typedef struct cell_request {
    const char *op;
    kn_recurrence kind;
    bool is_cell;
    int64_t inputs, hidden;
} cell_request;

static kn_module *build(kn_module *parent, const char *name, cell_request asked,
                        const kn_recurrent_options *options) {
    const kn_recurrent_options chosen = options ? *options : (kn_recurrent_options){0};
    const bool has_relu = chosen.relu && asked.kind == KN_RECURRENCE_TANH;
    kn_recurrent_module net = {.kind = has_relu ? KN_RECURRENCE_RELU : asked.kind,
                               .inputs = asked.inputs,
                               .hidden = asked.hidden,
                               .layers = chosen.layers ? chosen.layers : 1,
                               .directions = 1 + chosen.bidirectional,
                               .has_bias = !chosen.no_bias,
                               .is_batch_first = chosen.batch_first,
                               .dropout = chosen.dropout};
    char text[TEXT_CAPACITY];
    snprintf(text, sizeof text, "%s%s(%lld, %lld%s)", kind_names[net.kind],
             asked.is_cell ? "Cell" : "", (long long)net.inputs, (long long)net.hidden,
             has_relu ? ", relu" : "");
    kn_module *module = kn_module_new(parent, name, text);
    if (!module) return NULL;
    net.module = module;
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    if (check(asked.op, &net, chosen.relu) != KN_OK) kn_module_fail(module);
    for (int i = 0; !module->error && i < net.layers * net.directions; i++) {
        const int layer = i / net.directions;
        snprintf(text, sizeof text, "_l%d%s", layer, i % net.directions ? "_reverse" : "");
        add_parameters(module, &net, layer, asked.is_cell ? "" : text,
                       &(kn_tensor_options){chosen.dtype, chosen.device});
    }
    kn_scope_close(scope);
    kn_module_define(module, asked.is_cell ? kn_recurrent_cell_output : kn_recurrent_layer_output,
                     &net, sizeof net);
    return kn_module_finish(module);
}

static kn_module *build_cell(kn_module *parent, const char *name, cell_request asked,
                             const kn_recurrent_cell_options *options) {
    const kn_recurrent_cell_options chosen = options ? *options : (kn_recurrent_cell_options){0};
    return build(parent, name, asked,
                 &(kn_recurrent_options){.no_bias = chosen.no_bias,
                                         .relu = chosen.relu,
                                         .dtype = chosen.dtype,
                                         .device = chosen.device});
}

#define CONSTRUCTORS(word, kind)                                                                   \
    kn_module *kn_##word##_new(kn_module *parent, const char *name, int64_t inputs,                \
                               int64_t hidden, const kn_recurrent_options *options) {              \
        return build(parent, name, (cell_request){__func__, kind, false, inputs, hidden},          \
                     options);                                                                     \
    }                                                                                              \
    kn_module *kn_##word##_cell_new(kn_module *parent, const char *name, int64_t inputs,           \
                                    int64_t hidden, const kn_recurrent_cell_options *options) {    \
        return build_cell(parent, name, (cell_request){__func__, kind, true, inputs, hidden},      \
                          options);                                                                \
    }

CONSTRUCTORS(rnn, KN_RECURRENCE_TANH)
CONSTRUCTORS(lstm, KN_RECURRENCE_LSTM)
CONSTRUCTORS(gru, KN_RECURRENCE_GRU)
