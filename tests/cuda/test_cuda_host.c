/* Kiln beside a host program that uses CUDA itself, in the primary context as the runtime API does.
 */
#include "base/system.h"
#include "cuda/rig.h"

#include <kiln/kiln.h>
#include <pthread.h>

static struct {
    CUcontext context;
    CUstream stream;
    CUresult (*synchronize)(void);
    CUresult (*get_current)(CUcontext *context);
    atomic_int rounds, failure;
    atomic_bool stops;
} host;

static int open_host(void **state) {
    (void)state;
    if (!gpu()->owns_context) return 0;
    void *driver = kn_cuda_open_library("libcuda.so.1");
    assert_true(kn_library_function(driver, "cuCtxSynchronize", (void *)&host.synchronize));
    assert_true(kn_library_function(driver, "cuCtxGetCurrent", (void *)&host.get_current));
    /* Opening the device has left no context behind. */
    assert_int_equal(host.get_current(&host.context), CUDA_SUCCESS);
    assert_null(host.context);
    CUdevice device;
    assert_int_equal(kn_cu.cuDeviceGet(&device, 0), CUDA_SUCCESS);
    assert_int_equal(kn_cu.cuDevicePrimaryCtxRetain(&host.context, device), CUDA_SUCCESS);
    return 0;
}

static void start_host(void) {
    if (!gpu()->owns_context) {
        print_message("Skipped: under a launcher or on an exclusive GPU, the context is shared.\n");
        skip();
    }
    host.rounds = host.failure = 0;
    host.stops = false;
}

/* cudaMalloc, cudaMemset on the legacy stream, cudaDeviceSynchronize and cudaFree. */
static void *use_cuda_once(void *unused) {
    CUdeviceptr memory = 0;
    CUresult result = kn_cu.cuCtxPushCurrent(host.context);
    if (!result) result = kn_cu.cuMemAlloc(&memory, 4096);
    if (!result) result = kn_cu.cuMemsetD8Async(memory, 1, 4096, CU_STREAM_LEGACY);
    if (!result) result = host.synchronize();
    const CUresult freed = memory ? kn_cu.cuMemFree(memory) : CUDA_SUCCESS;
    if (result || freed) host.failure = (int)(result ? result : freed);
    CUcontext left;
    kn_cu.cuCtxPopCurrent(&left);
    host.rounds++;
    return unused;
}

static void *keep_using_cuda(void *unused) {
    do {
        use_cuda_once(NULL);
        kn_thread_nap();
    } while (!host.stops);
    return unused;
}

/* Makes a new plan for each `batch`, and repeats it until it is a graph. On a real GPU its products
 * are large enough to be tuned, and for cuBLASLt and cuDNN. False if a result is wrong. */
static bool record_a_plan(int64_t batch) {
    const int64_t channels = is_emulated() ? 2 : 64, side = is_emulated() ? 4 : 34;
    const int64_t pixels = (side - 2) * (side - 2);
    const kn_scope outer = kn_scope_open();
    const kn_tensor inputs[] = {kn_ones(KN_SHAPE(batch, channels, side, side), NULL),
                                kn_ones(KN_SHAPE(channels, channels, 3, 3), NULL),
                                kn_ones(KN_SHAPE(pixels, pixels), NULL)};
    bool is_right = kn_eval_many(inputs, 3) == KN_OK;
    for (int run = 0; run < 2 * 8 + 2 && is_right; run++) {
        const kn_scope scope = kn_scope_open();
        const kn_tensor maps = kn_conv2d(inputs[0], inputs[1], KN_ABSENT, NULL);
        const kn_tensor mixed = kn_matmul(kn_reshape(maps, KN_SHAPE(-1, pixels)), inputs[2]);
        double largest = 0;
        is_right = kn_read_f64(kn_max_all(mixed), &largest, 1) == KN_OK &&
                   largest == (double)(9 * channels * pixels);
        kn_scope_close(scope);
    }
    kn_scope_close(outer);
    if (!is_right) print_error("batch %d went wrong: %s\n", (int)batch, kn_error_message());
    return is_right;
}

static __typeof__(cuStreamEndCapture) *end_capture;

static CUresult end_capture_after_the_host(CUstream stream, CUgraph *graph) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, use_cuda_once, NULL) == 0) pthread_join(thread, NULL);
    return end_capture(stream, graph);
}

static void the_host_may_synchronize_inside_every_capture(void **state) {
    (void)state;
    start_host();
    const uint64_t graphs = own_lane()->counts.graphs;
    end_capture = kn_cu.cuStreamEndCapture;
    kn_cu.cuStreamEndCapture = end_capture_after_the_host;
    const bool is_right = record_a_plan(8);
    kn_cu.cuStreamEndCapture = end_capture;
    assert_int_equal(host.failure, CUDA_SUCCESS);
    assert_true(is_right);
    assert_true(host.rounds > 0);
    assert_true(own_lane()->counts.graphs > graphs);
}

static void the_host_may_synchronize_all_the_time(void **state) {
    (void)state;
    start_host();
    const uint64_t graphs = own_lane()->counts.graphs;
    const int plans = is_emulated() ? 3 : 12;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, keep_using_cuda, NULL), 0);
    int right = 0;
    for (int i = 0; i < plans; i++) right += record_a_plan(9 + i);
    host.stops = true;
    pthread_join(thread, NULL);
    assert_int_equal(host.failure, CUDA_SUCCESS);
    assert_int_equal(right, plans);
    assert_true(own_lane()->counts.graphs >= graphs + (uint64_t)plans);
}

static void *record_on_a_thread(void *is_right) {
    *(bool *)is_right = record_a_plan(8);
    return NULL;
}

/* That mode is the default, and forbids other threads to allocate. */
static void the_host_may_capture_in_the_global_mode(void **state) {
    (void)state;
    start_host();
    assert_int_equal(kn_cu.cuCtxPushCurrent(host.context), CUDA_SUCCESS);
    assert_int_equal(kn_cu.cuStreamCreate(&host.stream, CU_STREAM_NON_BLOCKING), CUDA_SUCCESS);
    assert_int_equal(kn_cu.cuStreamBeginCapture(host.stream, CU_STREAM_CAPTURE_MODE_GLOBAL),
                     CUDA_SUCCESS);
    bool is_right = false;
    pthread_t thread;
    if (pthread_create(&thread, NULL, record_on_a_thread, &is_right) == 0)
        pthread_join(thread, NULL);
    CUgraph graph = NULL;
    const CUresult result = kn_cu.cuStreamEndCapture(host.stream, &graph);
    if (graph) kn_cu.cuGraphDestroy(graph);
    CUcontext left;
    kn_cu.cuCtxPopCurrent(&left);
    assert_int_equal(result, CUDA_SUCCESS);
    assert_true(is_right);
}

static void the_callers_context_and_capture_mode_stay(void **state) {
    (void)state;
    start_host();
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    CUcontext current = NULL, left;
    assert_int_equal(kn_cu.cuCtxPushCurrent(host.context), CUDA_SUCCESS);
    kn_cu.cuThreadExchangeStreamCaptureMode(&mode);
    const bool is_right = record_a_plan(8);
    forget_plans();
    kn_cu.cuThreadExchangeStreamCaptureMode(&mode);
    host.get_current(&current);
    kn_cu.cuCtxPopCurrent(&left);
    assert_true(is_right);
    assert_ptr_equal(current, host.context);
    assert_int_equal(mode, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        gpu_test(the_host_may_synchronize_inside_every_capture),
        gpu_test(the_host_may_synchronize_all_the_time),
        gpu_test(the_host_may_capture_in_the_global_mode),
        gpu_test(the_callers_context_and_capture_mode_stay),
    };
    return cmocka_run_group_tests(tests, open_host, NULL);
}
