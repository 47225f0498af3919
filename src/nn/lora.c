/* LoRA. Attaching swaps a linear layer's forward function for one that adds the low-rank update;
 * merging folds the update into the weight and swaps it back. */
#include "nn/layers.h"
#include "nn/matrices.h"
#include "tensor/call.h"
#include "tensor/submit.h"

#include <math.h>

/* A weight keeps its 16 bits if rounding to them errs by at most this share of the update. */
#define MAX_ROUNDING_SHARE (1.0 / 32)

typedef struct adapted {
    kn_weight_and_bias base;
    kn_tensor down, up;
    double scale, dropout;
    bool trained_weight, trained_bias;
} adapted;

static kn_tensor adapted_forward(const void *data, kn_tensor x) {
    const adapted *layer = data;
    const kn_tensor y = kn_linear_forward(&layer->base, x);
    if (kn_tensor_status(y) != KN_OK) return y;
    x = kn_cast(kn_dropout(x, layer->dropout), kn_tensor_dtype(layer->down));
    const kn_tensor inner = kn_mul_scalar(kn_linear(x, layer->down, KN_ABSENT), layer->scale);
    return kn_cast(kn_add(y, kn_linear(inner, layer->up, KN_ABSENT)), kn_tensor_dtype(y));
}

static size_t count_layers(const kn_module *module, kn_forward_function forward) {
    size_t count = module->forward == forward;
    for (size_t i = 0; i < module->children.count; i++)
        count += count_layers(module->children.items[i], forward);
    return count;
}

static kn_status check_call(const char *op, const kn_module *module) {
    KN_TRY(kn_module_status(module));
    if (!kn_current_context()->step_depth) return KN_OK;
    return kn_report(op, KN_ERROR_STATE, "cannot change %s inside a step", module->path);
}

typedef struct attachment {
    int64_t rank;
    kn_lora_options options;
} attachment;

static kn_status attach(kn_module *module, const attachment *asked) {
    const double rank = (double)asked->rank;
    adapted layer = {.base = *(const kn_weight_and_bias *)module->data,
                     .scale = kn_value_or(asked->options.alpha, rank) / rank,
                     .dropout = asked->options.dropout};
    const bool is_quantized = !kn_is_absent(layer.base.quantized.words);
    const kn_tensor weight = is_quantized ? layer.base.quantized.scales : layer.base.weight,
                    bias = layer.base.bias;
    const kn_tensor_options place = {kn_compute_dtype(kn_tensor_dtype(weight)),
                                     kn_tensor_device(weight)};
    layer.trained_weight = kn_is_trainable(weight);
    layer.trained_bias = !kn_is_absent(bias) && kn_is_trainable(bias);
    KN_TRY(kn_module_set_trainable(module, false));

    /* These only hold the weights. As layers, a later call would adapt them too. */
    kn_module *down = kn_module_new(module, "lora_A", "Adapter");
    kn_module *up = kn_module_new(module, "lora_B", "Adapter");
    if (!up) return kn_module_status(module);
    const kn_shape shape = kn_matrix_shape(module);
    layer.down =
        kn_add_weight_and_bias(down, KN_SHAPE(asked->rank, shape.dims[1]), -1, &place).weight;
    const kn_scope scope = kn_enter_module(up->path, KN_MODE_INHERIT);
    layer.up = kn_module_add_parameter(up, "weight",
                                       kn_zeros(KN_SHAPE(shape.dims[0], asked->rank), &place));
    kn_scope_close(scope);
    KN_TRY(kn_module_define(module, adapted_forward, &layer, sizeof layer));
    kn_module_allow_quantizing(module, offsetof(adapted, base.quantized));
    return KN_OK;
}

static kn_status attach_below(kn_module *module, const attachment *asked) {
    if (module->forward == kn_linear_forward) return attach(module, asked);
    for (size_t i = 0; i < module->children.count; i++)
        KN_TRY(attach_below(module->children.items[i], asked));
    return KN_OK;
}

kn_status kn_lora_attach(kn_module *module, int64_t rank, const kn_lora_options *options) {
    KN_TRY(check_call(__func__, module));
    attachment request = {.rank = rank};
    if (options) request.options = *options;
    const double alpha = kn_value_or(request.options.alpha, 1), dropout = request.options.dropout;
    if (rank < 1 || !isfinite(alpha) || !(dropout >= 0 && dropout <= 1)) {
        return kn_report(__func__, KN_ERROR_ARGUMENT,
                         "needs a positive rank, a finite alpha and a dropout from 0 to 1, not "
                         "%lld, %g and %g",
                         (long long)rank, alpha, dropout);
    }
    if (count_layers(module, adapted_forward)) {
        return kn_report(__func__, KN_ERROR_STATE, "%s has an adapter already; merge it first",
                         module->path);
    }
    if (!count_layers(module, kn_linear_forward))
        return kn_report(__func__, KN_ERROR_ARGUMENT, "%s has no linear layer", module->path);
    return attach_below(module, &request);
}

static kn_status survives_rounding(kn_tensor sum, kn_tensor update, kn_dtype dtype,
                                   bool *survives) {
    *survives = dtype == kn_tensor_dtype(sum);
    if (*survives) return KN_OK;
    const kn_tensor error = kn_sub(kn_cast(kn_cast(sum, dtype), kn_tensor_dtype(sum)), sum);
    const kn_tensor allowed = kn_mul_scalar(update, MAX_ROUNDING_SHARE);
    return kn_read(kn_less_equal(kn_sum_all(kn_square(error)), kn_sum_all(kn_square(allowed))),
                   KN_BOOL, survives, 1);
}

/* Gives a tied weight a variable of its own. The layer's handle stays valid, and the weights that
 * were tied to it do not change. */
static kn_status untie(kn_tensor weight, kn_tensor value) {
    const kn_tensor own = kn_variable_new(kn_cast(value, kn_tensor_dtype(weight)), NULL);
    kn_status status = kn_tensor_status(own);
    if (status == KN_OK) status = kn_variable_redirect(weight, own);
    kn_release(own);
    return status;
}

static kn_status widen(kn_layer_matrix *matrix, kn_tensor value) {
    KN_TRY(kn_prepare_float_matrix(matrix, value, false));
    kn_weight_and_bias *base = matrix->layer->data;
    base->weight = matrix->spare[0].variable;
    base->is_widened = true;
    kn_exchange_matrices(&(kn_matrix_list){matrix, 1, 1}, NULL);
    return KN_OK;
}

static kn_status add_update(kn_layer_matrix *matrix, bool is_tied) {
    const adapted *layer = matrix->layer->data;
    const kn_weight_and_bias *base = &layer->base;
    const kn_tensor update = kn_mul_scalar(kn_matmul(layer->up, layer->down), layer->scale);
    if (!kn_is_absent(base->quantized.words))
        return widen(matrix, kn_add(kn_dequantize(base->quantized), update));
    const kn_tensor sum = kn_add(kn_cast(base->weight, kn_tensor_dtype(update)), update);
    bool survives;
    KN_TRY(kn_tensor_status(sum));
    KN_TRY(survives_rounding(sum, update, kn_tensor_dtype(base->weight), &survives));
    if (!survives) return widen(matrix, sum);
    if (is_tied) return untie(base->weight, sum);
    KN_TRY(kn_assign(base->weight, sum));
    return kn_flush_assigns(kn_current_context());
}

/* Nothing can fail after the update is added, so none is ever added twice. */
static kn_status merge(kn_layer_matrix *matrix, bool is_tied) {
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = KN_F32});
    const kn_status status = add_update(matrix, is_tied);
    kn_scope_close(scope);
    KN_TRY(status);
    kn_module *module = matrix->layer;
    const adapted *layer = module->data;
    /* `adapted` starts with a kn_weight_and_bias, so the data can stay. */
    module->forward = kn_linear_forward;
    kn_module_free(kn_module_child(module, "lora_A"));
    kn_module_free(kn_module_child(module, "lora_B"));
    if (layer->trained_weight) KN_TRY(kn_set_trainable(layer->base.weight, true));
    return layer->trained_bias ? kn_set_trainable(layer->base.bias, true) : KN_OK;
}

kn_status kn_lora_merge(kn_module *module) {
    KN_TRY(check_call(__func__, module));
    if (!count_layers(module, adapted_forward))
        return kn_report(__func__, KN_ERROR_ARGUMENT, "%s has no adapter", module->path);
    kn_matrix_list list = {0};
    kn_status status = kn_list_matrices(module, NULL, &list);
    if (status == KN_OK) status = kn_link_matrices(&list);
    for (size_t i = 0; i < list.count && status == KN_OK; i++) {
        kn_layer_matrix *matrix = &list.items[i];
        if (matrix->layer->forward == adapted_forward)
            status = merge(matrix, list.items[matrix->first].names > 1);
    }
    kn_matrix_list_free(&list);
    return status;
}
