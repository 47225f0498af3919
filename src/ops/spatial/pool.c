/* Max and average pooling, as one composite for each axis, which a back end may claim. That costs
 * the sum of the kernel's sizes rather than their product. A maximum starts innermost, to find the
 * first largest element in row-major order. */
#include "ops/spatial/pool.h"

#include <math.h>

/* A window up to this long is unrolled into elementwise ops on its taps; a longer one is a
 * reduction. */
#define MAX_UNROLLED_TAPS 16
#define WINDOW_SETTINGS 7

static kn_windows windows_of(const kn_composite_call *call) {
    int64_t n[WINDOW_SETTINGS];
    for (int i = 0; i < WINDOW_SETTINGS; i++) n[i] = (int64_t)call->settings[i];
    return (kn_windows){(int)n[0], n[1], n[2], n[3], n[4], n[5], n[6]};
}

static void apply_along(kn_composite_use use, const kn_windows *w, kn_tensor *outputs) {
    const double settings[WINDOW_SETTINGS] = {
        w->axis,           (double)w->size,    (double)w->count,   (double)w->kernel,
        (double)w->stride, (double)w->padding, (double)w->dilation};
    use.settings = settings;
    use.setting_count = WINDOW_SETTINGS;
    kn_apply_composite(&use, outputs);
}

static kn_shape resized(kn_tensor x, int axis, int64_t size) {
    kn_shape shape = kn_tensor_shape(x);
    shape.dims[axis] = size;
    return shape;
}

static bool is_unrolled(const kn_windows *w) {
    return w->stride && w->kernel <= MAX_UNROLLED_TAPS;
}

static void decompose_spread(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_windows w = windows_of(call);
    outputs[0] =
        kn_spread_windows(call->inputs[0], call->input_count > 1 ? call->inputs[1] : KN_ABSENT, &w);
}

/* The gradient of a sum pool, or of a max pool, whose `offsets` say where in each window the
 * maximum was. */
static kn_tensor spread(const kn_composite_call *call, kn_tensor g, kn_tensor offsets) {
    static const kn_composite definition = {.name = "pool_gradient",
                                            .decompose = decompose_spread,
                                            .claim = KN_CLAIM_POOL_GRADIENT,
                                            .order_like = {1}};
    const kn_windows w = windows_of(call);
    const kn_shape shape = resized(g, w.axis, w.size);
    kn_tensor result;
    apply_along((kn_composite_use){.definition = &definition,
                                   .inputs = (kn_tensor[]){g, offsets},
                                   .input_count = kn_is_absent(offsets) ? 1 : 2,
                                   .output_count = 1,
                                   .shape = &shape},
                &w, &result);
    return result;
}

static kn_dtype offset_dtype(const kn_windows *w) {
    return (w->kernel - 1) * w->dilation <= UINT8_MAX ? KN_U8 : KN_I32;
}

/* The offset of each window's first tap that is not padding. */
static kn_tensor first_offsets(const kn_windows *w, int device, int rank) {
    const kn_tensor overhang = kn_clamp(kn_neg(kn_window_starts(w, device, rank)), 0, INT32_MAX);
    if (w->dilation == 1) return overhang;
    const kn_tensor above = kn_add_scalar(overhang, (double)(w->dilation - 1));
    return kn_sub(above, kn_fmod_scalar(above, (double)w->dilation));
}

/* What padding counts as. */
static double lowest_like(kn_tensor x) {
    const kn_dtype dtype = kn_tensor_dtype(x);
    return dtype == KN_U8 ? 0 : dtype == KN_I8 ? INT8_MIN : -INFINITY;
}

static void max_of_taps(kn_tensor x, int rank, const kn_windows *w, kn_tensor *outputs) {
    kn_tensor largest = kn_window_tap(x, w, 0, lowest_like(x));
    kn_tensor offset = w->padding ? first_offsets(w, kn_tensor_device(x).id, rank)
                                  : kn_cast(kn_number_like(x, 0), KN_I32);
    for (int64_t i = 1; i < w->kernel; i++) {
        const kn_tensor tap = kn_window_tap(x, w, i, lowest_like(x));
        offset = kn_where(kn_bitwise_or(kn_greater(tap, largest), kn_isnan(tap)),
                          kn_number_like(offset, (double)(i * w->dilation)), offset);
        largest = kn_maximum(largest, tap);
    }
    outputs[0] = largest;
    outputs[1] = kn_expand(offset, kn_tensor_shape(largest));
}

/* A short window repeats its last element, which changes nothing. */
static void max_of_adaptive_taps(kn_tensor x, int rank, const kn_windows *w, kn_tensor *outputs) {
    const kn_tensor last = kn_sub_scalar(kn_window_lengths(w, kn_tensor_device(x).id, rank, 0), 1);
    kn_tensor offset = kn_number_like(last, 0), largest = kn_adaptive_tap(x, w, offset);
    for (int64_t i = 1; i < w->kernel; i++) {
        const kn_tensor tap = kn_adaptive_tap(x, w, kn_clamp(last, 0, (double)i));
        offset = kn_where(kn_bitwise_or(kn_greater(tap, largest), kn_isnan(tap)),
                          kn_number_like(offset, (double)i), offset);
        largest = kn_maximum(largest, tap);
    }
    outputs[0] = largest;
    outputs[1] = kn_expand(kn_minimum(offset, last), kn_tensor_shape(largest));
}

/* A NaN at tap t scores t + 1 and a largest element -t, so that the last NaN or else the first
 * largest element wins, as in PyTorch. */
static void max_by_reduction(kn_tensor x, int rank, const kn_windows *w, kn_tensor *outputs) {
    const int device = kn_tensor_device(x).id;
    const kn_axes along = KN_AXES(w->axis + 1);
    const kn_tensor taps = kn_take_windows(x, w, lowest_like(x));
    const kn_tensor t = kn_positions(device, rank + 1, w->axis + 1, w->kernel);
    outputs[0] = kn_max(taps, along, NULL);
    const kn_tensor is_largest = kn_bitwise_and(
        kn_equal(taps, kn_unsqueeze(outputs[0], w->axis + 1)), kn_window_mask(w, device, rank + 1));
    const kn_tensor score = kn_max(
        kn_where(kn_isnan(taps), kn_add_scalar(t, 1),
                 kn_where(is_largest, kn_neg(t), kn_number_like(t, (double)(1 - w->kernel)))),
        along, NULL);
    outputs[1] =
        kn_mul_scalar(kn_maximum(kn_sub_scalar(score, 1), kn_neg(score)), (double)w->dilation);
}

static void decompose_max(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_windows w = windows_of(call);
    const int rank = kn_tensor_rank(call->inputs[0]);
    if (w.kernel > MAX_UNROLLED_TAPS)
        max_by_reduction(call->inputs[0], rank, &w, outputs);
    else
        (w.stride ? max_of_taps : max_of_adaptive_taps)(call->inputs[0], rank, &w, outputs);
    outputs[1] = kn_cast(outputs[1], offset_dtype(&w));
}

static void decompose_largest(const kn_composite_call *call, kn_tensor *outputs) {
    kn_tensor both[2];
    decompose_max(call, both);
    outputs[0] = both[0];
}

static void max_backward(const kn_composite_call *call, const kn_tensor *outputs,
                         const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    if (!kn_is_absent(output_gradients[0]))
        input_gradients[0] = spread(call, output_gradients[0], outputs[1]);
}

static void decompose_sum(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_windows w = windows_of(call);
    const kn_tensor x = call->inputs[0];
    const kn_dtype wide = kn_compute_dtype(kn_tensor_dtype(x));
    if (!is_unrolled(&w)) {
        outputs[0] = kn_sum(kn_cast(kn_take_windows(x, &w, 0), wide), KN_AXES(w.axis + 1), NULL);
        return;
    }
    for (int64_t i = 0; i < w.kernel; i++) {
        const kn_tensor tap = kn_cast(kn_window_tap(x, &w, i, 0), wide);
        outputs[0] = i ? kn_add(outputs[0], tap) : tap;
    }
}

static void sum_backward(const kn_composite_call *call, const kn_tensor *outputs,
                         const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    input_gradients[0] = spread(call, output_gradients[0], KN_ABSENT);
}

/* `inner` has the positions within the axes behind this one, which hold `stride` elements. */
static kn_tensor extend_indices(kn_tensor inner, int64_t stride, kn_tensor offsets,
                                const kn_windows *w) {
    if (kn_tensor_status(offsets) != KN_OK) return offsets;
    const kn_tensor starts =
        kn_window_starts(w, kn_tensor_device(offsets).id, kn_tensor_rank(offsets));
    const kn_tensor at = kn_clamp(kn_add(starts, offsets), 0, (double)(w->size - 1));
    if (kn_is_absent(inner)) return kn_cast(at, KN_I64);
    return kn_add(kn_mul_scalar(kn_cast(at, KN_I64), (double)stride),
                  kn_gather_unchecked(inner, w->axis, at));
}

kn_indexed kn_max_over_windows(const char *op, kn_tensor x, const kn_windows *windows, int axes,
                               bool wants_indices) {
    static const kn_composite definition = {.name = "max_pool",
                                            .decompose = decompose_max,
                                            .backward = max_backward,
                                            .claim = KN_CLAIM_MAX_POOL,
                                            .order_like = {1, 1}};
    static const kn_composite without_offsets = {.name = "max_pool_values",
                                                 .decompose = decompose_largest,
                                                 .claim = KN_CLAIM_MAX_POOL,
                                                 .order_like = {1}};
    const bool has_offsets =
        wants_indices || (kn_is_recording() && kn_dtype_is_float(kn_tensor_dtype(x)));
    const kn_scope scope = kn_enter_op(op);
    kn_tensor results[] = {kn_channels_to_back(x, axes), KN_ABSENT};
    int64_t stride = 1;
    for (int i = axes - 1; i >= 0; stride *= windows[i--].size) {
        const kn_shape shape = resized(results[0], windows[i].axis, windows[i].count);
        const kn_output_type types[] = {{kn_tensor_dtype(x), shape},
                                        {offset_dtype(&windows[i]), shape}};
        kn_tensor outputs[2];
        apply_along((kn_composite_use){.definition = has_offsets ? &definition : &without_offsets,
                                       .inputs = results,
                                       .input_count = 1,
                                       .output_count = 1 + has_offsets,
                                       .types = types},
                    &windows[i], outputs);
        results[0] = outputs[0];
        if (wants_indices) results[1] = extend_indices(results[1], stride, outputs[1], &windows[i]);
    }
    const size_t count = wants_indices ? 2 : 1;
    for (size_t i = 0; i < count; i++) results[i] = kn_channels_to_front(results[i], axes);
    kn_scope_return_many(scope, results, count);
    return (kn_indexed){results[0], results[1]};
}

kn_tensor kn_sum_windows(kn_tensor x, const kn_windows *w) {
    static const kn_composite dense = {.name = "sum_pool",
                                       .decompose = decompose_sum,
                                       .backward = sum_backward,
                                       .claim = KN_CLAIM_SUM_POOL,
                                       .order_like = {1}};
    static const kn_composite dilated = {.name = "dilated_sum_pool", .decompose = decompose_sum};
    const kn_shape shape = resized(x, w->axis, w->count);
    kn_tensor y;
    apply_along((kn_composite_use){.definition = w->dilation == 1 ? &dense : &dilated,
                                   .inputs = &x,
                                   .input_count = 1,
                                   .output_count = 1,
                                   .shape = &shape,
                                   .dtype = kn_compute_dtype(kn_tensor_dtype(x))},
                w, &y);
    return y;
}

static double shrinkage(const kn_windows *w) {
    return (double)w->size / (double)KN_MAX(w->count, 1);
}

static kn_tensor average_over(const char *op, kn_tensor x, const kn_windows *windows, int axes,
                              const kn_avg_pool_options *options) {
    const kn_dtype dtype = kn_tensor_dtype(x);
    const int device = kn_tensor_device(x).id, rank = kn_tensor_rank(x);
    const kn_scope scope = kn_enter_op(op);
    kn_tensor y = kn_channels_to_back(x, axes);
    double divisor = options->divisor ? (double)options->divisor : 1;
    /* Only the first pass reads all of `x`, so it takes the end axis that shrinks most. */
    const bool starts_outside = shrinkage(&windows[0]) > shrinkage(&windows[axes - 1]);
    for (int i = 0; i < axes; i++) {
        const kn_windows *w = &windows[starts_outside ? i : axes - 1 - i];
        y = kn_sum_windows(y, w);
        if (options->divisor) continue;
        const int64_t margin = options->exclude_padding ? 0 : w->padding;
        const bool are_whole = w->stride && margin == w->padding &&
                               (w->count - 1) * w->stride + w->kernel <= w->size + 2 * margin;
        if (are_whole)
            divisor *= (double)w->kernel;
        else
            y = kn_div(y, kn_window_lengths(w, device, rank, margin));
    }
    y = kn_cast(divisor == 1 ? y : kn_div_scalar(y, divisor), dtype);
    return kn_scope_return(scope, kn_channels_to_front(y, axes));
}

kn_window_options kn_max_pool_windows(int axes, kn_shape kernel,
                                      const kn_max_pool_options *options) {
    static const kn_max_pool_options defaults;
    const kn_max_pool_options *o = options ? options : &defaults;
    return (kn_window_options){axes,        kernel, o->stride,   o->padding,
                               o->dilation, true,   o->ceil_mode};
}

kn_window_options kn_avg_pool_windows(int axes, kn_shape kernel,
                                      const kn_avg_pool_options *options) {
    static const kn_avg_pool_options defaults;
    const kn_avg_pool_options *o = options ? options : &defaults;
    return (kn_window_options){axes, kernel, o->stride, o->padding, NULL, true, o->ceil_mode};
}

static bool poolable_shape(const char *op, kn_tensor x, bool takes_bytes, kn_shape *shape) {
    const kn_node *node = kn_input(op, x);
    if (node) *shape = kn_ints_shape(node->shape);
    return node && ((takes_bytes && (node->dtype == KN_U8 || node->dtype == KN_I8)) ||
                    kn_check_floating(op, node));
}

/* A pool can enlarge an axis, so the results on the way need a check too. */
static bool check_results(const char *op, kn_shape shape, const kn_windows *windows, int axes) {
    for (int i = 0; i < axes; i++)
        shape.dims[windows[i].axis + 1] = KN_MAX(windows[i].size, windows[i].count);
    return kn_check_shape(op, &shape);
}

static bool place_sliding(const char *op, kn_tensor x, const kn_window_options *options,
                          bool takes_bytes, kn_windows *windows) {
    kn_shape shape;
    return poolable_shape(op, x, takes_bytes, &shape) &&
           kn_place_windows(op, options, &shape, windows) &&
           check_results(op, shape, windows, options->axes);
}

bool kn_check_pooled_size(const char *op, const kn_shape *size) {
    for (int i = 0; i < size->rank; i++) {
        if (size->dims[i] >= 1 && size->dims[i] <= KN_MAX_WINDOW_SETTING) continue;
        kn_report(op, KN_ERROR_ARGUMENT, "the result's sizes are %s, but must be from 1 to 2^29",
                  KN_SHAPE_TEXT(*size));
        return false;
    }
    return true;
}

static bool place_adaptive(const char *op, kn_tensor x, const kn_shape *counts,
                           kn_windows *windows) {
    kn_shape shape;
    if (!poolable_shape(op, x, false, &shape) || !kn_check_pooled_size(op, counts) ||
        !kn_check_image(op, &shape, counts->rank))
        return false;
    for (int i = 0; i < counts->rank; i++) {
        const int axis = shape.rank - counts->rank - 1 + i;
        const int64_t size = shape.dims[axis + 1], count = counts->dims[i];
        const int64_t stride = size % count ? 0 : size / count;
        const int64_t kernel = stride ? stride : KN_MIN(size, kn_ceil_div(size, count) + 1);
        windows[i] = (kn_windows){axis, size, count, kernel, stride, 0, 1};
    }
    return check_results(op, shape, windows, counts->rank);
}

kn_indexed kn_max_pool(const char *op, kn_tensor x, kn_window_options options, bool wants_indices) {
    kn_windows windows[3] = {0};
    if (!place_sliding(op, x, &options, true, windows))
        return (kn_indexed){kn_failed(), kn_failed()};
    return kn_max_over_windows(op, x, windows, options.axes, wants_indices);
}

kn_indexed kn_adaptive_max_pool(const char *op, kn_tensor x, kn_shape size, bool wants_indices) {
    kn_windows windows[3] = {0};
    if (!place_adaptive(op, x, &size, windows)) return (kn_indexed){kn_failed(), kn_failed()};
    return kn_max_over_windows(op, x, windows, size.rank, wants_indices);
}

kn_tensor kn_avg_pool(const char *op, int axes, kn_tensor x, kn_shape kernel,
                      const kn_avg_pool_options *options) {
    kn_windows windows[3] = {0};
    const kn_window_options sliding = kn_avg_pool_windows(axes, kernel, options);
    if (!place_sliding(op, x, &sliding, false, windows)) return kn_failed();
    return average_over(op, x, windows, axes, options ? options : &(kn_avg_pool_options){0});
}

kn_tensor kn_adaptive_avg_pool(const char *op, kn_tensor x, kn_shape size) {
    kn_windows windows[3] = {0};
    if (!place_adaptive(op, x, &size, windows)) return kn_failed();
    if (kn_shape_count(size) > 1)
        return average_over(op, x, windows, size.rank, &(kn_avg_pool_options){0});
    const kn_axes spatial = {size.rank, {-1, -2, -3}};
    const kn_scope scope = kn_enter_op(op);
    return kn_scope_return(scope, kn_mean(x, spatial, &(kn_reduce_options){.keep_dims = true}));
}
