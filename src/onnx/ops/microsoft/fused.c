/* ONNX Runtime's products and activations that stand for a few standard operators. */
#include "onnx/ops/nn/named_activation.h"
#include "onnx/run/checked.h"
#include "weights/weights.h"

/* Gelu, and BiasGelu and FastGelu, which first add a vector. */
static kn_tensor gelu(kn_onnx_call *call) {
    kn_tensor x = kn_onnx_floating_input(call, 0);
    if (kn_onnx_has_input(call, 1)) {
        const kn_shape shape = kn_onnx_ranked_shape(call, 0, 1, KN_MAX_RANK);
        x = kn_add(x, kn_onnx_shaped_input(call, 1, KN_SHAPE(shape.dims[shape.rank - 1])));
    }
    return kn_onnx_row(call)->unary(x);
}

static kn_tensor quick_gelu(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_floating_input(call, 0);
    return kn_mul(x, kn_sigmoid(kn_mul_scalar(x, kn_onnx_float(call, "alpha", 1.702F))));
}

static kn_tensor factor(kn_onnx_call *call, int index, const char *transposes, const char *moves) {
    kn_tensor x = kn_onnx_input(call, index);
    if (kn_onnx_flag(call, moves, false)) {
        kn_onnx_ranked_shape(call, index, 3, KN_MAX_RANK);
        x = kn_movedim(x, 0, -2);
    }
    return kn_onnx_flag(call, transposes, false) && kn_tensor_rank(x) > 1 ? kn_transpose(x, -2, -1)
                                                                          : x;
}

static kn_tensor fused_matmul(kn_onnx_call *call) {
    const kn_tensor y = kn_matmul(factor(call, 0, "transA", "transBatchA"),
                                  factor(call, 1, "transB", "transBatchB"));
    const double alpha = kn_onnx_float(call, "alpha", 1);
    return alpha == 1 ? y : kn_mul_scalar(y, alpha);
}

/* `parameters` are alpha and beta, or Clip's limits; those that are left out have their defaults.
 */
static kn_tensor activated(kn_onnx_call *call, kn_tensor x, kn_onnx_floats parameters) {
    const char *name = kn_onnx_string(call, "activation", "");
    if (!*name) return x;
    if (strcmp(name, "Clip") == 0) {
        if (parameters.count != 2) return kn_onnx_invalid(call, "Clip needs 2 parameters");
        return kn_clamp(x, parameters.items[0], parameters.items[1]);
    }
    const kn_onnx_activation *found = kn_onnx_find_activation(name);
    if (!found) return kn_onnx_unsupported(call, "the activation \"%s\"", KN_PRINTABLE(name));
    kn_onnx_activation f = *found;
    if (parameters.count > 0) f.alpha = parameters.items[0];
    if (parameters.count > 1) f.beta = parameters.items[1];
    return kn_onnx_activate(&f, x);
}

static kn_tensor product_of_three(kn_onnx_call *call, const char *name) {
    const kn_tensor inputs[] = {kn_onnx_input(call, 0), kn_onnx_input(call, 1),
                                kn_onnx_optional_input(call, 2)};
    return kn_onnx_apply(call, name, 21, inputs, KN_COUNT_OF(inputs));
}

static kn_tensor fused_conv(kn_onnx_call *call) {
    kn_tensor y = product_of_three(call, "Conv");
    if (kn_onnx_has_input(call, 3) && kn_tensor_status(y) == KN_OK)
        y = kn_add(y, kn_onnx_shaped_input(call, 3, kn_tensor_shape(y)));
    return activated(call, y, kn_onnx_float_list(call, "activation_params"));
}

static kn_tensor fused_gemm(kn_onnx_call *call) {
    const kn_onnx_activation *usual =
        kn_onnx_find_activation(kn_onnx_string(call, "activation", ""));
    const double parameters[] = {kn_onnx_float(call, "activation_alpha", usual ? usual->alpha : 0),
                                 kn_onnx_float(call, "activation_beta", usual ? usual->beta : 0)};
    return activated(call, product_of_three(call, "Gemm"),
                     (kn_onnx_floats){parameters, usual ? KN_COUNT_OF(parameters) : 0});
}

const kn_onnx_operator kn_onnx_microsoft_fused_operators[] = {
    {KN_MICROSOFT "Gelu", 1, gelu, .unary = kn_gelu},
    {KN_MICROSOFT "BiasGelu", 1, gelu, .unary = kn_gelu},
    {KN_MICROSOFT "FastGelu", 1, gelu, .unary = kn_gelu_tanh},
    {KN_MICROSOFT "QuickGelu", 1, .run = quick_gelu},
    {KN_MICROSOFT "FusedMatMul", 1, .run = fused_matmul},
    {KN_MICROSOFT "FusedConv", 1, .run = fused_conv, .limits = "More than 3 spatial axes."},
    {KN_MICROSOFT "FusedGemm", 1, .run = fused_gemm, .limits = "Selu and ParametricSoftplus."},
    {0}};
