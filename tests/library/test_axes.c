/* Reductions, sorts and scans against PyTorch, and on long axes and any memory layout. */
#include "support/case_rows.h"
#include "support/default_device.h"
#include "support/values.h"

#include <stdlib.h>

/* The numbers of a reduction are keep_dims, its option, and the axes. */
#define AXES(c) kn_axes_of((c)->ints + 2, (c)->int_count - 2)
#define KEEPS(c) (&(kn_reduce_options){.keep_dims = (c)->ints[0]})
#define INDEXED_CALL(name, result)                                                                 \
    static void call_##name(case_call *c) {                                                        \
        const kn_indexed picked = (result);                                                        \
        c->y[0] = picked.values;                                                                   \
        c->y[1] = picked.indices;                                                                  \
    }

CASE_CALL(sum, kn_sum(c->x[0], AXES(c), KEEPS(c)))
CASE_CALL(mean, kn_mean(c->x[0], AXES(c), KEEPS(c)))
CASE_CALL(prod, kn_prod(c->x[0], AXES(c), KEEPS(c)))
CASE_CALL(max, kn_max(c->x[0], AXES(c), KEEPS(c)))
CASE_CALL(min, kn_min(c->x[0], AXES(c), KEEPS(c)))
CASE_CALL(logsumexp, kn_logsumexp(c->x[0], AXES(c), KEEPS(c)))
CASE_CALL(any, kn_any(c->x[0], AXES(c), KEEPS(c)))
CASE_CALL(all, kn_all(c->x[0], AXES(c), KEEPS(c)))
CASE_CALL(var, kn_var(c->x[0], AXES(c), &(kn_var_options){c->ints[0], case_optional(c, 1)}))
CASE_CALL(std, kn_std(c->x[0], AXES(c), &(kn_var_options){c->ints[0], case_optional(c, 1)}))
CASE_CALL(vector_norm, kn_vector_norm(c->x[0], AXES(c),
                                      &(kn_vector_norm_options){c->ints[0], case_optional(c, 1)}))
CASE_CALL(sum_all, kn_sum_all(c->x[0]))
CASE_CALL(mean_all, kn_mean_all(c->x[0]))
CASE_CALL(prod_all, kn_prod_all(c->x[0]))
CASE_CALL(max_all, kn_max_all(c->x[0]))
CASE_CALL(min_all, kn_min_all(c->x[0]))
CASE_CALL(any_all, kn_any_all(c->x[0]))
CASE_CALL(all_all, kn_all_all(c->x[0]))
CASE_CALL(var_all, kn_var_all(c->x[0]))
CASE_CALL(std_all, kn_std_all(c->x[0]))
CASE_CALL(vector_norm_all, kn_vector_norm_all(c->x[0]))
CASE_CALL(median_all, kn_median_all(c->x[0]))
CASE_CALL(argmax, kn_argmax(c->x[0], (int)c->ints[1], KEEPS(c)))
CASE_CALL(argmin, kn_argmin(c->x[0], (int)c->ints[1], KEEPS(c)))
CASE_CALL(argsort, kn_argsort(c->x[0], (int)c->ints[1], &(kn_sort_options){c->ints[0]}))
CASE_CALL(cumsum, kn_cumsum(c->x[0], (int)c->ints[0]))
CASE_CALL(cumprod, kn_cumprod(c->x[0], (int)c->ints[0]))
INDEXED_CALL(cummax, kn_cummax(c->x[0], (int)c->ints[0]))
INDEXED_CALL(cummin, kn_cummin(c->x[0], (int)c->ints[0]))
INDEXED_CALL(sort, kn_sort(c->x[0], (int)c->ints[1], &(kn_sort_options){c->ints[0]}))
INDEXED_CALL(topk, kn_topk(c->x[0], (int)c->ints[1], c->ints[2], &(kn_topk_options){c->ints[0]}))
INDEXED_CALL(kthvalue, kn_kthvalue(c->x[0], (int)c->ints[1], c->ints[2], KEEPS(c)))
INDEXED_CALL(median, kn_median(c->x[0], (int)c->ints[1], KEEPS(c)))
INDEXED_CALL(max_with_indices, kn_max_with_indices(c->x[0], (int)c->ints[1], KEEPS(c)))
INDEXED_CALL(min_with_indices, kn_min_with_indices(c->x[0], (int)c->ints[1], KEEPS(c)))

static const case_row rows[] = {CASE_ROW(sum, 1),
                                CASE_ROW(mean, 1),
                                CASE_ROW(prod, 1),
                                CASE_ROW(max, 1),
                                CASE_ROW(min, 1),
                                CASE_ROW(logsumexp, 1),
                                CASE_ROW(any, 1),
                                CASE_ROW(all, 1),
                                CASE_ROW(var, 1),
                                CASE_ROW(std, 1),
                                CASE_ROW(vector_norm, 1),
                                CASE_ROW(sum_all, 1),
                                CASE_ROW(mean_all, 1),
                                CASE_ROW(prod_all, 1),
                                CASE_ROW(max_all, 1),
                                CASE_ROW(min_all, 1),
                                CASE_ROW(any_all, 1),
                                CASE_ROW(all_all, 1),
                                CASE_ROW(var_all, 1),
                                CASE_ROW(std_all, 1),
                                CASE_ROW(vector_norm_all, 1),
                                CASE_ROW(median_all, 1),
                                CASE_ROW(argmax, 1),
                                CASE_ROW(argmin, 1),
                                CASE_ROW(argsort, 1),
                                CASE_ROW(cumsum, 1),
                                CASE_ROW(cumprod, 1),
                                CASE_ROW(cummax, 1),
                                CASE_ROW(cummin, 1),
                                CASE_ROW(sort, 1),
                                CASE_ROW(topk, 1),
                                CASE_ROW(kthvalue, 1),
                                CASE_ROW(median, 1),
                                CASE_ROW(max_with_indices, 1),
                                CASE_ROW(min_with_indices, 1)};

CHECK_FAMILY_TEST("axes", rows)

/* The values come in order, ties in the order of their positions, and each from its position. */
static void check_sorted(const double *x, kn_indexed sorted, int64_t length) {
    const int64_t lanes = kn_tensor_size(sorted.values, 1),
                  count = kn_tensor_size(sorted.values, 0);
    double *values = read_all(sorted.values), *indices = read_all(sorted.indices);
    for (int64_t i = 0; i < count * lanes; i++) {
        assert_in_range(indices[i], 0, length - 1);
        assert_true(values[i] == x[(int64_t)indices[i] * lanes + i % lanes]);
        assert_true(i < lanes || values[i] < values[i - lanes] ||
                    (values[i] == values[i - lanes] && indices[i] > indices[i - lanes]));
    }
    free(values);
    free(indices);
}

static void test_long_lanes_at_any_thread_count(void **state) {
    (void)state;
    skip_if_kernels_compile();
    enum { LENGTH = 777, LANES = 70, K = 9 };
    const kn_tensor noise = kn_random_normal(KN_SHAPE(LENGTH, LANES), 0, 100, NULL);
    const kn_tensor x = kn_round(noise);
    double *numbers = read_all(x), *sums = read_all(kn_cumsum(noise, 0));
    for (int threads = 1; threads <= (fusion_is_off() ? 1 : 7); threads += 3) {
        assert_ok(kn_set_threads(threads));
        const kn_indexed sorted = kn_sort(x, 0, &(kn_sort_options){.descending = true});
        check_sorted(numbers, sorted, LENGTH);
        double *first = read_all(sorted.indices);
        check_holds(kn_topk(x, 0, K, NULL).indices, first, K * LANES, 0, __FILE__, __LINE__);
        check_holds(kn_cumsum(noise, 0), sums, LENGTH * LANES, 0, __FILE__, __LINE__);
        free(first);
    }
    assert_ok(kn_set_threads(0));
    for (int i = LANES; i < LENGTH * LANES; i++) numbers[i] += numbers[i - LANES];
    check_holds(kn_cumsum(x, 0), numbers, LENGTH * LANES, 0, __FILE__, __LINE__);
    free(numbers);
    free(sums);
}

/* Whole numbers add exactly, so every way of walking the lanes must give the same sums. */
static void check_running_sums(kn_tensor x, int axis) {
    const kn_shape shape = kn_tensor_shape(x);
    const int64_t count = kn_shape_count(shape);
    int64_t inner = 1;
    for (int i = axis + 1; i < shape.rank; i++) inner *= shape.dims[i];
    double *sums = read_all(x);
    for (int64_t i = 0; i < count; i++) {
        if (i / inner % shape.dims[axis]) sums[i] += sums[i - inner];
    }
    check_holds(kn_cumsum(x, axis), sums, (size_t)count, 0, __FILE__, __LINE__);
    free(sums);
}

static void test_running_sums_of_any_layout(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_shape shapes[] = {KN_SHAPE(3, 1, 7, 531), KN_SHAPE(61, 5, 9, 3),
                               KN_SHAPE(2, 41, 19, 6)};
    const kn_dtype dtypes[] = {KN_F32, KN_F64, KN_I64};
    for (int i = 0; i < 3; i++) {
        assert_ok(kn_set_threads(1 + 3 * i));
        const kn_tensor x = kn_cast(kn_round(kn_random_normal(shapes[i], 0, 9, NULL)), dtypes[i]);
        assert_ok(kn_eval(x));
        const kn_tensor views[] = {x,
                                   kn_movedim(x, 1, -1),
                                   kn_flip(x, KN_AXES(0, 3)),
                                   kn_slice(x, 3, 0, 500, 2),
                                   kn_narrow(x, 2, 1, 4),
                                   kn_expand(kn_narrow(x, 3, 0, 1), shapes[i])};
        for (size_t view = 0; view < sizeof views / sizeof *views; view++) {
            for (int axis = 0; axis < 4; axis++) check_running_sums(views[view], axis);
        }
    }
    assert_ok(kn_set_threads(0));
}

static void test_keys_that_differ_only_in_their_low_or_high_bits(void **state) {
    (void)state;
    if (default_device_compiles()) skip();
    const int64_t keys[] = {INT64_MAX, 1, INT64_MIN, (int64_t)1 << 32, 0, -1, INT64_MAX - 1};
    const kn_tensor x = kn_from_i64(keys, KN_SHAPE(7), NULL);
    assert_holds(kn_argsort(x, 0, NULL), 0, 2, 5, 4, 1, 3, 6, 0);
    assert_holds(kn_argsort(kn_cast(x, KN_U64), 0, NULL), 0, 4, 1, 3, 6, 0, 2, 5);
    const double close[] = {1 + 0x1p-52, -1, 1, -1 - 0x1p-52};
    assert_holds(kn_argsort(kn_from_f64(close, KN_SHAPE(4), NULL), 0, NULL), 0, 3, 1, 2, 0);
}

static void test_refusals(void **state) {
    (void)state;
    const kn_tensor endless = kn_zeros(KN_SHAPE((int64_t)1 << 40), NULL);
    assert_fails(kn_tensor_status(kn_argsort(endless, 0, NULL)), KN_ERROR_SHAPE, "at most 2^30");
    assert_fails(kn_tensor_status(kn_topk(VECTOR(1, 2), 0, -1, NULL).indices), KN_ERROR_ARGUMENT,
                 "kn_topk: k is -1, but must be from 0 to 2");
    assert_fails(kn_tensor_status(kn_median(KN_ABSENT, 0, NULL).indices), KN_ERROR_HANDLE,
                 "kn_median");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cases_from_pytorch), scoped_test(test_long_lanes_at_any_thread_count),
        scoped_test(test_running_sums_of_any_layout),
        scoped_test(test_keys_that_differ_only_in_their_low_or_high_bits),
        scoped_test(test_refusals)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
