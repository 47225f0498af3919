/* QuantizeLinear and DequantizeLinear, and ONNX Runtime's QLinear operators, each of which is a
 * floating-point operator between those two. */
#include "onnx/ops/quantized/quantized.h"

static kn_onnx_granularity granularity_of(kn_onnx_call *call, kn_tensor x) {
    if (kn_tensor_status(x) != KN_OK) kn_onnx_failed(call);
    return (kn_onnx_granularity){kn_tensor_shape(x), kn_onnx_int(call, "axis", 1),
                                 kn_onnx_bounded(call, "block_size", 0, 0, INT32_MAX)};
}

static kn_onnx_integer_type quantized_type(kn_onnx_call *call) {
    if (kn_onnx_has_input(call, 2)) return kn_onnx_integer_type_of(call, 2);
    switch (kn_onnx_int(call, "output_dtype", 0)) {
    case 0: return (kn_onnx_integer_type){KN_U8, 0};
    case KN_ONNX_UINT4: return (kn_onnx_integer_type){KN_U8, 4};
    case KN_ONNX_INT4: return (kn_onnx_integer_type){KN_I8, 4};
    case KN_ONNX_UINT2: return (kn_onnx_integer_type){KN_U8, 2};
    case KN_ONNX_INT2: return (kn_onnx_integer_type){KN_I8, 2};
    default: return (kn_onnx_integer_type){kn_onnx_dtype(call, "output_dtype", KN_U8), 0};
    }
}

/* An attribute that names a floating-point type, where 0 stands for that of the scale. */
static kn_dtype floating_type(kn_onnx_call *call, const char *name) {
    const kn_dtype usual = kn_floating_dtype(kn_onnx_operand(call, 1)->dtype);
    const kn_dtype dtype = kn_onnx_int(call, name, 0) ? kn_onnx_dtype(call, name, usual) : usual;
    if (!kn_dtype_is_float(dtype)) kn_onnx_invalid(call, "%s is not floating-point", name);
    return dtype;
}

static kn_tensor quantize_linear(kn_onnx_call *call) {
    const kn_onnx_integer_type type = quantized_type(call);
    if (!kn_dtype_is_integer(type.dtype) || kn_dtype_size(type.dtype) > 2)
        return kn_onnx_invalid(call, "it cannot give %s", kn_dtype_name(type.dtype));
    const kn_onnx_granularity over = granularity_of(call, kn_onnx_input(call, 0));
    const kn_dtype precision = floating_type(call, "precision");
    const kn_tensor steps = kn_div(kn_cast(kn_onnx_input(call, 0), precision),
                                   kn_cast(kn_onnx_scale(call, 1, &over), precision));
    return kn_onnx_quantized_result(call, steps, 2, &over, type);
}

static kn_tensor dequantize_linear(kn_onnx_call *call) {
    const kn_onnx_value *given = kn_onnx_operand(call, 0);
    kn_tensor values = kn_onnx_integer_input(call, 0);
    if (given->word_bits) values = kn_transpose(kn_onnx_integers_in_words(given, values), 0, 1);
    const kn_onnx_granularity over = granularity_of(call, values);
    const kn_onnx_affine x = {values, kn_onnx_scale(call, 1, &over),
                              kn_onnx_zero_point(call, 2, &over)};
    return kn_cast(kn_onnx_dequantized(x), floating_type(call, "output_dtype"));
}

static kn_tensor dynamic_quantize_linear(kn_onnx_call *call) {
    const kn_onnx_affine y = kn_onnx_quantize_dynamically(kn_onnx_floating_input(call, 0));
    kn_onnx_set_output(call, 1, y.scale);
    kn_onnx_set_output(call, 2, y.zero);
    return y.values;
}

/* A QLinear operator's operand is followed by its scale and its zero point. */
static kn_tensor operand(kn_onnx_call *call, int index) {
    return kn_onnx_dequantized_input(call, index, index + 1, index + 2);
}

/* In the type of input `like`, by the scale at `index` and the zero point after it. */
static kn_tensor requantized(kn_onnx_call *call, kn_tensor y, int index, int like) {
    return kn_onnx_saturated(kn_div(y, kn_onnx_scale(call, index, NULL)),
                             kn_onnx_zero_point(call, index + 1, NULL),
                             kn_onnx_integer_type_of(call, like));
}

static kn_tensor binary(kn_onnx_call *call) {
    return requantized(call, kn_onnx_row(call)->binary(operand(call, 0), operand(call, 3)), 6, 0);
}

/* Runs the operator whose name follows "QLinear". */
static kn_tensor unary(kn_onnx_call *call) {
    const char *name = kn_onnx_row(call)->name + strlen(KN_MICROSOFT "QLinear");
    const int64_t opset = kn_onnx_has(call, "axis")
                              ? kn_onnx_bounded(call, "opset", 0, 1, KN_ONNX_LAST_OPSET)
                              : KN_ONNX_LAST_OPSET;
    const bool has_channels_last = kn_onnx_flag(call, "channels_last", false);
    const kn_tensor x = has_channels_last ? kn_movedim(operand(call, 0), -1, 1) : operand(call, 0);
    const kn_tensor y = kn_onnx_apply(call, name, (int)opset, &x, 1);
    return requantized(call, has_channels_last ? kn_movedim(y, 1, -1) : y, 3, 0);
}

static kn_tensor concat(kn_onnx_call *call) {
    const int count = (call->input_count - 2) / 3;
    if (count < 1 || call->input_count % 3 != 2)
        return kn_onnx_invalid(call, "each operand needs a scale and a zero point");
    kn_tensor *parts = kn_onnx_scratch(call, (size_t)count, sizeof *parts);
    if (!parts) return kn_onnx_failed(call);
    for (int i = 0; i < count; i++) parts[i] = operand(call, 2 + 3 * i);
    return requantized(call, kn_onnx_apply(call, "Concat", KN_ONNX_LAST_OPSET, parts, count), 0, 2);
}

static kn_tensor where(kn_onnx_call *call) {
    return requantized(call, kn_where(kn_onnx_input(call, 0), operand(call, 1), operand(call, 4)),
                       7, 1);
}

#define FLOAT_LIMIT "Floating-point types of 8 or 4 bits."

const kn_onnx_operator kn_onnx_quantize_operators[] = {
    {"QuantizeLinear", 10, .run = quantize_linear, .settings = KN_INPUT(1), .limits = FLOAT_LIMIT},
    {"DequantizeLinear", 10, .run = dequantize_linear, .settings = KN_INPUT(1),
     .limits = FLOAT_LIMIT},
    {"DynamicQuantizeLinear", 11, .run = dynamic_quantize_linear},
    {KN_MICROSOFT "QuantizeLinear", 1, .run = quantize_linear, .settings = KN_INPUT(1)},
    {KN_MICROSOFT "DequantizeLinear", 1, .run = dequantize_linear, .settings = KN_INPUT(1)},
    {KN_MICROSOFT "QLinearAdd", 1, .run = binary, .binary = kn_add},
    {KN_MICROSOFT "QLinearMul", 1, .run = binary, .binary = kn_mul},
    {KN_MICROSOFT "QLinearAveragePool", 1, .run = unary},
    {KN_MICROSOFT "QLinearGlobalAveragePool", 1, .run = unary},
    {KN_MICROSOFT "QLinearLeakyRelu", 1, .run = unary},
    {KN_MICROSOFT "QLinearSigmoid", 1, .run = unary},
    {KN_MICROSOFT "QLinearSoftmax", 1, .run = unary},
    {KN_MICROSOFT "QLinearConcat", 1, .run = concat},
    {KN_MICROSOFT "QLinearWhere", 1, .run = where},
    {0}};
