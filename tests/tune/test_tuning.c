/* The autotuner and its disk cache, with fake candidates that only report times and
 * fingerprints. */
#include "backend/tune/tune.h"
#include "base/memory.h"
#include "base/system/disk_cache.h"
#include "support/check.h"

#include <kiln/settings.h>

#include <glob.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct fake {
    kn_candidate candidate;
    double seconds; /* 0: it does not run */
    bool is_wrong;
    int trials;
} fake;

static char folder[64];

static int use_empty_cache(void **state) {
    (void)state;
    kn_set_autotune(true);
    return kn_set_cache_dir(folder) != KN_OK;
}

static int empty_cache(void **state) {
    use_empty_cache(state);
    kn_disk_cache_trim(0);
    return 0;
}

static bool run_fake(void *context, kn_candidate candidate, kn_trial *trial) {
    fake *it = context;
    while (it->candidate.family != candidate.family || it->candidate.rank != candidate.rank) it++;
    it->trials++;
    *trial = (kn_trial){it->seconds, it->is_wrong ? 8 : 7};
    return it->seconds > 0;
}

/* Ten times the family, plus the rank. */
static int choose(fake *fakes, int count, uint64_t problem, double budget) {
    kn_candidate candidates[8];
    for (int i = 0; i < count; i++) candidates[i] = fakes[i].candidate;
    const kn_candidate winner =
        kn_tune(&(kn_tuning){"a class", problem, candidates, count, run_fake, fakes, budget, 0});
    return 10 * winner.family + winner.rank;
}

#define CHOOSE(fakes) choose(fakes, KN_COUNT_OF(fakes), 1, 100)
#define FAKE(family, rank, seconds)                                                                \
    { {family, rank}, seconds, false, 0 }
#define BY_RULE (10 * KN_BY_RULE)

static void the_fastest_right_candidate_wins(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 0),    FAKE(1, 1, 6),
                    FAKE(1, 2, 5), FAKE(1, 3, 4.99), {{2, 0}, 1, true, 0}};
    assert_int_equal(CHOOSE(fakes), 12);
}

static void other_sizes_pay_for_a_library_s_planning(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 7), FAKE(0, 1, 8), FAKE(1, 1, 5)};
    const kn_candidate candidates[] = {{0, 0}, {1, 0}, {0, 1}, {1, 1}};
    kn_tuning tuning = {"a class", 1, candidates, 4, run_fake, fakes, 100, 2};
    assert_int_equal(kn_tune(&tuning).family, 1);
    tuning.problem++;
    assert_int_equal(kn_tune(&tuning).family, 0);
    assert_int_equal(kn_tune(&tuning).rank, 1);
}

static void a_choice_is_stored_and_never_revised(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 6), FAKE(1, 1, 5)};
    assert_true(kn_needs_tuning("a class"));
    assert_int_equal(CHOOSE(fakes), 11);
    assert_false(kn_needs_tuning("a class"));
    fakes[0].seconds = 1;
    assert_int_equal(CHOOSE(fakes), 11);
    assert_int_equal(choose(fakes, 3, 2, 100), 10);      /* another size of the class */
    assert_int_equal(choose(fakes, 2, 1, 100), BY_RULE); /* the winner is no longer offered */
    for (int i = 0; i < 3; i++) assert_int_equal(fakes[i].trials, 1);
    kn_disk_cache_trim(0);
    assert_int_equal(CHOOSE(fakes), 0);
}

static void hopeless_families_and_late_ranks_are_skipped(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 4), FAKE(1, 1, 3), FAKE(0, 1, 1)};
    assert_int_equal(CHOOSE(fakes), 11);
    assert_int_equal(fakes[3].trials, 0);
    kn_disk_cache_trim(0);
    assert_int_equal(choose(fakes, 4, 1, 0), 10);
    assert_int_equal(fakes[2].trials, 1);
}

static void a_failed_reference_is_stored_as_the_rule(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 0), FAKE(1, 0, 4)};
    assert_int_equal(CHOOSE(fakes), BY_RULE);
    fakes[0].seconds = 9;
    assert_int_equal(CHOOSE(fakes), BY_RULE);
    assert_int_equal(fakes[1].trials, 0);
}

static void nothing_is_timed_when_off_or_without_a_store(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 4)};
    assert_ok(kn_set_cache_dir(""));
    assert_int_equal(CHOOSE(fakes), BY_RULE);
    assert_ok(kn_set_cache_dir("/dev/null/cache"));
    assert_int_equal(CHOOSE(fakes), BY_RULE);
    assert_int_equal(fakes[0].trials, 0);
    assert_false(kn_needs_tuning("a class"));
    assert_ok(kn_set_cache_dir(folder));
    assert_int_equal(CHOOSE(fakes), 10);
    kn_set_autotune(false);
    assert_int_equal(CHOOSE(fakes), BY_RULE);
}

static void a_damaged_record_is_tuned_again(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 4)};
    kn_disk_cache_write("a class", "short", 5);
    assert_int_equal(CHOOSE(fakes), 10);
}

static void *choose_in_thread(void *fakes) {
    return choose(fakes, 2, 1, 100) == 10 ? fakes : NULL;
}

static void threads_tune_a_class_once(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 4)};
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        assert_int_equal(pthread_create(&threads[i], NULL, choose_in_thread, fakes), 0);
    for (int i = 0; i < 4; i++) {
        void *agreed = NULL;
        pthread_join(threads[i], &agreed);
        assert_non_null(agreed);
    }
    assert_int_equal(fakes[1].trials, 1);
}

/* As another process would, unknown to this one. */
static void delete_files(void) {
    char pattern[80];
    snprintf(pattern, sizeof pattern, "%s/*", folder);
    glob_t files;
    assert_int_equal(glob(pattern, 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) assert_int_equal(unlink(files.gl_pathv[i]), 0);
    globfree(&files);
}

static void a_known_class_needs_no_disk(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 4)};
    assert_int_equal(CHOOSE(fakes), 10);
    delete_files();
    assert_false(kn_needs_tuning("a class"));
    assert_int_equal(CHOOSE(fakes), 10);
    assert_int_equal(fakes[1].trials, 1);
}

static void each_folder_has_its_own_choices(void **state) {
    (void)state;
    char other[] = "/tmp/kiln-tuning-XXXXXX";
    assert_non_null(mkdtemp(other));
    fake first[] = {FAKE(0, 0, 9), FAKE(1, 0, 4)}, second[] = {FAKE(0, 0, 1), FAKE(1, 0, 4)};
    assert_ok(kn_set_cache_dir(NULL));
    assert_int_equal(setenv("KILN_CACHE_DIR", folder, 1), 0);
    assert_int_equal(CHOOSE(first), 10);
    assert_int_equal(setenv("KILN_CACHE_DIR", other, 1), 0);
    assert_int_equal(CHOOSE(second), 0);
    assert_ok(kn_set_cache_dir(folder));
    assert_int_equal(CHOOSE(second), 10);
    assert_ok(kn_set_cache_dir(other));
    kn_disk_cache_trim(0);
    assert_int_equal(rmdir(other), 0);
}

static void more_classes_than_are_remembered_keep_their_choices(void **state) {
    (void)state;
    const kn_candidate candidates[] = {{0, 0}, {1, 0}};
    fake fakes[] = {FAKE(0, 0, 2), FAKE(1, 0, 0)};
    const int classes = 2 * KN_REMEMBERED_CLASSES + 1;
    for (int i = 0; i < 2 * classes; i++) {
        const int family = i % classes % 2;
        char key[32];
        snprintf(key, sizeof key, "class %d", i % classes);
        fakes[1].seconds = family ? 1 : 3;
        const kn_tuning tuning = {key, 1, candidates, 2, run_fake, fakes, 100, 0};
        assert_int_equal(kn_tune(&tuning).family, family);
    }
    assert_int_equal(fakes[0].trials, classes);
}

static sem_t trial_started, trial_may_end;

static bool run_held_trial(void *context, kn_candidate candidate, kn_trial *trial) {
    (void)context, (void)candidate;
    sem_post(&trial_started);
    sem_wait(&trial_may_end);
    *trial = (kn_trial){1, 7};
    return true;
}

static void *tune_slowly(void *unused) {
    kn_tune(
        &(kn_tuning){"a slow class", 1, &(kn_candidate){0, 0}, 1, run_held_trial, NULL, 100, 0});
    return unused;
}

/* It hangs if they wait. */
static void questions_do_not_wait_for_a_tuning(void **state) {
    (void)state;
    fake fakes[] = {FAKE(0, 0, 9), FAKE(1, 0, 4)};
    assert_int_equal(CHOOSE(fakes), 10);
    sem_init(&trial_started, 0, 0);
    sem_init(&trial_may_end, 0, 0);
    pthread_t tuner;
    assert_int_equal(pthread_create(&tuner, NULL, tune_slowly, NULL), 0);
    sem_wait(&trial_started);
    const bool needs_known = kn_needs_tuning("a class"), needs_new = kn_needs_tuning("a new class");
    const int choice = CHOOSE(fakes);
    sem_post(&trial_may_end);
    pthread_join(tuner, NULL);
    assert_false(needs_known);
    assert_true(needs_new);
    assert_int_equal(choice, 10);
}

static void sizes_up_to_200_fall_into_15_classes(void **state) {
    (void)state;
    int classes = 0;
    for (int64_t size = 1; size <= 200; size++) classes += kn_size_class(size) == size;
    assert_int_equal(classes, 15);
    assert_int_equal(kn_size_class(191), 128);
    assert_int_equal(kn_size_class(3072), 3072);
}

#define cache_test(test) cmocka_unit_test_setup_teardown(test, use_empty_cache, empty_cache)

int main(void) {
    snprintf(folder, sizeof folder, "/tmp/kiln-tuning-XXXXXX");
    if (!mkdtemp(folder)) return 1;
    const struct CMUnitTest tests[] = {
        cache_test(the_fastest_right_candidate_wins),
        cache_test(a_choice_is_stored_and_never_revised),
        cache_test(hopeless_families_and_late_ranks_are_skipped),
        cache_test(a_failed_reference_is_stored_as_the_rule),
        cache_test(nothing_is_timed_when_off_or_without_a_store),
        cache_test(a_damaged_record_is_tuned_again),
        cache_test(other_sizes_pay_for_a_library_s_planning),
        cache_test(threads_tune_a_class_once),
        cache_test(a_known_class_needs_no_disk),
        cache_test(each_folder_has_its_own_choices),
        cache_test(more_classes_than_are_remembered_keep_their_choices),
        cache_test(questions_do_not_wait_for_a_tuning),
        cmocka_unit_test(sizes_up_to_200_fall_into_15_classes)};
    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(folder);
    return failures;
}
