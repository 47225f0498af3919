/* Reverse-mode differentiation, one number at a time. It writes to the tape that it reads, so its
 * results carry bounds and can be differentiated again. */
#include "random/array.h"

#include <math.h>
#include <stdlib.h>

static real one_minus(real x) {
    return real_shift(real_neg(x), 1);
}

static real squared_length(real a, real b) {
    const real first = real_mul(a, a);
    return real_add(first, real_mul(b, b));
}

static real pow_base_derivative(real base, real exponent) {
    if (value_of(exponent) == 0 && error_of(exponent) == 0) return real_like(base, 0);
    return real_mul(exponent, real_pow(base, real_shift(exponent, -1)));
}

/* What the adjoint `g` of `y` adds to that of its first operand. */
static real pull_first(real y, real g) {
    const tape_entry entry = entry_of(y);
    const real a = entry.a, b = entry.b;
    switch (entry.rule) {
    case RULE_PASS: return g;
    case RULE_NEG: return real_neg(g);
    case RULE_MUL: return real_mul(g, b);
    case RULE_DIV: return real_div(g, b);
    case RULE_POW: return real_mul(g, pow_base_derivative(a, b));
    case RULE_ATAN2: return real_mul(g, real_div(b, squared_length(a, b)));
    case RULE_CONVERT: return real_convert(g, dtype_of(a));
    case RULE_SQRT: return real_div(g, real_scale(y, 2));
    case RULE_EXP: return real_mul(g, y);
    case RULE_EXPM1: return real_mul(g, real_shift(y, 1));
    case RULE_LOG: return real_div(g, a);
    case RULE_LOG1P: return real_div(g, real_shift(a, 1));
    case RULE_SIN: return real_mul(g, real_function(RULE_COS, a));
    case RULE_COS: return real_mul(g, real_neg(real_function(RULE_SIN, a)));
    case RULE_TANH: return real_mul(g, one_minus(real_mul(y, y)));
    case RULE_SIGMOID: return real_mul(g, real_mul(y, one_minus(y)));
    case RULE_SOFTPLUS: return real_mul(g, real_function(RULE_SIGMOID, a));
    case RULE_ERF:
        return real_mul(g,
                        real_scale(real_function(RULE_EXP, real_neg(real_mul(a, a))), M_2_SQRTPI));
    }
    return NO_REAL;
}

static real pull_second(real y, real g) {
    const tape_entry entry = entry_of(y);
    const real a = entry.a, b = entry.b;
    switch (entry.rule) {
    case RULE_MUL: return real_mul(g, a);
    case RULE_DIV: return real_neg(real_mul(g, real_div(y, b)));
    case RULE_POW: return real_mul(g, real_mul(y, real_function(RULE_LOG, a)));
    case RULE_ATAN2: return real_neg(real_mul(g, real_div(a, squared_length(a, b))));
    default: return g;
    }
}

/* Numbers each entry that depends on `x`, from 1; the others, and NO_REAL, get 0. */
static int32_t number_dependents(array x, const tape_range *ranges, int range_count,
                                 int32_t *places) {
    int32_t count = 0;
    for (int64_t i = 0; i < x.count; i++) places[x.items[i]] = ++count;
    for (int r = 0; r < range_count; r++) {
        for (real y = ranges[r].begin; y < ranges[r].end; y++) {
            const tape_entry entry = entry_of(y);
            if (places[entry.a] || places[entry.b]) places[y] = ++count;
        }
    }
    return count;
}

array array_gradient(array y, array x, const tape_range *ranges, int range_count) {
    int32_t *memory = allocate((size_t)tape_size() + 1, sizeof *memory);
    int32_t *places = memory - NO_REAL;
    const int32_t count = number_dependents(x, ranges, range_count, places);
    real_sum *adjoints = allocate((size_t)count + 1, sizeof *adjoints);

    const real one = real_number(y.dtype, 1);
    for (int64_t i = 0; i < y.count; i++)
        if (places[y.items[i]]) sum_add(&adjoints[places[y.items[i]]], one);
    for (int r = range_count - 1; r >= 0; r--) {
        for (real at = ranges[r].end - 1; at >= ranges[r].begin; at--) {
            if (!places[at]) continue;
            const tape_entry entry = entry_of(at);
            const real g = sum_result(&adjoints[places[at]], entry.dtype);
            if (places[entry.a]) sum_add(&adjoints[places[entry.a]], pull_first(at, g));
            if (places[entry.b]) sum_add(&adjoints[places[entry.b]], pull_second(at, g));
        }
    }

    const array result = array_new(x.dtype, x.shape);
    for (int64_t i = 0; i < x.count; i++)
        result.items[i] = sum_result(&adjoints[places[x.items[i]]], x.dtype);
    free(adjoints);
    free(memory);
    return result;
}
