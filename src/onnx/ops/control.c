/* ONNX's control flow: If, Loop, Scan and SequenceMap. Conditions are evaluated on the host, so
 * only the branch that is taken is recorded. A loop that cannot be one of the plan is unrolled. */
#include "onnx/run/iteration.h"
#include "onnx/run/plan_loop.h"

/* The subgraph in attribute `name`. NULL means that the call has failed. */
static const kn_onnx_graph *graph_of(kn_onnx_call *call, const char *name, int inputs,
                                     int outputs) {
    const kn_onnx_attribute *attribute = kn_onnx_attribute_of(call, name, KN_ATTRIBUTE_GRAPH);
    if (attribute && attribute->graph->input_count == inputs &&
        attribute->graph->output_count == outputs)
        return call->error ? NULL : attribute->graph;
    kn_onnx_invalid(call, "it needs a %s with %d inputs and %d outputs", name, inputs, outputs);
    return NULL;
}

static kn_tensor branch(kn_onnx_call *call) {
    const bool holds = kn_onnx_int_of(call, kn_onnx_input_value(call, 0));
    const kn_onnx_graph *taken =
        graph_of(call, holds ? "then_branch" : "else_branch", 0, call->output_count);
    if (!taken || kn_onnx_run_graph(call->run, taken) != KN_OK) return kn_onnx_failed(call);
    for (int i = 0; i < call->output_count; i++)
        kn_onnx_set_output_value(call, i, &call->run->slots[taken->outputs[i]]);
    return KN_ABSENT;
}

/* Stacks one output of every iteration. With no iterations, the type and sizes are those that the
 * body declares. */
static kn_tensor stacked(kn_onnx_call *call, const kn_tensor *parts, size_t rounds, int64_t axis,
                         const kn_onnx_port *port) {
    if (rounds)
        return kn_stack(parts, rounds, kn_onnx_axis(call, axis, kn_tensor_rank(*parts) + 1));
    kn_shape shape = port->shape;
    shape.rank = KN_MAX(shape.rank, 0);
    for (int i = 0; i < shape.rank; i++) shape.dims[i] = KN_MAX(shape.dims[i], 0);
    const int place = kn_onnx_axis(call, axis, shape.rank + 1);
    return kn_narrow(kn_unsqueeze(kn_zeros(shape, KN_ONNX_PLACE(call, port->dtype)), place), place,
                     0, 0);
}

/* What a Loop's body gets as its condition. */
static kn_onnx_value true_like(const kn_onnx_call *call, const kn_onnx_value *condition) {
    static const int64_t yes = 1;
    const kn_shape single = {0};
    return kn_onnx_host_value(KN_BOOL, kn_onnx_has_input(call, 1) ? &condition->shape : &single,
                              &yes);
}

static bool goes_on(kn_onnx_call *call, const kn_onnx_value *condition) {
    return !kn_onnx_has_input(call, 1) || kn_onnx_int_of(call, condition);
}

/* Here and below, loop-carried value 0 is the condition. If it is false, `limit` is 0. */
static bool loop_in_plan(kn_onnx_call *call, const kn_onnx_graph *body,
                         const kn_onnx_value *carried, int states, int64_t limit) {
    const kn_onnx_value condition = true_like(call, carried);
    const kn_tensor *results =
        kn_onnx_try_plan_loop(call, &(kn_onnx_plan_loop){body, limit, states, carried + 1,
                                                         &condition, kn_onnx_has_input(call, 1)});
    for (int i = 0; results && i < call->output_count; i++) kn_onnx_set_output(call, i, results[i]);
    return results != NULL;
}

static void loop_by_steps(kn_onnx_call *call, const kn_onnx_graph *body, kn_onnx_value *carried,
                          int states, int64_t limit) {
    kn_onnx_iteration iteration = kn_onnx_begin_iteration(call, body, carried, states + 1);
    kn_onnx_value *slots = call->run->slots;
    for (int64_t round = 0; round < limit && (!round || goes_on(call, carried)); round++) {
        const int64_t number = round;
        slots[body->inputs[0]] = kn_onnx_host_value(KN_I64, &(kn_shape){0}, &number);
        slots[body->inputs[1]] = true_like(call, carried);
        for (int i = 1; i <= states; i++) slots[body->inputs[i + 1]] = carried[i];
        if (!kn_onnx_iterate(&iteration)) break;
    }
    size_t rounds;
    const kn_tensor *results = kn_onnx_end_iteration(&iteration, &rounds);
    for (int i = 0; results && i < call->output_count; i++) {
        if (i < states)
            kn_onnx_set_output_value(call, i, &carried[i + 1]);
        else
            kn_onnx_set_output(call, i,
                               stacked(call, results + (size_t)(i - states) * rounds, rounds, 0,
                                       &body->output_ports[i + 1]));
    }
}

static kn_tensor loop(kn_onnx_call *call) {
    const int states = call->input_count - 2;
    if (states < 0 || states > call->output_count)
        return kn_onnx_invalid(call, "it has too few inputs or outputs");
    const kn_onnx_graph *body = graph_of(call, "body", states + 2, call->output_count + 1);
    const int64_t asked = kn_onnx_input_int(call, 0, INT64_MAX);
    kn_onnx_value *carried = kn_onnx_scratch(call, (size_t)states + 1, sizeof *carried);
    if (!body || !carried) return kn_onnx_failed(call);
    for (int i = 0; i <= states; i++) carried[i] = *kn_onnx_input_value(call, i + 1);
    if (!kn_onnx_has_input(call, 1) && !kn_onnx_has_input(call, 0))
        return kn_onnx_invalid(call, "it would never end");
    const int64_t limit = asked > 0 && goes_on(call, carried) ? asked : 0;
    if (!loop_in_plan(call, body, carried, states, limit))
        loop_by_steps(call, body, carried, states, limit);
    return KN_ABSENT;
}

static int64_t item_or_zero(kn_onnx_call *call, const char *name, int index) {
    const kn_onnx_ints list = kn_onnx_int_list(call, name);
    return (size_t)index < list.count ? list.items[index] : 0;
}

/* Puts the scanned inputs in the order of reading along axis 0, and gives their length. */
static int64_t line_up(kn_onnx_call *call, kn_onnx_value *sequences, int count) {
    const char *directions = call->opset < 9 ? "directions" : "scan_input_directions";
    int64_t length = 0;
    for (int i = 0; i < count; i++) {
        kn_onnx_value *value = &sequences[i];
        const int axis =
            kn_onnx_axis(call, item_or_zero(call, "scan_input_axes", i), value->shape.rank);
        if (i && value->shape.dims[axis] != length)
            kn_onnx_invalid(call, "its inputs differ in length");
        length = value->shape.dims[axis];
        value->tensor = kn_movedim(kn_onnx_to_device(value, call->device), axis, 0);
        if (item_or_zero(call, directions, i)) value->tensor = kn_flip(value->tensor, KN_AXES(0));
    }
    return length;
}

static int64_t output_axis(kn_onnx_call *call, int index) {
    return item_or_zero(call, "scan_output_axes", index);
}

static bool scan_in_plan(kn_onnx_call *call, const kn_onnx_graph *body, int states, int64_t length,
                         const kn_onnx_value *inputs, kn_onnx_value *outputs) {
    const kn_tensor *results =
        kn_onnx_try_plan_loop(call, &(kn_onnx_plan_loop){body, length, states, .inputs = inputs});
    for (int i = 0; results && i < body->output_count; i++) {
        kn_tensor x = results[i];
        if (i >= states)
            x = kn_movedim(x, 0,
                           kn_onnx_axis(call, output_axis(call, i - states), kn_tensor_rank(x)));
        if (!kn_onnx_value_of(x, &outputs[i])) kn_onnx_failed(call);
    }
    return results != NULL;
}

static void scan_by_steps(kn_onnx_call *call, const kn_onnx_graph *body, int states, int64_t length,
                          kn_onnx_value *inputs, kn_onnx_value *outputs) {
    kn_onnx_iteration iteration = kn_onnx_begin_iteration(call, body, inputs, states);
    for (int64_t round = 0; round < length; round++) {
        for (int i = 0; i < body->input_count; i++) {
            kn_onnx_value *slot = &call->run->slots[body->inputs[i]];
            if (i < states)
                *slot = inputs[i];
            else if (!kn_onnx_value_of(kn_select(inputs[i].tensor, 0, round), slot))
                kn_onnx_failed(call);
        }
        if (!kn_onnx_iterate(&iteration)) break;
    }
    size_t rounds;
    const kn_tensor *results = kn_onnx_end_iteration(&iteration, &rounds);
    memcpy(outputs, inputs, (size_t)states * sizeof *outputs);
    for (int i = states; results && i < body->output_count; i++) {
        const kn_tensor all = stacked(call, results + (size_t)(i - states) * rounds, rounds,
                                      output_axis(call, i - states), &body->output_ports[i]);
        if (!kn_onnx_value_of(all, &outputs[i])) kn_onnx_failed(call);
    }
}

/* Scans `inputs` into `outputs`. In both, the states come first. */
static void scan_values(kn_onnx_call *call, const kn_onnx_graph *body, int states,
                        kn_onnx_value *inputs, kn_onnx_value *outputs) {
    const int64_t length = line_up(call, inputs + states, body->input_count - states);
    if (!scan_in_plan(call, body, states, length, inputs, outputs))
        scan_by_steps(call, body, states, length, inputs, outputs);
    for (int i = states; !call->error && i < body->output_count; i++) {
        if (!item_or_zero(call, "scan_output_directions", i - states)) continue;
        const kn_tensor all = kn_flip(outputs[i].tensor, KN_AXES(output_axis(call, i - states)));
        if (!kn_onnx_value_of(all, &outputs[i])) kn_onnx_failed(call);
    }
}

/* In opset 8, each input and output has a batch axis in front, and input 0 holds lengths. */
static kn_tensor scan_batches(kn_onnx_call *call, const kn_onnx_graph *body, int states,
                              kn_onnx_value *inputs, kn_onnx_value *outputs) {
    if (kn_onnx_has_input(call, 0)) return kn_onnx_unsupported(call, "sequence_lens");
    const size_t batch = (size_t)kn_onnx_input_shape(call, 1).dims[0],
                 count = (size_t)call->output_count;
    kn_tensor *parts = kn_onnx_scratch(call, batch, count * sizeof *parts);
    for (size_t item = 0; parts && item < batch && !call->error; item++) {
        for (int i = 0; i < body->input_count; i++) {
            if (!kn_onnx_value_of(kn_select(kn_onnx_input(call, i + 1), 0, (int64_t)item),
                                  &inputs[i]))
                return kn_onnx_failed(call);
        }
        scan_values(call, body, states, inputs, outputs);
        for (size_t i = 0; i < count && !call->error; i++) {
            if (outputs[i].kind != KN_ONNX_TENSOR)
                return kn_onnx_invalid(call, "a state is not a tensor");
            parts[i * batch + item] = kn_onnx_to_device(&outputs[i], call->device);
        }
    }
    for (size_t i = 0; i < count && !call->error; i++)
        kn_onnx_set_output(call, (int)i, kn_stack(parts + i * batch, batch, 0));
    return KN_ABSENT;
}

static kn_tensor scan(kn_onnx_call *call) {
    const int count = call->input_count - (call->opset < 9);
    const int64_t scanned = kn_onnx_int(call, "num_scan_inputs", 0);
    if (scanned < 1 || scanned > count || count - scanned > call->output_count)
        return kn_onnx_invalid(call, "num_scan_inputs does not fit its inputs and outputs");
    const int states = count - (int)scanned;
    const kn_onnx_graph *body = graph_of(call, "body", count, call->output_count);
    kn_onnx_value *inputs =
        kn_onnx_scratch(call, (size_t)count + (size_t)call->output_count, sizeof *inputs);
    if (!body || !inputs) return kn_onnx_failed(call);
    kn_onnx_value *outputs = inputs + count;
    if (call->opset < 9) return scan_batches(call, body, states, inputs, outputs);
    for (int i = 0; i < count; i++) inputs[i] = *kn_onnx_operand(call, i);
    scan_values(call, body, states, inputs, outputs);
    for (int i = 0; i < call->output_count; i++) kn_onnx_set_output_value(call, i, &outputs[i]);
    return KN_ABSENT;
}

static kn_tensor sequence_map(kn_onnx_call *call) {
    const size_t count = kn_onnx_sequence(call, 0)->count;
    const kn_onnx_graph *body = graph_of(call, "body", call->input_count, call->output_count);
    if (!body) return kn_onnx_failed(call);
    kn_onnx_iteration iteration = kn_onnx_begin_iteration(call, body, &(kn_onnx_value){0}, 0);
    for (size_t round = 0; round < count; round++) {
        for (int i = 0; i < call->input_count; i++) {
            const kn_onnx_value *value = kn_onnx_input_value(call, i);
            const bool is_mapped = value->kind == KN_ONNX_SEQUENCE;
            if (is_mapped && value->count != count)
                kn_onnx_invalid(call, "its sequences differ in length");
            else
                call->run->slots[body->inputs[i]] = is_mapped ? value->items[round] : *value;
        }
        if (!kn_onnx_iterate(&iteration)) break;
    }
    size_t rounds;
    const kn_tensor *results = kn_onnx_end_iteration(&iteration, &rounds);
    for (int i = 0; results && i < call->output_count; i++) {
        kn_onnx_value *items = kn_onnx_new_sequence(call, i, rounds);
        for (size_t round = 0; items && round < rounds; round++) {
            if (!kn_onnx_value_of(*results++, &items[round])) return kn_onnx_failed(call);
        }
    }
    return KN_ABSENT;
}

const kn_onnx_operator kn_onnx_control_operators[] = {
    {"If", 1, .run = branch},
    {"Loop", 1, .run = loop},
    {"Scan", 8, scan, .limits = "No `sequence_lens` (opset 8)."},
    {"SequenceMap", 17, .run = sequence_map},
    {0},
};
