/* Runs one computation on CUDA and on the CPU, and compares the results. */
#include "cuda/rig.h"

#include "runtime/device.h"

#include <stdlib.h>
#include <string.h>

static uint64_t draws;
static kn_cuda_target usual_target;

kn_cuda *gpu(void) {
    const kn_open_device *device = kn_device_by_id(kn_default_device().id);
    assert_non_null(device);
    assert_ptr_equal(device->backend, &kn_cuda_backend);
    return device->handle;
}

void forget_plans(void) {
    assert_ok(kn_device_trim(kn_default_device()));
}

bool is_emulated(void) {
    return strstr(gpu()->identity, "Emulator") != NULL;
}

kn_tensor whole_numbers(kn_shape shape, kn_dtype dtype, int low, int high) {
    size_t count = 1;
    for (int i = 0; i < shape.rank; i++) count *= (size_t)shape.dims[i];
    int32_t *numbers = calloc(count + 1, sizeof *numbers);
    assert_non_null(numbers);
    for (size_t i = 0; i < count; i++) {
        draws = draws * 6364136223846793005ULL + 1442695040888963407ULL;
        numbers[i] = low + (int32_t)((draws >> 33) % (uint64_t)(high - low + 1));
    }
    const kn_tensor x = kn_from_data(numbers, KN_I32, shape, &(kn_tensor_options){.dtype = dtype});
    free(numbers);
    return x;
}

static void run_on(kn_device device, computation *compute, const void *row, kn_tensor *results) {
    assert_ok(kn_set_default_device(device));
    draws = 1;
    kn_set_seed(1);
    compute(row, results);
    assert_ok(kn_set_default_device((kn_device){0}));
    size_t count = 0;
    while (count < MOST_RESULTS && !kn_is_absent(results[count])) count++;
    assert_true(count > 0);
    assert_ok(kn_eval_many(results, count));
}

void check_against_cpu(computation *compute, const void *row, double tolerance, size_t number) {
    const kn_step step = kn_step_begin();
    kn_device cpu;
    assert_ok(kn_device_find("cpu", &cpu));
    kn_tensor expected[MOST_RESULTS] = {0}, actual[MOST_RESULTS] = {0};
    run_on(cpu, compute, row, expected);
    run_on((kn_device){0}, compute, row, actual);
    size_t wrong = 0;
    for (int i = 0; i < MOST_RESULTS && !kn_is_absent(expected[i]); i++) {
        double *want = read_all(expected[i]), *got = read_all(actual[i]);
        const int64_t count = kn_tensor_count(expected[i]);
        for (int64_t at = 0; at < count; at++) {
            if (is_close(got[at], want[at], tolerance) || wrong++ > 2) continue;
            print_error("row %zu, result %d, element %lld: %.9g, not %.9g\n", number, i,
                        (long long)at, got[at], want[at]);
        }
        free(want);
        free(got);
    }
    assert_ok(kn_step_end(step));
    assert_int_equal(wrong, 0);
}

int open_gpu_test(void **state) {
    usual_target = gpu()->target;
    return open_test_scope(state);
}

int close_gpu_test(void **state) {
    gpu()->target = usual_target;
    gpu()->forced_tiling = 0;
    kn_set_tf32(false);
    forget_plans();
    return close_test_scope(state);
}

kn_cuda_lane *own_lane(void) {
    assert_ok(kn_cuda_enter(gpu()));
    kn_cuda_lane *lane = kn_cuda_own_lane(gpu());
    kn_cuda_leave();
    assert_non_null(lane);
    return lane;
}
