/* The interpreter's fallback for ops and types that have no SIMD micro-kernel, such as all of f64.
 * A block is widened to 64 bits, worked on, and narrowed. */
#include "backend/cpu/interpreter/program.h"
#include "base/dtype.h"

#include <math.h>
#include <string.h>

typedef union block {
    uint64_t u64[KN_BLOCK];
    int64_t i64[KN_BLOCK];
    double f64[KN_BLOCK];
} block;

#define EACH(assignment)                                                                           \
    for (int i = 0; i < count; i++) (assignment);                                                  \
    break

static const block *widened(block *room, const char *from, kn_dtype type, int count) {
    switch (type) {
    case KN_BOOL: EACH(room->u64[i] = ((const uint32_t *)from)[i] & 1U);
    case KN_I32: EACH(room->i64[i] = ((const int32_t *)from)[i]);
    case KN_U32: EACH(room->u64[i] = ((const uint32_t *)from)[i]);
    case KN_F32: EACH(room->f64[i] = ((const float *)from)[i]);
    default: return (const block *)from;
    }
    return room;
}

static void narrow(char *to, const block *from, kn_dtype type, int count) {
    switch (type) {
    case KN_BOOL: EACH(((int32_t *)to)[i] = from->u64[i] ? -1 : 0);
    case KN_I32:
    case KN_U32: EACH(((uint32_t *)to)[i] = (uint32_t)from->u64[i]);
    case KN_F32: EACH(((float *)to)[i] = (float)from->f64[i]);
    default: memcpy(to, from, (size_t)count * 8); break;
    }
}

static double sigmoid(double x) {
    const double small = exp(-fabs(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static void real_function(kn_op op, double *to, const double *a, int count) {
    static double (*const functions[KN_OP_COUNT])(double) = {
        [KN_OP_ABS] = fabs,    [KN_OP_SQRT] = sqrt,   [KN_OP_EXP] = exp,
        [KN_OP_EXPM1] = expm1, [KN_OP_LOG] = log,     [KN_OP_LOG1P] = log1p,
        [KN_OP_SIN] = sin,     [KN_OP_COS] = cos,     [KN_OP_TANH] = tanh,
        [KN_OP_ERF] = erf,     [KN_OP_FLOOR] = floor, [KN_OP_SIGMOID] = sigmoid,
        [KN_OP_ROUND] = rint};
    for (int i = 0; i < count; i++) to[i] = op == KN_OP_NEG ? -a[i] : functions[op](a[i]);
}

static void real_op(kn_op op, block *to, const double *a, const double *b, int count) {
    switch (op) {
    case KN_OP_ADD: EACH(to->f64[i] = a[i] + b[i]);
    case KN_OP_SUB: EACH(to->f64[i] = a[i] - b[i]);
    case KN_OP_MUL: EACH(to->f64[i] = a[i] * b[i]);
    case KN_OP_DIV: EACH(to->f64[i] = a[i] / b[i]);
    case KN_OP_FMOD: EACH(to->f64[i] = fmod(a[i], b[i]));
    case KN_OP_POW: EACH(to->f64[i] = pow(a[i], b[i]));
    case KN_OP_MAX: EACH(to->f64[i] = b[i] > a[i] || isnan(b[i]) ? b[i] : a[i]);
    case KN_OP_MIN: EACH(to->f64[i] = b[i] < a[i] || isnan(b[i]) ? b[i] : a[i]);
    case KN_OP_ATAN2: EACH(to->f64[i] = atan2(a[i], b[i]));
    case KN_OP_EQ: EACH(to->u64[i] = a[i] == b[i]);
    case KN_OP_NE: EACH(to->u64[i] = a[i] != b[i]);
    case KN_OP_LT: EACH(to->u64[i] = a[i] < b[i]);
    case KN_OP_LE: EACH(to->u64[i] = a[i] <= b[i]);
    default: real_function(op, to->f64, a, count); break;
    }
}

static bool is_less(uint64_t a, uint64_t b, bool is_signed) {
    return is_signed ? (int64_t)a < (int64_t)b : a < b;
}

static uint64_t quotient(uint64_t a, uint64_t b, bool is_signed) {
    if (b == 0) return 0;
    if (!is_signed) return a / b;
    return b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t power(uint64_t base, uint64_t exponent, bool is_signed) {
    if (is_less(exponent, 0, is_signed) && base != 1 && base != UINT64_MAX) return 0;
    uint64_t result = 1;
    for (; exponent; exponent >>= 1, base *= base) {
        if (exponent & 1) result *= base;
    }
    return result;
}

static uint64_t shifted_right(uint64_t a, uint64_t count, bool is_signed) {
    if (is_signed) return (uint64_t)((int64_t)a >> KN_MIN(count, 63));
    return count < 64 ? a >> count : 0;
}

static void integer_op(kn_op op, bool is_signed, uint64_t *to, const uint64_t *a, const uint64_t *b,
                       int count) {
    switch (op) {
    case KN_OP_NEG: EACH(to[i] = -a[i]);
    case KN_OP_ABS: EACH(to[i] = is_less(a[i], 0, is_signed) ? -a[i] : a[i]);
    case KN_OP_ADD: EACH(to[i] = a[i] + b[i]);
    case KN_OP_SUB: EACH(to[i] = a[i] - b[i]);
    case KN_OP_MUL: EACH(to[i] = a[i] * b[i]);
    case KN_OP_DIV: EACH(to[i] = quotient(a[i], b[i], is_signed));
    case KN_OP_FMOD: EACH(to[i] = b[i] ? a[i] - quotient(a[i], b[i], is_signed) * b[i] : 0);
    case KN_OP_POW: EACH(to[i] = power(a[i], b[i], is_signed));
    case KN_OP_MAX: EACH(to[i] = is_less(a[i], b[i], is_signed) ? b[i] : a[i]);
    case KN_OP_MIN: EACH(to[i] = is_less(a[i], b[i], is_signed) ? a[i] : b[i]);
    case KN_OP_EQ: EACH(to[i] = a[i] == b[i]);
    case KN_OP_NE: EACH(to[i] = a[i] != b[i]);
    case KN_OP_LT: EACH(to[i] = is_less(a[i], b[i], is_signed));
    case KN_OP_LE: EACH(to[i] = !is_less(b[i], a[i], is_signed));
    case KN_OP_AND: EACH(to[i] = a[i] & b[i]);
    case KN_OP_OR: EACH(to[i] = a[i] | b[i]);
    case KN_OP_XOR: EACH(to[i] = a[i] ^ b[i]);
    case KN_OP_SHL: EACH(to[i] = b[i] < 64 ? a[i] << b[i] : 0);
    default: EACH(to[i] = shifted_right(a[i], b[i], is_signed));
    }
}

static uint64_t truncated(double x) {
    if (x >= 0x1p63) return x < 0x1p64 ? (uint64_t)x : UINT64_MAX;
    return (uint64_t)(x > -0x1p63 ? (int64_t)x : INT64_MIN);
}

static void cast(block *to, kn_dtype to_type, const block *a, kn_dtype from_type, int count) {
    const bool from_real = kn_dtype_is_float(from_type), is_huge = from_type == KN_U64;
    for (int i = 0; i < count; i++) {
        if (from_real == kn_dtype_is_float(to_type))
            to->u64[i] = a->u64[i];
        else if (to_type == KN_BOOL)
            to->u64[i] = a->f64[i] != 0;
        else if (from_real)
            to->u64[i] = truncated(a->f64[i]);
        else if (to_type == KN_F32)
            to->f64[i] = is_huge ? (float)a->u64[i] : (float)a->i64[i];
        else
            to->f64[i] = is_huge ? (double)a->u64[i] : (double)a->i64[i];
    }
}

static void run_block(const kn_cpu_step *step, char *to, const char *const from[3], int count) {
    block result, rooms[2];
    const kn_dtype type = step->operand_type;
    if (step->op == KN_OP_SELECT) {
        const block *yes = (const block *)from[1], *no = (const block *)from[2];
        for (int i = 0; i < count; i++)
            result.u64[i] = ((const int32_t *)from[0])[i] ? yes->u64[i] : no->u64[i];
    } else {
        const block *a = widened(&rooms[0], from[0], type, count);
        const block *b = step->operands[1] < 0 ? a : widened(&rooms[1], from[1], type, count);
        if (step->op == KN_OP_CAST)
            cast(&result, step->type, a, type, count);
        else if (kn_dtype_is_float(type))
            real_op(step->op, &result, a->f64, b->f64, count);
        else
            integer_op(step->op, !kn_dtype_is_unsigned(type), result.u64, a->u64, b->u64, count);
    }
    narrow(to, &result, step->type, count);
}

void kn_step_scalar(const kn_cpu_step *step, kn_cpu_frame *frame) {
    const int64_t count = frame->spans[step->level].count;
    char *to = frame->values[step->result];
    for (int64_t done = 0; done < count; done += KN_BLOCK) {
        const char *from[3];
        for (int i = 0; i < 3; i++) {
            const int given = step->operands[i] < 0 ? 0 : i;
            const int operand = step->operands[given];
            from[i] = frame->values[operand] +
                      done / KN_BLOCK * (step->advance[given] & frame->moves[operand]);
        }
        run_block(step, to + done * step->size, from, (int)KN_MIN(KN_BLOCK, count - done));
    }
    if (step->level == KN_LEVEL_UNIFORM) kn_fill_block(to, step->size);
}
