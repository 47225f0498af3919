/* ONNX's gathers, scatters, masks and padding. Negative indices are normalised here, since Kiln's
 * ops take none. */
#include "onnx/ops/index.h"
#include "onnx/run/run.h"
#include "onnx/run/trip_index.h"

/* Kiln's indices are never negative; ONNX's count from the end. */
static kn_tensor from_front(kn_tensor index, int64_t size) {
    const kn_node *node = kn_input("an index", index);
    if (!node || kn_is_known_in_range(node, size)) return index;
    return kn_where(kn_less_scalar(index, 0), kn_add_scalar(index, (double)size), index);
}

static int64_t checked_position(kn_onnx_call *call, int64_t index, int64_t size) {
    if (index >= -size && index < size) return index < 0 ? index + size : index;
    kn_fail(KN_ERROR_INDEX, "index %lld is out of range for a size of %lld", (long long)index,
            (long long)size);
    kn_onnx_failed(call);
    return 0;
}

/* Input 1 as indices into an axis of this size. Those on the host are checked here, and so need no
 * check on the device. */
static kn_tensor indices_for(kn_onnx_call *call, int64_t size) {
    const kn_onnx_value *index = kn_onnx_operand(call, 1);
    if (!index->ints) return from_front(kn_onnx_input(call, 1), size);
    int64_t positions[KN_ONNX_HOST_COUNT];
    for (size_t i = 0; i < index->count; i++)
        positions[i] = checked_position(call, index->ints[i], size);
    return kn_from_i64(positions, index->shape, KN_ONNX_PLACE(call, KN_I64));
}

static kn_tensor gather_on_host(kn_onnx_call *call, int axis, const kn_shape *shape) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0), *index = kn_onnx_operand(call, 1);
    const int64_t size = x->shape.dims[axis], count = (int64_t)index->count;
    int64_t strides[KN_MAX_RANK], picked[KN_ONNX_HOST_COUNT];
    kn_onnx_row_major_strides(&x->shape, strides);
    const int64_t inner = KN_MAX(strides[axis], 1);
    for (int64_t i = 0, total = kn_shape_count(*shape); i < total; i++) {
        const int64_t position = checked_position(call, index->ints[i / inner % count], size);
        if (call->error) return kn_onnx_failed(call);
        const int64_t place = (i / inner / count * size + position) * inner + i % inner;
        memcpy(&picked[i], (const char *)kn_onnx_host_data(x) + 8 * place, 8);
    }
    return kn_onnx_give_host(call, x->dtype, shape, picked, kn_onnx_host_dtype(x->dtype));
}

static kn_tensor slice_of_trip(kn_tensor data, int axis, kn_onnx_trip_index index) {
    const kn_tensor slices =
        kn_is_absent(index.of_trips)
            ? kn_narrow(data, axis, 0, index.loop->trips)
            : kn_index_select(data, axis, from_front(index.of_trips, kn_tensor_size(data, axis)));
    return kn_loop_item(index.loop, slices, (kn_loop_axis){axis, false});
}

kn_shape kn_onnx_gathered_shape(kn_onnx_call *call, const kn_shape *data, int axis) {
    const kn_shape index = kn_onnx_input_shape(call, 1);
    int64_t dims[2 * KN_MAX_RANK];
    size_t rank = 0;
    for (int i = 0; i < data->rank; i++) {
        if (i != axis) dims[rank++] = data->dims[i];
        for (int j = 0; i == axis && j < index.rank; j++) dims[rank++] = index.dims[j];
    }
    return kn_onnx_shape(call, (kn_onnx_ints){dims, rank});
}

kn_tensor kn_onnx_gathered_list(kn_onnx_call *call, int64_t size) {
    return kn_reshape(indices_for(call, size), KN_SHAPE((int64_t)kn_onnx_operand(call, 1)->count));
}

static kn_tensor gather(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0), *index = kn_onnx_operand(call, 1);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), x->shape.rank);
    const kn_shape shape = kn_onnx_gathered_shape(call, &x->shape, axis);
    const int64_t size = x->shape.dims[axis];
    if (call->error) return kn_onnx_failed(call);
    if (index->ints && kn_onnx_host_data(x) && kn_onnx_fits_host(&shape))
        return gather_on_host(call, axis, &shape);
    const kn_tensor data = kn_onnx_input(call, 0);
    if (index->ints && index->count == 1)
        return kn_reshape(kn_narrow(data, axis, checked_position(call, *index->ints, size), 1),
                          shape);
    if (!index->ints && index->count == 1) {
        const kn_onnx_trip_index ahead = kn_onnx_trip_index_of(kn_onnx_input(call, 1), data, size);
        if (ahead.loop) return kn_reshape(slice_of_trip(data, axis, ahead), shape);
    }
    return kn_reshape(kn_index_select(data, axis, kn_onnx_gathered_list(call, size)), shape);
}

static kn_tensor gather_elements(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), shape.rank);
    return kn_gather(kn_onnx_input(call, 0), axis, indices_for(call, shape.dims[axis]));
}

static kn_scatter_reduction reduction_of(kn_onnx_call *call) {
    static const kn_scatter_reduction reductions[] = {
        KN_SCATTER_ASSIGN, KN_SCATTER_ADD, KN_SCATTER_MUL, KN_SCATTER_MIN, KN_SCATTER_MAX};
    return reductions[KN_ONNX_CHOICE(call, "reduction", "none", "add", "mul", "min", "max")];
}

static kn_tensor scatter_elements(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), shape.rank);
    return kn_scatter_reduce(kn_onnx_input(call, 0), axis, indices_for(call, shape.dims[axis]),
                             kn_onnx_input(call, 2), reduction_of(call), NULL);
}

/* Input 1 as index tuples into the leading axes of input 0, each prefixed with its own position on
 * the `batch` batch axes. */
static kn_tensor places(kn_onnx_call *call, int64_t batch) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    kn_shape listed = kn_onnx_input_shape(call, 1);
    const int64_t depth = listed.rank ? listed.dims[listed.rank - 1] : 0;
    if (batch < 0 || batch >= listed.rank || depth < 1 || depth > shape.rank - batch)
        return kn_onnx_invalid(call, "indices %s do not fit %s", KN_SHAPE_TEXT(listed),
                               KN_SHAPE_TEXT(shape));
    const kn_tensor index = kn_cast(kn_onnx_input(call, 1), KN_I64);
    const kn_tensor sizes =
        kn_from_i64(shape.dims + batch, KN_SHAPE(depth), KN_ONNX_PLACE(call, KN_I64));
    kn_tensor parts[KN_MAX_RANK];
    listed.dims[listed.rank - 1] = 1;
    for (int i = 0; i < batch; i++)
        parts[i] = kn_expand(kn_positions(call->device.id, listed.rank, i, listed.dims[i]), listed);
    parts[batch] = kn_where(kn_less_scalar(index, 0), kn_add(index, sizes), index);
    return kn_cat(parts, (size_t)batch + 1, -1);
}

static kn_tensor gather_nd(kn_onnx_call *call) {
    return kn_gather_nd(kn_onnx_input(call, 0), places(call, kn_onnx_int(call, "batch_dims", 0)));
}

static kn_tensor scatter_nd(kn_onnx_call *call) {
    return kn_scatter_nd(kn_onnx_input(call, 0), places(call, 0), kn_onnx_input(call, 2),
                         reduction_of(call), NULL);
}

static kn_tensor non_zero(kn_onnx_call *call) {
    return kn_transpose(kn_nonzero(kn_onnx_input(call, 0)), 0, 1);
}

static kn_tensor compress(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    const kn_tensor list = kn_flatten(kn_nonzero(kn_onnx_input(call, 1)), 0, -1);
    if (!kn_onnx_has(call, "axis"))
        return kn_index_select(kn_reshape(kn_onnx_input(call, 0), KN_SHAPE((int64_t)x->count)), 0,
                               list);
    return kn_index_select(kn_onnx_input(call, 0),
                           kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), x->shape.rank), list);
}

/* An index out of range gives a row that is all off. */
static kn_tensor one_hot(kn_onnx_call *call) {
    const int rank = kn_onnx_input_shape(call, 0).rank + 1;
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", -1), rank);
    const int64_t depth = kn_onnx_int_of(call, kn_onnx_input_value(call, 1));
    if (depth < 0 || rank > KN_MAX_RANK)
        return kn_onnx_invalid(call, "it cannot make %d axes with a depth of %lld", rank,
                               (long long)depth);
    const kn_tensor index = from_front(kn_cast(kn_onnx_input(call, 0), KN_I64), depth);
    const kn_tensor is_on =
        kn_equal(kn_unsqueeze(index, axis), kn_positions(call->device.id, rank, axis, depth));
    const kn_tensor values = kn_reshape(kn_onnx_input(call, 2), KN_SHAPE(2));
    return kn_where(is_on, kn_select(values, 0, 1), kn_select(values, 0, 0));
}

static kn_tensor trilu(kn_onnx_call *call) {
    return (kn_onnx_int(call, "upper", 1) ? kn_triu : kn_tril)(kn_onnx_input(call, 0),
                                                               kn_onnx_input_int(call, 1, 0));
}

/* kn_pad reflects and wraps only once, and ONNX as often as it takes. */
static kn_tensor pad_axis(kn_tensor x, int axis, int64_t before, int64_t after,
                          const kn_pad_options *options) {
    const int64_t size = kn_tensor_size(x, axis);
    const bool reflects = options->mode == KN_PAD_REFLECT;
    if ((!reflects && options->mode != KN_PAD_CIRCULAR) || size < 1 ||
        KN_MAX(before, after) <= size - reflects)
        return kn_pad(x, axis, before, after, options);
    if (size == 1) return kn_pad(x, axis, before, after, &(kn_pad_options){.mode = KN_PAD_EDGE});
    const double period = (double)(reflects ? 2 * size - 2 : size);
    kn_tensor index = kn_remainder_scalar(
        kn_arange(-before, size + after, 1, &(kn_tensor_options){.device = kn_tensor_device(x)}),
        period);
    if (reflects) index = kn_minimum(index, kn_rsub_scalar(index, period));
    return kn_index_select(x, axis, index);
}

static kn_tensor pad(kn_onnx_call *call) {
    static const kn_pad_mode modes[] = {KN_PAD_CONSTANT, KN_PAD_REFLECT, KN_PAD_EDGE,
                                        KN_PAD_CIRCULAR};
    const int rank = kn_onnx_input_shape(call, 0).rank;
    const kn_onnx_ints pads = kn_onnx_moved_ints(call, "pads", 11, 1);
    const kn_axes axes = kn_onnx_axes(call, kn_onnx_input_ints(call, 3), rank);
    const kn_pad_options options = {
        kn_onnx_input_value(call, 2)->count ? kn_onnx_input_float(call, 2, 0)
                                            : kn_onnx_float(call, "value", 0),
        modes[KN_ONNX_CHOICE(call, "mode", "constant", "reflect", "edge", "wrap")]};
    const size_t count = (size_t)(kn_onnx_has_input(call, 3) ? axes.count : rank);
    if (pads.count != 2 * count)
        return kn_onnx_invalid(call, "it has %zu pads for %zu axes", pads.count, count);
    kn_tensor x = kn_onnx_input(call, 0);
    for (size_t i = 0; i < count; i++) {
        const int64_t before = pads.items[i], after = pads.items[count + i];
        if (KN_MAX(before, after) > INT64_C(1) << 56 || KN_MIN(before, after) < -(INT64_C(1) << 56))
            return kn_onnx_invalid(call, "a pad is beyond any size");
        if (before || after)
            x = pad_axis(x, axes.count ? (int)axes.items[i] : (int)i, before, after, &options);
    }
    return x;
}

const kn_onnx_operator kn_onnx_index_operators[] = {
    {"Compress", 9, .run = compress},
    {"Gather", 1, .run = gather},
    {"GatherElements", 11, .run = gather_elements},
    {"GatherND", 11, .run = gather_nd},
    {"NonZero", 9, .run = non_zero},
    {"OneHot", 9, one_hot, .settings = KN_INPUT(1) | KN_INPUT(2)},
    {"Pad", 2, pad, .settings = KN_INPUT(2)},
    {"Scatter", 9, .run = scatter_elements},
    {"ScatterElements", 11, .run = scatter_elements, .limits = "No `mean` reduction."},
    {"ScatterND", 11, .run = scatter_nd,
     .limits = "No `mean` reduction, and no empty index tuples."},
    {"Trilu", 14, .run = trilu},
    {0},
};
