/* ONNX's activations, and the softmax family, whose `axis` changes meaning at opset 13. */
#include "onnx/ops/nn/fused.h"

static kn_tensor plain(kn_onnx_call *call) {
    return kn_onnx_row(call)->unary(kn_onnx_input(call, 0));
}

static kn_tensor celu(kn_onnx_call *call) {
    return kn_celu(kn_onnx_input(call, 0), kn_onnx_float(call, "alpha", 1));
}

static kn_tensor elu(kn_onnx_call *call) {
    return kn_elu(kn_onnx_input(call, 0), kn_onnx_float(call, "alpha", 1));
}

static kn_tensor selu(kn_onnx_call *call) {
    return kn_mul_scalar(
        kn_elu(kn_onnx_input(call, 0), kn_onnx_float(call, "alpha", 1.67326319217681884765625)),
        kn_onnx_float(call, "gamma", 1.05070102214813232421875));
}

static kn_tensor gelu(kn_onnx_call *call) {
    return (KN_ONNX_CHOICE(call, "approximate", "none", "tanh") ? kn_gelu_tanh
                                                                : kn_gelu)(kn_onnx_input(call, 0));
}

static kn_tensor hard_sigmoid(kn_onnx_call *call) {
    const kn_tensor scaled =
        kn_mul_scalar(kn_onnx_input(call, 0), kn_onnx_float(call, "alpha", 0.2F));
    return kn_hardtanh(kn_add_scalar(scaled, kn_onnx_float(call, "beta", 0.5)), 0, 1);
}

static kn_tensor leaky_relu(kn_onnx_call *call) {
    return kn_leaky_relu(kn_onnx_input(call, 0), kn_onnx_float(call, "alpha", 0.01F));
}

static kn_tensor prelu(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    return kn_where(kn_greater_scalar(x, 0), x, kn_mul(x, kn_onnx_input(call, 1)));
}

static kn_tensor shrink(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    const double limit = kn_onnx_float(call, "lambd", 0.5), bias = kn_onnx_float(call, "bias", 0);
    const kn_tensor upper =
        kn_where(kn_greater_scalar(x, limit), kn_sub_scalar(x, bias), kn_zeros_like(x));
    return kn_cast(kn_where(kn_less_scalar(x, -limit), kn_add_scalar(x, bias), upper),
                   kn_tensor_dtype(x));
}

static kn_tensor swish(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    const double alpha = kn_onnx_float(call, "alpha", 1);
    return alpha == 1 ? kn_silu(x) : kn_mul(x, kn_sigmoid(kn_mul_scalar(x, alpha)));
}

static kn_tensor thresholded_relu(kn_onnx_call *call) {
    return kn_threshold(kn_onnx_input(call, 0), kn_onnx_float(call, "alpha", 1), 0);
}

static kn_tensor hardmax(kn_tensor x, int axis) {
    const kn_tensor best = kn_argmax(x, axis, &(kn_reduce_options){.keep_dims = true});
    const kn_tensor positions =
        kn_positions(kn_tensor_device(x).id, kn_tensor_rank(x), axis, kn_tensor_size(x, axis));
    return kn_cast(kn_equal(positions, best), kn_tensor_dtype(x));
}

/* Before opset 13, `axis` and all axes after it count as one. */
kn_tensor kn_onnx_along_axis(kn_onnx_call *call, kn_tensor x,
                             kn_tensor (*function)(kn_tensor, int)) {
    const kn_shape shape = kn_tensor_shape(x);
    if (shape.rank < 0) return x;
    const int axis =
        kn_onnx_axis(call, kn_onnx_int(call, "axis", call->opset < 13 ? 1 : -1), shape.rank);
    if (call->error || !kn_shape_count(shape)) return x;
    if (call->opset >= 13 || axis == shape.rank - 1) return function(x, axis);
    return kn_reshape(function(kn_flatten(x, axis, -1), axis), shape);
}

enum { SOFTMAX, LOG_SOFTMAX, HARDMAX };

static kn_tensor along_axis(kn_onnx_call *call) {
    static kn_tensor (*const functions[])(kn_tensor, int) = {
        [SOFTMAX] = kn_softmax, [LOG_SOFTMAX] = kn_log_softmax, [HARDMAX] = hardmax};
    return kn_onnx_along_axis(call, kn_onnx_input(call, 0), functions[kn_onnx_row(call)->variant]);
}

const kn_onnx_operator kn_onnx_activation_operators[] = {
    {"Celu", 12, .run = celu},
    {"Elu", 6, .run = elu},
    {"Gelu", 20, .run = gelu},
    {"HardSigmoid", 6, .run = hard_sigmoid},
    {"HardSwish", 14, plain, .unary = kn_hardswish},
    {"LeakyRelu", 6, .run = leaky_relu},
    {"Mish", 18, plain, .unary = kn_mish},
    {"PRelu", 7, .run = prelu},
    {"Relu", 6, plain, .unary = kn_relu},
    {"Selu", 6, .run = selu},
    {"Shrink", 9, .run = shrink},
    {"Sigmoid", 6, plain, .unary = kn_sigmoid},
    {"Softmax", 1, along_axis, .variant = SOFTMAX},
    {"LogSoftmax", 1, along_axis, .variant = LOG_SOFTMAX},
    {"Hardmax", 1, along_axis, .variant = HARDMAX},
    {"Softplus", 1, plain, .unary = kn_softplus},
    {"Softsign", 1, plain, .unary = kn_softsign},
    {"Swish", 24, .run = swish},
    {"ThresholdedRelu", 10, .run = thresholded_relu},
    {0},
};
