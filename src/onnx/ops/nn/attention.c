/* ONNX's transformer operators: Attention, RotaryEmbedding, and TensorScatter, which updates a KV
 * cache. */
#include "onnx/ops/nn/heads.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, PAST_KEY, PAST_VALUE, KEY_COUNTS };
enum { PRODUCT, BIASED, CAPPED, WEIGHTS }; /* values of qk_matmul_output_mode */

/* [batch, heads, length, width], from that or from [batch, length, heads * width]. */
static kn_tensor by_heads(kn_onnx_call *call, int index, const char *attribute) {
    const kn_shape shape = kn_onnx_ranked_shape(call, index, 3, 4);
    const kn_tensor x = kn_onnx_floating_input(call, index);
    if (shape.rank == 4) return x;
    return kn_onnx_split_heads(call, x, kn_onnx_bounded(call, attribute, 0, 1, INT32_MAX));
}

static kn_tensor like_first_input(kn_onnx_call *call, kn_tensor y) {
    return kn_onnx_input_shape(call, 0).rank == 4 ? y : kn_onnx_join_heads(y);
}

static kn_tensor with_past(kn_onnx_call *call, int index, int past) {
    const kn_tensor x = by_heads(call, index, "kv_num_heads");
    if (!kn_onnx_has_input(call, past)) return x;
    return kn_cat((kn_tensor[]){kn_onnx_input(call, past), x}, 2, 2);
}

static void restrict_to(kn_attention_options *options, kn_tensor seen) {
    options->mask = kn_is_absent(options->mask) ? seen : kn_logical_and(options->mask, seen);
}

/* `scores` is the shape [batch, heads, queries, keys]. */
static kn_attention_options read_masks(kn_onnx_call *call, const kn_shape *scores) {
    kn_attention_options options = {0};
    const int64_t keys = scores->dims[3];
    const int device = kn_tensor_device(kn_onnx_input(call, QUERY)).id;
    if (kn_onnx_has_input(call, MASK)) {
        const kn_shape shape = kn_onnx_ranked_shape(call, MASK, 1, 4);
        const int64_t listed = shape.dims[shape.rank - 1];
        kn_tensor mask = kn_onnx_input(call, MASK);
        const bool is_bool = kn_tensor_dtype(mask) == KN_BOOL;
        if (!is_bool) mask = kn_cast(mask, kn_tensor_dtype(kn_onnx_input(call, QUERY)));
        if (listed < keys && (listed != 1 || call->opset >= 24)) {
            mask = kn_pad(mask, -1, 0, keys - listed,
                          &(kn_pad_options){.value = is_bool ? 0 : -(double)INFINITY});
        }
        if (kn_tensor_status(kn_expand(mask, *scores)) != KN_OK) kn_onnx_failed(call);
        *(is_bool ? &options.mask : &options.bias) = mask;
    }
    if (kn_onnx_has_input(call, KEY_COUNTS)) {
        const kn_tensor counts = kn_onnx_shaped_input(call, KEY_COUNTS, KN_SHAPE(scores->dims[0]));
        restrict_to(&options, kn_less(kn_positions(device, 4, 3, keys),
                                      kn_reshape(counts, kn_onnx_along(4, 0, scores->dims[0]))));
    }
    if (!kn_onnx_flag(call, "is_causal", false)) return options;
    const int64_t past =
        kn_onnx_has_input(call, PAST_KEY) ? kn_onnx_ranked_shape(call, PAST_KEY, 4, 4).dims[2] : 0;
    kn_onnx_hide_later_keys(&options, scores, call->device, past);
    return options;
}

/* Unfused attention, for a softcap or for output 3 (qk_matmul_output). A masked score stays
 * -infinity under the softcap. */
static kn_tensor attend_in_stages(kn_onnx_call *call, kn_tensor query, kn_tensor key,
                                  kn_tensor value, const kn_attention_options *options,
                                  double cap) {
    const kn_dtype dtype = kn_tensor_dtype(query), wide = kn_compute_dtype(dtype);
    const int64_t sharing = kn_tensor_size(query, 1) / kn_tensor_size(key, 1);
    key = kn_transpose(kn_repeat_interleave(kn_cast(key, wide), 1, sharing), 2, 3);
    value = kn_repeat_interleave(kn_cast(value, wide), 1, sharing);
    kn_tensor stages[WEIGHTS + 1];
    kn_tensor x = kn_mul_scalar(kn_matmul(kn_cast(query, wide), key), options->scale.value);
    stages[PRODUCT] = x;
    if (kn_tensor_status(x) != KN_OK) return x;
    if (!kn_is_absent(options->bias)) x = kn_add(x, options->bias);
    if (!kn_is_absent(options->mask)) x = kn_where(options->mask, x, kn_number_like(x, -INFINITY));
    if (options->is_causal)
        x = kn_masked_fill(x, kn_greater(kn_positions_along(x, 3), kn_positions_along(x, 2)),
                           -INFINITY);
    stages[BIASED] = x;
    const kn_tensor is_hidden = kn_equal_scalar(x, -INFINITY);
    if (cap > 0) x = kn_where(is_hidden, x, kn_mul_scalar(kn_tanh(kn_div_scalar(x, cap)), cap));
    stages[CAPPED] = x;
    const kn_tensor sees_none = kn_all(is_hidden, KN_AXES(3), &(kn_reduce_options){true});
    stages[WEIGHTS] = kn_masked_fill(kn_softmax(kn_masked_fill(x, sees_none, 0), 3), sees_none, 0);
    const int64_t shown = kn_onnx_bounded(call, "qk_matmul_output_mode", PRODUCT, PRODUCT, WEIGHTS);
    kn_onnx_set_output(call, 3, kn_cast(stages[shown], dtype));
    return kn_cast(kn_matmul(stages[WEIGHTS], value), dtype);
}

static kn_tensor attention(kn_onnx_call *call) {
    if (kn_onnx_has_input(call, PAST_KEY) != kn_onnx_has_input(call, PAST_VALUE))
        return kn_onnx_invalid(call, "past_key and past_value go together");
    const kn_tensor query = by_heads(call, QUERY, "q_num_heads");
    const kn_tensor key = with_past(call, KEY, PAST_KEY),
                    value = with_past(call, VALUE, PAST_VALUE);
    if (!kn_onnx_check_heads(call, query, key, value)) return kn_onnx_failed(call);
    const kn_shape q = kn_tensor_shape(query), k = kn_tensor_shape(key);
    kn_onnx_set_output(call, 1, key);
    kn_onnx_set_output(call, 2, value);
    const kn_dtype dtype = kn_tensor_dtype(query);
    const kn_dtype precision = kn_onnx_dtype(call, "softmax_precision", dtype);
    if (!kn_dtype_is_float(precision) || (precision == KN_F64 && dtype != KN_F64))
        return kn_onnx_unsupported(call, "softmax_precision %s", kn_dtype_name(precision));
    const double cap = kn_onnx_float(call, "softcap", 0);
    const bool is_whole = !(cap > 0) && !kn_onnx_wants_output(call, 3);
    const kn_shape scores = KN_SHAPE(q.dims[0], q.dims[1], q.dims[2], k.dims[2]);
    kn_attention_options options = read_masks(call, &scores);
    options.scale = KN_SET(kn_onnx_float(call, "scale", 1 / sqrt((double)KN_MAX(q.dims[3], 1))));
    if (call->error) return kn_onnx_failed(call);
    return like_first_input(
        call, is_whole
                  ? kn_scaled_dot_product_attention(query, key, kn_cast(value, dtype), &options)
                  : attend_in_stages(call, query, key, value, &options, cap));
}

/* The cosines or sines of input `index`, as [batch, 1, length, half]. */
static kn_tensor turn_table(kn_onnx_call *call, int index, const kn_shape *x, int64_t half) {
    const bool has_positions = kn_onnx_has_input(call, 3);
    const kn_shape shape = kn_onnx_ranked_shape(call, index, 3 - has_positions, 3 - has_positions);
    kn_onnx_within(call, "a cache's last size", shape.dims[shape.rank - 1], half, half);
    kn_tensor table = kn_onnx_floating_input(call, index);
    if (has_positions) table = kn_gather_nd(table, kn_unsqueeze(kn_onnx_input(call, 3), -1));
    return kn_unsqueeze(kn_expand(table, KN_SHAPE(x->dims[0], x->dims[2], half)), 1);
}

static kn_tensor rotary_embedding(kn_onnx_call *call) {
    const kn_tensor x = by_heads(call, 0, "num_heads");
    const kn_shape shape = kn_tensor_shape(x);
    if (shape.rank < 0 || call->error) return kn_onnx_failed(call);
    const int64_t given = kn_onnx_bounded(call, "rotary_embedding_dim", 0, 0, shape.dims[3]);
    const int64_t width = given ? given : shape.dims[3], half = width / 2;
    if (width % 2)
        return kn_onnx_invalid(call, "%lld elements do not make pairs", (long long)width);
    const kn_tensor cosine = turn_table(call, 1, &shape, half),
                    sine = turn_table(call, 2, &shape, half);
    const bool interleaves = kn_onnx_flag(call, "interleaved", false);
    return like_first_input(call, kn_onnx_rotate(x, cosine, sine, interleaves));
}

static kn_tensor tensor_scatter(kn_onnx_call *call) {
    const kn_shape cache = kn_onnx_ranked_shape(call, 0, 2, KN_MAX_RANK);
    const int axis = kn_onnx_axis(call, kn_onnx_int(call, "axis", -2), cache.rank);
    if (axis == 0) return kn_onnx_invalid(call, "the axis must not be that of the batch");
    kn_shape shape = cache;
    shape.dims[axis] = kn_onnx_within(
        call, "the update's length",
        kn_onnx_ranked_shape(call, 1, cache.rank, cache.rank).dims[axis], 0, cache.dims[axis]);
    const kn_tensor update = kn_onnx_shaped_input(call, 1, shape);
    kn_tensor index = kn_positions(kn_tensor_device(update).id, shape.rank, axis, shape.dims[axis]);
    if (kn_onnx_has_input(call, 2)) {
        const kn_tensor starts = kn_onnx_shaped_input(call, 2, KN_SHAPE(shape.dims[0]));
        index = kn_add(index, kn_reshape(starts, kn_onnx_along(shape.rank, 0, shape.dims[0])));
    }
    if (KN_ONNX_CHOICE(call, "mode", "linear", "circular"))
        index = kn_remainder_scalar(index, (double)cache.dims[axis]);
    return kn_scatter(kn_onnx_input(call, 0), axis, kn_expand(index, shape), update);
}

const kn_onnx_operator kn_onnx_attention_operators[] = {
    {"Attention", 23, .run = attention, .settings = KN_INPUT(MASK),
     .limits = "An f64 softmax of narrower inputs."},
    {"RotaryEmbedding", 23, .run = rotary_embedding, .settings = KN_INPUT(1) | KN_INPUT(2)},
    {"TensorScatter", 24, .run = tensor_scatter},
    {0}};
