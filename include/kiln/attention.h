/* Attention, its cache, and positions. B is the batch, H the heads, G the groups of heads that
 * share keys and values, L the queries and S the keys. */
#ifndef KILN_ATTENTION_H
#define KILN_ATTENTION_H

#include <kiln/module.h>

KN_BEGIN_DECLS

/** Options of kn_scaled_dot_product_attention. All may be combined. */
typedef struct kn_attention_options {
    kn_tensor mask;    /**< Bool; broadcasts to [..., H, L, S]. True where a query sees a key. */
    kn_tensor bias;    /**< Floating-point; broadcasts likewise, and is added in f32 or f64. */
    bool is_causal;    /**< Query i sees only the keys 0 to i. */
    kn_optional scale; /**< Of the scores. Default 1 / sqrt(D). */
    double dropout;    /**< kn_dropout's probability on the weights. */
    int64_t window;    /**< Query i sees only the keys j with |i - j| < window. Default: all. */
    double softcap;    /**< A scaled score s becomes softcap * tanh(s / softcap) before the bias. */
} kn_attention_options;

/** softmax(scale * query key' + bias) value, for query [..., H, L, D], key [..., G, S, D] and value
 *  [..., G, S, E] of one floating-point type; gives [..., H, L, E]. Leading axes broadcast, and
 *  rank 2 is one head. If G divides H, head h uses group h / (H / G). A query that sees no key
 *  gives zeros. The softmax of f16 and bf16 is taken in f32. */
KN_API kn_tensor kn_scaled_dot_product_attention(kn_tensor query, kn_tensor key, kn_tensor value,
                                                 const kn_attention_options *options);

/** The softmax alone, [..., H, L, S], without dropout. */
KN_API kn_tensor kn_attention_weights(kn_tensor query, kn_tensor key,
                                      const kn_attention_options *options);

/** Options of kn_sinusoidal_embedding. */
typedef struct kn_sinusoidal_options {
    double base;    /**< At least 1. Default 10000. */
    kn_dtype dtype; /**< Floating-point. Default f32. */
} kn_sinusoidal_options;

/** Positions [...] of any type to [..., width]. Elements 2i and 2i + 1 are the sine and the cosine
 *  of position / base^(2i / width). */
KN_API kn_tensor kn_sinusoidal_embedding(kn_tensor positions, int64_t width,
                                         const kn_sinusoidal_options *options);

/** Options of kn_rotary_embedding. */
typedef struct kn_rotary_options {
    double base;      /**< At least 1. Default 10000. */
    int64_t width;    /**< How many leading elements turn: even, at most D. Default D. */
    bool interleaved; /**< Pair i is the elements 2i and 2i + 1, not i and i + width / 2. */
} kn_rotary_options;

/** Turns pair i of each row of the floating-point x [..., L, D] by the angle position /
 *  base^(2i / width). `positions` broadcasts to [..., L]; if absent, they are 0 to L - 1. */
KN_API kn_tensor kn_rotary_embedding(kn_tensor x, kn_tensor positions,
                                     const kn_rotary_options *options);

/** The keys and values of earlier tokens, for each layer of a model. They are variables: an
 *  append commits with its step, so a failed step leaves the cache as it was. How much it holds is
 *  an input of a plan, so only a length that passes a power of two needs a new one. One thread at a
 *  time may use it. */
typedef struct kn_kv_cache kn_kv_cache;

/** Options of kn_kv_cache_new. */
typedef struct kn_kv_cache_options {
    int64_t value_width; /**< E. Default D. */
    kn_dtype dtype;      /**< Floating-point; keys and values are cast to it. Default f32. */
    kn_device device;    /**< Default: kn_default_device(). */
} kn_kv_cache_options;

/** An empty cache for 1 to 4096 `layers`, each with keys of `shape` [B, G, capacity, D]. All its
 *  memory is taken now. On failure NULL, which every function accepts. */
KN_API kn_kv_cache *kn_kv_cache_new(int layers, kn_shape shape, const kn_kv_cache_options *options);

/** Frees the cache. */
KN_API void kn_kv_cache_free(kn_kv_cache *cache);

/** How many tokens a layer holds, staged ones included; -1 for NULL or a layer that it lacks. It
 *  runs no work. */
KN_API int64_t kn_kv_cache_length(const kn_kv_cache *cache, int layer);

/** The most tokens that a layer can hold; -1 for NULL. */
KN_API int64_t kn_kv_cache_capacity(const kn_kv_cache *cache);

/** Empties every layer. Like kn_assign, this is staged. */
KN_API kn_status kn_kv_cache_reset(kn_kv_cache *cache);

/** Appends key [B, G, n, D] and value [B, G, n, E] to a layer of the cache, then attends from query
 *  [B, H, L, D] to all that it holds. With `is_causal`, query i sees the earlier tokens and the new
 *  ones 0 to i; a window is likewise around new token i. For a mask or a bias, S is the capacity.
 *  More tokens than fit are KN_ERROR_INDEX. A refused call leaves the layer as it was. No gradient
 *  flows to earlier tokens. */
KN_API kn_tensor kn_cached_attention(kn_kv_cache *cache, int layer, kn_tensor query, kn_tensor key,
                                     kn_tensor value, const kn_attention_options *options);

/** Options of kn_multihead_attention_new. */
typedef struct kn_multihead_attention_options {
    int64_t groups;      /**< G, which divides H. Default H. */
    int64_t key_width;   /**< The last size of `key`. Default `width`. */
    int64_t value_width; /**< The last size of `value`. Default `width`. */
    double dropout;      /**< In [0, 1], on the weights. */
    bool batch_first;    /**< Inputs and outputs are [B, L, width]. Masks are unaffected. */
    bool no_bias;
    bool is_rotary; /**< Queries and keys go through kn_rotary_embedding, with `rotary`. */
    kn_rotary_options rotary;
    kn_dtype dtype;   /**< Default f32. */
    kn_device device; /**< Default: kn_default_device(). */
    int64_t window;   /**< As in kn_attention_options. */
    double softcap;   /**< Likewise. */
} kn_multihead_attention_options;

/** Projects queries, keys and values, attends with `heads` heads of D = width / heads, and projects
 *  the result. kn_forward is self-attention with no mask. Sizes are from 1 to 2^24.
 *
 *  It has "in_proj_weight" [(H + 2 G) D, width], or if the three widths differ "q_proj_weight",
 *  "k_proj_weight" and "v_proj_weight", all Xavier-uniform; "in_proj_bias"; and the linear layer
 *  "out_proj". Biases start at 0. */
KN_API kn_module *kn_multihead_attention_new(kn_module *parent, const char *name, int64_t width,
                                             int64_t heads,
                                             const kn_multihead_attention_options *options);

/** What an attention layer may see. All may be combined. With a cache, S is its capacity. */
typedef struct kn_attention_forward_options {
    /** Bool; broadcasts to [B, H, L, S]. True where a query must not see a key, like the attn_mask
     *  of torch.nn and unlike kn_attention_options.mask. */
    kn_tensor blocked;
    kn_tensor key_padding_mask; /**< Bool [B, S]. True for a key that no query sees. */
    kn_tensor bias;             /**< As in kn_attention_options. */
    bool is_causal;             /**< As in kn_attention_options, or in kn_cached_attention. */
    kn_kv_cache *cache; /**< For kn_cached_attention. Rotary positions start at its length. */
    int cache_layer;    /**< Layer i of a stack uses `cache_layer` + i. */
} kn_attention_forward_options;

/** Runs a kn_multihead_attention_new on query [L, B, width], key [S, B, key_width] and value
 *  [S, B, value_width]; gives [L, B, width]. An absent key is the query, and an absent value the
 *  key. For a single sequence, they and the key padding mask lack the batch axis. */
KN_API kn_tensor kn_multihead_attention_forward(const kn_module *layer, kn_tensor query,
                                                kn_tensor key, kn_tensor value,
                                                const kn_attention_forward_options *options);

/** The kn_attention_weights of that call: [B, H, L, S], or [H, L, S] for a single sequence. Their
 *  mean over H is what PyTorch's layer returns. It takes no cache. */
KN_API kn_tensor kn_multihead_attention_weights(const kn_module *layer, kn_tensor query,
                                                kn_tensor key, kn_tensor value,
                                                const kn_attention_forward_options *options);

KN_END_DECLS

#endif
