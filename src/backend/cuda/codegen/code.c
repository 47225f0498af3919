/* The spelling of scalar ops in CUDA C, and the argument struct, whose fields are laid out here as
 * NVRTC will lay them out. */
#include "backend/cuda/codegen/code.h"

#include "backend/codegen/scalar.h"

#define COMPARISONS                                                                                \
    [KN_OP_EQ] = "$0 == $1", [KN_OP_NE] = "$0 != $1", [KN_OP_LT] = "$0 < $1",                      \
    [KN_OP_LE] = "$0 <= $1", [KN_OP_SELECT] = "$0 ? $1 : $2"
#define BITWISE [KN_OP_AND] = "$0 & $1", [KN_OP_OR] = "$0 | $1", [KN_OP_XOR] = "$0 ^ $1"

static const kn_dialect cuda_c = {
    .field = "$T $0;\n",
    .value = "const $T $0 = $1;\n",
    .convert = "($T)($0)",
    .float_ops = {COMPARISONS,
                  [KN_OP_NEG] = "-$0",
                  [KN_OP_ABS] = "fabs($0)",
                  [KN_OP_SQRT] = "sqrt($0)",
                  [KN_OP_EXP] = "exp($0)",
                  [KN_OP_EXPM1] = "expm1($0)",
                  [KN_OP_LOG] = "log($0)",
                  [KN_OP_LOG1P] = "log1p($0)",
                  [KN_OP_SIN] = "sin($0)",
                  [KN_OP_COS] = "cos($0)",
                  [KN_OP_TANH] = "tanh($0)",
                  [KN_OP_FLOOR] = "floor($0)",
                  [KN_OP_ROUND] = "rint($0)",
                  [KN_OP_ADD] = "$0 + $1",
                  [KN_OP_SUB] = "$0 - $1",
                  [KN_OP_DIV] = "$0 / $1",
                  [KN_OP_FMOD] = "fmod($0, $1)",
                  [KN_OP_POW] = "pow($0, $1)",
                  [KN_OP_MAX] = "$0 > $1 || $0 != $0 ? $0 : $1",
                  [KN_OP_MIN] = "$0 < $1 || $0 != $0 ? $0 : $1",
                  [KN_OP_ATAN2] = "atan2($0, $1)"},
    .integer_ops = {COMPARISONS,
                    BITWISE, [KN_OP_MAX] = "GREATER($0, $1)", [KN_OP_MIN] = "LESSER($0, $1)"},
    .bool_ops = {COMPARISONS, BITWISE},
};

void kn_cuda_define(kn_cuda_code *code, const char *name, int64_t value) {
    kn_text_append(&code->definitions, "#define %s %lld\n", name, (long long)value);
}

static void push_word(kn_cuda_code *code, uint64_t value) {
    if (!KN_PUSH(code->source.words, (uint32_t)value)) code->source.is_out_of_memory = true;
}

void kn_cuda_pad_arguments(kn_cuda_code *code) {
    if (code->source.words.count % 2) push_word(code, 0);
}

/* Adds a field and its first value, where a C compiler would put them. */
static kn_term add_field(kn_cuda_code *code, const char *type, const char *name, bool is_wide,
                         int64_t value) {
    if (is_wide) kn_cuda_pad_arguments(code);
    const kn_term field =
        name ? kn_term_of("%s", name) : kn_term_of("w%zu", code->source.words.count);
    kn_text_append(&code->source.fields, "%s %s;\n", type, field.text);
    push_word(code, (uint64_t)value);
    if (is_wide) push_word(code, (uint64_t)value >> 32);
    return kn_term_of("args.%s", field.text);
}

kn_term kn_cuda_index(kn_cuda_code *code, const char *name, int64_t value) {
    return add_field(code, "idx", name, code->is_wide, value);
}

kn_term kn_cuda_wide(kn_cuda_code *code, const char *name, int64_t value) {
    return add_field(code, "u64", name, true, value);
}

kn_term kn_cuda_wide_parameter(kn_cuda_code *code, int parameter) {
    const kn_term low = kn_source_parameter(&code->source, parameter, KN_WORD_LOW);
    const kn_term high = kn_source_parameter(&code->source, parameter, KN_WORD_HIGH);
    return kn_term_of("wide(%s, %s)", low.text, high.text);
}

/* Division by a run-time constant as a multiply and a shift (Granlund and Montgomery), exact for
 * numbers below 2^31. */
kn_term kn_cuda_divisor(kn_cuda_code *code, const char *name, int64_t value) {
    const kn_term term = add_field(code, "Divisor", name, code->is_wide, value);
    if (code->is_wide) return term;
    const uint64_t size = (uint64_t)value;
    unsigned shift = 0;
    while ((1ULL << shift) < size) shift++;
    push_word(code, (((1ULL << shift) - size) << 32) / size + 1);
    push_word(code, shift);
    return term;
}

void kn_cuda_add_passes(kn_cuda_code *code, uint32_t passes) {
    code->passes = passes;
    code->pass_word = code->source.words.count;
    kn_source_named(&code->source, "pass", 0);
}

const char *kn_cuda_loader(kn_dtype dtype) {
    return dtype == KN_F16 ? "from_f16" : dtype == KN_BF16 ? "from_bf16" : "";
}

const char *kn_cuda_storer(kn_dtype dtype) {
    return dtype == KN_F16 ? "to_f16" : dtype == KN_BF16 ? "to_bf16" : "";
}

int kn_cuda_width(const kn_cuda_code *code, int64_t run) {
    const kn_kernel *kernel = code->source.kernel;
    /* A small kernel only waits for memory, and is done soonest with a thread for each position. */
    if (kernel->count < code->target->resident_threads / 4) return 1;
    size_t widest = 0;
    for (int i = 0; i < kernel->buffer_count; i++) {
        const kn_kernel_buffer *buffer = &kernel->buffers[i];
        if (buffer->count >= kernel->count) widest = KN_MAX(widest, kn_dtype_size(buffer->dtype));
    }
    int width = widest == 2 ? 8 : 4;
    while (run % width) width /= 2;
    return width;
}

kn_term kn_cuda_combination(kn_cuda_code *code, kn_op op, kn_dtype dtype) {
    kn_source aside = {.dialect = &cuda_c, .has_int64 = true};
    kn_write_op(&aside, op, dtype, "a", "b", NULL);
    const kn_term term = kn_term_of("%s", kn_text_string(&aside.body));
    code->source.is_out_of_memory |= aside.body.failed;
    kn_source_free(&aside);
    return term;
}

void kn_cuda_code_begin(kn_cuda_code *code, const kn_kernel *kernel, const kn_cuda_target *target,
                        bool is_wide) {
    *code = (kn_cuda_code){.source = {.dialect = &cuda_c, .kernel = kernel, .has_int64 = true},
                           .target = target,
                           .is_wide = is_wide,
                           .splits = 1,

                           .passes = 1,
                           .threads = KN_CUDA_THREADS};
    for (int i = 0; i < kernel->buffer_count; i++) {
        add_field(code, kn_term_of("%s *", kn_dtype_name(kernel->buffers[i].dtype)).text,
                  kn_term_of("b%d", i).text, true, 0);
    }
    if (kn_column_sum_count(kernel)) add_field(code, "f32 *", "column_sums", true, 0);
    code->pointer_count = (int)code->source.words.count / 2;
    code->has_workspace = kernel->kind != KN_KERNEL_MAP;
    if (code->has_workspace) {
        add_field(code, "char *", "workspace", true, 0);
        add_field(code, "u32 *", "counters", true, 0);
    }
}

void kn_cuda_write_column_sums(kn_cuda_code *code, int64_t parts) {
    code->column_parts = parts;
    kn_cuda_define(code, "COLUMN_SUMS", kn_column_sum_count(code->source.kernel));
    kn_cuda_index(code, "column_parts", parts);
    kn_cuda_index(code, "summed_columns", kn_summed_columns(code->source.kernel));
    KN_EMIT(code, "%s", kn_cu_column_sums);
}

void kn_cuda_code_free(kn_cuda_code *code) {
    kn_source_free(&code->source);
    kn_text_free(&code->text);
}
