/* Values that a careless order of roundings would lose. The answers are exact, or from f64. */
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>

static kn_tensor number(double value, kn_dtype dtype) {
    return kn_full(KN_SCALAR_SHAPE, value, &(kn_tensor_options){.dtype = dtype});
}

static kn_tensor stored(kn_tensor x) {
    assert_ok(kn_eval(x));
    return x;
}

static kn_tensor one(double value, kn_dtype dtype) {
    return stored(kn_unsqueeze(number(value, dtype), 0));
}

static void test_an_operand_that_gives_way_is_not_rounded_first(void **state) {
    (void)state;
    const kn_tensor half = kn_div(one(35008, KN_F16), number(70000, KN_I32));
    assert_int_equal(kn_tensor_dtype(half), KN_F16);
    assert_holds(half, 0, 0.5);
    assert_holds(kn_div(one(35008, KN_F16), one(70000, KN_I32)), 0, 0.5);
    assert_holds(kn_mul(one(0.002, KN_F16), number(100000, KN_F32)), 0, 200.125);
    assert_holds(kn_sub(number(257, KN_F32), one(256, KN_BF16)), 0, 1);
    assert_holds(kn_remainder(one(1024, KN_BF16), number(257, KN_F32)), 0, 253);
    assert_holds(kn_remainder_scalar(one(1024, KN_BF16), 257), 0, 253);
    assert_holds(kn_floor_divide(one(1024, KN_BF16), number(257, KN_F32)), 0, 3);
    assert_holds(kn_lerp(one(0, KN_F16), number(1e5, KN_F32), one(0.125, KN_F16)), 0, 12496);
    assert_holds(kn_less(one(256, KN_BF16), number(257, KN_I32)), 0, 1);
    assert_holds(kn_less_scalar(one(0, KN_F16), 1e-10), 0, 1);
}

static void test_an_integer_that_gives_way_does_not_wrap_first(void **state) {
    (void)state;
    const kn_tensor x = one(200, KN_U8), large = number(300, KN_I32);
    assert_holds(kn_less(x, large), 0, 1);
    assert_holds(kn_minimum(x, large), 0, 200);
    assert_holds(kn_floor_divide(x, large), 0, 0);
    assert_holds(kn_remainder_scalar(x, 300), 0, 200);
    assert_int_equal(kn_tensor_dtype(kn_minimum(x, large)), KN_U8);
    if (default_device_takes(KN_I64)) assert_holds(kn_fmod_scalar(x, 256), 0, 200);
}

static void test_the_terms_of_a_16_bit_gradient_add_up(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_step step = kn_step_begin();
    const kn_tensor x = one(1, KN_BF16);
    kn_tensor loss = VECTOR(0);
    for (int i = 0; i < 512; i++) loss = kn_add(loss, kn_cast(x, KN_F32));
    assert_holds(kn_grad(loss, x), 0, 512);
    assert_ok(kn_step_end(step));
}

static void test_attention_keeps_an_f32_bias(void **state) {
    (void)state;
    const kn_tensor_options narrow = {.dtype = KN_BF16};
    const kn_step step = kn_step_begin();
    const kn_tensor bias = VECTOR(1023, 1024, 1025), values = kn_eye(3, 3, &narrow);
    const kn_tensor y = kn_scaled_dot_product_attention(
        kn_zeros(KN_SHAPE(1, 3), &narrow), values, values, &(kn_attention_options){.bias = bias});
    assert_holds(y, 4e-3, 0.09003, 0.24473, 0.66524);
    assert_holds(kn_grad(kn_select(y, 1, 2), bias), 1e-4, -0.05989, -0.16280, 0.22270);
    assert_ok(kn_step_end(step));
}

static void test_constant_rows_normalise_to_zero(void **state) {
    (void)state;
    static const double levels[] = {7654321.5, 29.7, 0.1, -1e12};
    const kn_norm_options tiny = {.epsilon = KN_SET(1e-12)};
    for (size_t i = 0; i < sizeof levels / sizeof *levels; i++) {
        const kn_tensor x = stored(kn_full(KN_SHAPE(3, 2, 1000), levels[i], NULL));
        const kn_tensor results[] = {
            kn_layer_norm(x, KN_SHAPE(1000), KN_ABSENT, KN_ABSENT, &tiny),
            kn_group_norm(x, 1, KN_ABSENT, KN_ABSENT, &tiny),
            kn_instance_norm(x, KN_ABSENT, KN_ABSENT, KN_ABSENT, KN_ABSENT, NULL),
            kn_batch_norm(x, KN_ABSENT, KN_ABSENT, KN_ABSENT, KN_ABSENT, NULL)};
        for (int j = 0; j < 4; j++) assert_filled(results[j], 6000, 0);
        assert_filled(kn_std(x, KN_AXES(2), NULL), 6, 0);
    }
}

static void test_a_mean_between_two_floats_counts_in_full(void **state) {
    (void)state;
    const kn_tensor x = kn_reshape(VECTOR(1e7, 1e7 + 1, 1e7, 1e7 + 1), KN_SHAPE(1, 1, 4));
    assert_holds(kn_layer_norm(x, KN_SHAPE(4), KN_ABSENT, KN_ABSENT, NULL), 1e-4, -1, 1, -1, 1);
    assert_holds(kn_batch_norm(x, KN_ABSENT, KN_ABSENT, KN_ABSENT, KN_ABSENT, NULL), 1e-4, -1, 1,
                 -1, 1);
    assert_holds(kn_var_all(x), 1e-6, 1.0 / 3);
}

static void test_fused_arithmetic_keeps_its_order(void **state) {
    (void)state;
    const kn_tensor x = stored(VECTOR(0.25, 0.75, 2.5)), large = stored(VECTOR(1e7, 1e7, 1e7));
    const kn_tensor tiny = stored(VECTOR(0x1p-100, 0x1p-99, 0x1p-98));
    kn_scope scope = kn_scope_open();
    assert_holds(kn_scope_return(scope, kn_sub(kn_add(x, large), large)), 0, 0, 1, 2);
    scope = kn_scope_open();
    assert_holds(kn_scope_return(scope, kn_add_scalar(kn_add_scalar(x, 1e7), -1e7)), 0, 0, 1, 2);
    scope = kn_scope_open();
    const kn_tensor grown = kn_mul_scalar(kn_mul_scalar(tiny, 0x1p100), 0x1p100);
    assert_holds(kn_scope_return(scope, grown), 0, 0x1p100, 0x1p101, 0x1p102);
}

static void test_running_statistics_of_a_16_bit_norm_converge(void **state) {
    (void)state;
    kn_module *norm = kn_batch_norm_new(
        KN_ROOT, "norm", 1,
        &(kn_batch_norm_layer_options){.momentum = KN_SET(0.001), .dtype = KN_BF16});
    for (int i = 0; i < 50; i++) {
        const kn_step step = kn_step_begin();
        kn_forward(norm, kn_zeros(KN_SHAPE(2, 1), &(kn_tensor_options){.dtype = KN_BF16}));
        assert_ok(kn_step_end(step));
    }
    assert_holds(kn_module_variable(norm, "running_var"), 1e-5, pow(0.999, 50));
    kn_module_free(norm);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_an_operand_that_gives_way_is_not_rounded_first),
        scoped_test(test_an_integer_that_gives_way_does_not_wrap_first),
        scoped_test(test_the_terms_of_a_16_bit_gradient_add_up),
        scoped_test(test_attention_keeps_an_f32_bias),
        scoped_test(test_constant_rows_normalise_to_zero),
        scoped_test(test_a_mean_between_two_floats_counts_in_full),
        scoped_test(test_fused_arithmetic_keeps_its_order),
        scoped_test(test_running_statistics_of_a_16_bit_norm_converge),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
