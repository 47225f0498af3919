/* A plan whose scratch is larger than a driver will allocate in one piece. */
#include "engine/probe.h"

#include "base/error.h"
#include "runtime/device.h"

#define LOW_LIMIT ((size_t)96 << 10)

static const kn_backend *real;

static kn_status allocate_little(void *device, size_t bytes, void **memory) {
    if (bytes > LOW_LIMIT) return kn_fail(KN_ERROR_MEMORY, "the driver refuses %zu bytes", bytes);
    return real->allocate(device, bytes, memory);
}

/* Twelve layers, whose activations of 32 KiB all wait for the backward pass. */
static kn_status gradient_of_a_chain(double *sum) {
    const kn_scope scope = kn_scope_open();
    kn_set_seed(3);
    const kn_tensor weight = stored_noise(KN_SHAPE(16, 16));
    const kn_tensor start = variable_of(KN_SHAPE(512, 16), 0.01, true);
    const kn_step step = kn_step_begin();
    const kn_scope layers = kn_scope_open();
    kn_tensor x = start;
    for (int i = 0; i < 12; i++) x = kn_sin(kn_matmul(x, weight));
    const kn_tensor loss = kn_scope_return(layers, kn_sum_all(x));
    kn_assign(start, kn_gradient(kn_backward(loss), start));
    kn_status status = kn_step_end(step);
    if (status == KN_OK) status = kn_read_f64(kn_sum_all(kn_abs(start)), sum, 1);
    kn_release(start);
    kn_scope_close(scope);
    return status;
}

static kn_status run_with_regions_of(kn_open_device *device, uint64_t bytes, double *sum) {
    device->limits.scratch_region_bytes = bytes;
    kn_plan_cache_clear(&device->plans);
    assert_ok(kn_device_trim(kn_default_device()));
    return gradient_of_a_chain(sum);
}

static void scratch_is_split_into_regions_that_the_driver_gives(void **state) {
    (void)state;
    kn_open_device *device = kn_device_by_id(kn_default_device().id);
    const uint64_t usual = device->limits.scratch_region_bytes;
    double whole = 0, split = 0, oversize = 0;
    assert_ok(run_with_regions_of(device, usual, &whole));
    assert_ok(run_with_regions_of(device, 1024, &oversize)); /* below the size of a slot */

    real = device->pool.backend;
    kn_backend refusing = *real;
    refusing.allocate = allocate_little;
    device->pool.backend = &refusing;
    const kn_status in_one_piece = run_with_regions_of(device, 0, &split);
    const kn_status in_regions = run_with_regions_of(device, LOW_LIMIT, &split);
    device->pool.backend = real;
    device->limits.scratch_region_bytes = usual;

    assert_int_equal(in_one_piece, KN_ERROR_MEMORY);
    assert_ok(in_regions);
    assert_true(whole > 0);
    assert_close(split, whole, 0);
    assert_close(oversize, whole, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(scratch_is_split_into_regions_that_the_driver_gives),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
