/* ONNX's elementwise arithmetic, comparisons and logic. The operators that exporters use on shapes
 * also have a host implementation, so that shape arithmetic never waits for the device. */
#include "onnx/run/run.h"

#include <math.h>

typedef enum operation {
    ADD,
    SUB,
    MUL,
    DIV,
    FMOD,
    MOD,
    POW,
    MIN,
    MAX,
    AND,
    OR,
    XOR,
    EQUAL,
    LESS,
    LESS_EQUAL,
    GREATER,
    GREATER_EQUAL
} operation;

static kn_tensor divide(kn_tensor a, kn_tensor b) {
    return kn_dtype_is_float(kn_tensor_dtype(a)) ? kn_div(a, b) : kn_trunc_divide(a, b);
}

/* The result has the type of the base. */
static kn_tensor power(kn_tensor a, kn_tensor b) {
    const kn_dtype dtype = kn_tensor_dtype(a);
    if (kn_dtype_is_float(dtype) || kn_dtype_is_integer(kn_tensor_dtype(b)))
        return kn_pow(a, kn_cast(b, dtype));
    /* A whole power in floating point may fall just short of its integer. */
    const kn_tensor is_whole =
        kn_logical_and(kn_equal(kn_floor(b), b), kn_greater_equal_scalar(b, 0));
    return kn_where(is_whole, kn_pow(a, kn_cast(b, dtype)),
                    kn_cast(kn_pow(kn_cast(a, kn_tensor_dtype(b)), b), dtype));
}

static kn_tensor (*const on_device[])(kn_tensor, kn_tensor) = {
    [ADD] = kn_add,
    [SUB] = kn_sub,
    [MUL] = kn_mul,
    [DIV] = divide,
    [FMOD] = kn_fmod,
    [MOD] = kn_remainder,
    [POW] = power,
    [MIN] = kn_minimum,
    [MAX] = kn_maximum,
    [AND] = kn_logical_and,
    [OR] = kn_logical_or,
    [XOR] = kn_logical_xor,
    [EQUAL] = kn_equal,
    [LESS] = kn_less,
    [GREATER] = kn_greater,
    [LESS_EQUAL] = kn_less_equal,
    [GREATER_EQUAL] = kn_greater_equal,
};

static bool is_logical(operation chosen) {
    return chosen == AND || chosen == OR || chosen == XOR;
}

static bool gives_bool(operation chosen) {
    return is_logical(chosen) || chosen == EQUAL || chosen == LESS || chosen == LESS_EQUAL ||
           chosen == GREATER || chosen == GREATER_EQUAL;
}

static bool compares(operation chosen, bool is_less, bool is_equal, bool is_greater) {
    return (is_less && (chosen == LESS || chosen == LESS_EQUAL)) ||
           (is_greater && (chosen == GREATER || chosen == GREATER_EQUAL)) ||
           (is_equal && chosen != LESS && chosen != GREATER);
}

/* As on a device, integers wrap, and one divided by 0 gives 0. */
static int64_t of_ints(operation chosen, int64_t a, int64_t b) {
    const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
    switch (chosen) {
    case ADD: return (int64_t)((uint64_t)a + (uint64_t)b);
    case SUB: return (int64_t)((uint64_t)a - (uint64_t)b);
    case MUL: return (int64_t)((uint64_t)a * (uint64_t)b);
    case DIV: return b == 0 || b == -1 ? (int64_t)((uint64_t)a * (uint64_t)b) : a / b;
    case FMOD: return rest;
    case MOD: return rest && (rest < 0) != (b < 0) ? rest + b : rest;
    case MIN: return KN_MIN(a, b);
    case MAX: return KN_MAX(a, b);
    case AND: return a && b;
    case OR: return a || b;
    case XOR: return !a != !b;
    default: return compares(chosen, a < b, a == b, b < a);
    }
}

static double of_floats(operation chosen, double a, double b) {
    switch (chosen) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case DIV: return a / b;
    case FMOD: return fmod(a, b);
    case POW: return pow(a, b);
    case MIN: return a < b || isnan(a) ? a : b;
    case MAX: return a > b || isnan(a) ? a : b;
    default: return compares(chosen, a < b, a == b, b < a);
    }
}

typedef union host_array {
    int64_t ints[KN_ONNX_HOST_COUNT];
    double floats[KN_ONNX_HOST_COUNT];
} host_array;

static kn_tensor combine_on_host(kn_onnx_call *call, operation chosen, const kn_shape *shape) {
    const kn_onnx_value *first = kn_onnx_input_value(call, 0);
    host_array a, b;
    kn_onnx_host_expand(first, shape, &a);
    kn_onnx_host_expand(kn_onnx_input_value(call, 1), shape, &b);
    for (int64_t i = 0, count = kn_shape_count(*shape); i < count; i++) {
        if (first->ints)
            a.ints[i] = of_ints(chosen, a.ints[i], b.ints[i]);
        else
            a.floats[i] = of_floats(chosen, a.floats[i], b.floats[i]);
    }
    return kn_onnx_give_host(call, gives_bool(chosen) ? KN_BOOL : first->dtype, shape, &a,
                             kn_onnx_host_dtype(first->dtype));
}

static kn_tensor combine(kn_onnx_call *call, operation chosen) {
    const kn_onnx_value *a = kn_onnx_operand(call, 0), *b = kn_onnx_operand(call, 1);
    const bool is_for_ints = chosen == MOD || is_logical(chosen);
    kn_shape shape;
    if (call->input_count == 2 && a->dtype == b->dtype &&
        (a->ints ? chosen != POW : !is_for_ints) && kn_onnx_broadcasts_on_host(call, &shape))
        return combine_on_host(call, chosen, &shape);
    if (chosen == POW && kn_dtype_is_float(a->dtype) && kn_onnx_host_data(b) && !b->shape.rank)
        return kn_pow_scalar(kn_onnx_input(call, 0), kn_onnx_input_float(call, 1, 0));
    kn_tensor result = kn_onnx_input(call, 0);
    for (int i = 1; i < call->input_count; i++)
        result = on_device[chosen](result, kn_onnx_input(call, i));
    return result;
}

static kn_tensor binary(kn_onnx_call *call) {
    return combine(call, kn_onnx_row(call)->variant);
}

static kn_tensor variadic(kn_onnx_call *call) {
    return call->input_count == 1 ? kn_onnx_give(call, kn_onnx_operand(call, 0)) : binary(call);
}

static kn_tensor mean(kn_onnx_call *call) {
    kn_tensor sum = kn_onnx_input(call, 0);
    for (int i = 1; i < call->input_count; i++) sum = kn_add(sum, kn_onnx_input(call, i));
    return kn_div_scalar(sum, call->input_count);
}

static kn_tensor mod(kn_onnx_call *call) {
    return combine(call, kn_onnx_int(call, "fmod", 0) ? FMOD : MOD);
}

static kn_tensor bitwise(kn_onnx_call *call) {
    return kn_onnx_row(call)->binary(kn_onnx_input(call, 0), kn_onnx_input(call, 1));
}

static kn_tensor bit_shift(kn_onnx_call *call) {
    return (KN_ONNX_CHOICE(call, "direction", "LEFT", "RIGHT") ? kn_shift_right : kn_shift_left)(
        kn_onnx_input(call, 0), kn_onnx_input(call, 1));
}

static double negated(double x) {
    return -x;
}

static double inverted(double x) {
    return 1 / x;
}

static double is_zero(double x) {
    return x == 0;
}

/* The host path computes in doubles, so it takes only integers that stay exact. */
static kn_tensor unary(kn_onnx_call *call) {
    static const struct {
        kn_tensor (*on_device)(kn_tensor);
        double (*on_host)(double);
    } pairs[] = {{kn_neg, negated},         {kn_abs, fabs},           {kn_floor, floor},
                 {kn_ceil, ceil},           {kn_sqrt, sqrt},          {kn_round, rint},
                 {kn_reciprocal, inverted}, {kn_logical_not, is_zero}};
    const kn_onnx_value *x = kn_onnx_operand(call, 0);
    for (size_t pair = 0; kn_onnx_host_data(x) && pair < KN_COUNT_OF(pairs); pair++) {
        if (pairs[pair].on_device != kn_onnx_row(call)->unary) continue;
        double results[KN_ONNX_HOST_COUNT];
        bool is_exact = x->dtype != KN_U64;
        for (size_t i = 0; i < x->count; i++) {
            results[i] = pairs[pair].on_host(x->ints ? (double)x->ints[i] : x->floats[i]);
            is_exact &= x->floats || fabs(results[i]) < 0x1p53;
        }
        if (is_exact) return kn_onnx_give_host(call, x->dtype, &x->shape, results, KN_F64);
    }
    return kn_onnx_row(call)->unary(kn_onnx_input(call, 0));
}

static kn_tensor is_inf(kn_onnx_call *call) {
    const kn_tensor x = kn_onnx_input(call, 0);
    const bool negative = kn_onnx_int(call, "detect_negative", 1),
               positive = kn_onnx_int(call, "detect_positive", 1);
    if (negative && positive) return kn_isinf(x);
    if (!negative && !positive) return kn_zeros_like(kn_isinf(x));
    return kn_logical_and(kn_isinf(x), negative ? kn_less_scalar(x, 0) : kn_greater_scalar(x, 0));
}

static kn_tensor where(kn_onnx_call *call) {
    const kn_onnx_value *condition = kn_onnx_operand(call, 0), *a = kn_onnx_operand(call, 1),
                        *b = kn_onnx_operand(call, 2);
    kn_shape shape;
    if (call->error || a->dtype != b->dtype || condition->dtype != KN_BOOL ||
        !kn_onnx_broadcasts_on_host(call, &shape))
        return kn_where(kn_onnx_input(call, 0), kn_onnx_input(call, 1), kn_onnx_input(call, 2));
    host_array holds, chosen, other;
    kn_onnx_host_expand(condition, &shape, &holds);
    kn_onnx_host_expand(a, &shape, &chosen);
    kn_onnx_host_expand(b, &shape, &other);
    for (int64_t i = 0, count = kn_shape_count(shape); i < count; i++) {
        if (!holds.ints[i]) chosen.ints[i] = other.ints[i];
    }
    return kn_onnx_give_host(call, a->dtype, &shape, &chosen, kn_onnx_host_dtype(a->dtype));
}

static bool is_host_number(const kn_onnx_value *value) {
    return !value->kind || (kn_onnx_host_data(value) && value->count == 1);
}

/* A lower limit above the upper one gives the upper one. */
static kn_tensor clip(kn_onnx_call *call) {
    const kn_onnx_value *value = kn_onnx_operand(call, 0);
    const bool are_known = is_host_number(kn_onnx_input_value(call, 1)) &&
                           is_host_number(kn_onnx_input_value(call, 2));
    if (value->ints && value->dtype != KN_U64 && are_known) {
        const int64_t low = kn_onnx_input_int(call, 1, INT64_MIN),
                      high = kn_onnx_input_int(call, 2, INT64_MAX);
        int64_t results[KN_ONNX_HOST_COUNT];
        for (size_t i = 0; i < value->count; i++)
            results[i] = KN_MIN(KN_MAX(value->ints[i], low), high);
        return kn_onnx_give_host(call, value->dtype, &value->shape, results, KN_I64);
    }
    kn_tensor x = kn_onnx_input(call, 0);
    if (kn_dtype_is_float(value->dtype) && are_known) {
        const double low = kn_onnx_input_float(call, 1, kn_onnx_float(call, "min", -INFINITY)),
                     high = kn_onnx_input_float(call, 2, kn_onnx_float(call, "max", INFINITY));
        return kn_clamp(x, KN_MIN(low, high), high);
    }
    if (kn_onnx_has_input(call, 1)) x = kn_maximum(x, kn_onnx_input(call, 1));
    return kn_onnx_has_input(call, 2) ? kn_minimum(x, kn_onnx_input(call, 2)) : x;
}

const kn_onnx_operator kn_onnx_elementwise_operators[] = {
    {"Abs", 6, unary, .unary = kn_abs},
    {"Acos", 7, unary, .unary = kn_acos},
    {"Acosh", 9, unary, .unary = kn_acosh},
    {"Add", 7, binary, .variant = ADD},
    {"And", 7, binary, .variant = AND},
    {"Asin", 7, unary, .unary = kn_asin},
    {"Asinh", 9, unary, .unary = kn_asinh},
    {"Atan", 7, unary, .unary = kn_atan},
    {"Atanh", 9, unary, .unary = kn_atanh},
    {"BitShift", 11, .run = bit_shift},
    {"BitwiseAnd", 18, bitwise, .binary = kn_bitwise_and},
    {"BitwiseNot", 18, unary, .unary = kn_bitwise_not},
    {"BitwiseOr", 18, bitwise, .binary = kn_bitwise_or},
    {"BitwiseXor", 18, bitwise, .binary = kn_bitwise_xor},
    {"Ceil", 6, unary, .unary = kn_ceil},
    {"Clip", 6, clip, .settings = KN_INPUT(1) | KN_INPUT(2)},
    {"Cos", 7, unary, .unary = kn_cos},
    {"Cosh", 9, unary, .unary = kn_cosh},
    {"Div", 7, binary, .variant = DIV},
    {"Equal", 7, binary, .variant = EQUAL},
    {"Erf", 9, unary, .unary = kn_erf},
    {"Exp", 6, unary, .unary = kn_exp},
    {"Floor", 6, unary, .unary = kn_floor},
    {"Greater", 7, binary, .variant = GREATER},
    {"GreaterOrEqual", 12, binary, .variant = GREATER_EQUAL},
    {"IsInf", 10, .run = is_inf},
    {"IsNaN", 9, unary, .unary = kn_isnan},
    {"Less", 7, binary, .variant = LESS},
    {"LessOrEqual", 12, binary, .variant = LESS_EQUAL},
    {"Expm1", 29, unary, .unary = kn_expm1},
    {"Log", 6, unary, .unary = kn_log},
    {"Log1p", 29, unary, .unary = kn_log1p},
    {"Max", 6, variadic, .variant = MAX},
    {"Mean", 6, .run = mean},
    {"Min", 6, variadic, .variant = MIN},
    {"Mod", 10, .run = mod},
    {"Mul", 7, binary, .variant = MUL},
    {"Neg", 6, unary, .unary = kn_neg},
    {"Not", 1, unary, .unary = kn_logical_not},
    {"Or", 7, binary, .variant = OR},
    {"Pow", 7, binary, .variant = POW},
    {"Reciprocal", 6, unary, .unary = kn_reciprocal},
    {"Round", 11, unary, .unary = kn_round},
    {"Sign", 9, unary, .unary = kn_sign},
    {"Sin", 7, unary, .unary = kn_sin},
    {"Sinh", 9, unary, .unary = kn_sinh},
    {"Sqrt", 6, unary, .unary = kn_sqrt},
    {"Sub", 7, binary, .variant = SUB},
    {"Sum", 6, variadic, .variant = ADD},
    {"Tan", 7, unary, .unary = kn_tan},
    {"Tanh", 6, unary, .unary = kn_tanh},
    {"Where", 9, .run = where},
    {"Xor", 7, binary, .variant = XOR},
    {0},
};
