/* Builds a model's graphs from its protobuf messages. Each value's name becomes a numbered slot,
 * and the model's local functions are inlined where they are called. */
#include "onnx/import/builder.h"

/* How deeply subgraphs and function calls may nest. */
#define MAX_DEPTH 64

/* Inlining can expand a small file exponentially, so building may read and allocate only this much
 * plus a few times the file's size. */
#define SPARE_BYTES ((size_t)32 << 20)

/* Stands in the name table for a function's omitted input, since slot 0 there means "not found". */
#define LEFT_OUT INT32_MAX

typedef KN_VECTOR(kn_onnx_node) node_list;

kn_status kn_onnx_spend(kn_onnx_builder *builder, size_t bytes) {
    const kn_onnx_import *import = builder->import;
    builder->read_bytes += bytes;
    if (builder->read_bytes <= KN_MIN(SPARE_BYTES + 8 * import->file.size, SIZE_MAX / 2) &&
        import->model->slots.count < LEFT_OUT / 2)
        return KN_OK;
    return kn_fail(KN_ERROR_FORMAT, "its graph grows far beyond the size of the file");
}

static kn_status new_slot(kn_onnx_builder *builder, int *slot) {
    kn_onnx_model *model = builder->import->model;
    KN_TRY(kn_onnx_spend(builder, sizeof(kn_onnx_value)));
    *slot = (int)model->slots.count;
    return KN_PUSH(model->slots, (kn_onnx_value){0}) ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status bind(kn_onnx_builder *builder, const kn_onnx_scope *scope, kn_octets name,
                      int slot) {
    kn_onnx_names *names = &builder->import->names;
    if (!name.size) return KN_OK;
    if (kn_onnx_names_find(names, scope->number, name))
        return kn_fail(KN_ERROR_FORMAT, "two values are named \"%s\"", KN_PRINTABLE_BYTES(name));
    KN_TRY(kn_onnx_spend(builder, 64));
    return kn_onnx_names_set(names, scope->number, name, slot ? slot : LEFT_OUT);
}

static kn_status look_up(const kn_onnx_builder *builder, const kn_onnx_scope *scope, kn_octets name,
                         int *slot) {
    *slot = 0;
    for (; name.size && scope && !*slot; scope = scope->outer)
        *slot = kn_onnx_names_find(&builder->import->names, scope->number, name);
    if (name.size && !*slot) {
        return kn_fail(KN_ERROR_FORMAT, "\"%s\" is used before anything gives it",
                       KN_PRINTABLE_BYTES(name));
    }
    if (*slot == LEFT_OUT) *slot = 0;
    return KN_OK;
}

kn_status kn_onnx_add_stored(kn_onnx_builder *builder, kn_octets message, const char *name,
                             int *slot) {
    kn_onnx_stored stored = {.message = message, .name = name};
    KN_TRY(kn_onnx_spend(builder, sizeof stored));
    KN_TRY(kn_onnx_check_stored(builder->import, &stored));
    KN_TRY(new_slot(builder, slot));
    stored.slot = *slot;
    return KN_PUSH(builder->import->stored, stored) ? KN_OK : KN_ERROR_MEMORY;
}

static kn_octets plain_domain(kn_octets domain) {
    return kn_octets_equal(domain, kn_octets_of("ai.onnx")) ? (kn_octets){0} : domain;
}

/* 0 if the body does not import the domain. */
static int opset_of(const kn_onnx_builder *builder, const kn_onnx_body *body, kn_octets domain) {
    return kn_onnx_names_find(&builder->import->names, body->opsets, plain_domain(domain));
}

static kn_status list_opsets(kn_onnx_builder *builder, kn_onnx_body *body, int field) {
    body->opsets = builder->scopes++;
    kn_octets message = body->message;
    for (kn_octets entry; kn_wire_next(&message, field, &entry);) {
        const kn_octets domain = plain_domain(kn_wire_bytes(entry, KN_OPSET_DOMAIN));
        const int64_t version = kn_wire_int(entry, KN_OPSET_VERSION, 0);
        KN_TRY(kn_onnx_spend(builder, 64));
        KN_TRY(kn_onnx_names_set(&builder->import->names, body->opsets, domain,
                                 (int)KN_MAX(1, KN_MIN(version, INT32_MAX))));
    }
    return KN_OK;
}

/* "domain.Name", and ":overload" if it has one. */
static kn_status full_name(kn_onnx_builder *builder, kn_octets domain, kn_octets name,
                           kn_octets overload, const char **text) {
    domain = plain_domain(domain);
    const size_t size = domain.size + name.size + overload.size + 3;
    char *joined = kn_onnx_take(&builder->import->model->arena, size, 1), *end = joined;
    if (!joined) return KN_ERROR_MEMORY;
    const kn_octets parts[] = {domain, kn_octets_of(domain.size ? "." : ""), name,
                               kn_octets_of(overload.size ? ":" : ""), overload};
    for (size_t i = 0; i < KN_COUNT_OF(parts); end += parts[i++].size) {
        if (parts[i].size) memcpy(end, parts[i].at, parts[i].size);
    }
    *text = joined;
    return KN_OK;
}

static kn_status count_use(kn_onnx_import *import, const char *name, bool is_supported) {
    int number = kn_onnx_names_find(&import->names, KN_SCOPE_USAGE, kn_octets_of(name));
    if (!number) {
        const kn_onnx_usage first = {kn_onnx_text(import, kn_octets_of(KN_PRINTABLE(name))), 0,
                                     true};
        if (!first.name || !KN_PUSH(import->usage, first)) return KN_ERROR_MEMORY;
        number = (int)import->usage.count;
        KN_TRY(kn_onnx_names_set(&import->names, KN_SCOPE_USAGE, kn_octets_of(name), number));
    }
    import->usage.items[number - 1].count++;
    import->usage.items[number - 1].is_supported &= is_supported;
    return KN_OK;
}

static kn_status new_slot_list(kn_onnx_builder *builder, kn_octets message, int field,
                               int **slots) {
    const size_t count = kn_wire_count(message, field);
    KN_TRY(kn_onnx_spend(builder, count * sizeof **slots));
    *slots = kn_onnx_take(&builder->import->model->arena, count, sizeof **slots);
    return *slots && count < INT32_MAX ? KN_OK : KN_ERROR_MEMORY;
}

/* The slot that an Identity or a Constant merely aliases; else 0. */
static int renamed_slot(const kn_onnx_node *node) {
    if (!node->row || node->output_count != 1) return 0;
    if (strcmp(node->row->name, "Identity") == 0 && node->input_count) return node->inputs[0];
    const kn_onnx_attribute *value = kn_onnx_find_attribute(node, "value");
    return strcmp(node->row->name, "Constant") == 0 && value && value->type == KN_ATTRIBUTE_TENSOR
               ? value->slot
               : 0;
}

static kn_status add_operator(kn_onnx_builder *builder, kn_octets call, const char *name,
                              const kn_onnx_scope *scope, node_list *nodes) {
    kn_onnx_node node = {.name = kn_onnx_text(builder->import, kn_wire_bytes(call, KN_CALL_NAME)),
                         .opset =
                             opset_of(builder, scope->body, kn_wire_bytes(call, KN_CALL_DOMAIN)),
                         .output_count = (int)kn_wire_count(call, KN_CALL_OUTPUT)};
    if (!node.name) return KN_ERROR_MEMORY;
    node.row = kn_onnx_find_operator(name, node.opset);
    KN_TRY(count_use(builder->import, name, node.row != NULL));
    KN_TRY(new_slot_list(builder, call, KN_CALL_INPUT, &node.inputs));
    KN_TRY(new_slot_list(builder, call, KN_CALL_OUTPUT, &node.outputs));
    for (kn_octets rest = call, input; kn_wire_next(&rest, KN_CALL_INPUT, &input);)
        KN_TRY(look_up(builder, scope, input, &node.inputs[node.input_count++]));
    KN_TRY(kn_onnx_build_attributes(builder, call, scope, &node));
    const int renamed = renamed_slot(&node);
    if (renamed) return bind(builder, scope, kn_wire_bytes(call, KN_CALL_OUTPUT), renamed);
    int *slot = node.outputs;
    for (kn_octets rest = call, output; kn_wire_next(&rest, KN_CALL_OUTPUT, &output); slot++) {
        if (output.size) KN_TRY(new_slot(builder, slot));
        KN_TRY(bind(builder, scope, output, *slot));
    }
    return KN_PUSH(*nodes, node) ? KN_OK : KN_ERROR_MEMORY;
}

static kn_status add_nodes(kn_onnx_builder *builder, kn_octets message, int field,
                           const kn_onnx_scope *scope, node_list *nodes);

static kn_status write_out(kn_onnx_builder *builder, kn_octets function, kn_octets call,
                           const kn_onnx_scope *caller, node_list *nodes) {
    kn_onnx_body body = {.message = function, .call = call, .caller = caller};
    const kn_onnx_scope scope = {builder->scopes++, NULL, &body};
    KN_TRY(kn_onnx_spend(builder, function.size));
    KN_TRY(list_opsets(builder, &body, KN_FUNCTION_OPSET));
    int slot;
    for (kn_octets own = function, given = call, name;
         kn_wire_next(&own, KN_FUNCTION_INPUT, &name);) {
        kn_octets argument = {0};
        kn_wire_next(&given, KN_CALL_INPUT, &argument);
        KN_TRY(look_up(builder, caller, argument, &slot));
        KN_TRY(bind(builder, &scope, name, slot));
    }
    KN_TRY(add_nodes(builder, function, KN_FUNCTION_NODE, &scope, nodes));
    for (kn_octets name, result; kn_wire_next(&function, KN_FUNCTION_OUTPUT, &name) &&
                                 kn_wire_next(&call, KN_CALL_OUTPUT, &result);) {
        KN_TRY(look_up(builder, &scope, name, &slot));
        KN_TRY(bind(builder, caller, result, slot));
    }
    return KN_OK;
}

static kn_status add_nodes(kn_onnx_builder *builder, kn_octets message, int field,
                           const kn_onnx_scope *scope, node_list *nodes) {
    if (++builder->depth > MAX_DEPTH)
        return kn_fail(KN_ERROR_FORMAT, "its graphs and functions nest more than %d deep",
                       MAX_DEPTH);
    for (kn_octets call; kn_wire_next(&message, field, &call);) {
        const kn_octets type = kn_wire_bytes(call, KN_CALL_OPERATOR);
        const char *name;
        if (!type.size) return kn_fail(KN_ERROR_FORMAT, "a node has no operator");
        KN_TRY(kn_onnx_spend(builder, sizeof(kn_onnx_node)));
        KN_TRY(full_name(builder, kn_wire_bytes(call, KN_CALL_DOMAIN), type,
                         kn_wire_bytes(call, KN_CALL_OVERLOAD), &name));
        const int function =
            kn_onnx_names_find(&builder->import->names, KN_SCOPE_FUNCTIONS, kn_octets_of(name));
        KN_TRY(function
                   ? write_out(builder, builder->functions.items[function - 1], call, scope, nodes)
                   : add_operator(builder, call, name, scope, nodes));
    }
    builder->depth--;
    return KN_OK;
}

static kn_status add_sources(kn_onnx_builder *builder, kn_octets message,
                             const kn_onnx_scope *scope, kn_onnx_graph *graph) {
    kn_onnx_import *import = builder->import;
    if (kn_wire_count(message, KN_GRAPH_SPARSE_INITIALIZER))
        return kn_fail(KN_ERROR_UNSUPPORTED, "Kiln does not read sparse initialisers");
    const int first_stored = (int)import->model->slots.count;
    for (kn_octets rest = message, stored; kn_wire_next(&rest, KN_GRAPH_INITIALIZER, &stored);) {
        const kn_octets name = kn_wire_bytes(stored, KN_STORED_NAME);
        const char *text = kn_onnx_text(import, name);
        int slot = 0;
        KN_TRY(text ? kn_onnx_add_stored(builder, stored, text, &slot) : KN_ERROR_MEMORY);
        KN_TRY(bind(builder, scope, name, slot));
    }
    const int first_input = (int)import->model->slots.count;
    for (kn_octets port; kn_wire_next(&message, KN_GRAPH_INPUT, &port);) {
        const kn_octets name = kn_wire_bytes(port, KN_PORT_NAME);
        const int known = kn_onnx_names_find(&import->names, scope->number, name);
        if (known >= first_stored && known < first_input) continue;
        KN_TRY(kn_onnx_describe_port(import, port, &graph->input_ports[graph->input_count]));
        KN_TRY(new_slot(builder, &graph->inputs[graph->input_count]));
        KN_TRY(bind(builder, scope, name, graph->inputs[graph->input_count++]));
    }
    return KN_OK;
}

static kn_status new_ports(kn_onnx_builder *builder, kn_octets message, int field, int **slots,
                           kn_onnx_port **ports) {
    const size_t count = kn_wire_count(message, field);
    KN_TRY(kn_onnx_spend(builder, count * sizeof **ports));
    *ports = kn_onnx_take(&builder->import->model->arena, count, sizeof **ports);
    return *ports ? new_slot_list(builder, message, field, slots) : KN_ERROR_MEMORY;
}

kn_status kn_onnx_build_graph(kn_onnx_builder *builder, kn_octets message,
                              const kn_onnx_scope *outer, kn_onnx_graph *graph) {
    const kn_onnx_scope scope = {builder->scopes++, outer, outer->body};
    KN_TRY(new_ports(builder, message, KN_GRAPH_INPUT, &graph->inputs, &graph->input_ports));
    KN_TRY(new_ports(builder, message, KN_GRAPH_OUTPUT, &graph->outputs, &graph->output_ports));
    KN_TRY(add_sources(builder, message, &scope, graph));

    node_list nodes = {0};
    const kn_status status = add_nodes(builder, message, KN_GRAPH_NODE, &scope, &nodes);
    if (status == KN_OK) {
        graph->nodes = kn_onnx_take_copy(&builder->import->model->arena, nodes.items, nodes.count,
                                         sizeof *nodes.items);
        graph->node_count = (int)nodes.count;
    }
    kn_free(nodes.items);
    if (!graph->nodes) return status == KN_OK ? KN_ERROR_MEMORY : status;

    for (kn_octets port; kn_wire_next(&message, KN_GRAPH_OUTPUT, &port); graph->output_count++) {
        KN_TRY(kn_onnx_describe_port(builder->import, port,
                                     &graph->output_ports[graph->output_count]));
        KN_TRY(look_up(builder, &scope, kn_wire_bytes(port, KN_PORT_NAME),
                       &graph->outputs[graph->output_count]));
    }
    return KN_OK;
}

static kn_status build_model(kn_onnx_builder *builder) {
    kn_onnx_import *import = builder->import;
    kn_onnx_body body = {.message = import->file};
    const kn_octets graph = kn_wire_bytes(import->file, KN_MODEL_GRAPH);
    if (!graph.at || !kn_wire_count(import->file, KN_MODEL_OPSET)) {
        return kn_fail(KN_ERROR_FORMAT, "it is cut short or not an ONNX model: it has no %s",
                       graph.at ? "opset" : "graph");
    }
    KN_TRY(list_opsets(builder, &body, KN_MODEL_OPSET));
    import->model->info.opset = opset_of(builder, &body, (kn_octets){0});
    for (kn_octets rest = import->file, function;
         kn_wire_next(&rest, KN_MODEL_FUNCTION, &function);) {
        const char *name;
        KN_TRY(full_name(builder, kn_wire_bytes(function, KN_FUNCTION_DOMAIN),
                         kn_wire_bytes(function, KN_FUNCTION_NAME),
                         kn_wire_bytes(function, KN_FUNCTION_OVERLOAD), &name));
        if (!KN_PUSH(builder->functions, function)) return KN_ERROR_MEMORY;
        KN_TRY(kn_onnx_names_set(&import->names, KN_SCOPE_FUNCTIONS, kn_octets_of(name),
                                 (int)builder->functions.count));
    }
    int nothing;
    KN_TRY(new_slot(builder, &nothing));
    return kn_onnx_build_graph(builder, graph, &(kn_onnx_scope){.body = &body},
                               &import->model->graph);
}

kn_status kn_onnx_build(kn_onnx_import *import) {
    kn_onnx_builder builder = {.import = import, .scopes = KN_FIXED_SCOPE_COUNT};
    const kn_status status = build_model(&builder);
    kn_free(builder.functions.items);
    return status;
}
