/* Lowering of gathers and scatters. On a GPU a large scatter sorts its indices, so that the sources
 * of each element lie side by side. */
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"
#include "compile/view.h"

/* With more lanes that each have their own indices, a thread for each lane fills the device. */
#define MOST_SORTED_LANES 16384

#define MOST_ATOMIC_COLUMNS 4
#define MOST_ATOMIC_ROWS 64
#define MOST_CONTENDERS 1024
#define SHORT_AXIS 8192 /* below which a GPU holds a whole lane in shared memory */

/* Base, keys, order, source, destination and a workspace. */
#define SORTED_SCATTER_BINDINGS 6

static kn_value *first_along(kn_compiler *compiler, kn_value *value, int axis) {
    const kn_slicing first = {
        .axis = axis, .length = 1, .step = 1, .start_parameter = KN_NO_PARAMETER};
    return kn_view_slice(compiler, value, &first);
}

kn_value *kn_lower_gather(kn_compiler *compiler, kn_value *table, int axis, kn_value *index) {
    kn_value *data = kn_value_in_memory(compiler, kn_view_unsplit(compiler, table, 1U << axis));
    if (!data) return NULL;
    const kn_shape shape = kn_value_shape(index);
    const kn_view view = kn_view_of(data);
    kn_definition definition =
        kn_define(KN_VALUE_MAP, KN_OP_GATHER, (kn_dtype)data->is.dtype, &shape);
    definition.index_stride = kn_view_stride(&view, axis);
    definition.index_limit = data->is.dims[axis];
    /* Operand 1 addresses the start of each line along the axis; the index moves along that
     * line. */
    definition.operands[0] = index;
    definition.operands[1] =
        kn_view_expand_for(compiler, first_along(compiler, data, axis), &shape, index);
    if (!definition.operands[1]) return NULL;
    if (kn_value_base(definition.operands[1]) != kn_value_base(data)) {
        /* The broadcast did not fit in a view, and copied only the starts of the lines. */
        return kn_lower_gather(compiler, kn_value_copy(compiler, data, kn_row_major()), axis,
                               index);
    }
    bool is_new;
    kn_value *value = kn_value_intern(compiler, &definition, &is_new);
    if (is_new) kn_adopt_order(value, definition.operands, 1);
    return value;
}

/* The index without the axes along which it only repeats. */
static kn_value *distinct_lanes(kn_compiler *compiler, kn_value *index, int axis) {
    const kn_view view = kn_view_of(index);
    unsigned varying = 1U << axis;
    for (int i = 0; i < view.part_count; i++) varying |= (view.stride[i] != 0U) << view.axis[i];
    for (int i = 0; index && i < index->is.rank; i++) {
        if (!(varying >> i & 1U) && index->is.dims[i] != 1) index = first_along(compiler, index, i);
    }
    return index;
}

/* Few elements share each index, and few sources contend for each element. Along the last axis a
 * sort gives no whole rows to add, so it pays only for many long lanes. */
static bool suits_atomics(const kn_definition *scatter, const kn_value *lanes) {
    const int64_t sources = lanes->is.dims[scatter->axis], extent = scatter->dims[scatter->axis];
    const int64_t shared = kn_size_over(scatter->operands[KN_SCATTER_INDEX]->count, lanes->count);
    const bool is_last = scatter->axis == scatter->rank - 1;
    return kn_atomics_can_combine((kn_op)scatter->op, (kn_dtype)scatter->dtype) &&
           (kn_size_at_most(shared, is_last ? MOST_ATOMIC_ROWS : MOST_ATOMIC_COLUMNS) ||
            (is_last && kn_size_at_most(extent, SHORT_AXIS - 1))) &&
           kn_size_at_most(sources, KN_MOST_ATOMIC_SOURCES) &&
           kn_size_less(extent, kn_size_times(sources, kn_size_literal(KN_MOST_ATOMIC_SPARSITY))) &&
           kn_size_less(sources, kn_size_times(extent, kn_size_literal(MOST_CONTENDERS)));
}

static bool is_worth_sorting(const kn_compiler *compiler, const kn_definition *scatter,
                             const kn_value *lanes) {
    const kn_limits *limits = &compiler->target->limits;
    kn_value *const *operands = scatter->operands;
    const int axis = scatter->axis;
    const int64_t sources = lanes->is.dims[axis];
    if (!limits->most_unsorted_sources || limits->max_bindings < SORTED_SCATTER_BINDINGS ||
        !compiler->target->fuses || kn_size_at_most(sources, limits->most_unsorted_sources))
        return false;
    /* A product of the sources alone might overflow where the base would have kept it in range. */
    if (scatter->op == KN_OP_MUL && kn_dtype_is_float((kn_dtype)scatter->dtype)) return false;
    if (scatter->is_distinct || (limits->has_atomic_scatter && suits_atomics(scatter, lanes)))
        return false;
    for (int i = 0; i < KN_SCATTER_ORDER; i++) {
        if (kn_value_is_oversize(compiler, operands[i]) ||
            kn_value_is_oversize(compiler, kn_value_base(operands[i])))
            return false;
    }
    return kn_size_at_most(sources, KN_MOST_SORTED) &&
           kn_size_at_most(operands[0]->is.dims[axis], INT32_MAX) &&
           kn_size_at_most(kn_size_over(lanes->count, sources), MOST_SORTED_LANES);
}

static kn_value *swap_with_last(kn_compiler *compiler, kn_value *value, int axis) {
    int64_t axes[KN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    if (!value) return NULL;
    axes[axis] = value->is.rank - 1;
    axes[value->is.rank - 1] = axis;
    return kn_view_permute(compiler, value, axes);
}

/* Dense and clamped, with the axis last. */
static kn_value *sort_keys(kn_compiler *compiler, kn_value *lanes, int axis, int64_t extent) {
    const kn_dtype dtype = (kn_dtype)lanes->is.dtype;
    kn_value *keys = swap_with_last(compiler, lanes, axis);
    if (!keys) return NULL;
    const kn_shape shape = kn_value_shape(keys);
    const int64_t bounds[] = {0, kn_size_plus(extent, kn_size_literal(-1))};
    for (int i = 0; i < 2; i++) {
        kn_value *pair[] = {keys, kn_value_constant(compiler, (uint64_t)bounds[i], dtype, &shape)};
        keys = kn_value_map(compiler, i ? KN_OP_MIN : KN_OP_MAX, dtype, &shape, pair);
    }
    return kn_value_copy(compiler, kn_value_cast(compiler, keys, KN_I32), kn_row_major());
}

/* Gives the scatter its keys and their order, if it should have them. False on failure. */
static bool sort_indices(kn_compiler *compiler, kn_definition *scatter) {
    kn_value **operands = scatter->operands;
    const int axis = scatter->axis;
    kn_value *lanes = distinct_lanes(compiler, operands[KN_SCATTER_INDEX], axis);
    if (!lanes || !is_worth_sorting(compiler, scatter, lanes)) return lanes != NULL;
    kn_value *keys = sort_keys(compiler, lanes, axis, scatter->dims[axis]);
    if (!keys || (!keys->sorting_order && kn_lower_sort(compiler, keys) != KN_OK)) return false;
    if (!keys->sorting_order) return true;
    const kn_shape shape = kn_value_shape(operands[KN_SCATTER_SOURCE]);
    operands[KN_SCATTER_INDEX] = kn_view_expand_for(compiler, swap_with_last(compiler, keys, axis),
                                                    &shape, operands[KN_SCATTER_SOURCE]);
    operands[KN_SCATTER_ORDER] = keys->sorting_order;
    return operands[KN_SCATTER_INDEX] != NULL;
}

kn_value *kn_lower_scatter(kn_compiler *compiler, const kn_node *node, kn_value *const *operands) {
    const kn_op combine = (kn_op)kn_node_attribute(node, 1);
    if (operands[KN_SCATTER_INDEX]->count == 0) return operands[KN_SCATTER_BASE];
    const kn_dtype stored = (kn_dtype)operands[KN_SCATTER_BASE]->is.dtype;
    const kn_dtype dtype = combine == KN_OP_SELECT && kn_dtype_is_float(stored) ? stored
                           : stored == KN_BOOL                                  ? KN_I32
                                               : kn_compute_dtype(stored);
    const kn_shape shape = kn_value_shape(operands[KN_SCATTER_BASE]);
    kn_definition scatter = kn_define(KN_VALUE_SCATTER, (int)combine, dtype, &shape);
    scatter.axis = (int)kn_node_attribute(node, 0);
    scatter.is_distinct = kn_node_attribute(node, 2) && compiler->target->limits.has_atomic_scatter;
    for (int i = 0; i < KN_SCATTER_ORDER; i++) {
        scatter.operands[i] =
            i == KN_SCATTER_INDEX ? operands[i] : kn_value_cast(compiler, operands[i], dtype);
        if (!scatter.operands[i]) return NULL;
    }
    if (!sort_indices(compiler, &scatter)) return NULL;
    /* An inlined source that read a larger base would cost a copy of that. */
    kn_value *base = scatter.operands[KN_SCATTER_BASE];
    const bool inlines_source =
        (scatter.operands[KN_SCATTER_ORDER] || compiler->target->limits.computes_scatter_sources) &&
        (kn_value_base(base)->is_uniform ||
         !kn_size_less(scatter.operands[KN_SCATTER_SOURCE]->count, base->count));
    for (int i = 0; i < (inlines_source ? KN_SCATTER_SOURCE : KN_SCATTER_ORDER); i++) {
        scatter.operands[i] = kn_value_in_memory(compiler, scatter.operands[i]);
        if (!scatter.operands[i]) return NULL;
    }
    kn_value *value = kn_value_intern(compiler, &scatter, NULL);
    if (!value) return NULL;
    value->preference = KN_PREFERS_AS_STORED;
    value->inlines_source = inlines_source;
    return kn_value_cast(compiler, value, stored);
}

kn_value *kn_guard_scatter(kn_compiler *compiler, const kn_value *scatter, kn_value *guard) {
    kn_definition guarded = scatter->is;
    kn_value **operands = guarded.operands;
    const kn_dtype dtype = (kn_dtype)guarded.dtype;
    const kn_shape shape = kn_value_shape(operands[KN_SCATTER_SOURCE]);
    const kn_op combine = (kn_op)guarded.op;
    /* Adding -0 keeps a -0. */
    const int64_t identity = (int64_t)kn_scalar_bits(combine == KN_OP_MUL ? 1 : -0.0, dtype);
    kn_value *choice[] = {
        guard, operands[KN_SCATTER_SOURCE],
        combine == KN_OP_ADD || combine == KN_OP_MUL
            ? kn_value_constant(compiler, (uint64_t)kn_size_literal(identity), dtype, &shape)
            : kn_lower_gather(compiler, operands[KN_SCATTER_BASE], guarded.axis,
                              operands[KN_SCATTER_INDEX])};
    operands[KN_SCATTER_SOURCE] = kn_value_map(compiler, KN_OP_SELECT, dtype, &shape, choice);
    return operands[KN_SCATTER_SOURCE] ? kn_value_intern(compiler, &guarded, NULL) : NULL;
}
