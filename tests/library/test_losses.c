/* The losses against PyTorch, and in half precision and outside their domains. */
#include "support/case_rows.h"
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>

/* Calls kn_NAME on the tensors, with options that begin with the reduction. */
#define LOSS(name, tensors, ...)                                                                   \
    static void call_##name(case_call *c) {                                                        \
        const kn_reduction reduction = (kn_reduction)c->ints[0];                                   \
        c->y[0] = kn_##name(tensors, &__VA_ARGS__);                                                \
    }
#define TWO c->x[0], c->x[1]
#define THREE c->x[0], c->x[1], c->x[2]
#define OF_LOGITS kn_log_softmax(c->x[0], -1), c->x[1], c->x[2], c->x[3]
#define OPTIONAL(index) case_optional(c, index)

LOSS(mse_loss, TWO, (kn_loss_options){reduction})
LOSS(l1_loss, TWO, (kn_loss_options){reduction})
LOSS(huber_loss, TWO, (kn_huber_options){reduction, c->numbers[1]})
LOSS(smooth_l1_loss, TWO, (kn_smooth_l1_options){reduction, OPTIONAL(1)})
LOSS(cross_entropy, TWO, (kn_cross_entropy_options){reduction, c->x[2], OPTIONAL(1), c->numbers[2]})
LOSS(nll_loss, TWO, (kn_nll_options){reduction, c->x[2], OPTIONAL(1)})
LOSS(multi_margin_loss, TWO, (kn_multi_margin_options){reduction, OPTIONAL(1), c->ints[2], c->x[2]})
LOSS(binary_cross_entropy, TWO, (kn_binary_cross_entropy_options){reduction, c->x[2]})
LOSS(binary_cross_entropy_with_logits, TWO, (kn_binary_logits_options){reduction, c->x[2], c->x[3]})
LOSS(kl_div, TWO, (kn_kl_div_options){reduction, c->ints[1]})
LOSS(poisson_nll_loss, TWO,
     (kn_poisson_nll_options){reduction, c->ints[1], c->ints[2], OPTIONAL(3)})
LOSS(gaussian_nll_loss, THREE, (kn_gaussian_nll_options){reduction, c->ints[1], OPTIONAL(2)})
LOSS(hinge_embedding_loss, TWO, (kn_margin_options){reduction, OPTIONAL(1)})
LOSS(margin_ranking_loss, THREE, (kn_margin_options){reduction, OPTIONAL(1)})
LOSS(cosine_embedding_loss, THREE, (kn_margin_options){reduction, OPTIONAL(1)})
LOSS(triplet_margin_loss, THREE,
     (kn_triplet_options){reduction, c->numbers[1], OPTIONAL(2), OPTIONAL(3), c->ints[4]})
LOSS(ctc_loss, OF_LOGITS, (kn_ctc_options){reduction, c->ints[1], c->ints[2]})

static void call_cross_entropy_gradient(case_call *c) {
    call_cross_entropy(c);
    c->y[0] = kn_grad(kn_square(c->y[0]), c->x[0]);
}

static const case_row rows[] = {CASE_ROW(mse_loss, 1),
                                CASE_ROW(l1_loss, 1),
                                CASE_ROW(huber_loss, 1),
                                CASE_ROW(smooth_l1_loss, 1),
                                CASE_ROW(cross_entropy, 1),
                                CASE_ROW(cross_entropy_gradient, 1),
                                CASE_ROW(nll_loss, 1),
                                CASE_ROW(multi_margin_loss, 1),
                                CASE_ROW(binary_cross_entropy, 1),
                                CASE_ROW(binary_cross_entropy_with_logits, 1),
                                CASE_ROW(kl_div, 1),
                                CASE_ROW(poisson_nll_loss, 1),
                                CASE_ROW(gaussian_nll_loss, 1),
                                CASE_ROW(hinge_embedding_loss, 1),
                                CASE_ROW(margin_ranking_loss, 1),
                                CASE_ROW(cosine_embedding_loss, 1),
                                CASE_ROW(triplet_margin_loss, 1),
                                CASE_ROW(ctc_loss, 1)};

CHECK_FAMILY_TEST("losses", rows)

static void half_precision_sums_in_f32(void **state) {
    (void)state;
    const kn_tensor x = kn_full(KN_SHAPE(1024), 100, &(kn_tensor_options){.dtype = KN_F16});
    const kn_tensor zeros = kn_zeros_like(x);
    assert_holds(kn_mean_all(x), 0, 100);
    assert_holds(kn_l1_loss(x, zeros, NULL), 0, 100);
    /* One square is beyond f16, but the mean is not. */
    const kn_tensor spike = kn_cast(VECTOR(512, 0, 0, 0, 0, 0, 0, 0), KN_F16);
    assert_holds(kn_mse_loss(spike, kn_zeros_like(spike), NULL), 0, 32768);

    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = KN_F16});
    assert_holds(kn_l1_loss(x, zeros, &(kn_loss_options){KN_REDUCTION_SUM}), 0, 102400);
    const kn_tensor label = kn_zeros((kn_shape){0}, &(kn_tensor_options){.dtype = KN_I32});
    assert_int_equal(kn_tensor_dtype(kn_cross_entropy(x, label, NULL)), KN_F32);
    kn_scope_close(scope);
}

static kn_status outcome_of(kn_tensor x) {
    const kn_status status = kn_eval(x);
    return status == KN_OK ? kn_sync() : status;
}

static void values_outside_the_domain_are_errors(void **state) {
    (void)state;
    assert_fails(outcome_of(kn_gaussian_nll_loss(VECTOR(1), VECTOR(1), VECTOR(-1), NULL)),
                 KN_ERROR_ARGUMENT, "negative at element 0");
    const kn_step step = kn_step_begin();
    const kn_tensor p = VECTOR(0.5, 1.5);
    assert_fails(outcome_of(kn_grad(kn_binary_cross_entropy(p, VECTOR(1, 0), NULL), p)),
                 KN_ERROR_ARGUMENT, "outside [0, 1] at element 1");
    kn_step_cancel(step);
    assert_fails(kn_tensor_status(kn_l1_loss(VECTOR(1), VECTOR(1), &(kn_loss_options){4})),
                 KN_ERROR_ARGUMENT, "kn_l1_loss: 4 is not a kn_reduction");
}

static kn_tensor integer(int64_t value) {
    return kn_from_i64(&value, KN_SHAPE(1), NULL);
}

/* With one label and equal scores, there are n (n + 1) / 2 paths of one probability. */
static void ctc_is_stable_where_probabilities_underflow(void **state) {
    (void)state;
    skip_if_kernels_compile();
    enum { FRAMES = 12 };
    const kn_step step = kn_step_begin();
    const kn_tensor scores =
        kn_add(kn_zeros(KN_SHAPE(FRAMES, 1), NULL), VECTOR(-100, -100, -INFINITY));
    const kn_tensor loss = kn_ctc_loss(scores, integer(1), integer(FRAMES), integer(1), NULL);
    assert_holds(loss, 1e-6, 100 * FRAMES - log(FRAMES * (FRAMES + 1) / 2.0));
    assert_holds(kn_select(kn_grad(loss, scores), 0, 0), 1e-3, 2.0 / (FRAMES + 1) - 1,
                 -2.0 / (FRAMES + 1), 0);
    assert_ok(kn_step_end(step));
}

/* One frame of two has the label, or both have: the paths are 10, 01 and 11. */
static void ctc_has_a_second_derivative(void **state) {
    (void)state;
    skip_if_kernels_compile();
    const kn_step step = kn_step_begin();
    const kn_tensor scores = kn_reshape(VECTOR(0, 0, 0, 0), KN_SHAPE(2, 2));
    const kn_tensor loss = kn_ctc_loss(scores, integer(1), integer(2), integer(1), NULL);
    const kn_tensor first = kn_select(kn_flatten(kn_grad(loss, scores), 0, 1), 0, 0);
    assert_holds(kn_grad(first, scores), 1e-6, -2.0 / 9, 2.0 / 9, 1.0 / 9, -1.0 / 9);
    assert_ok(kn_step_end(step));
}

static void ctc_refuses_a_label_that_is_no_class(void **state) {
    (void)state;
    const kn_tensor loss =
        kn_ctc_loss(kn_zeros(KN_SHAPE(2, 2), NULL), integer(2), integer(2), integer(1), NULL);
    assert_fails(outcome_of(loss), KN_ERROR_INDEX, "kn_ctc_loss");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_cases_from_pytorch),
        scoped_test(half_precision_sums_in_f32),
        scoped_test(values_outside_the_domain_are_errors),
        scoped_test(ctc_is_stable_where_probabilities_underflow),
        scoped_test(ctc_has_a_second_derivative),
        scoped_test(ctc_refuses_a_label_that_is_no_class),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
