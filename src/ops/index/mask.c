/* Selecting and repeating elements by masks and counts. Where the result's shape depends on their
 * values, they are read to the host, which waits for the device. */
#include "ops/shape/slicing.h"

kn_tensor kn_masked_fill(kn_tensor x, kn_tensor mask, double value) {
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, kn_where(mask, kn_number_like(x, value), x));
}

/* The elements as `dtype`, to be freed; NULL with the error set. */
static void *read_to_host(kn_tensor x, kn_dtype dtype) {
    const int64_t count = kn_tensor_count(x);
    void *data =
        count < 0 ? NULL : kn_alloc(kn_clamp_to_size((uint64_t)count + 1), kn_dtype_size(dtype));
    if (data && kn_read(x, dtype, data, (size_t)count) == KN_OK) return data;
    kn_free(data);
    return NULL;
}

/* Takes the array over. NULL stands for a failure. */
static kn_tensor uploaded(int64_t *values, kn_shape shape, kn_tensor beside) {
    if (!values) return kn_failed();
    const kn_tensor y =
        kn_from_i64(values, shape, &(kn_tensor_options){.device = kn_tensor_device(beside)});
    kn_free(values);
    return y;
}

kn_tensor kn_nonzero(kn_tensor x) {
    const kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    const kn_shape shape = kn_ints_shape(node->shape);
    const int64_t count = node->shape->product;
    const kn_scope scope = kn_enter_op(__func__);
    bool *holds = read_to_host(kn_cast(x, KN_BOOL), KN_BOOL);
    if (!holds) return kn_scope_return(scope, kn_failed());
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) found += holds[i];
    int64_t *places =
        kn_alloc(kn_clamp_to_size((uint64_t)(found * shape.rank) + 1), sizeof *places);
    for (int64_t i = 0, row = 0; places && i < count; row += holds[i++]) {
        for (int64_t axis = shape.rank, rest = i; holds[i] && axis-- > 0; rest /= shape.dims[axis])
            places[row * shape.rank + axis] = rest % shape.dims[axis];
    }
    kn_free(holds);
    return kn_scope_return(scope, uploaded(places, KN_SHAPE(found, shape.rank), x));
}

kn_tensor kn_masked_select(kn_tensor x, kn_tensor mask) {
    const kn_scope scope = kn_enter_op(__func__);
    const kn_shape shape = kn_tensor_shape(kn_where(mask, x, x));
    if (shape.rank < 0) return kn_scope_return(scope, kn_failed());
    const kn_tensor places = kn_nonzero(kn_flatten(kn_expand(mask, shape), 0, -1));
    return kn_scope_return(
        scope, kn_index_select(kn_flatten(kn_expand(x, shape), 0, -1), 0, kn_squeeze(places, 1)));
}

kn_tensor kn_repeat_interleave_by(kn_tensor x, int axis, kn_tensor times) {
    const kn_node *node = kn_input_with_axis(__func__, x, &axis);
    const kn_node *list = node ? kn_input(__func__, times) : NULL;
    if (!list) return kn_failed();
    const int64_t size = node->shape->items[axis];
    if (!kn_dtype_is_integer(list->dtype)) {
        return KN_REFUSE(__func__, KN_ERROR_TYPE, "counts must be integers, not %s",
                         kn_dtype_name(list->dtype));
    }
    const kn_scope scope = kn_enter_op(__func__);
    int64_t *counts = read_to_host(kn_expand(times, KN_SHAPE(size)), KN_I64), total = 0;
    if (!counts) return kn_scope_return(scope, kn_failed());
    for (int64_t i = 0; i < size && total >= 0; i++)
        total = counts[i] < 0 ? -1 : kn_shape_count(KN_SHAPE(total + kn_bounded(counts[i])));
    if (total < 0) kn_report(__func__, KN_ERROR_ARGUMENT, "a count is negative or too large");
    int64_t *places =
        total < 0 ? NULL : kn_alloc(kn_clamp_to_size((uint64_t)total + 1), sizeof *places);
    for (int64_t i = 0, next = 0; places && i < size; i++) {
        for (int64_t j = 0; j < counts[i]; j++) places[next++] = i;
    }
    kn_free(counts);
    return kn_scope_return(scope, kn_index_select(x, axis, uploaded(places, KN_SHAPE(total), x)));
}
