/* The interface for writing an ONNX operator: a function that calls Kiln's public ops each time the
 * model runs, and a row in its family's table.
 *
 * The readers here do not return a status: the first one that fails marks the call as failed and
 * gives a harmless value, and the run ends with that error once the operator returns. */
#ifndef KILN_ONNX_RUN_OPERATOR_H
#define KILN_ONNX_RUN_OPERATOR_H

#include "onnx/model.h"
#include "ops/support.h"

typedef struct kn_onnx_run kn_onnx_run;

/* One node being run. */
typedef struct kn_onnx_call {
    kn_onnx_run *run;
    const kn_onnx_node *node;
    int opset; /* of the node's domain */
    int input_count, output_count;
    kn_device device;
    kn_error *error; /* the first failure */
} kn_onnx_call;

/* Returns output 0, or KN_ABSENT if it has set that itself. It runs inside a scope. */
typedef kn_tensor (*kn_onnx_function)(kn_onnx_call *call);

#define KN_INPUT(index) (1U << (index))

/* The domain of ONNX Runtime's own operators, as it begins their names. */
#define KN_MICROSOFT "com.microsoft."

typedef struct kn_onnx_operator {
    const char *name; /* outside the default domain, "domain.Name" */
    int since;        /* the first opset that has it in a form that `run` takes */
    kn_onnx_function run;
    int until;           /* the last such opset; 0 for the current one */
    unsigned settings;   /* KN_INPUT bits: an initialiser here is a constant, such as a scale */
    unsigned statistics; /* KN_INPUT bits: an initialiser here is saved but not trained */
    bool varies;         /* random, or different in training: never folded at load */
    const char *limits;  /* for the manual: what it refuses; NULL if nothing */
    /* Derives tensors from the inputs `prepared_from` alone: see kn_onnx_prepared. */
    void (*prepare)(kn_onnx_call *call, kn_tensor *results);
    unsigned prepared_from;
    union { /* for a `run` that serves several rows: see kn_onnx_row */
        int variant;
        kn_tensor (*unary)(kn_tensor);
        kn_tensor (*binary)(kn_tensor, kn_tensor);
    };
} kn_onnx_operator;

/* A family is `const kn_onnx_operator kn_onnx_NAME_operators[]`, ended by a zeroed row, with NAME
 * listed in families.h. */
#define KN_FAMILY(name) extern const kn_onnx_operator kn_onnx_##name##_operators[];
#include "onnx/run/families.h"
#undef KN_FAMILY

static inline const kn_onnx_operator *kn_onnx_row(const kn_onnx_call *call) {
    return call->node->row;
}

/* Both fail the call and give a failed handle. The run adds the operator's and the node's names.
 * The first is for a valid model that Kiln cannot run, the second for an invalid one. */
kn_tensor kn_onnx_unsupported(kn_onnx_call *call, const char *format, ...) KN_PRINTF(2, 3);
kn_tensor kn_onnx_invalid(kn_onnx_call *call, const char *format, ...) KN_PRINTF(2, 3);

/* Fails the call with the last error, unless it has failed already. */
kn_tensor kn_onnx_failed(kn_onnx_call *call);

/* Zeroed memory until the run, or the iteration of a loop, ends. NULL fails the call. */
void *kn_onnx_scratch(kn_onnx_call *call, size_t count, size_t size);

/* Inputs. An omitted one, also past the end, has the kind KN_ONNX_NOTHING. */
const kn_onnx_value *kn_onnx_input_value(const kn_onnx_call *call, int index);
bool kn_onnx_has_input(const kn_onnx_call *call, int index);

/* A required input, on the model's device; and one that is KN_ABSENT if omitted. */
kn_tensor kn_onnx_input(kn_onnx_call *call, int index);
kn_tensor kn_onnx_optional_input(kn_onnx_call *call, int index);

/* The sizes of a required input; of rank 0 once the call has failed. */
kn_shape kn_onnx_input_shape(kn_onnx_call *call, int index);

/* An input's numbers on the host, flattened; none if it is omitted. Constants and the results of
 * shape arithmetic are there already; anything else waits for the device. */
kn_onnx_ints kn_onnx_input_ints(kn_onnx_call *call, int index);
kn_onnx_floats kn_onnx_input_floats(kn_onnx_call *call, int index);

/* The same for an input of one element. */
int64_t kn_onnx_input_int(kn_onnx_call *call, int index, int64_t fallback);
double kn_onnx_input_float(kn_onnx_call *call, int index, double fallback);

/* What the row's `prepare` gives; a result that it does not set is absent. If its inputs are
 * constants and it gives a first result, it has run at load, and those of them that were too large
 * for the host are gone. */
void kn_onnx_prepared(kn_onnx_call *call, kn_tensor results[KN_ONNX_PREPARED]);

/* Output 0 of another operator, which gets these inputs and the call's attributes. */
kn_tensor kn_onnx_apply(kn_onnx_call *call, const char *name, int opset, const kn_tensor *inputs,
                        int count);

/* Outputs. Setting one that the node does not name does nothing. */
bool kn_onnx_wants_output(const kn_onnx_call *call, int index);
void kn_onnx_set_output(kn_onnx_call *call, int index, kn_tensor x);
void kn_onnx_set_output_value(kn_onnx_call *call, int index, const kn_onnx_value *value);

/* Attributes. One of another type fails the call. A missing list is empty. */
const kn_onnx_attribute *kn_onnx_find_attribute(const kn_onnx_node *node, const char *name);
bool kn_onnx_has(const kn_onnx_call *call, const char *name);
int64_t kn_onnx_int(kn_onnx_call *call, const char *name, int64_t fallback);
double kn_onnx_float(kn_onnx_call *call, const char *name, double fallback);
const char *kn_onnx_string(kn_onnx_call *call, const char *name, const char *fallback);
kn_onnx_ints kn_onnx_int_list(kn_onnx_call *call, const char *name);
kn_onnx_floats kn_onnx_float_list(kn_onnx_call *call, const char *name);
kn_onnx_strings kn_onnx_string_list(kn_onnx_call *call, const char *name);

/* The index of a string attribute in `choices`, which ends with NULL and begins with the
 * default. */
int kn_onnx_choice(kn_onnx_call *call, const char *name, const char *const *choices);
#define KN_ONNX_CHOICE(call, name, ...)                                                            \
    kn_onnx_choice(call, name, (const char *const[]){__VA_ARGS__, NULL})

/* An attribute that holds an ONNX element type. One that Kiln lacks fails the call. */
kn_dtype kn_onnx_dtype(kn_onnx_call *call, const char *name, kn_dtype fallback);

/* A list that is the attribute `name` before `opset`, and input `index` from that opset on. */
kn_onnx_ints kn_onnx_moved_ints(kn_onnx_call *call, const char *name, int opset, int index);

/* `axis` in [-rank, rank), counted from the front. Anything else fails the call and gives 0. */
int kn_onnx_axis(kn_onnx_call *call, int64_t axis, int rank);

/* At most KN_MAX_RANK numbers as a shape, or as distinct axes counted from the front. */
kn_shape kn_onnx_shape(kn_onnx_call *call, kn_onnx_ints sizes);
kn_axes kn_onnx_axes(kn_onnx_call *call, kn_onnx_ints axes, int rank);

/* Options for a new tensor on the model's device. */
#define KN_ONNX_PLACE(call, type) (&(kn_tensor_options){(type), (call)->device})

#endif
