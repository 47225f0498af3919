/* Lowering of the primitives that fix a layout: reductions, matmuls, convolutions and
 * concatenation. */
#include "base/shape.h"
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/split/binding_range.h"
#include "compile/view.h"

#define MOST_REDUCED_PARTS 4

static kn_value *constant(kn_compiler *compiler, double number, kn_dtype dtype,
                          const kn_shape *shape) {
    const int64_t bits = kn_size_literal((int64_t)kn_scalar_bits(number, dtype));
    return kn_value_constant(compiler, (uint64_t)bits, dtype, shape);
}

/* One reduction for each run of reduced axes that are neighbours in memory, innermost first. */
static kn_value *reduce(kn_compiler *compiler, kn_op combine, kn_value *value,
                        const kn_shape *shape) {
    if (value && value->count == 0) {
        return constant(compiler, combine == KN_OP_MUL, (kn_dtype)value->is.dtype, shape);
    }
    while (value && !kn_size_equal(value->count, kn_size_product(shape->dims, shape->rank))) {
        kn_preference preference;
        const kn_order order = kn_order_of(value, &preference);
        kn_shape smaller = kn_value_shape(value);
        int64_t inner = 1, extent = 1;
        for (int position = shape->rank - 1; position >= 0; position--) {
            const int axis = order.axes[position];
            if (shape->dims[axis] == 1) {
                extent = kn_size_times(extent, smaller.dims[axis]);
                smaller.dims[axis] = 1;
            } else if (extent == 1) {
                inner = kn_size_times(inner, smaller.dims[axis]);
            } else {
                break;
            }
        }
        kn_definition definition =
            kn_define(KN_VALUE_REDUCE, (int)combine, (kn_dtype)value->is.dtype, &smaller);
        definition.operands[0] = value;
        const int64_t outer = kn_size_over(value->count, kn_size_times(extent, inner));
        definition.reduction = (kn_reduction_shape){outer, extent, inner};
        value->is_pinned = true;
        value = kn_value_intern(compiler, &definition, NULL);
        if (!value) break;
        value->order = order;
        value->preference = preference;
    }
    return value;
}

/* The parts of a concatenation are reduced while they are written, which saves reading the whole.
 */
static kn_value *reduce_parts(kn_compiler *compiler, kn_op combine, kn_value *whole,
                              const kn_shape *shape) {
    const int axis = whole->is.axis;
    kn_value *parts[MOST_REDUCED_PARTS] = {whole};
    for (size_t i = 0; i < whole->writes.count; i++) {
        kn_value *part = whole->writes.items[i]->is.operands[0];
        kn_shape smaller = *shape;
        smaller.dims[axis] = part->is.dims[axis];
        parts[i] = reduce(compiler, combine, kn_value_cast(compiler, part, KN_F32), &smaller);
        if (!parts[i]) return NULL;
    }
    return kn_lower_concat(compiler, parts, whole->writes.count, axis, shape);
}

static kn_value *lower_reduce(kn_compiler *compiler, kn_op combine, kn_value *value,
                              const kn_shape *shape) {
    const uint32_t least = compiler->target->limits.least_large_count;
    const bool is_cast = value->is.kind == KN_VALUE_MAP && value->is.op == KN_OP_CAST;
    kn_value *whole = is_cast ? value->is.operands[0] : value;
    const bool has_parts =
        least && value->is.dtype == KN_F32 && whole->is.kind == KN_VALUE_CONCAT && !whole->loop &&
        !whole->twin && whole->writes.count > 1 && whole->writes.count <= MOST_REDUCED_PARTS &&
        shape->dims[whole->is.axis] != 1 && !kn_size_at_most(whole->count, least) &&
        !kn_claim_of_parts(compiler, whole);
    return has_parts ? reduce_parts(compiler, combine, whole, shape)
                     : reduce(compiler, combine, value, shape);
}

static kn_value *swap_last_axes(kn_compiler *compiler, kn_value *value) {
    int64_t axes[KN_MAX_RANK] = {0, 1, 2, 3, 4, 5, 6, 7};
    if (!value) return NULL;
    axes[value->is.rank - 1]--;
    axes[value->is.rank - 2]++;
    return kn_view_permute(compiler, value, axes);
}

static kn_value *product(kn_compiler *compiler, kn_definition *definition, kn_value *first,
                         kn_value *second, kn_order order, kn_preference preference) {
    definition->operands[0] = kn_value_in_memory(compiler, first);
    definition->operands[1] = kn_value_in_memory(compiler, second);
    if (!definition->operands[0] || !definition->operands[1]) return NULL;
    kn_value *value = kn_value_intern(compiler, definition, NULL);
    if (!value) return NULL;
    value->order = order;
    value->preference = preference;
    return value;
}

/* Integers have no GEMM kernel: they are multiplied as [batch, m, k, n] and summed over k. */
static kn_value *integer_matmul(kn_compiler *compiler, kn_value *a, kn_value *b,
                                const kn_shape *shape) {
    const int64_t m = shape->dims[shape->rank - 2], n = shape->dims[shape->rank - 1];
    const int64_t k = a->is.dims[a->is.rank - 1],
                  batch = kn_size_product(shape->dims, shape->rank - 2);
    const kn_dtype dtype = (kn_dtype)a->is.dtype;
    kn_value *factors[] = {kn_view_reshape(compiler, a, &(kn_shape){4, {batch, m, k, 1}}),
                           kn_view_reshape(compiler, b, &(kn_shape){4, {batch, 1, k, n}})};
    kn_value *terms =
        kn_value_map(compiler, KN_OP_MUL, dtype, &(kn_shape){4, {batch, m, k, n}}, factors);
    kn_value *sums = reduce(compiler, KN_OP_ADD, terms, &(kn_shape){4, {batch, m, 1, n}});
    return kn_view_reshape(compiler, sums, shape);
}

/* The type in which a matmul or convolution reads its operands. */
static kn_dtype operand_dtype(const kn_compiler *compiler, kn_dtype dtype) {
    return (compiler->target->limits.narrow_products >> dtype) & 1U ? dtype
                                                                    : kn_compute_dtype(dtype);
}

static kn_value *lower_matmul(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                              const kn_shape *shape) {
    const kn_dtype dtype = kn_compute_dtype(node->dtype);
    kn_value *sides[2];
    for (int i = 0; i < 2; i++) {
        kn_value *side = kn_value_cast(compiler, sources[i], operand_dtype(compiler, node->dtype));
        side = kn_view_unsplit(compiler, side, 3U << (sources[i]->is.rank - 2));
        if (kn_node_attribute(node, i)) side = swap_last_axes(compiler, side);
        if (!side) return NULL;
        kn_shape batched = *shape;
        for (int back = 1; back <= 2; back++) {
            batched.dims[batched.rank - back] = side->is.dims[side->is.rank - back];
        }
        sides[i] = kn_view_expand(compiler, side, &batched);
        if (!sides[i]) return NULL;
    }
    kn_definition definition = kn_define(KN_VALUE_PRODUCT, KN_KERNEL_MATMUL, dtype, shape);
    definition.refuses_tf32 = kn_node_attribute(node, 2) != 0;
    kn_value *result = kn_dtype_is_float(dtype)
                           ? product(compiler, &definition, sides[0], sides[1], kn_row_major(),
                                     KN_PREFERS_AS_MATMUL)
                           : integer_matmul(compiler, sides[0], sides[1], shape);
    return kn_value_cast(compiler, result, node->dtype);
}

kn_value *kn_lower_grouped_matmul(kn_compiler *compiler, const kn_node *node,
                                  kn_value *const *sources, const kn_shape *shape) {
    const bool groups_rows = kn_node_composite(node)->claim == KN_CLAIM_GROUPED_MATMUL;
    const kn_order row_major = kn_row_major();
    kn_value *sides[2], *ends = sources[2];
    for (int i = 0; i < 2; i++) {
        kn_value *side = kn_value_cast(compiler, sources[i], operand_dtype(compiler, node->dtype));
        side = kn_view_unsplit(compiler, side, ~0U);
        if (i == 0 && !groups_rows) side = swap_last_axes(compiler, side);
        if (!side) return NULL;
        const int64_t *matrix = side->is.dims + side->is.rank - 2;
        sides[i] =
            kn_view_expand(compiler, side, &(kn_shape){3, {ends->count, matrix[0], matrix[1]}});
    }
    if (!kn_value_is_aligned(ends, &row_major)) ends = kn_value_copy(compiler, ends, row_major);
    kn_definition definition =
        kn_define(KN_VALUE_PRODUCT, KN_KERNEL_MATMUL, kn_compute_dtype(node->dtype), shape);
    definition.grouped = groups_rows ? KN_GROUPED_ROWS : KN_GROUPED_TERMS;
    definition.operands[2] = kn_value_in_memory(compiler, ends);
    if (!definition.operands[2]) return NULL;
    kn_value *result =
        product(compiler, &definition, sides[0], sides[1], row_major, KN_PREFERS_AS_MATMUL);
    return kn_value_cast(compiler, result, node->dtype);
}

static kn_value *channels_last(kn_compiler *compiler, kn_value *value) {
    if (!value) return NULL;
    const kn_order order = kn_channels_last(value->is.rank);
    kn_suggest_order(value, &order, KN_PREFERS_AS_CONV);
    if (!kn_value_is_aligned(value, &order)) return kn_value_copy(compiler, value, order);
    value->is_pinned = true;
    return value;
}

static kn_value *readable_weight(kn_compiler *compiler, kn_value *weight) {
    if (compiler->target->wants_weights_channels_last) {
        kn_value *relaid = channels_last(compiler, weight);
        if (relaid && relaid != weight && weight->is.kind == KN_VALUE_INPUT)
            weight->relaid = relaid;
        return relaid;
    }
    weight = kn_view_unsplit(compiler, weight, ~0U);
    if (!weight || kn_view_of(weight).offset_parameter == KN_NO_PARAMETER) return weight;
    return kn_value_copy(compiler, weight, kn_channels_last(weight->is.rank));
}

static kn_value *lower_conv(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                            const kn_shape *shape) {
    const kn_dtype dtype = kn_compute_dtype(node->dtype);
    static const kn_kernel_kind kinds[] = {[KN_CONV] = KN_KERNEL_CONV_FORWARD,
                                           [KN_CONV_INPUT_GRADIENT] = KN_KERNEL_CONV_INPUT_GRADIENT,
                                           [KN_CONV_WEIGHT_GRADIENT] =
                                               KN_KERNEL_CONV_WEIGHT_GRADIENT};
    const kn_kernel_kind kind = kinds[node->primitive];
    kn_definition definition = kn_define(KN_VALUE_PRODUCT, (int)kind, dtype, shape);
    memcpy(definition.conv, node->attributes->items, sizeof definition.conv);
    const kn_dtype read_as = operand_dtype(compiler, node->dtype);
    kn_value *first = channels_last(compiler, kn_value_cast(compiler, sources[0], read_as));
    kn_value *second = kn_value_cast(compiler, sources[1], read_as);
    second = kind == KN_KERNEL_CONV_WEIGHT_GRADIENT ? channels_last(compiler, second)
                                                    : readable_weight(compiler, second);
    if (second && kn_value_is_oversize(compiler, kn_value_base(second)))
        second = kn_value_copy(compiler, second, kn_channels_last(shape->rank));
    if (first && second &&
        (kn_value_is_oversize(compiler, first) || kn_value_is_oversize(compiler, second) ||
         (!kn_open_size_trace &&
          kn_is_oversize(compiler->target, dtype, kn_shape_count(*shape))))) {
        kn_fail(KN_ERROR_UNSUPPORTED,
                "a convolution's weight, and each item of its batch, must fit one binding on %s, "
                "which is %llu bytes; this one has the shapes %s, %s and %s",
                compiler->target->name,
                (unsigned long long)compiler->target->limits.max_binding_bytes,
                KN_SHAPE_TEXT(first->is), KN_SHAPE_TEXT(second->is), KN_SHAPE_TEXT(*shape));
        return NULL;
    }
    kn_value *result = product(compiler, &definition, first, second, kn_channels_last(shape->rank),
                               KN_PREFERS_AS_CONV);
    return kn_value_cast(compiler, result, node->dtype);
}

/* Each part is written into the whole by the kernel that computes it. */
kn_value *kn_lower_concat(kn_compiler *compiler, kn_value *const *parts, size_t count, int axis,
                          const kn_shape *shape) {
    const kn_dtype dtype = (kn_dtype)parts[0]->is.dtype;
    const size_t first_write = compiler->values.count;
    for (size_t i = 0; i < count; i++) {
        if (parts[i]->count == 0) continue;
        const kn_shape part = kn_value_shape(parts[i]);
        kn_definition definition = kn_define(KN_VALUE_WRITE, 0, dtype, &part);
        definition.operands[0] = parts[i];
        if (!kn_value_intern(compiler, &definition, NULL)) return NULL;
    }
    kn_definition definition = kn_define(KN_VALUE_CONCAT, 0, dtype, shape);
    definition.axis = axis;
    kn_value *whole = kn_value_intern(compiler, &definition, NULL);
    if (!whole) return NULL;
    kn_adopt_order(whole, parts, count);
    for (size_t i = first_write; i < (size_t)whole->number; i++) {
        kn_value *write = compiler->values.items[i];
        write->whole = whole;
        whole->loop = kn_inner_loop(whole->loop, write->loop);
        if (!kn_value_list_push(&whole->writes, write)) return NULL;
    }
    /* The whole is new in each trip, so all of it is written in each. */
    for (size_t i = 0; i < whole->writes.count; i++) whole->writes.items[i]->loop = whole->loop;
    kn_place_writes(whole);
    return whole;
}

void kn_place_writes(kn_value *whole) {
    const int axis = whole->is.axis;
    const kn_view dense = kn_view_of(whole);
    int64_t start = 0;
    for (size_t i = 0; i < whole->writes.count; i++) {
        kn_value *write = whole->writes.items[i];
        write->order = whole->order;
        kn_view slice = kn_view_of(write);
        for (int part = 0; part < slice.part_count; part++) {
            slice.stride[part] = kn_view_stride(&dense, slice.axis[part]);
        }
        slice.offset = kn_size_times(start, kn_view_stride(&dense, axis));
        write->is.view = slice;
        start = kn_size_plus(start, write->is.dims[axis]);
    }
}

kn_value *kn_lower_structured(kn_compiler *compiler, const kn_node *node, kn_value *const *sources,
                              const kn_shape *shape) {
    switch (node->primitive) {
    case KN_REDUCE:
        return lower_reduce(compiler, (kn_op)kn_node_attribute(node, 0), sources[0], shape);
    case KN_GATHER:
        return kn_lower_gather(compiler, sources[0], (int)kn_node_attribute(node, 0), sources[1]);
    case KN_SCATTER: return kn_lower_scatter(compiler, node, sources);
    default: break;
    }
    if (sources[0]->count == 0 || sources[1]->count == 0)
        return constant(compiler, 0, node->dtype, shape);
    return node->primitive == KN_MATMUL ? lower_matmul(compiler, node, sources, shape)
                                        : lower_conv(compiler, node, sources, shape);
}
