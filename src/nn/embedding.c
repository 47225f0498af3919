/* Embedding lookup, as a function and as a module whose table may be quantized. */
#include "base/optional.h"
#include "nn/layers.h"
#include "ops/support.h"
#include "tensor/variable_use.h"

#include <math.h>
#include <stdio.h>

#define BAD_PADDING "the padding index is %g, but there are %lld rows"

/* Counts a negative index from the end. False if it names no row. */
static bool resolve_padding(kn_optional *padding, int64_t count) {
    const double row = padding->value < 0 ? padding->value + (double)count : padding->value;
    if (!kn_is_set(*padding)) return true;
    if (!(row >= 0 && row < (double)count) || row != floor(row)) return false;
    padding->value = row;
    return true;
}

kn_tensor kn_embedding(kn_tensor indices, kn_tensor weight, const kn_embedding_options *options) {
    const kn_node *list = kn_input(__func__, indices),
                  *table = list ? kn_input(__func__, weight) : NULL;
    if (!table) return kn_failed();
    if (table->shape->count != 2 || list->shape->count == KN_MAX_RANK) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "needs indices with under %d axes and a weight with 2, not %s and %s",
                         KN_MAX_RANK, KN_NODE_SHAPE_TEXT(list), KN_NODE_SHAPE_TEXT(table));
    }
    kn_optional padding = options ? options->padding_index : (kn_optional){0};
    if (!resolve_padding(&padding, table->shape->items[0])) {
        return KN_REFUSE(__func__, KN_ERROR_ARGUMENT, BAD_PADDING, padding.value,
                         (long long)table->shape->items[0]);
    }
    kn_shape shape = kn_ints_shape(list->shape);
    shape.dims[shape.rank++] = table->shape->items[1];
    const kn_scope scope = kn_enter_op(__func__);
    indices = kn_flatten(indices, 0, -1);
    kn_tensor rows = kn_index_select(weight, 0, indices);
    if (kn_is_set(padding) && kn_is_recording()) {
        rows = kn_where(kn_unsqueeze(kn_equal_scalar(indices, padding.value), 1), kn_detach(rows),
                        rows);
    }
    return kn_scope_return(scope, kn_reshape(rows, shape));
}

typedef struct embedding {
    kn_tensor weight;
    kn_embedding_options options;
    kn_dtype dtype;
    kn_quantized quantized;
} embedding;

static kn_tensor embedding_forward(const void *data, kn_tensor x) {
    const embedding *layer = data;
    const kn_quantized quantized = kn_quantized_in_pass(&layer->quantized);
    if (!kn_is_absent(quantized.words))
        return kn_cast(kn_quantized_embedding(x, quantized), layer->dtype);
    return kn_embedding(x, layer->weight, &layer->options);
}

kn_module *kn_embedding_new(kn_module *parent, const char *name, int64_t count, int64_t width,
                            const kn_embedding_layer_options *options) {
    const kn_embedding_layer_options chosen = options ? *options : (kn_embedding_layer_options){0};
    if (count < 0 || width < 0) {
        return kn_module_refuse(parent, name, __func__,
                                "the sizes %lld and %lld must not be negative", (long long)count,
                                (long long)width);
    }
    kn_optional padding = chosen.padding_index;
    if (!resolve_padding(&padding, count))
        return kn_module_refuse(parent, name, __func__, BAD_PADDING, padding.value,
                                (long long)count);
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "Embedding(%lld, %lld)", (long long)count, (long long)width);
    kn_module *module = kn_module_new(parent, name, type);
    if (!module) return NULL;
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    kn_tensor initial = kn_random_normal(KN_SHAPE(count, width), 0, 1,
                                         &(kn_tensor_options){chosen.dtype, chosen.device});
    if (kn_is_set(padding) && kn_tensor_status(initial) == KN_OK) {
        const kn_tensor rows = kn_positions(kn_tensor_device(initial).id, 2, 0, count);
        initial =
            kn_where(kn_equal_scalar(rows, padding.value), kn_number_like(initial, 0), initial);
    }
    const embedding layer = {.weight = kn_module_add_parameter(module, "weight", initial),
                             .options = {padding},
                             .dtype = chosen.dtype ? chosen.dtype : KN_F32};
    kn_scope_close(scope);
    kn_module_define(module, embedding_forward, &layer, sizeof layer);
    kn_module_allow_quantizing(module, offsetof(embedding, quantized));
    return kn_module_finish(module);
}
