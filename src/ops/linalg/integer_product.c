/* Exact matmul and convolution of 8-bit integers. Each is a composite: a device with integer GEMMs
 * runs it as one, and any other gets a decomposition onto its f32 kernels. */
#include "ops/linalg/integer_product.h"

#include "ops/spatial/conv.h"
#include "runtime/device.h"

#include <math.h>

#define LARGEST_OPERAND 255 /* in magnitude, of a byte minus its zero point */
#define EXACT_IN_F32 16777216.0

enum { LEFT, RIGHT, LEFT_ZERO, RIGHT_ZERO };

static kn_tensor centred(kn_tensor x, kn_tensor zero, kn_dtype dtype) {
    x = kn_cast(x, dtype);
    return kn_is_absent(zero) ? x : kn_sub(x, kn_cast(zero, dtype));
}

/* `conv` is the attributes of a convolution with a result of `shape`, or NULL for a matmul. */
typedef struct emulation {
    const int64_t *conv;
    kn_shape shape;
    int64_t terms;
} emulation;

/* `a` is split into digits so small that every partial sum is an integer that f32 holds exactly. */
static kn_tensor emulated(const emulation *how, kn_tensor a, kn_tensor b) {
    const double base = 1 + floor(EXACT_IN_F32 / LARGEST_OPERAND / (double)KN_MAX(how->terms, 1));
    kn_tensor sum = KN_ABSENT;
    for (int64_t unit = 1; unit <= LARGEST_OPERAND; unit *= (int64_t)base) {
        const bool is_last = (double)unit * base > LARGEST_OPERAND;
        const kn_tensor rest = is_last ? KN_ABSENT : kn_trunc(kn_div_scalar(a, base));
        const kn_tensor digit = is_last ? a : kn_sub(a, kn_mul_scalar(rest, base));
        const kn_tensor term =
            kn_cast(how->conv ? kn_convolution(KN_CONV, digit, b, &how->shape, how->conv)
                              : kn_product(digit, b, false, false),
                    KN_I32);
        sum = unit == 1 ? term : kn_add(sum, kn_mul_scalar(term, (double)unit));
        a = rest;
    }
    return sum;
}

static kn_tensor emulated_matmul(const kn_tensor operands[4]) {
    return emulated(&(emulation){.terms = kn_tensor_size(operands[LEFT], -1)},
                    centred(operands[LEFT], operands[LEFT_ZERO], KN_F32),
                    centred(operands[RIGHT], operands[RIGHT_ZERO], KN_F32));
}

static kn_tensor input_of(const kn_composite_call *call, int index) {
    return index < call->input_count ? call->inputs[index] : KN_ABSENT;
}

static void decompose_matmul(const kn_composite_call *call, kn_tensor *outputs) {
    outputs[0] =
        emulated_matmul((kn_tensor[]){call->inputs[LEFT], call->inputs[RIGHT],
                                      input_of(call, LEFT_ZERO), input_of(call, RIGHT_ZERO)});
}

static int64_t conv_terms(const kn_shape *weight) {
    return kn_shape_count(*weight) / KN_MAX(1, weight->dims[0]);
}

static void decompose_conv(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor x = call->inputs[LEFT], weight = call->inputs[RIGHT];
    const kn_shape image = kn_tensor_shape(x), taps = kn_tensor_shape(weight);
    int64_t attributes[KN_CONV_ATTRIBUTE_COUNT];
    for (int i = 0; i < KN_CONV_ATTRIBUTE_COUNT; i++) attributes[i] = (int64_t)call->settings[i];
    emulation how = {.conv = attributes, .terms = conv_terms(&taps)};
    kn_tensor zero = input_of(call, RIGHT_ZERO);
    if (!kn_is_absent(zero)) zero = kn_reshape(zero, (kn_shape){taps.rank, {-1, 1, 1, 1, 1}});
    /* In f32 the CPU might use Winograd's transforms, which are not exact. */
    const kn_node *node = kn_input("kn_integer_conv", x);
    const bool may_round =
        node && attributes[KN_CONV_GROUPS] == 1 && kn_device_by_id(node->device)->backend->is_host;
    const kn_dtype dtype = may_round ? KN_F64 : KN_F32;
    outputs[0] = kn_conv_result_shape("kn_integer_conv", &image, &taps, attributes, &how.shape)
                     ? emulated(&how, centred(x, input_of(call, LEFT_ZERO), dtype),
                                centred(weight, zero, dtype))
                     : kn_failed();
}

/* The composite's zero points are vectors, and the right one comes only with a left one. */
static kn_tensor apply(kn_composite_use use, const kn_tensor operands[4]) {
    kn_tensor inputs[4] = {operands[LEFT], operands[RIGHT]};
    use.inputs = inputs;
    use.input_count = !kn_is_absent(operands[RIGHT_ZERO])  ? 4
                      : !kn_is_absent(operands[LEFT_ZERO]) ? 3
                                                           : 2;
    use.dtype = KN_I32;
    for (int i = LEFT_ZERO; i < use.input_count; i++) {
        const kn_tensor zero =
            kn_is_absent(operands[i]) ? kn_number_like(operands[LEFT], 0) : operands[i];
        inputs[i] = kn_reshape(zero, KN_SHAPE(-1));
    }
    return kn_composite_result(use);
}

static bool check_operands(const char *op, const kn_tensor operands[4]) {
    const kn_node *nodes[4] = {0};
    for (int i = 0; i < 4; i++) {
        if (i >= LEFT_ZERO && kn_is_absent(operands[i])) continue;
        nodes[i] = kn_input(op, operands[i]);
        if (!nodes[i] || !kn_same_device(op, nodes[LEFT], nodes[i])) return false;
        const kn_dtype dtype = nodes[i]->dtype, wanted = nodes[i % 2]->dtype;
        if (dtype == wanted && (dtype == KN_I8 || dtype == KN_U8)) continue;
        if (i < LEFT_ZERO)
            kn_report(op, KN_ERROR_TYPE, "an operand is %s, not i8 or u8", kn_dtype_name(dtype));
        else
            kn_report(op, KN_ERROR_TYPE, "a zero point is %s, but its operand is %s",
                      kn_dtype_name(dtype), kn_dtype_name(wanted));
        return false;
    }
    return true;
}

static bool check_terms(const char *op, int64_t terms) {
    if (terms <= KN_MAX_INTEGER_TERMS) return true;
    kn_report(op, KN_ERROR_UNSUPPORTED, "sums of %lld terms are not supported, only of up to %d",
              (long long)terms, KN_MAX_INTEGER_TERMS);
    return false;
}

static bool is_one_number(kn_tensor zero) {
    return kn_is_absent(zero) || kn_tensor_count(zero) == 1;
}

/* `summed` counts from the last axis, as -1. */
static bool check_matrix_zero(const char *op, kn_tensor zero, kn_shape matrix, int summed) {
    if (kn_is_absent(zero)) return true;
    const kn_shape own = kn_tensor_shape(zero);
    kn_shape both;
    matrix.dims[matrix.rank + summed] = 1;
    if (own.rank <= matrix.rank && kn_broadcast_shapes(&own, &matrix, &both) &&
        kn_shape_equal(both, matrix))
        return true;
    kn_report(op, KN_ERROR_SHAPE, "a zero point of shape %s does not broadcast to %s",
              KN_SHAPE_TEXT(own), KN_SHAPE_TEXT(matrix));
    return false;
}

/* For operands of rank 2 or more. */
static kn_tensor product_of_matrices(const char *op, kn_tensor operands[4]) {
    static const kn_composite definition = {
        .name = "integer matmul", .decompose = decompose_matmul, .claim = KN_CLAIM_INTEGER_MATMUL};
    const kn_shape a = kn_tensor_shape(operands[LEFT]), b = kn_tensor_shape(operands[RIGHT]);
    if (a.rank < 2 || b.rank < 2) return kn_failed();
    const int64_t m = a.dims[a.rank - 2], k = a.dims[a.rank - 1], n = b.dims[b.rank - 1];
    kn_shape shape = a, batches = b;
    shape.rank -= 2;
    batches.rank -= 2;
    if (k != b.dims[b.rank - 2] || !kn_broadcast_shapes(&shape, &batches, &shape)) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "shapes %s and %s cannot be multiplied",
                         KN_SHAPE_TEXT(a), KN_SHAPE_TEXT(b));
    }
    shape.dims[shape.rank++] = m;
    shape.dims[shape.rank++] = n;
    const kn_tensor b_zero = operands[RIGHT_ZERO];
    if (!kn_check_shape(op, &shape) || !check_terms(op, k) ||
        !check_matrix_zero(op, operands[LEFT_ZERO], a, -1) || !check_matrix_zero(op, b_zero, b, -2))
        return kn_failed();
    if (!is_one_number(operands[LEFT_ZERO]) ||
        !(is_one_number(b_zero) || kn_tensor_count(b_zero) == kn_tensor_size(b_zero, -1)))
        return emulated_matmul(operands);
    if (b.rank > 2)
        return apply((kn_composite_use){.definition = &definition, .shape = &shape}, operands);
    operands[LEFT] = kn_flatten(operands[LEFT], 0, -2);
    const kn_shape rows = KN_SHAPE(kn_tensor_size(operands[LEFT], 0), n);
    return kn_reshape(
        apply((kn_composite_use){.definition = &definition, .shape = &rows}, operands), shape);
}

kn_tensor kn_integer_matmul(kn_tensor a, kn_tensor a_zero, kn_tensor b, kn_tensor b_zero) {
    kn_tensor operands[] = {a, b, a_zero, b_zero};
    if (!check_operands(__func__, operands)) return kn_failed();
    const int a_rank = kn_tensor_rank(a), b_rank = kn_tensor_rank(b);
    if (!a_rank || !b_rank) return KN_REFUSE(__func__, KN_ERROR_SHAPE, "an operand has no axes");
    const kn_scope scope = kn_enter_op(__func__);
    if (a_rank == 1) operands[LEFT] = kn_unsqueeze(a, 0);
    if (b_rank == 1) operands[RIGHT] = kn_unsqueeze(b, 1);
    kn_tensor y = product_of_matrices(__func__, operands);
    if (a_rank == 1) y = kn_squeeze(y, -2);
    return kn_scope_return(scope, b_rank == 1 ? kn_squeeze(y, -1) : y);
}

kn_tensor kn_integer_conv(kn_tensor x, kn_tensor x_zero, kn_tensor weight, kn_tensor weight_zero,
                          const kn_conv_options *options) {
    static const kn_composite definition = {
        .name = "integer conv", .decompose = decompose_conv, .claim = KN_CLAIM_INTEGER_CONV};
    const kn_tensor operands[] = {x, weight, x_zero, weight_zero};
    if (!check_operands(__func__, operands)) return kn_failed();
    const kn_shape image = kn_tensor_shape(x), taps = kn_tensor_shape(weight);
    if (image.rank < 3 || image.rank > 5 || (options && (options->same || options->padding_mode))) {
        return KN_REFUSE(__func__, KN_ERROR_UNSUPPORTED,
                         "needs an input of rank 3 to 5, and padding that is given as numbers");
    }
    int64_t attributes[KN_CONV_ATTRIBUTE_COUNT];
    kn_shape shape;
    if (!kn_read_conv_options(__func__, image.rank - 2, taps, options, attributes) ||
        !kn_check_conv_channels(__func__, image.rank - 2, &image, &taps, attributes[KN_CONV_GROUPS],
                                false) ||
        !kn_conv_result_shape(__func__, &image, &taps, attributes, &shape) ||
        !check_terms(__func__, conv_terms(&taps)))
        return kn_failed();
    if (!is_one_number(x_zero) ||
        !(is_one_number(weight_zero) || kn_tensor_count(weight_zero) == taps.dims[0])) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "the input must have one zero point, and the weight one or %lld",
                         (long long)taps.dims[0]);
    }
    double settings[KN_CONV_ATTRIBUTE_COUNT];
    for (int i = 0; i < KN_CONV_ATTRIBUTE_COUNT; i++) settings[i] = (double)attributes[i];
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, apply((kn_composite_use){.definition = &definition,
                                                           .settings = settings,
                                                           .setting_count = KN_CONV_ATTRIBUTE_COUNT,
                                                           .shape = &shape},
                                        operands));
}
