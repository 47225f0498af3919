/* Each case holds for any number of ranks, one included. */
#include "distributed/collective_cases.h"

#include "support/values.h"

#include <kiln/kiln.h>

#include <math.h>
#include <stdlib.h>

static double rank, ranks, sum; /* of 1, 2 ... ranks */

static void reduces(void **state) {
    (void)state;
    const kn_tensor x = VECTOR(rank + 1, -rank);
    assert_holds(kn_all_reduce(x, KN_RANKS_SUM), 0, sum, ranks - sum);
    assert_holds(kn_all_reduce(x, KN_RANKS_MEAN), 1e-6, sum / ranks, 1 - sum / ranks);
    assert_holds(kn_all_reduce(x, KN_RANKS_MAX), 0, ranks, 0);
    assert_holds(kn_all_reduce(x, KN_RANKS_MIN), 0, 1, 1 - ranks);
    assert_holds(x, 0, rank + 1, -rank);
    const kn_tensor some_nan = VECTOR(rank == 0 ? NAN : 1, rank == ranks - 1 ? NAN : 1, rank);
    assert_holds(kn_all_reduce(some_nan, KN_RANKS_MAX), 0, NAN, NAN, ranks - 1);
    assert_holds(kn_all_reduce(some_nan, KN_RANKS_MIN), 0, NAN, NAN, 0);
    assert_ok(kn_barrier());
}

static void keeps_types(void **state) {
    (void)state;
    const kn_dtype types[] = {KN_BOOL, KN_I16, KN_I32, KN_I64, KN_BF16, KN_F64};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        const bool is_bool = types[i] == KN_BOOL;
        const kn_tensor x = kn_cast(VECTOR(rank + 1, 0), types[i]);
        const kn_tensor reduced = kn_all_reduce(x, KN_RANKS_SUM);
        assert_int_equal(kn_tensor_dtype(reduced), types[i]);
        assert_holds(reduced, 0, is_bool ? 1 : sum, 0);
        assert_holds(kn_broadcast(x, (int)ranks - 1), 0, is_bool ? 1 : ranks, 0);
        assert_holds(kn_narrow(kn_all_gather(x), 0, 2 * (int)ranks - 2, 2), 0, is_bool ? 1 : ranks,
                     0);
    }
}

static void gathers_and_scatters(void **state) {
    (void)state;
    const int64_t n = (int64_t)ranks;
    const kn_tensor square = kn_reshape(VECTOR(rank, 1, 2, 3), KN_SHAPE(2, 2));
    const kn_tensor all = kn_all_gather(kn_transpose(square, 0, 1));
    assert_true(kn_shape_equal(kn_tensor_shape(all), KN_SHAPE(2 * n, 2)));
    for (int64_t i = 0; i < n; i++)
        assert_holds(kn_narrow(all, 0, 2 * i, 2), 0, (double)i, 2, 1, 3);
    assert_holds(kn_reduce_scatter(all, KN_RANKS_SUM), 0, ranks * rank, 2 * ranks, ranks,
                 3 * ranks);

    const kn_tensor number = kn_full((kn_shape){0}, rank + 1, NULL);
    assert_int_equal(kn_tensor_rank(kn_all_reduce(number, KN_RANKS_SUM)), 0);
    assert_holds(kn_sum_all(kn_all_gather(number)), 0, sum);
    const kn_tensor empty = kn_all_gather(kn_zeros(KN_SHAPE(2, 0), NULL));
    assert_true(kn_shape_equal(kn_tensor_shape(empty), KN_SHAPE(2 * n, 0)));
}

/* Rank r weighs its loss by r + 1. */
static kn_tensor gradient_of(kn_tensor y, kn_tensor x) {
    return kn_grad(kn_mul_scalar(y, rank + 1), x);
}

static void has_gradients(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor x = VECTOR(rank, 5);
    assert_filled(gradient_of(kn_all_reduce(x, KN_RANKS_SUM), x), 2, sum);
    assert_holds(gradient_of(kn_all_reduce(x, KN_RANKS_MEAN), x), 1e-6, sum / ranks, sum / ranks);
    assert_holds(gradient_of(kn_all_reduce(x, KN_RANKS_MAX), x), 1e-6, rank == ranks - 1 ? sum : 0,
                 sum / ranks);
    assert_filled(gradient_of(kn_broadcast(x, 0), x), 2, rank == 0 ? sum : 0);
    assert_holds(gradient_of(kn_square(kn_all_gather(x)), x), 0, 2 * rank * sum, 10 * sum);

    const kn_tensor row = kn_full(KN_SHAPE((int64_t)ranks), rank, NULL);
    double *added = read_all(gradient_of(kn_reduce_scatter(row, KN_RANKS_SUM), row));
    double *least = read_all(gradient_of(kn_reduce_scatter(row, KN_RANKS_MIN), row));
    for (int i = 0; i < (int)ranks; i++) {
        assert_close(added[i], i + 1, 0);
        assert_close(least[i], rank == 0 ? i + 1 : 0, 0);
    }
    free(added);
    free(least);

    const kn_tensor slope = kn_grad(kn_square(kn_all_reduce(x, KN_RANKS_SUM)), x);
    assert_filled(kn_grad(slope, x), 2, 2 * ranks * ranks);
    assert_ok(kn_step_end(step));
}

static void refuses_on_all_ranks(void **state) {
    (void)state;
    const bool is_last = rank == ranks - 1;
    const kn_tensor x = VECTOR(1, 2, 3, 4, 5);
    assert_fails(kn_tensor_status(kn_broadcast(x, is_last ? -1 : 0)), KN_ERROR_ARGUMENT,
                 "no rank -1");
    assert_fails(kn_tensor_status(kn_all_reduce(x, (kn_rank_reduction)9)), KN_ERROR_ARGUMENT,
                 "9 is no");
    assert_fails(kn_tensor_status(kn_all_reduce(kn_cast(x, KN_I32), KN_RANKS_MEAN)), KN_ERROR_TYPE,
                 "");
    assert_fails(kn_tensor_status(kn_all_gather(is_last ? KN_ABSENT : x)), KN_ERROR_HANDLE, "");
    assert_fails(kn_tensor_status(kn_weigh_loss(x, -1)), KN_ERROR_ARGUMENT, "no number of items");
    if (ranks == 1) return;
    assert_fails(kn_tensor_status(kn_reduce_scatter(x, KN_RANKS_SUM)), KN_ERROR_SHAPE,
                 "must divide");
    assert_fails(kn_tensor_status(kn_all_reduce(is_last ? VECTOR(1) : x, KN_RANKS_SUM)),
                 KN_ERROR_STATE, "out of step");
    assert_fails(is_last ? kn_barrier() : kn_tensor_status(kn_all_gather(x)), KN_ERROR_STATE,
                 "out of step");
    assert_holds(kn_all_reduce(VECTOR(1), KN_RANKS_SUM), 0, ranks);
}

static void reduces_metrics(void **state) {
    (void)state;
    const kn_metric_kind kinds[] = {KN_METRIC_ACCURACY, KN_METRIC_AUROC};
    for (size_t i = 0; i < 2; i++) {
        kn_metric *own = kn_metric_new(kinds[i], NULL), *whole = kn_metric_new(kinds[i], NULL);
        for (int batch = 0; batch < 4; batch++) {
            const kn_metric_input input = {.output = VECTOR(sin(batch), cos(batch), 0.1 * batch),
                                           .target = VECTOR(1, 0, batch % 2)};
            assert_ok(kn_metric_update(whole, &input));
            /* Rank 0 has nothing at first. */
            if ((batch + 1) % (int)ranks == (int)rank) assert_ok(kn_metric_update(own, &input));
            double reduced, expected;
            assert_ok(kn_metric_reduce(own, &reduced));
            assert_ok(kn_metric_value(whole, &expected));
            assert_true(isfinite(expected));
            assert_close(reduced, expected, 1e-12);
        }
        kn_metric_free(own);
        kn_metric_free(whole);
    }
}

int run_collective_cases(void) {
    rank = kn_rank();
    ranks = kn_rank_count();
    sum = ranks * (ranks + 1) / 2;
    const struct CMUnitTest tests[] = {
        scoped_test(reduces),
        scoped_test(keeps_types),
        scoped_test(gathers_and_scatters),
        scoped_test(has_gradients),
        scoped_test(refuses_on_all_ranks),
        scoped_test(reduces_metrics),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
