/* A context is one thread's state: its graph, handles, scopes, open step and random numbers. A
 * zeroed one is ready to use. */
#ifndef KILN_TENSOR_CONTEXT_H
#define KILN_TENSOR_CONTEXT_H

#include "base/threads.h"
#include "runtime/execute.h"
#include "tensor/slots.h"
#include "tensor/snapshot.h"
#include <kiln/create.h>
#include <kiln/scope.h>

#define KN_MODULE_PATH_CAPACITY 104

/* The serial of a scope, at depth 0, that could not be opened. */
#define KN_SCOPE_WITHOUT_MEMORY 1U

typedef struct kn_frame {
    uint32_t serial;
    uint32_t module_depth; /* of the frame whose `module_path` applies; 0 outside modules */
    size_t first_handle;
    const char *op; /* the outermost library function that is running, for messages */
    bool records, is_step;
    bool op_lacked_memory; /* so what the op went on to compute cannot be trusted */
    kn_mode mode;
    kn_dtype autocast;         /* 0: none */
    uint32_t segment;          /* the serial of the outermost scope that recomputes; 0: none */
    struct kn_open_loop *loop; /* the innermost whose body is being recorded, or NULL */
    uint8_t watches;           /* kn_watch bits: whether origins and NaN are tracked */
    char module_path[KN_MODULE_PATH_CAPACITY];
} kn_frame;

typedef struct kn_owned_handle {
    kn_node *node;
    uint32_t slot;
} kn_owned_handle;

typedef enum kn_use_kind {
    KN_USE_READ,   /* a leaf; dropped at the next submission */
    KN_USE_STAGED, /* the variable's next value */
    KN_USE_KEPT    /* a tensor that the open step has kept */
} kn_use_kind;

/* When a staged value commits. See kn_assign_early. */
typedef enum kn_commit_time {
    KN_COMMITS_WITH_STEP,
    KN_COMMITS_EARLY,
    KN_COMMITTED_EARLY /* only the host counter is left */
} kn_commit_time;

/* The node that a cell stands for in this context. It holds a reference to both; a read holds the
 * cell through its leaf. */
typedef struct kn_variable_use {
    kn_cell *cell;
    kn_node *node;
    kn_use_kind kind;
    kn_commit_time time;
    int64_t host_counter;
} kn_variable_use;

/* One term of a node's gradient, during a backward sweep. */
typedef struct kn_gradient_term {
    kn_tensor value;
    const kn_node *user; /* the node whose rule gave it */
    int next;
} kn_gradient_term;

/* A node of a scope that recomputes. */
typedef struct kn_recomputable {
    kn_node *node; /* counted */
    kn_node *copy; /* in the running backward pass */
    uint32_t segment;
} kn_recomputable;

struct kn_context {
    kn_graph graph;
    kn_slot_owner slots;
    KN_VECTOR(kn_owned_handle) handles;
    KN_VECTOR(kn_frame) frames;
    uint32_t serials;
    bool lacks_scope; /* one could not be opened, and its owner has not closed it yet */

    uint32_t step_depth; /* of the step's frame; 0 outside a step */
    uint32_t births_at_step;
    kn_error *step_error;
    bool has_ended_recording;
    kn_node_list tape; /* holds references; the marks are not its own */
    KN_VECTOR(kn_recomputable) recomputable;
    kn_pointer_map recomputable_places; /* of the nodes and of their copies */

    KN_VECTOR(kn_variable_use) uses;
    kn_node_list unread; /* leaves of variables, which get their values at the next submission */
    kn_pointer_map use_of_cell;
    size_t staged_count;
    bool commits_early; /* the running submission takes only the early assigns along */
    bool may_overwrite; /* the running commit: no other thread is known to read its variables */
    kn_snapshot snapshot;
    size_t snapshot_depth; /* of the frame whose closing ends it; 0 if it is closed or a step's */

    /* What kn_tensor_size last refused in the frame of this depth. Its -1 is no "infer". */
    kn_error *bad_size;
    size_t bad_size_depth;

    kn_request request;
    kn_execution execution;
    kn_node_list roots, old_values;
    KN_VECTOR(void *) deferred_checks; /* each a kn_deferred_check that no call has waited for */
    uint64_t used_devices;
    kn_queue_set used_queues; /* more than one if it has moved between threads */
    uint32_t births_at_submission;
    size_t uploaded_bytes;
    int marks_in_use; /* while positive, pending work is not submitted unasked */
    bool is_planning;
    kn_node_list *noted_checks; /* if set, gets a reference to each new KN_CHECKED node */

    int imported_origin; /* of what the running ONNX node records, while origins are watched */

    kn_node_list sweep;
    int backward_origin; /* of what the running gradient rule records */
    KN_VECTOR(int) first_terms;
    KN_VECTOR(kn_gradient_term) terms, sorted_terms;
    KN_VECTOR(kn_tensor) pieces;
    kn_node_list operands; /* of an op with any number of them */

    kn_random_state random;
    bool is_seeded;
    kn_device default_device;
    kn_error_slot error;
};

/* NULL until the thread's first call, and after a swap back to its own context. */
extern KN_THREAD_LOCAL kn_context *kn_thread_context;

kn_context *kn_enter_own_context(void);

static inline kn_context *kn_current_context(void) {
    return kn_thread_context ? kn_thread_context : kn_enter_own_context();
}

static inline kn_frame *kn_innermost_frame(const kn_context *context) {
    return context->frames.count ? &context->frames.items[context->frames.count - 1] : NULL;
}

/* Appends to a list whose nodes' marks belong to another. */
static inline bool kn_node_list_push(kn_node_list *list, kn_node *node) {
    if (list->count == list->capacity &&
        !kn_grow(&list->items, &list->capacity, list->count + 1, sizeof(kn_node *))) {
        return false;
    }
    list->items[list->count++] = node;
    return true;
}

/* Either may be NULL. */
void kn_apply_scope_options(kn_frame *frame, const kn_scope_options *options);

void kn_forget_bad_size(kn_context *context);

/* Closes scopes until `depth` are left; a step among them must have ended. */
void kn_drop_frames(kn_context *context, size_t depth);

/* Frees the open step's tape, so that submissions store no values for its sake. The step can then
 * take no more gradients. */
void kn_end_recording(kn_context *context);

/* Ends the open step. */
kn_status kn_finish_step(kn_context *context, bool commits);

/* If a step is open, the last error becomes its failure, unless it has one. Returns its status. */
static inline kn_status kn_fail_step(kn_context *context) {
    if (context->step_depth && !context->step_error) context->step_error = kn_error_capture();
    for (size_t i = context->frames.count; i-- > 0 && context->frames.items[i].op;)
        context->frames.items[i].op_lacked_memory |= kn_error_status() == KN_ERROR_MEMORY;
    return kn_error_status();
}

/* The open device that a handle means, with its id; NULL with the error set. */
kn_open_device *kn_resolve_device(kn_device device, int *id);

#endif
