/* Contexts, scopes and steps. */
#ifndef KILN_SCOPE_H
#define KILN_SCOPE_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** Holds scopes, pending work, the last error, the random stream and the default device. Each
 *  thread has one without asking. One thread at a time may use a context. */
typedef struct kn_context kn_context;

/** A new context, or NULL when memory ran out. */
KN_API kn_context *kn_context_new(void);

/** Makes `context` this thread's, and returns the one that it replaces. NULL stands for the
 *  thread's own, both ways. */
KN_API kn_context *kn_context_swap(kn_context *context);

/** Abandons an open step, closes all scopes and frees the context. Kept tensors live on. */
KN_API void kn_context_free(kn_context *context);

/** Owns the handles that ops return while it is the innermost one. */
typedef struct kn_scope {
    uint32_t depth;
    uint32_t serial;
} kn_scope;

/** Whether dropout and batch norm train. */
typedef enum kn_mode {
    KN_MODE_INHERIT = 0, /**< As the enclosing scope or module says; else train while recording. */
    KN_MODE_TRAIN = 1,
    KN_MODE_EVAL = 2
} kn_mode;

/** What a scope changes for the code inside it. */
typedef struct kn_scope_options {
    bool no_grad; /**< Pause recording for gradients. */
    kn_mode mode;
    /** Mixed precision. KN_BF16 or KN_F16: matmuls, convolutions and attention cast their
     *  floating-point operands, other than f64, to this type, and so give it. Losses, sums,
     * softmax, layer and group norm, powers, exponentials and logarithms give f32. KN_F32 turns it
     * off. Default: as the enclosing scope. */
    kn_dtype autocast;
    /** Activation checkpointing: backward computes the values inside the scope again, with the same
     *  random draws, rather than holding them in memory since the forward pass. A read before the
     *  step ends stores them after all, so keep the loss and read it afterwards. */
    bool recompute;
} kn_scope_options;

/** Opens a scope inside the present one. */
KN_API kn_scope kn_scope_open(void);

/** Opens a scope with options. */
KN_API kn_scope kn_scope_open_with(const kn_scope_options *options);

/** Drops the scope's handles, and those of any inner scope left open. An inner step is abandoned.
 *  A scope that is closed already is KN_ERROR_HANDLE. */
KN_API kn_status kn_scope_close(kn_scope scope);

/** Closes the scope and returns a handle to `x` that belongs to the enclosing one. */
KN_API kn_tensor kn_scope_return(kn_scope scope, kn_tensor x);

/** kn_scope_return for several tensors, which are replaced in the array. */
KN_API void kn_scope_return_many(kn_scope scope, kn_tensor *tensors, size_t count);

/** Whether ops are being recorded for gradients: inside a step, and not under `no_grad`. */
KN_API bool kn_is_recording(void);

/** Whether dropout and batch norm train here. */
KN_API bool kn_is_training(void);

/** The `autocast` type in force: KN_BF16, KN_F16, or KN_F32 for none. */
KN_API kn_dtype kn_autocast_dtype(void);

/** A scope that records for gradients, and whose assigns commit together. Steps do not nest. */
typedef struct kn_step {
    uint32_t depth;
    uint32_t serial;
} kn_step;

/** Begins a step. */
KN_API kn_step kn_step_begin(void);

/** Begins a step with the options of a scope. With `no_grad` it is an inference step: it records
 *  nothing, dropout is off, and its assigns, such as a KV cache's, still commit together. */
KN_API kn_step kn_step_begin_with(const kn_scope_options *options);

/** Drops the step's handles, then submits its assigns and kept tensors. If an op of the step
 *  failed, it returns the first cause and changes no variable; the next step works. On a GPU, a bad
 *  index may instead be reported by a later read, kn_sync or kn_step_end. */
KN_API kn_status kn_step_end(kn_step step);

/** Ends a step without committing: no variable changes. Tensors kept in it still get their values.
 */
KN_API kn_status kn_step_cancel(kn_step step);

KN_END_DECLS

#endif
