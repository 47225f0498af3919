/* Scatter without atomics, as for an embedding's gradient. A lane is one line of the destination
 * along the indexed axis. A task owns whole lanes and applies their sources in order, so runs
 * repeat. */
#include "backend/cpu/interpreter/combine.h"
#include "backend/cpu/kernel.h"

#include <string.h>

/* Narrower pieces of a row would make threads share cache lines. */
#define MIN_TASK_COLUMNS 64
#define CYCLES_PER_SOURCE 5.0

static kn_cpu_view view_of(const kn_cpu_launch *launch, int buffer, const kn_access *access) {
    const kn_kernel_buffer *described = &launch->plan->kernel->buffers[buffer];
    return (kn_cpu_view){launch->buffers[buffer], access,
                         kn_access_origin(access, launch->parameters), described->count,
                         kn_dtype_size(described->dtype)};
}

static void copy_base(const kn_cpu_launch *launch, kn_position_run span) {
    const kn_scatter_shape *shape = &launch->plan->kernel->scatter;
    const kn_cpu_view base = view_of(launch, shape->base_buffer, &shape->base);
    launch->plan->isa->read(
        launch->buffers[shape->destination_buffer] + (size_t)span.start * base.size, &base, span);
}

static void find_places(int64_t *places, const kn_cpu_launch *launch, kn_position_run span) {
    const kn_scatter_shape *shape = &launch->plan->kernel->scatter;
    const kn_cpu_view index = view_of(launch, shape->index_buffer, &shape->index);
    int32_t short_indices[KN_TILE];
    const bool is_long = index.size == 8;
    launch->plan->isa->read(is_long ? (void *)places : short_indices, &index, span);
    const int64_t line = span.start / shape->inner;
    int64_t column = span.start % shape->inner, source = line % shape->sources;
    int64_t first_row = line / shape->sources * shape->extent;
    const int64_t inner = shape->inner, extent = shape->extent, sources = shape->sources;
    if (!is_long)
        for (int64_t i = 0; i < span.count; i++) places[i] = short_indices[i];
    /* A run is a row of lanes, or the sources of a lane that has no neighbours. */
    for (int64_t done = 0, count; done < span.count; done += count, places += count) {
        count = KN_MIN(span.count - done, inner > 1 ? inner - column : sources - source);
        const int64_t first = first_row * inner + column, step = inner > 1;
        for (int64_t i = 0; i < count; i++)
            places[i] = first + i * step + kn_clamp_index(places[i], extent) * inner;
        column = 0;
        source += inner > 1 ? 1 : count;
        if (source < sources) continue;
        source = 0;
        first_row += extent;
    }
}

/* How many neighbouring lanes share an index because it is broadcast. */
static int64_t index_run(const kn_scatter_shape *shape) {
    const int last = shape->index.rank - 1;
    if (shape->index.stride[last] || shape->index.guarded) return 1;
    const int64_t run = KN_MIN(shape->index.size[last], shape->inner);
    return shape->index.size[last] % run == 0 && shape->inner % run == 0 ? run : 1;
}

/* Without `values`, it only prefetches the rows. */
static inline void combine_runs(const kn_cpu_launch *launch, kn_position_run span,
                                const char *values) {
    const kn_kernel *kernel = launch->plan->kernel;
    const kn_scatter_shape *shape = &kernel->scatter;
    const kn_dtype dtype = kernel->buffers[shape->destination_buffer].dtype;
    const kn_cpu_view index = view_of(launch, shape->index_buffer, &shape->index);
    kn_fold_function *fold = kn_find_fold(launch->plan->isa, dtype);
    const int64_t size = (int64_t)kn_dtype_size(dtype);
    const int64_t line = span.start / shape->inner;
    int64_t column = span.start % shape->inner;
    int64_t source = line % shape->sources, first_row = line / shape->sources * shape->extent;
    kn_walk walk;
    kn_walk_begin(&walk, index.access, index.origin, span);
    for (kn_address_grid patch; kn_walk_next(&walk, &patch);) {
        for (int64_t done = 0, count, i = 0; i < patch.rows; done += count) {
            count = KN_MIN(patch.columns - done, shape->inner - column);
            const char *at =
                index.data + (patch.address + i * patch.row_stride) * (int64_t)index.size;
            const int64_t row = first_row + kn_load_index(at, index.size, shape->extent);
            char *to =
                launch->buffers[shape->destination_buffer] + (row * shape->inner + column) * size;
            if (!values)
                kn_prefetch_row(to, (size_t)(count * size));
            else if (shape->combine == KN_OP_SELECT)
                memcpy(to, values, (size_t)(count * size));
            else
                fold(to, values, &(kn_fold){1, 1, count, false}, shape->combine);
            if (values) values += count * size;
            if (done + count == patch.columns) {
                done = -count;
                i++;
            }
            column += count;
            if (column < shape->inner) continue;
            column = 0;
            if (++source < shape->sources) continue;
            source = 0;
            first_row += shape->extent;
        }
    }
}

static void combine_sources(const kn_cpu_launch *launch, kn_position_run span) {
    const kn_kernel *kernel = launch->plan->kernel;
    const kn_scatter_shape *shape = &kernel->scatter;
    const bool has_runs = index_run(shape) >= KN_MIN_INDEX_RUN;
    const kn_cpu_view source = view_of(launch, shape->source_buffer, &shape->source);
    kn_scatter_function *scatter =
        kn_find_scatter(kernel->buffers[shape->destination_buffer].dtype);
    int64_t places[KN_TILE], values[KN_TILE];
    for (int64_t done = 0; done < span.count; done += KN_TILE) {
        const kn_position_run tile = {span.start + done, KN_MIN(KN_TILE, span.count - done)};
        launch->plan->isa->read(values, &source, tile);
        if (has_runs) {
            if (kernel->count >= KN_MIN_PREFETCHED_TABLE_BYTES / (int64_t)source.size)
                combine_runs(launch, tile, NULL);
            combine_runs(launch, tile, (const char *)values);
            continue;
        }
        find_places(places, launch, tile);
        scatter(launch->buffers[shape->destination_buffer], places, values, tile.count,
                shape->combine);
    }
}

/* Visits the positions [outers][rows][columns] of a tensor [outer][rows][inner], in order. */
static void visit_lanes(const kn_cpu_launch *launch, kn_position_run outers, int64_t rows,
                        kn_position_run columns,
                        void (*visit)(const kn_cpu_launch *launch, kn_position_run span)) {
    const int64_t inner = launch->plan->kernel->scatter.inner;
    const int64_t first = outers.start * rows, lines = outers.count * rows;
    if (columns.count == inner) {
        visit(launch, (kn_position_run){first * inner, lines * inner});
        return;
    }
    for (int64_t line = first; line < first + lines; line++)
        visit(launch, (kn_position_run){line * inner + columns.start, columns.count});
}

static int64_t task_outers(const kn_cpu_kernel *plan) {
    return KN_MAX(1, plan->task_size / plan->kernel->scatter.inner);
}

static int64_t tasks_across(const kn_cpu_kernel *plan) {
    return kn_ceil_div(plan->kernel->scatter.inner, plan->task_size);
}

static void scatter_tasks(const kn_cpu_launch *launch, kn_worker *worker) {
    const kn_cpu_kernel *plan = launch->plan;
    const kn_scatter_shape *shape = &plan->kernel->scatter;
    for (int64_t task; kn_next_task(worker, &task);) {
        const kn_position_run outers =
            kn_piece(task / tasks_across(plan), task_outers(plan), shape->outer);
        const kn_position_run columns =
            kn_piece(task % tasks_across(plan), plan->task_size, shape->inner);
        if (shape->base_buffer != shape->destination_buffer)
            visit_lanes(launch, outers, shape->extent, columns, copy_base);
        visit_lanes(launch, outers, shape->sources, columns, combine_sources);
    }
}

static void run_scatter(kn_cpu_launch *launch) {
    const kn_cpu_kernel *plan = launch->plan;
    const int64_t down = kn_ceil_div(plan->kernel->scatter.outer, task_outers(plan));
    kn_launch_job(launch, plan->threads, down * tasks_across(plan), scatter_tasks);
}

kn_status kn_plan_scatter(kn_cpu_kernel *plan) {
    const kn_scatter_shape *shape = &plan->kernel->scatter;
    const int64_t lanes = shape->outer * shape->inner;
    const int64_t copied = shape->base_buffer == shape->destination_buffer ? 0 : shape->extent;
    const double cycles =
        (double)lanes * ((double)copied / 2 + (double)shape->sources * CYCLES_PER_SOURCE);
    plan->task_size = kn_task_size(lanes, cycles, kn_plan_threads(plan, cycles));
    if (plan->task_size < shape->inner)
        plan->task_size = (int64_t)kn_round_up((size_t)plan->task_size, MIN_TASK_COLUMNS);
    plan->run = run_scatter;
    return KN_OK;
}
