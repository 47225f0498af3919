/* WGSL's spelling of scalar ops, the shaders of elementwise and reduction kernels, and the assembly
 * of any shader from its bindings, generated code and templates of wgsl/. */
#include "backend/webgpu/shader.h"

#include "backend/codegen/reduction.h"
#include "backend/codegen/scalar.h"
#include "base/error.h"

#define SHORT_PROGRAM 48 /* instructions; a longer one has enough loads of its own in flight */
#define USUAL_BODY_BYTES 32768
#define USUAL_BINDINGS_BYTES 4096

#define BITWISE [KN_OP_AND] = "$0 & $1", [KN_OP_OR] = "$0 | $1"
#define EQUALITY [KN_OP_EQ] = "$0 == $1", [KN_OP_NE] = "$0 != $1"
#define SELECTION [KN_OP_SELECT] = "select($2, $1, $0)"

static const kn_dialect wgsl = {
    .field = "$0: $T,\n",
    .value = "let $0: $T = $1;\n",
    .variable = "var $0: $T = $1;\n",
    .function = "fn $0(p: u32) -> $T {\n",
    .convert = "$T($0)",
    .float_ops = {SELECTION, [KN_OP_FLOOR] = "floor($0)", [KN_OP_ROUND] = "round($0)"},
    .integer_ops =
        {BITWISE, EQUALITY,
         SELECTION, [KN_OP_ADD] = "$0 + $1", [KN_OP_MUL] = "$0 * $1", [KN_OP_SUB] = "$0 - $1",
         [KN_OP_XOR] = "$0 ^ $1", [KN_OP_LT] = "$0 < $1", [KN_OP_LE] = "$0 <= $1"},
    .bool_ops = {BITWISE, EQUALITY, SELECTION, [KN_OP_XOR] = "$0 != $1"},
};

void kn_shader_prelude(kn_text *text, const kn_shader_target *target) {
    if (target->has_f16) kn_text_append(text, "enable f16;\n");
    /* The software driver divides exactly, and lacks the fused multiply-add that refining needs. */
    kn_text_append(text, "const REFINES_ESTIMATES = %s;\n%s%s",
                   target->is_software ? "false" : "true", kn_wgsl_words, kn_wgsl_float);
    kn_source_expand(text, kn_wgsl_integer, "i32", "32", "true", NULL);
    kn_source_expand(text, kn_wgsl_integer, "u32", "32", "false", NULL);
    kn_text_append(text, "%s", target->has_int64 ? kn_wgsl_int64 : kn_wgsl_without_int64);
    if (!target->has_int64) return;
    kn_source_expand(text, kn_wgsl_integer, "i64", "64", "true", NULL);
    kn_source_expand(text, kn_wgsl_integer, "u64", "64", "false", NULL);
}

static const char *element_type(const kn_source *source, int buffer) {
    const kn_dtype dtype = source->kernel->buffers[buffer].dtype;
    if (dtype == KN_F16 && source->converts_f16) return "f16";
    return kn_dtype_name(dtype == KN_BOOL ? KN_U32 : kn_source_dtype(source, dtype));
}

void kn_shader_add_stage(kn_shader *shader, int64_t groups, double work) {
    if (!KN_PUSH(shader->stages, ((kn_shader_stage){groups, work})))
        shader->source.is_out_of_memory = true;
}

void kn_shader_constant(kn_shader *shader, const char *name, int64_t value) {
    kn_text_append(&shader->source.functions, "const %s = %lldu;\n", name, (long long)value);
}

void kn_shader_flag(kn_shader *shader, const char *name, bool value) {
    kn_text_append(&shader->source.functions, "const %s = %s;\n", name, value ? "true" : "false");
}

void kn_shader_write_buffer(kn_shader *shader, const char *name, int buffer) {
    kn_source *source = &shader->source;
    const kn_dtype dtype = source->kernel->buffers[buffer].dtype;
    const char *type = kn_dtype_name(dtype == KN_BOOL ? KN_U32 : kn_source_dtype(source, dtype));
    const kn_term element = kn_term_of("b%d[address]", buffer);
    kn_source_expand(&source->functions, "fn read_$0(address: u32) -> $T { return $T($1); }\n",
                     type, name, element.text, NULL);
    if (!source->kernel->buffers[buffer].is_written) return;
    const kn_term value = kn_compute_dtype(dtype) == dtype
                              ? kn_term_of("value")
                              : kn_term_of("%s(narrow_%s(value))", element_type(source, buffer),
                                           kn_dtype_name(dtype));
    kn_source_expand(&source->functions, "fn write_$0(address: u32, value: $T) { $1 = $2; }\n",
                     type, name, element.text, value.text);
}

int kn_shader_items(const kn_kernel *kernel, const kn_shader_target *target) {
    return !target->unrolls ? 1 : kernel->instruction_count <= SHORT_PROGRAM ? 4 : 2;
}

/* Appends the pattern for each value that is stored, with its name as $0. */
static void for_stored_values(kn_source *source, const char *pattern) {
    const kn_kernel *kernel = source->kernel;
    bool is_listed[KN_MAX_INSTRUCTIONS] = {0};
    for (int i = 0; i < kernel->store_count; i++) {
        const int value = kernel->stores[i].value;
        if (is_listed[value]) continue;
        is_listed[value] = true;
        const kn_dtype type = kn_source_dtype(source, kernel->instructions[value].type);
        kn_source_expand(&source->body, pattern, kn_dtype_name(type), kn_term_of("v%d", value).text,
                         NULL, NULL);
    }
}

void kn_shader_write_elementwise(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    kn_source_named(source, "count", source->kernel->count);
    kn_shader_constant(shader, "ITEMS", kn_shader_items(source->kernel, target));
    kn_text_append(&source->body, "struct Results {\n");
    for_stored_values(source, "$0: $T,\n");
    kn_text_append(&source->body, "}\nfn compute(p: u32, product: f32) -> Results {\n");
    for (int i = 0; i < source->kernel->instruction_count; i++)
        kn_write_instruction(source, i, "p");
    kn_text_append(&source->body, "return Results(");
    for_stored_values(source, "$0, ");
    kn_text_append(&source->body, ");\n}\nfn store(p: u32, results: Results) {\n");
    for_stored_values(source, "let $0 = results.$0;\n");
    kn_write_stores(source, KN_LEVEL_FULL, "p");
    kn_text_append(&source->body, "}\n%s", kn_wgsl_elementwise);
}

static void write_map(kn_shader *shader, const kn_shader_target *target) {
    const kn_kernel *kernel = shader->source.kernel;
    const int64_t items = kn_shader_items(kernel, target);
    kn_shader_write_elementwise(shader, target);
    kn_shader_constant(shader, "THREADS", KN_SHADER_THREADS);
    kn_text_append(&shader->source.body, "%s", kn_wgsl_map);
    kn_shader_add_stage(shader, kn_ceil_div(kernel->count, items * KN_SHADER_THREADS),
                        kn_shader_scalar_work(kernel));
}

static void write_reduction(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const kn_reduction_plan plan =
        kn_plan_reduction(source, target->busy_threads, target->coalesced_threads);
    kn_text_append(&source->body, "const THREADS = %du;\nfn compute(lane: Lane) {\n",
                   KN_REDUCTION_THREADS);
    kn_write_reduction(source, kn_shader_items(source->kernel, target));
    kn_text_append(&source->body, "}\n%s%s", kn_wgsl_reduce,
                   source->kernel->kind == KN_KERNEL_REDUCE ? kn_wgsl_reduce_parts : "");
    kn_shader_add_stage(shader, plan.groups * plan.chunks, kn_shader_scalar_work(source->kernel));
    if (plan.chunks > 1) {
        kn_shader_add_stage(shader, plan.groups,
                            KN_ACCESS_WORK * (double)plan.workspace_bytes / sizeof(float));
    }
    if (source->kernel->kind == KN_KERNEL_REDUCE) shader->workspace_type = "wide";
    shader->workspace_bytes = plan.workspace_bytes;
}

bool kn_shader_claims(const kn_claim *claim, const kn_shader_target *target) {
    const bool has_workspace =
        claim->kind == KN_CLAIM_SORT || claim->kind == KN_CLAIM_ATTENTION_GRADIENT;
    if (claim->input_count + claim->output_count + has_workspace > target->max_bindings)
        return false;
    switch (claim->kind) {
    case KN_CLAIM_SORT: return kn_shader_claims_sort(claim, target);
    case KN_CLAIM_ATTENTION:
    case KN_CLAIM_ATTENTION_GRADIENT: return kn_shader_claims_attention(claim, target);
    default: return kn_shader_claims_custom(claim) || kn_shader_claims_quantized(claim);
    }
}

static void write_claim(kn_shader *shader, const kn_shader_target *target) {
    switch (shader->source.kernel->claim->kind) {
    case KN_CLAIM_SORT: kn_shader_write_sort(shader, target); break;
    case KN_CLAIM_CUSTOM: kn_shader_write_custom(shader); break;
    case KN_CLAIM_QUANTIZED_PRODUCT: kn_shader_write_quantized(shader); break;
    default: kn_shader_write_attention(shader, target);
    }
}

/* Every buffer is read_write: slots share regions, and wgpu refuses to bind one region both ways.
 */
static void declare_buffer(kn_text *text, int number, const char *name, const char *type) {
    kn_text_append(text, "@group(0) @binding(%d) var<storage, read_write> %s: array<%s>;\n",
                   number + 1, name, type);
}

static void assemble(kn_shader *shader) {
    const kn_source *source = &shader->source;
    const kn_kernel *kernel = source->kernel;
    kn_text *text = &shader->text;
    kn_text_reserve(text, source->fields.length + source->functions.length + source->body.length +
                              USUAL_BINDINGS_BYTES);
    kn_text_append(text,
                   "struct Arguments {\n%s}\n@group(0) @binding(0) var<uniform> args: Arguments;\n",
                   kn_text_string(&source->fields));
    for (int i = 0; i < kernel->buffer_count; i++)
        declare_buffer(text, i, kn_term_of("b%d", i).text, element_type(source, i));
    if (shader->workspace_type)
        declare_buffer(text, kernel->buffer_count, "workspace", shader->workspace_type);
    kn_text_append(text, "%s%s", kn_text_string(&source->functions), kn_text_string(&source->body));
}

static bool uses_f64(const kn_kernel *kernel) {
    for (int i = 0; i < kernel->buffer_count; i++)
        if (kernel->buffers[i].dtype == KN_F64) return true;
    for (int i = 0; i < kernel->instruction_count; i++)
        if (kernel->instructions[i].type == KN_F64) return true;
    return false;
}

kn_status kn_shader_write(kn_shader *shader, const kn_kernel *kernel,
                          const kn_shader_target *target) {
    *shader = (kn_shader){
        .source = {.dialect = &wgsl,
                   .kernel = kernel,
                   .has_int64 = target->has_int64,
                   .converts_f16 = target->has_f16},
    };
    if (uses_f64(kernel)) {
        return kn_fail(KN_ERROR_UNSUPPORTED, "WebGPU has no f64; cast to f32, or use the CPU");
    }
    kn_text_reserve(&shader->source.body, USUAL_BODY_BYTES);
    kn_source_named(&shader->source, "stage", 0);
    kn_source_named(&shader->source, "first_group", 0);
    kn_source_named(&shader->source, "zero", 0);
    switch (kernel->kind) {
    case KN_KERNEL_MAP: write_map(shader, target); break;
    case KN_KERNEL_REDUCE:
    case KN_KERNEL_ROW: write_reduction(shader, target); break;
    case KN_KERNEL_SCATTER: kn_shader_write_scatter(shader, target); break;
    case KN_KERNEL_CLAIM: write_claim(shader, target); break;
    default: KN_TRY(kn_shader_write_product(shader, target));
    }
    if (shader->workspace_bytes > target->max_workspace_bytes) {
        return kn_fail(KN_ERROR_UNSUPPORTED,
                       "a %s kernel needs %zu bytes for partial sums, more than one binding of "
                       "this device holds; split the work into smaller tensors",
                       kn_kernel_kinds[kernel->kind].name, shader->workspace_bytes);
    }
    assemble(shader);
    shader->source.is_out_of_memory |= shader->text.failed;
    return kn_source_status(&shader->source);
}

void kn_shader_free(kn_shader *shader) {
    kn_source_free(&shader->source);
    kn_text_free(&shader->text);
    kn_free(shader->stages.items);
}
