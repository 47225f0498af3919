/* Image resizing, as torch.nn.functional.interpolate. It is separable: one axis after the other. */
#include "ops/spatial/grid_sample.h"

#include <math.h>

#define ANTIALIASED_CUBIC_A (-0.5)

typedef struct resizing {
    int axis;
    int64_t from, to;
    double spacing; /* of the new elements, in old ones */
} resizing;

static bool is_nearest(const kn_interpolate_options *options) {
    return options->mode == KN_INTERPOLATE_NEAREST || options->mode == KN_INTERPOLATE_NEAREST_EXACT;
}

bool kn_check_interpolation(const char *op, const kn_interpolate_options *options) {
    const char *problem = NULL;
    bool has_size = false, has_scale = false;
    for (int i = 0; options && i < 3; i++) {
        has_size |= options->size[i] != 0;
        has_scale |= options->scale[i] != 0;
        if (options->size[i] < 0 || !(options->scale[i] >= 0))
            problem = "sizes and scales must be positive";
    }
    if (!options || has_size == has_scale)
        problem = "give either a size or a scale";
    else if ((unsigned)options->mode > KN_INTERPOLATE_CUBIC)
        problem = "the mode is not a kn_interpolate_mode";
    else if ((options->align_corners || options->antialias) && is_nearest(options))
        problem = "align_corners and antialias need the linear or the cubic mode";
    if (problem) kn_report(op, KN_ERROR_ARGUMENT, "%s", problem);
    return !problem;
}

static bool plan_axes(const char *op, const kn_shape *shape, const kn_interpolate_options *options,
                      resizing *axes) {
    int given = 3;
    while (given > 1 && !options->size[given - 1] && options->scale[given - 1] == 0) given--;
    if (shape->rank < 3 || shape->rank > 5 || (given != 1 && given != shape->rank - 2)) {
        kn_report(op, KN_ERROR_SHAPE,
                  "shape %s is not [batch, channels] and one to three axes, for %d size(s) or "
                  "scale(s)",
                  KN_SHAPE_TEXT(*shape), given);
        return false;
    }
    if (!kn_check_image(op, shape, shape->rank - 2)) return false;
    for (int i = 0; i < shape->rank - 2; i++) {
        const double from = (double)shape->dims[2 + i], scale = options->scale[given > 1 ? i : 0];
        const double to =
            scale > 0 ? floor(from * scale) : (double)options->size[given > 1 ? i : 0];
        if (to < 1 || to > (double)KN_MAX_WINDOW_SETTING) {
            kn_report(op, KN_ERROR_SHAPE, "axis %d of shape %s would get size %g, not 1 to 2^29",
                      2 + i, KN_SHAPE_TEXT(*shape), to);
            return false;
        }
        axes[i] =
            (resizing){1 + i, shape->dims[2 + i], (int64_t)to, scale > 0 ? 1 / scale : from / to};
        if (options->align_corners) axes[i].spacing = to > 1 ? (from - 1) / (to - 1) : 0;
    }
    return true;
}

static kn_tensor as_index(kn_tensor positions, const resizing *r) {
    return kn_cast(kn_clamp(positions, 0, (double)(r->from - 1)), KN_I32);
}

/* Antialiasing: the input elements under a filter that widens as the image shrinks. */
static kn_neighbours filtered(kn_tensor centres, const resizing *r, bool is_cubic) {
    const double width = KN_MAX(1, r->spacing), reach = is_cubic ? 2 : 1;
    const int64_t count = (int64_t)KN_MIN((double)r->from, 2 * ceil(reach * width) + 1);
    const kn_tensor steps =
        kn_positions(kn_tensor_device(centres).id, kn_tensor_rank(centres), r->axis + 1, count);
    const kn_tensor first = kn_floor(kn_add_scalar(centres, 0.5 - reach * width));
    const kn_tensor positions = kn_add(kn_clamp(first, 0, INFINITY), steps);
    const kn_tensor apart = kn_abs(kn_add_scalar(kn_sub(positions, centres), 0.5));
    const kn_tensor d = kn_clamp(kn_div_scalar(apart, width), 0, reach);
    kn_tensor weights = is_cubic ? kn_cubic_weights(d, kn_less_scalar(d, 1), ANTIALIASED_CUBIC_A)
                                 : kn_sub(kn_number_like(d, 1), d);
    weights = kn_mul(weights, kn_less_scalar(positions, (double)r->from));
    const kn_tensor total =
        kn_sum(weights, KN_AXES(r->axis + 1), &(kn_reduce_options){.keep_dims = true});
    return (kn_neighbours){positions, kn_div(weights, kn_add(total, kn_equal_scalar(total, 0)))};
}

/* `numbers` counts the new elements, and has an axis of size 1 behind theirs. */
static kn_neighbours neighbours(kn_tensor numbers, const resizing *r,
                                const kn_interpolate_options *options) {
    const bool is_cubic = options->mode == KN_INTERPOLATE_CUBIC;
    const kn_tensor centres = kn_mul_scalar(kn_add_scalar(numbers, 0.5), r->spacing);
    if (options->antialias) return filtered(centres, r, is_cubic);
    const kn_tensor c =
        options->align_corners ? kn_mul_scalar(numbers, r->spacing) : kn_sub_scalar(centres, 0.5);
    return kn_neighbours_of(is_cubic ? c : kn_clamp(c, 0, INFINITY), r->axis + 1, is_cubic ? 4 : 2);
}

/* PyTorch computes the nearest positions in f32, whatever the type. */
static kn_tensor nearest(kn_tensor x, const resizing *r, bool is_exact) {
    if (r->to % r->from == 0 && r->spacing == (double)r->from / (double)r->to)
        return kn_repeat_interleave(x, r->axis, r->to / r->from);
    const kn_tensor numbers =
        kn_cast(kn_positions(kn_tensor_device(x).id, kn_tensor_rank(x), r->axis, r->to), KN_F32);
    const kn_tensor index =
        as_index(kn_mul_scalar(is_exact ? kn_add_scalar(numbers, 0.5) : numbers, r->spacing), r);
    kn_shape shape = kn_tensor_shape(x);
    shape.dims[r->axis] = -1;
    return kn_gather_unchecked(x, r->axis, kn_expand(index, shape));
}

static kn_tensor resize_axis(kn_tensor x, const resizing *r,
                             const kn_interpolate_options *options) {
    const kn_shape shape = kn_tensor_shape(x);
    /* As in PyTorch, only the plain cubic follows a scale that leaves the size as it is. */
    const bool shifts =
        options->mode == KN_INTERPOLATE_CUBIC && !options->antialias && r->spacing != 1;
    if (shape.rank < 0 || (r->from == r->to && !shifts)) return x;
    if (r->from == 1) return kn_repeat_interleave(x, r->axis, r->to);
    if (is_nearest(options)) return nearest(x, r, options->mode == KN_INTERPOLATE_NEAREST_EXACT);
    const kn_tensor numbers = kn_positions(kn_tensor_device(x).id, shape.rank + 1, r->axis, r->to);
    const kn_neighbours found = neighbours(kn_cast(numbers, kn_tensor_dtype(x)), r, options);
    const kn_shape table = KN_SHAPE(r->to, -1);
    return kn_resample_axis(x, r->axis, kn_reshape(as_index(found.positions, r), table),
                            kn_reshape(found.weights, table));
}

kn_tensor kn_interpolate(kn_tensor x, const kn_interpolate_options *options) {
    const kn_node *node = kn_input(__func__, x);
    if (!node || !kn_check_interpolation(__func__, options) ||
        (!is_nearest(options) && !kn_check_floating(__func__, node)))
        return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    const kn_dtype dtype = node->dtype;
    resizing resizings[3];
    if (!plan_axes(__func__, &shape, options, resizings)) return kn_failed();
    const int axes = shape.rank - 2;
    const kn_scope scope = kn_enter_op(__func__);
    kn_tensor y = kn_channels_to_back(x, axes);
    if (!is_nearest(options)) y = kn_cast(y, kn_compute_dtype(dtype));
    for (int i = axes - 1; i >= 0; i--) y = resize_axis(y, &resizings[i], options);
    return kn_scope_return(scope, kn_channels_to_front(kn_cast(y, dtype), axes));
}
