/* The WebGPU device: starting, limits, failures and threads. */
#include "rig.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const kn_backend *const backend = &kn_webgpu_backend;

/* Enumerates in a new process with one variable changed, and gives all that it printed: the reason
 * for a failure, and whatever the drivers wrote. */
static const char *enumerate_with(const char *name, const char *value) {
    static char printed[2048];
    FILE *log = tmpfile();
    assert_non_null(log);
    const pid_t child = fork();
    if (child == 0) {
        dup2(fileno(log), STDERR_FILENO);
        unsetenv("NODEVICE_SELECT");
        value ? setenv(name, value, 1) : unsetenv(name);
        kn_adapter adapters[KN_MAX_ADAPTERS];
        int count;
        if (backend->enumerate(adapters, &count) != KN_OK) fputs(kn_error_message(), stderr);
        if (getenv("NODEVICE_SELECT")) fputs("NODEVICE_SELECT was left set", stderr);
        _exit(0);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
    assert_int_equal(fseek(log, 0, SEEK_SET), 0);
    printed[fread(printed, 1, sizeof printed - 1, log)] = '\0';
    fclose(log);
    return printed;
}

/* First, as it forks and the driver starts threads. */
static void starting_is_quiet_or_says_what_is_missing(void **state) {
    (void)state;
    const bool has_reason = strstr(enumerate_with("KILN_WGPU_LIBRARY", "/missing/wgpu.so"),
                                   "cannot load wgpu-native (/missing/wgpu.so");
    const bool finds_no_driver =
        strstr(enumerate_with("VK_ICD_FILENAMES", "/missing/icd.json"), "no Vulkan");
    const char *noise = enumerate_with("XDG_RUNTIME_DIR", NULL);
    gpu_of(GPU_PLAIN);
    assert_true(has_reason);
    assert_string_equal(noise, "");
#ifdef __linux__
    assert_true(finds_no_driver || getenv("VK_DRIVER_FILES"));
#endif
}

/* Adds parameter 0 to each of `count` numbers. */
static void start_adding(rig *r, gpu_kind gpu, kn_dtype dtype, int64_t count, void *values) {
    rig_start(r, gpu, KN_KERNEL_MAP, count);
    const int buffer = rig_buffer(r, dtype, count, values, values), value = rig_load(r, buffer);
    const int addend =
        rig_add(r, (kn_instruction){.op = KN_OP_PARAMETER, .type = kn_compute_dtype(dtype)});
    rig_store(r, rig_op(r, KN_OP_ADD, kn_compute_dtype(dtype), value, addend), buffer);
    r->parameters[0] = 1;
}

static void assert_still_works(gpu_kind gpu) {
    int32_t values[] = {1, 2};
    rig r;
    start_adding(&r, gpu, KN_I32, 2, values);
    assert_ok(rig_run(&r));
    assert_true(values[0] == 2 && values[1] == 3);
}

static void more_workgroups_than_one_axis_holds(void **state) {
    (void)state;
    const int64_t count = 66000LL * 256 + 1;
    gpu_of(GPU_PLAIN);
    uint8_t *values = test_malloc((size_t)count);
    for (int64_t i = 0; i < count; i++) values[i] = (uint8_t)(i % 251);
    rig r;
    start_adding(&r, GPU_PLAIN, KN_U8, count, values);
    assert_ok(rig_run(&r));
    int64_t wrong = 0;
    for (int64_t i = 0; i < count; i++) wrong += values[i] != i % 251 + 1;
    assert_int_equal(wrong, 0);
    test_free(values);
}

/* Each round uploads into one buffer while earlier rounds may still be queued. */
static void large_uploads_keep_their_order(void **state) {
    (void)state;
    enum { COUNT = 600001, UPLOADS = 20 }; /* of f16, it ends in half a word */
    rig r;
    rig_start(&r, GPU_PLAIN, KN_KERNEL_MAP, COUNT);
    static uint16_t halves[COUNT];
    static float sums[COUNT];
    const int sum = rig_buffer(&r, KN_F32, COUNT, sums, sums), before = rig_load(&r, sum);
    rig_store(&r, rig_op(&r, KN_OP_ADD, KN_F32, before, rig_input(&r, KN_F16, halves)), sum);
    void *device = r.gpu->device, *regions[2], *executable;
    size_t workspace_bytes;
    assert_ok(backend->prepare(device, rig_program(&r, 1), &executable, &workspace_bytes));
    for (int i = 0; i < 2; i++)
        assert_ok(backend->allocate(device, r.lone.slots[i].bytes, &regions[i]));
    assert_ok(backend->upload(device, regions[0], KN_F32, sums, COUNT));
    for (int round = 0; round < UPLOADS; round++) {
        for (int i = 0; i < COUNT; i++) halves[i] = (uint16_t)(0x3C00 + 0x400 * (round % 10));
        assert_ok(backend->upload(device, regions[1], KN_F16, halves, COUNT));
        assert_ok(
            backend->run(device, executable,
                         &(kn_run){.regions = regions, .parameters = r.parameters, .end_call = 1}));
    }
    assert_ok(backend->download(device, regions[0], KN_F32, sums, COUNT));
    for (int i = 0; i < COUNT; i++) assert_close(sums[i], 2 * 1023, 0); /* powers of two */
    assert_fails(backend->upload(device, regions[1], KN_F32, sums, COUNT), KN_ERROR_DEVICE,
                 "WebGPU could not");
    assert_ok(backend->upload(device, regions[0], KN_F32, sums, COUNT));
    backend->discard(device, executable);
    for (int i = 0; i < 2; i++) backend->release(device, regions[i]);
}

static void failures_leave_the_device_working(void **state) {
    (void)state;
    const test_gpu *gpu = gpu_of(GPU_CRAMPED);
    void *memory;
    assert_fails(backend->allocate(gpu->device, (size_t)1 << 62, &memory), KN_ERROR_MEMORY,
                 "could not allocate");
    assert_still_works(GPU_CRAMPED);

    int32_t values[64] = {0};
    rig r;
    start_adding(&r, GPU_CRAMPED, KN_I32, 64, values);
    r.first_offset = 1024;
    assert_fails(rig_run(&r), KN_ERROR_DEVICE, "could not bind");
    assert_still_works(GPU_CRAMPED);

    assert_ok(backend->allocate(gpu->device, 64, &memory));
    assert_fails(backend->upload(gpu->device, memory, KN_I32, values, 64), KN_ERROR_DEVICE,
                 "could not upload");
    assert_fails(backend->download(gpu->device, memory, KN_I32, values, 64), KN_ERROR_DEVICE,
                 "could not record");
    backend->release(gpu->device, memory);
    assert_still_works(GPU_CRAMPED);

    start_adding(&r, GPU_CRAMPED, KN_F64, 2, values);
    assert_fails(rig_run(&r), KN_ERROR_UNSUPPORTED, "no f64");

    assert_int_equal(gpu->limits.max_bindings, 4);
    start_adding(&r, GPU_CRAMPED, KN_I32, 64, values);
    for (int i = 0; i < 4; i++) rig_input(&r, KN_I32, values);
    assert_fails(rig_run(&r), KN_ERROR_UNSUPPORTED, "binds 5 buffers");
}

static void each_failed_host_allocation_is_an_error(void **state) {
    (void)state;
    kn_status status = KN_ERROR_MEMORY;
    int64_t allowed = 0;
    for (; status == KN_ERROR_MEMORY; allowed++) {
        int16_t values[] = {1, 2};
        rig r;
        start_adding(&r, GPU_PLAIN, KN_I16, 2, values);
        kn_fail_allocation_after(allowed);
        status = rig_run(&r);
        kn_fail_allocation_after(-1);
        assert_int_equal(values[1], status == KN_OK ? 3 : 2);
    }
    assert_ok(status);
    assert_true(allowed > 10);
}

static void without_int64_values_are_checked_and_parameters_saturate(void **state) {
    (void)state;
    int64_t values[] = {-5, 0};
    rig r;
    start_adding(&r, GPU_CRAMPED, KN_I64, 2, values);
    r.parameters[0] = INT64_MAX;
    assert_ok(rig_run(&r));
    assert_true(values[0] == INT32_MAX - 5 && values[1] == INT32_MAX);
    values[1]++;
    assert_fails(rig_run(&r), KN_ERROR_UNSUPPORTED, "element 1 does not fit");
}

typedef struct worker {
    pthread_t thread;
    void *device, *executable;
    int32_t step, total;
    kn_status status;
} worker;

enum { WORKERS = 6, ROUNDS = 40 };

static void *add_many_times(void *argument) {
    worker *w = argument;
    void *memory = NULL;
    w->status = backend->allocate(w->device, 64, &memory);
    if (w->status == KN_OK) w->status = backend->upload(w->device, memory, KN_I32, &w->total, 1);
    for (int i = 0; w->status == KN_OK && i < ROUNDS; i++) {
        uint64_t parameters[RIG_PARAMETERS] = {(uint64_t)w->step * (uint64_t)i};
        w->status =
            backend->run(w->device, w->executable,
                         &(kn_run){.regions = &memory, .parameters = parameters, .end_call = 1});
    }
    if (w->status == KN_OK) w->status = backend->download(w->device, memory, KN_I32, &w->total, 1);
    backend->release(w->device, memory);
    return NULL;
}

static void threads_share_one_executable(void **state) {
    (void)state;
    int32_t unused = 0;
    rig r;
    start_adding(&r, GPU_PLAIN, KN_I32, 1, &unused);
    void *executable;
    size_t workspace_bytes;
    assert_ok(backend->prepare(r.gpu->device, rig_program(&r, 1), &executable, &workspace_bytes));
    worker workers[WORKERS];
    for (int i = 0; i < WORKERS; i++) {
        workers[i] = (worker){.device = r.gpu->device, .executable = executable, .step = i + 1};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, add_many_times, &workers[i]), 0);
    }
    for (int i = 0; i < WORKERS; i++) pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < WORKERS; i++) {
        assert_ok(workers[i].status);
        assert_int_equal(workers[i].total, (i + 1) * ROUNDS * (ROUNDS - 1) / 2);
    }
    backend->discard(r.gpu->device, executable);
}

static void memory_may_be_released_under_queued_work(void **state) {
    (void)state;
    const int32_t input = 41;
    int32_t output = 0;
    rig r;
    rig_start(&r, GPU_PLAIN, KN_KERNEL_MAP, 1);
    rig_output(&r, rig_input(&r, KN_I32, &input), KN_I32, &output);
    void *device = r.gpu->device, *regions[2], *executable;
    size_t workspace_bytes;
    assert_ok(backend->prepare(device, rig_program(&r, 1), &executable, &workspace_bytes));
    assert_ok(backend->allocate(device, 64, &regions[1]));
    for (int32_t i = 0; i < 10; i++) {
        assert_ok(backend->allocate(device, 64, &regions[0]));
        assert_ok(backend->upload(device, regions[0], KN_I32, &i, 1));
        assert_ok(
            backend->run(device, executable,
                         &(kn_run){.regions = regions, .parameters = r.parameters, .end_call = 1}));
        assert_ok(backend->upload(device, regions[0], KN_I32, &input, 1));
        backend->release(device, regions[0]);
        assert_ok(backend->download(device, regions[1], KN_I32, &output, 1));
        assert_int_equal(output, i);
    }
    backend->discard(device, executable);
    backend->release(device, regions[1]);
    assert_ok(backend->wait(device));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(starting_is_quiet_or_says_what_is_missing),
        cmocka_unit_test(more_workgroups_than_one_axis_holds),
        cmocka_unit_test(large_uploads_keep_their_order),
        cmocka_unit_test(failures_leave_the_device_working),
        cmocka_unit_test(each_failed_host_allocation_is_an_error),
        cmocka_unit_test(without_int64_values_are_checked_and_parameters_saturate),
        cmocka_unit_test(threads_share_one_executable),
        cmocka_unit_test(memory_may_be_released_under_queued_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
