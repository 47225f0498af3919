/* Turns a program into a list of compute dispatches, and runs it. Bind groups are cached, and the
 * work is cut into submissions short enough that a driver's watchdog does not reset the GPU. */
#include "backend/webgpu/device.h"

#include "kernel/custom.h"

#include <math.h>
#include <string.h>

/* Bind groups for each call: a repeated step cycles through a few sets of pooled buffers, and a
 * loop's state through two places in each. */
#define CACHED_GROUPS 8

/* However little they do, each takes the time of a barrier. */
#define MOST_SUBMITTED_DISPATCHES 8192

#define MOST_ARGUMENT_BYTES ((uint64_t)256 << 20) /* the buffer size that every adapter has */

/* A kernel runs as one dispatch or several: its stages, each in one range of workgroups or more. */
typedef struct kernel_part {
    int storage_count;
    WGPUComputePipeline pipeline;
    uint32_t stage, first_group, grid[2];
    double work;
    size_t first_word, word_count, first_patch, end_patch; /* its arguments */
    size_t workspace_bytes;
} kernel_part;

/* The bind groups of one call. All its parts and trips share them, since the place of their
 * arguments is a dynamic offset. */
typedef struct call_groups {
    WGPUBindGroup groups[CACHED_GROUPS];
    uint64_t *keys; /* [CACHED_GROUPS][2 * storage_count]: the memory and offsets that each binds */
    size_t next_group;
} call_groups;

typedef struct dispatch {
    const kernel_part *part;
    WGPUBindGroup group;
    uint32_t argument_offset;
} dispatch;

/* What one run dispatches. */
typedef struct dispatch_list {
    KN_VECTOR(dispatch) dispatches;
    KN_VECTOR(void *) evicted; /* bind groups, which an earlier trip may still have to record */
    size_t word_count;
    bool has_new_kernel;
} dispatch_list;

/* Runs change it, under the device's lock. The queue orders each run's write of the arguments
 * after earlier runs, so one buffer of them is enough. */
typedef struct gpu_executable {
    const kn_program *program;
    KN_VECTOR(kernel_part) parts;
    size_t *first_part; /* for each kernel, and the end */
    KN_VECTOR(uint32_t) words;
    KN_VECTOR(kn_run_argument) patches;
    call_groups *calls;

    WGPUBuffer arguments;
    uint32_t *written; /* what `arguments` holds, or will after the words below are sent */
    size_t argument_bytes, stale_begin, stale_end;
    bool *has_run; /* for each kernel */
    dispatch_list list;
    KN_VECTOR(void *) batches; /* room for the command buffers of one run */
} gpu_executable;

static kn_status add_arguments(const kn_webgpu *gpu, gpu_executable *made, const kn_source *source,
                               kernel_part *part) {
    const size_t first = made->words.count, bytes = source->words.count * sizeof(uint32_t);
    part->first_word = first;
    part->word_count = kn_round_up(bytes, gpu->argument_alignment) / sizeof(uint32_t);
    if (!KN_RESERVE(made->words, first + part->word_count)) return KN_ERROR_MEMORY;
    made->words.count += part->word_count;
    memset(made->words.items + first, 0, part->word_count * sizeof(uint32_t));
    memcpy(made->words.items + first, source->words.items, bytes);
    made->words.items[first + KN_STAGE_WORD] = part->stage;
    made->words.items[first + KN_FIRST_GROUP_WORD] = part->first_group;
    part->first_patch = made->patches.count;
    for (size_t i = 0; i < source->patches.count; i++) {
        if (!KN_PUSH(made->patches, source->patches.items[i])) return KN_ERROR_MEMORY;
    }
    part->end_patch = made->patches.count;
    return KN_OK;
}

static kn_status add_part(kn_webgpu *gpu, gpu_executable *made, const kn_shader *shader,
                          kernel_part part, int64_t groups) {
    const kn_kernel *described = shader->source.kernel;
    const int storage_count = described->buffer_count + (shader->workspace_type != NULL);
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
    if (!KN_PUSH(made->parts, part)) return KN_ERROR_MEMORY;
    kernel_part *launch = &made->parts.items[made->parts.count - 1];
    KN_TRY(add_arguments(gpu, made, &shader->source, launch));
    kn_mutex_lock(&gpu->lock);
    const kn_status status = kn_webgpu_find_pipeline(gpu, kn_text_string(&shader->text),
                                                     storage_count, &launch->pipeline);
    kn_mutex_unlock(&gpu->lock);
    return status;
}

/* A stage that is too long for one submission is cut into ranges of workgroups. */
static kn_status add_stage(kn_webgpu *gpu, gpu_executable *made, const kn_shader *shader,
                           size_t stage) {
    const int64_t groups = shader->stages.items[stage].groups;
    const double work = shader->stages.items[stage].work;
    if (!groups) return KN_OK;
    const double parts = fmin(fmax(ceil(work / gpu->most_submitted_work), 1), (double)groups);
    int64_t range = kn_ceil_div(groups, (int64_t)parts);
    /* The spare workgroups of a grid would repeat those of the next range, so only the last has
     * any. */
    if (range < groups && range > gpu->limits.max_workgroups)
        range -= range % gpu->limits.max_workgroups;
    for (int64_t first = 0; first < groups; first += range) {
        const int64_t count = KN_MIN(range, groups - first);
        const kernel_part part = {.stage = (uint32_t)stage,
                                  .first_group = (uint32_t)first,
                                  .work = work * (double)count / (double)groups};
        KN_TRY(add_part(gpu, made, shader, part, count));
    }
    return KN_OK;
}

static kn_status add_kernel(kn_webgpu *gpu, gpu_executable *made, int kernel,
                            const kn_shader_target *target, size_t *workspace_bytes) {
    const kn_kernel *described = &made->program->kernels[kernel];
    kn_shader shader;
    kn_status status = kn_shader_write(&shader, described, target);
    for (size_t stage = 0; status == KN_OK && stage < shader.stages.count; stage++)
        status = add_stage(gpu, made, &shader, stage);
    made->first_part[kernel + 1] = made->parts.count;
    *workspace_bytes = KN_MAX(*workspace_bytes, kn_round_up(shader.workspace_bytes, KN_ALIGNMENT));
    kn_shader_free(&shader);
    if (status != KN_OK && described->kind == KN_KERNEL_CLAIM &&
        described->claim->kind == KN_CLAIM_CUSTOM) {
        const kn_custom_kernels *custom = described->claim->definition;
        kn_fail(status, "%s: %s", custom->name, kn_error_message());
    }
    return status;
}

/* Each dispatch of a whole run has a place of its own in the buffer of arguments. */
static kn_status create_arguments(kn_webgpu *gpu, gpu_executable *made) {
    const kn_program *program = made->program;
    uint64_t words = 0;
    for (const kn_call *call = program->calls; call < program->calls + program->call_count;
         call++) {
        for (size_t i = made->first_part[call->kernel]; i < made->first_part[call->kernel + 1]; i++)
            words += made->parts.items[i].word_count * (uint64_t)kn_call_trips(program, call);
    }
    if (words * sizeof(uint32_t) > MOST_ARGUMENT_BYTES) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "%lld kernels are too many for one submission on WebGPU: cut the sequence, "
                       "and evaluate each piece",
                       (long long)kn_count_launches(program, 0, program->call_count));
    }
    made->written = kn_alloc((size_t)words, sizeof(uint32_t));
    if (!made->written) return KN_ERROR_MEMORY;
    made->stale_begin = SIZE_MAX;
    made->argument_bytes = (size_t)words * sizeof(uint32_t);
    kn_mutex_lock(&gpu->lock);
    const kn_status status = kn_webgpu_create_buffer(
        gpu, made->argument_bytes, WGPUBufferUsage_Uniform | WGPUBufferUsage_CopyDst,
        &made->arguments);
    kn_mutex_unlock(&gpu->lock);
    return status;
}

kn_status kn_webgpu_prepare_for(kn_webgpu *gpu, const kn_program *program,
                                const kn_shader_target *targets, void **executable,
                                size_t *workspace_bytes) {
    gpu_executable *made = kn_alloc(1, sizeof *made);
    if (!made) return KN_ERROR_MEMORY;
    made->program = program;
    made->first_part = kn_alloc((size_t)program->kernel_count + 1, sizeof(size_t));
    made->has_run = kn_alloc((size_t)program->kernel_count, sizeof(bool));
    made->calls = kn_alloc((size_t)program->call_count, sizeof(call_groups));
    *workspace_bytes = 0;
    kn_status status = made->first_part && made->has_run && made->calls ? KN_OK : KN_ERROR_MEMORY;
    for (int i = 0; status == KN_OK && i < program->kernel_count; i++)
        status = add_kernel(gpu, made, i, &targets[i], workspace_bytes);
    if (status == KN_OK && made->parts.count) status = create_arguments(gpu, made);
    if (status != KN_OK) kn_webgpu_discard(gpu, made);
    *executable = status == KN_OK ? made : NULL;
    return status;
}

/* The arguments of every trip, on the host and on the GPU. */
size_t kn_webgpu_extra_bytes(const void *executable) {
    return 2 * ((const gpu_executable *)executable)->argument_bytes;
}

void kn_webgpu_discard(void *device, void *executable) {
    kn_webgpu *gpu = device;
    gpu_executable *held = executable;
    if (!held) return;
    kn_mutex_lock(&gpu->lock);
    for (int i = 0; held->calls && i < held->program->call_count; i++) {
        for (int j = 0; j < CACHED_GROUPS; j++)
            if (held->calls[i].groups[j]) kn_wgpu.BindGroupRelease(held->calls[i].groups[j]);
        kn_free(held->calls[i].keys);
    }
    for (size_t i = 0; i < held->parts.count; i++) {
        if (held->parts.items[i].pipeline)
            kn_wgpu.ComputePipelineRelease(held->parts.items[i].pipeline);
    }
    if (held->arguments) kn_wgpu.BufferRelease(held->arguments);
    kn_mutex_unlock(&gpu->lock);
    void *const arrays[] = {held->parts.items,
                            held->first_part,
                            held->words.items,
                            held->patches.items,
                            held->calls,
                            held->written,
                            held->has_run,
                            held->list.dispatches.items,
                            (void *)held->list.evicted.items,
                            (void *)held->batches.items,
                            held};
    for (size_t i = 0; i < KN_COUNT_OF(arrays); i++) kn_free(arrays[i]);
}

static void set_arguments(gpu_executable *held, const kernel_part *part, const uint64_t *parameters,
                          size_t first) {
    uint32_t *own = held->words.items + part->first_word;
    for (size_t i = part->first_patch; i < part->end_patch; i++) {
        const kn_run_argument *patch = &held->patches.items[i];
        own[patch->word] = kn_word_of(parameters[patch->parameter], patch->kind);
    }
    const size_t bytes = part->word_count * sizeof *own;
    if (memcmp(held->written + first, own, bytes) == 0) return;
    memcpy(held->written + first, own, bytes);
    held->stale_begin = KN_MIN(held->stale_begin, first);
    held->stale_end = KN_MAX(held->stale_end, first + part->word_count);
}

static kn_status send_arguments(kn_webgpu *gpu, gpu_executable *held) {
    if (held->stale_begin >= held->stale_end) return KN_OK;
    kn_wgpu.QueueWriteBuffer(gpu->queue, held->arguments, held->stale_begin * sizeof(uint32_t),
                             held->written + held->stale_begin,
                             (held->stale_end - held->stale_begin) * sizeof(uint32_t));
    KN_TRY(kn_webgpu_check(gpu, "upload a program's arguments"));
    held->stale_begin = SIZE_MAX;
    held->stale_end = 0;
    return KN_OK;
}

/* Where a call's storage buffer is: one of the kernel's, or after those the workspace. */
static const kn_webgpu_memory *memory_of(const kn_webgpu *gpu, const kernel_part *part,
                                         const kn_call_cursor *at, int buffer, uint64_t *offset) {
    *offset = 0;
    if (buffer == at->program->kernels[at->call->kernel].buffer_count)
        return part->workspace_bytes ? at->run->workspace : &gpu->no_workspace;
    const kn_slot *slot = kn_call_slot(at->program, at->call, buffer, at->run->parameters);
    *offset = slot->offset;
    return at->run->regions[slot->region];
}

static kn_status create_group(kn_webgpu *gpu, const gpu_executable *held, const kernel_part *part,
                              const kn_call_cursor *at, WGPUBindGroup *group) {
    const kn_kernel *kernel = &held->program->kernels[at->call->kernel];
    WGPUBindGroupEntry entries[KN_MAX_BUFFERS + 1];
    entries[0] = (WGPUBindGroupEntry){.buffer = held->arguments,
                                      .size = part->word_count * sizeof(uint32_t)};
    for (int i = 0; i < part->storage_count; i++) {
        size_t bytes = part->workspace_bytes ? part->workspace_bytes : KN_ALIGNMENT;
        if (i < kernel->buffer_count) {
            const kn_kernel_buffer *buffer = &kernel->buffers[i];
            bytes = (size_t)buffer->count * gpu->limits.storage_bytes[buffer->dtype];
        }
        WGPUBindGroupEntry *entry = &entries[i + 1];
        *entry = (WGPUBindGroupEntry){.binding = (uint32_t)i + 1,
                                      .size = kn_round_up(bytes, KN_WEBGPU_WORD_BYTES)};
        entry->buffer = memory_of(gpu, part, at, i, &entry->offset)->buffer;
    }
    const WGPUBindGroupDescriptor descriptor = {.layout = gpu->layouts[part->storage_count],
                                                .entryCount = (size_t)part->storage_count + 1,
                                                .entries = entries};
    *group = kn_wgpu.DeviceCreateBindGroup(gpu->device, &descriptor);
    const kn_status status = kn_webgpu_check(gpu, "bind a kernel's buffers");
    if (status != KN_OK) kn_wgpu.BindGroupRelease(*group);
    return status;
}

/* The call's bind group, which lives at least until the run ends. */
static kn_status bind(kn_webgpu *gpu, gpu_executable *held, const kernel_part *part,
                      const kn_call_cursor *at, WGPUBindGroup *group) {
    call_groups *cached = &held->calls[kn_call_number(at)];
    uint64_t key[2 * KN_MAX_BUFFERS];
    const size_t words = 2 * (size_t)part->storage_count;
    for (size_t i = 0; i < words; i += 2)
        key[i] = memory_of(gpu, part, at, (int)i / 2, &key[i + 1])->serial;
    if (!cached->keys) cached->keys = kn_alloc(words * CACHED_GROUPS, sizeof *key);
    if (!cached->keys) return KN_ERROR_MEMORY;
    /* The newest first: the first runs often have buffers that later ones do not. */
    for (size_t age = 1; age <= CACHED_GROUPS; age++) {
        const size_t i = (cached->next_group + CACHED_GROUPS - age) % CACHED_GROUPS;
        *group = cached->groups[i];
        if (*group && memcmp(cached->keys + i * words, key, words * sizeof *key) == 0) return KN_OK;
    }
    dispatch_list *list = &held->list;
    if (!KN_RESERVE(list->evicted, list->evicted.count + 1)) return KN_ERROR_MEMORY;
    KN_TRY(create_group(gpu, held, part, at, group));
    const size_t replaced = cached->next_group;
    cached->next_group = (replaced + 1) % CACHED_GROUPS;
    if (cached->groups[replaced])
        list->evicted.items[list->evicted.count++] = cached->groups[replaced];
    cached->groups[replaced] = *group;
    memcpy(cached->keys + replaced * words, key, words * sizeof *key);
    return KN_OK;
}

static kn_status add_dispatches(kn_webgpu *gpu, gpu_executable *held, const kn_call_cursor *at,
                                dispatch_list *list) {
    const size_t *range = &held->first_part[at->call->kernel];
    WGPUBindGroup group;
    KN_TRY(bind(gpu, held, &held->parts.items[range[0]], at, &group));
    uint64_t parameters[KN_MAX_PARAMETERS];
    kn_call_parameters(held->program, at->call, at->run->parameters, parameters);
    for (size_t i = range[0]; i < range[1]; i++) {
        const kernel_part *part = &held->parts.items[i];
        const dispatch next = {part, group, (uint32_t)(list->word_count * sizeof(uint32_t))};
        if (!KN_PUSH(list->dispatches, next)) return KN_ERROR_MEMORY;
        set_arguments(held, part, parameters, list->word_count);
        list->word_count += part->word_count;
    }
    list->has_new_kernel |= !held->has_run[at->call->kernel];
    held->has_run[at->call->kernel] = true;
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
        const kernel_part *part = launch->part;
        kn_wgpu.ComputePassEncoderSetPipeline(pass, part->pipeline);
        kn_wgpu.ComputePassEncoderSetBindGroup(pass, 0, launch->group, 1, &launch->argument_offset);
        kn_wgpu.ComputePassEncoderDispatchWorkgroups(pass, part->grid[0], part->grid[1], 1);
        work += part->work;
    } while (*next < end && work + launches[*next].part->work <= gpu->most_submitted_work);
    kn_wgpu.ComputePassEncoderEnd(pass);
    kn_wgpu.ComputePassEncoderRelease(pass);
    return kn_webgpu_finish(encoder);
}

static kn_status run_locked(kn_webgpu *gpu, gpu_executable *held, const kn_run *run) {
    dispatch_list *list = &held->list;
    for (kn_call_cursor at = kn_walk_calls(held->program, run); kn_next_call(&at);)
        KN_TRY(add_dispatches(gpu, held, &at, list));
    const size_t end = list->dispatches.count;
    if (!end) return KN_OK;
    if (!KN_RESERVE(held->batches, end)) return KN_ERROR_MEMORY;
    KN_TRY(send_arguments(gpu, held));

    /* All are recorded before any is submitted, so that a failure runs none. */
    size_t count = 0;
    for (size_t next = 0; next < end;)
        held->batches.items[count++] = record_batch(gpu, list->dispatches.items, &next, end);
    KN_TRY(kn_webgpu_submit(gpu, (WGPUCommandBuffer *)held->batches.items, count));
    /* A software driver compiles at the first dispatch, in a thread of its own. If the process
     * exited meanwhile, the compiler's destructors would run under it, and abort. */
    const bool may_compile = gpu->target.is_software && list->has_new_kernel;
    list->has_new_kernel = false;
    return may_compile ? kn_webgpu_drain(gpu) : KN_OK;
}

kn_status kn_webgpu_run(void *device, void *executable, const kn_run *run) {
    kn_webgpu *gpu = device;
    gpu_executable *held = executable;
    kn_mutex_lock(&gpu->lock);
    const kn_status status = run_locked(gpu, held, run);
    dispatch_list *list = &held->list;
    while (list->evicted.count)
        kn_wgpu.BindGroupRelease(list->evicted.items[--list->evicted.count]);
    list->dispatches.count = list->word_count = 0;
    kn_mutex_unlock(&gpu->lock);
    return status;
}
