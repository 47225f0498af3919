/* A reduction, matmul, convolution or indexing op on a tensor above the binding size is lowered
 * as two halves, whose results are concatenated or combined. */
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"
#include "compile/view.h"

#include <stdlib.h>

#define RESULT 3
#define WHOLE (-1)

/* The axis on which each source, and the result, is halved. A whole result combines the halves'. */
typedef struct cut {
    int axes[RESULT + 1];
    int64_t length;
} cut;

typedef struct operation {
    const kn_node *node;
    kn_value *sources[RESULT];
    kn_shape shape;
} operation;

static kn_value *lower(kn_compiler *compiler, const operation *op);

/* The outermost axis in the value's memory, if one binding cannot hold the value; else WHOLE. */
static int widest_axis(const kn_compiler *compiler, kn_value *value) {
    const kn_view view = kn_view_of(value);
    int64_t span = 0, widest_step = -1;
    int widest = WHOLE;
    for (int i = 0; i < view.part_count; i++) {
        const int64_t step = llabs(view.stride[i]);
        span += (view.size[i] - 1) * step;
        if (step > widest_step) widest = view.axis[i];
        widest_step = KN_MAX(widest_step, step);
    }
    /* The op may need it in its compute type, and a broadcast may need writing out. */
    const kn_target *target = compiler->target;
    const kn_dtype dtype = kn_compute_dtype((kn_dtype)value->is.dtype);
    const bool is_wide = kn_is_oversize(target, dtype, kn_value_base(value)->count) &&
                         span >= kn_range_room(target, dtype);
    return is_wide || (compiler->cuts_eagerly && kn_is_oversize(target, dtype, value->count))
               ? widest
               : WHOLE;
}

/* In a matmul the axes are named as if it were [batch..., m, n, k]. */
static cut cut_matmul(const operation *op, int tensor, int axis) {
    const int rank = op->shape.rank, m = rank - 2, n = rank - 1, k = rank;
    const int names[2][2] = {{m, k}, {k, n}};
    int name = axis;
    if (tensor != RESULT) {
        const int from_end = op->sources[tensor]->is.rank - 1 - axis;
        name = from_end > 1
                   ? n - from_end
                   : names[tensor][(from_end == 0) ^ (int)kn_node_attribute(op->node, tensor)];
    }
    cut result = {{WHOLE, WHOLE, WHOLE, name == k ? WHOLE : name}, 0};
    for (int side = 0; side < 2; side++) {
        const kn_definition *is = &op->sources[side]->is;
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): a matmul has both sources. */
        const int batch_axis = name - (rank - is->rank);
        if (name < m && batch_axis >= 0 && is->dims[batch_axis] > 1) result.axes[side] = batch_axis;
        for (int i = 0; i < 2; i++) {
            if (names[side][i] == name)
                result.axes[side] = is->rank - 2 + (i ^ (int)kn_node_attribute(op->node, side));
        }
    }
    return result;
}

/* The length is 0 where the op cannot be cut. */
static cut choose_cut(const operation *op, int tensor, int axis) {
    const int primitive = op->node->primitive;
    const bool indexes = primitive == KN_GATHER || primitive == KN_SCATTER;
    const bool is_indexed_axis = indexes && axis == kn_node_attribute(op->node, 0);
    cut result = {{axis, axis, axis, axis}, 0};
    if (primitive == KN_MATMUL) {
        result = cut_matmul(op, tensor, axis);
    } else if (primitive == KN_REDUCE) {
        if (op->shape.dims[axis] == 1) result.axes[RESULT] = WHOLE;
    } else if (is_indexed_axis) {
        const bool cuts_data = tensor == 0 || (tensor == RESULT && primitive == KN_SCATTER);
        /* With their spare elements, the halves of so short an axis would be no shorter. */
        if (cuts_data && primitive == KN_SCATTER && op->shape.dims[axis] < 6) return result;
        result.axes[0] = cuts_data ? axis : WHOLE;
        result.axes[1] = result.axes[2] = cuts_data ? WHOLE : axis;
        result.axes[RESULT] = cuts_data == (primitive == KN_SCATTER) ? axis : WHOLE;
    } else if (!indexes) {
        /* A convolution is cut between the items of its batch. */
        const int weight = primitive == KN_CONV_WEIGHT_GRADIENT ? RESULT : 1;
        result.axes[weight] = WHOLE;
        if (axis != 0 || tensor == weight) return result;
    }
    result.length = tensor == RESULT ? op->shape.dims[axis] : op->sources[tensor]->is.dims[axis];
    return result;
}

static kn_value *part_of(kn_compiler *compiler, kn_value *value, int axis, int64_t start,
                         int64_t length) {
    const kn_slicing slicing = {axis, length, 1, start, KN_NO_PARAMETER, false};
    return kn_view_slice(compiler, value, &slicing);
}

static kn_value *with_number(kn_compiler *compiler, kn_op op, kn_value *index, int64_t number) {
    if (!index) return NULL;
    const kn_dtype dtype = (kn_dtype)index->is.dtype;
    const kn_shape shape = kn_value_shape(index);
    kn_value *pair[] = {
        index, kn_value_constant(compiler, kn_scalar_bits((double)number, dtype), dtype, &shape)};
    return kn_value_map(compiler, op, op == KN_OP_LT ? KN_BOOL : dtype, &shape, pair);
}

/* Half of a scatter's destination gets a spare element at each end, to which the indices of the
 * other half are clamped. */
static kn_value *scatter_into_half(kn_compiler *compiler, operation *half, int axis,
                                   int64_t start) {
    const int64_t length = half->shape.dims[axis];
    kn_value *spare = part_of(compiler, half->sources[0], axis, 0, 1);
    kn_value *padded[] = {spare, half->sources[0], spare};
    half->shape.dims[axis] += 2;
    half->sources[0] = spare ? kn_lower_concat(compiler, padded, 3, axis, &half->shape) : NULL;
    half->sources[1] = with_number(compiler, KN_OP_SUB, half->sources[1], start - 1);
    return part_of(compiler, lower(compiler, half), axis, 1, length);
}

static kn_value *lower_half(kn_compiler *compiler, operation half, const cut *where, int64_t start,
                            int64_t length) {
    const int primitive = half.node->primitive, *axes = where->axes;
    for (int i = 0; i < kn_node_source_count(half.node); i++) {
        if (axes[i] != WHOLE)
            half.sources[i] = part_of(compiler, half.sources[i], axes[i], start, length);
    }
    if (axes[RESULT] != WHOLE) half.shape.dims[axes[RESULT]] = length;
    if (primitive == KN_SCATTER && axes[1] == WHOLE)
        return scatter_into_half(compiler, &half, axes[0], start);
    if (primitive == KN_GATHER && axes[1] == WHOLE)
        half.sources[1] = with_number(compiler, KN_OP_SUB, half.sources[1], start);
    return lower(compiler, &half);
}

static kn_value *lower_halves(kn_compiler *compiler, operation op, const cut *where) {
    const int primitive = op.node->primitive;
    const int64_t middle = where->length / 2;
    kn_value *first = lower_half(compiler, op, where, 0, middle);
    const bool is_chained = primitive == KN_SCATTER && where->axes[RESULT] == WHOLE;
    if (is_chained) op.sources[0] = first;
    kn_value *second =
        first ? lower_half(compiler, op, where, middle, where->length - middle) : NULL;
    if (!second || is_chained) return second;
    kn_value *operands[] = {NULL, first, second};
    if (where->axes[RESULT] != WHOLE)
        return kn_lower_concat(compiler, operands + 1, 2, where->axes[RESULT], &op.shape);
    if (primitive != KN_GATHER) {
        const kn_op combine =
            primitive == KN_REDUCE ? (kn_op)kn_node_attribute(op.node, 0) : KN_OP_ADD;
        return kn_value_map(compiler, combine, op.node->dtype, &op.shape, operands + 1);
    }
    operands[0] = with_number(compiler, KN_OP_LT, op.sources[1], middle);
    return kn_value_map(compiler, KN_OP_SELECT, op.node->dtype, &op.shape, operands);
}

static kn_value *lower(kn_compiler *compiler, const operation *op) {
    const int primitive = op->node->primitive, count = kn_node_source_count(op->node);
    bool is_empty = false;
    for (int i = 0; i < count; i++) {
        if (!op->sources[i]) return NULL;
        is_empty |= op->sources[i]->count == 0;
    }
    for (int i = 0; i < count && !is_empty; i++) {
        /* What a reduction or a gather computes on the fly is never bound. */
        const bool is_inlined = primitive == KN_REDUCE || (primitive == KN_GATHER && i == 1);
        if (is_inlined && !compiler->cuts_eagerly) continue;
        const int axis = widest_axis(compiler, op->sources[i]);
        const cut where = axis == WHOLE ? (cut){0} : choose_cut(op, i, axis);
        if (where.length > 1) return lower_halves(compiler, *op, &where);
        if (axis == WHOLE || op->sources[i]->is.kind != KN_VALUE_VIEW) continue;
        operation denser = *op;
        denser.sources[i] = kn_value_copy(compiler, op->sources[i], kn_row_major());
        return lower(compiler, &denser);
    }
    const bool is_oversize = kn_is_oversize(compiler->target, kn_compute_dtype(op->node->dtype),
                                            kn_shape_count(op->shape));
    for (int axis = 0; is_oversize && !is_empty && primitive != KN_GATHER && axis < op->shape.rank;
         axis++) {
        const cut where = choose_cut(op, RESULT, axis);
        if (where.length > 1) return lower_halves(compiler, *op, &where);
    }
    return kn_lower_structured(compiler, op->node, op->sources, &op->shape);
}

kn_value *kn_split_oversize(kn_compiler *compiler, const kn_node *node, kn_value *const *sources) {
    operation op = {.node = node, .shape = kn_symbolic_shape(node)};
    if (kn_open_size_trace) return kn_lower_structured(compiler, node, sources, &op.shape);
    for (int i = 0; i < kn_node_source_count(node); i++) op.sources[i] = sources[i];
    return lower(compiler, &op);
}
