/* A recurrent layer over time. Its loop is one composite, and so is backpropagation through time,
 * which is written out so that each step's gates fuse with its matmul. */
#include "ops/loop/loop.h"
#include "ops/sequence/recurrence.h"
#include "ops/shape/slicing.h"

/* The tensors of KN_CLAIM_RECURRENCE and its gradient. The gradients of the saved outputs give
 * second derivatives. */
enum { FROM_INPUT, HIDDEN, CELL, WEIGHT, BIAS, IS_REAL, INPUT_COUNT };
enum { HIDDENS, SUMS, CELLS, MOST_OUTPUTS };
enum { OF_PRODUCT, OF_HIDDEN, OF_OTHER, MOST_GRADIENTS };

enum { STEP_AXIS = 2 };

typedef struct layer_run {
    const kn_tensor *inputs;
    kn_recurrence kind;
    kn_dtype dtype;
    bool has_padding;
    int output_count;
    int64_t steps;
    kn_open_loop loop;
    kn_loop_axis along;
} layer_run;

static layer_run run_of(const kn_composite_call *call) {
    const kn_recurrence kind = (kn_recurrence)call->settings[0];
    return (layer_run){.inputs = call->inputs,
                       .kind = kind,
                       .dtype = kn_tensor_dtype(call->inputs[FROM_INPUT]),
                       .has_padding = call->settings[1] != 0,
                       .output_count = kn_recurrence_output_count(kind),
                       .steps = kn_tensor_size(call->inputs[FROM_INPUT], STEP_AXIS)};
}

static void begin_loop(layer_run *run, const kn_composite_call *call, bool is_reversed) {
    run->along = (kn_loop_axis){STEP_AXIS, is_reversed};
    kn_loop_begin(&run->loop, call->definition->name, kn_tensor_device(run->inputs[HIDDEN]).id,
                  run->steps);
}

static bool has_output(const layer_run *run, int output) {
    return output < run->output_count;
}

static kn_tensor at_step(layer_run *run, kn_tensor sequence) {
    return kn_widened_or_absent(kn_loop_item(&run->loop, sequence, run->along));
}

/* Here and in `if_real`, an absent operand counts as zeros. */
static kn_tensor plus(kn_tensor a, kn_tensor b) {
    return kn_is_absent(a) ? b : kn_is_absent(b) ? a : kn_add(a, b);
}

static kn_tensor if_real(layer_run *run, kn_tensor real, kn_tensor padded) {
    if (!run->has_padding || (kn_is_absent(real) && kn_is_absent(padded))) return real;
    if (kn_is_absent(real)) real = kn_number_like(padded, 0);
    if (kn_is_absent(padded)) padded = kn_number_like(real, 0);
    return kn_where(at_step(run, run->inputs[IS_REAL]), real, padded);
}

static kn_tensor product_with_weight(const layer_run *run, kn_tensor x, bool transposes_weight) {
    return kn_widened_or_absent(kn_product(x, run->inputs[WEIGHT], false, transposes_weight));
}

/* The matmul reads the hidden state from a state of its own, in the weight's type, so that no
 * kernel has to round it first. */
static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    layer_run run = run_of(call);
    kn_open_loop *loop = &run.loop;
    const bool is_gru = run.kind == KN_RECURRENCE_GRU, has_cell = run.kind == KN_RECURRENCE_LSTM;
    const bool is_narrow = run.dtype != kn_compute_dtype(run.dtype);
    begin_loop(&run, call, false);
    kn_recurrent_state state = {.hidden =
                                    kn_loop_state(loop, kn_widened_or_absent(run.inputs[HIDDEN]))};
    if (has_cell) state.cell = kn_loop_state(loop, kn_widened_or_absent(run.inputs[CELL]));
    const kn_tensor narrow = is_narrow ? kn_loop_state(loop, run.inputs[HIDDEN]) : state.hidden;
    const kn_tensor from_input = at_step(&run, run.inputs[FROM_INPUT]);
    const kn_tensor sums = kn_add(product_with_weight(&run, narrow, true),
                                  is_gru ? kn_widened_or_absent(run.inputs[BIAS]) : from_input);
    kn_recurrent_state after =
        kn_apply_gates(run.kind, is_gru ? from_input : KN_ABSENT, sums, state).after;
    after.hidden = if_real(&run, after.hidden, state.hidden);
    after.cell = if_real(&run, after.cell, state.cell);
    const kn_tensor values[] = {kn_cast(after.hidden, run.dtype), sums, after.cell};
    kn_loop_carry(loop, state.hidden, after.hidden, NULL);
    if (has_cell) kn_loop_carry(loop, state.cell, after.cell, NULL);
    if (is_narrow) kn_loop_carry(loop, narrow, values[HIDDENS], NULL);
    for (int i = 0; i < run.output_count; i++)
        kn_loop_stack(loop, values[i], run.along, &outputs[i]);
    kn_loop_end(loop);
}

/* In the gradient's composite: an output at the step, or its gradient; absent if there is none. */
static kn_tensor saved(layer_run *run, int output) {
    return has_output(run, output) ? at_step(run, run->inputs[INPUT_COUNT + output]) : KN_ABSENT;
}

static kn_tensor gradient_of(layer_run *run, int output) {
    const int input = INPUT_COUNT + run->output_count + output;
    return has_output(run, output) ? at_step(run, run->inputs[input]) : KN_ABSENT;
}

/* The output at the step before, or at the first step the input `initial`. */
static kn_tensor saved_before(layer_run *run, int output, int initial) {
    if (!has_output(run, output)) return KN_ABSENT;
    kn_node *all = kn_input(run->loop.op, run->inputs[INPUT_COUNT + output]);
    if (!all) return kn_failed();
    const kn_tensor shifted = kn_sliced(KN_PADDED_SLICE, all, STEP_AXIS, -1, run->steps, 1);
    const kn_tensor steps = kn_positions(all->device, STEP_AXIS + 1, STEP_AXIS, run->steps);
    const kn_tensor is_first = at_step(run, kn_equal_scalar(steps, 0));
    return kn_where(is_first, kn_widened_or_absent(run->inputs[initial]), at_step(run, shifted));
}

static kn_gate_values saved_values(layer_run *run) {
    kn_gate_values values = {0};
    if (has_output(run, SUMS)) {
        const kn_tensor from_input =
            run->kind == KN_RECURRENCE_GRU ? at_step(run, run->inputs[FROM_INPUT]) : KN_ABSENT;
        const kn_tensor hidden = saved_before(run, HIDDENS, HIDDEN);
        const kn_recurrent_state before = {hidden, saved_before(run, CELLS, CELL)};
        values = kn_apply_gates(run->kind, from_input, saved(run, SUMS), before);
    }
    values.after.hidden = saved(run, HIDDENS);
    values.after.cell = saved(run, CELLS);
    return values;
}

/* From the gradient of the state after a step to that of the state before it, but for what flows
 * through W_hh. Sets the step's gradients of the two matmuls. */
static kn_recurrent_state step_back(layer_run *run, kn_recurrent_state after, kn_tensor *from_input,
                                    kn_tensor *from_hidden) {
    const size_t gates = (size_t)kn_gate_count(run->kind);
    after.hidden = plus(after.hidden, gradient_of(run, HIDDENS));
    after.cell = plus(after.cell, gradient_of(run, CELLS));
    const kn_gate_values values = saved_values(run);
    kn_gate_gradients g = kn_differentiate_gates(run->kind, &values, after);
    kn_tensor of_sums[KN_MAX_GATES] = {{0}};
    if (has_output(run, SUMS)) kn_chunk(gradient_of(run, SUMS), -1, of_sums, gates);
    for (size_t i = 0; i < gates; i++) {
        const kn_tensor own = if_real(run, g.from_hidden[i], KN_ABSENT);
        g.from_hidden[i] = kn_cast(plus(own, of_sums[i]), run->dtype);
        g.from_input[i] = kn_cast(if_real(run, g.from_input[i], KN_ABSENT), run->dtype);
    }
    *from_hidden = kn_cat(g.from_hidden, gates, -1);
    *from_input = kn_cat(g.from_input, gates, -1);
    const kn_tensor direct = if_real(run, g.before.hidden, after.hidden);
    return (kn_recurrent_state){direct, if_real(run, g.before.cell, after.cell)};
}

/* A trip begins with the matmul of the step after it, which takes its gates along as an epilogue.
 */
static void decompose_gradient(const kn_composite_call *call, kn_tensor *outputs) {
    layer_run run = run_of(call);
    kn_open_loop *loop = &run.loop;
    const bool is_gru = run.kind == KN_RECURRENCE_GRU, has_cell = run.kind == KN_RECURRENCE_LSTM;
    const kn_tensor zeros = kn_zeros_like(kn_widened_or_absent(run.inputs[HIDDEN]));
    begin_loop(&run, call, true);
    const kn_tensor later =
        kn_loop_state(loop, kn_zeros_like(kn_select(run.inputs[FROM_INPUT], STEP_AXIS, 0)));
    kn_recurrent_state carried = {0}, last = {0};
    if (is_gru || run.has_padding) carried.hidden = kn_loop_state(loop, zeros);
    if (has_cell) carried.cell = kn_loop_state(loop, zeros);
    const kn_tensor hidden = plus(product_with_weight(&run, later, false), carried.hidden);
    kn_tensor from_input, from_hidden, first;
    const kn_recurrent_state before =
        step_back(&run, (kn_recurrent_state){hidden, carried.cell}, &from_input, &from_hidden);
    kn_loop_carry(loop, later, from_hidden, &first);
    if (!kn_is_absent(carried.hidden))
        kn_loop_carry(loop, carried.hidden, before.hidden, &last.hidden);
    if (has_cell) kn_loop_carry(loop, carried.cell, before.cell, &last.cell);
    kn_loop_stack(loop, from_hidden, run.along, &outputs[OF_PRODUCT]);
    if (is_gru) kn_loop_stack(loop, from_input, run.along, &outputs[OF_OTHER]);
    kn_loop_end(loop);
    outputs[OF_HIDDEN] =
        kn_cast(plus(product_with_weight(&run, first, false), last.hidden), run.dtype);
    if (has_cell) outputs[OF_OTHER] = kn_cast(last.cell, run.dtype);
}

static kn_output_type type_of(kn_tensor x) {
    return (kn_output_type){kn_tensor_dtype(x), kn_tensor_shape(x)};
}

/* One matmul over all steps. */
static kn_tensor weight_gradient(const layer_run *run, kn_tensor hiddens, kn_tensor from_hidden) {
    const kn_tensor first = kn_unsqueeze(run->inputs[HIDDEN], STEP_AXIS);
    const kn_tensor parts[] = {first, kn_narrow(hiddens, STEP_AXIS, 0, run->steps - 1)};
    const kn_tensor before = kn_flatten(kn_cat(parts, 2, STEP_AXIS), 1, STEP_AXIS);
    return kn_product(kn_flatten(from_hidden, 1, STEP_AXIS), before, true, false);
}

static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    static const kn_composite definition = {.name = "recurrent layer gradient",
                                            .decompose = decompose_gradient,
                                            .claim = KN_CLAIM_RECURRENCE_GRADIENT};
    const layer_run run = run_of(call);
    const bool is_gru = run.kind == KN_RECURRENCE_GRU, has_cell = run.kind == KN_RECURRENCE_LSTM;
    kn_tensor inputs[INPUT_COUNT + 2 * MOST_OUTPUTS], found[MOST_GRADIENTS];
    memcpy(inputs, call->inputs, INPUT_COUNT * sizeof *inputs);
    for (int i = 0; i < run.output_count; i++) {
        inputs[INPUT_COUNT + i] = outputs[i];
        inputs[INPUT_COUNT + run.output_count + i] =
            kn_is_absent(output_gradients[i]) ? kn_zeros_like(outputs[i]) : output_gradients[i];
    }
    const kn_output_type sequence = type_of(inputs[FROM_INPUT]), state = type_of(inputs[HIDDEN]);
    kn_apply_composite(&(kn_composite_use){.definition = &definition,
                                           .inputs = inputs,
                                           .input_count = INPUT_COUNT + 2 * run.output_count,
                                           .settings = call->settings,
                                           .setting_count = 2,
                                           .output_count = OF_OTHER + (is_gru || has_cell),
                                           .types = (kn_output_type[]){sequence, state,
                                                                       is_gru ? sequence : state}},
                       found);
    input_gradients[FROM_INPUT] = found[is_gru ? OF_OTHER : OF_PRODUCT];
    input_gradients[HIDDEN] = found[OF_HIDDEN];
    if (has_cell) input_gradients[CELL] = found[OF_OTHER];
    if (call->wanted & (1U << WEIGHT))
        input_gradients[WEIGHT] = weight_gradient(&run, outputs[HIDDENS], found[OF_PRODUCT]);
    /* The backward sweep sums it to the bias's shape. */
    if (is_gru) input_gradients[BIAS] = kn_flatten(found[OF_PRODUCT], 1, STEP_AXIS);
}

kn_recurrent_state kn_run_recurrence(const kn_recurrent_sequence *layer) {
    static const kn_composite definition = {.name = "recurrent layer",
                                            .decompose = decompose,
                                            .backward = backward,
                                            .claim = KN_CLAIM_RECURRENCE};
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
                            .output_count = kn_recurrence_output_count(layer->kind),
                            .types = types},
        outputs);
    if (layer->kind != KN_RECURRENCE_LSTM) return (kn_recurrent_state){.hidden = outputs[HIDDENS]};
    return (kn_recurrent_state){outputs[HIDDENS],
                                kn_cast(kn_select(outputs[CELLS], STEP_AXIS, -1), gates.dtype)};
}
