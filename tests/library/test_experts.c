/* The grouped linear function and the mixture of experts, against PyTorch and plain loops. */
#include "support/case_rows.h"
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

CASE_CALL(grouped_linear, kn_grouped_linear(c->x[0], c->x[1], c->x[2], c->x[3]))

static void call_second_order(case_call *c) {
    const kn_tensor loss = kn_square(kn_grouped_linear(c->x[0], c->x[1], c->x[2], c->x[3]));
    for (int i = 0; i < 3; i++) c->y[i] = kn_grad(loss, c->x[i]);
}

static void call_mixture(case_call *c) {
    const kn_mixture_options options = {
        .gated = c->ints[3], .no_renormalize = c->ints[4], .no_bias = c->ints[5]};
    kn_module *layer = kn_mixture_of_experts_new(KN_ROOT, "mixture", kn_tensor_size(c->x[0], -1),
                                                 c->ints[0], c->ints[1], c->ints[2], &options);
    const kn_mixture_result result =
        kn_mixture_of_experts_forward(case_module(c, layer, 1), c->x[0]);
    c->y[0] = result.output;
    c->y[1] = result.balancing_loss;
    c->y[2] = result.counts;
}

static const case_row rows[] = {CASE_ROW(grouped_linear, 1), CASE_ROW(second_order, 4),
                                CASE_ROW(mixture, 8)};

CHECK_FAMILY_TEST("experts", rows)

static kn_tensor sizes_of(const int64_t *sizes, int64_t count) {
    return kn_from_i64(sizes, KN_SHAPE(count), NULL);
}

static kn_tensor draw(kn_shape shape) {
    return kn_random_uniform(shape, -1, 1, NULL);
}

static void assert_all_close(kn_tensor actual, const double *expected) {
    double *values = read_all(actual);
    for (int64_t i = 0; i < kn_tensor_count(actual); i++)
        assert_close(values[i], expected[i], 1e-4);
    free(values);
}

enum { GROUPS = 4, X = 0, WEIGHT, BIAS, SEED, OPERANDS };

static void check_against_loops(const int64_t sizes[GROUPS], int64_t in, int64_t out,
                                bool is_transposed) {
    const int64_t count = sizes[0] + sizes[1] + sizes[2] + sizes[3];
    const kn_step step = kn_step_begin();
    const kn_tensor operands[] = {
        is_transposed ? kn_transpose(draw(KN_SHAPE(in, count)), 0, 1) : draw(KN_SHAPE(count, in)),
        draw(KN_SHAPE(GROUPS, out, in)), draw(KN_SHAPE(GROUPS, out)), draw(KN_SHAPE(count, out))};
    double *given[OPERANDS], *expected[OPERANDS]; /* the gradients, and in the seed's place y */
    for (int i = 0; i < OPERANDS; i++) {
        given[i] = read_all(operands[i]);
        expected[i] = calloc((size_t)kn_tensor_count(operands[i]), sizeof(double));
    }
    for (int64_t group = 0, row = 0; group < GROUPS; group++) {
        for (const int64_t end = row + sizes[group]; row < end; row++) {
            for (int64_t j = 0; j < out; j++) {
                const int64_t unit = group * out + j, place = row * out + j;
                expected[SEED][place] = given[BIAS][unit];
                expected[BIAS][unit] += given[SEED][place];
                for (int64_t k = 0; k < in; k++) {
                    expected[SEED][place] += given[X][row * in + k] * given[WEIGHT][unit * in + k];
                    expected[X][row * in + k] += given[SEED][place] * given[WEIGHT][unit * in + k];
                    expected[WEIGHT][unit * in + k] += given[SEED][place] * given[X][row * in + k];
                }
            }
        }
    }
    const kn_tensor y =
        kn_grouped_linear(operands[X], operands[WEIGHT], operands[BIAS], sizes_of(sizes, GROUPS));
    const kn_tensor loss = kn_mul(y, operands[SEED]);
    const kn_tensor results[] = {kn_grad(loss, operands[X]), kn_grad(loss, operands[WEIGHT]),
                                 kn_grad(loss, operands[BIAS]), y};
    assert_ok(kn_eval_many(results, OPERANDS));
    for (int i = 0; i < OPERANDS; i++) {
        assert_all_close(results[i], expected[i]);
        free(given[i]);
        free(expected[i]);
    }
    assert_ok(kn_step_end(step));
}

/* Groups of several tiles, and each of the CPU's kinds of GEMM. */
static void test_uneven_groups_match_plain_loops(void **state) {
    (void)state;
    check_against_loops((int64_t[]){1, 1150, 0, 129}, 19, 10, false);
    check_against_loops((int64_t[]){0, 0, 1279, 1}, 19, 10, false);
    check_against_loops((int64_t[]){5, 1, 0, 10}, 8, 4, true);
    if (default_device_compiles() && !number_from_environment("KILN_TEST_ALL", 0)) return;
    check_against_loops((int64_t[]){70, 0, 3, 55}, 260, 272, false);
    check_against_loops((int64_t[]){1, 0, 6, 1}, 64, 272, false);
    check_against_loops((int64_t[]){101, 1, 0, 154}, 64, 2, false);
    check_against_loops((int64_t[]){101, 1, 0, 154}, 2, 64, true);
    check_against_loops((int64_t[]){101, 1, 0, 154}, 32, 1, true);
    check_against_loops((int64_t[]){101, 1, 0, 154}, 1, 1, false);
    check_against_loops((int64_t[]){0, 0, 1, 0}, 5, 3, false);
}

static void test_an_infinity_stays_in_its_group(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor x = kn_reshape(VECTOR(1, INFINITY, 2, 3), KN_SHAPE(4, 1));
    const kn_tensor weight = kn_ones(KN_SHAPE(3, 1, 1), NULL),
                    bias = kn_zeros(KN_SHAPE(3, 1), NULL);
    const kn_tensor y = kn_grouped_linear(x, weight, bias, sizes_of((int64_t[]){1, 1, 2}, 3));
    assert_holds(y, 0, 1, INFINITY, 2, 3);
    assert_holds(kn_grad(kn_mul(y, x), weight), 0, 1, INFINITY, 13);
    assert_holds(kn_grad(kn_mul(y, x), bias), 0, 1, INFINITY, 5);
    assert_ok(kn_step_end(step));
}

static kn_status assign_product(kn_tensor variable, const int64_t sizes[3]) {
    const kn_step step = kn_step_begin();
    kn_assign(variable, kn_grouped_linear(variable, kn_ones(KN_SHAPE(3, 2, 2), NULL), KN_ABSENT,
                                          sizes_of(sizes, 3)));
    const kn_status status = kn_step_end(step);
    return status == KN_OK ? kn_sync() : status;
}

static void test_bad_sizes_fail_the_step(void **state) {
    (void)state;
    const kn_tensor variable = kn_variable_new(kn_ones(KN_SHAPE(5, 2), NULL), NULL);
    assert_fails(assign_product(variable, (int64_t[]){1, 2, 1}), KN_ERROR_ARGUMENT,
                 "kn_grouped_linear: there are 5 rows, but the sizes add up to 4");
    assert_fails(assign_product(variable, (int64_t[]){4, 4, 4}), KN_ERROR_ARGUMENT, "add up to 12");
    assert_fails(assign_product(variable, (int64_t[]){INT64_MAX, INT64_MAX, 7}), KN_ERROR_ARGUMENT,
                 "add up to");
    assert_fails(assign_product(variable, (int64_t[]){4, -1, 2}), KN_ERROR_ARGUMENT,
                 "kn_grouped_linear: the size is negative for group 1");
    assert_filled(variable, 10, 1);
    assert_ok(assign_product(variable, (int64_t[]){0, 5, 0}));
    assert_filled(variable, 10, 2);
    kn_release(variable);
}

static void test_refusals_name_their_cause(void **state) {
    (void)state;
    const kn_tensor x = kn_ones(KN_SHAPE(4, 3), NULL), w = kn_ones(KN_SHAPE(2, 5, 3), NULL);
    const kn_tensor sizes = sizes_of((int64_t[]){1, 3}, 2), none = KN_ABSENT;
    assert_fails(kn_tensor_status(kn_grouped_linear(x, kn_transpose(w, 1, 2), none, sizes)),
                 KN_ERROR_SHAPE, "[rows, in] and [groups, out, in]");
    assert_fails(kn_tensor_status(kn_grouped_linear(x, w, kn_ones(KN_SHAPE(5), NULL), sizes)),
                 KN_ERROR_SHAPE, "must be [groups, out]");
    assert_fails(kn_tensor_status(kn_grouped_linear(x, w, none, kn_narrow(sizes, 0, 0, 1))),
                 KN_ERROR_SHAPE, "the weight has 2 groups");
    assert_fails(kn_tensor_status(kn_grouped_linear(x, w, none, VECTOR(1, 3))), KN_ERROR_TYPE,
                 "the sizes must be integers");
    assert_fails(kn_tensor_status(kn_grouped_linear(kn_cast(x, KN_BF16), w, none, sizes)),
                 KN_ERROR_TYPE, "the input is bf16 and the weight f32");

    assert_null(kn_mixture_of_experts_new(KN_ROOT, "mixture", 4, 4, 2, 3, NULL));
    assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "top_k is 3");
    kn_module *layer = kn_mixture_of_experts_new(KN_ROOT, "mixture", 4, 4, 2, 1, NULL);
    assert_fails(kn_tensor_status(kn_mixture_of_experts_forward(layer, x).counts), KN_ERROR_SHAPE,
                 "must be [..., 4]");
    assert_fails(
        kn_tensor_status(kn_mixture_of_experts_forward(kn_module_child(layer, "router"), x).output),
        KN_ERROR_ARGUMENT, "not a mixture of experts");
    const kn_mixture_result empty =
        kn_mixture_of_experts_forward(layer, kn_ones(KN_SHAPE(2, 0, 4), NULL));
    assert_int_equal(kn_tensor_rank(empty.output), 3);
    assert_ok(kn_eval(empty.output));
    assert_holds(empty.balancing_loss, 0, 0);
    kn_module_free(layer);
}

static void test_autocast_narrows_the_experts(void **state) {
    (void)state;
    /* All experts are chosen, so that rounding cannot change the routing. */
    kn_module *layer = kn_mixture_of_experts_new(KN_ROOT, "mixture", 4, 6, 2, 2, NULL);
    const kn_tensor x = draw(KN_SHAPE(5, 4)), exact = kn_forward(layer, x);
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = KN_BF16});
    const kn_tensor hidden =
        kn_grouped_linear(x, kn_module_variable(layer, "up.weight"),
                          kn_module_variable(layer, "up.bias"), sizes_of((int64_t[]){2, 3}, 2));
    assert_int_equal(kn_tensor_dtype(hidden), KN_BF16);
    const kn_tensor y = kn_scope_return(scope, kn_forward(layer, x));
    assert_int_equal(kn_tensor_dtype(y), KN_F32);
    assert_holds(kn_max_all(kn_abs(kn_sub(y, exact))), 0.02, 0);
    kn_module_free(layer);
}

static void test_each_step_is_one_submission_of_one_plan(void **state) {
    (void)state;
    kn_module *layer = kn_mixture_of_experts_new(KN_ROOT, "mixture", 4, 5, 4, 2, NULL);
    kn_optimizer *sgd = kn_sgd_new(layer, NULL);
    kn_device_stats before = {0};
    for (int i = 0; i < 6; i++) {
        if (i == 2) before = default_device_stats();
        const kn_step step = kn_step_begin();
        const kn_mixture_result result = kn_mixture_of_experts_forward(layer, draw(KN_SHAPE(8, 4)));
        kn_optimizer_step(sgd,
                          kn_backward(kn_add(kn_mean_all(result.output), result.balancing_loss)));
        assert_ok(kn_step_end(step));
    }
    const kn_device_stats after = default_device_stats();
    assert_int_equal(after.submissions - before.submissions, 4);
    assert_int_equal(after.plans_built, before.plans_built);
    kn_optimizer_free(sgd);
    kn_module_free(layer);
}

/* From the third size on, the plans come from templates. */
static void test_a_token_does_not_depend_on_the_others(void **state) {
    (void)state;
    kn_module *layer = kn_mixture_of_experts_new(KN_ROOT, "mixture", 6, 5, 4, 2, NULL);
    const kn_tensor x = draw(KN_SHAPE(23, 6));
    assert_ok(kn_eval(x));
    double *expected[2] = {NULL, NULL};
    for (int64_t count = 23; count > (default_device_compiles() ? 16 : 0); count -= 2) {
        const kn_step step = kn_step_begin();
        const kn_tensor tokens = kn_narrow(x, 0, 0, count), y = kn_forward(layer, tokens);
        const kn_tensor results[] = {y, kn_grad(y, tokens)};
        assert_ok(kn_eval_many(results, 2));
        for (int i = 0; i < 2; i++) {
            if (!expected[i]) expected[i] = read_all(results[i]);
            assert_all_close(results[i], expected[i]);
        }
        assert_ok(kn_step_end(step));
    }
    free(expected[0]);
    free(expected[1]);
    kn_module_free(layer);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_cases_from_pytorch),
                                       scoped_test(test_uneven_groups_match_plain_loops),
                                       scoped_test(test_an_infinity_stays_in_its_group),
                                       scoped_test(test_bad_sizes_fail_the_step),
                                       scoped_test(test_refusals_name_their_cause),
                                       scoped_test(test_autocast_narrows_the_experts),
                                       scoped_test(test_each_step_is_one_submission_of_one_plan),
                                       scoped_test(test_a_token_does_not_depend_on_the_others)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
