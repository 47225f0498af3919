/* Transformer encoders and decoders as in torch.nn, as single layers and as stacks. A decoder layer
 * is an encoder layer with a cross-attention block. */
#include "base/optional.h"
#include "nn/module.h"
#include "tensor/call.h"

#include <kiln/core.h>

#define MAX_LAYERS 4096
#define DEFAULT_FEEDFORWARD_WIDTH 2048
#define DEFAULT_DROPOUT 0.1

typedef kn_transformer_decoder_forward_options forward_options;

/* A stack if it has `layers`, else one layer. */
typedef struct transformer {
    const kn_module *layers, *final_norm;
    const kn_module *self_attention, *cross_attention, *linear1, *linear2, *norms[3];
    kn_tensor (*activation)(kn_tensor);
    double dropout;
    bool norm_first;
} transformer;

static kn_tensor block_input(const transformer *layer, int block, kn_tensor x) {
    return layer->norm_first ? kn_forward(layer->norms[block], x) : x;
}

static kn_tensor add_block(const transformer *layer, int block, kn_tensor x, kn_tensor change) {
    x = kn_add(x, kn_dropout(change, layer->dropout));
    return layer->norm_first ? x : kn_forward(layer->norms[block], x);
}

static kn_tensor run_layer(const transformer *layer, kn_tensor x, kn_tensor memory,
                           const forward_options *options) {
    int block = 0;
    x = add_block(layer, block, x,
                  kn_multihead_attention_forward(layer->self_attention,
                                                 block_input(layer, block, x), KN_ABSENT, KN_ABSENT,
                                                 &options->target));
    if (layer->cross_attention) {
        block++;
        x = add_block(layer, block, x,
                      kn_multihead_attention_forward(layer->cross_attention,
                                                     block_input(layer, block, x), memory, memory,
                                                     &options->memory));
    }
    block++;
    const kn_tensor hidden =
        layer->activation(kn_forward(layer->linear1, block_input(layer, block, x)));
    return add_block(layer, block, x,
                     kn_forward(layer->linear2, kn_dropout(hidden, layer->dropout)));
}

static kn_tensor run(const transformer *model, kn_tensor x, kn_tensor memory,
                     forward_options options) {
    if (!model->layers) return run_layer(model, x, memory, &options);
    /* A cache with too few layers is refused before any of them changes. */
    const int count = (int)model->layers->children.count;
    const kn_kv_cache *cache = options.target.cache;
    const int first = cache ? options.target.cache_layer : 0;
    if (cache &&
        (kn_kv_cache_length(cache, first) < 0 || kn_kv_cache_length(cache, first + count - 1) < 0))
        return kn_failed();
    if (cache && kn_kv_cache_length(cache, first) != kn_kv_cache_length(cache, first + count - 1)) {
        return KN_REFUSE(
            "kn_forward", KN_ERROR_STATE,
            "the cache's layers hold different numbers of tokens, since a pass outside a "
            "step failed halfway; call kn_kv_cache_reset");
    }
    for (int i = 0; i < count; i++) {
        const kn_module *layer = model->layers->children.items[i];
        if (layer->forward != model->layers->parent->forward)
            return KN_REFUSE("kn_forward", KN_ERROR_STATE, "%s is not a layer of this stack",
                             layer->path);
        options.target.cache_layer = first + i;
        const kn_scope scope = kn_module_enter(layer);
        x = kn_scope_return(scope, run_layer(layer->data, x, memory, &options));
    }
    return model->final_norm ? kn_forward(model->final_norm, x) : x;
}

static kn_tensor encode(const void *data, kn_tensor x) {
    return run(data, x, KN_ABSENT, (forward_options){0});
}

static kn_tensor refuse_one_input(const void *data, kn_tensor x) {
    (void)data;
    (void)x;
    return KN_REFUSE("kn_forward", KN_ERROR_STATE,
                     "a decoder needs a memory; use kn_transformer_decoder_forward");
}

static kn_tensor run_module(const char *op, const kn_module *module, bool is_decoder, kn_tensor x,
                            kn_tensor memory, forward_options options) {
    if (kn_module_status(module) != KN_OK || !kn_input(op, x) ||
        (is_decoder && !kn_input(op, memory)))
        return kn_failed();
    if (module->forward != (is_decoder ? refuse_one_input : encode)) {
        return KN_REFUSE(op, KN_ERROR_ARGUMENT, "%s is a %s, not a transformer %s", module->path,
                         module->type, is_decoder ? "decoder" : "encoder");
    }
    if (options.memory.cache)
        return KN_REFUSE(op, KN_ERROR_ARGUMENT, "the attention to the memory takes no cache");
    const kn_scope scope = kn_module_enter(module);
    return kn_scope_return(scope, run(module->data, x, memory, options));
}

kn_tensor kn_transformer_encoder_forward(const kn_module *encoder, kn_tensor x,
                                         const kn_attention_forward_options *options) {
    return run_module(__func__, encoder, false, x, KN_ABSENT,
                      options ? (forward_options){.target = *options} : (forward_options){0});
}

kn_tensor kn_transformer_decoder_forward(const kn_module *decoder, kn_tensor x, kn_tensor memory,
                                         const kn_transformer_decoder_forward_options *options) {
    return run_module(__func__, decoder, true, x, memory,
                      options ? *options : (forward_options){0});
}

typedef struct design {
    int64_t width, heads;
    bool is_decoder;
    kn_transformer_options options;
} design;

static design design_of(int64_t width, int64_t heads, bool is_decoder,
                        const kn_transformer_options *options) {
    return (design){width, heads, is_decoder, options ? *options : (kn_transformer_options){0}};
}

static kn_module *norm_new(kn_module *parent, const char *name, const design *spec) {
    const kn_transformer_options *options = &spec->options;
    return kn_layer_norm_new(parent, name, KN_SHAPE(spec->width),
                             &(kn_norm_layer_options){.epsilon = options->epsilon,
                                                      .no_bias = options->no_bias,
                                                      .dtype = options->dtype,
                                                      .device = options->device});
}

static kn_module *finish(kn_module *module, const transformer *model, const design *spec) {
    kn_module_define(module, spec->is_decoder ? refuse_one_input : encode, model, sizeof *model);
    return kn_module_finish(module);
}

static kn_module *layer_new(kn_module *parent, const char *name, design spec) {
    static const char *const norm_names[] = {"norm1", "norm2", "norm3"};
    const kn_transformer_options *options = &spec.options;
    kn_module *module = kn_module_new(
        parent, name, spec.is_decoder ? "TransformerDecoderLayer" : "TransformerEncoderLayer");
    transformer layer = {.activation = options->activation ? options->activation : kn_relu,
                         .dropout = kn_value_or(options->dropout, DEFAULT_DROPOUT),
                         .norm_first = options->norm_first};
    kn_multihead_attention_options attention = {.groups = options->groups,
                                                .dropout = layer.dropout,
                                                .batch_first = options->batch_first,
                                                .no_bias = options->no_bias,
                                                .is_rotary = options->is_rotary,
                                                .rotary = options->rotary,
                                                .dtype = options->dtype,
                                                .device = options->device,
                                                .window = options->window,
                                                .softcap = options->softcap};
    layer.self_attention =
        kn_multihead_attention_new(module, "self_attn", spec.width, spec.heads, &attention);
    attention.is_rotary = false;
    attention.window = 0;
    if (spec.is_decoder)
        layer.cross_attention = kn_multihead_attention_new(module, "multihead_attn", spec.width,
                                                           spec.heads, &attention);
    const int64_t hidden =
        options->feedforward_width ? options->feedforward_width : DEFAULT_FEEDFORWARD_WIDTH;
    const kn_linear_options linear = {
        .no_bias = options->no_bias, .dtype = options->dtype, .device = options->device};
    layer.linear1 = kn_linear_new(module, "linear1", spec.width, hidden, &linear);
    layer.linear2 = kn_linear_new(module, "linear2", hidden, spec.width, &linear);
    for (int i = 0; i < 2 + spec.is_decoder; i++)
        layer.norms[i] = norm_new(module, norm_names[i], &spec);
    return finish(module, &layer, &spec);
}

static kn_module *stack_new(const char *op, kn_module *parent, const char *name, int count,
                            design spec) {
    if (count < 1 || count > MAX_LAYERS)
        return kn_module_refuse(parent, name, op, "there are %d layers, but must be 1 to %d", count,
                                MAX_LAYERS);
    kn_module *module =
        kn_module_new(parent, name, spec.is_decoder ? "TransformerDecoder" : "TransformerEncoder");
    kn_module *layers = kn_module_new(module, "layers", "ModuleList");
    for (int i = 0; i < count && kn_module_status(layers) == KN_OK; i++)
        layer_new(layers, NULL, spec);
    const transformer stack = {
        .layers = layers,
        .final_norm = spec.options.final_norm ? norm_new(module, "norm", &spec) : NULL};
    return finish(module, &stack, &spec);
}

kn_module *kn_transformer_encoder_layer_new(kn_module *parent, const char *name, int64_t width,
                                            int64_t heads, const kn_transformer_options *options) {
    return layer_new(parent, name, design_of(width, heads, false, options));
}

kn_module *kn_transformer_decoder_layer_new(kn_module *parent, const char *name, int64_t width,
                                            int64_t heads, const kn_transformer_options *options) {
    return layer_new(parent, name, design_of(width, heads, true, options));
}

kn_module *kn_transformer_encoder_new(kn_module *parent, const char *name, int64_t width,
                                      int64_t heads, int layers,
                                      const kn_transformer_options *options) {
    return stack_new(__func__, parent, name, layers, design_of(width, heads, false, options));
}

kn_module *kn_transformer_decoder_new(kn_module *parent, const char *name, int64_t width,
                                      int64_t heads, int layers,
                                      const kn_transformer_options *options) {
    return stack_new(__func__, parent, name, layers, design_of(width, heads, true, options));
}
