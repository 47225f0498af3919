/* The mixture-of-experts layer. Each choice of an expert by a token is one row; the rows are sorted
 * by expert, go through grouped matmuls, and are put back in the order of the tokens. */
#include "nn/layers.h"
#include "ops/composed.h"
#include "ops/index/indexing.h"
#include "ops/linalg/grouped.h"
#include "ops/reduce/reduce.h"

#include <math.h>
#include <stdio.h>

#define MAX_SIZE (1 << 24)

static const char op[] = "kn_mixture_of_experts_forward";

typedef struct stacked_linear {
    kn_tensor weight, bias;
} stacked_linear;

typedef struct mixture {
    kn_module *router;
    stacked_linear gate, up, down; /* the gate's weight may be absent */
    kn_tensor (*activation)(kn_tensor);
    int64_t width, experts, top_k;
    bool renormalizes;
} mixture;

typedef struct routing {
    kn_tensor probabilities; /* [tokens, experts] */
    kn_tensor shares;        /* [tokens, top_k] */
    kn_tensor counts, ends;  /* [experts] */
    kn_tensor order, places; /* the choice in each sorted row, and the sorted row of each choice */
} routing;

static kn_tensor reordered(kn_tensor x, int64_t copies, kn_tensor order, kn_tensor inverse);

static void decompose_reordering(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor order = call->inputs[1];
    outputs[0] = kn_rows_at(call->inputs[0],
                            call->settings[0] == 1
                                ? order
                                : kn_floor_divide(order, kn_number_like(order, call->settings[0])));
}

static void reordering_backward(const kn_composite_call *call, const kn_tensor *outputs,
                                const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    const kn_shape shape = kn_tensor_shape(call->inputs[0]);
    const int64_t copies = (int64_t)call->settings[0];
    const kn_tensor g = reordered(output_gradients[0], 1, call->inputs[2], call->inputs[1]);
    input_gradients[0] = copies == 1
                             ? g
                             : kn_sum(kn_reshape(g, KN_SHAPE(shape.dims[0], copies, shape.dims[1])),
                                      KN_AXES(1), NULL);
}

/* Repeats each row of a matrix, and permutes the rows. With the inverse permutation at hand, the
 * gradient is a gather too. */
static kn_tensor reordered(kn_tensor x, int64_t copies, kn_tensor order, kn_tensor inverse) {
    static const kn_composite definition = {
        .name = "reordering", .decompose = decompose_reordering, .backward = reordering_backward};
    const kn_shape shape = KN_SHAPE(kn_tensor_count(order), kn_tensor_size(x, 1));
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = (kn_tensor[]){x, order, inverse},
                                                  .input_count = 3,
                                                  .settings = (double[]){(double)copies},
                                                  .setting_count = 1,
                                                  .shape = &shape});
}

/* Unlike the rows, these few integers are scattered in less time than a second sort would take. */
static kn_tensor inverse_of(kn_tensor order) {
    if (kn_tensor_status(order) != KN_OK) return order;
    return kn_scatter_distinct(kn_zeros_like(order), 0, order, kn_positions_along(order, 0));
}

static routing route(const mixture *layer, kn_tensor tokens) {
    const kn_tensor scores = kn_in_compute_type(kn_forward(layer->router, tokens));
    if (kn_tensor_status(scores) != KN_OK)
        return (routing){scores, scores, scores, scores, scores, scores};
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor chosen = kn_first_in_order(scores, 1, true, layer->top_k);
    const kn_tensor probabilities = kn_softmax(scores, 1);
    /* Picked by a mask, so that the gradient needs no scatter. */
    const kn_tensor experts = kn_positions_along(scores, 1);
    const kn_tensor is_chosen = kn_equal(kn_unsqueeze(chosen, 2), experts);
    const kn_tensor picked =
        kn_sum(kn_where(is_chosen, kn_unsqueeze(layer->renormalizes ? scores : probabilities, 1),
                        kn_number_like(scores, 0)),
               KN_AXES(2), NULL);
    const kn_tensor choices = kn_flatten(chosen, 0, 1);
    const kn_tensor counts =
        kn_sum(kn_equal(choices, kn_transpose(experts, 0, 1)), KN_AXES(1), NULL);
    const kn_tensor order = kn_sorting_order(choices, 0, false);
    kn_tensor all[] = {probabilities, layer->renormalizes ? kn_softmax(picked, 1) : picked,
                       counts,        kn_cast(kn_cumsum(counts, 0), KN_I32),
                       order,         inverse_of(order)};
    kn_scope_return_many(scope, all, KN_COUNT_OF(all));
    return (routing){all[0], all[1], all[2], all[3], all[4], all[5]};
}

static kn_tensor project(const stacked_linear *linear, kn_tensor rows, const routing *routes) {
    return kn_grouped_linear_by_ends("kn_grouped_linear", rows, linear->weight, linear->bias,
                                     routes->ends);
}

static kn_tensor mix(const mixture *layer, kn_tensor tokens, const routing *routes) {
    if (kn_tensor_status(routes->places) != KN_OK) return routes->places;
    const kn_tensor rows =
        reordered(kn_autocast_narrow(tokens), layer->top_k, routes->order, routes->places);
    const kn_tensor up = project(&layer->up, rows, routes);
    const kn_tensor hidden =
        kn_is_absent(layer->gate.weight)
            ? layer->activation(up)
            : kn_mul(layer->activation(project(&layer->gate, rows, routes)), up);
    const kn_tensor results =
        reordered(project(&layer->down, hidden, routes), 1, routes->places, routes->order);
    const kn_shape by_token = KN_SHAPE(kn_tensor_size(tokens, 0), layer->top_k, layer->width);
    const kn_tensor weighted =
        kn_mul(kn_reshape(results, by_token), kn_unsqueeze(routes->shares, 2));
    return kn_cast_like(kn_sum(weighted, KN_AXES(1), NULL), tokens);
}

static kn_tensor balancing_loss(const mixture *layer, const routing *routes) {
    const double tokens = (double)KN_MAX(1, kn_tensor_size(routes->probabilities, 0));
    const kn_tensor totals = kn_sum(routes->probabilities, KN_AXES(0), NULL);
    return kn_mul_scalar(kn_sum_all(kn_mul(totals, kn_cast_like(routes->counts, totals))),
                         (double)layer->experts / (tokens * tokens));
}

static kn_tensor tokens_of(const mixture *layer, kn_tensor x) {
    const kn_node *node = kn_input(op, x);
    if (!node || !kn_check_floating(op, node)) return kn_failed();
    if (!node->shape->count || node->shape->items[node->shape->count - 1] != layer->width) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "the input has shape %s, but must be [..., %lld]",
                         KN_NODE_SHAPE_TEXT(node), (long long)layer->width);
    }
    const int64_t tokens = node->shape->product / layer->width;
    if (tokens > KN_MAX_GROUPED_ROWS / layer->top_k) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "%lld tokens with %lld experts each are over 2^28",
                         (long long)tokens, (long long)layer->top_k);
    }
    return kn_reshape(x, KN_SHAPE(tokens, layer->width));
}

static kn_tensor routed_forward(const mixture *layer, kn_tensor x, routing *routes) {
    const kn_tensor tokens = tokens_of(layer, x);
    *routes = route(layer, tokens);
    const kn_tensor y = mix(layer, tokens, routes);
    return kn_tensor_status(y) == KN_OK ? kn_reshape(y, kn_tensor_shape(x)) : y;
}

static kn_tensor mixture_forward(const void *data, kn_tensor x) {
    routing routes;
    return routed_forward(data, x, &routes);
}

static kn_mixture_result failed_result(void) {
    const kn_tensor failed = kn_failed();
    return (kn_mixture_result){failed, failed, failed};
}

kn_mixture_result kn_mixture_of_experts_forward(const kn_module *layer, kn_tensor x) {
    if (kn_module_status(layer) != KN_OK) return failed_result();
    if (layer->forward != mixture_forward) {
        kn_report(op, KN_ERROR_ARGUMENT, "%s is a %s, not a mixture of experts", layer->path,
                  layer->type);
        return failed_result();
    }
    const kn_scope scope = kn_module_enter(layer);
    routing routes;
    const kn_tensor y = routed_forward(layer->data, x, &routes);
    kn_tensor all[] = {y, y, y};
    if (kn_tensor_status(y) == KN_OK) {
        all[1] = balancing_loss(layer->data, &routes);
        all[2] = routes.counts;
    }
    kn_scope_return_many(scope, all, KN_COUNT_OF(all));
    return (kn_mixture_result){all[0], all[1], all[2]};
}

static stacked_linear add_stacked_linear(kn_module *parent, const char *name, int64_t experts,
                                         int64_t inputs, int64_t outputs,
                                         const kn_mixture_options *options) {
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "GroupedLinear(%d, %d, %d)", (int)experts, (int)inputs,
             (int)outputs);
    stacked_linear added = {0};
    kn_module *module = kn_module_new(parent, name, type);
    if (!module) return added;
    const kn_tensor_options place = {options->dtype, options->device};
    const double bound = 1 / sqrt((double)inputs);
    const kn_scope scope = kn_enter_module(module->path, KN_MODE_INHERIT);
    added.weight = kn_module_add_parameter(
        module, "weight",
        kn_random_uniform(KN_SHAPE(experts, outputs, inputs), -bound, bound, &place));
    if (!options->no_bias) {
        added.bias = kn_module_add_parameter(
            module, "bias", kn_random_uniform(KN_SHAPE(experts, outputs), -bound, bound, &place));
    }
    kn_scope_close(scope);
    return added;
}

kn_module *kn_mixture_of_experts_new(kn_module *parent, const char *name, int64_t width,
                                     int64_t hidden, int64_t experts, int64_t top_k,
                                     const kn_mixture_options *options) {
    const kn_mixture_options chosen = options ? *options : (kn_mixture_options){0};
    if (KN_MIN(KN_MIN(width, hidden), experts) < 1 ||
        KN_MAX(KN_MAX(width, hidden), experts) > MAX_SIZE) {
        return kn_module_refuse(parent, name, __func__,
                                "the width %lld, the hidden width %lld and the %lld experts must "
                                "each be from 1 to 2^24",
                                (long long)width, (long long)hidden, (long long)experts);
    }
    if (top_k < 1 || top_k > experts) {
        return kn_module_refuse(parent, name, __func__,
                                "top_k is %lld, but must be from 1 to the %lld experts",
                                (long long)top_k, (long long)experts);
    }
    char type[KN_LAYER_TYPE_CAPACITY];
    snprintf(type, sizeof type, "MixtureOfExperts(%d, %d, top %d of %d)", (int)width, (int)hidden,
             (int)top_k, (int)experts);
    kn_module *module = kn_module_new(parent, name, type);
    if (!module) return NULL;
    mixture layer = {.activation = chosen.gated ? kn_silu : kn_gelu,
                     .width = width,
                     .experts = experts,
                     .top_k = top_k,
                     .renormalizes = !chosen.no_renormalize};
    if (chosen.activation) layer.activation = chosen.activation;
    layer.router = kn_linear_new(module, "router", width, experts,
                                 &(kn_linear_options){chosen.no_bias, chosen.dtype, chosen.device});
    if (chosen.gated)
        layer.gate = add_stacked_linear(module, "gate", experts, width, hidden, &chosen);
    layer.up = add_stacked_linear(module, "up", experts, width, hidden, &chosen);
    layer.down = add_stacked_linear(module, "down", experts, hidden, width, &chosen);
    kn_module_define(module, mixture_forward, &layer, sizeof layer);
    return kn_module_finish(module);
}
