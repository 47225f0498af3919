/* Sort, top-k, median and the like. Each finds indices and gathers the values by them, so its
 * gradient is that of the gather. */
#include "ops/reduce/reduce.h"

#include <math.h>

kn_indexed kn_return_indexed(kn_scope scope, kn_tensor values, kn_tensor indices) {
    kn_tensor both[] = {values, kn_cast(indices, KN_I64)};
    kn_scope_return_many(scope, both, 2);
    return (kn_indexed){both[0], both[1]};
}

/* A tensor with its axis checked. A rank-0 tensor becomes a vector of one element. */
typedef struct lanes {
    kn_scope scope;
    kn_tensor x;
    int axis;
    int64_t length;
    bool is_number;
} lanes;

/* Opens the op's scope, unless it refuses. */
static bool enter(const char *op, kn_tensor x, int axis, lanes *result) {
    const kn_node *node = kn_input(op, x);
    if (!node || !kn_check_axis(op, node->shape->count, axis, &axis)) return false;
    *result = (lanes){.axis = axis, .length = 1, .is_number = node->shape->count == 0};
    if (!result->is_number) result->length = node->shape->items[axis];
    result->scope = kn_enter_op(op);
    result->x = result->is_number ? kn_unsqueeze(x, 0) : x;
    return true;
}

static kn_indexed pick(const lanes *along, kn_tensor indices, bool drops_axis) {
    const kn_tensor values = kn_gather_distinct(along->x, along->axis, indices);
    if (!drops_axis && !along->is_number) return kn_return_indexed(along->scope, values, indices);
    return kn_return_indexed(along->scope, kn_squeeze(values, along->axis),
                             kn_squeeze(indices, along->axis));
}

static kn_tensor sorted_range(const lanes *along, bool descends, int64_t first, int64_t count) {
    const kn_tensor order = kn_first_in_order(along->x, along->axis, descends, first + count);
    return kn_narrow(order, along->axis, first, count);
}

static kn_indexed sort(const char *op, kn_tensor x, int axis, const kn_sort_options *options) {
    lanes along;
    if (!enter(op, x, axis, &along)) return kn_failed_indexed();
    return pick(&along, sorted_range(&along, options && options->descending, 0, along.length),
                false);
}

kn_indexed kn_sort(kn_tensor x, int axis, const kn_sort_options *options) {
    return sort(__func__, x, axis, options);
}

kn_tensor kn_argsort(kn_tensor x, int axis, const kn_sort_options *options) {
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, sort(__func__, x, axis, options).indices);
}

static kn_tensor refuse_k(const char *op, const lanes *along, int64_t k, int least) {
    return KN_REFUSE(op, KN_ERROR_ARGUMENT, "k is %lld, but must be from %d to %lld", (long long)k,
                     least, (long long)along->length);
}

kn_indexed kn_topk(kn_tensor x, int axis, int64_t k, const kn_topk_options *options) {
    lanes along;
    if (!enter(__func__, x, axis, &along)) return kn_failed_indexed();
    if (k < 0 || k > along.length) return pick(&along, refuse_k(__func__, &along, k, 0), false);
    return pick(&along, sorted_range(&along, !(options && options->smallest), 0, k), false);
}

static bool drops_axis(const kn_reduce_options *options) {
    return !(options && options->keep_dims);
}

kn_indexed kn_kthvalue(kn_tensor x, int axis, int64_t k, const kn_reduce_options *options) {
    lanes along;
    if (!enter(__func__, x, axis, &along)) return kn_failed_indexed();
    if (k < 1 || k > along.length) return pick(&along, refuse_k(__func__, &along, k, 1), false);
    return pick(&along, sorted_range(&along, false, k - 1, 1), drops_axis(options));
}

static kn_indexed median(const char *op, kn_tensor x, int axis, const kn_reduce_options *options) {
    lanes along;
    if (!enter(op, x, axis, &along)) return kn_failed_indexed();
    if (along.length == 0) {
        return pick(&along,
                    KN_REFUSE(op, KN_ERROR_SHAPE, "there is no element to pick on axis %d of %s",
                              along.axis, KN_SHAPE_TEXT(kn_tensor_shape(x))),
                    false);
    }
    kn_tensor middle = sorted_range(&along, false, (along.length - 1) / 2, 1);
    if (kn_dtype_is_float(kn_tensor_dtype(x))) {
        const kn_tensor none = kn_number_like(middle, (double)along.length);
        const kn_tensor first_nan =
            kn_min(kn_where(kn_isnan(along.x), kn_positions_along(along.x, along.axis), none),
                   KN_AXES(along.axis), &(kn_reduce_options){.keep_dims = true});
        middle = kn_where(kn_less(first_nan, none), first_nan, middle);
    }
    return pick(&along, middle, drops_axis(options));
}

kn_indexed kn_median(kn_tensor x, int axis, const kn_reduce_options *options) {
    return median(__func__, x, axis, options);
}

kn_tensor kn_median_all(kn_tensor x) {
    const kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    const bool is_float = kn_dtype_is_float(node->dtype);
    if (is_float && node->shape->product == 0) return kn_number_like(x, NAN);
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor y = median(__func__, kn_flatten(x, 0, -1), 0, NULL).values;
    if (!is_float || !kn_is_recording()) return kn_scope_return(scope, y);
    /* The largest of the median's equals is the median, and they share its gradient. */
    const kn_tensor is_tie = kn_bitwise_or(kn_equal(x, y), kn_isnan(x));
    return kn_scope_return(scope, kn_max_all(kn_where(is_tie, x, kn_number_like(x, -INFINITY))));
}

static kn_indexed extreme(const char *op, bool is_largest, kn_tensor x, int axis,
                          const kn_reduce_options *options) {
    lanes along;
    if (!enter(op, x, axis, &along)) return kn_failed_indexed();
    const kn_reduce_options kept = {.keep_dims = true};
    return pick(&along, (is_largest ? kn_argmax : kn_argmin)(along.x, along.axis, &kept),
                drops_axis(options));
}

kn_indexed kn_max_with_indices(kn_tensor x, int axis, const kn_reduce_options *options) {
    return extreme(__func__, true, x, axis, options);
}

kn_indexed kn_min_with_indices(kn_tensor x, int axis, const kn_reduce_options *options) {
    return extreme(__func__, false, x, axis, options);
}
