/* kn_grouped_linear: its checks, and the composites that it and its gradients are made of. A back
 * end may claim the two products; group_tiles.c has their decompositions. */
#include "ops/linalg/grouped.h"

#include "ops/composed.h"
#include "ops/index/indexing.h"
#include "ops/linalg/matrix.h"

#include <stdio.h>

enum { LEFT, RIGHT, ENDS, INPUT_COUNT };

static kn_tensor grouped_matmul(kn_tensor x, kn_tensor w, bool transposes_w, kn_tensor ends);
static kn_tensor outer_products(kn_tensor a, kn_tensor b, kn_tensor ends);

/* A device without 16-bit matmuls may still claim the product in f32, and the CPU does only that.
 */
static bool is_widened(kn_tensor x) {
    const kn_dtype dtype = kn_tensor_dtype(x);
    const kn_limits *limits = &kn_device_by_id(kn_tensor_device(x).id)->limits;
    return kn_dtype_is_half(dtype) &&
           (limits->has_encoded_operands || !((limits->narrow_products >> dtype) & 1U));
}

/* The weights as grouped_matmul was given them, which is how they are likely to lie in memory. */
static kn_tensor given_weights(const kn_composite_call *call) {
    return call->settings[0] != 0 ? kn_transpose(call->inputs[RIGHT], 1, 2) : call->inputs[RIGHT];
}

static void decompose_matmul(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor x = call->inputs[LEFT], w = given_weights(call), ends = call->inputs[ENDS];
    const bool transposes_w = call->settings[0] != 0;
    outputs[0] = is_widened(x)
                     ? kn_cast_like(grouped_matmul(kn_in_compute_type(x), kn_in_compute_type(w),
                                                   transposes_w, ends),
                                    x)
                     : kn_tiled_grouped_matmul(x, w, transposes_w, ends);
}

static void matmul_backward(const kn_composite_call *call, const kn_tensor *outputs,
                            const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    const kn_tensor x = call->inputs[LEFT], g = output_gradients[0], ends = call->inputs[ENDS];
    const bool transposes_w = call->settings[0] != 0;
    if (call->wanted & 1U << LEFT)
        input_gradients[LEFT] = grouped_matmul(g, given_weights(call), !transposes_w, ends);
    if (call->wanted & 1U << RIGHT) {
        input_gradients[RIGHT] = transposes_w ? kn_transpose(outer_products(g, x, ends), 1, 2)
                                              : outer_products(x, g, ends);
    }
}

static kn_tensor grouped_matmul(kn_tensor x, kn_tensor w, bool transposes_w, kn_tensor ends) {
    static const kn_composite definition = {.name = "grouped matmul",
                                            .decompose = decompose_matmul,
                                            .backward = matmul_backward,
                                            .claim = KN_CLAIM_GROUPED_MATMUL};
    const kn_tensor inputs[] = {x, transposes_w ? kn_transpose(w, 1, 2) : w, ends};
    const kn_shape shape = KN_SHAPE(kn_tensor_size(x, 0), kn_tensor_size(inputs[RIGHT], 2));
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = inputs,
                                                  .input_count = INPUT_COUNT,
                                                  .settings = (double[]){transposes_w},
                                                  .setting_count = 1,
                                                  .shape = &shape});
}

static void decompose_outer_products(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor a = call->inputs[LEFT], b = call->inputs[RIGHT], ends = call->inputs[ENDS];
    outputs[0] =
        is_widened(a)
            ? kn_cast_like(outer_products(kn_in_compute_type(a), kn_in_compute_type(b), ends), a)
            : kn_tiled_outer_products(a, b, ends);
}

static void outer_products_backward(const kn_composite_call *call, const kn_tensor *outputs,
                                    const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    const kn_tensor g = output_gradients[0], ends = call->inputs[ENDS];
    if (call->wanted & 1U << LEFT)
        input_gradients[LEFT] = grouped_matmul(call->inputs[RIGHT], g, true, ends);
    if (call->wanted & 1U << RIGHT)
        input_gradients[RIGHT] = grouped_matmul(call->inputs[LEFT], g, false, ends);
}

static kn_tensor outer_products(kn_tensor a, kn_tensor b, kn_tensor ends) {
    static const kn_composite definition = {.name = "grouped outer product",
                                            .decompose = decompose_outer_products,
                                            .backward = outer_products_backward,
                                            .claim = KN_CLAIM_GROUPED_OUTER_PRODUCT};
    const kn_shape shape =
        KN_SHAPE(kn_tensor_count(ends), kn_tensor_size(a, 1), kn_tensor_size(b, 1));
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = (kn_tensor[]){a, b, ends},
                                                  .input_count = INPUT_COUNT,
                                                  .shape = &shape});
}

static void decompose_bias(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_tensor y = call->inputs[LEFT];
    const kn_tensor groups = kn_groups_of_positions(kn_tensor_size(y, 0), call->inputs[ENDS]);
    outputs[0] = kn_add(y, kn_rows_at(call->inputs[RIGHT], groups));
}

/* The gather's own gradient would be a scatter of all rows into a few. */
static void bias_backward(const kn_composite_call *call, const kn_tensor *outputs,
                          const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    (void)outputs;
    input_gradients[LEFT] = output_gradients[0];
    if (call->wanted & 1U << RIGHT)
        input_gradients[RIGHT] = kn_group_sums(output_gradients[0], call->inputs[ENDS]);
}

static kn_tensor with_bias(kn_tensor y, kn_tensor bias, kn_tensor ends) {
    static const kn_composite definition = {
        .name = "grouped bias", .decompose = decompose_bias, .backward = bias_backward};
    return kn_composite_result((kn_composite_use){.definition = &definition,
                                                  .inputs = (kn_tensor[]){y, bias, ends},
                                                  .input_count = INPUT_COUNT});
}

static bool check_operand(const char *op, const char *name, const kn_node *operand,
                          const kn_node *x) {
    if (!operand || !kn_same_device(op, x, operand)) return false;
    if (operand->dtype == x->dtype) return true;
    kn_report(op, KN_ERROR_TYPE, "the input is %s and the %s %s; use kn_cast",
              kn_dtype_name(x->dtype), name, kn_dtype_name(operand->dtype));
    return false;
}

static bool check_product(const char *op, const kn_node *x, const kn_node *weight) {
    if (!check_operand(op, "weight", weight, x) || !kn_check_floating(op, x)) return false;
    const int64_t *sizes = weight->shape->items;
    if (x->shape->count != 2 || weight->shape->count != 3 || x->shape->items[1] != sizes[2]) {
        kn_report(op, KN_ERROR_SHAPE,
                  "an input of shape %s does not fit a weight of shape %s: they must be "
                  "[rows, in] and [groups, out, in]",
                  KN_NODE_SHAPE_TEXT(x), KN_NODE_SHAPE_TEXT(weight));
        return false;
    }
    if (x->shape->items[0] > KN_MAX_GROUPED_ROWS || sizes[0] < 1 || sizes[0] > KN_MAX_GROUPS) {
        kn_report(op, KN_ERROR_SHAPE,
                  "there are %lld rows in %lld groups, but may be at most 2^28 in 1 to 2^24",
                  (long long)x->shape->items[0], (long long)sizes[0]);
        return false;
    }
    return kn_check_shape(op, &(kn_shape){2, {x->shape->items[0], sizes[1]}});
}

static bool check_bias(const char *op, const kn_node *bias, const kn_node *x,
                       const kn_node *weight) {
    if (!check_operand(op, "bias", bias, x)) return false;
    if (bias->shape->count == 2 && bias->shape->items[0] == weight->shape->items[0] &&
        bias->shape->items[1] == weight->shape->items[1])
        return true;
    kn_report(op, KN_ERROR_SHAPE,
              "a bias of shape %s does not fit a weight of shape %s: it must be [groups, out]",
              KN_NODE_SHAPE_TEXT(bias), KN_NODE_SHAPE_TEXT(weight));
    return false;
}

static bool check_operands(const char *op, kn_tensor x, kn_tensor weight, kn_tensor bias) {
    const kn_node *input = kn_input(op, x), *weights = input ? kn_input(op, weight) : NULL;
    return weights && check_product(op, input, weights) &&
           (kn_is_absent(bias) || check_bias(op, kn_input(op, bias), input, weights));
}

static kn_tensor linear(kn_tensor x, kn_tensor weight, kn_tensor bias, kn_tensor ends) {
    const kn_tensor y = grouped_matmul(x, weight, true, ends);
    return kn_is_absent(bias) ? y : with_bias(y, bias, ends);
}

kn_tensor kn_grouped_linear_by_ends(const char *op, kn_tensor x, kn_tensor weight, kn_tensor bias,
                                    kn_tensor ends) {
    x = kn_autocast_narrow(x);
    weight = kn_autocast_narrow(weight);
    bias = kn_autocast_narrow(bias);
    if (!check_operands(op, x, weight, bias)) return kn_failed();
    const kn_scope scope = kn_enter_op(op);
    return kn_scope_return(scope, linear(x, weight, bias, ends));
}

/* Valid ends even for bad sizes, since the kernels may run before the check is read. */
static kn_tensor checked_ends(const char *op, kn_tensor sizes, int64_t rows) {
    const kn_tensor wide = kn_cast(sizes, KN_I64), groups = kn_positions_along(sizes, 0);
    const kn_tensor sums = kn_cumsum(kn_clamp(wide, 0, INT32_MAX), 0);
    const kn_tensor total = kn_clamp(kn_select(sums, 0, -1), 0, INT32_MAX);
    const kn_tensor is_last = kn_equal_scalar(groups, (double)(kn_tensor_count(sizes) - 1));
    const kn_tensor ends =
        kn_masked_fill(kn_cast(kn_clamp(sums, 0, (double)rows), KN_I32), is_last, (double)rows);
    const kn_tensor is_negative = kn_less_scalar(wide, 0);
    const kn_tensor misses = kn_logical_and(kn_not_equal_scalar(total, (double)rows),
                                            kn_logical_not(kn_any(is_negative, KN_AXES(0), NULL)));
    char problem[64];
    snprintf(problem, sizeof problem, "there are %d rows, but the sizes add up to", (int)rows);
    const kn_tensor summed = kn_failing_with_least(op, ends, misses, total, problem);
    return kn_failing_with_least(op, summed, is_negative, groups, "the size is negative for group");
}

static bool check_sizes(const char *op, const kn_node *sizes, const kn_node *weight) {
    if (!sizes || !kn_same_device(op, weight, sizes)) return false;
    if (!kn_dtype_is_integer(sizes->dtype)) {
        kn_report(op, KN_ERROR_TYPE, "the sizes must be integers, not %s",
                  kn_dtype_name(sizes->dtype));
        return false;
    }
    if (sizes->shape->count == 1 && sizes->shape->items[0] == weight->shape->items[0]) return true;
    kn_report(op, KN_ERROR_SHAPE, "the sizes have shape %s, but the weight has %lld groups",
              KN_NODE_SHAPE_TEXT(sizes), (long long)weight->shape->items[0]);
    return false;
}

kn_tensor kn_grouped_linear(kn_tensor x, kn_tensor weight, kn_tensor bias, kn_tensor sizes) {
    x = kn_autocast_narrow(x);
    weight = kn_autocast_narrow(weight);
    bias = kn_autocast_narrow(bias);
    if (!check_operands(__func__, x, weight, bias) ||
        !check_sizes(__func__, kn_input(__func__, sizes), kn_input(__func__, weight)))
        return kn_failed();
    KN_COMPOSED(linear(x, weight, bias, checked_ends(__func__, sizes, kn_tensor_size(x, 0))));
}
