/* Repeats, sliding windows, triangles and diagonals, composed of views, masks and gathers. */
#include "ops/shape/slicing.h"

#include <stdlib.h>

/* Windows that span more steps than this are gathered, since each step would be a node. */
#define MAX_JOINED_STEPS 16

/* Repeats a valid axis as a whole, or each of its elements. */
static kn_tensor repeated(const char *op, kn_tensor x, int axis, int64_t times, bool in_place) {
    kn_shape shape = kn_tensor_shape(x);
    if (shape.rank < 0) return kn_failed();
    if (times == 1) return x;
    const int64_t size = shape.dims[axis];
    const int64_t outer = in_place ? size : 1, inner = in_place ? 1 : size;
    /* Merging the other axes would hide their order in memory. */
    const bool has_room = shape.rank < KN_MAX_RANK;
    const kn_shape once = has_room ? kn_split_axis(shape, axis, outer, inner)
                                   : kn_shape_around(&shape, axis, outer, inner);
    kn_shape all = once;
    all.dims[(has_room ? axis : 1) + in_place] = times;
    if (kn_shape_count(all) < 0) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "axis %d of shape %s cannot be repeated %lld times",
                         axis, KN_SHAPE_TEXT(shape), (long long)times);
    }
    shape.dims[axis] *= times;
    return kn_reshape(kn_expand(kn_reshape(x, once), all), shape);
}

kn_tensor kn_repeat(kn_tensor x, kn_shape times) {
    const kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_shape(__func__, &times)) return kn_failed();
    if (times.rank < node->shape->count) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE, "%s lacks a count for an axis of shape %s",
                         KN_SHAPE_TEXT(times), KN_NODE_SHAPE_TEXT(node));
    }
    const int added = times.rank - node->shape->count;
    const kn_scope scope = kn_enter_op(__func__);
    for (int i = 0; i < added; i++) x = kn_unsqueeze(x, 0);
    for (int i = 0; i < times.rank; i++) x = repeated(__func__, x, i, times.dims[i], false);
    return kn_scope_return(scope, x);
}

kn_tensor kn_repeat_interleave(kn_tensor x, int axis, int64_t times) {
    if (!kn_input_with_axis(__func__, x, &axis)) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, repeated(__func__, x, axis, times, true));
}

/* Cuts the axis into blocks of one step; a window is then a few neighbouring blocks. */
static kn_tensor joined_windows(kn_tensor x, int axis, const kn_shape *windows, int64_t step) {
    const kn_shape shape = kn_tensor_shape(x);
    const int64_t count = windows->dims[1], size = windows->dims[2];
    const int64_t steps = KN_MAX(kn_ceil_div(size, step), 1), blocks = count - 1 + steps;
    x = kn_pad(x, axis, 0, blocks * step - shape.dims[axis], NULL);
    x = kn_reshape(x, kn_shape_around(&shape, axis, blocks, step));
    kn_tensor parts[MAX_JOINED_STEPS];
    for (int64_t i = 0; i < steps; i++)
        parts[i] = kn_narrow(kn_narrow(x, 1, i, count), 2, 0, KN_MIN(step, size - i * step));
    return kn_cat(parts, (size_t)steps, 2);
}

static kn_tensor gathered_windows(kn_tensor x, int axis, const kn_shape *windows, int64_t step) {
    const kn_shape shape = kn_tensor_shape(x);
    const int device = kn_tensor_device(x).id;
    const int64_t count = windows->dims[1], size = windows->dims[2];
    const kn_dtype dtype = shape.dims[axis] <= INT32_MAX ? KN_I32 : KN_I64;
    const kn_tensor starts =
        kn_mul_scalar(kn_cast(kn_positions(device, 2, 0, count), dtype), (double)step);
    const kn_tensor index = kn_add(starts, kn_positions(device, 2, 1, size));
    const kn_shape lanes = kn_shape_around(&shape, axis, count * size, 1);
    return kn_gather_unchecked(kn_reshape(x, kn_shape_around(&shape, axis, shape.dims[axis], 1)), 1,
                               kn_expand(kn_reshape(index, KN_SHAPE(count * size, 1, 1)), lanes));
}

kn_tensor kn_unfold(kn_tensor x, int axis, int64_t size, int64_t step) {
    const kn_node *node = kn_input_with_axis(__func__, x, &axis);
    if (!node) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    if (size < 0 || size > shape.dims[axis] || step < 1 || shape.rank == KN_MAX_RANK) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "axis %d of shape %s has no windows of %lld in steps of %lld", axis,
                         KN_SHAPE_TEXT(shape), (long long)size, (long long)step);
    }
    const int64_t count = (shape.dims[axis] - size) / step + 1;
    if (count == 1) step = KN_MAX(size, 1);
    const kn_shape windows = kn_shape_around(&shape, axis, count, size);
    if (!kn_check_shape(__func__, &windows)) return kn_failed();
    kn_shape split = {.rank = shape.rank + 1};
    for (int i = 0; i < split.rank; i++)
        split.dims[i] = i == axis ? count : i == axis + 1 ? size : shape.dims[i - (i > axis)];
    const kn_scope scope = kn_enter_op(__func__);
    x = size <= MAX_JOINED_STEPS * step ? joined_windows(x, axis, &windows, step)
                                        : gathered_windows(x, axis, &windows, step);
    return kn_scope_return(scope, kn_movedim(kn_reshape(x, split), axis + 1, -1));
}

static const kn_node *input_matrices(const char *op, kn_tensor x) {
    const kn_node *node = kn_input(op, x);
    if (!node || node->shape->count >= 2) return node;
    kn_report(op, KN_ERROR_SHAPE, "needs at least two axes, not shape %s",
              KN_NODE_SHAPE_TEXT(node));
    return NULL;
}

/* column - row */
static kn_tensor diagonal_numbers(int device, int64_t rows, int64_t columns) {
    const kn_tensor column = kn_positions(device, 2, 1, columns);
    return kn_sub(column, kn_positions(device, 2, 0, rows));
}

static kn_tensor triangle(const char *op, kn_tensor x, int64_t offset,
                          kn_tensor (*is_kept)(kn_tensor, double)) {
    const kn_node *node = input_matrices(op, x);
    if (!node) return kn_failed();
    const int64_t *sizes = node->shape->items + node->shape->count - 2;
    offset = KN_MAX(-sizes[0], KN_MIN(offset, sizes[1]));
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor mask =
        is_kept(diagonal_numbers(node->device, sizes[0], sizes[1]), (double)offset);
    return kn_scope_return(scope, kn_where(mask, x, kn_number_like(x, 0)));
}

kn_tensor kn_triu(kn_tensor x, int64_t offset) {
    return triangle(__func__, x, offset, kn_greater_equal_scalar);
}

kn_tensor kn_tril(kn_tensor x, int64_t offset) {
    return triangle(__func__, x, offset, kn_less_equal_scalar);
}

kn_tensor kn_diagonal(kn_tensor x, int row_axis, int column_axis, int64_t offset) {
    unsigned listed;
    const kn_node *node = input_matrices(__func__, x);
    const kn_axes axes = {2, {row_axis, column_axis}};
    if (!node || !kn_check_axes(__func__, node->shape->count, &axes, &listed)) return kn_failed();
    row_axis += row_axis < 0 ? node->shape->count : 0;
    column_axis += column_axis < 0 ? node->shape->count : 0;
    const int64_t rows = node->shape->items[row_axis], columns = node->shape->items[column_axis];
    offset = KN_MAX(-rows, KN_MIN(offset, columns));
    const int64_t row = KN_MAX(-offset, 0), column = KN_MAX(offset, 0);
    const int64_t length = KN_MIN(rows - row, columns - column), start = row * columns + column;
    const kn_scope scope = kn_enter_op(__func__);
    x = kn_movedim(kn_movedim(x, row_axis, -1), column_axis - (column_axis > row_axis), -1);
    return kn_scope_return(scope, kn_slice(kn_flatten(x, -2, -1), -1, start,
                                           start + length * (columns + 1), columns + 1));
}

kn_tensor kn_diag_embed(kn_tensor x, int64_t offset) {
    int axis = -1;
    const kn_node *node = kn_input_with_axis(__func__, x, &axis);
    if (!node) return kn_failed();
    offset = kn_bounded(offset);
    const int64_t size = node->shape->items[axis] + llabs(offset);
    if (!kn_check_shape(__func__, &(kn_shape){2, {size, size}})) return kn_failed();
    const int device = node->device;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor row =
        kn_unsqueeze(kn_pad(x, axis, KN_MAX(offset, 0), KN_MAX(-offset, 0), NULL), -2);
    const kn_tensor mask = kn_equal_scalar(diagonal_numbers(device, size, size), (double)offset);
    return kn_scope_return(scope, kn_where(mask, row, kn_number_like(row, 0)));
}
