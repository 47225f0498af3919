/* The vector forms of f32 functions against the C library's doubles. */
#include "harness.h"

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <string.h>

#define SAMPLES 60001
#define SPECIAL ((size_t)30) /* the first samples */

typedef struct function {
    kn_op op;
    double (*exact)(double);
    double max_ulp;
    double (*of_two)(double, double); /* in place of `exact` */
} function;

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static void check_function(const test_kernel *test, const void *context) {
    const function *f = context;
    for (int64_t i = 0; i < SAMPLES; i++) {
        const double x = value_at(test, 0, i), y = value_at(test, 1, i), got = value_at(test, 2, i);
        const double exact = f->exact ? f->exact(x) : f->of_two(x, y);
        const float nearest = (float)exact;
        bool is_right;
        if (isnan(exact))
            is_right = isnan(got);
        else if (isinf(nearest) || exact == 0)
            is_right = got == nearest && !signbit(got) == !signbit(exact);
        else if (fabs(got - exact) < FLT_MIN) /* denormals are flushed */
            is_right = true;
        else
            is_right = fabs(got - exact) <= f->max_ulp * ldexp(FLT_EPSILON, ilogb(exact));
        if (!is_right)
            fail_msg("%s of %.9g (and %.9g) gave %.9g, not %.9g", kn_op_name(f->op), x, y, got,
                     exact);
    }
}

/* Special values, then by turns any normal float and one of moderate size. */
static void fill_with_samples(float *x) {
    static const float special[] = {0,      INFINITY, NAN,     1,     0.5F,
                                    1.5F,   2.5F,     88.7F,   88.8F, 87.3F,
                                    104.5F, FLT_MAX,  FLT_MIN, 20,    8388607.5F};
    for (size_t i = 0; i < SAMPLES; i++) {
        const uint32_t bits = (uint32_t)random_between(0x00800000, 0x7F7FFFFF);
        if (i / 2 < KN_COUNT_OF(special))
            x[i] = special[i / 2];
        else if (i % 3 == 0)
            memcpy(&x[i], &bits, sizeof bits);
        else
            x[i] = fabsf(x[i]) * (float)ONE_OF(1, 3, 11, 100, 100, 900000) * 1.001F;
        if (i % 2) x[i] = -x[i];
    }
}

/* Every pair of the special values, then by turns another sample and a small multiple of 1/2. */
static void fill_with_pairs(float *x, float *y) {
    fill_with_samples(x);
    for (size_t i = SAMPLES; i-- > 0;) {
        const float sample = x[random_between(0, SAMPLES - 1)];
        y[i] = i % 4 < 2 ? sample : (float)random_between(-9, 9) / 2;
    }
    for (size_t i = 0; i < SPECIAL * SPECIAL; i++) {
        x[SAMPLES - 1 - i] = x[i / SPECIAL];
        y[SAMPLES - 1 - i] = x[i % SPECIAL];
    }
}

static void functions_are_accurate(void **state) {
    (void)state;
    static const function functions[] = {
        {KN_OP_SQRT, sqrt, 0.5, NULL}, {KN_OP_EXP, exp, 2, NULL},
        {KN_OP_EXPM1, expm1, 3, NULL}, {KN_OP_LOG, log, 2, NULL},
        {KN_OP_LOG1P, log1p, 2, NULL}, {KN_OP_TANH, tanh, 3, NULL},
        {KN_OP_ERF, erf, 2, NULL},     {KN_OP_SIGMOID, sigmoid, 3, NULL},
        {KN_OP_FLOOR, floor, 0, NULL}, {KN_OP_ROUND, rint, 0, NULL},
        {KN_OP_SIN, sin, 2, NULL},     {KN_OP_COS, cos, 2, NULL},
        {KN_OP_FMOD, NULL, 0, fmod},   {KN_OP_POW, NULL, 0.6, pow},
        {KN_OP_ATAN2, NULL, 2, atan2}};
    for (size_t i = 0; i < KN_COUNT_OF(functions); i++) {
        test_kernel test;
        begin_kernel(&test, KN_KERNEL_MAP, SAMPLES);
        const int x = add_load(&test, add_buffer(&test, KN_F32, SAMPLES), dense_access(SAMPLES));
        const int y = add_load(&test, add_buffer(&test, KN_F32, SAMPLES), dense_access(SAMPLES));
        fill_with_pairs(test.data[0], test.data[1]);
        add_result(&test, add_op(&test, functions[i].op, KN_F32, x, y), KN_F32, SAMPLES);
        run_and_check(&test, check_function, &functions[i]);
        end_kernel(&test);
    }
}

#ifndef __wasm__
static void check_mode_is_kept(const test_kernel *test, const void *context) {
    (void)context;
    const volatile float tiny = FLT_MIN;
    assert_int_equal(fegetround(), FE_UPWARD);
    assert_true(tiny / 4 > 0);
    assert_close(value_at(test, 2, 0), 1, 0);
}

static void the_callers_float_mode_is_neither_used_nor_changed(void **state) {
    (void)state;
    test_kernel test;
    begin_kernel(&test, KN_KERNEL_MAP, 1);
    for (int i = 0; i < 2; i++) {
        add_load(&test, add_buffer(&test, KN_F32, 1), dense_access(1));
        *(float *)test.data[i] = i ? 1e-10F : 1;
    }
    add_result(&test, add_op(&test, KN_OP_ADD, KN_F32, 0, 1), KN_F32, 1);
    fesetround(FE_UPWARD);
    run_and_check(&test, check_mode_is_kept, NULL);
    fesetround(FE_TONEAREST);
    end_kernel(&test);
}
#else
static void the_callers_float_mode_is_neither_used_nor_changed(void **state) {
    (void)state;
    print_message("This processor has one rounding mode.\n");
    skip();
}
#endif

static void check_flushed(const test_kernel *test, const void *context) {
    (void)context;
    for (int i = 0; i < 2; i++) assert_true(value_at(test, 2, i) == 0);
}

static void denormal_results_and_operands_are_zero(void **state) {
    (void)state;
#if !defined(__x86_64__) && !defined(__aarch64__)
    print_message("This processor cannot flush denormals.\n");
    skip();
#endif
    const float factors[2][2] = {{FLT_MIN, FLT_MIN / 4}, {0.25F, 1e30F}};
    test_kernel test;
    begin_kernel(&test, KN_KERNEL_MAP, 2);
    for (int i = 0; i < 2; i++) {
        add_load(&test, add_buffer(&test, KN_F32, 2), dense_access(2));
        ((float *)test.data[i])[0] = factors[i][0];
        ((float *)test.data[i])[1] = factors[i][1];
    }
    add_result(&test, add_op(&test, KN_OP_MUL, KN_F32, 0, 1), KN_F32, 2);
    run_and_check(&test, check_flushed, NULL);
    end_kernel(&test);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_are_accurate),
        cmocka_unit_test(denormal_results_and_operands_are_zero),
        cmocka_unit_test(the_callers_float_mode_is_neither_used_nor_changed)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
