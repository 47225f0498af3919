/* WGSL's spelling of scalar ops, the shaders of elementwise, reduction and scatter kernels, and the
 * assembly of any shader from its bindings, generated code and a template of wgsl/. */
#include "backend/webgpu/shader.h"

#include "backend/codegen/reduction.h"
#include "backend/codegen/scalar.h"
#include "base/error.h"

/* Keeps one launch of a scatter short enough for drivers that end long ones. */
#define SCATTER_STAGE_SOURCES 16384

#define SHORT_PROGRAM 48 /* instructions; a longer one has enough loads of its own in flight */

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

bool kn_shader_has_workspace(kn_kernel_kind kind) {
    return kind != KN_KERNEL_MAP && kind != KN_KERNEL_ROW && kind != KN_KERNEL_SCATTER &&
           kind != KN_KERNEL_CLAIM;
}

void kn_shader_prelude(kn_text *text, const kn_shader_target *target) {
    /* The software driver divides exactly, and lacks the fused multiply-add that refining needs. */
    kn_text_append(text, "const REFINES_ESTIMATES = %s;\n%s%s",
                   target->is_software ? "false" : "true", kn_wgsl_words, kn_wgsl_float);
    kn_source_expand(text, kn_wgsl_integer, "i32", "32", "true", NULL);
    kn_source_expand(text, kn_wgsl_integer, "u32", "32", "false", NULL);
    if (!target->has_int64) return;
    kn_text_append(text, "%s", kn_wgsl_int64);
    kn_source_expand(text, kn_wgsl_integer, "i64", "64", "true", NULL);
    kn_source_expand(text, kn_wgsl_integer, "u64", "64", "false", NULL);
}

static const char *element_type(const kn_source *source, int buffer) {
    const kn_dtype dtype = source->kernel->buffers[buffer].dtype;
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

int kn_shader_write_elementwise(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const int length = source->kernel->instruction_count;
    const int items = !target->unrolls ? 1 : length <= SHORT_PROGRAM ? 4 : 2;
    kn_source_named(source, "count", source->kernel->count);
    kn_shader_constant(shader, "ITEMS", items);
    kn_text_append(&source->body, "struct Results {\n");
    for_stored_values(source, "$0: $T,\n");
    kn_text_append(&source->body, "}\nfn compute(p: u32, product: f32) -> Results {\n");
    for (int i = 0; i < length; i++) kn_write_instruction(source, i, "p");
    kn_text_append(&source->body, "return Results(");
    for_stored_values(source, "$0, ");
    kn_text_append(&source->body, ");\n}\nfn store(p: u32, results: Results) {\n");
    for_stored_values(source, "let $0 = results.$0;\n");
    kn_write_stores(source, KN_LEVEL_FULL, "p");
    kn_text_append(&source->body, "}\n%s", kn_wgsl_elementwise);
    return items;
}

static void write_map(kn_shader *shader, const kn_shader_target *target) {
    const kn_kernel *kernel = shader->source.kernel;
    const int64_t items = kn_shader_write_elementwise(shader, target);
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
    kn_write_reduction(source);
    kn_text_append(&source->body, "}\n%s%s", kn_wgsl_reduce,
                   source->kernel->kind == KN_KERNEL_REDUCE ? kn_wgsl_reduce_parts : "");
    kn_shader_add_stage(shader, plan.groups * plan.chunks, kn_shader_scalar_work(source->kernel));
    if (plan.chunks > 1) {
        kn_shader_add_stage(shader, plan.groups,
                            KN_ACCESS_WORK * (double)plan.workspace_bytes / sizeof(float));
    }
    shader->workspace_bytes = plan.workspace_bytes;
}

static void write_scatter_functions(kn_source *source) {
    const kn_scatter_shape *shape = &source->kernel->scatter;
    kn_write_access(source, "base_address", &shape->base);
    kn_write_access(source, "index_address", &shape->index);
    kn_write_access(source, "source_address", &shape->source);
    kn_text_append(&source->body, "fn copy_base(p: u32) { b%d[p] = b%d[base_address(p)]; }\n",
                   shape->destination_buffer, shape->base_buffer);
    kn_text_append(&source->body,
                   "fn index_at(p: u32) -> u32 {\n"
                   "return clamp_index_%s(b%d[index_address(p)], args.extent - 1u);\n}\n",
                   element_type(source, shape->index_buffer), shape->index_buffer);
    const kn_term old = kn_term_of("b%d[address]", shape->destination_buffer);
    const kn_term value = kn_term_of("b%d[source_address(p)]", shape->source_buffer);
    const kn_dtype dtype = source->kernel->buffers[shape->destination_buffer].dtype;
    kn_text_append(&source->body, "fn apply(address: u32, p: u32) { %s = ", old.text);
    if (kn_compute_dtype(dtype) != dtype) {
        kn_text_append(&source->body, "narrow_%s", kn_dtype_name(dtype));
    }
    kn_text_append(&source->body, "(");
    if (shape->combine == KN_OP_SELECT) {
        kn_text_append(&source->body, "%s", value.text);
    } else {
        kn_write_op(source, shape->combine, dtype, old.text, value.text, NULL);
    }
    kn_text_append(&source->body, "); }\n");
}

static void write_scatter(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const kn_scatter_shape *shape = &source->kernel->scatter;
    const int64_t lanes = shape->outer * shape->inner;
    const int64_t segment_extent =
        kn_ceil_div(shape->extent, KN_MAX(target->busy_threads / lanes, 1));
    const int64_t segments = kn_ceil_div(shape->extent, segment_extent);
    const int64_t copied =
        shape->base_buffer == shape->destination_buffer ? 0 : lanes * shape->extent;
    kn_source_named(source, "count", copied);
    kn_source_named(source, "extent", shape->extent);
    kn_source_named(source, "inner", shape->inner);
    kn_source_named(source, "sources", shape->sources);
    kn_source_named(source, "stage_sources", SCATTER_STAGE_SOURCES);
    kn_source_named(source, "segments", segments);
    kn_source_named(source, "segment_extent", segment_extent);
    kn_source_named(source, "owners", lanes * segments);
    write_scatter_functions(source);
    kn_text_append(&source->body, "const THREADS = %du;\n%s", KN_SHADER_THREADS, kn_wgsl_scatter);
    kn_shader_add_stage(shader, KN_MAX(kn_ceil_div(copied, KN_SHADER_THREADS), 1),
                        2 * KN_ACCESS_WORK * (double)copied);
    for (int64_t first = 0; first < shape->sources; first += SCATTER_STAGE_SOURCES) {
        kn_shader_add_stage(shader, kn_ceil_div(lanes * segments, KN_SHADER_THREADS),
                            KN_ACCESS_WORK * (double)(lanes * segments) *
                                (double)KN_MIN(shape->sources, SCATTER_STAGE_SOURCES));
    }
}

bool kn_shader_claims(void *device, const kn_claim *claim) {
    (void)device;
    return kn_shader_claims_custom(claim) || kn_shader_claims_quantized(claim);
}

static void write_claim(kn_shader *shader) {
    if (shader->source.kernel->claim->kind == KN_CLAIM_CUSTOM)
        kn_shader_write_custom(shader);
    else
        kn_shader_write_quantized(shader);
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
    kn_text_append(text,
                   "struct Arguments {\n%s}\n@group(0) @binding(0) var<uniform> args: Arguments;\n",
                   kn_text_string(&source->fields));
    for (int i = 0; i < kernel->buffer_count; i++)
        declare_buffer(text, i, kn_term_of("b%d", i).text, element_type(source, i));
    if (kn_shader_has_workspace(kernel->kind)) {
        declare_buffer(text, kernel->buffer_count, "workspace",
                       kernel->kind == KN_KERNEL_REDUCE ? "wide" : "f32");
    }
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
        .source = {.dialect = &wgsl, .kernel = kernel, .has_int64 = target->has_int64},
    };
    if (uses_f64(kernel)) {
        return kn_fail(KN_ERROR_UNSUPPORTED, "WebGPU has no f64; cast to f32, or use the CPU");
    }
    kn_source_named(&shader->source, "stage", 0);
    kn_source_named(&shader->source, "first_group", 0);
    kn_source_named(&shader->source, "zero", 0);
    switch (kernel->kind) {
    case KN_KERNEL_MAP: write_map(shader, target); break;
    case KN_KERNEL_REDUCE:
    case KN_KERNEL_ROW: write_reduction(shader, target); break;
    case KN_KERNEL_SCATTER: write_scatter(shader, target); break;
    case KN_KERNEL_CLAIM: write_claim(shader); break;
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
