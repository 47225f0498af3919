/* Tensor handles: what they are, how long they live, and how to read them.
 *
 * Ops borrow their arguments and give the result to the innermost scope. A failed op returns a
 * handle that carries its cause through later ops, up to a read or kn_step_end. */
#ifndef KILN_TENSOR_H
#define KILN_TENSOR_H

#include <kiln/base.h>
#include <kiln/device.h>

KN_BEGIN_DECLS

/** An immutable tensor, or a variable. A zeroed handle means "absent". A stale one is an error. */
typedef struct kn_tensor {
    uint32_t slot;
    uint32_t generation;
} kn_tensor;

/** The function behind KN_ABSENT. */
KN_API kn_tensor kn_absent(void);

/** The zeroed handle, for an argument that is left out, such as a bias. */
#define KN_ABSENT (kn_absent())

/** Whether the handle is the zeroed one. */
KN_API bool kn_is_absent(kn_tensor x);

/** KN_OK if the handle is usable, else the failure that it carries. Runs nothing. */
KN_API kn_status kn_tensor_status(kn_tensor x);

/** Returns a handle that carries this failure; for functions of your own that return a tensor. */
KN_API kn_tensor kn_tensor_fail(kn_status status, const char *format, ...) KN_PRINTF(2, 3);

/** The sizes; an invalid shape for a failed handle. */
KN_API kn_shape kn_tensor_shape(kn_tensor x);

/** The number of axes; -1 for a failed handle. */
KN_API int kn_tensor_rank(kn_tensor x);

/** The size along `axis`, which may be negative. A failed handle or a bad axis gives -1 and fails
 * the step; a kn_reshape, kn_expand or kn_slice that then gets a bad axis's -1 fails too. */
KN_API int64_t kn_tensor_size(kn_tensor x, int axis);

/** The number of elements; -1 for a failed handle. */
KN_API int64_t kn_tensor_count(kn_tensor x);

/** The element type; KN_DTYPE_DEFAULT for a failed handle. */
KN_API kn_dtype kn_tensor_dtype(kn_tensor x);

/** Where it lives; a device that every call refuses for a failed handle. */
KN_API kn_device kn_tensor_device(kn_tensor x);

/** An owned handle to the value of `x`, valid until kn_release, in any scope and on any thread.
 *  Keeping a variable keeps its present value. Outside a step the value is submitted now. Inside
 *  one it is submitted, and cut from the tape, at kn_step_end; other threads can use it from then
 *  on, or after kn_eval. Keeping a failed handle keeps the failure; an absent one stays absent. */
KN_API kn_tensor kn_keep(kn_tensor x);

/** Keeps `count` tensors with one submission. Variables are all taken between the same two
 *  commits, so this is a consistent snapshot. Release every result, also on failure. */
KN_API kn_status kn_keep_many(const kn_tensor *tensors, size_t count, kn_tensor *kept);

/** Gives up a kept handle or a variable, from any thread. Work that uses the value is unharmed.
 *  An absent handle is ignored; a scoped or already released one is KN_ERROR_HANDLE. */
KN_API kn_status kn_release(kn_tensor x);

/** Submits the work behind `x` and stores its value. It does not wait for a GPU. */
KN_API kn_status kn_eval(kn_tensor x);

/** kn_eval of several tensors in one submission. */
KN_API kn_status kn_eval_many(const kn_tensor *tensors, size_t count);

/** Commits assigns that were staged outside a step, waits for the devices that this context has
 *  used, and reports a failure of that work that no call has reported yet. */
KN_API kn_status kn_sync(void);

/** Computes `x` and copies it to `data` in row-major order, converted to `dtype`.
 *  `count` must be its number of elements. Needs no scope. */
KN_API kn_status kn_read(kn_tensor x, kn_dtype dtype, void *data, size_t count);

/** kn_read into floats. */
KN_API kn_status kn_read_f32(kn_tensor x, float *data, size_t count);

/** kn_read into doubles. */
KN_API kn_status kn_read_f64(kn_tensor x, double *data, size_t count);

/** kn_read into 64-bit integers. */
KN_API kn_status kn_read_i64(kn_tensor x, int64_t *data, size_t count);

/** Writes the type, shape, device and values as text, eliding the middle of long axes; for a failed
 *  handle, its cause. Like snprintf, it returns the length that the whole text needs. */
KN_API size_t kn_tensor_format(kn_tensor x, char *text, size_t capacity);

/** Prints kn_tensor_format's text and a newline to stdout. */
KN_API kn_status kn_print(kn_tensor x);

KN_END_DECLS

#endif
