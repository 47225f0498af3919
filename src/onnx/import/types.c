/* Maps ONNX's element types to Kiln's, and describes the declared type of an input, output or
 * initialiser as text, such as "f32 [batch, 3]". */
#include "base/text.h"
#include "onnx/import/import.h"

kn_onnx_element kn_onnx_element_of(int64_t number) {
    static const kn_onnx_element elements[] = {
        {"undefined", 0, 0},      {"f32", KN_F32, 32},   {"u8", KN_U8, 8},
        {"i8", KN_I8, 8},         {"u16", KN_U16, 16},   {"i16", KN_I16, 16},
        {"i32", KN_I32, 32},      {"i64", KN_I64, 64},   {"string", 0, 0},
        {"bool", KN_BOOL, 8},     {"f16", KN_F16, 16},   {"f64", KN_F64, 64},
        {"u32", KN_U32, 32},      {"u64", KN_U64, 64},   {"complex64", 0, 0},
        {"complex128", 0, 0},     {"bf16", KN_BF16, 16}, {"float8e4m3fn", 0, 0},
        {"float8e4m3fnuz", 0, 0}, {"float8e5m2", 0, 0},  {"float8e5m2fnuz", 0, 0},
        {"uint4", KN_U8, 4},      {"int4", KN_I8, 4},    {"float4e2m1", 0, 0},
        {"float8e8m0", 0, 0},     {"uint2", KN_U8, 2},   {"int2", KN_I8, 2},
    };
    return elements[(uint64_t)number < KN_COUNT_OF(elements) ? number : 0];
}

const char *kn_onnx_text(kn_onnx_import *import, kn_octets bytes) {
    char *text = kn_onnx_take(&import->model->arena, bytes.size + 1, 1);
    return text && bytes.size ? memcpy(text, bytes.at, bytes.size) : text;
}

kn_printable_text kn_onnx_printable(kn_octets bytes) {
    char start[2 * sizeof(kn_printable_text)] = {0};
    if (bytes.size) memcpy(start, bytes.at, KN_MIN(bytes.size, sizeof start - 1));
    return kn_printable(start);
}

static void describe_tensor(kn_octets type, kn_text *text, kn_onnx_port *port) {
    const kn_onnx_element element = kn_onnx_element_of(kn_wire_int(type, KN_TYPE_ELEMENT, 0));
    kn_octets shape = kn_wire_bytes(type, KN_TYPE_SHAPE);
    const size_t rank = kn_wire_count(shape, KN_SHAPE_DIM);
    kn_text_append(text, "%s", element.name);
    if (rank > KN_MAX_RANK) {
        kn_text_append(text, " of rank %zu", rank);
        return;
    }
    if (element.bits >= 8) port->dtype = element.dtype;
    if (!shape.at) return;
    port->shape.rank = 0;
    kn_text_append(text, " [");
    for (kn_octets dim; kn_wire_next(&shape, KN_SHAPE_DIM, &dim);) {
        const int64_t size = kn_wire_int(dim, KN_DIM_SIZE, -1);
        const kn_octets name = kn_wire_bytes(dim, KN_DIM_NAME);
        if (port->shape.rank) kn_text_append(text, ", ");
        if (size >= 0)
            kn_text_append(text, "%lld", (long long)size);
        else
            kn_text_append(text, "%s", name.size ? KN_PRINTABLE_BYTES(name) : "?");
        port->shape.dims[port->shape.rank++] = KN_MAX(size, -1);
    }
    kn_text_append(text, "]");
}

static void describe_type(kn_octets type, kn_text *text, kn_onnx_port *port) {
    const kn_octets tensor = kn_wire_bytes(type, KN_TYPE_TENSOR),
                    sequence = kn_wire_bytes(type, KN_TYPE_SEQUENCE),
                    optional = kn_wire_bytes(type, KN_TYPE_OPTIONAL);
    if (tensor.at) {
        describe_tensor(tensor, text, port);
    } else if (sequence.at) {
        kn_text_append(text, "sequence of ");
        describe_type(kn_wire_bytes(sequence, KN_TYPE_ELEMENT), text, &(kn_onnx_port){0});
    } else if (optional.at) {
        port->is_optional = true;
        kn_text_append(text, "optional ");
        describe_type(kn_wire_bytes(optional, KN_TYPE_ELEMENT), text, port);
    } else {
        kn_text_append(text, "%s", kn_wire_bytes(type, KN_TYPE_MAP).at ? "map" : "undefined");
    }
}

static kn_status set_type(kn_onnx_import *import, kn_text *text, kn_onnx_port *port) {
    if (!text->failed) port->type = kn_onnx_text(import, kn_octets_of(kn_text_string(text)));
    kn_text_free(text);
    return port->name && port->type ? KN_OK : KN_ERROR_MEMORY;
}

kn_status kn_onnx_describe_port(kn_onnx_import *import, kn_octets message, kn_onnx_port *port) {
    kn_text text = {0};
    *port = (kn_onnx_port){.name = kn_onnx_text(import, kn_wire_bytes(message, KN_PORT_NAME)),
                           .shape.rank = -1};
    describe_type(kn_wire_bytes(message, KN_PORT_TYPE), &text, port);
    return set_type(import, &text, port);
}

kn_status kn_onnx_describe_stored(kn_onnx_import *import, const kn_onnx_stored *stored,
                                  kn_onnx_port *port) {
    const kn_onnx_element element = kn_onnx_element_of(stored->element);
    kn_text text = {0};
    *port = (kn_onnx_port){.name = stored->name, .dtype = element.dtype, .shape = stored->shape};
    kn_text_append(&text, "%s %s", element.name, KN_SHAPE_TEXT(stored->shape));
    return set_type(import, &text, port);
}
