/* What an op is written with: handles to nodes and back, and errors that say where. */
#ifndef KILN_TENSOR_CALL_H
#define KILN_TENSOR_CALL_H

#include "tensor/context.h"

/* The node behind a handle, borrowed until the next submission or scope's end. NULL, with the error
 * set, if the handle is absent, stale or failed. */
kn_node *kn_input(const char *op, kn_tensor x);

/* The same, but it may be a set of gradients. */
kn_node *kn_lookup(const char *op, kn_tensor x);

typedef struct kn_node_spec {
    int primitive;
    kn_dtype dtype;
    int device;            /* 0: that of the first source */
    const kn_shape *shape; /* NULL: that of the first source */
    const int64_t *attributes;
    int attribute_count;
    kn_node *const *sources;
    size_t source_count;
    uint64_t words[2];
} kn_node_spec;

/* A new node with one reference, on the tape if it should be. NULL when memory ran out. */
kn_node *kn_record(const kn_node_spec *spec);

/* The same op on other sources. */
kn_node *kn_record_like(const kn_node *node, kn_node *const *sources, size_t source_count);

/* A node with the same value that is not on the tape, or NULL. */
kn_node *kn_detached(kn_node *node);

/* A handle in the innermost scope that takes the reference over. NULL gives kn_failed(). */
kn_tensor kn_adopt(kn_node *node);

static inline kn_tensor kn_emit(const kn_node_spec *spec) {
    return kn_adopt(kn_record(spec));
}

static inline kn_tensor kn_handle_for(kn_node *node) {
    return kn_adopt(kn_node_retain(node));
}

/* A handle that carries the last error, which also fails the open step. */
kn_tensor kn_failed(void);

/* Sets an error that names the op and the module. */
kn_status kn_report(const char *op, kn_status status, const char *format, ...) KN_PRINTF(3, 4);
#define KN_REFUSE(...) (kn_report(__VA_ARGS__), kn_failed())

/* "kn_linear in model.head" */
void kn_describe_place(const char *op, char *text, size_t capacity);

/* The scope of a function that is composed of others; their errors name this one. */
kn_scope kn_enter_op(const char *op);

/* The scope of a module: errors in it name the path, and the ops again. */
kn_scope kn_enter_module(const char *path, kn_mode mode);

/* Fails for a tensor of a loop's body, which has no one value. */
kn_status kn_require_one_value(const char *op, const kn_node *node);

/* False, with the error set, if they are on different devices. */
bool kn_same_device(const char *op, const kn_node *a, const kn_node *b);

/* Like kn_assign, with a host counter, such as a KV cache's length, that commits together with
 * the value; and reading that counter. */
kn_status kn_assign_with_counter(kn_tensor variable, kn_tensor value, int64_t host_counter);
int64_t kn_variable_counter(kn_tensor variable);

/* kn_assign_with_counter for a value that equals the old one wherever the old counter says that
 * it is valid, as after an append. A read in the step then commits it in place, and only the
 * counter waits for the step's end. After an ordinary assign in the same step, it is an ordinary
 * one. */
kn_status kn_assign_early(kn_tensor variable, kn_tensor value, int64_t host_counter);

/* Whether the variable holds an early assign of a step that then failed. */
bool kn_has_abandoned_assign(kn_tensor variable);

/* After an early commit: stages each of its variables as it now is, with its host counter. */
kn_status kn_stage_early_counters(kn_context *context);

/* Whether `size` is the -1 that kn_tensor_size gave for a bad axis; its error is then the last. */
bool kn_is_bad_size(int64_t size);

/* Another owned handle to the same variable. */
kn_tensor kn_variable_share(kn_tensor variable);

/* Makes the owned handle refer to `variable` instead. */
kn_status kn_variable_redirect(kn_tensor handle, kn_tensor variable);

/* A buffer with this host data, converted to `dtype`; NULL with the error set. */
kn_buffer *kn_upload(int device, const void *data, kn_dtype data_dtype, kn_dtype dtype,
                     size_t count);

#endif
