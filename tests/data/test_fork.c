/* A child that is forked while Kiln is at work on other threads works, or gets an error. */
#include "support/values.h"

#include <kiln/kiln.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { FORKS = 20, COUNT = 1 << 16, PATIENCE_SECONDS = 60 };

static atomic_bool stops;
static atomic_int updates;
static kn_tensor halves[2];

static void assert_in_child(bool (*works)(void *), void *argument) {
    const pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(PATIENCE_SECONDS);
        _exit(works(argument) ? 0 : 1);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

static void skip_under_sanitizers(void) {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    print_message("The sanitizers' own locks do not survive a fork beside busy threads\n");
    skip();
#endif
}

static bool count_up(void) {
    const kn_step step = kn_step_begin();
    for (int i = 0; i < 2; i++) kn_assign(halves[i], kn_add_scalar(halves[i], 1));
    return kn_step_end(step) == KN_OK;
}

static bool has_whole_weights(void) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor both = kn_cat(halves, 2, 0);
    float spread = 1;
    kn_read_f32(kn_sub(kn_max_all(both), kn_min_all(both)), &spread, 1);
    kn_scope_close(scope);
    return spread == 0;
}

static void *train(void *unused) {
    while (!stops && count_up()) updates++;
    return unused;
}

static void *serve(void *unused) {
    while (!stops && has_whole_weights()) continue;
    return unused;
}

static bool goes_on(void *unused) {
    (void)unused;
    return has_whole_weights() && count_up() && has_whole_weights();
}

static void test_beside_training_and_serving(void **state) {
    (void)state;
    skip_under_sanitizers();
    for (int i = 0; i < 2; i++) halves[i] = kn_variable_new(kn_zeros(KN_SHAPE(COUNT), NULL), NULL);
    pthread_t trainer, server;
    assert_int_equal(pthread_create(&trainer, NULL, train, NULL), 0);
    assert_int_equal(pthread_create(&server, NULL, serve, NULL), 0);
    for (int i = 0; i < FORKS; i++) {
        for (const int before = updates; updates == before;) usleep(100);
        assert_in_child(goes_on, NULL);
    }
    stops = true;
    pthread_join(trainer, NULL);
    pthread_join(server, NULL);
    for (int i = 0; i < 2; i++) kn_release(halves[i]);
}

static kn_status read_index(void *user, int64_t index, kn_item_random *random,
                            void *const *fields) {
    (void)user, (void)random;
    memcpy(fields[0], &index, sizeof index);
    return KN_OK;
}

static bool reads_on(void *loader) {
    kn_batch batch;
    bool is_right = true;
    for (int64_t i = 1; i < 50; i++)
        is_right &=
            kn_loader_next_host(loader, &batch) == KN_OK && *(const int64_t *)batch.arrays[0] == i;
    kn_loader_free(loader);
    return is_right;
}

static void test_with_a_loaders_workers(void **state) {
    (void)state;
    skip_under_sanitizers();
    kn_dataset *items = kn_dataset_from_callback(50, &(kn_field){.name = "index", .dtype = KN_I64},
                                                 1, read_index, NULL);
    kn_loader *loader = kn_loader_new(items, 1, &(kn_loader_options){.workers = 2});
    assert_ok(kn_loader_next_host(loader, &(kn_batch){0}));
    assert_in_child(reads_on, loader);
    assert_true(reads_on(loader));
    kn_dataset_free(items);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(test_beside_training_and_serving),
        scoped_test(test_with_a_loaders_workers),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
