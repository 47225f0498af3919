/* Fills the scratch buffers and hashes the results on the GPU, with cu/trial.cu, so that a trial
 * copies only one word to the host. */
#include "backend/cuda/tune/trial.h"

#include "backend/cuda/compile.h"
#include "backend/cuda/tune/timing.h"
#include "base/memory.h"
#include "base/settings.h"

#include <math.h>

extern const char kn_cu_trial[];

#define HELPER_THREADS 256
#define EVERY_ELEMENT ((uint64_t)1 << 32)

/* As trial.cu has it. */
typedef struct job {
    CUdeviceptr data;
    uint64_t count, bytes, seed;
    uint64_t values[2], share;
    CUdeviceptr fingerprint;
    uint64_t infinity;
} job;

static uint64_t stored_bits(double number, kn_dtype dtype) {
    uint64_t bits = 0;
    kn_convert(&bits, dtype, &number, KN_F64, 1);
    return bits;
}

static job job_for(const kn_trial_rig *rig, int index) {
    const kn_kernel_buffer *buffer = &rig->kernel->buffers[index];
    return (job){.data = rig->buffers[index],
                 .count = (uint64_t)buffer->count,
                 .bytes = kn_dtype_size(buffer->dtype),
                 .seed = (uint64_t)index + 1};
}

static kn_status run_job(const kn_trial_rig *rig, job work) {
    const int64_t threads = KN_MIN((int64_t)work.count, rig->cuda->target.resident_threads);
    const CUresult result =
        kn_cu.cuLaunchKernel(rig->helper, (unsigned)kn_ceil_div(threads, HELPER_THREADS), 1, 1,
                             HELPER_THREADS, 1, 1, 0, rig->stream, (void *[]){&work}, NULL);
    return kn_cu_check(result, "launch a trial");
}

static kn_status fill_input(const kn_trial_rig *rig, int index) {
    const kn_kernel *kernel = rig->kernel;
    const kn_dtype dtype = kernel->buffers[index].dtype;
    const kn_trial_input input = kn_trial_input_for(kernel, index);
    job work = job_for(rig, index);
    for (int i = 0; i < 2; i++) work.values[i] = stored_bits(input.values[i], dtype);
    work.share = (uint64_t)(input.share * (double)EVERY_ELEMENT);
    return run_job(rig, work);
}

/* The memory starts with the fingerprint. */
static kn_status set_up_rig(kn_trial_rig *rig) {
    const kn_kernel *kernel = rig->kernel;
    size_t bytes = KN_CUDA_ALIGNMENT;
    for (int i = 0; i < kernel->buffer_count; i++) {
        const kn_kernel_buffer *buffer = &kernel->buffers[i];
        rig->buffers[i] = bytes;
        bytes +=
            kn_round_up((size_t)buffer->count * kn_dtype_size(buffer->dtype), KN_CUDA_ALIGNMENT);
    }
    if (kn_memory_limit() && bytes > kn_memory_limit())
        return kn_fail(KN_ERROR_MEMORY, "a trial would exceed the memory limit");
    const kn_cuda_lane *lane = kn_cuda_own_lane(rig->cuda);
    if (!lane) return kn_error_status();
    rig->stream = lane->stream;
    const char *source = kn_cu_trial;
    KN_TRY(kn_cuda_compile(rig->cuda, &source, 1, &rig->helper));
    KN_TRY(kn_cu_check(kn_cu.cuMemAlloc(&rig->memory, bytes), "allocate a trial's buffers"));
    for (int i = 0; i < kernel->buffer_count; i++) {
        rig->buffers[i] += rig->memory;
        if (kernel->buffers[i].is_read) KN_TRY(fill_input(rig, i));
    }
    return KN_OK;
}

/* Candidates add them in different orders, and their terms are no integers. */
static bool holds_column_sums(const kn_kernel *kernel, int buffer) {
    for (int i = 0; i < kernel->store_count; i++) {
        if (kernel->stores[i].buffer == buffer) return kernel->stores[i].level == KN_LEVEL_COLUMN;
    }
    return false;
}

static kn_status take_fingerprint(const kn_trial_rig *rig, uint64_t *fingerprint) {
    const kn_kernel *kernel = rig->kernel;
    KN_TRY(run_job(rig, (job){.data = rig->memory, .count = 1, .bytes = sizeof *fingerprint}));
    for (int i = 0; i < kernel->buffer_count; i++) {
        const kn_dtype dtype = kernel->buffers[i].dtype;
        job work = job_for(rig, i);
        work.fingerprint = rig->memory;
        work.infinity = kn_dtype_is_float(dtype) ? stored_bits(INFINITY, dtype) : 0;
        if (kernel->buffers[i].is_written && !holds_column_sums(kernel, i))
            KN_TRY(run_job(rig, work));
    }
    CUresult result =
        kn_cu.cuMemcpyDtoHAsync(fingerprint, rig->memory, sizeof *fingerprint, rig->stream);
    if (result == CUDA_SUCCESS) result = kn_cu.cuStreamSynchronize(rig->stream);
    return kn_cu_check(result, "finish a trial");
}

kn_status kn_run_trial(kn_trial_rig *rig, kn_cuda_choice choice, kn_trial *trial) {
    const kn_kernel *kernel = rig->kernel;
    if (!rig->memory) KN_TRY(set_up_rig(rig));
    for (int i = 0; i < kernel->buffer_count; i++) {
        if (kernel->buffers[i].is_written) KN_TRY(run_job(rig, job_for(rig, i)));
    }
    KN_TRY(kn_cuda_time_choice(rig->cuda, kernel, rig->allows_tf32, choice, rig->buffers,
                               &trial->seconds));
    return take_fingerprint(rig, &trial->fingerprint);
}

void kn_free_trial_rig(kn_trial_rig *rig) {
    if (rig->memory) kn_cu.cuMemFree(rig->memory);
}
