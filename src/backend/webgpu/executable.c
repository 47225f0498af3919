/* Turns a program into a list of compute dispatches, and runs it. Bind groups are cached, and the
 * work is cut into submissions short enough that a driver's watchdog does not reset the GPU. */
#include "backend/webgpu/device.h"

#include "kernel/custom.h"

#include <math.h>
#include <string.h>

/* Bind groups for each dispatch: a repeated step cycles through a few sets of pooled buffers. */
#define CACHED_GROUPS 4

/* However little they do, each takes the time of a barrier. */
#define MOST_SUBMITTED_DISPATCHES 8192

typedef struct dispatch {
    int kernel, storage_count;
    WGPUComputePipeline pipeline;
    uint32_t stage, first_group, grid[2];
    double work;
    size_t argument_offset, argument_bytes, workspace_bytes;
    WGPUBindGroup groups[CACHED_GROUPS], current;
    uint64_t *serials; /* [CACHED_GROUPS][storage_count]: the memory that each group binds */
    int next_group;
} dispatch;

/* Runs change it, under the device's lock. The queue orders each run's write of the arguments
 * after earlier runs, so one buffer of them is enough. */
typedef struct gpu_executable {
    const kn_program *program;
    KN_VECTOR(dispatch) dispatches;
    KN_VECTOR(uint32_t) words; /* the arguments of every dispatch */
    KN_VECTOR(kn_run_argument) patches;
    WGPUCommandBuffer *batches; /* room for those of one run */
    WGPUBuffer arguments;
    size_t stale_begin, stale_end; /* the words that `arguments` lacks */
    size_t dispatched;             /* so many of the dispatches have run before */
} gpu_executable;

static kn_status add_arguments(const kn_webgpu *gpu, gpu_executable *made, const kn_source *source,
                               dispatch *launch) {
    const size_t first = made->words.count, bytes = source->words.count * sizeof(uint32_t);
    const size_t padded = kn_round_up(bytes, gpu->argument_alignment);
    if (!KN_RESERVE(made->words, first + padded / sizeof(uint32_t))) return KN_ERROR_MEMORY;
    made->words.count += padded / sizeof(uint32_t);
    memset(made->words.items + first, 0, padded);
    memcpy(made->words.items + first, source->words.items, bytes);
    made->words.items[first + KN_STAGE_WORD] = launch->stage;
    made->words.items[first + KN_FIRST_GROUP_WORD] = launch->first_group;
    for (size_t i = 0; i < source->patches.count; i++) {
        kn_run_argument patch = source->patches.items[i];
        patch.word += first;
        if (!KN_PUSH(made->patches, patch)) return KN_ERROR_MEMORY;
    }
    launch->argument_offset = first * sizeof(uint32_t);
    launch->argument_bytes = kn_round_up(bytes, 16);
    return KN_OK;
}

static kn_status add_dispatch(kn_webgpu *gpu, gpu_executable *made, const kn_shader *shader,
                              dispatch part, int64_t groups) {
    const kn_kernel *described = shader->source.kernel;
    const int storage_count = described->buffer_count + kn_shader_has_workspace(described->kind);
    if (storage_count > gpu->limits.max_bindings) {
        return kn_fail(KN_ERROR_UNSUPPORTED, "a %s kernel binds %d buffers; this device allows %d",
                       kn_kernel_kinds[described->kind].name, storage_count,
                       gpu->limits.max_bindings);
    }
    const int64_t rows = kn_ceil_div(groups, gpu->limits.max_workgroups);
    part.storage_count = storage_count;
    part.grid[0] = (uint32_t)kn_ceil_div(groups, rows);
    part.grid[1] = (uint32_t)rows;
    part.workspace_bytes = shader->workspace_bytes;
    if (!KN_PUSH(made->dispatches, part)) return KN_ERROR_MEMORY;
    dispatch *launch = &made->dispatches.items[made->dispatches.count - 1];
    launch->serials = kn_alloc((size_t)storage_count * CACHED_GROUPS, sizeof *launch->serials);
    if (!launch->serials) return KN_ERROR_MEMORY;
    KN_TRY(add_arguments(gpu, made, &shader->source, launch));
    kn_mutex_lock(&gpu->lock);
    const kn_status status = kn_webgpu_find_pipeline(gpu, kn_text_string(&shader->text),
                                                     storage_count, &launch->pipeline);
    kn_mutex_unlock(&gpu->lock);
    return status;
}

/* A stage that is too long for one submission is cut into ranges of workgroups. */
static kn_status add_stage(kn_webgpu *gpu, gpu_executable *made, int kernel,
                           const kn_shader *shader, int64_t stage) {
    const int64_t groups = stage == 0 ? shader->first_groups : shader->later_groups;
    const double work = stage == 0 ? shader->first_work : shader->later_work;
    const double parts = fmin(fmax(ceil(work / gpu->most_submitted_work), 1), (double)groups);
    int64_t range = kn_ceil_div(groups, (int64_t)parts);
    /* The spare workgroups of a grid would repeat those of the next range, so only the last has
     * any. */
    if (range < groups && range > gpu->limits.max_workgroups)
        range -= range % gpu->limits.max_workgroups;
    for (int64_t first = 0; first < groups; first += range) {
        const int64_t count = KN_MIN(range, groups - first);
        const dispatch part = {.kernel = kernel,
                               .stage = (uint32_t)stage,
                               .first_group = (uint32_t)first,
                               .work = work * (double)count / (double)groups};
        KN_TRY(add_dispatch(gpu, made, shader, part, count));
    }
    return KN_OK;
}

static kn_status add_kernel(kn_webgpu *gpu, gpu_executable *made, int kernel,
                            const kn_shader_target *target, size_t *workspace_bytes) {
    const kn_kernel *described = &made->program->kernels[kernel];
    kn_shader shader;
    kn_status status = kn_shader_write(&shader, described, target);
    for (int64_t stage = 0; status == KN_OK && stage < shader.stages; stage++)
        status = add_stage(gpu, made, kernel, &shader, stage);
    *workspace_bytes = KN_MAX(*workspace_bytes, kn_round_up(shader.workspace_bytes, KN_ALIGNMENT));
    kn_shader_free(&shader);
    if (status != KN_OK && described->kind == KN_KERNEL_CLAIM &&
        described->claim->kind == KN_CLAIM_CUSTOM) {
        const kn_custom_kernels *custom = described->claim->definition;
        kn_fail(status, "%s: %s", custom->name, kn_error_message());
    }
    return status;
}

kn_status kn_webgpu_prepare_for(kn_webgpu *gpu, const kn_program *program,
                                const kn_shader_target *targets, void **executable,
                                size_t *workspace_bytes) {
    gpu_executable *made = kn_alloc(1, sizeof *made);
    if (!made) return KN_ERROR_MEMORY;
    made->program = program;
    *workspace_bytes = 0;
    kn_status status = KN_OK;
    for (int i = 0; status == KN_OK && i < program->kernel_count; i++)
        status = add_kernel(gpu, made, i, &targets[i], workspace_bytes);
    made->stale_end = made->words.count;
    if (status == KN_OK) {
        made->batches =
            (WGPUCommandBuffer *)kn_alloc(made->dispatches.count + 1, sizeof(WGPUCommandBuffer));
        if (!made->batches) status = KN_ERROR_MEMORY;
    }
    if (status == KN_OK && made->words.count > 0) {
        kn_mutex_lock(&gpu->lock);
        status = kn_webgpu_create_buffer(gpu, made->words.count * sizeof(uint32_t),
                                         WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst,
                                         &made->arguments);
        kn_mutex_unlock(&gpu->lock);
    }
    if (status != KN_OK) kn_webgpu_discard(gpu, made);
    *executable = status == KN_OK ? made : NULL;
    return status;
}

void kn_webgpu_discard(void *device, void *executable) {
    kn_webgpu *gpu = device;
    gpu_executable *held = executable;
    if (!held) return;
    kn_mutex_lock(&gpu->lock);
    for (size_t i = 0; i < held->dispatches.count; i++) {
        const dispatch *launch = &held->dispatches.items[i];
        for (int j = 0; j < CACHED_GROUPS; j++)
            if (launch->groups[j]) kn_wgpu.BindGroupRelease(launch->groups[j]);
        if (launch->pipeline) kn_wgpu.ComputePipelineRelease(launch->pipeline);
        kn_free(launch->serials);
    }
    if (held->arguments) kn_wgpu.BufferRelease(held->arguments);
    kn_mutex_unlock(&gpu->lock);
    kn_free(held->dispatches.items);
    kn_free(held->words.items);
    kn_free(held->patches.items);
    kn_free((void *)held->batches);
    kn_free(held);
}

static kn_status write_arguments(kn_webgpu *gpu, gpu_executable *held, const uint64_t *parameters) {
    for (size_t i = 0; i < held->patches.count; i++) {
        const kn_run_argument *patch = &held->patches.items[i];
        const uint32_t word = kn_word_of(parameters[patch->parameter], patch->kind);
        if (held->words.items[patch->word] == word) continue;
        held->words.items[patch->word] = word;
        held->stale_begin = KN_MIN(held->stale_begin, patch->word);
        held->stale_end = KN_MAX(held->stale_end, patch->word + 1);
    }
    if (held->stale_begin >= held->stale_end) return KN_OK;
    kn_wgpu.QueueWriteBuffer(gpu->queue, held->arguments, held->stale_begin * sizeof(uint32_t),
                             held->words.items + held->stale_begin,
                             (held->stale_end - held->stale_begin) * sizeof(uint32_t));
    KN_TRY(kn_webgpu_check(gpu, "upload a program's arguments"));
    held->stale_begin = SIZE_MAX;
    held->stale_end = 0;
    return KN_OK;
}

static void list_bindings(const kn_webgpu *gpu, const gpu_executable *held, const dispatch *launch,
                          const kn_run *run, WGPUBindGroupEntry *entries, uint64_t *serials) {
    const kn_kernel *kernel = &held->program->kernels[launch->kernel];
    entries[0] = (WGPUBindGroupEntry){.buffer = held->arguments,
                                      .offset = launch->argument_offset,
                                      .size = launch->argument_bytes};
    for (int i = 0; i < launch->storage_count; i++) {
        const kn_webgpu_memory *memory =
            launch->workspace_bytes ? run->workspace : &gpu->no_workspace;
        WGPUBindGroupEntry entry = {.binding = (uint32_t)i + 1,
                                    .size = launch->workspace_bytes ? launch->workspace_bytes
                                                                    : KN_ALIGNMENT};
        if (i < kernel->buffer_count) {
            const kn_kernel_buffer *buffer = &kernel->buffers[i];
            const kn_slot *slot = &held->program->slots[buffer->slot];
            memory = run->regions[slot->region];
            entry.offset = slot->offset;
            entry.size = (uint64_t)buffer->count * gpu->limits.storage_bytes[buffer->dtype];
        }
        entry.buffer = memory->buffer;
        entries[i + 1] = entry;
        serials[i] = memory->serial;
    }
}

/* Sets the dispatch's `current` bind group. */
static kn_status bind(kn_webgpu *gpu, const gpu_executable *held, dispatch *launch,
                      const kn_run *run) {
    WGPUBindGroupEntry entries[KN_MAX_BUFFERS + 1];
    uint64_t serials[KN_MAX_BUFFERS];
    list_bindings(gpu, held, launch, run, entries, serials);
    const size_t count = (size_t)launch->storage_count;
    for (size_t i = 0; i < CACHED_GROUPS; i++) {
        launch->current = launch->groups[i];
        if (launch->current &&
            memcmp(launch->serials + i * count, serials, count * sizeof *serials) == 0) {
            return KN_OK;
        }
    }
    const WGPUBindGroupDescriptor descriptor = {
        .layout = gpu->layouts[count], .entryCount = count + 1, .entries = entries};
    launch->current = kn_wgpu.DeviceCreateBindGroup(gpu->device, &descriptor);
    const kn_status status = kn_webgpu_check(gpu, "bind a kernel's buffers");
    if (status != KN_OK) {
        kn_wgpu.BindGroupRelease(launch->current);
        return status;
    }
    const size_t replaced = (size_t)launch->next_group;
    launch->next_group = (launch->next_group + 1) % CACHED_GROUPS;
    if (launch->groups[replaced]) kn_wgpu.BindGroupRelease(launch->groups[replaced]);
    launch->groups[replaced] = launch->current;
    memcpy(launch->serials + replaced * count, serials, count * sizeof *serials);
    return KN_OK;
}

/* Records the dispatches from `*next` on that fit one submission, and at least one. */
static WGPUCommandBuffer record_batch(kn_webgpu *gpu, const dispatch *launches, size_t *next,
                                      size_t end) {
    WGPUCommandEncoder encoder = kn_wgpu.DeviceCreateCommandEncoder(gpu->device, NULL);
    WGPUComputePassEncoder pass = kn_wgpu.CommandEncoderBeginComputePass(encoder, NULL);
    end = KN_MIN(end, *next + MOST_SUBMITTED_DISPATCHES);
    double work = 0;
    do {
        const dispatch *launch = &launches[(*next)++];
        kn_wgpu.ComputePassEncoderSetPipeline(pass, launch->pipeline);
        kn_wgpu.ComputePassEncoderSetBindGroup(pass, 0, launch->current, 0, NULL);
        kn_wgpu.ComputePassEncoderDispatchWorkgroups(pass, launch->grid[0], launch->grid[1], 1);
        work += launch->work;
    } while (*next < end && work + launches[*next].work <= gpu->most_submitted_work);
    kn_wgpu.ComputePassEncoderEnd(pass);
    kn_wgpu.ComputePassEncoderRelease(pass);
    return kn_webgpu_finish(encoder);
}

static kn_status run_locked(kn_webgpu *gpu, gpu_executable *held, const kn_run *run) {
    dispatch *launches = held->dispatches.items;
    size_t first = 0, end = held->dispatches.count;
    while (first < end && launches[first].kernel < run->first_kernel) first++;
    while (first < end && launches[end - 1].kernel >= run->end_kernel) end--;
    if (first == end) return KN_OK;
    for (size_t i = first; i < end; i++) KN_TRY(bind(gpu, held, &launches[i], run));
    KN_TRY(write_arguments(gpu, held, run->parameters));

    /* All are recorded before any is submitted, so that a failure runs none. */
    size_t count = 0;
    for (size_t next = first; next < end;)
        held->batches[count++] = record_batch(gpu, launches, &next, end);
    KN_TRY(kn_webgpu_submit(gpu, held->batches, count));
    /* A software driver compiles at the first dispatch, in a thread of its own. If the process
     * exited meanwhile, the compiler's destructors would run under it, and abort. */
    const bool may_compile = gpu->target.is_software && held->dispatched < end;
    held->dispatched = KN_MAX(held->dispatched, end);
    return may_compile ? kn_webgpu_drain(gpu) : KN_OK;
}

kn_status kn_webgpu_run(void *device, void *executable, const kn_run *run) {
    kn_webgpu *gpu = device;
    kn_mutex_lock(&gpu->lock);
    const kn_status status = run_locked(gpu, executable, run);
    kn_mutex_unlock(&gpu->lock);
    return status;
}
