/* How metrics behave: weights, late reads, state, failures and a user's own. */
#include "base/memory.h"
#include "support/check.h"

#include <kiln/kiln.h>

#include <math.h>
#include <poll.h>
#include <string.h>

static kn_scope scope;

static int open_scope(void **state) {
    (void)state;
    scope = kn_scope_open();
    return 0;
}

static int close_scope(void **state) {
    (void)state;
    return kn_scope_close(scope);
}

static double value_of(kn_metric *metric) {
    double value;
    assert_ok(kn_metric_value(metric, &value));
    return value;
}

static kn_device_stats device_stats(void) {
    kn_device_stats stats;
    assert_ok(kn_device_get_stats(kn_default_device(), &stats));
    return stats;
}

static void add_loss(kn_metric *metric, float loss, int64_t items) {
    const kn_step step = kn_step_begin();
    const kn_tensor mean = kn_mean_all(kn_from_f32((float[]){loss, loss}, KN_SHAPE(2), NULL));
    assert_ok(kn_metric_update(metric, &(kn_metric_input){.loss = mean, .items = items}));
    assert_ok(kn_step_end(step));
}

/* Two items, for which the answers are classes 0 and 2. */
static kn_metric_input answers_for(int64_t first, int64_t second) {
    return (kn_metric_input){.output =
                                 kn_from_f32((float[]){3, 2, 1, 1, 2, 3}, KN_SHAPE(2, 3), NULL),
                             .target = kn_from_i64((int64_t[]){first, second}, KN_SHAPE(2), NULL)};
}

static kn_status add_answers(kn_metric *metric, int64_t first, int64_t second) {
    const kn_metric_input input = answers_for(first, second);
    return kn_metric_update(metric, &input);
}

static void losses_are_weighted_by_items(void **state) {
    (void)state;
    kn_metric *loss = kn_metric_new(KN_METRIC_LOSS, NULL);
    assert_close(value_of(loss), NAN, 0);
    add_loss(loss, 1, 4);
    kn_metric_input input = answers_for(0, 0);
    input.loss = kn_full(KN_SCALAR_SHAPE, 4, NULL);
    assert_ok(kn_metric_update(loss, &input));
    assert_close(value_of(loss), 2, 0);
    input = (kn_metric_input){.loss = kn_from_f32((float[]){3, 5, 7}, KN_SHAPE(3), NULL)};
    assert_ok(kn_metric_update(loss, &input));
    double latest;
    assert_ok(kn_metric_latest(loss, &latest));
    assert_close(latest, 5, 1e-6);
    assert_ok(kn_metric_update(loss, &(kn_metric_input){.loss = kn_zeros(KN_SHAPE(0), NULL)}));
    assert_close(value_of(loss), 3, 1e-6);
    add_loss(loss, 1, 1);
    kn_metric_reset(loss);
    assert_close(value_of(loss), NAN, 0);
    kn_metric_free(loss);
}

static void the_bits_do_not_depend_on_reads_or_restarts(void **state) {
    (void)state;
    kn_metric *unread = kn_metric_new(KN_METRIC_LOSS, NULL), *restarted = kn_metric_clone(unread);
    for (int step = 1; step <= 150; step++) {
        const float loss = expf(20 * sinf((float)step));
        add_loss(unread, loss, 1 + step % 7);
        add_loss(restarted, loss, 1 + step % 7);
        if (step % 19 != 0 && step % 20 != 0) continue;
        const void *bytes;
        size_t size;
        kn_metric *next = kn_metric_clone(restarted);
        assert_ok(kn_metric_get_state(restarted, &bytes, &size));
        assert_ok(kn_metric_set_state(next, bytes, size));
        kn_metric_free(restarted);
        restarted = next;
    }
    assert_true(value_of(unread) == value_of(restarted));
    kn_metric_free(unread);
    kn_metric_free(restarted);
}

static void an_update_in_a_step_submits_nothing_and_memory_is_bounded(void **state) {
    (void)state;
    kn_metric *accuracy = kn_metric_new(KN_METRIC_ACCURACY, NULL);
    int waits = 0;
    uint64_t bytes_after_a_round = 0;
    for (int i = 0; i <= 3 * 64; i++) {
        const kn_step step = kn_step_begin();
        const uint64_t submissions = device_stats().submissions;
        assert_ok(add_answers(accuracy, 0, 1));
        waits += device_stats().submissions != submissions;
        assert_ok(kn_step_end(step));
        if (i % 64 == 0) assert_ok(kn_sync());
        if (i == 64) bytes_after_a_round = device_stats().live_bytes;
    }
    assert_in_range(waits, 0, 3);
    assert_int_equal(device_stats().live_bytes, bytes_after_a_round);
    assert_close(value_of(accuracy), 0.5, 0);
    kn_metric_free(accuracy);
}

static void a_bad_label_is_reported_once_and_the_rest_counts(void **state) {
    (void)state;
    static const kn_metric_kind kinds[] = {KN_METRIC_ACCURACY, KN_METRIC_TOP_K, KN_METRIC_RECALL,
                                           KN_METRIC_AUROC, KN_METRIC_PERPLEXITY};
    for (size_t i = 0; i < KN_COUNT_OF(kinds); i++) {
        kn_metric *metric = kn_metric_new(kinds[i], NULL), *clean = kn_metric_clone(metric);
        assert_ok(add_answers(metric, 1, 3));
        assert_ok(add_answers(metric, 0, 2));
        assert_ok(add_answers(metric, -1, 0));
        assert_ok(add_answers(clean, 0, 2));
        double value;
        assert_fails(kn_metric_value(metric, &value), KN_ERROR_INDEX, "from 0 to 2");
        assert_close(value_of(metric), value_of(clean), 0);
        kn_metric_free(metric);
        kn_metric_free(clean);
    }
}

static void a_failed_step_spoils_only_its_batch(void **state) {
    (void)state;
    kn_metric *loss = kn_metric_new(KN_METRIC_LOSS, NULL);
    add_loss(loss, 1, 1);
    const kn_step step = kn_step_begin();
    kn_metric_input input = answers_for(0, 7);
    input.loss = kn_cross_entropy(input.output, input.target, NULL);
    assert_ok(kn_metric_update(loss, &input));
    const bool is_reported_late = kn_step_end(step) == KN_OK;
    double value;
    if (is_reported_late) {
        assert_fails(kn_metric_value(loss, &value), KN_ERROR_INDEX, "out of range");
        assert_true(isfinite(value_of(loss)));
    } else {
        add_loss(loss, 3, 1);
        assert_fails(kn_metric_value(loss, &value), KN_ERROR_INDEX, "metric 'loss'");
        assert_close(value_of(loss), 2, 0);
    }
    kn_metric_free(loss);
}

static void nan_scores_are_never_a_success(void **state) {
    (void)state;
    kn_metric_input input = answers_for(0, 1);
    input.output = kn_full(KN_SHAPE(2, 3), NAN, NULL);
    kn_metric *top = kn_metric_new(KN_METRIC_TOP_K, NULL);
    kn_metric *auroc = kn_metric_new(KN_METRIC_AUROC, NULL);
    assert_ok(kn_metric_update(top, &input));
    assert_ok(kn_metric_update(auroc, &input));
    assert_close(value_of(top), 0, 0);
    assert_close(value_of(auroc), NAN, 0);
    kn_metric_free(top);
    kn_metric_free(auroc);
}

static void wrong_input_is_refused_at_the_call(void **state) {
    (void)state;
    kn_metric *metric = kn_metric_new(KN_METRIC_F_BETA, NULL);
    assert_ok(add_answers(metric, 0, 2));
    const kn_step step = kn_step_begin();
    kn_metric_input input = answers_for(0, 2);
    input.output = kn_zeros(KN_SHAPE(2, 4), NULL);
    assert_fails(kn_metric_update(metric, &input), KN_ERROR_SHAPE, "4 classes, and earlier ones 3");
    input.target = kn_zeros(KN_SHAPE(2), NULL);
    assert_fails(kn_metric_update(metric, &input), KN_ERROR_TYPE, "integer labels, not f32");
    input.target = kn_zeros(KN_SHAPE(5), NULL);
    assert_fails(kn_metric_update(metric, &input), KN_ERROR_SHAPE, "[2, 4] and target [5]");
    input.target = KN_ABSENT;
    assert_fails(kn_metric_update(metric, &input), KN_ERROR_ARGUMENT, "metric 'f1': needs both");
    assert_ok(kn_step_end(step));
    input = answers_for(0, 2);
    input.target = kn_tensor_fail(KN_ERROR_IO, "the cause");
    assert_fails(kn_metric_update(metric, &input), KN_ERROR_IO, "the cause");
    assert_close(value_of(metric), 1, 0);
    kn_metric_free(metric);

    assert_null(kn_metric_new((kn_metric_kind)99, NULL));
    assert_null(kn_metric_new(KN_METRIC_RECALL, &(kn_metric_options){.threshold = KN_SET(2)}));
    assert_fails(kn_error_status(), KN_ERROR_ARGUMENT, "`threshold`");
    assert_fails(kn_metric_update(NULL, &input), KN_ERROR_ARGUMENT, "NULL");
}

static void a_damaged_state_changes_nothing(void **state) {
    (void)state;
    kn_metric *recall = kn_metric_new(KN_METRIC_RECALL, NULL);
    kn_metric *other = kn_metric_new(KN_METRIC_LOSS, NULL);
    assert_ok(add_answers(recall, 0, 2));
    const void *bytes;
    size_t size;
    assert_ok(kn_metric_get_state(recall, &bytes, &size));
    assert_fails(kn_metric_set_state(other, bytes, size), KN_ERROR_FORMAT, "another kind");
    unsigned char copy[256];
    assert_in_range(size, 1, sizeof copy);
    memcpy(copy, bytes, size);
    for (size_t i = 0; i < size; i++) {
        assert_int_equal(kn_metric_set_state(recall, copy, i), KN_ERROR_FORMAT);
        copy[i] ^= 4;
        assert_int_equal(kn_metric_set_state(recall, copy, size), KN_ERROR_FORMAT);
        copy[i] ^= 4;
    }
    assert_close(value_of(recall), 1, 0);
    kn_metric_free(recall);
    kn_metric_free(other);
}

static kn_tensor absolute_errors(void *user, const kn_metric_input *input) {
    (void)user;
    return kn_abs(kn_sub(input->output, input->target));
}

static kn_tensor error_and_count(void *user, const kn_metric_input *input) {
    const kn_tensor errors = absolute_errors(user, input);
    return kn_stack((kn_tensor[]){kn_sum_all(errors), kn_sum_all(kn_ones_like(errors))}, 2, 0);
}

static kn_status count_outliers(void *user, const double *values, size_t count, double *sums) {
    for (size_t i = 0; i < count; i++) sums[0] += values[i] > *(const double *)user;
    return KN_OK;
}

static double first_sum(void *user, const double *sums) {
    (void)user;
    return sums[0];
}

static void a_users_own_metric_accumulates(void **state) {
    (void)state;
    double limit = 1.5;
    kn_metric *mean = kn_metric_new_custom(
        &(kn_custom_metric){.info = {"mae", KN_GOAL_LOWER, false}, .reduce = error_and_count});
    kn_metric *outliers = kn_metric_new_custom(&(kn_custom_metric){.info = {.name = "outliers"},
                                                                   .sum_count = 1,
                                                                   .reduce = absolute_errors,
                                                                   .add = count_outliers,
                                                                   .finish = first_sum,
                                                                   .user = &limit});
    kn_metric *wrong = kn_metric_new_custom(
        &(kn_custom_metric){.info = {.name = "wrong"}, .reduce = absolute_errors});
    for (int64_t count = 3; count > 0; count -= 2) {
        const kn_metric_input input = {.output =
                                           kn_from_f32((float[]){-4, 1, 3}, KN_SHAPE(count), NULL),
                                       .target = kn_zeros(KN_SHAPE(count), NULL)};
        assert_ok(kn_metric_update(mean, &input));
        assert_ok(kn_metric_update(outliers, &input));
        assert_fails(kn_metric_update(wrong, &input), KN_ERROR_SHAPE, "for 2 sums");
    }
    assert_close(value_of(mean), 3, 0);
    assert_close(value_of(outliers), 3, 0);
    kn_metric_free(mean);
    kn_metric_free(outliers);
    kn_metric_free(wrong);
}

static void host_metrics_say_what_they_are(void **state) {
    (void)state;
    kn_metric *metrics[] = {kn_metric_new(KN_METRIC_LEARNING_RATE, NULL),
                            kn_metric_new(KN_METRIC_THROUGHPUT, NULL),
                            kn_metric_new(KN_METRIC_MEMORY, &(kn_metric_options){.name = "vram"})};
    assert_ok(kn_eval(kn_random_uniform(KN_SHAPE(1 << 18), 0, 1, NULL)));
    for (int step = 1; step <= 2; step++) {
        poll(NULL, 0, 10);
        const kn_metric_input input = {.items = 50, .learning_rate = 0.1 / step};
        for (size_t i = 0; i < KN_COUNT_OF(metrics); i++) {
            assert_ok(kn_metric_update(metrics[i], &input));
        }
    }
    assert_close(value_of(metrics[0]), 0.05, 0);
    assert_in_range(value_of(metrics[1]), 1, 5000);
    assert_close(value_of(metrics[2]), (double)device_stats().reserved_bytes / (1 << 20), 0.01);
    assert_string_equal(kn_metric_get_info(metrics[2]).name, "vram");
    assert_int_equal(kn_metric_get_info(metrics[1]).goal, KN_GOAL_HIGHER);
    for (size_t i = 0; i < KN_COUNT_OF(metrics); i++) {
        assert_int_equal(kn_metric_get_info(metrics[i]).is_machine_dependent, i > 0);
        kn_metric_free(metrics[i]);
    }
}

static void every_allocation_may_fail(void **state) {
    (void)state;
    static const kn_metric_kind kinds[] = {KN_METRIC_RECALL, KN_METRIC_AUROC};
    const kn_metric_input input = answers_for(0, 2);
    for (size_t i = 0; i < KN_COUNT_OF(kinds); i++) {
        /* Once beforehand, so that the sweep compiles nothing. */
        kn_metric *warm = kn_metric_new(kinds[i], NULL);
        assert_ok(kn_metric_update(warm, &input));
        assert_close(value_of(warm), 1, 0);
        kn_metric_free(warm);
        int allowed = 0;
        for (kn_status status = KN_ERROR_MEMORY; status != KN_OK; allowed++) {
            kn_fail_allocation_after(allowed);
            kn_metric *metric = kn_metric_new(kinds[i], NULL);
            double value = 0;
            status = metric ? kn_metric_update(metric, &input) : kn_error_status();
            if (status == KN_OK) status = kn_metric_value(metric, &value);
            kn_fail_allocation_after(-1);
            assert_true(status == KN_OK ? value == 1 : status == KN_ERROR_MEMORY);
            kn_metric_free(metric);
        }
        assert_true(allowed > 4);
    }
}

#define scoped_test(test) cmocka_unit_test_setup_teardown(test, open_scope, close_scope)

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(losses_are_weighted_by_items),
        scoped_test(the_bits_do_not_depend_on_reads_or_restarts),
        scoped_test(an_update_in_a_step_submits_nothing_and_memory_is_bounded),
        scoped_test(a_bad_label_is_reported_once_and_the_rest_counts),
        scoped_test(a_failed_step_spoils_only_its_batch),
        scoped_test(nan_scores_are_never_a_success),
        scoped_test(wrong_input_is_refused_at_the_call),
        scoped_test(a_damaged_state_changes_nothing),
        scoped_test(a_users_own_metric_accumulates),
        scoped_test(every_allocation_may_fail),
        scoped_test(host_metrics_say_what_they_are),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
