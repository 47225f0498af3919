/* Factories for constants, ranges and grids. They record a scalar or an iota node, so they upload
 * nothing and fuse into the kernels that use them. */
#include "ops/index/indexing.h"

#include <math.h>

bool kn_resolve_options(const char *op, const kn_shape *shape, const kn_tensor_options *options,
                        kn_dtype fallback, kn_tensor_options *result) {
    *result = options ? *options : (kn_tensor_options){0};
    if (result->dtype == KN_DTYPE_DEFAULT) result->dtype = fallback;
    int id;
    if (!kn_resolve_device(result->device, &id)) return false;
    result->device.id = id;
    return kn_check_shape(op, shape) && kn_check_dtype(op, id, result->dtype);
}

bool kn_resolve_floating_options(const char *op, const kn_shape *shape,
                                 const kn_tensor_options *options, kn_tensor_options *result) {
    return kn_resolve_options(op, shape, options, KN_F32, result) &&
           kn_check_floating(op, &(kn_node){.dtype = (uint8_t)result->dtype});
}

static kn_tensor filled(int device, kn_dtype dtype, const kn_shape *shape, uint64_t bits) {
    return kn_emit(&(kn_node_spec){
        .primitive = KN_SCALAR, .dtype = dtype, .device = device, .shape = shape, .words = {bits}});
}

static kn_tensor full(const char *op, const kn_shape *shape, double value,
                      const kn_tensor_options *options) {
    kn_tensor_options place;
    if (!kn_resolve_options(op, shape, options, KN_F32, &place)) return kn_failed();
    return filled(place.device.id, place.dtype, shape, kn_scalar_bits(value, place.dtype));
}

kn_tensor kn_full(kn_shape shape, double value, const kn_tensor_options *options) {
    return full(__func__, &shape, value, options);
}

kn_tensor kn_zeros(kn_shape shape, const kn_tensor_options *options) {
    return full(__func__, &shape, 0, options);
}

kn_tensor kn_ones(kn_shape shape, const kn_tensor_options *options) {
    return full(__func__, &shape, 1, options);
}

kn_tensor kn_full_like(kn_tensor like, double value) {
    const kn_node *node = kn_input(__func__, like);
    if (!node) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    return filled(node->device, node->dtype, &shape, kn_scalar_bits(value, node->dtype));
}

kn_tensor kn_zeros_like(kn_tensor like) {
    return kn_full_like(like, 0);
}

kn_tensor kn_ones_like(kn_tensor like) {
    return kn_full_like(like, 1);
}

kn_tensor kn_number_like(kn_tensor like, double value) {
    const kn_node *node = kn_input(__func__, like);
    return node ? filled(node->device, node->dtype, &(kn_shape){0},
                         kn_scalar_bits(value, node->dtype))
                : kn_failed();
}

kn_tensor kn_positions(int device, int rank, int axis, int64_t size) {
    if (device == KN_INVALID_DEVICE || rank < 1) return kn_failed(); /* as a failed tensor gives */
    kn_shape shape = {rank, {1, 1, 1, 1, 1, 1, 1, 1}};
    shape.dims[axis] = size;
    return kn_emit(&(kn_node_spec){.primitive = KN_IOTA,
                                   .dtype = size <= INT32_MAX ? KN_I32 : KN_I64,
                                   .device = device,
                                   .shape = &shape});
}

kn_tensor kn_positions_along(kn_tensor x, int axis) {
    const kn_node *node = kn_input("kn_arange", x);
    return node ? kn_positions(node->device, node->shape->count, axis, node->shape->items[axis])
                : kn_failed();
}

kn_tensor kn_arange(int64_t start, int64_t stop, int64_t step, const kn_tensor_options *options) {
    if (step == 0) return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "the step is 0");
    const bool rises = step > 0;
    const uint64_t span =
        rises ? (uint64_t)stop - (uint64_t)start : (uint64_t)start - (uint64_t)stop;
    const uint64_t count = (rises ? stop <= start : stop >= start)
                               ? 0
                               : (span - 1) / (rises ? (uint64_t)step : 0 - (uint64_t)step) + 1;
    const kn_shape shape = {1, {(int64_t)count}}, single = {0};
    kn_tensor_options place;
    if (!kn_resolve_options(__func__, &shape, options, KN_I64, &place)) return kn_failed();
    const int device = place.device.id;
    const kn_scope scope = kn_enter_op(__func__);
    kn_tensor y = kn_cast(kn_positions(device, 1, 0, shape.dims[0]), KN_I64);
    if (step != 1) y = kn_mul(y, filled(device, KN_I64, &single, (uint64_t)step));
    return kn_scope_return(
        scope, kn_cast(kn_add(y, filled(device, KN_I64, &single, (uint64_t)start)), place.dtype));
}

/* Counts from the nearer end, so that both ends are exact. */
static kn_tensor spaced(const char *op, double first, double last, int64_t count,
                        const kn_tensor_options *options) {
    kn_tensor_options place;
    if (!kn_resolve_floating_options(op, &(kn_shape){1, {count}}, options, &place))
        return kn_failed();
    const double steps = (double)KN_MAX(count - 1, 1), step = (last - first) / steps;
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor positions = kn_positions(place.device.id, 1, 0, count);
    const kn_tensor is_early = kn_less_scalar(positions, ceil(steps / 2));
    const kn_tensor distance =
        kn_cast(kn_where(is_early, positions, kn_sub_scalar(positions, steps)),
                kn_compute_dtype(place.dtype));
    const kn_tensor end =
        kn_where(is_early, kn_number_like(distance, first), kn_number_like(distance, last));
    return kn_scope_return(scope, kn_cast(kn_add(end, kn_mul_scalar(distance, step)), place.dtype));
}

kn_tensor kn_arange_float(double start, double stop, double step,
                          const kn_tensor_options *options) {
    const double steps = ceil((stop - start) / step), count = fmax(steps, 0);
    if (!isfinite(steps) || !isfinite(step) || count > 0x1p62) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "cannot count from %g to %g in steps of %g",
                         start, stop, step);
    }
    return spaced(__func__, start, start + (count - 1) * step, (int64_t)count, options);
}

kn_tensor kn_linspace(double start, double stop, int64_t count, const kn_tensor_options *options) {
    return spaced(__func__, start, stop, count, options);
}

static int grid_axis(size_t vector, size_t count, const kn_meshgrid_options *options) {
    return (int)(options && options->xy && count > 1 && vector < 2 ? 1 - vector : vector);
}

static bool measure_grid(const char *op, const kn_tensor *vectors, size_t count,
                         const kn_meshgrid_options *options, kn_shape *shape) {
    if (!vectors || count < 1 || count > KN_MAX_RANK) {
        kn_report(op, KN_ERROR_ARGUMENT, "needs from 1 to %d vectors, and as many grids",
                  KN_MAX_RANK);
        return false;
    }
    *shape = (kn_shape){.rank = (int)count};
    for (size_t i = 0; i < count; i++) {
        const kn_node *vector = kn_input(op, vectors[i]);
        if (!vector) return false;
        if (vector->shape->count > 1) {
            kn_report(op, KN_ERROR_SHAPE, "tensor %zu has shape %s, but must be a vector", i,
                      KN_NODE_SHAPE_TEXT(vector));
            return false;
        }
        shape->dims[grid_axis(i, count, options)] = vector->shape->product;
    }
    return kn_check_shape(op, shape);
}

kn_status kn_meshgrid(const kn_tensor *vectors, size_t count, kn_tensor *grids,
                      const kn_meshgrid_options *options) {
    kn_shape shape;
    if (!measure_grid(__func__, grids ? vectors : NULL, count, options, &shape))
        return kn_fail_all(grids, count);
    for (size_t i = 0; i < count; i++)
        grids[i] = kn_lanes_of_list(vectors[i], shape, grid_axis(i, count, options));
    return kn_status_of_all(grids, count);
}

kn_tensor kn_eye(int64_t rows, int64_t columns, const kn_tensor_options *options) {
    kn_tensor_options place;
    if (!kn_resolve_options(__func__, &(kn_shape){2, {rows, columns}}, options, KN_F32, &place))
        return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor row = kn_positions(place.device.id, 2, 0, rows);
    return kn_scope_return(
        scope, kn_cast(kn_equal(row, kn_positions(place.device.id, 2, 1, columns)), place.dtype));
}

kn_tensor kn_one_hot(kn_tensor index, int64_t classes, kn_dtype dtype) {
    const kn_node *node = kn_input(__func__, index);
    if (!node) return kn_failed();
    if (classes < 1 || kn_shape_count(KN_SHAPE(classes)) < 0) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "%lld is not a number of classes",
                         (long long)classes);
    }
    const int device = node->device;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor column =
        kn_unsqueeze(kn_checked_indices(__func__, index, classes, (kn_optional){0}), -1);
    return kn_scope_return(scope, kn_cast(kn_equal(column, kn_positions(device, 1, 0, classes)),
                                          dtype == KN_DTYPE_DEFAULT ? KN_I64 : dtype));
}
