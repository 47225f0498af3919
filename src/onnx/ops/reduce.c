/* ONNX's reductions, argmax and argmin, cumulative sums and products, Einsum and Det. */
#include "onnx/run/checked.h"
#include "onnx/run/run.h"

enum { SUM, PRODUCT, MAX, MIN, MEAN, L1, L2, SUM_SQUARE, LOG_SUM, LOG_SUM_EXP };

static int64_t reduced_count(kn_tensor x, const kn_axes *axes) {
    int64_t count = 1;
    for (int i = 0; i < axes->count; i++) count *= kn_tensor_size(x, (int)axes->items[i]);
    return count;
}

/* Over no elements, ONNX's maximum is the type's lowest value, and its minimum the highest. */
static kn_tensor extreme(kn_tensor x, kn_axes axes, const kn_reduce_options *options, bool is_max) {
    if (reduced_count(x, &axes)) return (is_max ? kn_max : kn_min)(x, axes, options);
    const kn_dtype dtype = kn_tensor_dtype(x);
    const kn_onnx_range range = kn_onnx_range_of(dtype, 0);
    return kn_full_like(kn_cast(kn_sum(x, axes, options), dtype), is_max ? range.low : range.high);
}

static kn_tensor reduced(int variant, kn_tensor x, kn_axes axes, const kn_reduce_options *options) {
    const kn_dtype dtype = kn_tensor_dtype(x), wide = kn_compute_dtype(dtype);
    switch (variant) {
    case SUM: return kn_sum(x, axes, options);
    case PRODUCT: return kn_prod(x, axes, options);
    case MAX:
    case MIN: return extreme(x, axes, options, variant == MAX);
    case L1: return kn_sum(kn_abs(x), axes, options);
    case L2:
        return kn_vector_norm(kn_cast(x, kn_floating_dtype(dtype)), axes,
                              &(kn_vector_norm_options){.keep_dims = options->keep_dims});
    case SUM_SQUARE: return kn_sum(kn_square(kn_cast(x, wide)), axes, options);
    case LOG_SUM: return kn_log(kn_sum(kn_cast(x, wide), axes, options));
    case LOG_SUM_EXP: return kn_logsumexp(x, axes, options);
    default: break;
    }
    if (kn_dtype_is_float(dtype)) return kn_mean(x, axes, options);
    const kn_tensor sum = kn_sum(x, axes, options);
    return kn_trunc_divide(sum, kn_number_like(sum, (double)reduced_count(x, &axes)));
}

static bool runs_on_host(int variant) {
    return variant == SUM || variant == PRODUCT || variant == MAX || variant == MIN;
}

/* Reduces host integers on the host, so that a shape computed from them does not wait for the
 * device. */
static kn_tensor total_on_host(kn_onnx_call *call, const kn_onnx_value *x, bool keeps_dims) {
    const int variant = kn_onnx_row(call)->variant;
    int64_t total = x->ints[0];
    for (size_t i = 1; i < x->count; i++) {
        const int64_t next = x->ints[i];
        if (variant == SUM) total = (int64_t)((uint64_t)total + (uint64_t)next);
        if (variant == PRODUCT) total = (int64_t)((uint64_t)total * (uint64_t)next);
        if (variant == MAX ? next > total : variant == MIN && next < total) total = next;
    }
    const kn_shape shape = kn_onnx_along(keeps_dims ? x->shape.rank : 0, 0, 1);
    return kn_onnx_give_host(call, x->dtype, &shape, &total, KN_I64);
}

static kn_tensor reduce(kn_onnx_call *call) {
    const int variant = kn_onnx_row(call)->variant, rank = kn_onnx_input_shape(call, 0).rank;
    const kn_onnx_ints listed = kn_onnx_moved_ints(call, "axes", variant == SUM ? 13 : 18, 1);
    const kn_axes axes = listed.count || kn_onnx_flag(call, "noop_with_empty_axes", false)
                             ? kn_onnx_axes(call, listed, rank)
                             : kn_onnx_axes_from(0, rank);
    const kn_reduce_options options = {kn_onnx_flag(call, "keepdims", true)};
    if (call->error) return kn_onnx_failed(call);
    const kn_onnx_value *value = kn_onnx_input_value(call, 0);
    if (value->ints && value->count && value->dtype != KN_U64 && axes.count == rank &&
        runs_on_host(variant))
        return total_on_host(call, value, options.keep_dims);
    const kn_tensor x = kn_onnx_input(call, 0);
    if (kn_tensor_status(x) != KN_OK) return x;
    return kn_cast(reduced(variant, x, axes, &options), kn_tensor_dtype(x));
}

static kn_tensor arg_extreme(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", 0), shape.rank);
    const bool takes_last = kn_onnx_flag(call, "select_last_index", false);
    const kn_tensor x = kn_onnx_input(call, 0);
    const kn_tensor found = (kn_onnx_row(call)->variant == MAX ? kn_argmax : kn_argmin)(
        takes_last ? kn_flip(x, KN_AXES(axis)) : x, axis,
        &(kn_reduce_options){kn_onnx_flag(call, "keepdims", true)});
    return takes_last ? kn_rsub_scalar(found, (double)(shape.dims[axis] - 1)) : found;
}

static kn_tensor running_total(kn_onnx_call *call) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    if (!kn_onnx_has_input(call, 1)) return kn_onnx_invalid(call, "the input axis is missing");
    const int axis = kn_onnx_axis(call, kn_onnx_input_int(call, 1, 0), shape.rank);
    const bool multiplies = kn_onnx_row(call)->variant == PRODUCT;
    const bool reverses = kn_onnx_flag(call, "reverse", false);
    kn_tensor x = kn_onnx_input(call, 0);
    if (reverses) x = kn_flip(x, KN_AXES(axis));
    if (kn_onnx_flag(call, "exclusive", false) && shape.dims[axis])
        x = kn_pad(x, axis, 1, -1, &(kn_pad_options){.value = multiplies});
    const kn_tensor y = kn_cast((multiplies ? kn_cumprod : kn_cumsum)(x, axis), kn_tensor_dtype(x));
    return reverses ? kn_flip(y, KN_AXES(axis)) : y;
}

static kn_tensor einsum(kn_onnx_call *call) {
    const size_t count = (size_t)call->input_count;
    kn_tensor *operands = kn_onnx_scratch(call, count + 1, sizeof *operands);
    if (!operands) return kn_onnx_failed(call);
    for (int i = 0; i < call->input_count; i++) operands[i] = kn_onnx_input(call, i);
    const char *equation = kn_onnx_string(call, "equation", "");
    for (const char *c = equation; *c; c++) {
        if (*c < ' ' || *c > '~') return kn_onnx_invalid(call, "the equation is not plain text");
    }
    return kn_einsum(equation, operands, count);
}

static kn_tensor determinant(kn_onnx_call *call) {
    return kn_det(kn_onnx_floating_input(call, 0));
}

const kn_onnx_operator kn_onnx_reduce_operators[] = {
    {"ReduceSum", 1, .run = reduce, .variant = SUM},
    {"ReduceMean", 1, .run = reduce, .variant = MEAN},
    {"ReduceProd", 1, .run = reduce, .variant = PRODUCT},
    {"ReduceMax", 1, .run = reduce, .variant = MAX},
    {"ReduceMin", 1, .run = reduce, .variant = MIN},
    {"ReduceL1", 1, .run = reduce, .variant = L1},
    {"ReduceL2", 1, .run = reduce, .variant = L2},
    {"ReduceSumSquare", 1, .run = reduce, .variant = SUM_SQUARE},
    {"ReduceLogSum", 1, .run = reduce, .variant = LOG_SUM},
    {"ReduceLogSumExp", 1, .run = reduce, .variant = LOG_SUM_EXP},
    {"ArgMax", 1, .run = arg_extreme, .variant = MAX},
    {"ArgMin", 1, .run = arg_extreme, .variant = MIN},
    {"CumSum", 11, .run = running_total, .variant = SUM},
    {"CumProd", 26, .run = running_total, .variant = PRODUCT},
    {"Einsum", 12, .run = einsum},
    {"Det", 11, .run = determinant},
    {0}};
