/* ONNX's Resize and Upsample, one axis at a time. The host builds a table of each output element's
 * source positions and weights, and the device gathers and sums them. */
#include "onnx/run/checked.h"
#include "ops/spatial/grid_sample.h"

#include <math.h>

enum { NEAREST, LINEAR, CUBIC };
enum { HALF_PIXEL, SYMMETRIC, PYTORCH, CORNERS, ASYMMETRIC, CROP, TF_HALF_PIXEL };
enum { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, BY_DIRECTION };
enum { STRETCH, NOT_LARGER, NOT_SMALLER };

typedef struct method {
    int mode, mapping, rounding;
    bool antialias, excludes_outside;
    double cubic_a;
} method;

typedef struct resize_settings {
    int64_t from, to;
    double scale;
    double length;     /* `to`, before it was rounded */
    double start, end; /* of the crop, as fractions of the axis */
} resize_settings;

static method read_method(kn_onnx_call *call, bool is_early) {
    if (is_early) {
        return (method){.mode = KN_ONNX_CHOICE(call, "mode", "nearest", "linear"),
                        .mapping = ASYMMETRIC,
                        .rounding = BY_DIRECTION};
    }
    const method how = {KN_ONNX_CHOICE(call, "mode", "nearest", "linear", "cubic"),
                        KN_ONNX_CHOICE(call, "coordinate_transformation_mode", "half_pixel",
                                       "half_pixel_symmetric", "pytorch_half_pixel",
                                       "align_corners", "asymmetric", "tf_crop_and_resize",
                                       "tf_half_pixel_for_nn"),
                        KN_ONNX_CHOICE(call, "nearest_mode", "round_prefer_floor",
                                       "round_prefer_ceil", "floor", "ceil"),
                        kn_onnx_flag(call, "antialias", false),
                        kn_onnx_flag(call, "exclude_outside", false),
                        kn_onnx_float(call, "cubic_coeff_a", -0.75)};
    if (how.antialias && how.mode == NEAREST)
        kn_onnx_invalid(call, "antialias needs the linear or the cubic mode");
    return how;
}

/* Divides in f32, the type of ONNX's scales: 3 / 0.6 is exactly 5 only at that precision. */
static double unscaled(double position, const resize_settings *r) {
    return (double)((float)position / (float)r->scale);
}

/* The input coordinate of output element `i`, by coordinate_transformation_mode. */
static double source_of(const method *how, const resize_settings *r, int64_t i) {
    const double x = (double)i, last = (double)(r->from - 1);
    const double centred = unscaled(x + 0.5, r) - 0.5;
    switch (how->mapping) {
    case SYMMETRIC: return unscaled(x - (double)(r->to - 1) / 2, r) + last / 2;
    case PYTORCH: return r->to > 1 ? centred : 0;
    /* ONNX's own cases divide by the unrounded length here, unlike ONNX Runtime. */
    case CORNERS: return r->to > 1 ? x * last / (r->length - 1) : 0;
    case ASYMMETRIC: return unscaled(x, r);
    case TF_HALF_PIXEL: return centred + 0.5;
    case CROP:
        if (r->to == 1) return (r->start + r->end) / 2 * last;
        return (double)(float)((r->start + x * (r->end - r->start) / (double)(r->to - 1)) * last);
    default: return centred;
    }
}

static double nearest_of(const method *how, const resize_settings *r, double x) {
    switch (how->rounding) {
    case PREFER_FLOOR: return ceil(x - 0.5);
    case PREFER_CEIL: return floor(x + 0.5);
    case FLOOR: return floor(x);
    case CEIL: return ceil(x);
    default: return r->scale < 1 ? ceil(x) : floor(x);
    }
}

static double filter(const method *how, double distance) {
    const double d = fabs(distance), a = how->cubic_a;
    if (how->mode == LINEAR) return fmax(0, 1 - d);
    if (d <= 1) return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (d - 1) * (d - 2) * (d - 2) : 0;
}

static int64_t clamped(double position, const resize_settings *r) {
    return (int64_t)fmin(fmax(position, 0), (double)(r->from - 1));
}

/* Each output element's source positions and weights, both [to, taps]. */
typedef struct tap_table {
    int64_t taps;
    int64_t *positions;
    double *weights;
} tap_table;

static void fill_row(const method *how, const resize_settings *r, int64_t row, const tap_table *t) {
    int64_t *positions = t->positions + row * t->taps;
    double *weights = t->weights + row * t->taps, total = 0;
    const double x = source_of(how, r, row), squeeze = how->antialias ? fmin(r->scale, 1) : 1;
    if (how->mode == NEAREST) {
        positions[0] = clamped(nearest_of(how, r, x), r);
        return;
    }
    const double first = floor(x) + 1 - (double)t->taps / 2;
    for (int64_t i = 0; i < t->taps; i++) {
        const double at = first + (double)i;
        positions[i] = clamped(at, r);
        if (how->excludes_outside && (double)positions[i] != at) continue;
        total += weights[i] = filter(how, (at - x) * squeeze);
    }
    for (int64_t i = 0; i < t->taps && total != 0; i++) weights[i] /= total;
}

static bool repeats_each(const tap_table *t, const resize_settings *r) {
    if (r->to % r->from) return false;
    for (int64_t i = 0; i < r->to; i++) {
        if (t->positions[i] != i / (r->to / r->from)) return false;
    }
    return true;
}

static kn_tensor resize_axis(kn_onnx_call *call, kn_tensor x, int axis, const method *how,
                             const resize_settings *r) {
    const kn_shape shape = kn_tensor_shape(x);
    if (shape.rank < 0) return x;
    if (r->to == 0) return kn_narrow(x, axis, 0, 0);
    const double reach = how->mode == CUBIC ? 2 : 1;
    const double taps =
        how->mode == NEAREST ? 1 : 2 * ceil(reach / (how->antialias ? fmin(r->scale, 1) : 1));
    if (!(taps * (double)r->to <= (double)KN_ONNX_MAX_TABLE))
        return kn_onnx_unsupported(call, "%g taps for each of %lld elements", taps,
                                   (long long)r->to);
    const int64_t count = (int64_t)taps * r->to;
    const tap_table t = {(int64_t)taps, kn_onnx_scratch(call, (size_t)count, sizeof(int64_t)),
                         kn_onnx_scratch(call, (size_t)count, sizeof(double))};
    if (!t.positions || !t.weights) return kn_onnx_failed(call);
    for (int64_t i = 0; i < r->to; i++) fill_row(how, r, i, &t);
    if (how->mode == NEAREST && repeats_each(&t, r))
        return kn_repeat_interleave(x, axis, r->to / r->from);
    const kn_shape table = KN_SHAPE(r->to, t.taps);
    const kn_tensor positions = kn_from_i64(t.positions, table, KN_ONNX_PLACE(call, KN_I32));
    if (how->mode == NEAREST) return kn_index_select(x, axis, kn_flatten(positions, 0, 1));
    const kn_tensor weights =
        kn_from_f64(t.weights, table, KN_ONNX_PLACE(call, kn_tensor_dtype(x)));
    return kn_tensor_status(weights) == KN_OK ? kn_resample_axis(x, axis, positions, weights)
                                              : weights;
}

static kn_tensor extrapolated(kn_onnx_call *call, kn_tensor y, int rank, int axis,
                              const method *how, const resize_settings *r) {
    bool *is_outside = kn_onnx_scratch(call, (size_t)r->to + 1, sizeof *is_outside);
    if (!is_outside) return kn_onnx_failed(call);
    for (int64_t i = 0; i < r->to; i++) {
        const double x = source_of(how, r, i);
        is_outside[i] = !(x >= 0 && x <= (double)(r->from - 1));
    }
    const kn_tensor mask = kn_from_data(is_outside, KN_BOOL, kn_onnx_along(rank, axis, r->to),
                                        KN_ONNX_PLACE(call, KN_BOOL));
    return kn_masked_fill(y, mask, kn_onnx_float(call, "extrapolation_value", 0));
}

static void set_size(kn_onnx_call *call, resize_settings *r, double size) {
    if (size >= 0 && size <= (double)(r->from ? KN_MAX(r->from, KN_ONNX_MAX_TABLE) : 0))
        r->to = (int64_t)size;
    else
        kn_onnx_invalid(call, "an axis of size %lld cannot get size %g", (long long)r->from, size);
}

static void apply_scales(kn_onnx_call *call, const double *scales, const kn_axes *axes,
                         resize_settings *all) {
    for (int i = 0; i < axes->count; i++) {
        resize_settings *r = &all[axes->items[i]];
        if (!(scales[i] > 0)) kn_onnx_invalid(call, "the scale %g is not positive", scales[i]);
        r->scale = scales[i];
        if (r->scale == 1) continue;
        r->length = (double)((float)r->scale * (float)r->from);
        set_size(call, r, floor(r->length));
    }
}

static void apply_sizes(kn_onnx_call *call, const int64_t *sizes, const kn_axes *axes,
                        resize_settings *all) {
    const int policy =
        KN_ONNX_CHOICE(call, "keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller");
    double common = 0;
    for (int i = 0; i < axes->count; i++) {
        resize_settings *r = &all[axes->items[i]];
        set_size(call, r, r->length = (double)sizes[i]);
        r->scale = r->from ? r->length / (double)r->from : 1;
        common = i == 0 ? r->scale : (policy == NOT_LARGER ? fmin : fmax)(common, r->scale);
    }
    for (int i = 0; i < axes->count && policy != STRETCH; i++) {
        resize_settings *r = &all[axes->items[i]];
        r->scale = common;
        r->length = common * (double)r->from;
        set_size(call, r, floor(r->length + 0.5));
    }
}

static void plan_axes(kn_onnx_call *call, const kn_shape *shape, bool is_early, bool crops,
                      resize_settings *all) {
    for (int i = 0; i < shape->rank; i++)
        all[i] = (resize_settings){shape->dims[i], shape->dims[i], 1, (double)shape->dims[i], 0, 1};
    const kn_onnx_ints listed = kn_onnx_int_list(call, "axes");
    const kn_axes axes =
        listed.count ? kn_onnx_axes(call, listed, shape->rank) : kn_onnx_axes_from(0, shape->rank);
    const kn_onnx_floats scales = call->opset < 9 ? kn_onnx_float_list(call, "scales")
                                                  : kn_onnx_input_floats(call, is_early ? 1 : 2);
    const kn_onnx_ints sizes = kn_onnx_input_ints(call, 3);
    const kn_onnx_floats crop = crops ? kn_onnx_input_floats(call, 1) : (kn_onnx_floats){0};
    const size_t count = (size_t)axes.count;
    if ((scales.count && sizes.count) || scales.count + sizes.count != count) {
        kn_onnx_invalid(call, "it has %zu scales and %zu sizes, but needs %zu of one of them",
                        scales.count, sizes.count, count);
    }
    if (crops && crop.count != 2 * count)
        kn_onnx_invalid(call, "roi has %zu entries, but needs %zu", crop.count, 2 * count);
    if (call->error) return;
    for (size_t i = 0; i < crop.count / 2; i++) {
        all[axes.items[i]].start = crop.items[i];
        all[axes.items[i]].end = crop.items[count + i];
    }
    if (scales.count)
        apply_scales(call, scales.items, &axes, all);
    else
        apply_sizes(call, sizes.items, &axes, all);
}

static bool changes(const resize_settings *r) {
    return r->from && (r->scale != 1 || r->start != 0 || r->end != 1);
}

static kn_tensor resize(kn_onnx_call *call) {
    const bool is_early = call->opset < 11;
    const kn_shape shape = kn_onnx_ranked_shape(call, 0, 1, KN_MAX_RANK - 1);
    const method how = read_method(call, is_early);
    resize_settings all[KN_MAX_RANK] = {0};
    plan_axes(call, &shape, is_early, how.mapping == CROP, all);
    kn_tensor y = kn_onnx_input(call, 0);
    if (call->error) return kn_onnx_failed(call);
    const kn_dtype dtype = kn_tensor_dtype(y);
    if (how.mode != NEAREST) y = kn_cast(y, kn_compute_dtype(kn_floating_dtype(dtype)));
    for (int i = shape.rank - 1; i >= 0; i--) {
        if (changes(&all[i])) y = resize_axis(call, y, i, &how, &all[i]);
    }
    for (int i = 0; i < shape.rank && how.mapping == CROP && !call->error; i++) {
        if (changes(&all[i])) y = extrapolated(call, y, shape.rank, i, &how, &all[i]);
    }
    if (how.mode != NEAREST && !kn_dtype_is_float(dtype)) {
        const kn_onnx_range range = kn_onnx_range_of(dtype, 0);
        y = kn_clamp(kn_round(y), range.low, range.high);
    }
    return kn_cast(y, dtype);
}

const kn_onnx_operator kn_onnx_resize_operators[] = {
    {"Resize", 10, .run = resize, .settings = KN_INPUT(1) | KN_INPUT(2),
     .limits = "More than 7 axes."},
    {"Upsample", 7, .run = resize, .until = 9, .settings = KN_INPUT(1),
     .limits = "More than 7 axes."},
    {0}};
