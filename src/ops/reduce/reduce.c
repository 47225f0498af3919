/* The basic reductions, argmax and logsumexp, and the gradient rule of KN_REDUCE. */
#include "ops/reduce/reduce.h"

#include "ops/elementwise/zero_factor.h"
#include "ops/gradient.h"

#include <math.h>

/* Kinds of reduction beside KN_OP_ADD, KN_OP_MUL, KN_OP_MAX and KN_OP_MIN. */
enum { MEAN = KN_OP_COUNT, LOGSUMEXP };

static kn_shape reduced_shape(const kn_shape *shape, unsigned axes, bool keeps_dims) {
    kn_shape result = {0};
    for (int i = 0; i < shape->rank; i++) {
        if (!(axes & (1U << i)))
            result.dims[result.rank++] = shape->dims[i];
        else if (keeps_dims)
            result.dims[result.rank++] = 1;
    }
    return result;
}

bool kn_check_reduced(const char *op, kn_tensor x, const kn_axes *listed, bool keeps_dims,
                      kn_reduced *result) {
    unsigned axes = ~0U;
    const kn_node *node = kn_input(op, x);
    if (!node || (listed && !kn_check_axes(op, node->shape->count, listed, &axes))) return false;
    const kn_shape shape = kn_ints_shape(node->shape);
    *result = (kn_reduced){.node = node,
                           .kept = reduced_shape(&shape, axes, true),
                           .shape = reduced_shape(&shape, axes, keeps_dims),
                           .extent = 1};
    for (int i = 0; i < shape.rank; i++)
        result->extent *= axes & (1U << i) ? (double)shape.dims[i] : 1;
    return true;
}

kn_tensor kn_reduce_to(kn_op combine, kn_tensor x, const kn_shape *shape) {
    kn_node *node = kn_input("kn_sum", x);
    if (!node) return kn_failed();
    if (kn_shape_equal(*shape, kn_ints_shape(node->shape))) return x;
    return kn_emit(&(kn_node_spec){.primitive = KN_REDUCE,
                                   .dtype = node->dtype,
                                   .shape = shape,
                                   .attributes = (int64_t[]){combine},
                                   .attribute_count = 1,
                                   .sources = &node,
                                   .source_count = 1});
}

static kn_tensor log_sum_exp(kn_tensor x, const kn_shape *shape) {
    if (kn_tensor_count(x) == 0) return kn_log(kn_reduce_to(KN_OP_ADD, x, shape));
    const kn_tensor largest = kn_reduce_to(KN_OP_MAX, kn_detach(x), shape);
    const kn_tensor shift =
        kn_where(kn_equal_scalar(kn_abs(largest), INFINITY), kn_number_like(x, 0), largest);
    const kn_tensor total = kn_reduce_to(KN_OP_ADD, kn_exp(kn_sub(x, shift)), shape);
    if (!kn_is_recording()) return kn_add(kn_log(total), shift);
    /* A row of -infinity gets a gradient of 0. */
    const kn_tensor is_empty = kn_equal_scalar(largest, -INFINITY);
    return kn_masked_fill(kn_add(kn_log(kn_masked_fill(total, is_empty, 1)), shift), is_empty,
                          -INFINITY);
}

static kn_tensor product(kn_tensor x, const kn_shape *shape) {
    const kn_tensor y = kn_reduce_to(KN_OP_MUL, x, shape);
    return kn_mend_product(y, kn_reduce_to(KN_OP_MUL, kn_unit_factors(x), shape));
}

static kn_tensor reduce(const char *op, int kind, kn_tensor x, const kn_axes *listed,
                        const kn_reduce_options *options) {
    kn_reduced reduced;
    if (!kn_check_reduced(op, x, listed, options && options->keep_dims, &reduced))
        return kn_failed();
    const kn_node *node = reduced.node;
    if (kind == MEAN && !kn_check_floating(op, node)) return kn_failed();
    const bool picks = kind == KN_OP_MAX || kind == KN_OP_MIN;
    if (picks && reduced.extent == 0)
        return KN_REFUSE(op, KN_ERROR_SHAPE,
                         "there is no element to pick along the axes of shape %s",
                         KN_NODE_SHAPE_TEXT(node));

    kn_dtype dtype = node->dtype;
    if (kind == LOGSUMEXP)
        dtype = kn_floating_dtype(dtype);
    else if (!picks && !kn_dtype_is_float(dtype))
        dtype = KN_I64;
    if (!picks && kind != MEAN) dtype = kn_autocast_wide_dtype(dtype);
    const kn_scope scope = kn_enter_op(op);
    kn_tensor y = kn_cast(x, dtype == KN_BOOL ? KN_I32 : kn_compute_dtype(dtype));
    if (kind == LOGSUMEXP)
        y = log_sum_exp(y, &reduced.kept);
    else if (kind == MEAN)
        y = kn_div_scalar(kn_reduce_to(KN_OP_ADD, y, &reduced.kept), reduced.extent);
    else if (kind == KN_OP_MUL && kn_dtype_is_float(dtype))
        y = product(y, &reduced.kept);
    else
        y = kn_reduce_to((kn_op)kind, y, &reduced.kept);
    return kn_scope_return(scope, kn_reshape(kn_cast(y, dtype), reduced.shape));
}

#define REDUCTION(name, kind)                                                                      \
    kn_tensor kn_##name(kn_tensor x, kn_axes axes, const kn_reduce_options *options) {             \
        return reduce(__func__, kind, x, &axes, options);                                          \
    }                                                                                              \
    kn_tensor kn_##name##_all(kn_tensor x) {                                                       \
        return reduce(__func__, kind, x, NULL, NULL);                                              \
    }

REDUCTION(sum, KN_OP_ADD)
REDUCTION(mean, MEAN)
REDUCTION(prod, KN_OP_MUL)
REDUCTION(max, KN_OP_MAX)
REDUCTION(min, KN_OP_MIN)

kn_tensor kn_logsumexp(kn_tensor x, kn_axes axes, const kn_reduce_options *options) {
    return reduce(__func__, LOGSUMEXP, x, &axes, options);
}

static kn_tensor is_extreme(kn_tensor x, kn_tensor extreme) {
    const kn_tensor is_equal = kn_equal(x, extreme);
    return kn_dtype_is_float(kn_tensor_dtype(x)) ? kn_bitwise_or(is_equal, kn_isnan(x)) : is_equal;
}

static kn_tensor first_extreme(const char *op, kn_op kind, kn_tensor x, int axis,
                               const kn_reduce_options *options) {
    const kn_node *node = kn_input(op, x);
    if (!node || !kn_check_axis(op, node->shape->count, axis, &axis)) return kn_failed();
    const int rank = node->shape->count, device = node->device;
    const int64_t size = rank ? node->shape->items[axis] : 1;
    const kn_axes axes = KN_AXES(axis);
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor values = kn_detach(x);
    const kn_tensor extreme =
        reduce(op, (int)kind, values, &axes, &(kn_reduce_options){.keep_dims = true});
    const kn_tensor positions = kn_positions(device, rank, axis, size);
    const kn_tensor candidates = kn_where(is_extreme(values, extreme), positions,
                                          kn_number_like(positions, (double)size - 1));
    return kn_scope_return(scope, kn_cast(kn_min(candidates, axes, options), KN_I64));
}

kn_tensor kn_argmax(kn_tensor x, int axis, const kn_reduce_options *options) {
    return first_extreme(__func__, KN_OP_MAX, x, axis, options);
}

kn_tensor kn_argmin(kn_tensor x, int axis, const kn_reduce_options *options) {
    return first_extreme(__func__, KN_OP_MIN, x, axis, options);
}

kn_tensor kn_sum_to_shape(kn_tensor x, const kn_shape *shape) {
    const kn_node *node = kn_input("kn_sum", x);
    if (!node) return kn_failed();
    kn_shape kept = {node->shape->count, {1, 1, 1, 1, 1, 1, 1, 1}};
    memcpy(kept.dims + kept.rank - shape->rank, shape->dims,
           (size_t)shape->rank * sizeof *shape->dims);
    return kn_reshape(kn_reduce_to(KN_OP_ADD, kn_cast(x, kn_compute_dtype(node->dtype)), &kept),
                      *shape);
}

/* The product of the other elements, with no division by zero. */
static kn_tensor product_of_others(kn_tensor x, const kn_shape *shape) {
    const kn_tensor is_zero = kn_equal_scalar(x, 0), zero = kn_number_like(x, 0),
                    one = kn_number_like(x, 1);
    const kn_tensor nonzero = kn_where(is_zero, one, x), own_zeros = kn_cast(is_zero, KN_I32);
    const kn_tensor other_zeros = kn_sub(kn_reduce_to(KN_OP_ADD, own_zeros, shape), own_zeros);
    /* This is 0, but carries the second derivative through the one other zero. */
    const kn_tensor zeros = kn_where(is_zero, x, zero),
                    other_zero = kn_sub(kn_reduce_to(KN_OP_ADD, zeros, shape), zeros);
    const kn_tensor factor = kn_where(kn_equal_scalar(other_zeros, 0), one,
                                      kn_where(kn_equal_scalar(other_zeros, 1), other_zero, zero));
    return kn_mul_zero_wins(kn_div(kn_reduce_to(KN_OP_MUL, nonzero, shape), nonzero), factor);
}

kn_tensor kn_reduce_gradient(kn_node *node, int index, kn_tensor g) {
    const kn_op combine = (kn_op)kn_node_attribute(node, 0);
    const kn_shape shape = kn_ints_shape(node->shape);
    if (combine == KN_OP_ADD)
        return kn_expand(g, kn_ints_shape(kn_node_sources(node)[index]->shape));
    const kn_tensor x = kn_source_handle(node, index);
    if (combine == KN_OP_MUL) return kn_mul_zero_wins(g, product_of_others(x, &shape));
    const kn_tensor is_picked = is_extreme(x, kn_handle_for(node));
    const kn_tensor ties = kn_reduce_to(KN_OP_ADD, kn_cast(is_picked, node->dtype), &shape);
    return kn_where(is_picked, kn_div(g, ties), kn_number_like(g, 0));
}
