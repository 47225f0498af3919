/* Runs of many epochs, whose checkpoints hold only the recent part of the history. */
#include "learner/toy_run.h"

#include <stdlib.h>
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

int main(void) {
    const struct CMUnitTest tests[] = {
        toy_test(checkpoints_do_not_grow_and_resume_exactly),
        toy_test(losing_the_metrics_loses_neither_the_best_epoch_nor_the_rate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
