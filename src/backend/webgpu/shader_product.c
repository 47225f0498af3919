/* Writes matmuls and convolutions as GEMMs with a fused epilogue, and chooses their tile and
 * split-K. wgsl/product.wgsl says how the templates fit together. */
#include "backend/codegen/gemm.h"
#include "backend/codegen/scalar.h"
#include "backend/webgpu/shader.h"
#include "base/error.h"

#include <stdlib.h>

#define TILE_DEPTH 16
#define WIDE_TILE 128
#define THIN 3 /* rows or columns, up to which a tile is not worth filling */
#define TINY_MATRIX 64
#define LEAST_CHUNK_DEPTH 32
#define LARGE_MATRIX (1 << 18)
#define MOST_USEFUL_CHUNKS 256
/* Mesa's software driver silently ends a thread's loops after 65,535 passes in all. */
#define MOST_SOFTWARE_CHUNK_DEPTH 16384
#define MOST_CONV_STEP (1 << 29)

static void write_matrix(kn_source *source, char name, const kn_access *batch, int64_t line_stride,
                         int64_t depth_stride) {
    kn_write_access(source, kn_term_of("%c_batch", name).text, batch);
    kn_source_named(source, kn_term_of("%c_line_stride", name).text, line_stride);
    kn_source_named(source, kn_term_of("%c_depth_stride", name).text, depth_stride);
    kn_source_named(source, kn_term_of("%c_is_deep", name).text,
                    llabs(depth_stride) < llabs(line_stride));
}

/* As in decoding a token. It is worth a shader of its own if neighbouring threads read neighbouring
 * elements, or need not. */
static bool is_vector_by_large_matrix(const kn_matmul_shape *shape,
                                      const kn_shader_target *target) {
    return shape->m == 1 && shape->n * shape->k >= LARGE_MATRIX &&
           (shape->b.column_stride == 1 || target->is_software);
}

static void write_matmul(kn_source *source) {
    const kn_matmul_shape *shape = &source->kernel->matmul;
    write_matrix(source, 'a', &shape->a.batch, shape->a.row_stride, shape->a.column_stride);
    write_matrix(source, 'b', &shape->b.batch, shape->b.column_stride, shape->b.row_stride);
    kn_text_append(&source->body, "%s", kn_wgsl_matmul);
}

static void name_axes(kn_source *source, const char *name, const int64_t values[3]) {
    for (int axis = 0; axis < 3; axis++)
        kn_source_named(source, kn_term_of("%s_%c", name, "zyx"[axis]).text, values[axis]);
}

static void name_conv(kn_source *source, const kn_conv_shape *shape) {
    name_axes(source, "input", shape->input_size);
    name_axes(source, "output", shape->output_size);
    name_axes(source, "kernel", shape->kernel_size);
    name_axes(source, "stride", shape->stride);
    name_axes(source, "padding", shape->padding);
    name_axes(source, "dilation", shape->dilation);
    name_axes(source, "weight", shape->weight_stride + 2);
    kn_source_named(source, "weight_output", shape->weight_stride[0]);
    kn_source_named(source, "weight_input", shape->weight_stride[1]);
    kn_source_named(source, "weight_offset", shape->weight_offset);
    kn_source_named(source, "input_channels", shape->input_channels);
    kn_source_named(source, "output_channels", shape->output_channels);
    kn_source_named(source, "group_inputs", shape->input_channels / shape->groups);
    kn_source_named(source, "group_outputs", shape->output_channels / shape->groups);
}

static void write_conv(kn_source *source) {
    const kn_conv_shape *shape = &source->kernel->conv;
    name_conv(source, shape);
    kn_text_append(&source->body, "%s", kn_wgsl_conv);
    if (source->kernel->kind == KN_KERNEL_CONV_FORWARD) {
        kn_text_append(&source->body, "%s", kn_wgsl_conv_forward);
    } else if (source->kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT) {
        const bool is_strided = shape->stride[0] * shape->stride[1] * shape->stride[2] > 1;
        kn_text_append(&source->body, "const IS_STRIDED = %s;\n%s", is_strided ? "true" : "false",
                       kn_wgsl_conv_input_gradient);
    } else {
        kn_text_append(&source->body, "%s", kn_wgsl_conv_weight_gradient);
    }
}

/* Elsewhere m grows with the batch size, which must not change the shader. */
static bool has_fixed_rows(const kn_kernel *kernel) {
    return kernel->kind == KN_KERNEL_CONV_WEIGHT_GRADIENT;
}

/* Whether tiles would be mostly empty, so that a thread for each result is faster. */
static bool is_thin(const kn_kernel *kernel, const kn_gemm *shape, const kn_shader_target *target) {
    if (shape->n <= THIN) return true;
    if (kn_is_conv(kernel)) return has_fixed_rows(kernel) && shape->m <= THIN;
    return is_vector_by_large_matrix(&kernel->matmul, target) ||
           (shape->batches > 1 && shape->m * shape->n <= TINY_MATRIX);
}

static kn_status check_coordinates(const kn_conv_shape *shape) {
    for (int axis = 0; axis < 3; axis++) {
        if (llabs(shape->padding[axis]) > MOST_CONV_STEP || shape->stride[axis] > MOST_CONV_STEP ||
            shape->dilation[axis] > MOST_CONV_STEP / shape->kernel_size[axis]) {
            return kn_fail(KN_ERROR_UNSUPPORTED, "on WebGPU, a convolution's padding, stride and "
                                                 "dilated kernel must each be at most 2^29");
        }
    }
    return KN_OK;
}

static int64_t quads_for(int64_t lines, bool is_halved) {
    return lines <= 16 ? 4 : lines <= 32 || is_halved ? 8 : 16;
}

/* Split-K: where results are too few to fill the device, k is cut into chunks. */
static int64_t chunk_depth(const kn_gemm *shape, int64_t threads, const kn_shader_target *target) {
    const int64_t useful = KN_MIN(target->busy_threads / threads, shape->k / LEAST_CHUNK_DEPTH);
    int64_t depth = kn_ceil_div(shape->k, KN_MAX(KN_MIN(useful, MOST_USEFUL_CHUNKS), 1));
    if (target->is_software) depth = KN_MIN(depth, MOST_SOFTWARE_CHUNK_DEPTH);
    return kn_ceil_div(depth, TILE_DEPTH) * TILE_DEPTH;
}

static bool takes_wide_tiles(const kn_gemm *shape, const kn_shader_target *target) {
    const int64_t whole_tiles = shape->batches * (shape->m / WIDE_TILE) * (shape->n / WIDE_TILE);
    return target->least_wide_tiles && whole_tiles >= target->least_wide_tiles;
}

static int64_t name_tiles(kn_source *source, const kn_gemm *shape, int64_t rows, int64_t columns) {
    const int64_t tiles_m = kn_ceil_div(shape->m, rows), tiles_n = kn_ceil_div(shape->n, columns);
    kn_source_named(source, "tiles_m", tiles_m);
    kn_source_named(source, "tiles_n", tiles_n);
    return shape->batches * tiles_m * tiles_n;
}

static void write_launch(kn_shader *shader, const kn_gemm *shape, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const int64_t count = source->kernel->count;
    int64_t group_threads = KN_SHADER_THREADS, chunk_threads = count;
    double thread_work = 2 * KN_ACCESS_WORK; /* for each step along k */
    if (is_thin(source->kernel, shape, target)) {
        kn_text_append(&source->body, "%s", kn_wgsl_product_direct);
    } else if (takes_wide_tiles(shape, target)) {
        kn_text_append(&source->body, "%s", kn_wgsl_product_wide);
        chunk_threads = name_tiles(source, shape, WIDE_TILE, WIDE_TILE) * group_threads;
        thread_work = 8 * 8;
    } else {
        const int64_t quads_m =
            quads_for(has_fixed_rows(source->kernel) ? shape->m : INT64_MAX, target->halves_rows);
        const int64_t quads_n = quads_for(shape->n, target->halves_columns);
        kn_text_append(&source->body, "const QUADS_M = %du;\nconst QUADS_N = %du;\n%s",
                       (int)quads_m, (int)quads_n, kn_wgsl_product_tiled);
        group_threads = quads_m * quads_n;
        chunk_threads = name_tiles(source, shape, 4 * quads_m, 4 * quads_n) * group_threads;
        thread_work = 4 * 4;
    }
    kn_text_append(&source->body, "const THREADS = %du;\n", (int)group_threads);
    const int64_t depth = chunk_depth(shape, chunk_threads, target);
    const int64_t chunks = kn_ceil_div(shape->k, depth);
    kn_source_named(source, "chunks", chunks);
    kn_source_named(source, "chunk_depth", depth);
    shader->first_groups = kn_ceil_div(chunk_threads * chunks, group_threads);
    shader->first_work = thread_work * (double)chunk_threads * (double)shape->k +
                         kn_shader_scalar_work(source->kernel);
    if (chunks == 1) return;
    shader->stages = 2;
    shader->later_work =
        KN_ACCESS_WORK * (double)(count * chunks) + kn_shader_scalar_work(source->kernel);
    shader->later_groups = kn_ceil_div(count, group_threads);
    shader->workspace_bytes = (size_t)(count * chunks) * sizeof(float);
}

kn_status kn_shader_write_product(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    if (kn_is_conv(source->kernel)) {
        KN_TRY(check_coordinates(&source->kernel->conv));
        write_conv(source);
    } else {
        write_matmul(source);
    }
    const kn_gemm shape = kn_gemm_of(source->kernel);
    kn_source_named(source, "count", source->kernel->count);
    kn_source_named(source, "batches", shape.batches);
    kn_source_named(source, "m", shape.m);
    kn_source_named(source, "n", shape.n);
    kn_source_named(source, "k", shape.k);
    kn_source_named(source, "batch_step", shape.batch_step);
    kn_source_named(source, "row_step", shape.row_step);
    kn_text_append(&source->body,
                   "%sfn read_a(address: u32) -> f32 { return b%d[address]; }\n"
                   "fn read_b(address: u32) -> f32 { return b%d[address]; }\n"
                   "fn epilogue(p: u32, product: f32) {\n",
                   kn_wgsl_product, shape.a_buffer, shape.b_buffer);
    kn_write_map(source);
    kn_text_append(&source->body, "}\n");
    write_launch(shader, &shape, target);
    return KN_OK;
}
