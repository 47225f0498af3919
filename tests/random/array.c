/* Shapes, broadcasting and type promotion for the reference, in plain loops. */
#include "random/array.h"

#include <stdlib.h>

typedef struct block {
    struct block *next;
    real items[];
} block;

static block *blocks;

array array_new(kn_dtype dtype, kn_shape shape) {
    const int64_t count = count_of(shape);
    block *fresh = allocate(1, sizeof(block) + (size_t)count * sizeof(real));
    fresh->next = blocks;
    blocks = fresh;
    return (array){dtype, shape, count, fresh->items};
}

array array_filled(kn_shape shape, real value) {
    const array result = array_new(dtype_of(value), shape);
    for (int64_t i = 0; i < result.count; i++) result.items[i] = value;
    return result;
}

void arrays_free(void) {
    while (blocks) {
        block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
}

int64_t count_of(kn_shape shape) {
    int64_t count = 1;
    for (int axis = 0; axis < shape.rank; axis++) count *= shape.dims[axis];
    return count;
}

int positive_axis(int64_t axis, int rank) {
    return (int)(axis < 0 ? axis + rank : axis);
}

kn_shape without_axis(kn_shape shape, int axis) {
    shape.rank--;
    for (int i = axis; i < shape.rank; i++) shape.dims[i] = shape.dims[i + 1];
    return shape;
}

kn_shape with_axis(kn_shape shape, int axis, int64_t size) {
    for (int i = shape.rank++; i > axis; i--) shape.dims[i] = shape.dims[i - 1];
    shape.dims[axis] = size;
    return shape;
}

void coordinates_of(kn_shape shape, int64_t position, int64_t *at) {
    for (int axis = shape.rank - 1; axis >= 0; axis--) {
        at[axis] = position % shape.dims[axis];
        position /= shape.dims[axis];
    }
}

int64_t position_of(kn_shape shape, const int64_t *at) {
    int64_t position = 0;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] != 1) position = position * shape.dims[axis] + at[axis];
    return position;
}

bool broadcast_shapes(kn_shape a, kn_shape b, kn_shape *result) {
    while (a.rank < b.rank) a = with_axis(a, 0, 1);
    while (b.rank < a.rank) b = with_axis(b, 0, 1);
    *result = a;
    for (int axis = 0; axis < a.rank; axis++) {
        if (a.dims[axis] == 1)
            result->dims[axis] = b.dims[axis];
        else if (b.dims[axis] != 1 && b.dims[axis] != a.dims[axis])
            return false;
    }
    return true;
}

array array_reshape(array x, kn_shape shape) {
    x.shape = shape;
    return x;
}

array array_broadcast(array x, kn_shape shape) {
    if (x.count == count_of(shape)) return array_reshape(x, shape);
    const array result = array_new(x.dtype, shape);
    int64_t at[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(shape, i, at);
        result.items[i] = x.items[position_of(x.shape, at + shape.rank - x.shape.rank)];
    }
    return result;
}

array array_convert(array x, kn_dtype dtype) {
    if (x.dtype == dtype) return x;
    const array result = array_new(dtype, x.shape);
    for (int64_t i = 0; i < x.count; i++) result.items[i] = real_convert(x.items[i], dtype);
    return result;
}

array array_permute(array x, const int *order) {
    kn_shape shape = x.shape;
    for (int axis = 0; axis < shape.rank; axis++) shape.dims[axis] = x.shape.dims[order[axis]];
    const array result = array_new(x.dtype, shape);
    int64_t at[KN_MAX_RANK] = {0}, from[KN_MAX_RANK] = {0};
    for (int64_t i = 0; i < result.count; i++) {
        coordinates_of(shape, i, at);
        for (int axis = 0; axis < shape.rank; axis++) from[order[axis]] = at[axis];
        result.items[i] = x.items[position_of(x.shape, from)];
    }
    return result;
}

static int kind_of(kn_dtype dtype) {
    return (dtype != KN_BOOL) + is_float(dtype);
}

kn_dtype promote_dtypes(kn_dtype a, kn_dtype b) {
    if (a == b) return a;
    if (is_half(a) && is_half(b)) return KN_F32;
    const kn_dtype low = a < b ? a : b, high = a < b ? b : a;
    if (is_float(high) || !is_unsigned(high)) return high;
    if (high != KN_U8) return KN_DTYPE_DEFAULT;
    if (low == KN_BOOL) return KN_U8;
    return low == KN_I8 ? KN_I16 : low;
}

kn_dtype promote_operands(array a, array b) {
    if (a.shape.rank > 0 && b.shape.rank == 0 && kind_of(b.dtype) <= kind_of(a.dtype))
        return a.dtype;
    if (b.shape.rank > 0 && a.shape.rank == 0 && kind_of(a.dtype) <= kind_of(b.dtype))
        return b.dtype;
    return promote_dtypes(a.dtype, b.dtype);
}

kn_dtype floating(kn_dtype dtype) {
    return is_float(dtype) ? dtype : KN_F32;
}
