/* Slices along one axis, and the ops that flip or split a tensor with them. All are views. */
#include "ops/shape/slicing.h"

#include <stdlib.h>

kn_node *kn_input_with_axis(const char *op, kn_tensor x, int *axis) {
    kn_node *node = kn_input(op, x);
    if (node && node->shape->count == 0) {
        kn_report(op, KN_ERROR_SHAPE, "a single number has no axis");
        return NULL;
    }
    return node && kn_check_axis(op, node->shape->count, *axis, axis) ? node : NULL;
}

kn_tensor kn_sliced(int primitive, kn_node *node, int axis, int64_t start, int64_t length,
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

bool kn_resolve_slice(const char *op, int64_t size, int64_t start, int64_t stop, int64_t step,
                      kn_span *run) {
    if (step == 0) {
        kn_report(op, KN_ERROR_ARGUMENT, "the step is 0");
        return false;
    }
    step = kn_bounded(step);
    const int64_t lowest = step < 0 ? -1 : 0;
    start = clipped(start, size, lowest);
    stop = clipped(stop, size, lowest);
    const int64_t span = step > 0 ? stop - start : start - stop;
    const int64_t length = span > 0 ? kn_ceil_div(span, llabs(step)) : 0;
    *run = (kn_span){start, length, length > 1 ? step : 1};
    return true;
}

bool kn_resolve_narrow(const char *op, const kn_node *node, int axis, int64_t start, int64_t length,
                       kn_span *run) {
    const int64_t size = node->shape->items[axis], first = start < 0 ? start + size : start;
    *run = (kn_span){first, length, 1};
    if (first >= 0 && length >= 0 && length <= size - first) return true;
    kn_report(op, KN_ERROR_INDEX, "%lld elements from %lld are out of range on axis %d of shape %s",
              (long long)length, (long long)start, axis, KN_NODE_SHAPE_TEXT(node));
    return false;
}

kn_tensor kn_slice(kn_tensor x, int axis, int64_t start, int64_t stop, int64_t step) {
    kn_span run;
    kn_node *node = kn_input_with_axis(__func__, x, &axis);
    if (!node || kn_is_bad_size(start) || kn_is_bad_size(stop) ||
        !kn_resolve_slice(__func__, node->shape->items[axis], start, stop, step, &run))
        return kn_failed();
    return kn_sliced(KN_SLICE, node, axis, run.start, run.length, run.step);
}

kn_tensor kn_narrow(kn_tensor x, int axis, int64_t start, int64_t length) {
    kn_span run;
    kn_node *node = kn_input_with_axis(__func__, x, &axis);
    if (!node || !kn_resolve_narrow(__func__, node, axis, start, length, &run)) return kn_failed();
    return kn_sliced(KN_SLICE, node, axis, run.start, length, 1);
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

kn_status kn_fail_all(kn_tensor *pieces, size_t count) {
    for (size_t i = 0; pieces && i < count; i++) pieces[i] = kn_failed();
    return kn_fail_step(kn_current_context());
}

kn_status kn_status_of_all(const kn_tensor *pieces, size_t count) {
    for (size_t i = 0; i < count; i++) KN_TRY(kn_tensor_status(pieces[i]));
    return KN_OK;
}

static const kn_node *input_for_pieces(const char *op, kn_tensor x, int *axis,
                                       const kn_tensor *pieces, size_t count) {
    if (pieces && count) return kn_input_with_axis(op, x, axis);
    kn_report(op, KN_ERROR_ARGUMENT, "there must be at least one piece");
    return NULL;
}

kn_status kn_chunk(kn_tensor x, int axis, kn_tensor *pieces, size_t count) {
    const kn_node *node = input_for_pieces(__func__, x, &axis, pieces, count);
    if (!node) return kn_fail_all(pieces, count);
    const int64_t length = kn_ceil_div(node->shape->items[axis], (int64_t)count);
    for (size_t i = 0; i < count; i++)
        pieces[i] = kn_slice(x, axis, (int64_t)i * length, (int64_t)(i + 1) * length, 1);
    return kn_status_of_all(pieces, count);
}

kn_status kn_split(kn_tensor x, int axis, const int64_t *sizes, kn_tensor *pieces, size_t count) {
    const kn_node *node = input_for_pieces(__func__, x, &axis, pieces, count);
    if (!node) return kn_fail_all(pieces, count);
    int64_t left = sizes ? node->shape->items[axis] : -1;
    for (size_t i = 0; i < count && left >= 0; i++) left = sizes[i] < 0 ? -1 : left - sizes[i];
    if (left != 0) {
        kn_report(__func__, KN_ERROR_SHAPE,
                  "the %zu sizes must not be negative, and must sum to that of axis %d of shape %s",
                  count, axis, KN_NODE_SHAPE_TEXT(node));
        return kn_fail_all(pieces, count);
    }
    int64_t start = 0;
    for (size_t i = 0; i < count; start += sizes[i++])
        pieces[i] = kn_narrow(x, axis, start, sizes[i]);
    return kn_status_of_all(pieces, count);
}

kn_status kn_unbind(kn_tensor x, int axis, kn_tensor *pieces, size_t count) {
    const kn_node *node = count ? input_for_pieces(__func__, x, &axis, pieces, count)
                                : kn_input_with_axis(__func__, x, &axis);
    if (!node) return kn_fail_all(pieces, count);
    if ((size_t)node->shape->items[axis] != count) {
        kn_report(__func__, KN_ERROR_SHAPE, "axis %d of shape %s does not give %zu pieces", axis,
                  KN_NODE_SHAPE_TEXT(node), count);
        return kn_fail_all(pieces, count);
    }
    for (size_t i = 0; i < count; i++) pieces[i] = kn_select(x, axis, (int64_t)i);
    return kn_status_of_all(pieces, count);
}
