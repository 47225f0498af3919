/* ONNX's quantization operators. */
#include "onnx/ops/nn/sliding.h"
#include "ops/linalg/integer_product.h"

#include <math.h>

/* A scale or a zero point, shaped to broadcast to `shape`: per tensor, per position along `axis`,
 * or per block along it. */
static kn_tensor spread(kn_onnx_call *call, int index, const kn_shape *shape, int64_t axis,
                        int64_t block) {
    const kn_shape own = kn_onnx_input_shape(call, index);
    if (own.rank <= 1 && kn_shape_count(own) == 1)
        return kn_reshape(kn_onnx_input(call, index), KN_SCALAR_SHAPE);
    const int along = kn_onnx_axis(call, axis, shape->rank);
    if (call->error) return kn_onnx_failed(call);
    const int64_t size = shape->dims[along];
    if (!block) {
        return kn_reshape(kn_onnx_shaped_input(call, index, KN_SHAPE(size)),
                          kn_onnx_along(shape->rank, along, size));
    }
    kn_shape blocks = *shape;
    blocks.dims[along] = kn_ceil_div(size, block);
    const kn_tensor each = kn_onnx_shaped_input(call, index, blocks);
    return kn_narrow(kn_repeat_interleave(each, along, KN_MIN(block, size)), along, 0, size);
}

/* The scale (input 1) or zero point (input 2) of QuantizeLinear and DequantizeLinear. */
static kn_tensor linear_setting(kn_onnx_call *call, int index) {
    const kn_shape shape = kn_onnx_input_shape(call, 0);
    return spread(call, index, &shape, kn_onnx_int(call, "axis", 1),
                  kn_onnx_bounded(call, "block_size", 0, 0, INT32_MAX));
}

typedef struct integer_type {
    kn_dtype dtype;
    int bits; /* if fewer than the type has */
} integer_type;

static integer_type type_of_input(kn_onnx_call *call, int index) {
    const kn_onnx_value *value = kn_onnx_input_value(call, index);
    return (integer_type){kn_tensor_dtype(kn_onnx_integer_input(call, index)), value->packed_bits};
}

/* Rounds `steps`, which is x / scale, adds the zero point if there is one, and saturates. */
static kn_tensor saturated(kn_tensor steps, kn_tensor zero, integer_type type) {
    const kn_onnx_range range = kn_onnx_range_of(type.dtype, type.bits);
    kn_tensor y = kn_round(kn_cast(steps, KN_F32));
    if (!kn_is_absent(zero)) y = kn_add(y, zero);
    return kn_cast(kn_clamp(y, range.low, range.high), type.dtype);
}

static integer_type quantized_type(kn_onnx_call *call) {
    if (kn_onnx_has_input(call, 2)) return type_of_input(call, 2);
    switch (kn_onnx_int(call, "output_dtype", 0)) {
    case 0: return (integer_type){KN_U8, 0};
    case KN_ONNX_UINT4: return (integer_type){KN_U8, 4};
    case KN_ONNX_INT4: return (integer_type){KN_I8, 4};
    case KN_ONNX_UINT2: return (integer_type){KN_U8, 2};
    case KN_ONNX_INT2: return (integer_type){KN_I8, 2};
    default: return (integer_type){kn_onnx_dtype(call, "output_dtype", KN_U8), 0};
    }
}

/* An attribute that names a floating-point type, where 0 stands for that of the scale. */
static kn_dtype floating_type(kn_onnx_call *call, const char *name, kn_tensor scale) {
    const kn_dtype usual = kn_floating_dtype(kn_tensor_dtype(scale));
    const kn_dtype dtype = kn_onnx_int(call, name, 0) ? kn_onnx_dtype(call, name, usual) : usual;
    if (!kn_dtype_is_float(dtype)) kn_onnx_invalid(call, "%s is not floating-point", name);
    return dtype;
}

static kn_tensor quantize_linear(kn_onnx_call *call) {
    const integer_type type = quantized_type(call);
    if (!kn_dtype_is_integer(type.dtype) || kn_dtype_size(type.dtype) > 2)
        return kn_onnx_invalid(call, "it cannot give %s", kn_dtype_name(type.dtype));
    const kn_tensor scale = linear_setting(call, 1);
    const kn_dtype precision = floating_type(call, "precision", scale);
    return saturated(kn_div(kn_cast(kn_onnx_input(call, 0), precision), kn_cast(scale, precision)),
                     kn_onnx_has_input(call, 2) ? linear_setting(call, 2) : KN_ABSENT, type);
}

static kn_tensor dequantize_linear(kn_onnx_call *call) {
    const kn_tensor scale = linear_setting(call, 1);
    kn_tensor x = kn_cast(kn_onnx_integer_input(call, 0), KN_F32);
    if (kn_onnx_has_input(call, 2)) x = kn_sub(x, linear_setting(call, 2));
    return kn_cast(kn_mul(x, kn_cast(scale, KN_F32)), floating_type(call, "output_dtype", scale));
}

static kn_tensor dynamic_quantize_linear(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_floating_input(call, 0);
    const kn_tensor low = kn_clamp(kn_min_all(x), -INFINITY, 0);
    const kn_tensor span = kn_sub(kn_clamp(kn_max_all(x), 0, INFINITY), low);
    const kn_tensor scale =
        kn_div(kn_masked_fill(span, kn_equal_scalar(span, 0), 1), kn_number_like(span, UINT8_MAX));
    const integer_type type = {KN_U8, 0};
    const kn_tensor zero = saturated(kn_div(kn_neg(low), scale), KN_ABSENT, type);
    kn_onnx_set_output(call, 1, scale);
    kn_onnx_set_output(call, 2, zero);
    return saturated(kn_div(x, scale), zero, type);
}

/* One operand of a matmul or convolution: its input index, and that of its zero point. */
typedef struct factor_inputs {
    int index, zero;
    int axis; /* along which its scale and zero point may vary */
} factor_inputs;

static kn_tensor setting_of(kn_onnx_call *call, const factor_inputs *o, int index) {
    kn_shape shape = kn_onnx_input_shape(call, o->index);
    const kn_shape own = kn_onnx_input_shape(call, index);
    if (own.rank < 2 || o->axis >= 0) return spread(call, index, &shape, o->axis, 0);
    /* A batch of matrices may have one for each row, or column, of each. */
    if (shape.rank >= 2) shape.dims[shape.rank - 3 - o->axis] = 1;
    return kn_onnx_shaped_input(call, index, shape);
}

static kn_tensor zero_of(kn_onnx_call *call, const factor_inputs *o) {
    return kn_onnx_has_input(call, o->zero) ? setting_of(call, o, o->zero) : KN_ABSENT;
}

static bool convolves(const kn_onnx_call *call) {
    return kn_onnx_row(call)->variant;
}

static kn_tensor product(kn_onnx_call *call, const factor_inputs *a, const factor_inputs *b) {
    const kn_tensor left = kn_onnx_integer_input(call, a->index), left_zero = zero_of(call, a);
    const kn_tensor right = kn_onnx_integer_input(call, b->index), right_zero = zero_of(call, b);
    if (call->error) return kn_onnx_failed(call);
    return convolves(call) ? kn_onnx_convolve_integers(call, left, left_zero, right, right_zero)
                           : kn_integer_matmul(left, left_zero, right, right_zero);
}

/* ConvInteger and MatMulInteger. */
static kn_tensor integer_product(kn_onnx_call *call) {
    const bool is_conv = convolves(call);
    return product(call, &(factor_inputs){0, 2, is_conv ? 0 : -2},
                   &(factor_inputs){1, 3, is_conv ? 0 : -1});
}

/* QLinearConv and QLinearMatMul. */
static kn_tensor linear_product(kn_onnx_call *call) {
    const bool is_conv = convolves(call);
    const factor_inputs a = {0, 2, is_conv ? 0 : -2}, b = {3, 5, is_conv ? 0 : -1};
    kn_tensor y = product(call, &a, &b);
    const kn_shape shape = kn_tensor_shape(y);
    if (shape.rank < 0) return y;
    const kn_tensor b_scale = is_conv ? spread(call, 4, &shape, 1, 0) : setting_of(call, &b, 4);
    const kn_tensor scale =
        kn_div(kn_mul(kn_cast(setting_of(call, &a, 1), KN_F32), kn_cast(b_scale, KN_F32)),
               kn_cast(spread(call, 6, &shape, a.axis, 0), KN_F32));
    if (kn_onnx_has_input(call, 8)) y = kn_add(y, spread(call, 8, &shape, 1, 0));
    return saturated(kn_mul(kn_cast(y, KN_F32), kn_expand(scale, shape)),
                     spread(call, 7, &shape, a.axis, 0), type_of_input(call, 7));
}

#define SCALES (KN_INPUT(1) | KN_INPUT(4) | KN_INPUT(6))
#define FLOAT_LIMIT "Floating-point types of 8 or 4 bits."

const kn_onnx_operator kn_onnx_quantized_operators[] = {
    {"QuantizeLinear", 10, .run = quantize_linear, .settings = KN_INPUT(1), .limits = FLOAT_LIMIT},
    {"DequantizeLinear", 10, .run = dequantize_linear, .settings = KN_INPUT(1),
     .limits = FLOAT_LIMIT},
    {"DynamicQuantizeLinear", 11, .run = dynamic_quantize_linear},
    {"MatMulInteger", 10, .run = integer_product, .limits = "Sums of more than 65793 terms."},
    {"ConvInteger", 10, .run = integer_product,
     .limits = "Sums of more than 65793 terms. " KN_ONNX_SPATIAL_LIMIT, .variant = 1},
    {"QLinearMatMul", 10, .run = linear_product, .settings = SCALES, .limits = FLOAT_LIMIT},
    {"QLinearConv", 10, .run = linear_product, .settings = SCALES, .limits = KN_ONNX_SPATIAL_LIMIT,
     .variant = 1},
    {0}};
