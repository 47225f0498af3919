/* ONNX operators that read a shape, or reshape, slice and join tensors. A small value that is on
 * the host stays there, since exporters compute shapes with these. */
#include "onnx/run/run.h"

static kn_tensor give_picked(kn_onnx_call *call, const kn_onnx_value *x, const kn_shape *shape,
                             int64_t offset, const int64_t *strides) {
    uint64_t picked[KN_ONNX_HOST_COUNT];
    kn_onnx_host_pick(x, shape, offset, strides, picked);
    return kn_onnx_give_host(call, x->dtype, shape, picked, kn_onnx_host_dtype(x->dtype));
}

static int64_t clamped(int64_t position, int64_t size, int64_t low, int64_t high) {
    return KN_MIN(KN_MAX(position < 0 ? position + size : position, low), high);
}

static kn_tensor shape_of(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const int64_t start = clamped(kn_onnx_int(call, "start", 0), shape.rank, 0, shape.rank),
                  end =
                      clamped(kn_onnx_int(call, "end", shape.rank), shape.rank, start, shape.rank);
    return kn_onnx_give_host(call, KN_I64, &(kn_shape){1, {end - start}}, shape.dims + start,
                             KN_I64);
}

static kn_tensor size_of(kn_onnx_call *call) {
    const int64_t count = (int64_t)kn_onnx_operand(call, 0)->count;
    return kn_onnx_give_host(call, KN_I64, &(kn_shape){0}, &count, KN_I64);
}

static kn_tensor identity(kn_onnx_call *call) {
    return kn_onnx_give(call, kn_onnx_input_value(call, 0));
}

static kn_tensor reshaped(kn_onnx_call *call, kn_shape shape) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    if (!kn_onnx_host_data(x) || kn_shape_count(shape) != (int64_t)x->count)
        return kn_reshape(kn_onnx_input(call, 0), shape);
    const kn_onnx_value result = kn_onnx_host_value(x->dtype, &shape, kn_onnx_host_data(x));
    return kn_onnx_give(call, &result);
}

static kn_tensor reshape(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    kn_shape shape = kn_onnx_shape(call, kn_onnx_input_ints(call, 1));
    const bool copies_zeros = !kn_onnx_int(call, "allowzero", 0);
    int free_axis = -1;
    for (int i = 0; i < shape.rank; i++) {
        if (!shape.dims[i] && copies_zeros)
            shape.dims[i] = x->shape.dims[kn_onnx_axis(call, i, x->shape.rank)];
        if (shape.dims[i] == -1) free_axis = i;
    }
    if (free_axis >= 0) {
        shape.dims[free_axis] = 1;
        const int64_t known = kn_shape_count(shape), count = (int64_t)x->count;
        shape.dims[free_axis] = known > 0 && count % known == 0 ? count / known : -1;
    }
    return reshaped(call, shape);
}

static kn_tensor flatten(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const int64_t given = kn_onnx_int(call, "axis", 1);
    const int axis = given == shape.rank ? shape.rank : kn_onnx_axis(call, given, shape.rank);
    return reshaped(call, KN_SHAPE(kn_shape_count(kn_shape_of(shape.dims, (size_t)axis)),
                                   kn_shape_count(kn_shape_of(shape.dims + axis,
                                                              (size_t)(shape.rank - axis)))));
}

static unsigned as_bits(kn_axes axes) {
    unsigned bits = 0;
    for (int i = 0; i < axes.count; i++) bits |= 1U << axes.items[i];
    return bits;
}

static kn_tensor squeeze(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const unsigned listed =
        as_bits(kn_onnx_axes(call, kn_onnx_moved_ints(call, "axes", 13, 1), shape.rank));
    kn_shape result = {0};
    for (int i = 0; i < shape.rank; i++) {
        if (listed ? !(listed & 1U << i) : shape.dims[i] != 1)
            result.dims[result.rank++] = shape.dims[i];
        else if (shape.dims[i] != 1)
            return kn_onnx_invalid(call, "axis %d of %s is not of size 1", i, KN_SHAPE_TEXT(shape));
    }
    return reshaped(call, result);
}

static kn_tensor unsqueeze(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const kn_onnx_ints axes = kn_onnx_moved_ints(call, "axes", 13, 1);
    kn_shape result = {.rank = shape.rank + (int)KN_MIN(axes.count, INT16_MAX)};
    const unsigned listed = as_bits(kn_onnx_axes(call, axes, result.rank));
    if (call->error) return kn_onnx_failed(call);
    for (int i = 0, next = 0; i < result.rank; i++)
        result.dims[i] = listed & 1U << i ? 1 : shape.dims[next++];
    return reshaped(call, result);
}

static kn_tensor transpose(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    const int rank = x->shape.rank;
    kn_axes axes = kn_onnx_axes(call, kn_onnx_int_list(call, "perm"), rank);
    for (const bool reverses = !axes.count; reverses && axes.count < rank; axes.count++)
        axes.items[axes.count] = rank - 1 - axes.count;
    if (!kn_onnx_host_data(x) || axes.count != rank)
        return kn_permute(kn_onnx_input(call, 0), axes);
    kn_shape shape = {.rank = rank};
    int64_t own[KN_MAX_RANK], strides[KN_MAX_RANK];
    kn_onnx_row_major_strides(&x->shape, own);
    for (int i = 0; i < rank; i++) {
        shape.dims[i] = x->shape.dims[axes.items[i]];
        strides[i] = own[axes.items[i]];
    }
    return give_picked(call, x, &shape, 0, strides);
}

static kn_tensor expand(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    const kn_shape wanted = kn_onnx_shape(call, kn_onnx_input_ints(call, 1));
    kn_shape shape;
    if (kn_shape_count(wanted) < 0 || !kn_broadcast_shapes(&x->shape, &wanted, &shape))
        return kn_onnx_invalid(call, "%s does not broadcast with %s", KN_SHAPE_TEXT(x->shape),
                               KN_SHAPE_TEXT(wanted));
    if (!kn_onnx_host_data(x) || !kn_onnx_fits_host(&shape))
        return kn_expand(kn_onnx_input(call, 0), shape);
    uint64_t expanded[KN_ONNX_HOST_COUNT];
    kn_onnx_host_expand(x, &shape, expanded);
    return kn_onnx_give_host(call, x->dtype, &shape, expanded, kn_onnx_host_dtype(x->dtype));
}

static kn_tensor tile(kn_onnx_call *call) {
    return kn_repeat(kn_onnx_input(call, 0), kn_onnx_shape(call, kn_onnx_input_ints(call, 1)));
}

/* `count` elements from `first` on, `step` apart. */
typedef struct span {
    int64_t first, count, step;
} span;

static span span_of(int64_t start, int64_t end, int64_t step, int64_t size) {
    const int64_t first = clamped(start, size, 0, step > 0 ? size : size - 1),
                  last = clamped(end, size, step > 0 ? 0 : -1, step > 0 ? size : size - 1),
                  length = step > 0 ? last - first : first - last;
    if (length <= 0) return (span){0, 0, 1};
    const int64_t stride = step > 0 ? KN_MIN(step, length) : -KN_MAX(step, -length);
    return (span){first, kn_ceil_div(length, stride), step > 0 ? stride : -stride};
}

static kn_tensor sliced(kn_onnx_call *call, const kn_onnx_value *x, const span *spans) {
    kn_shape shape = x->shape;
    if (kn_onnx_host_data(x)) {
        int64_t strides[KN_MAX_RANK], offset = 0;
        kn_onnx_row_major_strides(&x->shape, strides);
        for (int i = 0; i < shape.rank; i++) {
            shape.dims[i] = spans[i].count;
            offset += spans[i].first * strides[i];
            strides[i] *= spans[i].step;
        }
        return give_picked(call, x, &shape, offset, strides);
    }
    kn_tensor result = x->tensor;
    for (int i = 0; i < shape.rank; i++) {
        if (spans[i].count == shape.dims[i] && spans[i].step == 1) continue;
        const int64_t stop = spans[i].first + spans[i].count * spans[i].step;
        result = kn_slice(result, i, spans[i].first, stop < 0 ? -shape.dims[i] - 1 : stop,
                          spans[i].step);
    }
    return result;
}

static kn_tensor slice(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    const kn_onnx_ints starts = kn_onnx_moved_ints(call, "starts", 10, 1),
                       ends = kn_onnx_moved_ints(call, "ends", 10, 2),
                       steps = kn_onnx_input_ints(call, 4);
    const kn_axes axes = kn_onnx_axes(call, kn_onnx_moved_ints(call, "axes", 10, 3), x->shape.rank);
    if (ends.count != starts.count || (steps.count && steps.count != starts.count) ||
        (axes.count ? (size_t)axes.count != starts.count : starts.count > (size_t)x->shape.rank))
        return kn_onnx_invalid(call, "it needs a start, an end and a step for each of its axes");
    span spans[KN_MAX_RANK] = {0};
    for (int i = 0; i < x->shape.rank; i++) spans[i] = (span){0, x->shape.dims[i], 1};
    for (size_t i = 0; i < starts.count; i++) {
        const int64_t axis = axes.count ? axes.items[i] : (int64_t)i,
                      step = steps.count ? steps.items[i] : 1;
        if (!step) return kn_onnx_invalid(call, "a step is 0");
        spans[axis] = span_of(starts.items[i], ends.items[i], step, x->shape.dims[axis]);
    }
    return sliced(call, x, spans);
}

/* Whether the inputs are on the host, and join to a shape that fits there. */
static bool joins_on_host(kn_onnx_call *call, int axis, kn_shape *shape) {
    const kn_onnx_value *first = kn_onnx_operand(call, 0);
    int64_t size = 0;
    *shape = first->shape;
    for (int i = 0; i < call->input_count; i++) {
        const kn_onnx_value *part = kn_onnx_operand(call, i);
        shape->dims[axis] = part->shape.dims[axis];
        if (!kn_onnx_host_data(part) || part->dtype != first->dtype ||
            !kn_shape_equal(*shape, part->shape) || shape->dims[axis] > KN_ONNX_HOST_COUNT)
            return false;
        size += shape->dims[axis];
    }
    shape->dims[axis] = size;
    return !call->error && kn_onnx_fits_host(shape);
}

static kn_tensor concat(kn_onnx_call *call) {
    const kn_onnx_value *first = kn_onnx_operand(call, 0);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", 1), first->shape.rank);
    kn_shape shape;
    if (joins_on_host(call, axis, &shape)) {
        uint64_t joined[KN_ONNX_HOST_COUNT], *end = joined;
        const size_t rows = kn_shape_count(shape)
                                ? (size_t)kn_shape_count(kn_shape_of(shape.dims, (size_t)axis))
                                : 0;
        for (size_t row = 0; row < rows; row++) {
            for (int i = 0; i < call->input_count; i++) {
                const kn_onnx_value *part = kn_onnx_operand(call, i);
                const size_t length = part->count / rows;
                memcpy(end, (const char *)kn_onnx_host_data(part) + 8 * row * length, 8 * length);
                end += length;
            }
        }
        return kn_onnx_give_host(call, first->dtype, &shape, joined,
                                 kn_onnx_host_dtype(first->dtype));
    }
    kn_tensor *parts = kn_onnx_scratch(call, (size_t)call->input_count, sizeof *parts);
    for (int i = 0; parts && i < call->input_count; i++) parts[i] = kn_onnx_input(call, i);
    return kn_cat(parts, (size_t)call->input_count, axis);
}

static kn_tensor split(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), x->shape.rank);
    const kn_onnx_ints sizes = kn_onnx_moved_ints(call, "split", 13, 1);
    const int64_t size = x->shape.dims[axis];
    if (sizes.count && sizes.count != (size_t)call->output_count)
        return kn_onnx_invalid(call, "it has %zu sizes for %d outputs", sizes.count,
                               call->output_count);
    int64_t start = 0;
    for (int i = 0; i < call->output_count && !call->error; i++) {
        const int64_t length = sizes.count
                                   ? sizes.items[i]
                                   : KN_MIN(kn_ceil_div(size, call->output_count), size - start);
        if (length < 0 || length > size - start ||
            (i == call->output_count - 1 && length != size - start))
            return kn_onnx_invalid(call, "its sizes do not sum to %lld", (long long)size);
        if (kn_onnx_host_data(x) && x->shape.rank == 1) {
            const kn_onnx_value part = kn_onnx_host_value(
                x->dtype, &(kn_shape){1, {length}}, (const char *)kn_onnx_host_data(x) + 8 * start);
            kn_onnx_set_output_value(call, i, &part);
        } else {
            kn_onnx_set_output(call, i, kn_narrow(kn_onnx_input(call, 0), axis, start, length));
        }
        start += length;
    }
    return KN_ABSENT;
}

const kn_onnx_operator kn_onnx_shape_operators[] = {
    {"Concat", 4, .run = concat},
    {"Expand", 8, .run = expand},
    {"Flatten", 1, .run = flatten},
    {"Identity", 1, .run = identity},
    {"Reshape", 5, .run = reshape},
    {"Shape", 1, .run = shape_of},
    {"Size", 1, .run = size_of},
    {"Slice", 1, .run = slice},
    {"Split", 2, split, .settings = KN_INPUT(1)},
    {"Squeeze", 1, .run = squeeze},
    {"Tile", 6, .run = tile},
    {"Transpose", 1, .run = transpose},
    {"Unsqueeze", 1, .run = unsqueeze},
    {0},
};
