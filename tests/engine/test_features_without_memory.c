/* A step that recomputes, is split to fit the binding size or is profiled may lack memory at any
 * allocation. It then changes nothing, and leaves no plan or mark behind that spoils the next one.
 */
#include "probe.h"
#include "support/values.h"

#include "base/memory.h"

enum { ROWS = 40, WIDTH = 8, COUNT = ROWS * WIDTH };

static const kn_custom_op *mixer;

static void mix(const kn_custom_call *call, kn_tensor *outputs) {
    outputs[0] = kn_mul(call->inputs[0], kn_softmax(call->inputs[0], -1));
}

static kn_status train(kn_tensor weight) {
    const kn_step step = kn_step_begin();
    const kn_scope scope = kn_scope_open_with(&(kn_scope_options){.recompute = true});
    const kn_tensor y = kn_scope_return(scope, kn_custom_apply(mixer, &weight, 1, NULL, 0));
    const kn_tensor loss = kn_mean_all(kn_matmul(y, kn_narrow(y, 0, 3, WIDTH)));
    kn_assign(weight, kn_sub(weight, kn_gradient(kn_backward(loss), weight)));
    return kn_step_end(step);
}

static void restart(kn_tensor weight, const float *start) {
    const kn_scope scope = kn_scope_open();
    assert_ok(kn_assign(weight, kn_from_f32(start, KN_SHAPE(ROWS, WIDTH), NULL)));
    assert_ok(kn_sync());
    kn_scope_close(scope);
}

static void assert_is(kn_tensor weight, const float *expected) {
    float seen[COUNT];
    assert_ok(kn_read_f32(weight, seen, COUNT));
    assert_memory_equal(seen, expected, sizeof seen);
}

static void fail_each_allocation(void) {
    float start[COUNT], end[COUNT];
    for (int i = 0; i < COUNT; i++) start[i] = (float)(i % 17) / 8;
    const kn_tensor weight = variable_of(KN_SHAPE(ROWS, WIDTH), 0, true);
    restart(weight, start);
    assert_ok(train(weight));
    assert_ok(kn_read_f32(weight, end, COUNT));
    const uint64_t live_bytes = counters().live_bytes;
    int failures = 0;
    for (bool has_passed_all = false; !has_passed_all; failures++) {
        restart(weight, start);
        assert_ok(kn_device_trim((kn_device){0}));
        const uint64_t before = kn_host_allocations();
        kn_fail_allocation_after(failures);
        const kn_status status = train(weight);
        kn_fail_allocation_after(-1);
        has_passed_all = kn_host_allocations() - before <= (uint64_t)failures;
        if (status != KN_OK) {
            assert_fails(status, KN_ERROR_MEMORY, "");
            assert_is(weight, start);
            assert_ok(train(weight));
        }
        assert_is(weight, end);
        assert_int_equal(counters().live_bytes, live_bytes);
    }
    assert_true(failures > 50);
    kn_release(weight);
}

static void above_the_binding_size(void **state) {
    (void)state;
    assert_ok(kn_set_max_binding_bytes(1024));
    fail_each_allocation();
    assert_ok(kn_set_max_binding_bytes(0));
}

static void with_profiling_and_nan_detection(void **state) {
    (void)state;
    kn_set_profiling(true);
    kn_set_nan_detection(true);
    fail_each_allocation();
    kn_set_profiling(false);
    kn_set_nan_detection(false);
}

int main(void) {
    kn_device cpu;
    if (kn_device_find("cpu", &cpu) != KN_OK || kn_set_default_device(cpu) != KN_OK) return 1;
    mixer = kn_custom_op_register("mixer", &(kn_custom_op_options){.forward = mix});
    const struct CMUnitTest tests[] = {cmocka_unit_test(above_the_binding_size),
                                       cmocka_unit_test(with_profiling_and_nan_detection)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
