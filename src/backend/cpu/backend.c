/* The CPU back end's entry points (kn_cpu_backend): plans each kernel of a program, and runs them
 * in order. Its device is just the chosen kn_processor. */
#include "kernel/backend.h"

#include "backend/cpu/kernel.h"
#include "backend/cpu/thread_tuner.h"
#include "base/error.h"
#include "base/settings.h"
#include "base/system.h"
#include "kernel/derived.h"

#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

/* A row kernel (softmax, norms) keeps whole rows in the interpreter's registers, which should stay
 * in cache. */
#define MAX_ROW_EXTENT 65536

/* One thread runs a row, so a longer one that is alone is better a reduction and a map. */
#define MAX_LONE_ROW_EXTENT 8192

/* The workspace holds each thread's scratch, then the memory that they share. */
typedef struct executable {
    const kn_program *program;
    size_t scratch_stride, shared_at;
    bool *is_written; /* by region; stored after `plans` */
    bool uses_workers;
    atomic_bool is_tuner_taken;
    kn_thread_tuner tuner;
    double trial_seconds; /* so far; a program may run in several parts */
    int plan_count;
    kn_cpu_kernel plans[];
} executable;

static kn_status cpu_enumerate(kn_adapter adapters[KN_MAX_ADAPTERS], int *count) {
    const kn_processor *processor;
    KN_TRY(kn_choose_processor(&processor));
    adapters[0] = (kn_adapter){.speed_class = 1};
    snprintf(adapters[0].description, sizeof adapters[0].description, "CPU, %s kernels",
             processor->name);
    *count = 1;
    return KN_OK;
}

static kn_status cpu_open(int adapter, void **device, kn_limits *limits) {
    (void)adapter;
    const kn_processor *processor;
    KN_TRY(kn_choose_processor(&processor));
    const int bindings = kn_max_bindings();
    *device = (void *)processor;
    *limits =
        (kn_limits){.max_bindings = bindings ? KN_MIN(bindings, KN_MAX_BUFFERS) : KN_MAX_BUFFERS,
                    .max_argument_bytes = SIZE_MAX,
                    .max_binding_bytes = INT64_MAX,
                    .max_region_bytes = PTRDIFF_MAX,
                    .max_positions = INT64_MAX,
                    .alignment = KN_ALIGNMENT,
                    .max_row_extent = MAX_ROW_EXTENT,
                    .max_lone_row_extent = MAX_LONE_ROW_EXTENT,
                    .max_row_reductions = 8,
                    .narrow_products = processor->features & KN_HAS_BF16_DOTS ? 1U << KN_BF16 : 0,
                    .has_encoded_operands = true,
                    .is_interpreter = true,
                    .computes_scatter_sources = true};
    for (int dtype = KN_BOOL; dtype < KN_DTYPE_COUNT; dtype++)
        limits->storage_bytes[dtype] = (uint8_t)kn_dtype_size((kn_dtype)dtype);
    return KN_OK;
}

static kn_status cpu_allocate(void *device, size_t bytes, void **memory) {
    (void)device;
    *memory = kn_alloc_aligned(bytes);
    return *memory ? KN_OK : KN_ERROR_MEMORY;
}

static void cpu_release(void *device, void *memory) {
    (void)device;
    kn_free_aligned(memory);
}

static kn_status cpu_upload(void *device, void *memory, kn_dtype dtype, const void *data,
                            size_t count) {
    (void)device;
    kn_convert(memory, dtype, data, dtype, count);
    return KN_OK;
}

static kn_status cpu_download(void *device, void *memory, kn_dtype dtype, void *data,
                              size_t count) {
    (void)device;
    memcpy(data, memory, count * kn_dtype_size(dtype));
    return KN_OK;
}

static void cpu_discard(void *device, void *prepared) {
    (void)device;
    executable *self = prepared;
    for (int i = 0; self && i < self->plan_count; i++) {
        kn_vector_program_free(&self->plans[i].program);
        kn_free(self->plans[i].contraction);
        kn_free(self->plans[i].winograd);
        kn_free(self->plans[i].scatter);
    }
    kn_free(self);
}

static kn_status plan_kernel(kn_cpu_kernel *plan) {
    switch (plan->kernel->kind) {
    case KN_KERNEL_MAP: return kn_plan_map(plan);
    case KN_KERNEL_REDUCE: return kn_plan_reduce(plan);
    case KN_KERNEL_ROW: return kn_plan_row(plan);
    case KN_KERNEL_MATMUL: return kn_plan_matmul(plan);
    case KN_KERNEL_SCATTER: return kn_plan_scatter(plan);
    case KN_KERNEL_CLAIM: return kn_plan_claim(plan);
    default: return kn_plan_conv(plan);
    }
}

static void find_written_regions(const kn_program *program, bool *is_written) {
    for (const kn_call *call = program->calls; call < program->calls + program->call_count;
         call++) {
        const kn_kernel *kernel = &program->kernels[call->kernel];
        const int *slots = program->operands + call->first_operand;
        for (int i = 0; i < kernel->buffer_count; i++)
            is_written[program->slots[slots[i]].region] |= kernel->buffers[i].is_written;
    }
}

static kn_status cpu_prepare(void *device, const kn_program *program, void **prepared,
                             size_t *workspace_bytes) {
    executable *self =
        kn_alloc(1, sizeof *self + (size_t)program->kernel_count * sizeof(kn_cpu_kernel) +
                        (size_t)program->region_count);
    if (!self) return KN_ERROR_MEMORY;
    self->program = program;
    self->plan_count = program->kernel_count;
    self->is_written = (bool *)(self->plans + self->plan_count);
    const kn_processor *processor = device;
    const int max_threads = kn_threads();
    size_t threads = 1;
    uint64_t shared_bytes = 0;
    for (int i = 0; i < program->kernel_count; i++) {
        kn_cpu_kernel *plan = &self->plans[i];
        *plan = (kn_cpu_kernel){.kernel = &program->kernels[i],
                                .isa = processor->isa,
                                .features = processor->features,
                                .max_threads = max_threads,
                                .kept_buffer = -1};
        const kn_status status = plan_kernel(plan);
        if (status != KN_OK) {
            cpu_discard(device, self);
            return status;
        }
        self->scratch_stride = KN_MAX(self->scratch_stride, plan->scratch_bytes);
        threads = KN_MAX(threads, (size_t)plan->threads);
        shared_bytes = KN_MAX(shared_bytes, plan->shared_bytes);
    }
    find_written_regions(program, self->is_written);
    self->uses_workers = threads > 1;
    self->scratch_stride += KN_SCRATCH_GAP;
    self->shared_at = threads * self->scratch_stride;
    *workspace_bytes = kn_clamp_to_size(self->shared_at + shared_bytes);
    *prepared = self;
    return KN_OK;
}

static void prepare_input(const executable *self, const kn_run *run, kn_cpu_launch *launch,
                          int buffer, int region) {
    kn_buffer *input = run->buffers[region];
    if (input->bytes < KN_MIN_KEPT_BYTES || !input->take_room) return;
    if (buffer != launch->plan->kept_buffer || self->is_written[region]) {
        kn_buffer_keep_plain(input);
        return;
    }
    kn_buffer_pin(input);
    launch->pinned = input;
}

static void run_kernels(const executable *self, const kn_run *run, bool works_alone) {
    const kn_program *program = self->program;
    uint64_t parameters[KN_MAX_PARAMETERS];
    kn_cpu_launch launch = {.parameters = parameters,
                            .scratch = run->workspace,
                            .shared = (char *)run->workspace + self->shared_at,
                            .scratch_stride = self->scratch_stride,
                            .works_alone = works_alone};
    kn_begin_computing();
    const uint64_t mode = kn_enter_kernel_float_mode();
    for (kn_call_cursor at = kn_walk_calls(program, run); kn_next_call(&at);) {
        launch.plan = &self->plans[at.call->kernel];
        for (int i = 0; i < launch.plan->kernel->buffer_count; i++) {
            const kn_slot *slot = kn_call_slot(program, at.call, i, run->parameters);
            launch.buffers[i] = (char *)run->regions[slot->region] + slot->offset;
            if (slot->region < run->input_count) prepare_input(self, run, &launch, i, slot->region);
        }
        kn_call_parameters(program, at.call, run->parameters, parameters);
        launch.plan->run(&launch);
        if (launch.pinned) kn_buffer_unpin(launch.pinned);
        launch.pinned = NULL;
    }
    kn_restore_float_mode(mode);
    kn_end_computing();
}

static kn_status cpu_run(void *device, void *prepared, const kn_run *run) {
    (void)device;
    executable *self = prepared;
    if (!self->uses_workers || atomic_exchange(&self->is_tuner_taken, true)) {
        run_kernels(self, run, false);
        return KN_OK;
    }
    const bool is_trial = kn_thread_tuner_is_trial(&self->tuner);
    const double start = is_trial ? kn_seconds() : 0;
    run_kernels(self, run, self->tuner.works_alone);
    if (run->first_call == 0) self->trial_seconds = 0;
    if (is_trial) self->trial_seconds += kn_seconds() - start;
    if (run->end_call == self->program->call_count)
        kn_thread_tuner_record(&self->tuner, self->trial_seconds);
    atomic_store_explicit(&self->is_tuner_taken, false, memory_order_release);
    return KN_OK;
}

static kn_status cpu_wait(void *device) {
    (void)device;
    return KN_OK;
}

const kn_backend kn_cpu_backend = {.name = "cpu",
                                   .is_host = true,
                                   .enumerate = cpu_enumerate,
                                   .open = cpu_open,
                                   .allocate = cpu_allocate,
                                   .release = cpu_release,
                                   .upload = cpu_upload,
                                   .download = cpu_download,
                                   .claims = kn_cpu_claims,
                                   .prepare = cpu_prepare,
                                   .discard = cpu_discard,
                                   .run = cpu_run,
                                   .wait = cpu_wait};
