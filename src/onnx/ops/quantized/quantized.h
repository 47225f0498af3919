/* What the quantized operators share: scales and zero points, and rounding to integers and back. */
#ifndef KILN_ONNX_OPS_QUANTIZED_QUANTIZED_H
#define KILN_ONNX_OPS_QUANTIZED_QUANTIZED_H

#include "onnx/run/checked.h"
#include "onnx/run/run.h"

/* Where a scale or a zero point varies in a tensor of `shape`: along `axis`, at each position or,
 * unless `block` is 0, for each block of so many. One number serves the whole tensor. */
typedef struct kn_onnx_granularity {
    kn_shape shape;
    int64_t axis, block;
} kn_onnx_granularity;

/* A scale or a zero point, shaped to broadcast to its tensor. With NULL it must be one number. */
kn_tensor kn_onnx_spread(kn_onnx_call *call, kn_tensor setting, const kn_onnx_granularity *over);

/* The same for an input, in f32. A zero point is absent if it is omitted or known to be 0. */
kn_tensor kn_onnx_scale(kn_onnx_call *call, int index, const kn_onnx_granularity *over);
kn_tensor kn_onnx_zero_point(kn_onnx_call *call, int index, const kn_onnx_granularity *over);

/* Whether the host knows, without a wait, that these integers are all 0. */
bool kn_onnx_is_known_zero(const kn_onnx_value *value);

typedef struct kn_onnx_integer_type {
    kn_dtype dtype;
    int bits; /* if fewer than the type has */
} kn_onnx_integer_type;

/* That of an input, which must hold integers of at most 16 bits. */
kn_onnx_integer_type kn_onnx_integer_type_of(kn_onnx_call *call, int index);

/* Rounds `steps`, which is x / scale, adds the zero point if there is one, and saturates. */
kn_tensor kn_onnx_saturated(kn_tensor steps, kn_tensor zero, kn_onnx_integer_type type);

/* The same with input `zero` as the zero point, as the call's output 0: see `gives_steps`. */
kn_tensor kn_onnx_quantized_result(kn_onnx_call *call, kn_tensor steps, int zero,
                                   const kn_onnx_granularity *over, kn_onnx_integer_type type);

/* Integers that stand for (values - zero) * scale. The zero point may be absent. */
typedef struct kn_onnx_affine {
    kn_tensor values, scale, zero;
} kn_onnx_affine;

/* In f32. */
kn_tensor kn_onnx_dequantized(kn_onnx_affine x);

/* The same for an input with one scale and one zero point. */
kn_tensor kn_onnx_dequantized_input(kn_onnx_call *call, int index, int scale, int zero);

/* As u8 over the range of `x` and 0, as DynamicQuantizeLinear does. */
kn_onnx_affine kn_onnx_quantize_dynamically(kn_tensor x);

/* product.c: the f32 product of input 0 and the weight of QAttention. */
kn_tensor kn_onnx_quantized_projection(kn_onnx_call *call);

/* product.c: Conv, MatMul and Gemm of two DequantizeLinear, with the product's attributes, and
 * as `linear` a MatMul by the Transpose of one. The result is in f32, or quantized if it has a
 * scale. A bias is i32, in steps of the two scales' product, or else floating-point. */
enum {
    KN_QDQ_X,
    KN_QDQ_X_SCALE,
    KN_QDQ_X_ZERO,
    KN_QDQ_WEIGHT,
    KN_QDQ_WEIGHT_SCALE,
    KN_QDQ_WEIGHT_ZERO,
    KN_QDQ_Y_SCALE,
    KN_QDQ_Y_ZERO,
    KN_QDQ_BIAS,
    KN_QDQ_FLOAT_BIAS,
    KN_QDQ_INPUTS
};
extern const kn_onnx_operator kn_onnx_integer_conv, kn_onnx_integer_matmul, kn_onnx_integer_gemm,
    kn_onnx_integer_linear;

/* blocks.c: the integers [rows, columns] of a weight that was loaded as words, or of some of its
 * rows, in f32. */
kn_tensor kn_onnx_integers_in_words(const kn_onnx_value *weight, kn_tensor words);

/* blocks.c: MatMul by the DequantizeLinear of such a weight. It has the first factor, and then the
 * inputs and the attributes of the DequantizeLinear. */
extern const kn_onnx_operator kn_onnx_blocked_matmul;

#endif
