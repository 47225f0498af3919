/* Ops of your own: a formula with a gradient that you write, kernels that you write, or both. */
#ifndef KILN_CUSTOM_H
#define KILN_CUSTOM_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

#define KN_MAX_CUSTOM_INPUTS 16
#define KN_MAX_CUSTOM_OUTPUTS 8
#define KN_MAX_CUSTOM_SETTINGS 24

/** A registered op. Any thread may use it. */
typedef struct kn_custom_op kn_custom_op;

/** One use of an op, as its callbacks see it. */
typedef struct kn_custom_call {
    const kn_tensor *inputs;
    size_t input_count;
    const double *settings;
    size_t setting_count;
    void *user;
    uint32_t wanted; /**< In `backward`: bit i is set if input i needs its gradient. */
} kn_custom_call;

/** The type and shape of an input or output. */
typedef struct kn_custom_type {
    kn_dtype dtype;
    kn_shape shape;
} kn_custom_type;

/** What a kernel works on. Every array is dense and row-major, and none is empty. */
typedef struct kn_custom_work {
    const kn_custom_type *input_types, *output_types;
    size_t input_count, output_count;
    const double *settings;
    size_t setting_count;
    void *user;
    const void *const *inputs; /**< NULL in `count_items`, as is `outputs`. */
    void *const *outputs;      /**< Not initialised. */
    int64_t first, end;        /**< The kernel does the items `first` to `end` - 1. */
} kn_custom_work;

/** An op needs `forward`, or a kernel for each device that it runs on. A kernel is preferred;
 *  `forward` runs where there is none, where a tensor is empty, and where the tensors are more than
 *  the device can bind at once. The callbacks must close the scopes that they open. */
typedef struct kn_custom_op_options {
    size_t output_count; /**< Default 1. */
    void *user;          /**< Passed to the callbacks. */

    /** Checks the inputs and declares the outputs, which start with the first input's type and
     *  shape. Returns NULL, or the reason to refuse the call. */
    const char *(*describe)(const kn_custom_call *call, kn_custom_type *outputs);

    /** The op in terms of others, which fuse with their neighbours. Plans keep what it records,
     *  so it must depend on `call` alone: no other tensors, host data, random draws or reads. Its
     *  indices are checked if an input holds integers, and otherwise clamped. */
    void (*forward)(const kn_custom_call *call, kn_tensor *outputs);

    /** Sets the inputs' gradients, which start absent, with any ops, custom ones too. The gradient
     *  of an unused output is absent. Default: `forward` is differentiated. */
    void (*backward)(const kn_custom_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients);

    /** A kernel's work is a number of items that may run at once, in any order, and together write
     *  each output element once. Default: one item for each element of the first output. */
    int64_t (*count_items)(const kn_custom_work *work);

    /** The kernel for `cpu`. Several threads call it at once. It must not call Kiln. */
    void (*cpu)(const kn_custom_work *work);

    /** The kernel for `webgpu`, if all tensors are f32, i32 or u32. It defines `fn run(item: u32)`,
     *  and may call, for each input N and output N:
     *
     *      inputN(position: u32) -> T          set_outputN(position: u32, value: T)
     *      inputN_size(axis: u32) -> u32       outputN_size(axis: u32) -> u32
     *      setting(index: u32) -> f32 */
    const char *wgsl;

    /** The kernel for `cuda`, likewise. It defines `__device__ void run(unsigned item)` in CUDA C,
     *  and may call the same functions. */
    const char *cuda;
} kn_custom_op_options;

/** Registers an op, and copies `name` and `options`. Plans refer to it, so it lasts as long as the
 *  process: register each op once. NULL on failure. */
KN_API const kn_custom_op *kn_custom_op_register(const char *name,
                                                 const kn_custom_op_options *options);

/** Applies an op with one output to at least one input. Each distinct list of settings makes its
 * own plan, so pass what changes from step to step as an input. */
KN_API kn_tensor kn_custom_apply(const kn_custom_op *op, const kn_tensor *inputs,
                                 size_t input_count, const double *settings, size_t setting_count);

/** The same for any number of outputs; `output_count` must be the op's. */
KN_API kn_status kn_custom_apply_many(const kn_custom_op *op, const kn_tensor *inputs,
                                      size_t input_count, const double *settings,
                                      size_t setting_count, kn_tensor *outputs,
                                      size_t output_count);

KN_END_DECLS

#endif
