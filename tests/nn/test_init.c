/* Weight initialisers: their distributions, and what they refuse. */
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

static kn_tensor new_variable(kn_shape shape, kn_dtype dtype) {
    return kn_variable_new(kn_zeros(shape, &(kn_tensor_options){.dtype = dtype}), NULL);
}

static double number(kn_tensor x) {
    double *values = read_all(x);
    const double first = values[0];
    free(values);
    return first;
}

/* The fourth moment tells a uniform distribution from a normal one. */
static void assert_spread(kn_tensor x, double mean, double deviation, bool is_uniform) {
    const kn_tensor z = kn_div_scalar(kn_sub_scalar(x, mean), deviation);
    assert_holds(kn_mean_all(z), 0.03, 0);
    assert_holds(kn_mean_all(kn_square(z)), 0.02, 1);
    assert_holds(kn_mean_all(kn_square(kn_square(z))), 0.06, is_uniform ? 1.8 : 3);
}

static void each_initialiser_has_the_spread_of_pytorch(void **state) {
    (void)state;
    skip_if_kernels_compile();
    kn_set_seed(1);
    const double fan_in = 30 * 6, fan_out = 120 * 6;
    const kn_tensor w = new_variable(KN_SHAPE(120, 30, 2, 3), KN_F32);
    assert_ok(kn_init_constant(w, 7));
    assert_filled(w, 21600, 7);
    assert_ok(kn_init_uniform(w, 1, 7));
    assert_spread(w, 4, sqrt(3), true);
    assert_ok(kn_init_normal(w, -1, 0.02));
    assert_spread(w, -1, 0.02, false);
    assert_ok(kn_init_kaiming_uniform(w, NULL));
    assert_spread(w, 0, sqrt(2 / fan_in), true);
    assert_ok(kn_init_kaiming_normal(w, &(kn_kaiming_options){KN_SET(3), .fan_out = true}));
    assert_spread(w, 0, 3 / sqrt(fan_out), false);
    assert_ok(kn_init_xavier_uniform(w, &(kn_init_options){KN_SET(2)}));
    assert_spread(w, 0, 2 * sqrt(2 / (fan_in + fan_out)), true);
    assert_ok(kn_init_xavier_normal(w, NULL));
    assert_spread(w, 0, sqrt(2 / (fan_in + fan_out)), false);
    kn_release(w);
}

/* Each value is the quantile of the uniform number that the same seed draws. */
static void a_truncated_normal_is_exact_far_into_the_tails(void **state) {
    (void)state;
    enum { COUNT = 1000 };
    const double limits[][2] = {{-2, 2}, {-INFINITY, INFINITY}, {0.5, 3}, {8, 9}, {-INFINITY, -6}};
    const kn_tensor w = new_variable(KN_SHAPE(COUNT), KN_F32);
    for (size_t i = 0; i < sizeof limits / sizeof *limits; i++) {
        const double low = limits[i][0], high = limits[i][1];
        const double scale = low > 0 ? M_SQRT1_2 : -M_SQRT1_2;
        kn_set_seed(i);
        double *draws = read_all(kn_random_uniform(KN_SHAPE(COUNT), 0, 1, NULL));
        kn_set_seed(i);
        assert_ok(kn_init_truncated_normal(w, 1, 2, 1 + 2 * low, 1 + 2 * high));
        double *values = read_all(w);
        for (int j = 0; j < COUNT; j++) {
            const double z = (values[j] - 1) / 2, start = erfc(low * scale);
            assert_close((erfc(z * scale) - start) / (erfc(high * scale) - start), draws[j], 3e-5);
        }
        free(values);
        free(draws);
    }
    kn_release(w);
}

static void an_orthogonal_weight_keeps_lengths(void **state) {
    (void)state;
    const kn_shape shapes[] = {KN_SHAPE(2, 2, 3), KN_SHAPE(6, 2)};
    for (int i = 0; i < 2; i++) {
        const kn_tensor w = new_variable(shapes[i], KN_F32);
        assert_ok(kn_init_orthogonal(w, &(kn_init_options){KN_SET(3)}));
        const kn_tensor wide = kn_transpose(kn_flatten(w, 1, -1), 0, i);
        assert_holds(kn_matmul(wide, kn_transpose(wide, 0, 1)), 1e-5, 9, 0, 0, 9);

        int positive = 0;
        for (int seed = 0; seed < 20; seed++) {
            kn_set_seed((uint64_t)seed);
            assert_ok(kn_init_orthogonal(w, NULL));
            positive += number(w) > 0;
        }
        assert_in_range(positive, 4, 16);
        kn_release(w);
    }
}

static void narrow_and_empty_variables_work_outside_any_scope(void **state) {
    (void)state;
    kn_scope scope = kn_scope_open();
    const kn_tensor narrow = new_variable(KN_SHAPE(1, 1), KN_BF16);
    const kn_tensor empty = new_variable(KN_SHAPE(0, 3), KN_F32);
    kn_scope_close(scope);
    assert_ok(kn_init_orthogonal(narrow, NULL));
    assert_ok(kn_init_orthogonal(empty, NULL));
    assert_ok(kn_init_kaiming_normal(empty, &(kn_kaiming_options){.fan_out = true}));
    scope = kn_scope_open();
    assert_holds(kn_abs(narrow), 0, 1);
    kn_scope_close(scope);
    kn_release(narrow);
    kn_release(empty);
}

static void bad_arguments_leave_the_variable_alone(void **state) {
    (void)state;
    const kn_tensor w = new_variable(KN_SHAPE(1, 2), KN_F32),
                    bias = new_variable(KN_SHAPE(2), KN_I32);
    assert_fails(kn_init_normal(VECTOR(1), 0, 1), KN_ERROR_ARGUMENT, "not a variable");
    assert_int_not_equal(kn_init_constant(KN_ABSENT, 1), KN_OK);
    assert_fails(kn_init_uniform(w, 1, 0), KN_ERROR_ARGUMENT, "kn_init_uniform");
    assert_fails(kn_init_truncated_normal(w, 0, 1, 2, -2), KN_ERROR_ARGUMENT, "next to nothing");
    assert_fails(kn_init_truncated_normal(w, 0, 0.01, 1, 2), KN_ERROR_ARGUMENT, "next to nothing");
    assert_fails(kn_init_xavier_normal(w, &(kn_init_options){KN_SET(-1)}), KN_ERROR_ARGUMENT,
                 "gain");
    assert_fails(kn_init_kaiming_uniform(bias, NULL), KN_ERROR_SHAPE, "[2]");
    assert_fails(kn_init_truncated_normal(bias, 0, 1, -2, 2), KN_ERROR_TYPE, "floating-point");
    assert_filled(w, 2, 0);
    kn_release(w);
    kn_release(bias);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(each_initialiser_has_the_spread_of_pytorch),
        scoped_test(a_truncated_normal_is_exact_far_into_the_tails),
        scoped_test(an_orthogonal_weight_keeps_lengths),
        cmocka_unit_test(narrow_and_empty_variables_work_outside_any_scope),
        scoped_test(bad_arguments_leave_the_variable_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
