/* Autotunes the large matmuls and convolutions of a program that is being prepared. A family of
 * candidates is a shape of tile; its ranks differ in split-K, which needs no new shader. */
#include "backend/tune/product.h"
#include "backend/webgpu/device.h"
#include "backend/webgpu/shader_product.h"
#include "base/hash.h"
#include "base/settings.h"
#include "base/system.h"

#include <math.h>
#include <string.h>

#define FAMILIES ((int)KN_COUNT_OF(tiles))
#define RANKS 4
#define MOST_ELEMENTS (1 << 24) /* of a trial's buffers, which the host fills and reads */
#define COPIES 16 /* in one run of a quick kernel, to hide the submission's own time */
#define QUICK_SECONDS 2e-3
#define SECONDS_FOR_A_PRODUCT 0.5

static const kn_shader_tile tiles[] = {{16, 16, 1, 1}, {8, 16, 1, 1},  {16, 8, 1, 1},
                                       {8, 8, 1, 1},   {16, 16, 2, 2}, {16, 16, 2, 1}};

/* A program that repeats one kernel, on scratch buffers. */
typedef struct trial_rig {
    kn_webgpu *gpu;
    const kn_kernel *kernel;
    kn_lone_program lone;
    void *regions[KN_MAX_BUFFERS];
    uint64_t parameters[KN_MAX_PARAMETERS + 1]; /* all 0 */
    uint32_t *words;                            /* host memory for the largest buffer */
} trial_rig;

static kn_shader_target target_of(const kn_webgpu *gpu, kn_candidate candidate) {
    static const int sixteenths[RANKS] = {16, 4, 1, 64};
    kn_shader_target target = gpu->target;
    if (candidate.family == KN_BY_RULE) return target;
    target.tile = tiles[candidate.family];
    target.busy_threads = target.busy_threads * sixteenths[candidate.rank] / 16;
    return target;
}

/* Integers are left 0. */
static kn_status fill(trial_rig *trial, int index) {
    const kn_kernel_buffer *buffer = &trial->kernel->buffers[index];
    const size_t bytes = trial->lone.slots[index].bytes;
    memset(trial->words, 0, bytes);
    if (buffer->is_read && kn_dtype_is_float(buffer->dtype)) {
        const kn_trial_input input = kn_trial_input_for(trial->kernel, index);
        const size_t size = trial->gpu->limits.storage_bytes[buffer->dtype];
        char values[2 * sizeof(float)];
        kn_convert(values, size == sizeof(float) ? KN_F32 : KN_F16, input.values, KN_F64, 2);
        for (size_t i = 0; i < bytes / size; i++) {
            const uint64_t noise = kn_hash_word(kn_hash_word((uint64_t)index << 48, i), 1);
            if ((double)(noise >> 32) < input.share * 0x1p32)
                memcpy((char *)trial->words + i * size, values + (noise >> 20 & 1) * size, size);
        }
    }
    return kn_webgpu_upload(trial->gpu, trial->regions[index], KN_U32, trial->words,
                            bytes / sizeof(uint32_t));
}

static kn_status set_up_rig(trial_rig *trial) {
    const kn_kernel *kernel = trial->kernel;
    size_t largest = 0;
    kn_lone_program_init(&trial->lone, kernel, trial->gpu->limits.storage_bytes, COPIES);
    for (int i = 0; i < kernel->buffer_count; i++)
        largest = KN_MAX(largest, trial->lone.slots[i].bytes);
    trial->words = kn_alloc(largest, 1);
    if (!trial->words) return KN_ERROR_MEMORY;
    for (int i = 0; i < kernel->buffer_count; i++) {
        KN_TRY(kn_webgpu_allocate(trial->gpu, trial->lone.slots[i].bytes, &trial->regions[i]));
        if (kernel->buffers[i].is_read) KN_TRY(fill(trial, i));
    }
    return KN_OK;
}

static kn_status measure(trial_rig *trial, void *executable, void *workspace, kn_trial *result) {
    const kn_kernel *kernel = trial->kernel;
    for (int i = 0; i < kernel->buffer_count; i++) {
        if (kernel->buffers[i].is_written) KN_TRY(fill(trial, i));
    }
    *result = (kn_trial){.seconds = INFINITY};
    for (int round = 0; round < (result->seconds < QUICK_SECONDS ? 4 : 2); round++) {
        const int copies = round < 2 ? 1 : COPIES;
        const kn_run run = {.regions = trial->regions,
                            .parameters = trial->parameters,
                            .workspace = workspace,
                            .end_call = 1,
                            .is_one_call = copies == 1};
        const double start = kn_seconds();
        KN_TRY(kn_webgpu_run(trial->gpu, executable, &run));
        KN_TRY(kn_webgpu_wait(trial->gpu));
        result->seconds = fmin(result->seconds, (kn_seconds() - start) / copies);
    }
    for (int i = 0; i < kernel->buffer_count; i++) {
        if (!kernel->buffers[i].is_written) continue;
        const size_t bytes = trial->lone.slots[i].bytes;
        KN_TRY(kn_webgpu_download(trial->gpu, trial->regions[i], KN_U32, trial->words,
                                  bytes / sizeof(uint32_t)));
        result->fingerprint = kn_hash_word(result->fingerprint, kn_hash_bytes(trial->words, bytes));
    }
    return KN_OK;
}

static bool run_trial(void *context, kn_candidate candidate, kn_trial *result) {
    trial_rig *trial = context;
    const kn_shader_target target = target_of(trial->gpu, candidate);
    void *executable = NULL, *workspace = NULL;
    size_t bytes = 0;
    kn_status status = trial->words ? KN_OK : set_up_rig(trial);
    if (status == KN_OK)
        status =
            kn_webgpu_prepare_for(trial->gpu, &trial->lone.program, &target, &executable, &bytes);
    if (status == KN_OK && bytes) status = kn_webgpu_allocate(trial->gpu, bytes, &workspace);
    if (status == KN_OK) status = measure(trial, executable, workspace, result);
    kn_webgpu_discard(trial->gpu, executable);
    kn_webgpu_release(trial->gpu, workspace);
    if (status != KN_OK) kn_log_line(KN_LOG_WARNING, "a trial failed: %s", kn_error_message());
    return status == KN_OK;
}

static bool is_worth_tuning(const kn_webgpu *gpu, const kn_kernel *kernel) {
    if (!kn_is_product(kernel) || kn_has_small_groups(kernel)) return false;
    int64_t elements = 0;
    for (int i = 0; i < kernel->buffer_count; i++) elements += kernel->buffers[i].count;
    return elements <= MOST_ELEMENTS && kn_product_terms(kernel) >= gpu->least_tuned_terms;
}

/* The device's target, which for a large GEMM has the tiles and chunks that ran fastest. */
static kn_status tuned_target(kn_webgpu *gpu, const kn_kernel *kernel, kn_shader_target *target) {
    *target = gpu->target;
    if (!is_worth_tuning(gpu, kernel)) return KN_OK;
    kn_text key = {0};
    const uint64_t problem = kn_describe_product(kernel, &key);
    if (kernel->kind == KN_KERNEL_MATMUL) {
        kn_text_append(&key, " layout %d%d", kernel->matmul.a.column_stride == 1,
                       kernel->matmul.b.row_stride == 1);
    }
    kn_text_append(&key, " on %s", gpu->description);
    kn_candidate candidates[FAMILIES * RANKS];
    for (int i = 0; i < FAMILIES * RANKS; i++)
        candidates[i] = (kn_candidate){i % FAMILIES, i / FAMILIES};
    trial_rig trial = {.gpu = gpu, .kernel = kernel};
    const kn_tuning tuning = {.key = key.data,
                              .problem = problem,
                              .candidates = candidates,
                              .count = FAMILIES * RANKS,
                              .run_trial = run_trial,
                              .context = &trial,
                              .budget_seconds = SECONDS_FOR_A_PRODUCT};
    const kn_status status = key.failed ? KN_ERROR_MEMORY : KN_OK;
    if (status == KN_OK) *target = target_of(gpu, kn_tune(&tuning));
    for (int i = 0; i < kernel->buffer_count; i++) kn_webgpu_release(gpu, trial.regions[i]);
    kn_free(trial.words);
    kn_text_free(&key);
    return status;
}

kn_status kn_webgpu_prepare(void *device, const kn_program *program, void **executable,
                            size_t *workspace_bytes) {
    *executable = NULL;
    kn_shader_target *targets = kn_alloc((size_t)program->kernel_count + 1, sizeof *targets);
    if (!targets) return KN_ERROR_MEMORY;
    kn_status status = KN_OK;
    for (int i = 0; status == KN_OK && i < program->kernel_count; i++)
        status = tuned_target(device, &program->kernels[i], &targets[i]);
    if (status == KN_OK)
        status = kn_webgpu_prepare_for(device, program, targets, executable, workspace_bytes);
    kn_free(targets);
    return status;
}
