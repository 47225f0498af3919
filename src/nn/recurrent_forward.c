/* The forward pass of recurrent layers and cells: shapes, stacked layers, directions and padding.
 * The loop over time is in ops/sequence. Inside, a sequence is [batch, steps, features]. */
#include "nn/recurrent.h"

static const char layer_op[] = "kn_recurrent_forward", cell_op[] = "kn_recurrent_step";

static kn_tensor parameter(const kn_recurrent_module *net, int layer, int direction,
                           kn_recurrent_role role) {
    if (!kn_has_role(net, role)) return KN_ABSENT;
    int count = 0, place = 0;
    for (kn_recurrent_role each = 0; each < KN_RECURRENT_ROLE_COUNT; each++) {
        if (each == role) place = count;
        count += kn_has_role(net, each);
    }
    const int index = (layer * net->directions + direction) * count + place;
    return net->module->members.items[index].variable;
}

/* Checks that `node` has the type and device that the module computes with. */
static bool check_place(const char *op, const kn_recurrent_module *net, const char *what,
                        const kn_node *node) {
    const kn_node *weight = kn_input(op, kn_autocast_narrow(parameter(net, 0, 0, KN_WEIGHT_IH)));
    if (!weight || !kn_same_device(op, weight, node)) return false;
    if (node->dtype == weight->dtype) return true;
    kn_report(op, KN_ERROR_TYPE, "%s is %s, but the weights are %s; use kn_cast", what,
              kn_dtype_name(node->dtype), kn_dtype_name(weight->dtype));
    return false;
}

/* `x` has this rank or one more, which is the batch. */
static const kn_node *checked_input(const char *op, const kn_recurrent_module *net, kn_tensor x,
                                    int rank) {
    const kn_node *node = kn_input(op, x);
    if (!node || !check_place(op, net, "the input", node)) return NULL;
    const int found = node->shape->count;
    if (found >= rank && found <= rank + 1 && node->shape->items[found - 1] == net->inputs)
        return node;
    kn_report(op, KN_ERROR_SHAPE,
              "the input has shape %s, but must have %d or %d axes, the last of size %lld",
              KN_NODE_SHAPE_TEXT(node), rank, rank + 1, (long long)net->inputs);
    return NULL;
}

/* Checks the state against `shape`, and fills in zeros for what is absent. */
static bool complete_state(const char *op, const kn_recurrent_module *net, const kn_node *input,
                           kn_shape shape, kn_recurrent_state *state) {
    const bool has_cell = net->kind == KN_RECURRENCE_LSTM;
    if (!has_cell && !kn_is_absent(state->cell)) {
        if (kn_input(op, state->cell)) kn_report(op, KN_ERROR_ARGUMENT, "only an LSTM has a cell");
        return false;
    }
    const kn_tensor_options place = kn_options_like(input, input->dtype);
    for (int i = 0; i < 1 + has_cell; i++) {
        kn_tensor *part = i ? &state->cell : &state->hidden;
        const char *what = i ? "the cell state" : "the hidden state";
        *part = kn_is_absent(*part) ? kn_zeros(shape, &place) : kn_autocast_narrow(*part);
        const kn_node *node = kn_input(op, *part);
        if (!node || !check_place(op, net, what, node)) return false;
        if (kn_shape_equal(kn_ints_shape(node->shape), shape)) continue;
        kn_report(op, KN_ERROR_SHAPE, "%s has shape %s, but must have %s for an input of %s", what,
                  KN_NODE_SHAPE_TEXT(node), KN_SHAPE_TEXT(shape), KN_NODE_SHAPE_TEXT(input));
        return false;
    }
    return true;
}

/* Applies a function of a tensor and an axis to the parts that are present. */
static kn_recurrent_state reshaped(kn_tensor (*change)(kn_tensor, int), kn_recurrent_state state,
                                   int axis) {
    state.hidden = change(state.hidden, axis);
    if (!kn_is_absent(state.cell)) state.cell = change(state.cell, axis);
    return state;
}

/* A layer's parameters of one role, [directions, ...]. */
static kn_tensor stacked(const kn_recurrent_module *net, int layer, kn_recurrent_role role) {
    kn_tensor parts[2];
    for (int i = 0; i < net->directions; i++)
        parts[i] = kn_autocast_narrow(parameter(net, layer, i, role));
    return kn_stack(parts, (size_t)net->directions, 0);
}

/* [directions, batch, steps, ...], with the steps reversed for the backward direction. */
static kn_tensor as_read(const kn_recurrent_module *net, kn_tensor sequence) {
    if (net->directions == 1) return kn_unsqueeze(sequence, 0);
    return kn_stack((kn_tensor[]){sequence, kn_flip(sequence, KN_AXES(1))}, 2, 0);
}

static kn_tensor side_by_side(const kn_recurrent_module *net, kn_tensor read) {
    if (net->directions == 1) return kn_squeeze(read, 0);
    const kn_tensor parts[] = {kn_select(read, 0, 0), kn_flip(kn_select(read, 0, 1), KN_AXES(1))};
    return kn_cat(parts, 2, -1);
}

static kn_tensor without_padding(kn_tensor sequence, kn_tensor is_real) {
    if (kn_is_absent(is_real)) return sequence;
    return kn_where(is_real, sequence, kn_number_like(sequence, 0));
}

static kn_recurrent_result run_layer(const kn_recurrent_module *net, int layer, kn_tensor x,
                                     kn_tensor is_real, kn_recurrent_state initial) {
    const kn_shape shape = kn_tensor_shape(x);
    const int64_t gates = kn_gate_count(net->kind) * net->hidden;
    kn_recurrent_sequence loop = {.kind = net->kind, .weight = stacked(net, layer, KN_WEIGHT_HH)};
    /* One matmul projects the input of all steps. */
    kn_tensor from_input = kn_product(kn_flatten(as_read(net, x), 1, 2),
                                      stacked(net, layer, KN_WEIGHT_IH), false, true);
    if (net->has_bias) {
        kn_tensor bias = kn_unsqueeze(stacked(net, layer, KN_BIAS_IH), 1);
        const kn_tensor recurrent_bias = kn_unsqueeze(stacked(net, layer, KN_BIAS_HH), 1);
        if (net->kind == KN_RECURRENCE_GRU)
            loop.bias = recurrent_bias;
        else
            bias = kn_add(bias, recurrent_bias);
        from_input = kn_add(from_input, bias);
    } else if (net->kind == KN_RECURRENCE_GRU) {
        loop.bias = kn_number_like(x, 0);
    }
    loop.from_input =
        kn_reshape(from_input, KN_SHAPE(net->directions, shape.dims[0], shape.dims[1], gates));
    if (!kn_is_absent(is_real)) loop.is_real = as_read(net, is_real);
    const int64_t first = (int64_t)layer * net->directions;
    loop.initial.hidden = kn_narrow(initial.hidden, 0, first, net->directions);
    if (!kn_is_absent(initial.cell))
        loop.initial.cell = kn_narrow(initial.cell, 0, first, net->directions);
    const kn_recurrent_state found = kn_run_recurrence(&loop);
    return (kn_recurrent_result){side_by_side(net, found.hidden),
                                 {kn_select(found.hidden, 2, -1), found.cell}};
}

static kn_recurrent_result failed_result(void) {
    const kn_tensor failed = kn_failed();
    return (kn_recurrent_result){failed, {failed, failed}};
}

static kn_recurrent_result run_layers(const kn_recurrent_module *net, kn_tensor x,
                                      kn_tensor is_real, kn_recurrent_state initial) {
    kn_shape shape = kn_tensor_shape(x);
    if (shape.dims[1] == 0) {
        shape.dims[2] = net->directions * net->hidden;
        return (kn_recurrent_result){kn_reshape(x, shape), initial};
    }
    const size_t layers = (size_t)net->layers;
    kn_tensor *hiddens = kn_alloc(2 * layers, sizeof *hiddens);
    if (!hiddens) return failed_result();
    kn_tensor *cells = hiddens + layers;
    /* Padding may hold anything, and 0 times NaN would reach a weight's gradient. */
    x = without_padding(x, is_real);
    for (int layer = 0; layer < net->layers; layer++) {
        if (layer && net->dropout > 0) x = kn_dropout(x, net->dropout);
        const kn_recurrent_result own = run_layer(net, layer, x, is_real, initial);
        x = own.output;
        hiddens[layer] = own.state.hidden;
        cells[layer] = own.state.cell;
    }
    kn_recurrent_result result = {without_padding(x, is_real),
                                  {.hidden = kn_cat(hiddens, layers, 0)}};
    if (!kn_is_absent(initial.cell)) result.state.cell = kn_cat(cells, layers, 0);
    kn_free(hiddens);
    return result;
}

/* [batch, steps, 1]: true for the steps that are not padding. */
static kn_tensor real_steps(kn_tensor lengths, const kn_shape *batch, int64_t steps) {
    const kn_node *node = kn_input(layer_op, lengths);
    if (!node) return kn_failed();
    if (!kn_shape_equal(kn_ints_shape(node->shape), *batch))
        return KN_REFUSE(layer_op, KN_ERROR_SHAPE, "the lengths have shape %s, but must have %s",
                         KN_NODE_SHAPE_TEXT(node), KN_SHAPE_TEXT(*batch));
    const kn_shape column = KN_SHAPE(node->shape->product, 1, 1);
    const kn_tensor positions = kn_positions(node->device, 3, 1, steps);
    lengths = kn_checked_argument(layer_op, "lengths", lengths, steps + 1);
    return kn_less(positions, kn_reshape(lengths, column));
}

static kn_recurrent_result forward(const kn_recurrent_module *net, kn_tensor x,
                                   kn_recurrent_forward_options given) {
    x = kn_autocast_narrow(x);
    const kn_node *input = checked_input(layer_op, net, x, 2);
    if (!input) return failed_result();
    const bool has_batch = input->shape->count == 3, swaps = has_batch && !net->is_batch_first;
    const int64_t steps = input->shape->items[has_batch && !swaps];
    const int64_t rows = (int64_t)net->layers * net->directions;
    const kn_shape batch = {has_batch, {has_batch ? input->shape->items[swaps] : 0}};
    const kn_shape state =
        has_batch ? KN_SHAPE(rows, batch.dims[0], net->hidden) : KN_SHAPE(rows, net->hidden);
    if (!complete_state(layer_op, net, input, state, &given.initial)) return failed_result();
    const kn_tensor is_real =
        kn_is_absent(given.lengths) ? KN_ABSENT : real_steps(given.lengths, &batch, steps);
    if (!kn_is_absent(is_real) && !kn_input(layer_op, is_real)) return failed_result();

    if (swaps) x = kn_transpose(x, 0, 1);
    kn_recurrent_result result = has_batch ? run_layers(net, x, is_real, given.initial)
                                           : run_layers(net, kn_unsqueeze(x, 0), is_real,
                                                        reshaped(kn_unsqueeze, given.initial, 1));
    if (swaps) result.output = kn_transpose(result.output, 0, 1);
    if (has_batch) return result;
    return (kn_recurrent_result){kn_squeeze(result.output, 0),
                                 reshaped(kn_squeeze, result.state, 1)};
}

static kn_recurrent_state step(const kn_recurrent_module *net, kn_tensor x,
                               kn_recurrent_state state) {
    x = kn_autocast_narrow(x);
    const kn_node *input = checked_input(cell_op, net, x, 1);
    if (!input) return failed_result().state;
    kn_shape shape = kn_ints_shape(input->shape);
    shape.dims[shape.rank - 1] = net->hidden;
    if (!complete_state(cell_op, net, input, shape, &state)) return failed_result().state;
    const kn_tensor from_input =
        kn_linear(x, parameter(net, 0, 0, KN_WEIGHT_IH), parameter(net, 0, 0, KN_BIAS_IH));
    const kn_tensor from_hidden = kn_linear(state.hidden, parameter(net, 0, 0, KN_WEIGHT_HH),
                                            parameter(net, 0, 0, KN_BIAS_HH));
    return kn_gated_step(net->kind, from_input, from_hidden, state);
}

kn_tensor kn_recurrent_layer_output(const void *data, kn_tensor x) {
    return forward(data, x, (kn_recurrent_forward_options){0}).output;
}

kn_tensor kn_recurrent_cell_output(const void *data, kn_tensor x) {
    return step(data, x, (kn_recurrent_state){0}).hidden;
}

static bool check_module(const char *op, const kn_module *module, kn_forward_function function) {
    if (kn_module_status(module) != KN_OK) return false;
    if (module->forward == function) return true;
    kn_report(op, KN_ERROR_ARGUMENT, "%s is a %s, not a recurrent %s", module->path, module->type,
              function == kn_recurrent_cell_output ? "cell" : "layer");
    return false;
}

static kn_recurrent_result leave(kn_scope scope, kn_recurrent_result result) {
    kn_tensor parts[] = {result.output, result.state.hidden, result.state.cell};
    const size_t first = kn_is_absent(result.output), end = 3 - kn_is_absent(result.state.cell);
    kn_scope_return_many(scope, parts + first, end - first);
    return (kn_recurrent_result){parts[0], {parts[1], parts[2]}};
}

kn_recurrent_result kn_recurrent_forward(const kn_module *layer, kn_tensor x,
                                         const kn_recurrent_forward_options *options) {
    if (!check_module(__func__, layer, kn_recurrent_layer_output)) return failed_result();
    const kn_scope scope = kn_module_enter(layer);
    return leave(scope,
                 forward(layer->data, x, options ? *options : (kn_recurrent_forward_options){0}));
}

kn_recurrent_state kn_recurrent_step(const kn_module *cell, kn_tensor x, kn_recurrent_state state) {
    if (!check_module(__func__, cell, kn_recurrent_cell_output)) return failed_result().state;
    const kn_scope scope = kn_module_enter(cell);
    return leave(scope, (kn_recurrent_result){.state = step(cell->data, x, state)}).state;
}
