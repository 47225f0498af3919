/* Writes argsort and top-k (KN_CLAIM_SORT). wgsl/sort.wgsl is the template. */
#include "backend/codegen/scalar.h"
#include "backend/webgpu/shader.h"

#include <math.h>

#define TILE 1024
#define SHORT_RUN                                                                                  \
    128 /* up to which a merge costs less than its dispatch, so more runs join in one */
#define SHORT_RUN_WAYS 8
#define TILE_STEPS 55 /* of the bitonic network */

typedef struct sort_plan {
    int64_t rows, extent, wanted, span, pitch, ways;
    kn_dtype dtype;
    size_t workspace_bytes;
} sort_plan;

static sort_plan plan_sort(const kn_claim *claim, const kn_shader_target *target) {
    const kn_claim_tensor *x = claim->tensors;
    sort_plan plan = {.rows = 1, .extent = x->dims[x->rank - 1], .span = 1};
    for (int axis = 0; axis < x->rank - 1; axis++) plan.rows *= x->dims[axis];
    plan.wanted = (int64_t)fmin(claim->settings[1], (double)plan.extent);
    plan.ways = plan.wanted <= SHORT_RUN ? SHORT_RUN_WAYS : 2;
    plan.dtype = kn_source_dtype(&(kn_source){.has_int64 = target->has_int64}, x->dtype);
    while (plan.span < KN_MIN(plan.extent, TILE)) plan.span *= 2;
    if (plan.extent <= TILE) return plan;
    plan.span = kn_ceil_div(plan.extent, TILE) * TILE;
    plan.pitch = plan.span / TILE * KN_MIN(plan.wanted, TILE);
    const size_t item_bytes = kn_dtype_size(plan.dtype) == 8 ? 16 : 8;
    plan.workspace_bytes = 2 * (size_t)(plan.rows * plan.pitch) * item_bytes;
    return plan;
}

bool kn_shader_claims_sort(const kn_claim *claim, const kn_shader_target *target) {
    return plan_sort(claim, target).workspace_bytes <= target->max_workspace_bytes;
}

/* Adds NAME_address(row, position). */
static void write_rows(kn_source *source, const char *name, const kn_claim_tensor *tensor) {
    const kn_access rows = kn_claim_tensor_rows(tensor);
    kn_write_access(source, kn_term_of("%s_row", name).text, &rows);
    kn_source_expand(&source->body,
                     "fn $0_address(row: u32, at: u32) -> u32 { return $0_row(row) + at * $1; }\n",
                     NULL, name, kn_source_word(source, tensor->strides[tensor->rank - 1]).text,
                     NULL);
}

static const char *key_of_x(kn_dtype dtype) {
    switch (dtype) {
    case KN_F32: return "float_key(x)";
    case KN_I32: return "bitcast<u32>(x) ^ SIGN";
    case KN_I64: return "bitcast<u64>(x) ^ (u64(1) << 63u)";
    default: return "Key(x)";
    }
}

static void add_stages(kn_shader *shader, const sort_plan *plan) {
    const int64_t slots = plan->rows * plan->span;
    kn_shader_add_stage(shader, kn_ceil_div(slots, TILE),
                        KN_ACCESS_WORK * TILE_STEPS * (double)slots);
    for (int64_t covered = TILE; covered < plan->extent; covered *= plan->ways) {
        const int64_t length = KN_MIN(covered, plan->wanted);
        const int64_t items = plan->rows * kn_ceil_div(plan->extent, covered) * length;
        kn_shader_add_stage(shader, kn_ceil_div(items, KN_SHADER_THREADS),
                            KN_ACCESS_WORK * (double)(items * plan->ways) *
                                log2((double)length + 1));
    }
}

void kn_shader_write_sort(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const kn_claim *claim = source->kernel->claim;
    const sort_plan plan = plan_sort(claim, target);
    add_stages(shader, &plan);
    shader->workspace_type = "Item";
    shader->workspace_bytes = plan.workspace_bytes;
    kn_source_named(source, "rows", plan.rows);
    kn_source_named(source, "extent", plan.extent);
    kn_source_named(source, "wanted", plan.wanted);
    kn_source_named(source, "span", plan.span);
    kn_source_named(source, "pitch", plan.pitch);
    kn_source_named(source, "ways", plan.ways);
    kn_source_named(source, "descends", claim->settings[0] != 0);
    kn_source_named(source, "last_stage", (int64_t)shader->stages.count - 1);
    kn_shader_constant(shader, "THREADS", KN_SHADER_THREADS);
    kn_shader_constant(shader, "TILE", TILE);
    kn_shader_constant(shader, "PAIRS", TILE / 2 / KN_SHADER_THREADS);
    write_rows(source, "x", &claim->tensors[0]);
    write_rows(source, "order", &claim->tensors[1]);
    kn_shader_write_buffer(shader, "x", claim->tensors[0].buffer);
    kn_shader_write_buffer(shader, "order", claim->tensors[1].buffer);
    kn_text_append(&source->body,
                   "alias Key = %s;\n"
                   "fn key_at(row: u32, at: u32) -> Key {\n"
                   "let x = read_x(x_address(row, at));\nreturn %s;\n}\n"
                   "fn set_order(row: u32, rank: u32, at: u32) {\n"
                   "write_order(order_address(row, rank), i32(at));\n}\n%s",
                   kn_dtype_size(plan.dtype) == 8 ? "u64" : "u32", key_of_x(plan.dtype),
                   kn_wgsl_sort);
}
