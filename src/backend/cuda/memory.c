/* Overlaps uploads with compute. An upload's destination may still be in use by queued kernels. So
 * a large one goes from pinned memory to a staging buffer on the GPU, on a stream of its own, and
 * only the quick copy from there waits for those kernels. */
#include "backend/cuda/memory.h"

#include "base/memory.h"
#include "base/settings.h"
#include "base/thread_pool.h"

#include <stdatomic.h>
#include <string.h>

#define INLINE_BYTES 65536 /* the driver takes this much along with the command */
#define CHUNK_BYTES ((size_t)2 << 20)
#define CHUNKS 32
#define PIECE_BYTES ((size_t)256 << 10)

typedef struct chunk {
    void *pinned;
    CUdeviceptr landing;
    CUevent has_landed, is_free;
} chunk;

struct kn_cuda_staging {
    kn_mutex lock;
    CUstream stream;
    chunk chunks[CHUNKS];
    _Atomic size_t next; /* 0 again after a wait, so that a lane has only the chunks it needs */
    char unpinned[INLINE_BYTES]; /* the caller's memory might be pinned, and then be read late */
};

kn_status kn_cuda_open_staging(kn_cuda_lane *lane) {
    lane->staging = kn_alloc(1, sizeof *lane->staging);
    if (!lane->staging) return KN_ERROR_MEMORY;
    kn_mutex_init(&lane->staging->lock);
    return KN_OK;
}

kn_status kn_cuda_allocate(void *device, size_t bytes, void **memory) {
    KN_TRY(kn_cuda_enter(device));
    CUdeviceptr address = 0;
    const CUresult result = kn_cu.cuMemAlloc(&address, bytes);
    kn_cuda_leave();
    memcpy((void *)memory, &address, sizeof *memory);
    if (result != CUDA_ERROR_OUT_OF_MEMORY) return kn_cu_check(result, "allocate memory");
    return kn_fail(KN_ERROR_MEMORY, "out of memory on the GPU: %zu bytes more are needed", bytes);
}

void kn_cuda_release(void *device, void *memory) {
    if (kn_cuda_enter_quietly(device) != CUDA_SUCCESS) return;
    kn_cuda_wait_for_all_lanes(device);
    kn_cu.cuMemFree((uintptr_t)memory);
    kn_cuda_leave();
}

/* A chunk gets its parts at first need, and keeps those that it got. */
static bool complete(struct kn_cuda_staging *staging, chunk *next) {
    return (staging->stream ||
            kn_cu.cuStreamCreate(&staging->stream, CU_STREAM_NON_BLOCKING) == CUDA_SUCCESS) &&
           (next->pinned || kn_cu.cuMemHostAlloc(&next->pinned, CHUNK_BYTES, 0) == CUDA_SUCCESS) &&
           (next->landing || kn_cu.cuMemAlloc(&next->landing, CHUNK_BYTES) == CUDA_SUCCESS) &&
           (next->has_landed ||
            kn_cu.cuEventCreate(&next->has_landed, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS) &&
           (next->is_free ||
            kn_cu.cuEventCreate(&next->is_free, CU_EVENT_DISABLE_TIMING) == CUDA_SUCCESS);
}

typedef struct host_copy {
    char *to;
    const char *from;
    size_t bytes;
} host_copy;

static void copy_pieces(void *context, kn_worker *worker) {
    const host_copy *copy = context;
    for (int64_t piece; kn_next_task(worker, &piece);) {
        const size_t at = (size_t)piece * PIECE_BYTES;
        memcpy(copy->to + at, copy->from + at, KN_MIN(PIECE_BYTES, copy->bytes - at));
    }
}

static CUresult upload_chunk(const kn_cuda_lane *lane, CUdeviceptr address, const void *data,
                             size_t bytes) {
    struct kn_cuda_staging *staging = lane->staging;
    const size_t place = staging->next;
    chunk *next = &staging->chunks[place];
    if (bytes <= INLINE_BYTES)
        return kn_cu.cuMemcpyHtoDAsync(address, memcpy(staging->unpinned, data, bytes), bytes,
                                       lane->stream);
    if (!complete(staging, next)) {
        staging->next = 0;
        const CUresult result = kn_cu.cuMemcpyHtoDAsync(address, data, bytes, lane->stream);
        return result ? result : kn_cu.cuStreamSynchronize(lane->stream);
    }
    staging->next = (place + 1) % CHUNKS;
    CUresult result = kn_cu.cuEventSynchronize(next->is_free);
    if (result) return result;
    /* One core copies at a tenth of the bus's speed. */
    const int64_t pieces = kn_ceil_div((int64_t)bytes, PIECE_BYTES);
    kn_parallel((int)KN_MIN(kn_threads(), pieces), pieces, copy_pieces,
                &(host_copy){next->pinned, data, bytes});
    result = kn_cu.cuMemcpyHtoDAsync(next->landing, next->pinned, bytes, staging->stream);
    if (!result) result = kn_cu.cuEventRecord(next->has_landed, staging->stream);
    if (!result) result = kn_cu.cuStreamWaitEvent(lane->stream, next->has_landed, 0);
    if (!result) result = kn_cu.cuMemcpyDtoDAsync(address, next->landing, bytes, lane->stream);
    return result ? result : kn_cu.cuEventRecord(next->is_free, lane->stream);
}

/* Enters the context, unless it fails. */
static kn_cuda_lane *enter_lane(kn_cuda *cuda) {
    if (kn_cuda_enter(cuda) != KN_OK) return NULL;
    kn_cuda_lane *lane = kn_cuda_own_lane(cuda);
    if (!lane) kn_cuda_leave();
    return lane;
}

kn_status kn_cuda_upload(void *device, void *memory, kn_dtype dtype, const void *data,
                         size_t count) {
    const size_t bytes = count * kn_dtype_size(dtype);
    const kn_cuda_lane *lane = enter_lane(device);
    if (!lane) return kn_error_status();
    CUresult result = CUDA_SUCCESS;
    kn_mutex_lock(&lane->staging->lock);
    for (size_t at = 0; at < bytes && !result; at += CHUNK_BYTES)
        result = upload_chunk(lane, (uintptr_t)memory + at, (const char *)data + at,
                              KN_MIN(bytes - at, CHUNK_BYTES));
    kn_mutex_unlock(&lane->staging->lock);
    kn_cuda_leave();
    return kn_cu_check(result, "copy to the GPU");
}

static CUresult finish_lane(const kn_cuda_lane *lane) {
    const CUresult result = kn_cu.cuStreamSynchronize(lane->stream);
    lane->staging->next = 0;
    return result;
}

kn_status kn_cuda_download(void *device, void *memory, kn_dtype dtype, void *data, size_t count) {
    const kn_cuda_lane *lane = enter_lane(device);
    if (!lane) return kn_error_status();
    CUresult result = kn_cu.cuMemcpyDtoHAsync(data, (uintptr_t)memory, count * kn_dtype_size(dtype),
                                              lane->stream);
    if (!result) result = finish_lane(lane);
    kn_cuda_leave();
    return kn_cu_check(result, "finish its work and copy from the GPU");
}

kn_status kn_cuda_download_early(void *device, void *memory, kn_dtype dtype, void *data,
                                 size_t count) {
    const kn_cuda_lane *lane = enter_lane(device);
    if (!lane) return kn_error_status();
    CUresult result = kn_cu.cuEventSynchronize(lane->early_end);
    if (!result)
        result = kn_cu.cuMemcpyDtoHAsync(data, (uintptr_t)memory, count * kn_dtype_size(dtype),
                                         lane->early_stream);
    if (!result) result = kn_cu.cuStreamSynchronize(lane->early_stream);
    lane->staging->next = 0; /* the run's uploads came before it */
    kn_cuda_leave();
    return kn_cu_check(result, "finish its work and copy from the GPU");
}

kn_status kn_cuda_wait(void *device) {
    const kn_cuda_lane *lane = enter_lane(device);
    if (!lane) return kn_error_status();
    const CUresult result = finish_lane(lane);
    kn_cuda_leave();
    return kn_cu_check(result, "finish its work");
}
