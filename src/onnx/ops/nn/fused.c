/* Runs the fused GELU, atan2, norms and attention. Shapes are known only at run time, so each run
 * decides whether the composite fits; attention also reproduces the original graph's masking and
 * NaNs. */
#include "onnx/ops/nn/fused.h"

#include <math.h>

static kn_tensor activation(kn_onnx_call *call) {
    return kn_onnx_row(call)->unary(kn_onnx_input(call, 0));
}

static kn_tensor angle(kn_onnx_call *call) {
    return kn_atan2(kn_onnx_input(call, 0), kn_onnx_input(call, 1));
}

static bool is_vector_for(const kn_onnx_value *value, const kn_onnx_value *x, int axis) {
    return !value->kind || (axis == x->shape.rank - 1 && value->dtype == x->dtype &&
                            value->shape.rank == 1 && value->shape.dims[0] == x->shape.dims[axis]);
}

static kn_tensor norm(kn_onnx_call *call) {
    const kn_onnx_value *x = kn_onnx_operand(call, KN_NORM_X);
    const int axis = kn_onnx_axis(call, kn_onnx_input_int(call, KN_NORM_AXIS, 0), x->shape.rank);
    const kn_norm_options options = {KN_SET(kn_onnx_input_float(call, KN_NORM_EPSILON, 0))};
    const kn_tensor weight = kn_onnx_optional_input(call, KN_NORM_WEIGHT),
                    bias = kn_onnx_optional_input(call, KN_NORM_BIAS);
    const bool is_last = axis == x->shape.rank - 1,
               fits = is_vector_for(kn_onnx_input_value(call, KN_NORM_WEIGHT), x, axis) &&
                      is_vector_for(kn_onnx_input_value(call, KN_NORM_BIAS), x, axis);
    const kn_shape row = {1, {x->shape.dims[axis]}};
    kn_tensor y = kn_onnx_input(call, KN_NORM_X);
    if (!is_last) y = kn_movedim(y, axis, -1);
    y = kn_onnx_row(call) == &kn_onnx_fused_rms_norm
            ? kn_rms_norm(y, row, fits ? weight : KN_ABSENT, &options)
            : kn_layer_norm(y, row, fits ? weight : KN_ABSENT, fits ? bias : KN_ABSENT, &options);
    if (!is_last) y = kn_movedim(y, -1, axis);
    if (!fits && !kn_is_absent(weight)) y = kn_mul(y, weight);
    return fits || kn_is_absent(bias) ? y : kn_add(y, bias);
}

/* Whether an input is omitted, or is a host scalar whose broadcast adds no axes to a matrix. */
static bool is_number(const kn_onnx_call *call, int index) {
    const kn_onnx_value *value = kn_onnx_input_value(call, index);
    return !value->kind || (value->floats && value->count == 1 && value->shape.rank <= 2);
}

static kn_tensor applied(kn_onnx_call *call, kn_tensor (*function)(kn_tensor, kn_tensor),
                         kn_tensor x, int index) {
    return kn_onnx_has_input(call, index) ? function(x, kn_onnx_input(call, index)) : x;
}

static bool has_step(kn_onnx_call *call, int step) {
    return kn_onnx_input_int(call, KN_ATTEND_STEPS, 0) & step;
}

/* `shown` where the mask keeps a score, and `hidden` where it does not. */
static kn_tensor by_mask(kn_onnx_call *call, kn_tensor shown, kn_tensor hidden) {
    return kn_onnx_has_input(call, KN_ATTEND_SEEN)
               ? kn_where(kn_onnx_input(call, KN_ATTEND_SEEN), shown, hidden)
               : kn_where(kn_onnx_input(call, KN_ATTEND_HIDDEN), hidden, shown);
}

static kn_tensor masked(kn_onnx_call *call, kn_tensor scores) {
    if (kn_onnx_has_input(call, KN_ATTEND_FILL))
        scores = by_mask(call, scores, kn_onnx_input(call, KN_ATTEND_FILL));
    return applied(call, kn_add, scores, KN_ATTEND_BIAS);
}

static kn_tensor attention_as_written(kn_onnx_call *call) {
    const kn_tensor value = kn_onnx_input(call, KN_ATTEND_VALUE);
    kn_tensor scores = kn_matmul(
        applied(call, kn_mul, kn_onnx_input(call, KN_ATTEND_QUERY), KN_ATTEND_QUERY_FACTOR),
        applied(call, kn_mul, kn_onnx_input(call, KN_ATTEND_TRANSPOSED_KEY), KN_ATTEND_KEY_FACTOR));
    scores =
        applied(call, kn_div, applied(call, kn_mul, scores, KN_ATTEND_FACTOR), KN_ATTEND_DIVISOR);
    if (has_step(call, KN_ATTEND_MASKS_IN_F32)) scores = kn_cast(scores, KN_F32);
    scores = masked(call, scores);
    if (has_step(call, KN_ATTEND_SOFTMAX_IN_F32)) scores = kn_cast(scores, KN_F32);
    kn_tensor weights = kn_onnx_along_axis(call, scores, kn_softmax);
    if (has_step(call, KN_ATTEND_ZEROES_NAN)) weights = kn_nan_to_num(weights, NULL);
    return kn_matmul(kn_cast(weights, kn_tensor_dtype(value)), value);
}

/* The composite masks by adding a bias, which does not hide a score that is NaN or huge. Zeroing
 * the key prevents such a score, but works only if the mask hides that key from all queries. */
static bool masks_whole_keys(const kn_onnx_call *call, int index) {
    const kn_shape *shape = &kn_onnx_input_value(call, index)->shape;
    return shape->rank < 2 || shape->dims[shape->rank - 2] == 1;
}

static bool fits_composite(kn_onnx_call *call, kn_tensor query, kn_tensor key) {
    const kn_onnx_value *value = kn_onnx_operand(call, KN_ATTEND_VALUE);
    const kn_shape keys = kn_tensor_shape(key);
    kn_shape scores = kn_tensor_shape(query);
    const int rank = scores.rank;
    const int64_t axis = kn_onnx_int(call, "axis", call->opset < 13 ? 1 : -1);
    bool fits = rank >= 2 && keys.rank == rank && value->shape.rank == rank && value->count &&
                kn_shape_count(scores) > 0 && (axis == -1 || axis == rank - 1) &&
                kn_tensor_dtype(query) == value->dtype && kn_tensor_dtype(key) == value->dtype &&
                masks_whole_keys(call, KN_ATTEND_SEEN) && masks_whole_keys(call, KN_ATTEND_HIDDEN);
    /* The composite's softmax is in f32 or f64, and its bias has the operands' type. */
    if (has_step(call, KN_ATTEND_MASKS_IN_F32)) fits &= value->dtype == KN_F32;
    if (has_step(call, KN_ATTEND_SOFTMAX_IN_F32)) fits &= value->dtype != KN_F64;
    if (!fits) return false;
    for (int i = 0; i < rank - 2; i++)
        fits &= keys.dims[i] == value->shape.dims[i] &&
                (keys.dims[i] == scores.dims[i] || keys.dims[i] == 1);
    scores.dims[rank - 1] = keys.dims[rank - 1];
    /* Masking must not broadcast the scores to a larger shape. */
    static const int masking[] = {KN_ATTEND_SEEN, KN_ATTEND_HIDDEN, KN_ATTEND_FILL, KN_ATTEND_BIAS};
    for (size_t i = 0; i < KN_COUNT_OF(masking); i++) {
        kn_shape joined;
        fits &=
            kn_broadcast_shapes(&scores, &kn_onnx_input_value(call, masking[i])->shape, &joined) &&
            kn_shape_equal(joined, scores);
    }
    return fits;
}

/* An operand times its factor. A scalar factor is folded into `scale` instead. */
static kn_tensor operand(kn_onnx_call *call, int index, int factor, double *scale) {
    const kn_tensor x = kn_onnx_input(call, index);
    if (!is_number(call, factor) || kn_tensor_rank(x) < 2) return applied(call, kn_mul, x, factor);
    *scale *= kn_onnx_input_float(call, factor, 1);
    return x;
}

/* any() along the last axis, with keep_dims. */
static kn_tensor any_in_row(kn_tensor x) {
    return kn_tensor_rank(x) ? kn_any(x, KN_AXES(-1), &(kn_reduce_options){.keep_dims = true}) : x;
}

/* The composite gives zeros to a query whose scores are all -infinity, and NaN to one with a NaN
 * among them. A graph gives NaN to both, or zero weights to both. */
static kn_tensor with_rows_as_written(kn_onnx_call *call, kn_tensor y, kn_tensor value,
                                      kn_tensor bias) {
    if (has_step(call, KN_ATTEND_ZEROES_NAN)) {
        kn_tensor weightless = kn_sum(kn_mul_scalar(kn_detach(value), 0), KN_AXES(-2),
                                      &(kn_reduce_options){.keep_dims = true});
        if (kn_tensor_rank(y) == 4 && kn_tensor_rank(weightless) == 4)
            weightless = kn_repeat_interleave(weightless, 1,
                                              kn_tensor_size(y, 1) / kn_tensor_size(value, 1));
        return kn_where(kn_isnan(y), weightless, y);
    }
    if (kn_is_absent(bias)) return y;
    return kn_where(any_in_row(kn_not_equal_scalar(bias, -INFINITY)), y, kn_number_like(y, NAN));
}

/* Whether input `index` is [batch, groups, 1, length, width], the next is that with its axis 2
 * expanded, and `heads` has those two axes merged. */
static bool repeats_groups(const kn_onnx_call *call, int index, kn_shape heads) {
    const kn_shape *groups = &kn_onnx_input_value(call, index)->shape,
                   *repeats = &kn_onnx_input_value(call, index + 1)->shape;
    if (heads.rank != 4 || groups->rank != 5 || !groups->dims[1]) return false;
    kn_shape wanted = KN_SHAPE(heads.dims[0], groups->dims[1], 1, heads.dims[2], heads.dims[3]);
    if (!kn_shape_equal(*groups, wanted)) return false;
    wanted.dims[2] = heads.dims[1] / groups->dims[1];
    return kn_shape_equal(*repeats, wanted);
}

/* The composite shares keys and values between heads itself, so their copies are never made. */
static void share_groups(kn_onnx_call *call, kn_tensor *key, kn_tensor *value) {
    if (kn_onnx_has_input(call, KN_ATTEND_FILL) || !is_number(call, KN_ATTEND_KEY_FACTOR) ||
        !repeats_groups(call, KN_ATTEND_KEY_GROUPS, kn_tensor_shape(*key)) ||
        !repeats_groups(call, KN_ATTEND_VALUE_GROUPS, kn_tensor_shape(*value)) ||
        kn_onnx_input_shape(call, KN_ATTEND_KEY_GROUPS).dims[1] !=
            kn_onnx_input_shape(call, KN_ATTEND_VALUE_GROUPS).dims[1])
        return;
    *key = kn_squeeze(kn_onnx_input(call, KN_ATTEND_KEY_GROUPS), 2);
    *value = kn_squeeze(kn_onnx_input(call, KN_ATTEND_VALUE_GROUPS), 2);
}

static kn_tensor attention(kn_onnx_call *call) {
    double scale = is_number(call, KN_ATTEND_FACTOR) && is_number(call, KN_ATTEND_DIVISOR)
                       ? kn_onnx_input_float(call, KN_ATTEND_FACTOR, 1) /
                             kn_onnx_input_float(call, KN_ATTEND_DIVISOR, 1)
                       : NAN;
    kn_tensor query = operand(call, KN_ATTEND_QUERY, KN_ATTEND_QUERY_FACTOR, &scale),
              key = operand(call, KN_ATTEND_TRANSPOSED_KEY, KN_ATTEND_KEY_FACTOR, &scale),
              bias = kn_onnx_optional_input(call, KN_ATTEND_BIAS);
    if (!isfinite(scale) || !fits_composite(call, query, key)) return attention_as_written(call);
    kn_tensor value = kn_onnx_input(call, KN_ATTEND_VALUE);
    if (kn_onnx_has_input(call, KN_ATTEND_FILL)) {
        const kn_tensor zero = kn_number_like(query, 0);
        const kn_tensor is_seen = kn_onnx_has_input(call, KN_ATTEND_SEEN)
                                      ? kn_onnx_input(call, KN_ATTEND_SEEN)
                                      : kn_logical_not(kn_onnx_input(call, KN_ATTEND_HIDDEN));
        query = kn_where(any_in_row(is_seen), query, zero);
        key = by_mask(call, key, zero);
        bias = masked(call, zero);
    }
    key = kn_transpose(key, -1, -2);
    share_groups(call, &key, &value);
    const kn_tensor y = kn_scaled_dot_product_attention(
        query, key, value, &(kn_attention_options){.bias = bias, .scale = KN_SET(scale)});
    return with_rows_as_written(call, y, value, bias);
}

const kn_onnx_operator kn_onnx_fused_gelu = {"GELU", .run = activation, .unary = kn_gelu},
                       kn_onnx_fused_gelu_tanh = {"GELU", .run = activation, .unary = kn_gelu_tanh},
                       kn_onnx_fused_layer_norm = {"layer norm", .run = norm},
                       kn_onnx_fused_rms_norm = {"RMS norm", .run = norm},
                       kn_onnx_fused_attention = {"attention", .run = attention},
                       kn_onnx_fused_atan2 = {"atan2", .run = angle};
