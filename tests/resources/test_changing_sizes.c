/* New sizes cost no compile, and the plan cache grows neither with their number nor with a length.
 */
#include "engine/probe.h"

static void train_on(const kn_module *model, kn_optimizer *optimizer, kn_shape shape) {
    const kn_step step = kn_step_begin();
    const kn_tensor y = kn_forward(model, kn_random_uniform(shape, -1, 1, NULL));
    kn_optimizer_step(optimizer, kn_backward(kn_mean_all(kn_square(y))));
    assert_ok(kn_step_end(step));
}

static uint64_t compiles(void) {
    const kn_device_stats stats = counters();
    return stats.plans_built - stats.plans_from_templates;
}

static void new_sizes_come_from_a_template(void **state) {
    (void)state;
    kn_module *model = small_network();
    kn_optimizer *optimizer = kn_adam_new(model, NULL);
    for (int64_t rows = 40; rows < 44; rows++) train_on(model, optimizer, KN_SHAPE(rows, 16));
    const uint64_t compiled = compiles(), from_templates = counters().plans_from_templates;
    for (int64_t rows = 44; rows < 94; rows++) train_on(model, optimizer, KN_SHAPE(rows, 16));
    assert_int_equal(compiles(), compiled);
    assert_int_equal(counters().plans_from_templates - from_templates, 50);
    kn_optimizer_free(optimizer);
    kn_module_free(model);
}

/* Adam takes slices of one tensor for each parameter. */
static void a_model_of_many_parameters_has_a_template(void **state) {
    (void)state;
    kn_module *model = kn_sequential_new(KN_ROOT, "model");
    for (int i = 0; i < 400; i++) kn_linear_new(model, NULL, 4, 4, NULL);
    kn_optimizer *optimizer = kn_adam_new(model, NULL);
    for (int64_t rows = 40; rows < 44; rows++) train_on(model, optimizer, KN_SHAPE(rows, 4));
    const uint64_t compiled = compiles();
    for (int64_t rows = 44; rows < 48; rows++) train_on(model, optimizer, KN_SHAPE(rows, 4));
    assert_int_equal(compiles(), compiled);
    kn_optimizer_free(optimizer);
    kn_module_free(model);
}

enum { EXPERTS = 12 };

/* Expert i multiplies its own tokens by i; all tokens are 1, so the sum is known. */
static void route(const int64_t counts[EXPERTS]) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor tokens = kn_ones(KN_SHAPE(64, 3), NULL);
    assert_ok(kn_eval(tokens));
    kn_tensor sum = kn_zeros_like(tokens);
    double expected = 0;
    for (int i = 0; i < EXPERTS; i++) {
        const kn_tensor rows = kn_random_integers(KN_SHAPE(counts[i]), 0, 64, NULL);
        const kn_tensor chosen = kn_index_select(tokens, 0, rows);
        sum = kn_index_add(sum, 0, rows, kn_mul_scalar(kn_relu(chosen), i));
        expected += 3.0 * i * (double)counts[i];
    }
    assert_close(value_of(kn_sum_all(sum)), expected, 0);
    kn_scope_close(scope);
}

/* Few steps have no two experts of the same size, and few have the same two as another step. */
static void sizes_that_are_equal_by_chance_need_no_compile(void **state) {
    (void)state;
    uint64_t compiled = 0, random = 1;
    for (int step = 0; step < 60; step++) {
        if (step == 20) compiled = compiles();
        int64_t counts[EXPERTS];
        for (int i = 0; i < EXPERTS; i++) {
            random = random * 6364136223846793005U + 1442695040888963407U;
            /* Neighbours differ, or they would fuse. */
            counts[i] = 10 + 2 * (int64_t)(random >> 60) + i % 2;
        }
        route(counts);
    }
    assert_in_range(compiles() - compiled, 0, 2);
}

static void request(const kn_module *model, int64_t batch, int64_t length) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = kn_random_uniform(KN_SHAPE(batch, length, 16), -1, 1, NULL);
    assert_ok(kn_eval(kn_forward(model, x)));
    kn_scope_close(scope);
}

static void five_thousand_shapes_leave_memory_flat(void **state) {
    (void)state;
    kn_module *model = small_network();
    assert_ok(kn_device_trim((kn_device){0}));
    request(model, 50, 100);
    const uint64_t largest = counters().reserved_bytes, compiled = compiles();
    uint64_t halfway = 0;
    for (int64_t i = 0; i < 5000; i++) {
        request(model, i % 50 + 1, i / 50 + 1);
        if (i == 2500) halfway = counters().plan_bytes;
    }
    assert_in_range(counters().plan_bytes, 1, halfway + halfway / 16);
    assert_in_range(counters().reserved_bytes, 1, 2 * largest);
    assert_in_range(compiles() - compiled, 1, 50);
    kn_module_free(model);
}

/* The cache holds 2,048 plans. */
static void a_cycle_that_is_too_long_still_finds_most_plans(void **state) {
    (void)state;
    enum { SHAPES = 2400 };
    kn_module *model = small_network();
    assert_ok(kn_device_trim((kn_device){0}));
    uint64_t built = 0;
    for (int64_t i = 0; i < 3 * SHAPES; i++) {
        if (i == 2 * SHAPES) built = counters().plans_built;
        request(model, i % 50 + 1, i % SHAPES / 50 + 1);
    }
    assert_in_range(counters().plans_built - built, SHAPES - 2048, SHAPES / 2);
    kn_module_free(model);
}

/* Forgets the plans of what has been set up. */
static void empty_plan_cache(void) {
    assert_ok(kn_sync());
    assert_ok(kn_device_trim((kn_device){0}));
}

static uint64_t plan_bytes_of_gru(int64_t length) {
    kn_module *gru = kn_gru_new(KN_ROOT, "gru", 3, 4, NULL);
    kn_optimizer *optimizer = kn_sgd_new(gru, NULL);
    empty_plan_cache();
    train_on(gru, optimizer, KN_SHAPE(length, 2, 3));
    kn_optimizer_free(optimizer);
    kn_module_free(gru);
    return counters().plan_bytes;
}

static uint64_t plan_bytes_of_ctc(int64_t length) {
    const kn_tensor logits = stored_noise(KN_SHAPE(length, 2, 5));
    const kn_tensor targets = kn_from_i64((int64_t[]){1, 2, 3, 4, 4, 1}, KN_SHAPE(2, 3), NULL);
    const kn_tensor frames = kn_from_i64((int64_t[]){length, length - 1}, KN_SHAPE(2), NULL);
    const kn_tensor labels = kn_from_i64((int64_t[]){3, 2}, KN_SHAPE(2), NULL);
    empty_plan_cache();
    const kn_step step = kn_step_begin();
    const kn_tensor loss = kn_ctc_loss(kn_log_softmax(logits, 2), targets, frames, labels, NULL);
    const kn_tensor gradient = kn_keep(kn_grad(loss, logits));
    assert_ok(kn_step_end(step));
    kn_release(gradient);
    return counters().plan_bytes;
}

static void a_recurrences_plan_does_not_depend_on_the_length(void **state) {
    (void)state;
    assert_true(plan_bytes_of_gru(30) > 0);
    assert_int_equal(plan_bytes_of_gru(300), plan_bytes_of_gru(30));
    assert_int_equal(plan_bytes_of_ctc(300), plan_bytes_of_ctc(30));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cpu_test(new_sizes_come_from_a_template),
        cpu_test(a_model_of_many_parameters_has_a_template),
        cpu_test(sizes_that_are_equal_by_chance_need_no_compile),
        cpu_test(five_thousand_shapes_leave_memory_flat),
        cpu_test(a_cycle_that_is_too_long_still_finds_most_plans),
        cpu_test(a_recurrences_plan_does_not_depend_on_the_length),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
