/* Picks the writer for a kernel's kind, writes elementwise kernels itself, and assembles the final
 * text: definitions, cu/prelude.cu, the argument struct and the body. */
#include "backend/cuda/codegen/write.h"

#include "backend/cuda/codegen/product/product.h"
#include "backend/cuda/codegen/vectorized.h"
#include "kernel/custom.h"
#include "kernel/quantized.h"

#define USUAL_HEAD_BYTES 12288 /* of the definitions and the prelude */
#define USUAL_BODY_BYTES 32768

static void write_map(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    const int width = kn_cuda_width(code, kernel->count);
    kn_cuda_define(code, "WIDTH", width);
    kn_cuda_index(code, "count", kernel->count);
    KN_EMIT(code, "DEVICE void compute(const Arguments *arguments, idx p) {\n");
    kn_cuda_write_uniforms(code);
    const kn_cuda_section all = kn_cuda_whole_program(kernel, width);
    kn_cuda_write_section(code, &all, NULL);
    KN_EMIT(code, "}\n%s", kn_cu_map);
    code->blocks = (uint32_t)kn_ceil_div(kernel->count / width, KN_CUDA_THREADS);
}

bool kn_cuda_writes_claim(const kn_claim *claim) {
    if (claim->kind == KN_CLAIM_SORT || claim->kind == KN_CLAIM_SCAN) return true;
    if (claim->kind == KN_CLAIM_RESAMPLE) return kn_cuda_suits_resample(claim);
    if (kn_is_thin_quantized(claim, KN_FEW_QUANTIZED_ROWS)) return true;
    const kn_custom_kernels *kernels = claim->definition;
    return claim->kind == KN_CLAIM_CUSTOM && kernels->options.cuda && kn_custom_fits(claim, true);
}

static void write_claim(kn_cuda_code *code) {
    switch (code->source.kernel->claim->kind) {
    case KN_CLAIM_SORT: kn_cuda_write_sort(code); break;
    case KN_CLAIM_SCAN: kn_cuda_write_scan(code); break;
    case KN_CLAIM_RESAMPLE: kn_cuda_write_resample(code); break;
    case KN_CLAIM_QUANTIZED_PRODUCT: kn_cuda_write_quantized(code); break;
    default: kn_cuda_write_custom(code);
    }
}

static int64_t largest_count(const kn_kernel *kernel) {
    /* A sort pads its rows to as much as twice their length. */
    int64_t count = kernel->kind == KN_KERNEL_CLAIM ? 2 * kernel->count : kernel->count;
    for (int i = 0; i < kernel->buffer_count; i++) count = KN_MAX(count, kernel->buffers[i].count);
    if (kernel->kind == KN_KERNEL_MATMUL) count = KN_MAX(count, kernel->matmul.k);
    if (kernel->kind == KN_KERNEL_SCATTER) {
        const kn_scatter_shape *shape = &kernel->scatter;
        count = KN_MAX(count, shape->outer * shape->sources * shape->inner);
    }
    if (kn_is_conv(kernel)) {
        const kn_conv_shape *shape = &kernel->conv;
        for (int axis = 0; axis < 3; axis++) {
            count = KN_MAX(count, shape->output_size[axis] * shape->stride[axis] +
                                      shape->kernel_size[axis] * shape->dilation[axis]);
        }
        const int64_t line =
            shape->input_size[2] + shape->padding[2] + shape->kernel_size[2] * shape->dilation[2];
        count = KN_MAX(count, line * KN_MAX(shape->input_channels, shape->output_channels));
        const kn_gemm gemm = kn_cuda_gemm_of(kernel);
        count = KN_MAX(count, gemm.batches * gemm.m * gemm.n);
        const int64_t taps = shape->kernel_size[0] * shape->kernel_size[1] * shape->kernel_size[2];
        count = KN_MAX(count, taps * KN_MAX(shape->input_channels, shape->output_channels));
    }
    return count;
}

static void assemble(kn_cuda_code *code) {
    const kn_kernel *kernel = code->source.kernel;
    kn_text *text = &code->text;
    kn_cuda_define(code, "THREADS", code->threads);
    /* Told of any number of blocks, even 1, the compiler spends all the registers that it may. */
    kn_text_append(&code->definitions, "#define BOUNDS THREADS%s\n",
                   code->resident_blocks ? kn_term_of(", %d", code->resident_blocks).text : "");
    kn_cuda_define(code, "HAS_WIDE_ADDRESSES", code->is_wide);
    kn_text_reserve(text, USUAL_HEAD_BYTES + code->source.fields.length + code->source.body.length);
    kn_text_append(text, "%s%s", kn_text_string(&code->definitions), kn_cu_prelude);
    bool uses[KN_DTYPE_COUNT] = {0}, draws = false;
    for (int i = 0; i < kernel->instruction_count; i++) {
        uses[kernel->instructions[i].type] = true;
        draws |= kernel->instructions[i].op == KN_OP_RANDOM;
    }
    if (kernel->kind == KN_KERNEL_SCATTER)
        uses[kn_compute_dtype(kernel->buffers[kernel->scatter.destination_buffer].dtype)] = true;
    if (kernel->kind == KN_KERNEL_CLAIM) uses[kernel->claim->tensors->dtype] = true;
    if (uses[KN_I32]) kn_source_expand(text, kn_cu_integer, "i32", "32", "u32", NULL);
    if (uses[KN_U32]) kn_source_expand(text, kn_cu_integer, "u32", "32", "u32", NULL);
    if (uses[KN_I64]) kn_source_expand(text, kn_cu_integer, "i64", "64", "u64", NULL);
    if (uses[KN_U64]) kn_source_expand(text, kn_cu_integer, "u64", "64", "u64", NULL);
    kn_text_append(text, "%stypedef struct {\n%s} Arguments;\n%s", draws ? kn_cu_philox : "",
                   kn_text_string(&code->source.fields), kn_text_string(&code->source.body));
    code->source.is_out_of_memory |= text->failed || code->definitions.failed;
}

kn_status kn_cuda_write(kn_cuda_code *code, const kn_kernel *kernel, const kn_cuda_target *target,
                        kn_cuda_code_options options) {
    kn_cuda_code_begin(code, kernel, target, largest_count(kernel) > target->max_narrow_count);
    kn_text_reserve(&code->source.body, USUAL_BODY_BYTES);
    switch (kernel->kind) {
    case KN_KERNEL_CLAIM: write_claim(code); break;
    case KN_KERNEL_MAP: write_map(code); break;
    case KN_KERNEL_REDUCE:
    case KN_KERNEL_ROW: kn_cuda_write_reduction(code); break;
    case KN_KERNEL_SCATTER: kn_cuda_write_scatter(code); break;
    default: kn_cuda_write_product(code, options);
    }
    kn_cuda_pad_arguments(code);
    assemble(code);
    const kn_status status = kn_source_status(&code->source);
    code->source.kernel = NULL;
    kn_text_free(&code->definitions);
    kn_text_free(&code->source.fields);
    kn_text_free(&code->source.body);
    return status;
}
