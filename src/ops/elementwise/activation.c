/* The public activations and softmax. Each is a composite, and so is its gradient; both decompose
 * into a row of the table in activation_formulas.c. */
#include "ops/elementwise/activation_formulas.h"

enum { ROW, FIRST, SECOND, SETTING_COUNT };

/* The inputs are x, or for the gradient x, y and g. */
static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const kn_dtype dtype = kn_tensor_dtype(call->inputs[0]);
    kn_tensor wide[3] = {{0}};
    for (int i = 0; i < call->input_count; i++)
        wide[i] = kn_cast(call->inputs[i], kn_compute_dtype(dtype));
    const kn_point at = {wide[0], wide[1], wide[2], call->settings[FIRST], call->settings[SECOND]};
    const kn_activation_formula *row = &kn_activation_formulas[(int)call->settings[ROW]];
    outputs[0] = kn_cast(call->input_count == 1 ? row->value(&at) : row->gradient(&at), dtype);
}

static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    static const kn_composite definitions[] = {
        {.name = "activation gradient", .is_elementwise = true, .decompose = decompose},
        {.name = "softmax gradient", .decompose = decompose}};
    const kn_tensor inputs[] = {call->inputs[0], outputs[0], output_gradients[0]};
    const bool has_axis = kn_activation_formulas[(int)call->settings[ROW]].has_axis;
    input_gradients[0] =
        kn_composite_result((kn_composite_use){.definition = &definitions[has_axis],
                                               .inputs = inputs,
                                               .input_count = 3,
                                               .settings = call->settings,
                                               .setting_count = SETTING_COUNT});
}

static kn_tensor activate(const char *op, kn_activation row, kn_tensor x, double first,
                          double second) {
    static const kn_composite definitions[] = {
        {.name = "activation",
         .is_elementwise = true,
         .decompose = decompose,
         .backward = backward},
        {.name = "softmax", .decompose = decompose, .backward = backward}};
    const kn_node *node = kn_input(op, x);
    if (!node) return kn_failed();
    const bool has_axis = kn_activation_formulas[row].has_axis;
    int axis = 0;
    if (has_axis && !kn_check_axis(op, node->shape->count, (int64_t)first, &axis))
        return kn_failed();
    if (has_axis || row == KN_SOFTPLUS || row == KN_SCALED_SOFTPLUS) x = kn_autocast_wide(x);
    const kn_scope scope = kn_enter_op(op);
    if (row != KN_RELU && !kn_dtype_is_float(node->dtype)) x = kn_cast(x, KN_F32);
    return kn_scope_return(scope, kn_composite_result((kn_composite_use){
                                      .definition = &definitions[has_axis],
                                      .inputs = &x,
                                      .input_count = 1,
                                      .settings = (double[]){row, has_axis ? axis : first, second},
                                      .setting_count = SETTING_COUNT}));
}

/* The failure that `x` carries comes first. */
#define REFUSE_SETTING(x, ...)                                                                     \
    (kn_input(__func__, x) ? KN_REFUSE(__func__, KN_ERROR_ARGUMENT, __VA_ARGS__) : kn_failed())

#define ACTIVATION(name, row)                                                                      \
    kn_tensor kn_##name(kn_tensor x) {                                                             \
        return activate(__func__, row, x, 0, 0);                                                   \
    }

ACTIVATION(relu, KN_RELU)
ACTIVATION(softplus, KN_SOFTPLUS)
ACTIVATION(log_sigmoid, KN_LOG_SIGMOID)
ACTIVATION(silu, KN_SILU)
ACTIVATION(gelu, KN_GELU)
ACTIVATION(gelu_tanh, KN_GELU_TANH)
ACTIVATION(hardsigmoid, KN_HARDSIGMOID)
ACTIVATION(hardswish, KN_HARDSWISH)
ACTIVATION(selu, KN_SELU)
ACTIVATION(mish, KN_MISH)
ACTIVATION(softsign, KN_SOFTSIGN)
ACTIVATION(tanhshrink, KN_TANHSHRINK)

kn_tensor kn_leaky_relu(kn_tensor x, double slope) {
    return activate(__func__, KN_LEAKY_RELU, x, slope, 0);
}

kn_tensor kn_hardtanh(kn_tensor x, double low, double high) {
    return low <= high ? activate(__func__, KN_HARDTANH, x, low, high)
                       : REFUSE_SETTING(x, "[%g, %g] is not a range", low, high);
}

kn_tensor kn_relu6(kn_tensor x) {
    return activate(__func__, KN_HARDTANH, x, 0, 6);
}

kn_tensor kn_elu(kn_tensor x, double alpha) {
    return activate(__func__, KN_ELU, x, alpha, 1);
}

kn_tensor kn_celu(kn_tensor x, double alpha) {
    return alpha != 0 ? activate(__func__, KN_ELU, x, alpha, alpha)
                      : REFUSE_SETTING(x, "alpha must not be 0");
}

kn_tensor kn_scaled_softplus(kn_tensor x, double beta) {
    return beta != 0 ? activate(__func__, KN_SCALED_SOFTPLUS, x, beta, 0)
                     : REFUSE_SETTING(x, "beta must not be 0");
}

kn_tensor kn_threshold(kn_tensor x, double threshold, double value) {
    return activate(__func__, KN_THRESHOLD, x, threshold, value);
}

kn_tensor kn_hardshrink(kn_tensor x, double limit) {
    return activate(__func__, KN_HARDSHRINK, x, limit, 0);
}

kn_tensor kn_softshrink(kn_tensor x, double limit) {
    return limit >= 0 ? activate(__func__, KN_SOFTSHRINK, x, limit, 0)
                      : REFUSE_SETTING(x, "the limit is %g, but must be 0 or more", limit);
}

kn_tensor kn_softmax(kn_tensor x, int axis) {
    return activate(__func__, KN_SOFTMAX, x, axis, 0);
}

kn_tensor kn_log_softmax(kn_tensor x, int axis) {
    return activate(__func__, KN_LOG_SOFTMAX, x, axis, 0);
}

kn_tensor kn_softmin(kn_tensor x, int axis) {
    const kn_node *node = kn_input(__func__, x);
    if (!node) return kn_failed();
    const kn_dtype dtype = kn_autocast_wide_dtype(kn_floating_dtype(node->dtype));
    const kn_scope scope = kn_enter_op(__func__);
    return kn_scope_return(scope, kn_softmax(kn_neg(kn_cast(x, dtype)), axis));
}

kn_tensor kn_prelu(kn_tensor x, kn_tensor weight) {
    const kn_node *node = kn_input(__func__, x), *slopes = node ? kn_input(__func__, weight) : NULL;
    if (!slopes) return kn_failed();
    const int rank = node->shape->count;
    const int64_t count = slopes->shape->product;
    if (slopes->shape->count > 1 || (count != 1 && (rank < 2 || node->shape->items[1] != count))) {
        return KN_REFUSE(__func__, KN_ERROR_SHAPE,
                         "a weight of shape %s has neither one slope, nor one for each channel of "
                         "shape %s",
                         KN_NODE_SHAPE_TEXT(slopes), KN_NODE_SHAPE_TEXT(node));
    }
    const kn_dtype dtype = kn_floating_dtype(node->dtype), wide = kn_compute_dtype(dtype);
    const kn_scope scope = kn_enter_op(__func__);
    x = kn_cast(x, wide);
    weight = kn_reshape(kn_cast(weight, wide),
                        (kn_shape){KN_MAX(rank - 1, 0), {count, 1, 1, 1, 1, 1, 1}});
    return kn_scope_return(scope,
                           kn_cast(kn_where(kn_greater_scalar(x, 0), x, kn_mul(x, weight)), dtype));
}

static kn_tensor gate_halves(const char *op, kn_tensor x, int axis, bool is_swish) {
    const kn_node *node = kn_input(op, x);
    if (!node || !kn_check_axis(op, node->shape->count, axis, &axis)) return kn_failed();
    if (!node->shape->count || node->shape->items[axis] % 2) {
        return KN_REFUSE(op, KN_ERROR_SHAPE, "axis %d of shape %s does not have two equal halves",
                         axis, KN_NODE_SHAPE_TEXT(node));
    }
    const int64_t half = node->shape->items[axis] / 2;
    const kn_dtype dtype = kn_floating_dtype(node->dtype), wide = kn_compute_dtype(dtype);
    const kn_scope scope = kn_enter_op(op);
    const kn_tensor a = kn_cast(kn_narrow(x, axis, 0, half), wide),
                    b = kn_cast(kn_narrow(x, axis, half, half), wide);
    return kn_scope_return(
        scope, kn_cast(is_swish ? kn_mul(kn_silu(a), b) : kn_mul(a, kn_sigmoid(b)), dtype));
}

kn_tensor kn_glu(kn_tensor x, int axis) {
    return gate_halves(__func__, x, axis, false);
}

kn_tensor kn_swiglu(kn_tensor x, int axis) {
    return gate_halves(__func__, x, axis, true);
}
