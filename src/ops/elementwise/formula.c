/* Elementwise functions that are a formula of several primitives. Each is a composite, so that f16
 * and bf16 round once, and so that a branch that is not taken cannot spoil the gradient. */
#include "ops/composed.h"

#include <math.h>

/* Beyond this, x * x + 1 is x * x even in f64. */
#define DWARFS_ONE 0x1p28

enum { MAX_OPERANDS = 3 };

typedef struct point {
    kn_tensor x, other, weight; /* the operands */
    kn_tensor y;                /* for a slope: the result */
    int varied;                 /* for a slope: the operand that it is taken for */
} point;

typedef struct formula {
    kn_composite composite;
    kn_tensor (*value)(const point *at), (*slope)(const point *at);
    bool autocasts_to_f32;
} formula;

static kn_tensor log2_value(const point *at) {
    return kn_div_scalar(kn_log(at->x), M_LN2);
}

static kn_tensor log2_slope(const point *at) {
    return kn_rdiv_scalar(at->x, M_LOG2E);
}

static kn_tensor log10_value(const point *at) {
    return kn_div_scalar(kn_log(at->x), M_LN10);
}

static kn_tensor log10_slope(const point *at) {
    return kn_rdiv_scalar(at->x, M_LOG10E);
}

static kn_tensor tan_value(const point *at) {
    return kn_div(kn_sin(at->x), kn_cos(at->x));
}

static kn_tensor tan_slope(const point *at) {
    return kn_add_scalar(kn_square(at->y), 1);
}

/* Exact near 1 and -1. */
static kn_tensor one_minus_square(kn_tensor x) {
    return kn_mul(kn_rsub_scalar(x, 1), kn_add_scalar(x, 1));
}

static kn_tensor asin_value(const point *at) {
    return kn_atan2(at->x, kn_sqrt(one_minus_square(at->x)));
}

static kn_tensor asin_slope(const point *at) {
    return kn_rsqrt(one_minus_square(at->x));
}

static kn_tensor acos_value(const point *at) {
    return kn_atan2(kn_sqrt(one_minus_square(at->x)), at->x);
}

static kn_tensor acos_slope(const point *at) {
    return kn_neg(asin_slope(at));
}

static kn_tensor atan_value(const point *at) {
    return kn_atan2(at->x, kn_number_like(at->x, 1));
}

static kn_tensor atan_slope(const point *at) {
    return kn_reciprocal(kn_add_scalar(kn_square(at->x), 1));
}

/* exp(x) / 2, which overflows later than exp(x). */
static kn_tensor half_exp(kn_tensor x) {
    const kn_tensor root = kn_exp(kn_mul_scalar(x, 0.5));
    return kn_mul(kn_mul_scalar(root, 0.5), root);
}

static kn_tensor sinh_value(const point *at) {
    const kn_tensor opposite = kn_neg(at->x);
    const kn_tensor near = kn_mul_scalar(kn_sub(kn_expm1(at->x), kn_expm1(opposite)), 0.5);
    return kn_where(kn_less_scalar(kn_abs(at->x), 80), near,
                    kn_mul(kn_sign(at->x), half_exp(kn_abs(at->x))));
}

static kn_tensor sinh_slope(const point *at) {
    return kn_cosh(at->x);
}

static kn_tensor cosh_value(const point *at) {
    const kn_tensor larger = half_exp(kn_abs(at->x));
    return kn_add(larger, kn_rdiv_scalar(larger, 0.25));
}

static kn_tensor cosh_slope(const point *at) {
    return kn_sinh(at->x);
}

/* log(1 + excess), or log(2x) where the excess may have overflowed. */
static kn_tensor area(kn_tensor x, kn_tensor excess) {
    return kn_where(kn_greater_scalar(x, DWARFS_ONE), kn_add_scalar(kn_log(x), M_LN2),
                    kn_log1p(excess));
}

static kn_tensor asinh_value(const point *at) {
    const kn_tensor size = kn_abs(at->x), square = kn_square(size);
    const kn_tensor rest = kn_div(square, kn_add_scalar(kn_sqrt(kn_add_scalar(square, 1)), 1));
    return kn_mul(kn_sign(at->x), area(size, kn_add(size, rest)));
}

static kn_tensor asinh_slope(const point *at) {
    return kn_rsqrt(kn_add_scalar(kn_square(at->x), 1));
}

static kn_tensor acosh_value(const point *at) {
    const kn_tensor less = kn_sub_scalar(at->x, 1);
    return area(at->x, kn_add(less, kn_mul(kn_sqrt(less), kn_sqrt(kn_add_scalar(at->x, 1)))));
}

static kn_tensor acosh_slope(const point *at) {
    return kn_rsqrt(kn_sub_scalar(kn_square(at->x), 1));
}

static kn_tensor atanh_value(const point *at) {
    return kn_mul_scalar(kn_sub(kn_log1p(at->x), kn_log1p(kn_neg(at->x))), 0.5);
}

static kn_tensor atanh_slope(const point *at) {
    return kn_reciprocal(kn_rsub_scalar(kn_square(at->x), 1));
}

static kn_tensor hypot_value(const point *at) {
    const kn_tensor a = kn_abs(at->x), b = kn_abs(at->other), longer = kn_maximum(a, b);
    const kn_tensor ratio = kn_div(kn_minimum(a, b), longer);
    const kn_tensor y = kn_mul(longer, kn_sqrt(kn_add_scalar(kn_square(ratio), 1)));
    return kn_masked_fill(kn_masked_fill(y, kn_equal_scalar(longer, 0), 0),
                          kn_bitwise_or(kn_isinf(a), kn_isinf(b)), INFINITY);
}

static kn_tensor hypot_slope(const point *at) {
    return kn_div(at->varied ? at->other : at->x,
                  kn_masked_fill(at->y, kn_equal_scalar(at->y, 0), 1));
}

static kn_tensor logaddexp_value(const point *at) {
    /* Equal infinities have no difference. */
    const kn_tensor gap =
        kn_masked_fill(kn_abs(kn_sub(at->x, at->other)), kn_equal(at->x, at->other), 0);
    return kn_add(kn_maximum(at->x, at->other), kn_log1p(kn_exp(kn_neg(gap))));
}

static kn_tensor logaddexp_slope(const point *at) {
    const kn_tensor gap = at->varied ? kn_sub(at->other, at->x) : kn_sub(at->x, at->other);
    return kn_sigmoid(
        kn_masked_fill(gap, kn_logical_and(kn_isinf(at->x), kn_equal(at->x, at->other)), 0));
}

/* Interpolates from the nearer end, so that weights of 0 and 1 are exact. */
static kn_tensor lerp_value(const point *at) {
    const kn_tensor is_early = kn_less_scalar(kn_abs(at->weight), 0.5);
    const kn_tensor distance = kn_where(is_early, at->weight, kn_sub_scalar(at->weight, 1));
    return kn_add(kn_where(is_early, at->x, at->other), kn_mul(distance, kn_sub(at->other, at->x)));
}

static kn_tensor lerp_slope(const point *at) {
    if (at->varied == 2) return kn_sub(at->other, at->x);
    return at->varied ? at->weight : kn_rsub_scalar(at->weight, 1);
}

static point point_of(const kn_composite_call *call) {
    kn_tensor operands[MAX_OPERANDS] = {{0}};
    for (int i = 0; i < call->input_count; i++) operands[i] = kn_in_compute_type(call->inputs[i]);
    return (point){.x = operands[0], .other = operands[1], .weight = operands[2]};
}

static void decompose(const kn_composite_call *call, kn_tensor *outputs) {
    const point at = point_of(call);
    outputs[0] = kn_cast_like(((const formula *)call->definition)->value(&at), call->inputs[0]);
}

static void backward(const kn_composite_call *call, const kn_tensor *outputs,
                     const kn_tensor *output_gradients, kn_tensor *input_gradients) {
    point at = point_of(call);
    at.y = kn_in_compute_type(outputs[0]);
    for (; at.varied < call->input_count; at.varied++) {
        if (!(call->wanted & (1U << at.varied))) continue;
        input_gradients[at.varied] = kn_mul(kn_in_compute_type(output_gradients[0]),
                                            ((const formula *)call->definition)->slope(&at));
    }
}

/* The operands broadcast and promote as in their sum. */
static kn_tensor apply(const formula *row, kn_tensor *operands, int count) {
    if (row->autocasts_to_f32) operands[0] = kn_autocast_wide(operands[0]);
    const kn_scope scope = kn_enter_op(row->composite.name);
    kn_tensor sum = operands[0];
    for (int i = 1; i < count; i++) sum = kn_add(sum, operands[i]);
    const kn_node *like = kn_input(row->composite.name, sum);
    if (!like) return kn_scope_return(scope, kn_failed());
    const kn_shape shape = kn_ints_shape(like->shape);
    const kn_dtype dtype = kn_floating_dtype(like->dtype);
    /* No operand is rounded to a 16-bit type that it does not have. */
    for (int i = 0; i < count; i++) {
        if (kn_tensor_dtype(operands[i]) != dtype)
            operands[i] = kn_cast(operands[i], kn_compute_dtype(dtype));
    }
    const kn_composite_use use = {
        .definition = &row->composite, .inputs = operands, .input_count = count, .shape = &shape};
    return kn_scope_return(scope, kn_cast(kn_composite_result(use), dtype));
}

#define FORMULA(op, autocasts_to_f32, parameters, ...)                                             \
    kn_tensor kn_##op parameters {                                                                 \
        static const formula row = {{.name = "kn_" #op,                                            \
                                     .is_elementwise = true,                                       \
                                     .decompose = decompose,                                       \
                                     .backward = backward},                                        \
                                    op##_value,                                                    \
                                    op##_slope,                                                    \
                                    autocasts_to_f32};                                             \
        kn_tensor operands[] = {__VA_ARGS__};                                                      \
        return apply(&row, operands, (int)(sizeof operands / sizeof *operands));                   \
    }

FORMULA(log2, true, (kn_tensor x), x)
FORMULA(log10, true, (kn_tensor x), x)
FORMULA(tan, true, (kn_tensor x), x)
FORMULA(asin, true, (kn_tensor x), x)
FORMULA(acos, true, (kn_tensor x), x)
FORMULA(atan, false, (kn_tensor x), x)
FORMULA(sinh, true, (kn_tensor x), x)
FORMULA(cosh, true, (kn_tensor x), x)
FORMULA(asinh, false, (kn_tensor x), x)
FORMULA(acosh, false, (kn_tensor x), x)
FORMULA(atanh, false, (kn_tensor x), x)
FORMULA(hypot, false, (kn_tensor a, kn_tensor b), a, b)
FORMULA(logaddexp, false, (kn_tensor a, kn_tensor b), a, b)
FORMULA(lerp, false, (kn_tensor a, kn_tensor b, kn_tensor weight), a, b, weight)

kn_tensor kn_lerp_scalar(kn_tensor a, kn_tensor b, double weight) {
    const kn_scope scope = kn_enter_op(__func__);
    const kn_tensor like = kn_div(a, b);
    const kn_tensor y = kn_lerp(a, b, kn_number_like(kn_in_compute_type(like), weight));
    return kn_scope_return(scope, kn_cast_like(y, like));
}
