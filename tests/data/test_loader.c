/* The order, the workers and the failures of a loader, on host arrays. */
#include "data_support.h"

#include "base/memory.h"

#include <math.h>
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

static const int worker_counts[] = {0, 1, 3};
static const kn_field number = {.name = "x", .dtype = KN_I64};

/* Takes over the data set. */
static kn_loader *loader_of(kn_dataset *dataset, int64_t batch_size, kn_loader_options options) {
    kn_loader *loader = kn_loader_new(dataset, batch_size, &options);
    kn_dataset_free(dataset);
    return loader;
}

/* The values of the next `count` items, which must end with a batch. */
static void take(kn_loader *loader, int64_t *values, int64_t count) {
    for (kn_batch batch; count > 0; count -= batch.size, values += batch.size) {
        assert_ok(kn_loader_next_host(loader, &batch));
        assert_in_range(batch.size, 1, count);
        memcpy(values, batch.arrays[0], (size_t)batch.size * sizeof *values);
    }
}

static void workers_do_not_change_the_batches(void **state) {
    (void)state;
    for (size_t w = 0; w < KN_COUNT_OF(worker_counts); w++) {
        kn_loader *loader =
            MADE(loader_of(counting(0, 10), 4, (kn_loader_options){.workers = worker_counts[w]}));
        assert_int_equal(kn_loader_batch_count(loader), 3);
        for (int64_t n = 0; n < 9; n++) {
            kn_batch batch;
            assert_ok(kn_loader_next_host(loader, &batch));
            assert_true(batch.position.epoch == n / 3 && batch.position.batch == n % 3);
            assert_int_equal(batch.size, n % 3 == 2 ? 2 : 4);
            usleep(200); /* A worker that wrote to this batch now would be seen. */
            for (int64_t i = 0; i < batch.size; i++) {
                assert_int_equal(((const int64_t *)batch.arrays[0])[i], n % 3 * 4 + i);
                assert_int_equal(batch.indices[i], n % 3 * 4 + i);
            }
        }
        kn_loader_free(loader);
    }
}

static void drop_last_leaves_whole_batches(void **state) {
    (void)state;
    kn_loader *loader = MADE(loader_of(counting(0, 5), 2, (kn_loader_options){.drop_last = true}));
    assert_int_equal(kn_loader_batch_count(loader), 2);
    assert_int_equal(kn_loader_item_count(loader), 4);
    int64_t values[6];
    take(loader, values, 6);
    assert_memory_equal(values, ((int64_t[]){0, 1, 2, 3, 0, 1}), sizeof values);
    kn_loader_free(loader);
}

static void each_epoch_is_a_new_permutation(void **state) {
    (void)state;
    const int64_t lengths[] = {1, 2, 63, 64, 65, 257, 1000};
    for (size_t n = 0; n < KN_COUNT_OF(lengths); n++) {
        const int64_t length = lengths[n];
        kn_loader *loader = loader_of(counting(0, length), 7, (kn_loader_options){.shuffle = true});
        int64_t order[2][1000] = {0}, seen[1000] = {0}, unmoved = 0;
        for (int epoch = 0; epoch < 2; epoch++) {
            take(loader, order[epoch], length);
            for (int64_t i = 0; i < length; i++) assert_int_equal(seen[order[epoch][i]]++, epoch);
        }
        for (int64_t i = 0; i < length; i++) unmoved += order[0][i] == order[1][i];
        assert_true(unmoved < 8);
        kn_loader_free(loader);
    }
}

static void every_order_is_equally_likely(void **state) {
    (void)state;
    enum { ORDERS = 24, EXPECTED = 300 };
    kn_loader *loader = loader_of(counting(0, 4), 4, (kn_loader_options){.shuffle = true});
    int counts[64] = {0}, orders = 0;
    for (int epoch = 0; epoch < ORDERS * EXPECTED; epoch++) {
        int64_t order[4];
        take(loader, order, 4);
        orders += counts[order[0] * 16 + order[1] * 4 + order[2]]++ == 0;
    }
    double chi_square = 0;
    for (int i = 0; i < 64; i++)
        chi_square += counts[i] ? pow(counts[i] - EXPECTED, 2) / EXPECTED : 0;
    assert_int_equal(orders, ORDERS);
    assert_true(chi_square < 49.7); /* The 99.9th percentile at 23 degrees of freedom. */
    kn_loader_free(loader);
}

/* The index in the low digits, a draw in the high ones, at an uneven pace. */
static kn_status noisy(void *user, int64_t index, kn_item_random *random, void *const *fields) {
    (void)user;
    if (index % 7 == 0) usleep(100);
    *(int64_t *)fields[0] = kn_item_integer(random, 1000000000) * 100 + index;
    return KN_OK;
}

static kn_loader *noisy_loader(int64_t batch_size, int workers, uint64_t seed) {
    return loader_of(kn_dataset_from_callback(22, &number, 1, noisy, NULL), batch_size,
                     (kn_loader_options){.shuffle = true, .seed = seed, .workers = workers});
}

static void items_depend_on_seed_epoch_and_position_alone(void **state) {
    (void)state;
    int64_t expected[66], values[66];
    kn_loader *loader = noisy_loader(1, 0, 5);
    take(loader, expected, 66);
    kn_loader_free(loader);
    for (int i = 0; i < 66; i++) {
        for (int j = 0; j < i; j++) assert_int_not_equal(expected[i] / 100, expected[j] / 100);
    }
    for (size_t w = 0; w < KN_COUNT_OF(worker_counts); w++) {
        loader = noisy_loader(4, worker_counts[w], 5);
        take(loader, values, 66);
        assert_memory_equal(values, expected, sizeof values);
        for (int64_t n = 0; n < 21; n++) {
            const kn_loader_position to = {n * 5 % 3, n % 7};
            const int64_t start = to.epoch * 22 + KN_MIN(to.batch * 4, 22);
            if (start == 66) continue;
            assert_ok(kn_loader_seek(loader, to));
            assert_int_equal(kn_loader_tell(loader).epoch, start / 22);
            const int64_t size = to.batch == 5 ? 2 : 4;
            take(loader, values, size);
            assert_memory_equal(values, expected + start, (size_t)size * sizeof *values);
        }
        assert_fails(kn_loader_seek(loader, (kn_loader_position){0, 7}), KN_ERROR_INDEX, "has 6");
        kn_loader_free(loader);
    }
    loader = noisy_loader(4, 0, 6);
    take(loader, values, 22);
    assert_memory_not_equal(values, expected, 22 * sizeof *values);
    kn_loader_free(loader);
}

static void weights_set_the_frequencies(void **state) {
    (void)state;
    const double weights[] = {0, 1, 0, 3, 4, 0};
    static int64_t values[2][8000];
    for (int run = 0; run < 2; run++) {
        const kn_loader_options options = {.weights = weights, .samples = 8000, .workers = 2 * run};
        kn_loader *loader = MADE(loader_of(counting(0, 6), 100, options));
        assert_int_equal(kn_loader_batch_count(loader), 80);
        take(loader, values[run], 8000);
        kn_loader_free(loader);
    }
    assert_memory_equal(values[0], values[1], sizeof values[0]);
    double counts[6] = {0};
    for (int i = 0; i < 8000; i++) counts[values[0][i]]++;
    for (int i = 0; i < 6; i++) assert_close(counts[i], 1000 * weights[i], 0.1);
}

static kn_status unreliable(void *user, int64_t index, kn_item_random *random,
                            void *const *fields) {
    (void)random;
    *(int64_t *)fields[0] = index;
    if (index < 5 || !atomic_load((atomic_bool *)user)) return KN_OK;
    return kn_fail(KN_ERROR_IO, "disk %d is gone", (int)index);
}

static void an_error_reaches_the_caller_at_its_batch(void **state) {
    (void)state;
    for (size_t w = 0; w < KN_COUNT_OF(worker_counts); w++) {
        atomic_bool broken = true;
        const kn_item_callback_options options = {.user = &broken};
        kn_loader *loader =
            loader_of(kn_dataset_from_callback(12, &number, 1, unreliable, &options), 2,
                      (kn_loader_options){.workers = worker_counts[w]});
        int64_t values[4];
        take(loader, values, 4);
        for (int attempt = 0; attempt < 2; attempt++) {
            kn_batch batch;
            assert_fails(kn_loader_next_host(loader, &batch), KN_ERROR_IO,
                         "item 5: disk 5 is gone");
            assert_int_equal(batch.size, 0);
            assert_int_equal(kn_loader_tell(loader).batch, 2);
        }
        atomic_store(&broken, false);
        take(loader, values, 4);
        assert_memory_equal(values, ((int64_t[]){4, 5, 6, 7}), sizeof values);
        atomic_store(&broken, true);
        kn_loader_free(loader);
    }
}

static bool is_blocked(int signal_number) {
    sigset_t mask;
    pthread_sigmask(SIG_BLOCK, NULL, &mask);
    return sigismember(&mask, signal_number);
}

static kn_status report_mask(void *user, int64_t index, kn_item_random *random,
                             void *const *fields) {
    (void)index;
    (void)random;
    atomic_fetch_add((atomic_int *)user, 1);
    *(int64_t *)fields[0] = is_blocked(SIGINT) && is_blocked(SIGTERM) && is_blocked(SIGWINCH) &&
                            is_blocked(SIGTSTP) && !is_blocked(SIGSEGV);
    return KN_OK;
}

static void workers_block_signals_and_read_a_bounded_way_ahead(void **state) {
    (void)state;
    atomic_int reads = 0;
    const kn_item_callback_options options = {.user = &reads};
    kn_loader *loader = loader_of(kn_dataset_from_callback(2, &number, 1, report_mask, &options), 1,
                                  (kn_loader_options){.workers = 2, .prefetch = 5});
    int64_t blocked;
    take(loader, &blocked, 1);
    assert_true(blocked);
    assert_false(is_blocked(SIGINT));
    for (int waits = 0; waits < 10000 && atomic_load(&reads) < 6; waits++) usleep(1000);
    usleep(5000);
    assert_int_equal(atomic_load(&reads), 6);
    kn_loader_free(loader);
}

static void epochs_allocate_nothing(void **state) {
    (void)state;
    kn_dataset *dataset =
        kn_dataset_cast(kn_dataset_normalize(counting(0, 10), "x", NULL), "x", KN_I64);
    kn_loader *loader = loader_of(dataset, 4, (kn_loader_options){.shuffle = true, .workers = 2});
    const uint64_t before = kn_host_allocations();
    int64_t values[10];
    for (int epoch = 0; epoch < 50; epoch++) {
        take(loader, values, 10);
        if (epoch % 2) assert_ok(kn_loader_seek(loader, (kn_loader_position){0, 0}));
    }
    assert_int_equal(kn_host_allocations(), before);
    kn_loader_free(loader);
}

static void bad_options_are_named(void **state) {
    (void)state;
    const struct {
        int64_t length, batch_size;
        kn_loader_options options;
        const char *words;
    } cases[] = {
        {0, 1, {0}, "empty"},
        {2, 0, {0}, "batch size 0"},
        {2, 3, {.drop_last = true}, "2 items give no batch of 3"},
        {2, 1, {.workers = -1}, "workers must be"},
        {2, 1, {.samples = 5}, "goes with weights"},
        {2, 1, {.weights = (double[]){1, NAN}}, "weight 1 is nan"},
        {2, 1, {.weights = (double[]){0, 0}}, "add up to 0"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        assert_refused(
            loader_of(counting(0, cases[i].length), cases[i].batch_size, cases[i].options),
            KN_ERROR_ARGUMENT, cases[i].words);
    }
    kn_batch batch;
    assert_fails(kn_loader_next_host(NULL, &batch), KN_ERROR_ARGUMENT, "loader is NULL");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(workers_do_not_change_the_batches),
        cmocka_unit_test(drop_last_leaves_whole_batches),
        cmocka_unit_test(each_epoch_is_a_new_permutation),
        cmocka_unit_test(every_order_is_equally_likely),
        cmocka_unit_test(items_depend_on_seed_epoch_and_position_alone),
        cmocka_unit_test(weights_set_the_frequencies),
        cmocka_unit_test(an_error_reaches_the_caller_at_its_batch),
        cmocka_unit_test(workers_block_signals_and_read_a_bounded_way_ahead),
        cmocka_unit_test(epochs_allocate_nothing),
        cmocka_unit_test(bad_options_are_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
