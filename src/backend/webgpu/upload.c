/* Copies tensors from the host to WebGPU buffers. A small one goes through wgpu's queue. A large
 * one goes in pieces through staging buffers that are kept, since wgpu would allocate new ones each
 * time, and the host does not wait for the work that is queued before it. */
#include "backend/webgpu/device.h"

#include <string.h>

#define LEAST_STAGED_BYTES ((size_t)1 << 20)
#define MOST_QUEUED_BYTES ((size_t)64 << 20)

/* Elements on the host, and the type that the device holds them in. */
typedef struct host_piece {
    const char *data;
    kn_dtype dtype, stored;
    size_t count;
} host_piece;

static kn_status check_fits_32_bits(kn_dtype dtype, const char *data, size_t count) {
    for (size_t i = 0; i < count; i++) {
        int64_t value;
        memcpy(&value, data + i * sizeof value, sizeof value);
        if (value == (dtype == KN_I64 ? (int64_t)(int32_t)value : (int64_t)(uint32_t)value)) {
            continue;
        }
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "this GPU holds %s in 32 bits, and element %zu does not fit",
                       kn_dtype_name(dtype), i);
    }
    return KN_OK;
}

static size_t copied_bytes(const host_piece *piece) {
    return kn_round_up(piece->count * kn_dtype_size(piece->stored), KN_WEBGPU_WORD_BYTES);
}

/* Images and masks come as bytes in every step, so they skip the general conversion. */
static void store_piece(uint32_t *restrict to, const host_piece *piece) {
    const uint8_t *restrict bytes = (const uint8_t *)piece->data;
    const size_t count = piece->count;
    if (piece->dtype == KN_U8) {
        for (size_t i = 0; i < count; i++) to[i] = bytes[i];
    } else if (piece->dtype == KN_BOOL) {
        for (size_t i = 0; i < count; i++) to[i] = bytes[i] != 0;
    } else if (piece->dtype == piece->stored) {
        memcpy(to, bytes, count * kn_dtype_size(piece->dtype));
    } else {
        kn_convert(to, piece->stored, bytes, piece->dtype, count);
    }
}

static kn_status queue_piece(kn_webgpu *gpu, WGPUBuffer buffer, size_t offset,
                             const host_piece *piece) {
    const size_t bytes = copied_bytes(piece);
    if (gpu->queued_bytes + bytes > MOST_QUEUED_BYTES) KN_TRY(kn_webgpu_drain(gpu));
    uint32_t *converted = NULL;
    if (piece->dtype != piece->stored || bytes != piece->count * kn_dtype_size(piece->dtype)) {
        converted = kn_alloc(bytes, 1);
        if (!converted) return KN_ERROR_MEMORY;
        store_piece(converted, piece);
    }
    kn_wgpu.QueueWriteBuffer(gpu->queue, buffer, offset,
                             converted ? (const char *)converted : piece->data, bytes);
    kn_free(converted);
    gpu->queued_bytes += bytes;
    return kn_webgpu_check(gpu, "upload a tensor");
}

static void on_mapped(WGPUMapAsyncStatus status, WGPUStringView message, void *staging,
                      void *unused) {
    (void)message, (void)unused;
    ((kn_webgpu_staging *)staging)->is_mapped = status == WGPUMapAsyncStatus_Success;
}

static void map_when_free(kn_webgpu_staging *staging) {
    staging->is_mapped = false;
    kn_wgpu.BufferMapAsync(staging->buffer, WGPUMapMode_Write, 0, KN_WEBGPU_PIECE_BYTES,
                           (WGPUBufferMapCallbackInfo){.mode = WGPUCallbackMode_AllowSpontaneous,
                                                       .callback = on_mapped,
                                                       .userdata1 = staging});
}

static kn_status add_staging(kn_webgpu *gpu, kn_webgpu_staging *staging) {
    KN_TRY(kn_webgpu_create_buffer(gpu, KN_WEBGPU_PIECE_BYTES,
                                   WGPUBufferUsage_MapWrite | WGPUBufferUsage_CopySrc,
                                   &staging->buffer));
    map_when_free(staging);
    return kn_webgpu_poll(gpu);
}

/* Gives a mapped one, or NULL. There is one more of them than submissions can be in flight. */
static kn_status find_staging(kn_webgpu *gpu, kn_webgpu_staging **found) {
    *found = NULL;
    KN_TRY(kn_webgpu_poll(gpu));
    for (size_t i = 0; i < KN_COUNT_OF(gpu->staging) && !*found; i++) {
        kn_webgpu_staging *staging = &gpu->staging[i];
        const bool is_new = !staging->buffer;
        if (is_new) KN_TRY(add_staging(gpu, staging));
        if (staging->is_mapped) *found = staging;
        if (is_new) break;
    }
    return KN_OK;
}

static kn_status send_piece(kn_webgpu *gpu, WGPUBuffer buffer, size_t offset,
                            const host_piece *piece) {
    const size_t bytes = copied_bytes(piece);
    kn_webgpu_staging *staging = NULL;
    if (bytes >= LEAST_STAGED_BYTES) KN_TRY(find_staging(gpu, &staging));
    if (!staging) return queue_piece(gpu, buffer, offset, piece);
    store_piece(kn_wgpu.BufferGetMappedRange(staging->buffer, 0, bytes), piece);
    kn_wgpu.BufferUnmap(staging->buffer);
    WGPUCommandEncoder encoder = kn_wgpu.DeviceCreateCommandEncoder(gpu->device, NULL);
    kn_wgpu.CommandEncoderCopyBufferToBuffer(encoder, staging->buffer, 0, buffer, offset, bytes);
    WGPUCommandBuffer copy = kn_webgpu_finish(encoder);
    const kn_status status = kn_webgpu_submit(gpu, &copy, 1);
    map_when_free(staging);
    return status;
}

kn_status kn_webgpu_upload(void *device, void *memory, kn_dtype dtype, const void *data,
                           size_t count) {
    kn_webgpu *gpu = device;
    host_piece piece = {.dtype = dtype};
    KN_TRY(kn_webgpu_stored_dtype(gpu, dtype, &piece.stored));
    const size_t size = kn_dtype_size(piece.stored);
    if (size < kn_dtype_size(dtype)) KN_TRY(check_fits_32_bits(dtype, data, count));
    kn_status status = KN_OK;
    for (size_t done = 0; status == KN_OK && done < count; done += piece.count) {
        piece.data = (const char *)data + done * kn_dtype_size(dtype);
        piece.count = KN_MIN(KN_WEBGPU_PIECE_BYTES / size, count - done);
        kn_mutex_lock(&gpu->lock);
        status = send_piece(gpu, ((kn_webgpu_memory *)memory)->buffer, done * size, &piece);
        kn_mutex_unlock(&gpu->lock);
    }
    return status;
}
