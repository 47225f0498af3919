/* ONNX Runtime's operators for language models: GroupQueryAttention, which is causal and appends to
 * a KV cache, and RotaryEmbedding. */
#include "onnx/ops/nn/heads.h"

/* The rows of the tables of cosines and sines that the tokens of a call need. */
typedef struct rotation {
    kn_tensor cosines, sines;
} rotation;

/* For tokens at `positions` [batch, length], or if that is absent, at `first` and on. */
static kn_tensor table_rows(kn_onnx_call *call, int index, kn_tensor positions, int64_t first,
                            int64_t length) {
    const kn_tensor table = kn_onnx_floating_input(call, index);
    if (!kn_is_absent(positions))
        return kn_unsqueeze(kn_gather_nd(table, kn_unsqueeze(positions, -1)), 1);
    const int64_t rows = kn_onnx_input_shape(call, index).dims[0];
    return kn_narrow(table, 0, kn_onnx_within(call, "the first position", first, 0, rows - length),
                     length);
}

/* The sines' table follows that of the cosines, which is input `index`. `x` is by heads. */
static rotation rotation_for(kn_onnx_call *call, int index, const kn_shape *x, kn_tensor positions,
                             int64_t first) {
    const kn_shape table = kn_onnx_ranked_shape(call, index, 2, 2);
    kn_onnx_shaped_input(call, index + 1, table);
    kn_onnx_within(call, "a cache's last size", table.dims[1], 1, x->dims[3] / 2);
    return (rotation){table_rows(call, index, positions, first, x->dims[2]),
                      table_rows(call, index + 1, positions, first, x->dims[2])};
}

static kn_tensor rotary_embedding(kn_onnx_call *call) {
    enum { X, POSITIONS, COSINES };
    if (kn_onnx_int(call, "is_packed_batching", 0))
        return kn_onnx_unsupported(call, "is_packed_batching");
    if (kn_onnx_float(call, "scale", 1) != 1)
        return kn_onnx_unsupported(call, "a scale other than 1");
    const kn_shape given = kn_onnx_ranked_shape(call, X, 3, 4);
    const int64_t pairs =
        kn_onnx_within(call, "a cache's last size",
                       kn_onnx_ranked_shape(call, COSINES, 2, 2).dims[1], 1, INT32_MAX);
    const int64_t stated = kn_onnx_bounded(call, "rotary_embedding_dim", 0, 0, 2 * pairs),
                  heads = kn_onnx_bounded(call, "num_heads", 0, 0, INT32_MAX);
    if (stated % 2)
        return kn_onnx_invalid(call, "%lld elements do not make pairs", (long long)stated);
    kn_tensor x = kn_onnx_floating_input(call, X);
    if (given.rank == 3)
        x = kn_onnx_split_heads(call, x, heads ? heads : KN_MAX(1, given.dims[2] / (2 * pairs)));
    const kn_shape shape = kn_tensor_shape(x);
    if (call->error || shape.rank < 0) return kn_onnx_failed(call);
    kn_tensor positions = kn_onnx_integer_input(call, POSITIONS);
    const kn_shape listed = kn_onnx_input_shape(call, POSITIONS);
    if (listed.rank < 2 && kn_shape_count(listed) == 1)
        positions = kn_add(positions, kn_positions(call->device.id, 2, 1, shape.dims[2]));
    else
        kn_onnx_shaped_input(call, POSITIONS, KN_SHAPE(shape.dims[0], shape.dims[2]));
    const rotation r = rotation_for(call, COSINES, &shape, positions, 0);
    const int64_t used = stated ? stated / 2 : pairs;
    const kn_tensor y =
        kn_onnx_rotate(x, kn_narrow(r.cosines, -1, 0, used), kn_narrow(r.sines, -1, 0, used),
                       kn_onnx_flag(call, "interleaved", false));
    return given.rank == 3 ? kn_onnx_join_heads(y) : y;
}

enum {
    QUERY,
    KEY,
    VALUE,
    PAST_KEY,
    PAST_VALUE,
    LAST_POSITIONS,
    TOTAL_LENGTH,
    COSINES,
    SINES,
    POSITIONS,
    SCORE_BIAS,
    SINKS
};

/* Where the new tokens of each sequence go in the cache. */
typedef struct placement {
    int64_t length;   /* of the new tokens */
    int64_t total;    /* the most tokens that a sequence has with them */
    int64_t capacity; /* of the cache that results */
    int64_t first;    /* the place of the first new token, if all sequences have the same */
    kn_tensor firsts; /* else each one's, [batch, 1, 1, 1] */
    kn_tensor lasts;  /* of prompts that are padded, each one's last place; likewise, or absent */
} placement;

/* It waits for the sequences' lengths, which models compute from their attention mask alone. */
static placement place_tokens(kn_onnx_call *call, int64_t batch, int64_t length) {
    const int64_t held =
        kn_onnx_has_input(call, PAST_KEY) ? kn_onnx_ranked_shape(call, PAST_KEY, 4, 4).dims[2] : 0;
    placement p = {.length = length};
    p.total = kn_onnx_within(call, "total_sequence_length",
                             kn_onnx_input_int(call, TOTAL_LENGTH, -1), length, held + length);
    p.capacity = KN_MAX(p.total, held);
    const kn_onnx_ints lasts = kn_onnx_input_ints(call, LAST_POSITIONS);
    kn_onnx_within(call, "the count of seqlens_k", (int64_t)lasts.count, batch, batch);
    const bool is_prompt = p.total == length;
    bool are_equal = true, are_full = true;
    for (size_t i = 0; i < lasts.count && !call->error; i++) {
        kn_onnx_within(call, "seqlens_k", lasts.items[i], is_prompt ? 0 : length - 1, p.total - 1);
        are_equal &= lasts.items[i] == lasts.items[0];
        are_full &= lasts.items[i] == p.total - 1;
    }
    if (call->error || !batch || (is_prompt && are_full)) return p;
    if (!is_prompt && are_equal) {
        p.first = lasts.items[0] + 1 - length;
        return p;
    }
    const kn_tensor each =
        kn_from_i64(lasts.items, kn_onnx_along(4, 0, batch), KN_ONNX_PLACE(call, KN_I64));
    *(is_prompt ? &p.lasts : &p.firsts) =
        is_prompt ? each : kn_sub_scalar(each, (double)(length - 1));
    return p;
}

/* Each new token's place, [batch or 1, 1, length, 1]. */
static kn_tensor places_of(const kn_onnx_call *call, const placement *p) {
    const kn_tensor steps = kn_positions(call->device.id, 4, 2, p->length);
    return kn_is_absent(p->firsts) ? kn_add_scalar(steps, (double)p->first)
                                   : kn_add(steps, p->firsts);
}

/* The earlier tokens, then the new ones, then zeros. */
static kn_tensor appended(kn_onnx_call *call, int past, kn_tensor x, const placement *p) {
    if (kn_is_absent(p->firsts)) {
        if (p->first) {
            const kn_tensor earlier = kn_narrow(kn_onnx_input(call, past), 2, 0, p->first);
            x = kn_cat((kn_tensor[]){earlier, x}, 2, 2);
        }
        const int64_t room = p->capacity - p->first - p->length;
        return room ? kn_pad(x, 2, 0, room, NULL) : x;
    }
    kn_tensor cache = kn_onnx_input(call, past);
    cache = kn_pad(cache, 2, 0, p->capacity - kn_onnx_ranked_shape(call, past, 4, 4).dims[2], NULL);
    const kn_tensor is_earlier =
        kn_less(kn_positions(call->device.id, 4, 2, p->capacity), p->firsts);
    return kn_scatter(kn_where(is_earlier, cache, kn_number_like(cache, 0)), 2,
                      kn_expand(places_of(call, p), kn_tensor_shape(x)), x);
}

static void read_parts(kn_onnx_call *call, kn_tensor *parts) {
    const int64_t heads = kn_onnx_bounded(call, "num_heads", 0, 1, INT32_MAX),
                  groups = kn_onnx_bounded(call, "kv_num_heads", 0, 1, INT32_MAX);
    if (kn_onnx_has_input(call, KEY) || kn_onnx_has_input(call, VALUE)) {
        for (int i = QUERY; i <= VALUE; i++)
            parts[i] =
                kn_onnx_split_heads(call, kn_onnx_floating_input(call, i), i ? groups : heads);
        return;
    }
    const kn_tensor all =
        kn_onnx_split_heads(call, kn_onnx_floating_input(call, QUERY), heads + 2 * groups);
    parts[QUERY] = kn_narrow(all, 1, 0, heads);
    parts[KEY] = kn_narrow(all, 1, heads, groups);
    parts[VALUE] = kn_narrow(all, 1, heads + groups, groups);
}

static void rotate_parts(kn_onnx_call *call, kn_tensor *parts, const placement *p) {
    const kn_shape shape = kn_tensor_shape(parts[QUERY]);
    kn_tensor positions = KN_ABSENT;
    if (kn_onnx_has_input(call, POSITIONS)) {
        positions = kn_onnx_shaped_input(call, POSITIONS, KN_SHAPE(shape.dims[0], p->length));
        /* A prompt counts on from the first of them. */
        if (p->total == p->length) {
            positions = kn_add(kn_narrow(kn_flatten(positions, 0, 1), 0, 0, 1),
                               kn_positions(call->device.id, 2, 1, p->length));
        }
    } else if (!kn_is_absent(p->firsts)) {
        positions = kn_reshape(places_of(call, p), KN_SHAPE(shape.dims[0], p->length));
    }
    const rotation r = rotation_for(call, COSINES, &shape, positions, p->first);
    const bool interleaves = kn_onnx_flag(call, "rotary_interleaved", false);
    for (int i = QUERY; i <= KEY; i++)
        parts[i] = kn_onnx_rotate(parts[i], r.cosines, r.sines, interleaves);
}

static kn_attention_options options_for(kn_onnx_call *call, const placement *p, int64_t keys) {
    const int64_t window = kn_onnx_bounded(call, "local_window_size", -1, -1, INT64_MAX);
    const double scale = kn_onnx_float(call, "scale", 0);
    kn_attention_options options = {.softcap = kn_onnx_float(call, "softcap", 0)};
    if (!window) kn_onnx_invalid(call, "local_window_size is 0");
    if (scale != 0) options.scale = KN_SET(scale);
    if (kn_onnx_has_input(call, SCORE_BIAS)) {
        kn_onnx_ranked_shape(call, SCORE_BIAS, 4, 4);
        options.bias = kn_narrow(kn_onnx_floating_input(call, SCORE_BIAS), 3, 0, keys);
    }
    const bool has_window = window > 0 && window < keys;
    if (!has_window && kn_is_absent(p->firsts) && kn_is_absent(p->lasts)) {
        kn_onnx_hide_later_keys(&options, &(kn_shape){4, {1, 1, p->length, keys}}, call->device,
                                p->first);
        return options;
    }
    const kn_tensor key = kn_positions(call->device.id, 4, 3, keys), own = places_of(call, p);
    options.mask = kn_less_equal(key, kn_is_absent(p->lasts) ? own : kn_minimum(own, p->lasts));
    if (has_window)
        options.mask =
            kn_logical_and(options.mask, kn_greater(key, kn_sub_scalar(own, (double)window)));
    return options;
}

/* A sink adds exp(sink) to each softmax's denominator, as one more key and value of zeros with that
 * bias do. smooth_softmax is a sink of 0. */
static void add_sinks(kn_onnx_call *call, kn_tensor *parts, kn_attention_options *options,
                      int64_t keys) {
    const int64_t heads = kn_tensor_size(parts[QUERY], 1);
    const kn_tensor places = kn_positions(call->device.id, 4, 3, keys + 1),
                    is_sink = kn_equal_scalar(places, (double)keys);
    if (options->is_causal)
        options->mask =
            kn_less_equal(kn_narrow(places, 3, 0, keys), kn_positions_along(parts[QUERY], 2));
    options->is_causal = false;
    if (!kn_is_absent(options->mask))
        options->mask = kn_pad(options->mask, 3, 0, 1, &(kn_pad_options){.value = 1});
    if (!kn_is_absent(options->bias)) options->bias = kn_pad(options->bias, 3, 0, 1, NULL);
    for (int i = KEY; i <= VALUE; i++) parts[i] = kn_pad(parts[i], 2, 0, 1, NULL);
    if (!kn_onnx_has_input(call, SINKS)) return;
    const kn_tensor sinks =
        kn_reshape(kn_onnx_shaped_input(call, SINKS, KN_SHAPE(heads)), kn_onnx_along(4, 1, heads));
    options->bias = kn_where(
        is_sink, sinks, kn_is_absent(options->bias) ? kn_number_like(sinks, 0) : options->bias);
}

static kn_tensor group_query_attention(kn_onnx_call *call) {
    if (kn_onnx_wants_output(call, 3)) return kn_onnx_unsupported(call, "the output output_qk");
    if (kn_onnx_int(call, "kv_cache_bit_width", 0))
        return kn_onnx_unsupported(call, "kv_cache_bit_width");
    if (kn_onnx_has_input(call, PAST_KEY) != kn_onnx_has_input(call, PAST_VALUE))
        return kn_onnx_invalid(call, "past_key and past_value go together");
    kn_tensor parts[VALUE + 1];
    read_parts(call, parts);
    if (!kn_onnx_check_heads(call, parts[QUERY], parts[KEY], parts[VALUE]))
        return kn_onnx_failed(call);
    const kn_shape shape = kn_tensor_shape(parts[QUERY]);
    for (int i = KEY; i <= VALUE; i++) {
        kn_onnx_within(call, "the length of the keys and values", kn_tensor_size(parts[i], 2),
                       shape.dims[2], shape.dims[2]);
    }
    const placement p = place_tokens(call, shape.dims[0], shape.dims[2]);
    if (call->error) return kn_onnx_failed(call);
    if (kn_onnx_flag(call, "do_rotary", false)) rotate_parts(call, parts, &p);
    const int64_t keys = kn_is_absent(p.firsts) ? p.first + p.length : p.total;
    for (int i = KEY; i <= VALUE; i++) {
        parts[i] = appended(call, PAST_KEY + i - KEY, parts[i], &p);
        kn_onnx_set_output(call, i, parts[i]);
        if (keys < p.capacity) parts[i] = kn_narrow(parts[i], 2, 0, keys);
    }
    kn_attention_options options = options_for(call, &p, keys);
    if (kn_tensor_status(parts[QUERY]) != KN_OK) return parts[QUERY];
    if (kn_onnx_has_input(call, SINKS) || kn_onnx_int(call, "smooth_softmax", 0) > 0)
        add_sinks(call, parts, &options, keys);
    return kn_onnx_join_heads(
        kn_scaled_dot_product_attention(parts[QUERY], parts[KEY], parts[VALUE], &options));
}

const kn_onnx_operator kn_onnx_microsoft_decoder_operators[] = {
    {KN_MICROSOFT "GroupQueryAttention", 1, .run = group_query_attention,
     .settings = KN_INPUT(COSINES) | KN_INPUT(SINES),
     .limits = "The output `output_qk`, and a quantized cache."},
    {KN_MICROSOFT "RotaryEmbedding", 1, .run = rotary_embedding,
     .settings = KN_INPUT(2) | KN_INPUT(3), .limits = "`is_packed_batching` and `scale`."},
    {0}};
