/* How much goes into one submission, and what happens when the device is lost. */
#include "rig.h"

#ifdef KILN_HAS_WEBGPU
#include "backend/webgpu/device.h"

#include <dlfcn.h>
#include <stdlib.h>

static const kn_backend *const backend = &kn_webgpu_backend;

static kn_wgpu_functions real;
static int submissions, lost_after;
static uint32_t most_groups;
static WGPUDevice doomed;

static void lose(WGPUDevice device) {
    Dl_info wgpu;
    assert_true(dladdr((void *)real.GetVersion, &wgpu));
    void *library = dlopen(wgpu.dli_fname, RTLD_NOW | RTLD_NOLOAD);
    ((__typeof__(wgpuDeviceDestroy) *)dlsym(library, "wgpuDeviceDestroy"))(device);
}

static WGPUSubmissionIndex submit(WGPUQueue queue, size_t count,
                                  const WGPUCommandBuffer *commands) {
    const WGPUSubmissionIndex index = real.QueueSubmitForIndex(queue, count, commands);
    if (++submissions == lost_after) {
        real.DevicePoll(doomed, true, NULL);
        lose(doomed);
    }
    return index;
}

static void dispatch(WGPUComputePassEncoder pass, uint32_t x, uint32_t y, uint32_t z) {
    most_groups = KN_MAX(most_groups, x * y * z);
    real.ComputePassEncoderDispatchWorkgroups(pass, x, y, z);
}

static void start_counting(void) {
    if (!real.GetVersion) real = kn_wgpu;
    kn_wgpu.QueueSubmitForIndex = submit;
    kn_wgpu.ComputePassEncoderDispatchWorkgroups = dispatch;
    submissions = lost_after = 0;
    most_groups = 0;
}

/* In place, so that a workgroup that runs twice shows. */
static void start_doubling(rig *r, gpu_kind gpu, int64_t count, int32_t *values) {
    rig_start(r, gpu, KN_KERNEL_MAP, count);
    const int buffer = rig_buffer(r, KN_I32, count, values, values), value = rig_load(r, buffer);
    rig_store(r, rig_op(r, KN_OP_ADD, KN_I32, value, value), buffer);
    start_counting();
}

enum { LONG = 400003 };
static int32_t values[LONG];

static void a_long_dispatch_is_cut(void **state) {
    (void)state;
    for (int32_t i = 0; i < LONG; i++) values[i] = i;
    rig r;
    start_doubling(&r, GPU_CRAMPED, LONG, values);
    assert_ok(rig_run(&r));
    for (int32_t i = 0; i < LONG; i++) assert_int_equal(values[i], 2 * i);
    assert_true(most_groups * KN_SHADER_THREADS * KN_ACCESS_WORK <= CRAMPED_WORK);
    assert_true(submissions >= LONG * KN_ACCESS_WORK / CRAMPED_WORK);
}

static void many_kernels_are_batched(void **state) {
    (void)state;
    enum { KERNELS = 24, COUNT = 8000 };
    for (gpu_kind gpu = 0; gpu < GPU_KIND_COUNT; gpu++) {
        rig r;
        start_doubling(&r, gpu, COUNT, values);
        for (int i = 0; i < COUNT; i++) values[i] = i % 100;
        void *device = r.gpu->device, *memory, *executable;
        size_t workspace_bytes;
        assert_ok(
            backend->prepare(device, rig_program(&r, KERNELS), &executable, &workspace_bytes));
        assert_ok(backend->allocate(device, r.lone.slots[0].bytes, &memory));
        assert_ok(backend->upload(device, memory, KN_I32, values, COUNT));
        assert_ok(backend->run(device, executable,
                               &(kn_run){.regions = &memory,
                                         .parameters = (uint64_t[RIG_PARAMETERS + 1]){0},
                                         .end_call = 1}));
        if (gpu == GPU_PLAIN) assert_int_equal(submissions, 1);
        if (gpu == GPU_CRAMPED) assert_in_range(submissions, 4, KERNELS / 2);
        assert_ok(backend->download(device, memory, KN_I32, values, COUNT));
        for (int i = 0; i < COUNT; i++) assert_int_equal(values[i], (i % 100) << KERNELS);
        backend->discard(device, executable);
        backend->release(device, memory);
    }
}

static test_gpu open_doomed(void) {
    gpu_of(GPU_PLAIN);
    test_gpu gpu;
    assert_ok(kn_webgpu_open(0, (kn_webgpu_variant){.most_submitted_work = CRAMPED_WORK},
                             &gpu.device, &gpu.limits));
    doomed = ((kn_webgpu *)gpu.device)->device;
    return gpu;
}

static void a_loss_between_two_submissions_is_an_error(void **state) {
    (void)state;
    const test_gpu gpu = open_doomed();
    rig r;
    start_doubling(&r, GPU_PLAIN, LONG, values);
    r.gpu = &gpu;
    lost_after = 2;
    assert_fails(rig_run(&r), KN_ERROR_DEVICE, "device is lost");
    assert_int_equal(submissions, 2);
}

static void a_loss_after_an_upload_is_an_error(void **state) {
    (void)state;
    const test_gpu gpu = open_doomed();
    start_counting();
    void *memory;
    assert_ok(backend->allocate(gpu.device, 64, &memory));
    assert_ok(backend->upload(gpu.device, memory, KN_I32, values, 16));
    lose(doomed);
    assert_fails(backend->wait(gpu.device), KN_ERROR_DEVICE, "device is lost");
    assert_int_equal(submissions, 0);
    backend->release(gpu.device, memory);
}

static void a_loss_between_large_uploads_is_an_error(void **state) {
    (void)state;
    const test_gpu gpu = open_doomed();
    void *memory;
    assert_ok(backend->allocate(gpu.device, kn_round_up(sizeof values, KN_ALIGNMENT), &memory));
    start_counting();
    lost_after = 2;
    for (int i = 0; i < 2; i++)
        assert_ok(backend->upload(gpu.device, memory, KN_I32, values, LONG));
    assert_fails(backend->upload(gpu.device, memory, KN_I32, values, LONG), KN_ERROR_DEVICE,
                 "device is lost");
    backend->release(gpu.device, memory);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_long_dispatch_is_cut),
        cmocka_unit_test(many_kernels_are_batched),
        cmocka_unit_test(a_loss_between_two_submissions_is_an_error),
        cmocka_unit_test(a_loss_after_an_upload_is_an_error),
        cmocka_unit_test(a_loss_between_large_uploads_is_an_error),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
#else
int main(void) {
    print_message("Skipped: this build has no WebGPU back end.\n");
    return 0;
}
#endif
