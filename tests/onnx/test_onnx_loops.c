/* Plans do not grow with a loop's length, and sizes that depend on data compile nothing new. */
#include "onnx/fixture.h"
#include "support/default_device.h"

static uint64_t plans_compiled(void) {
    const kn_device_stats now = default_device_stats();
    return now.plans_built - now.plans_from_templates;
}

static kn_module *load(const char *path) {
    kn_module *model = kn_onnx_load(KN_ROOT, "model", path, NULL);
    assert_ok(kn_module_status(model));
    return model;
}

static kn_tensor sum_of_outputs(const kn_module *model, kn_tensor x) {
    kn_named_tensor outputs[MAX_PORTS] = {0};
    const size_t count = kn_onnx_info_of(model)->output_count;
    kn_onnx_forward(model, &(kn_named_tensor){.tensor = x}, 1, outputs, count);
    kn_tensor sum = kn_zeros((kn_shape){0}, NULL);
    for (size_t i = 0; i < count; i++)
        sum = kn_add(sum, kn_sum_all(kn_cast(outputs[i].tensor, KN_F32)));
    return sum;
}

static kn_tensor sequence_of(int64_t steps) {
    const kn_tensor x = kn_random_uniform(KN_SHAPE(steps, 2, 3), -1, 1, NULL);
    assert_ok(kn_eval(x));
    return x;
}

static void run_at(const kn_module *model, int64_t steps) {
    const kn_scope scope = kn_scope_open();
    assert_ok(kn_eval(sum_of_outputs(model, sequence_of(steps))));
    kn_scope_close(scope);
}

/* What the plan cache holds after one run, with its gradient if it `trains`. */
static uint64_t plan_bytes_for(const kn_module *model, int64_t steps, bool trains) {
    const kn_scope scope = kn_scope_open();
    const kn_tensor x = sequence_of(steps);
    assert_ok(kn_device_trim(kn_default_device()));
    if (trains) {
        const kn_step step = kn_step_begin();
        const kn_tensor taped = kn_mul_scalar(x, 2);
        assert_ok(kn_eval(kn_grad(sum_of_outputs(model, taped), taped)));
        assert_ok(kn_step_end(step));
    } else {
        assert_ok(kn_eval(sum_of_outputs(model, x)));
    }
    kn_scope_close(scope);
    return default_device_stats().plan_bytes;
}

static void plans_do_not_grow(void **state) {
    skip_if_kernels_compile();
    kn_module *model = load(*state);
    for (int trains = 0; trains < 2; trains++) {
        const uint64_t few = plan_bytes_for(model, 10, trains);
        assert_in_range(plan_bytes_for(model, 1000, trains), 1, few + few / 4);
    }
    for (int64_t steps = 101; steps < 107; steps += 2) run_at(model, steps);
    const uint64_t compiled = plans_compiled();
    for (int64_t steps = 107; steps < 111; steps++) run_at(model, steps);
    assert_int_equal(plans_compiled(), compiled);
    kn_module_free(model);
}

static void an_unrolled_loop_leaves_no_error(void **state) {
    (void)state;
    skip_if_kernels_compile();
    kn_module *model = load(MODELS "smooth_unrolled_loops.onnx");
    kn_fail(KN_ERROR_IO, "earlier");
    const kn_step step = kn_step_begin();
    assert_ok(kn_eval(sum_of_outputs(model, sequence_of(12))));
    assert_ok(kn_step_end(step));
    assert_string_equal(kn_error_message(), "earlier");
    kn_module_free(model);
}

static void an_unrolled_loop_keeps_a_steps_failure(void **state) {
    (void)state;
    kn_module *model = load(MODELS "smooth_unrolled_loops.onnx");
    const kn_tensor x = sequence_of(12);
    const kn_step step = kn_step_begin();
    kn_tensor_fail(KN_ERROR_IO, "earlier");
    assert_ok(kn_tensor_status(sum_of_outputs(model, x)));
    assert_fails(kn_step_end(step), KN_ERROR_IO, "earlier");
    kn_module_free(model);
}

static void recurrences_run_under_autocast(void **state) {
    (void)state;
    skip_if_kernels_compile();
    kn_module *model = load(MODELS "planned_variants.onnx");
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.autocast = KN_BF16});
    assert_ok(kn_eval(sum_of_outputs(model, sequence_of(12))));
    kn_scope_close(scope);
    kn_module_free(model);
}

static void run_with_positives(const kn_module *model, int count) {
    float numbers[64];
    for (int i = 0; i < 64; i++) numbers[i] = (float)(count - i) - 0.5F;
    const kn_scope scope = kn_scope_open();
    assert_ok(kn_eval(sum_of_outputs(model, kn_from_f32(numbers, KN_SHAPE(64), NULL))));
    kn_scope_close(scope);
}

static void a_new_count_compiles_nothing(void **state) {
    (void)state;
    skip_if_kernels_compile();
    kn_module *model = load(MODELS "counted_by_data.onnx");
    for (int count = 19; count < 27; count += 2) run_with_positives(model, count);
    const uint64_t compiled = plans_compiled();
    for (int count = 27; count < 31; count++) run_with_positives(model, count);
    assert_int_equal(plans_compiled(), compiled);
    kn_module_free(model);
}

#define PLANNED(name)                                                                              \
    {                                                                                              \
        name, plans_do_not_grow, .initial_state = (char[]) {                                       \
            MODELS name ".onnx"                                                                    \
        }                                                                                          \
    }

int main(void) {
    const struct CMUnitTest tests[] = {
        PLANNED("smooth_planned_lstm"),
        PLANNED("planned_variants"),
        PLANNED("smooth_planned_scan"),
        PLANNED("smooth_planned_loop"),
        PLANNED("smooth_planned_nest"),
        scoped_test(an_unrolled_loop_leaves_no_error),
        scoped_test(an_unrolled_loop_keeps_a_steps_failure),
        scoped_test(recurrences_run_under_autocast),
        scoped_test(a_new_count_compiles_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
