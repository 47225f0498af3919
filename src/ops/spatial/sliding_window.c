/* Checks the options of sliding windows, reads the windows with slices or gathers, and adds them
 * back for gradients. */
#include "ops/spatial/sliding_window.h"

/* Where more windows than this overlap, a scatter is cheaper than a term for each. */
#define MAX_OVERLAP 16

static bool is_setting(int64_t value) {
    return value >= 0 && value <= KN_MAX_WINDOW_SETTING;
}

static int64_t reach_of(const kn_windows *windows) {
    return (windows->kernel - 1) * windows->dilation;
}

static bool has_only_first(const int64_t *values, int axes) {
    return values && axes > 1 && values[0] && !values[1] && !values[axes - 1];
}

bool kn_check_padding(const char *op, const char *name, const int64_t *padding,
                      const int64_t *reach, int axes) {
    if (!has_only_first(padding, axes) || padding[0] < 0) return true;
    if (reach[0] > 1 && reach[1] <= 1 && reach[axes - 1] <= 1) return true;
    const long long amount = padding[0];
    kn_report(op, KN_ERROR_ARGUMENT,
              "the %s is given only for the first of %d axes; write {%lld, %lld%s} for all, or "
              "{%lld, KN_NO_PADDING} for the first alone",
              name, axes, amount, amount, axes > 2 ? ", ..." : "", amount);
    return false;
}

bool kn_check_each_axis(const char *op, const char *name, const int64_t *values, int axes) {
    if (!has_only_first(values, axes)) return true;
    kn_report(op, KN_ERROR_ARGUMENT, "the %s is given only for the first of %d axes; give each one",
              name, axes);
    return false;
}

bool kn_resolve_windows(const char *op, const kn_window_options *options, kn_windows *windows) {
    const kn_shape *kernel = &options->kernel;
    if ((kernel->rank != 1 && kernel->rank != options->axes) || kn_shape_count(*kernel) < 1) {
        kn_report(op, KN_ERROR_ARGUMENT,
                  "the kernel is %s, but needs a positive size for each of %d axes, or one for all",
                  KN_SHAPE_TEXT(*kernel), options->axes);
        return false;
    }
    int64_t sizes[3] = {0};
    for (int i = 0; i < options->axes; i++) sizes[i] = kernel->dims[kernel->rank == 1 ? 0 : i];
    if (!kn_check_each_axis(op, "stride", options->stride, options->axes) ||
        !kn_check_padding(op, "padding", options->padding, sizes, options->axes) ||
        !kn_check_each_axis(op, "dilation", options->dilation, options->axes))
        return false;
    for (int i = 0; i < options->axes; i++) {
        kn_windows *w = &windows[i];
        *w = (kn_windows){.kernel = sizes[i],
                          .stride = options->stride[i],
                          .padding = kn_padding_amount(options->padding[i]),
                          .dilation = options->dilation ? options->dilation[i] : 0};
        if (!w->stride) w->stride = options->is_pool ? w->kernel : 1;
        if (!w->dilation) w->dilation = 1;
        if (!is_setting(w->kernel) || !is_setting(w->stride) || !is_setting(w->padding) ||
            !is_setting(w->dilation)) {
            kn_report(op, KN_ERROR_ARGUMENT,
                      "kernel %lld, stride %lld, padding %lld and dilation %lld must be from 0 to "
                      "2^29",
                      (long long)w->kernel, (long long)w->stride, (long long)w->padding,
                      (long long)w->dilation);
            return false;
        }
        if (options->is_pool && w->padding > w->kernel / 2) {
            kn_report(op, KN_ERROR_ARGUMENT, "padding %lld is more than half of the kernel, %lld",
                      (long long)w->padding, (long long)w->kernel);
            return false;
        }
    }
    return true;
}

bool kn_check_image(const char *op, const kn_shape *shape, int axes) {
    bool fits = shape->rank == axes + 1 || shape->rank == axes + 2;
    for (int i = shape->rank - axes; fits && i < shape->rank; i++)
        fits = shape->dims[i] > 0 && is_setting(shape->dims[i]);
    if (!fits) {
        kn_report(op, KN_ERROR_SHAPE,
                  "shape %s is not [batch, channels] or [channels] and %d size(s) from 1 to 2^29",
                  KN_SHAPE_TEXT(*shape), axes);
    }
    return fits;
}

bool kn_place_windows(const char *op, const kn_window_options *options, const kn_shape *shape,
                      kn_windows *windows) {
    if (!kn_resolve_windows(op, options, windows) || !kn_check_image(op, shape, options->axes))
        return false;
    for (int i = 0; i < options->axes; i++) {
        kn_windows *w = &windows[i];
        w->axis = shape->rank - options->axes - 1 + i;
        w->size = shape->dims[w->axis + 1];
        const int64_t room =
            w->size + 2 * w->padding - reach_of(w) - 1 + (options->ceil_mode ? w->stride - 1 : 0);
        if (room < 0) {
            kn_report(op, KN_ERROR_SHAPE,
                      "a window of length %lld does not fit axis %d of shape %s with padding %lld",
                      (long long)reach_of(w) + 1, w->axis + 1, KN_SHAPE_TEXT(*shape),
                      (long long)w->padding);
            return false;
        }
        w->count = room / w->stride + 1;
        if (options->ceil_mode && (w->count - 1) * w->stride >= w->size + w->padding) w->count--;
    }
    return true;
}

static kn_tensor rotate_last_axes(kn_tensor x, int count, int by) {
    kn_axes order = {.count = KN_MAX(kn_tensor_rank(x), count)};
    const int first = order.count - count;
    for (int i = 0; i < order.count; i++)
        order.items[i] = i < first ? i : first + (i - first + by) % count;
    return kn_permute(x, order);
}

kn_tensor kn_channels_to_back(kn_tensor x, int axes) {
    return rotate_last_axes(x, axes + 1, 1);
}

kn_tensor kn_channels_to_front(kn_tensor x, int axes) {
    return rotate_last_axes(x, axes + 1, axes);
}

/* (i * size + bias) / count for each window i. */
static kn_tensor adaptive_bound(const kn_windows *w, int device, int rank, int64_t bias) {
    const bool is_long = (w->count + 1) * (w->size + 1) > INT32_MAX;
    const kn_tensor i =
        kn_cast(kn_positions(device, rank, w->axis, w->count), is_long ? KN_I64 : KN_I32);
    const kn_tensor scaled = kn_add_scalar(kn_mul_scalar(i, (double)w->size), (double)bias);
    return kn_cast(kn_floor_divide_scalar(scaled, (double)w->count), KN_I32);
}

kn_tensor kn_window_starts(const kn_windows *w, int device, int rank) {
    if (!w->stride) return adaptive_bound(w, device, rank, 0);
    const kn_tensor i = kn_positions(device, rank, w->axis, w->count);
    return kn_sub_scalar(kn_mul_scalar(i, (double)w->stride), (double)w->padding);
}

static kn_tensor window_ends(const kn_windows *w, int device, int rank) {
    if (!w->stride) return adaptive_bound(w, device, rank, w->size + w->count - 1);
    return kn_add_scalar(kn_window_starts(w, device, rank), (double)(reach_of(w) + 1));
}

kn_tensor kn_window_lengths(const kn_windows *w, int device, int rank, int64_t margin) {
    const double low = (double)-margin, high = (double)(w->size + margin);
    return kn_sub(kn_clamp(window_ends(w, device, rank), low, high),
                  kn_clamp(kn_window_starts(w, device, rank), low, high));
}

/* `count` elements from `first` on, of an axis that is `fill` beyond its ends. */
static kn_tensor overhanging(kn_tensor x, int axis, int64_t first, int64_t step, int64_t count,
                             double fill) {
    const int64_t size = kn_tensor_size(x, axis);
    const int64_t low = KN_MIN(count, kn_ceil_div(KN_MAX(0, -first), step));
    const int64_t high = KN_MIN(count, kn_ceil_div(KN_MAX(0, size - first), step));
    const kn_tensor inside = low < high
                                 ? kn_slice(x, axis, first + low * step, first + high * step, step)
                                 : kn_narrow(x, axis, 0, 0);
    return kn_pad(inside, axis, low, count - KN_MAX(low, high), &(kn_pad_options){.value = fill});
}

kn_tensor kn_window_tap(kn_tensor x, const kn_windows *w, int64_t tap, double fill) {
    return overhanging(x, w->axis, tap * w->dilation - w->padding, w->stride, w->count, fill);
}

/* `positions` has the rank of `x`, and size 1 off the axis. */
static kn_tensor elements_at(kn_tensor x, int axis, kn_tensor positions) {
    kn_shape shape = kn_tensor_shape(x);
    if (shape.rank < 0) return x;
    shape.dims[axis] = -1;
    return kn_gather_unchecked(x, axis, kn_expand(positions, shape));
}

kn_tensor kn_adaptive_tap(kn_tensor x, const kn_windows *w, kn_tensor offsets) {
    const kn_tensor starts = kn_window_starts(w, kn_tensor_device(x).id, kn_tensor_rank(x));
    return elements_at(x, w->axis, kn_add(starts, offsets));
}

static kn_tensor tap_positions(const kn_windows *w, int device, int rank) {
    const kn_tensor taps = kn_positions(device, rank, w->axis + 1, w->kernel);
    return kn_add(kn_window_starts(w, device, rank), kn_mul_scalar(taps, (double)w->dilation));
}

kn_tensor kn_window_mask(const kn_windows *w, int device, int rank) {
    const kn_tensor positions = tap_positions(w, device, rank);
    if (!w->stride) return kn_less(positions, window_ends(w, device, rank));
    return kn_bitwise_and(kn_greater_equal_scalar(positions, 0),
                          kn_less_scalar(positions, (double)w->size));
}

static kn_tensor masked(kn_tensor taps, const kn_windows *w, double fill) {
    if (w->stride && !w->padding && (w->count - 1) * w->stride + reach_of(w) < w->size) return taps;
    const int rank = KN_MAX(kn_tensor_rank(taps), w->axis + 2);
    return kn_where(kn_window_mask(w, kn_tensor_device(taps).id, rank), taps,
                    kn_number_like(taps, fill));
}

static bool tiles_the_axis(const kn_windows *w) {
    return !w->padding && w->dilation == 1 && w->count * w->kernel == w->size &&
           (w->stride == w->kernel || w->count == 1);
}

/* Every tap's position, in one axis, for a gather from `x` or a scatter into it. */
static kn_tensor tap_index(kn_tensor x, const kn_windows *w) {
    kn_shape shape = kn_tensor_shape(x);
    if (shape.rank < 0) return x;
    const kn_tensor positions = tap_positions(w, kn_tensor_device(x).id, shape.rank + 1);
    shape.dims[w->axis] = w->count * w->kernel;
    return kn_expand(
        kn_flatten(kn_clamp(positions, 0, (double)(w->size - 1)), w->axis, w->axis + 1), shape);
}

kn_tensor kn_take_windows(kn_tensor x, const kn_windows *w, double fill) {
    if (kn_tensor_status(x) != KN_OK) return x;
    const kn_shape shape = kn_split_axis(kn_tensor_shape(x), w->axis, w->count, w->kernel);
    if (tiles_the_axis(w)) return kn_reshape(x, shape);
    return masked(kn_reshape(kn_gather_unchecked(x, w->axis, tap_index(x, w)), shape), w, fill);
}

static kn_tensor blank_axis(kn_tensor like, const kn_windows *w) {
    kn_shape shape = kn_tensor_shape(like);
    shape.dims[w->axis] = w->size;
    return kn_expand(kn_number_like(like, 0), shape);
}

kn_tensor kn_add_windows(kn_tensor taps, const kn_windows *w) {
    const kn_tensor listed = kn_flatten(masked(taps, w, 0), w->axis, w->axis + 1);
    if (tiles_the_axis(w)) return listed;
    const kn_tensor blank = blank_axis(listed, w);
    return kn_scatter_add_unchecked(blank, w->axis, tap_index(blank, w), listed);
}

/* Where adaptive windows shrink an axis, a position is in one of them or in two neighbours. */
static kn_tensor spread_to_neighbours(kn_tensor values, const kn_windows *w) {
    const int device = kn_tensor_device(values).id, rank = kn_tensor_rank(values);
    const kn_windows inverse = {.axis = w->axis, .size = w->count, .count = w->size};
    const kn_tensor first = kn_window_starts(&inverse, device, rank);
    const kn_tensor last = kn_sub_scalar(window_ends(&inverse, device, rank), 1);
    const kn_tensor sum = elements_at(values, w->axis, first);
    return kn_add(sum, kn_where(kn_less(first, last), elements_at(values, w->axis, last),
                                kn_number_like(values, 0)));
}

static kn_tensor spread_by_scatter(kn_tensor values, kn_tensor offsets, const kn_windows *w) {
    const kn_shape shape = kn_tensor_shape(values);
    if (kn_is_absent(offsets)) {
        return kn_add_windows(kn_expand(kn_unsqueeze(values, w->axis + 1),
                                        kn_split_axis(shape, w->axis, w->count, w->kernel)),
                              w);
    }
    const kn_tensor at =
        kn_add(kn_window_starts(w, kn_tensor_device(values).id, shape.rank), offsets);
    const kn_tensor inside =
        kn_where(kn_less_scalar(at, (double)w->size), values, kn_number_like(values, 0));
    return kn_scatter_add_unchecked(blank_axis(values, w), w->axis,
                                    kn_clamp(at, 0, (double)(w->size - 1)), inside);
}

/* Position block * stride + phase is shift * stride + phase + padding away from the start of window
 * block - shift. So the result is one elementwise kernel, with a term for each shift. */
kn_tensor kn_spread_windows(kn_tensor values, kn_tensor offsets, const kn_windows *w) {
    if (kn_tensor_status(values) != KN_OK) return values;
    if (!w->stride && w->count <= w->size && kn_is_absent(offsets))
        return spread_to_neighbours(values, w);
    if (!w->stride || reach_of(w) / w->stride >= MAX_OVERLAP)
        return spread_by_scatter(values, offsets, w);
    const int axis = w->axis;
    const int64_t phases = KN_MIN(w->stride, w->size), blocks = kn_ceil_div(w->size, w->stride);
    const kn_shape shape = kn_split_axis(kn_tensor_shape(values), axis, w->count, phases);
    const kn_tensor phase = kn_positions(kn_tensor_device(values).id, shape.rank, axis + 1, phases);
    const kn_tensor zero = kn_number_like(values, 0);
    const bool is_chosen = !kn_is_absent(offsets);
    values = kn_expand(kn_unsqueeze(values, axis + 1), shape);
    if (is_chosen) offsets = kn_expand(kn_unsqueeze(offsets, axis + 1), shape);
    kn_tensor sum = KN_ABSENT;
    for (int64_t shift = -((w->padding + phases - 1) / w->stride);
         shift * w->stride + w->padding <= reach_of(w); shift++) {
        const int64_t nearest = shift * w->stride + w->padding;
        const kn_tensor offset = kn_add_scalar(phase, (double)nearest);
        kn_tensor term = overhanging(values, axis, -shift, 1, blocks, 0);
        if (is_chosen) {
            const kn_tensor chosen = overhanging(offsets, axis, -shift, 1, blocks, 0);
            term = kn_where(kn_equal(chosen, offset), term, zero);
        } else if (nearest < 0 || nearest + phases > w->kernel) {
            term = kn_where(kn_equal(kn_clamp(offset, 0, (double)reach_of(w)), offset), term, zero);
        }
        sum = kn_is_absent(sum) ? term : kn_add(sum, term);
    }
    return kn_narrow(kn_flatten(sum, axis, axis + 1), axis, 0, w->size);
}
