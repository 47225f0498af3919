/* WebGPU buffers, and copies from them to the host. WGSL has no narrow elements but perhaps
 * f16, so the others are widened to 32 bits on the way up and narrowed on the way down. */
#include "backend/webgpu/device.h"

static kn_status try_buffer(kn_webgpu *gpu, size_t bytes, WGPUBufferUsage usage,
                            WGPUBuffer *buffer) {
    *buffer = kn_wgpu.DeviceCreateBuffer(gpu->device,
                                         &(WGPUBufferDescriptor){.usage = usage, .size = bytes});
    if (kn_webgpu_check(gpu, kn_term_of("allocate %zu bytes", bytes).text) == KN_OK) return KN_OK;
    kn_wgpu.BufferRelease(*buffer);
    *buffer = NULL;
    return gpu->is_lost ? KN_ERROR_DEVICE : kn_fail(KN_ERROR_MEMORY, "%s", kn_error_message());
}

kn_status kn_webgpu_create_buffer(kn_webgpu *gpu, size_t bytes, WGPUBufferUsage usage,
                                  WGPUBuffer *buffer) {
    if (try_buffer(gpu, bytes, usage, buffer) == KN_OK) return KN_OK;
    /* Released buffers give their memory back only once the work that uses them is done. */
    KN_TRY(kn_webgpu_drain(gpu));
    return try_buffer(gpu, bytes, usage, buffer);
}

kn_status kn_webgpu_allocate(void *device, size_t bytes, void **memory) {
    kn_webgpu *gpu = device;
    kn_webgpu_memory *made = kn_alloc(1, sizeof *made);
    if (!made) return KN_ERROR_MEMORY;
    kn_mutex_lock(&gpu->lock);
    made->serial = ++gpu->last_serial;
    const kn_status status = kn_webgpu_create_buffer(
        gpu, bytes, WGPUBufferUsage_Storage | WGPUBufferUsage_CopySrc | WGPUBufferUsage_CopyDst,
        &made->buffer);
    kn_mutex_unlock(&gpu->lock);
    if (status != KN_OK) kn_free(made);
    *memory = status == KN_OK ? made : NULL;
    return status;
}

void kn_webgpu_release(void *device, void *memory) {
    kn_webgpu *gpu = device;
    kn_webgpu_memory *held = memory;
    if (!held) return;
    kn_mutex_lock(&gpu->lock);
    /* Destroyed, or cached bind groups would keep it alive. wgpu lets queued work finish first. */
    kn_wgpu.BufferDestroy(held->buffer);
    kn_wgpu.BufferRelease(held->buffer);
    kn_mutex_unlock(&gpu->lock);
    kn_free(held);
}

kn_status kn_webgpu_stored_dtype(const kn_webgpu *gpu, kn_dtype dtype, kn_dtype *stored) {
    *stored = dtype == KN_BOOL ? KN_U32 : kn_compute_dtype(dtype);
    if (dtype == KN_F16 && gpu->target.has_f16) *stored = KN_F16;
    if (dtype == KN_I64 && !gpu->target.has_int64) *stored = KN_I32;
    if (dtype == KN_U64 && !gpu->target.has_int64) *stored = KN_U32;
    if (dtype != KN_F64) return KN_OK;
    return kn_fail(KN_ERROR_UNSUPPORTED, "WebGPU has no f64; cast to f32, or use the CPU");
}

static kn_status reserve_readback(kn_webgpu *gpu, size_t bytes) {
    if (bytes <= gpu->readback_bytes) return KN_OK;
    size_t capacity = 4096;
    while (capacity < bytes) capacity *= 2;
    WGPUBuffer buffer;
    KN_TRY(kn_webgpu_create_buffer(gpu, capacity, WGPUBufferUsage_MapRead | WGPUBufferUsage_CopyDst,
                                   &buffer));
    if (gpu->readback) kn_wgpu.BufferRelease(gpu->readback);
    gpu->readback = buffer;
    gpu->readback_bytes = capacity;
    return KN_OK;
}

static void on_mapped(WGPUMapAsyncStatus status, WGPUStringView message, void *gpu, void *unused) {
    (void)message, (void)unused;
    ((kn_webgpu *)gpu)->is_readback_mapped = status == WGPUMapAsyncStatus_Success;
}

static kn_status map_piece(kn_webgpu *gpu, WGPUBuffer buffer, size_t offset, size_t bytes) {
    KN_TRY(reserve_readback(gpu, bytes));
    WGPUCommandEncoder encoder = kn_wgpu.DeviceCreateCommandEncoder(gpu->device, NULL);
    kn_wgpu.CommandEncoderCopyBufferToBuffer(encoder, buffer, offset, gpu->readback, 0, bytes);
    WGPUCommandBuffer copy = kn_webgpu_finish(encoder);
    KN_TRY(kn_webgpu_submit(gpu, &copy, 1));
    gpu->is_readback_mapped = false;
    kn_wgpu.BufferMapAsync(gpu->readback, WGPUMapMode_Read, 0, bytes,
                           (WGPUBufferMapCallbackInfo){.mode = WGPUCallbackMode_AllowSpontaneous,
                                                       .callback = on_mapped,
                                                       .userdata1 = gpu});
    KN_TRY(kn_webgpu_drain(gpu));
    if (gpu->is_readback_mapped) return KN_OK;
    return kn_fail(KN_ERROR_DEVICE, "WebGPU could not map a tensor into host memory");
}

kn_status kn_webgpu_download(void *device, void *memory, kn_dtype dtype, void *data, size_t count) {
    kn_webgpu *gpu = device;
    kn_dtype stored;
    KN_TRY(kn_webgpu_stored_dtype(gpu, dtype, &stored));
    const size_t size = kn_dtype_size(stored), piece = KN_WEBGPU_PIECE_BYTES / size;
    kn_status status = KN_OK;
    kn_mutex_lock(&gpu->lock);
    for (size_t done = 0; done < count; done += piece) {
        const size_t length = KN_MIN(piece, count - done);
        const size_t bytes = kn_round_up(length * size, KN_WEBGPU_WORD_BYTES);
        status = map_piece(gpu, ((kn_webgpu_memory *)memory)->buffer, done * size, bytes);
        if (status != KN_OK) break;
        kn_convert((char *)data + done * kn_dtype_size(dtype), dtype,
                   kn_wgpu.BufferGetConstMappedRange(gpu->readback, 0, bytes), stored, length);
        kn_wgpu.BufferUnmap(gpu->readback);
    }
    kn_mutex_unlock(&gpu->lock);
    return status;
}
