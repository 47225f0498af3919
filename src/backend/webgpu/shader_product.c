/* Writes matmuls and convolutions as GEMMs with a fused epilogue, and chooses their tile and
 * split-K. wgsl/product/product.wgsl says how the templates fit together. */
#include "backend/webgpu/shader_product.h"

#include "backend/codegen/scalar.h"
#include "base/error.h"

#include <stdlib.h>

#define TILE_DEPTH 16
#define TILE_LANES 16
#define WIDE_TILE 128
#define WIDE_CHUNK_DEPTH 512 /* from which a wide tile outweighs saving and adding its sums */
#define THIN 3               /* rows or columns, up to which a tile is not worth filling */
#define TINY_MATRIX 64
#define LEAST_CHUNK_DEPTH 32
#define LARGE_MATRIX (1 << 18)
#define MOST_USEFUL_CHUNKS 256
#define LEAST_TILED_CHUNKS 5 /* if fewer fill the device, adding them costs more than it gains */
/* Mesa's software driver silently ends a thread's loops after 65,535 passes in all. */
#define MOST_SOFTWARE_CHUNK_DEPTH 16384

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
    kn_text_append(&source->body, "%s%s", kn_wgsl_product_order, kn_wgsl_matmul);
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

static int lanes_for(int64_t lines) {
    return lines <= 16 ? 4 : lines <= 32 ? 8 : TILE_LANES;
}

/* Whether wide tiles would cover at most an eighth more lines than narrow ones. */
static bool fills_wide_tiles(int64_t lines) {
    return 16 * kn_ceil_div(lines, WIDE_TILE) <= 9 * kn_ceil_div(lines, WIDE_TILE / 2);
}

static kn_shader_tile tile_by_rule(const kn_gemm *shape, const kn_shader_target *target) {
    const int64_t wide_tiles = shape->batches * shape->m * shape->n / WIDE_TILE / WIDE_TILE *
                               KN_MAX(shape->k / WIDE_CHUNK_DEPTH, 1);
    if (!target->least_wide_tiles || wide_tiles < target->least_wide_tiles)
        return (kn_shader_tile){TILE_LANES, TILE_LANES, 1, 1};
    const int quads_m = 1 + fills_wide_tiles(shape->m), quads_n = 1 + fills_wide_tiles(shape->n);
    return (kn_shader_tile){TILE_LANES, TILE_LANES, quads_m, quads_n};
}

static size_t shared_bytes(kn_shader_tile tile) {
    const int quads = tile.quads_m * (tile.lanes_m + 1) + tile.quads_n * (tile.lanes_n + 1);
    return (size_t)(TILE_DEPTH * quads) * 4 * sizeof(float);
}

/* The target's tile or the rule's, cut down to the matrix and the device. */
static kn_shader_tile choose_tile(const kn_kernel *kernel, const kn_gemm *shape,
                                  const kn_shader_target *target) {
    kn_shader_tile tile = target->tile.lanes_m ? target->tile : tile_by_rule(shape, target);
    if (has_fixed_rows(kernel) && shape->m <= 4 * (int64_t)tile.lanes_m) {
        tile.lanes_m = KN_MIN(tile.lanes_m, lanes_for(shape->m));
        tile.quads_m = 1;
    }
    if (shape->n <= 4 * (int64_t)tile.lanes_n) {
        tile.lanes_n = KN_MIN(tile.lanes_n, lanes_for(shape->n));
        tile.quads_n = 1;
    }
    if (shared_bytes(tile) > target->shared_memory_bytes) tile.quads_n = 1;
    return tile;
}

/* Gives the threads of all its workgroups, for one chunk of k. */
static int64_t write_tiles(kn_shader *shader, const kn_gemm *shape, kn_shader_tile tile,
                           const kn_shader_target *target) {
    const int64_t tiles_m = kn_ceil_div(shape->m, 4 * (int64_t)tile.quads_m * tile.lanes_m);
    const int64_t tiles_n = kn_ceil_div(shape->n, 4 * (int64_t)tile.quads_n * tile.lanes_n);
    kn_source_named(&shader->source, "tiles_m", tiles_m);
    kn_source_named(&shader->source, "tiles_n", tiles_n);
    kn_shader_constant(shader, "LANES_M", tile.lanes_m);
    kn_shader_constant(shader, "LANES_N", tile.lanes_n);
    kn_shader_constant(shader, "QUADS_M", tile.quads_m);
    kn_shader_constant(shader, "QUADS_N", tile.quads_n);
    kn_shader_constant(shader, "ROWS", 4 * (int64_t)tile.quads_m);
    kn_shader_constant(shader, "DEPTH", TILE_DEPTH);
    kn_shader_flag(shader, "IS_PIPELINED", target->unrolls);
    kn_shader_constant(shader, "FETCHES_A", TILE_DEPTH * tile.quads_m / tile.lanes_n);
    kn_shader_constant(shader, "FETCHES_B", TILE_DEPTH * tile.quads_n / tile.lanes_m);
    kn_text_append(&shader->source.body, "%s", kn_wgsl_product_tiled);
    return shape->batches * tiles_m * tiles_n * tile.lanes_m * tile.lanes_n;
}

/* Split-K: where results are too few to fill the device, k is cut into chunks. */
static int64_t chunk_depth(const kn_gemm *shape, int64_t threads, int64_t least, bool is_tiled,
                           const kn_shader_target *target) {
    int64_t filling = target->busy_threads / threads;
    if (is_tiled && filling < LEAST_TILED_CHUNKS) filling = 1;
    const int64_t useful = KN_MIN(filling, shape->k / least);
    int64_t depth = kn_ceil_div(shape->k, KN_MAX(KN_MIN(useful, MOST_USEFUL_CHUNKS), 1));
    if (target->is_software) depth = KN_MIN(depth, MOST_SOFTWARE_CHUNK_DEPTH);
    return kn_ceil_div(depth, TILE_DEPTH) * TILE_DEPTH;
}

void kn_shader_write_parts(kn_shader *shader, const kn_shader_target *target, int64_t chunks,
                           bool sums_parts, int64_t group_results) {
    const kn_kernel *kernel = shader->source.kernel;
    kn_source_named(&shader->source, "chunks", chunks);
    kn_shader_constant(shader, "PARTS_AT_ONCE", target->unrolls ? 8 : 1);
    kn_text_append(&shader->source.body, "%s", kn_wgsl_product);
    if (!sums_parts) return;
    kn_shader_add_stage(shader, kn_ceil_div(kernel->count, group_results),
                        KN_ACCESS_WORK * (double)(kernel->count * chunks) +
                            kn_shader_scalar_work(kernel));
    shader->workspace_bytes = (size_t)(kernel->count * chunks) * sizeof(float);
}

static void write_gemm(kn_shader *shader, const kn_gemm *shape, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const kn_kernel *kernel = source->kernel;
    kn_source_named(source, "batches", shape->batches);
    kn_source_named(source, "m", shape->m);
    kn_source_named(source, "n", shape->n);
    kn_source_named(source, "k", shape->k);
    kn_source_named(source, "batch_step", shape->batch_step);
    kn_source_named(source, "row_step", shape->row_step);
    int64_t group_threads = KN_SHADER_THREADS, group_results = KN_SHADER_THREADS;
    int64_t chunk_threads = kernel->count, least_depth = LEAST_CHUNK_DEPTH;
    double thread_work = 2 * KN_ACCESS_WORK; /* for each step along k */
    const bool is_tiled = !is_thin(kernel, shape, target);
    if (!is_tiled) {
        kn_text_append(&source->body, "%s", kn_wgsl_product_direct);
    } else {
        const kn_shader_tile tile = choose_tile(kernel, shape, target);
        chunk_threads = write_tiles(shader, shape, tile, target);
        group_threads = (int64_t)tile.lanes_m * tile.lanes_n;
        group_results = 4 * group_threads;
        thread_work = 16 * tile.quads_m * tile.quads_n;
        if (tile.quads_m * tile.quads_n > 1) least_depth = WIDE_CHUNK_DEPTH / 2;
    }
    const int64_t depth = chunk_depth(shape, chunk_threads, least_depth, is_tiled, target);
    const int64_t chunks = kn_ceil_div(shape->k, depth);
    kn_source_named(source, "chunk_depth", depth);
    kn_shader_constant(shader, "THREADS", group_threads);
    kn_shader_add_stage(shader, kn_ceil_div(chunk_threads * chunks, group_threads),
                        thread_work * (double)chunk_threads * (double)shape->k +
                            kn_shader_scalar_work(kernel));
    kn_shader_write_parts(shader, target, chunks, chunks > 1, group_results);
}

kn_status kn_shader_write_product(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    kn_gemm shape = kn_gemm_of(source->kernel);
    kn_shader_write_elementwise(shader, target);
    kn_shader_write_buffer(shader, "a", shape.a_buffer);
    kn_shader_write_buffer(shader, "b", shape.b_buffer);
    shader->workspace_type = "f32";
    if (kn_is_conv(source->kernel)) KN_TRY(kn_shader_write_conv(shader));
    if (kn_has_small_groups(source->kernel)) {
        kn_shader_write_small_groups(shader, target);
        return KN_OK;
    }
    if (kn_is_conv(source->kernel))
        kn_shader_write_conv_operands(shader, &shape);
    else
        write_matmul(source);
    write_gemm(shader, &shape, target);
    return KN_OK;
}
