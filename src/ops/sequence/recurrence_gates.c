/* The gates of RNN, LSTM and GRU: the elementwise part of one time step, and its gradient. */
#include "ops/sequence/recurrence.h"

enum { LSTM_INPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_OUTPUT };
enum { GRU_RESET, GRU_UPDATE, GRU_CANDIDATE };

static kn_tensor one_minus(kn_tensor x) {
    return kn_sub(kn_number_like(x, 1), x);
}

static kn_tensor through_sigmoid(kn_tensor g, kn_tensor y) {
    return kn_mul(g, kn_mul(y, one_minus(y)));
}

static kn_tensor through_tanh(kn_tensor g, kn_tensor y) {
    return kn_mul(g, one_minus(kn_square(y)));
}

static void apply_lstm(kn_gate_values *step, kn_tensor sum) {
    kn_tensor *gates = step->gates;
    kn_chunk(sum, -1, gates, 4);
    for (int i = 0; i < 4; i++)
        gates[i] = i == LSTM_CANDIDATE ? kn_tanh(gates[i]) : kn_sigmoid(gates[i]);
    const kn_tensor kept = kn_mul(gates[LSTM_FORGET], step->before.cell);
    step->after.cell = kn_add(kept, kn_mul(gates[LSTM_INPUT], gates[LSTM_CANDIDATE]));
    step->after.hidden = kn_mul(gates[LSTM_OUTPUT], kn_tanh(step->after.cell));
}

static void apply_gru(kn_gate_values *step, kn_tensor from_input, kn_tensor from_hidden) {
    kn_tensor *gates = step->gates, x[3], h[3];
    kn_chunk(from_input, -1, x, 3);
    kn_chunk(from_hidden, -1, h, 3);
    gates[GRU_RESET] = kn_sigmoid(kn_add(x[GRU_RESET], h[GRU_RESET]));
    gates[GRU_UPDATE] = kn_sigmoid(kn_add(x[GRU_UPDATE], h[GRU_UPDATE]));
    step->recurrent_candidate = h[GRU_CANDIDATE];
    const kn_tensor candidate = gates[GRU_CANDIDATE] =
        kn_tanh(kn_add(x[GRU_CANDIDATE], kn_mul(gates[GRU_RESET], h[GRU_CANDIDATE])));
    step->after.hidden =
        kn_add(candidate, kn_mul(gates[GRU_UPDATE], kn_sub(step->before.hidden, candidate)));
}

kn_gate_values kn_apply_gates(kn_recurrence kind, kn_tensor from_input, kn_tensor from_hidden,
                              kn_recurrent_state before) {
    kn_gate_values step = {.before = before};
    if (kind == KN_RECURRENCE_GRU) {
        apply_gru(&step, from_input, from_hidden);
        return step;
    }
    const kn_tensor sum = kn_is_absent(from_input) ? from_hidden : kn_add(from_hidden, from_input);
    if (kind == KN_RECURRENCE_LSTM)
        apply_lstm(&step, sum);
    else
        step.after.hidden = kind == KN_RECURRENCE_RELU ? kn_relu(sum) : kn_tanh(sum);
    return step;
}

static void differentiate_lstm(kn_gate_gradients *result, const kn_gate_values *step,
                               kn_recurrent_state g) {
    const kn_tensor *gates = step->gates, squashed = kn_tanh(step->after.cell);
    const kn_tensor cell =
        kn_add(g.cell, through_tanh(kn_mul(g.hidden, gates[LSTM_OUTPUT]), squashed));
    kn_tensor *parts = result->from_input;
    parts[LSTM_INPUT] = through_sigmoid(kn_mul(cell, gates[LSTM_CANDIDATE]), gates[LSTM_INPUT]);
    parts[LSTM_FORGET] = through_sigmoid(kn_mul(cell, step->before.cell), gates[LSTM_FORGET]);
    parts[LSTM_CANDIDATE] = through_tanh(kn_mul(cell, gates[LSTM_INPUT]), gates[LSTM_CANDIDATE]);
    parts[LSTM_OUTPUT] = through_sigmoid(kn_mul(g.hidden, squashed), gates[LSTM_OUTPUT]);
    result->before.cell = kn_mul(cell, gates[LSTM_FORGET]);
}

static void differentiate_gru(kn_gate_gradients *result, const kn_gate_values *step, kn_tensor g) {
    const kn_tensor *gates = step->gates;
    kn_tensor *parts = result->from_input;
    parts[GRU_CANDIDATE] =
        through_tanh(kn_mul(g, one_minus(gates[GRU_UPDATE])), gates[GRU_CANDIDATE]);
    parts[GRU_UPDATE] = through_sigmoid(
        kn_mul(g, kn_sub(step->before.hidden, gates[GRU_CANDIDATE])), gates[GRU_UPDATE]);
    parts[GRU_RESET] =
        through_sigmoid(kn_mul(parts[GRU_CANDIDATE], step->recurrent_candidate), gates[GRU_RESET]);
    result->before.hidden = kn_mul(g, gates[GRU_UPDATE]);
}

kn_gate_gradients kn_differentiate_gates(kn_recurrence kind, const kn_gate_values *step,
                                         kn_recurrent_state after_gradient) {
    kn_gate_gradients result = {0};
    const kn_tensor g = after_gradient.hidden, y = step->after.hidden;
    switch (kind) {
    case KN_RECURRENCE_TANH: result.from_input[0] = through_tanh(g, y); break;
    case KN_RECURRENCE_RELU:
        result.from_input[0] = kn_where(kn_less_equal_scalar(y, 0), kn_number_like(g, 0), g);
        break;
    case KN_RECURRENCE_LSTM: differentiate_lstm(&result, step, after_gradient); break;
    case KN_RECURRENCE_GRU: differentiate_gru(&result, step, g); break;
    }
    memcpy(result.from_hidden, result.from_input, sizeof result.from_hidden);
    if (kind == KN_RECURRENCE_GRU)
        result.from_hidden[GRU_CANDIDATE] =
            kn_mul(result.from_input[GRU_CANDIDATE], step->gates[GRU_RESET]);
    return result;
}

/* The inputs of a cell's composite. MEMORY is the part of the state that the gates read directly:
 * an LSTM's cell, or a GRU's hidden. The gradient's composite has the outputs' gradients too. */
enum { FROM_INPUT, FROM_HIDDEN, MEMORY, INPUT_COUNT };
enum { HIDDEN_GRADIENT = INPUT_COUNT, CELL_GRADIENT, MOST_GRADIENT_INPUTS };

static kn_recurrence kind_of(const kn_composite_call *call) {
    return (kn_recurrence)call->settings[0];
}

static kn_gate_values step_of(const kn_composite_call *call) {
    const kn_tensor memory = kn_widened_or_absent(call->inputs[MEMORY]);
    return kn_apply_gates(kind_of(call), kn_widened_or_absent(call->inputs[FROM_INPUT]),
                          kn_widened_or_absent(call->inputs[FROM_HIDDEN]),
                          (kn_recurrent_state){memory, memory});
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_dtype dtype = kn_tensor_dtype(call->inputs[MEMORY]);
    const kn_recurrent_state after = step_of(call).after;
    outputs[0] = kn_cast(after.hidden, dtype);
    if (kind_of(call) == KN_RECURRENCE_LSTM) outputs[1] = kn_cast(after.cell, dtype);
}

static kn_tensor joined(kn_tensor *parts, int count, kn_dtype dtype) {
    for (int i = 0; i < count; i++) parts[i] = kn_cast(parts[i], dtype);
    return kn_cat(parts, (size_t)count, -1);
}

static void decompose_gradient(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_recurrence kind = kind_of(call);
    const kn_dtype dtype = kn_tensor_dtype(call->inputs[MEMORY]);
    const kn_gate_values step = step_of(call);
    kn_recurrent_state after = {.hidden = kn_widened_or_absent(call->inputs[HIDDEN_GRADIENT])};
    if (kind == KN_RECURRENCE_LSTM) after.cell = kn_widened_or_absent(call->inputs[CELL_GRADIENT]);
    kn_gate_gradients g = kn_differentiate_gates(kind, &step, after);
    outputs[FROM_INPUT] = outputs[FROM_HIDDEN] = joined(g.from_input, kn_gate_count(kind), dtype);
    if (kind == KN_RECURRENCE_GRU)
        outputs[FROM_HIDDEN] = joined(g.from_hidden, kn_gate_count(kind), dtype);
    outputs[MEMORY] = kn_cast(kind == KN_RECURRENCE_GRU ? g.before.hidden : g.before.cell, dtype);
}

static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    static const kn_composite definition = {.name = "recurrent cell gradient",
                                            .decompose = decompose_gradient};
    kn_tensor inputs[MOST_GRADIENT_INPUTS];
    kn_output_type types[INPUT_COUNT];
    int count = 0;
    for (; count < INPUT_COUNT; count++) {
        inputs[count] = call->inputs[count];
        types[count] =
            (kn_output_type){kn_tensor_dtype(inputs[count]), kn_tensor_shape(inputs[count])};
    }
    for (int i = 0; i < 1 + (kind_of(call) == KN_RECURRENCE_LSTM); i++)
        inputs[count++] =
            kn_is_absent(output_gradients[i]) ? kn_zeros_like(outputs[i]) : output_gradients[i];
    kn_apply_composite(&(kn_composite_use){.definition = &definition,
                                           .inputs = inputs,
                                           .input_count = count,
                                           .settings = call->settings,
                                           .setting_count = 1,
                                           .output_count = INPUT_COUNT,
                                           .types = types},
                       input_gradients);
}

kn_recurrent_state kn_gated_step(kn_recurrence kind, kn_tensor from_input, kn_tensor from_hidden,
                                 kn_recurrent_state before) {
    static const kn_composite definition = {
        .name = "recurrent cell", .decompose = decompose, .backward = backward};
    if (kn_gate_count(kind) == 1)
        return kn_apply_gates(kind, from_input, from_hidden, before).after;
    const bool has_cell = kind == KN_RECURRENCE_LSTM;
    const kn_tensor inputs[] = {from_input, from_hidden, has_cell ? before.cell : before.hidden};
    const kn_shape shape = kn_tensor_shape(before.hidden);
    kn_tensor outputs[2] = {{0}};
    kn_apply_composite(&(kn_composite_use){.definition = &definition,
                                           .inputs = inputs,
                                           .input_count = INPUT_COUNT,
                                           .settings = (double[]){kind},
                                           .setting_count = 1,
                                           .output_count = 1 + has_cell,
                                           .shape = &shape},
                       outputs);
    return (kn_recurrent_state){outputs[0], outputs[1]};
}
