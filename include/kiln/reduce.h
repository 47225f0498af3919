/* Reductions. Axes may be negative and must differ; an empty list reduces nothing. Sums of f16
 * and bf16 are taken in f32. */
#ifndef KILN_REDUCE_H
#define KILN_REDUCE_H

#include <kiln/tensor.h>

KN_BEGIN_DECLS

/** Options of the reductions. */
typedef struct kn_reduce_options {
    bool keep_dims; /**< Leave the reduced axes in place, with size 1. */
} kn_reduce_options;

/** The sum; 0 over no elements. Integers and bool sum to i64. */
KN_API kn_tensor kn_sum(kn_tensor x, kn_axes axes, const kn_reduce_options *options);

/** kn_sum over every axis: a single number. */
KN_API kn_tensor kn_sum_all(kn_tensor x);

/** The mean of a floating-point tensor; NaN over no elements. */
KN_API kn_tensor kn_mean(kn_tensor x, kn_axes axes, const kn_reduce_options *options);

/** kn_mean over every axis: a single number. */
KN_API kn_tensor kn_mean_all(kn_tensor x);

/** The product; 1 over no elements. Integers and bool give i64. */
KN_API kn_tensor kn_prod(kn_tensor x, kn_axes axes, const kn_reduce_options *options);

/** kn_prod over every axis: a single number. */
KN_API kn_tensor kn_prod_all(kn_tensor x);

/** The largest; NaN if any is. Ties share the gradient. No elements is an error. */
KN_API kn_tensor kn_max(kn_tensor x, kn_axes axes, const kn_reduce_options *options);

/** kn_max over every axis: a single number. */
KN_API kn_tensor kn_max_all(kn_tensor x);

/** The smallest; otherwise as kn_max. */
KN_API kn_tensor kn_min(kn_tensor x, kn_axes axes, const kn_reduce_options *options);

/** kn_min over every axis: a single number. */
KN_API kn_tensor kn_min_all(kn_tensor x);

/** The i64 position of the first largest element along `axis`; NaN counts as largest. */
KN_API kn_tensor kn_argmax(kn_tensor x, int axis, const kn_reduce_options *options);

/** The i64 position of the first smallest element along `axis`; NaN counts as smallest. */
KN_API kn_tensor kn_argmin(kn_tensor x, int axis, const kn_reduce_options *options);

/** log(sum(exp(x))) without overflow, in floating point. */
KN_API kn_tensor kn_logsumexp(kn_tensor x, kn_axes axes, const kn_reduce_options *options);

KN_END_DECLS

#endif
