/* Multi-head attention as in torch.nn, with grouped-query attention, rotary embeddings and a KV
 * cache. The "packed" weight is in_proj_weight: the query, key and value projections stacked. */
#include "nn/module.h"
#include "ops/sequence/attention.h"
#include "tensor/variable_use.h"

#include <math.h>
#include <stdio.h>

#define MAX_WIDTH (1 << 24)

enum { QUERY, KEY, VALUE, INPUT_COUNT };

typedef struct multihead {
    kn_multihead_attention_options options; /* with the defaults filled in */
    int64_t head_width, widths[INPUT_COUNT];
    int64_t first_row[INPUT_COUNT + 1]; /* of each input in the packed weight and bias */
    kn_tensor packed_weight, weights[INPUT_COUNT], bias;
    kn_quantized quantized; /* if it has words, it replaces `packed_weight` */
    const kn_module *out;
} multihead;

static const char op[] = "multi-head attention";

static bool check_inputs(const multihead *layer, const kn_tensor *x) {
    kn_shape shapes[INPUT_COUNT];
    bool fits = true;
    for (int i = 0; i < INPUT_COUNT; i++) {
        const kn_node *node = kn_input(op, x[i]);
        if (!node) return false;
        shapes[i] = kn_ints_shape(node->shape);
        const int rank = shapes[i].rank;
        fits = fits && (rank == 2 || rank == 3) && rank == shapes[QUERY].rank &&
               shapes[i].dims[rank - 1] == layer->widths[i];
    }
    const int batch = layer->options.batch_first ? 0 : 1;
    fits =
        fits && (shapes[QUERY].rank == 2 || shapes[QUERY].dims[batch] == shapes[KEY].dims[batch]);
    for (int axis = 0; fits && axis < shapes[KEY].rank - 1; axis++)
        fits = shapes[KEY].dims[axis] == shapes[VALUE].dims[axis];
    if (fits) return true;
    const char *keys = batch ? "S, B" : "B, S";
    kn_report(op, KN_ERROR_SHAPE,
              "query %s, key %s and value %s must be [%s, %lld], [%s, %lld] and [%s, %lld], or all "
              "lack B",
              KN_SHAPE_TEXT(shapes[QUERY]), KN_SHAPE_TEXT(shapes[KEY]),
              KN_SHAPE_TEXT(shapes[VALUE]), batch ? "L, B" : "B, L",
              (long long)layer->widths[QUERY], keys, (long long)layer->widths[KEY], keys,
              (long long)layer->widths[VALUE]);
    return false;
}

static kn_tensor rows_between(kn_tensor packed, int64_t start, int64_t stop) {
    return kn_is_absent(packed) ? packed : kn_slice(packed, 0, start, stop, 1);
}

/* A projection as [B, heads, tokens, D]. */
static kn_tensor split_heads(const multihead *layer, kn_tensor x) {
    if (kn_tensor_rank(x) == 2) x = kn_unsqueeze(x, layer->options.batch_first ? 0 : 1);
    const kn_shape shape = kn_tensor_shape(x);
    x = kn_reshape(x, KN_SHAPE(shape.dims[0], shape.dims[1], shape.dims[2] / layer->head_width,
                               layer->head_width));
    return kn_permute(x, layer->options.batch_first ? KN_AXES(0, 2, 1, 3) : KN_AXES(1, 2, 0, 3));
}

static kn_tensor join_heads(const multihead *layer, kn_tensor x, bool is_batched) {
    const bool batch_first = layer->options.batch_first;
    x = kn_flatten(kn_permute(x, batch_first ? KN_AXES(0, 2, 1, 3) : KN_AXES(2, 0, 1, 3)), 2, 3);
    return is_batched ? x : kn_squeeze(x, batch_first ? 0 : 1);
}

/* Applies the projections of inputs `first` to `end` - 1 to `x`, side by side. */
static kn_tensor projected(const multihead *layer, kn_tensor x, int first, int end) {
    const int64_t start = layer->first_row[first], stop = layer->first_row[end];
    const kn_tensor bias = rows_between(layer->bias, start, stop);
    kn_quantized quantized = kn_quantized_in_pass(&layer->quantized);
    if (kn_is_absent(layer->packed_weight)) return kn_linear(x, layer->weights[first], bias);
    if (kn_is_absent(quantized.words))
        return kn_linear(x, rows_between(layer->packed_weight, start, stop), bias);
    quantized.words = rows_between(quantized.words, start, stop);
    quantized.scales = rows_between(quantized.scales, start, stop);
    return kn_quantized_linear(x, quantized, bias);
}

/* Neighbouring inputs that are the same tensor, as in self-attention, share one matmul. */
static void project(const multihead *layer, const kn_tensor *x, kn_tensor *heads) {
    const bool is_packed = !kn_is_absent(layer->packed_weight);
    const int64_t *row = layer->first_row;
    for (int first = 0, end = 1; first < INPUT_COUNT; first = end++) {
        while (is_packed && end < INPUT_COUNT && kn_input(op, x[end]) == kn_input(op, x[first]))
            end++;
        const kn_tensor y = projected(layer, x[first], first, end);
        for (int i = first; i < end; i++)
            heads[i] =
                split_heads(layer, kn_narrow(y, -1, row[i] - row[first], row[i + 1] - row[i]));
    }
}

/* In self-attention, queries and keys share one tensor of positions, so that the table of angles is
 * computed once. */
static void rotate(const multihead *layer, kn_tensor *heads, const kn_kv_cache *cache,
                   int64_t start) {
    const kn_tensor_options place = {KN_I64, kn_tensor_device(heads[QUERY])};
    kn_tensor positions = KN_ABSENT;
    for (int i = QUERY; i <= KEY; i++) {
        const int64_t count = kn_tensor_size(heads[i], 2);
        if (cache && (i == QUERY || count != kn_tensor_count(positions)))
            positions = kn_arange(start, start + count, 1, &place);
        heads[i] = kn_rotary_embedding(heads[i], positions, &layer->options.rotary);
    }
}

static kn_tensor opposite(kn_tensor mask, const char *name) {
    const kn_node *node = kn_input(op, mask);
    if (!node) return kn_failed();
    if (node->dtype == KN_BOOL) return kn_logical_not(mask);
    return KN_REFUSE(
        op, KN_ERROR_TYPE,
        "%s is %s, but must be bool, and true where a key is hidden; for a tokenizer's mask, "
        "in which 0 is padding, pass kn_equal_scalar(mask, 0)",
        name, kn_dtype_name(node->dtype));
}

/* The two masks as one that is true where a query sees a key; perhaps absent. */
static kn_tensor visible_keys(const kn_attention_forward_options *options, kn_shape padding_shape) {
    const kn_tensor allowed =
        kn_is_absent(options->blocked) ? KN_ABSENT : opposite(options->blocked, "blocked");
    if (kn_is_absent(options->key_padding_mask)) return allowed;
    kn_tensor is_real = opposite(options->key_padding_mask, "key_padding_mask");
    if (kn_tensor_status(is_real) != KN_OK) return is_real;
    if (!kn_shape_equal(kn_tensor_shape(is_real), padding_shape)) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "the key padding mask is %s, but must be %s",
                         KN_SHAPE_TEXT(kn_tensor_shape(is_real)), KN_SHAPE_TEXT(padding_shape));
    }
    is_real = kn_unsqueeze(kn_unsqueeze(is_real, -2), -2);
    return kn_is_absent(allowed) ? is_real : kn_logical_and(allowed, is_real);
}

static kn_tensor attend(const multihead *layer, const kn_tensor *x,
                        const kn_attention_forward_options *options, bool gives_weights) {
    if (!check_inputs(layer, x)) return kn_failed();
    kn_kv_cache *cache = options->cache;
    const int64_t start = cache ? kn_kv_cache_length(cache, options->cache_layer) : 0;
    if (start < 0) return kn_failed();
    kn_tensor heads[INPUT_COUNT];
    project(layer, x, heads);
    for (int i = 0; i < INPUT_COUNT; i++) {
        if (kn_tensor_status(heads[i]) != KN_OK) return heads[i];
    }
    if (layer->options.is_rotary) rotate(layer, heads, cache, start);
    const bool is_batched = kn_tensor_rank(x[QUERY]) == 3;
    const int64_t batch = kn_tensor_size(heads[VALUE], 0),
                  keys = cache ? kn_kv_cache_capacity(cache) : kn_tensor_size(heads[VALUE], 2);
    const kn_attention_options masks = {
        .mask = visible_keys(options, is_batched ? KN_SHAPE(batch, keys) : KN_SHAPE(keys)),
        .bias = options->bias,
        .is_causal = options->is_causal,
        .dropout = layer->options.dropout,
        .window = layer->options.window,
        .softcap = layer->options.softcap};
    if (gives_weights) {
        const kn_tensor weights = kn_attention_weights(heads[QUERY], heads[KEY], &masks);
        return is_batched ? weights : kn_squeeze(weights, 0);
    }
    const kn_tensor y =
        cache ? kn_cached_attention(cache, options->cache_layer, heads[QUERY], heads[KEY],
                                    heads[VALUE], &masks)
              : kn_scaled_dot_product_attention(heads[QUERY], heads[KEY], heads[VALUE], &masks);
    return kn_forward(layer->out, join_heads(layer, y, is_batched));
}

static kn_tensor self_attention(const void *data, kn_tensor x) {
    return attend(data, (kn_tensor[]){x, x, x}, &(kn_attention_forward_options){0}, false);
}

static kn_tensor call(const kn_module *layer, kn_tensor *x,
                      const kn_attention_forward_options *options, bool gives_weights) {
    if (kn_module_status(layer) != KN_OK) return kn_failed();
    if (layer->forward != self_attention) {
        return KN_REFUSE(op, KN_ERROR_ARGUMENT, "%s is a %s, not a multi-head attention layer",
                         layer->path, layer->type);
    }
    for (int i = KEY; i < INPUT_COUNT; i++) {
        if (kn_is_absent(x[i])) x[i] = x[i - 1];
    }
    const kn_attention_forward_options chosen =
        options ? *options : (kn_attention_forward_options){0};
    const kn_scope scope = kn_module_enter(layer);
    return kn_scope_return(scope, attend(layer->data, x, &chosen, gives_weights));
}

kn_tensor kn_multihead_attention_forward(const kn_module *layer, kn_tensor query, kn_tensor key,
                                         kn_tensor value,
                                         const kn_attention_forward_options *options) {
    return call(layer, (kn_tensor[]){query, key, value}, options, false);
}

kn_tensor kn_multihead_attention_weights(const kn_module *layer, kn_tensor query, kn_tensor key,
                                         kn_tensor value,
                                         const kn_attention_forward_options *options) {
    if (options && options->cache) return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, "takes no cache");
    return call(layer, (kn_tensor[]){query, key, value}, options, true);
}

static bool measure(const char *constructor, multihead *layer, int64_t width, int64_t heads) {
    kn_multihead_attention_options *options = &layer->options;
    const int64_t groups = options->groups ? options->groups : heads;
    layer->widths[QUERY] = width;
    layer->widths[KEY] = options->key_width ? options->key_width : width;
    layer->widths[VALUE] = options->value_width ? options->value_width : width;
    for (int i = 0; i < INPUT_COUNT; i++) {
        if (layer->widths[i] >= 1 && layer->widths[i] <= MAX_WIDTH) continue;
        kn_report(constructor, KN_ERROR_ARGUMENT, "a width is %lld, but must be from 1 to 2^24",
                  (long long)layer->widths[i]);
        return false;
    }
    if (heads < 1 || groups < 1 || width % heads || heads % groups) {
        kn_report(constructor, KN_ERROR_ARGUMENT,
                  "the %lld group(s) must divide the %lld head(s), and those the width %lld",
                  (long long)groups, (long long)heads, (long long)width);
        return false;
    }
    if (!kn_check_attention_numbers(constructor, options->dropout, options->window,
                                    options->softcap))
        return false;
    layer->head_width = width / heads;
    for (int i = KEY; i <= INPUT_COUNT; i++)
        layer->first_row[i] = width + (i - KEY) * groups * layer->head_width;
    return !options->is_rotary ||
           kn_resolve_rotary(constructor, &options->rotary, layer->head_width, &options->rotary);
}

static kn_tensor add_weight(kn_module *module, const char *name, int64_t rows, int64_t columns,
                            const kn_tensor_options *place) {
    const double bound = sqrt(6 / (double)(rows + columns));
    return kn_module_add_parameter(
        module, name, kn_random_uniform(KN_SHAPE(rows, columns), -bound, bound, place));
}

static void add_parameters(kn_module *module, multihead *layer) {
    static const char *const names[] = {"q_proj_weight", "k_proj_weight", "v_proj_weight"};
    const kn_multihead_attention_options *options = &layer->options;
    const kn_tensor_options place = {options->dtype, options->device};
    const int64_t width = layer->widths[QUERY], *row = layer->first_row;
    if (layer->widths[KEY] == width && layer->widths[VALUE] == width) {
        layer->packed_weight =
            add_weight(module, "in_proj_weight", row[INPUT_COUNT], width, &place);
    } else {
        for (int i = 0; i < INPUT_COUNT; i++)
            layer->weights[i] =
                add_weight(module, names[i], row[i + 1] - row[i], layer->widths[i], &place);
    }
    if (!options->no_bias)
        layer->bias = kn_module_add_parameter(module, "in_proj_bias",
                                              kn_zeros(KN_SHAPE(row[INPUT_COUNT]), &place));
    layer->out = kn_linear_new(module, "out_proj", width, width,
                               &(kn_linear_options){.no_bias = options->no_bias,
                                                    .dtype = place.dtype,
                                                    .device = place.device});
    if (options->no_bias || !layer->out) return;
    /* Unlike an assign, a tie holds even if a step is open and then fails. */
    const kn_tensor zeros = kn_variable_new(kn_zeros(KN_SHAPE(width), &place),
                                            &(kn_variable_options){.trainable = true});
    if (kn_module_tie(module, "out_proj.bias", zeros) != KN_OK) kn_module_fail(module);
    kn_release(zeros);
}

kn_module *kn_multihead_attention_new(kn_module *parent, const char *name, int64_t width,
                                      int64_t heads,
                                      const kn_multihead_attention_options *options) {
    char type[64];
    snprintf(type, sizeof type, "MultiheadAttention(%lld, %lld)", (long long)width,
             (long long)heads);
    kn_module *module = kn_module_new(parent, name, type);
    if (!module) return NULL;
    multihead layer = {.options = options ? *options : (kn_multihead_attention_options){0}};
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    if (measure(__func__, &layer, width, heads))
        add_parameters(module, &layer);
    else
        kn_module_fail(module);
    kn_scope_close(scope);
    kn_module_define(module, self_attention, &layer, sizeof layer);
    if (!kn_is_absent(layer.packed_weight))
        kn_module_allow_quantizing(module, offsetof(multihead, quantized));
    return kn_module_finish(module);
}
