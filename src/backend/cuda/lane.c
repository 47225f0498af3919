/* Makes each queue's streams, and orders one queue after others. */
#include "backend/cuda/context.h"
#include "backend/cuda/memory.h"
#include "base/memory.h"

static void free_lane(kn_cuda_lane *lane) {
    if (lane->stream) kn_cu.cuStreamDestroy(lane->stream);
    if (lane->capture_stream) kn_cu.cuStreamDestroy(lane->capture_stream);
    if (lane->early_stream) kn_cu.cuStreamDestroy(lane->early_stream);
    if (lane->early_end) kn_cu.cuEventDestroy(lane->early_end);
    if (lane->handover) kn_cu.cuEventDestroy(lane->handover);
    if (lane->counters) kn_cu.cuMemFree(lane->counters);
    kn_free(lane->staging);
    kn_free(lane);
}

static kn_status open_lane(kn_cuda_lane *lane) {
    kn_mutex_init(&lane->lock);
    KN_TRY(kn_cuda_open_staging(lane));
    CUresult result = kn_cu.cuStreamCreate(&lane->stream, CU_STREAM_NON_BLOCKING);
    if (!result) result = kn_cu.cuStreamCreate(&lane->capture_stream, CU_STREAM_NON_BLOCKING);
    if (!result) result = kn_cu.cuStreamCreate(&lane->early_stream, CU_STREAM_NON_BLOCKING);
    if (!result) result = kn_cu.cuEventCreate(&lane->early_end, CU_EVENT_DISABLE_TIMING);
    if (!result) result = kn_cu.cuEventCreate(&lane->handover, CU_EVENT_DISABLE_TIMING);
    if (!result) result = kn_cu.cuMemAlloc(&lane->counters, KN_CUDA_COUNTERS * sizeof(uint32_t));
    if (!result) result = kn_cu.cuMemsetD32Async(lane->counters, 0, KN_CUDA_COUNTERS, lane->stream);
    return kn_cu_check(result, "create a stream");
}

kn_cuda_lane *kn_cuda_own_lane(kn_cuda *cuda) {
    _Atomic(kn_cuda_lane *) *place = &cuda->lanes[kn_own_queue()];
    kn_cuda_lane *known = *place;
    if (known) return known;
    kn_cuda_lane *made = kn_alloc(1, sizeof *made);
    if (!made) return NULL;
    if (open_lane(made) == KN_OK && atomic_compare_exchange_strong(place, &known, made))
        return made;
    free_lane(made);
    return known;
}

void kn_cuda_wait_for_all_lanes(kn_cuda *cuda) {
    for (int i = 0; i < KN_QUEUE_COUNT; i++) {
        const kn_cuda_lane *lane = cuda->lanes[i];
        if (lane) kn_cu.cuStreamSynchronize(lane->stream);
    }
}

static kn_status follow(kn_cuda *cuda, kn_cuda_lane *own, kn_queue_set others) {
    CUresult result = CUDA_SUCCESS;
    kn_mutex_lock(&own->lock);
    for (int i = 0; !result && i < KN_QUEUE_COUNT; i++) {
        const kn_cuda_lane *other = others >> i & 1U ? cuda->lanes[i] : NULL;
        if (other) result = kn_cu.cuEventRecord(own->handover, other->stream);
        if (other && !result) result = kn_cu.cuStreamWaitEvent(own->stream, own->handover, 0);
    }
    kn_mutex_unlock(&own->lock);
    return kn_cu_check(result, "order two streams");
}

kn_status kn_cuda_follow_lanes(void *device, kn_queue_set others) {
    KN_TRY(kn_cuda_enter(device));
    kn_cuda_lane *own = kn_cuda_own_lane(device);
    const kn_status status = own ? follow(device, own, others) : kn_error_status();
    kn_cuda_leave();
    return status;
}
