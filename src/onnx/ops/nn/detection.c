/* ONNX's RoI pooling. It reads the regions back to the host, and so waits for the device, since
 * they decide how much work there is. */
#include "onnx/run/checked.h"

#include <math.h>

/* Regions are pooled in batches that gather about this many elements. */
#define GATHERED_AT_ONCE ((int64_t)1 << 23)

/* The sampling table for one axis of every region's output bins. Each bin has `taps` weighted
 * positions. One that needs fewer is padded: with zero weights for a sum, and by repeating its last
 * tap for a maximum. */
typedef struct bins {
    int64_t size, count, taps;
    int64_t *positions; /* [regions, count, taps] */
    double *weights;
} bins;

typedef struct pooling {
    int64_t regions;
    const double *corners; /* x1, y1, x2, y2 of each region, `stride` apart */
    int stride;
    float scale;
    bool takes_max, is_half_pixel;
    int64_t sampling_ratio;
    bins axes[2]; /* rows, columns */
} pooling;

typedef struct box_side {
    float start, length;
} box_side;

static float corner(const pooling *p, int64_t region, int axis, bool is_end) {
    return (float)p->corners[region * p->stride + 1 - axis + 2 * is_end] * p->scale;
}

static box_side aligned_span(const pooling *p, int64_t region, int axis) {
    const float offset = p->is_half_pixel ? 0.5F : 0;
    const float start = corner(p, region, axis, false) - offset;
    const float length = corner(p, region, axis, true) - offset - start;
    return (box_side){start, p->is_half_pixel ? length : fmaxf(length, 1)};
}

static double aligned_taps(const pooling *p, int64_t region, int axis) {
    if (p->sampling_ratio) return 2 * (double)p->sampling_ratio;
    const float width = aligned_span(p, region, axis).length / (float)p->axes[axis].count;
    return 2 * fmax(0, ceil((double)width));
}

static void fill_aligned(const pooling *p, int64_t region, int axis, int64_t bin, int64_t at) {
    const bins *b = &p->axes[axis];
    const box_side whole = aligned_span(p, region, axis);
    const int64_t samples = (int64_t)aligned_taps(p, region, axis) / 2;
    const float width = whole.length / (float)b->count;
    for (int64_t i = 0; samples && i < (p->takes_max ? b->taps / 2 : samples); i++, at += 2) {
        const float inside = ((float)KN_MIN(i, samples - 1) + 0.5F) * width / (float)samples;
        const double place = (double)(whole.start + (float)bin * width + inside);
        if (!(place >= -1 && place <= (double)b->size)) continue;
        const double x = fmin(fmax(place, 0), (double)(b->size - 1));
        const double share = p->takes_max ? 1 : 1 / (double)samples;
        b->positions[at] = (int64_t)x;
        b->positions[at + 1] = KN_MIN((int64_t)x + 1, b->size - 1);
        b->weights[at + 1] = (x - floor(x)) * share;
        b->weights[at] = share - b->weights[at + 1];
    }
}

static box_side rounded_span(const pooling *p, int64_t region, int axis) {
    const float start = roundf(corner(p, region, axis, false));
    return (box_side){start, fmaxf(roundf(corner(p, region, axis, true)) - start + 1, 1)};
}

static double rounded_taps(const pooling *p, int64_t region, int axis) {
    const bins *b = &p->axes[axis];
    const double width = (double)rounded_span(p, region, axis).length / (double)b->count;
    return fmin(ceil(width) + 2, (double)b->size);
}

static void fill_rounded(const pooling *p, int64_t region, int axis, int64_t bin, int64_t at) {
    const bins *b = &p->axes[axis];
    const box_side whole = rounded_span(p, region, axis);
    const float width = whole.length / (float)b->count;
    const double first = fmax((double)(floorf((float)bin * width) + whole.start), 0);
    const double end =
        fmin((double)(ceilf((float)(bin + 1) * width) + whole.start), (double)b->size);
    for (int64_t i = 0; i < b->taps && first < end; i++) {
        b->positions[at + i] = (int64_t)fmin(first + (double)i, end - 1);
        b->weights[at + i] = 1;
    }
}

static bool make_bins(kn_onnx_call *call, pooling *p, int axis, bool aligns) {
    bins *b = &p->axes[axis];
    double taps = 1;
    for (int64_t i = 0; i < p->regions; i++)
        taps = fmax(taps, (aligns ? aligned_taps : rounded_taps)(p, i, axis));
    const double count = taps * (double)b->count * (double)KN_MAX(p->regions, 1);
    if (count > (double)KN_ONNX_MAX_TABLE) {
        kn_onnx_unsupported(call, "the regions have %g samples along an axis", count);
        return false;
    }
    b->taps = (int64_t)taps;
    b->positions = kn_onnx_scratch(call, (size_t)count, sizeof *b->positions);
    b->weights = kn_onnx_scratch(call, (size_t)count, sizeof *b->weights);
    if (!b->positions || !b->weights) return false;
    for (int64_t i = 0; i < p->regions * b->count; i++)
        (aligns ? fill_aligned : fill_rounded)(p, i / b->count, axis, i % b->count, i * b->taps);
    return true;
}

/* `pixels` is [batch * height * width, channels]. Gives [count, rows, columns, channels]. */
static kn_tensor pool_some(kn_onnx_call *call, const pooling *p, kn_tensor pixels,
                           const int64_t *images, int64_t first, int64_t count) {
    const kn_tensor_options *integers = KN_ONNX_PLACE(call, KN_I64);
    kn_tensor index = kn_from_i64(images + first, kn_onnx_along(6, 0, count), integers);
    kn_tensor weights = kn_number_like(pixels, 1);
    for (int i = 0; i < 2; i++) {
        const bins *b = &p->axes[i];
        const int64_t skipped = first * b->count * b->taps;
        kn_shape shape = kn_onnx_along(6, 0, count);
        shape.dims[1 + i] = b->count;
        shape.dims[3 + i] = b->taps;
        index = kn_add(kn_mul_scalar(index, (double)b->size),
                       kn_from_i64(b->positions + skipped, shape, integers));
        weights = kn_mul(weights, kn_from_f64(b->weights + skipped, shape,
                                              KN_ONNX_PLACE(call, kn_tensor_dtype(pixels))));
    }
    const kn_tensor taken = kn_gather_nd(pixels, index);
    return (p->takes_max ? kn_max : kn_sum)(kn_mul(taken, weights), KN_AXES(3, 4), NULL);
}

static kn_tensor pool_regions(kn_onnx_call *call, pooling *p, const int64_t *images, bool aligns) {
    const kn_tensor x = kn_onnx_floating_input(call, 0);
    const kn_shape shape = kn_onnx_ranked_shape(call, 0, 4, 4);
    p->scale = (float)kn_onnx_float(call, "spatial_scale", 1);
    for (int i = 0; i < 2; i++)
        p->axes[i].size = kn_onnx_within(call, "a spatial size", shape.dims[2 + i], 1, INT32_MAX);
    for (int64_t i = 0; i < p->regions && !call->error; i++)
        kn_onnx_within(call, "a batch index", images[i], 0, shape.dims[0] - 1);
    if (call->error || !make_bins(call, p, 0, aligns) || !make_bins(call, p, 1, aligns))
        return kn_onnx_failed(call);
    const kn_dtype dtype = kn_tensor_dtype(x);
    const bins *rows = &p->axes[0], *columns = &p->axes[1];
    if (!p->regions) {
        return kn_zeros(KN_SHAPE(0, shape.dims[1], rows->count, columns->count),
                        KN_ONNX_PLACE(call, dtype));
    }
    const kn_tensor pixels =
        kn_flatten(kn_movedim(kn_cast(x, kn_compute_dtype(dtype)), 1, -1), 0, 2);
    const int64_t points = rows->count * rows->taps * columns->count * columns->taps;
    const int64_t step = KN_MAX(1, GATHERED_AT_ONCE / points / KN_MAX(1, shape.dims[1]));
    kn_tensor *parts = kn_onnx_scratch(call, (size_t)kn_ceil_div(p->regions, step), sizeof *parts);
    if (!parts) return kn_onnx_failed(call);
    size_t count = 0;
    for (int64_t i = 0; i < p->regions; i += step)
        parts[count++] = pool_some(call, p, pixels, images, i, KN_MIN(step, p->regions - i));
    return kn_movedim(kn_cast(kn_cat(parts, count, 0), dtype), -1, 1);
}

/* Input 1, which is [regions, width]. */
static pooling read_regions(kn_onnx_call *call, int width) {
    const kn_shape shape = kn_onnx_ranked_shape(call, 1, 2, 2);
    kn_onnx_within(call, "the width of the regions' table", shape.dims[1], width, width);
    return (pooling){
        .regions = shape.dims[0], .corners = kn_onnx_input_floats(call, 1).items, .stride = width};
}

static kn_tensor roi_align(kn_onnx_call *call) {
    pooling p = read_regions(call, 4);
    p.takes_max = KN_ONNX_CHOICE(call, "mode", "avg", "max");
    p.is_half_pixel = call->opset >= 16 && !KN_ONNX_CHOICE(call, "coordinate_transformation_mode",
                                                           "half_pixel", "output_half_pixel");
    p.sampling_ratio = kn_onnx_bounded(call, "sampling_ratio", 0, 0, 1024);
    p.axes[0].count = kn_onnx_bounded(call, "output_height", 1, 1, KN_ONNX_MAX_TABLE);
    p.axes[1].count = kn_onnx_bounded(call, "output_width", 1, 1, KN_ONNX_MAX_TABLE);
    kn_onnx_shaped_input(call, 2, KN_SHAPE(p.regions));
    return pool_regions(call, &p, kn_onnx_input_ints(call, 2).items, true);
}

static kn_tensor max_roi_pool(kn_onnx_call *call) {
    pooling p = read_regions(call, 5);
    const kn_onnx_ints counts = kn_onnx_int_list(call, "pooled_shape");
    if (counts.count != 2) return kn_onnx_invalid(call, "pooled_shape needs 2 entries");
    for (int i = 0; i < 2; i++)
        p.axes[i].count =
            kn_onnx_within(call, "pooled_shape", counts.items[i], 1, KN_ONNX_MAX_TABLE);
    int64_t *images =
        call->error ? NULL : kn_onnx_scratch(call, (size_t)p.regions + 1, sizeof *images);
    if (!images) return kn_onnx_failed(call);
    for (int64_t i = 0; i < p.regions; i++)
        images[i] = (int64_t)fmin(fmax(p.corners[5 * i], -1), INT32_MAX);
    if (p.regions) p.corners++;
    p.takes_max = true;
    return pool_regions(call, &p, images, false);
}

const kn_onnx_operator kn_onnx_detection_operators[] = {
    {"RoiAlign", 10, .run = roi_align, .settings = KN_INPUT(1)},
    {"MaxRoiPool", 1, .run = max_roi_pool, .settings = KN_INPUT(1)},
    {0}};
