/* The collectives of distributed training through NCCL, on a stream of their own, so never inside a
 * captured graph. NCCL's interface has been the same since 2.0, and is declared here so that no
 * build needs its header. */
#include "backend/cuda/context.h"
#include "base/memory.h"
#include "base/system.h"
#include "kernel/collective.h"

enum { NCCL_U8 = 1, NCCL_I32 = 2, NCCL_I64 = 4, NCCL_U64 = 5, NCCL_F32 = 7, NCCL_F64 = 8 };
enum { NCCL_SUM = 0, NCCL_MAX = 2, NCCL_MIN = 3 };

/* The fifth argument is the op of a reduction, and the root of a broadcast. */
typedef int nccl_collective(const void *, void *, size_t, int, int, void *, CUstream);

static struct {
    const char *(*describe)(int result);
    int (*make_id)(kn_group_id *id);
    int (*join)(void **group, int ranks, kn_group_id id, int rank);
    nccl_collective *all_reduce, *reduce_scatter, *broadcast;
    int (*all_gather)(const void *, void *, size_t, int, void *, CUstream);
} nccl;

static kn_cuda *gpu;
static void *group;
static CUstream stream;

static kn_status check(int result, const char *action) {
    if (result == 0) return KN_OK;
    return kn_fail(KN_ERROR_DEVICE, "NCCL could not %s: %s", action, nccl.describe(result));
}

static kn_status load(void) {
    void *library = kn_cuda_open_library("libnccl.so.2");
    if (library && kn_library_function(library, "ncclGetErrorString", (void *)&nccl.describe) &&
        kn_library_function(library, "ncclGetUniqueId", (void *)&nccl.make_id) &&
        kn_library_function(library, "ncclCommInitRank", (void *)&nccl.join) &&
        kn_library_function(library, "ncclAllReduce", (void *)&nccl.all_reduce) &&
        kn_library_function(library, "ncclReduceScatter", (void *)&nccl.reduce_scatter) &&
        kn_library_function(library, "ncclBroadcast", (void *)&nccl.broadcast) &&
        kn_library_function(library, "ncclAllGather", (void *)&nccl.all_gather))
        return KN_OK;
    return kn_fail(KN_ERROR_DEVICE, "NCCL (libnccl.so.2) was not found");
}

static kn_status make_id(kn_group_id *id) {
    return check(nccl.make_id(id), "start");
}

static kn_status join(void *device, const kn_group_id *id, int rank, int ranks) {
    gpu = device;
    KN_TRY(kn_cuda_enter(gpu));
    kn_status status = check(nccl.join(&group, ranks, *id, rank), "connect the GPUs");
    if (status == KN_OK)
        status =
            kn_cu_check(kn_cu.cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING), "create a stream");
    kn_cuda_leave();
    return status;
}

/* Between the collectives' stream and the thread's own. */
static kn_status hand_over(bool is_starting) {
    kn_cuda_lane *lane = kn_cuda_own_lane(gpu);
    if (!lane) return kn_error_status();
    kn_mutex_lock(&lane->lock);
    CUresult result = kn_cu.cuEventRecord(lane->handover, is_starting ? lane->stream : stream);
    if (!result)
        result = kn_cu.cuStreamWaitEvent(is_starting ? stream : lane->stream, lane->handover, 0);
    kn_mutex_unlock(&lane->lock);
    return kn_cu_check(result, "order a collective");
}

static int queue(const kn_collective *call) {
    static const int ops[] = {
        [KN_ADDS] = NCCL_SUM, [KN_TAKES_MAX] = NCCL_MAX, [KN_TAKES_MIN] = NCCL_MIN};
    static const int types[KN_DTYPE_COUNT] = {[KN_I32] = NCCL_I32,
                                              [KN_I64] = NCCL_I64,
                                              [KN_U64] = NCCL_U64,
                                              [KN_F32] = NCCL_F32,
                                              [KN_F64] = NCCL_F64};
    const size_t bytes = call->count * kn_dtype_size(call->dtype);
    if (call->kind == KN_BROADCAST)
        return nccl.broadcast(call->from, call->to, bytes, NCCL_U8, call->root, group, stream);
    if (call->kind == KN_ALL_GATHER)
        return nccl.all_gather(call->from, call->to, bytes, NCCL_U8, group, stream);
    nccl_collective *reduce = call->kind == KN_ALL_REDUCE ? nccl.all_reduce : nccl.reduce_scatter;
    return reduce(call->from, call->to, call->count, types[call->dtype], ops[call->op], group,
                  stream);
}

static kn_status start(const kn_collective *collective) {
    KN_TRY(kn_cuda_enter(gpu));
    kn_status status = hand_over(true);
    if (status == KN_OK) status = check(queue(collective), "run a collective");
    kn_cuda_leave();
    return status;
}

static kn_status finish(void) {
    KN_TRY(kn_cuda_enter(gpu));
    const kn_status status = hand_over(false);
    kn_cuda_leave();
    return status;
}

static const kn_collective_library functions = {load, make_id, join, start, finish};
const kn_collective_library *const kn_nccl = &functions;
