/* ONNX's pooling operators: max, average and Lp, over sliding windows or globally, and
 * MaxUnpool. */
#include "ops/spatial/pool.h"
#include "onnx/ops/nn/sliding.h"

enum { AVERAGE, MAX, LP };

static bool read_pool(kn_onnx_call *call, kn_onnx_sliding *sliding) {
    const kn_shape image = kn_onnx_input_shape(call, 0);
    if (!kn_onnx_read_sliding(call, &image, kn_onnx_int_list(call, "kernel_shape"), sliding) ||
        !kn_onnx_place_sliding(call, sliding, kn_onnx_flag(call, "ceil_mode", false)))
        return false;
    kn_shape largest = image;
    for (int i = 0; i < sliding->axes; i++) {
        const kn_windows *w = &sliding->windows[i];
        kn_onnx_within(call, "a pool's padding", KN_MAX(w->padding, sliding->after[i]), 0,
                       kn_onnx_extent(w) - 1);
        largest.dims[2 + i] = KN_MAX(w->size, w->count);
    }
    if (!call->error && !kn_check_shape("the pool", &largest)) kn_onnx_failed(call);
    return !call->error;
}

/* Converts indices within one channel's plane to ONNX's, which are flat over the whole input. */
static kn_tensor flat_indices(kn_onnx_call *call, kn_tensor within,
                              const kn_onnx_sliding *sliding) {
    kn_shape shape = kn_onnx_input_shape(call, 0);
    int64_t area = 1;
    for (int i = 0; i < sliding->axes; i++) {
        area *= shape.dims[2 + i];
        shape.dims[2 + i] = 1;
    }
    if (kn_onnx_flag(call, "storage_order", false)) {
        kn_tensor rest = within;
        within = kn_zeros_like(within);
        for (int i = sliding->axes - 1; i >= 0; i--) {
            const double size = (double)sliding->windows[i].size;
            within = kn_add(kn_mul_scalar(within, size), kn_fmod_scalar(rest, size));
            rest = kn_floor_divide_scalar(rest, size);
        }
    }
    const kn_tensor planes = kn_arange(0, kn_shape_count(shape), 1, KN_ONNX_PLACE(call, KN_I64));
    return kn_add(kn_mul_scalar(kn_reshape(planes, shape), (double)area), within);
}

static kn_tensor max_pool(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    kn_onnx_sliding sliding;
    if (!read_pool(call, &sliding)) return kn_onnx_failed(call);
    const kn_dtype dtype = kn_tensor_dtype(x);
    const bool is_byte = dtype == KN_I8 || dtype == KN_U8;
    const bool wants_indices = kn_onnx_wants_output(call, 1);
    const kn_tensor image = is_byte ? x : kn_onnx_floating_input(call, 0);
    if (kn_tensor_status(image) != KN_OK) return image;
    const kn_indexed found =
        kn_max_over_windows("kn_max_pool", image, sliding.windows, sliding.axes, wants_indices);
    if (wants_indices) kn_onnx_set_output(call, 1, flat_indices(call, found.indices, &sliding));
    return found.values;
}

/* Divides by how many taps of each window lie in the axis, or in the padded axis. */
static kn_tensor divided_by_taps(kn_tensor sums, kn_windows w, int64_t after, bool counts_padding) {
    if (counts_padding) {
        w.size += w.padding + after;
        w.padding = 0;
    }
    if (!w.padding && (w.count - 1) * w.stride + kn_onnx_extent(&w) <= w.size)
        return kn_div_scalar(sums, (double)w.kernel);
    if (kn_tensor_status(sums) != KN_OK) return sums;
    const kn_tensor inside =
        kn_window_mask(&w, kn_tensor_device(sums).id, kn_tensor_rank(sums) + 1);
    return kn_div(sums, kn_sum(kn_cast(inside, kn_tensor_dtype(sums)), KN_AXES(w.axis + 1), NULL));
}

static double power_of(kn_onnx_call *call) {
    return (double)kn_onnx_bounded(call, "p", 2, 1, 1024);
}

static kn_tensor summing_pool(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_floating_input(call, 0);
    const bool is_lp = kn_onnx_row(call)->variant == LP;
    const bool counts_padding = kn_onnx_flag(call, "count_include_pad", false);
    const double power = power_of(call);
    kn_onnx_sliding sliding;
    if (!read_pool(call, &sliding)) return kn_onnx_failed(call);
    const kn_dtype dtype = kn_tensor_dtype(x);
    kn_tensor y = kn_channels_to_back(x, sliding.axes);
    if (is_lp) y = kn_pow_scalar(kn_abs(kn_cast(y, kn_compute_dtype(dtype))), power);
    for (int i = sliding.axes - 1; i >= 0; i--) {
        y = kn_sum_windows(y, &sliding.windows[i]);
        if (!is_lp) y = divided_by_taps(y, sliding.windows[i], sliding.after[i], counts_padding);
    }
    if (is_lp) y = kn_pow_scalar(y, 1 / power);
    return kn_channels_to_front(kn_cast(y, dtype), sliding.axes);
}

static kn_tensor global_pool(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_floating_input(call, 0);
    const kn_axes axes = kn_onnx_axes_from(2, kn_onnx_ranked_shape(call, 0, 2, KN_MAX_RANK).rank);
    const int variant = kn_onnx_row(call)->variant;
    if (variant == LP)
        return kn_vector_norm(x, axes, &(kn_vector_norm_options){true, KN_SET(power_of(call))});
    return (variant == MAX ? kn_max : kn_mean)(x, axes, &(kn_reduce_options){.keep_dims = true});
}

/* As in ONNX's own test case, the indices refer to the size that the pool implies, and a larger
 * output_shape only appends zeros. */
static kn_tensor max_unpool(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    kn_shape shape = kn_onnx_input_shape(call, 0);
    const kn_tensor indices = kn_onnx_shaped_input(call, 1, shape);
    kn_onnx_sliding sliding;
    if (!kn_onnx_read_sliding(call, &shape, kn_onnx_int_list(call, "kernel_shape"), &sliding))
        return kn_onnx_failed(call);
    for (int i = 0; i < sliding.axes; i++) {
        const kn_windows *w = &sliding.windows[i];
        const int64_t size = (w->size - 1) * w->stride + w->kernel - w->padding - sliding.after[i];
        shape.dims[2 + i] =
            kn_onnx_within(call, "a size of the result", size, 1, KN_MAX_WINDOW_SETTING);
    }
    const kn_tensor blank = kn_zeros(shape, KN_ONNX_PLACE(call, kn_tensor_dtype(x)));
    kn_tensor y = kn_reshape(
        kn_scatter(kn_flatten(blank, 0, -1), 0, kn_flatten(indices, 0, -1), kn_flatten(x, 0, -1)),
        shape);
    if (!kn_onnx_has_input(call, 2)) return y;
    const kn_shape wanted = kn_onnx_shape(call, kn_onnx_input_ints(call, 2));
    for (int i = 0; i < shape.rank; i++) {
        if (wanted.rank != shape.rank || wanted.dims[i] < shape.dims[i]) {
            return kn_onnx_invalid(call, "output_shape %s does not cover %s", KN_SHAPE_TEXT(wanted),
                                   KN_SHAPE_TEXT(shape));
        }
        y = kn_pad(y, i, 0, wanted.dims[i] - shape.dims[i], NULL);
    }
    return y;
}

const kn_onnx_operator kn_onnx_pool_operators[] = {
    {"AveragePool", 7, .run = summing_pool, .limits = KN_ONNX_SPATIAL_LIMIT, .variant = AVERAGE},
    {"LpPool", 2, .run = summing_pool, .limits = KN_ONNX_SPATIAL_LIMIT, .variant = LP},
    {"MaxPool", 1, .run = max_pool, .limits = KN_ONNX_SPATIAL_LIMIT},
    {"MaxUnpool", 9, .run = max_unpool, .limits = KN_ONNX_SPATIAL_LIMIT},
    {"GlobalAveragePool", 1, .run = global_pool, .variant = AVERAGE},
    {"GlobalLpPool", 2, .run = global_pool, .variant = LP},
    {"GlobalMaxPool", 1, .run = global_pool, .variant = MAX},
    {0}};
