/* Writes scatter kernels, such as an embedding's gradient. A sorted one combines segments
 * (wgsl/scatter_sorted.wgsl); in any other each thread reads every index (wgsl/scatter.wgsl). */
#include "backend/codegen/scalar.h"
#include "backend/webgpu/shader.h"

#include <math.h>

/* Keeps one launch of an unsorted scatter short enough for drivers that end long ones. */
#define STAGE_SOURCES 16384
#define LEAST_CHUNK_SOURCES 16
#define MOST_USEFUL_CHUNK_SOURCES 1024
#define WAVES 4 /* of threads that fill the device */

static void write_unsorted(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const kn_scatter_shape *shape = &source->kernel->scatter;
    const int64_t lanes = shape->outer * shape->inner;
    const int64_t segment_extent =
        kn_ceil_div(shape->extent, KN_MAX(target->busy_threads / lanes, 1));
    const int64_t segments = kn_ceil_div(shape->extent, segment_extent);
    kn_source_named(source, "stage_sources", STAGE_SOURCES);
    kn_source_named(source, "segments", segments);
    kn_source_named(source, "segment_extent", segment_extent);
    kn_source_named(source, "owners", lanes * segments);
    kn_write_access(source, "source_address", &shape->source);
    kn_shader_write_buffer(shader, "source", shape->source_buffer);
    const kn_dtype index_type = source->kernel->buffers[shape->index_buffer].dtype;
    kn_text_append(&source->body,
                   "fn index_at(p: u32) -> u32 {\n"
                   "return clamp_index_%s(read_index(index_address(p)), args.extent - 1u);\n}\n%s",
                   kn_dtype_name(kn_source_dtype(source, index_type)), kn_wgsl_scatter);
    for (int64_t first = 0; first < shape->sources; first += STAGE_SOURCES) {
        kn_shader_add_stage(shader, kn_ceil_div(lanes * segments, KN_SHADER_THREADS),
                            KN_ACCESS_WORK * (double)(lanes * segments) *
                                (double)KN_MIN(shape->sources, STAGE_SOURCES));
    }
}

/* One thread walks a chunk, and one may then walk all the chunks: neither walk may be long. */
static int64_t chunk_sources_of(const kn_scatter_shape *shape, const kn_shader_target *target) {
    const int64_t filling =
        shape->outer * shape->inner * shape->sources / (WAVES * target->busy_threads);
    const int64_t balanced = (int64_t)sqrt((double)shape->sources) / 4;
    const int64_t wanted = KN_MAX(KN_MIN(filling, MOST_USEFUL_CHUNK_SOURCES), balanced);
    return KN_MAX(kn_ceil_div(wanted, LEAST_CHUNK_SOURCES), 1) * LEAST_CHUNK_SOURCES;
}

static void write_sorted(kn_shader *shader, const kn_shader_target *target, kn_dtype computed) {
    kn_source *source = &shader->source;
    const kn_kernel *kernel = source->kernel;
    const kn_scatter_shape *shape = &kernel->scatter;
    const int64_t chunk_sources = chunk_sources_of(shape, target);
    const int64_t chunks = kn_ceil_div(shape->sources, chunk_sources);
    const int64_t owners = shape->outer * shape->inner * chunks;
    kn_source_named(source, "chunk_sources", chunk_sources);
    kn_source_named(source, "chunks", chunks);
    kn_source_named(source, "owners", owners);
    kn_shader_constant(shader, "ITEMS", kn_shader_items(kernel, target));
    kn_shader_write_buffer(shader, "order", shape->order_buffer);
    kn_text_append(&source->body, "fn source_at(p: u32) -> Value {\n");
    for (int i = 0; i < kernel->instruction_count; i++) kn_write_instruction(source, i, "p");
    kn_text_append(&source->body, "return v%d;\n}\n%s", shape->source_instruction,
                   kn_wgsl_scatter_sorted);
    const int64_t groups = kn_ceil_div(owners, KN_SHADER_THREADS);
    kn_shader_add_stage(shader, groups,
                        (double)(owners * chunk_sources) * kn_position_work(kernel));
    if (chunks > 1) kn_shader_add_stage(shader, groups, 4 * KN_ACCESS_WORK * (double)owners);
    shader->workspace_type = "Value";
    shader->workspace_bytes = (size_t)owners * kn_dtype_size(computed);
}

void kn_shader_write_scatter(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const kn_scatter_shape *shape = &source->kernel->scatter;
    const kn_dtype stored = source->kernel->buffers[shape->destination_buffer].dtype;
    const kn_dtype computed = kn_source_dtype(source, stored);
    const bool is_in_place = shape->base_buffer == shape->destination_buffer;
    const int64_t copied = is_in_place ? 0 : shape->outer * shape->extent * shape->inner;
    const int64_t thread_copies = target->unrolls ? 4 : 1;
    kn_source_named(source, "count", copied);
    kn_source_named(source, "extent", shape->extent);
    kn_source_named(source, "inner", shape->inner);
    kn_source_named(source, "sources", shape->sources);
    kn_shader_constant(shader, "THREADS", KN_SHADER_THREADS);
    kn_shader_constant(shader, "COPIED", thread_copies);
    kn_write_access(source, "base_address", &shape->base);
    kn_write_access(source, "index_address", &shape->index);
    kn_shader_write_buffer(shader, "base", shape->base_buffer);
    kn_shader_write_buffer(shader, "index", shape->index_buffer);
    kn_shader_write_buffer(shader, "destination", shape->destination_buffer);
    kn_text_append(&source->body,
                   "alias Value = %s;\n%sfn combine(a: Value, b: Value) -> Value { return ",
                   kn_dtype_name(computed), kn_wgsl_scatter_base);
    if (shape->combine == KN_OP_SELECT)
        kn_text_append(&source->body, "b");
    else
        kn_write_op(source, shape->combine, stored, "a", "b", NULL);
    kn_text_append(&source->body, "; }\n");
    kn_shader_add_stage(shader, kn_ceil_div(copied, thread_copies * KN_SHADER_THREADS),
                        2 * KN_ACCESS_WORK * (double)copied);
    if (kn_is_sorted_scatter(source->kernel))
        write_sorted(shader, target, computed);
    else
        write_unsorted(shader, target);
}
