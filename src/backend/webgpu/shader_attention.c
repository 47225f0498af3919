/* Writes fused attention and its gradient (KN_CLAIM_ATTENTION). wgsl/attention/attention.wgsl has
 * the scheme. */
#include "backend/webgpu/shader.h"

#define TILE 64
#define SHARED_BYTES (6 * 16 * 17 * 16) /* the six parts */
#define MOST_COLUMNS 256                /* of a head, whose sums a thread holds in registers */
#define LEAST_LINES 16 /* with fewer, as in decoding, the decomposition wastes less than a tile */
/* Lines by columns that one workgroup may walk before Mesa's software driver ends its loops. */
#define MOST_SOFTWARE_WALK (1 << 20)

enum { Q, K, V, Y, LSE, DY };
enum { BATCH, HEAD, LINE, COLUMN };

static int64_t blocks_of(const kn_claim_tensor *tensor) {
    return kn_ceil_div(tensor->dims[COLUMN], TILE);
}

static size_t means_bytes(const kn_claim *claim) {
    const int64_t *dims = claim->tensors[Q].dims;
    if (claim->kind == KN_CLAIM_ATTENTION) return 0;
    return (size_t)(dims[BATCH] * dims[HEAD] * dims[LINE]) * sizeof(float);
}

bool kn_shader_claims_attention(const kn_claim *claim, const kn_shader_target *target) {
    const kn_claim_tensor *q = &claim->tensors[Q], *v = &claim->tensors[V];
    const int64_t walked = KN_MAX(q->dims[HEAD] / v->dims[HEAD] * q->dims[LINE], v->dims[LINE]);
    if (target->is_software && walked * TILE * (blocks_of(q) + blocks_of(v)) > MOST_SOFTWARE_WALK)
        return false;
    return target->shared_memory_bytes >= SHARED_BYTES &&
           KN_MIN(q->dims[LINE], v->dims[LINE]) >= LEAST_LINES &&
           KN_MAX(q->dims[COLUMN], v->dims[COLUMN]) <= MOST_COLUMNS &&
           means_bytes(claim) <= target->max_workspace_bytes;
}

/* `head` names the variable that picks its head. lse has one column. */
static void write_tensor(kn_shader *shader, const char *name, int place, const char *head) {
    kn_source *source = &shader->source;
    const kn_claim *claim = source->kernel->claim;
    const kn_claim_tensor *tensor = &claim->tensors[place];
    const char *const indices[] = {"batch", head, "line", "column"};
    kn_source_named(source, kn_term_of("%s_lines", name).text, tensor->dims[LINE]);
    if (tensor->rank > COLUMN)
        kn_source_named(source, kn_term_of("%s_columns", name).text, tensor->dims[COLUMN]);
    kn_shader_write_buffer(shader, name, tensor->buffer);
    kn_text_append(&source->body, "fn %s_address(line: u32, column: u32) -> u32 { return %s", name,
                   kn_source_word(source, tensor->offset).text);
    if (tensor->offset_parameter != KN_NO_PARAMETER) {
        kn_text_append(&source->body, " + %s",
                       kn_source_parameter(source, tensor->offset_parameter, KN_WORD_LOW).text);
    }
    for (int axis = BATCH; axis < KN_MIN(tensor->rank, COLUMN + 1); axis++) {
        kn_text_append(&source->body, " + %s * %s", indices[axis],
                       kn_source_word(source, tensor->strides[axis]).text);
    }
    kn_source_expand(&source->body,
                     place < claim->input_count
                         ? "; }\nfn $0_at(line: u32, column: u32) -> $T {\n"
                           "return read_$0($0_address(line, column));\n}\n"
                         : "; }\nfn set_$0(line: u32, column: u32, value: $T) {\n"
                           "write_$0($0_address(line, column), value);\n}\n",
                     kn_dtype_name(kn_compute_dtype(tensor->dtype)), name, NULL, NULL);
}

static void name_float(kn_source *source, const char *name, double value) {
    kn_source_named(source, name, (int64_t)kn_scalar_bits(value, KN_F32));
}

static void write_extras(kn_shader *shader) {
    kn_source *source = &shader->source;
    const kn_claim *claim = source->kernel->claim;
    const kn_attention_extras extras = kn_claimed_attention_extras(claim);
    const kn_attention_band band = kn_claimed_attention_band(claim);
    kn_source_named(source, "before", band.before);
    kn_source_named(source, "after", band.after);
    name_float(source, "scale", claim->settings[KN_ATTENTION_SCALE]);
    name_float(source, "softcap", claim->settings[KN_ATTENTION_SOFTCAP]);
    name_float(source, "kept_scale", extras.kept_scale);
    kn_shader_flag(shader, "HAS_SOFTCAP", claim->settings[KN_ATTENTION_SOFTCAP] != 0);
    kn_shader_flag(shader, "HAS_BIAS", extras.bias != 0);
    kn_shader_flag(shader, "HAS_DROPOUT", extras.kept != 0);
    if (extras.bias)
        write_tensor(shader, "bias", extras.bias, "head");
    else
        kn_text_append(&source->body, "fn bias_at(line: u32, key: u32) -> f32 { return 0.0; }\n");
    if (extras.kept)
        write_tensor(shader, "kept", extras.kept, "head");
    else
        kn_text_append(&source->body, "fn kept_at(line: u32, word: u32) -> i32 { return -1; }\n");
}

static void write_products(kn_source *source, const char *own, const char *other) {
    kn_source_expand(&source->body, kn_wgsl_attention_products, NULL, own, other, NULL);
}

static void write_sums(kn_source *source, const char *result, const char *summed,
                       const char *blocks) {
    kn_source_expand(&source->body, kn_wgsl_attention_sums, NULL, result, summed, blocks);
}

static int64_t key_heads_of(const kn_claim *claim) {
    return claim->tensors[K].dims[BATCH] * claim->tensors[K].dims[HEAD];
}

/* Of a query and a key, for each key head. */
static int64_t pairs_of(const kn_claim *claim) {
    const int64_t *q = claim->tensors[Q].dims, *k = claim->tensors[K].dims;
    return q[HEAD] / k[HEAD] * q[LINE] * k[LINE];
}

/* Workgroups own the lines of the tensor `own`, in so many key heads, and run so many GEMMs. */
static void add_stage(kn_shader *shader, int own, int64_t key_heads, double products) {
    const kn_claim *claim = shader->source.kernel->claim;
    const kn_claim_tensor *tensors = claim->tensors;
    const int64_t heads = key_heads * (tensors[own].dims[HEAD] / tensors[K].dims[HEAD]);
    const int64_t columns = TILE * KN_MAX(blocks_of(&tensors[Q]), blocks_of(&tensors[V]));
    kn_shader_add_stage(shader, heads * kn_ceil_div(tensors[own].dims[LINE], TILE),
                        products * (double)pairs_of(claim) * (double)(key_heads * columns));
}

/* The key heads in each round of the gradient, if their pairs should be saved, or else 0. */
static int64_t saved_heads(const kn_claim *claim, const kn_shader_target *target) {
    const uint64_t room =
        KN_MIN(target->most_saved_bytes, target->max_workspace_bytes - means_bytes(claim));
    const int64_t fitting = (int64_t)(room / sizeof(float)) / pairs_of(claim);
    if (!fitting) return 0;
    const int64_t all = key_heads_of(claim), heads = kn_ceil_div(all, kn_ceil_div(all, fitting));
    const int64_t tiles = heads * kn_ceil_div(claim->tensors[K].dims[LINE], TILE);
    return heads == all || tiles * KN_SHADER_THREADS >= target->busy_threads / 4 ? heads : 0;
}

static void add_gradient_stages(kn_shader *shader, const kn_shader_target *target) {
    const kn_claim *claim = shader->source.kernel->claim;
    const int64_t all = key_heads_of(claim), saved = saved_heads(claim, target);
    const int64_t round_heads = saved ? saved : all;
    kn_source_named(&shader->source, "round_heads", round_heads);
    kn_shader_flag(shader, "SAVES_PAIRS", saved != 0);
    add_stage(shader, Q, all, 2 * KN_ACCESS_WORK / (double)claim->tensors[K].dims[LINE]);
    for (int64_t done = 0; done < all; done += round_heads) {
        add_stage(shader, K, KN_MIN(round_heads, all - done), 4);
        add_stage(shader, Q, KN_MIN(round_heads, all - done), saved ? 1 : 3);
    }
    shader->workspace_type = "f32";
    shader->workspace_bytes =
        means_bytes(claim) + (size_t)(saved * pairs_of(claim)) * sizeof(float);
}

static void write_forward(kn_shader *shader) {
    kn_source *source = &shader->source;
    const int outputs = source->kernel->claim->input_count;
    write_tensor(shader, "y", outputs, "head");
    write_tensor(shader, "lse", outputs + 1, "head");
    write_sums(source, "y", "v", "VALUE_BLOCKS");
    kn_text_append(&source->body, "%s", kn_wgsl_attention_forward);
    add_stage(shader, Q, key_heads_of(source->kernel->claim), 2);
}

static void write_backward(kn_shader *shader) {
    kn_source *source = &shader->source;
    const int outputs = source->kernel->claim->input_count;
    write_tensor(shader, "y", Y, "head");
    write_tensor(shader, "lse", LSE, "head");
    write_tensor(shader, "dy", DY, "head");
    write_tensor(shader, "dq", outputs + Q, "head");
    write_tensor(shader, "dk", outputs + K, "key_head");
    write_tensor(shader, "dv", outputs + V, "key_head");
    write_products(source, "dy", "v");
    write_products(source, "k", "q");
    write_products(source, "v", "dy");
    write_sums(source, "dq", "k", "KEY_BLOCKS");
    write_sums(source, "dk", "q", "KEY_BLOCKS");
    write_sums(source, "dv", "dy", "VALUE_BLOCKS");
    kn_text_append(&source->body, "%s", kn_wgsl_attention_backward);
}

void kn_shader_write_attention(kn_shader *shader, const kn_shader_target *target) {
    kn_source *source = &shader->source;
    const kn_claim *claim = source->kernel->claim;
    const kn_claim_tensor *q = &claim->tensors[Q], *v = &claim->tensors[V];
    kn_source_named(source, "batches", q->dims[BATCH]);
    kn_source_named(source, "heads", q->dims[HEAD]);
    kn_source_named(source, "group_heads", q->dims[HEAD] / v->dims[HEAD]);
    kn_shader_constant(shader, "THREADS", KN_SHADER_THREADS);
    kn_shader_constant(shader, "KEY_BLOCKS", blocks_of(q));
    kn_shader_constant(shader, "VALUE_BLOCKS", blocks_of(v));
    kn_shader_constant(shader, "PARTS", target->unrolls ? 2 : 1);
    kn_shader_flag(shader, "IS_PIPELINED", target->unrolls);
    write_tensor(shader, "q", Q, "head");
    write_tensor(shader, "k", K, "key_head");
    write_tensor(shader, "v", V, "key_head");
    write_extras(shader);
    kn_text_append(&source->body, "%s", kn_wgsl_attention);
    write_products(source, "q", "k");
    if (claim->kind == KN_CLAIM_ATTENTION) {
        write_forward(shader);
    } else {
        write_backward(shader);
        add_gradient_stages(shader, target);
    }
}
