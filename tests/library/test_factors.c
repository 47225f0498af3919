/* Factorisations of matrices that are large, deficient, extreme or wrong. */
#include "base/memory.h"
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>

static kn_tensor flipped(kn_tensor a) {
    return kn_transpose(a, -1, -2);
}

static kn_tensor noise(kn_shape shape) {
    const kn_tensor x = kn_random_normal(shape, 0, 1, NULL);
    assert_ok(kn_eval(x));
    return x;
}

static kn_tensor identity(int64_t size) {
    return kn_eye(size, size, NULL);
}

/* The difference is taken on the host, so that it needs no kernel. */
#define assert_same(actual, expected, tolerance)                                                   \
    check_same((actual), (expected), (tolerance), __LINE__)

static void check_same(kn_tensor actual, kn_tensor expected, double tolerance, int line) {
    const kn_shape shape = kn_tensor_shape(actual);
    double *values = read_all(kn_expand(expected, shape));
    check_holds(actual, values, (size_t)kn_shape_count(shape), tolerance, __FILE__, line);
    free(values);
}

static void check_qr_and_svd(kn_tensor a, double scale) {
    const int64_t rows = kn_tensor_size(a, -2), columns = kn_tensor_size(a, -1);
    const kn_qr_factors qr = kn_qr(kn_mul_scalar(a, scale), &(kn_qr_options){.complete = true});
    assert_same(kn_matmul(qr.q, kn_div_scalar(qr.r, scale)), a, 2e-5);
    assert_same(kn_matmul(flipped(qr.q), qr.q), identity(rows), 1e-5);
    const kn_svd_factors svd = kn_svd(kn_mul_scalar(a, scale), NULL);
    const kn_tensor s = kn_unsqueeze(kn_div_scalar(svd.s, scale), -2);
    const int64_t k = kn_tensor_size(s, -1);
    assert_same(kn_matmul(kn_mul(kn_narrow(svd.u, -1, 0, k), s), kn_narrow(svd.vh, -2, 0, k)), a,
                2e-5);
    assert_same(kn_matmul(flipped(svd.u), svd.u), identity(rows), 1e-5);
    assert_same(kn_matmul(svd.vh, flipped(svd.vh)), identity(columns), 1e-5);
    assert_same(kn_div_scalar(kn_svdvals(kn_mul_scalar(a, scale)), scale), kn_squeeze(s, -2), 1e-6);
}

static void test_deficient_and_extreme_matrices_have_orthonormal_factors(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_shape shape = KN_SHAPE(12, 9);
    const kn_tensor low = noise(KN_SHAPE(12, 2)), steps = kn_arange(0, -27, -3, NULL);
    const kn_tensor matrices[] = {kn_zeros(shape, NULL), kn_ones(shape, NULL), kn_eye(12, 9, NULL),
                                  kn_matmul(low, noise(KN_SHAPE(2, 9))),
                                  kn_mul(noise(shape), kn_exp(kn_mul_scalar(steps, 3)))};
    const kn_tensor all = kn_stack(matrices, 5, 0);
    check_qr_and_svd(all, 1);
    check_qr_and_svd(flipped(all), 1);
    check_qr_and_svd(all, 1e30);
    check_qr_and_svd(all, 1e-25);
}

static void test_matrices_of_several_blocks(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_tensor tall = noise(KN_SHAPE(2, 70, 37)), a = kn_narrow(tall, 1, 0, 37);
    check_qr_and_svd(tall, 1);
    for (int i = 0; i < 2; i++) {
        const kn_lu_factors lu = kn_lu(i ? flipped(tall) : tall);
        assert_same(kn_matmul(lu.p, kn_matmul(lu.l, lu.u)), i ? flipped(tall) : tall, 2e-5);
        assert_holds(kn_max_all(kn_abs(lu.l)), 0, 1);
    }
    const kn_tensor positive = kn_add(kn_matmul(tall, flipped(tall)), identity(70));
    const kn_tensor l = kn_cholesky(positive, NULL);
    assert_same(kn_matmul(l, flipped(l)), positive, 5e-5);
    assert_same(kn_matmul(kn_inverse(positive, NULL), positive), identity(70), 2e-4);
    assert_same(kn_slogdet(a).log_abs, kn_sum(kn_log(kn_svdvals(a)), KN_AXES(-1), NULL), 1e-4);
}

static kn_tensor three_by_three(kn_tensor values) {
    return kn_reshape(values, KN_SHAPE(3, 3));
}

static void test_a_singular_determinant_has_the_cofactors_as_gradient(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_step step = kn_step_begin();
    const kn_tensor a = three_by_three(VECTOR(1, 2, 3, 2, 4, 6, 1, 0, 1)), y = kn_det(a);
    assert_holds(kn_grad(y, a), 1e-5, 4, 4, -4, -2, -2, 2, 0, 0, 0);
    assert_holds(y, 0, 0);
    assert_ok(kn_step_end(step));
}

static void test_cofactors_of_a_singular_matrix_whose_rows_have_other_scales(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_step step = kn_step_begin();
    const kn_tensor a = three_by_three(VECTOR(1e6, 0, 0, 0, 1, 0, 0, 0, 0));
    assert_holds(kn_div_scalar(kn_grad(kn_det(a), a), 1e6), 1e-6, 0, 0, 0, 0, 0, 0, 0, 0, 1);
    assert_ok(kn_step_end(step));
}

static void test_partial_products_of_a_determinant_may_leave_the_range(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_tensor diagonals =
        kn_reshape(VECTOR(1e30, -1e30, 1e-30, 1e-30, 1e-30, 1e-30, 1e30, 2e30, 1e30, 1e30, 0, 1),
                   KN_SHAPE(3, 1, 4));
    assert_holds(kn_det(kn_mul(identity(4), diagonals)), 1e-4, -1, 2, 0);
}

/* The null vector of two rows is also their cross product, scaled to length 1. */
static void test_a_null_vector_has_a_gradient(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_step step = kn_step_begin();
    const kn_tensor a = kn_reshape(VECTOR(1, 2, 0.5, -1, 0.25, 3), KN_SHAPE(2, 3));
    const kn_tensor normal = kn_cross(kn_select(a, 0, 0), kn_select(a, 0, 1), 0),
                    weights = VECTOR(3, -1, 2);
    const kn_tensor expected =
        kn_grad(kn_div(kn_square(kn_dot(normal, weights)), kn_dot(normal, normal)), a);
    const kn_tensor row = kn_select(kn_svd(a, NULL).vh, 0, 2),
                    column = kn_select(kn_svd(flipped(a), NULL).u, 1, 2);
    assert_same(kn_grad(kn_square(kn_dot(row, weights)), a), expected, 1e-5);
    assert_same(kn_grad(kn_square(kn_dot(column, weights)), a), expected, 1e-5);
    assert_ok(kn_step_end(step));
}

static void test_a_bad_matrix_fails_its_step_and_is_named(void **state) {
    (void)state;
    const kn_tensor batch = kn_reshape(VECTOR(4, 0, 0, 1, 1, 2, 2, 4), KN_SHAPE(2, 2, 2));
    const kn_tensor variable = kn_variable_new(batch, NULL);
    const kn_step step = kn_step_begin();
    assert_ok(kn_assign(variable, kn_cholesky(variable, NULL)));
    const kn_status status = kn_step_end(step);
    assert_fails(status == KN_OK ? kn_sync() : status, KN_ERROR_ARGUMENT,
                 "kn_cholesky: a matrix is not positive definite; its place in the batch is 1");
    assert_same(variable, batch, 0);
    assert_holds(kn_cholesky(batch, &(kn_cholesky_options){.unchecked = true}), 0, 2, 0, 0, 1, 1, 0,
                 2, NAN);
    assert_ok(kn_release(variable));
}

static void test_unchecked_solutions_spoil_only_their_own_matrix(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_tensor batch = kn_reshape(VECTOR(4, 0), KN_SHAPE(2, 1, 1));
    assert_holds(kn_inverse(batch, &(kn_inverse_options){.unchecked = true}), 0, 0.25, INFINITY);
    assert_holds(kn_solve(batch, VECTOR(2), &(kn_solve_options){.unchecked = true}), 0, 0.5,
                 INFINITY);
    const kn_tensor lower = three_by_three(VECTOR(2, NAN, NAN, 1, 1, NAN, 1, 1, 1));
    assert_holds(kn_solve_triangular(lower, kn_unsqueeze(VECTOR(4, NAN, 1), 1), NULL), 0, 2, NAN,
                 NAN);
}

static void test_only_the_svd_submits_work(void **state) {
    (void)state;
    const kn_tensor a = kn_ones(KN_SHAPE(40, 40), NULL);
    const uint64_t before = default_device_stats().submissions;
    const kn_step step = kn_step_begin();
    const kn_tensor results[] = {kn_lu(a).u,          kn_qr(a, NULL).r,     kn_det(a),
                                 kn_inverse(a, NULL), kn_cholesky(a, NULL), kn_solve(a, a, NULL)};
    for (size_t i = 0; i < sizeof results / sizeof *results; i++)
        assert_ok(kn_tensor_status(kn_grad(results[i], a)));
    assert_ok(kn_step_end(step));
    assert_int_equal(default_device_stats().submissions, before);
}

static void test_autocast_and_the_highest_rank_change_nothing(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_tensor a = noise(KN_SHAPE(2, 3, 3));
    const kn_tensor plain[] = {kn_qr(a, NULL).q, kn_inverse(a, NULL), kn_det(a), kn_svd(a, NULL).u,
                               kn_lu(a).p};
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = KN_BF16});
    const kn_tensor b = kn_reshape(a, KN_SHAPE(1, 1, 2, 1, 1, 1, 3, 3));
    const kn_tensor others[] = {kn_qr(b, NULL).q, kn_inverse(b, NULL), kn_det(b), kn_svd(b, NULL).u,
                                kn_lu(b).p};
    for (size_t i = 0; i < sizeof plain / sizeof *plain; i++)
        assert_same(kn_reshape(others[i], kn_tensor_shape(plain[i])), plain[i], 1e-5);
    assert_ok(kn_scope_close(scope));
}

static void test_tf32_changes_nothing(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_tensor a = noise(KN_SHAPE(256, 96));
    const kn_tensor plain[] = {kn_qr(a, NULL).q,
                               kn_rfft(a, 0, &(kn_fft_options){.norm = KN_FFT_ORTHO})};
    assert_ok(kn_eval_many(plain, 2));
    kn_set_tf32(true);
    assert_same(kn_qr(a, NULL).q, plain[0], 2e-6);
    assert_same(kn_rfft(a, 0, &(kn_fft_options){.norm = KN_FFT_ORTHO}), plain[1], 2e-6);
    kn_set_tf32(false);
}

#define assert_refused(x, status, words) assert_fails(kn_tensor_status(x), status, words)

static void test_refusals(void **state) {
    (void)state;
    const kn_tensor tall = kn_ones(KN_SHAPE(3, 2), NULL), square = identity(3);
    assert_refused(kn_lu(KN_ABSENT).u, KN_ERROR_HANDLE, "kn_lu");
    assert_refused(kn_solve(square, KN_ABSENT, NULL), KN_ERROR_HANDLE, "kn_solve");
    assert_refused(kn_solve(square, flipped(tall), NULL), KN_ERROR_SHAPE, "[3, 3] and [2, 3]");
    assert_refused(kn_solve(square, VECTOR(1, 2, 3), &(kn_solve_options){.right = true}),
                   KN_ERROR_SHAPE, "vectors");
    assert_refused(kn_svd(kn_ones(KN_SHAPE(1 << 20, 1 << 20), NULL), NULL).vh, KN_ERROR_SHAPE,
                   "too large");
    assert_refused(kn_einsum(NULL, &tall, 1), KN_ERROR_ARGUMENT, "needs an equation");
    assert_refused(kn_einsum("abcdefghi", &tall, 1), KN_ERROR_ARGUMENT, "more axes");
    const kn_tensor five = kn_ones(KN_SHAPE(2, 2, 2, 2, 2), NULL);
    assert_refused(kn_einsum("abcde,fghij", (kn_tensor[]){five, five}, 2), KN_ERROR_ARGUMENT,
                   "more axes");
    const kn_step step = kn_step_begin();
    assert_refused(kn_grad(kn_qr(tall, &(kn_qr_options){.complete = true}).q, tall),
                   KN_ERROR_ARGUMENT, "has no gradient");
    assert_int_equal(kn_step_end(step), KN_ERROR_ARGUMENT);
}

static kn_tensor chain(kn_tensor a) {
    const kn_tensor l = kn_cholesky(a, NULL);
    kn_tensor x = kn_solve(kn_qr(kn_lu(l).u, NULL).r, kn_svd(kn_inverse(a, NULL), NULL).vh, NULL);
    x = kn_einsum("ii,ij,->j", (kn_tensor[]){l, x, kn_det(x)}, 3);
    x = kn_irfft(kn_rfft(kn_cumprod(kn_sort(x, 0, NULL).values, 0), 0, NULL), 0, NULL);
    const kn_stft_options frames = {.hop_length = 1};
    return kn_sum_all(kn_istft(kn_stft(x, 2, &frames), 2, &frames));
}

/* Its value outside a step, and then its gradient. */
static kn_status run_chain(double *value) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor a = kn_add_scalar(identity(2), 1);
    kn_status status = kn_read_f64(chain(a), value, 1);
    if (status == KN_OK) {
        const kn_step step = kn_step_begin();
        kn_eval(kn_grad(chain(a), a));
        status = kn_step_end(step);
    }
    const kn_status closed = kn_scope_close(scope);
    return status == KN_OK ? closed : status;
}

static void test_host_allocations_may_fail(void **state) {
    (void)state;
    if (default_device_compiles()) skip();
    double expected, value;
    assert_ok(run_chain(&expected));
    const uint64_t bytes = default_device_stats().live_bytes;
    int failures = 0;
    for (int64_t successes = 0;; successes += 1 + successes / 12) {
        assert_ok(kn_device_trim((kn_device){0}));
        kn_context *context = kn_context_new();
        kn_context_swap(context);
        const uint64_t before = kn_host_allocations();
        kn_fail_allocation_after(successes);
        const kn_status status = run_chain(&value);
        kn_fail_allocation_after(-1);
        const bool has_passed_all = kn_host_allocations() - before <= (uint64_t)successes;
        if (status == KN_OK)
            assert_close(value, expected, 0);
        else
            assert_fails(status, KN_ERROR_MEMORY, "memory");
        failures += status != KN_OK;
        kn_context_free(context);
        assert_int_equal(default_device_stats().live_bytes, bytes);
        if (has_passed_all) break;
    }
    assert_true(failures > 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_deficient_and_extreme_matrices_have_orthonormal_factors),
        scoped_test(test_matrices_of_several_blocks),
        scoped_test(test_a_singular_determinant_has_the_cofactors_as_gradient),
        scoped_test(test_cofactors_of_a_singular_matrix_whose_rows_have_other_scales),
        scoped_test(test_partial_products_of_a_determinant_may_leave_the_range),
        scoped_test(test_a_null_vector_has_a_gradient),
        scoped_test(test_a_bad_matrix_fails_its_step_and_is_named),
        scoped_test(test_unchecked_solutions_spoil_only_their_own_matrix),
        scoped_test(test_only_the_svd_submits_work),
        scoped_test(test_autocast_and_the_highest_rank_change_nothing),
        scoped_test(test_tf32_changes_nothing),
        scoped_test(test_refusals),
        cmocka_unit_test(test_host_allocations_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
