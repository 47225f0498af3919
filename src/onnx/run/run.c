/* Running a model: each node's operator in turn, on a copy of the model's slots. */
#include "onnx/run/run.h"

#include "weights/weights.h"

typedef struct node_label {
    char text[sizeof(kn_printable_text) + 64];
} node_label;

/* Such as: Conv "stem". */
static node_label label_of(const kn_onnx_node *node) {
    node_label label;
    if (*node->name)
        snprintf(label.text, sizeof label.text, "%s \"%s\"", node->row->name,
                 KN_PRINTABLE(node->name));
    else
        snprintf(label.text, sizeof label.text, "%s", node->row->name);
    return label;
}

/* A profile then shows the file's node, not the ops that it is made of. */
static kn_tensor run_under_its_name(kn_onnx_call *call) {
    kn_context *context = kn_current_context();
    const kn_frame *frame = kn_innermost_frame(context);
    const int outer = context->imported_origin;
    if (frame && frame->watches)
        context->imported_origin =
            kn_origin_number(call->node->row->name, label_of(call->node).text);
    const kn_tensor result = call->node->row->run(call);
    context->imported_origin = outer;
    return result;
}

kn_status kn_onnx_run_node(kn_onnx_run *run, const kn_onnx_node *node) {
    kn_onnx_call call = {
        run, node, node->opset, node->input_count, node->output_count, .device = run->device};
    for (int i = 0; i < node->output_count; i++) run->slots[node->outputs[i]] = (kn_onnx_value){0};
    const kn_tensor result = run_under_its_name(&call);
    if (!kn_is_absent(result)) kn_onnx_set_output(&call, 0, result);
    if (!call.error) return KN_OK;
    const kn_status status = kn_error_raise(call.error);
    kn_error_release(call.error);
    /* A NaN's message begins with its origin already. */
    return status == KN_ERROR_NAN
               ? status
               : kn_fail(status, "%s: %s", label_of(node).text, kn_error_message());
}

kn_status kn_onnx_run_graph(kn_onnx_run *run, const kn_onnx_graph *graph) {
    for (int i = 0; i < graph->node_count; i++) KN_TRY(kn_onnx_run_node(run, &graph->nodes[i]));
    return KN_OK;
}

/* The port that entry `index` of a list stands for; -1, with the error set, if there is none. */
static int port_index(const char *role, const kn_onnx_port *ports, size_t count, const char *name,
                      size_t index) {
    if (index < count && (!name || strcmp(name, ports[index].name) == 0)) return (int)index;
    for (size_t i = 0; name && i < count; i++) {
        if (strcmp(name, ports[i].name) == 0) return (int)i;
    }
    if (name)
        kn_fail(KN_ERROR_ARGUMENT, "the model has no %s \"%s\"", role, KN_PRINTABLE(name));
    else
        kn_fail(KN_ERROR_ARGUMENT, "the model has %zu %s%s", count, role, count == 1 ? "" : "s");
    return -1;
}

static kn_status bind_input(const kn_onnx_port *port, kn_tensor x, kn_onnx_run *run, int slot) {
    kn_onnx_value *value = &run->slots[slot];
    if (value->kind)
        return kn_fail(KN_ERROR_ARGUMENT, "input \"%s\" is given twice", KN_PRINTABLE(port->name));
    if (kn_is_absent(x)) return KN_OK;
    if (!kn_onnx_value_of(x, value)) return kn_error_status();
    if (kn_tensor_device(x).id != run->device.id) {
        return kn_fail(KN_ERROR_DEVICE, "input \"%s\" is on %s, and the model on %s",
                       KN_PRINTABLE(port->name), kn_device_name(kn_tensor_device(x)),
                       kn_device_name(run->device));
    }
    bool fits = port->shape.rank < 0 || port->shape.rank == value->shape.rank;
    for (int i = 0; fits && i < port->shape.rank; i++)
        fits = port->shape.dims[i] < 0 || port->shape.dims[i] == value->shape.dims[i];
    if (fits && (!port->dtype || port->dtype == value->dtype)) return KN_OK;
    return kn_fail(fits ? KN_ERROR_TYPE : KN_ERROR_SHAPE, "input \"%s\" must be %s, not %s %s",
                   KN_PRINTABLE(port->name), port->type, kn_dtype_name(value->dtype),
                   KN_SHAPE_TEXT(value->shape));
}

static kn_status bind_inputs(const kn_onnx_graph *graph, const kn_named_tensor *inputs,
                             size_t count, kn_onnx_run *run) {
    for (size_t i = 0; i < count; i++) {
        const int index =
            port_index("input", graph->input_ports, (size_t)graph->input_count, inputs[i].name, i);
        if (index < 0) return KN_ERROR_ARGUMENT;
        KN_TRY(bind_input(&graph->input_ports[index], inputs[i].tensor, run, graph->inputs[index]));
    }
    for (int i = 0; i < graph->input_count; i++) {
        const kn_onnx_port *port = &graph->input_ports[i];
        if (run->slots[graph->inputs[i]].kind || port->is_optional) continue;
        return kn_fail(KN_ERROR_ARGUMENT, "input \"%s\" (%s) is missing", KN_PRINTABLE(port->name),
                       port->type);
    }
    return KN_OK;
}

static kn_status take_outputs(const kn_onnx_graph *graph, const kn_named_tensor *outputs,
                              size_t count, kn_onnx_run *run, kn_tensor *results) {
    for (size_t i = 0; i < count; i++) {
        const int index = port_index("output", graph->output_ports, (size_t)graph->output_count,
                                     outputs[i].name, i);
        if (index < 0) return KN_ERROR_ARGUMENT;
        const kn_onnx_port *port = &graph->output_ports[index];
        const kn_onnx_value *value = &run->slots[graph->outputs[index]];
        if (!value->kind && port->is_optional) continue;
        if (value->kind != KN_ONNX_TENSOR)
            return kn_fail(KN_ERROR_UNSUPPORTED, "output \"%s\" is not a tensor",
                           KN_PRINTABLE(port->name));
        results[i] = kn_onnx_to_device(value, run->device);
        KN_TRY(kn_tensor_status(results[i]));
    }
    return KN_OK;
}

static kn_status forward(const kn_onnx_model *model, const kn_named_tensor *inputs,
                         size_t input_count, kn_named_tensor *outputs, size_t output_count) {
    kn_onnx_run run = {.device = model->device};
    kn_tensor *results = kn_onnx_take(&run.scratch, output_count, sizeof *results);
    if (!results) return KN_ERROR_MEMORY;
    run.slots = kn_alloc_aligned(model->slots.count * sizeof *run.slots);
    kn_status status = run.slots ? KN_OK : KN_ERROR_MEMORY;
    const kn_scope scope = kn_module_enter(model->module);
    if (run.slots) {
        memcpy(run.slots, model->slots.items, model->slots.count * sizeof *run.slots);
        status = bind_inputs(&model->graph, inputs, input_count, &run);
    }
    if (status == KN_OK) status = kn_onnx_run_graph(&run, &model->graph);
    if (status == KN_OK) status = take_outputs(&model->graph, outputs, output_count, &run, results);
    kn_scope_return_many(scope, results, status == KN_OK ? output_count : 0);
    for (size_t i = 0; status == KN_OK && i < output_count; i++) {
        outputs[i].tensor = results[i];
        if (!kn_is_absent(results[i])) status = kn_tensor_status(results[i]);
    }
    kn_free_aligned(run.slots);
    kn_onnx_arena_free(&run.scratch);
    return status;
}

kn_status kn_onnx_forward(const kn_module *model, const kn_named_tensor *inputs, size_t input_count,
                          kn_named_tensor *outputs, size_t output_count) {
    const kn_onnx_model *loaded = (const kn_onnx_model *)kn_onnx_info_of(model);
    kn_status status = loaded ? KN_OK : kn_error_status();
    if (loaded && ((input_count && !inputs) || (output_count && !outputs)))
        status = kn_report(__func__, KN_ERROR_ARGUMENT, "an array is NULL");
    else if (loaded)
        status = forward(loaded, inputs, input_count, outputs, output_count);
    if (status == KN_OK) return KN_OK;
    kn_error *cause = kn_error_capture();
    const kn_tensor failed = kn_failed();
    for (size_t i = 0; outputs && i < output_count; i++) outputs[i].tensor = failed;
    kn_error_raise(cause);
    kn_error_release(cause);
    return status;
}

kn_tensor kn_onnx_forward_one(const void *data, kn_tensor x) {
    const kn_onnx_model *model = *(const kn_onnx_model *const *)data;
    kn_named_tensor output = {0};
    kn_onnx_forward(model->module, &(kn_named_tensor){.tensor = x}, 1, &output, 1);
    return output.tensor;
}
