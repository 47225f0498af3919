/* Mixed precision: half-precision matmuls and convolutions over f32 master weights. */
#include "support/torch_cases.h"
#include "support/values.h"

#include <math.h>

static kn_scope autocast(kn_dtype dtype) {
    return kn_scope_open_with(&(kn_scope_options){.autocast = dtype});
}

static void test_products_narrow_and_losses_widen(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(1, 1, 2, 2), NULL), matrix = kn_flatten(x, 0, 2);
    const kn_tensor labels = kn_arange(0, 2, 1, NULL);
    const kn_scope scope = autocast(KN_BF16);
    assert_int_equal(kn_autocast_dtype(), KN_BF16);
    const kn_tensor y = kn_linear(matrix, matrix, VECTOR(1, 2));
    assert_int_equal(kn_tensor_dtype(y), KN_BF16);
    assert_int_equal(kn_tensor_dtype(kn_matmul(y, matrix)), KN_BF16);
    assert_int_equal(kn_tensor_dtype(kn_conv2d(x, x, VECTOR(1), NULL)), KN_BF16);
    assert_int_equal(kn_tensor_dtype(kn_scaled_dot_product_attention(matrix, y, y, NULL)), KN_BF16);
    assert_int_equal(kn_tensor_dtype(kn_cross_entropy(y, labels, NULL)), KN_F32);
    assert_int_equal(kn_tensor_dtype(kn_matmul(labels, labels)), KN_I64);

    /* 257 is not a bf16. */
    assert_holds(kn_matmul(VECTOR(257), VECTOR(1)), 0, 256);
    autocast(KN_F32);
    assert_holds(kn_matmul(VECTOR(257), VECTOR(1)), 0, 257);
    autocast(KN_I8);
    assert_fails(kn_tensor_status(kn_matmul(x, x)), KN_ERROR_TYPE, "autocast is i8");
    kn_scope_close(scope);
    assert_int_equal(kn_autocast_dtype(), KN_F32);
}

static void test_master_weights_keep_small_updates(void **state) {
    (void)state;
    kn_module *model = kn_module_new(KN_ROOT, "model", NULL);
    const kn_tensor weight = kn_module_add_parameter(model, "weight", VECTOR(1));
    kn_optimizer *sgd = kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 1e-4});
    for (int i = 0; i < 10; i++) {
        const kn_step step = kn_step_begin();
        autocast(KN_BF16);
        const kn_gradients gradients = kn_backward(kn_matmul(weight, VECTOR(1)));
        assert_int_equal(kn_tensor_dtype(kn_gradient(gradients, weight)), KN_F32);
        kn_optimizer_step(sgd, gradients);
        assert_ok(kn_step_end(step));
    }
    assert_holds(weight, 1e-6, 0.999);
    kn_optimizer_free(sgd);
    kn_module_free(model);
}

static kn_tensor weight_gradient(const kn_module *layer, kn_dtype dtype) {
    const kn_scope scope = autocast(dtype);
    const kn_tensor y = kn_forward(layer, pattern_tensor(KN_F32, KN_SHAPE(3, 4), 1));
    const kn_tensor loss = kn_cross_entropy(y, kn_arange(0, 3, 1, NULL), NULL);
    return kn_scope_return(scope, kn_grad(loss, kn_module_variable(layer, "in_proj_weight")));
}

static void test_gradients_are_near_those_in_f32(void **state) {
    (void)state;
    kn_set_seed(1);
    kn_module *layer = kn_multihead_attention_new(KN_ROOT, "layer", 4, 1, NULL);
    const kn_step step = kn_step_begin();
    const kn_tensor exact = weight_gradient(layer, KN_F32), mixed = weight_gradient(layer, KN_BF16);
    assert_int_equal(kn_tensor_dtype(mixed), KN_F32);
    double error = NAN;
    assert_ok(kn_read_f64(
        kn_div(kn_vector_norm_all(kn_sub(mixed, exact)), kn_vector_norm_all(exact)), &error, 1));
    assert_ok(kn_step_end(step));
    assert_true(error > 1e-4 && error < 2e-2);
    kn_module_free(layer);
}

static kn_tensor softmax_of(kn_tensor x) {
    return kn_softmax(x, -1);
}
static kn_tensor log_softmax_of(kn_tensor x) {
    return kn_log_softmax(x, -1);
}
static kn_tensor softmin_of(kn_tensor x) {
    return kn_softmin(x, -1);
}
static kn_tensor cumsum_of(kn_tensor x) {
    return kn_cumsum(x, 0);
}
static kn_tensor cumprod_of(kn_tensor x) {
    return kn_cumprod(x, 0);
}
static kn_tensor own_power(kn_tensor x) {
    return kn_pow(x, x);
}
static kn_tensor fifth_power(kn_tensor x) {
    return kn_pow_scalar(x, 5);
}
static kn_tensor power_of_ten(kn_tensor x) {
    return kn_rpow_scalar(x, 10);
}
static kn_tensor logsumexp_of(kn_tensor x) {
    return kn_logsumexp(x, KN_AXES(0), NULL);
}
static kn_tensor layer_norm_of(kn_tensor x) {
    return kn_layer_norm(x, KN_SHAPE(3), KN_ABSENT, KN_ABSENT, NULL);
}
static kn_tensor group_norm_of(kn_tensor x) {
    return kn_group_norm(kn_unsqueeze(x, 0), 1, KN_ABSENT, KN_ABSENT, NULL);
}

static void test_sensitive_ops_compute_in_f32(void **state) {
    (void)state;
    kn_tensor (*const ops[])(kn_tensor) = {
        kn_sum_all,   kn_prod_all,    kn_var_all,    kn_std_all,   kn_vector_norm_all,
        kn_exp,       kn_expm1,       kn_log,        kn_log1p,     kn_log2,
        kn_log10,     kn_square,      kn_reciprocal, kn_rsqrt,     kn_sinh,
        kn_cosh,      kn_tan,         kn_asin,       kn_acos,      kn_softplus,
        softmax_of,   log_softmax_of, softmin_of,    cumsum_of,    cumprod_of,
        own_power,    fifth_power,    power_of_ten,  logsumexp_of, layer_norm_of,
        group_norm_of};
    const kn_tensor x = VECTOR(0.125, 0.375, 0.875);
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++) {
        const kn_scope scope = autocast(KN_BF16);
        const kn_tensor y = kn_scope_return(scope, ops[i](kn_cast(x, KN_BF16)));
        assert_int_equal(kn_tensor_dtype(y), KN_F32);
        assert_holds(kn_max_all(kn_abs(kn_sub(y, ops[i](x)))), 1e-6, 0);
        assert_int_equal(kn_tensor_dtype(ops[i](kn_cast(x, KN_BF16))), KN_BF16);
    }
}

static void test_a_sum_of_f16_products_does_not_overflow(void **state) {
    (void)state;
    autocast(KN_F16);
    const kn_tensor y = kn_linear(VECTOR(300), kn_ones(KN_SHAPE(400, 1), NULL), KN_ABSENT);
    assert_holds(kn_sum_all(y), 0, 120000);
    assert_int_equal(kn_tensor_dtype(kn_mean_all(kn_gelu(y))), KN_F16);
    /* What became f32 can still be written into a 16-bit tensor. */
    const kn_tensor ones = kn_softmax(kn_reshape(y, KN_SHAPE(400, 1)), 1),
                    place = kn_arange(0, 1, 1, NULL);
    const kn_tensor written = kn_narrow_assign(y, 0, 0, kn_select(ones, 0, 0));
    assert_holds(kn_narrow(kn_index_add(written, 0, place, VECTOR(2)), 0, 0, 2), 0, 3, 300);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_products_narrow_and_losses_widen),
        scoped_test(test_sensitive_ops_compute_in_f32),
        scoped_test(test_a_sum_of_f16_products_does_not_overflow),
        scoped_test(test_master_weights_keep_small_updates),
        scoped_test(test_gradients_are_near_those_in_f32),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
