/* The CUDA back end's entry points (kn_cuda_backend): lists the GPUs, opens one, and tells the
 * compiler its limits. */
#include "backend/cuda/attention/attention.h"
#include "backend/cuda/codegen/write.h"
#include "backend/cuda/compile.h"
#include "backend/cuda/executable.h"
#include "backend/cuda/libraries/libraries.h"
#include "backend/cuda/memory.h"
#include "backend/cuda/recurrence/recurrence.h"
#include "base/settings.h"

#include <stdio.h>

#define MOST_ROW_EXTENT (1 << 18) /* one block walks a whole row */
#define MOST_ROW_REDUCTIONS 8
#define MOST_POSITIONS ((int64_t)1 << 36)

static int driver_version, compiler_version[2];

static int attribute(CUdevice gpu, CUdevice_attribute which) {
    int value = 0;
    kn_cu.cuDeviceGetAttribute(&value, which, gpu);
    return value;
}

static int capability_of(CUdevice gpu) {
    return 10 * attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
           attribute(gpu, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
}

static kn_status describe(int adapter, CUdevice *gpu, char *text, size_t capacity) {
    char name[80] = "";
    size_t bytes = 0;
    KN_TRY(kn_cu_check(kn_cu.cuDeviceGet(gpu, adapter), "find a GPU"));
    kn_cu.cuDeviceGetName(name, sizeof name, *gpu);
    kn_cu.cuDeviceTotalMem(&bytes, *gpu);
    const int capability = capability_of(*gpu);
    snprintf(text, capacity,
             "%s, %zu GiB, compute capability %d.%d, through CUDA %d.%d and NVRTC %d.%d", name,
             bytes >> 30, capability / 10, capability % 10, driver_version / 1000,
             driver_version % 1000 / 10, compiler_version[0], compiler_version[1]);
    return KN_OK;
}

static kn_status enumerate(kn_adapter adapters[KN_MAX_ADAPTERS], int *count) {
    *count = 0;
    KN_TRY(kn_cuda_load_driver());
    KN_TRY(kn_cu_check(kn_cu.cuDriverGetVersion(&driver_version), "tell its version"));
    KN_TRY(kn_cu_check(kn_cu.cuDeviceGetCount(count), "count the GPUs"));
    if (*count == 0) return kn_fail(KN_ERROR_DEVICE, "NVIDIA's driver finds no GPU");
    *count = KN_MIN(*count, KN_MAX_ADAPTERS);
    int capabilities[KN_MAX_ADAPTERS];
    for (int i = 0; i < *count; i++) {
        CUdevice gpu;
        KN_TRY(kn_cu_check(kn_cu.cuDeviceGet(&gpu, i), "find a GPU"));
        capabilities[i] = capability_of(gpu);
    }
    KN_TRY(kn_cuda_load_compiler(driver_version, capabilities, *count));
    kn_cu.nvrtcVersion(&compiler_version[0], &compiler_version[1]);
    for (int i = 0; i < *count; i++) {
        CUdevice gpu;
        adapters[i] = (kn_adapter){.speed_class = KN_DISCRETE_GPU};
        KN_TRY(describe(i, &gpu, adapters[i].description, sizeof adapters[i].description));
    }
    return KN_OK;
}

static kn_limits limits_of(const kn_cuda *cuda) {
    kn_limits limits = {
        .max_bindings =
            kn_max_bindings() ? KN_MIN(kn_max_bindings(), KN_MAX_BUFFERS) : KN_MAX_BUFFERS,
        .max_argument_bytes = KN_CUDA_ARGUMENT_BYTES,
        .max_binding_bytes = INT64_MAX,
        .max_region_bytes = INT64_MAX,
        .max_positions = MOST_POSITIONS,
        .alignment = KN_CUDA_ALIGNMENT,
        .max_row_extent = MOST_ROW_EXTENT,
        .max_row_reductions = MOST_ROW_REDUCTIONS,
        .most_unsorted_sources = KN_CUDA_MOST_SEARCHED_SOURCES,
        .max_workgroups = INT32_MAX,
        .shared_memory_bytes = (uint32_t)cuda->target.max_shared_bytes,
        .narrow_products = 1U << KN_F16 | 1U << KN_BF16,
        .has_grouped_matmuls = true,
        .has_atomic_scatter = true,
        .has_strided_attention_gradients = true,
        .least_large_count = (uint32_t)(4 * cuda->target.resident_threads),
    };
    for (int dtype = KN_BOOL; dtype < KN_DTYPE_COUNT; dtype++)
        limits.storage_bytes[dtype] = (uint8_t)kn_dtype_size((kn_dtype)dtype);
    return limits;
}

static kn_status create_resources(kn_cuda *cuda) {
    KN_TRY(kn_cuda_init_libraries(cuda));
    return kn_cuda_own_lane(cuda) ? KN_OK : kn_error_status();
}

static kn_status start(kn_cuda *cuda, int adapter) {
    CUdevice gpu;
    KN_TRY(describe(adapter, &gpu, cuda->identity, sizeof cuda->identity));
    const int multiprocessors = attribute(gpu, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    cuda->driver_version = driver_version;
    cuda->target = (kn_cuda_target){
        .multiprocessors = multiprocessors,
        .resident_threads = (int64_t)multiprocessors *
                            attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR),
        .max_narrow_count = INT32_MAX - (1 << 20), /* threads past the end must not wrap */
        .max_shared_bytes = attribute(gpu, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
        .launches_cooperatively = attribute(gpu, CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH) > 0};
    KN_TRY(kn_cuda_open_compiler(cuda, capability_of(gpu)));
    cuda->overlaps_launches = cuda->target.architecture >= 90 && driver_version >= 12030;
    KN_TRY(kn_cuda_open_context(cuda, gpu));
    KN_TRY(kn_cuda_enter(cuda));
    const kn_status status = create_resources(cuda);
    kn_cuda_leave();
    return status;
}

static kn_status open_device(int adapter, void **device, kn_limits *limits) {
    kn_cuda *cuda = kn_alloc(1, sizeof *cuda);
    if (!cuda) return KN_ERROR_MEMORY;
    const kn_status status = start(cuda, adapter);
    if (status != KN_OK) {
        if (cuda->owns_context && cuda->context) kn_cu.cuCtxDestroy(cuda->context);
        kn_free(cuda->modules);
        kn_free(cuda->libraries);
        kn_free(cuda);
        return status;
    }
    *device = cuda;
    *limits = limits_of(cuda);
    return KN_OK;
}

static const char *missing_libraries(void *device) {
    if (kn_cuda_enter(device) != KN_OK) return "";
    const char *names = kn_cuda_missing_libraries(device);
    kn_cuda_leave();
    return names;
}

static bool claims(void *device, const kn_claim *claim) {
    return kn_cuda_writes_claim(claim) || kn_cuda_claims_attention(device, claim) ||
           kn_cuda_claims_recurrence(device, claim);
}

const kn_backend kn_cuda_backend = {
    .name = "cuda",
    .times_kernels = true,
    .enumerate = enumerate,
    .open = open_device,
    .missing_libraries = missing_libraries,
    .allocate = kn_cuda_allocate,
    .release = kn_cuda_release,
    .upload = kn_cuda_upload,
    .download = kn_cuda_download,
    .download_early = kn_cuda_download_early,
    .claims = claims,
    .prepare = kn_cuda_prepare,
    .discard = kn_cuda_discard,
    .run = kn_cuda_run,
    .wait = kn_cuda_wait,
    .follow_queues = kn_cuda_follow_lanes,
};
