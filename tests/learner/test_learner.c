/* The loop's arithmetic, on a model small enough to follow by hand, and its ways to fail. */
#include "base/memory.h"
#include "learner/toy_run.h"
#include "support/capture.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define MAX_EVENTS 16

/* Two weights that start at 0, and items that count from 1. */
typedef struct bench {
    kn_module *model;
    kn_optimizer *sgd;
    kn_loader *train, *valid;
    kn_learner *learner;
    int64_t bad_item; /* Cannot be read; 0 for none. */
    int updates, training_batches, other_batches;
    double rates[MAX_EVENTS], weights[MAX_EVENTS];
} bench;

static kn_status count_item(void *user, int64_t index, kn_item_random *random, void *const *out) {
    (void)random;
    if (index + 1 == ((const bench *)user)->bad_item) return kn_fail(KN_ERROR_IO, "torn page");
    *(float *)out[0] = (float)(index + 1);
    return KN_OK;
}

static kn_loader *counting_loader(bench *b, int64_t items, int64_t batch_size) {
    const kn_field field = {.name = "x", .dtype = KN_F32};
    kn_dataset *dataset = kn_dataset_from_callback(items, &field, 1, count_item,
                                                   &(kn_item_callback_options){.user = b});
    kn_loader *loader = kn_loader_new(dataset, batch_size, &(kn_loader_options){.workers = 2});
    kn_dataset_free(dataset);
    return loader;
}

static double weight(const kn_module *model, const char *name) {
    double value = NAN;
    assert_ok(kn_read_f64(kn_module_variable(model, name), &value, 1));
    return value;
}

static kn_status watch_updates(void *user, kn_learner *learner, const kn_learner_event *event) {
    (void)learner;
    bench *b = user;
    if (event->moment != KN_LEARNER_UPDATED || b->updates == MAX_EVENTS) return KN_OK;
    b->rates[b->updates] = event->learning_rate;
    b->weights[b->updates++] = weight(b->model, "a");
    return KN_OK;
}

static void open_bench(bench *b, int64_t items, int64_t batch_size, kn_step_function step,
                       kn_learner_options options) {
    const kn_scope scope = kn_scope_open();
    b->model = kn_module_new(KN_ROOT, "model", "Pair");
    kn_module_add_parameter(b->model, "a", kn_zeros(KN_SHAPE(1), NULL));
    kn_module_add_parameter(b->model, "b", kn_zeros(KN_SHAPE(1), NULL));
    kn_scope_close(scope);
    b->sgd = kn_sgd_new(b->model, &(kn_sgd_options){.learning_rate = 1});
    b->train = counting_loader(b, items, batch_size);
    b->valid = counting_loader(b, items, batch_size);
    options.user = b;
    options.dashboard.mode = KN_DASHBOARD_OFF;
    if (!options.callback) options.callback = watch_updates;
    b->learner = kn_learner_new(b->model, b->sgd, step, &options);
}

static void close_bench(bench *b) {
    toy_close(&(toy_run){b->model, b->sgd, b->train, b->valid, b->learner});
}

static double value_of(const kn_learner *learner, kn_phase phase, const char *name) {
    double value = NAN;
    assert_ok(kn_learner_value(learner, phase, name, &value));
    return value;
}

/* One loss for each item; the gradient of their mean for `a` is the mean of x. */
static kn_step_result a_times_x(void *user, const kn_module *model, const kn_batch *batch) {
    bench *b = user;
    *(kn_is_training() ? &b->training_batches : &b->other_batches) += 1;
    return (kn_step_result){.loss =
                                kn_mul(kn_module_variable(model, "a"), kn_batch_field(batch, "x"))};
}

static void five_batches_in_twos_make_three_updates(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 10, 2, a_times_x,
               (kn_learner_options){.accumulate = 2,
                                    .schedule = {.kind = KN_SCHEDULE_EXPONENTIAL, .gamma = 0.5}});
    assert_ok(kn_learner_fit(b.learner, b.train, NULL));
    assert_int_equal(b.updates, 3);
    const double rates[] = {1, 0.5, 0.25}, means[] = {2.5, 6.5, 9.5};
    double expected = 0;
    for (int i = 0; i < 3; i++) {
        expected -= rates[i] * means[i];
        assert_close(b.rates[i], rates[i], 0);
        assert_close(b.weights[i], expected, 1e-6);
    }
    close_bench(&b);
}

static void a_short_batch_counts_by_its_items(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 10, 4, a_times_x, (kn_learner_options){.accumulate = INT64_MAX});
    assert_ok(kn_learner_fit(b.learner, b.train, b.valid));
    assert_close(weight(b.model, "a"), -5.5, 1e-6);
    assert_close(value_of(b.learner, KN_PHASE_VALID, "loss"), -5.5 * 5.5, 1e-6);
    assert_int_equal(b.training_batches, 3);
    assert_int_equal(b.other_batches, 3);
    close_bench(&b);
}

/* Item x stands for x tokens. */
static kn_step_result x_tokens(void *user, const kn_module *model, const kn_batch *batch) {
    return (kn_step_result){.loss = a_times_x(user, model, batch).loss,
                            .items = batch->position.batch + 1};
}

static void accumulated_batches_count_by_the_step_functions_items(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 5, 1, x_tokens, (kn_learner_options){.accumulate = 3});
    assert_ok(kn_learner_fit(b.learner, b.train, NULL));
    assert_close(b.weights[0], -(1 + 4 + 9) / 6.0, 1e-6);
    assert_close(b.weights[1] - b.weights[0], -(16 + 25) / 9.0, 1e-6);
    close_bench(&b);
}

static void a_schedule_without_a_length_spans_the_run(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 3, 1, a_times_x,
               (kn_learner_options){
                   .epochs = 2, .accumulate = 2, .schedule = {.kind = KN_SCHEDULE_LINEAR}});
    assert_ok(kn_learner_fit(b.learner, b.train, NULL));
    assert_int_equal(b.updates, 4);
    for (int i = 0; i < 4; i++) assert_close(b.rates[i], 1 - i / 4.0, 1e-12);
    assert_close(value_of(b.learner, KN_PHASE_TRAIN, "learning_rate"), 0.25, 0);
    close_bench(&b);
}

static kn_step_result three_a_four_b(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user, (void)batch;
    return (kn_step_result){.loss = kn_add(kn_mul_scalar(kn_module_variable(model, "a"), 3),
                                           kn_mul_scalar(kn_module_variable(model, "b"), 4))};
}

static void clipping_scales_all_gradients_together(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 2, 1, three_a_four_b,
               (kn_learner_options){.accumulate = 2, .clip = {.max_norm = 1}});
    assert_ok(kn_learner_fit(b.learner, b.train, NULL));
    assert_close(weight(b.model, "a"), -0.6, 1e-5);
    assert_close(weight(b.model, "b"), -0.8, 1e-5);
    close_bench(&b);
}

/* Training lowers `a` by 1 in each update, and validation likes it best at -2. */
static kn_step_result overshoot(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user, (void)batch;
    const kn_tensor a = kn_module_variable(model, "a");
    return (kn_step_result){.loss =
                                kn_is_training() ? kn_sum_all(a) : kn_square(kn_add_scalar(a, 2))};
}

static void early_stopping_ends_with_the_best_weights(void **state) {
    (void)state;
    kn_learner_options options = {
        .epochs = 20, .patience = 3, .restore_best = true, .folder = "run", .keep_checkpoints = 2};
    for (int resumed = 0; resumed < 2; resumed++) {
        bench b = {0};
        options.resume = resumed;
        open_bench(&b, 1, 1, overshoot, options);
        assert_ok(kn_learner_fit(b.learner, b.train, b.valid));
        assert_int_equal(b.updates, resumed ? 0 : 5);
        assert_close(weight(b.model, "a"), -2, 0);
        assert_ok(kn_learner_evaluate(b.learner, b.valid));
        assert_close(value_of(b.learner, KN_PHASE_TEST, "loss"), 0, 0);
        assert_close(value_of(b.learner, KN_PHASE_VALID, "loss"), 9, 0);

        char summary[1024];
        assert_true(kn_learner_format_summary(b.learner, summary, sizeof summary) < sizeof summary);
        start_capture(stdout);
        const kn_status printed = kn_learner_print_summary(b.learner);
        assert_true(strstr(captured_text(), summary) && printed == KN_OK);
        assert_non_null(strstr(summary, "5 of 20 epochs, 5 updates, 2 parameters"));
        assert_non_null(strstr(summary, "valid           9           0         2"));
        assert_ok(kn_assign(kn_module_variable(b.model, "a"), kn_module_variable(b.model, "b")));
        assert_ok(kn_module_load(b.model, kn_learner_model_path(b.learner), NULL));
        assert_close(weight(b.model, "a"), -2, 0);
        close_bench(&b);
    }
    assert_int_equal(toy_count_files("run/checkpoints/*"), 3);
    assert_int_equal(toy_count_files("run/checkpoints/step-0000000[245].safetensors"), 3);
    assert_true(toy_file_holds("run/metrics.jsonl", "\"phase\": \"test\", \"loss\": 0.0}\n"));
}

static void a_gain_below_min_delta_is_none(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 1, 1, overshoot,
               (kn_learner_options){.epochs = 20, .patience = 3, .min_delta = 1.5});
    assert_ok(kn_learner_fit(b.learner, b.train, b.valid));
    assert_int_equal(b.updates, 4);
    close_bench(&b);
}

/* The gradient of x squared is 2x. */
static kn_step_result slope(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user, (void)model;
    const kn_tensor x = kn_batch_field(batch, "x");
    return (kn_step_result){.loss = kn_grad(kn_square(x), x)};
}

static void an_evaluator_needs_no_optimizer_and_may_differentiate(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 5, 2, slope, (kn_learner_options){0});
    kn_learner *evaluator = kn_evaluator_new(
        b.model, slope, &(kn_learner_options){.dashboard = {.mode = KN_DASHBOARD_OFF}});
    double value;
    assert_fails(kn_learner_value(evaluator, KN_PHASE_TEST, "loss", &value), KN_ERROR_STATE,
                 "no test pass");
    assert_ok(kn_learner_evaluate(evaluator, b.valid));
    assert_close(value_of(evaluator, KN_PHASE_TEST, "loss"), 6, 1e-6);
    assert_fails(kn_learner_value(evaluator, KN_PHASE_TEST, "los", &value), KN_ERROR_ARGUMENT,
                 "no metric \"los\"");
    assert_fails(kn_learner_fit(evaluator, b.train, NULL), KN_ERROR_STATE, "evaluator");
    kn_learner_free(evaluator);
    close_bench(&b);
}

static kn_step_result not_a_number(void *user, const kn_module *model, const kn_batch *batch) {
    const kn_tensor loss = a_times_x(user, model, batch).loss;
    return (kn_step_result){.loss = kn_is_training() ? loss : kn_mul_scalar(loss, NAN)};
}

static void a_nan_validation_loss_is_null_and_is_pointed_out(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 2, 1, not_a_number, (kn_learner_options){.folder = "run"});
    assert_ok(kn_learner_fit(b.learner, b.train, b.valid));
    assert_close(value_of(b.learner, KN_PHASE_VALID, "loss"), NAN, 0);
    close_bench(&b);
    assert_true(toy_file_holds("run/metrics.jsonl", "\"loss\": null"));
    assert_true(toy_file_holds("run/experiment.log", "not finite"));
}

static kn_step_result fail_at_three(void *user, const kn_module *model, const kn_batch *batch) {
    if (batch->position.batch < 2) return a_times_x(user, model, batch);
    return (kn_step_result){.loss = kn_reshape(kn_batch_field(batch, "x"), KN_SHAPE(7))};
}

static kn_step_result no_loss(void *user, const kn_module *model, const kn_batch *batch) {
    (void)user, (void)model, (void)batch;
    return (kn_step_result){0};
}

static kn_status refuse(void *user, kn_learner *learner, const kn_learner_event *event) {
    const bench *b = user;
    if (event->moment != KN_LEARNER_EPOCH_ENDED) return KN_OK;
    return kn_learner_evaluate(learner, b->valid);
}

static void a_failure_names_its_place_and_cause(void **state) {
    (void)state;
    bench b = {0};
    open_bench(&b, 4, 1, fail_at_three, (kn_learner_options){0});
    assert_fails(kn_learner_fit(b.learner, b.train, NULL), KN_ERROR_SHAPE,
                 "train batch 3 of epoch 1");
    assert_non_null(strstr(kn_error_message(), "[7]"));
    assert_false(kn_is_recording());
    assert_close(weight(b.model, "a"), -3, 0);
    close_bench(&b);

    b = (bench){.bad_item = 4};
    open_bench(&b, 4, 1, a_times_x, (kn_learner_options){0});
    assert_fails(kn_learner_fit(b.learner, b.train, NULL), KN_ERROR_IO, "torn page");
    close_bench(&b);

    b = (bench){0};
    open_bench(&b, 4, 1, no_loss, (kn_learner_options){0});
    assert_fails(kn_learner_fit(b.learner, b.train, NULL), KN_ERROR_ARGUMENT, "gave no loss");
    close_bench(&b);

    open_bench(&b, 4, 1, a_times_x, (kn_learner_options){.callback = refuse});
    assert_fails(kn_learner_fit(b.learner, b.train, NULL), KN_ERROR_STATE, "running already");
    assert_fails(kn_learner_fit(b.learner, b.train, NULL), KN_ERROR_STATE, "fitted already");
    close_bench(&b);
}

static void expect_refusal(kn_learner_options options, const char *words) {
    assert_fails(toy_fit(&options), KN_ERROR_ARGUMENT, words);
    assert_int_equal(toy_count_files("*"), 0);
}

static void bad_options_are_named_before_a_file_is_made(void **state) {
    (void)state;
    expect_refusal((kn_learner_options){.folder = "run", .epochs = -1}, "epochs is -1");
    expect_refusal((kn_learner_options){.folder = "run", .min_delta = NAN}, "min_delta");
    expect_refusal((kn_learner_options){.folder = "run", .monitor = "f1"}, "no metric \"f1\"");
    expect_refusal((kn_learner_options){.folder = "run", .monitor = "learning_rate"}, "is best");
    expect_refusal((kn_learner_options){.folder = "run", .schedule = {.kind = KN_SCHEDULE_STEP}},
                   "step_size");
    expect_refusal((kn_learner_options){.folder = "run", .resume = true, .overwrite = true},
                   "exclude");
    expect_refusal((kn_learner_options){.folder = ""}, "empty");
    expect_refusal((kn_learner_options){.resume = true}, "need a folder");
    expect_refusal((kn_learner_options){.folder = "run", .allow_changes = true}, "needs resume");

    toy_run run = toy_open(NULL, toy_step, 0);
    assert_fails(kn_learner_fit(run.learner, run.train, run.train), KN_ERROR_ARGUMENT, "each");
    const kn_step step = kn_step_begin();
    assert_fails(kn_learner_fit(run.learner, run.train, NULL), KN_ERROR_STATE, "inside a step");
    kn_step_cancel(step);
    kn_learner_add_metric(run.learner, kn_metric_new(KN_METRIC_LOSS, NULL));
    assert_fails(kn_learner_fit(run.learner, run.train, NULL), KN_ERROR_ARGUMENT, "is taken");
    toy_close(&run);
}

enum { EARLY_EPOCH = 2, LATE_EPOCH = 50 };

static kn_status measure_memory(void *user, kn_learner *learner, const kn_learner_event *event) {
    (void)learner;
    kn_device_stats *stats = user;
    if (event->moment != KN_LEARNER_EPOCH_ENDED) return KN_OK;
    return kn_device_get_stats(kn_default_device(), &stats[event->epoch > EARLY_EPOCH]);
}

static void memory_at_epoch_50_equals_epoch_2(void **state) {
    (void)state;
    kn_device_stats stats[2] = {0};
    kn_learner_options options = toy_options(NULL);
    options.epochs = LATE_EPOCH;
    options.callback = measure_memory;
    options.user = stats;
    assert_ok(kn_device_trim(kn_default_device()));
    toy_run run = toy_open(&options, toy_step, 2);
    kn_loader *ten_items = toy_loader(10, &(kn_loader_options){.shuffle = true, .workers = 2});
    assert_ok(kn_learner_fit(run.learner, ten_items, run.valid));
    assert_true(stats[0].live_bytes > 0 && stats[1].submissions > stats[0].submissions);
    assert_int_equal(stats[1].live_bytes, stats[0].live_bytes);
    assert_int_equal(stats[1].reserved_bytes, stats[0].reserved_bytes);
    assert_true(value_of(run.learner, KN_PHASE_VALID, "accuracy") >= 0.9);
    kn_loader_free(ten_items);
    toy_close(&run);
}

static kn_status count_submissions(void *user, kn_learner *learner, const kn_learner_event *event) {
    (void)learner;
    kn_device_stats *stats = user;
    if (event->moment != KN_LEARNER_UPDATED || event->epoch != 2) return KN_OK;
    return kn_device_get_stats(kn_default_device(),
                               &stats[event->updates - 1 - TOY_UPDATES_PER_EPOCH]);
}

static void metrics_and_schedule_add_no_submission_and_no_plan(void **state) {
    (void)state;
    kn_device_stats stats[TOY_UPDATES_PER_EPOCH] = {0};
    kn_learner_options options = toy_options(NULL);
    options.callback = count_submissions;
    options.user = stats;
    assert_ok(toy_fit(&options));
    assert_int_equal(stats[4].submissions - stats[0].submissions, 4 * options.accumulate);
    assert_int_equal(stats[4].plans_built, stats[0].plans_built);
}

/* Whichever allocation fails, the run can be finished, and ends as if none had. */
static void running_out_of_memory_loses_nothing(void **state) {
    (void)state;
    kn_learner_options options = toy_options("unbroken");
    options.epochs = 1;
    options.checkpoint_every = 4;
    assert_ok(toy_fit(&options));
    options.folder = "run";
    options.resume = true;
    int failures = 0;
    for (int64_t allowed = 0; allowed < 400; allowed += 1 + allowed / 6) {
        toy_run run = toy_open(&options, toy_step, 0);
        kn_fail_allocation_after(allowed);
        const kn_status status = kn_learner_fit(run.learner, run.train, run.valid);
        kn_fail_allocation_after(-1);
        toy_close(&run);
        if (status != KN_OK) {
            assert_fails(status, KN_ERROR_MEMORY, "memory");
            assert_ok(toy_fit(&options));
            failures++;
        }
        toy_assert_same_results("run", "unbroken");
        toy_remove_tree("run");
    }
    assert_true(failures >= 10);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(five_batches_in_twos_make_three_updates),
        cmocka_unit_test(a_short_batch_counts_by_its_items),
        cmocka_unit_test(accumulated_batches_count_by_the_step_functions_items),
        cmocka_unit_test(a_schedule_without_a_length_spans_the_run),
        cmocka_unit_test(clipping_scales_all_gradients_together),
        toy_test(early_stopping_ends_with_the_best_weights),
        cmocka_unit_test(a_gain_below_min_delta_is_none),
        cmocka_unit_test(an_evaluator_needs_no_optimizer_and_may_differentiate),
        toy_test(a_nan_validation_loss_is_null_and_is_pointed_out),
        cmocka_unit_test(a_failure_names_its_place_and_cause),
        toy_test(bad_options_are_named_before_a_file_is_made),
        cmocka_unit_test(memory_at_epoch_50_equals_epoch_2),
        cmocka_unit_test(metrics_and_schedule_add_no_submission_and_no_plan),
        toy_test(running_out_of_memory_loses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
