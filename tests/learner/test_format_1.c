/* Files that the first release wrote. Every later one must open them, so they are never remade.
 * The checkpoint is toy_run's after 9 updates, and model.safetensors is how that run ended.
 * The folder "run" is that run as it finished with two epochs of the four. */
#include "learner/toy_run.h"

#include <glob.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define FORMAT_1 KILN_TEST_DATA "/learner/format_1/"

static kn_status note_start(void *user, kn_learner *learner, const kn_learner_event *event) {
    (void)learner;
    if (event->moment == KN_LEARNER_STARTED) *(int64_t *)user = event->updates;
    return KN_OK;
}

static void make_folders(void) {
    assert_int_equal(mkdir("run", 0700) | mkdir("run/checkpoints", 0700), 0);
}

static void expect_the_same_end(int64_t first_updates) {
    int64_t updates = 0;
    kn_learner_options options = toy_options("run");
    options.resume = true;
    options.callback = note_start;
    options.user = &updates;
    toy_run run = toy_open(&options, toy_step, 0);
    assert_ok(kn_learner_fit(run.learner, run.train, run.valid));
    assert_int_equal(updates, first_updates);
    assert_true(toy_file_holds("run/metrics.jsonl", "{\"epoch\": 1, \"step\": 6, "));

    const kn_scope scope = kn_scope_open();
    kn_weights *ended = kn_weights_load(FORMAT_1 "model.safetensors", NULL);
    assert_int_equal(kn_weights_count(ended), 4);
    for (size_t i = 0; i < kn_weights_count(ended); i++) {
        const kn_named_tensor expected = kn_weights_at(ended, i);
        const kn_tensor gap = kn_sub(kn_module_variable(run.model, expected.name), expected.tensor);
        double largest;
        assert_ok(kn_read_f64(kn_max_all(kn_abs(gap)), &largest, 1));
        assert_close(largest, 0, 1e-4);
    }
    kn_weights_free(ended);
    kn_scope_close(scope);
    toy_close(&run);
}

static void a_checkpoint_resumes_to_the_weights_that_it_led_to(void **state) {
    (void)state;
    make_folders();
    toy_copy_file(FORMAT_1 "checkpoint.safetensors", "run/checkpoints/step-00000009.safetensors");
    expect_the_same_end(9);
}

static void copy_run_folder(void) {
    make_folders();
    glob_t found;
    assert_int_equal(glob(FORMAT_1 "run/{.lock,*.*,checkpoints/*}", GLOB_BRACE, NULL, &found), 0);
    assert_int_equal(found.gl_pathc, 8);
    for (size_t i = 0; i < found.gl_pathc; i++)
        toy_copy_file(found.gl_pathv[i], found.gl_pathv[i] + strlen(FORMAT_1));
    globfree(&found);
}

static void a_run_folder_resumes_to_the_same_weights(void **state) {
    (void)state;
    copy_run_folder();
    expect_the_same_end(12);
    assert_int_equal(toy_count_files("run/*.old"), 0);
    assert_true(toy_file_holds("run/config.json", "\"epochs\": 4"));
}

static kn_status pause_at_20(void *user, kn_learner *learner, const kn_learner_event *event) {
    (void)user, (void)learner;
    return event->updates == 20 ? KN_INTERRUPTED : KN_OK;
}

static void a_model_whose_checkpoint_is_pruned_is_kept_as_old(void **state) {
    (void)state;
    copy_run_folder();
    kn_learner_options options = toy_resuming("run");
    options.callback = pause_at_20;
    assert_fails(toy_fit(&options), KN_INTERRUPTED, "after 20 updates");
    expect_the_same_end(20);
    toy_assert_same_file("run/model.safetensors.old", FORMAT_1 "run/model.safetensors");
}

static void a_run_folder_is_overwritten_when_asked(void **state) {
    (void)state;
    kn_learner_options options = toy_options("fresh");
    options.epochs = 1;
    assert_ok(toy_fit(&options));
    copy_run_folder();
    options.folder = "run";
    assert_fails(toy_fit(&options), KN_ERROR_STATE, "holds an earlier run");
    options.overwrite = true;
    assert_ok(toy_fit(&options));
    toy_assert_same_results("run", "fresh");
    assert_int_equal(toy_count_files("run/*"), toy_count_files("fresh/*"));
    assert_int_equal(toy_count_files("run/checkpoints/*"), 1);
    assert_false(toy_file_holds("run/experiment.log", "epoch 2"));
}

static void other_weights_in_a_run_folder_are_not_its_own(void **state) {
    (void)state;
    copy_run_folder();
    toy_copy_file(FORMAT_1 "model.safetensors", "run/model.safetensors");
    kn_learner_options options = toy_options("run");
    options.overwrite = true;
    assert_fails(toy_fit(&options), KN_ERROR_STATE, "run/model.safetensors is not as");
    toy_assert_same_file("run/model.safetensors", FORMAT_1 "model.safetensors");
}

static void a_checkpoint_that_is_not_finite_gives_way_to_the_one_before(void **state) {
    (void)state;
    copy_run_folder();
    const char *newest = "run/checkpoints/step-00000012.safetensors";
    const kn_weight_rule without_bias = {.match = "model.output.bias", .skip = true};
    kn_weights *weights =
        kn_weights_load(newest, &(kn_load_options){.rules = &without_bias, .rule_count = 1});
    const kn_scope scope = kn_scope_open();
    const kn_named_tensor bias = {without_bias.match, kn_full(KN_SHAPE(3), NAN, NULL)};
    assert_ok(kn_weights_add(weights, &bias, 1));
    kn_scope_close(scope);
    assert_ok(kn_weights_save(weights, newest, &(kn_save_options){.checksum = true}));
    kn_weights_free(weights);
    assert_int_equal(unlink("run/model.safetensors"), 0);
    expect_the_same_end(6);
}

typedef struct settings {
    bool shuffle;
    int64_t offset;
    uint64_t seed;
    double rate, limit;
    char title[16];
    int rule;
} settings;

static const kn_config_field fields[] = {
    KN_CONFIG_FIELD(settings, shuffle, KN_CONFIG_BOOL, "false", NULL, ""),
    KN_CONFIG_FIELD(settings, offset, KN_CONFIG_INT, "0", NULL, ""),
    KN_CONFIG_FIELD(settings, seed, KN_CONFIG_UINT, "0", NULL, ""),
    KN_CONFIG_FIELD(settings, rate, KN_CONFIG_REAL, "0", NULL, ""),
    KN_CONFIG_FIELD(settings, limit, KN_CONFIG_REAL, "0", NULL, ""),
    KN_CONFIG_FIELD(settings, title, KN_CONFIG_TEXT, "", NULL, ""),
    KN_CONFIG_FIELD(settings, rule, KN_CONFIG_CHOICE, "sgd", "sgd|adam", ""),
};
static const kn_config_schema schema = KN_CONFIG_SCHEMA(fields, NULL);

static void a_config_gives_every_kind_of_field(void **state) {
    (void)state;
    settings read = {0};
    assert_ok(kn_config_load(&schema, &read, FORMAT_1 "config.json"));
    assert_true(read.shuffle && read.offset == INT64_MIN && read.seed == UINT64_MAX);
    assert_true(read.rate == 0.1 && read.limit > 1e308 && read.rule == 1);
    assert_string_equal(read.title, "Öfen \"1\"");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        toy_test(a_checkpoint_resumes_to_the_weights_that_it_led_to),
        toy_test(a_run_folder_resumes_to_the_same_weights),
        toy_test(a_model_whose_checkpoint_is_pruned_is_kept_as_old),
        toy_test(a_run_folder_is_overwritten_when_asked),
        toy_test(other_weights_in_a_run_folder_are_not_its_own),
        toy_test(a_checkpoint_that_is_not_finite_gives_way_to_the_one_before),
        cmocka_unit_test(a_config_gives_every_kind_of_field)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
