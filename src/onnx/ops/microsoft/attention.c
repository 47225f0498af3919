/* ONNX Runtime's Attention and QAttention, which project their input first, and its
 * MultiHeadAttention. A padding mask adds mask_filter_value to the scores that it hides. */
#include "onnx/ops/nn/heads.h"
#include "onnx/ops/quantized/quantized.h"

#include <limits.h>
#include <math.h>

enum { QUERY, KEY, VALUE, PARTS };

/* Where a padding mask lets a query see a key. It broadcasts to `scores`. */
static kn_tensor unpadded(kn_onnx_call *call, int index, const kn_shape *scores) {
    const kn_shape shape = kn_onnx_input_shape(call, index);
    const kn_tensor mask = kn_onnx_integer_input(call, index);
    const int64_t batch = scores->dims[0], keys = scores->dims[3];
    if (shape.rank == 2 || shape.rank == 3) {
        const kn_tensor rows = shape.rank == 2 ? kn_unsqueeze(mask, 1) : mask;
        return kn_greater_scalar(kn_unsqueeze(rows, 1), 0);
    }
    if (shape.rank != 1 || (shape.dims[0] != batch && shape.dims[0] != 2 * batch))
        return kn_onnx_unsupported(call, "a mask of shape %s", KN_SHAPE_TEXT(shape));
    /* The end of each sequence, and then perhaps the starts. */
    const kn_tensor limits = kn_reshape(mask, kn_onnx_along(4, 0, shape.dims[0]));
    const kn_tensor places = kn_positions(call->device.id, 4, 3, keys);
    const kn_tensor is_before_end = kn_less(places, kn_narrow(limits, 0, 0, batch));
    if (shape.dims[0] == batch) return is_before_end;
    return kn_logical_and(is_before_end,
                          kn_greater_equal(places, kn_narrow(limits, 0, batch, batch)));
}

static kn_tensor score_bias(kn_onnx_call *call, int mask, int bias, const kn_shape *scores) {
    kn_tensor sum = kn_onnx_optional_input(call, bias);
    if (kn_onnx_has_input(call, mask)) {
        const kn_tensor_options *place = KN_ONNX_PLACE(call, KN_F32);
        const double filter = kn_onnx_float(call, "mask_filter_value", -10000);
        const kn_tensor added =
            kn_where(unpadded(call, mask, scores), kn_zeros(KN_SCALAR_SHAPE, place),
                     kn_full(KN_SCALAR_SHAPE, filter, place));
        sum = kn_is_absent(sum) ? added : kn_add(sum, added);
    }
    return sum;
}

/* The parts are by heads, and their keys and values begin with `past` earlier ones. */
static kn_tensor attend(kn_onnx_call *call, const kn_tensor *parts, int64_t past, int mask,
                        int bias) {
    if (!kn_onnx_check_heads(call, parts[QUERY], parts[KEY], parts[VALUE]))
        return kn_onnx_failed(call);
    kn_shape scores = kn_tensor_shape(parts[QUERY]);
    const int64_t queries = scores.dims[2], keys = scores.dims[3] = kn_tensor_size(parts[KEY], 2);
    const double scale = kn_onnx_float(call, "scale", 0);
    kn_attention_options options = {.bias = score_bias(call, mask, bias, &scores)};
    if (scale != 0) options.scale = KN_SET(scale);
    if (kn_onnx_flag(call, "unidirectional", false) && queries > 1) {
        if (past + queries != keys)
            return kn_onnx_unsupported(call, "unidirectional cross attention");
        kn_onnx_hide_later_keys(&options, &scores, call->device, past);
    }
    return kn_onnx_join_heads(
        kn_scaled_dot_product_attention(parts[QUERY], parts[KEY], parts[VALUE], &options));
}

/* `projected` has the queries, the keys and the values side by side. */
static void split_projection(kn_onnx_call *call, kn_tensor projected, kn_tensor *parts) {
    const int64_t heads = kn_onnx_bounded(call, "num_heads", 0, 1, INT32_MAX),
                  total = kn_tensor_size(projected, 2);
    const kn_onnx_ints sizes = kn_onnx_int_list(call, "qkv_hidden_sizes");
    if (sizes.count && sizes.count != PARTS)
        kn_onnx_invalid(call, "qkv_hidden_sizes needs 3 entries");
    int64_t start = 0;
    for (int i = 0; i < PARTS; i++) {
        const int64_t size = kn_onnx_within(call, "a hidden size",
                                            sizes.count == PARTS ? sizes.items[i] : total / PARTS,
                                            i == VALUE ? total - start : 0, total - start);
        parts[i] = kn_onnx_split_heads(call, kn_narrow(projected, 2, start, size), heads);
        start += size;
    }
}

/* Attention, and as variant 1 QAttention. */
static kn_tensor self_attention(kn_onnx_call *call) {
    enum { X, WEIGHT, BIAS };
    const bool is_quantized = kn_onnx_row(call)->variant;
    const int mask = is_quantized ? 5 : 3, past = is_quantized ? 8 : 4,
              score_bias = is_quantized ? INT_MAX : 5;
    if (kn_onnx_int(call, "do_rotary", 0)) return kn_onnx_unsupported(call, "do_rotary");
    if (kn_onnx_int(call, "past_present_share_buffer", 0))
        return kn_onnx_unsupported(call, "past_present_share_buffer");
    kn_onnx_ranked_shape(call, X, 3, 3);
    const kn_shape columns = KN_SHAPE(kn_onnx_ranked_shape(call, WEIGHT, 2, 2).dims[1]);
    kn_tensor projected =
        is_quantized ? kn_onnx_quantized_projection(call)
                     : kn_matmul(kn_onnx_floating_input(call, X), kn_onnx_input(call, WEIGHT));
    if (kn_onnx_has_input(call, BIAS)) {
        const kn_tensor bias = kn_onnx_shaped_input(call, BIAS, columns);
        projected =
            kn_add(is_quantized ? kn_cast(projected, kn_tensor_dtype(bias)) : projected, bias);
    }
    if (kn_tensor_status(projected) != KN_OK) return projected;
    kn_tensor parts[PARTS];
    split_projection(call, projected, parts);
    int64_t earlier = 0;
    if (kn_onnx_has_input(call, past)) {
        const kn_shape shape = kn_onnx_ranked_shape(call, past, 5, 5);
        kn_onnx_within(call, "the first size of past", shape.dims[0], 2, 2);
        earlier = shape.dims[3];
        for (int i = KEY; i <= VALUE; i++) {
            const kn_tensor old = kn_select(kn_onnx_input(call, past), 0, i - KEY);
            parts[i] = kn_cat((kn_tensor[]){old, parts[i]}, 2, 2);
        }
    }
    if (kn_onnx_wants_output(call, 1)) kn_onnx_set_output(call, 1, kn_stack(parts + KEY, 2, 0));
    return attend(call, parts, earlier, mask, score_bias);
}

static kn_tensor multi_head_attention(kn_onnx_call *call) {
    enum { BIAS = PARTS, MASK, SCORE_BIAS, PAST_KEY, PAST_VALUE, PAST_LENGTH, INDIRECTION };
    if (!kn_onnx_has_input(call, KEY) || !kn_onnx_has_input(call, VALUE))
        return kn_onnx_unsupported(call, "packed queries, keys or values");
    if (kn_onnx_has_input(call, PAST_LENGTH) || kn_onnx_has_input(call, INDIRECTION))
        return kn_onnx_unsupported(call, "past_sequence_length and cache_indirection");
    if (kn_onnx_wants_output(call, 3)) return kn_onnx_unsupported(call, "the output qk");
    if (kn_onnx_has_input(call, PAST_KEY) != kn_onnx_has_input(call, PAST_VALUE))
        return kn_onnx_invalid(call, "past_key and past_value go together");
    const int64_t heads = kn_onnx_bounded(call, "num_heads", 0, 1, INT32_MAX);
    kn_tensor parts[PARTS];
    int64_t start = 0;
    for (int i = 0; i < PARTS; i++) {
        const kn_shape shape = kn_onnx_ranked_shape(call, i, 3, i == QUERY ? 3 : 4);
        const int64_t size = shape.rank == 3 ? shape.dims[2] : shape.dims[1] * shape.dims[3];
        parts[i] = kn_onnx_floating_input(call, i);
        /* Keys and values that come by heads are those of an earlier call, with their bias. */
        if (shape.rank == 3 && kn_onnx_has_input(call, BIAS))
            parts[i] = kn_add(parts[i], kn_narrow(kn_onnx_input(call, BIAS), 0, start, size));
        if (shape.rank == 3) parts[i] = kn_onnx_split_heads(call, parts[i], heads);
        start += size;
    }
    if (kn_onnx_has_input(call, BIAS)) kn_onnx_shaped_input(call, BIAS, KN_SHAPE(start));
    const bool has_past = kn_onnx_has_input(call, PAST_KEY);
    for (int i = KEY; i <= VALUE; i++) {
        if (has_past)
            parts[i] =
                kn_cat((kn_tensor[]){kn_onnx_input(call, PAST_KEY + i - KEY), parts[i]}, 2, 2);
        kn_onnx_set_output(call, i, parts[i]);
    }
    const int64_t earlier = has_past ? kn_onnx_ranked_shape(call, PAST_KEY, 4, 4).dims[2] : 0;
    return attend(call, parts, earlier, MASK, SCORE_BIAS);
}

#define MASK_LIMIT "masks of 4 axes or of 3 * batch + 2 elements."
#define LIMITS "`do_rotary`, `past_present_share_buffer`, and " MASK_LIMIT

const kn_onnx_operator kn_onnx_microsoft_attention_operators[] = {
    {KN_MICROSOFT "Attention", 1, .run = self_attention, .limits = LIMITS},
    {KN_MICROSOFT "QAttention", 1, .run = self_attention, .settings = KN_INPUT(4), .limits = LIMITS,
     .variant = 1},
    {KN_MICROSOFT "MultiHeadAttention", 1, .run = multi_head_attention,
     .limits = "Packed inputs, `past_sequence_length`, `cache_indirection`, the output `qk`, "
               "unidirectional cross attention, and " MASK_LIMIT},
    {0}};
