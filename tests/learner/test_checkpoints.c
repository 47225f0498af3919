/* The run folder, and resuming within one process. */
#include "learner/toy_run.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define LAST_CHECKPOINT "run/checkpoints/step-00000024.safetensors"

static void fit_unbroken(void) {
    const kn_learner_options options = toy_options("unbroken");
    assert_ok(toy_fit(&options));
}

static void a_run_fills_its_folder(void **state) {
    (void)state;
    const kn_learner_options options = toy_options("deep/er/run/");
    assert_ok(toy_fit(&options));
    assert_int_equal(chdir("deep/er"), 0);
    assert_int_equal(toy_count_files("run/*"), 6);
    assert_int_equal(toy_count_files("run/events.out.tfevents.*"), 1);
    assert_true(toy_file_holds("run/config.json", "\"epochs\": 4"));
    assert_true(toy_file_holds("run/experiment.log", "epoch 4 valid: loss"));
    assert_true(toy_file_holds("run/experiment.log", "items_per_second"));
    assert_true(toy_file_holds("run/metrics.jsonl",
                               "\n{\"epoch\": 4, \"step\": 24, \"phase\": \"valid\", \"loss\": "));
    assert_false(toy_file_holds("run/metrics.jsonl", "items_per_second"));

    kn_weights *checkpoint =
        kn_weights_load(LAST_CHECKPOINT, &(kn_load_options){.require_checksum = true});
    assert_string_equal(kn_weights_metadata(checkpoint, "kiln.checkpoint"), "1");
    assert_int_equal(kn_tensor_count(kn_weights_find(checkpoint, "model.output.bias")), 3);
    assert_false(kn_is_absent(kn_weights_find(checkpoint, "optimizer.output.bias.exp_avg")));
    kn_weights_free(checkpoint);
    assert_int_equal(chdir("../.."), 0);
}

static void four_epochs_equal_two_a_restart_and_two(void **state) {
    (void)state;
    fit_unbroken();
    kn_learner_options options = toy_resuming("run");
    options.epochs = 2;
    assert_ok(toy_fit(&options));
    assert_true(toy_file_holds("run/experiment.log", "starting afresh"));
    options.epochs = 4;
    assert_ok(toy_fit(&options));
    assert_true(toy_file_holds("run/experiment.log", "Resumed from run/checkpoints/step-00000012"));
    assert_true(toy_file_holds("run/config.json", "\"epochs\": 4"));
    toy_assert_same_results("run", "unbroken");

    /* The last checkpoint is enough to make the results again. */
    assert_int_equal(unlink("run/model.safetensors"), 0);
    toy_write_file("run/metrics.jsonl", "{\"epoch\": 1, \"st");
    assert_ok(toy_fit(&options));
    toy_assert_same_results("run", "unbroken");
}

static kn_status interrupt_each_update(void *user, kn_learner *learner,
                                       const kn_learner_event *event) {
    (void)user, (void)learner;
    return event->moment == KN_LEARNER_UPDATED ? KN_INTERRUPTED : KN_OK;
}

static void a_run_resumes_from_every_update(void **state) {
    (void)state;
    fit_unbroken();
    kn_learner_options options = toy_resuming("run");
    options.callback = interrupt_each_update;
    for (int i = 0; i < 4 * TOY_UPDATES_PER_EPOCH; i++)
        assert_fails(toy_fit(&options), KN_INTERRUPTED, "run can be resumed");
    assert_int_equal(toy_count_files("run/model.safetensors"), 0);
    assert_ok(toy_fit(&options));
    toy_assert_same_results("run", "unbroken");
}

static void an_earlier_run_is_replaced_only_when_asked(void **state) {
    (void)state;
    fit_unbroken();
    kn_learner_options options = toy_options("run");
    assert_ok(toy_fit(&options));
    options.epochs = 1;
    assert_fails(toy_fit(&options), KN_ERROR_STATE, "run holds an earlier run");
    toy_assert_same_results("run", "unbroken");
    assert_true(toy_file_holds("run/config.json", "\"epochs\": 4"));

    toy_write_file("run/checkpoints/step-5.safetensors", "mine");
    options.overwrite = true;
    assert_ok(toy_fit(&options));
    assert_int_equal(toy_count_files("run/checkpoints/step-0*"), 1);
    assert_true(toy_file_holds("run/checkpoints/step-5.safetensors", "mine"));
    assert_false(toy_file_holds("run/metrics.jsonl", "\"epoch\": 2"));

    assert_int_equal(mkdir("project", 0777), 0);
    toy_write_file("project/config.json", "{}");
    options = toy_options("project");
    assert_fails(toy_fit(&options), KN_ERROR_STATE, "earlier run");
    options.folder = "project/config.json";
    assert_fails(toy_fit(&options), KN_ERROR_IO, "Not a directory");
}

static void resuming_without_a_checkpoint_keeps_the_old_results(void **state) {
    (void)state;
    kn_learner_options options = toy_resuming("run");
    assert_ok(toy_fit(&options));
    toy_remove_tree("run/checkpoints");
    options.epochs = 1;
    assert_ok(toy_fit(&options));
    assert_int_equal(toy_count_files("run/*.old"), 3);
    assert_true(toy_file_holds("run/metrics.jsonl.old", "\"epoch\": 4"));
}

static void numbered_folders_count_up(void **state) {
    (void)state;
    kn_learner_options options = toy_options("runs/toy-{n}");
    options.epochs = 1;
    assert_ok(toy_fit(&options));
    assert_int_equal(rename("runs/toy-1", "runs/toy-9"), 0);
    assert_ok(toy_fit(&options));
    options.epochs = 2;
    options.resume = true;
    assert_ok(toy_fit(&options));
    assert_int_equal(toy_count_files("runs/*"), 2);
    assert_true(toy_file_holds("runs/toy-10/experiment.log", "Resumed"));
}

static void a_folder_is_locked_while_its_learner_lives(void **state) {
    (void)state;
    kn_learner_options options = toy_resuming("run");
    toy_run run = toy_open(&options, toy_step, 0);
    assert_ok(kn_learner_fit(run.learner, run.train, run.valid));
    assert_string_equal(kn_learner_folder(run.learner), "run");
    assert_fails(toy_fit(&options), KN_ERROR_STATE, "in use by another run");
    options.resume = false;
    options.overwrite = true;
    assert_fails(toy_fit(&options), KN_ERROR_STATE, "in use by another run");
    assert_int_equal(toy_count_files(LAST_CHECKPOINT), 1);
    toy_close(&run);
    assert_ok(toy_fit(&options));
}

static void flip_byte(const char *path, long offset) {
    FILE *file = fopen(path, "r+b");
    assert_non_null(file);
    assert_int_equal(fseek(file, offset, SEEK_SET), 0);
    const int byte = fgetc(file);
    assert_int_equal(fseek(file, offset, SEEK_SET), 0);
    fputc(byte ^ 1, file);
    assert_int_equal(fclose(file), 0);
}

static void a_damaged_checkpoint_gives_way_to_the_one_before(void **state) {
    (void)state;
    fit_unbroken();
    const kn_learner_options options = toy_resuming("run");
    assert_ok(toy_fit(&options));
    size_t size;
    char *bytes = toy_read_file(LAST_CHECKPOINT, &size);
    const char *draws = memmem(bytes, size, "random_draws\\\": ", 16);
    assert_non_null(draws);
    const long in_metadata = draws + 16 - bytes;
    free(bytes);

    for (size_t damage = 0; damage < 4; damage++) {
        if (damage == 0) flip_byte(LAST_CHECKPOINT, (long)size - 5);
        if (damage == 1) flip_byte(LAST_CHECKPOINT, in_metadata);
        if (damage == 2) assert_int_equal(truncate(LAST_CHECKPOINT, (off_t)size / 2), 0);
        if (damage == 3) assert_int_equal(truncate(LAST_CHECKPOINT, 0), 0);
        assert_int_equal(unlink("run/experiment.log"), 0);
        assert_ok(toy_fit(&options));
        assert_true(toy_file_holds("run/experiment.log", "Skipped a damaged checkpoint"));
        assert_true(toy_file_holds("run/experiment.log", "from run/checkpoints/step-00000018"));
        assert_int_equal(toy_count_files(LAST_CHECKPOINT ".damaged*"), damage + 1);
        toy_assert_same_results("run", "unbroken");
    }
}

static void a_damaged_model_does_not_load_and_a_resume_mends_it(void **state) {
    (void)state;
    fit_unbroken();
    const kn_learner_options options = toy_resuming("run");
    assert_ok(toy_fit(&options));
    size_t size;
    free(toy_read_file("run/model.safetensors", &size));
    assert_int_equal(truncate("run/model.safetensors", (off_t)size - 300), 0);
    assert_int_equal(truncate("run/model.safetensors", (off_t)size), 0);
    assert_null(kn_weights_load("run/model.safetensors", NULL));
    assert_fails(kn_error_status(), KN_ERROR_FORMAT, "checksum");
    assert_ok(toy_fit(&options));
    toy_assert_same_results("run", "unbroken");
}

static void a_lost_best_epoch_does_not_cost_the_model(void **state) {
    (void)state;
    kn_learner_options options = toy_resuming("run");
    options.restore_best = true;
    options.min_delta = 10;
    assert_ok(toy_fit(&options));
    toy_copy_file("run/model.safetensors", "best");
    assert_int_equal(unlink("run/checkpoints/step-00000006.safetensors"), 0);
    assert_fails(toy_fit(&options), KN_ERROR_IO, "the best epoch is lost");
    toy_assert_same_file("run/model.safetensors", "best");
}

/* Freezes the first layer at update 5, and asks for a pause at update 9. */
static kn_status freeze_once(void *user, kn_learner *learner, const kn_learner_event *event) {
    const toy_run *run = user;
    if (event->moment != KN_LEARNER_UPDATED) return KN_OK;
    if (event->updates == 5)
        return kn_module_set_trainable(kn_module_child(run->model, "hidden"), false);
    const bool pauses = event->updates == 9 && strcmp(kn_learner_folder(learner), "run") == 0;
    return pauses ? KN_INTERRUPTED : KN_OK;
}

static void a_layer_that_the_run_froze_stays_frozen(void **state) {
    (void)state;
    static const char *const folders[] = {"unbroken", "run", "run"};
    for (int i = 0; i < 3; i++) {
        toy_run run;
        kn_learner_options options = toy_resuming(folders[i]);
        options.callback = freeze_once;
        options.user = &run;
        run = toy_open(&options, toy_step, 0);
        assert_int_equal(kn_learner_fit(run.learner, run.train, run.valid),
                         i == 1 ? KN_INTERRUPTED : KN_OK);
        toy_close(&run);
    }
    toy_assert_same_results("run", "unbroken");
}

/* Fails in the middle of an update, once. */
static kn_step_result fail_once(void *user, const kn_module *model, const kn_batch *batch) {
    bool *has_failed = user;
    if (*has_failed || batch->position.epoch != 2 || batch->position.batch != 5)
        return toy_step(NULL, model, batch);
    *has_failed = true;
    return (kn_step_result){0};
}

static void a_failed_runs_own_model_and_optimizer_resume_exactly(void **state) {
    (void)state;
    fit_unbroken();
    bool has_failed = false;
    kn_learner_options options = toy_resuming("run");
    options.user = &has_failed;
    toy_run run = toy_open(&options, fail_once, 0);
    assert_fails(kn_learner_fit(run.learner, run.train, run.valid), KN_ERROR_ARGUMENT, "no loss");
    kn_learner_free(run.learner);
    run.learner = kn_learner_new(run.model, run.adam, fail_once, &options);
    assert_ok(kn_learner_fit(run.learner, run.train, run.valid));
    toy_close(&run);
    toy_assert_same_file("run/model.safetensors", "unbroken/model.safetensors");
}

typedef struct toy_settings {
    int epochs;
    double rate;
} toy_settings;

static void a_whole_checkpoint_that_does_not_fit_is_refused_and_kept(void **state) {
    (void)state;
    static const kn_config_field fields[] = {
        KN_CONFIG_FIELD(toy_settings, epochs, KN_CONFIG_INT, "1", NULL, "Epochs."),
        KN_CONFIG_FIELD(toy_settings, rate, KN_CONFIG_REAL, "1", NULL, "Rate."),
    };
    static const kn_config_schema schema = KN_CONFIG_SCHEMA(fields, NULL);
    fit_unbroken();
    kn_learner_options same = toy_resuming("run");
    same.schema = &schema;
    same.config = &(toy_settings){4, 0.03};
    assert_ok(toy_fit(&same));

    kn_learner_options other = same;
    other.config = &(toy_settings){4, 0.1};
    assert_fails(toy_fit(&other), KN_ERROR_STATE, "the run has rate 0.03, not 0.1");
    other = same;
    other.accumulate = 3;
    assert_fails(toy_fit(&other), KN_ERROR_STATE, "accumulate 2, not 3");
    other = same;
    other.epochs = 3;
    assert_fails(toy_fit(&other), KN_ERROR_STATE, "past epoch 3");

    toy_run run = toy_open(&same, toy_step, 0);
    assert_fails(kn_learner_fit(run.learner, run.valid, NULL), KN_ERROR_STATE, "43 items");
    toy_close(&run);
    run = toy_open(&same, toy_step, 0);
    kn_linear_new(run.model, "added", 3, 3, NULL);
    assert_fails(kn_learner_fit(run.learner, run.train, NULL), KN_ERROR_FORMAT, "added.weight");
    toy_close(&run);

    kn_weights *future = kn_weights_load(LAST_CHECKPOINT, NULL);
    assert_ok(kn_weights_set_metadata(future, "kiln.checkpoint", "2"));
    assert_ok(kn_weights_save(future, LAST_CHECKPOINT, &(kn_save_options){.checksum = true}));
    kn_weights_free(future);
    assert_fails(toy_fit(&same), KN_ERROR_UNSUPPORTED, "format 2");

    assert_int_equal(toy_count_files("run/checkpoints/*.damaged"), 0);
    assert_true(toy_file_holds("run/config.json", "0.03"));
    toy_assert_same_results("run", "unbroken");
}

typedef struct steering {
    kn_module *counters;
    kn_optimizer *optimizer;
} steering;

/* Counts updates in a variable, halves the rate after each epoch, and stops at update 9. */
static kn_status steer(void *user, kn_learner *learner, const kn_learner_event *event) {
    const steering *with = user;
    if (event->moment == KN_LEARNER_EPOCH_ENDED)
        return kn_optimizer_set_learning_rate(with->optimizer, event->learning_rate / 2);
    if (event->moment != KN_LEARNER_UPDATED) return KN_OK;
    if (event->updates == 9) kn_learner_stop(learner);
    const kn_tensor count = kn_module_variable(with->counters, "updates");
    return kn_assign(count, kn_add_scalar(count, 1));
}

static void expect_steered_run(int64_t epochs, double updates, double rate) {
    const kn_scope scope = kn_scope_open();
    steering with = {.counters = kn_module_new(KN_ROOT, "counters", "Counters")};
    kn_module_add_buffer(with.counters, "updates", kn_zeros(KN_SHAPE(1), NULL));
    kn_learner_options options = toy_resuming("run");
    options.epochs = epochs;
    options.schedule = (kn_schedule){0};
    options.extra_state = &with.counters;
    options.extra_state_count = 1;
    options.callback = steer;
    options.user = &with;
    toy_run run = toy_open(&options, toy_step, 0);
    with.optimizer = run.adam;
    assert_ok(kn_learner_fit(run.learner, run.train, run.valid));
    double counted;
    assert_ok(kn_read_f64(kn_module_variable(with.counters, "updates"), &counted, 1));
    assert_close(counted, updates, 0);
    assert_close(kn_optimizer_learning_rate(run.adam), rate, 0);
    toy_close(&run);
    kn_module_free(with.counters);
    kn_scope_close(scope);
}

static void what_a_callback_changes_is_resumed(void **state) {
    (void)state;
    expect_steered_run(2, 9, 0.015);
    assert_int_equal(toy_count_files("run/model.safetensors"), 1);
    expect_steered_run(2, 9, 0.015); /* A stopped run stays stopped until it gets more epochs. */
    expect_steered_run(3, 18, 0.00375);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        toy_test(a_run_fills_its_folder),
        toy_test(four_epochs_equal_two_a_restart_and_two),
        toy_test(a_run_resumes_from_every_update),
        toy_test(an_earlier_run_is_replaced_only_when_asked),
        toy_test(resuming_without_a_checkpoint_keeps_the_old_results),
        toy_test(numbered_folders_count_up),
        toy_test(a_folder_is_locked_while_its_learner_lives),
        toy_test(a_damaged_checkpoint_gives_way_to_the_one_before),
        toy_test(a_whole_checkpoint_that_does_not_fit_is_refused_and_kept),
        toy_test(a_damaged_model_does_not_load_and_a_resume_mends_it),
        toy_test(a_lost_best_epoch_does_not_cost_the_model),
        toy_test(a_layer_that_the_run_froze_stays_frozen),
        toy_test(a_failed_runs_own_model_and_optimizer_resume_exactly),
        toy_test(what_a_callback_changes_is_resumed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
