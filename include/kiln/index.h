/* Indexing by tensors, and writing into a part of a tensor. A write gives a new tensor, and what is
 * written must have that type, or under autocast any floating-point one.
 *
 * An index holds integers. One outside [0, size), a negative one too, is KN_ERROR_INDEX once the
 * work runs. Indices may repeat: of their sources, the last is the one assigned. */
#ifndef KILN_INDEX_H
#define KILN_INDEX_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** `x` with `values` in place of kn_slice(x, axis, start, stop, step). `values` has the type of `x`
 *  and broadcasts to the slice. Moving a slice of one length makes no new plan. */
KN_API kn_tensor kn_slice_assign(kn_tensor x, int axis, int64_t start, int64_t stop, int64_t step,
                                 kn_tensor values);

/** kn_slice_assign for the elements from `start` on, as many as `values` has along `axis`; they
 *  must exist. `values` has the rank of `x`. This is how a cache is written. */
KN_API kn_tensor kn_narrow_assign(kn_tensor x, int axis, int64_t start, kn_tensor values);

/** `x`, in its own type, with `value` where the bool `mask` holds. The two broadcast. */
KN_API kn_tensor kn_masked_fill(kn_tensor x, kn_tensor mask, double value);

/** The elements of `x` where the bool `mask` holds, as a vector in row-major order. The two
 *  broadcast. It waits for `mask`, which decides the shape; kn_where does not. */
KN_API kn_tensor kn_masked_select(kn_tensor x, kn_tensor mask);

/** The places where `x` is not 0, in row-major order, as i64 [count, rank]. It waits for `x`. */
KN_API kn_tensor kn_nonzero(kn_tensor x);

/** For axis 1: result[i][j] = x[i][index[i][j]]. `index` has the rank of `x` and is no larger on
 *  the other axes. */
KN_API kn_tensor kn_gather(kn_tensor x, int axis, kn_tensor index);

/** The slices of `x` along `axis` that the 1-D `index` lists. */
KN_API kn_tensor kn_index_select(kn_tensor x, int axis, kn_tensor index);

/** `index` [..., depth] lists places on the first `depth` axes of `x`, at least one. The result is
 *  [..., the other sizes of `x`]; for depth 2, result[i] = x[index[i][0]][index[i][1]]. */
KN_API kn_tensor kn_gather_nd(kn_tensor x, kn_tensor index);

/** How the sources that go to one element are combined with it. */
typedef enum kn_scatter_reduction {
    KN_SCATTER_ASSIGN = 0, /**< The last one stays. As in PyTorch, each gets the gradient. */
    KN_SCATTER_ADD = 1,
    KN_SCATTER_MUL = 2,
    KN_SCATTER_MIN = 3, /**< NaN if any is. Ties share the gradient. */
    KN_SCATTER_MAX = 4, /**< Likewise. */
    KN_SCATTER_MEAN = 5 /**< Integers round down. Not for bool. */
} kn_scatter_reduction;

/** Options of kn_scatter_reduce, kn_index_reduce and kn_scatter_nd. */
typedef struct kn_scatter_options {
    bool exclude_self; /**< An element that gets sources does not itself count among them. */
} kn_scatter_options;

/** `x` with, for axis 1, source[i][j] combined into [i][index[i][j]]. All three have one rank, and
 *  `index` is no larger than `source`, nor than `x` on the other axes. */
KN_API kn_tensor kn_scatter_reduce(kn_tensor x, int axis, kn_tensor index, kn_tensor source,
                                   kn_scatter_reduction reduction,
                                   const kn_scatter_options *options);

/** kn_scatter_reduce with KN_SCATTER_ASSIGN. */
KN_API kn_tensor kn_scatter(kn_tensor x, int axis, kn_tensor index, kn_tensor source);

/** kn_scatter_reduce with KN_SCATTER_ADD. */
KN_API kn_tensor kn_scatter_add(kn_tensor x, int axis, kn_tensor index, kn_tensor source);

/** `x` with `source` combined into the slices that kn_index_select reads; it broadcasts to them. */
KN_API kn_tensor kn_index_reduce(kn_tensor x, int axis, kn_tensor index, kn_tensor source,
                                 kn_scatter_reduction reduction, const kn_scatter_options *options);

/** kn_index_reduce with KN_SCATTER_ASSIGN. */
KN_API kn_tensor kn_index_copy(kn_tensor x, int axis, kn_tensor index, kn_tensor source);

/** kn_index_reduce with KN_SCATTER_ADD. */
KN_API kn_tensor kn_index_add(kn_tensor x, int axis, kn_tensor index, kn_tensor source);

/** kn_index_copy of a number. */
KN_API kn_tensor kn_index_fill(kn_tensor x, int axis, kn_tensor index, double value);

/** `x` with `source` combined into the places that kn_gather_nd reads; it broadcasts to them. */
KN_API kn_tensor kn_scatter_nd(kn_tensor x, kn_tensor index, kn_tensor source,
                               kn_scatter_reduction reduction, const kn_scatter_options *options);

KN_END_DECLS

#endif
