/* The random programs must reach every op, and notice small faults planted in the ops they call. */
#include "random/other_sizes.h"
#include "support/check.h"
#include "support/default_device.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SEEDS = 400 };

static program current;

static bool uses(const op *row) {
    for (int i = 0; i < current.count; i++)
        if (current.instructions[i].op == row) return true;
    return false;
}

static void test_the_usual_seeds_reach_every_op(void **state) {
    (void)state;
    enum { MAX_ROWS = 128 };
    static bool is_reached[FAMILY_COUNT][MAX_ROWS];
    bool has_statement[DO_GRADIENT + 1] = {0};
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        generate_program(seed, &current);
        for (int i = 0; i < current.count; i++)
            has_statement[current.instructions[i].statement] = true;
        for (int family = 0; family < FAMILY_COUNT; family++)
            for (int row = 0; op_families[family][row].name; row++) {
                assert_true(row < MAX_ROWS);
                is_reached[family][row] |= uses(&op_families[family][row]);
            }
    }
    for (int kind = 0; kind <= DO_GRADIENT; kind++) assert_true(has_statement[kind]);
    for (int family = 0; family < FAMILY_COUNT; family++)
        for (int row = 0; op_families[family][row].name; row++)
            if (!is_reached[family][row])
                fail_msg("no program has %s", op_families[family][row].name);
}

static void plant(const op *row, kn_tensor (*run)(const call *)) {
    static op faulty;
    faulty = *row;
    faulty.run = run;
    for (int i = 0; i < current.count; i++)
        if (current.instructions[i].op == row) current.instructions[i].op = &faulty;
}

/* Runs programs with `run` in place of the op's own function until one fails with these words. */
static void assert_noticed(const char *name, kn_tensor (*run)(const call *), const char *words) {
    const op *row = op_named(name);
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        generate_program(seed, &current);
        verdict result = {0};
        if (!uses(row)) continue;
        assert_true(check_program(&current, &result));
        plant(row, run);
        if (!check_program(&current, &result) && strstr(result.message, words)) return;
    }
    fail_msg("no program noticed the fault in %s", name);
}

static kn_tensor approximate_gelu(const call *c) {
    return kn_gelu_tanh(c->t[0]);
}

static void test_a_close_approximation_is_noticed(void **state) {
    (void)state;
    assert_noticed("gelu", approximate_gelu, "element");
}

/* The right value with a gradient that is 0.1% short. */
static kn_tensor tanh_with_weak_gradient(const call *c) {
    const kn_tensor y = kn_tanh(c->t[0]), fixed = kn_detach(y);
    return kn_add(fixed, kn_mul_scalar(kn_sub(y, fixed), 0.999));
}

static void test_a_wrong_gradient_is_noticed(void **state) {
    (void)state;
    assert_noticed("tanh", tanh_with_weak_gradient, "element");
}

/* The right value and gradient, with no second derivative. */
static kn_tensor sin_without_curvature(const call *c) {
    const kn_tensor fixed = kn_detach(c->t[0]);
    if (!is_float(kn_tensor_dtype(fixed))) return kn_sin(fixed);
    return kn_add(kn_sin(fixed), kn_mul(kn_cos(fixed), kn_sub(c->t[0], fixed)));
}

static void test_a_wrong_second_derivative_is_noticed(void **state) {
    (void)state;
    assert_noticed("sin", sin_without_curvature, "element");
}

static kn_tensor narrow_at_first_offset(const call *c) {
    return kn_narrow(c->t[0], c->in->axis, c->in->offsets[0], c->in->ints[0]);
}

static void test_an_offset_stuck_in_a_plan_is_noticed(void **state) {
    (void)state;
    assert_noticed("narrow", narrow_at_first_offset, "run 2");
}

static kn_tensor leaked;

static kn_tensor leaking_relu(const call *c) {
    const kn_tensor y = kn_relu(c->t[0]);
    if (kn_is_absent(leaked) && kn_tensor_count(y) > 0) leaked = kn_keep(y);
    return y;
}

static void test_a_leak_is_noticed(void **state) {
    (void)state;
    assert_noticed("relu", leaking_relu, "live bytes");
    assert_ok(kn_release(leaked));
}

/* The same, for a fault that the program does not show at its own sizes. */
static void assert_noticed_at_other_sizes(const char *name, kn_tensor (*run)(const call *),
                                          const char *words) {
    const op *row = op_named(name);
    for (uint64_t seed = 0; seed < SEEDS; seed++) {
        generate_program(seed, &current);
        if (!uses(row)) continue;
        plant(row, run);
        size_verdict result = {0};
        if (!check_program(&current, &result.runs) || check_other_sizes(&current, seed, &result))
            continue;
        free(result.failed);
        if (strstr(result.runs.message, words)) return;
    }
    fail_msg("no other size showed the fault in %s", name);
}

/* One rounding off, which the reference allows, unless the plan cache is empty. */
static kn_tensor sin_that_minds_the_cache(const call *c) {
    kn_device_stats stats;
    assert_ok(kn_device_get_stats((kn_device){0}, &stats));
    return kn_mul_scalar(kn_sin(c->t[0]), stats.plan_bytes ? 1 + 0x1p-23 : 1);
}

static void test_a_last_bit_that_differs_from_a_fresh_compile_is_noticed(void **state) {
    (void)state;
    assert_noticed_at_other_sizes("sin", sin_that_minds_the_cache, "fresh compile");
}

static kn_tensor sum_wrong_when_empty(const call *c) {
    const kn_tensor sum = kn_sum_all(c->t[0]);
    return c->x[0].count == 0 ? kn_ones_like(sum) : sum;
}

static kn_tensor sum_wrong_for_one_element(const call *c) {
    const kn_tensor sum = kn_sum_all(c->t[0]);
    return c->x[0].count == 1 ? kn_ones_like(sum) : sum;
}

static kn_tensor transpose_skipped_when_square(const call *c) {
    const kn_tensor result = kn_transpose(c->t[0], (int)c->in->ints[0], (int)c->in->ints[1]);
    return kn_shape_equal(kn_tensor_shape(result), c->x[0].shape) ? c->t[0] : result;
}

static void test_faults_at_0_at_1_and_at_equal_extents_are_noticed(void **state) {
    (void)state;
    assert_noticed_at_other_sizes("sum_all", sum_wrong_when_empty, "element");
    assert_noticed_at_other_sizes("sum_all", sum_wrong_for_one_element, "element");
    assert_noticed_at_other_sizes("transpose", transpose_skipped_when_square, "element");
}

/* These check the harness, not a device, and the CPU compiles nothing. */
static int use_cpu(void **state) {
    (void)state;
    kn_device cpu;
    printf("These tests run on the CPU, whatever the default device is.\n");
    return kn_device_find("cpu", &cpu) != KN_OK || kn_set_default_device(cpu) != KN_OK;
}

static int free_tape(void **state) {
    (void)state;
    tape_free();
    return 0;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_the_usual_seeds_reach_every_op),
        cmocka_unit_test(test_a_close_approximation_is_noticed),
        cmocka_unit_test(test_a_wrong_gradient_is_noticed),
        cmocka_unit_test(test_a_wrong_second_derivative_is_noticed),
        cmocka_unit_test(test_an_offset_stuck_in_a_plan_is_noticed),
        cmocka_unit_test(test_a_leak_is_noticed),
        cmocka_unit_test(test_a_last_bit_that_differs_from_a_fresh_compile_is_noticed),
        cmocka_unit_test(test_faults_at_0_at_1_and_at_equal_extents_are_noticed),
    };
    return cmocka_run_group_tests(tests, use_cpu, free_tape);
}
