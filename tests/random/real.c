/* Arithmetic that carries an error bound, and records each result on the reference's tape. */
#include "random/real.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static tape_entry *tape;
static real tape_count, tape_capacity;

static void *require_memory(void *memory) {
    if (memory) return memory;
    fputs("the reference ran out of memory\n", stderr);
    abort();
}

void *allocate(size_t count, size_t size) {
    return require_memory(calloc(count + 1, size));
}

real tape_size(void) {
    return tape_count;
}

void tape_truncate(real size) {
    tape_count = size;
}

void tape_free(void) {
    free(tape);
    tape = NULL;
    tape_count = tape_capacity = 0;
}

tape_entry entry_of(real x) {
    return tape[x];
}

double value_of(real x) {
    return tape[x].value;
}

double error_of(real x) {
    return tape[x].error;
}

kn_dtype dtype_of(real x) {
    return tape[x].dtype;
}

bool is_float(kn_dtype dtype) {
    return is_half(dtype) || dtype == KN_F32 || dtype == KN_F64;
}

bool is_half(kn_dtype dtype) {
    return dtype == KN_F16 || dtype == KN_BF16;
}

bool is_unsigned(kn_dtype dtype) {
    return dtype == KN_U8 || dtype == KN_U16 || dtype == KN_U32 || dtype == KN_U64;
}

double unit_of(kn_dtype dtype) {
    switch (dtype) {
    case KN_BF16: return 0x1p-7;
    case KN_F16: return 0x1p-10;
    case KN_F32: return 0x1p-22;
    case KN_F64: return 0x1p-50;
    default: return 0;
    }
}

/* Below this a device may flush to zero. */
static double smallest_of(kn_dtype dtype) {
    return dtype == KN_F16 ? 0x1p-14 : 0x1p-120;
}

/* Above this a formula's own steps may overflow, or a double no longer holds every integer. */
static double largest_of(kn_dtype dtype) {
    if (!is_float(dtype)) return 0x1p53 - 1;
    return dtype == KN_F16 ? 3e4 : 1e18;
}

static int precision_of(kn_dtype dtype) {
    if (dtype == KN_BF16) return 8;
    if (dtype == KN_F16) return 11;
    return dtype == KN_F32 ? 24 : 53;
}

double nearest(kn_dtype dtype, double value) {
    if (dtype == KN_F32) return (float)value;
    if (dtype == KN_F64 || value == 0 || !isfinite(value)) return value;
    const int lowest = dtype == KN_F16 ? -14 : -126;
    const int exponent = ilogb(value) < lowest ? lowest : ilogb(value);
    const double spacing = ldexp(1, exponent - precision_of(dtype) + 1);
    return nearbyint(value / spacing) * spacing;
}

/* For f64 the test is that of f32: a double that uses all its bits may have been rounded. */
static bool is_representable(kn_dtype dtype, double value) {
    if (value != 0 && fabs(value) < smallest_of(dtype)) return false;
    return nearest(dtype == KN_F64 ? KN_F32 : dtype, value) == value;
}

static real push(tape_entry entry) {
    if (tape_count == tape_capacity) {
        tape_capacity = tape_capacity ? tape_capacity * 2 : 1 << 16;
        tape = require_memory(realloc(tape, (size_t)tape_capacity * sizeof *tape));
    }
    if (!(fabs(entry.value) + entry.error <= largest_of(entry.dtype))) {
        entry.value = entry.dtype == KN_BOOL ? 0.5 : 0;
        entry.error = entry.dtype == KN_BOOL ? 0.5 : INFINITY;
    }
    tape[tape_count] = entry;
    return tape_count++;
}

/* Adds `units` roundings to the error that the operands brought. */
static real push_rounded(tape_entry entry, double units) {
    entry.error += units * unit_of(entry.dtype) * (fabs(entry.value) + entry.error);
    entry.error += smallest_of(entry.dtype);
    return push(entry);
}

/* For ops that every device rounds correctly. */
static real push_if_exact(tape_entry entry) {
    if (entry.error == 0 && is_representable(entry.dtype, entry.value)) return push(entry);
    return push_rounded(entry, 1);
}

real real_carried(kn_dtype dtype, double value, double error, real carrier) {
    return push(
        (tape_entry){value, error, is_float(dtype) ? carrier : NO_REAL, NO_REAL, RULE_PASS, dtype});
}

real real_within(kn_dtype dtype, double value, double error) {
    return real_carried(dtype, value, error, NO_REAL);
}

real real_unknown(kn_dtype dtype) {
    return real_within(dtype, 0, INFINITY);
}

real real_detach(real x) {
    return real_within(dtype_of(x), value_of(x), error_of(x));
}

real real_number(kn_dtype dtype, double value) {
    if (is_float(dtype))
        return push_if_exact((tape_entry){value, 0, NO_REAL, NO_REAL, RULE_PASS, dtype});
    if (dtype == KN_BOOL) return real_within(dtype, value != 0, 0);
    if (!(fabs(value) <= largest_of(dtype))) return real_unknown(dtype);
    const real wrapped = real_from_bits(dtype, (uint64_t)(int64_t)value);
    return value_of(wrapped) == trunc(value) ? wrapped : real_unknown(dtype);
}

real real_like(real x, double value) {
    return real_number(dtype_of(x), value);
}

real real_from_bits(kn_dtype dtype, uint64_t bits) {
    if (dtype == KN_BOOL) return real_within(dtype, bits != 0, 0);
    const uint64_t sign = UINT64_C(1) << (8 * kn_dtype_size(dtype) - 1);
    const uint64_t mask = sign | (sign - 1);
    if (is_unsigned(dtype) || !(bits & sign)) return real_within(dtype, (double)(bits & mask), 0);
    return real_within(dtype, -(double)(~bits & mask) - 1, 0);
}

uint64_t bits_of(real x) {
    return (uint64_t)(int64_t)value_of(x);
}

static real integer_result(real a, real b, uint64_t bits) {
    if (error_of(a) > 0 || error_of(b) > 0) return real_unknown(dtype_of(a));
    return real_from_bits(dtype_of(a), bits);
}

real real_add(real a, real b) {
    const tape_entry x = tape[a], y = tape[b];
    if (!is_float(x.dtype)) return integer_result(a, b, bits_of(a) + bits_of(b));
    return push_if_exact(
        (tape_entry){x.value + y.value, x.error + y.error, a, b, RULE_PASS, x.dtype});
}

real real_neg(real x) {
    if (!is_float(dtype_of(x))) return integer_result(x, x, 0 - bits_of(x));
    return push((tape_entry){-value_of(x), error_of(x), x, NO_REAL, RULE_NEG, dtype_of(x)});
}

real real_sub(real a, real b) {
    if (!is_float(dtype_of(a))) return integer_result(a, b, bits_of(a) - bits_of(b));
    return real_add(a, real_neg(b));
}

real real_mul(real a, real b) {
    const tape_entry x = tape[a], y = tape[b];
    if (!is_float(x.dtype)) return integer_result(a, b, bits_of(a) * bits_of(b));
    const double error = fabs(x.value) * y.error + fabs(y.value) * x.error + x.error * y.error;
    return push_if_exact((tape_entry){x.value * y.value, error, a, b, RULE_MUL, x.dtype});
}

real real_div(real a, real b) {
    const tape_entry x = tape[a], y = tape[b];
    const double value = x.value / y.value;
    const double room = fabs(y.value) - y.error;
    const double error = room > 1e-18 ? (x.error + fabs(value) * y.error) / room : INFINITY;
    const tape_entry result = {value, error, a, b, RULE_DIV, x.dtype};
    return x.value == 0 && error == 0 ? push(result) : push_rounded(result, 2);
}

real real_scale(real x, double factor) {
    return real_mul(x, real_like(x, factor));
}

real real_shift(real x, double amount) {
    return real_add(x, real_like(x, amount));
}

/* fmax, except that NaN counts as infinite. */
static double worse(double error, double distance) {
    return isnan(distance) ? INFINITY : fmax(error, fabs(distance));
}

static double spread_over_corners(double (*function)(double, double), tape_entry x, tape_entry y) {
    const double middle = function(x.value, y.value);
    double error = 0;
    for (int corner = 0; corner < 4; corner++) {
        const double first = x.value + (corner & 1 ? x.error : -x.error);
        const double second = y.value + (corner & 2 ? y.error : -y.error);
        error = worse(error, function(first, second) - middle);
    }
    return isinf(x.error + y.error) ? INFINITY : error;
}

/* Library functions of a half type compute in f32 and round once. */
static real push_approximated(tape_entry entry, double relative_units, double absolute_units) {
    const double unit = unit_of(is_half(entry.dtype) ? KN_F32 : entry.dtype);
    entry.error += unit * (relative_units * (fabs(entry.value) + entry.error) + absolute_units);
    return push_rounded(entry, 1);
}

static real integer_pow(real a, real b) {
    if (value_of(b) < 0) return real_unknown(dtype_of(a));
    uint64_t result = 1, square = bits_of(a);
    for (uint64_t rest = bits_of(b); rest; rest /= 2, square *= square)
        if (rest % 2) result *= square;
    return integer_result(a, b, result);
}

real real_pow(real a, real b) {
    const tape_entry x = tape[a], y = tape[b];
    if (!is_float(x.dtype)) return integer_pow(a, b);
    const double value = pow(x.value, y.value);
    double error = spread_over_corners(pow, x, y);
    if (fabs(x.value) <= x.error) error = worse(error, pow(0, y.value - y.error) - value);
    if (x.value < x.error && y.error > 0) error = INFINITY;
    const double logarithm = x.value == 0 ? 0 : fabs(log(fabs(x.value)));
    return push_approximated((tape_entry){value, error, a, b, RULE_POW, x.dtype},
                             4 + 2 * fabs(y.value) * (1 + logarithm), 0);
}

real real_atan2(real a, real b) {
    const tape_entry y = tape[a], x = tape[b];
    const bool is_on_cut = fabs(y.value) <= y.error && x.value <= x.error;
    const double error = is_on_cut ? INFINITY : spread_over_corners(atan2, y, x);
    return push_approximated(
        (tape_entry){atan2(y.value, x.value), error, a, b, RULE_ATAN2, x.dtype}, 4, 4);
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double softplus(double x) {
    return fmax(x, 0) + log1p(exp(-fabs(x)));
}

/* The accuracy asked of a device, in units of rounding; `growth` is for each 1 of |x|. */
static const struct {
    double (*evaluate)(double);
    double relative, relative_growth, absolute, absolute_growth;
} functions[] = {
    [RULE_SQRT] = {sqrt, 1, 0, 0, 0},       [RULE_EXP] = {exp, 2, 1, 0, 0},
    [RULE_EXPM1] = {expm1, 4, 1, 0, 0},     [RULE_LOG] = {log, 2, 0, 2, 0},
    [RULE_LOG1P] = {log1p, 8, 0, 0, 0},     [RULE_SIN] = {sin, 2, 0, 2, 1},
    [RULE_COS] = {cos, 2, 0, 2, 1},         [RULE_TANH] = {tanh, 2, 0, 1, 0},
    [RULE_SIGMOID] = {sigmoid, 4, 1, 0, 0}, [RULE_SOFTPLUS] = {softplus, 8, 1, 0, 0},
    [RULE_ERF] = {erf, 2, 0, 2, 0},
};

real real_function(rule function, real x) {
    const tape_entry in = tape[x];
    double (*const evaluate)(double) = functions[function].evaluate;
    const double value = evaluate(in.value);
    double error = in.error; /* sin and cos have slope at most 1; the others never fall */
    if (function != RULE_SIN && function != RULE_COS && error > 0 && isfinite(error))
        error = worse(worse(0, evaluate(in.value - in.error) - value),
                      evaluate(in.value + in.error) - value);
    return push_approximated(
        (tape_entry){value, error, x, NO_REAL, function, in.dtype},
        functions[function].relative + functions[function].relative_growth * fabs(in.value),
        functions[function].absolute + functions[function].absolute_growth * fabs(in.value));
}

real real_staircase(double (*function)(double), real x) {
    const tape_entry in = tape[x];
    if (isinf(in.error)) return real_unknown(in.dtype);
    const double low = function(in.value - in.error), high = function(in.value + in.error);
    return real_within(in.dtype, (low + high) / 2, (high - low) / 2);
}

real real_less(real a, real b) {
    const double gap = value_of(b) - value_of(a), error = error_of(a) + error_of(b);
    if (error > 0 && fabs(gap) <= error) return real_unknown(KN_BOOL);
    return real_within(KN_BOOL, gap > 0, 0);
}

real real_equal(real a, real b) {
    const double gap = value_of(b) - value_of(a), error = error_of(a) + error_of(b);
    if (error > 0 && fabs(gap) <= error) return real_unknown(KN_BOOL);
    return real_within(KN_BOOL, gap == 0, 0);
}

real real_not(real condition) {
    return real_within(KN_BOOL, 1 - value_of(condition), error_of(condition));
}

real real_select(real condition, real a, real b) {
    if (error_of(condition) == 0) return value_of(condition) != 0 ? a : b;
    const tape_entry x = tape[a], y = tape[b];
    const double low = fmin(x.value - x.error, y.value - y.error);
    const double high = fmax(x.value + x.error, y.value + y.error);
    real carrier = NO_REAL;
    if (is_float(x.dtype)) {
        const real share = real_within(x.dtype, 0.5, 0.5);
        const real first = real_mul(a, share);
        carrier = real_add(first, real_mul(b, share));
    }
    return real_carried(x.dtype, (low + high) / 2, (high - low) / 2, carrier);
}

real real_convert(real x, kn_dtype dtype) {
    const tape_entry in = tape[x];
    if (in.dtype == dtype) return x;
    if (dtype == KN_BOOL) return real_not(real_equal(x, real_like(x, 0)));
    if (!is_float(dtype)) {
        const real whole = real_staircase(trunc, x);
        return error_of(whole) > 0 ? real_unknown(dtype) : real_number(dtype, value_of(whole));
    }
    const real source = is_float(in.dtype) ? x : NO_REAL;
    return push_if_exact((tape_entry){in.value, in.error, source, NO_REAL, RULE_CONVERT, dtype});
}

real real_cast(real x, kn_dtype dtype) {
    const tape_entry in = tape[x];
    if (!is_float(in.dtype) && !is_float(dtype) && in.error == 0)
        return real_from_bits(dtype, bits_of(x));
    const real converted = real_convert(x, dtype);
    if (!is_half(dtype) || converted == x || isinf(error_of(converted))) return converted;
    /* A device may round to f32 first. */
    const double error =
        in.error + (is_representable(KN_F32, in.value) ? 0 : 0x1p-23 * fabs(in.value));
    const double low = nearest(dtype, in.value - error);
    if (low != nearest(dtype, in.value + error) || fabs(low) < smallest_of(dtype)) return converted;
    return real_carried(dtype, low, 0, converted);
}

static double lowest_bit(double value) {
    int exponent = 0;
    const uint64_t digits = (uint64_t)(frexp(fabs(value), &exponent) * 0x1p53);
    return ldexp((double)(digits & (0 - digits)), exponent - 53);
}

void sum_add(real_sum *sum, real term) {
    const tape_entry in = tape[term];
    if (sum->count++ == 0) {
        sum->chain = term;
        sum->quantum = INFINITY;
    } else if (is_float(in.dtype)) {
        sum->chain = push((tape_entry){0, 0, sum->chain, term, RULE_PASS, in.dtype});
    } else {
        sum->chain = real_add(sum->chain, term);
    }
    sum->total += in.value;
    sum->magnitude += fabs(in.value) + in.error;
    sum->error += in.error;
    if (sum->error == 0 && in.value != 0) sum->quantum = fmin(sum->quantum, lowest_bit(in.value));
}

real sum_result(const real_sum *sum, kn_dtype dtype) {
    if (sum->count == 0) return real_within(dtype, 0, 0);
    if (sum->count == 1 || !is_float(dtype)) return sum->chain;
    double error = sum->error;
    const bool is_exact = error == 0 && sum->quantum >= smallest_of(dtype) &&
                          sum->magnitude < ldexp(sum->quantum, precision_of(dtype));
    if (!is_exact) {
        const double each = dtype == KN_F64 ? 0x1p-52 : 0x1p-24;
        error += (sum->count * each + unit_of(dtype)) * sum->magnitude + smallest_of(dtype);
    }
    if (sum->magnitude > largest_of(dtype)) error = INFINITY;
    return real_carried(dtype, sum->total, error, sum->chain);
}
