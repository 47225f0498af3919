/* Finds the integer arithmetic of a model in the QDQ format, which writes each operator in floating
 * point between DequantizeLinear and QuantizeLinear. */
#include "onnx/import/matcher.h"
#include "onnx/ops/quantized/quantized.h"
#include "ops/linalg/integer_product.h"

#include <math.h>

/* Between these, an 8-bit integer times a scale neither overflows nor loses bits. */
#define LEAST_SCALE 1e-30
#define GREATEST_SCALE 1e30

/* How far a bias's scale may be from the product of the operands', which a quantizer rounds. */
#define SCALE_TOLERANCE 1e-6

enum { VALUES, SCALE, ZERO };

static int input_or_nothing(const kn_onnx_node *node, int index) {
    return index < node->input_count ? node->inputs[index] : 0;
}

static const kn_onnx_value *input_of(const kn_onnx_matcher *work, const kn_onnx_node *node,
                                     int index) {
    return kn_onnx_stored_in(work, input_or_nothing(node, index));
}

static bool is_bytes(const kn_onnx_value *value) {
    return (value->dtype == KN_I8 || value->dtype == KN_U8) && !value->packed_bits;
}

/* A QuantizeLinear or DequantizeLinear in f32, with constant scales that are not for blocks. */
static bool is_plain(const kn_onnx_matcher *work, const kn_onnx_node *node) {
    const kn_onnx_value *scale = node ? input_of(work, node, SCALE) : NULL;
    return scale && scale->dtype == KN_F32 && !scale->is_variable && scale->shape.rank <= 1 &&
           !kn_onnx_stated_int(node, "block_size", 0) &&
           !kn_onnx_stated_int(node, "precision", 0) &&
           !kn_onnx_stated_int(node, "output_dtype", 0);
}

/* The same for bytes with one scale and one zero point, which tells their type. */
static bool is_per_tensor(const kn_onnx_matcher *work, const kn_onnx_node *node) {
    if (!is_plain(work, node)) return false;
    const kn_onnx_value *scale = input_of(work, node, SCALE), *zero = input_of(work, node, ZERO);
    return scale->floats && scale->count == 1 && *scale->floats > LEAST_SCALE &&
           *scale->floats < GREATEST_SCALE && is_bytes(zero) && zero->ints && zero->count == 1 &&
           zero->shape.rank <= 1;
}

static const kn_onnx_node *dequantizer(const kn_onnx_matcher *work, int slot) {
    return kn_onnx_made_by(work, slot, "DequantizeLinear", 2);
}

/* The type and shape of what a node dequantizes, if that is stored. Quantization-aware training
 * leaves a weight in floating point, behind a QuantizeLinear. */
static kn_onnx_value dequantized_by(const kn_onnx_matcher *work, const kn_onnx_node *node) {
    const kn_onnx_node *quantizer =
        kn_onnx_made_by(work, node->inputs[VALUES], "QuantizeLinear", 3);
    kn_onnx_value value = *input_of(work, quantizer ? quantizer : node, VALUES);
    if (!quantizer) return value;
    value.dtype = input_of(work, quantizer, ZERO)->dtype;
    value.packed_bits = input_of(work, quantizer, ZERO)->packed_bits;
    return value;
}

/* Whether a node dequantizes a stored tensor with one scale, or one for each place along `axis`. */
static bool is_per_channel(const kn_onnx_matcher *work, const kn_onnx_node *node, int axis) {
    if (!is_plain(work, node)) return false;
    const kn_shape shape = dequantized_by(work, node).shape;
    const int64_t given = kn_onnx_stated_int(node, "axis", 1),
                  count = (int64_t)input_of(work, node, SCALE)->count;
    const bool varies = count != 1 || input_of(work, node, ZERO)->count > 1;
    return axis < shape.rank && (!varies || ((given == axis || given == axis - shape.rank) &&
                                             count == shape.dims[axis]));
}

/* NULL if they cannot be read. Free them. */
static double *read_scales(const kn_onnx_value *scale) {
    double *numbers = kn_alloc(scale->count, sizeof *numbers);
    if (numbers && scale->floats)
        return memcpy(numbers, scale->floats, scale->count * sizeof *numbers);
    if (numbers && kn_read_f64(scale->tensor, numbers, scale->count) == KN_OK) return numbers;
    kn_free(numbers);
    return NULL;
}

/* Whether a bias is a vector of i32 in the steps of the product's sums, and so can join them. */
static bool counts_in_steps(const kn_onnx_matcher *work, const kn_onnx_node *bias,
                            const kn_onnx_node *x, const kn_onnx_node *weight) {
    if (!is_per_channel(work, bias, 0)) return false;
    const kn_onnx_value *values = input_of(work, bias, VALUES), *zero = input_of(work, bias, ZERO),
                        *own = input_of(work, bias, SCALE), *other = input_of(work, weight, SCALE);
    const bool is_centred =
        !input_or_nothing(bias, ZERO) || (zero->kind && kn_onnx_is_known_zero(zero));
    if (values->dtype != KN_I32 || values->shape.rank != 1 || !is_centred ||
        own->count != other->count)
        return false;
    double *steps = read_scales(own), *factors = read_scales(other);
    bool agrees = steps && factors;
    for (size_t i = 0; agrees && i < own->count; i++) {
        const double product = *input_of(work, x, SCALE)->floats * factors[i];
        agrees = fabs(steps[i] - product) <= SCALE_TOLERANCE * fabs(product);
    }
    kn_free(steps);
    kn_free(factors);
    return agrees;
}

static bool is_unscaled(const kn_onnx_node *node, const char *name) {
    const kn_onnx_attribute *factor = kn_onnx_find_attribute(node, name);
    return !factor || (factor->type == KN_ATTRIBUTE_FLOAT && *factor->floats.items == 1);
}

/* `axis` is that of the output channels in the weight, whose dequantized values are in `slot`. */
static kn_status find_product(const kn_onnx_matcher *work, kn_onnx_node *node,
                              const kn_onnx_operator *row, int slot, int axis) {
    const kn_onnx_node *x = dequantizer(work, node->inputs[0]), *weight = dequantizer(work, slot);
    if (!is_per_tensor(work, x) || !is_per_channel(work, weight, axis)) return KN_OK;
    const kn_onnx_value values = dequantized_by(work, weight);
    if (!is_bytes(&values) || !values.count ||
        (values.shape.rank == 2) == (row == &kn_onnx_integer_conv) ||
        (int64_t)values.count / values.shape.dims[axis] > KN_MAX_INTEGER_TERMS)
        return KN_OK;
    int inputs[KN_QDQ_INPUTS] = {0};
    for (int i = VALUES; i <= ZERO; i++) {
        inputs[KN_QDQ_X + i] = input_or_nothing(x, i);
        inputs[KN_QDQ_WEIGHT + i] = input_or_nothing(weight, i);
    }
    const int bias = kn_onnx_is(node, "MatMul", 0) ? 0 : input_or_nothing(node, 2);
    const kn_onnx_node *integers = dequantizer(work, bias);
    if (counts_in_steps(work, integers, x, weight))
        inputs[KN_QDQ_BIAS] = integers->inputs[VALUES];
    else
        inputs[KN_QDQ_FLOAT_BIAS] = bias;
    return kn_onnx_replace(work, node, row, inputs, KN_QDQ_INPUTS);
}

static bool is_integer_product(const kn_onnx_node *node) {
    return node && (node->row == &kn_onnx_integer_conv || node->row == &kn_onnx_integer_matmul ||
                    node->row == &kn_onnx_integer_gemm || node->row == &kn_onnx_integer_linear);
}

/* An integer product takes the QuantizeLinear of its result into its own scale. */
static kn_status find_requantizing(const kn_onnx_matcher *work, kn_onnx_node *quantizer) {
    const kn_onnx_node *product = work->producers[quantizer->inputs[VALUES]];
    if (!is_integer_product(product) || product->inputs[KN_QDQ_Y_SCALE] ||
        product->inputs[KN_QDQ_FLOAT_BIAS])
        return KN_OK;
    int inputs[KN_QDQ_INPUTS];
    memcpy(inputs, product->inputs, sizeof inputs);
    inputs[KN_QDQ_Y_SCALE] = quantizer->inputs[SCALE];
    inputs[KN_QDQ_Y_ZERO] = quantizer->inputs[ZERO];
    kn_onnx_imitate(quantizer, product);
    return kn_onnx_replace(work, quantizer, product->row, inputs, KN_QDQ_INPUTS);
}

/* Whether each element of the result is one of input 0, whatever increasing function is applied. */
static bool only_picks(const kn_onnx_node *node) {
    static const char *const names[] = {"DepthToSpace", "Expand",  "Flatten",   "Gather",
                                        "MaxPool",      "Reshape", "Slice",     "SpaceToDepth",
                                        "Squeeze",      "Tile",    "Transpose", "Unsqueeze"};
    for (size_t i = 0; i < KN_COUNT_OF(names); i++) {
        if (kn_onnx_is(node, names[i], 1)) return true;
    }
    return false;
}

static bool is_same_zero(const kn_onnx_value *zero, const kn_onnx_value *other) {
    return other->ints && other->count == 1 && other->shape.rank <= 1 &&
           zero->dtype == other->dtype && !other->packed_bits && *zero->ints == *other->ints;
}

static bool undoes(const kn_onnx_matcher *work, const kn_onnx_node *quantizer,
                   const kn_onnx_node *first) {
    return is_per_tensor(work, first) &&
           is_same_zero(input_of(work, first, ZERO), input_of(work, quantizer, ZERO)) &&
           *input_of(work, first, SCALE)->floats == *input_of(work, quantizer, SCALE)->floats;
}

/* Dequantizing and quantizing alike changes nothing, so what picks elements between the two can
 * pick the integers. */
static kn_status find_round_trip(const kn_onnx_matcher *work, kn_onnx_node *quantizer) {
    const kn_onnx_node *between = work->producers[quantizer->inputs[VALUES]];
    const bool picks = only_picks(between);
    const kn_onnx_node *first = dequantizer(work, (picks ? between : quantizer)->inputs[VALUES]);
    if (!undoes(work, quantizer, first)) return KN_OK;
    if (!picks) {
        const kn_onnx_operator *identity = kn_onnx_find_operator("Identity", KN_ONNX_LAST_OPSET);
        return kn_onnx_replace(work, quantizer, identity, first->inputs, 1);
    }
    kn_onnx_imitate(quantizer, between);
    KN_TRY(kn_onnx_replace(work, quantizer, between->row, between->inputs, between->input_count));
    quantizer->inputs[0] = first->inputs[VALUES];
    return KN_OK;
}

static bool turns_a_matrix(const kn_onnx_node *transpose) {
    const kn_onnx_attribute *order = kn_onnx_find_attribute(transpose, "perm");
    return !order || (order->type == KN_ATTRIBUTE_INTS && order->ints.count == 2 &&
                      order->ints.items[0] == 1 && order->ints.items[1] == 0);
}

/* import/layouts.c has checked the blocks of a weight that it made words of. */
static kn_status find_matmul(const kn_onnx_matcher *work, kn_onnx_node *node) {
    const kn_onnx_node *weight = dequantizer(work, node->inputs[1]),
                       *turn = kn_onnx_made_by(work, node->inputs[1], "Transpose", 1);
    if (turn && turns_a_matrix(turn))
        return find_product(work, node, &kn_onnx_integer_linear, turn->inputs[0], 0);
    if (!weight || !input_of(work, weight, VALUES)->word_bits)
        return find_product(work, node, &kn_onnx_integer_matmul, node->inputs[1], 1);
    if (input_of(work, weight, SCALE)->shape.rank != 2) return KN_OK;
    const int inputs[] = {node->inputs[0], weight->inputs[VALUES], weight->inputs[SCALE],
                          input_or_nothing(weight, ZERO)};
    kn_onnx_imitate(node, weight);
    return kn_onnx_replace(work, node, &kn_onnx_blocked_matmul, inputs, KN_COUNT_OF(inputs));
}

kn_status kn_onnx_find_quantized(const kn_onnx_matcher *work, kn_onnx_node *node) {
    if (kn_onnx_is(node, "Conv", 2))
        return find_product(work, node, &kn_onnx_integer_conv, node->inputs[1], 0);
    if (kn_onnx_is(node, "MatMul", 2)) return find_matmul(work, node);
    if (kn_onnx_is(node, "Gemm", 2) && node->opset < 29 && is_unscaled(node, "alpha") &&
        is_unscaled(node, "beta"))
        return find_product(work, node, &kn_onnx_integer_gemm, node->inputs[1],
                            !kn_onnx_stated_int(node, "transB", 0));
    if (!kn_onnx_is(node, "QuantizeLinear", 3) || node->output_count != 1 ||
        !is_per_tensor(work, node))
        return KN_OK;
    KN_TRY(find_requantizing(work, node));
    return kn_onnx_is(node, "QuantizeLinear", 3) ? find_round_trip(work, node) : KN_OK;
}

/* Where a value is quantized only to be dequantized for one operator, the two become a rounding and
 * a clamp in f32, which makes an epilogue shorter by the zero points and the casts. */
kn_status kn_onnx_find_fake_quantization(const kn_onnx_matcher *work, kn_onnx_node *node) {
    if (!kn_onnx_is(node, "DequantizeLinear", 3) || !is_per_tensor(work, node) ||
        input_of(work, node, SCALE)->shape.rank || work->uses[node->inputs[VALUES]] != 1 ||
        work->uses[node->outputs[0]] != 1)
        return KN_OK;
    kn_onnx_node *source = work->producers[node->inputs[VALUES]];
    const bool is_product = is_integer_product(source) || kn_onnx_is(source, "QLinearConv", 0) ||
                            kn_onnx_is(source, "QLinearMatMul", 0);
    if ((!is_product && !kn_onnx_is(source, "QuantizeLinear", 0)) ||
        !is_same_zero(input_of(work, node, ZERO),
                      input_of(work, source, is_product ? KN_QDQ_Y_ZERO : ZERO)))
        return KN_OK;
    source->gives_steps = true;
    return kn_onnx_replace(work, node, kn_onnx_find_operator("Mul", KN_ONNX_LAST_OPSET),
                           node->inputs, 2);
}
