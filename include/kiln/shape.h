/* Views, joining and indexing. A view copies nothing. Axes may be negative. */
#ifndef KILN_SHAPE_H
#define KILN_SHAPE_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** The same elements in row-major order with other sizes. One size may be -1, for "the rest". */
KN_API kn_tensor kn_reshape(kn_tensor x, kn_shape shape);

/** Merges the axes from `first` to `last`, both included. */
KN_API kn_tensor kn_flatten(kn_tensor x, int first, int last);

/** Removes `axis` if its size is 1. */
KN_API kn_tensor kn_squeeze(kn_tensor x, int axis);

/** Inserts an axis of size 1, which becomes `axis` of the result. */
KN_API kn_tensor kn_unsqueeze(kn_tensor x, int axis);

/** Axis i of the result is axis `axes.items[i]` of `x`. Every axis must appear once. */
KN_API kn_tensor kn_permute(kn_tensor x, kn_axes axes);

/** Swaps two axes. */
KN_API kn_tensor kn_transpose(kn_tensor x, int first, int second);

/** Broadcasts to `shape`, which may add leading axes. A size of -1 keeps the present one. */
KN_API kn_tensor kn_expand(kn_tensor x, kn_shape shape);

/** Python's x[start:stop:step] along `axis`: negative positions count from the end, and positions
 *  past an end are clipped. `step` may be negative but not 0. */
KN_API kn_tensor kn_slice(kn_tensor x, int axis, int64_t start, int64_t stop, int64_t step);

/** `length` elements along `axis` from `start`, which may be negative. They must exist. */
KN_API kn_tensor kn_narrow(kn_tensor x, int axis, int64_t start, int64_t length);

/** The elements at `index` along `axis`, without that axis. */
KN_API kn_tensor kn_select(kn_tensor x, int axis, int64_t index);

/** Reverses the listed axes. */
KN_API kn_tensor kn_flip(kn_tensor x, kn_axes axes);

/** Options of kn_pad. */
typedef struct kn_pad_options {
    double value; /**< What the new elements hold. Default 0. */
} kn_pad_options;

/** Adds elements before and after along `axis`. A negative amount removes some. */
KN_API kn_tensor kn_pad(kn_tensor x, int axis, int64_t before, int64_t after,
                        const kn_pad_options *options);

/** Joins at least one tensor along `axis`. Their other sizes must agree; types promote. */
KN_API kn_tensor kn_cat(const kn_tensor *tensors, size_t count, int axis);

/** Joins tensors of one shape along a new `axis`. */
KN_API kn_tensor kn_stack(const kn_tensor *tensors, size_t count, int axis);

/** Cuts `axis` into `count` pieces of ceil(size / count); the last ones may be short or empty. */
KN_API kn_status kn_chunk(kn_tensor x, int axis, kn_tensor *pieces, size_t count);

/** For axis 1: result[i][j] = x[i][index[i][j]]. `index` holds integers, has the rank of `x` and is
 *  no larger on the other axes. An index outside [0, size) is KN_ERROR_INDEX once the work runs. */
KN_API kn_tensor kn_gather(kn_tensor x, int axis, kn_tensor index);

/** The slices of `x` along `axis` that the 1-D `index` lists. Indices are checked as in kn_gather.
 */
KN_API kn_tensor kn_index_select(kn_tensor x, int axis, kn_tensor index);

/** `x` with, for axis 1, source[i][j] added at [i][index[i][j]], in the order of j. `index` is no
 *  larger than `source`, nor than `x` on the other axes. Indices are checked as in kn_gather. */
KN_API kn_tensor kn_scatter_add(kn_tensor x, int axis, kn_tensor index, kn_tensor source);

KN_END_DECLS

#endif
