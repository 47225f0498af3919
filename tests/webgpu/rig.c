/* Opens the adapter in the variants that the tests need, and uploads, runs and downloads one kernel
 * at a time. */
#include "rig.h"

#include "base/error.h"

#include <kiln/device.h>
#include <kiln/settings.h>
#include <stdlib.h>

const test_gpu *gpu_of(gpu_kind kind) {
    static test_gpu gpus[GPU_TUNED + 1];
    kn_device device; /* finding it lists the adapters, which may be done only once */
    if (kn_device_find("webgpu", &device) != KN_OK) {
        print_message("no WebGPU device: %s\n", kn_error_message());
        assert_null(getenv("KILN_REQUIRE_WEBGPU"));
        skip();
    }
    if (!gpus[kind].device) {
        static const kn_webgpu_variant variants[] = {
            [GPU_CRAMPED] = {.lacks_int64 = true,
                             .lacks_f16 = true,
                             .plans_as_discrete = true,
                             .max_workgroups = 3,
                             .widens_tiles = true,
                             .most_submitted_work = CRAMPED_WORK},
            [GPU_DISCRETE] = {.plans_as_discrete = true,
                              .max_workgroups = 3,
                              .most_submitted_work = 8 * CRAMPED_WORK},
            [GPU_SAVING] = {.max_workgroups = 3, .most_saved_bytes = 120000},
            [GPU_TUNED] = {.tunes = true}};
        assert_ok(kn_set_max_bindings(kind == GPU_CRAMPED ? 4 : 0));
        assert_ok(kn_webgpu_open(0, variants[kind], &gpus[kind].device, &gpus[kind].limits));
        assert_ok(kn_set_max_bindings(0));
    }
    return &gpus[kind];
}

void rig_start(rig *r, gpu_kind gpu, kn_kernel_kind kind, int64_t count) {
    *r = (rig){.gpu = gpu_of(gpu)};
    r->kernel = (kn_kernel){.kind = kind,
                            .count = count,
                            .product_dtype = KN_F32,
                            .instructions = r->instructions,
                            .accesses = r->accesses,
                            .stores = r->stores,
                            .buffers = r->buffers};
    r->kernel.parameter_count = KN_COUNT_OF(r->parameters);
}

kn_access strided(int64_t count, int64_t stride) {
    return (kn_access){
        .rank = 1, .offset_parameter = KN_NO_PARAMETER, .size = {count}, .stride = {stride}};
}

int rig_buffer(rig *r, kn_dtype dtype, int64_t count, const void *input, void *output) {
    const int number = r->kernel.buffer_count++;
    r->buffers[number] = (kn_kernel_buffer){dtype, count, input != NULL, output != NULL};
    r->inputs[number] = input;
    r->outputs[number] = output;
    return number;
}

int rig_access(rig *r, kn_access access) {
    r->accesses[r->kernel.access_count] = access;
    return r->kernel.access_count++;
}

int rig_add(rig *r, kn_instruction instruction) {
    r->instructions[r->kernel.instruction_count] = instruction;
    return r->kernel.instruction_count++;
}

int rig_load(rig *r, int buffer) {
    return rig_add(r, (kn_instruction){.op = KN_OP_LOAD,
                                       .type = kn_compute_dtype(r->buffers[buffer].dtype),
                                       .level = KN_LEVEL_FULL,
                                       .buffer = buffer,
                                       .access = rig_access(r, strided(r->kernel.count, 1))});
}

int rig_input(rig *r, kn_dtype dtype, const void *data) {
    return rig_load(r, rig_buffer(r, dtype, r->kernel.count, data, NULL));
}

int rig_op(rig *r, kn_op op, kn_dtype type, int first, int second) {
    const bool is_full = second >= 0 && r->instructions[second].level == KN_LEVEL_FULL;
    return rig_add(r,
                   (kn_instruction){.op = op,
                                    .type = type,
                                    .level = is_full ? KN_LEVEL_FULL : r->instructions[first].level,
                                    .operands = {first, second}});
}

int rig_reduce(rig *r, kn_op combine, int operand) {
    return rig_add(r, (kn_instruction){.op = KN_OP_REDUCE,
                                       .type = r->instructions[operand].type,
                                       .level = KN_LEVEL_REDUCED,
                                       .operands = {operand},
                                       .combine = combine});
}

static kn_level stored_level(const rig *r, int value) {
    return r->instructions[value].level == KN_LEVEL_REDUCED ? KN_LEVEL_REDUCED : KN_LEVEL_FULL;
}

void rig_store(rig *r, int value, int buffer) {
    const int access = rig_access(r, strided(r->buffers[buffer].count, 1));
    r->stores[r->kernel.store_count++] = (kn_store){value, stored_level(r, value), buffer, access};
}

void rig_output(rig *r, int value, kn_dtype dtype, void *data) {
    const int64_t extent = stored_level(r, value) == KN_LEVEL_FULL ? 1 : r->kernel.reduction.extent;
    rig_store(r, value, rig_buffer(r, dtype, r->kernel.count / extent, NULL, data));
}

const kn_program *rig_program(rig *r, int repeats) {
    uint8_t sizes[KN_DTYPE_COUNT];
    for (int i = 0; i < KN_DTYPE_COUNT; i++) sizes[i] = KN_MAX(r->gpu->limits.storage_bytes[i], 2);
    kn_lone_program_init(&r->lone, &r->kernel, sizes, repeats);
    r->lone.slots[0].offset = r->first_offset;
    return &r->lone.program;
}

static kn_status run_with(rig *r, void **regions, void **executable, void **workspace) {
    const kn_backend *backend = &kn_webgpu_backend;
    void *device = r->gpu->device;
    size_t workspace_bytes;
    KN_TRY(backend->prepare(device, rig_program(r, 1), executable, &workspace_bytes));
    if (workspace_bytes) KN_TRY(backend->allocate(device, workspace_bytes, workspace));
    for (int i = 0; i < r->kernel.buffer_count; i++) {
        KN_TRY(backend->allocate(device, r->lone.slots[i].bytes, &regions[i]));
        if (!r->inputs[i]) continue;
        KN_TRY(backend->upload(device, regions[i], r->buffers[i].dtype, r->inputs[i],
                               (size_t)r->buffers[i].count));
    }
    KN_TRY(backend->run(device, *executable,
                        &(kn_run){.regions = regions,
                                  .parameters = r->parameters,
                                  .workspace = *workspace,
                                  .end_call = 1}));
    for (int i = 0; i < r->kernel.buffer_count; i++) {
        if (!r->outputs[i]) continue;
        KN_TRY(backend->download(device, regions[i], r->buffers[i].dtype, r->outputs[i],
                                 (size_t)r->buffers[i].count));
    }
    return KN_OK;
}

kn_status rig_run(rig *r) {
    void *regions[RIG_CAPACITY] = {0}, *executable = NULL, *workspace = NULL;
    const kn_status status = run_with(r, regions, &executable, &workspace);
    for (int i = 0; i < RIG_CAPACITY; i++) kn_webgpu_backend.release(r->gpu->device, regions[i]);
    kn_webgpu_backend.release(r->gpu->device, workspace);
    kn_webgpu_backend.discard(r->gpu->device, executable);
    return status;
}

int64_t draw(uint32_t *seed, int64_t least, int64_t most) {
    *seed = *seed * 1664525U + 1013904223U;
    return least + (*seed >> 8) % (most - least + 1);
}

float *zeros(int64_t count) {
    return test_calloc((size_t)count, sizeof(float));
}

float *eighths(int64_t count, uint32_t seed) {
    float *values = zeros(count);
    for (int64_t i = 0; i < count; i++) values[i] = (float)draw(&seed, -8, 8) / 8;
    return values;
}

void assert_same_floats(const float *actual, const float *expected, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (is_close(actual[i], expected[i], 0)) continue;
        fail_msg("element %lld of %lld is %g, not %g", (long long)i, (long long)count,
                 (double)actual[i], (double)expected[i]);
    }
}
