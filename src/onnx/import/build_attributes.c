/* Reads a node's attributes. Inside a function, one may refer to an attribute of the call
 * (ref_attr_name). One that holds a subgraph recurses into build.c. */
#include "onnx/import/builder.h"

static kn_octets attribute_named(kn_octets message, int field, kn_octets name) {
    for (kn_octets attribute; kn_wire_next(&message, field, &attribute);) {
        if (kn_octets_equal(kn_wire_bytes(attribute, KN_FIELD_NAME), name)) return attribute;
    }
    return (kn_octets){0};
}

/* Resolves ref_attr_name: the attribute that holds the value, or an empty one if it is unset.
 * `scope` becomes the scope in which it was written. */
static kn_octets follow(kn_octets attribute, const kn_onnx_scope **scope) {
    const kn_octets name = kn_wire_bytes(attribute, KN_FIELD_REFERENCE);
    const kn_onnx_body *body = (*scope)->body;
    if (!name.size) return attribute;
    if (!body->caller) return (kn_octets){0};
    const kn_onnx_scope *caller = body->caller;
    const kn_octets given = follow(attribute_named(body->call, KN_CALL_ATTRIBUTE, name), &caller);
    if (!given.at) return attribute_named(body->message, KN_FUNCTION_DEFAULT, name);
    *scope = caller;
    return given;
}

/* A single number that is 0 may be left out of the file. */
static kn_status read_numbers(kn_onnx_arena *arena, kn_wire_numbers numbers, bool is_single,
                              kn_onnx_attribute *attribute) {
    const size_t count = is_single ? 1 : kn_wire_count_numbers(numbers);
    void *items = kn_onnx_take(arena, count, 8);
    if (!items) return KN_ERROR_MEMORY;
    uint64_t bits;
    for (size_t i = 0; i < count && kn_wire_next_number(&numbers, &bits); i++) {
        if (numbers.width)
            kn_convert((double *)items + i, KN_F64, &bits, KN_F32, 1);
        else
            ((int64_t *)items)[i] = (int64_t)bits;
    }
    if (numbers.width)
        attribute->floats = (kn_onnx_floats){items, count};
    else
        attribute->ints = (kn_onnx_ints){items, count};
    return KN_OK;
}

static kn_status read_strings(kn_onnx_import *import, kn_octets message, int field,
                              kn_onnx_strings *strings) {
    const size_t count = field == KN_FIELD_STRING ? 1 : kn_wire_count(message, field);
    const char **items = (const char **)kn_onnx_take(&import->model->arena, count, sizeof *items);
    if (!items) return KN_ERROR_MEMORY;
    for (size_t i = 0; i < count; i++) {
        kn_octets text = {0};
        kn_wire_next(&message, field, &text);
        items[i] = kn_onnx_text(import, text);
        if (!items[i]) return KN_ERROR_MEMORY;
    }
    *strings = (kn_onnx_strings){items, count};
    return KN_OK;
}

static kn_status read_value(kn_onnx_builder *builder, kn_octets message, const kn_onnx_scope *scope,
                            kn_onnx_attribute *attribute) {
    kn_onnx_arena *arena = &builder->import->model->arena;
    const int64_t type = kn_wire_int(message, KN_FIELD_TYPE, 0);
    attribute->type = type > 0 && type <= KN_ATTRIBUTE_SPARSE_TENSOR ? type : 0;
    const bool is_single = !kn_onnx_is_list(attribute->type);
    switch (type) {
    case KN_ATTRIBUTE_FLOAT:
    case KN_ATTRIBUTE_FLOATS:
        return read_numbers(
            arena,
            (kn_wire_numbers){message, is_single ? KN_FIELD_FLOAT : KN_FIELD_FLOATS, .width = 4},
            is_single, attribute);
    case KN_ATTRIBUTE_INT:
    case KN_ATTRIBUTE_INTS:
        return read_numbers(
            arena, (kn_wire_numbers){message, .number = is_single ? KN_FIELD_INT : KN_FIELD_INTS},
            is_single, attribute);
    case KN_ATTRIBUTE_STRING:
    case KN_ATTRIBUTE_STRINGS:
        return read_strings(builder->import, message,
                            is_single ? KN_FIELD_STRING : KN_FIELD_STRINGS, &attribute->strings);
    case KN_ATTRIBUTE_TENSOR:
        return kn_onnx_add_stored(builder, kn_wire_bytes(message, KN_FIELD_TENSOR), NULL,
                                  &attribute->slot);
    case KN_ATTRIBUTE_GRAPH:
        attribute->graph = kn_onnx_take(arena, 1, sizeof *attribute->graph);
        return attribute->graph
                   ? kn_onnx_build_graph(builder, kn_wire_bytes(message, KN_FIELD_GRAPH), scope,
                                         attribute->graph)
                   : KN_ERROR_MEMORY;
    default: return KN_OK;
    }
}

kn_status kn_onnx_build_attributes(kn_onnx_builder *builder, kn_octets call,
                                   const kn_onnx_scope *scope, kn_onnx_node *node) {
    const size_t count = kn_wire_count(call, KN_CALL_ATTRIBUTE);
    KN_TRY(kn_onnx_spend(builder, count * sizeof *node->attributes));
    node->attributes =
        kn_onnx_take(&builder->import->model->arena, count, sizeof *node->attributes);
    if (!node->attributes) return KN_ERROR_MEMORY;
    for (kn_octets written; kn_wire_next(&call, KN_CALL_ATTRIBUTE, &written);) {
        const kn_onnx_scope *origin = scope;
        const kn_octets message = follow(written, &origin);
        if (!message.at) continue;
        if (message.at != written.at) KN_TRY(kn_onnx_spend(builder, message.size));
        kn_onnx_attribute *attribute = &node->attributes[node->attribute_count++];
        attribute->name = kn_onnx_text(builder->import, kn_wire_bytes(written, KN_FIELD_NAME));
        if (!attribute->name) return KN_ERROR_MEMORY;
        KN_TRY(read_value(builder, message, origin, attribute));
    }
    return KN_OK;
}
