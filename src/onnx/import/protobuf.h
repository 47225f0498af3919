/* A zero-copy reader of the protobuf wire format, with ONNX's field numbers. kn_wire_check
 * validates a whole model once, so the other functions cannot fail. */
#ifndef KILN_ONNX_IMPORT_PROTOBUF_H
#define KILN_ONNX_IMPORT_PROTOBUF_H

#include <kiln/base.h>

/* A span of the file: a message, a string or a packed array. `at` is NULL for a missing field. */
typedef struct kn_octets {
    const uint8_t *at;
    size_t size;
} kn_octets;

/* The field numbers of onnx.proto. CALL is NodeProto, FIELD is AttributeProto, STORED is
 * TensorProto, and PORT is ValueInfoProto. */
enum {
    KN_MODEL_IR_VERSION = 1,
    KN_MODEL_PRODUCER = 2,
    KN_MODEL_PRODUCER_VERSION = 3,
    KN_MODEL_DOMAIN = 4,
    KN_MODEL_VERSION = 5,
    KN_MODEL_DOC_STRING = 6,
    KN_MODEL_GRAPH = 7,
    KN_MODEL_OPSET = 8,
    KN_MODEL_METADATA = 14,
    KN_MODEL_FUNCTION = 25
};
enum { KN_OPSET_DOMAIN = 1, KN_OPSET_VERSION = 2 };
enum {
    KN_GRAPH_NODE = 1,
    KN_GRAPH_NAME = 2,
    KN_GRAPH_INITIALIZER = 5,
    KN_GRAPH_INPUT = 11,
    KN_GRAPH_OUTPUT = 12,
    KN_GRAPH_SPARSE_INITIALIZER = 15
};
enum {
    KN_CALL_INPUT = 1,
    KN_CALL_OUTPUT = 2,
    KN_CALL_NAME = 3,
    KN_CALL_OPERATOR = 4,
    KN_CALL_ATTRIBUTE = 5,
    KN_CALL_DOMAIN = 7,
    KN_CALL_OVERLOAD = 8
};
enum {
    KN_FIELD_NAME = 1,
    KN_FIELD_FLOAT = 2,
    KN_FIELD_INT = 3,
    KN_FIELD_STRING = 4,
    KN_FIELD_TENSOR = 5,
    KN_FIELD_GRAPH = 6,
    KN_FIELD_FLOATS = 7,
    KN_FIELD_INTS = 8,
    KN_FIELD_STRINGS = 9,
    KN_FIELD_TYPE = 20,
    KN_FIELD_REFERENCE = 21
};
enum {
    KN_FUNCTION_NAME = 1,
    KN_FUNCTION_INPUT = 4,
    KN_FUNCTION_OUTPUT = 5,
    KN_FUNCTION_NODE = 7,
    KN_FUNCTION_OPSET = 9,
    KN_FUNCTION_DOMAIN = 10,
    KN_FUNCTION_DEFAULT = 11,
    KN_FUNCTION_OVERLOAD = 13
};
enum {
    KN_STORED_DIMS = 1,
    KN_STORED_TYPE = 2,
    KN_STORED_FLOATS = 4,
    KN_STORED_INT32S = 5,
    KN_STORED_INT64S = 7,
    KN_STORED_NAME = 8,
    KN_STORED_RAW = 9,
    KN_STORED_DOUBLES = 10,
    KN_STORED_UINT64S = 11,
    KN_STORED_EXTERNAL = 13,
    KN_STORED_LOCATION = 14
};
enum { KN_ENTRY_KEY = 1, KN_ENTRY_VALUE = 2 };
enum { KN_PORT_NAME = 1, KN_PORT_TYPE = 2 };
enum { KN_TYPE_TENSOR = 1, KN_TYPE_SEQUENCE = 4, KN_TYPE_MAP = 5, KN_TYPE_OPTIONAL = 9 };
enum { KN_TYPE_ELEMENT = 1, KN_TYPE_SHAPE = 2 };
enum { KN_SHAPE_DIM = 1 };
enum { KN_DIM_SIZE = 1, KN_DIM_NAME = 2 };

/* KN_ERROR_FORMAT unless every message that Kiln reads is whole and nests within bounds. It
 * first has `fetch` fill in each part of `model`, in order, except for tensors' raw data and packed
 * floating-point numbers. */
typedef kn_status kn_wire_fetch(void *user, kn_octets part);
kn_status kn_wire_check(kn_octets model, kn_wire_fetch *fetch, void *user);

/* Advances `message` past the next length-delimited field of this number, and gives its content. */
bool kn_wire_next(kn_octets *message, int number, kn_octets *content);
size_t kn_wire_count(kn_octets message, int number);

/* If a field occurs more than once, the last one wins, as protobuf specifies. */
kn_octets kn_wire_bytes(kn_octets message, int number);
int64_t kn_wire_int(kn_octets message, int number, int64_t fallback);

/* The values of a repeated field, packed or not. */
typedef struct kn_wire_numbers {
    kn_octets message;
    int number;
    int width; /* 4 or 8 bytes; 0 for a varint */
    kn_octets packed;
} kn_wire_numbers;

bool kn_wire_next_number(kn_wire_numbers *numbers, uint64_t *bits);
size_t kn_wire_count_numbers(kn_wire_numbers numbers);

bool kn_octets_equal(kn_octets a, kn_octets b);
kn_octets kn_octets_of(const char *text);

#endif
