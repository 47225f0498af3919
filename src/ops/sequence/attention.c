/* Scaled dot-product attention and its gradient, as composites. A back end may claim them with a
 * fused kernel; the decompositions here store the whole matrix of scores. */
#include "ops/sequence/attention.h"

#include "ops/reduce/reduce.h"

#include <math.h>

enum { Q, K, V, BIAS };
enum { SAVED_Y = 3, SAVED_LSE, Y_GRADIENT, GRADIENT_BIAS };

static kn_attention_operands attention_of(const kn_composite_call *call, bool is_gradient) {
    const kn_attention_extras extras = kn_attention_extras_of(is_gradient, call->input_count,
                                                              call->settings[KN_ATTENTION_DROPOUT]);
    return (kn_attention_operands){.q = call->inputs[Q],
                                   .k = call->inputs[K],
                                   .v = call->inputs[V],
                                   .bias = extras.bias ? call->inputs[extras.bias] : KN_ABSENT,
                                   .scale = call->settings[KN_ATTENTION_SCALE],
                                   .window = call->settings[KN_ATTENTION_WINDOW],
                                   .softcap = call->settings[KN_ATTENTION_SOFTCAP],
                                   .is_causal = call->settings[KN_ATTENTION_IS_CAUSAL] != 0,
                                   .kept = extras.kept ? call->inputs[extras.kept] : KN_ABSENT,
                                   .kept_scale = extras.kept_scale};
}

/* Puts the optional inputs after the first `count`, and returns how many there are then. */
static int add_extras(const kn_attention_operands *at, kn_tensor *inputs, int count) {
    if (!kn_is_absent(at->bias)) inputs[count++] = at->bias;
    if (!kn_is_absent(at->kept)) inputs[count++] = at->kept;
    return count;
}

/* [B, H or G, m, n] as [B, G, H / G or 1, m, n] in the compute type, so that groups broadcast. */
static kn_tensor by_group(const kn_attention_operands *at, kn_tensor x) {
    const kn_shape shape = kn_tensor_shape(x);
    const int64_t groups = kn_tensor_size(at->k, 1);
    x = kn_cast(x, kn_compute_dtype(kn_tensor_dtype(x)));
    return kn_reshape(x, KN_SHAPE(shape.dims[0], groups, groups > 0 ? shape.dims[1] / groups : 0,
                                  shape.dims[2], shape.dims[3]));
}

static kn_tensor by_head(const kn_attention_operands *at, kn_tensor x) {
    return kn_cast(kn_flatten(x, 1, 2), kn_tensor_dtype(at->q));
}

static kn_tensor row_sum(kn_tensor x) {
    return kn_sum(x, KN_AXES(-1), &(kn_reduce_options){.keep_dims = true});
}

kn_tensor kn_sees_key(kn_tensor queries, kn_tensor keys, bool is_causal, double window) {
    if (window == 0) return kn_less_equal(keys, queries);
    const kn_tensor is_near = kn_less_scalar(kn_abs(kn_sub(queries, keys)), window);
    return is_causal ? kn_logical_and(is_near, kn_less_equal(keys, queries)) : is_near;
}

static kn_tensor products_of(const kn_attention_operands *at) {
    return kn_product(by_group(at, at->q), by_group(at, at->k), false, true);
}

/* The capped scores, as fractions of the cap. */
static kn_tensor shares_of_cap(const kn_attention_operands *at) {
    return kn_tanh(kn_mul_scalar(products_of(at), at->scale / at->softcap));
}

static kn_tensor scores_of(const kn_attention_operands *at) {
    kn_tensor scores = at->softcap > 0 ? kn_mul_scalar(shares_of_cap(at), at->softcap)
                                       : kn_mul_scalar(products_of(at), at->scale);
    if (!kn_is_absent(at->bias)) scores = kn_add(scores, by_group(at, at->bias));
    if (!at->is_causal && at->window == 0) return scores;
    const kn_node *node = kn_input("kn_scaled_dot_product_attention", scores);
    if (!node) return kn_failed();
    const kn_tensor rows = kn_positions(node->device, 2, 0, node->shape->items[3]),
                    columns = kn_positions(node->device, 2, 1, node->shape->items[4]);
    return kn_where(kn_sees_key(rows, columns, at->is_causal, at->window), scores,
                    kn_number_like(scores, -INFINITY));
}

/* The softmax of the scores, by group. `lse` gets each row's log-sum-exp, and may be NULL. */
static kn_tensor weights_of(const kn_attention_operands *at, kn_tensor *lse) {
    const kn_tensor scores = scores_of(at);
    if (!lse && kn_tensor_count(scores) == 0) return scores;
    const kn_tensor largest =
        kn_max(kn_detach(scores), KN_AXES(-1), &(kn_reduce_options){.keep_dims = true});
    const kn_tensor sees_nothing = kn_equal_scalar(largest, -INFINITY);
    const kn_tensor terms =
        kn_exp(kn_sub(scores, kn_where(sees_nothing, kn_number_like(scores, 0), largest)));
    const kn_tensor total = kn_where(sees_nothing, kn_number_like(scores, 1), row_sum(terms));
    if (lse)
        *lse = kn_where(sees_nothing, kn_number_like(scores, INFINITY),
                        kn_add(largest, kn_log(total)));
    return kn_mul(terms, kn_reciprocal(total));
}

/* One bit for each weight, which is all that the gradient has to keep of dropout. */
static kn_tensor draw_kept(const kn_attention_operands *at, double dropout) {
    const kn_node *q = kn_input("kn_scaled_dot_product_attention", at->q);
    if (!q) return kn_failed();
    const int64_t *dims = q->shape->items,
                  words = kn_ceil_div(kn_tensor_size(at->k, 2), KN_KEYS_IN_WORD);
    const kn_tensor_options flags = kn_options_like(q, KN_BOOL);
    const kn_tensor is_kept = kn_random_bernoulli(
        KN_SHAPE(KN_KEYS_IN_WORD, dims[0], dims[1], dims[2], words), 1 - dropout, &flags);
    const kn_tensor places = kn_cast(kn_positions(q->device, 5, 0, KN_KEYS_IN_WORD), KN_I32);
    const kn_tensor bits = kn_shift_left(kn_cast(is_kept, KN_I32), places);
    const kn_shape packed = KN_SHAPE(1, dims[0], dims[1], dims[2], words);
    return kn_squeeze(kn_reduce_to(KN_OP_ADD, bits, &packed), 0);
}

/* `x` has the shape of the weights. */
static kn_tensor after_dropout(const kn_attention_operands *at, kn_tensor x) {
    if (kn_is_absent(at->kept)) return x;
    const kn_node *node = kn_input("kn_scaled_dot_product_attention", x);
    if (!node) return kn_failed();
    const kn_tensor keys = kn_cast(kn_positions(node->device, 1, 0, node->shape->items[4]), KN_I32);
    const kn_tensor words =
        kn_index_select(by_group(at, at->kept), -1, kn_shift_right_scalar(keys, 5));
    const kn_tensor bits = kn_shift_right(words, kn_bitwise_and_scalar(keys, KN_KEYS_IN_WORD - 1));
    return kn_where(kn_cast(kn_bitwise_and_scalar(bits, 1), KN_BOOL),
                    kn_mul_scalar(x, at->kept_scale), kn_number_like(x, 0));
}

static kn_tensor weighted_values(const kn_attention_operands *at, kn_tensor weights) {
    return by_head(at, kn_product(after_dropout(at, weights), by_group(at, at->v), false, false));
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_attention_operands at = attention_of(call, false);
    kn_tensor lse = KN_ABSENT;
    outputs[0] = weighted_values(&at, weights_of(&at, &lse));
    outputs[1] = kn_flatten(kn_squeeze(lse, -1), 1, 2);
}

static kn_tensor sum_over_group(const kn_attention_operands *at, kn_tensor x) {
    return kn_cast(kn_sum(x, KN_AXES(2), NULL), kn_tensor_dtype(at->q));
}

/* Sets the gradients of q, k and v, and returns that of the scores. The weights are computed as
 * in the forward pass, not from lse, so that a plan with both computes them once. Without `y`,
 * a row's mean takes a pass over the weights, but cancels better when the result is summed. */
static kn_tensor differentiate(const kn_attention_operands *at, kn_tensor y, kn_tensor y_gradient,
                               kn_tensor *gradients) {
    const kn_tensor weights = weights_of(at, NULL), g = by_group(at, y_gradient);
    const kn_tensor of_weights = after_dropout(at, kn_product(g, by_group(at, at->v), false, true));
    const kn_tensor mean =
        row_sum(kn_is_absent(y) ? kn_mul(weights, of_weights) : kn_mul(g, by_group(at, y)));
    const kn_tensor of_scores = kn_mul(weights, kn_sub(of_weights, mean));
    kn_tensor of_product = kn_mul_scalar(of_scores, at->scale);
    if (at->softcap > 0)
        of_product = kn_mul(of_product, kn_add_scalar(kn_neg(kn_square(shares_of_cap(at))), 1));
    gradients[Q] = by_head(at, kn_product(of_product, by_group(at, at->k), false, false));
    gradients[K] = sum_over_group(at, kn_product(of_product, by_group(at, at->q), true, false));
    gradients[V] = sum_over_group(at, kn_product(after_dropout(at, weights), g, true, false));
    return of_scores;
}

static void decompose_gradient(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_attention_operands at = attention_of(call, true);
    differentiate(&at, call->inputs[SAVED_Y], call->inputs[Y_GRADIENT], outputs);
}

static kn_output_type type_of(kn_tensor x) {
    return (kn_output_type){kn_tensor_dtype(x), kn_tensor_shape(x)};
}

/* lse never has a gradient: no caller sees it, and the gradient's decomposition ignores it. */
static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    static const kn_composite definition = {.name = "attention gradient",
                                            .decompose = decompose_gradient,
                                            .claim = KN_CLAIM_ATTENTION_GRADIENT,
                                            .order_like = {1 + Q, 1 + K, 1 + V}};
    const kn_attention_operands at = attention_of(call, false);
    const kn_tensor g = output_gradients[0];
    if (kn_is_absent(g)) return;
    if (call->wanted & (1U << BIAS)) {
        input_gradients[BIAS] = kn_flatten(differentiate(&at, KN_ABSENT, g, input_gradients), 1, 2);
        return;
    }
    kn_tensor inputs[GRADIENT_BIAS + 2] = {at.q, at.k, at.v, outputs[0], outputs[1], g};
    kn_apply_composite(&(kn_composite_use){.definition = &definition,
                                           .inputs = inputs,
                                           .input_count = add_extras(&at, inputs, GRADIENT_BIAS),
                                           .settings = call->settings,
                                           .setting_count = KN_ATTENTION_SETTING_COUNT,
                                           .output_count = 3,
                                           .types = (kn_output_type[]){type_of(at.q), type_of(at.k),
                                                                       type_of(at.v)}},
                       input_gradients);
}

kn_tensor kn_attend(const kn_attention_operands *at, double dropout) {
    static const kn_composite definition = {.name = "attention",
                                            .decompose = decompose,
                                            .backward = backward,
                                            .claim = KN_CLAIM_ATTENTION,
                                            .order_like = {1 + Q}};
    if (!kn_tensor_count(at->q) || !kn_tensor_count(at->v))
        return weighted_values(at, weights_of(at, NULL));
    if (!kn_is_training()) dropout = 0;
    kn_attention_operands drawn = *at;
    if (dropout > 0) drawn.kept = draw_kept(at, dropout);
    kn_tensor inputs[BIAS + 2] = {at->q, at->k, at->v};
    kn_output_type types[] = {type_of(at->q), type_of(at->q)};
    types[0].shape.dims[3] = kn_tensor_size(at->v, 3);
    types[1].dtype = kn_compute_dtype(types[1].dtype);
    types[1].shape.rank = 3;
    kn_tensor outputs[2];
    kn_apply_composite(&(kn_composite_use){.definition = &definition,
                                           .inputs = inputs,
                                           .input_count = add_extras(&drawn, inputs, BIAS),
                                           .settings = (double[]){at->scale, at->is_causal, dropout,
                                                                  at->window, at->softcap},
                                           .setting_count = KN_ATTENTION_SETTING_COUNT,
                                           .output_count = 2,
                                           .types = types},
                       outputs);
    return outputs[0];
}

kn_tensor kn_weigh_keys(const kn_attention_operands *at) {
    return by_head(at, weights_of(at, NULL));
}
