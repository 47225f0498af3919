/* Builds GPT-2 from its config.json, loads or quantizes its weights, and runs it with a KV
 * cache. */
#include "model.h"

#include "files.h"

#include <math.h>
#include <string.h>

/* ---- Building. ---- */

static kn_status read_sizes(gpt2 *self, const json_t *config) {
    const struct {
        const char *key;
        int64_t *size, most;
    } sizes[] = {{"vocab_size", &self->vocabulary, 1 << 24},
                 {"n_positions", &self->context, 1 << 24},
                 {"n_embd", &self->width, 1 << 16},
                 {"n_head", &self->heads, 1 << 16},
                 {"n_layer", &self->layers, MAX_LAYERS}};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        *sizes[i].size = json_integer_value(json_object_get(config, sizes[i].key));
        if (*sizes[i].size < 1 || *sizes[i].size > sizes[i].most)
            return kn_fail(KN_ERROR_FORMAT, "%s in config.json must be from 1 to %lld",
                           sizes[i].key, (long long)sizes[i].most);
    }
    if (self->width % self->heads)
        return kn_fail(KN_ERROR_FORMAT, "n_head in config.json must divide n_embd");
    const char *activation = json_string_value(json_object_get(config, "activation_function"));
    if ((activation && strcmp(activation, "gelu_new") != 0) ||
        json_is_false(json_object_get(config, "scale_attn_weights")) ||
        json_is_true(json_object_get(config, "scale_attn_by_inverse_layer_idx")))
        return kn_fail(KN_ERROR_UNSUPPORTED, "config.json changes GPT-2's activation or attention");
    return KN_OK;
}

static block block_new(kn_module *parent, int64_t width, const kn_norm_layer_options *norm) {
    kn_module *module = kn_module_new(parent, NULL, "Block");
    block made = {.attention_norm = kn_layer_norm_new(module, "ln_1", KN_SHAPE(width), norm)};
    kn_module *attention = kn_module_new(module, "attn", "Attention");
    made.attention_in = kn_linear_new(attention, "c_attn", width, 3 * width, NULL);
    made.attention_out = kn_linear_new(attention, "c_proj", width, width, NULL);
    made.mlp_norm = kn_layer_norm_new(module, "ln_2", KN_SHAPE(width), norm);
    made.mlp = kn_sequential_new(module, "mlp");
    kn_linear_new(made.mlp, "c_fc", width, 4 * width, NULL);
    kn_activation_new(made.mlp, "act", kn_gelu_tanh);
    kn_linear_new(made.mlp, "c_proj", 4 * width, width, NULL);
    return made;
}

kn_status gpt2_new(gpt2 *self, const char *model) {
    *self = (gpt2){0};
    json_t *config = read_object(model, "config.json");
    const kn_status status = config ? read_sizes(self, config) : kn_error_status();
    const json_t *epsilon = json_object_get(config, "layer_norm_epsilon");
    const kn_norm_layer_options norm = {.epsilon =
                                            KN_SET(epsilon ? json_number_value(epsilon) : 1e-5)};
    json_decref(config);
    if (status != KN_OK) return status;

    self->root = kn_module_new(KN_ROOT, "gpt2", "Gpt2");
    self->head = kn_linear_new(self->root, "lm_head", self->width, self->vocabulary,
                               &(kn_linear_options){.no_bias = true});
    self->tokens = kn_embedding_new(self->root, "wte", self->vocabulary, self->width, NULL);
    if (kn_module_tie(self->head, "weight", kn_module_variable(self->tokens, "weight")) != KN_OK)
        return kn_error_status();
    self->positions = kn_embedding_new(self->root, "wpe", self->context, self->width, NULL);
    kn_module *blocks = kn_module_new(self->root, "h", "Blocks");
    for (int i = 0; i < self->layers; i++) self->blocks[i] = block_new(blocks, self->width, &norm);
    self->final_norm = kn_layer_norm_new(self->root, "ln_f", KN_SHAPE(self->width), &norm);
    const kn_scope scope = kn_scope_open();
    self->balance =
        kn_module_add_buffer(self->root, "balance", kn_ones(KN_SHAPE(self->width), NULL));
    kn_scope_close(scope);
    return kn_module_status(self->root);
}

/* ---- Weights. ---- */

/* The file has the blocks' matrices as [inputs, outputs], and perhaps a prefix on its names. It
 * also has attention masks, which are not weights. */
kn_status gpt2_load_pretrained(const gpt2 *self, const char *model) {
    static const kn_weight_rule rules[] = {{.match = "transformer.*", .rename = "*"},
                                           {.match = "h.*.attn.bias", .skip = true},
                                           {.match = "h.*.attn.masked_bias", .skip = true},
                                           {.match = "h.*.c_*.weight", .transpose = true}};
    const kn_load_options options = {.rules = rules, .rule_count = sizeof rules / sizeof *rules};
    char path[PATH_CAPACITY];
    if (kn_hub_weights(model, path, sizeof path, NULL) != KN_OK) return kn_error_status();
    kn_weights *weights = kn_weights_load(path, &options);
    kn_status status = kn_weights_add(weights, &(kn_named_tensor){"balance", self->balance}, 1);
    if (status == KN_OK)
        status = kn_weights_assign(weights, &(kn_named_module){.module = self->root}, 1, NULL);
    kn_weights_free(weights);
    return status;
}

/* A few inputs of the head are hundreds of times the others, and magnify the rounding of their
 * columns as much. The last norm's gain tells which, so part of it moves into those columns, as in
 * SmoothQuant (Xiao et al., 2022). The model computes the same as before. */
static kn_status balance_head(const gpt2 *self) {
    const kn_tensor table = kn_module_variable(self->tokens, "weight"),
                    gain = kn_module_variable(self->final_norm, "weight"),
                    bias = kn_module_variable(self->final_norm, "bias");
    const kn_step step = kn_step_begin();
    const kn_tensor factors = kn_sqrt(kn_clamp(kn_abs(gain), 1, INFINITY));
    kn_assign(table, kn_mul(table, factors));
    kn_assign(self->balance, kn_mul(self->balance, factors));
    kn_assign(gain, kn_div(gain, factors));
    kn_assign(bias, kn_div(bias, factors));
    return kn_step_end(step);
}

/* The tokens' table is also the head, so it keeps eight bits. Of the positions' table a token
 * reads one row, so there is no time to gain. */
kn_status gpt2_quantize(const gpt2 *self, kn_quantization format) {
    kn_status status =
        kn_module_quantize(self->root, format, &(kn_quantize_options){.include = "h.*"});
    if (status == KN_OK) status = balance_head(self);
    if (status != KN_OK) return status;
    return kn_module_quantize(self->root, KN_QUANTIZE_INT8,
                              &(kn_quantize_options){.include = "wte.*|lm_head.*"});
}

/* ---- The forward pass. ---- */

kn_kv_cache *gpt2_cache_new(const gpt2 *self) {
    return kn_kv_cache_new((int)self->layers,
                           KN_SHAPE(1, self->heads, self->context, self->width / self->heads),
                           NULL);
}

static kn_tensor attend(const gpt2 *self, int layer, kn_tensor x, kn_kv_cache *cache) {
    const int64_t count = kn_tensor_size(x, 0);
    const kn_tensor projected =
        kn_reshape(kn_forward(self->blocks[layer].attention_in, x),
                   KN_SHAPE(1, count, 3, self->heads, self->width / self->heads));
    kn_tensor qkv[3];
    kn_unbind(kn_permute(projected, KN_AXES(2, 0, 3, 1, 4)), 0, qkv, 3);
    const kn_attention_options causal = {.is_causal = true};
    const kn_tensor heads = cache
                                ? kn_cached_attention(cache, layer, qkv[0], qkv[1], qkv[2], &causal)
                                : kn_scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], &causal);
    return kn_forward(self->blocks[layer].attention_out,
                      kn_reshape(kn_transpose(heads, 1, 2), KN_SHAPE(count, self->width)));
}

kn_tensor gpt2_features(const gpt2 *self, const int32_t *tokens, int64_t count,
                        kn_kv_cache *cache) {
    const kn_scope scope = kn_module_enter(self->root);
    const int64_t start = cache ? kn_kv_cache_length(cache, 0) : 0;
    const kn_tensor places = kn_module_variable(self->positions, "weight");
    const kn_tensor rows =
        kn_forward(self->tokens, kn_from_data(tokens, KN_I32, KN_SHAPE(count), NULL));
    kn_tensor x = kn_add(kn_div(rows, self->balance), kn_narrow(places, 0, start, count));
    for (int i = 0; i < self->layers; i++) {
        const block *layer = &self->blocks[i];
        x = kn_add(x, attend(self, i, kn_forward(layer->attention_norm, x), cache));
        x = kn_add(x, kn_forward(layer->mlp, kn_forward(layer->mlp_norm, x)));
    }
    return kn_scope_return(scope, kn_forward(self->final_norm, x));
}
