/* The reference's numbers. Each is a double with a bound on how far a correct result in its element
 * type may lie from it, and a place on a tape that gives derivatives of any order.
 *
 * A bound of 0 demands the very same value, so ties and kinks are tested where rounding cannot move
 * them. A comparison that rounding could turn gives 0.5 within 0.5. A number that may be NaN or
 * infinite is "unknown": its bound is infinite, and anything matches it. */
#ifndef KILN_TESTS_RANDOM_REAL_H
#define KILN_TESTS_RANDOM_REAL_H

#include <kiln/base.h>

typedef int32_t real;
#define NO_REAL (-1)

/* How a number depends on its operands. */
typedef enum rule {
    RULE_PASS, /* the derivative for each operand is 1 */
    RULE_NEG,
    RULE_MUL,
    RULE_DIV,
    RULE_POW,
    RULE_ATAN2,
    RULE_CONVERT,
    RULE_SQRT,
    RULE_EXP,
    RULE_EXPM1,
    RULE_LOG,
    RULE_LOG1P,
    RULE_SIN,
    RULE_COS,
    RULE_TANH,
    RULE_SIGMOID,
    RULE_SOFTPLUS,
    RULE_ERF
} rule;

typedef struct tape_entry {
    double value, error;
    real a, b;
    rule rule;
    kn_dtype dtype;
} tape_entry;

real tape_size(void);
void tape_truncate(real size);
void tape_free(void);
tape_entry entry_of(real x);
double value_of(real x);
double error_of(real x);
kn_dtype dtype_of(real x);

bool is_float(kn_dtype dtype);
bool is_half(kn_dtype dtype);
bool is_unsigned(kn_dtype dtype);

/* A generous relative error of one rounding. */
double unit_of(kn_dtype dtype);

/* The nearest value of a floating-point type. */
double nearest(kn_dtype dtype, double value);

/* Constants. real_number allows for rounding `value` to the type. */
real real_within(kn_dtype dtype, double value, double error);
real real_unknown(kn_dtype dtype);
real real_number(kn_dtype dtype, double value);
real real_like(real x, double value);

/* An integer from its two's complement bits, wrapped to the type, and back. */
real real_from_bits(kn_dtype dtype, uint64_t bits);
uint64_t bits_of(real x);

/* A number with this value and bound, and the derivatives of `carrier`, which may be NO_REAL. */
real real_carried(kn_dtype dtype, double value, double error, real carrier);
real real_detach(real x);

/* Operands have one type. Integers wrap. */
real real_add(real a, real b);
real real_sub(real a, real b);
real real_mul(real a, real b);
real real_div(real a, real b);
real real_neg(real x);
real real_pow(real a, real b);
real real_atan2(real a, real b);
real real_scale(real x, double factor);
real real_shift(real x, double amount);

/* The functions from RULE_SQRT on. */
real real_function(rule function, real x);

/* A function that never falls and is constant in pieces, such as floor. */
real real_staircase(double (*function)(double), real x);

real real_less(real a, real b);
real real_equal(real a, real b);
real real_not(real condition);
real real_select(real condition, real a, real b);

/* A cast must round. A conversion on the way into an op may keep more precision. */
real real_cast(real x, kn_dtype dtype);
real real_convert(real x, kn_dtype dtype);

/* A sum whose bound holds for any order of adding. */
typedef struct real_sum {
    double total, magnitude, error;
    double quantum; /* a power of two that divides every term */
    real chain;
    int32_t count;
} real_sum;

void sum_add(real_sum *sum, real term);
real sum_result(const real_sum *sum, kn_dtype dtype);

/* calloc that ends the test program when memory runs out. */
void *allocate(size_t count, size_t size);

#endif
