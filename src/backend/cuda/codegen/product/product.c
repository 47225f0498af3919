/* Writes matmuls and convolutions as GEMMs with a fused epilogue. Each kind supplies a_address and
 * b_address, from a batch, a line (a row of A or a column of B) and an index along K;
 * cu/product_*.cu do the rest. */
#include "backend/cuda/codegen/product/product.h"

#include "backend/cuda/codegen/vectorized.h"

#include <stdlib.h>

#define PACK 4
#define MOST_FINISHED 4
#define LARGE_AREA 4096

static kn_cuda_operand write_matrix(kn_cuda_code *code, const char *name, const kn_matrix *matrix,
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
    int width = kn_cuda_common_width((is_deep ? k : lines) | across |
                                         (has_one_batch ? 0 : batch->stride[batch->rank - 1]),
                                     KN_CUDA_WIDEST_PACK);
    while (width > 1 && !kn_cuda_is_aligned(batch, width)) width /= 2;
    /* A group's terms, or its rows, start anywhere. */
    const kn_grouping grouped = code->source.kernel->matmul.grouped;
    const bool is_cut =
        is_deep ? grouped == KN_GROUPED_TERMS : grouped == KN_GROUPED_ROWS && has_rows_as_lines;
    return (kn_cuda_operand){is_deep, along == 1 && !is_cut ? width : 1};
}

/* For the kernels that widen their operands in registers. */
static int fetched_width(kn_cuda_operand operand) {
    return operand.width >= PACK ? PACK : 1;
}

static void write_matmul(kn_cuda_code *code, kn_cuda_product *product) {
    const kn_matmul_shape *shape = &code->source.kernel->matmul;
    product->a = write_matrix(code, "a", &shape->a, shape->m, true);
    product->b = write_matrix(code, "b", &shape->b, shape->n, false);
    product->streamed_terms = product->b.is_deep ? fetched_width(product->b) : 1;
    product->streamed_columns = product->b.is_deep ? 1 : fetched_width(product->b);
    product->needs_tiles = shape->grouped || kn_column_sum_count(code->source.kernel);
    if (!shape->grouped) return;
    KN_EMIT(code, "#define GROUP_ENDS args.b%d\n", shape->ends_buffer);
    kn_cuda_index(code, "groups", shape->batches);
    if (shape->grouped == KN_GROUPED_ROWS) {
        product->row_groups = shape->batches;
        product->gemm.batches = 1;
        product->gemm.batch_step = 0;
    } else {
        product->gemm.k = kn_ceil_div(shape->k, shape->batches); /* on average */
    }
}

static void write_positions(kn_cuda_code *code, const kn_gemm *gemm) {
    KN_EMIT(code,
            "DEVICE idx position_of(const Arguments *arguments, idx batch, idx m, idx n) {\n"
            "return batch * %s + m * %s + n;\n}\n",
            kn_cuda_index(code, "batch_step", gemm->batch_step).text,
            kn_cuda_index(code, "row_step", gemm->row_step).text);
}

void kn_cuda_write_epilogue(kn_cuda_code *code, int width, int packs) {
    const kn_kernel *kernel = code->source.kernel;
    const bool sums_columns = kn_column_sum_count(kernel) > 0;
    const kn_gemm gemm = kn_gemm_of(kernel);
    if (packs > 1) kn_cuda_mark_hoisted(code, kernel->count / gemm.row_step, gemm.row_step);
    /* With no load to wait for, more at once would only crowd the instruction cache. */
    bool fetches = kernel->kind != KN_KERNEL_MATMUL || code->splits > 1;
    for (int i = 0; i < kernel->instruction_count; i++)
        fetches |= kn_ops[kernel->instructions[i].op].has_access && !code->is_hoisted[i];
    const int affordable = fetches ? kn_cuda_affordable_items(code, width, MOST_FINISHED) : 1;
    while (packs > affordable) packs /= 2;
    kn_cuda_section section = kn_cuda_whole_program(kernel, width);
    section.opening = "const Sum product = products[item].at[j];\n";
    const char *const each =
        "EACH(item, FINISHED) if (positions[item] != NOWHERE) {\nconst idx p = positions[item];\n";
    kn_cuda_define(code, "WIDTH", width);
    kn_cuda_define(code, "FINISHED", packs);
    KN_EMIT(code,
            "typedef PACK(Sum, WIDTH) Results;\n#define COLUMN_SUM(number) column_sums[number]\n"
            "DEVICE void finish(const Arguments *arguments, const idx *positions, const "
            "Results *products%s) {\nidx any = NOWHERE;\n"
            "EACH(item, FINISHED) any = LESSER(any, positions[item]);\n"
            "if (any == NOWHERE) return;\n",
            sums_columns ? ", ColumnSums *column_sums" : "");
    kn_cuda_write_uniforms(code);
    kn_cuda_write_hoisted(code, width, "any");
    kn_cuda_declare_fetches(code, &section, packs);
    KN_EMIT(code, "%s", each);
    kn_cuda_write_fetches(code, &section);
    KN_EMIT(code, "}\n%s", each);
    kn_cuda_write_pack(code, &section);
    KN_EMIT(code, "}\n}\n");
}

static void write_direct(kn_cuda_code *code, const kn_cuda_product *product) {
    const kn_gemm *gemm = &product->gemm;
    const int64_t count = gemm->batches * gemm->m * gemm->n;
    kn_cuda_define(code, "HAS_BATCH_INSIDE", gemm->has_batch_inside);
    kn_cuda_index(code, "count", count);
    kn_cuda_divisor(code, "columns", gemm->n);
    kn_cuda_divisor(code, "middle", gemm->has_batch_inside ? gemm->batches : gemm->m);
    const int width = KN_MIN(kn_cuda_width(code, product->result_width), PACK);
    kn_cuda_write_epilogue(code, width, 1);
    KN_EMIT(code, "%s", kn_cu_product_direct);
    code->blocks = (uint32_t)kn_ceil_div(count / width, KN_CUDA_THREADS);
}

static void define_operand(kn_cuda_code *code, const char *name, kn_cuda_operand operand) {
    kn_cuda_define(code, kn_term_of("%s_IS_DEEP", name).text, operand.is_deep);
    kn_cuda_define(code, kn_term_of("%s_WIDTH", name).text, fetched_width(operand));
}

/* One wgmma instruction names each of a thread's sums. */
static void write_group_product(kn_cuda_code *code, int columns) {
    const int sums = columns / 2;
    KN_EMIT(code, "#define SUM_OPERANDS ");
    for (int i = 0; i < sums; i++) KN_EMIT(code, "%s\"+f\"(sums[%d])", i ? ", " : "", i);
    KN_EMIT(code,
            "\n#define GROUP_PRODUCT \"{.reg .pred adds; setp.eq.u32 adds, 1, 1; "
            "wgmma.mma_async.sync.aligned.m64n%dk16.f32.\" HALF \".\" HALF \" {",
            columns);
    for (int i = 0; i < sums; i++) KN_EMIT(code, "%s%%%d", i ? ", " : "", i);
    KN_EMIT(code, "}, %%%d, %%%d, adds, 1, 1, %%%d, %%%d;}\"\n", sums, sums + 1, sums + 2,
            sums + 3);
}

static void write_pipeline(kn_cuda_code *code, kn_cuda_tiling tiling) {
    code->shared_bytes = (uint32_t)kn_cuda_ring_bytes(tiling);
    kn_cuda_define(code, "SHARED_BYTES", code->shared_bytes);
    kn_cuda_define(code, "STAGES", tiling.stages);
    kn_cuda_define(code, "USES_WGMMA", code->target->has_wgmma);
    KN_EMIT(code, "#define HALF \"%s\"\n", kn_dtype_name(code->source.kernel->product_dtype));
    if (code->target->has_wgmma) write_group_product(code, tiling.columns);
    KN_EMIT(code, "%s", kn_cu_tensor_cores);
}

static void write_tiles(kn_cuda_code *code, const kn_cuda_product *product, kn_cuda_tiling tiling) {
    kn_cuda_define(code, "WARP_ROWS", tiling.warp_rows);
    kn_cuda_define(code, "WARP_COLUMNS", tiling.warp_columns);
    kn_cuda_define(code, "USES_TENSOR_CORES", product->uses_tensor_cores);
    KN_EMIT(code, "%s", kn_cu_product_tile);
    if (tiling.stages) write_pipeline(code, tiling);
    const char *operand = tiling.stages ? kn_cu_product_swizzled : kn_cu_product_operand;
    kn_source_expand(&code->source.body, operand, NULL, "a", "ROWS", "row");
    kn_source_expand(&code->source.body, operand, NULL, "b", "COLUMNS", "column");
    KN_EMIT(code, "%s", tiling.stages ? kn_cu_product_pipelined : kn_cu_product_tiled);
}

static void write_tiled(kn_cuda_code *code, const kn_cuda_product *product, kn_cuda_tiling tiling) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_gemm *gemm = &product->gemm;
    const kn_grouping grouped = product->needs_tiles ? kernel->matmul.grouped : KN_UNGROUPED;
    const int64_t row_tiles = kn_cuda_row_tiles(product, tiling.rows);
    const int64_t column_tiles = kn_ceil_div(gemm->n, tiling.columns);
    const int64_t split_k = kn_ceil_div(gemm->k, tiling.depth * tiling.splits) * tiling.depth;
    const int area = tiling.rows * tiling.columns;
    code->blocks = (uint32_t)(gemm->batches * row_tiles * column_tiles);
    code->splits = (uint32_t)kn_ceil_div(gemm->k, split_k);
    if (code->splits > 1) {
        code->workspace_bytes = (size_t)code->blocks * code->splits * (size_t)area *
                                KN_MAX(product->element_bytes, sizeof(float));
    }
    kn_cuda_define(code, "ROWS", tiling.rows);
    kn_cuda_define(code, "COLUMNS", tiling.columns);
    kn_cuda_define(code, "DEPTH", tiling.depth);
    kn_cuda_define(code, "IS_SPLIT", code->splits > 1);
    kn_cuda_define(code, "GROUPS_ROWS", grouped == KN_GROUPED_ROWS);
    kn_cuda_define(code, "GROUPS_TERMS", grouped == KN_GROUPED_TERMS);
    kn_cuda_index(code, "m", gemm->m);
    kn_cuda_index(code, "n", gemm->n);
    kn_cuda_index(code, "split_k", split_k);
    kn_cuda_divisor(code, "row_tiles", row_tiles);
    kn_cuda_divisor(code, "column_tiles", column_tiles);
    define_operand(code, "a", product->a);
    define_operand(code, "b", product->b);
    const bool fills_packs = area >= PACK * KN_CUDA_THREADS && product->result_width >= PACK;
    const int width = tiling.stages ? product->result_width : fills_packs ? PACK : 1;
    if (kn_column_sum_count(kernel)) kn_cuda_write_column_sums(code, row_tiles);
    kn_cuda_write_epilogue(code, width, KN_MAX(area / width / KN_CUDA_THREADS, 1));
    if (code->splits > 1) KN_EMIT(code, "%s%s", kn_cu_arrival, kn_cu_product_parts);
    if (area >= LARGE_AREA)
        code->resident_blocks = tiling.stages && tiling.columns < tiling.rows ? 3 : 2;
    if (tiling.warp_rows)
        write_tiles(code, product, tiling);
    else
        KN_EMIT(code, "%s", kn_cu_product_skinny);
}

static void write_types(kn_cuda_code *code, const kn_gemm *gemm, bool rounds) {
    const kn_dtype dtype = code->source.kernel->product_dtype;
    KN_EMIT(code,
            "typedef %s Stored;\ntypedef %s Sum;\n#define WIDEN %s\n"
            "#define a_BUFFER args.b%d\n#define b_BUFFER args.b%d\n",
            kn_dtype_name(dtype), kn_dtype_name(kn_compute_dtype(dtype)),
            rounds ? "narrow_tf32" : kn_cuda_loader(dtype), gemm->a_buffer, gemm->b_buffer);
}

void kn_cuda_write_product(kn_cuda_code *code, kn_cuda_code_options options) {
    const kn_kernel *kernel = code->source.kernel;
    const kn_dtype dtype = kernel->product_dtype;
    kn_cuda_product product = {.gemm = kn_cuda_gemm_of(kernel),
                               .element_bytes = kn_dtype_size(dtype)};
    if (kn_cuda_has_narrow_groups(kernel) && options.tiling-- == 0) {
        write_types(code, &product.gemm, false);
        kn_cuda_write_narrow_conv(code);
        return;
    }
    kn_cuda_index(code, "k", product.gemm.k);
    product.result_width = kn_cuda_common_width(product.gemm.n, KN_CUDA_WIDEST_PACK);
    (kernel->kind == KN_KERNEL_MATMUL ? write_matmul : kn_cuda_write_conv_operands)(code, &product);
    if (kernel->kind != KN_KERNEL_CONV_INPUT_GRADIENT) write_positions(code, &product.gemm);
    /* TF32 holds every f16 and bf16 exactly, so it serves those that cannot be pipelined. */
    const bool rounds = dtype == KN_F32 && options.allows_tf32;
    product.uses_tensor_cores =
        code->target->architecture >= 80 && (rounds || product.element_bytes == 2);
    const kn_cuda_tiling tiling = kn_cuda_choose_tiling(&product, code->target, options.tiling);
    write_types(code, &product.gemm, rounds && product.uses_tensor_cores && tiling.warp_rows);
    if (tiling.rows)
        write_tiled(code, &product, tiling);
    else
        write_direct(code, &product);
}
