/* kn_scan with modules, optimizers and random draws, without steps, and what it costs to plan. */
#include "scan_rig.h"
#include "support/default_device.h"
#include "support/values.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { STEPS = 3, BATCH = 2, WIDTH = 4 };

static void assert_same(kn_tensor actual, kn_tensor expected, double tolerance) {
    assert_true(kn_shape_equal(kn_tensor_shape(actual), kn_tensor_shape(expected)));
    double *seen = read_all(actual), *right = read_all(expected);
    for (int64_t i = 0; i < kn_tensor_count(expected); i++)
        assert_close(seen[i], right[i], tolerance);
    free(seen);
    free(right);
}

/* An item is a sequence of its own for the LSTM. */
static void layers_step(void *model, kn_tensor *states, const kn_tensor *items,
                        kn_tensor *outputs) {
    const kn_recurrent_result inner =
        kn_recurrent_forward(kn_module_child(model, "lstm"), kn_add(items[0], states[0]), NULL);
    states[0] = kn_forward(kn_module_child(model, "head"), kn_select(inner.state.cell, 0, 0));
    outputs[0] = inner.output;
}

static kn_module *trained_layers(scanner scan, int updates) {
    kn_set_seed(5);
    kn_module *model = kn_module_new(KN_ROOT, "model", "Layers");
    kn_lstm_new(model, "lstm", WIDTH, WIDTH, NULL);
    kn_linear_new(model, "head", WIDTH, WIDTH, NULL);
    kn_optimizer *optimizer =
        kn_sgd_new(model, &(kn_sgd_options){.learning_rate = 0.05, .momentum = 0.5});
    for (int i = 0; i < updates; i++) {
        const kn_step step = kn_step_begin();
        const kn_tensor sequence = fixed_noise(KN_F32, KN_SHAPE(STEPS, 2, BATCH, WIDTH), i);
        kn_tensor last = kn_zeros(KN_SHAPE(BATCH, WIDTH), NULL), stack;
        scan(layers_step, model, &(kn_scan_tensors){&last, 1, &sequence, 1, &stack, 1}, NULL);
        kn_optimizer_step(optimizer, kn_backward(kn_add(kn_sum_all(stack), kn_sum_all(last))));
        assert_ok(kn_step_end(step));
    }
    kn_optimizer_free(optimizer);
    return model;
}

static void an_optimizer_trains_layers_in_the_body(void **state) {
    (void)state;
    static const char *const names[] = {"lstm.weight_ih_l0", "lstm.weight_hh_l0", "lstm.bias_hh_l0",
                                        "head.weight", "head.bias"};
    kn_module *untrained = trained_layers(plain_scan, 0);
    kn_module *plain = trained_layers(plain_scan, 3), *scanned = trained_layers(kn_scan, 3);
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const kn_tensor weight = kn_module_variable(scanned, names[i]);
        assert_same(weight, kn_module_variable(plain, names[i]), 1e-4);
        const kn_tensor change = kn_sub(weight, kn_module_variable(untrained, names[i]));
        assert_true(value_of(kn_max_all(kn_abs(change))) > 1e-2);
    }
    kn_module_free(untrained);
    kn_module_free(plain);
    kn_module_free(scanned);
}

static void dense_step(void *weight, kn_tensor *states, const kn_tensor *items,
                       kn_tensor *outputs) {
    const kn_tensor mixed = kn_matmul(states[0], *(const kn_tensor *)weight);
    outputs[0] = states[0] = kn_tanh(kn_add(mixed, items[0]));
}

/* `x` is the first state, the sequence and the weight. */
static kn_tensor dense_loss(kn_tensor x[3]) {
    kn_tensor last = x[0], stack;
    kn_scan(dense_step, &x[2], &(kn_scan_tensors){&last, 1, &x[1], 1, &stack, 1}, NULL);
    return kn_add(kn_sum_all(kn_sin(stack)), kn_sum_all(last));
}

static void make_dense_inputs(int64_t steps, int seed, kn_tensor x[3]) {
    x[0] = fixed_noise(KN_F32, KN_SHAPE(BATCH, WIDTH), seed);
    x[1] = fixed_noise(KN_F32, KN_SHAPE(steps, BATCH, WIDTH), seed + 1);
    x[2] = fixed_noise(KN_F32, KN_SHAPE(WIDTH, WIDTH), seed + 2);
}

static void gradients_match_finite_differences(void **state) {
    (void)state;
    const double epsilon = 3e-3;
    const kn_step step = kn_step_begin();
    kn_tensor x[3], directions[3];
    make_dense_inputs(STEPS, 0, x);
    make_dense_inputs(STEPS, 10, directions);
    for (int i = 0; i < 3; i++) {
        const kn_tensor at = x[i];
        const double slope =
            value_of(kn_sum_all(kn_mul(kn_grad(dense_loss(x), at), directions[i])));
        double difference = 0;
        for (int sign = -1; sign <= 1; sign += 2) {
            x[i] = kn_add(at, kn_mul_scalar(directions[i], sign * epsilon));
            difference += sign * value_of(dense_loss(x));
        }
        x[i] = at;
        assert_true(fabs(slope) > 0.05);
        assert_close(slope, difference / (2 * epsilon), 3e-3);
    }
    assert_ok(kn_step_end(step));
}

static void without_steps_the_states_stay(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    kn_tensor x[3];
    make_dense_inputs(0, 0, x);
    const kn_tensor sequence = kn_transpose(x[1], 0, 1);
    kn_tensor last = x[0], stack;
    assert_ok(kn_scan(dense_step, &x[2], &(kn_scan_tensors){&last, 1, &sequence, 1, &stack, 1},
                      &(kn_scan_options){.axis = -2}));
    assert_true(kn_shape_equal(kn_tensor_shape(stack), KN_SHAPE(BATCH, 0, WIDTH)));
    assert_same(last, x[0], 0);
    const kn_tensor loss = kn_add(kn_sum_all(last), kn_sum_all(stack));
    assert_filled(kn_grad(loss, x[0]), (size_t)BATCH * WIDTH, 1);
    assert_filled(kn_grad_or_zeros(loss, x[2]), (size_t)WIDTH * WIDTH, 0);
    assert_ok(kn_step_end(step));
}

static void dropout_step(void *user, kn_tensor *states, const kn_tensor *items,
                         kn_tensor *outputs) {
    (void)states;
    outputs[0] = kn_dropout(user ? *(const kn_tensor *)user : items[0], 0.5);
}

static void dropout_rows_step(void *user, kn_tensor *states, const kn_tensor *items,
                              kn_tensor *outputs) {
    (void)states;
    kn_scan(dropout_step, user, &(kn_scan_tensors){NULL, 0, items, 1, outputs, 1}, NULL);
}

enum { MASK = 64 };

static void assert_masks_differ(kn_tensor masks) {
    double *values = read_all(masks);
    for (int64_t row = 0; row < kn_tensor_count(masks); row += MASK) {
        for (int64_t other = 0; other < row; other += MASK)
            assert_memory_not_equal(values + row, values + other, MASK * sizeof *values);
    }
    free(values);
}

/* Of ones, so each output is its own derivative. */
static void check_dropout(kn_scan_body body, kn_shape shape, bool is_captured, bool recompute) {
    const kn_step step = kn_step_begin();
    const kn_tensor sequence = kn_ones(shape, NULL);
    kn_tensor row = kn_ones(KN_SHAPE(MASK), NULL), masks;
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.recompute = recompute});
    kn_scan(body, is_captured ? &row : NULL, &(kn_scan_tensors){NULL, 0, &sequence, 1, &masks, 1},
            &(kn_scan_options){.reverse = recompute});
    masks = kn_scope_return(scope, masks);
    const kn_tensor gradient = kn_grad(masks, is_captured ? row : sequence);
    assert_same(gradient, is_captured ? kn_sum(masks, KN_AXES(0), NULL) : masks, 0);
    assert_masks_differ(masks);
    assert_ok(kn_step_end(step));
}

static void each_step_drops_others_and_the_gradient_the_same(void **state) {
    (void)state;
    check_dropout(dropout_step, KN_SHAPE(STEPS, MASK), false, false);
    check_dropout(dropout_step, KN_SHAPE(STEPS, MASK), true, true);
    check_dropout(dropout_rows_step, KN_SHAPE(STEPS, 2, MASK), false, true);
}

static void dropout_in_an_unrolled_scan(void **state) {
    (void)state;
    assert_ok(kn_set_max_binding_bytes(1024));
    check_dropout(dropout_step, KN_SHAPE(6, MASK), false, false);
    check_dropout(dropout_rows_step, KN_SHAPE(2, 5, MASK), false, true);
}

/* Descends on the square of the distance to the item, with a gradient taken in the body. */
static void descent_step(void *user, kn_tensor *states, const kn_tensor *items,
                         kn_tensor *outputs) {
    (void)user, (void)outputs;
    const kn_tensor slope = kn_grad(kn_square(kn_sub(states[0], items[0])), states[0]);
    states[0] = kn_sub(states[0], kn_mul_scalar(slope, 0.25));
}

static void the_body_may_take_a_gradient(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor sequence = VECTOR(8, 4, 2);
    kn_tensor last = kn_zeros(KN_SCALAR_SHAPE, NULL);
    assert_ok(
        kn_scan(descent_step, NULL, &(kn_scan_tensors){&last, 1, &sequence, 1, NULL, 0}, NULL));
    assert_holds(kn_grad(last, sequence), 0, 0.125, 0.25, 0.5);
    assert_holds(last, 0, 3);
    assert_ok(kn_step_end(step));
}

/* Each step reads the whole sequence, so the outputs must not overwrite it. */
static void total_step(void *sequence, kn_tensor *states, const kn_tensor *items,
                       kn_tensor *outputs) {
    states[0] = kn_add(states[0], items[0]);
    outputs[0] = kn_sum_all(kn_mul(*(const kn_tensor *)sequence, items[0]));
}

static void results_may_replace_the_variables_that_they_came_from(void **state) {
    (void)state;
    kn_tensor total = variable_of(KN_SCALAR_SHAPE, 1, false);
    kn_tensor sequence = kn_variable_new(VECTOR(1, 2, 3), NULL);
    for (int i = 0; i < 2; i++) {
        const kn_step step = kn_step_begin();
        kn_tensor last = total, stack;
        kn_scan(total_step, &sequence, &(kn_scan_tensors){&last, 1, &sequence, 1, &stack, 1}, NULL);
        kn_assign(total, last);
        kn_assign(sequence, stack);
        assert_ok(kn_step_end(step));
    }
    assert_holds(total, 0, 43);
    assert_holds(sequence, 0, 216, 432, 648);
    kn_release(total);
    kn_release(sequence);
}

static uint64_t plan_bytes_for(int64_t steps) {
    assert_ok(kn_device_trim((kn_device){0}));
    const kn_step step = kn_step_begin();
    kn_tensor x[3];
    make_dense_inputs(steps, 0, x);
    x[2] = kn_mul_scalar(x[2], 0.25);
    assert_ok(kn_eval(kn_grad(dense_loss(x), x[2])));
    assert_ok(kn_step_end(step));
    return counters().plan_bytes;
}

static void a_plan_does_not_grow_with_the_steps(void **state) {
    (void)state;
    const uint64_t bytes = plan_bytes_for(10);
    assert_true(bytes > 0);
    /* WebGPU keeps the arguments of each trip: 256 bytes for each kernel, on either side. */
    const bool keeps_arguments = strstr(kn_device_name(kn_default_device()), "webgpu");
    assert_in_range(plan_bytes_for(1000), bytes, bytes + (keeps_arguments ? 1000 * 16384 : 0));
    if (default_device_compiles()) return;
    /* So the counter does see a body that is recorded for each step. */
    assert_ok(kn_set_max_binding_bytes(1024));
    assert_true(plan_bytes_for(100) > 5 * bytes);
}

static int restore_binding_size(void **state) {
    (void)state;
    return kn_set_max_binding_bytes(0) != KN_OK;
}

int main(void) {
    const struct CMUnitTest tests[] = {
        scoped_test(an_optimizer_trains_layers_in_the_body),
        cmocka_unit_test(gradients_match_finite_differences),
        cmocka_unit_test(without_steps_the_states_stay),
        cmocka_unit_test(each_step_drops_others_and_the_gradient_the_same),
        cmocka_unit_test_teardown(dropout_in_an_unrolled_scan, restore_binding_size),
        scoped_test(results_may_replace_the_variables_that_they_came_from),
        cmocka_unit_test(the_body_may_take_a_gradient),
        cmocka_unit_test_teardown(a_plan_does_not_grow_with_the_steps, restore_binding_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
