/* Transformer layers and stacks. Formulas, defaults and parameter names follow torch.nn. */
#ifndef KILN_TRANSFORMER_H
#define KILN_TRANSFORMER_H

#include <kiln/attention.h>

KN_BEGIN_DECLS

/** Options of the layers and the stacks. */
typedef struct kn_transformer_options {
    int64_t feedforward_width;          /**< Default 2048. */
    kn_tensor (*activation)(kn_tensor); /**< Default kn_relu. */
    kn_optional dropout;                /**< In [0, 1]. Default 0.1. */
    kn_optional epsilon;                /**< Of the layer norms. Default 1e-5. */
    bool norm_first;                    /**< x + f(norm(x)) instead of norm(x + f(x)). */
    bool final_norm;                    /**< For a stack only: it ends with a layer norm, "norm". */
    bool batch_first;                   /**< Inputs and outputs are [B, L, width]. */
    bool no_bias;
    int64_t groups; /**< As in kn_multihead_attention_options. */
    bool is_rotary; /**< Likewise, but for self-attention alone. */
    kn_rotary_options rotary;
    kn_dtype dtype;   /**< Default f32. */
    kn_device device; /**< Default: kn_default_device(). */
    int64_t window;   /**< As in kn_attention_options, for self-attention alone. */
    double softcap;   /**< As in kn_attention_options. */
} kn_transformer_options;

/** Self-attention, then a feed-forward network: "self_attn", "linear1", "linear2", "norm1" and
 *  "norm2". kn_forward is kn_transformer_encoder_forward with no options. */
KN_API kn_module *kn_transformer_encoder_layer_new(kn_module *parent, const char *name,
                                                   int64_t width, int64_t heads,
                                                   const kn_transformer_options *options);

/** 1 to 4096 encoder layers, "layers.0" and so on. Unlike PyTorch's, each draws its own weights. */
KN_API kn_module *kn_transformer_encoder_new(kn_module *parent, const char *name, int64_t width,
                                             int64_t heads, int layers,
                                             const kn_transformer_options *options);

/** Runs an encoder, or one layer, on x [L, B, width] or [L, width]; gives the same shape. With
 *  `is_causal`, this is a decoder-only model such as GPT. */
KN_API kn_tensor kn_transformer_encoder_forward(const kn_module *encoder, kn_tensor x,
                                                const kn_attention_forward_options *options);

/** Self-attention, attention to a memory, then a feed-forward network: an encoder layer with
 *  "multihead_attn" and "norm3". It has no kn_forward. */
KN_API kn_module *kn_transformer_decoder_layer_new(kn_module *parent, const char *name,
                                                   int64_t width, int64_t heads,
                                                   const kn_transformer_options *options);

/** A stack of decoder layers; see kn_transformer_encoder_new. */
KN_API kn_module *kn_transformer_decoder_new(kn_module *parent, const char *name, int64_t width,
                                             int64_t heads, int layers,
                                             const kn_transformer_options *options);

/** Options of kn_transformer_decoder_forward. */
typedef struct kn_transformer_decoder_forward_options {
    kn_attention_forward_options target; /**< Of the self-attention. */
    kn_attention_forward_options memory; /**< Of the attention to the memory; it takes no cache. */
} kn_transformer_decoder_forward_options;

/** Runs a decoder, or one layer, on x [L, B, width] and memory [S, B, width], which may both lack
 *  the batch axis; gives the shape of x. */
KN_API kn_tensor
kn_transformer_decoder_forward(const kn_module *decoder, kn_tensor x, kn_tensor memory,
                               const kn_transformer_decoder_forward_options *options);

KN_END_DECLS

#endif
