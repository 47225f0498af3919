/* Folders that hold files which their run did not write. */
#include "base/memory.h"
#include "learner/toy_run.h"

#include <sys/stat.h>
#include <unistd.h>

#define LAST_CHECKPOINT "run/checkpoints/step-00000024.safetensors"

static const char *const run_files[] = {
    "run/config.json",    "run/model.safetensors", "run/metrics.jsonl",
    "run/experiment.log", "run/.kiln-files",       "run/checkpoints/step-00000030.safetensors"};

static void expect_refusal_in_every_mode(const char *path) {
    toy_copy_file(path, "before");
    const size_t files = toy_count_files("run/{*,.*,checkpoints/*}");
    for (int mode = 0; mode < 3; mode++) {
        kn_learner_options options = toy_options("run");
        options.epochs = 5;
        options.resume = mode == 1;
        options.overwrite = mode == 2;
        assert_fails(toy_fit(&options), KN_ERROR_STATE, path);
        toy_assert_same_file(path, "before");
        assert_int_equal(toy_count_files("run/{*,.*,checkpoints/*}"), files);
    }
}

static void fit_into(const char *folder, int64_t epochs) {
    kn_learner_options options = toy_resuming(folder);
    options.epochs = epochs;
    assert_ok(toy_fit(&options));
}

static void make_folders(void) {
    toy_remove_tree("run");
    assert_int_equal(mkdir("run", 0777) | mkdir("run/checkpoints", 0777), 0);
}

static void a_downloaded_model_is_left_alone_even_if_kiln_trained_it(void **state) {
    (void)state;
    fit_into("other", 1);
    make_folders();
    toy_copy_file("other/model.safetensors", "run/model.safetensors");
    expect_refusal_in_every_mode("run/model.safetensors");
    toy_write_file("run/config.json", "{\"model_type\": \"bert\"}");
    expect_refusal_in_every_mode("run/config.json");
    toy_assert_same_file("run/model.safetensors", "other/model.safetensors");
}

static void no_name_of_a_run_is_taken_from_its_owner(void **state) {
    (void)state;
    for (size_t i = 0; i < 2 * KN_COUNT_OF(run_files); i++) {
        make_folders();
        if (i % 2) fit_into("run", 4);
        toy_write_file(run_files[i / 2], "{\"epoch\": 1, \"loss\": 0.5}");
        expect_refusal_in_every_mode(run_files[i / 2]);
    }
}

static void weights_that_are_dropped_into_a_run_are_not_its_own(void **state) {
    (void)state;
    fit_into("other", 1);
    static const char *const paths[] = {"run/model.safetensors", LAST_CHECKPOINT};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        make_folders();
        fit_into("run", 4);
        toy_copy_file("other/model.safetensors", paths[i]);
        expect_refusal_in_every_mode(paths[i]);
    }
}

static void a_link_is_not_written_through(void **state) {
    (void)state;
    for (size_t i = 0; i < 4; i++) {
        make_folders();
        fit_into("run", 4);
        assert_int_equal(rename(run_files[i], "target") | symlink("../target", run_files[i]), 0);
        expect_refusal_in_every_mode(run_files[i]);
    }
    make_folders();
    assert_int_equal(symlink("../elsewhere", "run/.lock"), 0);
    const kn_learner_options options = toy_options("run");
    assert_fails(toy_fit(&options), KN_ERROR_IO, "run/.lock");
    assert_int_equal(toy_count_files("elsewhere"), 0);
}

static void files_with_similar_names_stay(void **state) {
    (void)state;
    static const char *const paths[] = {"run/notes.txt",
                                        "run/.lock",
                                        "run/.kiln-tmp-notes",
                                        "run/checkpoints/.kiln-tmp-1-1.bak",
                                        "run/checkpoints/step-7.safetensors",
                                        "run/events.out.tfevents.1.2.kiln",
                                        "run/events.out.tfevents.backup.kiln",
                                        "run/model.safetensors.old"};
    make_folders();
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) toy_write_file(paths[i], "mine");
    fit_into("run", 1);
    fit_into("run", 2);
    kn_learner_options options = toy_options("run");
    options.overwrite = true;
    assert_ok(toy_fit(&options));
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) assert_true(toy_file_holds(paths[i], "mine"));
}

static kn_status drop_file(void *path, kn_learner *learner, const kn_learner_event *event) {
    (void)learner;
    if (event->moment == KN_LEARNER_STARTED) toy_write_file(path, "mine");
    return KN_OK;
}

static void a_file_that_comes_during_the_run_stays(void **state) {
    (void)state;
    static char *const paths[] = {"run/model.safetensors", LAST_CHECKPOINT,
                                  "run/checkpoints/step-00000001.safetensors",
                                  "run/checkpoints/step-00000099.safetensors"};
    for (size_t i = 0; i < KN_COUNT_OF(paths); i++) {
        make_folders();
        kn_learner_options options = toy_options("run");
        options.keep_checkpoints = 1;
        options.min_delta = 10;
        options.callback = drop_file;
        options.user = paths[i];
        assert_int_equal(toy_fit(&options), i < 2 ? KN_ERROR_STATE : KN_OK);
        assert_true(toy_file_holds(paths[i], "mine"));
        assert_int_equal(toy_count_files(LAST_CHECKPOINT), 1);
    }
}

static void a_config_that_the_user_edited_to_the_new_settings_stays(void **state) {
    (void)state;
    fit_into("run", 1);
    toy_write_file("run/config.json", "{\"format_version\":1,\"accumulate\":2,\"epochs\":4}");
    toy_copy_file("run/config.json", "edited");
    fit_into("run", 4);
    kn_learner_options options = toy_options("run");
    options.overwrite = true;
    assert_ok(toy_fit(&options));
    toy_assert_same_file("run/config.json", "edited");
}

static void a_run_that_was_copied_without_its_hidden_files_resumes(void **state) {
    (void)state;
    fit_into("unbroken", 4);
    fit_into("run", 2);
    assert_int_equal(unlink("run/.kiln-files") | unlink("run/.lock"), 0);
    fit_into("run", 4);
    toy_assert_same_results("run", "unbroken");
}

static void a_checkpoint_that_has_lost_its_header_is_still_the_runs(void **state) {
    (void)state;
    fit_into("run", 4);
    toy_write_file(LAST_CHECKPOINT, "noise from a bad disk");
    fit_into("run", 4);
    assert_true(toy_file_holds(LAST_CHECKPOINT ".damaged", "noise"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        toy_test(a_downloaded_model_is_left_alone_even_if_kiln_trained_it),
        toy_test(no_name_of_a_run_is_taken_from_its_owner),
        toy_test(weights_that_are_dropped_into_a_run_are_not_its_own),
        toy_test(a_link_is_not_written_through),
        toy_test(files_with_similar_names_stay),
        toy_test(a_file_that_comes_during_the_run_stays),
        toy_test(a_config_that_the_user_edited_to_the_new_settings_stays),
        toy_test(a_run_that_was_copied_without_its_hidden_files_resumes),
        toy_test(a_checkpoint_that_has_lost_its_header_is_still_the_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
