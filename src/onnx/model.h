/* The in-memory form of an ONNX model: graphs of nodes whose inputs and outputs are indices into
 * one array of values, the slots, so that running it looks up no value by name. */
#ifndef KILN_ONNX_MODEL_H
#define KILN_ONNX_MODEL_H

#include <kiln/onnx.h>

#define KN_ONNX_LAST_OPSET 29

/* The values of TensorProto.DataType that the code refers to. */
enum { KN_ONNX_UINT4 = 21, KN_ONNX_INT4 = 22, KN_ONNX_UINT2 = 25, KN_ONNX_INT2 = 26 };

typedef struct kn_onnx_ints {
    const int64_t *items;
    size_t count;
} kn_onnx_ints;

typedef struct kn_onnx_floats {
    const double *items;
    size_t count;
} kn_onnx_floats;

typedef struct kn_onnx_strings {
    const char *const *items;
    size_t count;
} kn_onnx_strings;

/* An ONNX optional is represented by its content, or by KN_ONNX_NOTHING. */
typedef enum kn_onnx_kind { KN_ONNX_NOTHING, KN_ONNX_TENSOR, KN_ONNX_SEQUENCE } kn_onnx_kind;

/* Tensors of up to this many elements, such as shapes, can be computed on the host. */
#define KN_ONNX_HOST_COUNT 64

/* A tensor is on the host, on the device, or both. */
typedef struct kn_onnx_value {
    kn_onnx_kind kind;
    kn_dtype dtype;
    int packed_bits; /* 4 or 2 for an initialiser of such elements; else 0 */
    bool is_variable;
    /* For a weight that was loaded as the i32 words of a kn_quantized: the bits of a field, and by
     * how much the file's integer exceeds it. Else both are 0. */
    uint8_t word_bits, word_offset;
    kn_shape shape;
    kn_tensor tensor;                  /* absent if it is only on the host */
    const int64_t *ints;               /* on the host: integers and bool */
    const double *floats;              /* on the host: floating-point types */
    const struct kn_onnx_value *items; /* of a sequence */
    size_t count;                      /* elements of a tensor, or items of a sequence */
} kn_onnx_value;

/* AttributeProto.AttributeType. */
typedef enum kn_onnx_attribute_type {
    KN_ATTRIBUTE_FLOAT = 1,
    KN_ATTRIBUTE_INT = 2,
    KN_ATTRIBUTE_STRING = 3,
    KN_ATTRIBUTE_TENSOR = 4,
    KN_ATTRIBUTE_GRAPH = 5,
    KN_ATTRIBUTE_FLOATS = 6,
    KN_ATTRIBUTE_INTS = 7,
    KN_ATTRIBUTE_STRINGS = 8,
    KN_ATTRIBUTE_SPARSE_TENSOR = 11
} kn_onnx_attribute_type;

static inline bool kn_onnx_is_list(kn_onnx_attribute_type type) {
    return type == KN_ATTRIBUTE_FLOATS || type == KN_ATTRIBUTE_INTS || type == KN_ATTRIBUTE_STRINGS;
}

/* A single number or string is stored as a list of one. */
typedef struct kn_onnx_attribute {
    const char *name;
    kn_onnx_attribute_type type;
    union {
        kn_onnx_ints ints;
        kn_onnx_floats floats;
        kn_onnx_strings strings;
        int slot; /* of a tensor, which is a constant */
        struct kn_onnx_graph *graph;
    };
} kn_onnx_attribute;

/* The most tensors that an operator prepares from its constant inputs. */
#define KN_ONNX_PREPARED 2

/* Slot 0 always holds nothing: it stands for an omitted input or output. */
typedef struct kn_onnx_node {
    const struct kn_onnx_operator *row; /* NULL once the node has been folded or dropped */
    const char *name;
    int opset, input_count, output_count, attribute_count;
    int *inputs, *outputs;
    kn_onnx_attribute *attributes;
    /* Its quantized result is only dequantized again, so it gives that less its zero point, in f32.
     */
    bool gives_steps;
    int prepared[KN_ONNX_PREPARED]; /* slots; the first is 0 unless it was prepared at load */
} kn_onnx_node;

/* Slots are numbered across all graphs of a model, so a subgraph reads outer values like its
 * own. */
typedef struct kn_onnx_graph {
    kn_onnx_node *nodes;
    int node_count, input_count, output_count;
    int *inputs, *outputs;
    kn_onnx_port *input_ports, *output_ports;
} kn_onnx_graph;

#endif
