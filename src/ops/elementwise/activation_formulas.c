/* The value and the gradient of each activation, written with ordinary ops. */
#include "ops/elementwise/activation_formulas.h"

#include <math.h>

#define GELU_CUBIC 0.044715
#define GELU_SCALE (M_2_SQRTPI * M_SQRT1_2)
#define SELU_ALPHA 1.6732632423543772
#define SELU_SCALE 1.0507009873554805

static kn_tensor relu(const kn_point *at) {
    return kn_maximum(at->x, kn_number_like(at->x, 0));
}

/* From the output, so that the input need not be stored. */
static kn_tensor relu_gradient(const kn_point *at) {
    return kn_where(kn_less_equal_scalar(at->y, 0), kn_number_like(at->g, 0), at->g);
}

static kn_tensor leaky_relu(const kn_point *at) {
    return kn_where(kn_greater_scalar(at->x, 0), at->x, kn_mul_scalar(at->x, at->first));
}

static kn_tensor leaky_relu_gradient(const kn_point *at) {
    return kn_where(kn_greater_scalar(at->x, 0), at->g, kn_mul_scalar(at->g, at->first));
}

static kn_tensor softplus(const kn_point *at) {
    return kn_add(relu(at), kn_log1p(kn_exp(kn_neg(kn_abs(at->x)))));
}

static kn_tensor softplus_gradient(const kn_point *at) {
    return kn_mul(at->g, kn_sigmoid(at->x));
}

static kn_tensor log_sigmoid(const kn_point *at) {
    return kn_neg(softplus(&(kn_point){.x = kn_neg(at->x)}));
}

static kn_tensor log_sigmoid_gradient(const kn_point *at) {
    return kn_mul(at->g, kn_sigmoid(kn_neg(at->x)));
}

static kn_tensor silu(const kn_point *at) {
    return kn_mul(at->x, kn_sigmoid(at->x));
}

static kn_tensor silu_gradient(const kn_point *at) {
    const kn_tensor gate = kn_sigmoid(at->x);
    return kn_mul(kn_mul(at->g, gate),
                  kn_add_scalar(kn_mul(at->x, kn_sub(kn_number_like(gate, 1), gate)), 1));
}

static kn_tensor normal_distribution(kn_tensor x) {
    return kn_add_scalar(kn_mul_scalar(kn_erf(kn_mul_scalar(x, M_SQRT1_2)), 0.5), 0.5);
}

static kn_tensor gelu(const kn_point *at) {
    return kn_mul(at->x, normal_distribution(at->x));
}

static kn_tensor gelu_gradient(const kn_point *at) {
    const kn_tensor density =
        kn_mul_scalar(kn_exp(kn_mul_scalar(kn_square(at->x), -0.5)), GELU_SCALE / 2);
    return kn_mul(at->g, kn_add(normal_distribution(at->x), kn_mul(at->x, density)));
}

/* (1 + tanh u) / 2 is sigmoid(2u). */
static kn_tensor gelu_tanh_gate(kn_tensor x) {
    return kn_sigmoid(
        kn_mul(x, kn_add_scalar(kn_mul_scalar(kn_square(x), 2 * GELU_SCALE * GELU_CUBIC),
                                2 * GELU_SCALE)));
}

static kn_tensor gelu_tanh(const kn_point *at) {
    return kn_mul(at->x, gelu_tanh_gate(at->x));
}

static kn_tensor gelu_tanh_gradient(const kn_point *at) {
    const kn_tensor gate = gelu_tanh_gate(at->x);
    const kn_tensor slope =
        kn_add_scalar(kn_mul_scalar(kn_square(at->x), 6 * GELU_SCALE * GELU_CUBIC), 2 * GELU_SCALE);
    const kn_tensor change = kn_mul(kn_mul(gate, kn_sub(kn_number_like(gate, 1), gate)), slope);
    return kn_mul(at->g, kn_add(gate, kn_mul(at->x, change)));
}

static kn_tensor unless(kn_tensor condition, kn_tensor x) {
    return kn_where(condition, kn_number_like(x, 0), x);
}

static kn_tensor is_outside(kn_tensor x, double low, double high) {
    return kn_logical_or(kn_less_equal_scalar(x, low), kn_greater_equal_scalar(x, high));
}

static kn_tensor hardtanh(const kn_point *at) {
    return kn_clamp(at->x, at->first, at->second);
}

static kn_tensor hardtanh_gradient(const kn_point *at) {
    return unless(is_outside(at->x, at->first, at->second), at->g);
}

static kn_tensor hardsigmoid(const kn_point *at) {
    return kn_div_scalar(kn_clamp(kn_add_scalar(at->x, 3), 0, 6), 6);
}

static kn_tensor hardsigmoid_gradient(const kn_point *at) {
    return unless(is_outside(at->x, -3, 3), kn_div_scalar(at->g, 6));
}

static kn_tensor hardswish(const kn_point *at) {
    return kn_mul(at->x, hardsigmoid(at));
}

static kn_tensor hardswish_gradient(const kn_point *at) {
    const kn_tensor between = kn_mul(at->g, kn_add_scalar(kn_div_scalar(at->x, 3), 0.5));
    return unless(kn_less_equal_scalar(at->x, -3),
                  kn_where(kn_greater_equal_scalar(at->x, 3), at->g, between));
}

/* Without the positive side, whose overflow would spoil a second derivative. */
static kn_tensor elu_exponent(const kn_point *at) {
    return kn_div_scalar(unless(kn_greater_scalar(at->x, 0), at->x), at->second);
}

/* x where it is positive, else first * (exp(x / second) - 1). */
static kn_tensor elu(const kn_point *at) {
    return kn_where(kn_greater_scalar(at->x, 0), at->x,
                    kn_mul_scalar(kn_expm1(elu_exponent(at)), at->first));
}

static kn_tensor elu_gradient(const kn_point *at) {
    const kn_tensor slope = kn_mul_scalar(kn_exp(elu_exponent(at)), at->first / at->second);
    return kn_where(kn_greater_scalar(at->x, 0), at->g, kn_mul(at->g, slope));
}

static kn_tensor selu(const kn_point *at) {
    return kn_mul_scalar(elu(&(kn_point){.x = at->x, .first = SELU_ALPHA, .second = 1}),
                         SELU_SCALE);
}

static kn_tensor selu_gradient(const kn_point *at) {
    return kn_mul_scalar(elu_gradient(&(kn_point){at->x, at->y, at->g, SELU_ALPHA, 1}), SELU_SCALE);
}

static kn_tensor scaled_softplus(const kn_point *at) {
    return kn_div_scalar(softplus(&(kn_point){.x = kn_mul_scalar(at->x, at->first)}), at->first);
}

static kn_tensor scaled_softplus_gradient(const kn_point *at) {
    return kn_mul(at->g, kn_sigmoid(kn_mul_scalar(at->x, at->first)));
}

static kn_tensor mish(const kn_point *at) {
    return kn_mul(at->x, kn_tanh(softplus(at)));
}

static kn_tensor mish_gradient(const kn_point *at) {
    const kn_tensor gate = kn_tanh(kn_softplus(at->x));
    const kn_tensor change =
        kn_mul(kn_sub(kn_number_like(gate, 1), kn_square(gate)), kn_sigmoid(at->x));
    return kn_mul(at->g, kn_add(gate, kn_mul(at->x, change)));
}

static kn_tensor softsign(const kn_point *at) {
    return kn_div(at->x, kn_add_scalar(kn_abs(at->x), 1));
}

static kn_tensor softsign_gradient(const kn_point *at) {
    return kn_div(at->g, kn_square(kn_add_scalar(kn_abs(at->x), 1)));
}

static kn_tensor is_shrunk(const kn_point *at) {
    return kn_less_equal_scalar(kn_abs(at->x), at->first);
}

static kn_tensor hardshrink(const kn_point *at) {
    return unless(is_shrunk(at), at->x);
}

static kn_tensor softshrink(const kn_point *at) {
    return unless(is_shrunk(at), kn_sub(at->x, kn_clamp(at->x, -at->first, at->first)));
}

static kn_tensor shrink_gradient(const kn_point *at) {
    return unless(is_shrunk(at), at->g);
}

static kn_tensor tanhshrink(const kn_point *at) {
    return kn_sub(at->x, kn_tanh(at->x));
}

static kn_tensor tanhshrink_gradient(const kn_point *at) {
    return kn_mul(at->g, kn_square(kn_tanh(at->x)));
}

static kn_tensor threshold(const kn_point *at) {
    return kn_where(kn_less_equal_scalar(at->x, at->first), kn_number_like(at->x, at->second),
                    at->x);
}

static kn_tensor threshold_gradient(const kn_point *at) {
    return unless(kn_less_equal_scalar(at->x, at->first), at->g);
}

static kn_tensor row_sum(const kn_point *at, kn_tensor x) {
    return kn_sum(x, KN_AXES((int64_t)at->first), &(kn_reduce_options){.keep_dims = true});
}

static kn_tensor below_largest(const kn_point *at) {
    if (kn_tensor_count(at->x) == 0) return at->x;
    return kn_sub(at->x, kn_max(kn_detach(at->x), KN_AXES((int64_t)at->first),
                                &(kn_reduce_options){.keep_dims = true}));
}

static kn_tensor softmax(const kn_point *at) {
    const kn_tensor weights = kn_exp(below_largest(at));
    return kn_div(weights, row_sum(at, weights));
}

static kn_tensor softmax_gradient(const kn_point *at) {
    return kn_mul(at->y, kn_sub(at->g, row_sum(at, kn_mul(at->g, at->y))));
}

static kn_tensor log_softmax(const kn_point *at) {
    const kn_tensor shifted = below_largest(at);
    return kn_sub(shifted, kn_log(row_sum(at, kn_exp(shifted))));
}

static kn_tensor log_softmax_gradient(const kn_point *at) {
    return kn_sub(at->g, kn_mul(kn_exp(at->y), row_sum(at, at->g)));
}

const kn_activation_formula kn_activation_formulas[KN_ACTIVATION_COUNT] = {
    [KN_RELU] = {.value = relu, .gradient = relu_gradient},
    [KN_LEAKY_RELU] = {.value = leaky_relu, .gradient = leaky_relu_gradient},
    [KN_SOFTPLUS] = {.value = softplus, .gradient = softplus_gradient},
    [KN_SCALED_SOFTPLUS] = {.value = scaled_softplus, .gradient = scaled_softplus_gradient},
    [KN_LOG_SIGMOID] = {.value = log_sigmoid, .gradient = log_sigmoid_gradient},
    [KN_SILU] = {.value = silu, .gradient = silu_gradient},
    [KN_GELU] = {.value = gelu, .gradient = gelu_gradient},
    [KN_GELU_TANH] = {.value = gelu_tanh, .gradient = gelu_tanh_gradient},
    [KN_HARDTANH] = {.value = hardtanh, .gradient = hardtanh_gradient},
    [KN_HARDSIGMOID] = {.value = hardsigmoid, .gradient = hardsigmoid_gradient},
    [KN_HARDSWISH] = {.value = hardswish, .gradient = hardswish_gradient},
    [KN_ELU] = {.value = elu, .gradient = elu_gradient},
    [KN_SELU] = {.value = selu, .gradient = selu_gradient},
    [KN_MISH] = {.value = mish, .gradient = mish_gradient},
    [KN_SOFTSIGN] = {.value = softsign, .gradient = softsign_gradient},
    [KN_HARDSHRINK] = {.value = hardshrink, .gradient = shrink_gradient},
    [KN_SOFTSHRINK] = {.value = softshrink, .gradient = shrink_gradient},
    [KN_TANHSHRINK] = {.value = tanhshrink, .gradient = tanhshrink_gradient},
    [KN_THRESHOLD] = {.value = threshold, .gradient = threshold_gradient},
    [KN_SOFTMAX] = {.value = softmax, .gradient = softmax_gradient, .has_axis = true},
    [KN_LOG_SOFTMAX] = {.value = log_softmax, .gradient = log_softmax_gradient, .has_axis = true},
};
