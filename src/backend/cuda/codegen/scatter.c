/* Writes scatter kernels, such as an embedding's gradient. A sorted one sums by segments
 * (cu/scatter_sorted.cu). Of the others, one along a short axis works in shared memory
 * (cu/scatter_shared.cu), and a large one uses integer atomics (cu/scatter_atomic.cu). In the rest
 * a thread or a warp owns a piece of the destination (cu/scatter.cu). */
#include "backend/cuda/codegen/vectorized.h"
#include "backend/cuda/codegen/write.h"

#include <math.h>

#define LEAST_CHUNK 8
#define WARP 32
#define FIXED_POINT_BITS 61
#define TILE_BYTES 32768
#define SECTOR_LANES 8
#define MOST_FETCHED 8
#define FEW_SOURCES 16      /* which would leave most of a warp idle */
#define SOURCES_PER_LANE 16 /* a warp may take so many for each lane that runs beside its own */
#define LEAST_COUNTED_LANES 128

static bool ignores_inner(const kn_access *access, int64_t inner) {
    return kn_cuda_ignores_axis(access, inner, 1);
}

static void write_reader(kn_cuda_code *code, const char *name, int buffer,
                         const kn_access *access) {
    KN_EMIT(code, "DEVICE Value %s(const Arguments *arguments, idx p) {\n", name);
    kn_cuda_write_address(code, "a", access, "p");
    KN_EMIT(code, "return %s(args.b%d[a]);\n}\n",
            kn_cuda_loader(code->source.kernel->buffers[buffer].dtype), buffer);
}

static void write_functions(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_scatter_shape *shape = &kernel->scatter;
    const kn_dtype stored = kernel->buffers[shape->destination_buffer].dtype;
    const kn_dtype computed = kn_compute_dtype(stored);
    KN_EMIT(
        code,
        "typedef %s Value;\n#define DESTINATION args.b%d\n#define LOADED %s\n#define STORED %s\n",
        kn_dtype_name(computed), shape->destination_buffer, kn_cuda_loader(stored),
        kn_cuda_storer(stored));
    KN_EMIT(code, "DEVICE idx index_address(const Arguments *arguments, idx p) {\n");
    kn_cuda_write_address(code, "a", &shape->index, "p");
    KN_EMIT(code,
            "return a;\n}\n#define INDICES args.b%d\n"
            "DEVICE idx index_at(const Arguments *arguments, idx p) {\n"
            "const i64 index = INDICES[index_address(arguments, p)];\n"
            "return clamp_index(index, args.extent - 1);\n}\n",
            shape->index_buffer);
    const kn_term narrowing = kn_term_of("narrow_%s", kn_dtype_name(stored));
    const kn_term combination = shape->combine == KN_OP_SELECT
                                    ? kn_term_of("b")
                                    : kn_cuda_combination(code, shape->combine, computed);
    KN_EMIT(code, "DEVICE Value combine(Value a, Value b) { return %s(%s); }\n",
            stored == computed ? "" : narrowing.text, combination.text);
}

static void write_sorted(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_scatter_shape *shape = &kernel->scatter;
    int width = ignores_inner(&shape->index, shape->inner) ? 4 : 1;
    while (shape->inner % width) width /= 2;
    /* The first pass walks a chunk and the second the chunks of one element, which may be all. */
    const double sources = (double)shape->sources;
    const int64_t balanced = (int64_t)sqrt(sources / (double)KN_MIN(4 * shape->extent, 64));
    const int64_t lanes = shape->outer * shape->inner / width;
    const int64_t filling = lanes * shape->sources / (2 * code->target->resident_threads);
    const int64_t chunk_sources =
        kn_ceil_div(KN_MAX(KN_MAX(balanced, filling), 1), LEAST_CHUNK) * LEAST_CHUNK;
    const int64_t chunks = kn_ceil_div(shape->sources, chunk_sources);
    const size_t value_bytes = kn_dtype_size(kernel->instructions[shape->source_instruction].type);
    const size_t sums_bytes =
        kn_round_up((size_t)(lanes * chunks * width) * value_bytes, KN_ALIGNMENT);
    code->blocks = (uint32_t)kn_ceil_div(lanes * chunks, KN_CUDA_THREADS);
    code->workspace_bytes = sums_bytes + (size_t)(lanes * chunks) * sizeof(int32_t);
    kn_cuda_add_passes(code, chunks > 1 ? 2 : 1);
    kn_cuda_define(code, "WIDTH", width);
    kn_cuda_define(code, "FETCHED", KN_MAX(kn_cuda_affordable_items(code, width, 4), 2));
    kn_cuda_index(code, "owners", lanes * chunks);
    kn_cuda_index(code, "chunk_sources", chunk_sources);
    kn_cuda_index(code, "sums_bytes", (int64_t)sums_bytes);
    kn_cuda_divisor(code, "chunks", chunks);
    kn_cuda_divisor(code, "packs", shape->inner / width);
    KN_EMIT(code,
            "#define ORDER args.b%d\ntypedef PACK(Value, WIDTH) Values;\n"
            "typedef PACK(%s, WIDTH) Stored;\n"
            "DEVICE Values source_at(const Arguments *arguments, idx p) {\nValues sources;\n",
            shape->order_buffer, kn_dtype_name(kernel->buffers[shape->destination_buffer].dtype));
    kn_cuda_write_uniforms(code);
    const kn_term closing = kn_term_of("sources.at[j] = v%d;\n", shape->source_instruction);
    kn_cuda_section section = kn_cuda_whole_program(kernel, width);
    section.closing = closing.text;
    kn_cuda_write_section(code, &section, NULL);
    KN_EMIT(code, "return sources;\n}\n%s", kn_cu_scatter_sorted);
}

static void write_searching(kn_cuda_code *code) {
    const kn_scatter_shape *shape = &code->source.kernel->scatter;
    const int64_t busy = code->target->resident_threads;
    const bool is_by_warp =
        !shape->is_distinct && shape->sources > 4 && shape->outer * shape->inner < busy / 8;
    const bool shares_indices = is_by_warp && ignores_inner(&shape->index, shape->inner);
    const int64_t strips = shares_indices ? kn_ceil_div(shape->inner, WARP) : shape->inner;
    const int64_t wanted = is_by_warp ? busy / WARP / (shape->outer * strips) : 1;
    const int64_t segment_extent =
        kn_ceil_div(shape->extent, KN_MAX(KN_MIN(wanted, shape->sources), 1));
    const int64_t segments = kn_ceil_div(shape->extent, segment_extent);
    const int64_t owners = shape->outer * strips * (shape->is_distinct ? shape->sources : segments);
    kn_cuda_define(code, "IS_DISTINCT", shape->is_distinct);
    kn_cuda_divisor(code, "rows", shape->sources);
    kn_cuda_define(code, "IS_BY_WARP", is_by_warp);
    kn_cuda_define(code, "SHARES_INDICES", shares_indices);
    kn_cuda_index(code, "owners", owners);
    kn_cuda_index(code, "segment_extent", segment_extent);
    kn_cuda_divisor(code, "segments", segments);
    kn_cuda_divisor(code, "strips", strips);
    write_reader(code, "source_at", shape->source_buffer, &shape->source);
    KN_EMIT(code, "%s", kn_cu_scatter);
    code->blocks = (uint32_t)kn_ceil_div(owners * (is_by_warp ? WARP : 1), KN_CUDA_THREADS);
}

static bool suits_atomics(const kn_kernel *scatter) {
    const kn_scatter_shape *shape = &scatter->scatter;
    return !kn_is_sorted_scatter(scatter) && !shape->is_distinct &&
           shape->sources > KN_CUDA_MOST_SEARCHED_SOURCES &&
           shape->sources <= KN_MOST_ATOMIC_SOURCES &&
           shape->extent < KN_MOST_ATOMIC_SPARSITY * shape->sources &&
           kn_atomics_can_combine(shape->combine,
                                  scatter->buffers[shape->destination_buffer].dtype);
}

typedef struct shared_tile {
    int64_t capacity, pitch; /* in elements; an odd pitch avoids bank conflicts */
    int64_t lanes;           /* of a block: a power of two, or 0 if shared memory does not suit */
    bool is_by_warp;
} shared_tile;

static shared_tile shared_tile_of(const kn_kernel *scatter, const kn_cuda_target *target) {
    const kn_scatter_shape *shape = &scatter->scatter;
    const kn_dtype computed = kn_compute_dtype(scatter->buffers[shape->destination_buffer].dtype);
    shared_tile tile = {.capacity = TILE_BYTES / (int64_t)kn_dtype_size(computed),
                        .pitch = shape->extent | 1};
    /* In place, the other kernels touch only the elements that change. */
    const bool changes_little =
        shape->base_buffer == shape->destination_buffer &&
        (shape->is_distinct || shape->extent >= KN_MOST_ATOMIC_SPARSITY * shape->sources);
    const bool copies_rows = shape->inner > 1 && ignores_inner(&shape->index, shape->inner);
    if (kn_is_sorted_scatter(scatter) || changes_little || (copies_rows && shape->is_distinct))
        return tile;
    const int64_t lanes = shape->outer * shape->inner, fitting = tile.capacity / tile.pitch;
    const int64_t filling = kn_ceil_div(lanes * KN_CUDA_THREADS, target->resident_threads);
    const bool suits_threads =
        (shape->inner >= SECTOR_LANES || shape->sources <= FEW_SOURCES) &&
        lanes >= target->multiprocessors * WARP && fitting >= WARP &&
        shape->sources <= KN_MAX(KN_CUDA_MOST_SEARCHED_SOURCES, lanes / SOURCES_PER_LANE);
    /* A warp reads its sources a row apart, which among long rows wastes most of each sector. */
    const bool suits_warps =
        fitting >= KN_MIN(shape->inner, SECTOR_LANES) &&
        (shape->inner < SECTOR_LANES || !(copies_rows || suits_atomics(scatter))) &&
        shape->sources <= SOURCES_PER_LANE * KN_MAX(lanes, LEAST_COUNTED_LANES);
    if (suits_threads) {
        tile.lanes = KN_MIN(fitting, KN_MAX(2 * filling, WARP));
    } else if (suits_warps) {
        tile.is_by_warp = true;
        tile.lanes = KN_MIN(fitting, KN_MAX(filling, KN_MIN(shape->inner, SECTOR_LANES)));
    }
    tile.lanes = KN_MIN(tile.lanes, KN_CUDA_THREADS);
    while (tile.lanes & (tile.lanes - 1)) tile.lanes &= tile.lanes - 1;
    return tile;
}

static void write_shared(kn_cuda_code *code, shared_tile tile) {
    const kn_scatter_shape *shape = &code->source.kernel->scatter;
    const int64_t lanes = shape->outer * shape->inner;
    const bool has_few_turns = tile.is_by_warp && shape->sources <= 2 * WARP;
    code->blocks = (uint32_t)kn_ceil_div(lanes, tile.lanes);
    kn_cuda_define(code, "TILE", tile.capacity);
    kn_cuda_define(code, "MOVED", MOST_FETCHED / 2);
    kn_cuda_define(code, "FETCHED", has_few_turns ? 2 : MOST_FETCHED);
    kn_cuda_define(code, "IS_BY_WARP", tile.is_by_warp);
    kn_cuda_define(code, "IS_DISTINCT", shape->is_distinct);
    kn_cuda_define(code, "IS_INNERMOST", shape->inner == 1);
    kn_source_named(&code->source, "pitch", (uint32_t)tile.pitch);
    kn_cuda_index(code, "lanes", lanes);
    kn_source_named(&code->source, "block_lanes", (uint32_t)tile.lanes);
    kn_cuda_divisor(code, "rows", shape->extent);
    kn_cuda_divisor(code, "columns", shape->inner);
    write_reader(code, "base_at", shape->base_buffer, &shape->base);
    write_reader(code, "source_at", shape->source_buffer, &shape->source);
    KN_EMIT(code, "%s", kn_cu_scatter_shared);
}

static void write_atomic(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_scatter_shape *shape = &kernel->scatter;
    const kn_dtype dtype = kernel->buffers[shape->destination_buffer].dtype;
    const bool adds_floats = shape->combine == KN_OP_ADD && kn_dtype_is_float(dtype);
    const int64_t positions = shape->outer * shape->sources * shape->inner;
    const int64_t threads =
        KN_MIN(KN_MAX(positions, kernel->count), code->target->resident_threads);
    int fraction_bits = FIXED_POINT_BITS;
    for (int64_t room = 1; room < shape->sources; room *= 2) fraction_bits--;
    code->blocks = (uint32_t)kn_ceil_div(threads, KN_CUDA_THREADS);
    code->workspace_bytes =
        (size_t)kernel->count *
        (sizeof(uint64_t) + (adds_floats ? sizeof(uint64_t) + sizeof(uint32_t) : 0));
    kn_cuda_add_passes(code, adds_floats ? 4 : 3);
    kn_cuda_define(code, "ADDS", shape->combine == KN_OP_ADD);
    kn_cuda_define(code, "OVERWRITES", shape->combine == KN_OP_SELECT);
    kn_cuda_define(code, "TAKES_LEAST", shape->combine == KN_OP_MIN);
    kn_cuda_define(code, "IS_FLOAT", kn_dtype_is_float(dtype));
    kn_cuda_define(code, "IS_SIGNED", !kn_dtype_is_unsigned(dtype));
    kn_source_named(&code->source, "fraction_bits", (uint32_t)fraction_bits);
    kn_cuda_index(code, "elements", kernel->count);
    kn_cuda_index(code, "positions", positions);
    kn_cuda_divisor(code, "rows", shape->sources);
    kn_cuda_divisor(code, "columns", shape->inner);
    write_reader(code, "base_at", shape->base_buffer, &shape->base);
    write_reader(code, "source_at", shape->source_buffer, &shape->source);
    KN_EMIT(code, "%s", kn_cu_scatter_atomic);
}

bool kn_cuda_scatter_reads_base(const kn_kernel *scatter, const kn_cuda_target *target) {
    return shared_tile_of(scatter, target).lanes || suits_atomics(scatter);
}

void kn_cuda_write_scatter(kn_cuda_code *code) {
    const kn_scatter_shape *shape = &code->source.kernel->scatter;
    const shared_tile tile = shared_tile_of(code->source.kernel, code->target);
    kn_cuda_index(code, "extent", shape->extent);
    kn_cuda_index(code, "inner", shape->inner);
    kn_cuda_index(code, "sources", shape->sources);
    write_functions(code);
    if (kn_is_sorted_scatter(code->source.kernel))
        write_sorted(code);
    else if (tile.lanes)
        write_shared(code, tile);
    else if (suits_atomics(code->source.kernel))
        write_atomic(code);
    else
        write_searching(code);
}
