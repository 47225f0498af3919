/* Puts a variant of the adapter in the place of the runtime's WebGPU device for one computation. */
#include "against_cpu.h"

#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

static uint32_t seed;

kn_tensor drawn_numbers(kn_shape shape, kn_dtype dtype, int low, int high) {
    size_t count = 1;
    for (int i = 0; i < shape.rank; i++) count *= (size_t)shape.dims[i];
    int32_t *numbers = test_calloc(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++) numbers[i] = (int32_t)draw(&seed, low, high);
    const kn_tensor x = kn_from_data(numbers, KN_I32, shape, &(kn_tensor_options){.dtype = dtype});
    test_free(numbers);
    return x;
}

typedef struct outcome {
    double *values[MOST_RESULTS];
    int64_t counts[MOST_RESULTS];
} outcome;

static outcome run_on(kn_device device, computation *compute, const void *row) {
    assert_ok(kn_set_default_device(device));
    seed = 1;
    kn_set_seed(1);
    const kn_step step = kn_step_begin();
    kn_tensor results[MOST_RESULTS] = {0};
    compute(row, results);
    size_t count = 0;
    while (count < MOST_RESULTS && !kn_is_absent(results[count])) count++;
    assert_true(count > 0);
    assert_ok(kn_eval_many(results, count));
    outcome read = {0};
    for (size_t i = 0; i < count; i++) {
        read.values[i] = read_all(results[i]);
        read.counts[i] = kn_tensor_count(results[i]);
    }
    assert_ok(kn_step_end(step));
    assert_ok(kn_sync());
    return read;
}

/* The device must hold no tensor. */
static void swap_in(kn_device device, test_gpu *gpu) {
    kn_open_device *open = kn_device_by_id(device.id);
    kn_plan_cache_clear(&open->plans);
    assert_ok(kn_device_trim(device));
    const test_gpu replaced = {open->handle, open->limits};
    open->handle = open->pool.device = gpu->device;
    open->limits = gpu->limits;
    *gpu = replaced;
}

static uint64_t runs_of(const char *words) {
    static kn_kernel_profile rows[256];
    const size_t count = kn_profile_read(rows, KN_COUNT_OF(rows));
    uint64_t runs = 0;
    for (size_t i = 0; i < KN_MIN(count, KN_COUNT_OF(rows)); i++)
        if (strstr(rows[i].kernel, words)) runs += rows[i].runs;
    return runs;
}

uint64_t check_against_cpu(gpu_kind gpu, computation *compute, const void *row, double tolerance,
                           const char *words) {
    test_gpu variant = *gpu_of(gpu);
    kn_device cpu, webgpu;
    assert_ok(kn_device_find("cpu", &cpu));
    assert_ok(kn_device_find("webgpu", &webgpu));
    const outcome expected = run_on(cpu, compute, row);
    swap_in(webgpu, &variant);
    kn_profile_reset();
    kn_set_profiling(true);
    const outcome actual = run_on(webgpu, compute, row);
    kn_set_profiling(false);
    swap_in(webgpu, &variant);
    for (int i = 0; i < MOST_RESULTS; i++) {
        assert_int_equal(actual.counts[i], expected.counts[i]);
        for (int64_t at = 0; at < KN_MIN(actual.counts[i], expected.counts[i]); at++) {
            if (is_close(actual.values[i][at], expected.values[i][at], tolerance)) continue;
            fail_msg("element %lld of result %d is %g, not %g", (long long)at, i,
                     actual.values[i][at], expected.values[i][at]);
        }
        free(actual.values[i]);
        free(expected.values[i]);
    }
    return runs_of(words);
}
