/* The CPU's pooling and resizing kernels against the ops that they stand for, with the image and
 * the gradient in every order in memory. */
#include "support/check.h"

#include <kiln/kiln.h>
#include <string.h>

enum { LAYERS = 7, ORDERS = 24, MAX_COUNT = 2 * 11 * 13 * 17 };

static kn_tensor layer(int which, kn_tensor x) {
    const kn_max_pool_options sliding = {{2, 1}, {1, 1}, {1, 2}, true};
    switch (which) {
    case 0: return kn_max_pool2d(x, KN_SHAPE(3), &sliding);
    case 1: {
        const kn_indexed found = kn_adaptive_max_pool2d_with_indices(x, 4, 3);
        return kn_add(found.values, kn_cast(found.indices, KN_F32));
    }
    case 2:
        return kn_avg_pool2d(
            x, KN_SHAPE(3, 2),
            &(kn_avg_pool_options){.stride = {2, 3}, .padding = {1, 1}, .ceil_mode = true});
    case 3: return kn_adaptive_avg_pool2d(x, 13, 4);
    default:
        return kn_interpolate(x,
                              &(kn_interpolate_options){.size = {which == 4 ? 13 : 4, 17},
                                                        .mode = which == 5 ? KN_INTERPOLATE_CUBIC
                                                                           : KN_INTERPOLATE_LINEAR,
                                                        .antialias = which == 6});
    }
}

/* Values with many ties, stored in one of the orders of four axes. */
static kn_tensor stored_in(int order, kn_shape shape) {
    static float values[MAX_COUNT];
    for (int64_t i = 0; i < kn_shape_count(shape); i++) values[i] = (float)(i * i % 23) - 11;
    const int swaps[] = {order % 4, 1 + order / 4 % 3, 2 + order / 12};
    for (int axis = 0; axis < 3; axis++) {
        const int64_t size = shape.dims[axis];
        shape.dims[axis] = shape.dims[swaps[axis]];
        shape.dims[swaps[axis]] = size;
    }
    kn_tensor x = kn_from_f32(values, shape, NULL);
    for (int axis = 2; axis >= 0; axis--) x = kn_transpose(x, axis, swaps[axis]);
    return x;
}

static size_t run(int which, int order, int64_t channels, bool fuses, float *results) {
    kn_set_fusion(fuses);
    const kn_scope scope = kn_scope_open();
    const kn_tensor offset = kn_variable_new(kn_zeros(KN_SHAPE(2, channels, 9, 10), NULL),
                                             &(kn_variable_options){.trainable = true});
    const kn_tensor y = layer(which, stored_in(order, kn_tensor_shape(offset)));
    const kn_step step = kn_step_begin();
    const kn_tensor x = stored_in(order, kn_tensor_shape(offset));
    const kn_tensor shifted = layer(which, kn_add(x, offset));
    const kn_tensor weights = stored_in((5 * order + which) % ORDERS, kn_tensor_shape(y));
    const kn_tensor gradient =
        kn_gradient(kn_backward(kn_sum_all(kn_mul(shifted, weights))), offset);
    const size_t first = (size_t)kn_tensor_count(y), second = (size_t)kn_tensor_count(x);
    assert_ok(kn_read_f32(y, results, first));
    assert_ok(kn_read_f32(gradient, results + first, second));
    assert_ok(kn_step_end(step));
    assert_ok(kn_release(offset));
    kn_scope_close(scope);
    return first + second;
}

static bool has_run(const char *kernel) {
    static kn_kernel_profile rows[400];
    const size_t capacity = sizeof rows / sizeof *rows, count = kn_profile_read(rows, capacity);
    for (size_t i = 0; i < count && i < capacity; i++)
        if (strstr(rows[i].kernel, kernel)) return true;
    return false;
}

static void every_order_gives_the_unfused_results(void **state) {
    (void)state;
    static const char *const kernels[LAYERS] = {"max pool", "pool gradient", "sum pool", "sum pool",
                                                "resample", "resample",      "resample"};
    static float fused[2 * MAX_COUNT], unfused[2 * MAX_COUNT];
    kn_set_profiling(true);
    for (int which = 0; which < LAYERS; which++) {
        for (int round = 0; round < 2 * ORDERS; round++) {
            const int order = round / 2, channels = round % 2 ? 11 : 3;
            const size_t count = run(which, order, channels, false, unfused);
            kn_profile_reset();
            assert_int_equal(run(which, order, channels, true, fused), count);
            assert_true(channels < 8 || has_run(kernels[which]));
            for (size_t i = 0; i < count; i++) assert_close(fused[i], unfused[i], 1e-4);
        }
    }
}

int main(void) {
    kn_device cpu;
    if (kn_device_find("cpu", &cpu) != KN_OK || kn_set_default_device(cpu) != KN_OK) return 1;
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_order_gives_the_unfused_results)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
