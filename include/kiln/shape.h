/* Views, padding, joining and rearranging. A view copies nothing. Axes may be negative. */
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

/** Moves axis `from` to the place `to`; the others keep their order. */
KN_API kn_tensor kn_movedim(kn_tensor x, int from, int to);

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

/** A padding of 0 that was not just left out. Convolutions, pools and kn_unfold2d refuse `{1}` and
 *  `{1, 0}`, which C cannot tell apart, unless only the first axis has a kernel wider than 1. Write
 *  `{1, 1}` for both axes, or `{1, KN_NO_PADDING}` for the first alone. */
#define KN_NO_PADDING INT64_MIN

/** What kn_pad adds, shown for two elements on each side of "a b c". */
typedef enum kn_pad_mode {
    KN_PAD_CONSTANT = 0, /**< 0 0 a b c 0 0 */
    KN_PAD_REFLECT = 1,  /**< c b a b c b a. An amount must be less than the size. */
    KN_PAD_EDGE = 2,     /**< a a a b c c c, PyTorch's "replicate". The size must not be 0. */
    KN_PAD_CIRCULAR = 3  /**< b c a b c a b. An amount must be at most what cropping leaves. */
} kn_pad_mode;

/** Options of kn_pad. */
typedef struct kn_pad_options {
    double value;     /**< What the new elements of KN_PAD_CONSTANT hold. Default 0. */
    kn_pad_mode mode; /**< Default KN_PAD_CONSTANT. */
} kn_pad_options;

/** Adds elements before and after along `axis`. A negative amount removes some. To pad
 *  several axes, call it for each. */
KN_API kn_tensor kn_pad(kn_tensor x, int axis, int64_t before, int64_t after,
                        const kn_pad_options *options);

/** Joins at least one tensor along `axis`. Their other sizes must agree; types promote. */
KN_API kn_tensor kn_cat(const kn_tensor *tensors, size_t count, int axis);

/** Joins tensors of one shape along a new `axis`. */
KN_API kn_tensor kn_stack(const kn_tensor *tensors, size_t count, int axis);

/** Cuts `axis` into `count` pieces of ceil(size / count); the last ones may be short or empty. */
KN_API kn_status kn_chunk(kn_tensor x, int axis, kn_tensor *pieces, size_t count);

/** Cuts `axis` into `count` pieces of the given sizes, which must sum to its own. */
KN_API kn_status kn_split(kn_tensor x, int axis, const int64_t *sizes, kn_tensor *pieces,
                          size_t count);

/** Piece i is kn_select(x, axis, i). `count` must be the size of `axis`. */
KN_API kn_status kn_unbind(kn_tensor x, int axis, kn_tensor *pieces, size_t count);

/** Moves each element `shift` places up along `axis`; those that leave one end enter the other. */
KN_API kn_tensor kn_roll(kn_tensor x, int axis, int64_t shift);

/** Tiles `x` so many times along each axis: [1, 2] twice is [1, 2, 1, 2]. `times` has at least the
 *  rank of `x`, and further sizes add leading axes. */
KN_API kn_tensor kn_repeat(kn_tensor x, kn_shape times);

/** Repeats each element along `axis` in its place: [1, 2] twice is [1, 1, 2, 2]. */
KN_API kn_tensor kn_repeat_interleave(kn_tensor x, int axis, int64_t times);

/** kn_repeat_interleave with an integer count for each position along `axis`. It waits for
 *  `times`, which decides the shape. */
KN_API kn_tensor kn_repeat_interleave_by(kn_tensor x, int axis, kn_tensor times);

/** The windows of `size` elements that start every `step` along `axis`, as PyTorch's
 *  Tensor.unfold. `axis` then counts the (length - size) / step + 1 windows, and a new last axis
 *  holds their elements. `size` must be at most the length, and `step` at least 1. */
KN_API kn_tensor kn_unfold(kn_tensor x, int axis, int64_t size, int64_t step);

/** `x` [..., rows, columns] where column - row >= `offset`, and 0 elsewhere. */
KN_API kn_tensor kn_triu(kn_tensor x, int64_t offset);

/** `x` [..., rows, columns] where column - row <= `offset`, and 0 elsewhere. */
KN_API kn_tensor kn_tril(kn_tensor x, int64_t offset);

/** The elements where column - row is `offset`, along a new last axis that replaces those two. */
KN_API kn_tensor kn_diagonal(kn_tensor x, int row_axis, int column_axis, int64_t offset);

/** Square matrices of size length + |offset| that hold `x` [..., length] where column - row is
 *  `offset`, and 0 elsewhere. */
KN_API kn_tensor kn_diag_embed(kn_tensor x, int64_t offset);

KN_END_DECLS

#endif
