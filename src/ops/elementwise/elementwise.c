/* The elementwise primitives, with broadcasting and type promotion. */
#include "ops/support.h"

#include <math.h>

/* A new reference. */
static kn_node *cast_node(kn_node *node, kn_dtype dtype) {
    if (node->dtype == dtype) return kn_node_retain(node);
    return kn_record(&(kn_node_spec){
        .primitive = KN_OP_CAST, .dtype = dtype, .sources = &node, .source_count = 1});
}

/* Casts the operands, except a selection's condition, to `dtype`, and broadcasts them. */
static kn_tensor apply(const char *name, kn_op op, kn_dtype dtype, kn_node *const *operands) {
    const int count = operands[2] ? 3 : operands[1] ? 2 : 1;
    kn_shape shape;
    bool is_first_shape = true;
    for (int i = 1; i < count; i++) {
        if (!kn_same_device(name, operands[0], operands[i])) return kn_failed();
        if (is_first_shape &&
            (operands[i]->shape == operands[0]->shape || !operands[i]->shape->count))
            continue;
        if (is_first_shape) shape = kn_ints_shape(operands[0]->shape);
        is_first_shape = false;
        const kn_shape other = kn_ints_shape(operands[i]->shape);
        if (!kn_broadcast_shapes(&shape, &other, &shape)) {
            return KN_REFUSE(name, KN_ERROR_SHAPE, "shapes %s and %s do not broadcast",
                             KN_SHAPE_TEXT(shape), KN_SHAPE_TEXT(other));
        }
        if (!kn_check_shape(name, &shape)) return kn_failed();
    }
    kn_node *sources[3] = {NULL};
    bool has_all = true;
    for (int i = 0; i < count; i++) {
        sources[i] = cast_node(operands[i], op == KN_OP_SELECT && i == 0 ? KN_BOOL : dtype);
        has_all &= sources[i] != NULL;
    }
    const kn_node_spec spec = {.primitive = (int)op,
                               .dtype = kn_ops[op].is_comparison ? KN_BOOL : dtype,
                               .shape = is_first_shape ? NULL : &shape,
                               .sources = sources,
                               .source_count = (size_t)count};
    kn_node *node = has_all ? kn_record(&spec) : NULL;
    kn_graph *graph = &kn_current_context()->graph;
    for (int i = 0; i < count; i++) kn_node_release(graph, sources[i]);
    return kn_adopt(node);
}

static int category_of(kn_dtype dtype) {
    return kn_dtype_is_float(dtype) ? 2 : dtype != KN_BOOL;
}

/* As in PyTorch, a rank-0 tensor takes the type of a tensor with axes, unless it is of a higher
 * category (bool, integer, floating-point). */
static kn_dtype promoted(const kn_node *a, const kn_node *b) {
    if (a->dtype == b->dtype) return a->dtype;
    const kn_node *number = a->shape->count ? b : a, *other = a->shape->count ? a : b;
    if (!number->shape->count && other->shape->count &&
        category_of(number->dtype) <= category_of(other->dtype))
        return other->dtype;
    return kn_promote_dtypes(a->dtype, b->dtype);
}

/* The type to compute a result of `dtype` in. A rank-0 operand that lost in promotion may not fit
 * that type: 70000 is no f16, and 300 no u8. As in PyTorch, floats compare in the promoted type. */
static kn_dtype working_dtype(kn_op op, kn_dtype dtype, kn_dtype a, kn_dtype b) {
    const kn_dtype other = a == dtype ? b : a;
    if (other == dtype || other == KN_BOOL) return dtype;
    if (kn_dtype_is_half(dtype))
        return kn_ops[op].is_comparison && kn_dtype_is_float(other) ? dtype : KN_F32;
    const bool wraps_alike =
        op == KN_OP_ADD || op == KN_OP_SUB || op == KN_OP_MUL || kn_ops[op].is_bitwise;
    if (!kn_dtype_is_integer(dtype) || wraps_alike) return dtype;
    const kn_dtype both = kn_promote_dtypes(dtype, other);
    return kn_dtype_size(both) > kn_dtype_size(dtype) ? both : dtype;
}

static kn_tensor binary_nodes(const char *name, kn_op op, kn_dtype dtype, kn_node *a, kn_node *b) {
    if (op == KN_OP_ATAN2) dtype = kn_floating_dtype(dtype);
    if (dtype == KN_BOOL) {
        if (op == KN_OP_ADD || op == KN_OP_MAX) op = KN_OP_OR;
        if (op == KN_OP_MUL || op == KN_OP_MIN) op = KN_OP_AND;
        if (kn_ops[op].is_comparison) dtype = KN_I32;
    }
    if ((dtype == KN_BOOL && !kn_ops[op].takes_bool) ||
        (kn_ops[op].is_bitwise && kn_dtype_is_float(dtype))) {
        return KN_REFUSE(name, KN_ERROR_TYPE, "does not take %s; use kn_cast",
                         kn_dtype_name(dtype));
    }
    const kn_dtype working = working_dtype(op, dtype, a->dtype, b->dtype);
    const kn_tensor y = apply(name, op, working, (kn_node *[]){a, b, NULL});
    return working == dtype || kn_ops[op].is_comparison ? y : kn_cast(y, dtype);
}

static kn_tensor binary(const char *name, kn_op op, kn_tensor a, kn_tensor b, bool swaps) {
    kn_node *left = kn_input(name, a), *right = left ? kn_input(name, b) : NULL;
    if (!right) return kn_failed();
    kn_dtype dtype = promoted(left, right);
    if (op == KN_OP_POW) dtype = kn_autocast_wide_dtype(dtype);
    return binary_nodes(name, op, op == KN_OP_DIV ? kn_floating_dtype(dtype) : dtype,
                        swaps ? right : left, swaps ? left : right);
}

static double as_held_by(kn_dtype dtype, double number) {
    uint64_t element;
    kn_convert(&element, dtype, &number, KN_F64, 1);
    kn_convert(&number, KN_F64, &element, dtype, 1);
    return number;
}

/* Whether rounding makes 0 or infinity of the number. */
static bool is_out_of_range(kn_dtype dtype, double number) {
    const double held = as_held_by(dtype, number);
    return held != number && (held == 0 || isinf(held));
}

static kn_tensor with_number(const char *name, kn_op op, kn_tensor a, double b, bool swaps) {
    kn_node *left = kn_input(name, a);
    if (!left) return kn_failed();
    kn_dtype dtype = left->dtype;
    if (kn_dtype_is_half(dtype)) {
        if (op == KN_OP_POW || (op == KN_OP_DIV && swaps)) dtype = kn_autocast_wide_dtype(dtype);
        if (kn_ops[op].is_comparison && is_out_of_range(dtype, b)) dtype = KN_F32;
    } else if (!kn_dtype_is_float(dtype)) {
        if (op == KN_OP_DIV || !(fabs(b) < 0x1p64) || b != floor(b))
            dtype = KN_F32;
        else if (dtype == KN_BOOL || (kn_ops[op].is_comparison && as_held_by(dtype, b) != b))
            dtype = KN_I64;
    }
    const bool would_wrap =
        op == KN_OP_FMOD && kn_dtype_is_integer(dtype) && as_held_by(dtype, b) != b;
    const kn_dtype own = would_wrap ? KN_I64 : dtype;
    /* As in PyTorch, arithmetic on f16 and bf16 does not round the number first. */
    const bool stays_exact = kn_dtype_is_float(dtype) && !kn_ops[op].is_comparison;
    kn_node *number = kn_record(
        &(kn_node_spec){.primitive = KN_SCALAR,
                        .dtype = own,
                        .device = left->device,
                        .shape = &(kn_shape){0},
                        .words = {kn_scalar_bits(b, stays_exact ? kn_compute_dtype(own) : own)}});
    if (!number) return kn_failed();
    const kn_tensor result =
        binary_nodes(name, op, dtype, swaps ? number : left, swaps ? left : number);
    kn_node_release(&kn_current_context()->graph, number);
    return result;
}

static kn_tensor unary(const char *name, kn_op op, kn_tensor x) {
    kn_node *node = kn_input(name, x);
    if (!node) return kn_failed();
    const bool rounds = op == KN_OP_FLOOR || op == KN_OP_ROUND;
    const bool keeps_type = rounds || op == KN_OP_NEG || op == KN_OP_ABS;
    if (op == KN_OP_NEG && node->dtype == KN_BOOL)
        return KN_REFUSE(name, KN_ERROR_TYPE, "does not take bool; use kn_logical_not");
    if (keeps_type && !kn_dtype_is_float(node->dtype) && (rounds || node->dtype == KN_BOOL))
        return kn_handle_for(node);
    kn_dtype dtype = keeps_type ? node->dtype : kn_floating_dtype(node->dtype);
    if (op == KN_OP_EXP || op == KN_OP_EXPM1 || op == KN_OP_LOG || op == KN_OP_LOG1P)
        dtype = kn_autocast_wide_dtype(dtype);
    return apply(name, op, dtype, (kn_node *[]){node, NULL, NULL});
}

#define UNARY(name, op)                                                                            \
    kn_tensor kn_##name(kn_tensor x) {                                                             \
        return unary(__func__, op, x);                                                             \
    }
#define BINARY(name, op, swaps)                                                                    \
    kn_tensor kn_##name(kn_tensor a, kn_tensor b) {                                                \
        return binary(__func__, op, a, b, swaps);                                                  \
    }
#define BINARY_AND_SCALAR(name, op, swaps)                                                         \
    BINARY(name, op, swaps) kn_tensor kn_##name##_scalar(kn_tensor a, double b) {                  \
        return with_number(__func__, op, a, b, swaps);                                             \
    }

UNARY(neg, KN_OP_NEG)
UNARY(abs, KN_OP_ABS)
UNARY(sqrt, KN_OP_SQRT)
UNARY(exp, KN_OP_EXP)
UNARY(expm1, KN_OP_EXPM1)
UNARY(log, KN_OP_LOG)
UNARY(log1p, KN_OP_LOG1P)
UNARY(sin, KN_OP_SIN)
UNARY(cos, KN_OP_COS)
UNARY(tanh, KN_OP_TANH)
UNARY(sigmoid, KN_OP_SIGMOID)
UNARY(erf, KN_OP_ERF)
UNARY(floor, KN_OP_FLOOR)
UNARY(round, KN_OP_ROUND)
BINARY_AND_SCALAR(add, KN_OP_ADD, false)
BINARY_AND_SCALAR(sub, KN_OP_SUB, false)
BINARY_AND_SCALAR(mul, KN_OP_MUL, false)
BINARY_AND_SCALAR(div, KN_OP_DIV, false)
BINARY_AND_SCALAR(fmod, KN_OP_FMOD, false)
BINARY_AND_SCALAR(equal, KN_OP_EQ, false)
BINARY_AND_SCALAR(not_equal, KN_OP_NE, false)
BINARY_AND_SCALAR(less, KN_OP_LT, false)
BINARY_AND_SCALAR(less_equal, KN_OP_LE, false)
BINARY_AND_SCALAR(greater, KN_OP_LT, true)
BINARY_AND_SCALAR(greater_equal, KN_OP_LE, true)
BINARY(pow, KN_OP_POW, false)
BINARY(atan2, KN_OP_ATAN2, false)
BINARY(maximum, KN_OP_MAX, false)
BINARY(minimum, KN_OP_MIN, false)
BINARY(bitwise_and, KN_OP_AND, false)
BINARY(bitwise_or, KN_OP_OR, false)
BINARY(bitwise_xor, KN_OP_XOR, false)
BINARY(shift_left, KN_OP_SHL, false)
BINARY(shift_right, KN_OP_SHR, false)

kn_tensor kn_pow_scalar(kn_tensor a, double b) {
    a = kn_autocast_wide(a);
    if (b == 2 && kn_tensor_dtype(a) != KN_BOOL) return binary(__func__, KN_OP_MUL, a, a, false);
    if (b == 3 && (kn_tensor_dtype(a) == KN_F32 || kn_tensor_dtype(a) == KN_F64)) {
        const kn_scope scope = kn_enter_op(__func__);
        return kn_scope_return(scope, kn_mul(kn_mul(a, a), a));
    }
    return b == 0.5 ? unary(__func__, KN_OP_SQRT, a)
                    : with_number(__func__, KN_OP_POW, a, b, false);
}

kn_tensor kn_reciprocal(kn_tensor x) {
    return with_number(__func__, KN_OP_DIV, x, 1, true);
}

kn_tensor kn_rsub_scalar(kn_tensor a, double b) {
    return with_number(__func__, KN_OP_SUB, a, b, true);
}

kn_tensor kn_rdiv_scalar(kn_tensor a, double b) {
    return with_number(__func__, KN_OP_DIV, a, b, true);
}

kn_tensor kn_rpow_scalar(kn_tensor a, double b) {
    return with_number(__func__, KN_OP_POW, a, b, true);
}

kn_tensor kn_trunc_divide(kn_tensor a, kn_tensor b) {
    kn_node *left = kn_input(__func__, a), *right = left ? kn_input(__func__, b) : NULL;
    if (!right) return kn_failed();
    const kn_scope scope = kn_enter_op(__func__);
    const kn_dtype dtype = promoted(left, right);
    /* Rounding passes no gradient, not even the NaN of a division by 0. */
    const kn_tensor y = binary_nodes(__func__, KN_OP_DIV, dtype, left, right);
    return kn_scope_return(scope, kn_dtype_is_float(dtype) ? kn_trunc(kn_detach(y)) : y);
}

kn_tensor kn_where(kn_tensor condition, kn_tensor a, kn_tensor b) {
    kn_node *choice = kn_input(__func__, condition);
    kn_node *first = choice ? kn_input(__func__, a) : NULL,
            *second = first ? kn_input(__func__, b) : NULL;
    if (!second) return kn_failed();
    if (choice->dtype != KN_BOOL) {
        return KN_REFUSE(__func__, KN_ERROR_TYPE, "the condition is %s, but must be bool",
                         kn_dtype_name(choice->dtype));
    }
    return apply(__func__, KN_OP_SELECT, promoted(first, second),
                 (kn_node *[]){choice, first, second});
}

kn_tensor kn_cast(kn_tensor x, kn_dtype dtype) {
    kn_node *node = kn_input(__func__, x);
    return node && kn_check_dtype(__func__, node->device, dtype) ? kn_adopt(cast_node(node, dtype))
                                                                 : kn_failed();
}
