/* A large parameter's initial value is made when something first needs it, with the bits that it
 * would have had at once. */
#include "support/check.h"

#include <kiln/kiln.h>
#include <math.h>

#if !defined(KN_WITHOUT_THREADS) && !defined(_WIN32)
#include <pthread.h>
#define HAS_THREADS
#endif

enum { SIDE = 256, WEIGHT_BYTES = SIDE * SIDE * 4, SEED = 5 };

static kn_device_stats stats(void) {
    kn_device_stats now;
    assert_ok(kn_sync());
    assert_ok(kn_device_get_stats(kn_default_device(), &now));
    return now;
}

static kn_module *new_layer(void) {
    kn_set_seed(SEED);
    return kn_linear_new(KN_ROOT, "layer", SIDE, SIDE, &(kn_linear_options){.no_bias = true});
}

static kn_tensor expected_weight(void) {
    kn_set_seed(SEED);
    return kn_random_uniform(KN_SHAPE(SIDE, SIDE), -1 / sqrt(SIDE), 1 / sqrt(SIDE), NULL);
}

/* NaN after an error. */
static double distance(kn_tensor a, kn_tensor b) {
    double most = NAN;
    kn_read_f64(kn_max_all(kn_abs(kn_sub(a, b))), &most, 1);
    return most;
}

static void a_weight_takes_memory_at_its_first_use(void **state) {
    (void)state;
    const uint64_t before = stats().live_bytes;
    kn_module *layer = new_layer();
    const kn_tensor weight = kn_module_variable(layer, "weight");
    kn_scope scope = kn_scope_open();
    assert_int_equal(kn_tensor_size(weight, 0), SIDE);
    kn_neg(weight);
    kn_scope_close(scope);
    scope = kn_scope_open();
    assert_ok(kn_eval(kn_ones(KN_SHAPE(3), NULL)));
    kn_scope_close(scope);
    assert_int_equal(stats().live_bytes, before);
    for (int use = 0; use < 2; use++) {
        scope = kn_scope_open();
        assert_true(distance(weight, expected_weight()) == 0);
        kn_scope_close(scope);
        assert_int_equal(stats().live_bytes, before + WEIGHT_BYTES);
    }
    kn_module_free(layer);
    assert_int_equal(stats().live_bytes, before);
}

static void an_initialiser_replaces_a_value_that_was_never_made(void **state) {
    (void)state;
    const uint64_t before = stats().live_bytes;
    kn_module *layer = new_layer();
    const kn_tensor weight = kn_module_variable(layer, "weight");
    kn_set_seed(9);
    assert_ok(kn_init_truncated_normal(weight, 0, 0.5, -1, 1));
    assert_int_equal(stats().live_bytes, before);

    const kn_scope scope = kn_scope_open();
    const kn_tensor eager = kn_variable_new(kn_zeros(KN_SHAPE(SIDE, SIDE), NULL), NULL);
    kn_set_seed(9);
    assert_ok(kn_init_truncated_normal(eager, 0, 0.5, -1, 1));
    assert_true(distance(weight, eager) == 0);
    assert_ok(kn_release(eager));
    kn_scope_close(scope);
    kn_module_free(layer);
}

static void what_was_recorded_before_an_initialiser_has_the_old_value(void **state) {
    (void)state;
    kn_module *layer = new_layer();
    const kn_tensor weight = kn_module_variable(layer, "weight");
    const kn_scope scope = kn_scope_open();
    const kn_tensor negated = kn_neg(weight);
    assert_ok(kn_init_constant(weight, 3));
    assert_true(distance(negated, kn_neg(expected_weight())) == 0);
    assert_true(distance(weight, kn_full(KN_SHAPE(1), 3, NULL)) == 0);
    kn_scope_close(scope);
    kn_module_free(layer);
}

static void a_first_step_updates_in_place_and_an_abandoned_one_changes_nothing(void **state) {
    (void)state;
    for (int commits = 0; commits < 2; commits++) {
        kn_module *layer = new_layer();
        const kn_tensor weight = kn_module_variable(layer, "weight");
        const uint64_t moved = stats().updates_moved;
        const kn_step step = kn_step_begin();
        assert_ok(kn_assign(weight, kn_mul_scalar(kn_detach(weight), 2)));
        if (commits)
            assert_ok(kn_step_end(step));
        else
            assert_ok(kn_step_cancel(step));
        assert_int_equal(stats().updates_moved, moved);
        const kn_scope scope = kn_scope_open();
        assert_true(distance(weight, kn_mul_scalar(expected_weight(), 1 + commits)) == 0);
        kn_scope_close(scope);
        kn_module_free(layer);
    }
}

static void a_value_that_finds_no_memory_can_be_made_later(void **state) {
    (void)state;
    kn_module *layer = new_layer();
    const kn_tensor weight = kn_module_variable(layer, "weight");
    const kn_scope scope = kn_scope_open();
    const kn_tensor sum = kn_sum_all(weight);
    kn_set_memory_limit((size_t)stats().live_bytes + WEIGHT_BYTES / 2);
    assert_int_equal(kn_eval(sum), KN_ERROR_MEMORY);
    assert_int_equal(kn_eval(sum), KN_ERROR_MEMORY);
    assert_null(new_layer());
    kn_set_memory_limit(0);
    assert_true(distance(weight, expected_weight()) == 0);
    kn_scope_close(scope);
    kn_module_free(layer);
}

#ifdef HAS_THREADS
typedef struct reader {
    kn_tensor weight;
    double distance;
} reader;

/* The weight is its initial value, or that negated. */
static void *read_weight(void *argument) {
    reader *self = argument;
    const kn_scope scope = kn_scope_open();
    self->distance = distance(kn_abs(self->weight), kn_abs(expected_weight()));
    kn_scope_close(scope);
    return NULL;
}

static void threads_race_for_the_first_use(void **state) {
    (void)state;
    const uint64_t before = stats().live_bytes;
    for (int round = 0; round < 12; round++) {
        kn_module *layer = new_layer();
        const kn_tensor weight = kn_module_variable(layer, "weight");
        reader readers[] = {{weight, 1}, {weight, 1}, {weight, 1}};
        pthread_t threads[3];
        for (int i = 0; i < 3; i++)
            assert_int_equal(pthread_create(&threads[i], NULL, read_weight, &readers[i]), 0);
        const kn_scope scope = kn_scope_open();
        if (round % 2) assert_ok(kn_assign(weight, kn_neg(weight)));
        assert_true(distance(weight, kn_mul_scalar(expected_weight(), round % 2 ? -1 : 1)) == 0);
        kn_scope_close(scope);
        for (int i = 0; i < 3; i++) pthread_join(threads[i], NULL);
        for (int i = 0; i < 3; i++) assert_true(readers[i].distance == 0);
        assert_int_equal(stats().live_bytes, before + WEIGHT_BYTES);
        kn_module_free(layer);
    }
}
#else
static void threads_race_for_the_first_use(void **state) {
    (void)state;
    print_message("This build has no POSIX threads.\n");
    skip();
}
#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_weight_takes_memory_at_its_first_use),
        cmocka_unit_test(an_initialiser_replaces_a_value_that_was_never_made),
        cmocka_unit_test(what_was_recorded_before_an_initialiser_has_the_old_value),
        cmocka_unit_test(a_first_step_updates_in_place_and_an_abandoned_one_changes_nothing),
        cmocka_unit_test(a_value_that_finds_no_memory_can_be_made_later),
        cmocka_unit_test(threads_race_for_the_first_use)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
