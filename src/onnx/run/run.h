/* The ONNX interpreter's internals: a loaded model, the state of one run, and what operators need
 * beyond operator.h to compute on the host and to run subgraphs. */
#ifndef KILN_ONNX_RUN_RUN_H
#define KILN_ONNX_RUN_RUN_H

#include "onnx/arena.h"
#include "onnx/run/operator.h"

#include <kiln/onnx.h>

/* It does not change once it is loaded. */
typedef struct kn_onnx_model {
    kn_onnx_info info; /* first, so that a pointer to it is one to the model */
    kn_onnx_arena arena;
    kn_onnx_graph graph;
    KN_VECTOR(kn_onnx_value) slots; /* variables, and constants whose handles it owns */
    kn_device device;
    const kn_module *module;
} kn_onnx_model;

struct kn_onnx_run {
    kn_onnx_value *slots;
    kn_onnx_arena scratch;
    size_t scratch_limit; /* in bytes; 0 for none */
    kn_device device;
};

/* The row for this name and opset, or NULL. */
const kn_onnx_operator *kn_onnx_find_operator(const char *name, int opset);

/* All tables, ended by NULL. */
extern const kn_onnx_operator *const kn_onnx_families[];

/* An ONNX element type. */
typedef struct kn_onnx_element {
    const char *name;
    kn_dtype dtype; /* that holds it; KN_DTYPE_DEFAULT if Kiln has none */
    int bits;       /* in a file; 0 if unknown */
} kn_onnx_element;

kn_onnx_element kn_onnx_element_of(int64_t number);

kn_status kn_onnx_run_node(kn_onnx_run *run, const kn_onnx_node *node);
kn_status kn_onnx_run_graph(kn_onnx_run *run, const kn_onnx_graph *graph);

/* kn_forward of a module whose data is a pointer to its model. */
kn_tensor kn_onnx_forward_one(const void *data, kn_tensor x);

/* False, with the error set, for a failed handle. */
bool kn_onnx_value_of(kn_tensor x, kn_onnx_value *value);
kn_tensor kn_onnx_to_device(const kn_onnx_value *value, kn_device device);

/* A required input that is a tensor; a single 0 once the call has failed. */
const kn_onnx_value *kn_onnx_operand(kn_onnx_call *call, int index);

/* The value of a tensor of one element, read from the device if need be. */
int64_t kn_onnx_int_of(kn_onnx_call *call, const kn_onnx_value *value);

/* An attribute that must have this type; NULL if it is missing or fails the call. */
const kn_onnx_attribute *kn_onnx_attribute_of(kn_onnx_call *call, const char *name,
                                              kn_onnx_attribute_type type);

/* A required input that is a sequence; an empty one once the call has failed. */
const kn_onnx_value *kn_onnx_sequence(kn_onnx_call *call, int index);

/* Makes an output a sequence, and gives its items to be filled; NULL if the call has failed. */
kn_onnx_value *kn_onnx_new_sequence(kn_onnx_call *call, int output, size_t count);

/* host.c. A host element takes 8 bytes, whatever its type. */
static inline const void *kn_onnx_host_data(const kn_onnx_value *value) {
    return value->ints ? (const void *)value->ints : (const void *)value->floats;
}

static inline kn_dtype kn_onnx_host_dtype(kn_dtype dtype) {
    return kn_dtype_is_float(dtype) ? KN_F64 : KN_I64;
}

static inline bool kn_onnx_fits_host(const kn_shape *shape) {
    const int64_t count = kn_shape_count(*shape);
    return count >= 0 && count <= KN_ONNX_HOST_COUNT;
}

kn_onnx_value kn_onnx_host_value(kn_dtype dtype, const kn_shape *shape, const void *data);

/* Sets output 0 to `data` of type `from`, rounded to `dtype`. Gives what the operator returns. */
kn_tensor kn_onnx_give_host(kn_onnx_call *call, kn_dtype dtype, const kn_shape *shape,
                            const void *data, kn_dtype from);

/* Copies the elements at `offset` + index * strides of a host value, for each index of `shape`. */
void kn_onnx_host_pick(const kn_onnx_value *value, const kn_shape *shape, int64_t offset,
                       const int64_t *strides, void *picked);

/* The same for a value that broadcasts to `shape`. */
void kn_onnx_host_expand(const kn_onnx_value *value, const kn_shape *shape, void *expanded);
void kn_onnx_row_major_strides(const kn_shape *shape, int64_t strides[KN_MAX_RANK]);

/* Whether all inputs are on the host and broadcast to a `shape` that fits it. */
bool kn_onnx_broadcasts_on_host(const kn_onnx_call *call, kn_shape *shape);

/* Sets output 0 to a value. Gives what the operator returns. */
static inline kn_tensor kn_onnx_give(kn_onnx_call *call, const kn_onnx_value *value) {
    kn_onnx_set_output_value(call, 0, value);
    return KN_ABSENT;
}

#endif
