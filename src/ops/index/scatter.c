/* Scatters, with or without a reduction, and the gradient rules of KN_GATHER and KN_SCATTER. */
#include "ops/index/indexing.h"

#include <math.h>

/* A valid index and its source, which have one shape. */
typedef struct scatter_spec {
    int axis;
    kn_tensor index, source;
    kn_scatter_reduction reduction;
    bool excludes_self;
} scatter_spec;

static kn_tensor scattered(kn_op combine, kn_tensor x, int axis, kn_tensor index, kn_tensor source,
                           bool is_distinct) {
    const kn_tensor tensors[] = {x, index, source};
    kn_node *sources[3];
    for (int i = 0; i < 3; i++) {
        sources[i] = kn_input("kn_scatter", tensors[i]);
        if (!sources[i] || !kn_same_device("kn_scatter", sources[0], sources[i]))
            return kn_failed();
    }
    return kn_emit(&(kn_node_spec){.primitive = KN_SCATTER,
                                   .dtype = sources[0]->dtype,
                                   .attributes = (int64_t[]){axis, combine, is_distinct},
                                   .attribute_count = 3,
                                   .sources = sources,
                                   .source_count = 3});
}

kn_tensor kn_scatter_unchecked(kn_tensor x, int axis, kn_tensor index, kn_tensor source) {
    return scattered(KN_OP_SELECT, x, axis, index, source, false);
}

kn_tensor kn_scatter_distinct(kn_tensor x, int axis, kn_tensor index, kn_tensor source) {
    return scattered(KN_OP_SELECT, x, axis, index, source, true);
}

kn_tensor kn_scatter_add_unchecked(kn_tensor x, int axis, kn_tensor index, kn_tensor source) {
    return scattered(KN_OP_ADD, x, axis, index, source, false);
}

static kn_tensor combined(kn_op combine, kn_tensor x, const scatter_spec *how, kn_tensor source) {
    return scattered(combine, x, how->axis, how->index, source, false);
}

/* For each source, the element of `x` that it goes to. */
static kn_tensor at_targets(kn_tensor x, const scatter_spec *how) {
    return kn_gather_unchecked(x, how->axis, how->index);
}

/* `start` plus, for each element, how many of its sources are marked. */
static kn_tensor counted(kn_tensor start, const scatter_spec *how, kn_tensor is_marked) {
    return combined(KN_OP_ADD, kn_cast(start, KN_I32), how, kn_cast(is_marked, KN_I32));
}

/* The reduction's identity, shaped like the sources. For an integer min or max, the sources
 * themselves serve. */
static kn_tensor neutral_sources(const scatter_spec *how) {
    const bool is_min = how->reduction == KN_SCATTER_MIN;
    if (!is_min && how->reduction != KN_SCATTER_MAX)
        return kn_full_like(how->source, how->reduction == KN_SCATTER_MUL);
    if (!kn_dtype_is_float(kn_tensor_dtype(how->source))) return how->source;
    return kn_full_like(how->source, is_min ? INFINITY : -INFINITY);
}

static kn_tensor averaged(kn_tensor x, const scatter_spec *how) {
    const kn_dtype dtype = kn_tensor_dtype(x), wide = kn_compute_dtype(dtype);
    const kn_tensor sum = combined(KN_OP_ADD, kn_cast(x, wide), how, kn_cast(how->source, wide));
    const kn_tensor count =
        counted(kn_full_like(x, !how->excludes_self), how, kn_ones_like(how->index));
    const kn_tensor divisor = kn_cast(kn_maximum(count, kn_number_like(count, 1)), wide);
    return kn_cast((kn_dtype_is_float(dtype) ? kn_div : kn_floor_divide)(sum, divisor), dtype);
}

/* The index has the sizes of `x` off the axis. */
static kn_tensor written(const char *op, kn_tensor x, const scatter_spec *how) {
    static const kn_op combines[] = {[KN_SCATTER_ASSIGN] = KN_OP_SELECT,
                                     [KN_SCATTER_ADD] = KN_OP_ADD,
                                     [KN_SCATTER_MUL] = KN_OP_MUL,
                                     [KN_SCATTER_MIN] = KN_OP_MIN,
                                     [KN_SCATTER_MAX] = KN_OP_MAX};
    if ((unsigned)how->reduction > KN_SCATTER_MEAN)
        return KN_REFUSE(op, KN_ERROR_ARGUMENT, "%d is not a reduction", (int)how->reduction);
    if (how->reduction == KN_SCATTER_MEAN && kn_tensor_dtype(x) == KN_BOOL)
        return KN_REFUSE(op, KN_ERROR_TYPE, "bool has no mean; use kn_cast");
    if (how->excludes_self && how->reduction != KN_SCATTER_ASSIGN)
        x = combined(KN_OP_SELECT, x, how, neutral_sources(how));
    if (how->reduction == KN_SCATTER_MEAN) return averaged(x, how);
    return combined(combines[how->reduction], x, how, how->source);
}

/* Leaves alone the lanes that the index does not reach, from axis `first` on. */
static kn_tensor written_within(const char *op, kn_tensor x, const scatter_spec *how,
                                const kn_indexing *at, int first) {
    for (int i = first; i < at->shape.rank; i++) {
        if (i == at->axis || at->index.dims[i] == at->shape.dims[i]) continue;
        const kn_tensor reached = kn_narrow(x, i, 0, at->index.dims[i]);
        return kn_narrow_assign(x, i, 0, written_within(op, reached, how, at, i + 1));
    }
    return written(op, x, how);
}

static kn_tensor scatter(const char *op, kn_tensor x, int axis, kn_tensor index, kn_tensor source,
                         scatter_spec how) {
    kn_indexing at;
    source = kn_autocast_like(source, x);
    if (!kn_resolve_indexing(op, x, axis, index, &at) || !kn_check_source(op, x, source))
        return kn_failed();
    const kn_shape given = kn_shape_with_axis(kn_input(op, source));
    if (at.index.rank == 1 && at.shape.rank > 1) {
        return KN_REFUSE(
            op, KN_ERROR_SHAPE,
            "an index of shape %s does not fit a tensor of shape %s; for a list of whole "
            "slices, use kn_index_add, kn_index_copy or kn_index_reduce",
            KN_SHAPE_TEXT(at.index), KN_SHAPE_TEXT(at.shape));
    }
    if (!kn_check_within(op, &at.index, &at.shape, at.axis) ||
        !kn_check_within(op, &at.index, &given, -1))
        return kn_failed();
    const kn_scope scope = kn_enter_op(op);
    how.axis = at.axis;
    how.index = kn_checked_indices(op, kn_reshape(index, at.index), at.shape.dims[at.axis],
                                   (kn_optional){0});
    how.source = kn_reshape(source, given);
    for (int i = 0; i < given.rank; i++) how.source = kn_narrow(how.source, i, 0, at.index.dims[i]);
    const kn_tensor y = written_within(op, kn_reshape(x, at.shape), &how, &at, 0);
    return kn_scope_return(scope, kn_reshape(y, kn_tensor_shape(x)));
}

static scatter_spec reducing(kn_scatter_reduction reduction, const kn_scatter_options *options) {
    return (scatter_spec){.reduction = reduction,
                          .excludes_self = options && options->exclude_self};
}

kn_tensor kn_scatter(kn_tensor x, int axis, kn_tensor index, kn_tensor source) {
    return scatter(__func__, x, axis, index, source, reducing(KN_SCATTER_ASSIGN, NULL));
}

kn_tensor kn_scatter_add(kn_tensor x, int axis, kn_tensor index, kn_tensor source) {
    return scatter(__func__, x, axis, index, source, reducing(KN_SCATTER_ADD, NULL));
}

kn_tensor kn_scatter_reduce(kn_tensor x, int axis, kn_tensor index, kn_tensor source,
                            kn_scatter_reduction reduction, const kn_scatter_options *options) {
    return scatter(__func__, x, axis, index, source, reducing(reduction, options));
}

static kn_tensor write_slices(const char *op, kn_tensor x, int axis, kn_tensor index,
                              kn_tensor source, scatter_spec how) {
    kn_indexing at;
    source = kn_autocast_like(source, x);
    if (!kn_resolve_indexing(op, x, axis, index, &at) || !kn_check_source(op, x, source))
        return kn_failed();
    kn_shape slices = at.shape;
    slices.dims[at.axis] = at.index.dims[0];
    const kn_scope scope = kn_enter_op(op);
    how.axis = at.axis;
    how.index = kn_lanes_of_list(kn_checked_list(op, index, &at), at.shape, at.axis);
    how.source = kn_expand(source, slices);
    const kn_tensor y = written(op, kn_reshape(x, at.shape), &how);
    return kn_scope_return(scope, kn_reshape(y, kn_tensor_shape(x)));
}

kn_tensor kn_index_copy(kn_tensor x, int axis, kn_tensor index, kn_tensor source) {
    return write_slices(__func__, x, axis, index, source, reducing(KN_SCATTER_ASSIGN, NULL));
}

kn_tensor kn_index_add(kn_tensor x, int axis, kn_tensor index, kn_tensor source) {
    return write_slices(__func__, x, axis, index, source, reducing(KN_SCATTER_ADD, NULL));
}

kn_tensor kn_index_reduce(kn_tensor x, int axis, kn_tensor index, kn_tensor source,
                          kn_scatter_reduction reduction, const kn_scatter_options *options) {
    return write_slices(__func__, x, axis, index, source, reducing(reduction, options));
}

kn_tensor kn_index_fill(kn_tensor x, int axis, kn_tensor index, double value) {
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, kn_index_copy(x, axis, index, kn_number_like(x, value)));
}

kn_tensor kn_scatter_nd(kn_tensor x, kn_tensor index, kn_tensor source,
                        kn_scatter_reduction reduction, const kn_scatter_options *options) {
    kn_points points;
    const kn_scope scope = kn_enter_op(__func__);
    source = kn_autocast_like(source, x);
    if (!kn_check_source(__func__, x, source) || !kn_resolve_points(__func__, x, index, &points))
        return kn_scope_return(scope, kn_failed());
    scatter_spec how = reducing(reduction, options);
    how.index = points.lanes;
    how.source = kn_reshape(kn_expand(source, points.picked), kn_tensor_shape(points.lanes));
    const kn_tensor y = written(__func__, kn_reshape(x, points.table), &how);
    return kn_scope_return(scope, kn_reshape(y, kn_tensor_shape(x)));
}

/* For each source, the product of the base and the other sources of its element. */
static kn_tensor other_factors(kn_tensor x, kn_tensor y, const scatter_spec *how) {
    const kn_tensor is_zero = kn_equal_scalar(how->source, 0);
    const kn_tensor nonzero = kn_masked_fill(how->source, is_zero, 1);
    const kn_tensor zeros = at_targets(counted(kn_zeros_like(x), how, is_zero), how);
    const kn_tensor rest = at_targets(combined(KN_OP_MUL, x, how, nonzero), how);
    return kn_where(is_zero, kn_masked_fill(rest, kn_greater_scalar(zeros, 1), 0),
                    kn_div(at_targets(y, how), nonzero));
}

/* Those that tie for an extreme share its gradient. */
static kn_tensor extreme_gradient(kn_tensor x, kn_tensor y, const scatter_spec *how, bool of_base,
                                  kn_tensor g) {
    const kn_tensor base_wins = kn_equal(x, y);
    const kn_tensor source_wins = kn_equal(how->source, at_targets(y, how));
    const kn_tensor share = kn_div(g, counted(base_wins, how, source_wins));
    return of_base ? kn_mul(share, base_wins) : kn_mul(at_targets(share, how), source_wins);
}

kn_tensor kn_index_gradient(kn_node *node, int index, kn_tensor g) {
    const kn_tensor x = kn_source_handle(node, 0);
    scatter_spec how = {.axis = (int)kn_node_attribute(node, 0),
                        .index = kn_source_handle(node, 1)};
    if (node->primitive == KN_GATHER && kn_node_attribute(node, 1))
        return kn_scatter_distinct(kn_zeros_like(x), how.axis, how.index, g);
    if (node->primitive == KN_GATHER) return combined(KN_OP_ADD, kn_zeros_like(x), &how, g);
    how.source = kn_source_handle(node, 2);
    switch (kn_node_attribute(node, 1)) {
    case KN_OP_ADD: return index ? at_targets(g, &how) : g;
    case KN_OP_SELECT:
        return index ? at_targets(g, &how)
                     : combined(KN_OP_SELECT, g, &how, kn_zeros_like(how.source));
    case KN_OP_MUL:
        return index ? kn_mul(at_targets(g, &how), other_factors(x, kn_handle_for(node), &how))
                     : combined(KN_OP_MUL, g, &how, how.source);
    default: return extreme_gradient(x, kn_handle_for(node), &how, index == 0, g);
    }
}
