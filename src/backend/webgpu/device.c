/* The WebGPU back end's entry points (kn_webgpu_backend): lists the adapters, fastest first, opens
 * one, and sets the limits and the sizes of work that suit its class. */
#include "backend/webgpu/device.h"

#include "base/settings.h"
#include "base/system.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

/* Of Metal's 31 buffer slots, the arguments and wgpu's table of sizes take one each. */
#define MOST_METAL_BINDINGS 29
/* All that Vulkan promises of one allocation. Drivers refuse far less than their buffer size. */
#define SURE_ALLOCATION_BYTES ((uint64_t)1 << 30)
#define MOST_ARGUMENT_BYTES 8192
#define MOST_ROW_EXTENT 32768
#define MOST_ROW_REDUCTIONS 8
#define MOST_UNSORTED_SOURCES 256
#define LEAST_WIDE_TILES 256                   /* two for each processor of a large GPU */
#define MOST_SAVED_BYTES ((uint64_t)256 << 20) /* only a discrete GPU has the bandwidth for it */
#define LEAST_TUNED_TERMS 5e7

enum { SOFTWARE = 0, INTEGRATED = 2, DISCRETE = KN_DISCRETE_GPU };

/* Drivers reset a GPU after about two seconds of one submission. The slowest of each class should
 * need under a second for this many multiply-adds. */
static const double most_submitted_work[] = {
    [SOFTWARE] = 0x1p28, [INTEGRATED] = 0x1p33, [DISCRETE] = 0x1p37};

typedef struct found_adapter {
    WGPUAdapter handle;
    WGPUBackendType driver;
    kn_adapter about;
} found_adapter;

static WGPUInstance instance;
static found_adapter found[KN_MAX_ADAPTERS];

static kn_mutex open_lock = KN_MUTEX_INIT;
static kn_webgpu *open_devices;
static long opening_process;

static found_adapter describe(WGPUAdapter handle) {
    WGPUAdapterInfo info = {0};
    kn_wgpu.AdapterGetInfo(handle, &info);
    found_adapter adapter = {.handle = handle, .driver = info.backendType};
    adapter.about.is_software = info.adapterType == WGPUAdapterType_CPU;
    adapter.about.speed_class = adapter.about.is_software                         ? SOFTWARE
                                : info.adapterType == WGPUAdapterType_DiscreteGPU ? DISCRETE
                                                                                  : INTEGRATED;
    snprintf(adapter.about.description, sizeof adapter.about.description, "%.*s, through %s",
             KN_WGPU_TEXT(info.device),
             info.backendType == WGPUBackendType_Metal   ? "Metal"
             : info.backendType == WGPUBackendType_D3D12 ? "DirectX 12"
                                                         : "Vulkan");
    kn_wgpu.AdapterInfoFreeMembers(info);
    return adapter;
}

/* Keeps the fastest adapters, and among equals the driver's order. */
static void insert_adapter(found_adapter adapter, int *count) {
    for (int i = 0; i < *count; i++) {
        if (found[i].about.speed_class >= adapter.about.speed_class) continue;
        for (; i < *count; i++) {
            const found_adapter displaced = found[i];
            found[i] = adapter;
            adapter = displaced;
        }
    }
    if (*count < KN_MAX_ADAPTERS) {
        found[(*count)++] = adapter;
    } else {
        kn_wgpu.AdapterRelease(adapter.handle);
    }
}

/* Not OpenGL, whose adapters repeat the others with fewer features. */
#define DRIVERS (WGPUInstanceBackend_Vulkan | WGPUInstanceBackend_Metal | WGPUInstanceBackend_DX12)

static void create_instance(void) {
    const WGPUInstanceExtras extras = {.chain.sType = (WGPUSType)WGPUSType_InstanceExtras,
                                       .backends = DRIVERS,
                                       .flags = WGPUInstanceFlag_DiscardHalLabels};
    instance = kn_wgpu.CreateInstance(&(WGPUInstanceDescriptor){.nextInChain = &extras.chain});
}

/* With no desktop session, Mesa's layer that looks for the display's GPU prints errors. */
static bool mesa_would_complain(void) {
    const char *session = getenv("XDG_RUNTIME_DIR");
    return (!session || *session != '/') && !getenv("MESA_VK_DEVICE_SELECT") &&
           !getenv("NODEVICE_SELECT");
}

static kn_status enumerate(kn_adapter adapters[KN_MAX_ADAPTERS], int *count) {
    *count = 0;
    KN_TRY(kn_wgpu_load());
    if (mesa_would_complain())
        kn_call_with_variable("NODEVICE_SELECT=1", create_instance);
    else
        create_instance();
    const WGPUInstanceEnumerateAdapterOptions options = {.backends = DRIVERS};
    const size_t total = instance ? kn_wgpu.InstanceEnumerateAdapters(instance, &options, NULL) : 0;
    /* The second call takes no capacity, so leave room for adapters that appear between the two. */
    WGPUAdapter *handles = (WGPUAdapter *)kn_alloc(total + KN_MAX_ADAPTERS, sizeof(WGPUAdapter));
    if (!handles) return KN_ERROR_MEMORY;
    const size_t listed =
        total ? kn_wgpu.InstanceEnumerateAdapters(instance, &options, handles) : 0;
    for (size_t i = 0; i < listed; i++) insert_adapter(describe(handles[i]), count);
    kn_free((void *)handles);
    for (int i = 0; i < *count; i++) adapters[i] = found[i].about;
    if (*count > 0) return KN_OK;
    return kn_fail(KN_ERROR_DEVICE, "no Vulkan, Metal or DirectX 12 adapter was found; install the "
                                    "GPU's driver and, on Linux, the Vulkan loader");
}

static void record(kn_webgpu *gpu, kn_status status, WGPUStringView message) {
    if (gpu->error.status != KN_OK) return;
    gpu->error.status = status;
    snprintf(gpu->error.message, sizeof gpu->error.message, "%.*s", KN_WGPU_TEXT(message));
}

static void on_error(const WGPUDevice *device, WGPUErrorType type, WGPUStringView message,
                     void *gpu, void *unused) {
    (void)device, (void)unused;
    record(gpu, type == WGPUErrorType_OutOfMemory ? KN_ERROR_MEMORY : KN_ERROR_DEVICE, message);
}

static void on_lost(const WGPUDevice *device, WGPUDeviceLostReason reason, WGPUStringView message,
                    void *gpu, void *unused) {
    (void)device, (void)reason, (void)unused;
    ((kn_webgpu *)gpu)->is_lost = true;
    record(gpu, KN_ERROR_DEVICE, message);
}

static void on_device(WGPURequestDeviceStatus status, WGPUDevice device, WGPUStringView message,
                      void *gpu, void *unused) {
    (void)unused;
    ((kn_webgpu *)gpu)->device = device;
    if (status != WGPURequestDeviceStatus_Success) record(gpu, KN_ERROR_DEVICE, message);
}

static kn_limits limits_of(const WGPULimits *granted, bool has_int64, bool has_f16) {
    kn_limits limits = {
        .max_bindings = (int)granted->maxStorageBuffersPerShaderStage,
        .max_argument_bytes = MOST_ARGUMENT_BYTES,
        .max_binding_bytes = KN_MIN(granted->maxStorageBufferBindingSize, granted->maxBufferSize),
        .max_region_bytes = granted->maxBufferSize / KN_ALIGNMENT * KN_ALIGNMENT,
        .scratch_region_bytes = KN_MIN(granted->maxBufferSize, SURE_ALLOCATION_BYTES),
        .max_positions = INT32_MAX,
        .alignment = KN_MAX(granted->minStorageBufferOffsetAlignment, KN_ALIGNMENT),
        .max_row_extent = MOST_ROW_EXTENT,
        .max_row_reductions = MOST_ROW_REDUCTIONS,
        .most_unsorted_sources = MOST_UNSORTED_SOURCES,
        .narrow_products = 1U << KN_F16 | 1U << KN_BF16,
        .max_workgroups = granted->maxComputeWorkgroupsPerDimension,
        .shared_memory_bytes = granted->maxComputeWorkgroupStorageSize,
    };
    for (int kind = 0; kind < KN_KERNEL_KIND_COUNT; kind++)
        limits.hidden_bindings[kind] = kind == KN_KERNEL_REDUCE || kn_kernel_kinds[kind].is_product;
    for (int dtype = KN_BOOL; dtype < KN_DTYPE_COUNT; dtype++)
        limits.storage_bytes[dtype] = has_int64 && kn_dtype_size((kn_dtype)dtype) == 8 ? 8 : 4;
    if (has_f16) limits.storage_bytes[KN_F16] = 2;
    limits.storage_bytes[KN_F64] = 0;
    return limits;
}

static kn_status request_device(kn_webgpu *gpu, const found_adapter *adapter,
                                kn_webgpu_variant variant) {
    WGPULimits limits = {0};
    kn_wgpu.AdapterGetLimits(adapter->handle, &limits);
    uint32_t most = adapter->driver == WGPUBackendType_Metal ? MOST_METAL_BINDINGS : KN_MAX_BUFFERS;
    if (kn_max_bindings() > 0) most = KN_MIN(most, (uint32_t)kn_max_bindings());
    limits.maxStorageBuffersPerShaderStage = KN_MIN(limits.maxStorageBuffersPerShaderStage, most);

    const WGPUFeatureName int64 = (WGPUFeatureName)WGPUNativeFeature_ShaderInt64;
    const bool has_int64 =
        !variant.lacks_int64 && kn_wgpu.AdapterHasFeature(adapter->handle, int64);
    const bool has_f16 =
        !variant.lacks_f16 && kn_wgpu.AdapterHasFeature(adapter->handle, WGPUFeatureName_ShaderF16);
    const WGPUFeatureName features[] = {int64, WGPUFeatureName_ShaderF16};
    const WGPUDeviceDescriptor descriptor = {
        .requiredFeatureCount = (size_t)has_int64 + has_f16,
        .requiredFeatures = features + !has_int64,
        .requiredLimits = &limits,
        .deviceLostCallbackInfo = {.mode = WGPUCallbackMode_AllowSpontaneous,
                                   .callback = on_lost,
                                   .userdata1 = gpu},
        .uncapturedErrorCallbackInfo = {.callback = on_error, .userdata1 = gpu},
    };
    /* wgpu-native answers before it returns. */
    kn_wgpu.AdapterRequestDevice(
        adapter->handle, &descriptor,
        (WGPURequestDeviceCallbackInfo){
            .mode = WGPUCallbackMode_AllowSpontaneous, .callback = on_device, .userdata1 = gpu});
    KN_TRY(kn_webgpu_check(gpu, "open the device"));
    gpu->queue = kn_wgpu.DeviceGetQueue(gpu->device);
    gpu->limits = limits_of(&limits, has_int64, has_f16);
    gpu->argument_alignment = KN_MAX(limits.minUniformBufferOffsetAlignment, 16);
    if (variant.max_workgroups) gpu->limits.max_workgroups = variant.max_workgroups;
    const int speed = variant.plans_as_discrete ? DISCRETE : adapter->about.speed_class;
    gpu->target = (kn_shader_target){.has_int64 = has_int64,
                                     .has_f16 = has_f16,
                                     .is_software = adapter->about.is_software,
                                     .unrolls = speed != SOFTWARE,
                                     .shared_memory_bytes = gpu->limits.shared_memory_bytes,
                                     .max_bindings = gpu->limits.max_bindings,
                                     .busy_threads = speed == DISCRETE     ? 1 << 18
                                                     : speed == INTEGRATED ? 1 << 14
                                                                           : 1 << 10,
                                     .coalesced_threads = speed == SOFTWARE ? 1 : 32,
                                     .max_workspace_bytes = gpu->limits.max_binding_bytes};
    gpu->target.least_wide_tiles = variant.widens_tiles ? 1
                                   : speed == DISCRETE  ? LEAST_WIDE_TILES
                                                        : 0;
    gpu->target.most_saved_bytes = variant.most_saved_bytes ? variant.most_saved_bytes
                                   : speed == DISCRETE      ? MOST_SAVED_BYTES
                                                            : 0;
    gpu->most_submitted_work =
        variant.most_submitted_work > 0 ? variant.most_submitted_work : most_submitted_work[speed];
    gpu->least_tuned_terms = variant.tunes                ? 0
                             : adapter->about.is_software ? INFINITY
                                                          : LEAST_TUNED_TERMS;
    snprintf(gpu->description, sizeof gpu->description, "%s", adapter->about.description);
    kn_shader_prelude(&gpu->prelude, &gpu->target);
    if (gpu->prelude.failed) return KN_ERROR_MEMORY;
    return kn_webgpu_create_buffer(gpu, KN_ALIGNMENT, WGPUBufferUsage_Storage,
                                   &gpu->no_workspace.buffer);
}

/* A driver's threads crash if its libraries shut down under work that is still queued. */
static void drain_at_exit(void) {
    if (kn_process_id() != opening_process || !kn_mutex_try_lock(&open_lock)) return;
    for (kn_webgpu *gpu = open_devices; gpu; gpu = gpu->next) {
        if (!kn_mutex_try_lock(&gpu->lock)) continue;
        if (!kn_webgpu_is_lost(gpu)) kn_wgpu.DevicePoll(gpu->device, true, NULL);
        kn_mutex_unlock(&gpu->lock);
    }
    kn_mutex_unlock(&open_lock);
}

kn_status kn_webgpu_open(int adapter, kn_webgpu_variant variant, void **device, kn_limits *limits) {
    kn_webgpu *gpu = kn_alloc(1, sizeof *gpu);
    if (!gpu) return KN_ERROR_MEMORY;
    kn_mutex_lock(&open_lock);
    const kn_status status = request_device(gpu, &found[adapter], variant);
    if (status == KN_OK) {
        kn_mutex_init(&gpu->lock);
        if (!open_devices) {
            opening_process = kn_process_id();
            atexit(drain_at_exit);
        }
        gpu->next = open_devices;
        open_devices = gpu;
        *device = gpu;
        *limits = gpu->limits;
    } else {
        if (gpu->queue) kn_wgpu.QueueRelease(gpu->queue);
        if (gpu->device) kn_wgpu.DeviceRelease(gpu->device);
        kn_text_free(&gpu->prelude);
        kn_free(gpu);
    }
    kn_mutex_unlock(&open_lock);
    return status;
}

static kn_status open_device(int adapter, void **device, kn_limits *limits) {
    return kn_webgpu_open(adapter, (kn_webgpu_variant){0}, device, limits);
}

static bool claims(void *device, const kn_claim *claim) {
    return kn_shader_claims(claim, &((const kn_webgpu *)device)->target);
}

const kn_backend kn_webgpu_backend = {
    .name = "webgpu",
    .may_have_discrete_gpu = kn_may_have_discrete_gpu,
    .enumerate = enumerate,
    .open = open_device,
    .allocate = kn_webgpu_allocate,
    .release = kn_webgpu_release,
    .upload = kn_webgpu_upload,
    .download = kn_webgpu_download,
    .claims = claims,
    .prepare = kn_webgpu_prepare,
    .extra_bytes = kn_webgpu_extra_bytes,
    .discard = kn_webgpu_discard,
    .run = kn_webgpu_run,
    .wait = kn_webgpu_wait,
};
