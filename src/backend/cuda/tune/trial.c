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

static job job_for(const kn_trial_ground *ground, int index) {
    const kn_kernel_buffer *buffer = &ground->kernel->buffers[index];
    return (job){.data = ground->buffers[index],
                 .count = (uint64_t)buffer->count,
                 .bytes = kn_dtype_size(buffer->dtype),
                 .seed = (uint64_t)index + 1};
}

static kn_status run_job(const kn_trial_ground *ground, job work) {
    kn_cuda *cuda = ground->cuda;
    const int64_t threads = KN_MIN((int64_t)work.count, cuda->target.resident_threads);
    kn_mutex_lock(&cuda->lock);
    const CUresult result =
        kn_cu.cuLaunchKernel(ground->helper, (unsigned)kn_ceil_div(threads, HELPER_THREADS), 1, 1,
                             HELPER_THREADS, 1, 1, 0, cuda->stream, (void *[]){&work}, NULL);
    kn_mutex_unlock(&cuda->lock);
    return kn_cu_check(result, "launch a trial");
}

static kn_status fill_input(const kn_trial_ground *ground, int index) {
    const kn_kernel *kernel = ground->kernel;
    const kn_dtype dtype = kernel->buffers[index].dtype;
    const kn_trial_input input = kn_trial_input_for(kernel, index);
    job work = job_for(ground, index);
    for (int i = 0; i < 2; i++) work.values[i] = stored_bits(input.values[i], dtype);
    work.share = (uint64_t)(input.share * (double)EVERY_ELEMENT);
    return run_job(ground, work);
}

/* The memory starts with the fingerprint. */
static kn_status lay_ground(kn_trial_ground *ground) {
    const kn_kernel *kernel = ground->kernel;
    size_t bytes = KN_CUDA_ALIGNMENT;
    for (int i = 0; i < kernel->buffer_count; i++) {
        const kn_kernel_buffer *buffer = &kernel->buffers[i];
        ground->buffers[i] = bytes;
        bytes +=
            kn_round_up((size_t)buffer->count * kn_dtype_size(buffer->dtype), KN_CUDA_ALIGNMENT);
    }
    if (kn_memory_limit() && bytes > kn_memory_limit())
        return kn_fail(KN_ERROR_MEMORY, "a trial would exceed the memory limit");
    const char *source = kn_cu_trial;
    KN_TRY(kn_cuda_compile(ground->cuda, &source, 1, &ground->helper));
    KN_TRY(kn_cu_check(kn_cu.cuMemAlloc(&ground->memory, bytes), "allocate a trial's buffers"));
    for (int i = 0; i < kernel->buffer_count; i++) {
        ground->buffers[i] += ground->memory;
        if (kernel->buffers[i].is_read) KN_TRY(fill_input(ground, i));
    }
    return KN_OK;
}

static kn_status take_fingerprint(const kn_trial_ground *ground, uint64_t *fingerprint) {
    const kn_kernel *kernel = ground->kernel;
    kn_cuda *cuda = ground->cuda;
    KN_TRY(
        run_job(ground, (job){.data = ground->memory, .count = 1, .bytes = sizeof *fingerprint}));
    for (int i = 0; i < kernel->buffer_count; i++) {
        const kn_dtype dtype = kernel->buffers[i].dtype;
        job work = job_for(ground, i);
        work.fingerprint = ground->memory;
        work.infinity = kn_dtype_is_float(dtype) ? stored_bits(INFINITY, dtype) : 0;
        if (kernel->buffers[i].is_written) KN_TRY(run_job(ground, work));
    }
    kn_mutex_lock(&cuda->lock);
    CUresult result =
        kn_cu.cuMemcpyDtoHAsync(fingerprint, ground->memory, sizeof *fingerprint, cuda->stream);
    if (result == CUDA_SUCCESS) result = kn_cu.cuStreamSynchronize(cuda->stream);
    kn_mutex_unlock(&cuda->lock);
    return kn_cu_check(result, "finish a trial");
}

kn_status kn_run_trial(kn_trial_ground *ground, kn_cuda_choice choice, kn_trial *trial) {
    const kn_kernel *kernel = ground->kernel;
    if (!ground->memory) KN_TRY(lay_ground(ground));
    for (int i = 0; i < kernel->buffer_count; i++) {
        if (kernel->buffers[i].is_written) KN_TRY(run_job(ground, job_for(ground, i)));
    }
    KN_TRY(kn_cuda_time_choice(ground->cuda, kernel, ground->allows_tf32, choice, ground->buffers,
                               &trial->seconds));
    return take_fingerprint(ground, &trial->fingerprint);
}

void kn_free_trial_ground(kn_trial_ground *ground) {
    if (ground->memory) kn_cu.cuMemFree(ground->memory);
}
