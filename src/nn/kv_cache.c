/* The KV cache for autoregressive decoding: key and value variables of fixed capacity, which are
 * appended to in place. A layer's length is the host counter of its keys, so that the two commit
 * together. */
#include "base/error.h"
#include "base/memory.h"
#include "ops/sequence/attention.h"

#define MAX_LAYERS 4096
#define MIN_BUCKET 64

enum { TOKEN_AXIS = 2 };

typedef struct cache_layer {
    kn_tensor keys, values;
} cache_layer;

struct kn_kv_cache {
    int layer_count;
    cache_layer layers[];
};

static kn_status add_zeros(kn_tensor *variable, kn_shape shape, const kn_tensor_options *place) {
    *variable = kn_variable_new(kn_zeros(shape, place), NULL);
    return kn_tensor_status(*variable);
}

static kn_status fill(const char *op, kn_kv_cache *cache, kn_shape shape,
                      const kn_kv_cache_options *options) {
    kn_shape value_shape = shape;
    if (options->value_width) value_shape.dims[3] = options->value_width;
    kn_tensor_options place;
    if (!kn_resolve_options(op, &value_shape, &(kn_tensor_options){options->dtype, options->device},
                            KN_F32, &place))
        return kn_error_status();
    if (!kn_dtype_is_float(place.dtype)) {
        return kn_report(op, KN_ERROR_TYPE, "the type is %s, but must be floating-point",
                         kn_dtype_name(place.dtype));
    }
    for (int i = 0; i < cache->layer_count; i++) {
        KN_TRY(add_zeros(&cache->layers[i].keys, shape, &place));
        KN_TRY(add_zeros(&cache->layers[i].values, value_shape, &place));
    }
    return KN_OK;
}

kn_kv_cache *kn_kv_cache_new(int layers, kn_shape shape, const kn_kv_cache_options *options) {
    if (layers < 1 || layers > MAX_LAYERS || shape.rank != 4 || kn_shape_count(shape) < 1) {
        kn_report(__func__, KN_ERROR_ARGUMENT,
                  "needs 1 to %d layers and positive sizes [B, G, capacity, D], not %d and %s",
                  MAX_LAYERS, layers, KN_SHAPE_TEXT(shape));
        return NULL;
    }
    kn_kv_cache *cache = kn_alloc(1, sizeof *cache + (size_t)layers * sizeof(cache_layer));
    if (!cache) return NULL;
    cache->layer_count = layers;
    const kn_scope scope = kn_enter_op(__func__);
    const kn_status status =
        fill(__func__, cache, shape, options ? options : &(kn_kv_cache_options){0});
    kn_scope_close(scope);
    if (status == KN_OK) return cache;
    kn_kv_cache_free(cache);
    return NULL;
}

void kn_kv_cache_free(kn_kv_cache *cache) {
    for (int i = 0; cache && i < cache->layer_count; i++) {
        kn_release(cache->layers[i].keys);
        kn_release(cache->layers[i].values);
    }
    kn_free(cache);
}

/* NULL comes from a constructor that failed, whose message is still the last one. */
static kn_status cache_status(const char *op, const kn_kv_cache *cache) {
    if (cache) return KN_OK;
    return kn_error_status() != KN_OK ? kn_error_status()
                                      : kn_report(op, KN_ERROR_ARGUMENT, "the cache is NULL");
}

static const cache_layer *find_layer(const char *op, const kn_kv_cache *cache, int layer) {
    if (cache_status(op, cache) != KN_OK || !cache) return NULL;
    if (layer >= 0 && layer < cache->layer_count) return &cache->layers[layer];
    kn_report(op, KN_ERROR_INDEX, "a cache of %d layer(s) has no layer %d", cache->layer_count,
              layer);
    return NULL;
}

int64_t kn_kv_cache_length(const kn_kv_cache *cache, int layer) {
    const cache_layer *held = find_layer(__func__, cache, layer);
    return held ? kn_variable_counter(held->keys) : -1;
}

int64_t kn_kv_cache_capacity(const kn_kv_cache *cache) {
    const cache_layer *held = find_layer(__func__, cache, 0);
    return held ? kn_tensor_size(held->keys, TOKEN_AXIS) : -1;
}

/* Masking would not hide an old NaN, so the contents are cleared too. */
kn_status kn_kv_cache_reset(kn_kv_cache *cache) {
    if (cache_status(__func__, cache) != KN_OK || !cache) return kn_fail_step(kn_current_context());
    const kn_scope scope = kn_enter_op(__func__);
    kn_status status = KN_OK;
    for (int i = 0; i < cache->layer_count && status == KN_OK; i++) {
        const cache_layer *held = &cache->layers[i];
        status = kn_assign(held->values, kn_zeros_like(held->values));
        if (status == KN_OK)
            status = kn_assign_with_counter(held->keys, kn_zeros_like(held->keys), 0);
    }
    kn_scope_close(scope);
    return status;
}

static bool check_new(const char *op, kn_tensor x, kn_tensor variable, int64_t count) {
    const kn_node *node = kn_input(op, x);
    if (!node || !kn_check_floating(op, node)) return false;
    kn_shape expected = kn_tensor_shape(variable);
    expected.dims[TOKEN_AXIS] = count;
    if (kn_shape_equal(kn_ints_shape(node->shape), expected)) return true;
    kn_report(op, KN_ERROR_SHAPE,
              "keys or values of shape %s do not fit a cache of shape %s: they may differ only in "
              "the number of tokens, which must be equal for both",
              KN_NODE_SHAPE_TEXT(node), KN_SHAPE_TEXT(kn_tensor_shape(variable)));
    return false;
}

/* A scatter, since that writes in place and touches nothing else. */
static kn_tensor appended(kn_tensor variable, int64_t start, kn_tensor x, kn_tensor places) {
    kn_tensor held = variable;
    /* A failed step has left tokens past the length, where a mask would not hide a NaN. */
    if (kn_has_abandoned_assign(variable))
        held = kn_masked_fill(
            held, kn_greater_equal_scalar(kn_positions_along(held, TOKEN_AXIS), (double)start), 0);
    return kn_scatter_distinct(held, TOKEN_AXIS, kn_expand(places, kn_tensor_shape(x)),
                               kn_cast(x, kn_tensor_dtype(variable)));
}

/* How many cache positions to attend to: a power of two, since each size needs a plan of its
 * own. */
static int64_t bucket_for(int64_t length, int64_t capacity) {
    int64_t bucket = MIN_BUCKET;
    while (bucket < length) bucket *= 2;
    return KN_MIN(bucket, capacity);
}

/* A mask or a bias, cut to the first `bucket` positions. */
static kn_tensor within(kn_tensor x, int64_t bucket) {
    return kn_is_absent(x) || kn_tensor_rank(x) == 0 ? x : kn_slice(x, -1, 0, bucket, 1);
}

/* [L or 1, bucket]: whether a query sees a position of the cache. */
static kn_tensor visible_places(const kn_shape *scores, int device, int64_t start, int64_t count,
                                const kn_attention_options *options) {
    const kn_tensor places = kn_positions(device, 2, 1, scores->dims[3]);
    const kn_tensor is_held = kn_less_scalar(places, (double)(start + count));
    if (!options->is_causal && !options->window) return is_held;
    const int64_t window = KN_MIN(options->window, scores->dims[2] + scores->dims[3]);
    const kn_tensor own = kn_add_scalar(kn_positions(device, 2, 0, scores->dims[2]), (double)start);
    return kn_logical_and(is_held, kn_sees_key(own, places, options->is_causal, (double)window));
}

static kn_tensor attend(const char *op, const cache_layer *held, kn_tensor query, kn_tensor key,
                        kn_tensor value, kn_attention_options options) {
    const kn_node *node = kn_input(op, query);
    if (!node) return kn_failed();
    const int64_t start = kn_variable_counter(held->keys),
                  capacity = kn_tensor_size(held->keys, TOKEN_AXIS),
                  count = kn_tensor_rank(key) == 4 ? kn_tensor_size(key, TOKEN_AXIS) : 0;
    const int device = node->device;
    const kn_dtype dtype = node->dtype;
    kn_shape scores = kn_ints_shape(node->shape);
    if (scores.rank != 4) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "the query is %s, but must be [B, H, L, D]",
                         KN_SHAPE_TEXT(scores));
    }
    scores.dims[3] = capacity;
    if (!check_new(op, key, held->keys, count) || !check_new(op, value, held->values, count) ||
        !kn_check_attention_mask(op, options.mask, false, &scores) ||
        !kn_check_attention_mask(op, options.bias, true, &scores) ||
        !kn_check_attention_numbers(op, options.dropout, options.window, options.softcap))
        return kn_failed();
    if (count > capacity - start) {
        return KN_REFUSE(op, KN_ERROR_INDEX,
                         "the cache holds %lld of %lld tokens and has no room for %lld more; reset "
                         "it, or make a larger one",
                         (long long)start, (long long)capacity, (long long)count);
    }
    const int64_t bucket = scores.dims[3] = bucket_for(start + count, capacity);
    const kn_tensor places = kn_add_scalar(kn_positions(device, 2, 0, count), (double)start);
    const kn_tensor keys = appended(held->keys, start, key, places),
                    values = appended(held->values, start, value, places),
                    visible = visible_places(&scores, device, start, count, &options);
    options.mask = kn_is_absent(options.mask)
                       ? visible
                       : kn_logical_and(within(options.mask, bucket), visible);
    options.bias = within(options.bias, bucket);
    options.is_causal = false;
    options.window = 0;
    const kn_tensor y = kn_scaled_dot_product_attention(
        query, kn_cast(kn_narrow(keys, TOKEN_AXIS, 0, bucket), dtype),
        kn_cast(kn_narrow(values, TOKEN_AXIS, 0, bucket), dtype), &options);
    if (kn_tensor_status(y) != KN_OK || kn_assign_early(held->values, values, 0) != KN_OK ||
        kn_assign_early(held->keys, keys, start + count) != KN_OK)
        return kn_failed();
    return y;
}

kn_tensor kn_cached_attention(kn_kv_cache *cache, int layer, kn_tensor query, kn_tensor key,
                              kn_tensor value, const kn_attention_options *options) {
    const cache_layer *held = find_layer(__func__, cache, layer);
    if (!held) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, attend(__func__, held, query, key, value,
                                         options ? *options : (kn_attention_options){0}));
}
