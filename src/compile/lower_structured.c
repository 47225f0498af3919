/* Lowering of the primitives that fix a layout: reductions and concatenation. Matmuls and
 * convolutions are in lower_product.c. */
#include "compile/layout.h"
#include "compile/passes.h"
#include "compile/view.h"

#define MOST_REDUCED_PARTS 4

static kn_value *constant(kn_compiler *compiler, double number, kn_dtype dtype,
                          const kn_shape *shape) {
    const int64_t bits = kn_size_literal((int64_t)kn_scalar_bits(number, dtype));
    return kn_value_constant(compiler, (uint64_t)bits, dtype, shape);
}

kn_value *kn_lower_reduction(kn_compiler *compiler, kn_op combine, kn_value *value,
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
        parts[i] =
            kn_lower_reduction(compiler, combine, kn_value_cast(compiler, part, KN_F32), &smaller);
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
                     : kn_lower_reduction(compiler, combine, value, shape);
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
    return kn_lower_product(compiler, node, sources, shape);
}
