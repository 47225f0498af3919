/* Matmuls and convolutions of 8-bit integers. The operators differ only in which scales and biases
 * they have, and in the order of their inputs; all that follows the exact sums is an epilogue. */
#include "onnx/ops/nn/sliding.h"
#include "onnx/ops/quantized/quantized.h"
#include "ops/linalg/integer_product.h"

#include <limits.h>

/* LINEAR is a matmul by the transpose of a matrix. */
typedef enum product_kind { MATMUL, CONV, GEMM, LINEAR } product_kind;

#define NONE INT_MAX

/* The index of each input. Where `a` has no scale but `b` has, it is quantized as it comes. */
typedef struct signature {
    product_kind kind;
    int a, a_scale, a_zero, b, b_scale, b_zero, y_scale, y_zero, bias, float_bias;
} signature;

enum {
    MATMUL_INTEGER,
    CONV_INTEGER,
    QLINEAR_MATMUL,
    QLINEAR_CONV,
    QGEMM,
    TO_FLOAT,
    DYNAMIC,
    PROJECTION,
    QDQ_MATMUL,
    QDQ_CONV,
    QDQ_GEMM,
    QDQ_LINEAR
};

static const signature signatures[] = {
    [MATMUL_INTEGER] = {MATMUL, 0, NONE, 2, 1, NONE, 3, NONE, NONE, NONE, NONE},
    [CONV_INTEGER] = {CONV, 0, NONE, 2, 1, NONE, 3, NONE, NONE, NONE, NONE},
    [QLINEAR_MATMUL] = {MATMUL, 0, 1, 2, 3, 4, 5, 6, 7, NONE, NONE},
    [QLINEAR_CONV] = {CONV, 0, 1, 2, 3, 4, 5, 6, 7, 8, NONE},
    [QGEMM] = {GEMM, 0, 1, 2, 3, 4, 5, 7, 8, 6, NONE},
    [TO_FLOAT] = {MATMUL, 0, 2, 4, 1, 3, 5, NONE, NONE, NONE, 6},
    [DYNAMIC] = {MATMUL, 0, NONE, NONE, 1, 2, 3, NONE, NONE, NONE, 4},
    [PROJECTION] = {MATMUL, 0, 3, 6, 1, 4, 7, NONE, NONE, NONE, NONE},
    [QDQ_MATMUL] = {MATMUL, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9},
    [QDQ_CONV] = {CONV, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9},
    [QDQ_GEMM] = {GEMM, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9},
    [QDQ_LINEAR] = {LINEAR, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9}};

static const signature *signature_of(const kn_onnx_call *call) {
    return &signatures[kn_onnx_row(call)->variant];
}

/* A setting of each row (axis -2) or column (-1) of a matrix, or of each in a batch of them. */
static kn_tensor for_matrix(kn_onnx_call *call, kn_tensor setting, kn_tensor matrix, int axis) {
    kn_shape shape = kn_tensor_shape(matrix);
    const kn_shape own = kn_tensor_shape(setting);
    if (shape.rank < 0) return matrix;
    if (own.rank < 2) return kn_onnx_spread(call, setting, &(kn_onnx_granularity){shape, axis, 0});
    if (shape.rank >= 2) shape.dims[shape.rank - 3 - axis] = 1;
    if (kn_shape_equal(own, shape)) return setting;
    return kn_onnx_invalid(call, "a scale or zero point has shape %s, but must have %s",
                           KN_SHAPE_TEXT(own), KN_SHAPE_TEXT(shape));
}

/* A setting of each position along `axis` of `x`. */
static kn_tensor along(kn_onnx_call *call, kn_tensor setting, kn_tensor x, int axis) {
    if (kn_tensor_status(x) != KN_OK) return x;
    return kn_onnx_spread(call, setting, &(kn_onnx_granularity){kn_tensor_shape(x), axis, 0});
}

/* An operand without its scale. `axis` is where its zero point may vary. */
static kn_onnx_affine factor(kn_onnx_call *call, const signature *s, int index, int zero,
                             const char *transposes, int axis) {
    kn_onnx_affine x = {.values = kn_onnx_integer_input(call, index)};
    if (s->kind == GEMM) kn_onnx_ranked_shape(call, index, 2, 2);
    if (s->kind == GEMM ? kn_onnx_int(call, transposes, 0) : s->kind == LINEAR && index == s->b)
        x.values = kn_transpose(x.values, 0, 1);
    if (!kn_onnx_has_input(call, zero)) return x;
    const kn_tensor given = kn_onnx_input(call, zero);
    x.zero =
        s->kind == CONV ? along(call, given, x.values, 0) : for_matrix(call, given, x.values, axis);
    if (kn_onnx_is_known_zero(kn_onnx_input_value(call, zero))) x.zero = KN_ABSENT;
    return x;
}

static bool is_single(const kn_onnx_call *call, int index) {
    const kn_onnx_value *value = kn_onnx_input_value(call, index);
    return !value->kind || (value->count == 1 && value->shape.rank <= 1);
}

/* What the sums are multiplied by, in the shape of b's scale; absent if other scales vary too. */
static kn_tensor merged_scales(kn_onnx_call *call, const signature *s) {
    if (s->a_scale == NONE || !is_single(call, s->a_scale) || !is_single(call, s->y_scale))
        return KN_ABSENT;
    kn_tensor a_scale = kn_onnx_scale(call, s->a_scale, NULL);
    if (s->kind == GEMM) a_scale = kn_mul_scalar(a_scale, kn_onnx_float(call, "alpha", 1));
    const kn_tensor both = kn_mul(a_scale, kn_cast(kn_onnx_input(call, s->b_scale), KN_F32));
    return kn_onnx_has_input(call, s->y_scale) ? kn_div(both, kn_onnx_scale(call, s->y_scale, NULL))
                                               : both;
}

static void prepare_scales(kn_onnx_call *call, kn_tensor *results) {
    results[0] = merged_scales(call, signature_of(call));
}

/* For a matmul whose rows have scales of their own, or whose `a` was quantized here. */
static kn_tensor scales_of_rows(kn_onnx_call *call, const signature *s, const kn_onnx_affine *a,
                                kn_tensor b, kn_tensor y) {
    if (s->kind != MATMUL) return kn_onnx_invalid(call, "only the weight may have several scales");
    const kn_tensor a_scale =
        s->a_scale == NONE ? a->scale
                           : for_matrix(call, kn_onnx_input(call, s->a_scale), a->values, -2);
    const kn_tensor b_scale = for_matrix(call, kn_onnx_input(call, s->b_scale), b, -1);
    const kn_tensor both = kn_mul(kn_cast(a_scale, KN_F32), kn_cast(b_scale, KN_F32));
    if (!kn_onnx_has_input(call, s->y_scale)) return both;
    return kn_div(both, kn_cast(along(call, kn_onnx_input(call, s->y_scale), y, -2), KN_F32));
}

static kn_tensor with_bias(kn_onnx_call *call, const signature *s, kn_tensor y, int index) {
    if (!kn_onnx_has_input(call, index) || kn_tensor_status(y) != KN_OK) return y;
    const kn_tensor bias = index == s->bias ? kn_cast(kn_onnx_integer_input(call, index), KN_I32)
                                            : kn_onnx_floating_input(call, index);
    return kn_add(y,
                  s->kind == CONV ? along(call, bias, y, 1) : kn_expand(bias, kn_tensor_shape(y)));
}

/* `merged` is what merged_scales gave. */
static kn_tensor multiply(kn_onnx_call *call, const signature *s, kn_tensor merged) {
    const kn_onnx_affine a = s == &signatures[DYNAMIC]
                                 ? kn_onnx_quantize_dynamically(kn_onnx_floating_input(call, s->a))
                                 : factor(call, s, s->a, s->a_zero, "transA", -2);
    const kn_onnx_affine b = factor(call, s, s->b, s->b_zero, "transB", -1);
    if (call->error) return kn_onnx_failed(call);
    kn_tensor y = s->kind == CONV
                      ? kn_onnx_convolve_integers(call, a.values, a.zero, b.values, b.zero)
                      : kn_integer_matmul(a.values, a.zero, b.values, b.zero);
    const kn_shape shape = kn_tensor_shape(y);
    if (s->b_scale == NONE || shape.rank < 0) return y;
    const kn_tensor scale = kn_is_absent(merged) ? scales_of_rows(call, s, &a, b.values, y)
                            : s->kind == CONV    ? along(call, merged, y, 1)
                                                 : for_matrix(call, merged, b.values, -1);
    y = kn_mul(kn_cast(with_bias(call, s, y, s->bias), KN_F32), kn_expand(scale, shape));
    y = with_bias(call, s, y, s->float_bias);
    if (!kn_onnx_has_input(call, s->y_scale)) return y;
    const kn_onnx_granularity rows = {shape, s->kind == CONV ? 0 : -2, 0};
    return kn_onnx_quantized_result(call, y, s->y_zero, &rows,
                                    kn_onnx_integer_type_of(call, s->y_zero));
}

static kn_tensor product(kn_onnx_call *call) {
    const signature *s = signature_of(call);
    kn_tensor prepared[KN_ONNX_PREPARED] = {{0}};
    if (kn_onnx_row(call)->prepare) kn_onnx_prepared(call, prepared);
    return multiply(call, s, prepared[0]);
}

/* The standard's operators always quantize their result. */
static kn_tensor linear_product(kn_onnx_call *call) {
    kn_onnx_operand(call, KN_QDQ_Y_SCALE);
    return product(call);
}

static kn_tensor product_to_float(kn_onnx_call *call) {
    const kn_dtype dtype = kn_onnx_operand(call, signatures[TO_FLOAT].a_scale)->dtype;
    return kn_cast(product(call), kn_floating_dtype(dtype));
}

kn_tensor kn_onnx_quantized_projection(kn_onnx_call *call) {
    const signature *s = &signatures[PROJECTION];
    return multiply(call, s, merged_scales(call, s));
}

#define SCALES(inputs) .settings = (inputs), .prepared_from = (inputs), .prepare = prepare_scales
#define LINEAR_SCALES SCALES(KN_INPUT(1) | KN_INPUT(4) | KN_INPUT(6))
#define TERMS_LIMIT "Sums of more than 65793 terms."

const kn_onnx_operator kn_onnx_integer_conv = {"integer Conv", .run = product, LINEAR_SCALES,
                                               .variant = QDQ_CONV},
                       kn_onnx_integer_matmul = {"integer MatMul", .run = product, LINEAR_SCALES,
                                                 .variant = QDQ_MATMUL},
                       kn_onnx_integer_gemm = {"integer Gemm", .run = product, LINEAR_SCALES,
                                               .variant = QDQ_GEMM},
                       kn_onnx_integer_linear = {"integer MatMul", .run = product, LINEAR_SCALES,
                                                 .variant = QDQ_LINEAR};

const kn_onnx_operator kn_onnx_integer_product_operators[] = {
    {"MatMulInteger", 10, .run = product, .limits = TERMS_LIMIT, .variant = MATMUL_INTEGER},
    {"ConvInteger", 10, .run = product, .limits = TERMS_LIMIT " " KN_ONNX_SPATIAL_LIMIT,
     .variant = CONV_INTEGER},
    {"QLinearMatMul", 10, .run = linear_product, LINEAR_SCALES,
     .limits = TERMS_LIMIT " Floating-point types of 8 or 4 bits.", .variant = QLINEAR_MATMUL},
    {"QLinearConv", 10, .run = linear_product, LINEAR_SCALES,
     .limits = TERMS_LIMIT " " KN_ONNX_SPATIAL_LIMIT, .variant = QLINEAR_CONV},
    {KN_MICROSOFT "QGemm", 1, .run = product, SCALES(KN_INPUT(1) | KN_INPUT(4) | KN_INPUT(7)),
     .limits = TERMS_LIMIT, .variant = QGEMM},
    {KN_MICROSOFT "MatMulIntegerToFloat", 1, .run = product_to_float,
     SCALES(KN_INPUT(2) | KN_INPUT(3)), .limits = TERMS_LIMIT, .variant = TO_FLOAT},
    {KN_MICROSOFT "DynamicQuantizeMatMul", 1, .run = product, .settings = KN_INPUT(2),
     .limits = TERMS_LIMIT, .variant = DYNAMIC},
    {0}};
