/* What fusion, the memory plan and the plan cache promise, in kernels and bytes. */
#include "probe.h"

#include "base/memory.h"
#include "tensor/context.h"

#include <string.h>

static uint64_t kernels_for(kn_tensor x) {
    const uint64_t before = counters().kernels;
    assert_ok(kn_eval(x));
    return counters().kernels - before;
}

static void gelu_op_by_op_is_one_kernel_with_one_result(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = stored_noise(KN_SHAPE(4096));
    const kn_tensor cubic = kn_add(x, kn_mul(kn_mul(kn_mul_scalar(x, 0.044715), x), x));
    const kn_tensor y = kn_mul(kn_mul_scalar(x, 0.5),
                               kn_add_scalar(kn_tanh(kn_mul_scalar(cubic, 0.7978845608)), 1));
    const uint64_t before = counters().live_bytes;
    assert_int_equal(kernels_for(y), 1);
    assert_int_equal(counters().live_bytes - before, 4096 * sizeof(float));
    assert_int_equal(kernels_for(kn_gelu(x)), 1);
    assert_close(value_of(kn_max_all(kn_abs(kn_sub(y, kn_gelu_tanh(x))))), 0, 1e-6);
    kn_scope_close(scope);
}

static void products_take_their_bias_and_activation(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor bias = stored_noise(KN_SHAPE(7));
    assert_int_equal(kernels_for(kn_relu(kn_linear(stored_noise(KN_SHAPE(2, 5, 9)),
                                                   stored_noise(KN_SHAPE(7, 9)), bias))),
                     1);
    const kn_tensor image = stored_noise(KN_SHAPE(2, 1, 9, 9)),
                    weight = stored_noise(KN_SHAPE(7, 1, 3, 3));
    assert_int_equal(kernels_for(kn_relu(kn_conv2d(image, weight, bias, NULL))), 1);
    kn_scope_close(scope);
}

static void rows_and_views_need_no_kernels_of_their_own(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = stored_noise(KN_SHAPE(12, 50));
    assert_int_equal(kernels_for(kn_softmax(x, 1)), 1);
    assert_int_equal(kernels_for(kn_argmax(x, 1, NULL)), 1);
    const kn_tensor view =
        kn_slice(kn_transpose(kn_reshape(x, KN_SHAPE(12, 5, 10)), 0, 2), 0, 8, 0, -3);
    assert_int_equal(kernels_for(kn_exp(view)), 1);
    assert_int_equal(kernels_for(kn_reshape(x, KN_SHAPE(600))), 0);
    kn_scope_close(scope);
}

static void messages_along_edges_are_never_stored(void **state) {
    (void)state;
    enum { NODES = 50, EDGES = 4000, WIDTH = 24 };
    static int64_t from[EDGES], to[EDGES];
    static float x[NODES][WIDTH], sums[NODES][WIDTH], expected[NODES][WIDTH];
    const kn_tensor nodes = stored_noise(KN_SHAPE(NODES, WIDTH));
    assert_ok(kn_read_f32(nodes, *x, (size_t)NODES * WIDTH));
    memcpy(expected, x, sizeof x);
    for (int64_t i = 0; i < EDGES; i++) {
        from[i] = i * i % NODES;
        to[i] = i * 7 % (NODES - 1);
        for (int j = 0; j < WIDTH; j++) expected[to[i]][j] += x[from[i]][j];
    }
    const kn_tensor sources = kn_from_i64(from, KN_SHAPE(EDGES), NULL),
                    targets = kn_from_i64(to, KN_SHAPE(EDGES), NULL);
    const kn_scope scope = kn_scope_open();
    const kn_tensor y =
        kn_scope_return(scope, kn_index_add(nodes, 0, targets, kn_index_select(nodes, 0, sources)));
    assert_int_equal(kernels_for(y), 1);
    assert_ok(kn_read_f32(y, *sums, (size_t)NODES * WIDTH));
    assert_memory_equal(sums, expected, sizeof sums);
}

static void the_gradient_of_padding_is_one_slice(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor x = stored_noise(KN_SHAPE(6, 7)), upstream = stored_noise(KN_SHAPE(9, 11));
    const kn_tensor y = kn_pad(kn_pad(x, 1, 3, 1, NULL), 0, 1, 2, NULL);
    const kn_tensor gradient = kn_grad(kn_sum_all(kn_mul(y, upstream)), x);
    assert_in_range(kernels_for(gradient), 1, 2); /* the product, and its inside */
    const kn_tensor inside = kn_narrow(kn_narrow(upstream, 1, 3, 7), 0, 1, 6);
    assert_close(value_of(kn_max_all(kn_abs(kn_sub(gradient, inside)))), 0, 0);
    assert_ok(kn_step_end(step));
}

static void a_value_is_stored_when_a_second_submission_needs_it(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor middle = kn_exp(stored_noise(KN_SHAPE(64)));
    assert_int_equal(kernels_for(kn_sin(middle)), 1);
    assert_int_equal(kernels_for(kn_cos(middle)), 1);
    assert_int_equal(kernels_for(middle), 0);
    kn_scope_close(scope);
}

static uint64_t forward_attention_kernels(void) {
    static kn_kernel_profile rows[64];
    uint64_t runs = 0;
    for (size_t i = KN_MIN(kn_profile_read(rows, 64), 64); i-- > 0;) {
        const bool is_costly =
            strstr(rows[i].kernel, "attention") || strstr(rows[i].kernel, "matmul");
        if (is_costly && strncmp(rows[i].origin, "kn_scaled", 9) == 0) runs += rows[i].runs;
    }
    return runs;
}

static void backward_after_a_read_uses_what_the_read_stored(void **state) {
    (void)state;
    kn_set_profiling(true);
    const kn_step step = kn_step_begin();
    const kn_tensor x = stored_noise(KN_SHAPE(1, 2, 9, 8));
    const kn_tensor loss = kn_sum_all(kn_scaled_dot_product_attention(x, x, x, NULL));
    assert_ok(kn_eval(loss));
    const uint64_t forward = forward_attention_kernels();
    assert_ok(kn_eval(kn_grad(loss, x)));
    assert_ok(kn_step_end(step));
    kn_set_profiling(false);
    assert_in_range(forward, 1, 2);
    assert_int_equal(forward_attention_kernels(), forward);
}

static void a_weight_that_is_only_read_is_reordered_once(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor values = stored_noise(KN_SHAPE(5, 4, 3, 3)),
                    weight = kn_variable_new(values, NULL);
    const kn_tensor image = kn_permute(stored_noise(KN_SHAPE(2, 9, 9, 4)), KN_AXES(0, 3, 1, 2));
    const kn_tensor first = kn_conv2d(image, weight, KN_ABSENT, NULL);
    assert_in_range(kernels_for(first), 1, 2);
    const kn_tensor second = kn_conv2d(image, weight, KN_ABSENT, NULL);
    assert_int_equal(kernels_for(second), 1);
    assert_close(value_of(kn_max_all(kn_abs(kn_sub(first, second)))), 0, 0);
    assert_close(value_of(kn_max_all(kn_abs(kn_sub(weight, values)))), 0, 0);
    kn_release(weight);
    kn_scope_close(scope);
}

static void a_wide_sum_splits_to_fit_the_bindings(void **state) {
    (void)state;
    for (int bindings = 4; bindings <= 8; bindings += 4) {
        assert_ok(kn_set_max_bindings(bindings));
        const kn_scope scope = kn_scope_open();
        kn_tensor sum = kn_zeros(KN_SHAPE(4), NULL);
        for (int i = 1; i <= 102; i++) {
            const float term = (float)i;
            sum = kn_add(sum, kn_from_f32((float[]){term, term, term, term}, KN_SHAPE(4), NULL));
        }
        const uint64_t least = (uint64_t)(101 / (bindings - 2));
        assert_in_range(kernels_for(sum), least, least + 2);
        assert_close(value_of(kn_mean_all(sum)), 5253, 0);
        kn_scope_close(scope);
    }
    assert_fails(kn_set_max_bindings(3), KN_ERROR_ARGUMENT, "too few");
    assert_ok(kn_set_max_bindings(0));
}

static void a_repeated_step_builds_allocates_and_copies_nothing(void **state) {
    (void)state;
    kn_module *model = small_network();
    kn_optimizer *adam = kn_adam_new(model, NULL);
    for (int i = 0; i < 3; i++) assert_ok(train_small_network(model, adam));
    const kn_device_stats before = counters();
    const uint64_t host_before = kn_host_allocations();
    for (int i = 1; i <= 10; i++) {
        assert_ok(kn_optimizer_set_learning_rate(adam, 0.01 / i));
        assert_ok(train_small_network(model, adam));
    }
    const kn_device_stats after = counters();
    if (strcmp(kn_device_name((kn_device){0}), "cpu") == 0)
        assert_int_equal(kn_host_allocations(), host_before);
    assert_int_equal(after.submissions - before.submissions, 10);
    assert_int_equal(after.plans_built, before.plans_built);
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.updates_moved, before.updates_moved);
    /* Four parameters with two moments each, and the step counts. */
    assert_int_equal(after.updates_in_place - before.updates_in_place, 10 * 13);
    kn_optimizer_free(adam);
    kn_module_free(model);
}

static void slice_offsets_and_scalars_are_inputs_of_a_plan(void **state) {
    (void)state;
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = kn_arange(0, 100, 1, &(kn_tensor_options){.dtype = KN_F32});
    assert_ok(kn_eval(x));
    const uint64_t before = counters().plans_built;
    for (int i = 0; i < 20; i++)
        assert_close(value_of(kn_mul_scalar(kn_sum_all(kn_narrow(x, 0, i, 2)), i)), (2 * i + 1) * i,
                     0);
    assert_int_equal(counters().plans_built - before, 1);
    kn_scope_close(scope);
}

static void a_long_chain_holds_about_two_activations(void **state) {
    (void)state;
    kn_module *model = kn_sequential_new(KN_ROOT, "chain");
    for (int i = 0; i < 50; i++) {
        kn_linear_new(model, NULL, 32, 32, NULL);
        kn_activation_new(model, NULL, kn_relu);
    }
    const kn_scope scope = kn_scope_open();
    const uint64_t activation = sizeof(float) * 8192 * 32;
    const kn_tensor x = stored_noise(KN_SHAPE(8192, 32));
    assert_ok(kn_device_reset_peak((kn_device){0}));
    const uint64_t before = counters().live_bytes;
    assert_int_equal(kernels_for(kn_forward(model, x)), 50);
    /* Two in turns, the result, and the back end's workspace. */
    assert_in_range(counters().peak_bytes - before, 2 * activation, 4 * activation);
    kn_scope_close(scope);
    kn_module_free(model);
}

static void a_carried_state_retains_no_earlier_step(void **state) {
    (void)state;
    const kn_tensor weight = variable_of(KN_SHAPE(8, 8), 0.1, true);
    kn_tensor carried = kn_keep(weight);
    uint64_t bytes = 0;
    for (int i = 0; i < 50; i++) {
        const kn_step step = kn_step_begin();
        const kn_tensor next = kn_tanh(kn_matmul(carried, weight));
        kn_assign(weight, kn_sub(weight, kn_mul_scalar(kn_grad(next, weight), 0.01)));
        kn_release(carried);
        carried = kn_keep(next);
        assert_ok(kn_step_end(step));
        if (i == 2) bytes = counters().live_bytes;
        if (i > 2) assert_int_equal(counters().live_bytes, bytes);
        assert_int_equal(kn_current_context()->graph.live_nodes, 0);
    }
    kn_release(carried);
    kn_release(weight);
}

static void reading_a_parameter_again_and_again_leaks_nothing(void **state) {
    (void)state;
    const kn_tensor weight = variable_of(KN_SHAPE(16), -2, true);
    const uint64_t bytes = counters().live_bytes;
    for (int i = 0; i < 1000; i++) {
        const kn_scope scope = kn_scope_open();
        assert_close(value_of(kn_max_all(kn_abs(weight))), 2, 0);
        kn_scope_close(scope);
    }
    assert_int_equal(counters().live_bytes, bytes);
    assert_int_equal(kn_current_context()->graph.live_nodes, 0);
    kn_release(weight);
}

static void products_into_one_weight_become_one_product(void **state) {
    (void)state;
    enum { USES = 12 };
    const kn_tensor weight = variable_of(KN_SHAPE(4, 6), 0.5, true);
    const kn_step step = kn_step_begin();
    kn_tensor loss = kn_zeros(KN_SCALAR_SHAPE, NULL);
    const kn_tensor x = kn_ones(KN_SHAPE(USES, 3, 6), NULL);
    assert_ok(kn_eval(x));
    for (int i = 0; i < USES; i++)
        loss = kn_add(loss, kn_sum_all(kn_linear(kn_select(x, 0, i), weight, KN_ABSENT)));
    const kn_tensor gradient = kn_grad(loss, weight);
    /* Two concatenations and the product. */
    assert_in_range(kernels_for(gradient), 1, 3);
    assert_close(value_of(kn_mean_all(gradient)), 3 * USES, 1e-6);
    assert_ok(kn_step_end(step));
    kn_release(weight);
}

static void a_narrow_product_is_stored_narrow(void **state) {
    (void)state;
    /* Other devices may widen what they store. */
    if (strcmp(kn_device_name(kn_default_device()), "cpu") != 0) skip();
    enum { ROWS = 2048 };
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = kn_cast(stored_noise(KN_SHAPE(ROWS, 2)), KN_BF16);
    const kn_scope inner = kn_scope_open();
    const kn_tensor products = kn_cast(kn_matmul(x, kn_transpose(x, 0, 1)), KN_F32);
    const kn_tensor sums = kn_scope_return(inner, kn_sum(products, KN_AXES(1), NULL));
    assert_ok(kn_device_reset_peak(kn_default_device()));
    assert_ok(kn_eval(sums));
    assert_in_range(counters().peak_bytes - counters().live_bytes, 1, 3 * ROWS * ROWS);

    /* Also where only an assign reads it, as with a weight's gradient. */
    const kn_tensor weight = kn_variable_new(kn_zeros(KN_SHAPE(ROWS, ROWS), NULL), NULL);
    const kn_step step = kn_step_begin();
    const kn_tensor change = kn_cast(kn_matmul(x, kn_transpose(x, 0, 1)), KN_F32);
    assert_ok(kn_assign(weight, kn_add(weight, change)));
    assert_ok(kn_device_reset_peak(kn_default_device()));
    assert_ok(kn_step_end(step));
    assert_in_range(counters().peak_bytes - counters().live_bytes, 1, 3 * ROWS * ROWS);
    kn_release(weight);
    kn_scope_close(scope);
}

static void stacked_gradients_return_in_their_first_order(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor x = stored_noise(KN_SHAPE(6, 5)), weight = stored_noise(KN_SHAPE(8, 5));
    const kn_tensor parts =
        kn_transpose(kn_reshape(kn_linear(x, weight, KN_ABSENT), KN_SHAPE(6, 2, 4)), 0, 1);
    const kn_tensor gradient =
        kn_grad(kn_sum_all(kn_mul(kn_select(parts, 0, 0), kn_select(parts, 0, 1))), x);
    assert_int_equal(kernels_for(gradient), 3);
    assert_ok(kn_step_end(step));
}

static void a_very_deep_graph_needs_no_deep_stack(void **state) {
    (void)state;
    const kn_step step = kn_step_begin();
    const kn_tensor x = kn_from_f32((float[]){0, 0}, KN_SHAPE(2), NULL);
    kn_tensor y = x;
    for (int i = 0; i < 20000; i++) y = kn_add_scalar(y, 1);
    assert_close(value_of(kn_sum_all(kn_grad(y, x))), 2, 0);
    assert_close(value_of(kn_mean_all(y)), 20000, 0);
    assert_ok(kn_step_end(step));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gelu_op_by_op_is_one_kernel_with_one_result),
        cmocka_unit_test(products_take_their_bias_and_activation),
        cmocka_unit_test(rows_and_views_need_no_kernels_of_their_own),
        cpu_test(messages_along_edges_are_never_stored),
        cmocka_unit_test(the_gradient_of_padding_is_one_slice),
        cmocka_unit_test(a_value_is_stored_when_a_second_submission_needs_it),
        cmocka_unit_test(backward_after_a_read_uses_what_the_read_stored),
        cmocka_unit_test(a_weight_that_is_only_read_is_reordered_once),
        cmocka_unit_test(a_wide_sum_splits_to_fit_the_bindings),
        cmocka_unit_test(a_repeated_step_builds_allocates_and_copies_nothing),
        cmocka_unit_test(slice_offsets_and_scalars_are_inputs_of_a_plan),
        cmocka_unit_test(a_long_chain_holds_about_two_activations),
        cmocka_unit_test(a_carried_state_retains_no_earlier_step),
        cmocka_unit_test(reading_a_parameter_again_and_again_leaks_nothing),
        cmocka_unit_test(products_into_one_weight_become_one_product),
        cmocka_unit_test(a_narrow_product_is_stored_narrow),
        cmocka_unit_test(stacked_gradients_return_in_their_first_order),
        cmocka_unit_test(a_very_deep_graph_needs_no_deep_stack),
    };
    return cmocka_run_group_tests(tests, with_fusion, NULL);
}
