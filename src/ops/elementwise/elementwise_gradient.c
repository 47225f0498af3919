/* The gradient rules of the elementwise primitives. */
#include "ops/composed.h"
#include "ops/gradient.h"

#include <math.h>

static kn_tensor one_minus(kn_tensor x) {
    return kn_sub(kn_number_like(x, 1), x);
}

static kn_tensor zero_where(kn_tensor condition, kn_tensor x) {
    return kn_where(condition, kn_number_like(x, 0), x);
}

static kn_tensor unary_gradient(kn_node *node, kn_tensor g) {
    const kn_tensor x = kn_source_handle(node, 0), y = kn_handle_for(node);
    switch (node->primitive) {
    case KN_OP_NEG: return kn_neg(g);
    case KN_OP_ABS: return kn_mul(g, kn_sign(x));
    case KN_OP_SQRT: return kn_div(g, kn_add(y, y));
    case KN_OP_EXP: return kn_mul(g, y);
    case KN_OP_EXPM1: return kn_mul(g, kn_add_scalar(y, 1));
    case KN_OP_LOG: return kn_div(g, x);
    case KN_OP_LOG1P: return kn_div(g, kn_add_scalar(x, 1));
    case KN_OP_SIN: return kn_mul(g, kn_cos(x));
    case KN_OP_COS: return kn_neg(kn_mul(g, kn_sin(x)));
    case KN_OP_TANH: return kn_mul(g, one_minus(kn_mul(y, y)));
    case KN_OP_SIGMOID: return kn_mul(g, kn_mul(y, one_minus(y)));
    case KN_OP_ERF: return kn_mul(g, kn_mul_scalar(kn_exp(kn_neg(kn_mul(x, x))), M_2_SQRTPI));
    case KN_OP_CAST: return g;
    default: return kn_zeros_like(g);
    }
}

static kn_tensor power_gradient(kn_node *node, int index, kn_tensor g, kn_tensor a, kn_tensor b) {
    if (index == 0) {
        /* The branch that is not taken stays finite, for the next derivative. */
        const kn_tensor is_constant = kn_equal_scalar(b, 0);
        const kn_tensor lower = kn_pow(a, zero_where(is_constant, kn_sub_scalar(b, 1)));
        return zero_where(is_constant, kn_mul(g, kn_mul(b, lower)));
    }
    const kn_tensor is_flat = kn_logical_and(kn_equal_scalar(a, 0), kn_greater_equal_scalar(b, 0));
    return kn_mul(g, zero_where(is_flat, kn_mul(kn_handle_for(node), kn_log(a))));
}

/* The gradient of atan2, scaled by the larger operand so that no square overflows or underflows. It
 * is 0 at the origin. */
static kn_tensor angle_gradient(int index, kn_tensor g, kn_tensor y, kn_tensor x) {
    const kn_tensor longer = kn_detach(kn_maximum(kn_abs(y), kn_abs(x)));
    const kn_tensor is_flat = kn_logical_or(kn_equal_scalar(longer, 0), kn_isinf(longer));
    const kn_tensor unit = kn_masked_fill(longer, is_flat, 1);
    y = kn_div(zero_where(is_flat, y), unit);
    x = kn_div(zero_where(is_flat, x), unit);
    const kn_tensor squares = kn_masked_fill(kn_add(kn_mul(y, y), kn_mul(x, x)), is_flat, 1);
    return kn_div(kn_mul(g, index ? kn_neg(y) : x), kn_mul(squares, unit));
}

kn_tensor kn_elementwise_gradient(kn_node *node, int index, kn_tensor g) {
    if (kn_node_source_count(node) == 1) return unary_gradient(node, g);
    if (node->primitive == KN_OP_ADD) return g;
    if (node->primitive == KN_OP_SUB) return index ? kn_neg(g) : g;
    const kn_tensor a = kn_source_handle(node, 0);
    if (node->primitive == KN_OP_SELECT)
        return index == 1 ? kn_where(a, g, kn_number_like(g, 0)) : zero_where(a, g);
    const kn_tensor b = kn_source_handle(node, 1), own = index ? b : a, other = index ? a : b;
    switch (node->primitive) {
    case KN_OP_MUL: return kn_mul(g, other);
    case KN_OP_DIV: return index ? kn_neg(kn_mul(g, kn_div(kn_handle_for(node), b))) : kn_div(g, b);
    case KN_OP_FMOD:
        return index ? kn_mul(g, kn_round(kn_div(kn_sub(kn_handle_for(node), a), b))) : g;
    case KN_OP_POW: return power_gradient(node, index, g, a, b);
    case KN_OP_ATAN2: return angle_gradient(index, g, kn_in_compute_type(a), kn_in_compute_type(b));
    default: {
        const kn_tensor loses =
            node->primitive == KN_OP_MAX ? kn_less(own, other) : kn_greater(own, other);
        return zero_where(loses, kn_where(kn_equal(a, b), kn_mul_scalar(g, 0.5), g));
    }
    }
}
