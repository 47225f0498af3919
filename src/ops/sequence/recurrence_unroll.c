/* Unrolls a recurrent layer over time. The loop is one composite, and so is backpropagation through
 * time, so recording a sequence costs the same whatever its length. */
#include "ops/sequence/recurrence.h"

/* The outputs, each for every step. An RNN has one, a GRU two and an LSTM three. SUMS is what goes
 * into an LSTM's gates, and a GRU's W_hh h + b_hh. */
enum { HIDDENS, SUMS, CELLS, MOST_OUTPUTS };

/* The inputs; one that a layer has no use for repeats HIDDEN. After them, the gradient's composite
 * has the outputs and then their gradients. Those of saved outputs give second derivatives. */
enum { FROM_INPUT, HIDDEN, CELL, WEIGHT, BIAS, IS_REAL, INPUT_COUNT };

/* The gradient's outputs: those of the first three inputs, and that of W_hh h + b_hh. */
enum { FROM_HIDDEN = CELL + 1, GRADIENT_COUNT };

enum { STEP_AXIS = 2 };

typedef struct loop {
    const kn_tensor *inputs;
    kn_recurrence kind;
    kn_dtype dtype;
    bool has_padding;
    int output_count;
    size_t steps;
} loop;

static int output_count_of(kn_recurrence kind) {
    return kind == KN_RECURRENCE_LSTM ? 3 : kind == KN_RECURRENCE_GRU ? 2 : 1;
}

static loop loop_of(const kn_composite_call *call) {
    const kn_recurrence kind = (kn_recurrence)call->settings[0];
    return (loop){.inputs = call->inputs,
                  .kind = kind,
                  .dtype = kn_tensor_dtype(call->inputs[FROM_INPUT]),
                  .has_padding = call->settings[1] != 0,
                  .output_count = output_count_of(kind),
                  .steps = (size_t)kn_tensor_size(call->inputs[FROM_INPUT], STEP_AXIS)};
}

static bool has_output(const loop *run, int output) {
    return output < run->output_count;
}

static kn_tensor at_step(const loop *run, int input, size_t step) {
    return kn_widened_or_absent(kn_select(run->inputs[input], STEP_AXIS, (int64_t)step));
}

/* Here and in `if_real`, an absent operand counts as zeros. */
static kn_tensor plus(kn_tensor a, kn_tensor b) {
    return kn_is_absent(a) ? b : kn_is_absent(b) ? a : kn_add(a, b);
}

static kn_tensor if_real(const loop *run, size_t step, kn_tensor real, kn_tensor padded) {
    if (!run->has_padding || (kn_is_absent(real) && kn_is_absent(padded))) return real;
    if (kn_is_absent(real)) real = kn_number_like(padded, 0);
    if (kn_is_absent(padded)) padded = kn_number_like(real, 0);
    return kn_where(kn_select(run->inputs[IS_REAL], STEP_AXIS, (int64_t)step), real, padded);
}

static kn_recurrent_state initial_state(const loop *run) {
    kn_recurrent_state state = {.hidden = kn_widened_or_absent(run->inputs[HIDDEN])};
    if (run->kind == KN_RECURRENCE_LSTM) state.cell = kn_widened_or_absent(run->inputs[CELL]);
    return state;
}

/* Joins [directions, batch, size] pieces, `each` for every step, into a sequence. One flat
 * concatenation lets the kernel of a step write its pieces in their final place. */
static kn_tensor sequence_of(const loop *run, const kn_tensor *pieces, size_t each) {
    const kn_shape piece = kn_tensor_shape(pieces[0]);
    return kn_reshape(
        kn_cat(pieces, run->steps * each, -1),
        KN_SHAPE(piece.dims[0], piece.dims[1], (int64_t)run->steps, piece.dims[2] * (int64_t)each));
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const loop run = loop_of(call);
    kn_tensor *pieces = kn_alloc(MOST_OUTPUTS * run.steps, sizeof *pieces);
    kn_recurrent_state state = initial_state(&run);
    for (size_t step = 0; pieces && step < run.steps; step++) {
        const kn_tensor product = kn_widened_or_absent(
            kn_product(kn_cast(state.hidden, run.dtype), run.inputs[WEIGHT], false, true));
        const kn_tensor from_input = at_step(&run, FROM_INPUT, step);
        const bool is_gru = run.kind == KN_RECURRENCE_GRU;
        const kn_tensor sums =
            kn_add(product, is_gru ? kn_widened_or_absent(run.inputs[BIAS]) : from_input);
        const kn_recurrent_state after =
            kn_apply_gates(run.kind, is_gru ? from_input : KN_ABSENT, sums, state).after;
        state.hidden = if_real(&run, step, after.hidden, state.hidden);
        state.cell = if_real(&run, step, after.cell, state.cell);
        pieces[HIDDENS * run.steps + step] = kn_cast(state.hidden, run.dtype);
        pieces[SUMS * run.steps + step] = sums;
        pieces[CELLS * run.steps + step] = state.cell;
    }
    for (int i = 0; i < run.output_count; i++)
        outputs[i] = pieces ? sequence_of(&run, pieces + (size_t)i * run.steps, 1) : kn_failed();
    kn_free(pieces);
}

/* In the gradient's composite: an output at a step, or its gradient; absent if there is none. */
static kn_tensor saved(const loop *run, int output, size_t step) {
    return has_output(run, output) ? at_step(run, INPUT_COUNT + output, step) : KN_ABSENT;
}

static kn_tensor gradient_of(const loop *run, int output, size_t step) {
    const int input = INPUT_COUNT + run->output_count + output;
    return has_output(run, output) ? at_step(run, input, step) : KN_ABSENT;
}

static kn_recurrent_state saved_state(const loop *run, size_t step) {
    const kn_tensor hidden = saved(run, HIDDENS, step);
    return (kn_recurrent_state){hidden, saved(run, CELLS, step)};
}

static kn_gate_values saved_values(const loop *run, size_t step) {
    kn_gate_values values = {0};
    if (has_output(run, SUMS)) {
        const kn_tensor from_input =
            run->kind == KN_RECURRENCE_GRU ? at_step(run, FROM_INPUT, step) : KN_ABSENT;
        const kn_recurrent_state before = step ? saved_state(run, step - 1) : initial_state(run);
        values = kn_apply_gates(run->kind, from_input, saved(run, SUMS, step), before);
    }
    values.after = saved_state(run, step);
    return values;
}

/* From the gradient of the state after a step to that of the state before it. Writes the step's
 * pieces of the two matmuls' gradients. */
static kn_recurrent_state step_back(const loop *run, size_t step, kn_recurrent_state after,
                                    kn_tensor *from_input, kn_tensor *from_hidden) {
    const int gates = kn_gate_count(run->kind);
    after.hidden = plus(after.hidden, gradient_of(run, HIDDENS, step));
    after.cell = plus(after.cell, gradient_of(run, CELLS, step));
    const kn_gate_values values = saved_values(run, step);
    const kn_gate_gradients g = kn_differentiate_gates(run->kind, &values, after);
    kn_tensor of_sums[KN_MAX_GATES] = {{0}};
    if (has_output(run, SUMS)) kn_chunk(gradient_of(run, SUMS, step), -1, of_sums, (size_t)gates);
    for (int i = 0; i < gates; i++) {
        const kn_tensor own = if_real(run, step, g.from_hidden[i], KN_ABSENT);
        from_input[i] = from_hidden[i] = kn_cast(plus(own, of_sums[i]), run->dtype);
        if (run->kind == KN_RECURRENCE_GRU)
            from_input[i] = kn_cast(if_real(run, step, g.from_input[i], KN_ABSENT), run->dtype);
    }
    const kn_tensor direct = if_real(run, step, g.before.hidden, after.hidden);
    const kn_tensor product = kn_widened_or_absent(
        kn_product(kn_cat(from_hidden, (size_t)gates, -1), run->inputs[WEIGHT], false, false));
    const kn_tensor hidden = plus(product, direct);
    return (kn_recurrent_state){hidden, if_real(run, step, g.before.cell, after.cell)};
}

static void decompose_gradient(const kn_composite_call *call, kn_tensor *outputs) {
    const loop run = loop_of(call);
    const size_t gates = (size_t)kn_gate_count(run.kind);
    kn_tensor *from_input = kn_alloc(2 * run.steps * gates, sizeof *from_input);
    if (!from_input) {
        for (int i = 0; i < GRADIENT_COUNT; i++) outputs[i] = kn_failed();
        return;
    }
    kn_tensor *from_hidden = from_input + run.steps * gates;
    kn_recurrent_state g = {0};
    for (size_t step = run.steps; step--;)
        g = step_back(&run, step, g, from_input + step * gates, from_hidden + step * gates);
    outputs[FROM_INPUT] = outputs[FROM_HIDDEN] = sequence_of(&run, from_input, gates);
    if (run.kind == KN_RECURRENCE_GRU) outputs[FROM_HIDDEN] = sequence_of(&run, from_hidden, gates);
    outputs[HIDDEN] = outputs[CELL] = kn_cast(g.hidden, run.dtype);
    if (run.kind == KN_RECURRENCE_LSTM) outputs[CELL] = kn_cast(g.cell, run.dtype);
    kn_free(from_input);
}

static kn_output_type type_of(kn_tensor x) {
    return (kn_output_type){kn_tensor_dtype(x), kn_tensor_shape(x)};
}

/* One matmul over all steps. */
static kn_tensor weight_gradient(const loop *run, kn_tensor hiddens, kn_tensor from_hidden) {
    const kn_tensor first = kn_unsqueeze(run->inputs[HIDDEN], STEP_AXIS);
    const kn_tensor parts[] = {first, kn_narrow(hiddens, STEP_AXIS, 0, (int64_t)run->steps - 1)};
    const kn_tensor before = kn_flatten(kn_cat(parts, 2, STEP_AXIS), 1, STEP_AXIS);
    return kn_product(kn_flatten(from_hidden, 1, STEP_AXIS), before, true, false);
}

static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    static const kn_composite definition = {.name = "recurrent layer gradient",
                                            .decompose = decompose_gradient};
    const loop run = loop_of(call);
    kn_tensor inputs[INPUT_COUNT + 2 * MOST_OUTPUTS], found[GRADIENT_COUNT];
    memcpy(inputs, call->inputs, INPUT_COUNT * sizeof *inputs);
    for (int i = 0; i < run.output_count; i++) {
        inputs[INPUT_COUNT + i] = outputs[i];
        inputs[INPUT_COUNT + run.output_count + i] =
            kn_is_absent(output_gradients[i]) ? kn_zeros_like(outputs[i]) : output_gradients[i];
    }
    const kn_output_type sequence = type_of(inputs[FROM_INPUT]), state = type_of(inputs[HIDDEN]);
    kn_apply_composite(
        &(kn_composite_use){.definition = &definition,
                            .inputs = inputs,
                            .input_count = INPUT_COUNT + 2 * run.output_count,
                            .settings = call->settings,
                            .setting_count = 2,
                            .output_count = GRADIENT_COUNT,
                            .types = (kn_output_type[]){sequence, state, state, sequence}},
        found);
    input_gradients[FROM_INPUT] = found[FROM_INPUT];
    input_gradients[HIDDEN] = found[HIDDEN];
    if (run.kind == KN_RECURRENCE_LSTM) input_gradients[CELL] = found[CELL];
    if (call->wanted & (1U << WEIGHT))
        input_gradients[WEIGHT] = weight_gradient(&run, outputs[HIDDENS], found[FROM_HIDDEN]);
    /* The backward sweep sums it to the bias's shape. */
    if (run.kind == KN_RECURRENCE_GRU)
        input_gradients[BIAS] = kn_flatten(found[FROM_HIDDEN], 1, STEP_AXIS);
}

kn_recurrent_state kn_unroll(const kn_unrolling *layer) {
    static const kn_composite definition = {
        .name = "recurrent layer", .decompose = decompose, .backward = backward};
    kn_tensor inputs[] = {layer->from_input, layer->initial.hidden, layer->initial.cell,
                          layer->weight,     layer->bias,           layer->is_real};
    for (int i = 0; i < INPUT_COUNT; i++) {
        if (kn_is_absent(inputs[i])) inputs[i] = inputs[HIDDEN];
    }
    const kn_output_type gates = type_of(inputs[FROM_INPUT]);
    kn_output_type types[] = {gates, gates, gates};
    types[HIDDENS].shape.dims[3] = types[CELLS].shape.dims[3] = kn_tensor_size(inputs[HIDDEN], -1);
    types[SUMS].dtype = types[CELLS].dtype = kn_compute_dtype(gates.dtype);
    kn_tensor outputs[MOST_OUTPUTS] = {{0}};
    kn_apply_composite(
        &(kn_composite_use){.definition = &definition,
                            .inputs = inputs,
                            .input_count = INPUT_COUNT,
                            .settings = (double[]){layer->kind, !kn_is_absent(layer->is_real)},
                            .setting_count = 2,
                            .output_count = output_count_of(layer->kind),
                            .types = types},
        outputs);
    if (layer->kind != KN_RECURRENCE_LSTM) return (kn_recurrent_state){.hidden = outputs[HIDDENS]};
    return (kn_recurrent_state){outputs[HIDDENS],
                                kn_cast(kn_select(outputs[CELLS], STEP_AXIS, -1), gates.dtype)};
}
