/* Taking a tensor apart along an axis, padding it, and joining tensors. */
#include "ops/gradient.h"

#include <stdlib.h>

/* Bounds amounts so that sums of them cannot overflow; the shape check refuses long before. */
#define FAR ((int64_t)1 << 60)

static kn_node *input_with_axis(const char *op, kn_tensor x, int *axis) {
    kn_node *node = kn_input(op, x);
    if (node && node->shape->count == 0) {
        kn_report(op, KN_ERROR_SHAPE, "a single number has no axis");
        return NULL;
    }
    return node && kn_check_axis(op, node->shape->count, *axis, axis) ? node : NULL;
}

static kn_tensor sliced(int primitive, kn_node *node, int axis, int64_t start, int64_t length,
                        int64_t step) {
    kn_shape shape = kn_ints_shape(node->shape);
    if (length <= 1) step = 1;
    if (start == 0 && step == 1 && length == shape.dims[axis]) return kn_handle_for(node);
    shape.dims[axis] = length;
    return kn_emit(&(kn_node_spec){.primitive = primitive,
                                   .dtype = node->dtype,
                                   .shape = &shape,
                                   .attributes = (int64_t[]){axis, step},
                                   .attribute_count = 2,
                                   .sources = &node,
                                   .source_count = 1,
                                   .words = {length ? (uint64_t)start : 0}});
}

static int64_t clipped(int64_t position, int64_t size, int64_t lowest) {
    if (position < 0) position += size;
    return KN_MAX(lowest, KN_MIN(position, size + lowest));
}

kn_tensor kn_slice(kn_tensor x, int axis, int64_t start, int64_t stop, int64_t step) {
    kn_node *node = input_with_axis(__func__, x, &axis);
    if (!node) return kn_failed();
    if (step == 0) return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "the step is 0");
    step = KN_MAX(-FAR, KN_MIN(step, FAR));
    const int64_t size = node->shape->items[axis], lowest = step < 0 ? -1 : 0;
    start = clipped(start, size, lowest);
    stop = clipped(stop, size, lowest);
    const int64_t span = step > 0 ? stop - start : start - stop;
    return sliced(KN_SLICE, node, axis, start, span > 0 ? kn_ceil_div(span, llabs(step)) : 0, step);
}

kn_tensor kn_narrow(kn_tensor x, int axis, int64_t start, int64_t length) {
    kn_node *node = input_with_axis(__func__, x, &axis);
    if (!node) return kn_failed();
    const int64_t size = node->shape->items[axis], first = start < 0 ? start + size : start;
    if (first < 0 || length < 0 || length > size - first) {
        return KN_REFUSE(__func__, KN_ERROR_INDEX,
                         "%lld elements from %lld are out of range on axis %d of shape %s",
                         (long long)length, (long long)start, axis, KN_NODE_SHAPE_TEXT(node));
    }
    return sliced(KN_SLICE, node, axis, first, length, 1);
}

kn_tensor kn_select(kn_tensor x, int axis, int64_t index) {
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, kn_squeeze(kn_narrow(x, axis, index, 1), axis));
}

kn_tensor kn_flip(kn_tensor x, kn_axes axes) {
    unsigned flipped;
    kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_axes(__func__, node->shape->count, &axes, &flipped)) return kn_failed();
    const int rank = node->shape->count;
    const kn_scope scope = kn_enter_op(__func__);
    for (int axis = 0; axis < rank; axis++) {
        if (flipped & (1U << axis)) x = kn_slice(x, axis, -1, INT64_MIN, -1);
    }
    return kn_scope_return(scope, x);
}

kn_status kn_chunk(kn_tensor x, int axis, kn_tensor *pieces, size_t count) {
    if (!pieces || !count) {
        kn_report(__func__, KN_ERROR_ARGUMENT, "there must be at least one piece");
        return kn_fail_step(kn_current_context());
    }
    const kn_node *node = input_with_axis(__func__, x, &axis);
    const int64_t length = node ? kn_ceil_div(node->shape->items[axis], (int64_t)count) : 0;
    kn_status status = KN_OK;
    for (size_t i = 0; i < count; i++) {
        pieces[i] = node ? kn_slice(x, axis, (int64_t)i * length, (int64_t)(i + 1) * length, 1)
                         : kn_failed();
        if (status == KN_OK) status = kn_tensor_status(pieces[i]);
    }
    return status;
}

kn_tensor kn_pad(kn_tensor x, int axis, int64_t before, int64_t after,
                 const kn_pad_options *options) {
    kn_node *node = input_with_axis(__func__, x, &axis);
    if (!node) return kn_failed();
    kn_shape shape = kn_ints_shape(node->shape);
    const int64_t size = shape.dims[axis];
    before = KN_MAX(-FAR, KN_MIN(before, FAR));
    after = KN_MAX(-FAR, KN_MIN(after, FAR));
    const int64_t length = shape.dims[axis] = size + before + after;
    if (!kn_check_shape(__func__, &shape)) return kn_failed();
    if (before <= 0 && after <= 0) return sliced(KN_SLICE, node, axis, -before, length, 1);
    const int device = node->device;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor window = sliced(KN_WINDOW, node, axis, -before, length, 1);
    const kn_tensor positions = kn_positions(device, shape.rank, axis, length);
    const kn_tensor is_inside = kn_bitwise_and(kn_greater_equal_scalar(positions, (double)before),
                                               kn_less_scalar(positions, (double)(before + size)));
    return kn_scope_return(
        scope, kn_where(is_inside, window, kn_number_like(x, options ? options->value : 0)));
}

/* Puts step - 1 zeros after each element along the axis. */
static kn_tensor spread(kn_tensor x, kn_shape shape, int axis, int64_t step) {
    kn_shape lanes = {4, {1, shape.dims[axis], 1, 1}};
    for (int i = 0; i < shape.rank; i++)
        lanes.dims[i < axis ? 0 : 3] *= i == axis ? 1 : shape.dims[i];
    shape.dims[axis] *= step;
    return kn_reshape(kn_pad(kn_reshape(x, lanes), 2, 0, step - 1, NULL), shape);
}

kn_tensor kn_slice_gradient(kn_node *node, int index, kn_tensor g) {
    const int axis = (int)kn_node_attribute(node, 0);
    const int64_t step = kn_node_attribute(node, 1), length = node->shape->items[axis];
    const int64_t size = kn_node_sources(node)[index]->shape->items[axis];
    int64_t start = (int64_t)node->words[0];
    if (step < 0) {
        g = kn_flip(g, KN_AXES(axis));
        start += (length - 1) * step;
    }
    if (llabs(step) > 1) g = spread(g, kn_ints_shape(node->shape), axis, llabs(step));
    return kn_pad(g, axis, start, size - start - length * llabs(step), NULL);
}

/* Checks the parts, and gives the shape and type of the whole. */
static bool measure_parts(const char *op, const kn_tensor *tensors, size_t count, int *axis,
                          kn_shape *shape, kn_dtype *dtype) {
    const kn_node *first = input_with_axis(op, tensors[0], axis);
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
