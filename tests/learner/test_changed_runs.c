/* Resuming with other data, another optimizer or another schedule. */
#include "learner/toy_run.h"

#include <stdatomic.h>

#define ITEMS 40

/* A zeroed one is the run that the others differ from. */
typedef struct variant {
    const char *words; /* Of the refusal. */
    int64_t batch_size, accumulate;
    kn_loader_options loader;
    bool is_unshuffled, lacks_validation, scales_loss, averages, is_unrepeatable, has_bad_item;
    float train_shift, valid_shift; /* Of one value in one item. */
    kn_adam_options adam;
    enum { ADAM, ADAMW, SGD } rule;
    kn_schedule schedule;
    kn_clip_options clip;
    const kn_plateau_options *plateau;
} variant;

typedef struct source {
    const variant *run;
    float shift;
} source;

static kn_status read_item(void *user, int64_t index, kn_item_random *random, void *const *fields) {
    static atomic_int reads;
    (void)random;
    const source *from = user;
    if (from->run->has_bad_item && index == 30) return kn_fail(KN_ERROR_IO, "torn page");
    float *x = fields[0];
    for (int i = 0; i < 4; i++) x[i] = (float)(i == index % 3);
    if (index == 17) x[3] += from->shift;
    if (from->run->is_unrepeatable) x[3] += 1e-4f * (float)atomic_fetch_add(&reads, 1);
    *(int64_t *)fields[1] = index % 3;
    return KN_OK;
}

static kn_loader *make_loader(source *from, int64_t batch_size, const kn_loader_options *options) {
    const kn_field fields[] = {{.name = "x", .dtype = KN_F32, .shape = KN_SHAPE(4)},
                               {.name = "label", .dtype = KN_I64}};
    kn_dataset *dataset = kn_dataset_from_callback(ITEMS, fields, 2, read_item,
                                                   &(kn_item_callback_options){.user = from});
    kn_loader *loader = kn_loader_new(dataset, batch_size, options);
    kn_dataset_free(dataset);
    return loader;
}

typedef struct course {
    int64_t pause_at, first_update, last_update;
    double first_rate, last_rate;
} course;

static kn_status follow(void *user, kn_learner *learner, const kn_learner_event *event) {
    (void)learner;
    course *seen = user;
    if (event->moment != KN_LEARNER_UPDATED) return KN_OK;
    if (!seen->first_update)
        *seen = (course){seen->pause_at, event->updates, 0, event->learning_rate, 0};
    seen->last_update = event->updates;
    seen->last_rate = event->learning_rate;
    return event->updates == seen->pause_at ? KN_INTERRUPTED : KN_OK;
}

static kn_status fit(variant with, kn_learner_options options, course *seen) {
    kn_module *model = kn_linear_new(KN_ROOT, "model", 4, 3, NULL);
    toy_run run = {.model = model};
    if (with.rule == SGD)
        run.adam = kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 1e-3, .momentum = 0.5});
    if (with.adam.learning_rate == 0) with.adam.learning_rate = 1e-3;
    if (with.rule == ADAM) run.adam = kn_adam_new(model, &with.adam);
    if (with.rule == ADAMW)
        run.adam = kn_adamw_new(
            model, &(kn_adam_options){.learning_rate = 1e-3, .weight_decay = KN_SET(0)});
    if (with.scales_loss) assert_ok(kn_optimizer_enable_loss_scaling(run.adam, NULL));
    if (with.averages) assert_ok(kn_optimizer_enable_averaging(run.adam, NULL));
    with.loader.shuffle = !with.is_unshuffled;
    source train = {&with, with.train_shift}, valid = {&with, with.valid_shift};
    run.train = make_loader(&train, with.batch_size ? with.batch_size : 10, &with.loader);
    run.valid = with.lacks_validation ? NULL : make_loader(&valid, 20, NULL);
    options.accumulate = with.accumulate;
    options.schedule = with.schedule;
    options.clip = with.clip;
    options.plateau = with.plateau;
    options.callback = follow;
    options.user = seen;
    run.learner = kn_learner_new(model, run.adam, toy_step, &options);
    const kn_status status = kn_learner_fit(run.learner, run.train, run.valid);
    toy_close(&run);
    return status;
}

/* Two updates into the second epoch. */
static void start_run(variant with, kn_learner_options options) {
    toy_remove_tree("run");
    assert_fails(fit(with, options, &(course){.pause_at = 6}), KN_INTERRUPTED, "6 updates");
}

static void expect_refusal_unless_allowed(variant first, variant second,
                                          kn_learner_options options) {
    start_run(first, options);
    toy_copy_file("run/checkpoints/step-00000006.safetensors", "checkpoint");
    assert_fails(fit(second, options, &(course){0}), KN_ERROR_STATE, second.words);
    toy_assert_same_file("run/checkpoints/step-00000006.safetensors", "checkpoint");

    options.allow_changes = true;
    course seen = {.pause_at = 7};
    assert_fails(fit(second, options, &seen), KN_INTERRUPTED, "7 updates");
    assert_int_equal(seen.first_update, 7);
    assert_true(toy_file_holds("run/experiment.log", second.words));
    options.allow_changes = false;
    assert_ok(fit(second, options, &(course){0}));
}

static void each_difference_is_named(void **state) {
    (void)state;
    static const double weights[ITEMS] = {1, 2, 3};
    const variant variants[] = {
        {"batch size 10, not 11", .batch_size = 11}, /* As many batches. */
        {"accumulate 1, not 2", .accumulate = 2},
        {"shuffle seed \"0\", not \"5\"", .loader.seed = 5},
        {"shuffle true, not false", .is_unshuffled = true},
        {"sampling weights false, not true", .loader.weights = weights},
        {"training data with checksum", .train_shift = 0.5f},
        {"validation data with checksum", .valid_shift = 0.5f},
        {"validation true, not false", .lacks_validation = true},
        {"optimizer \"Adam\", not \"SGD\"", .rule = SGD},
        {"decoupled weight decay 0, not 1", .rule = ADAMW},
        {"optimizer beta2 0.999, not 0.95", .adam.beta2 = KN_SET(0.95)},
        {"max_exp_avg_sq", .adam.amsgrad = true},
        {"learning rate 0.001, not 0.01", .adam.learning_rate = 0.01},
        {"not \"1 parameters", .adam.parameters.min_rank = 2},
        {"clip max_norm 0, not 2", .clip.max_norm = 2},
        {"loss scaling false, not true", .scales_loss = true},
        {"averaging false, not true", .averages = true},
        {"schedule kind \"constant\", not \"cosine\"", .schedule.kind = KN_SCHEDULE_COSINE},
        {"schedule warmup_updates 0, not 3", .schedule.warmup_updates = 3},
        {"plateau false, not true", .plateau = &(kn_plateau_options){0}},
    };
    static const kn_config_field fields[] = {
        KN_CONFIG_FIELD(course, pause_at, KN_CONFIG_INT, "0", NULL, "")};
    static const kn_config_schema schema = KN_CONFIG_SCHEMA(fields, NULL);
    kn_learner_options with_schema = toy_resuming("run");
    with_schema.schema = &schema;
    with_schema.config = &(course){0};
    for (size_t i = 0; i < sizeof variants / sizeof *variants; i++) {
        expect_refusal_unless_allowed((variant){0}, variants[i], toy_resuming("run"));
        start_run((variant){0}, with_schema);
        assert_fails(fit(variants[i], with_schema, &(course){0}), KN_ERROR_STATE,
                     variants[i].words);
    }
}

static double drop_at(void *user, int64_t t) {
    return t < *(const int64_t *)user ? 1 : 0.5;
}

static void a_schedules_parts_and_function_count(void **state) {
    (void)state;
    int64_t early = 8, late = 12;
    const kn_schedule first[] = {{.total_updates = 2},
                                 {.kind = KN_SCHEDULE_CUSTOM, .function = drop_at, .user = &early}};
    const kn_schedule second[] = {first[0],
                                  {.kind = KN_SCHEDULE_CUSTOM, .function = drop_at, .user = &late}};
    expect_refusal_unless_allowed(
        (variant){.schedule = {KN_SCHEDULE_SEQUENCE, .parts = first, .part_count = 2}},
        (variant){"part 1 function at 9 giving 0.5, not 1",
                  .schedule = {KN_SCHEDULE_SEQUENCE, .parts = second, .part_count = 2}},
        toy_resuming("run"));
    expect_refusal_unless_allowed((variant){.schedule = {KN_SCHEDULE_LINEAR}},
                                  (variant){"total_updates 16, not 99",
                                            .schedule = {KN_SCHEDULE_LINEAR, .total_updates = 99}},
                                  toy_resuming("run"));
}

static void more_epochs_and_workers_are_no_change(void **state) {
    (void)state;
    static const int64_t lengths[][2] = {{0, 0}, {16, 20}, {16, 16}};
    for (size_t i = 0; i < 3; i++) {
        kn_learner_options options = toy_resuming("run");
        variant run = {.schedule = {KN_SCHEDULE_COSINE, .total_updates = lengths[i][0]}};
        start_run(run, options);
        options.epochs = 5;
        run.schedule.total_updates = lengths[i][1];
        run.loader.workers = 2;
        course seen = {0};
        assert_ok(fit(run, options, &seen));
        assert_true(seen.first_update == 7 && seen.last_update == 20);
    }
}

static void allowed_changes_take_effect(void **state) {
    (void)state;
    kn_learner_options options = toy_resuming("run");
    start_run((variant){.schedule.kind = KN_SCHEDULE_LINEAR}, options);
    options.allow_changes = true;
    course seen = {0};
    const variant changed = {
        .batch_size = 20, .adam.learning_rate = 0.5, .schedule.kind = KN_SCHEDULE_LINEAR};
    assert_ok(fit(changed, options, &seen));
    /* The second epoch starts again, so three epochs of two updates are left. */
    assert_int_equal(seen.last_update, 12);
    assert_close(seen.first_rate, 0.5 * (1 - 6 / 12.0), 1e-12);
    assert_close(seen.last_rate, 0.5 * (1 - 11 / 12.0), 1e-12);
}

static void data_that_is_unrepeatable_or_was_mended_resumes(void **state) {
    (void)state;
    const kn_learner_options options = toy_resuming("run");
    start_run((variant){.is_unrepeatable = true}, options);
    assert_ok(fit((variant){.is_unrepeatable = true}, options, &(course){0}));

    toy_remove_tree("run");
    variant run = {.is_unshuffled = true, .has_bad_item = true};
    assert_fails(fit(run, options, &(course){.pause_at = 2}), KN_INTERRUPTED, "2 updates");
    assert_fails(fit(run, options, &(course){0}), KN_ERROR_IO, "torn page");
    run.has_bad_item = false;
    course seen = {0};
    assert_ok(fit(run, options, &seen));
    assert_int_equal(seen.first_update, 3);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        toy_test(each_difference_is_named),
        toy_test(a_schedules_parts_and_function_count),
        toy_test(more_epochs_and_workers_are_no_change),
        toy_test(allowed_changes_take_effect),
        toy_test(data_that_is_unrepeatable_or_was_mended_resumes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
