/* Concatenating and stacking. Both record one KN_CONCAT node. */
#include "ops/shape/slicing.h"

/* Checks the parts, and gives the shape and type of the whole. */
static bool measure_parts(const char *op, const kn_tensor *tensors, size_t count, int *axis,
                          kn_shape *shape, kn_dtype *dtype) {
    const kn_node *first = kn_input_with_axis(op, tensors[0], axis);
    if (!first) return false;
    *shape = kn_ints_shape(first->shape);
    *dtype = first->dtype;
    for (size_t i = 1; i < count; i++) {
        const kn_node *part = kn_input(op, tensors[i]);
        if (!part || !kn_same_device(op, first, part)) return false;
        kn_shape expected = kn_ints_shape(part->shape);
        const int64_t length = expected.dims[*axis];
        expected.dims[*axis] = shape->dims[*axis];
        if (!kn_shape_equal(expected, *shape)) {
            kn_report(
                op, KN_ERROR_SHAPE,
                "tensor %zu has shape %s and the first %s, but they may differ only on axis %d", i,
                KN_NODE_SHAPE_TEXT(part), KN_NODE_SHAPE_TEXT(first), *axis);
            return false;
        }
        shape->dims[*axis] += length;
        *dtype = kn_promote_dtypes(*dtype, part->dtype);
        if (!kn_check_shape(op, shape)) return false;
    }
    return true;
}

kn_tensor kn_cat(const kn_tensor *tensors, size_t count, int axis) {
    if (!tensors || !count)
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "there must be at least one tensor");
    kn_shape shape;
    kn_dtype dtype;
    if (!measure_parts(__func__, tensors, count, &axis, &shape, &dtype)) return kn_failed();
    if (count == 1) return kn_cast(tensors[0], dtype);
    const kn_scope scope = kn_enter_op(__func__);
    kn_node_list *parts = &kn_current_context()->operands;
    parts->count = 0;
    for (size_t i = 0; i < count; i++) {
        kn_node *part = kn_input(__func__, kn_cast(tensors[i], dtype));
        if (!part || !kn_node_list_push(parts, part)) return kn_scope_return(scope, kn_failed());
    }
    return kn_scope_return(scope, kn_emit(&(kn_node_spec){.primitive = KN_CONCAT,
                                                          .dtype = dtype,
                                                          .shape = &shape,
                                                          .attributes = (int64_t[]){axis},
                                                          .attribute_count = 1,
                                                          .sources = parts->items,
                                                          .source_count = count}));
}

kn_tensor kn_stack(const kn_tensor *tensors, size_t count, int axis) {
    if (!tensors || !count)
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "there must be at least one tensor");
    kn_context *context = kn_current_context();
    if (!KN_RESERVE(context->pieces, count)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    for (size_t i = 0; i < count; i++) context->pieces.items[i] = kn_unsqueeze(tensors[i], axis);
    return kn_scope_return(scope, kn_cat(context->pieces.items, count, axis));
}
