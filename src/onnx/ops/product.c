/* ONNX's MatMul and Gemm, on Kiln's matmul and linear. */
#include "onnx/run/operator.h"

static kn_tensor matmul(kn_onnx_call *call) {
    return kn_matmul(kn_onnx_input(call, 0), kn_onnx_input(call, 1));
}

static kn_tensor scaled(kn_tensor x, double factor) {
    return factor == 1 ? x : kn_mul_scalar(x, factor);
}

static kn_tensor gemm(kn_onnx_call *call) {
    kn_tensor a = kn_onnx_input(call, 0), b = kn_onnx_input(call, 1);
    const kn_shape a_shape = kn_onnx_input_shape(call, 0), b_shape = kn_onnx_input_shape(call, 1);
    if ((call->opset < 29 ? a_shape.rank != 2 : a_shape.rank < 1) || b_shape.rank != 2) {
        return kn_onnx_invalid(call, "it needs two matrices, not %s and %s", KN_SHAPE_TEXT(a_shape),
                               KN_SHAPE_TEXT(b_shape));
    }
    if (kn_onnx_int(call, "transA", 0) && a_shape.rank > 1) a = kn_transpose(a, -2, -1);
    const kn_tensor product =
        kn_onnx_int(call, "transB", 0) ? kn_linear(a, b, KN_ABSENT) : kn_matmul(a, b);
    const double beta = kn_onnx_float(call, "beta", 1);
    kn_tensor result = scaled(product, kn_onnx_float(call, "alpha", 1));
    if (kn_onnx_has_input(call, 2) && beta != 0)
        result = kn_add(result, scaled(kn_onnx_input(call, 2), beta));
    return kn_tensor_status(product) == KN_OK ? kn_cast(result, kn_tensor_dtype(product)) : product;
}

const kn_onnx_operator kn_onnx_product_operators[] = {
    {"Gemm", 7, .run = gemm},
    {"MatMul", 1, .run = matmul},
    {0},
};
