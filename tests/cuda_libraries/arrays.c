/* Opens the GPU or skips the test, and runs a routine on copies of host arrays. */
#include "arrays.h"

#include "base/hash.h"

#include <stdlib.h>

int64_t random_between(int64_t low, int64_t high) {
    static uint64_t counter;
    const uint64_t noise = kn_hash_word(kn_hash_word(1, ++counter), 2);
    return low + (int64_t)((noise >> 16) % (uint64_t)(high - low + 1));
}

double element_of(const void *array, kn_dtype dtype, int64_t index) {
    double value;
    kn_convert(&value, KN_F64, (const char *)array + index * (int64_t)kn_dtype_size(dtype), dtype,
               1);
    return value;
}

void set_element(void *array, kn_dtype dtype, int64_t index, double value) {
    kn_convert((char *)array + index * (int64_t)kn_dtype_size(dtype), dtype, &value, KN_F64, 1);
}

void *random_array(kn_dtype dtype, int64_t count, int steps) {
    void *array = NULL;
    assert_int_equal(
        posix_memalign(&array, KN_CUDA_ALIGNMENT, (size_t)count * kn_dtype_size(dtype)), 0);
    for (int64_t i = 0; i < count; i++)
        set_element(array, dtype, i, (double)random_between(-steps, steps) / steps);
    return array;
}

kn_cuda *test_gpu(void) {
    static void *device;
    static bool has_tried;
    kn_adapter adapters[KN_MAX_ADAPTERS];
    kn_limits limits;
    int count;
    if (!has_tried) {
        has_tried = true;
        if (kn_cuda_backend.enumerate(adapters, &count) == KN_OK) {
            assert_ok(kn_cuda_backend.open(0, &device, &limits));
            assert_ok(kn_cuda_enter(device));
        }
    }
    if (!device) {
        print_message("skipped: this test needs an NVIDIA GPU\n");
        skip();
    }
    return device;
}

#define assert_cu(call) assert_ok(kn_cu_check(kn_cu.call, #call))

static CUdeviceptr poisoned(CUstream stream, size_t bytes) {
    CUdeviceptr memory = 0;
    assert_cu(cuMemAlloc(&memory, KN_MAX(bytes, 1)));
    assert_cu(cuMemsetD8Async(memory, 0xFF, bytes, stream));
    return memory;
}

void run_routine(kn_cuda_routine *routine, const kn_kernel *kernel, void *const *arrays,
                 const uint64_t *parameters, void *result) {
    CUstream stream = kn_cuda_own_lane(test_gpu())->stream;
    CUdeviceptr buffers[KN_MAX_BUFFERS] = {0};
    size_t bytes[KN_MAX_BUFFERS] = {0};
    for (int i = 0; i < kernel->buffer_count; i++) {
        bytes[i] = (size_t)kernel->buffers[i].count * kn_dtype_size(kernel->buffers[i].dtype);
        buffers[i] = poisoned(stream, bytes[i]);
        if (kernel->buffers[i].is_read)
            assert_cu(cuMemcpyHtoDAsync(buffers[i], arrays[i], bytes[i], stream));
    }
    const size_t result_bytes =
        result ? (size_t)kernel->count * kn_dtype_size(routine->result_dtype) : 0;
    const kn_cuda_call call = {.stream = stream,
                               .buffers = buffers,
                               .parameters = parameters,
                               .result = poisoned(stream, result_bytes),
                               .workspace = poisoned(stream, routine->workspace_bytes),
                               .counters = kn_cuda_own_lane(test_gpu())->counters};
    assert_ok(routine->launch(routine, &call));
    if (result) assert_cu(cuMemcpyDtoHAsync(result, call.result, result_bytes, stream));
    for (int i = 0; !result && i < kernel->buffer_count; i++) {
        if (kernel->buffers[i].is_written)
            assert_cu(cuMemcpyDtoHAsync(arrays[i], buffers[i], bytes[i], stream));
    }
    assert_cu(cuStreamSynchronize(stream));
    for (int i = 0; i < kernel->buffer_count; i++) assert_cu(cuMemFree(buffers[i]));
    assert_cu(cuMemFree(call.result));
    assert_cu(cuMemFree(call.workspace));
}
