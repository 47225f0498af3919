/* Finds a scatter's sources and their places, and combines them into the destination. Rows that are
 * stored, or gathered from a table, are read where they lie. */
#include "backend/cpu/interpreter/combine.h"
#include "backend/cpu/scatter/scatter.h"
#include "base/error.h"

#include <string.h>

static kn_dtype dtype_of(const kn_kernel *kernel) {
    return kernel->buffers[kernel->scatter.destination_buffer].dtype;
}

static bool adds_floats(const kn_kernel *kernel) {
    return kernel->scatter.combine == KN_OP_ADD && dtype_of(kernel) == KN_F32;
}

static int64_t run_length(const kn_kernel *kernel) {
    const kn_scatter_shape *shape = &kernel->scatter;
    const int64_t run = KN_MIN(shape->index.size[shape->index.rank - 1], shape->inner);
    const bool repays = run >= KN_MIN_INDEX_RUN || adds_floats(kernel);
    return repays && kn_access_has_runs(&shape->index, run, 0) && shape->inner % run == 0 ? run : 1;
}

static void read_stored(kn_scatter_plan *plan, int buffer, const kn_access *access) {
    const bool is_dense =
        kn_access_has_runs(access, plan->run, 1) && (plan->run > 1 || access->rank == 1);
    plan->source = is_dense ? KN_SOURCE_DENSE : KN_SOURCE_STRIDED;
    plan->buffer = buffer;
    plan->starts = is_dense ? kn_access_by_run(access, plan->run) : *access;
}

/* False unless the instruction takes whole runs from a table, by stored indices. */
static bool read_gathered(kn_scatter_plan *plan, const kn_kernel *kernel,
                          const kn_instruction *gather) {
    const kn_instruction *index = &kernel->instructions[gather->operands[0]];
    const int64_t gathered = kn_gathered_run(kernel, gather);
    if (plan->run == 1 || gathered % plan->run ||
        !kn_access_has_runs(&kernel->accesses[gather->access], plan->run, 1))
        return false;
    plan->source = KN_SOURCE_GATHERED;
    plan->buffer = gather->buffer;
    plan->starts = kn_access_by_run(&kernel->accesses[gather->access], plan->run);
    plan->gather = gather;
    plan->gather_index = kn_access_by_run(&kernel->accesses[index->access], plan->run);
    return true;
}

/* No instruction reads the destination, so the workspace takes its number among the buffers. One
 * more parameter moves a span's first position to the workspace's start. */
static kn_status compute_source(kn_cpu_kernel *cpu) {
    const kn_kernel *kernel = cpu->kernel;
    kn_scatter_plan *plan = cpu->scatter;
    const int64_t count = plan->runs * plan->run;
    const int stored = kernel->access_count;
    for (int i = 0; i < stored; i++) plan->accesses[i] = kernel->accesses[i];
    plan->accesses[stored] = (kn_access){1, kernel->parameter_count, 0, {count}, {1}, false};
    plan->store = (kn_store){kernel->scatter.source_instruction, KN_LEVEL_FULL,
                             kernel->scatter.destination_buffer, stored};
    plan->source = KN_SOURCE_COMPUTED;
    plan->map = *kernel;
    plan->map.kind = KN_KERNEL_MAP;
    plan->map.count = count;
    plan->map.accesses = plan->accesses;
    plan->map.access_count++;
    plan->map.stores = &plan->store;
    plan->map.store_count = 1;
    KN_TRY(kn_vector_program_build(&cpu->program, &plan->map, cpu->isa, KN_TILE));
    cpu->scratch_bytes = cpu->program.scratch_bytes;
    return KN_OK;
}

kn_status kn_plan_sources(kn_cpu_kernel *cpu) {
    const kn_kernel *kernel = cpu->kernel;
    const kn_scatter_shape *shape = &kernel->scatter;
    kn_scatter_plan *plan = cpu->scatter =
        kn_alloc(1, sizeof *plan + (size_t)(kernel->access_count + 1) * sizeof(kn_access));
    if (!plan) return KN_ERROR_MEMORY;
    plan->run = run_length(kernel);
    const int64_t across = shape->inner / plan->run;
    plan->runs = shape->outer * shape->sources * across;
    plan->size = kn_dtype_size(dtype_of(kernel));
    plan->index = kn_access_by_run(&shape->index, plan->run);
    plan->lanes = kn_access_at(0);
    kn_access_append(&plan->lanes, shape->outer, shape->extent * across);
    kn_access_append(&plan->lanes, shape->sources, 0);
    kn_access_append(&plan->lanes, across, 1);
    if (shape->source_buffer >= 0) {
        read_stored(plan, shape->source_buffer, &shape->source);
        return KN_OK;
    }
    const kn_instruction *source = &kernel->instructions[shape->source_instruction];
    const bool reads = source->op == KN_OP_LOAD || source->op == KN_OP_GATHER;
    if (!reads || kernel->buffers[source->buffer].dtype != dtype_of(kernel))
        return compute_source(cpu);
    if (source->op == KN_OP_GATHER)
        return read_gathered(plan, kernel, source) ? KN_OK : compute_source(cpu);
    read_stored(plan, source->buffer, &kernel->accesses[source->access]);
    return KN_OK;
}

void kn_scatter_begin(kn_scatter_work *work, const kn_cpu_launch *launch, const kn_worker *worker) {
    const kn_cpu_kernel *cpu = launch->plan;
    work->launch = launch;
    work->plan = cpu->scatter;
    work->scratch = kn_scratch_of(launch, worker) + cpu->program.scratch_bytes;
    if (work->plan->source != KN_SOURCE_COMPUTED) return;
    memcpy(work->buffers, launch->buffers, (size_t)cpu->kernel->buffer_count * sizeof(char *));
    memcpy(work->parameters, launch->parameters,
           (size_t)cpu->kernel->parameter_count * sizeof(uint64_t));
    kn_frame_begin(&work->frame, &cpu->program, work->buffers, work->parameters,
                   kn_scratch_of(launch, worker));
}

static kn_cpu_view view_of(const kn_cpu_launch *launch, int buffer, const kn_access *access) {
    const kn_kernel_buffer *described = &launch->plan->kernel->buffers[buffer];
    return (kn_cpu_view){launch->buffers[buffer], access,
                         kn_access_origin(access, launch->parameters), described->count,
                         kn_dtype_size(described->dtype)};
}

void kn_copy_base(const kn_scatter_work *work, kn_position_run span) {
    const kn_cpu_launch *launch = work->launch;
    const kn_scatter_shape *shape = &launch->plan->kernel->scatter;
    if (shape->base_buffer == shape->destination_buffer) return;
    const kn_cpu_view base = view_of(launch, shape->base_buffer, &shape->base);
    launch->plan->isa->read(
        launch->buffers[shape->destination_buffer] + (size_t)span.start * base.size, &base, span);
}

void kn_find_places(const kn_cpu_launch *launch, int64_t *places, kn_position_run runs) {
    const kn_cpu_kernel *cpu = launch->plan;
    const kn_scatter_shape *shape = &cpu->kernel->scatter;
    const kn_cpu_view index = view_of(launch, shape->index_buffer, &cpu->scatter->index);
    cpu->isa->list_addresses(places, &cpu->scatter->lanes, 0, runs);
    cpu->isa->add_indices(places, &index, runs, shape->extent, shape->inner / cpu->scatter->run);
}

static void stage(kn_scatter_work *work, char *to, kn_position_run span) {
    const kn_scatter_plan *plan = work->plan;
    if (plan->source == KN_SOURCE_STRIDED) {
        const kn_cpu_view source = view_of(work->launch, plan->buffer, &plan->starts);
        work->launch->plan->isa->read(to, &source, span);
        return;
    }
    work->buffers[plan->store.buffer] = to;
    work->parameters[plan->map.parameter_count] = (uint64_t)-span.start;
    kn_frame_map(&work->frame, span, NULL);
}

static void stage_runs(kn_scatter_work *work, int64_t *offsets, char *to, kn_position_run runs,
                       kn_position_run columns) {
    const int64_t run = work->plan->run;
    if (columns.count == run)
        stage(work, to, (kn_position_run){runs.start * run, runs.count * run});
    for (int64_t i = 0; run > 1 && i < runs.count; i++) {
        offsets[i] = i * columns.count;
        if (columns.count < run)
            stage(work, to + (size_t)offsets[i] * work->plan->size,
                  (kn_position_run){(runs.start + i) * run + columns.start, columns.count});
    }
}

const char *kn_find_sources(kn_scatter_work *work, int64_t *offsets, char *staging,
                            kn_position_run runs, kn_position_run columns) {
    const kn_scatter_plan *plan = work->plan;
    if (kn_is_staged(plan)) {
        stage_runs(work, offsets, staging, runs, columns);
        return staging;
    }
    const kn_cpu_launch *launch = work->launch;
    const char *data = launch->buffers[plan->buffer];
    const int64_t origin = kn_access_origin(&plan->starts, launch->parameters);
    if (plan->run == 1) return data + (size_t)(origin + runs.start) * plan->size;
    launch->plan->isa->list_addresses(offsets, &plan->starts, origin + columns.start, runs);
    if (plan->source == KN_SOURCE_GATHERED) {
        const kn_instruction *gather = plan->gather;
        const int buffer = launch->plan->kernel->instructions[gather->operands[0]].buffer;
        const kn_cpu_view index = view_of(launch, buffer, &plan->gather_index);
        launch->plan->isa->add_indices(offsets, &index, runs, gather->index_limit,
                                       gather->index_stride);
    }
    return data;
}

void kn_combine_batch(const kn_scatter_work *work, const kn_scatter_batch *batch) {
    const kn_cpu_kernel *cpu = work->launch->plan;
    const kn_kernel *kernel = cpu->kernel;
    const kn_op combine = kernel->scatter.combine;
    char *to = work->launch->buffers[kernel->scatter.destination_buffer];
    if (work->plan->run == 1) {
        kn_find_scatter(dtype_of(kernel))(to, batch->places, batch->values, batch->count, combine);
        return;
    }
    const size_t size = work->plan->size;
    cpu->isa->scatter_rows(&(kn_scattered_rows){
        .to = to + (size_t)batch->columns.start * size,
        .from = batch->values,
        .places = batch->places,
        .offsets = batch->offsets,
        .count = batch->count,
        .width = batch->columns.count,
        .pitch = work->plan->run,
        .size = (int64_t)size,
        .combine = combine,
        .fold = adds_floats(kernel) ? NULL : kn_find_fold(cpu->isa, dtype_of(kernel))});
}
