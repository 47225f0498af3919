/* Runs of many epochs, whose checkpoints hold only the recent part of the history. */
#include "learner/toy_run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first epoch stays the best, and the rate drops every 8 epochs. */
static void fit(const char *folder, int64_t epochs) {
    kn_learner_options options = toy_resuming(folder);
    options.epochs = epochs;
    options.min_delta = 10;
    options.plateau = &(kn_plateau_options){
        .gamma = 0.5, .patience = KN_SET(7), .threshold = KN_SET(10), .absolute = true};
    assert_ok(toy_fit(&options));
}

static size_t file_size(const char *path) {
    size_t size;
    free(toy_read_file(path, &size));
    return size;
}

static void checkpoints_do_not_grow_and_resume_exactly(void **state) {
    (void)state;
    fit("unbroken", 60);
    fit("run", 20);
    const size_t early = file_size("run/checkpoints/step-00000120.safetensors");
    fit("run", 60);
    assert_true(file_size("run/checkpoints/step-00000360.safetensors") < early + 300);
    toy_assert_same_results("run", "unbroken");

    /* From an older checkpoint, as after a kill, when metrics.jsonl is ahead. */
    assert_int_equal(unlink("run/checkpoints/step-00000360.safetensors"), 0);
    fit("run", 60);
    toy_assert_same_results("run", "unbroken");
}

static void losing_the_metrics_loses_neither_the_best_epoch_nor_the_rate(void **state) {
    (void)state;
    fit("unbroken", 45);
    fit("run", 30);
    assert_int_equal(truncate("run/metrics.jsonl", 500), 0);
    fit("run", 35);
    assert_int_equal(file_size("run/metrics.jsonl.damaged"), 500);
    assert_true(toy_file_holds("run/experiment.log", "lacks the run's earlier epochs"));
    assert_int_equal(unlink("run/metrics.jsonl"), 0);
    fit("run", 45);
    toy_assert_same_file("run/model.safetensors", "unbroken/model.safetensors");
    assert_int_equal(toy_count_files("run/checkpoints/step-00000006.safetensors"), 1);
}

/* By all threads, to any file. */
static long long bytes_written(void) {
    FILE *counts = fopen("/proc/self/io", "r");
    if (!counts) {
        print_message("this system does not count the bytes that a process writes\n");
        skip();
    }
    char text[512] = "";
    assert_true(fread(text, 1, sizeof text - 1, counts) > 0);
    fclose(counts);
    const char *line = strstr(text, "wchar:");
    assert_non_null(line);
    return strtoll(line + strlen("wchar:"), NULL, 10);
}

static long long bytes_of_run(const char *folder, int64_t epochs) {
    const long long before = bytes_written();
    fit(folder, epochs);
    return bytes_written() - before;
}

static void a_run_writes_bytes_in_proportion_to_its_epochs(void **state) {
    (void)state;
    const long long shorter = bytes_of_run("short", 50), longer = bytes_of_run("long", 200);
    print_message("%lld bytes in 50 epochs, %lld in 200\n", shorter, longer);
    assert_in_range(longer, 3 * shorter, 43 * shorter / 10);
}

static void a_checkpoint_copied_alone_resumes_to_the_same_weights(void **state) {
    (void)state;
    fit("unbroken", 45);
    fit("run", 30);
    assert_int_equal(mkdir("copy", 0777), 0);
    assert_int_equal(mkdir("copy/checkpoints", 0777), 0);
    toy_copy_file("run/checkpoints/step-00000180.safetensors",
                  "copy/checkpoints/step-00000180.safetensors");
    fit("copy", 45);
    assert_true(toy_file_holds("copy/experiment.log", "lacks the run's earlier epochs"));
    toy_assert_same_file("copy/model.safetensors", "unbroken/model.safetensors");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        toy_test(checkpoints_do_not_grow_and_resume_exactly),
        toy_test(losing_the_metrics_loses_neither_the_best_epoch_nor_the_rate),
        toy_test(a_run_writes_bytes_in_proportion_to_its_epochs),
        toy_test(a_checkpoint_copied_alone_resumes_to_the_same_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
