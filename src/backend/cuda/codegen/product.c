/* Writes matmuls and convolutions as GEMMs with a fused epilogue. Each kind supplies a_address and
 * b_address, from a batch, a line (a row of A or a column of B) and an index along K;
 * cu/product_*.cu do the rest. */
#include "backend/cuda/codegen/tiling.h"
#include "backend/cuda/codegen/vectorized.h"

#include <stdlib.h>

#define PACK 4
#define LARGE_AREA 4096

/* An operand is deep if it is K-major: its memory runs along the sum. */
typedef struct operand {
    bool is_deep, is_vectorized;
} operand;

typedef struct product {
    kn_cuda_product shape;
    operand a, b;
} product;

static operand write_matrix(kn_cuda_code *code, const char *name, const kn_matrix *matrix,
                            int64_t lines, bool has_rows_as_lines) {
    const int64_t k = code->source.kernel->matmul.k;
    const int64_t line_stride = has_rows_as_lines ? matrix->row_stride : matrix->column_stride;
    const int64_t k_stride = has_rows_as_lines ? matrix->column_stride : matrix->row_stride;
    const bool is_deep =
        k_stride == 1 || (line_stride != 1 && llabs(k_stride) <= llabs(line_stride));
    const int64_t along = is_deep ? k_stride : line_stride,
                  across = is_deep ? line_stride : k_stride;
    const kn_access *batch = &matrix->batch;
    const bool has_one_batch = code->source.kernel->matmul.batches == 1;
    KN_EMIT(code,
            "DEVICE bool %s_address(const Arguments *arguments, idx batch, idx line, idx k, "
            "idx *address) {\n",
            name);
    kn_cuda_write_address(code, "first", batch, "batch");
    const kn_term along_step = along == 1 ? kn_term_of("1") : kn_cuda_index(code, NULL, along);
    KN_EMIT(code, "*address = first + %s * %s + %s * %s;\nreturn true;\n}\n",
            is_deep ? "k" : "line", along_step.text, is_deep ? "line" : "k",
            kn_cuda_index(code, NULL, across).text);
    return (operand){is_deep, along == 1 && (is_deep ? k : lines) % PACK == 0 &&
                                  across % PACK == 0 && kn_cuda_is_aligned(batch, PACK) &&
                                  (has_one_batch || batch->stride[batch->rank - 1] % PACK == 0)};
}

static product write_matmul(kn_cuda_code *code) {
    const kn_matmul_shape *shape = &code->source.kernel->matmul;
    product matmul = {0};
    matmul.a = write_matrix(code, "a", &shape->a, shape->m, true);
    matmul.b = write_matrix(code, "b", &shape->b, shape->n, false);
    const int width = matmul.b.is_vectorized ? PACK : 1;
    matmul.shape.streamed_terms = matmul.b.is_deep ? width : 1;
    matmul.shape.streamed_columns = matmul.b.is_deep ? 1 : width;
    return matmul;
}

static void add_conv_arguments(kn_cuda_code *code, const kn_conv_shape *shape) {
    int axes = 1;
    bool is_strided = false;
    for (int axis = 2; axis >= 0; axis--) {
        const char letter = "zyx"[axis];
        kn_cuda_divisor(code, kn_term_of("input_%c", letter).text, shape->input_size[axis]);
        kn_cuda_divisor(code, kn_term_of("output_%c", letter).text, shape->output_size[axis]);
        kn_cuda_divisor(code, kn_term_of("kernel_%c", letter).text, shape->kernel_size[axis]);
        kn_cuda_divisor(code, kn_term_of("stride_%c", letter).text, shape->stride[axis]);
        kn_cuda_index(code, kn_term_of("padding_%c", letter).text, shape->padding[axis]);
        kn_cuda_index(code, kn_term_of("dilation_%c", letter).text, shape->dilation[axis]);
        kn_cuda_index(code, kn_term_of("weight_%c", letter).text, shape->weight_stride[2 + axis]);
        const bool is_used = shape->input_size[axis] > 1 || shape->output_size[axis] > 1 ||
                             shape->kernel_size[axis] > 1 || shape->padding[axis] != 0;
        if (is_used) axes = 3 - axis;
        is_strided |= shape->stride[axis] > 1;
    }
    kn_cuda_define(code, "AXES", axes);
    kn_cuda_define(code, "IS_STRIDED",
                   is_strided && code->source.kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT);
    kn_cuda_divisor(code, "group_inputs", shape->input_channels / shape->groups);
    kn_cuda_divisor(code, "group_outputs", shape->output_channels / shape->groups);
    kn_cuda_index(code, "input_channels", shape->input_channels);
    kn_cuda_index(code, "output_channels", shape->output_channels);
    kn_cuda_index(code, "weight_offset", shape->weight_offset);
    kn_cuda_index(code, "weight_output", shape->weight_stride[0]);
    kn_cuda_index(code, "weight_input", shape->weight_stride[1]);
}

/* Whether the weight can be read in aligned vectors of PACK input channels. */
static bool has_vectorized_weight(const kn_conv_shape *shape) {
    int64_t steps =
        shape->weight_offset | shape->weight_stride[0] | shape->input_channels / shape->groups;
    for (int axis = 0; axis < 3; axis++)
        if (shape->kernel_size[axis] > 1) steps |= shape->weight_stride[2 + axis];
    return shape->weight_stride[1] == 1 && steps % PACK == 0;
}

static product write_conv(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_conv_shape *shape = &kernel->conv;
    const bool has_whole_inputs = shape->input_channels / shape->groups % PACK == 0;
    const bool has_whole_outputs = shape->output_channels / shape->groups % PACK == 0;
    add_conv_arguments(code, shape);
    KN_EMIT(code, "%s", kn_cu_conv);
    if (kernel->kind == KN_KERNEL_CONV_FORWARD) {
        KN_EMIT(code, "%s", kn_cu_conv_forward);
        return (product){.a = {true, has_whole_inputs}, .b = {true, has_vectorized_weight(shape)}};
    }
    if (kernel->kind == KN_KERNEL_CONV_INPUT_GRADIENT) {
        KN_EMIT(code, "%s", kn_cu_conv_input_gradient);
        return (product){.a = {true, has_whole_outputs},
                         .b = {false, has_vectorized_weight(shape)}};
    }
    KN_EMIT(code, "%s", kn_cu_conv_weight_gradient);
    return (product){.a = {false, has_whole_outputs}, .b = {false, has_whole_inputs}};
}

/* Writes the epilogue as the function `finish`. It takes FINISHED vectors of results, a power of
 * two up to `packs`, and issues the loads for all of them first. */
static void write_epilogue(kn_cuda_code *code, int width, int packs) {
    const int affordable = kn_cuda_affordable_items(code->source.kernel, width);
    while (packs > affordable) packs /= 2;
    kn_cuda_section section = kn_cuda_whole_program(code->source.kernel, width);
    section.opening = "const Sum product = products[item].at[j];\n";
    const char *const each =
        "EACH(item, FINISHED) if (positions[item] != NOWHERE) {\nconst idx p = positions[item];\n";
    kn_cuda_define(code, "WIDTH", width);
    kn_cuda_define(code, "FINISHED", packs);
    KN_EMIT(code, "typedef PACK(Sum, WIDTH) Results;\n"
                  "DEVICE void finish(const Arguments *arguments, const idx *positions, const "
                  "Results *products) {\n");
    kn_cuda_write_uniforms(code);
    kn_cuda_declare_fetches(code, &section, packs);
    KN_EMIT(code, "%s", each);
    kn_cuda_write_fetches(code, &section);
    KN_EMIT(code, "}\n%s", each);
    kn_cuda_write_pack(code, &section);
    KN_EMIT(code, "}\n}\n");
}

static void write_direct(kn_cuda_code *code, const kn_gemm *gemm) {
    const int64_t count = code->source.kernel->count;
    kn_cuda_define(code, "HAS_BATCH_INSIDE", gemm->has_batch_inside);
    kn_cuda_index(code, "count", count);
    kn_cuda_divisor(code, "columns", gemm->n);
    kn_cuda_divisor(code, "middle", gemm->has_batch_inside ? gemm->batches : gemm->m);
    const int width = KN_MIN(kn_cuda_width(code, gemm->n), PACK);
    write_epilogue(code, width, 1);
    KN_EMIT(code, "%s", kn_cu_product_direct);
    code->blocks = (uint32_t)kn_ceil_div(count / width, KN_CUDA_THREADS);
}

static void define_operand(kn_cuda_code *code, const char *name, operand which) {
    kn_cuda_define(code, kn_term_of("%s_IS_DEEP", name).text, which.is_deep);
    kn_cuda_define(code, kn_term_of("%s_WIDTH", name).text, which.is_vectorized ? PACK : 1);
}

static void write_tiles(kn_cuda_code *code, const product *whole, kn_cuda_tiling tiling) {
    kn_cuda_define(code, "WARP_ROWS", tiling.warp_rows);
    kn_cuda_define(code, "WARP_COLUMNS", tiling.warp_columns);
    kn_cuda_define(code, "USES_TENSOR_CORES", whole->shape.uses_tensor_cores);
    kn_source_expand(&code->source.body, kn_cu_product_operand, NULL, "a", "ROWS", "m");
    kn_source_expand(&code->source.body, kn_cu_product_operand, NULL, "b", "COLUMNS", "n");
    KN_EMIT(code, "%s", kn_cu_product_tiled);
}

static void write_tiled(kn_cuda_code *code, const product *whole, kn_cuda_tiling tiling) {
    const kn_gemm *gemm = &whole->shape.gemm;
    const int64_t row_tiles = kn_ceil_div(gemm->m, tiling.rows);
    const int64_t column_tiles = kn_ceil_div(gemm->n, tiling.columns);
    const int64_t split_k = kn_ceil_div(gemm->k, tiling.depth * tiling.splits) * tiling.depth;
    const int area = tiling.rows * tiling.columns;
    code->blocks = (uint32_t)(gemm->batches * row_tiles * column_tiles);
    code->splits = (uint32_t)kn_ceil_div(gemm->k, split_k);
    if (code->splits > 1) {
        code->workspace_bytes = (size_t)code->blocks * code->splits * (size_t)area *
                                (whole->shape.is_f64 ? sizeof(double) : sizeof(float));
    }
    kn_cuda_define(code, "ROWS", tiling.rows);
    kn_cuda_define(code, "COLUMNS", tiling.columns);
    kn_cuda_define(code, "DEPTH", tiling.depth);
    kn_cuda_define(code, "IS_SPLIT", code->splits > 1);
    kn_cuda_index(code, "m", gemm->m);
    kn_cuda_index(code, "n", gemm->n);
    kn_cuda_index(code, "split_k", split_k);
    kn_cuda_index(code, "batch_step", gemm->batch_step);
    kn_cuda_index(code, "row_step", gemm->row_step);
    kn_cuda_divisor(code, "row_tiles", row_tiles);
    kn_cuda_divisor(code, "column_tiles", column_tiles);
    define_operand(code, "a", whole->a);
    define_operand(code, "b", whole->b);
    const int width = area >= PACK * KN_CUDA_THREADS && gemm->n % PACK == 0 ? PACK : 1;
    write_epilogue(code, width, KN_MAX(area / width / KN_CUDA_THREADS, 1));
    if (code->splits > 1) KN_EMIT(code, "%s%s", kn_cu_arrival, kn_cu_product_parts);
    code->runs_in_pairs = area >= LARGE_AREA;
    if (tiling.warp_rows)
        write_tiles(code, whole, tiling);
    else
        KN_EMIT(code, "%s", kn_cu_product_skinny);
}

void kn_cuda_write_product(kn_cuda_code *code, kn_cuda_code_options options) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_dtype dtype = kernel->product_dtype;
    product whole = kernel->kind == KN_KERNEL_MATMUL ? write_matmul(code) : write_conv(code);
    whole.shape.gemm = kn_gemm_of(kernel);
    const kn_gemm *gemm = &whole.shape.gemm;
    /* TF32 holds every f16 and bf16 exactly, so one instruction serves all three. */
    const bool rounds = dtype == KN_F32 && options.allows_tf32;
    whole.shape.uses_tensor_cores =
        code->target->architecture >= 80 && (rounds || kn_dtype_size(dtype) == 2);
    whole.shape.is_f64 = dtype == KN_F64;
    whole.shape.has_deep_operand = whole.a.is_deep || whole.b.is_deep;

    const kn_cuda_tiling tiling = kn_cuda_choose_tiling(&whole.shape, code->target, options.tiling);
    const bool narrows = rounds && whole.shape.uses_tensor_cores && tiling.warp_rows;
    kn_cuda_index(code, "k", gemm->k);
    KN_EMIT(code,
            "typedef %s Stored;\ntypedef %s Sum;\n#define WIDEN %s\n"
            "#define a_BUFFER args.b%d\n#define b_BUFFER args.b%d\n",
            kn_dtype_name(dtype), kn_dtype_name(kn_compute_dtype(dtype)),
            narrows ? "narrow_tf32" : kn_cuda_loader(dtype), gemm->a_buffer, gemm->b_buffer);
    if (tiling.rows)
        write_tiled(code, &whole, tiling);
    else
        write_direct(code, gemm);
}
