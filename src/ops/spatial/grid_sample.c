/* grid_sample and affine_grid. Sampling is one gather of every point's neighbours, and a weighted
 * sum. */
#include "ops/spatial/grid_sample.h"

#define CUBIC_A (-0.75)

kn_tensor kn_cubic_weights(kn_tensor d, kn_tensor is_near, double a) {
    const kn_tensor slope = kn_sub_scalar(kn_mul_scalar(d, a + 2), a + 3);
    const kn_tensor far =
        kn_mul(kn_mul_scalar(kn_sub_scalar(d, 1), a), kn_square(kn_sub_scalar(d, 2)));
    return kn_where(is_near, kn_add_scalar(kn_mul(slope, kn_square(d)), 1), far);
}

kn_neighbours kn_neighbours_of(kn_tensor coordinates, int axis, int64_t count) {
    if (kn_tensor_status(coordinates) != KN_OK) return (kn_neighbours){coordinates, coordinates};
    const kn_tensor numbers =
        kn_positions(kn_tensor_device(coordinates).id, kn_tensor_rank(coordinates), axis, count);
    const kn_tensor steps =
        kn_sub_scalar(kn_cast(numbers, kn_tensor_dtype(coordinates)), count == 4);
    const kn_tensor below = kn_floor(kn_detach(coordinates));
    const kn_tensor ahead = kn_sub(kn_sub(coordinates, below), steps);
    const kn_tensor d = kn_where(kn_greater_scalar(steps, 0), kn_neg(ahead), ahead);
    kn_neighbours result = {kn_add(below, steps), kn_sub(kn_number_like(d, 1), d)};
    if (count == 2) return result;
    result.weights = kn_cubic_weights(d, kn_equal(kn_clamp(steps, 0, 1), steps), CUBIC_A);
    return result;
}

/* Brings a coordinate into the axis, unless the padding is zeros. On an edge it has no gradient. */
static kn_tensor padded(kn_tensor c, int64_t size, const kn_grid_sample_options *options) {
    if (options->padding == KN_GRID_ZEROS) return c;
    const double last = (double)(size - 1);
    if (options->padding == KN_GRID_REFLECTION && size > 1) {
        const double margin = options->align_corners ? 0 : 0.5, span = last + 2 * margin;
        const kn_tensor turn = kn_fmod_scalar(kn_abs(kn_add_scalar(c, margin)), 2 * span);
        const kn_tensor back = kn_sub(kn_number_like(c, 2 * span), turn);
        c = kn_sub_scalar(kn_where(kn_greater_scalar(turn, span), back, turn), margin);
    }
    return kn_where(kn_less_equal_scalar(c, 0), kn_number_like(c, 0),
                    kn_where(kn_greater_equal_scalar(c, last), kn_number_like(c, last), c));
}

static kn_neighbours neighbours_on_axis(kn_tensor c, int axis, int64_t size,
                                        const kn_grid_sample_options *options) {
    if (options->mode == KN_GRID_LINEAR) return kn_neighbours_of(padded(c, size, options), axis, 2);
    if (options->mode == KN_GRID_NEAREST)
        return (kn_neighbours){kn_round(padded(kn_detach(c), size, options)), KN_ABSENT};
    const kn_neighbours four = kn_neighbours_of(c, axis, 4);
    return (kn_neighbours){padded(four.positions, size, options), four.weights};
}

kn_tensor kn_sample_points(kn_tensor image, const kn_tensor *coordinates, int axes,
                           const kn_grid_sample_options *options) {
    const kn_shape shape = kn_tensor_shape(image), points = kn_tensor_shape(coordinates[0]);
    if (shape.rank < 0 || points.rank < 0) return kn_failed();
    const int64_t batch = shape.dims[0], channels = shape.dims[axes + 1];
    const bool is_long = kn_shape_count(kn_shape_of(shape.dims + 1, (size_t)axes)) > INT32_MAX;
    /* Each axis lists its neighbours along an axis of its own, between points and channels. */
    const kn_shape column = {axes + 3, {batch, points.dims[1], 1, 1, 1, 1}};
    kn_tensor index = KN_ABSENT, inside = KN_ABSENT, weights = KN_ABSENT;
    for (int i = 0; i < axes; i++) {
        const double size = (double)shape.dims[1 + i];
        const kn_neighbours found = neighbours_on_axis(kn_reshape(coordinates[i], column), 2 + i,
                                                       shape.dims[1 + i], options);
        const kn_tensor clamped = kn_clamp(found.positions, 0, size - 1);
        const kn_tensor position = kn_cast(clamped, is_long ? KN_I64 : KN_I32);
        const kn_tensor is_inside = kn_equal(clamped, found.positions);
        index = i ? kn_add(kn_mul_scalar(index, size), position) : position;
        inside = i ? kn_bitwise_and(inside, is_inside) : is_inside;
        weights = kn_is_absent(weights) ? found.weights : kn_mul(weights, found.weights);
    }
    index = kn_flatten(index, 1, -2);
    kn_shape spread = kn_tensor_shape(inside);
    spread.dims[axes + 2] = channels;
    kn_tensor taken = kn_gather_unchecked(kn_flatten(image, 1, axes), 1,
                                          kn_expand(index, KN_SHAPE(batch, -1, channels)));
    taken = kn_cast(kn_reshape(taken, spread), kn_tensor_dtype(coordinates[0]));
    taken = kn_where(inside, taken, kn_number_like(taken, 0));
    return kn_sum(kn_is_absent(weights) ? taken : kn_mul(taken, weights),
                  (kn_axes){axes, {2, 3, 4}}, NULL);
}

kn_tensor kn_grid_sample(kn_tensor x, kn_tensor grid, const kn_grid_sample_options *options) {
    const kn_grid_sample_options chosen = options ? *options : (kn_grid_sample_options){0};
    const kn_node *image = kn_input(__func__, x), *points = image ? kn_input(__func__, grid) : NULL;
    if (!points || !kn_check_floating(__func__, image) || !kn_check_floating(__func__, points))
        return kn_failed();
    if ((unsigned)chosen.mode > KN_GRID_CUBIC || (unsigned)chosen.padding > KN_GRID_REFLECTION) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "there is no mode %d with padding %d",
                         (int)chosen.mode, (int)chosen.padding);
    }
    const kn_shape shape = kn_ints_shape(image->shape);
    kn_shape result = kn_ints_shape(points->shape);
    const int axes = shape.rank - 2;
    if ((axes != 2 && axes != 3) || result.rank != shape.rank || result.dims[0] != shape.dims[0] ||
        result.dims[axes + 1] != axes) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "an input of shape %s and a grid of shape %s are not [n, c, h, w] and "
                         "[n, rows, columns, 2], nor those of a volume",
                         KN_SHAPE_TEXT(shape), KN_SHAPE_TEXT(result));
    }
    if (!kn_check_image(__func__, &shape, axes)) return kn_failed();
    const kn_dtype dtype = image->dtype;
    const kn_dtype wide = dtype == KN_F64 || points->dtype == KN_F64 ? KN_F64 : KN_F32;
    const kn_scope scope = kn_enter_op(__func__);
    grid = kn_cast(kn_flatten(grid, 1, axes), wide);
    kn_tensor coordinates[3];
    for (int i = 0; i < axes; i++) {
        const double size = (double)shape.dims[2 + i];
        const kn_tensor unit = kn_add_scalar(kn_select(grid, 2, axes - 1 - i), 1);
        coordinates[i] = chosen.align_corners ? kn_mul_scalar(unit, (size - 1) / 2)
                                              : kn_sub_scalar(kn_mul_scalar(unit, size / 2), 0.5);
    }
    const kn_tensor y = kn_sample_points(kn_channels_to_back(x, axes), coordinates, axes, &chosen);
    result.dims[axes + 1] = shape.dims[1];
    return kn_scope_return(scope,
                           kn_channels_to_front(kn_reshape(kn_cast(y, dtype), result), axes));
}

/* A sum of products rather than a matmul, which autocast or TF32 would make too coarse. */
kn_tensor kn_affine_grid(kn_tensor theta, kn_shape shape, const kn_affine_grid_options *options) {
    const kn_node *node = kn_input(__func__, theta);
    if (!node || !kn_check_floating(__func__, node) || !kn_check_shape(__func__, &shape))
        return kn_failed();
    const int axes = shape.rank - 2, device = node->device;
    if ((axes != 2 && axes != 3) ||
        !kn_shape_equal(kn_ints_shape(node->shape), KN_SHAPE(shape.dims[0], axes, axes + 1))) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "theta of shape %s does not fit shape %s: they must be [n, 2, 3] and "
                         "[n, c, h, w], or [n, 3, 4] and [n, c, d, h, w]",
                         KN_NODE_SHAPE_TEXT(node), KN_SHAPE_TEXT(shape));
    }
    if (!kn_check_image(__func__, &shape, axes)) return kn_failed();
    const kn_dtype dtype = node->dtype, wide = kn_compute_dtype(dtype);
    kn_shape matrices = {axes + 3, {shape.dims[0], 1, 1, 1}};
    matrices.dims[axes + 1] = axes;
    matrices.dims[axes + 2] = axes + 1;
    const kn_scope scope = kn_enter_op(__func__);
    theta = kn_reshape(kn_cast(theta, wide), matrices);
    kn_tensor grid = kn_select(theta, -1, axes);
    for (int i = 0; i < axes; i++) {
        const int64_t size = shape.dims[2 + i];
        const double span = (double)KN_MAX(1, size - (options && options->align_corners));
        const kn_tensor centred = kn_sub_scalar(
            kn_cast(kn_positions(device, axes + 2, 1 + i, size), wide), (double)(size - 1) / 2);
        grid = kn_add(grid,
                      kn_mul(kn_div_scalar(centred, span / 2), kn_select(theta, -1, axes - 1 - i)));
    }
    return kn_scope_return(scope, kn_cast(grid, dtype));
}
