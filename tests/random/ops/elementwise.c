/* Elementwise functions and activations. */
#include "random/formulas.h"
#include "random/generator.h"

#include <math.h>

static kn_dtype compute_dtype(const op *row, kn_dtype dtype) {
    return row->traits & IN_FLOAT ? floating(dtype) : dtype;
}

static array new_result(const op *row, kn_dtype dtype, kn_shape shape) {
    return array_new(row->traits & TO_BOOL ? KN_BOOL : dtype, shape);
}

static bool choose_unary(generator *g, instruction *in) {
    int x = pick(g, in->op->traits, 0, KN_MAX_RANK);
    if ((in->op->traits & POSITIVE) && is_float(array_at(g, x).dtype) && chance(g, 70))
        x = emit_with_number(g, "add_scalar", emit_unary(g, "abs", x), 0.5);
    add_operand(in, x);
    return true;
}

static array reference_unary(const call *c) {
    const op *row = c->in->op;
    const array x = array_convert(c->x[0], compute_dtype(row, c->x[0].dtype));
    const array result = new_result(row, x.dtype, x.shape);
    for (int64_t i = 0; i < x.count; i++) result.items[i] = row->formula.unary(x.items[i]);
    return result;
}

static array reference_function(const call *c) {
    const array x = array_convert(c->x[0], floating(c->x[0].dtype));
    const array result = array_new(x.dtype, x.shape);
    for (int64_t i = 0; i < x.count; i++)
        result.items[i] = real_function(c->in->op->formula.rule, x.items[i]);
    return result;
}

static kn_tensor run_unary(const call *c) {
    return c->in->op->function.unary(c->t[0]);
}

static bool can_mix(array a, array b) {
    return is_among(promote_dtypes(a.dtype, b.dtype), ANY);
}

static bool choose_binary(generator *g, instruction *in) {
    choose_unary(g, in);
    const int a = in->operands[0], b = pick_partner(g, a, in->op->traits);
    const bool is_swapped = !(in->op->traits & POSITIVE) && chance(g, 30);
    in->operands[0] = is_swapped ? b : a;
    add_operand(in, is_swapped ? a : b);
    return can_mix(array_at(g, a), array_at(g, b));
}

static array apply_binary(const op *row, array a, array b, kn_dtype dtype) {
    kn_shape shape;
    broadcast_shapes(a.shape, b.shape, &shape);
    a = array_broadcast(array_convert(a, dtype), shape);
    b = array_broadcast(array_convert(b, dtype), shape);
    const array result = new_result(row, dtype, shape);
    for (int64_t i = 0; i < a.count; i++)
        result.items[i] = row->formula.binary(a.items[i], b.items[i]);
    return result;
}

static array reference_binary(const call *c) {
    const op *row = c->in->op;
    return apply_binary(row, c->x[0], c->x[1],
                        compute_dtype(row, promote_operands(c->x[0], c->x[1])));
}

static kn_tensor run_binary(const call *c) {
    return c->in->op->function.binary(c->t[0], c->t[1]);
}

/* The numbers of all runs must lead to one type. */
static bool choose_with_number(generator *g, instruction *in) {
    choose_unary(g, in);
    const kn_dtype dtype = array_at(g, in->operands[0]).dtype;
    const bool has_fraction = !is_float(dtype) && chance(g, 25);
    for (int run = 0; run < RUNS; run++) {
        in->numbers[run][0] = any_number(g, dtype) + (has_fraction ? 0.5 : 0);
        if (!is_float(dtype) && in->op->formula.binary == real_pow)
            in->numbers[run][0] = fabs(in->numbers[run][0]);
    }
    return true;
}

static kn_dtype dtype_with_number(kn_dtype dtype, double number) {
    if (isfinite(number) && number != floor(number)) return floating(dtype);
    return dtype == KN_BOOL ? KN_I64 : dtype;
}

static array reference_with_number(const call *c) {
    const op *row = c->in->op;
    const kn_dtype dtype = compute_dtype(row, dtype_with_number(c->x[0].dtype, c->numbers[0]));
    return apply_binary(row, c->x[0],
                        array_filled(KN_SCALAR_SHAPE, real_number(dtype, c->numbers[0])), dtype);
}

static kn_tensor run_with_number(const call *c) {
    return c->in->op->function.with_number(c->t[0], c->numbers[0]);
}

static bool choose_clamp(generator *g, instruction *in) {
    choose_unary(g, in);
    const kn_dtype dtype = array_at(g, in->operands[0]).dtype;
    for (int run = 0; run < RUNS; run++) {
        const double first = any_number(g, dtype);
        const double second = any_number(g, dtype);
        in->numbers[run][0] = chance(g, 15) ? -INFINITY : fmin(first, second);
        in->numbers[run][1] = chance(g, 15) ? INFINITY : fmax(first, second);
    }
    return true;
}

/* The gradient passes at the limits themselves. */
static array reference_clamp(const call *c) {
    const array result = array_new(c->x[0].dtype, c->x[0].shape);
    const real low = real_number(result.dtype, c->numbers[0]);
    const real high = real_number(result.dtype, c->numbers[1]);
    for (int64_t i = 0; i < result.count; i++) {
        real x = c->x[0].items[i];
        if (isfinite(c->numbers[0])) x = real_select(real_less(x, low), low, x);
        if (isfinite(c->numbers[1])) x = real_select(real_less(high, x), high, x);
        result.items[i] = x;
    }
    return result;
}

static kn_tensor run_clamp(const call *c) {
    return kn_clamp(c->t[0], c->numbers[0], c->numbers[1]);
}

static bool choose_where(generator *g, instruction *in) {
    const int a = pick(g, ANY, 0, KN_MAX_RANK);
    const int b = pick_partner(g, a, ANY);
    add_operand(in, chance(g, 50) ? emit_with_number(g, "greater_scalar", chance(g, 50) ? a : b, 0)
                                  : pick_partner(g, a, BOOLS));
    add_operand(in, a);
    add_operand(in, b);
    kn_shape shape;
    broadcast_shapes(array_at(g, a).shape, array_at(g, b).shape, &shape);
    return can_mix(array_at(g, a), array_at(g, b)) &&
           broadcast_shapes(shape, array_at(g, in->operands[0]).shape, &shape) && fits(g, shape);
}

static array reference_where(const call *c) {
    const kn_dtype dtype = promote_operands(c->x[1], c->x[2]);
    kn_shape shape;
    broadcast_shapes(c->x[1].shape, c->x[2].shape, &shape);
    broadcast_shapes(shape, c->x[0].shape, &shape);
    const array condition = array_broadcast(c->x[0], shape);
    const array a = array_broadcast(array_convert(c->x[1], dtype), shape);
    const array b = array_broadcast(array_convert(c->x[2], dtype), shape);
    const array result = array_new(dtype, shape);
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] = real_select(condition.items[i], a.items[i], b.items[i]);
    return result;
}

static kn_tensor run_where(const call *c) {
    return kn_where(c->t[0], c->t[1], c->t[2]);
}

static bool choose_cast(generator *g, instruction *in) {
    choose_unary(g, in);
    const bool is_usual = array_at(g, in->operands[0]).dtype == g->usual_dtype;
    in->dtype = is_usual ? (kn_dtype)between(g, KN_BOOL, KN_F64) : any_dtype(g, ANY);
    return true;
}

static array reference_cast(const call *c) {
    const array result = array_new(c->in->dtype, c->x[0].shape);
    for (int64_t i = 0; i < result.count; i++)
        result.items[i] = real_cast(c->x[0].items[i], result.dtype);
    return result;
}

static kn_tensor run_cast(const call *c) {
    return kn_cast(c->t[0], c->in->dtype);
}

static array reference_same(const call *c) {
    return c->x[0];
}

static kn_tensor run_to_cpu_and_back(const call *c) {
    kn_device cpu;
    kn_device_find("cpu", &cpu);
    return kn_to(kn_to(c->t[0], cpu), kn_default_device());
}

/* clang-format off */
#define UNARY(name, weight, traits) \
    {#name, weight, traits, choose_unary, reference_unary, run_unary, \
     {.unary = kn_##name}, {.unary = real_##name}}
#define FUNCTION(name, weight, traits, function) \
    {#name, weight, ANY | (traits), choose_unary, reference_function, run_unary, \
     {.unary = kn_##name}, {.rule = (function)}}
#define BINARY(name, weight, traits) \
    {#name, weight, traits, choose_binary, reference_binary, run_binary, \
     {.binary = kn_##name}, {.binary = real_##name}}
#define WITH_NUMBER(name, formula, weight, traits) \
    {#name, weight, traits, choose_with_number, reference_with_number, run_with_number, \
     {.with_number = kn_##name}, {.binary = real_##formula}}
#define BOTH(name, weight, traits) \
    BINARY(name, weight, traits), WITH_NUMBER(name##_scalar, name, ((weight) + 1) / 2, traits)
/* clang-format on */

const op elementwise_ops[] = {
    BOTH(add, 16, ANY),
    BOTH(sub, 8, NUMBERS),
    BOTH(mul, 16, ANY),
    BOTH(div, 6, ANY | IN_FLOAT),
    BOTH(pow, 4, NUMBERS | POSITIVE),
    BOTH(fmod, 3, NUMBERS),
    BINARY(atan2, 2, ANY | IN_FLOAT),
    BINARY(maximum, 3, ANY),
    BINARY(minimum, 3, ANY),
    UNARY(neg, 3, NUMBERS),
    UNARY(abs, 2, NUMBERS),
    UNARY(sign, 1, NUMBERS),
    UNARY(square, 3, NUMBERS),
    UNARY(reciprocal, 2, ANY | IN_FLOAT),
    UNARY(rsqrt, 2, ANY | IN_FLOAT | POSITIVE),
    FUNCTION(sqrt, 2, POSITIVE, RULE_SQRT),
    FUNCTION(exp, 3, 0, RULE_EXP),
    FUNCTION(expm1, 2, 0, RULE_EXPM1),
    FUNCTION(log, 2, POSITIVE, RULE_LOG),
    FUNCTION(log1p, 2, POSITIVE, RULE_LOG1P),
    FUNCTION(sin, 2, 0, RULE_SIN),
    FUNCTION(cos, 2, 0, RULE_COS),
    FUNCTION(tanh, 3, 0, RULE_TANH),
    FUNCTION(erf, 2, 0, RULE_ERF),
    FUNCTION(sigmoid, 3, 0, RULE_SIGMOID),
    UNARY(floor, 1, NUMBERS),
    UNARY(ceil, 1, NUMBERS),
    UNARY(round, 1, NUMBERS),
    BOTH(equal, 1, ANY | TO_BOOL),
    BOTH(not_equal, 1, ANY | TO_BOOL),
    BOTH(less, 1, ANY | TO_BOOL),
    BOTH(less_equal, 1, ANY | TO_BOOL),
    BOTH(greater, 1, ANY | TO_BOOL),
    BOTH(greater_equal, 1, ANY | TO_BOOL),
    UNARY(isnan, 1, ANY | TO_BOOL),
    UNARY(logical_not, 1, ANY | TO_BOOL),
    BINARY(logical_and, 1, ANY | TO_BOOL),
    BINARY(logical_or, 1, ANY | TO_BOOL),
    BINARY(bitwise_and, 1, INTEGERS | BOOLS),
    BINARY(bitwise_or, 1, INTEGERS | BOOLS),
    BINARY(bitwise_xor, 1, INTEGERS | BOOLS),
    BINARY(shift_left, 1, INTEGERS),
    BINARY(shift_right, 1, INTEGERS),
    UNARY(relu, 6, NUMBERS),
    WITH_NUMBER(leaky_relu, leaky_relu, 2, ANY | IN_FLOAT),
    UNARY(log_sigmoid, 2, ANY | IN_FLOAT),
    FUNCTION(softplus, 2, 0, RULE_SOFTPLUS),
    UNARY(silu, 2, ANY | IN_FLOAT),
    UNARY(gelu, 3, ANY | IN_FLOAT),
    UNARY(gelu_tanh, 2, ANY | IN_FLOAT),
    {"clamp", 3, NUMBERS | MAY_PASS, choose_clamp, reference_clamp, run_clamp, {NULL}, {NULL}},
    {"where", 6, ANY, choose_where, reference_where, run_where, {NULL}, {NULL}},
    {"cast", 8, ANY | MAY_PASS, choose_cast, reference_cast, run_cast, {NULL}, {NULL}},
    {"to", 1, ANY | MAY_PASS, choose_unary, reference_same, run_to_cpu_and_back, {NULL}, {NULL}},
    {"detach", 2, ANY | NO_GRADIENT, choose_unary, reference_same, run_unary, {kn_detach}, {NULL}},
    {0},
};
