/* ONNX's RNN, LSTM and GRU, and ONNX Runtime's DynamicQuantizeLSTM. A layer that PyTorch has too
 * runs as Kiln's own recurrence; one with peepholes, clipping, other activations, integer weights
 * or very few steps is a scan of plain ops. */
#include "onnx/ops/nn/named_activation.h"
#include "onnx/ops/quantized/quantized.h"
#include "onnx/run/plan_loop.h"
#include "ops/linalg/integer_product.h"
#include "ops/sequence/recurrence.h"

#define MAX_STEPS INT32_MAX

enum {
    X,
    W,
    R,
    B,
    LENGTHS,
    INITIAL_HIDDEN,
    INITIAL_CELL,
    PEEPHOLES,
    W_SCALE,
    W_ZERO,
    R_SCALE,
    R_ZERO
};

/* The variant of DynamicQuantizeLSTM; those of the others are their kn_recurrence. */
#define QUANTIZED_LSTM (-1)

/* One direction of a layer. Gates are in ONNX's order: i, o, f, c or z, r, h. */
typedef struct layer {
    kn_recurrence kind;
    int64_t batch, steps, hidden;
    double clip; /* 0 for none */
    bool couples_gates, resets_after_product, has_usual_functions;
    kn_onnx_activation functions[3];
    kn_tensor x, is_real;                       /* [batch, steps, ...], in the order of reading */
    kn_onnx_affine input_weight, hidden_weight; /* [out, in]; or with a scale, integers [in, out] */
    kn_tensor input_bias, hidden_bias, peepholes;
    kn_recurrent_state initial;
} layer;

/* activation_alpha and activation_beta are consumed in order by the functions that take them. */
static void read_functions(kn_onnx_call *call, layer *layers, size_t directions) {
    const kn_recurrence kind = layers->kind;
    const size_t each = kind == KN_RECURRENCE_LSTM ? 3 : kind == KN_RECURRENCE_GRU ? 2 : 1;
    const kn_onnx_strings names = kn_onnx_string_list(call, "activations");
    const kn_onnx_floats alphas = kn_onnx_float_list(call, "activation_alpha");
    const kn_onnx_floats betas = kn_onnx_float_list(call, "activation_beta");
    if (names.count && names.count != each * directions && names.count != each * 2) {
        kn_onnx_invalid(call, "it lists %zu activations, not %zu", names.count, each * directions);
        return;
    }
    for (size_t i = 0, alpha = 0, beta = 0; i < each * directions; i++) {
        const char *usual = each > 1 && i % each == 0 ? "Sigmoid" : "Tanh";
        const kn_onnx_activation *found =
            kn_onnx_find_activation(names.count ? names.items[i] : usual);
        if (!found) {
            kn_onnx_invalid(call, "activation %zu has an unknown name", i);
            return;
        }
        layer *own = &layers[i / each];
        kn_onnx_activation *f = &own->functions[i % each];
        *f = *found;
        if (f->parameters > 0 && alpha < alphas.count) f->alpha = alphas.items[alpha++];
        if (f->parameters > 1 && beta < betas.count) f->beta = betas.items[beta++];
        own->has_usual_functions &=
            strcmp(f->name, usual) == 0 || (each == 1 && f->kind == KN_ONNX_RELU);
    }
}

static kn_tensor part(const layer *l, kn_tensor x, int axis, int gate) {
    return kn_narrow(x, axis, gate * l->hidden, l->hidden);
}

/* Gate number `index`, with its peephole connection if `cell` is present. */
static kn_tensor gate(const layer *l, int function, kn_tensor sums, int index, kn_tensor cell) {
    kn_tensor x = part(l, sums, 1, index);
    if (!kn_is_absent(cell) && !kn_is_absent(l->peepholes))
        x = kn_add(x, kn_mul(part(l, l->peepholes, 0, index), cell));
    return kn_onnx_activate(&l->functions[function],
                            l->clip > 0 ? kn_clamp(x, -l->clip, l->clip) : x);
}

static kn_tensor projected(kn_tensor x, const kn_onnx_affine *weight, kn_tensor bias) {
    if (kn_is_absent(weight->scale)) return kn_linear(x, weight->values, bias);
    const kn_onnx_affine a = kn_onnx_quantize_dynamically(kn_cast(x, KN_F32));
    const kn_tensor sums = kn_integer_matmul(a.values, a.zero, weight->values, weight->zero);
    return kn_add(kn_mul(kn_cast(sums, KN_F32), kn_mul(a.scale, weight->scale)), bias);
}

static kn_recurrent_state next_state(const layer *l, kn_tensor from_input, kn_recurrent_state s) {
    const kn_tensor from_hidden = projected(s.hidden, &l->hidden_weight, l->hidden_bias);
    const kn_tensor sums = kn_add(from_input, from_hidden), none = KN_ABSENT;
    const kn_tensor first = gate(l, 0, sums, 0, s.cell);
    if (l->kind == KN_RECURRENCE_TANH) return (kn_recurrent_state){.hidden = first};
    if (l->kind == KN_RECURRENCE_LSTM) {
        const kn_tensor forget =
            l->couples_gates ? kn_rsub_scalar(first, 1) : gate(l, 0, sums, 2, s.cell);
        const kn_tensor cell =
            kn_add(kn_mul(forget, s.cell), kn_mul(first, gate(l, 1, sums, 3, none)));
        return (kn_recurrent_state){
            kn_mul(gate(l, 0, sums, 1, cell), kn_onnx_activate(&l->functions[2], cell)), cell};
    }
    const kn_tensor reset = gate(l, 0, sums, 1, none);
    const kn_tensor recalled =
        l->resets_after_product
            ? kn_mul(reset, part(l, from_hidden, 1, 2))
            : kn_linear(kn_mul(reset, s.hidden), part(l, l->hidden_weight.values, 0, 2),
                        part(l, l->hidden_bias, 0, 2));
    const kn_tensor candidate = gate(l, 1, kn_add(part(l, from_input, 1, 2), recalled), 0, none);
    return (kn_recurrent_state){.hidden = kn_lerp(candidate, s.hidden, first)};
}

/* The states are the hidden one and an LSTM's cell; the items, the step's share of the input's
 * matmul and whether the step is real. */
static void step(void *user, kn_tensor *states, const kn_tensor *items, kn_tensor *outputs) {
    const layer *l = user;
    const bool has_cell = l->kind == KN_RECURRENCE_LSTM;
    const kn_recurrent_state next =
        next_state(l, items[0], (kn_recurrent_state){states[0], has_cell ? states[1] : KN_ABSENT});
    for (int i = 0; i <= has_cell; i++) {
        /* Autocast may have widened it. */
        const kn_tensor x = kn_cast(i ? next.cell : next.hidden, kn_tensor_dtype(states[i]));
        states[i] = kn_is_absent(l->is_real) ? x : kn_where(items[1], x, states[i]);
    }
    outputs[0] = states[0];
}

static kn_tensor unrolled(layer *l, kn_tensor *states, const kn_tensor *sequences, size_t count) {
    kn_tensor hiddens[KN_ONNX_MIN_TRIPS], items[2] = {{0}};
    for (int64_t i = 0; i < l->steps; i++) {
        for (size_t j = 0; j < count; j++) items[j] = kn_select(sequences[j], 1, i);
        step(l, states, items, &hiddens[i]);
    }
    return kn_stack(hiddens, (size_t)l->steps, 1);
}

/* This and run_whole give `hidden` after every step, [batch, steps, hidden], and `cell` after the
 * last. */
static kn_recurrent_state run_as_scan(layer *l) {
    const kn_tensor sequences[] = {projected(l->x, &l->input_weight, l->input_bias), l->is_real};
    kn_tensor states[] = {l->initial.hidden, l->initial.cell}, hiddens;
    const kn_scan_tensors tensors = {states,    l->kind == KN_RECURRENCE_LSTM ? 2 : 1,
                                     sequences, kn_is_absent(l->is_real) ? 1 : 2,
                                     &hiddens,  1};
    if (l->steps < KN_ONNX_MIN_TRIPS)
        hiddens = unrolled(l, states, sequences, tensors.sequence_count);
    else
        kn_scan(step, l, &tensors, &(kn_scan_options){.axis = 1});
    return (kn_recurrent_state){hiddens, states[1]};
}

static kn_tensor in_kiln_order(const layer *l, kn_tensor x, int axis) {
    static const int lstm[] = {0, 2, 3, 1}, gru[] = {1, 0, 2};
    const int count = kn_gate_count(l->kind);
    if (count == 1) return x;
    kn_tensor parts[KN_MAX_GATES];
    for (int i = 0; i < count; i++) parts[i] = part(l, x, axis, count == 4 ? lstm[i] : gru[i]);
    return kn_cat(parts, (size_t)count, axis);
}

static kn_tensor as_one_direction(kn_tensor x) {
    return kn_is_absent(x) ? x : kn_unsqueeze(x, 0);
}

/* Reordering copies, so it is done to the weight or to the product, whichever is smaller. */
static kn_tensor input_gates(const layer *l, kn_tensor bias) {
    const kn_tensor weight = l->input_weight.values;
    if (l->batch * l->steps < kn_tensor_size(weight, 1))
        return in_kiln_order(l, kn_linear(l->x, weight, bias), 2);
    return kn_linear(l->x, in_kiln_order(l, weight, 0), in_kiln_order(l, bias, 0));
}

static kn_recurrent_state run_whole(const layer *l) {
    const bool is_gru = l->kind == KN_RECURRENCE_GRU;
    const kn_tensor bias = is_gru ? l->input_bias : kn_add(l->input_bias, l->hidden_bias);
    const kn_recurrent_sequence loop = {
        l->functions[0].kind == KN_ONNX_RELU ? KN_RECURRENCE_RELU : l->kind,
        as_one_direction(input_gates(l, bias)),
        as_one_direction(in_kiln_order(l, l->hidden_weight.values, 0)),
        is_gru ? kn_reshape(in_kiln_order(l, l->hidden_bias, 0), KN_SHAPE(1, 1, -1)) : KN_ABSENT,
        as_one_direction(l->is_real),
        {as_one_direction(l->initial.hidden), as_one_direction(l->initial.cell)}};
    const kn_recurrent_state found = kn_run_recurrence(&loop);
    return (kn_recurrent_state){kn_squeeze(found.hidden, 0), kn_is_absent(loop.initial.cell)
                                                                 ? KN_ABSENT
                                                                 : kn_squeeze(found.cell, 0)};
}

/* One direction's slice of an input, in the type of the sequence; zeros if it is omitted. */
static kn_tensor share_of(kn_onnx_call *call, const layer *l, int index, kn_shape shape, int axis,
                          int direction) {
    const kn_dtype dtype = kn_tensor_dtype(l->x);
    const bool is_required = index == W || index == R;
    const kn_tensor whole = is_required || kn_onnx_has_input(call, index)
                                ? kn_cast(kn_onnx_shaped_input(call, index, shape), dtype)
                                : kn_zeros(shape, KN_ONNX_PLACE(call, dtype));
    return kn_select(whole, axis, direction);
}

/* One direction's scales or zero points: one, or one for each of the weight's columns. */
static kn_tensor setting_of(kn_onnx_call *call, int index, const kn_shape *weight, int direction) {
    const bool is_per_column = kn_onnx_input_shape(call, index).rank == 2;
    const kn_shape shape = {1 + is_per_column, {weight->dims[0], weight->dims[2]}};
    return kn_select(kn_onnx_shaped_input(call, index, shape), 0, direction);
}

/* One direction's W or R. `shape` is [directions, out, in]. */
static kn_onnx_affine weight_of(kn_onnx_call *call, const layer *l, int index, kn_shape shape,
                                int direction) {
    if (kn_onnx_row(call)->variant != QUANTIZED_LSTM)
        return (kn_onnx_affine){.values = share_of(call, l, index, shape, 0, direction)};
    const int scale = index == W ? W_SCALE : R_SCALE, zero = index == W ? W_ZERO : R_ZERO;
    shape = KN_SHAPE(shape.dims[0], shape.dims[2], shape.dims[1]);
    kn_onnx_affine weight = {kn_select(kn_onnx_shaped_input(call, index, shape), 0, direction),
                             setting_of(call, scale, &shape, direction),
                             setting_of(call, zero, &shape, direction)};
    if (kn_onnx_is_known_zero(kn_onnx_operand(call, zero))) weight.zero = KN_ABSENT;
    return weight;
}

static void read_direction(kn_onnx_call *call, layer *l, int i, int count, bool is_batch_first) {
    const int64_t rows = kn_gate_count(l->kind) * l->hidden;
    l->input_weight = weight_of(call, l, W, KN_SHAPE(count, rows, kn_tensor_size(l->x, 2)), i);
    l->hidden_weight = weight_of(call, l, R, KN_SHAPE(count, rows, l->hidden), i);
    const kn_tensor biases = share_of(call, l, B, KN_SHAPE(count, 2 * rows), 0, i);
    l->input_bias = kn_narrow(biases, 0, 0, rows);
    l->hidden_bias = kn_narrow(biases, 0, rows, rows);
    const kn_shape state = is_batch_first ? KN_SHAPE(l->batch, count, l->hidden)
                                          : KN_SHAPE(count, l->batch, l->hidden);
    l->initial.hidden = share_of(call, l, INITIAL_HIDDEN, state, is_batch_first, i);
    if (l->kind != KN_RECURRENCE_LSTM) return;
    l->initial.cell = share_of(call, l, INITIAL_CELL, state, is_batch_first, i);
    if (kn_onnx_has_input(call, PEEPHOLES))
        l->peepholes = share_of(call, l, PEEPHOLES, KN_SHAPE(count, 3 * l->hidden), 0, i);
}

static kn_tensor without_padding(const layer *l, kn_tensor x) {
    return kn_is_absent(l->is_real) ? x : kn_where(l->is_real, x, kn_number_like(x, 0));
}

static layer read_layer(kn_onnx_call *call, bool is_batch_first) {
    const kn_shape shape = kn_onnx_ranked_shape(call, X, 3, 3);
    const kn_tensor x = kn_autocast_narrow(kn_onnx_floating_input(call, X));
    const int variant = kn_onnx_row(call)->variant;
    const bool is_quantized = variant == QUANTIZED_LSTM;
    const int64_t hidden = kn_onnx_int(
        call, "hidden_size", kn_onnx_ranked_shape(call, R, 3, 3).dims[is_quantized ? 1 : 2]);
    layer l = {.kind = is_quantized ? KN_RECURRENCE_LSTM : (kn_recurrence)variant,
               .batch = shape.dims[!is_batch_first],
               .steps = shape.dims[is_batch_first],
               .hidden = kn_onnx_within(call, "hidden_size", hidden, 1, 1 << 24),
               .clip = kn_onnx_float(call, "clip", 0),
               .couples_gates = kn_onnx_flag(call, "input_forget", false),
               .resets_after_product = kn_onnx_int(call, "linear_before_reset", 0) != 0,
               .has_usual_functions = true,
               .x = is_batch_first ? x : kn_transpose(x, 0, 1)};
    if (kn_onnx_has(call, "clip") && !(l.clip > 0)) kn_onnx_invalid(call, "clip must be positive");
    if (l.steps < 1 || l.steps > MAX_STEPS)
        kn_onnx_unsupported(call, "%lld steps, not 1 to %d", (long long)l.steps, MAX_STEPS);
    if (!kn_onnx_has_input(call, LENGTHS) || call->error) return l;
    const kn_tensor lengths =
        kn_checked_indices("sequence_lens", kn_onnx_shaped_input(call, LENGTHS, KN_SHAPE(l.batch)),
                           l.steps + 1, (kn_optional){0});
    l.is_real = kn_less(kn_positions(kn_tensor_device(x).id, 3, 1, l.steps),
                        kn_reshape(lengths, KN_SHAPE(l.batch, 1, 1)));
    l.x = without_padding(&l, l.x);
    return l;
}

static kn_tensor recur(kn_onnx_call *call) {
    enum { FORWARD, REVERSE, BOTH };
    const int direction = KN_ONNX_CHOICE(call, "direction", "forward", "reverse", "bidirectional");
    const int count = direction == BOTH ? 2 : 1;
    const bool is_batch_first = kn_onnx_flag(call, "layout", false);
    const layer common = read_layer(call, is_batch_first);
    layer layers[] = {common, common};
    read_functions(call, layers, (size_t)count);
    kn_tensor sequences[2], hiddens[2], cells[2];
    for (int i = 0; i < count; i++) {
        layer *l = &layers[i];
        read_direction(call, l, i, count, is_batch_first);
        if (call->error) return kn_onnx_failed(call);
        const bool reverses = direction == REVERSE || i == 1;
        if (reverses) l->x = kn_flip(l->x, KN_AXES(1));
        if (reverses && !kn_is_absent(l->is_real)) l->is_real = kn_flip(l->is_real, KN_AXES(1));
        const bool is_usual = l->has_usual_functions && l->clip == 0 && !l->couples_gates &&
                              kn_is_absent(l->peepholes) && kn_is_absent(l->input_weight.scale) &&
                              (l->kind != KN_RECURRENCE_GRU || l->resets_after_product);
        const kn_recurrent_state found =
            is_usual && l->steps >= KN_ONNX_MIN_TRIPS ? run_whole(l) : run_as_scan(l);
        hiddens[i] = kn_select(found.hidden, 1, -1);
        cells[i] = found.cell;
        sequences[i] = without_padding(l, found.hidden);
        if (reverses) sequences[i] = kn_flip(sequences[i], KN_AXES(1));
    }
    kn_onnx_set_output(call, 1, kn_stack(hiddens, (size_t)count, is_batch_first));
    if (common.kind == KN_RECURRENCE_LSTM)
        kn_onnx_set_output(call, 2, kn_stack(cells, (size_t)count, is_batch_first));
    const kn_tensor y = kn_stack(sequences, (size_t)count, 2);
    return is_batch_first ? y : kn_movedim(y, 0, 2);
}

#define STATES (KN_INPUT(INITIAL_HIDDEN) | KN_INPUT(INITIAL_CELL))
#define LIMITS "No steps."

const kn_onnx_operator kn_onnx_recurrent_operators[] = {
    {"RNN", 7, .run = recur, .settings = STATES, .limits = LIMITS, .variant = KN_RECURRENCE_TANH},
    {"LSTM", 7, .run = recur, .settings = STATES, .limits = LIMITS, .variant = KN_RECURRENCE_LSTM},
    {"GRU", 7, .run = recur, .settings = STATES, .limits = LIMITS, .variant = KN_RECURRENCE_GRU},
    {KN_MICROSOFT "DynamicQuantizeLSTM", 1, .run = recur,
     .settings = STATES | KN_INPUT(W_SCALE) | KN_INPUT(R_SCALE), .limits = LIMITS,
     .variant = QUANTIZED_LSTM},
    {0}};
